"""Refit a study's model in a low-priority process, so that no request waits for a fit."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from relrat_gym._utils.processes import exit_with_parent
from relrat_gym.collect.store import Store
from relrat_gym.collect.tasks.base import Task

# After a refit, the worker sleeps for as long as the refit took, within these bounds in seconds.
MIN_REFIT_DELAY = 0.05
MAX_REFIT_DELAY = 2.0
STOP_POLL_INTERVAL = 0.2  # seconds
WORKER_NICENESS = 5


class RefitWorker:
    """Refits `task` to the answers in `store` after they change, until `close` is called.

    Attributes:
        error_message: Why the last refit failed, or "" if it succeeded.
    """

    def __init__(self, store: Store, task: Task) -> None:
        self.error_message = ""
        self._store = store
        self._task = task
        self._data_version = 1  # a resumed study already has answers to fit
        self._fitted_version = 0
        self._stop_event = threading.Event()
        self._executor = _create_executor()
        self._thread = threading.Thread(target=self._run_refit_loop, daemon=True)
        self._thread.start()

    @property
    def is_refit_pending(self) -> bool:
        """Whether the study has changed since the start of the last completed refit."""
        return self._data_version > self._fitted_version

    def request_refit(self) -> None:
        """Record that the study has changed. Requests made during a refit are served by the next one."""
        self._data_version += 1

    def submit_job(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Run `function(*arguments)` in the worker process, and return the future of its result."""
        try:
            return self._executor.submit(function, *arguments)
        except BrokenProcessPool:  # the process was killed, for example by the out-of-memory killer
            self._executor = _create_executor()
            return self._executor.submit(function, *arguments)

    def close(self) -> None:
        """Stop the thread that schedules refits, and kill the worker process."""
        self._stop_event.set()
        self._thread.join()  # first, so that no job is being submitted during the shutdown
        self._executor.shutdown(kill_workers=True)

    def _run_refit_loop(self) -> None:
        """Poll for changes and refit, until `close` is called."""
        delay = MIN_REFIT_DELAY
        while not self._stop_event.wait(delay):
            start_time = time.monotonic()
            data_version = self._data_version
            if data_version > self._fitted_version:
                self._refit_task()
                self._fitted_version = data_version
            delay = min(max(time.monotonic() - start_time, MIN_REFIT_DELAY), MAX_REFIT_DELAY)

    def _refit_task(self) -> None:
        """Run one refit and apply its result to the task. On failure, set `error_message`."""
        try:
            refit_job = self._store.run_job(lambda _: self._task.prepare_refit(self._store.path))
            result = self._wait_for_result(self.submit_job(refit_job))
            self._store.run_job(self._task.apply_refit, result)
            self.error_message = ""
        except Exception as error:  # the study continues with the previous result
            self.error_message = f"The last refit failed: {error}"
            if not self._stop_event.is_set():
                logging.getLogger("relrat").warning(self.error_message)

    def _wait_for_result(self, future: Future) -> Any:
        """Return the result of `future`. Raise `TimeoutError` if `close` is called before it is done."""
        while not (self._stop_event.is_set() or future.done()):
            wait([future], STOP_POLL_INTERVAL)
        return future.result(timeout=0)


def _create_executor() -> ProcessPoolExecutor:
    """Return an executor with one single-threaded worker process."""
    return ProcessPoolExecutor(
        1, initializer=_initialize_worker, initargs=(os.getpid(),), env={"OMP_NUM_THREADS": "1"}
    )


def _initialize_worker(parent_pid: int) -> None:
    """Lower this process's priority, and make it exit when the process `parent_pid` does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl-C
    exit_with_parent(parent_pid, niceness=WORKER_NICENESS)
