"""Progress reporting on standard error: a bar on a terminal, and optionally log lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

ProgressCallback = Callable[[str, float], None]
"""Called with the name of the current stage and the fraction complete."""

LOG_INTERVAL_COUNT = 5


def ignore_progress(stage: str, fraction_complete: float) -> None:
    """Discard a progress update."""


@contextmanager
def show_progress(show: bool = True, *, delay: float = 0.0, lines: bool = False) -> Iterator[ProgressCallback]:
    """Yield a callback that updates a progress bar. The bar appears at the first update after `delay` seconds.

    If `lines` is true and standard error is not a terminal, print a few log lines instead.
    """
    with ExitStack() as stack:
        if show and sys.stderr.isatty():
            yield _create_bar_callback(stack, time.monotonic() + delay)
        else:
            yield _create_log_callback() if show and lines else ignore_progress


def _create_bar_callback(stack: ExitStack, display_time: float) -> ProgressCallback:
    bar = None

    def update(stage: str, fraction_complete: float) -> None:
        nonlocal bar
        if bar is None and time.monotonic() >= display_time:
            from rich import console, progress  # Work that finishes within the delay skips this import.

            columns = progress.BarColumn(30), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
            label = progress.TextColumn("{task.description}", markup=False)
            terminal = console.Console(stderr=True)
            bar = stack.enter_context(progress.Progress(*columns, label, console=terminal, transient=True))
            bar.add_task(stage, total=1)
        if bar is not None:
            bar.update(bar.task_ids[0], description=stage, completed=fraction_complete)

    return update


def _create_log_callback() -> ProgressCallback:
    last_interval = -1

    def update(stage: str, fraction_complete: float) -> None:
        nonlocal last_interval
        if int(fraction_complete * LOG_INTERVAL_COUNT) > last_interval:
            last_interval = int(fraction_complete * LOG_INTERVAL_COUNT)
            print(f"{fraction_complete:4.0%} done, {stage}", file=sys.stderr, flush=True)

    return update
