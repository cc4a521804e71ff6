"""A pool of worker processes, each of which may hang or crash without affecting the others.

`multiprocessing` and loky are unsuitable: in both, one worker's crash fails or loses other workers' tasks, a single
task cannot be cancelled, a worker that forks and exits is awaited while its child lives, and workers outlive a killed
parent. Here each worker has a supervisor process, and only workers load the subject.
"""

import os
import pickle
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any, Self

import cloudpickle

from validation.checks.engine.check import describe_exception
from validation.execution.supervisor import CALL_STATE_VARIABLE, TaskCrash, set_parent_death_signal
from validation.library_warnings import ignore_blas_warning
from validation.records import Cause
from validation.timeout import LOADING, LOADING_EXTRA_SECONDS, TIMEOUT_MONITOR, SharedCallState, SubprocessExitedError

# Each hang costs one timeout and each crash a restart, so a function is disabled after it has aborted MAX_CRASHES
# checks, or MAX_CRASHES_WITHOUT_RETURN checks without ever returning.
MAX_CRASHES = 10
MAX_CRASHES_WITHOUT_RETURN = 2

# BLAS summation order depends on the thread count, and set iteration order on the hash seed.
WORKER_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "agg",
    "VECLIB_MAXIMUM_THREADS": "1",
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA")},
}
# Both packages are imported from the caller's copy before the caller's path can shadow them.
IMPORT_ROOT = str(Path(__file__).resolve().parents[2])
PYTHON_COMMAND = [sys.executable, "-P", "-c"]
SUPERVISOR_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); from validation.execution.supervisor "
    "import run_supervisor; run_supervisor()"
)
WORKER_SCRIPT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import evidence_core; "
    "from validation.execution.worker_pool import serve_requests; "
    "sys.path[:] = sys.argv[2:]; del sys.argv[1:]; serve_requests()"
)


class WorkerPool:
    """Workers that each call `setup()` once and pass its result to every task. Exiting the context stops them."""

    def __init__(self, setup: Callable[[], Any], worker_count: int, timeout: float) -> None:
        if CALL_STATE_VARIABLE in os.environ:
            raise RuntimeError(
                'the subject\'s module starts a run when imported; put that under `if __name__ == "__main__"`'
            )
        try:
            message = cloudpickle.dumps((setup, timeout))
        except (TypeError, ValueError, RuntimeError, pickle.PicklingError) as error:
            raise ValueError(f'cannot send the subject to a worker ({error}); name it as "module:name"') from error
        self._workers = [Worker(message, timeout) for _ in range(worker_count)]
        self._threads = ThreadPoolExecutor(worker_count)
        self._crashes: list[TaskCrash] = []
        self._idle_workers: SimpleQueue[Worker] = SimpleQueue()
        for worker in self._workers:
            self._idle_workers.put(worker)

    def submit(self, task: Callable[..., Any], *args: Any) -> Future[Any]:
        """Schedule `task(state, *args)` on a worker, in submission order. The result may be a TaskCrash."""
        return self._threads.submit(self._run_on_idle_worker, task, args)

    def call(self, task: Callable[..., Any], *args: Any) -> Any:
        """Run `task` and return its result. Raise ValueError if it crashes."""
        result = self.submit(task, *args).result()
        if isinstance(result, TaskCrash):
            raise ValueError(f"the run was aborted: {result.reason}")
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.shut_down()
        self._threads.shutdown()
        for worker in self._workers:
            worker.wait()

    def _run_on_idle_worker(self, task: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        worker = self._idle_workers.get()
        try:
            result = worker.run_task(pickle.dumps((task, args, self._list_disabled_functions())))
            if isinstance(result, TaskCrash) and result.function:
                self._crashes.append(result)
            return result
        finally:
            self._idle_workers.put(worker)

    def _list_disabled_functions(self) -> set[str]:
        crashed_functions = [crash.function for crash in self._crashes]
        never_returned = [crash.function for crash in self._crashes if not crash.has_returned]
        return {
            function
            for function in crashed_functions
            if crashed_functions.count(function) >= MAX_CRASHES
            or never_returned.count(function) >= MAX_CRASHES_WITHOUT_RETURN
        }


class Worker:
    """One supervised process, started on first use and restarted after each crash."""

    def __init__(self, setup: bytes, timeout: float) -> None:
        self._setup = setup
        self._timeout = timeout
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._temporary_directory = ""
        self._is_shut_down = False
        self._start_lock = Lock()

    def run_task(self, message: bytes) -> Any:
        if self._supervisor is None or self._supervisor.poll() is not None:
            self._start()
        result = self._send_request(message)
        if isinstance(result, TaskCrash) and result.cause == Cause.TIMEOUT:
            return replace(result, reason=f"it did not return within {self._timeout:g} s, the limit of --timeout")
        return result

    def shut_down(self) -> None:
        with self._start_lock:
            self._is_shut_down = True
        self._close_requests()

    def wait(self) -> None:
        """Wait for the supervisor to clean up and exit."""
        self._close_requests()
        if self._supervisor:
            with self._supervisor:
                self._supervisor = None
            shutil.rmtree(self._temporary_directory, ignore_errors=True)  # The supervisor may have been killed.

    def _close_requests(self) -> None:
        if (supervisor := self._supervisor) and supervisor.stdin:
            with suppress(OSError):
                supervisor.stdin.close()

    def _start(self) -> None:
        self.wait()
        with self._start_lock:
            if self._is_shut_down:
                raise RuntimeError("the run was stopped")
            self._temporary_directory = os.path.join(tempfile.gettempdir(), f"evidence-{secrets.token_hex(6)}")
            # A new session shields the supervisor from signals sent to the parent's process group.
            self._supervisor = subprocess.Popen(
                [
                    *PYTHON_COMMAND,
                    SUPERVISOR_SCRIPT,
                    IMPORT_ROOT,
                    self._temporary_directory,
                    *PYTHON_COMMAND,
                    WORKER_SCRIPT,
                    IMPORT_ROOT,
                    *map(str, sys.path),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | WORKER_ENVIRONMENT,
                start_new_session=True,
            )
        if load_error := self._send_request(self._setup):
            self.wait()
            raise ValueError(
                self._describe_load_failure(load_error) if isinstance(load_error, TaskCrash) else load_error
            )

    def _describe_load_failure(self, crash: TaskCrash) -> str:
        if crash.cause == Cause.TIMEOUT:
            return f"the subject did not load within {self._timeout + LOADING_EXTRA_SECONDS:g} s; increase --timeout"
        return f"cannot load the subject{'' if crash.function == LOADING else ' and its checks'}: {crash.reason}"

    def _send_request(self, message: bytes) -> Any:
        supervisor = self._supervisor
        assert supervisor and supervisor.stdin and supervisor.stdout  # noqa: PT018
        with suppress(OSError, ValueError):  # If the worker has exited, the supervisor's reply gives the cause.
            pickle.dump(message, supervisor.stdin)
            supervisor.stdin.flush()
        try:
            reply = pickle.load(supervisor.stdout)
        except (EOFError, ValueError, pickle.UnpicklingError):
            reply = TaskCrash("its worker died", Cause.DEATH, is_fatal=True)
        if isinstance(reply, TaskCrash) and reply.is_fatal:
            self.wait()
        return reply


def serve_requests() -> None:
    """Run the worker's main loop: one setup message, then tasks, until the supervisor terminates it."""
    # The pipes move off the standard streams, so that a subject which prints or reads cannot corrupt them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    set_parent_death_signal()
    ignore_blas_warning()
    TIMEOUT_MONITOR.call_state = SharedCallState(Path(os.environ[CALL_STATE_VARIABLE]))
    state = None
    while requests.peek(1):
        message = pickle.load(requests)
        try:
            if state is None:
                setup, TIMEOUT_MONITOR.timeout = pickle.loads(message)
                state, reply = setup(), pickle.dumps(None)
            else:
                task, args, TIMEOUT_MONITOR.disabled_functions = pickle.loads(message)
                reply = pickle.dumps(task(state, *args))
        except SubprocessExitedError as exit_error:
            function, reason = exit_error.args
            reply = pickle.dumps(
                TaskCrash(reason, Cause.DEATH, function, function in TIMEOUT_MONITOR.returned_functions)
            )
        except BaseException as error:
            # Its message is already written for the user.
            is_user_error = state is None and isinstance(error, ValueError)
            reply = pickle.dumps(
                str(error) if is_user_error else TaskCrash(describe_exception(error), Cause.from_exception(error))
            )
        replies.write(reply)
        replies.flush()
