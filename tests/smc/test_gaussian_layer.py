"""Which variables are marginalised, and the marginal density against dense algebra on PyMC's own log density."""

import itertools
import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.sparse import as_sparse_variable, structured_dot
from scipy import sparse, stats

from validation import estimate_evidence
from validation.smc import gaussian_layer, sparse_qr, terms
from validation.smc.gaussian_layer import LANE_COUNT, find_gaussian_layer
from validation.smc.graphs import build_log_likelihood
from validation.smc.target import Target

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
Y, X, DESIGN = RNG.normal(size=12), RNG.normal(size=12), RNG.normal(size=(12, 3))
SPARSE_DESIGN = as_sparse_variable(sparse.csc_matrix(DESIGN * (DESIGN > 0)))
# Given a literal 2, PyMC 5 would take its logarithm in single precision, in the reference density.
SD = np.float64(2)
LEVELS = np.arange(12) % 3
COVARIANCE = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 1.5]])


def observe(mean, sd=None):
    pm.Normal("y", mean, pm.HalfNormal("sigma") if sd is None else sd, observed=Y)


def declare_x(shape=3):
    return pm.Normal("x", 0.3, pm.HalfNormal("tau"), shape=shape)


def declare_random_slopes():
    cholesky = pt.stack([[pm.HalfNormal("a"), 0], [pm.Uniform("b", -1, 1), pm.HalfNormal("c")]])
    effects = pm.Normal("x", shape=(3, 2)) @ cholesky.T
    observe(effects[LEVELS, 0] + effects[LEVELS, 1] * X)


def declare_crossed_effects():
    first = pm.Normal("x", pm.Normal("mean", 1, SD), pm.HalfNormal("tau"), shape=3)
    observe(first[LEVELS] + pm.Normal("second", shape=4)[np.arange(12) % 4] * pm.HalfNormal("omega"))


def declare_gaussian_process():
    covariance = pm.gp.cov.ExpQuad(1, ls=pm.HalfNormal("length"))
    observe(pm.gp.Latent(cov_func=covariance).prior("f", X=X[:3, None])[LEVELS])


def declare_missing_data():
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", declare_x()[LEVELS], pm.HalfNormal("sigma"), observed=np.where(np.arange(12) == 4, np.nan, Y))


def declare_two_likelihoods():
    rate = pm.Gamma("rate", 2, 1)
    pm.Poisson("counts", rate, observed=[1, 4])
    observe(declare_x()[LEVELS] - rate * X)


def declare_changepoint():
    delay = X - pm.Uniform("change", -1, 1)
    x = declare_x()
    observe(pt.switch(delay > 0, x[0] * pt.sqrt(delay) + x[1], x[2]))  # NaN in the branch that is not selected


INITIAL = {"init_dist": pm.Normal.dist(1, SD)}
#: Each model with the variables that it integrates, where these are not "x" alone.
GAUSSIAN_MODELS = {
    "matrix product": lambda: observe(DESIGN @ declare_x()),
    "vector on the left": lambda: observe(pt.dot(declare_x(), DESIGN.T)),
    "inner product": lambda: observe(pt.dot(declare_x(), DESIGN[0])),
    "data container": lambda: observe(pm.Data("design", DESIGN) @ declare_x()),
    "einsum": lambda: observe(pt.einsum("ij,j->i", DESIGN, declare_x())),
    "sum over an axis": lambda: observe((DESIGN * declare_x()).sum(axis=1)),
    "mean": lambda: observe((lambda x: (x - x.mean())[LEVELS])(declare_x())),
    "concatenate": lambda: observe(pt.concatenate([[2], declare_x(2)])[LEVELS]),
    "set_subtensor": lambda: observe(pt.ones(3)[1:].set(declare_x(2))[LEVELS]),
    "inc_subtensor": lambda: observe(pt.ones(12)[[0, 7, 5]].inc(declare_x())),
    "inc_subtensor of a slice": lambda: observe(pt.ones(12)[2:5].inc(declare_x(()))),
    "repeat and tile": lambda: observe((lambda x: pt.repeat(x, 4) - pt.tile(x, 4) / 2)(declare_x())),
    "sparse design": lambda: observe(structured_dot(SPARSE_DESIGN, declare_x((3, 1)))[:, 0]),
    "noise by group": lambda: observe(declare_x()[LEVELS], pm.HalfNormal("sigma", shape=2)[np.arange(12) % 2]),
    "noise by row": lambda: observe(declare_x()[LEVELS], pt.exp(pm.Normal("slope") * X)),
    "nonlinear basis": lambda: observe(declare_x(()) * pt.sin(pm.Uniform("frequency", 0, 5) * X)),
    "bilinear": lambda: observe(declare_x()[LEVELS] * pm.Normal("loading")),
    "cumsum": lambda: observe((pm.Normal("x", shape=4) * pm.HalfNormal("tau")).cumsum()[np.arange(12) // 3]),
    "cumsum of rows": lambda: observe((declare_x((2, 3)) * [1, 2, 3]).cumsum(axis=0)[np.arange(12) % 2, LEVELS]),
    "cumsum twice": lambda: observe(declare_x().cumsum().cumsum()[LEVELS]),
    "random walk": lambda: observe(pm.GaussianRandomWalk("x", 0.2, pm.HalfNormal("tau"), steps=2, **INITIAL)[LEVELS]),
    "AR": lambda: observe(pm.AR("x", pm.Uniform("rho", -1, 1, shape=1), steps=2, **INITIAL)[LEVELS]),
    "MvNormal": lambda: observe(pm.MvNormal("x", [1, 2, 3], COVARIANCE)[LEVELS]),
    "MvNormal rows": lambda: observe(pm.MvNormal("x", 0, COVARIANCE * pm.HalfNormal("g"), shape=(2, 3))[1, LEVELS]),
    "MvNormal precision": lambda: observe(pm.MvNormal("x", 1, tau=COVARIANCE * pm.HalfNormal("g"))[LEVELS]),
    "ZeroSumNormal": lambda: observe(pm.ZeroSumNormal("x", pm.HalfNormal("tau"), shape=3)[LEVELS]),
    "observed MvNormal": lambda: pm.MvNormal("y", declare_x(), COVARIANCE, observed=Y.reshape(4, 3)),
    "observed LogNormal": lambda: pm.LogNormal("y", declare_x()[LEVELS], pm.HalfNormal("sigma"), observed=np.exp(Y)),
    "potential": lambda: pm.Potential("y", -pm.HalfNormal("beta") * pt.sqr(Y - declare_x()[LEVELS]).sum()),
    "random slopes": declare_random_slopes,
    "two likelihoods": declare_two_likelihoods,
    "changepoint": declare_changepoint,
    "crossed effects": (declare_crossed_effects, {"x", "mean", "second"}),
    "Gaussian process": (declare_gaussian_process, {"f_rotated_"}),
    "missing data": (declare_missing_data, {"x", "y_unobserved"}),
}


def integrate_dense(model, target, point):
    """Return the log integral, mean and covariance of the layer, by differences that are exact for a quadratic."""
    log_density = model.compile_logp(mode="FAST_COMPILE")
    values = [model.rvs_to_values[variable].name for variable in target.variables]
    fixed = {name: batch[0] for name, batch in zip(values, target._split(point[None]), strict=True)}
    zeros = target.layer.zero_point

    def evaluate(x):
        parts = np.split(x, np.cumsum([zero.size for zero in zeros.values()])[:-1])
        return log_density(fixed | {name: x.reshape(zeros[name].shape) for name, x in zip(zeros, parts, strict=True)})

    unit = np.eye(target.layer.dimension)
    centre, forward = evaluate(0 * unit[0]), np.array([evaluate(step) for step in unit])
    pairs = np.reshape([evaluate(first + second) for first, second in itertools.product(unit, unit)], unit.shape)
    precision = forward + forward[:, None] - pairs - centre
    gradient = forward - centre + np.diag(precision) / 2
    mean = np.linalg.solve(precision, gradient)
    compute_log_integral = centre + gradient @ mean / 2 - np.linalg.slogdet(precision / math.tau)[1] / 2
    return compute_log_integral, mean, np.linalg.inv(precision)


@pytest.mark.parametrize("name", GAUSSIAN_MODELS)
def test_marginal_density_and_conditional_draws_match_dense_algebra(name):
    entry = GAUSSIAN_MODELS[name]
    declare, expected_names = entry if isinstance(entry, tuple) else (entry, {"x"})
    with pm.Model() as model:
        declare()
    target = Target(model, marginalise=True)
    assert set(target.layer.sizes) == expected_names

    # One more point than a whole number of lanes.
    points = np.random.default_rng(1).uniform(-1, 1, size=(LANE_COUNT + 1, target.dimension))
    compute_log_integral, mean, covariance = integrate_dense(model, target, points[-1])
    assert sum(target.compute_log_densities(points))[-1] == pytest.approx(compute_log_integral, abs=1e-9)

    draws = target.draw_integrated(np.tile(points[-1], (2000, 1)), np.random.default_rng(2))
    if name == "ZeroSumNormal":
        draws = {"x": model.rvs_to_transforms[model["x"]].forward(pt.as_tensor(draws["x"])).eval(mode="FAST_COMPILE")}
    residuals = np.hstack([values.reshape(2000, -1) for values in draws.values()]) - mean
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), residuals.T).T
    assert np.abs(whitened.mean(axis=0)).max() < 5 / math.sqrt(2000)
    assert np.abs(whitened.T @ whitened / 2000 - np.eye(len(mean))).max() < 5 * math.sqrt(2 / 2000)


NON_GAUSSIAN_MODELS = {
    # The first five equal a Gaussian model in any neighbourhood of 0 that a numerical test would probe.
    "distant kink": lambda: observe(pt.maximum(declare_x(), -1e6)[LEVELS]),
    "distant switch": lambda: observe((lambda x: pt.switch(x > 1e6, 0, x))(declare_x())[LEVELS]),
    "distant bound": lambda: pm.Potential("bound", pt.switch(declare_x() > 1e6, -np.inf, 0)),
    "distant check": lambda: observe(pm.distributions.dist_math.check_parameters((x := declare_x(())), x < 1e6)),
    "distant truncation": lambda: pm.TruncatedNormal("y", declare_x()[LEVELS], 1, upper=1e6, observed=Y),
    "square in the mean": lambda: observe(declare_x()[LEVELS] ** 2),
    "product with itself": lambda: observe((lambda x: x[0] * x[1])(declare_x())),
    "repeated increment": lambda: observe(pt.ones(12)[[0, 5, 5]].inc(declare_x())),
    "quotient": lambda: observe(1 / declare_x(())),
    "rounding": lambda: observe(declare_x().astype("int64")[LEVELS]),
    "cumulative product": lambda: observe(declare_x().cumprod()[LEVELS]),
    "mean and scale": lambda: observe((x := declare_x(())), pt.exp(x)),
    "variable index": lambda: observe(declare_x()[(pm.Uniform("cut", -1, 1) < X).astype("int64")]),
    "variable shape": lambda: pm.Potential("y", -((pt.as_tensor(Y)[pm.Uniform("cut") < X] - declare_x(())) ** 2).sum()),
    "convex potential": lambda: pm.Potential("y", 0.01 * declare_x() ** 2),
    "potential of either sign": lambda: pm.Potential("y", -pm.Uniform("beta", -0.01, 1) * declare_x() ** 2),
    "Student noise": lambda: pm.StudentT("y", 4, mu=declare_x()[LEVELS], observed=Y),
    "logistic": lambda: pm.Bernoulli("y", logit_p=declare_x()[LEVELS], observed=Y > 0),
    "sampled child": lambda: observe(pm.Laplace("child", declare_x(()), 1)),
    "ordered": lambda: observe(pm.Normal("x", shape=3, transform=pm.distributions.transforms.ordered)[LEVELS]),
    "zero-sum constraint": lambda: pm.Potential("y", pm.logp(pm.ZeroSumNormal.dist(shape=3), declare_x())),
    "Student walk": lambda: observe(
        pm.RandomWalk("x", innovation_dist=pm.StudentT.dist(4), steps=2, **INITIAL)[LEVELS]
    ),
}


@pytest.mark.parametrize("name", NON_GAUSSIAN_MODELS)
def test_variables_that_are_not_provably_gaussian_are_sampled(name):
    with pm.Model() as model:
        NON_GAUSSIAN_MODELS[name]()
    assert find_gaussian_layer(model, build_log_likelihood(model)) is None


@pytest.mark.parametrize("log_scale", [-300.0, -40.0, 40.0, 300.0])
@pytest.mark.parametrize("is_centred", [True, False])
def test_extreme_scales_lose_no_digits(is_centred, log_scale):
    with pm.Model() as model:
        mean, scale = pm.Normal("mean"), pm.LogNormal("scale", 0, 100)
        effects = pm.Normal("x", mean, scale, shape=12) if is_centred else mean + scale * pm.Normal("x", shape=12)
        observe(effects, 1)
    expected = stats.multivariate_normal.logpdf(Y, cov=1 + (1 + math.exp(2 * log_scale)) * np.eye(12))
    _, actual = Target(model, marginalise=True).compute_log_densities(np.array([[log_scale]]))
    assert actual == pytest.approx(expected, rel=1e-13)


def test_an_invalid_parameter_has_zero_density_and_nan_stays_in_its_lane():
    with pm.Model() as model:
        parameter = pm.Normal("parameter")
        observe(pm.Normal("x") * pt.sqrt(2 - parameter), parameter)
    target = Target(model, marginalise=True)
    _, actual = target.compute_log_densities(np.array([[-1.0], [1.0], [3.0]]))
    assert actual == pytest.approx([-np.inf, stats.multivariate_normal.logpdf(Y, cov=1 + np.eye(12)), -np.inf])
    assert target.undefined == 1


def test_a_batched_increment_is_not_read_as_an_assignment():
    """PyTensor 2 vectorises this to a plain increment, which has a rule. PyTensor 3 wraps it in `Blockwise`."""
    with pm.Model() as model:
        observe(pt.vectorize(lambda x: x[1:].inc(x[0]), "(n)->(n)")(declare_x((2, 2))).ravel()[np.arange(12) % 4])
    target = Target(model, marginalise=True)
    point = np.zeros(target.dimension)
    if target.layer:
        assert sum(target.compute_log_densities(point[None])) == pytest.approx(integrate_dense(model, target, point)[0])
    else:
        assert target.dimension == 6


def test_machine_code_gives_the_same_marginal_density(monkeypatch):
    with pm.Model() as model:
        declare_crossed_effects()
    points = np.random.default_rng(0).normal(size=(5, 3))
    expected = Target(model, marginalise=True).compute_log_densities(points)
    monkeypatch.setattr("validation.smc.target.NUMPY_NUMBERS", 0)
    np.testing.assert_allclose(Target(model, marginalise=True).compute_log_densities(points), expected, rtol=1e-12)


def test_an_improper_random_walk_is_refused():
    with pm.Model() as model:
        observe(pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=12))
    with pytest.raises(ValueError, match="'x' has an improper prior"):
        estimate_evidence(model)


def test_new_data_change_the_result():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=pm.Data("data", 0.0))
    for value in (1.0, 2.0):
        model.set_data("data", value)
        assert estimate_evidence(model).log_evidence == pytest.approx(stats.norm.logpdf(value, scale=2**0.5), abs=1e-14)


@pytest.mark.parametrize(
    "limit", [(terms, "MAX_TERM_COUNT"), (sparse_qr, "MAX_OPERATION_COUNT"), (gaussian_layer, "MAX_LAYER_DIMENSION")]
)
def test_a_layer_over_a_size_limit_is_sampled(limit, monkeypatch):
    with pm.Model() as model:
        observe(DESIGN @ declare_x())
    monkeypatch.setattr(*limit, 2)
    assert Target(model, marginalise=True).dimension == 5


@pytest.mark.parametrize("is_centred", [True, False])
def test_the_factor_of_a_long_random_walk_is_banded(is_centred):
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        if is_centred:
            level = pm.GaussianRandomWalk("x", sigma=scale, shape=5000, **INITIAL)
        else:
            level = pm.Normal("start") + pt.cumsum(scale * pm.Normal("x", shape=5000))
        pm.Normal("y", level, observed=np.ones(5000))
    target = Target(model, marginalise=True)
    assert target.dimension == 1
    assert len(target.layer._qr.factor_columns) <= 4 * 5001
