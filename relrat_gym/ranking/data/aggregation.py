"""Sorting, batching, subsampling and aggregating the rows of a `Comparisons` table."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.tables import streaming
from relrat_gym.tables.comparisons import Comparisons

# A subsample keeps this many rows per item, which estimates a win rate to about ±0.05.
MIN_SAMPLE_ROWS_PER_ITEM = 100


def sort_by_rater(comparisons: Comparisons) -> Comparisons:
    """Return `comparisons` stably sorted by rater.

    A table above the streaming threshold is too large to copy, so its arrays are sorted in place.
    """
    if len(comparisons.raters) < 2:
        return comparisons
    order = _argsort_by_counting(comparisons.rater, len(comparisons.raters))
    if len(comparisons) <= streaming.STREAMING_THRESHOLD_ROWS:
        return comparisons.take(order.astype(np.intp))
    for column in [*vars(comparisons).values(), *comparisons.covariates.values()]:
        if isinstance(column, np.ndarray):
            column[:] = column[order]
    return comparisons


@jit_compile
def _argsort_by_counting(keys: np.ndarray, key_count: int) -> np.ndarray:
    """Return the stable argsort of `keys` in [0, `key_count`), in a quarter of `np.argsort`'s memory."""
    offsets = np.zeros(key_count + 1, np.int64)
    for key in keys:
        offsets[key + 1] += 1
    offsets = np.cumsum(offsets)
    order = np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        order[offsets[key]] = row
        offsets[key] += 1
    return order


def iter_batches(comparisons: Comparisons) -> Iterator[Comparisons]:
    """Yield views of `streaming.BATCH_ROWS` consecutive rows of `comparisons`, to bound temporary arrays."""
    for start in range(0, len(comparisons), streaming.BATCH_ROWS):
        yield comparisons.take(slice(start, start + streaming.BATCH_ROWS))


def thin_rows(comparisons: Comparisons, max_rows: int) -> Comparisons:
    """Return a view of at most `max_rows` evenly spaced rows of `comparisons`."""
    step = -(-len(comparisons) // max_rows)
    return comparisons.take(slice(None, None, step))


def subsample_rows(comparisons: Comparisons, max_rows: int | None = None) -> Comparisons:
    """Return a subsample of `comparisons` that is large enough to estimate each item's utility.

    Args:
        comparisons: The table. It is returned whole if it has prompts, as each prompt effect has few rows.
        max_rows: The size limit, unless there are too many items for it. By default, one batch.
    """
    if comparisons.prompts:
        return comparisons
    required_rows = MIN_SAMPLE_ROWS_PER_ITEM * len(comparisons.items)
    return thin_rows(comparisons, max(max_rows or streaming.BATCH_ROWS, required_rows))


def aggregate_pairs(comparisons: Comparisons) -> Comparisons:
    """Return one weighted row for each (item_a, item_b, tie) in `comparisons`, with its mean score.

    Raters, prompts and covariates are dropped. A table with fewer rows than ordered pairs is returned as is.
    """
    item_count = len(comparisons.items)
    if len(comparisons) < item_count**2:
        return comparisons
    key_count = 2 * item_count**2
    total_weights = np.zeros(key_count)
    total_scores = np.zeros(key_count)
    for batch in iter_batches(comparisons):
        batch_keys = (batch.item_a.astype(np.intp) * item_count + batch.item_b) * 2 + batch.tie
        total_weights += np.bincount(batch_keys, batch.weight, key_count)
        total_scores += np.bincount(batch_keys, batch.weight * batch.score, key_count)

    keys = np.flatnonzero(total_weights)
    item_a, item_b, tie = np.array(np.unravel_index(keys, (item_count, item_count, 2)), np.int32)
    columns: dict[str, Any] = {
        name: None for name, value in vars(comparisons).items() if isinstance(value, np.ndarray)
    }
    columns |= {
        "item_a": item_a,
        "item_b": item_b,
        "rater": np.zeros_like(item_a),
        "score": np.minimum(total_scores[keys] / total_weights[keys], 1),
        "tie": tie > 0,
        "weight": total_weights[keys],
    }
    return replace(comparisons, covariates={}, prompts=[], **columns)


def merge_duplicates_if_needed(comparisons: Comparisons) -> Comparisons:
    """Return `comparisons` with identical rows merged, if most rows are duplicates or a weight is below 1.

    Fractional rows are parts of one answer, which the rater update must hold out together.
    """
    if len(comparisons) > streaming.STREAMING_THRESHOLD_ROWS:
        return comparisons
    max_distinct_rows = len(comparisons.raters) * len(comparisons.items) ** 2
    has_row_attributes = comparisons.covariates or comparisons.prompts
    is_mostly_duplicates = len(comparisons) > max_distinct_rows and not has_row_attributes
    if is_mostly_duplicates or (comparisons.answer is None and comparisons.weight.min() < 1):
        return comparisons.merge_duplicates()
    return comparisons
