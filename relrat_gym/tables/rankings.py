"""Conversion of long tables (rankings, ratings and best-worst sets, with one row per item) to pairs.

An answer is decomposed into successive choices: the best of all its items, the best of the remainder, and so
on. Each choice gives one pair for each alternative. The rank-breaking step of the fit weights those pairs.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relrat_gym.tables.column import Column, mark_repeats
from relrat_gym.tables.outcomes import format_outcome_flags
from relrat_gym.tables.rival_sampling import sample_alternatives
from relrat_gym.tables.schema_detection import find_role_columns, normalize_name
from relrat_gym.tables.table import Table

BEST = 1
NEITHER = 0
WORST = -1
UNRANKED = -1
_SELECTION_BY_MEANING = {"best": BEST, "neither": NEITHER, "worst": WORST}
_SELECTION_BY_TEXT = {
    **_SELECTION_BY_MEANING,
    **dict.fromkeys(["most", "1", "true", "yes", "x", "chosen"], BEST),
    **dict.fromkeys(["", "0", "false", "no", "na", "none", "-"], NEITHER),
    **dict.fromkeys(["least", "-1"], WORST),
}
_MISSING_VALUE_TEXTS = ["", "na", "n/a", "nan", "-", "dnf"]


class ChoicePairs(NamedTuple):
    """The pairs of a long table. Each field has shape (n_pairs,)."""

    chosen_rows: np.ndarray  # the table row of the chosen item
    alternative_rows: np.ndarray
    score: np.ndarray  # 1 if the item was chosen as the best, 0 as the worst, and 0.5 in a tie
    # The number of alternatives that the pair represents, halved for a tie, which occurs in both orders.
    weight_factor: np.ndarray
    choice: np.ndarray  # consecutive ids of the choices
    answer: np.ndarray  # consecutive ids of the answers


class _Orderings(NamedTuple):
    """The entries of the answers' orderings. Each field has shape (n_entries,)."""

    rows: np.ndarray  # the table row of each entry
    # 2 × the answer id for an ordering from the best, plus 1 for an ordering from the worst.
    ordering_ids: np.ndarray
    ranks: np.ndarray  # from 0, or `UNRANKED`

    def sort_entries(self) -> "_Orderings":
        """Return the entries stably sorted by ordering and rank, with the unranked ones last."""
        rank_count = self.ranks.max() + 2
        order = np.argsort(self.ordering_ids * rank_count + self.ranks % rank_count, stable=True)
        return _Orderings(self.rows[order], self.ordering_ids[order], self.ranks[order])


def build_choice_pairs(
    table: Table,
    columns: dict[str, Column],
    item_codes: np.ndarray,
    answer_keys: list[np.ndarray],
    meanings: Mapping,
) -> ChoicePairs:
    """Decompose the answers of a long table into pairs.

    Args:
        table: The long table.
        columns: Its columns by role: `item`, and one of `rating`, `rank` and `choice`.
        item_codes: Each row's item, shape (n_rows,).
        answer_keys: Arrays of codes, each of shape (n_rows,), that together identify a row's answer.
        meanings: The user's meaning ("best", "worst" or "neither") for each value of the `choice` column.

    Raises:
        ValueError: If the answers cannot be told apart, or a cell is invalid.
    """
    if not answer_keys and "rating" not in columns:
        raise ValueError(
            f"{table.name}: found no column that says which rows belong together. Add --column ranking=NAME."
        )
    answer_ids = combine_keys(answer_keys, len(item_codes))
    _check_unique_items(table, columns, answer_ids, item_codes)
    if "rating" in columns:
        orderings = _order_by_ratings(table, columns["rating"], answer_ids, item_codes)
    elif "rank" in columns:
        orderings = _order_by_ranks(table, columns["rank"], answer_ids)
    else:
        orderings = _order_by_selections(table, columns["choice"], answer_ids, meanings)
    rows, ordering_ids, ranks = orderings.sort_entries()
    chosen, alternatives, stratum_sizes = sample_alternatives(table.name, ordering_ids, ranks)
    is_tie = ranks[chosen] == ranks[alternatives]
    pair_answer_ids, is_worst = np.divmod(ordering_ids[chosen], 2)
    answer_count = np.count_nonzero(np.bincount(answer_ids))
    if uninformative_count := answer_count - np.count_nonzero(np.bincount(pair_answer_ids)):
        table.notes.append(
            f"Answers with a single item, or no pick, which say nothing: {uninformative_count:,}."
        )
    return ChoicePairs(
        chosen_rows=rows[chosen],
        alternative_rows=rows[alternatives],
        score=np.where(is_tie, 0.5, 1.0 - is_worst),
        weight_factor=stratum_sizes / (1 + is_tie),
        choice=_number_runs(chosen),
        answer=_number_runs(pair_answer_ids),
    )


def combine_keys(keys: list[np.ndarray], row_count: int) -> np.ndarray:
    """Return a non-negative id for each of `row_count` rows, shared by those that agree in all `keys`."""
    if not keys:
        return np.zeros(row_count, np.int64)
    ids = keys[0].astype(np.int64) + 1
    for key in keys[1:]:
        ids = pl.Series(ids * (int(key.max()) + 2) + key).rank("dense").to_numpy().astype(np.int64)
    return ids


def _number_runs(keys: np.ndarray) -> np.ndarray:
    """Return, for each of the non-negative `keys`, the index of its run of consecutive equal values."""
    return np.cumsum(np.diff(keys, prepend=-1) != 0, dtype=np.int32) - 1


def _match_missing_rows(column: Column) -> NDArray[np.bool_]:
    """Return a mask, shape (n_rows,), of the cells of `column` that denote a missing rank or rating."""
    return column.get_value_texts().str.to_lowercase().is_in(_MISSING_VALUE_TEXTS).to_numpy()[column.codes]


def _check_unique_items(
    table: Table, columns: dict[str, Column], answer_ids: np.ndarray, item_codes: np.ndarray
) -> None:
    """Raise `ValueError` if two rows of `table` agree in `answer_ids` and `item_codes`.

    Repeated ratings are allowed, since they are averaged, unless `columns` has weights or covariates.
    """
    if "rating" in columns and not any(role.startswith(("weight", "covariate")) for role in columns):
        return
    is_repeat = mark_repeats(answer_ids * (int(item_codes.max()) + 1) + item_codes)
    if is_repeat.any():
        table.raise_cell_error(
            columns["item"],
            is_repeat,
            "That item is in this answer already. "
            "If the rows belong to different answers, add --column ranking=NAME.",
        )


def _order_by_ranks(table: Table, column: Column, answer_ids: np.ndarray) -> _Orderings:
    """Return one ordering for each answer in `answer_ids`, from the rank `column` of `table`."""
    is_unranked = _match_missing_rows(column)
    if find_role_columns("rating", [column.name]):
        table.notes.append(
            f"Column {column.name!r} was read as ranks: lower is better. If not, use the role rating."
        )
    rank_by_value = column.parse_value_numbers(table.decimal_comma)
    ranks = rank_by_value[column.codes]
    if (is_invalid := ~np.isfinite(ranks) & ~is_unranked).any():
        hint = "Write the rank as a number, with the best lowest, or leave it empty."
        table.raise_cell_error(column, is_invalid, hint)
    # Unranked items count as below all ranked ones, which contradicts a rank equal to the item count.
    is_last = ranks == np.bincount(answer_ids)[answer_ids]
    has_unranked_items = np.bincount(answer_ids, is_unranked)[answer_ids] > 0
    if (is_inconsistent := is_last & has_unranked_items).any():
        table.raise_cell_error(
            column,
            is_inconsistent,
            "That is the last place, yet other items have no rank. "
            "If only the ends were picked, write best and worst in a column called choice.",
        )
    _, dense_rank_by_value = np.unique(rank_by_value, return_inverse=True)
    dense_ranks = np.where(is_unranked, UNRANKED, dense_rank_by_value[column.codes])
    return _Orderings(np.arange(len(answer_ids)), 2 * answer_ids, dense_ranks)


def _order_by_ratings(
    table: Table, column: Column, answer_ids: np.ndarray, item_codes: np.ndarray
) -> _Orderings:
    """Return one ordering for each answer in `answer_ids`, by descending rating in `column` of `table`.

    Unrated rows are omitted, and the ratings of rows of one answer with equal `item_codes` are averaged.
    """
    is_unrated = _match_missing_rows(column)
    ratings = column.parse_numbers_and_booleans(table.decimal_comma)[column.codes]
    if (is_invalid := ~np.isfinite(ratings) & ~is_unrated).any():
        hint = "Write the rating as a number, with the best highest, or leave it empty."
        table.raise_cell_error(column, is_invalid, hint)
    if is_unrated.all():
        table.raise_cell_error(column, is_unrated, "No row has a rating.")
    frame = pl.DataFrame({"answer": answer_ids, "item": item_codes, "rating": ratings})
    rated = frame.with_row_index().filter(~is_unrated)
    means = rated.group_by("answer", "item", maintain_order=True).agg(pl.first("index"), pl.mean("rating"))
    table.notes.append(
        f"Column {column.name!r} was read as ratings: higher is better, and only the order counts."
    )
    table.add_row_note("Unrated rows skipped", is_unrated)
    if repeat_count := len(rated) - len(means):
        table.notes.append(
            f"Repeated ratings of an item were averaged: {repeat_count:,}. "
            "If they are on different prompts, add --column prompt=NAME."
        )
    # Rounding keeps the order of summation from splitting equal means.
    ranks = means["rating"].round_sig_figs(12).rank("dense", descending=True).to_numpy().astype(np.int64) - 1
    rows = means["index"].to_numpy().astype(np.int64)
    return _Orderings(rows, 2 * answer_ids[rows], ranks)


def _order_by_selections(
    table: Table, column: Column, answer_ids: np.ndarray, meanings: Mapping
) -> _Orderings:
    """Return two orderings for each answer: the best among all items, and the worst among the remainder.

    The parameters are those of `_parse_selections`.
    """
    selections = _parse_selections(table, column, answer_ids, meanings)
    remaining_rows = np.flatnonzero(selections != BEST)
    is_selected = np.r_[selections == BEST, selections[remaining_rows] == WORST]
    return _Orderings(
        rows=np.r_[np.arange(len(answer_ids)), remaining_rows],
        ordering_ids=np.r_[2 * answer_ids, 2 * answer_ids[remaining_rows] + 1],
        ranks=np.where(is_selected, 0, UNRANKED),
    )


def _parse_selections(table: Table, column: Column, answer_ids: np.ndarray, meanings: Mapping) -> np.ndarray:
    """Return `BEST`, `WORST` or `NEITHER` for each row of the choice `column` of `table`, shape (n_rows,).

    Raises:
        ValueError: If a value is neither known nor in `meanings`, or an answer in `answer_ids` has two best
            or two worst items.
    """
    selection_by_text = dict(_SELECTION_BY_TEXT)
    for value, meaning in meanings.items():
        if normalize_name(str(meaning)) not in _SELECTION_BY_MEANING:
            raise ValueError(f"a value of {column.name!r} must mean best, worst or neither, not {meaning!r}.")
        selection_by_text[str(value).casefold()] = _SELECTION_BY_MEANING[normalize_name(meaning)]
    texts = [text.casefold().removesuffix(".0") for text in column.get_value_texts()]
    selections = np.array([selection_by_text.get(text, np.nan) for text in texts])[column.codes]
    if (is_unknown := np.isnan(selections)).any():
        text = texts[column.codes[is_unknown.argmax()]]
        flags = ", or ".join(format_outcome_flags({text: meaning}) for meaning in _SELECTION_BY_MEANING)
        table.raise_cell_error(column, is_unknown, f"Specify its meaning, with {flags}.")
    is_repeat = (selections != NEITHER) & mark_repeats(len(_SELECTION_BY_MEANING) * answer_ids + selections)
    if is_repeat.any():
        hint = "This answer has such a pick already. For ties, use a column of ranks."
        table.raise_cell_error(column, is_repeat, hint)
    return selections
