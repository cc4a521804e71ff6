import arviz as az
import numpy as np
import pytest
from scipy import stats

from evidence_core import LinearModel
from evidence_core.arviz import to_arviz

RNG = np.random.default_rng(4)
X, WEIGHTS = RNG.normal(size=(40, 2)) + 3, RNG.uniform(0.5, 2, 40)
Y = X @ [1, -2] + 4 + RNG.normal(size=40)
FIT = LinearModel(X, Y, intercept=True, noise_weights=WEIGHTS).fit()


def test_summary_and_loo():
    data = to_arviz(FIT, X, Y, WEIGHTS, names=["age", "dose"], seed=0)
    table = az.summary(data, round_to=6).loc[["weights[age]", "weights[dose]", "intercept"]]
    sd = np.array([*FIT.sd, FIT.intercept_sd])
    assert np.all(np.abs(table["mean"] - [*FIT.mean, FIT.intercept]) < 5 * sd / np.sqrt(4000))
    loo, exact = az.loo(data, pointwise=True), FIT.leave_one_out(X, Y, WEIGHTS)
    actual = np.asarray(loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i)
    # Each is a mean of 4000 importance weights.
    ratios = np.exp(exact - data.log_likelihood["targets"].values).reshape(4000, 40)
    assert np.all(np.abs(actual - exact) < 5 * ratios.std(axis=0) / np.sqrt(4000))
    assert data.posterior["weights"].shape == (4, 1000, 2)


@pytest.mark.parametrize("intercept", [False, True])
def test_log_likelihood_is_that_of_the_draws(intercept, tmp_path):
    fit = LinearModel(X, Y, intercept=intercept, noise_weights=WEIGHTS).fit()
    to_arviz(fit, X, Y, WEIGHTS, draws=5, chains=2, seed=1).to_netcdf(tmp_path / "draws.nc")
    data = az.from_netcdf(tmp_path / "draws.nc")
    weights = data.posterior["weights"].values
    fitted = weights @ X.T + (data.posterior["intercept"].values[..., None] if intercept else 0)
    expected = stats.norm.logpdf(Y, fitted, (fit.beta * WEIGHTS) ** -0.5)
    assert data.log_likelihood["targets"].values == pytest.approx(expected)
    assert weights.reshape(10, 2).tolist() == fit.sample(10, seed=1).weights.tolist()
    assert data.observed_data["targets"].values.tolist() == Y.tolist()
    assert (data.posterior.attrs["alpha"], data.posterior.attrs["beta"]) == (fit.alpha, fit.beta)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"targets": Y + 1}, "targets are not those"),
        ({"noise_weights": None}, "not those"),
        ({"names": ["a", "a"]}, "2 different names"),
        ({"names": ["a"]}, "2 different names"),
        ({"draws": 0}, "must be at least 1"),
        ({"draws": 10**7}, "40,000,000 draws × 40 rows"),
        ({"posterior": LinearModel(X, X[:, 0]).fit()}, "beta is infinite"),
    ],
)
def test_invalid_input_is_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        to_arviz(**({"posterior": FIT, "design": X, "targets": Y, "noise_weights": WEIGHTS} | change))


def test_model_is_not_a_posterior():
    with pytest.raises(TypeError, match="not be a LinearModel"):
        to_arviz(LinearModel(X, Y), X, Y)
