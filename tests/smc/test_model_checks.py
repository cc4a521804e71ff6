import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from validation import estimate_evidence

pytestmark = pytest.mark.slow

transforms = pm.distributions.transforms
RING = np.roll(np.eye(8, dtype=int), 1, axis=0) + np.roll(np.eye(8, dtype=int), -1, axis=0)


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: pm.Poisson("x", 3), r"discrete.*pymc_extras\.marginalize"),
        (lambda: pm.Flat("x"), "improper"),
        (lambda: pm.Normal("child", 0, pm.HalfFlat("x")), "improper"),
        (lambda: pm.Normal("x", [0, 1], pm.HalfNormal("sd"), transform=transforms.ordered), "parameters are random"),
        (lambda: pm.Normal("x", [[0, 1], [0, 2]], transform=transforms.ordered), "one vector"),
        (lambda: pm.Normal("x", [20, 0], transform=transforms.ordered), "too improbable"),
        (lambda: pm.Normal("x", 4, 1, transform=transforms.log), "log"),
        (lambda: pm.Uniform("x", 0, 2, default_transform=transforms.Interval(0, 1)), "not normalised"),
        (lambda: pm.Censored("x", pm.Normal.dist(), lower=-2, upper=2), "point mass"),
        (lambda: pm.HurdleGamma("x", psi=0.9, alpha=2, beta=1), "point mass"),
        (lambda: pm.Mixture("x", [0.1, 0.9], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]), "point mass"),
        (lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size).clip(-2, 2)), "point mass"),
        (lambda: pm.CustomDist("x", dist=lambda size: pt.maximum(pm.Normal.dist(size=size), 0)), "point mass"),
        (lambda: pm.CAR("x", mu=np.zeros(2), W=1 - np.eye(2), alpha=0.5, tau=1.0), "unnormalised"),
        (lambda: pm.CAR("x", np.zeros(8), RING, 0.5, 1.0, observed=np.arange(8.0)), "CAR likelihood.*unnormalised"),
        (lambda: pm.ICAR("x", W=RING, observed=np.arange(8.0) - 3.5), "improper likelihood"),
        (lambda: pm.Flat("x", observed=1.0), "improper likelihood"),
    ],
)
def test_models_without_an_evidence_are_refused_by_name(declare, cause):
    with pm.Model() as model:
        pm.Normal("innocent")
        declare()
    with pytest.raises(ValueError, match=f"'x'.*{cause}"):
        estimate_evidence(model)


def test_a_variable_of_pymc_dims_is_refused_by_name():
    from pymc import dims

    with pm.Model(coords={"side": [0, 1]}) as model:
        dims.Normal("x", dims="side")
    with pytest.raises(ValueError, match=r"'x' is from pymc\.dims"):
        estimate_evidence(model)


def test_censored_data_and_a_clipped_parameter_are_no_point_masses():
    with pm.Model() as model:
        w = pm.CustomDist("w", 3.0, dist=lambda sd, size: pm.Normal.dist(0, sd.clip(0, 1), size=size))
        y = pm.Censored("y", pm.Normal.dist(w), lower=None, upper=1, observed=1.0)
        pm.Normal("next", pm.math.maximum(y, w))
    estimate = estimate_evidence(model, seed=0, standard_error=0.005)
    assert estimate.log_evidence == pytest.approx(stats.norm.logsf(1, scale=2**0.5), abs=5 * estimate.standard_error)


def test_an_lkj_prior_integrates_to_one_or_is_refused():
    """At this η, PyMC 5's constant is off by too little for a pilot to notice."""
    with pm.Model() as model:
        pm.LKJCholeskyCov("x", n=2, eta=3, sd_dist=pm.LogNormal.dist(0, 0.1))
    if pm.__version__.startswith("5."):
        with pytest.raises(ValueError, match=r"'x'.*LKJ.*unnormalised"):
            estimate_evidence(model)
    else:
        estimate = estimate_evidence(model, seed=0, standard_error=0.005)
        assert estimate.log_evidence == pytest.approx(0, abs=5 * estimate.standard_error)


def test_data_outside_the_support_are_named():
    with pm.Model() as model:
        w = pm.Normal("w")
        pm.Normal("innocent", w, observed=0.0)
        pm.LogNormal("x", w, observed=-1.0)
    with pytest.raises(ValueError, match=r"likelihood of 'x'.*support"):
        estimate_evidence(model)
