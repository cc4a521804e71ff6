import math
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from validation import compare_estimates, estimate_evidence

pytestmark = pytest.mark.slow


def counts(shape, seed, observed=(3, 0, 7)):
    with pm.Model():
        pm.Poisson("y", pm.Gamma("rate", shape, 1.0, shape=3), observed=pm.Data("counts", np.array(observed)))
        return estimate_evidence(seed=seed)


@pytest.fixture(scope="module")
def estimates():
    return {"low": counts(1.0, 1), "middle": counts(3.0, 2, observed=(7, 3, 0)), "<high>": counts(6.0, 3)}


def test_a_bayes_factor_has_its_error_bar(estimates):
    comparison = compare_estimates(estimates)
    value, error = comparison.log_bayes_factor("low", against="<high>")
    exact = np.sum(stats.nbinom.logpmf([3, 0, 7], 1, 0.5) - stats.nbinom.logpmf([3, 0, 7], 6, 0.5))
    assert error == math.hypot(estimates["low"].standard_error, estimates["<high>"].standard_error)
    assert value == pytest.approx(exact, abs=5 * error)
    assert comparison.log_bayes_factor("low", against="low") == (0, 0)
    assert list(comparison.to_frame().index) == [line.name for line in comparison] == ["middle", "<high>", "low"]
    assert "&lt;high&gt;" in comparison._repr_html_()


def test_the_errors_of_the_probabilities_match_a_simulation(estimates):
    weights = {"low": 2.0, "middle": 1.0, "<high>": 5.0}
    table = compare_estimates(estimates, prior_probabilities=weights).to_frame().loc[list(weights)]
    draws = np.random.default_rng(0).normal(table["log_evidence"], table["standard_error"], (20_000, 3))
    simulated = special.softmax(draws + np.log(list(weights.values())), axis=1)
    np.testing.assert_allclose(table["probability"], simulated.mean(axis=0), rtol=1e-3)
    np.testing.assert_allclose(table["probability_error"], simulated.std(axis=0), rtol=5 / 40_000**0.5)


def test_what_cannot_be_compared_is_refused(estimates):
    with pytest.raises(ValueError, match="'other' observe different values"):
        compare_estimates(estimates | {"other": counts(1.0, 4, observed=(3, 0, 8))})
    with pytest.raises(ValueError, match="'bad' is not reliable: a cause"):
        compare_estimates(estimates | {"bad": replace(estimates["low"], reason="a cause")})
    with pytest.raises(TypeError, match="'number' is a float"):
        compare_estimates({"number": -3.0})
    with pytest.raises(ValueError, match="exactly these"):
        compare_estimates(estimates, prior_probabilities={"low": 1})
    with pytest.raises(ValueError, match="must be a positive number"):
        compare_estimates(estimates, prior_probabilities=dict.fromkeys(estimates, 0))
