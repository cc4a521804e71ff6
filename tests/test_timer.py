import subprocess
import sys

import pytest

from tests.benchmarks import timer


@pytest.fixture
def clock(monkeypatch):
    """A list of the time's steps. Only what is appended to it, and sleeping, moves the clock."""
    steps = []
    monkeypatch.setattr(timer.time, "perf_counter", lambda: sum(steps))
    monkeypatch.setattr(timer.time, "sleep", steps.append)
    return steps


def test_each_contestant_has_a_pause_that_is_not_timed_and_its_fastest_call_counts(clock):
    lengths = iter([2, 1, 1.5])
    seconds = timer.race({"ours": lambda: clock.append(next(lengths)), "slow": lambda: clock.append(8)})
    assert seconds == {"ours": 1, "slow": 8}
    assert clock == [timer.PAUSE, 2, 1, 1.5, timer.PAUSE, 8]


def test_a_program_that_fails_is_not_timed(monkeypatch):
    monkeypatch.setattr(timer, "PAUSE", 0)
    with pytest.raises(subprocess.CalledProcessError, match="status 3"):
        timer.timed_command([sys.executable, "-c", "raise SystemExit(3)"])
