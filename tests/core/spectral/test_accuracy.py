"""Published values, certified values, and the inputs on which other libraries have failed."""

import math

import numpy as np
import pytest

from evidence_core import LinearModel, bases
from tests.core import textbook
from tests.core.textbook import LINE, assert_close
from validation.oracles import published
from validation.oracles.ball import certify

EPS = np.finfo(float).eps
X = np.arange(1.0, 7.0)


@pytest.mark.parametrize(
    ("degree", "log_evidence"),
    {0: -23.102677, 1: -17.884186, 2: -20.308787, 3: -13.934109, 4: -13.712935, 5: -14.358679, 9: -16.290274}.items(),
)
def test_bishops_ten_points(degree, log_evidence):
    """The data of Bishop (2006), §1.1. The values are recomputed from his Eq. 3.86."""
    x, t = published.load_table("bishop")
    model = LinearModel(bases.polynomial(x[:, 0], degree), t)
    assert model.log_evidence(alpha=0.005, beta=11.1) == pytest.approx(log_evidence, abs=5e-7)


@pytest.mark.parametrize("name", published.NIST)
def test_nist_evidence(name):
    design, targets = published.load_nist(name)
    model = LinearModel(design, targets)
    fit = model.fit()
    assert fit.status == {"Wampler1": "unbounded", "Wampler2": "unbounded", "Wampler5": "no_signal"}.get(
        name, "interior"
    )
    alpha, beta = (1e-6, 1.0) if fit.status == "unbounded" else (fit.alpha, fit.beta)
    exact = certify(design, targets, min(alpha, 1e300), beta).log_evidence
    assert model.log_evidence(alpha=alpha, beta=beta) == pytest.approx(exact, abs=1e-6 if name == "Filip" else 1e-9)


@pytest.mark.parametrize("name", published.NIST)
def test_nist_coefficients_in_the_flat_prior_limit(name):
    design, targets = published.load_nist(name)
    coefficients, sds, noise_sd = (published.load_values(name)[key] for key in ("coefficients", "sds", "noise_sd"))
    posterior = LinearModel(design, targets).posterior(alpha=1e-200, beta=1.0)
    scales = np.linalg.norm(design, axis=0)
    values = np.linalg.svd(design / scales, compute_uv=False)
    condition, size = values[0] / values[-1], np.linalg.norm(coefficients * scales)
    # Wedin's bound for least squares, for relative changes of eps in each column. NIST prints 15 digits.
    bound = 2 * EPS * condition * (size + noise_sd * math.sqrt(len(targets)) / values[-1]) + 5e-15 * size
    assert np.linalg.norm((posterior.mean - coefficients) * scales) < bound
    np.testing.assert_allclose(posterior.sd * noise_sd, sds, rtol=2 * EPS * condition + 1e-14)


def test_huge_columns():
    assert LinearModel(1e8 * LINE[0], LINE[1]).log_evidence(alpha=1, beta=100) == pytest.approx(-41.01449, abs=5e-6)


def test_null_space_weight_keeps_its_prior():
    assert_close(LinearModel([[1, 0]], [1]).posterior(alpha=1, beta=1).covariance, np.diag([0.5, 1]), 1e-15)


def test_zero_columns_change_nothing():
    design, targets = textbook.build_data(3, 5)
    padded = LinearModel(np.pad(design, [(0, 0), (0, 20)]), targets)
    assert_close(
        padded.log_evidence(alpha=2, beta=3), textbook.compute_posterior(design, targets, 2, 3).log_evidence, 1e-13
    )


@pytest.mark.parametrize("x", [X, 1e6 * X])
def test_two_equal_columns_are_one(x):
    twice = LinearModel(np.column_stack([x, x]), LINE[1]).log_evidence(alpha=1e-20, beta=1)
    assert_close(twice, certify(math.sqrt(2) * x[:, None], LINE[1], 1e-20, 1).log_evidence, 1e-13)


def test_four_equal_columns_have_rank_one():
    model = LinearModel(np.tile([[1], [2], [3]], 4), [1, 0, 2])
    assert model.rank == 1
    assert model.fit().beta == pytest.approx(2 / 1.5)  # the residual's 2 degrees of freedom and squared norm


@pytest.mark.parametrize("rows", [6, 120, 250, 5000, 100_000])
@pytest.mark.parametrize("intercept", [False, True])
def test_rounding_is_neither_rank_nor_noise(rows, intercept):
    """Repeated values round alike, so their sums collect the most error."""
    dummies = np.eye(3)[np.sort(np.arange(rows) % 3)]
    for level in np.random.default_rng(0).normal(size=(3 if rows > 1000 else 20, 4)):
        model = LinearModel(
            np.column_stack([dummies, np.full(rows, level[3])]), dummies @ level[:3], intercept=intercept
        )
        assert (model.rank, model.fit().status) == (3 - intercept, "unbounded")
    fit = LinearModel(dummies, np.full(rows, 0.1), intercept=True).fit()
    assert (fit.status, fit.alpha) == ("unbounded", math.inf)


@pytest.mark.parametrize(("rows", "size"), [(6, 1e-13), (600, 1e-12), (100_000, 1e-12)])
def test_directions_above_rounding_error_count(rows, size):
    design = textbook.build_data(rows, 2)[0]
    near = design[:, 0] + size * design[:, 1]
    assert LinearModel(np.column_stack([design[:, 0], near]), near).rank == 2
    assert LinearModel(design[:, :1], near).fit().status == "interior"


def test_exact_fit_by_large_opposed_weights_is_exact():
    design = textbook.build_data(20, 2)[0]
    near = design[:, 0] + 1e-5 * design[:, 1]
    model = LinearModel(np.column_stack([design[:, 0], near]), near - design[:, 0])
    assert model.fit().status == "unbounded"
    prior_mean = [-1e6, 1e6]
    assert LinearModel(design, design @ [1, 2], prior_mean=prior_mean).fit().status == "unbounded"


@pytest.mark.parametrize("shape", [(60, 12), (12, 12), (8, 20), (900, 6), (70_000, 3)])
@pytest.mark.parametrize("decades", [0, 1, 3, 9])
@pytest.mark.parametrize(("condition", "noise"), [(1, 1.0), (8, 1e-3), (90, 0.1)])
def test_any_column_scales_keep_twelve_digits(shape, decades, condition, noise):
    (n, k), rng = shape, np.random.default_rng(0)
    u, _, vt = np.linalg.svd(rng.normal(size=(min(n, 900), k)), full_matrices=False)
    design = (u * np.geomspace(1, 1 / condition, len(vt))) @ vt
    targets = design @ rng.normal(size=k)
    beta = (noise * targets.std()) ** -2
    targets += rng.normal(size=len(targets)) / math.sqrt(beta)
    design *= rng.permutation(np.logspace(-decades, decades, k))
    # Rows repeated 4ᵖ times are the same rows with 4ᵖ times the precision, which keeps the oracle cheap.
    copies = 64 if n > 900 else 1
    posterior = LinearModel(np.tile(design, (copies, 1)), np.tile(targets, copies)).posterior(alpha=1, beta=beta)
    exact, rows = certify(design, targets, 1, copies * beta), copies * len(targets)
    expected = (
        exact.log_evidence + (rows * math.log(beta / math.tau) - len(targets) * math.log(copies * beta / math.tau)) / 2
    )
    assert abs(posterior.log_evidence - expected) < 1e-12 * (rows + abs(expected))
    sd = np.sqrt(exact.variances)
    assert_close(posterior.sd / sd, np.ones(k), 1e-11)
    assert_close(posterior.covariance / sd / sd[:, None], exact.covariance / sd / sd[:, None], 1e-11)
    assert np.linalg.norm((posterior.mean - exact.mean) / sd) < 1e-11 * (1 + np.linalg.norm(exact.mean / sd))


@pytest.mark.parametrize("rows", [4, 30])
def test_huge_repeated_column_does_not_mask_tiny_ones(rows):
    design, targets = textbook.build_data(rows, 6)
    design = (design * [1e9, 1e-9, 1e3, 1e-8, 1e-9, 1e-7])[:, [1, 0, 2, 0, 3, 2, 4, 5]]
    posterior = LinearModel(design, targets).posterior(alpha=1e-18, beta=4)
    exact = certify(design, targets, 1e-18, 4)
    assert_close([posterior.log_evidence, posterior.gamma], [exact.log_evidence, exact.gamma], 1e-12)


def test_variances_that_nearly_cancel_are_accurate():
    design, targets = [[1.0, 1e-10, 0.0], [0.0, 1.0, 1.0]], [1.0, 2.0]
    posterior, exact = LinearModel(design, targets).posterior(alpha=1e-30, beta=1), certify(design, targets, 1e-30, 1)
    np.testing.assert_allclose(posterior.covariance, exact.covariance, rtol=1e-10)
    np.testing.assert_allclose(posterior.sd**2, exact.variances, rtol=1e-10)


@pytest.mark.parametrize("shape", [(40, 3), (800, 3), (4, 6)])
def test_distant_origin_loses_no_accuracy(shape):
    design, targets = (np.round(each * 2**20) / 2**20 for each in textbook.build_data(*shape))  # so the shift is exact
    near = LinearModel(design, targets, intercept=True).posterior(alpha=1, beta=4)
    far = LinearModel(design + 2.0**24, targets - 2.0**24, intercept=True).posterior(alpha=1, beta=4)
    assert_close([far.log_evidence, *far.mean, *far.sd], [near.log_evidence, *near.mean, *near.sd], 1e-13)


@pytest.mark.parametrize("shape", [(600, 20), (4, 90)])
@pytest.mark.parametrize("unit", [1e-200, 1e-155, 1e155, 1e200])
def test_squares_that_overflow_or_underflow_are_avoided(shape, unit):
    design, targets = textbook.build_data(*shape)
    beta = 1e300 if unit < 1 else 1e-300
    scaled = LinearModel(design * unit, targets * unit).posterior(alpha=beta * unit * unit, beta=beta)
    assert_close(scaled.mean, textbook.compute_posterior(design, targets, 1, 1).mean)


@pytest.mark.parametrize("shape", [(15, 3), (4, 6)])
@pytest.mark.parametrize("by_weight", [False, True])
@pytest.mark.parametrize("size", [2.0**10, 2.0**26])
def test_leave_one_out_is_accurate_with_a_row_that_dominates_the_rest(shape, by_weight, size):
    design, targets = textbook.build_data(*shape)
    factors = np.where(np.arange(len(targets)) == 2, size, 1.0)
    weights, roots = (factors**2, factors) if by_weight else (None, np.ones(len(targets)))
    big_design, big_targets = design * factors[:, None], targets * roots
    whole = certify(big_design, big_targets, 0.7, 3).log_evidence
    rests = ~np.eye(len(targets), dtype=bool)
    expected = [whole - certify(big_design[rest], big_targets[rest], 0.7, 3).log_evidence for rest in rests]
    data = (design, targets) if by_weight else (big_design, targets)
    posterior = LinearModel(*data, noise_weights=weights).posterior(alpha=0.7, beta=3)
    # Each column is rounded in proportion to its norm, which that row sets.
    assert_close(posterior.leave_one_out(*data, weights), expected + np.log(roots), 30 * EPS * size)


def test_exponentially_decaying_weights_are_accurate():
    design, targets = textbook.build_data(200, 2)
    weights = 0.5 ** np.arange(200)
    expected = textbook.compute_posterior(design, targets, 1, 2, noise_weights=weights).log_evidence
    assert_close(LinearModel(design, targets, noise_weights=weights).log_evidence(alpha=1, beta=2), expected)


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_exact_fit_detection_is_scale_invariant(unit):
    """Opposed weights of 1/gap let rounding explain a residual of eps/gap, up to a cap of about √eps."""
    x, y, z = np.linalg.qr(textbook.build_data(30, 3)[0])[0].T
    for gap, residual, exact in [(1e-5, 1e-11, True), (1e-5, 1e-8, False), (1e-7, 1e-8, True), (1e-9, 1e-6, False)]:
        design = unit * np.column_stack([x, x + gap * y])
        targets = (design[:, 1] - design[:, 0]) / gap + unit * residual * z
        assert (LinearModel(design, targets).fit().status == "unbounded") == exact
    for residual, exact in [(1e-15, True), (1e-13, False)]:
        fit = LinearModel(unit * np.column_stack([x, y]), unit * (y + residual * z)).fit()
        assert (fit.status == "unbounded") == exact


def test_residual_in_a_row_of_zeros_is_no_rounding():
    fit = LinearModel(np.eye(3, 2), [0, 1, 1e-30]).fit()
    assert (fit.status, fit.beta) == ("interior", pytest.approx(1e60))


def test_columns_at_both_ends_of_the_float64_range():
    design, targets = textbook.build_data(80, 20)
    scales = np.logspace(-140, 140, 20)
    posterior = LinearModel(design * scales, targets).posterior(alpha=1e-300, beta=1)
    assert_close(posterior.mean * scales, np.linalg.lstsq(design, targets)[0])
    wider = design * np.logspace(-160, 160, 20)
    assert_close(LinearModel(wider, targets).log_evidence(alpha=1, beta=1), certify(wider, targets, 1, 1).log_evidence)
    with pytest.raises(ValueError, match="over 1e289 apart"):
        LinearModel(wider, targets).log_evidence(alpha=1e-300, beta=1)


def test_null_space_is_orthogonal_to_the_row_space_at_the_limit_of_the_float64_method():
    rng = np.random.default_rng(0)
    for _ in range(30):
        u, _, vt = np.linalg.svd(rng.normal(size=(3, 4)), full_matrices=False)
        design = (u * [15.5, 8, 1]) @ vt
        covariance = LinearModel(design, np.ones(3)).posterior(alpha=1, beta=1e-6).covariance
        assert_close(covariance, certify(design, np.ones(3), 1, 1e-6).covariance, 8 * EPS)


@pytest.mark.parametrize("shape", [(110, 100), (520, 100), (70, 90)])
@pytest.mark.parametrize("condition", [12, 19, 99])
def test_large_designs_keep_twelve_digits_at_the_limits_of_the_float64_methods(shape, condition):
    rng = np.random.default_rng(0)
    u, _, vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    design = (u * np.where(np.arange(len(vt)) % 2, 1, 1 / condition)) @ vt
    targets = design @ rng.normal(size=shape[1])
    beta = 1e6 / targets.var()
    targets += rng.normal(size=len(targets)) / math.sqrt(beta)
    exact = certify(design, targets, 1, beta).log_evidence
    assert abs(LinearModel(design, targets).log_evidence(alpha=1, beta=beta) - exact) < 1e-12 * (shape[0] + abs(exact))


@pytest.mark.parametrize("intercept", [False, True])
def test_distant_prior_mean_costs_a_vague_posterior_no_digits(intercept):
    design, targets = textbook.build_data(30, 3)
    options = {"intercept": intercept, "prior_mean": [1e6, -1e6, 1e6]}
    posterior = LinearModel(design, targets, **options).posterior(alpha=1e-12, beta=1)
    assert_close(posterior.mean, certify(design, targets, 1e-12, 1, **options).mean[:3], 30 * EPS)
