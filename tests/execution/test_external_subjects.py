"""Failures of external code are classified correctly, and it passes under a tolerance that it meets."""

from unittest import SkipTest

import numpy as np
import pytest
from scipy import linalg

from tests.execution import toy
from validation import Subject, checks_for, subjects, validate
from validation.checks import all_checks, find_check
from validation.checks.engine.sampler import SamplerCheck, SamplerResult
from validation.report import render_report
from validation.strategies import Case
from validation.verdicts import Estimate, compare_with_estimate

pytestmark = pytest.mark.slow

CONTROL = subjects.get_control_subject()
LOG_EVIDENCE_CHECK = "accuracy/well-conditioned/log-evidence"


def compute_log_density(design, targets, alpha, beta, jitter=0.0, kind=np.float64):
    design, targets, alpha, beta = (np.asarray(each, kind) for each in (design, targets, alpha, beta))
    cholesky_factor = linalg.cholesky(
        design @ design.T / alpha + np.eye(len(targets), dtype=kind) * (1 / beta + jitter), True
    )
    scores = linalg.solve_triangular(cholesky_factor, targets, lower=True)
    return float(
        -(len(targets) * np.log(kind(2 * np.pi)) + scores @ scores) / 2 - np.log(cholesky_factor.diagonal()).sum()
    )


IMPRECISE = {
    "a jitter of 1e-10": lambda *case: compute_log_density(*case, jitter=1e-10),
    "a jitter of 1e-6": lambda *case: compute_log_density(*case, jitter=1e-6),
    "float32": lambda *case: compute_log_density(*case, kind=np.float32),
}


def run_checks(subject, **settings):
    checks = checks_for(subject, mathematics_only=True, groups=("identity", "accuracy"), **settings)
    return [record for check in checks for record in check.run(subject) if record.verdict]


def run_report(subject, *ids, tolerance=0.0):
    """Run the real checks in `ids` on `subject`, and return the report."""

    def build():
        checks = [check for check in all_checks("quick", 0, tolerance) if check.id in ids]
        faults = [
            subjects.Fault(f"off-{e:g}", "", Subject(lambda *c, e=e: compute_log_density(*c) + e)) for e in (1e-6, 0.03)
        ]
        return toy.build_suite(subject=subject, checks=checks, faults=faults, control=CONTROL, tolerance=tolerance)

    return toy.run_suite(build, mode="quick", seed=0, workers=1, progress=False)


def to_single_line(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("subject", IMPRECISE.values(), ids=IMPRECISE)
def test_imprecise_subject_passes_at_suggested_tolerance_and_fails_with_offset(subject):
    failed = [record for record in run_checks(subject) if record.verdict == "fail"]
    assert {record.numbers.get("cause") for record in failed} == {"imprecision"}
    suggested_tolerance = max(record.numbers["passes_at"] for record in failed)
    assert {record.verdict for record in run_checks(subject, tolerance=suggested_tolerance)} == {"pass"}
    (record,) = find_check(LOG_EVIDENCE_CHECK, mode="quick", tolerance=suggested_tolerance).run(
        lambda *case: subject(*case) + 0.01
    )
    assert (record.verdict, record.numbers.get("cause")) == ("fail", None)


@pytest.mark.parametrize("tolerance", [1e-8, 0.05])
def test_tolerance_is_not_scaled_on_well_scaled_problems(tolerance):
    assert {
        r.verdict for r in run_checks(lambda *case: compute_log_density(*case) + 0.9 * tolerance, tolerance=tolerance)
    } == {"pass"}
    with pytest.raises(AssertionError, match=f"tolerance={tolerance!r}"):
        find_check(LOG_EVIDENCE_CHECK, mode="quick", tolerance=tolerance)(
            lambda *case: compute_log_density(*case) + 1.1 * tolerance
        )


def test_a_check_that_the_tolerance_leaves_undecided_does_not_apply():
    in_small_units = Case([[1.0]], [1e-6], 1e12, 1e12)
    with pytest.raises(SkipTest, match="magnify the declared tolerance"):
        find_check(LOG_EVIDENCE_CHECK, mode="quick", tolerance=1e-3).on(in_small_units)(compute_log_density)


def test_digits_tier_uses_unscaled_tolerance():
    check = find_check("accuracy/units/rescaling", mode="quick", tolerance=1e-3)
    assert check.run(IMPRECISE["a jitter of 1e-10"])[0].verdict == "fail"


def test_a_posterior_and_a_fit_may_be_imprecise_too():
    def wrap_in_float32(function):
        return lambda design, targets, *rest: function(np.float32(design), np.float32(targets), *rest)

    def fit_inexactly(design, targets):
        return np.multiply(CONTROL.fit.function(design, targets), 1.001)

    subject = CONTROL.replace(name="rounded", posterior=wrap_in_float32(CONTROL.posterior), fit=fit_inexactly)
    assert "fail" in {record.verdict for record in run_checks(subject)}
    assert {record.verdict for record in run_checks(subject, tolerance=1e-3)} == {"pass"}


@pytest.mark.parametrize(
    ("error", "beta", "verdict"), [(0.05, 1, "pass"), (0.07, 1, "fail"), (1, 1e9, None), (1e6, 1e9, "fail")]
)
def test_a_sampler_allows_the_tolerance_and_decides_nothing_where_it_is_magnified(error, beta, verdict):
    def statement(subject, _):
        yield SamplerResult(
            compare_with_estimate(
                Estimate(0.0, 1e-3), subject.log_evidence(np.ones((1, 1)), np.zeros(1), 1.0, beta), 0.01
            )
        )

    texts = dict.fromkeys(["id", "claim", "problem", "witness"], "")
    check = SamplerCheck(**texts, draw=int, statement=statement, seed=0, tolerance=0.055)
    assert [record.verdict for record in check.run(lambda *case: error)] == [verdict]


def test_jitter_is_classified_as_limited_precision_and_plotted():
    report = run_report(
        Subject(IMPRECISE["a jitter of 1e-10"]), LOG_EVIDENCE_CHECK, "accuracy/conditioning/log-evidence"
    )
    assert "Incorrect results: none found. Limited precision: accurate to" in to_single_line(report)
    assert "exceeds float64 rounding error. Diagonal jitter" in to_single_line(report)
    assert f"--tolerance {report.failures[0].numbers['passes_at']:g}" in to_single_line(report)
    curve = report.failures[1].numbers["curve"]
    assert curve["digits"][0] > 8 > 3 > curve["digits"][-1]
    assert "figures/digits-subject.svg" in render_report(report.document)


def test_failure_reports_largest_error_before_smallest_counterexample():
    wrong = Subject(lambda design, *rest: compute_log_density(design, *rest) + 0.9 * len(design))
    report = run_report(wrong, "identity/gaussian-density/well-conditioned", LOG_EVIDENCE_CHECK)
    first = report.failures[0]
    assert first.id == LOG_EVIDENCE_CHECK
    assert first.numbers["worst_error"] == pytest.approx(0.9 * 1100)
    assert first.detail.index("At worst, on 1100 × 3") < first.detail.index("On the smallest found")
    assert (
        "Incorrect results: 2 failed. The largest error in log Z against a test oracle is 990 nat."
        in to_single_line(report)
    )


def test_report_states_tolerance_and_masked_faults():
    report = run_report(Subject(IMPRECISE["float32"]), LOG_EVIDENCE_CHECK, tolerance=1e-3)
    assert report
    assert report.document["summary"]["faults_out_of_reach"] == ["off-1e-06"]
    assert report.document["command"].endswith("--tolerance 0.001")
    page = render_report(report.document)["index.html"]
    assert "tolerance of 0.001 nat" in page.partition('class="banner"')[2].partition("</p>")[0]
    assert "declared tolerance 0.001 nat; verdict: pass" in page
    assert "masks 1 injected fault: off-1e-06" in page


@pytest.mark.parametrize(
    ("function", "title"),
    [
        (lambda *case: 1 / 0, "Crashes"),
        (lambda *case: np.nan, "Crashes"),
        (lambda *case: np.ones(2**55), "Out of memory"),
    ],
    ids=["raises", "NaN", "memory"],
)
def test_abnormal_termination_is_classified_by_cause(function, title):
    summary = to_single_line(run_report(Subject(function), LOG_EVIDENCE_CHECK))
    assert "Incorrect results: not known." in summary
    assert f"{title}: 1 check" in summary


def raise_not_implemented(*args, **options):
    raise NotImplementedError("only tall designs")


def test_unsupported_cases_are_counted_and_empty_check_is_skipped():
    tall = Subject(
        lambda design, *rest: (
            compute_log_density(design, *rest) if len(design) > design.shape[1] else raise_not_implemented()
        )
    )
    report = run_report(tall, LOG_EVIDENCE_CHECK, "accuracy/wide/log-evidence")
    assert report
    assert report.not_applicable == ["accuracy/wide/log-evidence"]
    assert "only tall designs" in render_report(report.document)["index.html"]
    cases = find_check(LOG_EVIDENCE_CHECK, mode="quick").compute_reference().cases
    assert report.records[0].numbers["declined"] == sum(n <= k for n, k in (case.shape for case in cases)) > 0
    with pytest.raises(SkipTest, match="only tall"):
        find_check("accuracy/wide/log-evidence", mode="quick")(tall)


def test_subject_that_supports_no_case_is_inconclusive():
    assert run_report(Subject(raise_not_implemented), LOG_EVIDENCE_CHECK).verdict == "inconclusive"


def test_unimplemented_posterior_does_not_mask_incorrect_log_evidence():
    subject = Subject(lambda *case: compute_log_density(*case) + 1, posterior=raise_not_implemented)
    assert find_check("identity/occam-split/well-conditioned", mode="quick").run(subject)[0].verdict == "fail"


def test_a_subject_may_offer_only_some_priors():
    core = subjects.core_subject()

    def compute_without_intercept(*case, **options):
        return raise_not_implemented() if options.get("intercept") else core.general_posterior(*case, **options)

    subject = Subject(general_posterior=compute_without_intercept)
    checks = [check for check in checks_for(subject, mathematics_only=True) if check.kind == "property"]
    assert {record.verdict for check in checks for record in check.run(subject)} == {"pass", None}


def test_fit_alone_is_a_subject():
    assert subjects.load_subject("validation.subjects.control:fit").capabilities == {"fit"}
    assert {record.verdict for record in run_checks(Subject(fit=CONTROL.fit))} == {"pass"}


@pytest.mark.parametrize("tolerance", [-1e-3, 2, float("nan"), "0.1", True])
def test_invalid_tolerance_is_rejected(tolerance):
    with pytest.raises(ValueError, match="tolerance must be"):
        validate(tolerance=tolerance)
