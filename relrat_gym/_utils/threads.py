"""A thread pool for NumPy and numba work that releases the global interpreter lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

# More threads would mostly wait for the global interpreter lock.
MAX_THREADS = 4

Result = TypeVar("Result")


def parallel_map(function: Callable[..., Result], items: Sequence, *other_items: Sequence) -> list[Result]:
    """Return `list(map(function, items, *other_items))`, computed in threads if there are several `items`."""
    map_function = _get_thread_pool(os.getpid()).map if len(items) > 1 else map
    return list(map_function(function, items, *other_items))


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of the process `process_id`. A forked process does not inherit its parent's threads."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))
