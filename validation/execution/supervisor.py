"""The supervisor process of one worker.

It forwards requests from the parent process; the worker replies directly. When the worker exits, a call exceeds its
deadline, or the parent's pipe closes for any reason (including SIGKILL), the supervisor terminates the worker's process
tree, removes its temporary directory and reports the cause.
"""

import ctypes
import os
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread
from typing import IO

import psutil

from validation.processes import OutputTail
from validation.records import Cause
from validation.timeout import SharedCallState

# The environment variable that names the shared file, and so identifies a worker.
CALL_STATE_VARIABLE = "EVIDENCE_WORKER"
POLL_INTERVAL_SECONDS = 0.05
# The wait after SIGTERM, in which resource trackers free semaphores and shared memory.
TERMINATION_TIMEOUT_SECONDS = 2.0
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


@dataclass(frozen=True)
class TaskCrash:
    """The result of a task that did not complete. `function` names the subject's function, if one was running."""

    reason: str
    cause: Cause = Cause.CRASH
    function: str = ""
    has_returned: bool = False  # Whether that function had ever returned in this worker.
    is_fatal: bool = False  # Whether the worker has exited.


def run_supervisor() -> None:
    """Supervise one worker. `sys.argv` gives the temporary directory to create, then the worker's command line."""
    stop_event = Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGTERM)):
        signal.signal(signal_number, lambda *_: stop_event.set())
    if sys.platform == "linux":
        # Adopt orphaned descendants, so that daemonised processes can be terminated too.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    temporary_directory = Path(sys.argv[1])
    try:
        temporary_directory.mkdir(0o700)
        crash = _supervise_worker(sys.argv[2:], temporary_directory, stop_event)
    except OSError as error:
        crash = TaskCrash(
            f"its worker could not be started in {temporary_directory.parent}: {error.strerror}", is_fatal=True
        )
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
    with suppress(OSError):
        os.write(1, pickle.dumps(crash))


def set_parent_death_signal() -> None:
    """Have Linux kill the calling worker if its supervisor dies, so that it never runs without a timeout."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _supervise_worker(command: list[str], temporary_directory: Path, stop_event: Event) -> TaskCrash:
    path = temporary_directory / "call-state"
    path.write_bytes(bytes(SharedCallState.SIZE))
    call_state = SharedCallState(path)
    temporary_variables = dict.fromkeys(
        ("TMPDIR", "TEMP", "TMP", "HYPOTHESIS_STORAGE_DIRECTORY"), str(temporary_directory)
    )
    worker = subprocess.Popen(
        command,
        bufsize=0,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | temporary_variables | {CALL_STATE_VARIABLE: str(path)},
        start_new_session=True,
    )
    assert worker.stdin and worker.stderr  # noqa: PT018
    output_tail = OutputTail(worker.stderr)
    Thread(target=_forward_requests, args=(worker.stdin, stop_event), daemon=True).start()
    is_overdue = False
    try:
        while worker.poll() is None and not is_overdue and not stop_event.wait(POLL_INTERVAL_SECONDS):
            is_overdue = call_state.is_overdue
    finally:
        _terminate_process_tree(worker)
    if is_overdue:
        return TaskCrash("", Cause.TIMEOUT, call_state.function, call_state.has_returned, is_fatal=True)
    reason = f"its worker died {output_tail.describe_exit(worker.returncode)}"
    return TaskCrash(reason, Cause.DEATH, call_state.function, call_state.has_returned, is_fatal=True)


def _forward_requests(requests: IO[bytes], stop_event: Event) -> None:
    with suppress(OSError):
        while data := os.read(0, 4096):  # One write to a pipe accepts this many bytes.
            requests.write(data)
    stop_event.set()


def _terminate_process_tree(worker: "subprocess.Popen[bytes]") -> None:
    supervisor = psutil.Process()
    descendants = [process for process in supervisor.children(recursive=True) if process.pid != worker.pid]
    worker.kill()
    worker.wait()
    # A descendant may spawn another during termination, so list them again in each round.
    for send_signal in (psutil.Process.terminate, *[psutil.Process.kill] * 5):
        descendants = list({*descendants, *supervisor.children(recursive=True)})
        for process in descendants:
            with suppress(psutil.Error):
                send_signal(process)
        descendants = psutil.wait_procs(descendants, timeout=TERMINATION_TIMEOUT_SECONDS)[1]
    if sys.platform not in ("linux", "win32"):  # Orphans are not adopted there, but keep their process group.
        with suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
