"""Ball arithmetic, the dense scan and the rounding allowances, against values known without them."""

import math

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from validation.checks.claims.maximum import build_special_maximum_cases
from validation.oracles import ball, group_integral
from validation.oracles.grid import GridModel
from validation.oracles.scan import compute_rank_and_inverse_trace, scan
from validation.oracles.sensitivity import EPSILON, THRESHOLD, compute_stable_error_bounds
from validation.oracles.zellner import ZellnerSiowOracle
from validation.strategies import Recipe
from validation.strategies.grouped import build_additive_case, stack_cases


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_balls_agree_with_scipy(shape):
    design, targets, alpha, beta = Recipe(*shape, sharpness=1, beta_error=0.5).build().arguments
    exact = ball.certify(design, targets, alpha, beta)
    density = multivariate_normal(cov=design @ design.T / alpha + np.eye(shape[0]) / beta).logpdf(targets)
    covariance = np.linalg.inv(alpha * np.eye(shape[1]) + beta * design.T @ design)
    assert exact.log_evidence == pytest.approx(density, rel=1e-13)
    assert exact.gamma == pytest.approx(shape[1] - alpha * covariance.trace(), rel=1e-13)
    np.testing.assert_allclose(exact.covariance, covariance, atol=1e-13 / alpha)
    np.testing.assert_allclose(exact.mean, beta * covariance @ design.T @ targets, rtol=1e-11)


def test_precision_rises_until_the_result_is_certified():
    twice, once = np.array([[1e40, 1e40]] * 3), np.array([[1e40]] * 3)
    targets = np.array([1.0, 2.0, 4.0])
    exact = ball.certify(twice, targets, 2e-40, 1.0)
    assert exact.log_evidence == ball.certify(once, targets, 1e-40, 1.0).log_evidence
    assert exact.log_evidence == ball.certify_log_density(twice, targets, 2e-40, 1.0)
    assert exact.bits > ball.PRECISIONS[0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(([1], [1], 1, 1), "n × k"), (([[np.nan]], [1], 1, 1), "finite"), (([[1]], [1], 0, 1), "positive")],
)
def test_bad_input_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ball.certify(*arguments)


def test_scan_finds_a_maximum_known_in_closed_form():
    # The variance along the column is 4/α + 1/β = 25, and across it 1/β = 1.
    top = scan(np.array([[2.0], [0], [0]]), np.array([5.0, 1, -1]))
    assert (top.alpha, top.beta) == pytest.approx((1 / 6, 1), rel=1e-6)
    assert top.log_evidence == pytest.approx(-(3 * math.log(2 * math.pi) + math.log(25) + 3) / 2, abs=1e-12)


def test_reference_cases_have_their_documented_maxima():
    vague, sharp, no_signal, no_noise, flat = (
        scan(case.design, case.targets) for case in build_special_maximum_cases()
    )
    assert [(top.peaks, top.interior) for top in (vague, sharp)] == [(2, True)] * 2
    assert vague.alpha < 1 < sharp.alpha
    assert no_signal.alpha > 1e9 > no_signal.beta
    assert no_noise.beta > 1e9 > no_noise.alpha
    assert not any(top.interior for top in (no_signal, no_noise, flat))


def test_scan_detects_an_exact_fit():
    assert scan(np.array([[1.0, 3], [2, 6]]), np.array([5.0, 10])).log_evidence == math.inf


@pytest.mark.parametrize("shape", [(9, 4), (4, 9)])
def test_scan_agrees_with_balls_at_any_scales(shape):
    case = Recipe(*shape, condition=3, grading=9, signal_to_noise=2).build()
    top = scan(case.design, case.targets)
    exact = ball.certify(case.design, case.targets, top.alpha, top.beta)
    assert top.log_evidence == pytest.approx(exact.log_evidence, abs=1e-10)


def test_rank_and_inverse_trace():
    assert compute_rank_and_inverse_trace(np.diag([2.0, 0.0, 0.5])) == (2, pytest.approx(4.25))


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(9, 4, condition=8, signal_to_noise=5, sharpness=18),
        Recipe(3, 6, condition=4, grading=6, signal_to_noise=2, sharpness=26),
        Recipe(6, 4, lost_rank=2, sharpness=26),
    ],
)
def test_the_error_bound_on_rounding_is_valid_and_tight(recipe):
    case, rng = recipe.build(), np.random.default_rng(0)
    exact = ball.certify(*case.arguments)
    allowed = compute_stable_error_bounds(*case.arguments, exact)

    def perturb(array):
        direction = rng.standard_normal(array.shape)
        size = THRESHOLD * EPSILON * math.sqrt(sum(case.shape)) * np.linalg.norm(array, axis=0)
        return array + size * direction / np.linalg.norm(direction, axis=0)

    others = [ball.certify(perturb(case.design), perturb(case.targets), case.alpha, case.beta) for _ in range(30)]
    shares = {
        name: max(np.max(np.abs(getattr(other, name) - getattr(exact, name)) / allowance) for other in others)
        for name, allowance in vars(allowed).items()
    }
    assert max(shares.values()) < 1
    assert shares["log_evidence"] > 0.01


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_balls_with_options_agree_with_scipy(shape):
    case = Recipe(*shape, sharpness=1, options=("intercept", "noise_weights", "prior_mean", "matrix")).build()
    design, options, vague = case.design, case.options, 1e7
    prior = design @ np.linalg.solve(case.alpha * options["prior_precision"], design.T) + vague
    normal = multivariate_normal(
        design @ options["prior_mean"], prior + np.diag(1 / case.beta / options["noise_weights"])
    )
    # A wide Gaussian on the intercept, over its own height, is the flat prior to about 1/vague.
    expected = normal.logpdf(case.targets) + math.log(math.tau * vague) / 2
    assert ball.certify(*case.arguments, **options).log_evidence == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("options", [("noise_weights", "prior_mean"), ("intercept", "noise_weights", "matrix")])
@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_certified_predictive_densities_are_ratios_of_evidences(shape, options):
    case = Recipe(*shape, sharpness=2, options=options).build()
    whole, rest = (ball.certify(*c.arguments, **c.options) for c in (case, case.head(shape[0] - 1)))
    mean, _, sd = rest.predict(case.design, case.options["noise_weights"])
    for score, spread in [((case.targets - mean)[-1] / sd[-1], sd[-1]), whole.compute_leave_one_out()[:, -1]]:
        density = -math.log(spread) - (math.log(math.tau) + score**2) / 2
        assert density == pytest.approx(whole.log_evidence - rest.log_evidence, abs=1e-12)


@pytest.mark.parametrize("intercept", [False, True])
def test_the_two_oracles_of_zellner_siow_agree(intercept):
    case = Recipe(15, 4, lost_rank=1, repeated=1, zeros=1).build()
    exact = ZellnerSiowOracle(case.design, case.targets, intercept)
    grid = GridModel(case.design, case.targets, {"kind": "zellner-siow"}, intercept=intercept).integrate()
    assert (exact.rank, exact.log_evidence) == (3, pytest.approx(grid["log_evidence"], abs=1e-10))


def test_a_scan_with_an_intercept_agrees_with_balls():
    case = Recipe(12, 6, family="year_powers", signal_to_noise=3, options=("intercept",)).build()
    top = scan(case.design, case.targets, intercept=True)
    exact = ball.certify(case.design, case.targets, top.alpha, top.beta, intercept=True)
    assert top.log_evidence == pytest.approx(exact.log_evidence, abs=1e-9)


@pytest.mark.parametrize(
    "recipe",
    [Recipe(20, 5, family="year_powers"), Recipe(20, 6, condition=11), Recipe(9, 2, signal_to_noise=12)],
)
def test_the_zellner_siow_sensitivity_is_valid_and_tight(recipe):
    case, rng = recipe.build(), np.random.default_rng(0)
    exact = ZellnerSiowOracle(case.design, case.targets)

    def perturb(array):
        return np.nextafter(array, rng.choice([-np.inf, np.inf], array.shape))

    changes = [
        ZellnerSiowOracle(perturb(case.design), perturb(case.targets)).log_evidence - exact.log_evidence
        for _ in range(20)
    ]
    # The next double is up to two roundings away.
    assert exact.sensitivity / 30 < np.abs(changes).max() < 2 * exact.sensitivity


def test_parts_that_share_the_noise_give_the_integral_of_one_grid_over_all_their_groups():
    def build_part(case):
        scales = [("inverse-gamma", 2.0 if name.startswith("curve") else 0.5) for name in case.options["groups"]]
        options = {name: case.options[name] for name in ("groups", "penalties")}
        return group_integral.IndependentPart(case.design, case.targets, scales, **options)

    cases = [
        build_additive_case(0, 2, rows=16, has_options=False),
        build_additive_case(1, 1, rows=14, has_options=False),
    ]
    apart, whole = (
        group_integral.integrate(list(map(build_part, cases))),
        group_integral.integrate([build_part(stack_cases(cases))]),
    )
    assert whole["log_evidence"] == pytest.approx(build_part(stack_cases(cases)).log_evidence, abs=1e-9)
    for name in whole.keys() - {"error"}:
        np.testing.assert_allclose(apart[name], whole[name], rtol=1e-6, atol=1e-6, err_msg=name)


def test_a_weight_that_is_fixed_at_zero_has_no_covariance_with_the_others():
    design = [[0.033943910051569076, 1.5170419554203767], [0.04506487952560762, -7.432441978659383]]
    design.append([-0.1115435681863973, -2.541139496241024])
    weights = [0.2704209228820498, 0.35285151415355925, 1.6049158542006772]
    groups = {"groups": {"free": [0], "held": [1]}, "relative_precisions": {"free": 1.0, "held": math.inf}}
    exact = ball.certify(
        design, [0.6, -2.0, -1.77], 0.064, 1.0, noise_weights=weights, penalties={"held": [[1.5]]}, **groups
    )
    assert exact.covariance[0, 0] > 0
    assert not exact.covariance[1].any()
    assert not exact.covariance[:, 1].any()
