import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from tests.execution import toy
from validation import Subject, validate
from validation.execution.suite import build_standard_suite
from validation.experiments import Experiment
from validation.groups import get_group_id
from validation.subjects import Fault

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]


def index_records(report):
    return {record.id: record for record in report.records}


def create_experiment(name, measure):
    return Experiment(name, lambda _: measure(), "", "", cost=1)


def test_correct_subject_passes_and_faults_list_detecting_checks(passing_report):
    records = index_records(passing_report)
    assert passing_report
    assert records["fault/large"].numbers == {"caught_by": ["identity/near", "accuracy/near"]}
    assert records["fault/small"].numbers == {"caught_by": ["accuracy/near"]}
    assert records["control/cholesky"].numbers == {"checks": 1, "failed_by": []}


def test_instability_fails_unless_mathematics_only():
    report = toy.run_toy_suite(subject=toy.create_biased_subject(1e-7))
    assert not report
    assert [record.id for record in report.failures] == ["accuracy/near"]
    assert "Incorrect results: none found.\nNumerical instability: 1 failed." in str(report)

    lenient = toy.run_toy_suite(subject=toy.create_biased_subject(1e-7), mathematics_only=True)
    assert lenient
    assert lenient.document["summary"]["faults_out_of_reach"] == ["small"]
    assert list(index_records(lenient)) == ["identity/near", "fault/large", "control/cholesky"]


def test_incorrect_result_is_not_classified_as_instability():
    assert "Incorrect results: 1 failed.\nNumerical instability: not known" in str(
        toy.run_toy_suite(subject=toy.create_biased_subject(1.0))
    )


def test_undetected_fault_fails_the_run():
    report = toy.run_toy_suite(faults=[Fault("tiny", "Too small to see.", toy.create_biased_subject(1e-14))])
    assert report.verdict == "fail"
    assert [record.id for record in report.failures] == ["fault/tiny"]


def test_a_failing_control_fails_the_run():
    report = toy.run_toy_suite(control=toy.create_biased_subject(1.0))
    assert report.verdict == "fail"
    assert [record.numbers for record in report.failures] == [{"checks": 1, "failed_by": ["identity/near"]}]


def test_checks_that_do_not_apply_are_listed_and_never_make_a_pass():
    report = toy.run_toy_suite(checks=[toy.ToleranceCheck(needs=frozenset({"fit"}))], faults=[])
    assert report.not_applicable == ["identity/near"]
    assert report.verdict == "inconclusive"
    assert "not applicable: 1, missing capabilities: fit" in str(report)


def test_a_dead_worker_or_a_crash_fails_the_run_and_the_rest_still_report():
    report = toy.run_toy_suite(
        checks=[toy.CrashingCheck(id="identity/deadly", cost=9), toy.ToleranceCheck(), toy.STRICT_CHECK],
        experiments=[
            create_experiment("missing", lambda: Path("/no/such/folder/file.txt").read_text()),
            create_experiment("unwritable", lambda: {"value": object()}),
        ],
    )
    details = {record.id: record.detail for record in report.failures}
    assert report.verdict == "fail"
    assert set(details) == {"identity/deadly", "experiment/missing", "experiment/unwritable"}
    assert "died (exit status 7); its last output was: final output" in details["identity/deadly"]
    assert "'file.txt'" in details["experiment/missing"]
    assert report.document["summary"]["passed"] == 2


def test_workers_have_one_blas_thread_and_their_number_changes_nothing(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")

    def measure():
        print("A task may print.")
        threads = {pool["num_threads"] for pool in threadpool_info()}
        return {"threads": list(threads), "hash": hash("text"), "limits": np.array([np.inf, -np.inf, np.nan])}

    experiments = [create_experiment(str(i), measure) for i in range(4)]
    one, two = (toy.run_toy_suite(workers, experiments=experiments) for workers in (1, 2))
    assert one.records == two.records
    assert set(index_records(one)["experiment/0"].numbers["threads"]) <= {1}
    assert index_records(one)["experiment/0"].numbers["limits"] == ["inf", "-inf", "nan"]


def test_a_script_needs_no_main_guard_and_may_pass_a_lambda(tmp_path):
    (tmp_path / "script.py").write_text(
        "from tests.execution import toy\n"
        "print('started')\n"
        "shift = 0.5\n"
        "print(toy.run_toy_suite(subject=toy.Subject(lambda *args: "
        "toy.compute_log_evidence(*args) + shift)).records[0].numbers)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert result.stdout == "started\n{'error': 0.5}\n", result.stderr


def test_unpicklable_subject_is_rejected():
    lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot send the subject.*module:name"):
        toy.run_toy_suite(subject=Subject(lambda *args: lock))


def test_a_worker_never_starts_workers(monkeypatch):
    monkeypatch.setenv("EVIDENCE_WORKER", "1")
    with pytest.raises(RuntimeError, match="starts a run when imported"):
        toy.run_toy_suite()


@pytest.mark.parametrize(
    "setting", [{"mode": "fast"}, {"seed": -1}, {"seed": 1.5}, {"seed": 2**53}, {"workers": 0}], ids=str
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} must be"):
        validate(**setting)


@pytest.mark.parametrize("mode", ["quick", "default", "full"])
def test_each_mode_has_every_oracle_and_enough_faults(mode):
    suite = build_standard_suite(None, mode, 0, False)
    assert {"stock", "smc", "identity", "accuracy", "extended", "experiment"} <= {
        get_group_id(id) for id in suite.get_task_costs()
    }
    assert len(suite.faults) >= 20
    assert all(check.applies_to(suite.subject) for check in suite.checks)
