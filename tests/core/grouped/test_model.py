import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from evidence_core import GroupedModel, LinearModel, Summary, bases
from tests.core.grouped.models import build_mixed_case, compute_textbook_posterior

ALPHA, BETA = {"curve": 3.0, "factor": 0.4, "pair": 7.0}, 5.0


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("rows", [9, 25, 700])
def test_the_posterior_matches_the_textbook_formulae(rows, intercept):
    case = build_mixed_case(1, rows, intercept)
    log_z, mean, covariance, gamma = compute_textbook_posterior(case, ALPHA, BETA)
    posterior = GroupedModel(**case).posterior(alpha=ALPHA, beta=BETA)
    assert posterior.log_evidence == pytest.approx(log_z, abs=1e-9)
    assert posterior.log_likelihood + posterior.log_occam_factor == pytest.approx(log_z, abs=1e-9)
    assert_allclose(posterior.mean, mean[:14], atol=1e-9)
    assert_allclose(posterior.covariance, covariance[:14, :14], atol=1e-9)
    assert posterior.gamma == pytest.approx(gamma, abs=1e-9)
    new = np.column_stack([build_mixed_case(2)["design"], np.ones(25)])[:, : 14 + intercept]
    prediction = posterior.predict(new[:, :14])
    assert_allclose(prediction.mean, new @ mean, atol=1e-8)
    assert_allclose(prediction.sd**2, np.diag(new @ covariance @ new.T) + 1 / BETA, rtol=1e-8)


def test_exact_arithmetic_agrees_with_float64():
    posterior = GroupedModel(**build_mixed_case(1)).posterior(alpha=ALPHA | {"factor": math.inf}, beta=BETA)
    assert posterior.decomposition.uses_float
    exact = posterior.decomposition.factorise_exactly(100).spectra.evaluate(1.0, BETA).compute_log_evidence()
    assert exact.item() == pytest.approx(posterior.log_evidence, abs=1e-11)


def test_draws_have_the_posteriors_distribution():
    posterior = GroupedModel(**build_mixed_case(1, 9)).posterior(alpha=ALPHA, beta=BETA)
    steps = posterior.sample(4000, seed=0).weights - posterior.mean
    distances = np.vecdot(steps @ np.linalg.inv(posterior.covariance), steps)
    assert stats.kstest(distances, stats.chi2(14).cdf).pvalue > 1e-4


def test_leave_one_out_is_a_ratio_of_evidences():
    case = build_mixed_case(1)
    posterior = GroupedModel(**case).posterior(alpha=ALPHA, beta=BETA)
    rest = case | {key: case[key][1:] for key in ("design", "targets", "noise_weights")}
    density = posterior.leave_one_out(case["design"], case["targets"], case["noise_weights"])[0]
    assert density == pytest.approx(posterior.log_evidence - compute_textbook_posterior(rest, ALPHA, BETA)[0], abs=1e-9)


def test_the_gradient_matches_differences():
    model, step = GroupedModel(**build_mixed_case(3)), 1e-5
    by_alpha, by_beta = model.gradient(alpha=ALPHA, beta=BETA)
    for name in ALPHA:
        up, down = (
            model.log_evidence(alpha=ALPHA | {name: ALPHA[name] * math.exp(s)}, beta=BETA) for s in (step, -step)
        )
        assert by_alpha[name] == pytest.approx((up - down) / (2 * step), abs=1e-7)
    up, down = (model.log_evidence(alpha=ALPHA, beta=BETA * math.exp(s)) for s in (step, -step))
    assert by_beta == pytest.approx((up - down) / (2 * step), abs=1e-7)


def test_one_group_is_a_linear_model():
    case = build_mixed_case(4)
    options = {"intercept": True, "noise_weights": case["noise_weights"]}
    penalty = np.eye(14) + 0.5
    grouped = GroupedModel(
        case["design"], case["targets"], groups={"all": range(14)}, penalties={"all": penalty}, **options
    )
    linear = LinearModel(case["design"], case["targets"], prior_precision=penalty, **options)
    assert grouped.log_evidence(alpha=2, beta=3) == pytest.approx(linear.log_evidence(alpha=2, beta=3), abs=1e-10)
    ours, theirs = grouped.fit(), linear.fit()
    assert (ours.alpha["all"], ours.beta) == pytest.approx((theirs.alpha, theirs.beta), rel=1e-8)
    ours, theirs = (model.reestimate(alpha=1, beta=1, max_steps=5) for model in (grouped, linear))
    assert_allclose(ours.alpha["all"], theirs.alpha, rtol=1e-8)
    assert_allclose(ours.log_evidence, theirs.log_evidence, rtol=1e-10)


def test_an_infinite_precision_removes_the_group():
    case = build_mixed_case(5)
    posterior = GroupedModel(**case).posterior(alpha=ALPHA | {"factor": math.inf}, beta=BETA)
    without = case | {"design": case["design"].copy()}
    without["design"][:, case["groups"]["factor"]] = 0
    assert posterior.log_evidence == pytest.approx(compute_textbook_posterior(without, ALPHA, BETA)[0], abs=1e-10)
    assert not posterior.mean[case["groups"]["factor"]].any()
    assert not posterior.sd[case["groups"]["factor"]].any()
    assert posterior.gamma["factor"] == 0


def test_chunks_sparse_designs_labels_and_pickles_change_nothing():
    case = build_mixed_case(6)
    expected = GroupedModel(**case).log_evidence(alpha=ALPHA, beta=BETA)
    structure = {key: case[key] for key in ("groups", "penalties", "flat")}
    first, second = (
        Summary.of(
            case["design"][part], case["targets"][part], intercept=True, noise_weights=case["noise_weights"][part]
        )
        for part in (slice(7), slice(7, None))
    )
    labelled = {
        "design": pd.DataFrame(case["design"]).add_prefix("x"),
        "groups": {name: [f"x{i}" for i in columns] for name, columns in case["groups"].items()},
    }
    for model in (
        GroupedModel.from_summary(first + second, **structure),
        GroupedModel(**case | {"design": sparse.csr_array(case["design"])}),
        GroupedModel(**case | labelled),
        pickle.loads(pickle.dumps(GroupedModel(**case))),
    ):
        assert model.log_evidence(alpha=pd.Series(ALPHA)[::-1], beta=BETA) == pytest.approx(expected, abs=1e-10)
    fit = pickle.loads(pickle.dumps(model.fit()))
    assert "curve" in repr(fit)


def test_a_penalty_that_is_singular_to_rounding_counts_as_singular():
    case = build_mixed_case(7)
    scaled = case | {"penalties": case["penalties"] | {"curve": case["penalties"]["curve"] / 3}}
    result = GroupedModel(**scaled).log_evidence(alpha=ALPHA | {"curve": 9.0}, beta=BETA)
    assert result == pytest.approx(compute_textbook_posterior(case, ALPHA, BETA)[0], abs=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"a": [0, 1]}}, "column 2 is not listed"),
        ({"groups": {"a": [0, 1, 2]}, "flat": [1]}, "column 1 is listed 2 times"),
        ({"groups": {"a": [0, 1, 2, 3]}}, r"groups\['a'\]: 3 is neither"),
        ({"groups": {"a": [True, True, True]}}, "True is neither"),
        ({"groups": {"a": [0, 1, 2], "b": []}}, "has no columns"),
        ({"groups": {"a": {0, 1, 2}}}, "must be a list"),
        ({"groups": [0, 0, 1]}, "must map names"),
        ({"penalties": {"b": np.eye(3)}}, "'b', which is not one of the groups"),
        ({"penalties": {"a": np.eye(2)}}, "must have shape"),
        ({"penalties": {"a": np.zeros((3, 3))}}, "list those columns in flat"),
        ({"penalties": {"a": [1, -1, 1]}}, "semidefinite"),
        ({"penalties": {"a": 2 - np.eye(3)}}, "semidefinite"),
        ({"penalties": {"a": np.tri(3)}}, "symmetric"),
        ({"penalties": {"a": 1 + 1e-12 * np.eye(3)}}, "no gap"),
        ({"penalties": {"a": bases.difference_penalty(3, 1)}, "intercept": True}, "drop one column of the basis"),
    ],
)
def test_bad_structures_are_refused(options, message):
    x = np.linspace(0, 1, 9)
    with pytest.raises(ValueError, match=message):
        GroupedModel(bases.bspline(x, 3, (0, 1), degree=2), np.sin(x), **{"groups": {"a": range(3)}} | options)


@pytest.mark.parametrize(
    ("alpha", "message"),
    [({"curve": 1}, "no precision for"), (ALPHA | {"x": 1}, "not one of"), ([1, 2], "shape"), (0, "positive")],
)
def test_bad_precisions_are_refused(alpha, message):
    with pytest.raises(ValueError, match=message):
        GroupedModel(**build_mixed_case(0)).log_evidence(alpha=alpha, beta=1)


def test_too_many_columns_are_refused():
    with pytest.raises(ValueError, match="at most 5,000"):
        GroupedModel(sparse.eye_array(10**5), np.ones(10**5), groups="each")


@pytest.mark.parametrize("precision", [bases.difference_penalty(3), [1, 0, 1], np.diag([1, 0, 1])])
def test_linear_model_errors_suggest_grouped_model(precision):
    with pytest.raises(ValueError, match="GroupedModel"):
        LinearModel(np.eye(3), np.ones(3), prior_precision=precision)


def test_a_precision_for_each_column_suggests_grouped_model():
    with pytest.raises(ValueError, match="GroupedModel"):
        LinearModel(np.eye(3), np.ones(3)).posterior(alpha=[1, 2, 3], beta=1)
