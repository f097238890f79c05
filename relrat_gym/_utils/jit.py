"""Decorators that compile hot loops with numba and cache the machine code on disk."""

import inspect
import logging
import zlib
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import is_jitted


def jit_compile(function: Callable, **options: Any) -> Any:
    """Return a numba dispatcher that compiles `function` in nopython mode on its first call.

    The cache is in `__pycache__` or, for a read-only installation, in the user's cache directory.

    Args:
        function: The kernel. It must import constants by name: `module.CONSTANT` is not in the cache key.
        **options: Keyword arguments of `numba.njit`.
    """
    # numba invalidates a cache entry only when the function's own file changes. The entry's file name
    # contains `__qualname__`, so a checksum there extends the cache key.
    function.__qualname__ += f"_{_compute_dependency_checksum(function):x}"
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither cache directory is writable
        dispatcher = numba.njit(**options)(function)
    if is_jitted(dispatcher):  # false under NUMBA_DISABLE_JIT
        dispatcher.compile = _CompileListener(dispatcher).compile_signature  # type: ignore[method-assign,assignment]
    return dispatcher


def jit_vectorize(function: Callable) -> Any:
    """Apply `jit_compile` to `function`, without the GIL and with the reassociation that SIMD requires."""
    return jit_compile(function, nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})


def jit_inline(function: Callable) -> Any:
    """Apply `jit_compile` to `function`, and inline it into each compiled caller."""
    return jit_compile(function, inline="always")


def _compute_dependency_checksum(function: Callable) -> int:
    """Return a CRC-32 of the globals of `function` that numba freezes and that other files can change.

    Those are imported functions, imported enum and named tuple classes, and upper-case constants.
    """
    checksum = 0
    for name, value in function.__globals__.items():
        if is_jitted(value) or _is_project_function(value, function):
            imported_function = value.py_func if is_jitted(value) else value
            if imported_function.__module__ != function.__module__:
                checksum = zlib.crc32(_serialize_function(imported_function), checksum)
        elif isinstance(value, type):
            if value.__module__ != function.__module__:
                checksum = zlib.crc32(_serialize_class(value), checksum)
        elif name.isupper():
            checksum = zlib.crc32(_serialize_constant(value), checksum)
    return checksum


def _is_project_function(value: object, kernel: Callable) -> bool:
    """Return whether `value` is a Python function of this package or that of `kernel`.

    A kernel can call such a function if it has numba's `register_jitable` decorator.
    """
    package_names = {__name__.partition(".")[0], kernel.__module__.partition(".")[0]}
    return isinstance(value, FunctionType) and str(value.__module__).partition(".")[0] in package_names


@cache
def _serialize_function(function: Callable) -> bytes:
    """Return checksums of the file that defines `function` and, transitively, of its dependencies."""
    function = inspect.unwrap(function)
    source = Path(function.__code__.co_filename).read_bytes()
    return f"{zlib.crc32(source):x} {_compute_dependency_checksum(function):x}".encode()


def _serialize_class(class_: type) -> bytes:
    """Return the members or fields of `class_` as bytes; empty unless it is an enum or a named tuple."""
    if issubclass(class_, Enum):
        return b"".join(member.name.encode() + _serialize_constant(member) for member in class_)
    if hasattr(class_, "_field_defaults") and hasattr(class_, "_fields"):
        return " ".join(class_._fields).encode() + _serialize_constant(tuple(class_._field_defaults.values()))
    return b""


def _serialize_constant(value: object) -> bytes:
    """Return `value` as bytes that are equal in every process; empty for a type that numba cannot freeze."""
    if isinstance(value, Enum):
        return _serialize_constant(value.value)
    if isinstance(value, tuple):
        return b",".join(map(_serialize_constant, value))
    if isinstance(value, int | float | str | np.generic):
        return repr(value).encode()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape}".encode() + value.tobytes()
    return b""


class _CompileListener(event.Listener):
    """Logs a notice the first time in this process that one of our kernels misses numba's cache.

    numba's listeners are process-wide, so this one is installed only while `dispatcher` loads or compiles.

    Args:
        dispatcher: The numba dispatcher whose `compile` method this listener wraps.
    """

    was_logged = False

    def __init__(self, dispatcher: Any) -> None:
        self.dispatcher = dispatcher
        self.original_compile = dispatcher.compile

    def compile_signature(self, signature: Any) -> Any:
        """Call the dispatcher's `compile(signature)` with this listener installed."""
        with event.install_listener("numba:compile", self):
            return self.original_compile(signature)

    def on_start(self, compile_event: event.Event) -> None:
        """Log the notice if `compile_event` belongs to `dispatcher` and none has been logged."""
        if compile_event.data["dispatcher"] is self.dispatcher and not _CompileListener.was_logged:
            _CompileListener.was_logged = True
            logging.getLogger("relrat").warning("Compiling relrat's inner loops; later runs skip this.")

    def on_end(self, compile_event: event.Event) -> None:
        """Ignore `compile_event`. The base class requires this method."""
