import math

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

from evidence_core import LinearModel, fit_targets
from tests.core import textbook
from tests.core.textbook import LINE, assert_close

X = np.arange(1.0, 7.0)
INF = math.inf
FIXED_PRECISIONS = [
    {},
    {"alpha": 0.3},
    {"alpha": 1e12},
    {"alpha": 1e-12},
    {"beta": 2.0},
    {"beta": 1e-9},
    {"beta": 1e12},
]


def build_mixed_units(seed):
    rng = np.random.default_rng(seed)
    k = rng.integers(2, 9)
    n = rng.integers(k + 1, 25) if seed % 3 else rng.integers(2, k + 1)
    design = rng.normal(size=(n, k))
    targets = design @ (rng.normal(size=k) * (rng.random(k) < 0.7)) + 10 ** rng.uniform(-2, 0.5) * rng.normal(size=n)
    return design * 10 ** rng.uniform(-3, 3, k), targets


def scan_log_evidence(model, alpha=None, beta=None):
    """log Z along log(α/β), with whatever is free at its best."""
    ratio = np.exp(np.arange(-75, 75, 0.02))
    if alpha or beta:
        return model.log_evidence(alpha=alpha or ratio * (beta or 1), beta=beta or alpha / ratio)
    best_beta = model.spectrum.dof / np.exp(model.spectrum.compute_profile(np.log(ratio))[1])
    return model.log_evidence(alpha=ratio * best_beta, beta=best_beta)


@pytest.mark.parametrize("fixed", FIXED_PRECISIONS, ids=str)
def test_fit_finds_every_maximum_of_a_dense_scan(fixed):
    for seed in range(25):
        model = LinearModel(*build_mixed_units(seed))
        fit, curve = model.fit(**fixed), scan_log_evidence(model, **fixed)
        log_evidences = [fit.log_evidence] + [peak.log_evidence for peak in fit.other_peaks]
        assert log_evidences == sorted(log_evidences, reverse=True)
        rounding = 1e-13 * (100 + abs(fit.log_evidence))
        assert curve.max() <= fit.log_evidence + rounding
        drop = np.minimum(curve[1:-1] - curve[:-2], curve[1:-1] - curve[2:])
        for value in curve[1:-1][drop > 1e-12 * (100 + np.abs(curve[1:-1]))]:
            # The curvature is under n, so a grid of step 0.02 passes within 25·0.01²/2 of a peak.
            assert min(abs(value - each) for each in log_evidences) < 2e-3
        for point in (fit, *fit.other_peaks):
            assert_close(point.log_evidence, model.log_evidence(alpha=point.alpha, beta=point.beta))
            gradient = dict(zip(("alpha", "beta"), model.gradient(alpha=point.alpha, beta=point.beta), strict=True))
            assert all(getattr(point, name) == fixed[name] for name in fixed)
            assert all(abs(gradient[name]) < 1e-11 for name in gradient.keys() - fixed)
        assert fit.status == ("no_signal" if fit.alpha == INF else "noise_free" if fit.beta == INF else "interior")


def test_designs_of_that_test_reach_several_maxima_and_both_boundaries():
    fits = [LinearModel(*build_mixed_units(seed)).fit() for seed in range(25)]
    assert any(fit.other_peaks for fit in fits)
    assert {point.alpha == INF for fit in fits for point in (fit, *fit.other_peaks)} == {True, False}
    assert {point.beta == INF for fit in fits for point in (fit, *fit.other_peaks)} == {True, False}


@pytest.mark.parametrize("excess", [1e-1, 1e-3, 1e-5])
def test_maximum_barely_above_no_signal_is_detected(excess):
    # One unit column, with β = 1: the maximum is at 1/α = z² − 1.
    fit = LinearModel([[1.0], [0.0]], [math.sqrt(1 + excess), 1.0]).fit(beta=1)
    assert fit.alpha == pytest.approx(1 / excess, rel=1e-14 / excess)


def test_maximum_and_a_minimum_in_one_cell_of_the_first_grid_are_distinguished():
    """Lower the second projection until its peak vanishes. Just before that, the peak is very shallow."""

    def model(z):
        return LinearModel(np.diag([1e3, 1.0]), [3.0, z])

    low, high = 1.0, 4.0
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (low, middle) if model(middle).fit(beta=1).other_peaks else (middle, high)
    alphas = np.exp(np.arange(-3, 3, 1e-3))
    assert model(low - 1e-5).gradient(alpha=alphas, beta=1)[0].min() > 0
    assert model(high).gradient(alpha=alphas, beta=1)[0].min() < 1e-7


@pytest.mark.parametrize(
    ("design", "targets", "fixed", "status", "alpha", "beta", "log_evidence"),
    [
        ([[1], [1], [-1], [-1]], [1, -1, 1, -1], {}, "no_signal", INF, 1, -2 * math.log(math.tau * math.e)),
        ([[1], [1], [-1], [-1]], [1, -1, 1, -1], {"beta": 2}, "no_signal", INF, 2, -2 * math.log(math.pi) - 4),
        (np.zeros((2, 0)), [2, 2], {}, "no_signal", INF, 0.25, -math.log(4 * math.tau * math.e)),
        (np.zeros((2, 3)), [2, 2], {"alpha": 3}, "interior", 3, 0.25, -math.log(4 * math.tau * math.e)),
        ([[1], [2]], [2, 2], {"alpha": INF}, "no_signal", INF, 0.25, -math.log(4 * math.tau * math.e)),
        ([[3, 4]], [2], {}, "flat", INF, 0.25, -math.log(4 * math.tau * math.e) / 2),
        ([[3, 4], [4, -3]], [2, 2], {}, "flat", INF, 0.25, -math.log(4 * math.tau * math.e)),
        (np.diag([9, 1]), [18, 0.5], {}, "noise_free", 8 / 17, INF, -math.log(9 * 17 / 8 * math.tau * math.e)),
        ([[3, 4]], [2], {"beta": 1}, "interior", 25 / 3, 1, -math.log(4 * math.tau * math.e) / 2),
        ([[3, 4]], [2], {"alpha": 25}, "interior", 25, 1 / 3, -math.log(4 * math.tau * math.e) / 2),
        (np.diag([9, 1]), [0.9, 0], {"alpha": 1}, "noise_free", 1, INF, -math.log(9 * math.tau) - 0.005),
        (np.diag([9, 1]), [9, 3], {"beta": INF}, "noise_free", 0.2, INF, -math.log(45 * math.tau * math.e)),
        (np.diag([9, 1]), [0, 0], {"alpha": 1}, "noise_free", 1, INF, -math.log(9 * math.tau)),
        (np.column_stack([X, 3 * X]), 5 * X, {}, "unbounded", 0.4, INF, INF),
        (np.column_stack([X, 3 * X]), 5 * X, {"alpha": 2}, "unbounded", 2, INF, INF),
        (np.column_stack([X, 3 * X]), 5 * X, {"beta": INF}, "unbounded", 0.4, INF, INF),
        (np.column_stack([X, 3 * X]), 0 * X, {}, "unbounded", INF, INF, INF),
        (np.diag([9, 1]), [0, 0], {}, "unbounded", INF, INF, INF),
        (np.diag([9, 1]), [0, 0], {"alpha": INF}, "unbounded", INF, INF, INF),
        (np.diag([9, 1]), [0, 0], {"beta": 1}, "no_signal", INF, 1, -math.log(math.tau)),
        ([[1], [0]], [2, 0], {"beta": 1}, "interior", 1 / 3, 1, -math.log(2 * math.tau) - 0.5),
        ([[1], [0]], [2, 0], {"alpha": INF}, "no_signal", INF, 0.5, -math.log(2 * math.tau * math.e)),
    ],
)
def test_boundaries_are_named_and_hold_their_limits(design, targets, fixed, status, alpha, beta, log_evidence):
    model = LinearModel(design, targets)
    fit = model.fit(**fixed)
    assert fit.status == status
    assert_close([fit.alpha, fit.beta, fit.log_evidence], [alpha, beta, log_evidence])
    assert model.log_evidence(alpha=fit.alpha, beta=fit.beta) == fit.log_evidence
    assert np.array_equal(model.posterior(alpha=fit.alpha, beta=fit.beta).mean, fit.mean)
    assert np.isfinite(fit.covariance).all()
    assert not np.isnan([fit.log_likelihood, fit.log_occam_factor, *fit.eigenvalues, *fit.direction_costs]).any()
    if alpha == INF:
        assert (fit.gamma, fit.mean.any(), fit.covariance.any(), fit.log_occam_factor) == (0, False, False, 0)
    elif beta == INF:
        assert_close(design @ fit.mean, np.asarray(targets, dtype=float))
        assert (fit.gamma, fit.log_likelihood, fit.log_occam_factor) == (model.rank, INF, -INF)
    if status != "interior":
        assert fit.log_alpha_sd is fit.log_beta_sd is None


def test_data_that_a_noiseless_model_cannot_give_have_no_evidence():
    assert LinearModel(*LINE).log_evidence(alpha=1, beta=INF) == -INF
    assert LinearModel(np.eye(2), [1, 2]).log_evidence(alpha=INF, beta=INF) == -INF
    prediction = LinearModel(X[:, None], 0 * X).fit().predict([[1], [2]])
    assert prediction.log_density([0, 1]).tolist() == [INF, -INF]


@pytest.mark.parametrize("unit", [1e-100, 1e-6, 1e6, 1e100])
@pytest.mark.parametrize(("of_design", "of_targets"), [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    "data", [LINE, textbook.build_data(600, 3), build_mixed_units(0)], ids=["line", "tall", "mixed"]
)
def test_units_change_the_fit_by_the_units_alone(data, of_design, of_targets, unit):
    (design, targets), a, c = data, unit**of_design, unit**of_targets
    fit, scaled = LinearModel(design, targets).fit(), LinearModel(a * design, c * targets).fit()
    ratios = [scaled.alpha * (c / a) ** 2 / fit.alpha, scaled.beta * c**2 / fit.beta, scaled.gamma / fit.gamma]
    assert_close(
        [*ratios, *(scaled.mean * a / c / fit.mean), *(scaled.sd * a / c / fit.sd)], np.ones(3 + 2 * len(fit.mean))
    )
    assert scaled.log_evidence == pytest.approx(fit.log_evidence - len(targets) * math.log(c), rel=1e-13)


@pytest.mark.parametrize("unit", [1e-170, 1e170])
@pytest.mark.parametrize("targets", [LINE[1], 2 * X, [1, -1, -1, 1, 0, 0]])
def test_optimum_outside_the_float64_range_is_not_taken_for_a_boundary(targets, unit):
    with pytest.raises(ValueError, match="outside the range of a float"):
        LinearModel(LINE[0], unit * np.array(targets)).fit()


def test_columns_a_hundred_decades_apart_give_a_maximum_each():
    fit = LinearModel([[1e50, 0], [0, 1e-50], [0, 0]], [5, 30, 1]).fit(beta=1)
    assert_close([fit.alpha * 1e100, fit.other_peaks[0].alpha / 1e100], [1 / 448, 1 / 24], 1e-2)


def test_diabetes():
    design, targets = load_diabetes(return_X_y=True)
    assert LinearModel(design, targets - targets.mean()).fit().log_evidence == pytest.approx(-2405.7713, abs=5e-5)


@pytest.mark.parametrize("fixed", [{}, {"alpha": 0.3}, {"beta": 2.0}], ids=str)
def test_standard_errors_come_from_the_curvature(fixed):
    model = LinearModel(*textbook.build_data(12, 4, noise=1.5))
    fit, step = model.fit(**fixed), np.exp([-1e-5, 1e-5])
    slopes = [
        model.gradient(alpha=fit.alpha * step, beta=fit.beta),
        model.gradient(alpha=fit.alpha, beta=fit.beta * step),
    ]
    free = np.array([name not in fixed for name in ("alpha", "beta")])
    hessian = np.diff(slopes)[..., 0][np.ix_(free, free)] / 2e-5
    standard_errors = [fit.log_alpha_sd, fit.log_beta_sd]
    assert [standard_error is not None for standard_error in standard_errors] == free.tolist()
    assert_close(
        [standard_error for standard_error in standard_errors if standard_error],
        np.sqrt(np.linalg.inv(-hessian).diagonal()),
        1e-8,
    )


@pytest.mark.parametrize("update", ["both", "alpha", "beta"])
def test_reestimation_follows_bishop_to_the_maximum(update):
    design, targets = textbook.build_data(12, 4)
    model = LinearModel(design, targets)
    path = model.reestimate(alpha=5.0, beta=0.5, **({} if update == "both" else {"update": update}))
    start = textbook.compute_posterior(design, targets, 5.0, 0.5)
    alpha = 5.0 if update == "beta" else start.gamma / (start.mean @ start.mean)
    beta = 0.5 if update == "alpha" else (12 - start.gamma) / np.sum((targets - design @ start.mean) ** 2)
    assert_close([path.alpha[:2], path.beta[:2]], [[5.0, alpha], [0.5, beta]])
    assert_close([path.gamma[0], path.log_evidence[0]], [start.gamma, start.log_evidence])
    fit = model.fit(**{"both": {}, "alpha": {"beta": 0.5}, "beta": {"alpha": 5.0}}[update])
    assert_close([path.alpha[-1], path.beta[-1]], [fit.alpha, fit.beta])
    assert path.converged
    assert len(path.alpha) < 100


def test_reestimation_stops_at_its_limit_or_at_infinity():
    path = LinearModel(*LINE).reestimate(alpha=1, beta=1, max_steps=2)
    assert (len(path.alpha), path.converged) == (3, False)
    path = LinearModel([[1], [1], [-1], [-1]], [1, -1, 1, -1]).reestimate(alpha=1, beta=1)
    assert (path.alpha[-1], path.beta[-1], path.converged) == (INF, pytest.approx(1), True)


@pytest.mark.parametrize("shape", [(9, 3), (700, 3), (3, 5)])
@pytest.mark.parametrize("names", [(), ("intercept", "weights"), ("mean", "matrix")])
def test_many_targets_are_fitted_as_if_alone(shape, names):
    design, first = textbook.build_data(*shape)
    design[:, 0] *= 300
    rng = np.random.default_rng(0)
    targets = np.column_stack([0 * first, first, design[:, 1], rng.normal(size=(shape[0], 6)) * np.logspace(-9, 9, 6)])
    keywords = textbook.build_options(*shape, *names)
    fits = fit_targets(design, targets, **keywords)
    alone = [LinearModel(design, column, **keywords).fit() for column in targets.T]
    assert fits.status == tuple(fit.status for fit in alone)
    for name in ("alpha", "beta", "log_evidence", "gamma", "mean", *{"intercept"}.intersection(names)):
        expected = np.array([getattr(fit, name) for fit in alone])
        np.testing.assert_allclose(
            getattr(fits, name), expected, rtol=1e-8, atol=1e-12 * (name in ("mean", "intercept"))
        )
    assert (fits.intercept is None) == ("intercept" not in names)


def test_one_column_of_many_targets_keeps_its_axis():
    fits = fit_targets(LINE[0], LINE[1][:, None], intercept=True)
    assert (fits.alpha.shape, fits.mean.shape, fits.intercept.shape) == ((1,), (1, 2), (1,))


def test_status_is_that_of_the_highest_of_several_maxima():
    statuses = set()
    for seed in range(200):
        rng = np.random.default_rng(seed)
        fit = LinearModel(np.diag(10 ** rng.uniform(-2, 2, 3)), 10 ** rng.uniform(-2, 2, 3)).fit()
        assert (fit.status == "noise_free", fit.status == "no_signal") == (fit.beta == INF, fit.alpha == INF)
        statuses.add(fit.status if fit.other_peaks else None)
    assert statuses >= {"noise_free", "no_signal", "interior"}


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_only_the_global_maximum_need_lie_within_the_range_of_a_float(unit):
    """A column of 1e-170 has a peak of its own, at α near 1e-340, which is the highest if it explains enough."""
    design, noise = np.eye(400, 2) * [1, 1e-170], np.cos(np.arange(400.0) ** 2)
    minor, dominant = (unit * np.append([5, spike], noise[2:]) for spike in (5, 50))
    fit, without = (LinearModel(unit * design[:, :k], minor).fit() for k in (2, 1))
    assert_close(
        [fit.log_evidence, *np.log([fit.alpha, fit.beta])],
        [without.log_evidence, *np.log([without.alpha, without.beta])],
    )
    assert not fit.other_peaks
    with pytest.raises(ValueError, match="outside the range of a float"):
        LinearModel(unit * design, dominant).fit()
    with pytest.raises(ValueError, match="outside the range of a float"):
        fit_targets(unit * design, np.column_stack([minor, dominant]))
