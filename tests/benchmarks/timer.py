"""The one timer of the benchmarks. A script in this folder takes it with `from timer import ...`."""

import math
import os
import subprocess
import time
from typing import NamedTuple

PAUSE = 0.5  # Seconds. OpenBLAS's and OpenMP's idle threads spin for up to 0.2 s, and would slow the next contestant.


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    result: object


def timed(run, *, repeats=3, least=0.3, most=5.0):
    """Pause, then call `run` again and again, and give the timing of its fastest call.

    It is called `repeats` times, more until `least` seconds are spent, and no more once `most` seconds are.
    CPU time counts every thread, and the child processes that were waited for.
    """
    time.sleep(PAUSE)
    best, calls, spent = Timing(math.inf, math.inf, None), 0, 0.0
    while spent < least or (calls < repeats and spent < most):
        cpu_start, start = _cpu_seconds(), time.perf_counter()
        result = run()
        seconds = time.perf_counter() - start
        if seconds < best.seconds:
            best = Timing(seconds, _cpu_seconds() - cpu_start, result)
        calls += 1
        spent += seconds
    return best


def once(run):
    """Pause, then time one call, for work that is long or that would warm a cache."""
    return timed(run, repeats=1, least=0)


def race(contestants, **options):
    """Time each of a mapping of names to functions in turn, and give each name's seconds."""
    return {name: timed(run, **options).seconds for name, run in contestants.items()}


def timed_command(words, **options):
    """Time a program, start-up included. The result is its peak memory in MB, on Linux."""

    def run():
        with subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), words)
        return usage.ru_maxrss / 1024

    return timed(run, **options)


def milliseconds(seconds):
    """A time as a table shows it: in milliseconds, to three figures."""
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cpu_seconds():
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
