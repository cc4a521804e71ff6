import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from tests.smc import known_models as known
from tests.smc.test_accuracy import assert_matches_reference, is_within_error
from validation import compare_estimates, estimate_evidence
from validation.smc.diagnostics import ImplicatedVariables, describe_failed_diagnostics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def result():
    with pm.Model(coords={"side": ["left", "right"]}):
        pm.Normal("y", pm.HalfNormal("w", dims="side"), observed=[1.0, 2.0])
        return estimate_evidence(seed=0)


def test_draws_reach_arviz_and_netcdf(result, tmp_path):
    assert list(az.summary(result.posterior).index) == ["w[left]", "w[right]"]
    result.posterior.to_netcdf(tmp_path / "draws.nc")
    stored = az.from_netcdf(tmp_path / "draws.nc")["posterior"]
    assert stored.attrs["log_evidence"] == result.log_evidence
    np.testing.assert_array_equal(stored["w"], result.draws["w"])


def test_the_result_separates_tempering_from_importance_sampling(result):
    d = result.diagnostics
    assert f"{d.tempering_evaluations:,} evaluations) only located" in str(result)
    assert f"plain importance sampling ({d.importance_draws:,} draws" in str(result)
    assert f"<td>{result.log_evidence:.4f}</td>" in result._repr_html_()


def test_one_seed_gives_one_result_whatever_the_initval():
    plain, started, other = (
        estimate_evidence(known.build_beta_binomial(initval=initval)[0], seed=seed).log_evidence
        for initval, seed in [(None, 1), (0.999, 1), (None, 2)]
    )
    assert plain == started != other


@pytest.mark.parametrize(
    "setting", [{"standard_error": 0}, {"max_evaluations": math.nan}, {"seed": -1}, {"method": "nuts"}, {"timeout": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        estimate_evidence(known.build_beta_binomial()[0], **setting)


@pytest.mark.parametrize("budget", [10, 20_000, 31_000, 50_000, 100_000])
@pytest.mark.parametrize("method", ["importance", "smc"])
def test_max_evaluations_is_respected_and_exhaustion_is_reported(method, budget):
    model, expected = known.build_beta_binomial()
    short = estimate_evidence(model, method=method, seed=0, standard_error=1e-6, max_evaluations=budget)
    assert short.diagnostics.evaluations <= budget
    assert not short.reached_goal
    assert is_within_error(short, expected) if short.reliable else "raise max_evaluations" in short.reason


@pytest.mark.parametrize("limit", [{"max_evaluations": 200_000}, {"timeout": 1.0}])
def test_a_run_that_misses_its_goal_is_reliable_and_can_be_compared(limit, monkeypatch):
    ticks = itertools.count()
    clock = SimpleNamespace(monotonic=lambda: next(ticks) / 100)
    monkeypatch.setattr("validation.smc.budget.time", clock)
    monkeypatch.setattr("validation.smc.estimate.time", clock)
    model, expected = known.build_beta_binomial()
    short = assert_matches_reference(model, expected, 0.01, standard_error=1e-6, **limit)
    assert clock.monotonic() < 1.05
    assert not short.reached_goal
    assert "short of the requested standard error" in str(short)
    assert compare_estimates({"short": short}).best.standard_error == short.standard_error


def test_a_timeout_that_expires_before_there_is_an_estimate_is_named():
    result = estimate_evidence(known.build_beta_binomial()[0], seed=0, timeout=1e-9)
    assert math.isnan(result.log_evidence)
    assert result.reason == "the timeout expired while tempering, at temperature 0 (raise timeout)"


def test_an_undefined_likelihood_is_reported():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w") ** 0.5, observed=0.2)
    assert "'y' is NaN" in estimate_evidence(model, seed=0, standard_error=0.01).reason


def test_a_prior_density_that_contradicts_its_draws_is_reported():
    with pm.Model() as model:
        pm.CustomDist("w", logp=lambda w: -(w**2) / 2, random=lambda rng, size: rng.normal(size=size))
    assert (
        "integrates to 2.5, or does not match its draws (normalise the density of 'w')"
        in estimate_evidence(model, seed=0).reason
    )


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.LogNormal("rate", 0, 1000),
        lambda: pm.Weibull("rate", 0.005, 1),
        lambda: pm.Truncated("rate", pm.Gamma.dist(0.001, 0.001), upper=100),
    ],
)
def test_mass_outside_float64_range_is_reported(prior):
    with pm.Model() as model:
        pm.Poisson("y", prior(), observed=[0, 0, 0])
    assert (
        "'rate' runs on to where doubles"
        in estimate_evidence(model, seed=0, standard_error=0.01, max_evaluations=300_000).reason
    )


@pytest.mark.parametrize("centred", [True, False])
def test_a_scale_below_rounding_is_reported_and_the_remedy_works(centred):
    with pm.Model() as model:
        sd = pm.Gamma("sd", 0.001, 0.001)
        effects = pm.Normal("effects", 1, sd, shape=2) if centred else 1 + sd * pm.Normal("z", shape=2)
        pm.Normal("y", effects, 1, observed=[1.0, 1.0])
    estimate = estimate_evidence(model, marginalise=False, seed=0, standard_error=0.01, max_evaluations=500_000)
    if centred:
        assert "cannot tell it from its mean (write it in non-centred form" in estimate.reason
        return
    # The likelihood is 1/(2π(1 + sd²)). This is the integral of its shortfall from 1/2π, over log sd.
    shortfall = known.compute_log_integral(
        lambda u: stats.loggamma.logpdf(u, 0.001, math.log(1000)) - np.log1p(np.exp(-2 * u)), -20, 12
    )
    assert estimate.reliable
    exact = math.log1p(-math.exp(shortfall)) - math.log(math.tau)
    assert estimate.log_evidence == pytest.approx(exact, abs=5 * estimate.standard_error)


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"tail_index": 0.6}, "heavy tail"),
        ({"largest_share": 0.5}, "one weight"),
        ({"effective_sample_size": 50}, "effective sample size"),
        ({"unreached_fraction": 0.01}, "does not reach"),
        ({"pilot_distance": 0.5}, "different posteriors"),
        ({"tempering_log_evidences": (9.0, 9.0)}, "above the estimate"),
    ],
)
def test_each_diagnostic_gives_its_reason(result, change, word):
    (message,) = describe_failed_diagnostics(
        replace(result.diagnostics, **change), result.log_evidence, ImplicatedVariables("w", "w", unreached="w")
    )
    assert word in message
    assert "'w'" in message
