"""The content of a property's failure record, and the reproducibility of its examples."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis.internal.conjecture.providers import HypothesisProvider
from scipy.stats import multivariate_normal

from validation.checks import all_checks, checks_for, find_check
from validation.oracles import ball
from validation.strategies import Case, Recipe
from validation.subjects import Subject, control, core, list_injected_faults

pytestmark = pytest.mark.slow

ACCURACY = "accuracy/well-conditioned/log-evidence"


def find_quick_check(id, seed=0):
    return find_check(id, mode="quick", seed=seed)


def add_error_if_wide(design, targets, alpha, beta):
    return control.log_evidence(design, targets, alpha, beta) + (design.shape[1] > design.shape[0])


def test_a_failure_is_shrunk_and_its_snippet_reproduces_it():
    (record,) = find_quick_check(ACCURACY).run(Subject(add_error_if_wide))
    assert record.verdict == "fail"
    assert np.shape(json.loads(json.dumps(record.counterexample))["design"]) == (1, 2)
    with pytest.raises(AssertionError, match="off by 1 where"):
        exec(record.snippet, {"subject": add_error_if_wide})
    exec(record.snippet, {"subject": control.log_evidence})


@pytest.mark.parametrize(("rows", "columns"), [(1024, 10**6), (10**6, 64)])
@pytest.mark.parametrize(
    ("function", "id"),
    [
        ("log_evidence", ACCURACY),
        ("posterior", "accuracy/well-conditioned/posterior"),
        ("gradient", "identity/gradient/well-conditioned"),
        ("reestimate", "identity/reestimation/well-conditioned"),
        ("fit", "identity/global-maximum/well-conditioned"),
    ],
)
def test_the_mathematics_tier_catches_faults_on_large_designs(function, id, rows, columns):
    def truncate_design(design, targets, *precisions):
        design[:, columns:] = 0
        return getattr(control, function)(design[:rows], targets[:rows], *precisions)

    assert find_quick_check(id).catches(Subject(**{"log_evidence": control.log_evidence, function: truncate_design}))


def test_the_snippet_loads_a_subject_that_has_a_name():
    (record,) = find_quick_check("accuracy/conditioning/log-evidence").run(control.compute_log_evidence_by_eigenvalues)
    with pytest.raises(AssertionError, match="accuracy/conditioning"):
        exec(record.snippet, {})


def test_loss_of_accuracy_reports_the_condition_number():
    (record,) = find_quick_check("accuracy/conditioning/log-evidence").run(control.log_evidence)
    assert (record.tier, record.verdict) == ("digits", "fail")
    assert 1e2 < record.numbers["condition"] < 1e7
    assert "condition number" in record.detail


def test_a_large_counterexample_is_rebuilt_and_not_printed():
    def add_offset(*arguments):
        return core.compute_log_evidence(*arguments) + 1e-3 * (arguments[0].size > 2000)

    (record,) = find_quick_check("accuracy/long/log-evidence").run(add_offset)
    assert record.counterexample is None
    with pytest.raises(AssertionError, match="too large to print"):
        exec(record.snippet, {"subject": add_offset})


@pytest.mark.parametrize(
    ("log_evidence", "reason"),
    [
        (lambda *_: np.nan, "log Z is nan"),
        (lambda *_: -np.inf, "log Z is -inf"),
        (lambda *_: 1 / 0, "ZeroDivisionError"),
        (lambda *_: None, "one real number"),
        (lambda *_: sys.exit(0), "called exit"),
    ],
)
def test_a_subject_that_raises_or_returns_no_number_fails(log_evidence, reason):
    check = find_quick_check("identity/row-order/hard").on(Recipe(3, 2).build())
    (record,) = check.run(log_evidence)
    assert record.verdict == "fail"
    assert reason in record.detail
    assert not check.catches(log_evidence), "a crash must not count as catching an injected fault"


def test_nan_fails_even_where_any_number_would_pass():
    check = find_quick_check("accuracy/hard/log-evidence").on(Recipe(4, 3, condition=16, sharpness=40).build())
    assert check.run(lambda *_: 0.0)[0].verdict == "inconclusive"
    assert check.run(lambda *_: np.nan)[0].verdict == "fail"


def test_a_posterior_of_the_wrong_shape_fails():
    subject = Subject(control.log_evidence, posterior=lambda design, *_: (np.zeros(1), np.eye(design.shape[1])))
    (record,) = find_quick_check("accuracy/well-conditioned/posterior").on(Recipe(3, 2).build()).run(subject)
    assert "the mean has shape (1,), not (2,)" in record.detail


def test_the_reported_detectable_error_is_detected():
    check = find_quick_check(ACCURACY)
    smallest = check.run(core.compute_log_evidence)[0].numbers["detectable"]
    assert check.catches(lambda *arguments: core.compute_log_evidence(*arguments) + smallest)
    assert not check.catches(lambda *arguments: core.compute_log_evidence(*arguments) + smallest / 10)


def test_an_n_by_n_implementation_passes_the_mathematics():
    def compute_density(design, targets, alpha, beta):
        return multivariate_normal(cov=design @ design.T / alpha + np.eye(len(targets)) / beta).logpdf(targets)

    checks = checks_for(compute_density, mathematics_only=True, groups=("identity", "accuracy"))
    assert len(checks) >= 15
    for check in checks:
        check.on(*check.fixed())(compute_density)


def test_the_oracle_runs_once_for_all_faults(monkeypatch):
    calls, certify = [], ball.certify
    monkeypatch.setattr(
        ball, "certify", lambda *arguments, **options: calls.append(1) or certify(*arguments, **options)
    )
    check = find_quick_check(ACCURACY)
    (record,) = check.run(core.compute_log_evidence)
    assert sum(check.catches(fault.subject) for fault in list_injected_faults()) > 10
    assert len(calls) == record.numbers["examples"]


def test_examples_depend_only_on_the_seed_and_no_file_is_written(tmp_path):
    (tmp_path / "constants.py").write_text(f"VALUES = {list(range(101, 60_000, 97))}")
    script = (
        "import constants, dataclasses; from validation.checks import find_check\n"
        f"check = find_check({ACCURACY!r}, mode='quick')\n"
        "print(dataclasses.replace(check, count=150).compute_reference().cases)"
    )
    process = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert process.stdout.decode().strip() == str(
        replace(find_quick_check(ACCURACY), count=150).compute_reference().cases
    )
    assert [path.name for path in tmp_path.iterdir()] == ["constants.py"]
    assert (
        find_quick_check(ACCURACY, 0).compute_reference().cases
        != find_quick_check(ACCURACY, 1).compute_reference().cases
    )


def test_ids_and_fault_names_are_unique():
    for names in ([check.id for check in all_checks("full", 0)], [fault.name for fault in list_injected_faults()]):
        assert len(set(names)) == len(names) >= 20


def test_checks_for_omits_inapplicable_checks():
    assert all(check.needs == {"log_evidence"} for check in checks_for(control.log_evidence))
    assert {check.tier for check in checks_for(control, mathematics_only=True)} == {"mathematics"}
    with pytest.raises(TypeError, match="needs a subject with fit"):
        find_quick_check("identity/global-maximum/hard")(control.log_evidence)


def test_misspelt_names_are_refused():
    with pytest.raises(ValueError, match="the groups are"):
        checks_for(control, groups="identities")
    with pytest.raises(ValueError, match="no check"):
        find_check("identity/nothing")
    with pytest.raises(ValueError, match="mode must be"):
        all_checks("fast")


def test_a_failure_with_options_is_shrunk_and_its_snippet_reproduces_it():
    def ignore_noise_weights(*arguments, noise_weights=None):
        return control.posterior(*arguments)

    subject = Subject(control.log_evidence, general_posterior=ignore_noise_weights)
    (record,) = find_quick_check("extended/noise-weights/posterior").run(subject)
    assert Case(**json.loads(json.dumps(record.counterexample))).options["noise_weights"].shape == (1,)
    with pytest.raises(AssertionError, match="off by"):
        exec(record.snippet, {"subject": subject})


@pytest.mark.parametrize("invalid_value", [np.full(12, np.nan), np.zeros(1)])
def test_nan_and_a_wrong_shape_fail_in_any_field(invalid_value):
    subject = Subject(control.log_evidence, leave_one_out=lambda *_, **__: {"log_density": invalid_value})
    assert find_quick_check("extended/intercept/leave-one-out").run(subject)[0].verdict == "fail"


def test_a_large_error_bound_is_inconclusive():
    check = find_quick_check("accuracy/hard/log-evidence").on(Recipe(9, 4, signal_to_noise=14, sharpness=30).build())
    (record,) = check.run(core.compute_log_evidence)
    assert (record.verdict, record.numbers["comparisons"], record.numbers["undecided"]) == ("inconclusive", 0, 1)
    assert check.catches(lambda *_: 1e9)


def test_a_renamed_hypothesis_internal_fails_the_check(monkeypatch):
    monkeypatch.delattr(HypothesisProvider, "_maybe_draw_constant")
    (record,) = find_quick_check(ACCURACY).run(core.compute_log_evidence)
    assert record.verdict == "fail"
    assert "_maybe_draw_constant" in record.detail
