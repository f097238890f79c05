"""Unpivoting of a matrix of win counts."""

from dataclasses import replace

import polars as pl

from relrat_gym.tables.table import Table

_ZERO_COUNT_TEXTS = ["", "-", "–", "—", "x", "X", "NA", "0", "0.0"]


def unpivot_win_matrix(table: Table) -> Table | None:
    """Return `table` with a row (`winner`, `loser`, `weight`) for each nonzero off-diagonal cell.

    Returns:
        None if `table` is not a matrix: that is, unless most labels in its first column are column names.

    Raises:
        ValueError: If a row label is repeated, or is not in the header.
    """
    item_indices = [index for index, name in enumerate(table.header) if name and index > 0]
    items = [table.header[index] for index in item_indices]
    if len(set(items)) < max(len(items), 2):
        return None
    # Probing a copy leaves the notes and row indices of `table` unchanged.
    (label_column,) = replace(table, notes=[]).read_columns([0])
    match_count = label_column.get_value_texts().is_in(items).sum()
    if 2 * match_count <= max(len(items), len(label_column.values)):
        return None

    label_column, *count_columns = table.read_columns([0, *item_indices])
    row_labels = label_column.get_row_texts()
    if (is_invalid := ~row_labels.is_in(items) | ~row_labels.is_first_distinct()).any():
        hint = "A matrix of wins has one row for each name in its header."
        table.raise_cell_error(label_column, is_invalid.to_numpy(), hint)
    winners = pl.DataFrame({"winner": row_labels}).with_row_index()
    cells = pl.concat(
        winners.with_columns(loser=pl.lit(column.name), weight=column.get_row_texts())
        for column in count_columns
    ).filter(pl.col("winner") != pl.col("loser"), ~pl.col("weight").is_in(_ZERO_COUNT_TEXTS))

    def format_source_row(row_index: int) -> str:
        """Return the location in the matrix of row `row_index` of the long table."""
        return f"{table.format_location(cells['index'][row_index])}, under {cells['loser'][row_index]!r}"

    notes = [*table.notes, "Read as a matrix: each cell counts the wins of its row over its column."]
    return Table.from_frame(
        table.name, cells["winner", "loser", "weight"], format_source_row, notes, table.decimal_comma
    )
