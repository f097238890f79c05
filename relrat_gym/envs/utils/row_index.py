"""A compiled hash table that maps batches of discrete observations to indices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relrat_gym._utils.jit import jit_compile, jit_inline

MISSING = -1  # the index of an empty slot, and of a row that is not in the table
# The columns of the hash table.
_KEY_COLUMN = 0
_INDEX_COLUMN = 1
_INITIAL_CAPACITY = 64
_FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ divided by the golden ratio


class RowIndexCache:
    """Caches the index of each distinct integer row, in a hash table with linear probing.

    A row's key is its mixed-radix value or, if that could overflow 63 bits, a random linear 64-bit hash.

    Args:
        ranges: The range of each column.
    """

    def __init__(self, ranges: list[range]) -> None:
        self._range_starts = np.array([value_range.start for value_range in ranges], np.int64)
        self._range_sizes = np.array([len(value_range) for value_range in ranges], np.int64)
        if math.prod(map(len, ranges)) < 2**63:
            self._multipliers = np.cumprod([1, *self._range_sizes[:-1]]).astype(np.uint64)
        else:
            random_integers = np.random.default_rng(0).integers(2**64, size=len(ranges), dtype=np.uint64)
            self._multipliers = random_integers | np.uint64(1)
        self._table = np.full((_INITIAL_CAPACITY, 2), MISSING)
        self._entry_count = 0

    def get_indices(self, rows: np.ndarray, compute_index: Callable[[np.ndarray], int]) -> np.ndarray:
        """Return the index of each row, shape (len(rows),).

        Args:
            rows: Integer rows, shape (n, len(ranges)).
            compute_index: Gives the index of a row that is not cached. It must raise an exception for a row
                that has the wrong length or is out of range.
        """
        rows = np.ascontiguousarray(rows, np.int64)
        if rows.shape[1] != len(self._range_sizes):
            compute_index(rows[0])  # raises the caller's exception
        indices, has_missing = _look_up_rows(
            rows, self._range_starts, self._range_sizes, self._multipliers, self._table
        )
        if has_missing:
            is_missing = indices == MISSING
            new_rows, inverse = np.unique(rows[is_missing], axis=0, return_inverse=True)
            new_indices = np.array([compute_index(row) for row in new_rows])
            indices[is_missing] = new_indices[inverse]
            self._add_rows(new_rows, new_indices)
        return indices

    def _add_rows(self, rows: np.ndarray, indices: np.ndarray) -> None:
        """Insert `rows` with their `indices`, and rehash if the load factor would exceed 1/2."""
        keys = ((rows - self._range_starts).astype(np.uint64) @ self._multipliers).view(np.int64)
        entries = np.column_stack([keys, indices])
        self._entry_count += len(entries)
        if 2 * self._entry_count > len(self._table):
            is_occupied = self._table[:, _INDEX_COLUMN] != MISSING
            entries = np.vstack([self._table[is_occupied], entries])
            capacity = 2 ** (4 * self._entry_count).bit_length()
            self._table = np.full((capacity, 2), MISSING)
        _insert_entries(self._table, entries)


@jit_inline
def _find_slot(table: np.ndarray, key: Any) -> Any:
    """Return the slot of `table` that holds `key`, or else the first empty slot in its probe sequence."""
    slot_mask = np.uint64(len(table) - 1)  # the capacity is a power of 2
    slot = (np.uint64(key) * _FIBONACCI_MULTIPLIER >> np.uint64(32)) & slot_mask
    while table[slot, _KEY_COLUMN] != key and table[slot, _INDEX_COLUMN] != MISSING:
        slot = (slot + np.uint64(1)) & slot_mask
    return slot


@jit_compile
def _insert_entries(table: np.ndarray, entries: np.ndarray) -> None:
    """Write each (key, index) row of `entries` into `table`."""
    for key, index in entries:
        slot = _find_slot(table, key)
        table[slot, _KEY_COLUMN] = key
        table[slot, _INDEX_COLUMN] = index


@jit_compile
def _look_up_rows(
    rows: np.ndarray,
    range_starts: np.ndarray,
    range_sizes: np.ndarray,
    multipliers: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, bool]:
    """Look up `rows` in the hash `table`.

    `range_starts`, `range_sizes` and `multipliers` have one entry for each column.

    Returns:
        The index of each row, or `MISSING` if it is absent or out of range; and whether any is `MISSING`.
    """
    indices = np.empty(len(rows), np.int64)
    has_missing = False
    for row in range(len(rows)):
        key = np.uint64(0)
        is_in_range = len(range_sizes) > 0
        for column in range(len(range_sizes)):
            # A negative offset wraps around, so one comparison checks both bounds.
            offset = np.uint64(rows[row, column] - range_starts[column])
            key = key + offset * multipliers[column]
            is_in_range = is_in_range & bool(offset < np.uint64(range_sizes[column]))
        indices[row] = table[_find_slot(table, np.int64(key)), _INDEX_COLUMN] if is_in_range else MISSING
        has_missing |= indices[row] == MISSING
    return indices, has_missing
