"""Encoding of columns of names as indices into sorted lists of labels."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relrat_gym.tables.column import Column
from relrat_gym.tables.table import Table

Codes = NDArray[np.int32]  # indices into a list of labels, shape (n_rows,)
PROMPT_SEPARATOR = " → "


def encode_required_labels(table: Table, columns: list[Column], role: str) -> tuple[list[str], list[Codes]]:
    """Encode columns that share one set of labels.

    Args:
        table: The table of `columns`. It gets a note if some labels are nearly equal.
        columns: The columns to encode.
        role: What the labels denote, such as "item", for messages.

    Returns:
        The sorted labels, and the codes of each column.

    Raises:
        ValueError: If a cell is empty.
    """
    value_texts = [column.get_value_texts() for column in columns]
    labels = pl.concat(value_texts).unique().sort()
    for column in columns:
        if (is_empty := column.match_rows("")).any():
            table.raise_cell_error(column, is_empty, f"Fill in the {role}, or delete the row.")
    if near_duplicates := _find_near_duplicates(labels):
        examples = [abbreviate_label(label) for label in near_duplicates]
        table.notes.append(f"Some {role}s look alike and were kept apart: {examples}.")
    codes = [
        find_label_codes(labels, texts).take(column.codes)
        for texts, column in zip(value_texts, columns, strict=True)
    ]
    return labels.to_list(), codes


def encode_optional_labels(column: Column) -> tuple[list[str], Codes]:
    """Return the sorted labels of `column` and each row's code, which is −1 for an empty cell."""
    texts = column.get_value_texts()
    ranks = texts.rank("dense").to_numpy()
    _, first_indices = np.unique(ranks, return_index=True)
    labels = texts.gather(first_indices)
    is_empty = texts == ""
    first_label_rank = 1 + is_empty.any()  # the empty string sorts first
    value_codes = np.where(is_empty, -1, ranks.astype(np.int32) - first_label_rank)
    return labels.filter(labels != "").to_list(), value_codes.take(column.codes)


def find_label_codes(labels: pl.Series, texts: pl.Series) -> Codes:
    """Return the index in the sorted `labels` of each of `texts`."""
    return labels.search_sorted(texts).to_numpy().astype(np.int32)


def unify_letter_case(column: Column) -> Column:
    """Return `column` with one spelling for each group of values that differ only in letter case."""
    text = pl.col("text")
    spellings = column.get_value_texts().to_frame("text").select(text.max().over(text.str.to_lowercase()))
    return replace(column, values=spellings.to_series())


def qualify_responses(
    responses: list[str],
    response_codes: list[Codes],
    prompts: list[str],
    prompt_codes: Codes,
    known_items: Collection[str] | None,
) -> tuple[list[str], list[Codes]]:
    """Make equal responses to different prompts distinct items, by prefixing each with its prompt.

    Args:
        responses: The labels of the responses.
        response_codes: For each side of the comparisons, the indices into `responses`.
        prompts: The labels of the prompts.
        prompt_codes: The indices into `prompts`, with −1 for a row without one.
        known_items: The items of an existing fit. If given, a response gets the prefix exactly if the
            prefixed label is among them.

    Returns:
        The sorted item labels, and the codes of each side.
    """
    pair_keys = (prompt_codes + 1).astype(np.int64) * len(responses) + response_codes
    unique_keys, pair_indices = np.unique(pair_keys, return_inverse=True)
    prefix_indices, response_indices = np.divmod(unique_keys, len(responses))
    prefixes = pl.Series(["", *(prompt + PROMPT_SEPARATOR for prompt in prompts)])
    unqualified = pl.Series(responses).gather(response_indices)
    qualified = prefixes.gather(prefix_indices) + unqualified
    needs_prefix = unqualified.is_duplicated() if known_items is None else qualified.is_in(list(known_items))
    pair_labels = qualified.zip_with(needs_prefix, unqualified)
    labels = pair_labels.unique().sort()
    return labels.to_list(), list(find_label_codes(labels, pair_labels)[pair_indices])


def abbreviate_label(label: str, max_length: int = 60) -> str:
    """Return `label` on one line of at most `max_length` characters.

    The middle is elided, because long labels often differ only at one end.
    """
    label = " ".join(label.split())
    if len(label) <= max_length:
        return label
    return f"{label[: max_length * 2 // 3 - 1]}…{label[-(max_length // 3) :]}"


def _find_near_duplicates(labels: pl.Series, max_count: int = 5) -> list[str]:
    """Return up to `max_count` of `labels` that are equal except for case, spacing or a final period."""
    canonical_forms = (
        labels.str.normalize("NFKC")
        .str.to_lowercase()
        .str.replace_all(r"[\s\p{Cf}]+", " ")
        .str.strip_chars(". ")
    )
    is_duplicated = canonical_forms.is_duplicated()
    if not is_duplicated.any():
        return []
    first_duplicate = canonical_forms.filter(is_duplicated)[0]
    return labels.filter(canonical_forms == first_duplicate).head(max_count).to_list()
