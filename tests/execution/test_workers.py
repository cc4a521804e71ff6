"""A run always ends with a report or a clean exit, and leaks no process or file."""

import os
import resource
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.execution import toy
from validation import Report

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /dev/shm")]

HEADER = """
import ctypes, multiprocessing, os, signal, subprocess, sys, tempfile, time
from tests.execution.toy import compute_log_evidence

def leak_resources():
    tempfile.mkstemp()
    subprocess.Popen(["sleep", "600"], start_new_session=True)

def is_first_call():
    seen = os.path.exists("called")
    open("called", "w").close()
    return not seen
"""
COMMAND = """
import signal, sys
from tests.execution import toy
from validation import cli
from validation.execution import runner

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
runner.build_standard_suite = toy.build_suite_for_subject
sys.exit(cli.main(["validate", "--subject", "mine:f", "--out", "out", "--workers", "1", *sys.argv[1:]]))
"""


class CommandRunner:
    """Runs the command in one directory. An environment variable identifies all of its descendants."""

    def __init__(self, directory):
        self.directory, self.temporary, self.marker = directory, directory / "tmp", uuid.uuid4().hex
        self.temporary.mkdir()

    def start(self, body, *options, on_import="", program=COMMAND, **popen):
        function = (
            f"def f(*args):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n    return compute_log_evidence(*args)\n"
        )
        (self.directory / "mine.py").write_text(f"{HEADER}\n{on_import}\n{function}")
        variables = {"PYTHONPATH": str(Path(__file__).parents[2]), "TMPDIR": str(self.temporary), "MARK": self.marker}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        arguments = [sys.executable, "-c", program, *options]
        return subprocess.Popen(arguments, cwd=self.directory, env=os.environ | variables, **streams, **popen)

    def finish(self, *args, **options):
        run = self.start(*args, **options)
        out, err = run.communicate(timeout=120)
        assert self.list_leaks() == []
        return run.returncode, out, err

    def wait_for_a_call(self, run):
        while not (self.directory / "called").exists():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.05)

    def list_processes(self):
        return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("MARK") == self.marker]

    def list_leaks(self):
        return [*self.list_processes(), *self.temporary.iterdir()]

    def read_records(self):
        return Report.read(self.directory / "out/report.json").records


@pytest.fixture
def runs(tmp_path):
    runs = CommandRunner(tmp_path)
    yield runs
    for process in runs.list_processes():
        process.kill()


TERMINATIONS = {
    "sleeps": ("time.sleep(600)", "timeout", "did not return within 1 s"),
    "blocks in C": ("signal.signal(signal.SIGTERM, signal.SIG_IGN); ctypes.PyDLL(None).sleep(600)", "timeout", "1 s"),
    "prints for ever": ("any(print('x' * 999) for _ in iter(int, 1))", "timeout", "1 s"),
    "stops itself": ("os.kill(os.getpid(), signal.SIGSTOP)", "timeout", "1 s"),
    "forks and dies": ("os._exit(5) if os.fork() else time.sleep(600)", "death", "exit status 5"),
    "has a segmentation fault": ("ctypes.string_at(0)", "death", "Segmentation fault"),
    "is killed with its group": ("os.killpg(0, signal.SIGKILL)", "death", "Killed, as when memory runs out"),
}


@pytest.mark.parametrize("termination", TERMINATIONS)
def test_timeout_or_crash_fails_only_its_check(runs, termination):
    line, cause, message = TERMINATIONS[termination]
    status, out, _ = runs.finish(
        f"if is_first_call(): leak_resources(); {line}", "--timeout", "1" if cause == "timeout" else "60"
    )
    failed, passed, *_ = runs.read_records()
    assert (status, passed.verdict, failed.numbers["cause"]) == (1, "pass", cause)
    assert failed.detail.startswith("The subject's log_evidence did not return")
    assert message in failed.detail
    assert f"FAIL {failed.id}" in out


def test_worker_exits_when_supervisor_is_killed(runs):
    assert runs.finish("if is_first_call(): tempfile.mkstemp(); os.kill(os.getppid(), 9); time.sleep(600)")[0] == 1
    assert [record.verdict for record in runs.read_records()[:2]] == ["fail", "pass"]


CHILD_PROCESSES = {
    "a forked pool": "global pool; pool = multiprocessing.get_context('fork').Pool(1); pool.map(abs, [1])",
    "a spawned pool": "global pool; pool = multiprocessing.get_context('spawn').Pool(1); pool.map(abs, [1])",
    "a daemon that ignores SIGTERM": """os.system("(trap '' TERM; setsid sleep 600 &)"); leak_resources()""",
    "a fork that returns too": "os.fork()",
    "a reader of standard input": "sys.stdin.read()",
}


@pytest.mark.parametrize("child", CHILD_PROCESSES)
def test_passing_run_leaks_no_process_or_file(runs, child):
    assert runs.finish(f"if is_first_call(): {CHILD_PROCESSES[child]}")[0] == 0


def test_shared_memory_is_freed(runs):
    statement = f"global block; block = SharedMemory({runs.marker!r}, True, 8); os.stat('/dev/shm/{runs.marker}')"
    imported = "from multiprocessing.shared_memory import SharedMemory"
    assert runs.finish(f"if is_first_call(): {statement}", on_import=imported)[0] == 0
    assert runs.marker not in os.listdir("/dev/shm")


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_leaves_the_earlier_report_and_nothing_else(runs, passing_report, stop):
    passing_report.write(runs.directory / "out")
    before = {path: path.read_bytes() for path in (runs.directory / "out").rglob("*.*")}
    run = runs.start("leak_resources(); is_first_call(); time.sleep(600)", start_new_session=True)
    runs.wait_for_a_call(run)
    assert len(runs.list_processes()) == 4  # the command, a supervisor, its worker, and the subject's child
    os.killpg(run.pid, getattr(signal, stop))
    err = run.communicate(timeout=60)[1]
    if stop == "SIGKILL":
        psutil.wait_procs(runs.list_processes(), timeout=30)
    else:
        assert (run.returncode, err.splitlines()[-1]) == (130, "evidence: interrupted")
    assert runs.list_leaks() == []
    assert {path: path.read_bytes() for path in (runs.directory / "out").rglob("*.*")} == before


def test_under_nohup_a_hangup_does_not_stop_the_run(runs):
    program = COMMAND.replace("SIG_DFL", "SIG_IGN")
    run = runs.start("is_first_call()\nwhile not os.path.exists('go'): time.sleep(0.05)", program=program)
    runs.wait_for_a_call(run)
    run.send_signal(signal.SIGHUP)
    (runs.directory / "go").touch()
    run.communicate(timeout=60)
    assert run.returncode == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("leak_resources(); ctypes.string_at(0)", "cannot load the subject: its worker died (Segmentation fault)"),
        ("leak_resources(); time.sleep(600)", "the subject did not load within"),
        (r"raise OSError('\x1b[2J')", r"cannot import mine: OSError: \x1b[2J"),
    ],
    ids=["dies", "hangs", "raises"],
)
def test_a_subject_that_cannot_be_imported_is_bad_input(runs, line, message):
    status, _, err = runs.finish("pass", "--timeout", "1", on_import=line)
    assert status == 2
    assert message in err


def test_function_that_never_returns_is_disabled_after_two_timeouts():
    checks = [toy.ToleranceCheck(id=f"identity/{i}") for i in range(6)]
    report = toy.run_toy_suite(timeout=0.2, subject=toy.Subject(lambda *args: time.sleep(600)), checks=checks)
    assert [record.verdict for record in report.records[:6]] == ["fail"] * 2 + ["inconclusive"] * 4
    assert "Skipped: the subject's log_evidence has already timed out" in report.records[5].detail
    assert [record.id for record in report.failures] == ["identity/0", "identity/1"]


def test_timeout_does_not_apply_to_control():
    slow = toy.Subject(lambda *args: time.sleep(0.5) or toy.compute_log_evidence(*args))
    assert toy.run_toy_suite(timeout=0.2, control=slow)


def test_control_characters_in_a_message_stay_text(runs):
    status, out, _ = runs.finish(r"raise ValueError('\x1b]0;title\x07 \r \x9b2J \u202e' + 'x' * 10**6)")
    assert status == 1
    assert r"\x1b]0;title\x07 \r \x9b2J \u202e" in out
    assert all(line.isprintable() for line in out.split("\n"))
    assert (runs.directory / "out/report.json").stat().st_size < 50_000


def test_if_the_report_cannot_be_written_the_verdict_is_still_printed(runs, passing_report):
    passing_report.write(runs.directory / "out")
    before = {path: path.read_bytes() for path in (runs.directory / "out").rglob("*.*")}
    status, out, err = runs.finish("pass", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)))
    assert status == 2
    assert "PASS: mine:f passed 2 of 2 checks" in out
    assert err.endswith("evidence: out: nothing could be written (File too large)\n")
    assert {path: path.read_bytes() for path in (runs.directory / "out").rglob("*.*")} == before


def test_timeout_applies_to_lazy_result_fields():
    class Lazy:
        mean = covariance = property(lambda self: time.sleep(600))

    class Reads(toy.ToleranceCheck):
        def evaluate_subject(self, subject, observation):
            return subject.posterior().mean

    check = Reads(needs=frozenset({"posterior"}))
    report = toy.run_toy_suite(timeout=0.2, subject=toy.Subject(posterior=Lazy), checks=[check])
    assert report.failures[0].numbers == {"cause": "timeout"}
