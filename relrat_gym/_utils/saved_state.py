"""Validated reading of the header and arrays of a saved file.

Saved keys are string literals. A writer returns a literal dict, and its reader asks a `SavedState` for the
same keys, so that no Python name is part of a file format.
"""

import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import EllipsisType, UnionType
from typing import Any, get_args, get_origin

import numpy as np

Shape = tuple[int | EllipsisType | None, ...]  # None matches any length, and a last ... any further axes
# Sets of `numpy.dtype.kind` codes.
BOOLEAN = "b"
INTEGER = "iu"
NUMERIC = "biuf"
TEXT = "U"


class CorruptStateError(ValueError):
    """A saved file is unreadable, or one of its entries is missing or has the wrong type, shape or range."""


class SavedState(dict[str, Any]):
    """Saved entries by key. Reading one that is missing or malformed raises `CorruptStateError`.

    Args:
        entries: A JSON object, or arrays by name.
        prefix: The prefix of each key in error messages, such as "model.".
    """

    def __init__(self, entries: Mapping[str, Any], prefix: str = "") -> None:
        super().__init__(entries)
        self.prefix = prefix

    def __missing__(self, key: str) -> Any:
        """Raise `CorruptStateError` for the absent `key`, in place of `KeyError`."""
        raise CorruptStateError(f"{self.prefix + key!r} is missing")

    def require(self, key: str, condition: Any, problem: str) -> None:
        """Unless `condition` is true, raise `CorruptStateError` with `key` followed by `problem`."""
        if not condition:
            raise CorruptStateError(f"{self.prefix + key!r} {problem}")

    @contextmanager
    def convert_value_errors(self) -> Iterator[None]:
        """Convert the `ValueError` of a constructor that rejects these entries to `CorruptStateError`."""
        try:
            yield
        except CorruptStateError:
            raise
        except ValueError as error:
            raise CorruptStateError(f"{self.prefix.rstrip('. ')!r} is invalid: {error}") from error

    def get_value(self, key: str, expected_type: Any) -> Any:
        """Return the JSON value at `key`, which must match an annotation such as `list[str] | None`."""
        value = self[key]
        if not _matches_type(value, expected_type):
            type_name = expected_type.__name__ if isinstance(expected_type, type) else expected_type
            raise CorruptStateError(f"{self.prefix + key!r} is {reprlib.repr(value)}, expected {type_name}")
        return value

    def get_list(self, key: str, item_type: Any, length: int) -> list:
        """Return the JSON list at `key`, which must have `length` items of `item_type`."""
        items = self.get_value(key, list[item_type])
        self.require(key, len(items) == length, f"has length {len(items)}, expected {length}")
        return items

    def get_section(self, key: str) -> "SavedState":
        """Return a shallow copy of the JSON object at `key`."""
        return SavedState(self.get_value(key, dict), f"{self.prefix}{key}.")

    def get_sections(self, key: str) -> list["SavedState"]:
        """Return a shallow copy of each JSON object in the list at `key`."""
        sections = enumerate(self.get_value(key, list[dict]))
        return [SavedState(section, f"{self.prefix}{key}[{index}].") for index, section in sections]

    def select_prefix(self, prefix: str) -> "SavedState":
        """Return the entries whose keys start with `prefix`, with that removed from the keys."""
        entries = {key.removeprefix(prefix): value for key, value in self.items() if key.startswith(prefix)}
        return SavedState(entries, self.prefix + prefix)

    def get_array(
        self, key: str, shape: Shape, dtype_kinds: str | None = NUMERIC, *, finite: bool = False
    ) -> np.ndarray:
        """Return the array at `key`.

        Args:
            key: The key of the array.
            shape: The expected shape.
            dtype_kinds: The accepted `numpy.dtype.kind` codes, or None for any dtype.
            finite: Whether to reject NaN and infinity.
        """
        array = self.get_value(key, np.ndarray)
        self.require(
            key,
            _matches_shape(array.shape, shape),
            f"has shape {array.shape}, expected {shape}".replace("None", "any").replace("Ellipsis", "..."),
        )
        self.require(
            key,
            dtype_kinds is None or array.dtype.kind in dtype_kinds,
            f"has dtype {array.dtype}, expected a dtype.kind in {dtype_kinds!r}",
        )
        self.require(key, not finite or np.isfinite(array).all(), "contains NaN or infinity")
        return array

    def get_indices(self, key: str, shape: Shape, limit: int | tuple[int, ...]) -> np.ndarray:
        """Return the integer array at `key`, with values in [0, `limit`). A tuple has a limit per column."""
        indices = self.get_array(key, shape, INTEGER)
        self.require(key, ((indices >= 0) & (indices < limit)).all(), f"has an index outside [0, {limit})")
        return indices

    def restore_rng(self, key: str, rng: np.random.Generator) -> None:
        """Set the state of `rng` to the `bit_generator.state` that was saved at `key`."""
        state = self.get_value(key, dict)
        try:
            rng.bit_generator.state = state
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise CorruptStateError(f"{self.prefix + key!r} is not a generator state: {error!r}") from error


def _matches_shape(actual: tuple[int, ...], expected: Shape) -> bool:
    """Return whether the shape `actual` matches the pattern `expected`."""
    if expected[-1:] == (...,):
        expected = expected[:-1]
        actual = actual[: len(expected)]
    return len(actual) == len(expected) and all(
        expected_length in (None, length) for length, expected_length in zip(actual, expected, strict=True)
    )


def _matches_type(value: Any, expected_type: Any) -> bool:
    """Return whether `value` has `expected_type`. As in JSON, a tuple is a list, and an int is a float."""
    if isinstance(expected_type, type):
        return isinstance(value, (int, float) if expected_type is float else expected_type)
    origin = get_origin(expected_type)
    arguments = get_args(expected_type)
    if origin is UnionType:
        return any(_matches_type(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list) and all(_matches_type(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_matches_type(item, arguments[1]) for item in value.values())
    if origin is tuple:
        has_length = isinstance(value, list) and len(value) == len(arguments)
        return has_length and all(map(_matches_type, value, arguments))
    raise NotImplementedError(f"expected_type {expected_type} is not supported")
