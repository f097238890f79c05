"""Location of the header in text files and sheets, where title rows may precede it."""

import statistics
from collections.abc import Callable, Iterable

import polars as pl

HEADER_SEARCH_ROWS = 50

HeaderPredicate = Callable[[list[str]], bool]  # whether a row of stripped cells is a recognized header


def find_header(name: str, rows: list[list[str]], is_header: HeaderPredicate) -> tuple[int, list[str]]:
    """Return the index of the header among `rows`, the first rows of file `name`, and notes on skipped rows.

    The header is the first row that satisfies `is_header`, or else the first of at least the median width.

    Raises:
        ValueError: If all `rows` are blank.
    """
    widths = [max((index + 1 for index, cell in enumerate(row) if cell), default=0) for row in rows]
    if not any(widths):
        raise ValueError(f"{name} is empty, or its first {HEADER_SEARCH_ROWS} rows are.")
    median_width = statistics.median_high(filter(None, widths))
    first_wide_index = next(index for index, width in enumerate(widths) if width >= median_width)
    header_index = next((index for index, row in enumerate(rows) if is_header(row)), first_wide_index)
    notes = [f"Rows skipped above the header: {header_index}."] if any(widths[:header_index]) else []
    return header_index, notes


def build_frame(header: list[str], text_columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return a frame of `text_columns` under the names in `header`.

    An empty or repeated name gets the column number as a suffix, and an empty unnamed column is dropped.
    """
    columns: dict[str, pl.Series] = {}
    for column_number, (name, texts) in enumerate(zip(header, text_columns, strict=False), 1):
        if name or texts.count():
            unique_name = name if name and name not in columns else f"{name} (column {column_number})".strip()
            columns[unique_name] = _cast_losslessly(texts)
    return pl.DataFrame(columns)


def _cast_losslessly(texts: pl.Series) -> pl.Series:
    """Return `texts` as integers or floats if formatting those reproduces every cell; else unchanged."""
    for dtype in (pl.Int64, pl.Float64):
        numbers = texts.cast(dtype, strict=False)
        if numbers.cast(pl.String).equals(texts):
            return numbers
    return texts
