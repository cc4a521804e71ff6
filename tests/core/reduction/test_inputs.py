import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from evidence_core import LinearModel, bases, fit_targets
from tests.core import textbook
from tests.core.textbook import LINE, assert_close

DESIGN, TARGETS = LINE


@pytest.mark.parametrize("shape", [(3, 5), (6, 2), (700, 2), (140_000, 2)])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("intercept", [False, True])
def test_value_that_is_not_finite_is_located(shape, bad, intercept):
    design, targets = textbook.build_data(*shape)
    invalid_design, invalid_targets = design.copy(), targets.copy()
    invalid_design[-1, 1] = invalid_targets[2] = bad
    with pytest.raises(ValueError, match=rf"^design must be finite, but design\[{shape[0] - 1}, 1\] is {bad}$"):
        LinearModel(invalid_design, targets, intercept=intercept)
    for any_design in (design, 0 * design, design[:, :0]):
        with pytest.raises(ValueError, match=rf"^targets must be finite, but targets\[2\] is {bad}$"):
            LinearModel(any_design, invalid_targets, intercept=intercept)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"design": DESIGN + 0j}, "design must hold real numbers, not complex"),
        ({"design": DESIGN.astype(str)}, "design must hold real numbers"),
        ({"design": DESIGN[:, 0]}, r"design must be 2-D, but has shape \(6,\)"),
        ({"design": [[1, 2], [3]]}, "design must be a dense array"),
        ({"design": sparse.csr_array(DESIGN + 0j)}, "design must hold real numbers, not complex"),
        ({"design": sparse.csr_array(DESIGN * [1, np.nan])}, r"design must be finite, but design\[0, 1\] is nan"),
        ({"design": pd.DataFrame({"a": list("abcdef")})}, r"design\['a'\] must hold real numbers, not text"),
        ({"design": np.ma.masked_equal(DESIGN, 3)}, "design has masked entries"),
        ({"design": np.full((6, 1), 1e308)}, "design or targets is too large"),
        ({"design": DESIGN[:0], "targets": []}, "design has no rows"),
        ({"targets": TARGETS[:5]}, r"targets must have shape \(6,\), but has shape \(5,\)"),
        ({"targets": TARGETS[:, None]}, "targets must be 1-D"),
        ({"targets": TARGETS * 1j}, "targets must hold real numbers"),
        ({"targets": [None] * 6}, "targets must be finite"),
        ({"intercept": "no"}, "intercept must be True or False"),
        ({"noise_weights": [1, 1, 1, 0, 1, 1]}, "noise_weights must be positive, but holds 0"),
        ({"noise_weights": [1, 1, 1, np.inf, 1, 1]}, "noise_weights must be finite"),
        ({"noise_weights": [1e308] * 6}, "noise_weights is too large"),
        ({"noise_weights": [1]}, "noise_weights must have shape"),
        ({"prior_mean": [1]}, "prior_mean must have shape"),
        ({"prior_mean": [1, np.nan]}, "prior_mean must be finite"),
        ({"prior_precision": [1, -1]}, "prior_precision must be positive"),
        ({"prior_precision": [1]}, "prior_precision must have shape"),
        ({"prior_precision": "ridge"}, "prior_precision must be a vector, a matrix, .isotropic., .scaled. or"),
        ({"prior_precision": np.eye(3)}, "prior_precision must have shape"),
        ({"prior_precision": [[1, 0], [0, 0]]}, "diagonal of prior_precision must be positive"),
        ({"prior_precision": [[1, np.nan], [0, 1]]}, "prior_precision must be finite"),
        ({"prior_precision": [[1e-20, 0], [1e-26, 1e-20]]}, "prior_precision must be symmetric"),
        (
            {"prior_precision": [[1, 1 - 3e-16], [1 - 3e-16, 1]]},
            "prior_precision must be symmetric and positive definite",
        ),
        ({"prior_precision": [[1, 2], [2, 1]]}, "prior_precision must be symmetric and positive definite"),
        ({"prior_precision": [[0.1, 0.3], [0.3, 0.9]]}, "prior_precision must be symmetric and positive definite"),
    ],
)
def test_bad_data_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        LinearModel(**{"design": DESIGN, "targets": TARGETS} | keywords)


def test_harmless_forms_are_accepted():
    expected = textbook.compute_posterior(DESIGN, TARGETS, 1, 1, prior_precision=np.array([2.0, 3.0])).log_evidence
    for precision in (np.diag([2, 3]), [[2, 1e-13], [-1e-13, 3]]):
        model = LinearModel(DESIGN.astype(object), np.ma.array(TARGETS), prior_precision=precision)
        assert_close(model.log_evidence(alpha=1, beta=np.float32(1)), expected)


@pytest.mark.parametrize("name", ["alpha", "beta"])
@pytest.mark.parametrize("bad", [0, -1.0, np.nan, 1j, "1"])
def test_bad_precisions_are_named(name, bad):
    model = LinearModel(*LINE)
    for method in (model.log_evidence, model.gamma, model.gradient, model.posterior, model.reestimate):
        with pytest.raises(ValueError, match=f"^{name} must"):
            method(**{"alpha": 1, "beta": 1, name: bad})
    with pytest.raises(ValueError, match=f"^{name} must"):
        model.fit(**{name: bad})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.log_evidence(alpha=[1, 2], beta=[1, 2, 3]), "do not broadcast"),
        (lambda m: m.posterior(alpha=[1, 2], beta=1), "alpha must be 0-D"),
        (lambda m: m.posterior(alpha=1, beta=[1]), "beta must be 0-D"),
        (lambda m: m.fit(alpha=[1]), "alpha must be 0-D"),
        (lambda m: m.fit(beta=[1]), "beta must be 0-D"),
        (lambda m: m.fit(alpha=1, beta=1), "both fixed"),
        (lambda m: m.fit(beta=np.inf), "the fit is not exact"),
        (lambda m: LinearModel([[1]], [1], intercept=True).fit(), "nothing to fit"),
        (lambda m: m.reestimate(alpha=1, beta=1, update="gamma"), "update must be"),
        (lambda m: m.reestimate(alpha=1, beta=1, max_steps=-1), "max_steps must be"),
        (lambda m: m.fit().sample(2.5), "draws must be"),
        (lambda m: m.fit().predict(np.ones((2, 3))), r"design must have shape \(2, 2\)"),
        (lambda m: m.fit().predict(DESIGN).log_density([1]), "targets must have shape"),
        (lambda m: m.fit().leave_one_out(DESIGN[:5], TARGETS), "design must have shape"),
        (lambda m: m.fit().leave_one_out(DESIGN, TARGETS[:5]), "targets must have shape"),
        (lambda m: m.fit().leave_one_out(DESIGN, TARGETS[::-1]), "targets are not those"),
        (lambda m: m.fit().leave_one_out(DESIGN[::-1], TARGETS), "design and noise_weights are not those"),
        (lambda m: m.fit().leave_one_out(DESIGN * (1 + 1e-6), TARGETS), "design and noise_weights are not those"),
        (lambda m: m.fit().leave_one_out(DESIGN, TARGETS, np.arange(1, 7)), "design and noise_weights are not those"),
        (lambda m: m.posterior(alpha=1, beta=np.inf).leave_one_out(*LINE), "do not exist"),
        (lambda m: fit_targets(DESIGN, TARGETS), "targets must be 2-D"),
        (lambda m: fit_targets(TARGETS, DESIGN), "design must be 2-D"),
        (lambda m: fit_targets(DESIGN, DESIGN[:, :0]), "targets has no columns"),
        (lambda m: bases.polynomial([1], -1), "degree must be"),
        (lambda m: bases.polynomial([[1]], 1), "x must be 1-D"),
        (lambda m: bases.legendre([1], 1, (2, 2)), "domain must run from low to high"),
        (lambda m: bases.legendre([np.nan], 1), "x must be finite"),
        (lambda m: bases.gaussian([1], [1], 0), "width must be positive"),
        (lambda m: bases.sigmoidal([1], 1, 1), "centres must be 1-D"),
        (lambda m: bases.fourier([1], 1, -1), "period must be positive"),
        (lambda m: bases.fourier([1], 0.5), "harmonics must be"),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(LinearModel(*LINE))
