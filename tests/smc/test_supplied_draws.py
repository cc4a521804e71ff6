"""`idata=`. The draws here are exact ones in ArviZ's container, except where the sampler's own records matter."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats

from tests.smc import known_models as known
from tests.smc.test_accuracy import assert_matches_reference, is_within_error
from validation import estimate_evidence

pytestmark = pytest.mark.slow


def build_idata(**groups):
    return az.from_dict(**groups) if az.__version__.startswith("0.") else az.from_dict(groups)


def draw_rates(chain_count=4, draw_count=500):
    """Return draws from the exact posterior of `known.gamma_poisson`."""
    return np.random.default_rng(0).gamma(23, 1 / 6.5, (chain_count, draw_count))


@pytest.mark.parametrize("chain_count", [1, 4])
def test_draws_replace_the_pilots(chain_count):
    idata = build_idata(posterior={"rate": draw_rates(chain_count)})
    result = assert_matches_reference(*known.build_gamma_poisson(), 0.002, idata=idata)
    assert result.diagnostics.tempering_stages == ()
    assert f"The {500 * chain_count:,} draws in idata only located" in result.method


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_draws_of_a_sampler_are_accepted_for_their_model_only(sampler):
    pytest.importorskip(sampler)
    model, expected = known.build_gamma_poisson()
    idata = pm.sample(400, tune=300, chains=2, cores=1, model=model, nuts_sampler=sampler, random_seed=0)
    assert_matches_reference(model, expected, 0.002, idata=idata)
    with pytest.raises(ValueError, match="another model: the log densities"):
        estimate_evidence(known.build_gamma_poisson(shape=2.1)[0], idata=idata)


def test_bounds_that_depend_on_another_variable():
    with pm.Model() as model:
        pm.Uniform("inner", 0, pm.Uniform("outer", 1, 2))
    rng = np.random.default_rng(0)
    outer = rng.uniform(1, 2, (2, 500))
    assert_matches_reference(
        model, 0.0, 0.002, idata=build_idata(posterior={"outer": outer, "inner": rng.uniform(0, outer)})
    )


def test_only_the_sampled_variables_are_needed():
    model, expected = known.build_unknown_variance()
    variance = estimate_evidence(model, seed=1, standard_error=0.01).draws["variance"]
    idata = build_idata(posterior={"variance": variance})
    assert assert_matches_reference(model, expected, 0.002, idata=idata, marginalise=True).draws["w"].shape == (
        4,
        1000,
        3,
    )
    with pytest.raises(ValueError, match="no posterior draws of 'w'"):
        estimate_evidence(model, idata=idata, marginalise=False)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"prior": {"rate": draw_rates()}}, "posterior group"),
        ({"posterior": {"rate": draw_rates(2, 50)}}, "100 posterior draws; at least 400"),
        ({"posterior": {"mean": draw_rates()}}, "no posterior draws of 'rate'"),
        ({"posterior": {"rate": np.stack([draw_rates()] * 2, axis=-1)}}, r"'rate' have shape \(2,\), not \(\)"),
        ({"posterior": {"rate": draw_rates() - 3}}, "'rate' are NaN or outside the support"),
        ({"posterior": {"rate": draw_rates()}, "observed_data": {"y": np.arange(6)}}, "other values of 'y'"),
    ],
)
def test_unusable_draws_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        estimate_evidence(known.build_gamma_poisson()[0], idata=build_idata(**groups))


def test_smc_refuses_draws():
    with pytest.raises(ValueError, match='idata needs method="importance"'):
        estimate_evidence(
            known.build_gamma_poisson()[0], idata=build_idata(posterior={"rate": draw_rates()}), method="smc"
        )


@pytest.mark.parametrize(
    ("factors", "message"),
    [([1, 1, 1, 1.5], "not converged: R-hat of 'rate'"), ([1.3] * 4, "'rate' in idata are not from this model's")],
)
def test_draws_that_are_not_from_the_posterior_are_flagged(factors, message):
    model, expected = known.build_gamma_poisson()
    idata = build_idata(posterior={"rate": draw_rates() * np.array(factors)[:, None]})
    result = estimate_evidence(model, idata=idata, seed=0)
    assert message in result.reason
    assert is_within_error(result, expected)


def test_a_mode_that_every_chain_missed_is_found():
    model, expected = known.build_modes((0.001, 0.002), dimension=1)
    one_mode = stats.norm.rvs(3, 0.002, (4, 500, 1), random_state=0)
    result = assert_matches_reference(model, expected, 0.002, idata=build_idata(posterior={"w": one_mode}))
    assert result.diagnostics.audit_missed_fraction == pytest.approx(0.5, abs=0.05)
