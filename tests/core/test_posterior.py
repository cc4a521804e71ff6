import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from evidence_core import LinearModel, bases, fit_targets
from tests.core import textbook
from tests.core.textbook import assert_close
from validation.oracles.ball import certify

ALPHA, BETA = 0.7, 3.0
OPTIONS = [(), ("intercept",), ("mean", "diagonal"), ("weights",), ("intercept", "mean", "matrix", "weights")]


@pytest.fixture(params=[(*shape, *names) for shape in textbook.SHAPES for names in OPTIONS], ids=str)
def case(request):
    design, targets = textbook.build_data(*request.param[:2])
    keywords = textbook.build_options(*request.param)
    posterior = LinearModel(design, targets, **keywords).posterior(alpha=ALPHA, beta=BETA)
    return design, targets, keywords, posterior, textbook.compute_posterior(design, targets, ALPHA, BETA, **keywords)


def test_fields_match_the_textbook(case):
    design, _, keywords, posterior, expected = case
    k = design.shape[1]
    assert (posterior.alpha, posterior.beta) == (ALPHA, BETA)
    assert_close(posterior.log_evidence, expected.log_evidence)
    assert_close(posterior.log_likelihood, expected.log_likelihood)
    assert_close(posterior.log_occam_factor, expected.log_occam_factor)
    assert_close(posterior.gamma, expected.gamma)
    assert_close(posterior.mean, expected.mean[:k])
    assert_close(posterior.covariance, expected.covariance[:k, :k])
    assert_close(posterior.sd, np.sqrt(expected.covariance.diagonal()[:k]))
    if "intercept" in keywords:
        assert_close([posterior.intercept, posterior.intercept_sd**2], [expected.mean[k], expected.covariance[k, k]])
    else:
        assert posterior.intercept is posterior.intercept_sd is None


def test_predictions_match_the_textbook(case):
    design, _, keywords, posterior, expected = case
    rows, targets = textbook.build_data(4, design.shape[1])
    phi = np.column_stack([rows, np.ones((4, int("intercept" in keywords)))])
    variance, weights = np.diag(phi @ expected.covariance @ phi.T), np.arange(1.0, 5.0)
    prediction = posterior.predict(rows)
    assert_close(prediction.mean, phi @ expected.mean)
    assert_close(prediction.function_sd**2, variance)
    assert_close(prediction.sd**2, variance + 1 / BETA)
    assert_close(prediction.log_density(targets), stats.norm.logpdf(targets, prediction.mean, prediction.sd))
    assert_close(posterior.predict(rows, weights).sd ** 2, variance + 1 / (BETA * weights))


def test_leave_one_out_is_a_ratio_of_evidences(case):
    design, targets, keywords, posterior, expected = case
    weights = keywords.get("noise_weights")
    if len(targets) == 1 and "intercept" in keywords:
        with pytest.raises(ValueError, match="do not exist"):
            posterior.leave_one_out(design, targets, weights)
        return
    ratios = []
    for keep in ~np.eye(len(targets), dtype=bool):
        rest = keywords | {"noise_weights": None if weights is None else weights[keep]}
        without = textbook.compute_posterior(design[keep], targets[keep], ALPHA, BETA, **rest)
        ratios.append(expected.log_evidence - without.log_evidence)
    assert_close(posterior.leave_one_out(design, targets, weights), ratios)


def test_draws_are_standard_normal_once_whitened(case):
    *_, posterior, expected = case
    count = 20_000
    weights, intercept = posterior.sample(count, seed=0)
    draws = weights if intercept is None else np.column_stack([weights, intercept])
    white = np.linalg.solve(np.linalg.cholesky(expected.covariance), (draws - expected.mean).T)
    # Six standard errors: a chance of 2e-9 for each of about a thousand moments.
    assert np.all(np.abs(white.mean(axis=1)) < 6 / np.sqrt(count))
    assert np.all(np.abs(white @ white.T / count - np.eye(len(white))) < 6 * np.sqrt(2 / count))
    assert np.array_equal(posterior.sample(3, seed=5).weights, posterior.sample(3, seed=5).weights)


@pytest.mark.parametrize("alpha", [1e-3, 20.0, 1e22])
def test_each_direction_has_its_cost(alpha):
    design, targets = textbook.build_data(12, 4)
    posterior = LinearModel(design, targets).posterior(alpha=alpha, beta=BETA)
    eigenvalues = np.linalg.eigvalsh(BETA * design.T @ design)[::-1]
    assert_close(posterior.eigenvalues, eigenvalues)
    np.testing.assert_allclose(posterior.direction_costs, np.log1p(eigenvalues / alpha) / 2, rtol=1e-12)


def test_gradients_are_slopes_in_the_logs():
    model, step = LinearModel(*textbook.build_data(12, 4), intercept=True), np.exp([-1e-5, 1e-5])
    by_alpha = np.diff(model.log_evidence(alpha=ALPHA * step, beta=BETA))[0] / 2e-5
    by_beta = np.diff(model.log_evidence(alpha=ALPHA, beta=BETA * step))[0] / 2e-5
    assert_close(model.gradient(alpha=ALPHA, beta=BETA), (by_alpha, by_beta), 1e-8)


@pytest.mark.parametrize("points", [3, 300])
def test_precisions_broadcast(points):
    model = LinearModel(*textbook.build_data(12, 4))
    alphas, betas = np.geomspace(1e-3, 1e3, points)[:, None], np.geomspace(0.1, 10, points + 1)
    for name in ("log_evidence", "gamma"):
        grid = getattr(model, name)(alpha=alphas, beta=betas)
        assert grid.shape == (points, points + 1)
        for i, j in [(0, 1), (2, 0), (-1, -2)]:
            assert_close(grid[i, j], getattr(model.posterior(alpha=alphas[i, 0], beta=betas[j]), name))
        assert type(getattr(model, name)(alpha=1, beta=2)) is float


def test_zellner_prior_is_the_gram_matrix_whatever_the_coding():
    design, targets = textbook.build_data(12, 4)
    centred = design - design.mean(axis=0)
    expected = textbook.compute_posterior(design, targets, ALPHA, BETA, True, prior_precision=centred.T @ centred)
    model = LinearModel(design, targets, intercept=True).with_prior(prior_precision="zellner")
    posterior = model.posterior(alpha=ALPHA, beta=BETA)
    assert_close(posterior.mean, expected.mean[:4])
    assert_close(posterior.covariance, expected.covariance[:4, :4])
    assert_close(posterior.sd**2, expected.covariance.diagonal()[:4])
    recoded = np.column_stack([design * [1e-9, 1, 1e9, 1], design[:, 1] - design[:, 3], np.ones(12), np.zeros(12)])
    other = LinearModel(recoded, targets, intercept=True, prior_precision="zellner").posterior(alpha=ALPHA, beta=BETA)
    assert_close([posterior.log_evidence, other.log_evidence], [expected.log_evidence] * 2)
    assert_close(other.predict(recoded).sd, posterior.predict(design).sd)
    assert_close(other.sd[-2:], [0, 0])


def test_with_prior_replaces_the_whole_prior():
    design, targets = textbook.build_data(12, 4)
    keywords = textbook.build_options(12, 4, "mean", "matrix")
    model = LinearModel(design, targets).with_prior(**keywords)
    assert_close(
        model.log_evidence(alpha=1, beta=2), textbook.compute_posterior(design, targets, 1, 2, **keywords).log_evidence
    )
    assert_close(
        model.with_prior().log_evidence(alpha=1, beta=2), textbook.compute_posterior(design, targets, 1, 2).log_evidence
    )


def test_results_are_read_only_print_and_pickle():
    model = LinearModel(*textbook.LINE, intercept=True)
    fit = model.fit()
    assert repr(model) == "LinearModel(rows=6, columns=2, rank=1, intercept=True)"
    lines = [line.split() for line in repr(fit).splitlines()]
    assert lines[:3] == [["Fit"], ["status", "interior"], ["alpha", f"{fit.alpha:.6g}"]]
    assert ["(intercept)", f"{fit.intercept:.6g}", f"{fit.intercept_sd:.6g}"] in lines
    assert "intercept" not in repr(LinearModel(*textbook.LINE).posterior(alpha=1, beta=1))
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)
    with pytest.raises(AttributeError, match="alpha"):
        fit.alpha = 1.0
    for array in (fit.mean, fit.covariance, fit.sd):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1.0


def measure_peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_wide_design_forms_no_square_matrix():
    design, targets = textbook.build_data(4, 3000)
    assert measure_peak_bytes(lambda: LinearModel(design, targets).fit().sd) < 3000**2 / 4


@pytest.mark.parametrize("repeat", [False, True])
def test_tall_design_is_not_copied(repeat):
    design, targets = textbook.build_data(200_000, 12)
    design[:, 0] += repeat * (design[:, 1] - design[:, 0])
    assert measure_peak_bytes(lambda: LinearModel(design, targets, intercept=True).fit()) < design.nbytes / 3


def test_large_grid_takes_memory_for_its_points_alone():
    model, values = LinearModel(*textbook.build_data(100, 80)), np.geomspace(0.1, 10, 200)
    assert measure_peak_bytes(lambda: model.log_evidence(alpha=values[:, None], beta=values)) < 8 * 80 * 200**2 / 2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("repeated", [False, True])
def test_prior_matrix_does_not_let_large_columns_mask_small_ones(repeated, order):
    design, targets = textbook.build_data(30, 3, noise=0.01)
    design, alpha = (design[:, [0, 1, 1]] * [1e9, 1, 1], 1.0) if repeated else (design * [1e9, 1, 1e-9], 1e-18)
    design, prior = design[:, order], textbook.build_options(30, 3, "matrix")
    exact = certify(design, targets, alpha, BETA, **prior)
    posterior, expected = LinearModel(design, targets, **prior).posterior(alpha=alpha, beta=BETA), exact
    sd = np.sqrt(exact.covariance.diagonal())
    assert_close(
        [posterior.log_evidence, *posterior.mean / sd, *posterior.sd / sd],
        [expected.log_evidence, *expected.mean / sd, 1, 1, 1],
    )
    assert_close(posterior.covariance / np.outer(sd, sd), exact.covariance / np.outer(sd, sd))


@pytest.mark.parametrize(("top", "degree"), [(1e6, 6), (1e5, 8)])
@pytest.mark.parametrize("prior", [(), ("diagonal",)])
def test_null_space_weight_does_not_leak_into_those_of_huge_columns(top, degree, prior):
    """With an intercept, the column of ones is in the null space, and it changes nothing else."""
    x = np.linspace(0, top, 100)
    design, targets, options = (
        bases.polynomial(x, degree),
        2 * x + np.sin(x),
        textbook.build_options(100, degree + 1, *prior),
    )
    rest = {name: value[1:] for name, value in options.items()}
    posterior = LinearModel(design, targets, intercept=True, **options).posterior(alpha=1, beta=2)
    without = LinearModel(design[:, 1:], targets, intercept=True, **rest).posterior(alpha=1, beta=2)
    rounding = 30 * np.finfo(float).eps * np.linalg.cond(design / np.abs(design).max(axis=0))
    assert_close(posterior.predict(design).sd, without.predict(design[:, 1:]).sd, rounding)
    for sd in (posterior.sd, np.sqrt(posterior.covariance.diagonal())):
        assert_close(sd[1:] / without.sd, np.ones(degree), rounding)
    assert posterior.sample(4000, seed=0).weights.std(axis=0) == pytest.approx(
        posterior.sd, rel=5 / np.sqrt(8000), abs=0
    )


def test_predictions_of_a_raw_polynomial_are_as_good_as_its_rounded_weights_give():
    x = np.linspace(0, 100, 100)
    design, targets = bases.polynomial(x, 15), 100 + np.sin(0.06 * x) + np.sin(x**2) / 1000
    fit = LinearModel(design, targets).fit()
    exact = certify(design, targets, fit.alpha, fit.beta).mean
    rounding = np.finfo(float).eps * (design @ np.abs(exact)).max()
    for mean in (fit.mean, fit_targets(design, np.column_stack([targets, x**2 % 7])).mean[0]):
        assert np.abs(design @ (mean - exact)).max() <= 30 * rounding


def test_computed_inverse_of_a_kernel_is_symmetric_enough():
    x = np.linspace(0, 1, 30)
    inverse = np.linalg.inv(bases.gaussian(x, x, 0.3) + 1e-8 * np.eye(30))
    raw, symmetrised = (LinearModel(np.eye(30), x, prior_precision=p) for p in (inverse, (inverse + inverse.T) / 2))
    rounding = np.finfo(float).eps * np.linalg.cond(inverse)
    assert_close(raw.log_evidence(alpha=1, beta=1), symmetrised.log_evidence(alpha=1, beta=1), rounding)


def test_units_of_a_prior_matrix_count_as_those_of_the_columns():
    (design, targets), units = textbook.build_data(30, 3), np.array([1e-9, 1, 1e9])
    matrix = textbook.build_options(30, 3, "matrix")["prior_precision"]
    in_design = LinearModel(design / units, targets, prior_precision=matrix)
    in_prior = LinearModel(design, targets, prior_precision=matrix * np.outer(units, units))
    assert_close(in_prior.log_evidence(alpha=1e-18, beta=BETA), in_design.log_evidence(alpha=1e-18, beta=BETA))


def test_leave_one_out_where_the_large_columns_would_mask_the_small():
    x = np.array([0, 1, 2, 5, 10, 20, 50, 100])
    design, targets = bases.polynomial(x, 15), np.log1p(x)
    actual = LinearModel(design, targets, intercept=True).posterior(alpha=1, beta=1).leave_one_out(design, targets)
    scores, sds = certify(design, targets, 1, 1, intercept=True).compute_leave_one_out()
    assert_close(actual, -np.log(sds) - (np.log(2 * np.pi) + scores**2) / 2)
