import bambi
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.smc.test_accuracy import assert_matches_reference
from validation import estimate_evidence
from validation.smc import bambi_models

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = 50 + 5 * rng.normal(size=40)
    group = np.arange(40) % 5
    y = 4 + 0.5 * x + 0.5 * rng.normal(size=5)[group] + rng.normal(size=40)
    return pd.DataFrame({"x": x, "y": y, "group": group, "level": rng.choice(list("abc"), 40)})


def build_priors(slope_sd):
    return {"Intercept": bambi.Prior("Normal", mu=0, sigma=50), "x": bambi.Prior("Normal", mu=0, sigma=slope_sd)}


def test_new_priors_take_effect_and_the_intercept_is_uncentred(table):
    model = bambi.Model("y ~ x", table, priors=build_priors(1.0) | {"sigma": 1.0})
    design = np.column_stack([np.ones(40), table["x"] - table["x"].mean()])
    for slope_sd in (1.0, 100.0):
        prior_variances = np.array([50, slope_sd]) ** 2
        expected = stats.multivariate_normal(cov=np.eye(40) + design * prior_variances @ design.T).logpdf(table["y"])
        result = assert_matches_reference(model, expected, 0.002)
        covariance = np.linalg.inv(design.T @ design + np.diag(1 / prior_variances))
        contrast = np.array([1, -table["x"].mean()])
        standard_error = np.sqrt(contrast @ covariance @ contrast / 4000)
        expected_intercept = contrast @ covariance @ design.T @ table["y"]
        assert result.draws["Intercept"].mean() == pytest.approx(expected_intercept, abs=5 * standard_error)
        model.set_priors(build_priors(100.0))


def test_the_draws_of_a_bambi_fit_are_accepted(table):
    """Their intercept is uncentred and their offsets are omitted. Unless both are undone, `lp` does not match."""
    model = bambi.Model("y ~ x + (1|group)", table)
    idata = model.fit(500, tune=500, chains=2, cores=1, random_seed=0, target_accept=0.95, progressbar=False)
    actual = estimate_evidence(model, idata=idata, seed=0, standard_error=0.005)
    expected = estimate_evidence(model, seed=1, standard_error=0.005)
    assert actual.reliable, actual.reason
    tolerance = 5 * np.hypot(actual.standard_error, expected.standard_error)
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=tolerance)


def test_each_level_of_a_categorical_response_has_its_own_intercept(table):
    model = bambi.Model("level ~ x + y", table, family="categorical")
    model.build()
    draws = dict(zip(["Intercept", "x", "y"], np.random.default_rng(0).normal(size=(3, 2, 5, 2)), strict=True))
    expected = draws["Intercept"] - table["x"].mean() * draws["x"] - table["y"].mean() * draws["y"]
    np.testing.assert_allclose(bambi_models.shift_intercepts(model, draws, -1)["Intercept"], expected)
