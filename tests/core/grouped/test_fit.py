import functools
import math

import numpy as np
import pytest

from evidence_core import GroupedModel, LinearModel, Status
from evidence_core._optimise import group_precisions
from tests.benchmarks import grouped_sweep
from tests.core.grouped.models import build_case, build_mixed_case, build_mixed_units, load_published_case

# REML, from lme4 2.0.6: log Z, and the SDs with the noise last.
LME4 = {
    "Dyestuff": (-159.8271384, [42.0006, 49.5101]),
    "Dyestuff2": (-80.9141389, [0, 3.71568]),
    "sleepstudy": (-893.2325427, [37.1238, 30.9912]),
    "sleepstudy with slopes": (-871.8346468, [25.0513, 5.98817, 25.5653]),
    "Penicillin": (-165.4302945, [0.84670, 1.9316, 0.54992]),
}


def assert_no_single_precision_improves(model, fit):
    for name, alpha in fit.alpha.items():
        centre = alpha if alpha < math.inf else fit.beta if fit.beta < math.inf else 1.0
        for trial in [math.inf, *centre * np.exp([-12, -8, -5, -3, -1, -0.01, 0.01, 1, 3, 5, 8, 12])]:
            assert model.log_evidence(alpha=fit.alpha | {name: trial}, beta=fit.beta) <= fit.log_evidence + 1e-8


@pytest.mark.parametrize("name", LME4)
def test_mixed_models_match_lme4(name):
    fit = GroupedModel(**load_published_case(name)).fit()
    assert fit.log_evidence == pytest.approx(LME4[name][0], abs=1e-6)
    assert [value**-0.5 for value in (*fit.alpha.values(), fit.beta)] == pytest.approx(LME4[name][1], rel=1e-4)


def test_a_fixed_effect_matches_lme4():
    fit = GroupedModel(**load_published_case("sleepstudy")).fit()
    assert (fit.mean[-1], fit.sd[-1]) == pytest.approx((10.46729, 0.80422), abs=1e-5)


def test_a_spline_matches_mgcv():
    fit = GroupedModel(**load_published_case("mcycle")).fit()
    assert fit.log_evidence == pytest.approx(-614.5687232, abs=1e-6)
    # From mgcv 1.9.4 with conv.tol = 1e-12. At its default it stops 6e-9 nat lower, at a ratio of 0.222908.
    assert (fit.alpha["curve"] / fit.beta, 1 / fit.beta) == pytest.approx((0.22289771, 512.647594), rel=1e-7)


def test_an_unsupported_group_is_named():
    fit = GroupedModel(**load_published_case("Dyestuff2")).fit()
    assert (fit.alpha, fit.irrelevant, fit.status) == ({"batch": math.inf}, ("batch",), Status.NO_SIGNAL)


@pytest.mark.parametrize("rows", [9, 14, 40])
@pytest.mark.parametrize("seed", range(5))
def test_the_fit_is_a_fixed_point_that_no_single_precision_improves(seed, rows):
    model = GroupedModel(**build_mixed_case(seed, rows))
    fit = model.fit()
    assert model.log_evidence(alpha=fit.alpha, beta=fit.beta) == pytest.approx(fit.log_evidence, abs=1e-9)
    assert fit.penalty == pytest.approx(fit.gamma, abs=1e-6)
    assert_no_single_precision_improves(model, fit)


@pytest.mark.parametrize("shape", [(60, 8), (8, 20)])
@pytest.mark.parametrize("seed", range(3))
def test_relevance_determination_selects_columns(seed, shape):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=shape)
    model = GroupedModel(design, 9 * design[:, 2] + rng.normal(size=len(design)), groups="each", intercept=True)
    fit = model.fit()
    assert 2 not in fit.irrelevant
    assert not fit.mean[list(fit.irrelevant)].any()
    assert_no_single_precision_improves(model, fit)


def test_the_fit_is_invariant_to_units():
    case = build_mixed_case(0)
    design = case["design"].copy()
    design[:, case["groups"]["factor"]] *= 1e-40
    design[:, case["groups"]["pair"]] *= 1e30
    fit = GroupedModel(**case).fit()
    other = GroupedModel(**case | {"design": design, "targets": case["targets"] * 1e20}).fit()
    assert other.gamma == pytest.approx(fit.gamma, abs=1e-7)
    assert other.beta * 1e40 == pytest.approx(fit.beta, rel=1e-7)


@pytest.mark.parametrize("noise", [1e-4, 1e-7, 1e-10])
def test_a_weak_signal_is_detected_beside_a_strong_one(noise):
    rng = np.random.default_rng(0)
    strong, weak = rng.normal(size=(2, 50, 3))
    targets = strong @ [1, 2, 3] + noise * (weak @ [1, -1, 2] + rng.normal(size=50))
    fit = GroupedModel(**build_case(targets, {"strong": strong, "weak": weak})).fit()
    assert fit.penalty == pytest.approx(fit.gamma, abs=1e-3)
    assert 2.8 < fit.gamma["weak"] < 3


def test_an_exact_fit_is_unbounded():
    design = np.random.default_rng(0).normal(size=(20, 5))
    fit = GroupedModel(design, design[:, 0] * 2 - design[:, 3] / 3 + 1, groups="each", intercept=True).fit()
    assert (fit.status, fit.log_evidence, fit.irrelevant) == (Status.UNBOUNDED, math.inf, (1, 2, 4))
    assert fit.mean == pytest.approx([2, 0, 0, -1 / 3, 0], abs=1e-12)


def test_groups_that_the_flat_columns_explain_are_irrelevant():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 30, 1))
    blocks = {"constant": np.full((30, 1), 0.1), "repeat": x / 3 + 1, "zero": 0 * x, "z": z}
    fit = GroupedModel(**build_case((x + z)[:, 0] + rng.normal(size=30), blocks, x, intercept=True)).fit()
    assert fit.irrelevant == ("constant", "repeat", "zero")


def test_no_groups_is_least_squares():
    case = build_mixed_case(0)
    design = case["design"][:, case["groups"]["pair"]]
    fit = GroupedModel(design, case["targets"], groups={}, flat=[0, 1]).fit()
    mean, squares = np.linalg.lstsq(design, case["targets"])[:2]
    assert [*fit.mean, fit.beta] == pytest.approx([*mean, 23 / squares[0]])


def test_reestimation_reaches_the_fit():
    model = GroupedModel(**load_published_case("Penicillin"))
    path, fit = model.reestimate(alpha=1, beta=1), model.fit()
    assert path.converged
    assert {name: values[-1] for name, values in path.alpha.items()} == pytest.approx(fit.alpha, rel=1e-7)
    assert path.log_evidence[-1] == pytest.approx(fit.log_evidence, abs=1e-10)
    assert list(path.to_frame()) == ["alpha[plate]", "alpha[sample]", "beta", "log_evidence"]


def test_reestimation_reaches_infinity():
    path = GroupedModel(**load_published_case("Dyestuff2")).reestimate(alpha=1, beta=1)
    assert path.converged
    assert path.alpha["batch"][-1] == math.inf


@pytest.mark.parametrize(("seed", "intercept"), [(0, True), (1, False)])
def test_an_interpolating_fit_meets_the_accuracy_guarantee_in_float64(seed, intercept, monkeypatch):
    """Its weakest prior SDs are a millionth of its strongest, and the float64 error bound alone is too large."""
    rng = np.random.default_rng(seed)
    design = (rng.normal(size=(60, 400)) + 3) * 10 ** rng.uniform(-3, 3, 400)
    targets = (design / design.std(axis=0))[:, :5] @ rng.normal(scale=2, size=5) + rng.normal(size=60)
    model = GroupedModel(design, targets, groups="each", intercept=intercept, noise_weights=rng.uniform(1, 3, 60))
    # Both fits start from one maximum: under some BLAS builds, two searches stop at slightly different points.
    monkeypatch.setattr(group_precisions, "_find_maximum", functools.cache(group_precisions._find_maximum))
    fit = model.fit()
    assert fit.beta == math.inf
    assert "exact" not in fit.decomposition.routes
    monkeypatch.setattr("evidence_core._solvers.spectral.decomposition.compute_interpolating_spectra", lambda *_: None)
    exact = model.fit()
    assert "exact" in exact.decomposition.routes
    assert fit.log_evidence == pytest.approx(exact.log_evidence, abs=1e-10 * 60)
    assert fit.mean == pytest.approx(exact.mean, rel=1e-6, abs=0)
    assert fit.alpha == pytest.approx(exact.alpha, rel=1e-9)


def test_jointly_relevant_columns_are_selected():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(100, 9))
    design[:, 1] = design[:, 0] + 0.05 * rng.normal(size=100)
    targets = 20 * (design[:, 1] - design[:, 0]) + 0.2 * rng.normal(size=100)
    fit = GroupedModel(design, targets, groups="each", intercept=True).fit()
    assert fit.log_evidence >= -2.25
    assert fit.mean[:2] == pytest.approx([-19.9, 19.9], abs=fit.sd[0])


def test_wide_gaussian_basis_reaches_the_fixed_point_from_every_group():
    x = np.linspace(-10, 10, 60)
    targets = np.sinc(x / np.pi) + 0.1 * np.random.default_rng(6).normal(size=60)
    design = np.exp(-np.square(x[:, None] - x) / 36)
    assert GroupedModel(design, targets, groups="each", intercept=True).fit().log_evidence >= 13.35


@pytest.mark.parametrize("revenue_sd", [1e9, 1e13])
def test_mixed_units_in_one_group_do_not_mask_the_other_groups(revenue_sd):
    model = GroupedModel(**build_mixed_units(revenue_sd))
    fit = model.fit()
    # Each factor of 10 in the revenue's units costs log 10 at the same precisions.
    assert fit.log_evidence >= -28387.60 - math.log(revenue_sd / 1e9)
    assert 2 < fit.alpha["site"] < 8
    assert fit.penalty == pytest.approx(fit.gamma, abs=1e-5)
    assert_no_single_precision_improves(model, fit)


@pytest.mark.parametrize("group_count", [8, 9, 150])
def test_the_fit_is_not_below_the_one_precision_fit(group_count):
    rng = np.random.default_rng(group_count)
    design = rng.normal(size=(200, 1)) + 0.03 * rng.normal(size=(200, group_count))
    weights = rng.normal(size=group_count)
    targets = design @ (10 * (weights - weights.mean())) + 0.2 * rng.normal(size=200)
    common = LinearModel(design, targets, intercept=True).fit()
    assert GroupedModel(design, targets, groups="each", intercept=True).fit().log_evidence >= common.log_evidence


# On 428 a variance grows for long before it matters. On 926 the path of ARDRegression depends on its exact start.
@pytest.mark.parametrize("seed", [*range(6), 428, 926])
def test_the_fit_is_not_below_a_cheap_start_or_a_scan(seed):
    gap, _ = grouped_sweep.compare_with_starts(seed)
    assert gap <= grouped_sweep.THRESHOLDS["starts"]


def test_a_fit_dominated_by_rounding_error_is_refused():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(5000, 4))
    model = GroupedModel(design, design @ [1, 2, 3, 4] + 1e-12 * rng.normal(size=5000), groups="each")
    with pytest.raises(ValueError, match="rounding would decide the best precisions"):
        model.fit()
