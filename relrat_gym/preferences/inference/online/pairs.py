"""The picks in a log of advice, as each rater's counts of wins in each pair of options in each state."""

from typing import NamedTuple

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.model.advice_codes import (
    CHOICE_COLUMN,
    RATER_COLUMN,
    STATE_COLUMN,
    TAKEN_COLUMN,
)

# Either option is equally likely to win a pair's only pick, whatever the rater's parameters.
MIN_PICKS_PER_PAIR = 2

# What the approval bias adds to the first option's logit, if the agent took neither, the first or the second.
APPROVAL_SIGNS = np.array([0, 1, -1])


class PairCounts(NamedTuple):
    """The pairs of options that have at least `MIN_PICKS_PER_PAIR` picks.

    An *entry* holds one rater's picks in one pair. Entries are sorted by state.

    Attributes:
        options: The first and the second option of each pair, shape (n_pairs, 2).
        pick_fractions: The smoothed, weighted fraction of its state's picks that falls in each pair.
        pair_indices: The pair of each entry, shape (n_entries,).
        cell_indices: The cell of each entry, as an index into `AdviceCounts.cell_rows`.
        wins: Shape (n_entries, 3, 2): the picks of each option, for each entry of `APPROVAL_SIGNS`.
    """

    options: np.ndarray
    pick_fractions: np.ndarray
    pair_indices: np.ndarray
    cell_indices: np.ndarray
    wins: np.ndarray

    @classmethod
    def from_advice_counts(
        cls, advice_counts: AdviceCounts, n_options: int, rater_weights: np.ndarray
    ) -> "PairCounts":
        """Count each pick in `advice_counts` as a win over each of the other options. Vetoes are omitted.

        Args:
            advice_counts: The answers.
            n_options: The number of options in each state.
            rater_weights: The weight of each rater's picks in `pick_fractions`, in any unit.
        """
        weights = rater_weights / rater_weights.mean()
        rows = advice_counts.rows
        return cls(
            *_collect_pairs(rows, advice_counts.counts, advice_counts.cell_indices, weights, n_options)
        )


@jit_compile
def _collect_pairs(
    rows: np.ndarray, counts: np.ndarray, row_cells: np.ndarray, rater_weights: np.ndarray, n_options: int
) -> tuple:
    """Return the fields of `PairCounts`.

    Args:
        rows: Unique rows of the log, sorted by state and then by rater.
        counts: The count of each row.
        row_cells: The cell index of each row.
        rater_weights: The weight of each rater's picks, with the mean 1.
        n_options: The number of options in each state.
    """
    capacity = len(rows) * (n_options - 1)
    options = np.empty((capacity, 2), np.int32)
    pick_fractions = np.empty(capacity)
    pair_indices = np.empty(capacity, np.int64)
    cell_indices = np.empty(capacity, np.int64)
    wins = np.zeros((capacity, len(APPROVAL_SIGNS), 2), np.float32)
    choice_counts = np.empty(2 * n_options)  # picks, and then vetoes
    choice_weights = np.empty(2 * n_options)
    n_pairs = 0
    n_entries = 0
    start = 0
    while start < len(rows):
        # Total the choices in one state, whose rows are start:stop.
        state = rows[start, STATE_COLUMN]
        choice_counts[:] = 0
        choice_weights[:] = 0
        stop = start
        while stop < len(rows) and rows[stop, STATE_COLUMN] == state:
            chosen = rows[stop, CHOICE_COLUMN]
            choice_counts[chosen] += counts[stop]
            choice_weights[chosen] += counts[stop] * rater_weights[rows[stop, RATER_COLUMN]]
            stop += 1
        total_weight = choice_weights[:n_options].sum() + 1  # one pseudo-pick, divided among the options

        # Emit each pair of its options, with an entry for each rater who picked either.
        for second in range(n_options):
            for first in range(second):
                if choice_counts[first] + choice_counts[second] < MIN_PICKS_PER_PAIR:
                    continue
                cell = -1
                for row in range(start, stop):
                    chosen = rows[row, CHOICE_COLUMN]
                    if chosen != first and chosen != second:
                        continue
                    if row_cells[row] != cell:
                        cell = row_cells[row]
                        pair_indices[n_entries] = n_pairs
                        cell_indices[n_entries] = cell
                        n_entries += 1
                    taken = rows[row, TAKEN_COLUMN]
                    approval_index = (taken == first) + 2 * (taken == second)
                    wins[n_entries - 1, approval_index, int(chosen == second)] += counts[row]
                options[n_pairs, 0] = first
                options[n_pairs, 1] = second
                pair_weight = choice_weights[first] + choice_weights[second] + 2 / n_options
                pick_fractions[n_pairs] = pair_weight / total_weight
                n_pairs += 1
        start = stop
    return (
        options[:n_pairs],
        pick_fractions[:n_pairs],
        pair_indices[:n_entries],
        cell_indices[:n_entries],
        wins[:n_entries],
    )
