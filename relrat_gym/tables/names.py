"""Reading lists of item or rater names."""

import os
from collections.abc import Iterable
from typing import Any

import polars as pl

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym.tables.column import normalize_text
from relrat_gym.tables.labels import encode_required_labels
from relrat_gym.tables.schema_detection import find_role_columns, format_column_list, normalize_name
from relrat_gym.tables.sources import open_table


def read_names(source: Any, role: str) -> list[str]:
    """Return the sorted, distinct names in `source`.

    Args:
        source: An iterable of names, or a path or frame with a column of them. A file with one column needs
            no header.
        role: "item" or "rater", which selects the column.

    Raises:
        ValueError: If a table has several columns and none for `role`, or a cell is empty.
    """
    check_polars_after_fork()
    if not isinstance(source, str | os.PathLike) and not hasattr(source, "columns"):
        return _deduplicate_names(source)
    table = open_table(source, lambda row: bool(_find_name_columns(role, row)))
    column_indices = _find_name_columns(role, table.header)
    if not column_indices and any(table.header[1:]):
        raise ValueError(f"{table.name}: found no column called {role}. {format_column_list(table.header)}")
    names, _ = encode_required_labels(table, table.read_columns(column_indices[:1] or [0]), role)
    first_row_is_data = not column_indices and table.is_free_form
    return _deduplicate_names([*names, table.header[0]]) if first_row_is_data else names


def _deduplicate_names(names: Iterable[object]) -> list[str]:
    """Return the distinct non-empty `names` as normalized strings, sorted."""
    texts = normalize_text(pl.Series([str(name) for name in names], dtype=pl.String))
    return texts.filter(texts != "").unique().sort().to_list()


def _find_name_columns(role: str, header: list[str]) -> list[int]:
    """Return the indices in `header` of the columns for `role`, or else of those with a generic name."""
    return find_role_columns(role, header) or [
        index for index, name in enumerate(header) if normalize_name(name) in ("name", f"{role}s")
    ]
