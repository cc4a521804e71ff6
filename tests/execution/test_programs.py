"""Subjects in external processes, which exchange JSON lines."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.execution import toy
from validation import Report, checks_for
from validation.cli import main
from validation.subjects import load_subject
from validation.timeout import SubprocessExitedError

pytestmark = pytest.mark.slow

CHILD = """
import json, math, os, sys

def hello(echo):
    open("starts", "a").write("x")
    return {"functions": ["log_evidence", "fit", "gradient"], "echo": echo}

def log_evidence(design, targets, alpha, beta):
    variance = design[0][0] ** 2 / alpha + 1 / beta
    return -0.5 * (math.log(2 * math.pi * variance) + targets[0] ** 2 / variance)

def gradient(design, targets, alpha, beta):
    return targets

def fit(design, targets):
    return {"alpha": "inf", "beta": 2}

def reply(request):
    return {"result": globals()[request.pop("function")](**request)}

CHANGE
for line in sys.stdin:
    print(json.dumps(reply(json.loads(line))), flush=True)
"""
CASE = np.ones((1, 1)), np.zeros(1), 2.0, 2.0


@pytest.fixture
def child(working_directory):
    def write(change=""):
        Path("my child.py").write_text(CHILD.replace("CHANGE", change))
        return shlex.join([sys.executable, "my child.py"])

    return write


def test_floats_round_trip_and_one_process_serves_every_call(child):
    subject = load_subject(f"$ {child()}")
    doubles = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 10_000).view(float)
    doubles = np.append(doubles[np.isfinite(doubles)], [5e-324, -0.0])
    assert subject.gradient(CASE[0], doubles, 1.0, 1.0).tobytes() == doubles.tobytes()
    fit = subject.fit(*CASE[:2])
    assert (fit.alpha, fit.beta) == (np.inf, 2)
    assert Path("starts").read_text() == "x"


@pytest.mark.parametrize(
    ("reply", "error"), [({"error": "singular"}, RuntimeError), ({"not_implemented": "singular"}, NotImplementedError)]
)
def test_error_replies_raise_and_leave_process_running(child, reply, error):
    subject = load_subject("$ " + child(f"honest = reply\nreply = lambda r: {reply} if 'alpha' in r else honest(r)"))
    with pytest.raises(error, match="singular"):
        subject.log_evidence(*CASE)
    assert subject.fit(*CASE[:2]).beta == 2


@pytest.mark.parametrize(
    ("body", "message"),
    [("sys.exit('no luck')", r"ended \(exit status 1\); its last output was: no luck"), ("print('hi')", "wrote 'hi'")],
)
def test_program_restarts_after_exit_or_invalid_output(child, body, message):
    subject = load_subject("$ " + child(f"def log_evidence(**case): {body}"))
    with pytest.raises(SubprocessExitedError, match=message):
        subject.log_evidence(*CASE)
    assert subject.fit(*CASE[:2]).beta == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("def hello(echo): return {'functions': ['fit'], 'echo': [float(f'{x:.15g}') for x in echo]}", "17 digits"),
        ("def hello(echo): return {'functions': ['logz'], 'echo': echo}", "unknown capability logz"),
        ("def hello(echo): return 1", 'must hold "functions"'),
        ("print('Loading...')", "wrote 'Loading...'"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_invalid_handshake_is_reported(child, change, message):
    with pytest.raises(ValueError, match=message):
        load_subject(f"$ {child(change)}")


@pytest.mark.parametrize(
    ("command", "message"), [("no-such-program x", "No such file"), ("", "empty"), ("a 'b", "quot")]
)
def test_a_command_that_cannot_start_is_named(command, message):
    with pytest.raises(ValueError, match=message):
        load_subject(f"$ {command}")


def test_command_validates_and_verifies_program_without_storing_paths(child, monkeypatch):
    monkeypatch.setattr("validation.execution.runner.build_standard_suite", toy.build_suite_for_subject)
    options = ["--subject-command", child(), "--workers", "1"]
    assert main(["validate", "--out", "out", *options]) == 0
    assert Path("starts").read_text() == "x"
    assert str(Path(sys.executable).parent) not in Path("out/report.json").read_text()
    assert main(["verify", "out", *options]) == 0
    child("# changed")
    assert main(["verify", "out", "--no-rerun", *options]) == 1


@pytest.mark.parametrize(("body", "cause"), [("os._exit(3)", "death"), ("sys.stdin.read()", "timeout")])
def test_a_program_that_dies_or_hangs_fails_its_checks(child, monkeypatch, body, cause):
    monkeypatch.setattr("validation.execution.runner.build_standard_suite", toy.build_suite_for_subject)
    command = child(f"def log_evidence(**case): {body}")
    assert main(["validate", "--out", "out", "--subject-command", command, "--workers", "1", "--timeout", "1"]) == 1
    assert [record.numbers["cause"] for record in Report.read("out/report.json").failures] == [cause] * 2


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R, with jsonlite")
@pytest.mark.parametrize(("added", "verdict"), [(0, "pass"), (0.01, "fail")])
def test_the_manuals_example_in_r(working_directory, added, verdict):
    manual = (Path(__file__).parents[2] / "docs/subjects.md").read_text(encoding="utf-8")
    example = re.search("```r\n(.*?)```", manual, re.DOTALL)[1]
    Path("mine.R").write_text(example.replace("sum(log(diag(root)))", f"sum(log(diag(root))) + {added}"))
    subject = load_subject("$ Rscript mine.R")
    checks = checks_for(subject, groups=("accuracy/well-conditioned", "identity/gaussian-density/well-conditioned"))
    assert [record.verdict for check in checks for record in check.run(subject)] == [verdict] * 2
