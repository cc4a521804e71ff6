import copy
from pathlib import Path

import numpy as np
import pytest

from validation import Report, validate
from validation.cli import main
from validation.execution import verification
from validation.rendering.atomic_write import read_unstamped
from validation.report import provenance
from validation.report.document import serialise_document
from validation.report.output import FILES
from validation.subjects import core_subject
from validation.verdicts import Estimate, compare_with_estimate

pytestmark = pytest.mark.slow


@pytest.fixture
def core(document):
    """The toy report, as if it were about the core."""
    document["subject"] |= {"is_core": True, "name": "evidence_core"}
    document["subject"]["capabilities"] = sorted(core_subject().capabilities)
    document["command"] = "evidence validate --quick --seed 0 --timeout 60"
    document["provenance"]["digests"] = provenance.hash_packages()
    return document


@pytest.fixture
def run_verify(working_directory, capsys):
    def run_verify(document, *options):
        Path("report.json").write_text(serialise_document(document))
        status = main(["verify", "report.json", "--workers", "1", *options])
        lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("Same pages")]
        return status, [line.partition(":")[2].strip() for line in lines if line.startswith("Same")]

    return run_verify


def test_new_report_passes_every_comparison(toy_suite, run_verify):
    assert run_verify(validate(workers=1).document) == (0, ["yes", "yes", "yes"])


def test_code_and_environment_are_compared_separately(core, run_verify):
    core["provenance"]["packages"]["numpy"] = "1.0"
    assert run_verify(core, "--no-rerun") == (0, ["yes", "NO", "not known"])
    core["provenance"] |= provenance.describe_environment()
    core["provenance"]["digests"]["evidence_core"] = "0" * 64
    assert run_verify(core, "--no-rerun") == (1, ["NO", "yes", "not known"])


def test_record_missing_from_rerun_is_detected(core, toy_suite, run_verify):
    core["records"][0]["id"] = "identity/invented"
    assert run_verify(core) == (1, ["yes", "yes", "NO"])


def test_a_changed_verdict_is_named(document):
    changed = copy.deepcopy(document)
    changed["records"][1]["verdict"] = "fail"
    assert verification.compare_conclusions(changed, document).notes == ["accuracy/near: fail in the report, pass here"]


def test_same_environment_requires_identical_numbers(document):
    changed = copy.deepcopy(document)
    changed["records"][1]["numbers"]["error"] = 1e-17
    result = verification.compare_conclusions(changed, document)
    assert (result.is_same, result.notes) == (False, ["accuracy/near numbers.error: 1e-17 in the report, 0.0 here"])
    changed["provenance"]["packages"]["numpy"] = "1.0"
    assert verification.compare_conclusions(changed, document).is_same


@pytest.mark.parametrize("key", ["claim", "problem", "witness", "detail"])
@pytest.mark.parametrize("numpy", [{}, {"numpy": "1.0"}], ids=["here", "elsewhere"])
def test_edited_text_fails_in_any_environment(document, key, numpy):
    changed = copy.deepcopy(document)
    changed["records"][0][key] = "It is proved."
    changed["provenance"]["packages"] |= numpy
    result = verification.compare_conclusions(changed, document)
    assert result.is_same is False
    assert result.notes[0].startswith(f"identity/near {key}: It is proved. in the report")


def is_accepted_in_other_environment(document, stored, rerun, verdict="pass"):
    old = copy.deepcopy(document)
    old["provenance"]["packages"]["numpy"] = "1.0"
    old["records"][0] |= {"numbers": stored, "verdict": verdict}
    document["records"][0] |= {"numbers": rerun, "verdict": verdict}
    return verification.compare_conclusions(old, document).is_same


def sample_numbers(rng):
    return compare_with_estimate(Estimate.from_replicates(rng.normal(-12, 0.002, size=24)), -12.0, 0.01).numbers


def test_other_environment_accepts_independent_samples(document):
    rng = np.random.default_rng(0)
    assert all(is_accepted_in_other_environment(document, sample_numbers(rng), sample_numbers(rng)) for _ in range(200))


ERRORS = ["difference", "standard_error", "low", "high", "detectable"]


@pytest.mark.parametrize("keys", [ERRORS, *([key] for key in [*ERRORS, "margin", "estimate", "subject"])], ids=str)
def test_other_environment_rejects_estimates_divided_by_1000(document, keys):
    original = sample_numbers(np.random.default_rng(0))
    assert (
        is_accepted_in_other_environment(document, original | {key: original[key] / 1000 for key in keys}, original)
        is False
    )


@pytest.mark.parametrize(
    ("stored", "rerun", "verdict", "accepted"),
    [
        ({"ratio": 0.4, "threshold": 1.0}, {"ratio": 0.01, "threshold": 1.0}, "pass", True),
        ({"ratio": 4.0, "threshold": 1.0}, {"ratio": 0.01, "threshold": 1.0}, "pass", False),
        ({"examples": 120_000}, {"examples": 120}, "pass", False),
        ({"examples": 10**400}, {"examples": 120}, "pass", False),
        ({"curve": [1.0, 2 + 1e-12]}, {"curve": [1.0, 2.0]}, None, True),
        ({"curve": [1.0, 2.1]}, {"curve": [1.0, 2.0]}, None, False),
        ({"curve": [1.0]}, {"curve": [1.0, 2.0]}, None, False),
        ({"digits": {"core": [9.5]}}, {"digits": {"core": [10.3]}}, None, True),
    ],
)
def test_other_environment_allows_only_rounding_differences(document, stored, rerun, verdict, accepted):
    assert is_accepted_in_other_environment(document, stored, rerun, verdict) is accepted


@pytest.mark.parametrize("numpy", [{}, {"numpy": "1.0"}], ids=["here", "elsewhere"])
def test_pages_must_match_the_report(core, tmp_path, capsys, numpy):
    def verify_pages():
        status = main(["verify", str(tmp_path), "--no-rerun"])
        return status, capsys.readouterr().out.partition("Same pages:")[2].split("Same")[0].split()

    core["provenance"]["packages"] |= numpy
    Report(core).write(tmp_path)
    assert verify_pages() == (0, ["yes"])

    page = tmp_path / "index.html"
    original = page.read_bytes()
    page.write_bytes(original.replace(b"not a proof", b"a proof"))
    assert verify_pages() == (
        1,
        ["NO", "index.html", "has", "been", "edited,", "or", "is", "not", "a", "report", "page"],
    )
    page.write_bytes(FILES.add_stamp(read_unstamped(page)))
    assert verify_pages() == (1, ["NO", "index.html", "does", "not", "match", "this", "report"])

    page.write_bytes(original)
    (tmp_path / "report.json").write_text(serialise_document(core | {"seed": 1}))
    assert verify_pages()[0] == 1


def test_renamed_core_subject_is_detected(core, run_verify):
    core["subject"]["name"] = "mine"
    assert run_verify(core, "--no-rerun") == (1, ["NO", "yes", "not known"])


def test_omitting_skipped_checks_changes_the_conclusions(document):
    fresh = copy.deepcopy(document)
    fresh["not_applicable"] = [{"id": "identity/fit", "claim": "", "needs": ["fit"]}]
    fresh["summary"]["faults_out_of_reach"] = ["early"]
    result = verification.compare_conclusions(document, fresh)
    assert result.is_same is False
    assert result.notes == [
        "identity/fit: absent in the report, not applicable here",
        "fault/early: absent in the report, undetectable here",
    ]


def test_a_subject_is_run_only_when_the_caller_names_it(core, toy_suite, run_verify):
    Path("mine.py").write_text("open('imported', 'w').close()\nfrom tests.execution.toy import compute_log_evidence\n")
    core["subject"] |= {
        "name": "mine:compute_log_evidence",
        "is_core": False,
        "digest": provenance.hash_file(Path("mine.py")),
    }
    core["subject"]["capabilities"] = ["log_evidence"]
    core["command"] = "evidence validate --quick --seed 0 --subject mine:compute_log_evidence --timeout 60"
    core["provenance"]["packages"]["mine"] = "1"
    assert run_verify(core) == (3, ["not known", "NO", "not known"])
    assert not Path("imported").exists()

    assert run_verify(core, "--subject", "mine:compute_log_evidence") == (0, ["yes", "NO", "yes"])
    Path("mine.py").write_text("from tests.execution.toy import compute_log_evidence  # changed")
    assert run_verify(core, "--subject", "mine:compute_log_evidence", "--no-rerun") == (1, ["NO", "NO", "not known"])


def test_report_text_cannot_inject_output_lines(core):
    core["provenance"]["python"] = "\x1b[2J\nSame code: yes"
    assert str(verification.verify_environment(core)).splitlines()[1:] == [
        rf"  Python: \x1b[2J\nSame code: yes in the report, {provenance.describe_environment()['python']} here"
    ]
