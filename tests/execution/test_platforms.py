"""The behaviour of Windows and macOS, simulated. None of these tests needs either platform."""

import errno
import io
import os
import stat
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from packaging.requirements import Requirement

from validation import cli
from validation.execution.result import Report
from validation.execution.runner import hash_subject
from validation.rendering.atomic_write import OutputFiles
from validation.rendering.transliteration import transliterate_for_stream
from validation.report import provenance
from validation.subjects import program
from validation.tables import compare
from validation.timeout import SubprocessExitedError

OUTPUT = OutputFiles(maker="test", command="test", pages=("index.html",))


def create_stream(encoding):
    return io.TextIOWrapper(io.BytesIO(), encoding=encoding, write_through=True)


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", "−1.2×10⁻²⁴, 10⁶, R² ≤ σ₂, Köln, 体"),
        ("cp1252", r"-1.2×10^-24, 10^6, R² <= sigma2, Köln, \u4f53"),
        ("ascii", r"-1.2x10^-24, 10^6, R^2 <= sigma2, K\xf6ln, \u4f53"),
    ],
)
def test_symbols_are_transliterated_only_where_the_encoding_lacks_them(encoding, expected):
    assert transliterate_for_stream("−1.2×10⁻²⁴, 10⁶, R² ≤ σ₂, Köln, 体", create_stream(encoding)) == expected


def test_results_print_legibly_to_a_cp1252_pipe(monkeypatch):
    frame = pd.DataFrame({"x": range(30), "y": [x + x % 3 for x in range(30)]})
    comparison = compare(frame, "y ~ x", "y ~ 1")
    report = Report.read(Path(__file__).with_name("format-1.json"))
    report.document["subject"]["name"] = "α ≤ 10⁶"
    monkeypatch.setattr(sys, "stdout", stream := create_stream("cp1252"))
    print(comparison)
    print(report)
    text = stream.buffer.getvalue().decode("cp1252")
    assert text.count("10^") >= 2
    assert "alpha <= 10^6" in text
    assert "\\u" not in text


@pytest.mark.parametrize(
    ("platform", "command", "expected"),
    [
        ("win32", r"Rscript C:\work\mine.R", ["Rscript", r"C:\work\mine.R"]),
        (
            "win32",
            r'"C:\Program Files\R.exe" \\lab\O' + "'Brien#1.R",
            [r"C:\Program Files\R.exe", r"\\lab\O'Brien#1.R"],
        ),
        ("linux", r"Rscript 'my file.R' a\ b #1", ["Rscript", "my file.R", "a b", "#1"]),
    ],
)
def test_subject_command_is_split_by_the_rules_of_the_platform(monkeypatch, platform, command, expected):
    monkeypatch.setattr(program, "sys", SimpleNamespace(platform=platform))
    assert program.split_command(command) == expected


def test_subject_digest_finds_a_path_with_backslashes(monkeypatch, tmp_path):
    script = tmp_path / "work\\mine.R"
    script.parent.mkdir(exist_ok=True)
    script.write_text("1")
    monkeypatch.setattr(program, "sys", SimpleNamespace(platform="win32"))
    assert hash_subject(f'$ Rscript "{script}"') == provenance.hash_file(script)
    assert hash_subject(f"$ Rscript {script}") == provenance.hash_file(script)


def raise_invalid_argument(*_):
    raise OSError(errno.EINVAL, "Invalid argument")


def test_einval_from_a_dead_child_reports_its_exit_status(monkeypatch):
    start_process = program.subprocess.Popen

    def start_dead_process(*args, **options):
        process = start_process(*args, **options)
        process.wait()
        process.stdin = SimpleNamespace(write=raise_invalid_argument, close=process.stdin.close)
        return process

    monkeypatch.setattr(program.subprocess, "Popen", start_dead_process)
    with pytest.raises(SubprocessExitedError, match=r"the program ended.* 7"):
        program.SubjectProcess(f'"{sys.executable}" -c "raise SystemExit(7)"').start()


@pytest.mark.parametrize(("platform", "expected_status"), [("win32", cli.FAIL), ("linux", cli.BAD_INPUT)])
def test_einval_on_standard_output_is_a_broken_pipe_on_windows(monkeypatch, tmp_path, platform, expected_status):
    monkeypatch.setattr(cli, "run_verify", raise_invalid_argument)
    with (tmp_path / "output").open("w") as stream:
        monkeypatch.setattr(cli, "sys", SimpleNamespace(platform=platform, stdout=stream, stderr=stream))
        assert cli.main(["verify", "report.json"]) == expected_status


def test_an_unwritable_directory_is_refused_after_one_attempt(monkeypatch, tmp_path):
    """On Windows, `os.access` ignores ACLs, and `tempfile` then treats PermissionError as a name collision."""
    attempts = []

    def deny_access(path, *_):
        attempts.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(os, "mkdir", deny_access)
    with pytest.raises(ValueError, match=r"Cannot write in .*Access is denied"):
        OUTPUT.reserve(tmp_path)
    assert len(attempts) == 1


def test_files_are_not_staged_in_a_private_directory(monkeypatch, tmp_path):
    """On Windows, mode 0o700 sets a private ACL, which a file keeps after it is moved."""
    modes, replace_file = [], Path.replace

    def record_mode(source, target):
        modes.append(stat.S_IMODE(source.parent.stat().st_mode))
        return replace_file(source, target)

    monkeypatch.setattr(Path, "replace", record_mode)
    OUTPUT.write(tmp_path / "report", {"index.html": "text"})
    assert modes == [stat.S_IMODE((tmp_path / "report").stat().st_mode)]
    assert os.listdir(tmp_path / "report") == ["index.html"]


@pytest.mark.parametrize(
    ("platform", "machine", "expected_version"),
    [("darwin", "x86_64", "0.62.1"), ("darwin", "arm64", "0.65.1"), ("linux", "x86_64", "0.65.1")],
)
def test_numba_requirement_admits_a_release_with_wheels(platform, machine, expected_version):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = [each for each in map(Requirement, project["dependencies"]) if each.name == "numba"]
    environment = {"sys_platform": platform, "platform_machine": machine}
    [requirement] = [each for each in requirements if each.marker.evaluate(environment)]
    assert list(requirement.specifier.filter(["0.62.1", "0.65.1"])) == [expected_version]
