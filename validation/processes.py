"""Describe how a child process exited."""

import os
import signal
from collections import deque
from functools import partial
from threading import Thread
from typing import IO


class OutputTail:
    """Drain a child's `stream` in a thread, so that the child never blocks, and retain only the last output."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._chunks: deque[bytes] = deque(maxlen=300)
        self._reader = Thread(target=self._read_stream, args=[stream], daemon=True)
        self._reader.start()

    def describe_exit(self, status: int) -> str:
        """Describe the exit `status` and quote the last two lines of output."""
        self._reader.join(timeout=1)
        description = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        hint = ", as when memory runs out" if status < 0 and -status == signal.SIGKILL else ""
        last_lines = " ".join(b"".join(list(self._chunks))[-300:].decode(errors="replace").strip().splitlines()[-2:])
        return f"({description}{hint})" + (f"; its last output was: {last_lines}" if last_lines else "")

    def _read_stream(self, stream: IO[bytes]) -> None:
        with stream:
            for chunk in iter(partial(os.read, stream.fileno(), 4096), b""):
                self._chunks.append(chunk)
