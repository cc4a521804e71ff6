"""Priors that need more than PyMC's own density and draws: ordered, interpolated and marginalised ones."""

import math

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from tests.smc.known_models import compute_log_integral
from tests.smc.test_accuracy import assert_matches_reference
from validation import estimate_evidence
from validation.smc.ordered import tabulate_ordered_prior
from validation.smc.target import Target

pytestmark = pytest.mark.slow

ORDERED = pm.distributions.transforms.ordered


def compute_order_probability(means):
    """Return P(x₁ < x₂ < x₃) for unit normals, by quadrature over x₂."""
    first, second, third = (stats.norm(mean) for mean in means)
    return math.exp(compute_log_integral(lambda x: first.logcdf(x) + second.logpdf(x) + third.logsf(x), -12, 12))


def test_ordered_draws_match_rejection_sampling():
    with pm.Model() as model:
        cutpoints = pm.Normal("cutpoints", [-1, 0, 1], 1, transform=ORDERED)
    expected_probability = compute_order_probability([-1, 0, 1])
    # The trapezoid rule's error is of the order of the squared grid step, which is 0.004 SD.
    assert tabulate_ordered_prior(cutpoints, model).log_probability == pytest.approx(
        math.log(expected_probability), abs=0.004**2
    )
    rng, target = np.random.default_rng(0), Target(model)
    actual = target.to_natural_scale(target.draw_prior(50_000, rng))["cutpoints"]
    proposals = rng.normal([-1, 0, 1], 1, (100_000, 3))
    expected = proposals[(np.diff(proposals) > 0).all(axis=1)]
    assert stats.ks_2samp(actual, expected).pvalue.min() > 1e-6


@pytest.mark.parametrize("method", ["importance", "smc"])
def test_ordered_components_with_different_means(method):
    """Given the data the components are again independent normals, here with SD 1/√2."""
    means, observed = np.array([-1.0, 0, 1]), np.array([0.5, -0.5, 2.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("cutpoints", means, 1, transform=ORDERED), 1, observed=observed)
    ratio = compute_order_probability((means + observed) / 2**0.5) / compute_order_probability(means)
    expected = stats.norm.logpdf(observed, means, 2**0.5).sum() + math.log(ratio)
    assert_matches_reference(model, expected, 0.003, method=method, standard_error=0.003, marginalise=True)


def test_ordered_positive_components():
    with pm.Model() as model:
        pm.Exponential("x", [2.0, 1.0], transform=ORDERED)
    assert_matches_reference(model, 0.0, 0.002)


def test_the_cumulative_family_of_bambi():
    """The reference is a mean over prior draws, with its own Monte Carlo error."""
    x = np.linspace(-1, 1, 8)
    levels = np.array([0, 1, 0, 2, 1, 3, 2, 3])
    table = pd.DataFrame({"x": x, "y": pd.Categorical(levels, ordered=True)})
    model = bambi.Model("y ~ x", table, family="cumulative", priors={"x": bambi.Prior("Normal", mu=0, sigma=2)})
    rng = np.random.default_rng(0)
    thresholds = rng.normal([-2, 0, 2], 1, (400_000, 3))
    thresholds = thresholds[(np.diff(thresholds) > 0).all(axis=1)]
    edges = np.pad(thresholds, [(0, 0), (1, 1)], constant_values=[(0, 0), (-np.inf, np.inf)])
    predictor = rng.normal(0, 2, (len(edges), 1)) * x
    likelihood = (special.expit(edges[:, levels + 1] - predictor) - special.expit(edges[:, levels] - predictor)).prod(1)
    result = estimate_evidence(model, seed=0)
    assert result.reliable, result.reason
    error = math.hypot(result.standard_error, stats.sem(likelihood) / likelihood.mean())
    assert result.log_evidence == pytest.approx(math.log(likelihood.mean()), abs=5 * error)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_interpolated_prior(shape):
    knots, densities = np.array([-1.0, 0, 1, 3]), np.array([0.0, 2, 1, 0])
    with pm.Model() as model:
        pm.Normal("y", pm.Interpolated("w", knots, densities, shape=shape), 0.5, observed=np.full(shape, 0.8))
    area = np.trapezoid(densities, knots)
    with np.errstate(divide="ignore"):
        one = compute_log_integral(
            lambda w: np.log(np.interp(w, knots, densities) / area) + stats.norm.logpdf(0.8, w, 0.5), -1, 3
        )
    assert_matches_reference(model, math.prod(shape) * one, 0.002, marginalise=True)


def test_a_discrete_changepoint_works_once_marginalised():
    pymc_extras = pytest.importorskip("pymc_extras")
    counts = np.array([4, 5, 3, 6, 4, 1, 0, 2, 1, 0])
    with pm.Model() as model:
        rates = pm.Exponential("rates", 0.5, shape=2)
        changepoint = pm.DiscreteUniform("changepoint", 1, 9)
        pm.Poisson("y", pm.math.where(np.arange(10) < changepoint, rates[0], rates[1]), observed=counts)
    with pytest.raises(ValueError, match=r"pymc_extras\.marginalize\(model, \['changepoint'\]\)"):
        estimate_evidence(model)

    def compute_log_evidence(part):
        return math.log(0.5) + special.gammaln(1 + part.sum()) - (1 + part.sum()) * math.log(0.5 + len(part))

    splits = [compute_log_evidence(counts[:index]) + compute_log_evidence(counts[index:]) for index in range(1, 10)]
    expected = special.logsumexp(splits, b=1 / 9) - special.gammaln(counts + 1).sum()
    assert_matches_reference(pymc_extras.marginalize(model, ["changepoint"]), expected, 0.002, marginalise=True)
