"""A subject in any language: a persistent subprocess that exchanges one line of JSON per request and reply.

Python writes the shortest decimal that round-trips to the same float64. The handshake verifies that the program's JSON
reader and writer round-trip too, so that serialisation error is not mistaken for numerical error.
"""

import json
import shlex
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from validation.processes import OutputTail
from validation.strict_json import to_json_value
from validation.subjects.base import Subject
from validation.subjects.capabilities import CAPABILITIES
from validation.timeout import SubprocessExitedError

COMMAND_PREFIX = "$ "  # A subject's source with this prefix is a command line.
ECHO_VALUES = [0.1 + 0.2, -1 / 3, 2.0**53 + 2, 1.2345678901234567e-200, 9.876543210987654e200]
MAX_REPLY_BYTES = 200_000_000


def start_program_subject(command: str) -> Subject:
    """Start `command` and query its capabilities. Raise ValueError, with the cause, on any failure."""
    program = SubjectProcess(command)
    try:
        names = program.start()
        functions: dict[str, Any] = {name: partial(program.call, name) for name in names}
        return Subject(name=command, source=COMMAND_PREFIX + command, **functions)
    except SubprocessExitedError as exit_error:
        raise ValueError(f"{command} did not complete the handshake: {exit_error.args[1]}") from None
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{command} is not a subject: {error}") from error


def split_command(command: str) -> list[str]:
    """Split `command` into arguments. On Windows, backslashes and apostrophes are literal, as they occur in paths."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape, lexer.quotes = "", '"'
    return list(lexer)


class SubjectProcess:
    """The subprocess for `command`, which is run without a shell and restarted after it exits."""

    def __init__(self, command: str) -> None:
        self.command = command
        self._process: subprocess.Popen[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SubjectProcess, (self.command,)

    def start(self) -> list[str]:
        """Start the process, perform the handshake and return the names of its functions."""
        if not (arguments := split_command(self.command)):
            raise ValueError("the command is empty")
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=pipe)
        assert process.stderr
        self._output_tail = OutputTail(process.stderr)
        self._kill = weakref.finalize(self, _kill_process, process)
        handshake = self._send_request({"function": "hello", "echo": ECHO_VALUES})
        if not isinstance(handshake, dict) or not handshake.get("functions"):
            raise ValueError(f'its result for "hello" must hold "functions" and "echo", not {handshake!r:.80}')
        if handshake.get("echo") != ECHO_VALUES:
            raise ValueError(
                f"it must echo {ECHO_VALUES} exactly, with 17 digits, and gave {handshake.get('echo')!r:.150}"
            )
        return np.atleast_1d(handshake["functions"]).tolist()

    def call(self, function: str, *args: Any, **options: Any) -> Any:
        if self._process is None:
            self.start()
        arguments = dict(zip(CAPABILITIES[function].arguments, args, strict=True))
        return _decode_result(self._send_request({"function": function, **arguments, **options}))

    def _send_request(self, request: dict[str, Any]) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout  # noqa: PT018
        # Writing to a dead child raises EPIPE, or EINVAL on Windows. Its exit status then gives the cause.
        with suppress(OSError):
            process.stdin.write(json.dumps(to_json_value(request)).encode() + b"\n")
            process.stdin.flush()
        line = process.stdout.readline(MAX_REPLY_BYTES)
        try:
            reply = json.loads(line, parse_int=float)
        except (ValueError, RecursionError):
            reply = None
        match reply:
            case {"error": str(message)}:
                raise RuntimeError(message)
            case {"not_implemented": reason} if reason:
                raise NotImplementedError(reason)
            case {"result": result}:
                return result
        # After an invalid line, replies can no longer be matched with requests.
        self._process = None
        if line:
            self._kill()
            text = line[:80].decode(errors="replace").strip()
            raise SubprocessExitedError(
                request["function"], f"the program wrote {text!r}, which is not a JSON reply; log to stderr"
            )
        status = process.wait()
        self._kill()
        raise SubprocessExitedError(request["function"], f"the program ended {self._output_tail.describe_exit(status)}")


def _kill_process(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def _decode_result(result: Any) -> Any:
    """Convert `result` to float64 arrays, parsing "inf", "-inf" and "nan", and reading null as NaN."""
    if isinstance(result, dict):
        return {field: _decode_result(value) for field, value in result.items()}
    return np.array(result, dtype=float)[()]
