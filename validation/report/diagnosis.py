"""Classification of a run's failures, in wording shared by the terminal output and the pages."""

import math

from validation.records import Cause
from validation.rendering.formatting import format_count
from validation.report.document import Document, Entry, is_subject_check

# Failures with these causes produced no result, so they say nothing about correctness.
ABNORMAL_TERMINATIONS = {
    Cause.CRASH: ("Crashes", "raised an exception or returned an invalid result"),
    Cause.MEMORY: ("Out of memory", "raised MemoryError"),
    Cause.TIMEOUT: ("Timeouts", "had a call that did not return within --timeout"),
    Cause.DEATH: ("Process exits", "ended because the process exited"),
}
INCORRECT, IMPRECISE, UNSTABLE = "Incorrect results", "Limited precision", "Numerical instability"


def classify_failure(record: Entry) -> str:
    """Return the category of the failed `record`."""
    if termination := ABNORMAL_TERMINATIONS.get(cause := record["numbers"].get("cause")):
        return termination[0]
    if record["tier"] == "digits":
        return UNSTABLE
    return IMPRECISE if cause == Cause.IMPRECISION else INCORRECT


def list_failures(document: Document) -> list[Entry]:
    """List the failed records: well-conditioned designs first, then checks of log Z itself, then by largest error."""

    def get_sort_key(record: Entry) -> tuple[object, ...]:
        incorrect = classify_failure(record) == INCORRECT
        return (
            record["tier"] != "mathematics",
            not incorrect,
            not _is_log_evidence_check(record),
            not record["counterexample"],
        )

    failed = [record for record in document["records"] if record["verdict"] == "fail"]
    return sorted(failed, key=lambda record: (*get_sort_key(record), -_get_error(record)))


def diagnose_failures(document: Document) -> dict[str, str]:
    """Map each failure category to a summary. The result is empty if the subject failed no check."""
    by_category: dict[str, list[Entry]] = {}
    for record in list_failures(document):
        if is_subject_check(record["id"]):
            by_category.setdefault(classify_failure(record), []).append(record)
    if not by_category:
        return {}
    passed_tiers = {
        record["tier"]
        for record in document["records"]
        if record["verdict"] == "pass" and is_subject_check(record["id"])
    }
    diagnoses = {
        INCORRECT: "none found." if "mathematics" in passed_tiers or IMPRECISE in by_category else "not known."
    }
    if INCORRECT in by_category:
        incorrect = by_category[INCORRECT] + by_category.get(IMPRECISE, [])
        diagnoses[INCORRECT] = f"{len(incorrect)} failed.{_describe_largest_error(by_category[INCORRECT])}"
    elif IMPRECISE in by_category:
        diagnoses[IMPRECISE] = _describe_imprecision(by_category[IMPRECISE], document.get("tolerance"))
    if not document["mathematics_only"]:
        fallback = "none found." if "digits" in passed_tiers else "not known."
        diagnoses[UNSTABLE] = (
            _describe_precision_loss(by_category[UNSTABLE], INCORRECT in by_category)
            if UNSTABLE in by_category
            else fallback
        )
    for title, description in ABNORMAL_TERMINATIONS.values():
        if title in by_category:
            diagnoses[title] = f"{format_count(len(by_category[title]), 'check')} {description}."
    return diagnoses


def summarise_failures(document: Document) -> str:
    """Return one sentence on the correctness of a subject that failed a check, or "" if it is unknown."""
    diagnoses = diagnose_failures(document)
    records = [record for record in list_failures(document) if is_subject_check(record["id"])]
    if IMPRECISE in diagnoses:
        passing_tolerance = max(record["numbers"].get("passes_at", 0) for record in records)
        return f"No incorrect results were found: it is accurate to {passing_tolerance:g} nat on well-scaled problems."
    if incorrect := [record for record in records if classify_failure(record) == INCORRECT]:
        return _describe_largest_error(incorrect).strip()
    return "No incorrect results were found." if diagnoses.get(INCORRECT) == "none found." else ""


def count_unsupported_cases(document: Document) -> int:
    """Count the cases for which the subject raised NotImplementedError, in the checks that ran."""
    return sum(record["numbers"].get("declined", 0) for record in document["records"])


def describe_settings(document: Document) -> str:
    """Describe the settings that limit the verdict, as in "quick run, seed 0, mathematics only"."""
    parts = [f"{document['mode']} run", f"seed {document['seed']}"]
    if document["mathematics_only"]:
        parts.append("mathematics only")
    if tolerance := document.get("tolerance"):
        parts.append(f"declared tolerance {tolerance:g} nat")
    return ", ".join(parts)


def _describe_imprecision(records: list[Entry], tolerance: float | None) -> str:
    passing_tolerance = max(record["numbers"]["passes_at"] for record in records)
    reference = f"the declared {tolerance:g}" if tolerance else "float64 rounding error"
    return (
        f"accurate to {passing_tolerance:g} nat on well-scaled problems, which exceeds "
        f"{reference}. Diagonal jitter or float32 would cause this. "
        f"Small units and narrow priors amplify the error.{_describe_largest_error(records)} "
        f"Declare --tolerance {passing_tolerance:g} to pass the "
        f"{format_count(len(records), 'check')} that failed for this reason."
    )


def _describe_precision_loss(records: list[Entry], has_incorrect_results: bool) -> str:
    if has_incorrect_results:
        return f"not known, because incorrect results fail these checks too ({len(records)} failed)."
    # Only this sweep varies the condition number alone. Elsewhere, extreme units may cause the failure.
    sweep_numbers = [record["numbers"] for record in records if record["id"].startswith("accuracy/conditioning/")]
    condition_numbers = [float(numbers["condition"]) for numbers in sweep_numbers if "condition" in numbers]
    onset = f"; the first failure is at condition number {min(condition_numbers):.0e}" if condition_numbers else ""
    return f"{len(records)} failed{onset}."


def _describe_largest_error(records: list[Entry]) -> str:
    if error := max((_get_error(record) for record in records if _is_log_evidence_check(record)), default=0):
        return f" The largest error in log Z against a test oracle is {error:.3g} nat."
    error = max(map(_get_error, records))
    return f" The largest error is {error:.3g}, in nats or posterior SDs." if error else ""


def _is_log_evidence_check(record: Entry) -> bool:
    """Return whether `record` compares the subject's log Z with an oracle's."""
    return record["id"].endswith("/log-evidence")


def _get_error(record: Entry) -> float:
    error = abs(float(record["numbers"].get("worst_error", record["numbers"].get("difference", 0))))
    return 0.0 if math.isnan(error) else error
