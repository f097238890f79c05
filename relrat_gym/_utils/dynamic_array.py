"""A numpy array with amortized constant-time appends."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

GROWTH_FACTOR = 2


class DynamicArray:
    """An array that grows along its first axis, by reallocating its buffer geometrically.

    Args:
        row_shape: The shape of one row, or None to take it from the first call of `extend`.
        dtype: The dtype of the elements.

    Attributes:
        rows: The content, shape (len(self), *row_shape). It is a view of the buffer, and any call that adds
            rows may invalidate it.
    """

    def __init__(self, row_shape: tuple[int, ...] | None, dtype: DTypeLike) -> None:
        self._buffer = np.empty((0, *(row_shape or ())), dtype)
        self.rows = self._buffer

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.rows)

    def __setstate__(self, state: dict[str, np.ndarray]) -> None:
        """Restore from the pickled `state`, in which `rows` is a copy rather than a view of the buffer."""
        self._buffer = state["rows"]
        self.rows = self._buffer

    def append(self, row: ArrayLike) -> None:
        """Append `row`. This is faster than `extend`, but requires that the row shape is known."""
        length = len(self.rows) + 1
        if length > len(self._buffer):
            self._reallocate_buffer(length, self._buffer.shape[1:])
        self._buffer[length - 1] = row
        self.rows = self._buffer[:length]

    def extend(self, rows: ArrayLike) -> None:
        """Append `rows`, shape (n_rows, *row_shape)."""
        rows = np.asarray(rows)
        start = len(self.rows)
        end = start + len(rows)
        if end > len(self._buffer):
            self._reallocate_buffer(end, rows.shape[1:])
        self._buffer[start:end] = rows
        self.rows = self._buffer[:end]

    def reserve_rows(self, row_count: int) -> np.ndarray:
        """Return the buffer, with capacity for at least `row_count` more rows.

        A compiled kernel may write rows beyond the current length; `resize` then commits them.
        """
        if len(self.rows) + row_count > len(self._buffer):
            self._reallocate_buffer(len(self.rows) + row_count, self._buffer.shape[1:])
            self.resize(len(self.rows))
        return self._buffer

    def resize(self, length: int) -> None:
        """Set the number of rows to `length`, which must not exceed the capacity of the buffer."""
        self.rows = self._buffer[:length]

    def _reallocate_buffer(self, min_capacity: int, row_shape: tuple[int, ...]) -> None:
        """Copy the rows to a new buffer for more than `min_capacity` rows of shape `row_shape`."""
        self._buffer = np.empty((GROWTH_FACTOR * min_capacity, *row_shape), self._buffer.dtype)
        self._buffer[: len(self)] = self.rows.reshape(len(self), *row_shape)
