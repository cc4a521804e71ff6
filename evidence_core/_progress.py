"""A line on a terminal's standard error that counts the evaluations of a long computation."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_DELAY = 3.0  # seconds before the line first appears
_INTERVAL = 0.5  # seconds between updates
_CLEAR_LINE = "\r" + " " * 78 + "\r"


@dataclass
class _Task:
    description: str
    start_time: float
    next_update_time: float
    evaluation_count: int = 0
    is_displayed: bool = False


_current_task: ContextVar[_Task | None] = ContextVar("current_task", default=None)


@contextmanager
def track_progress(description: str) -> Iterator[None]:
    """Display the evaluations that `report_progress` counts within this block, and erase the line at its end."""
    now = time.monotonic()
    task = _Task(description, now, now + _DELAY)
    token = _current_task.set(task)
    try:
        yield
    finally:
        _current_task.reset(token)
        if task.is_displayed:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)


def report_progress(evaluation_count: int) -> None:
    """Count `evaluation_count` further evaluations of log Z."""
    task = _current_task.get()
    if task is None:
        return
    task.evaluation_count += evaluation_count
    now = time.monotonic()
    if now >= task.next_update_time and sys.stderr is not None and sys.stderr.isatty():
        task.next_update_time, task.is_displayed = now + _INTERVAL, True
        line = f"{task.description}: {task.evaluation_count:,} evaluations in {now - task.start_time:.0f} s"
        print(f"\r{line}", end="", file=sys.stderr, flush=True)
