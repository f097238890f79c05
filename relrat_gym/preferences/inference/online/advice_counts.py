"""The sufficient statistics of a log of advice: its unique rows and their counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relrat_gym._utils.jit import jit_vectorize
from relrat_gym.preferences.model.advice_codes import (
    CHOICE_COLUMN,
    RATER_COLUMN,
    STATE_COLUMN,
    TAKEN_COLUMN,
)

# With more possible keys per answer than this, sorting is faster than counting. The result is the same.
_MAX_KEYS_PER_ANSWER = 32


@dataclass(frozen=True, eq=False)
class AdviceCounts:
    """The unique rows of a log, sorted by state and then by rater.

    Attributes:
        rows: Shape (n_rows, N_ANSWER_COLUMNS).
        counts: The number of answers that each row stands for, as floats of shape (n_rows,).
        first_indices: The index in the log of each row's first answer.
    """

    rows: np.ndarray
    counts: np.ndarray
    first_indices: np.ndarray

    @classmethod
    def from_answers(cls, answers: np.ndarray, subgroups: np.ndarray | None = None) -> "AdviceCounts":
        """Merge the rows of `answers` that have the same state, rater, choice and entry of `subgroups`.

        `subgroups` holds a non-negative integer for each answer, by default the option that was taken.
        """
        advice_counts, _ = cls.from_answers_with_inverse(answers, subgroups)
        return advice_counts

    @classmethod
    def from_answers_with_inverse(
        cls, answers: np.ndarray, subgroups: np.ndarray | None = None
    ) -> tuple["AdviceCounts", np.ndarray]:
        """Return `from_answers(answers, subgroups)`, and the index of each answer's row in it."""
        if subgroups is None:
            subgroups = answers[:, TAKEN_COLUMN]
        keys, key_count = _compute_sort_keys(answers, np.ascontiguousarray(subgroups, np.int64))
        if key_count > _MAX_KEYS_PER_ANSWER * len(keys):
            unique_keys, keys = np.unique(keys, return_inverse=True)
            key_count = len(unique_keys)
        first_indices, counts = _count_and_rank_keys(keys, key_count)
        return cls(answers[first_indices], counts, first_indices), keys

    @property
    def raters(self) -> np.ndarray:
        """The rater of each row."""
        return self.rows[:, RATER_COLUMN]

    @property
    def choices(self) -> np.ndarray:
        """The encoded choice of each row."""
        return self.rows[:, CHOICE_COLUMN]

    @cached_property
    def unique_states(self) -> np.ndarray:
        """The sorted indices of the states that have answers, shape (n_unique_states,)."""
        return self.rows[np.diff(self._state_ranks, prepend=-1) > 0, STATE_COLUMN]

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """The index of each row's *cell*: the answers of one rater in one state."""
        return self._is_cell_start.cumsum() - 1

    @cached_property
    def cell_rows(self) -> np.ndarray:
        """The first row of each cell, shape (n_cells, N_ANSWER_COLUMNS)."""
        return self.rows[self._is_cell_start]

    @property
    def cell_raters(self) -> np.ndarray:
        """The rater of each cell."""
        return self.cell_rows[:, RATER_COLUMN]

    def count_states_by_rater(self, n_raters: int) -> np.ndarray:
        """Return the number of states in which each rater has answered, shape (`n_raters`,)."""
        return np.bincount(self.cell_raters, minlength=n_raters)

    def sum_by_state(self, row_values: np.ndarray) -> np.ndarray:
        """Return the count-weighted sums of `row_values`, shape (..., n_rows), in each unique state."""
        sums = _sum_by_group(np.atleast_2d(row_values), self.counts, self._state_ranks)
        return sums.reshape(*row_values.shape[:-1], -1)

    def broadcast_to_rows(self, state_values: np.ndarray) -> np.ndarray:
        """Return each row's entry of `state_values`, shape (..., n_unique_states), as shape (..., n_rows)."""
        return state_values.take(self._state_ranks, axis=-1)

    @cached_property
    def _is_cell_start(self) -> np.ndarray:
        """Whether each row is the first of its cell."""
        return (np.diff(self.rows[:, STATE_COLUMN], prepend=-1) | np.diff(self.raters, prepend=-1)) != 0

    @cached_property
    def _state_ranks(self) -> np.ndarray:
        """The index of each row's state in `unique_states`."""
        states = self.rows[:, STATE_COLUMN]
        return np.r_[0, np.cumsum(states[1:] != states[:-1])]


@jit_vectorize
def _sum_by_group(values: np.ndarray, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the sums of `weights` · `values`, shape (n_series, n_rows), over each of the sorted `groups`."""
    sums = np.zeros((len(values), groups[-1] + 1))
    for series in range(len(values)):
        for row in range(len(groups)):
            sums[series, groups[row]] += weights[row] * values[series, row]
    return sums


@jit_vectorize
def _compute_sort_keys(answers: np.ndarray, subgroups: np.ndarray) -> tuple[np.ndarray, int]:
    """Return keys that sort `answers` by state, rater, choice and `subgroups`, and the largest key plus 1."""
    states = answers[:, STATE_COLUMN].astype(np.int64)
    raters = answers[:, RATER_COLUMN]
    choices = answers[:, CHOICE_COLUMN]
    n_raters = raters.max() + 1
    n_choices = choices.max() + 1
    n_subgroups = subgroups.max() + 1
    keys = ((states * n_raters + raters) * n_choices + choices) * n_subgroups + subgroups
    return keys, keys.max() + 1


@jit_vectorize
def _count_and_rank_keys(keys: np.ndarray, key_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index and the count of each unique key, in order, for `keys` below `key_count`.

    Each entry of `keys` is replaced in place by its rank among the unique keys.
    """
    ranks = np.zeros(key_count, np.int32)
    for key in keys:
        ranks[key] = 1
    unique_count = 0
    for key in range(key_count):
        is_present = ranks[key]
        ranks[key] = unique_count
        unique_count += is_present
    first_indices = np.empty(unique_count, np.int64)
    counts = np.zeros(unique_count)
    for index in range(len(keys) - 1, -1, -1):
        rank = ranks[keys[index]]
        keys[index] = rank
        first_indices[rank] = index
        counts[rank] += 1
    return first_indices, counts
