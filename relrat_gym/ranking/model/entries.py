"""The sparse representation of a logit, as a list of design-matrix entries."""

from typing import Any, NamedTuple

import numpy as np


class DesignEntry(NamedTuple):
    """One summand of a logit. Each field is a scalar, or has shape (n_rows,).

    Attributes:
        column: The index of the coefficient.
        value: The multiplier of that coefficient.
    """

    column: Any
    value: Any


class DesignArrays(NamedTuple):
    """The entries of one or more logits for each row.

    Attributes:
        columns: Coefficient indices, shape (n_logits, n_rows, n_entries).
        values: Their multipliers, with the same shape, or with one row if all rows have the same values.
    """

    columns: np.ndarray
    values: np.ndarray


def stack_entries(logits: list[list[DesignEntry]], row_count: int) -> DesignArrays:
    """Return the entries of `logits` as arrays for `row_count` rows, zero-padded to the first's length."""
    entry_count = len(logits[0])
    value_row_count = max(np.size(entry.value) for entries in logits for entry in entries)
    columns = np.empty((len(logits), row_count, entry_count), np.int32)
    values = np.empty((len(logits), value_row_count, entry_count))
    for logit_index, entries in enumerate(logits):
        padding = [DesignEntry(entries[0].column, 0)] * (entry_count - len(entries))
        for entry_index, entry in enumerate(entries + padding):
            columns[logit_index, :, entry_index] = entry.column
            values[logit_index, :, entry_index] = entry.value
    return DesignArrays(columns, values)


def evaluate_entries(entries: list[DesignEntry], coefficients: np.ndarray) -> np.ndarray:
    """Return the sum over `entries` of value × coefficient, for the vector `coefficients`."""
    return np.sum([coefficients[entry.column] * entry.value for entry in entries], axis=0)
