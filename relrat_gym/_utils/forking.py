"""Guards against the thread pools that a forked process inherits without their threads.

Work that is submitted to such a pool never completes. torch can bypass its pool; polars cannot.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

POLARS_THREAD_NAME = re.compile(r"polars-\d+")

_pools_before_fork: set[str] = set()
_inherited_pools: set[str] = set()


def check_polars_after_fork() -> None:
    """Raise `RuntimeError` if this process was forked after polars had started its thread pool."""
    if "polars" in _inherited_pools:
        raise RuntimeError(
            "this process was forked after its parent had used polars (relrat's fit does), so polars would "
            "deadlock here; start worker processes with the 'spawn' method, as in "
            "multiprocessing.get_context('spawn').Pool()"
        )


@contextmanager
def limit_torch_threads_after_fork() -> Iterator[None]:
    """Run the block on one torch thread if this process was forked after torch was imported."""
    if "torch" not in _inherited_pools:
        yield
        return
    torch = sys.modules["torch"]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def _has_polars_threads() -> bool:
    """Return whether polars' pool is running. Without `/proc` (macOS), assume so once polars is imported."""
    if "polars" not in sys.modules:
        return False
    task_directory = Path("/proc/self/task")
    if not task_directory.is_dir():
        return True
    for thread_directory in task_directory.iterdir():
        with suppress(OSError):  # the thread has exited
            if POLARS_THREAD_NAME.match((thread_directory / "comm").read_text(errors="replace")):
                return True
    return False


def _record_thread_pools() -> None:
    """In the parent, before a fork: record the libraries whose pools may be running."""
    if _has_polars_threads():
        _pools_before_fork.add("polars")
    if sys.modules.get("torch") is not None:
        _pools_before_fork.add("torch")


def register_fork_hooks() -> None:
    """Track the pools that forked children inherit. The hooks change no state outside this module."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_record_thread_pools, after_in_child=lambda: _inherited_pools.update(_pools_before_fork)
        )
