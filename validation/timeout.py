"""The per-call timeout of a subject's functions.

A worker writes the name and deadline of the current call to a memory-mapped file, which its supervisor polls. The
timeout therefore applies even if the subject blocks in compiled code, replaces signal handlers or stops its own
process. Calls outside a worker have no timeout.
"""

import mmap
import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

LOADING = "loading"
LOADING_EXTRA_SECONDS = 30.0  # Added to the timeout while loading, since a large library is slow to import.


class CapabilityDisabledError(BaseException):
    """The function has timed out or crashed too often. As a BaseException, this aborts the whole check."""


class SubprocessExitedError(BaseException):
    """The subject's external program has exited. As a BaseException, this aborts the whole check."""


class SharedCallState:
    """The shared file. It stores the deadline (0 between calls), a has-returned flag and the function's name."""

    SIZE = 128

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._buffer = mmap.mmap(file.fileno(), self.SIZE)
        self._deadline = memoryview(self._buffer)[:8].cast("d")

    def start_call(self, function: str, has_returned: bool, timeout: float) -> None:
        self._buffer[8:] = (bytes([has_returned]) + function.encode()).ljust(self.SIZE - 8)[: self.SIZE - 8]
        self._deadline[0] = time.monotonic() + timeout

    def finish_call(self) -> None:
        self._deadline[0] = 0.0

    @property
    def is_overdue(self) -> bool:
        return 0 < self._deadline[0] < time.monotonic()

    @property
    def function(self) -> str:
        """The name of the running function, or "" between calls."""
        return self._buffer[9:].decode(errors="replace").strip() if self._deadline[0] else ""

    @property
    def has_returned(self) -> bool:
        return bool(self._buffer[8])


class CallTimeoutMonitor:
    """The timeout state of one process. It is disabled for injected faults and the control, which are not timed."""

    def __init__(self) -> None:
        self.call_state: SharedCallState | None = None
        self.timeout = 0.0
        self.disabled_functions: Collection[str] = ()
        self.returned_functions: set[str] = set()
        self._is_enabled = False

    @contextmanager
    def enable(self) -> Iterator[None]:
        """Apply the timeout to the calls made in this block."""
        self._is_enabled = True
        try:
            yield
        finally:
            self._is_enabled = False

    @contextmanager
    def time_call(self, function: str) -> Iterator[None]:
        """Publish the deadline of one call of `function`. Nested calls count towards the same deadline."""
        if self.call_state is None or not self._is_enabled:
            yield
            return
        if function in self.disabled_functions:
            raise CapabilityDisabledError(function)
        process_id = os.getpid()
        self._is_enabled = False
        self.call_state.start_call(
            function, function in self.returned_functions, self.timeout + LOADING_EXTRA_SECONDS * (function == LOADING)
        )
        try:
            yield
        finally:
            if os.getpid() != process_id:  # The subject forked, and the child returned too.
                os._exit(0)
            self.call_state.finish_call()
            self._is_enabled = True
        self.returned_functions.add(function)


TIMEOUT_MONITOR = CallTimeoutMonitor()
