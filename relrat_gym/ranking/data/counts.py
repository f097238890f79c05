"""Weighted answer counts. A ranking counts as one answer, although it spans several rows."""

import numpy as np
import polars as pl

from relrat_gym.ranking.data.aggregation import iter_batches
from relrat_gym.tables.comparisons import Comparisons

# A rater who picks sides at random picks the same one this often with probability 2⁻¹⁹.
MIN_CONSTANT_SIDE_ANSWERS = 20


def get_rater_count(comparisons: Comparisons) -> int:
    """Return the number of raters in `comparisons`. A table without a rater column has one."""
    return max(len(comparisons.raters), 1)


def count_answers_by_rater(comparisons: Comparisons) -> np.ndarray:
    """Return the total weight of each rater's answers in `comparisons`, shape (n_raters,)."""
    counts = np.zeros(get_rater_count(comparisons))
    for batch in _split_between_answers(comparisons):
        weights = _get_first_occurrence_weights(batch, np.zeros_like(batch.rater))
        counts += np.bincount(batch.rater, weights, len(counts))
    return counts


def count_answers_by_item(comparisons: Comparisons) -> np.ndarray:
    """Return the total weight of the answers in `comparisons` that involve each item, shape (n_items,)."""
    counts = np.zeros(len(comparisons.items))
    for batch in _split_between_answers(comparisons):
        items = np.r_[batch.item_a, batch.item_b]
        counts += np.bincount(items, _get_first_occurrence_weights(batch, items), len(counts))
    return counts


def find_constant_sides(comparisons: Comparisons) -> np.ndarray:
    """Return, for each rater in `comparisons`, 1 if they always pick the first side, −1 the second, else 0.

    A rater with fewer than `MIN_CONSTANT_SIDE_ANSWERS` answers gets 0.
    """
    rater_count = len(comparisons.raters)
    margins = np.bincount(comparisons.rater, comparisons.weight * (2 * comparisons.score - 1), rater_count)
    totals = np.bincount(comparisons.rater, comparisons.weight, rater_count)
    return np.sign(margins) * ((np.abs(margins) == totals) & (totals >= MIN_CONSTANT_SIDE_ANSWERS))


def _split_between_answers(comparisons: Comparisons) -> list[Comparisons]:
    """Return `comparisons` in batches, or as one batch if an answer may span several rows."""
    return list(iter_batches(comparisons)) if comparisons.answer is None else [comparisons]


def _get_first_occurrence_weights(comparisons: Comparisons, keys: np.ndarray) -> np.ndarray:
    """Return an answer's weight at the first occurrence of each of its `keys`, and 0 at later ones.

    Args:
        comparisons: The rows.
        keys: Integers below n_items, shape (n_rows,), or (2 · n_rows,) with one for each side.
    """
    keys_per_row = len(keys) // len(comparisons)
    if comparisons.answer is None or comparisons.weight_factor is None:
        return np.tile(comparisons.weight, keys_per_row)
    answers = np.tile(comparisons.answer, keys_per_row).astype(np.int64)
    is_first = pl.Series(answers * len(comparisons.items) + keys).is_first_distinct().to_numpy()
    is_single_pair = answers < 0
    answer_weights = np.round(comparisons.weight / comparisons.weight_factor, 10)
    return np.tile(answer_weights, keys_per_row) * (is_first | is_single_pair)
