import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

from tests.smc import known_models as known
from validation import problems
from validation.smc import target
from validation.smc.graphs import Graphs, build_log_likelihood

pytestmark = pytest.mark.slow


def test_models_share_a_compilation_only_when_they_differ_in_data_alone():
    def compile(model):
        return Graphs(model, model.free_RVs, build_log_likelihood(model)).compile()

    assert compile(problems.get("wide").pymc_model()) is compile(problems.get("longley").pymc_model())
    assert compile(known.build_gamma_poisson(2.0)[0]) is not compile(known.build_gamma_poisson(2.5)[0])


def test_machine_code_gives_the_same_densities(monkeypatch):
    model, points = problems.get("wide").pymc_model(), np.random.default_rng(0).normal(size=(9, 4))
    in_numpy = target.Target(model).compute_log_densities(points)
    monkeypatch.setattr(target, "NUMPY_NUMBERS", 0)
    np.testing.assert_allclose(target.Target(model).compute_log_densities(points), in_numpy, rtol=1e-12)


def test_batches_shrink_as_the_data_grow():
    assert target.Target(problems.gaussian(20_000, 2).pymc_model()).batch_size == target.BATCH_NUMBERS // 20_000


@pytest.mark.parametrize("numbers", [target.NUMPY_NUMBERS, 0])
def test_a_log_determinant_is_batched(numbers, monkeypatch):
    monkeypatch.setattr(target, "NUMPY_NUMBERS", numbers)
    with pm.Model() as model:
        pm.Potential("volume", pt.log(pt.linalg.det(np.eye(2) + pm.Normal("w") ** 2)))
    _, log_likelihood = target.Target(model).compute_log_densities(np.array([[1.0], [2.0]]))
    np.testing.assert_allclose(log_likelihood, np.log([3, 9]), rtol=1e-12)


@pytest.mark.parametrize("wrap", [False, True], ids=["plain", "in an inner graph"])
def test_an_array_changed_in_place_gives_the_new_model_its_own_density(wrap):
    sd = np.array([1.0, 2.0])

    def log_likelihood():
        with pm.Model() as model:
            w = pm.Normal("w", shape=2)
            if wrap:
                pm.CustomDist("y", w, dist=lambda w, size: pm.Normal.dist(w, sd, size=size), observed=np.ones(2))
            else:
                pm.Normal("y", w, sd, observed=np.ones(2))
        return target.Target(model).compute_log_densities(np.zeros((1, 2)))[1][0]

    for factor in (2.0, 0.5, 1.0):
        assert log_likelihood() == pytest.approx(stats.norm.logpdf(1, 0, sd).sum(), rel=1e-12)
        sd *= factor


def test_small_integers_do_not_overflow():
    with pm.Model() as model:
        pm.Normal("w")
        pm.Beta("share", 100, 50, observed=0.6)
        pm.BetaBinomial("count", n=120, alpha=100, beta=50, observed=90)
    exact = stats.beta.logpdf(0.6, 100, 50) + stats.betabinom.logpmf(90, 120, 100, 50)
    assert target.Target(model).compute_log_densities(np.zeros((1, 1)))[1] == pytest.approx(exact, rel=1e-11)


ordered = pm.distributions.transforms.ordered
PRIORS = {
    "gamma": lambda: pm.Normal("child", 0, pm.Gamma("x", 5, 3, shape=2), shape=(2, 2)),
    "inverse gamma": lambda: pm.InverseGamma("x", 3, [3, 2]),
    "beta": lambda: pm.Beta("child", pm.Gamma("x", 20, 3), 2, shape=2),
    "dirichlet": lambda: pm.Dirichlet("x", [2, 3, 4], shape=(2, 3)),
    "truncated": lambda: pm.Truncated("child", pm.Gamma.dist(3, 1), lower=1, upper=pm.Uniform("x", 3, 4)),
    "mixture": lambda: pm.NormalMixture("x", [0.3, 0.7], [0, 1], [1, 2], shape=2),
    "zero sum": lambda: pm.ZeroSumNormal("child", pm.LogNormal("x", 0, 0.2), shape=3),
    "a loop": lambda: pm.AR("x", [0.5], init_dist=pm.Normal.dist(), steps=1),
    "ordered": lambda: pm.Normal("child", pm.Normal("x"), shape=3, transform=ordered, initval=[0, 1, 2]),
    "ordered rows": lambda: pm.LogNormal("x", shape=(2, 2), transform=ordered, initval=[[1, 2], [1, 2]]),
}


@pytest.mark.parametrize("name", PRIORS)
def test_prior_draws_are_independent_and_have_the_normalised_density(name):
    """Under the prior, any narrower density ÷ the prior's has mean 1."""
    with pm.Model() as model:
        PRIORS[name]()
    actual = target.Target(model)
    draws = actual.draw_prior(4000, np.random.default_rng(0))
    narrower = stats.multivariate_normal(np.median(draws, axis=0), 0.4 * np.cov(draws.T))
    ratios = np.exp(narrower.logpdf(draws) - actual.compute_log_densities(draws)[0])
    assert all(len(np.unique(column)) == 4000 for column in draws.T)
    assert abs(ratios.mean() - 1) < 5 * stats.sem(ratios) < 0.25
