"""Public calls give the usual answer whatever NumPy's floating-point error state is."""

import doctest
import pickle
from importlib import import_module
from pkgutil import walk_packages

import numpy as np
import pytest

import evidence_core
from evidence_core import GroupedModel, LinearModel, all_subsets, bases, compare, integrate
from evidence_core.sklearn import EvidenceRegressor, RelevanceRegressor

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
DESIGN = RNG.normal(size=(200, 3))
TARGETS = DESIGN @ [30, -20, 0] + RNG.normal(size=200)


def build_model(column_count=3):
    return LinearModel(DESIGN[:, :column_count], TARGETS, intercept=True)


def summarise_prediction(result, rows=DESIGN[:4]):
    prediction = result.predict(rows)
    return [prediction.mean, prediction.sd, prediction.log_density(TARGETS[:4] + 100), *prediction.interval(0.9)]


CALLS = {
    "integrate": lambda: integrate(build_model()).log_evidence,
    "lazy-field": lambda: integrate(build_model()).sd,
    "mixture": lambda: summarise_prediction(integrate(build_model())),
    "grouped": lambda: integrate(GroupedModel(DESIGN, TARGETS, groups={"a": [0, 1], "b": [2]})).mean,
    "compare": lambda: [line.probability for line in compare({str(k): build_model(k) for k in range(4)})],
    "subsets": lambda: summarise_prediction(all_subsets(build_model())),
    "basis": lambda: bases.gaussian(np.arange(100.0), [0.0, 99.0], 1.0),
    "tiny-design": lambda: LinearModel(DESIGN * 1e-200, TARGETS).posterior(alpha=1.0, beta=1.0).covariance,
    "evidence-regressor": lambda: EvidenceRegressor().fit(DESIGN * 1e-200, TARGETS).coef_,
    "relevance-regressor": lambda: RelevanceRegressor().fit(DESIGN, TARGETS).predict(np.full((1, 3), 1e-310), True),
}


@pytest.mark.parametrize("name", CALLS)
def test_result_is_unchanged_when_errors_raise(name):
    expected = CALLS[name]()
    with np.errstate(all="raise"):
        actual = CALLS[name]()
        assert set(np.geterr().values()) == {"raise"}
    np.testing.assert_array_equal(actual, expected)


def test_every_docstring_example_runs_when_errors_raise():
    modules = [import_module(each.name) for each in walk_packages(evidence_core.__path__, "evidence_core.")]
    with np.errstate(all="raise"):
        results = [
            doctest.testmod(each, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE) for each in modules
        ]
    assert sum(result.attempted for result in results) > 100
    assert not sum(result.failed for result in results)


def test_error_state_is_restored_after_an_exception():
    with np.errstate(all="raise"):
        with pytest.raises(ValueError, match="alpha must be positive"):
            build_model().posterior(alpha=0, beta=1)
        assert np.geterr()["under"] == "raise"
        assert np.isfinite(integrate(build_model()).log_evidence)


@pytest.mark.parametrize("function", [integrate, bases.gaussian, LinearModel.fit])
def test_public_functions_can_be_pickled(function):
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.filterwarnings("error")
def test_conditions_that_the_caller_ignores_do_not_warn():
    posterior = LinearModel(DESIGN * 1e200, TARGETS).posterior(alpha=1.0, beta=1.0)
    with np.errstate(over="ignore"):
        assert np.isinf(posterior.eigenvalues).all()
