"""Parsing of delimited text with the standard library's `csv` module.

The multi-threaded parsers of polars, pyarrow and DuckDB are faster, but each rejects or alters some of
these: a quotation mark in an unquoted cell, spaces before a quoted cell, and rows of unequal length.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relrat_gym.tables.limits import MAX_LINE_BYTES

BATCH_CELLS = 100_000  # bounds the number of Python strings in memory
LINE_BREAK_PATTERN = r"\r\n|\r|\n"


@dataclass(frozen=True)
class RaggedRows:
    """Rows of unequal length. Row `i` is `cells[offsets[i] : offsets[i + 1]]`.

    Attributes:
        cells: The strings of all rows, concatenated.
        offsets: The index in `cells` at which each row starts, and then its length, shape (n_rows + 1,).
    """

    cells: pl.Series
    offsets: NDArray[np.int64]

    def get_column(self, column_index: int) -> pl.Series:
        """Return cell `column_index` of every row, with null where it is empty or the row is shorter."""
        cell_indices = pl.Series(self.offsets[:-1] + column_index)
        is_absent = cell_indices >= pl.Series(self.offsets[1:])
        column = self.cells.gather(cell_indices.set(is_absent, None) if is_absent.any() else cell_indices)
        is_empty = column == ""
        return column.set(is_empty, None) if is_empty.any() else column

    def find_overlong_row(self, column_count: int) -> int | None:
        """Return the index of the first row with text beyond `column_count` cells, or None."""
        long_rows = np.flatnonzero(np.diff(self.offsets) > column_count)
        if not len(long_rows):
            return None
        cumulative_text_counts = np.r_[0, self.cells.str.contains(r"\S").to_numpy().cumsum()]
        surplus_starts = self.offsets[long_rows] + column_count
        surplus_ends = self.offsets[long_rows + 1]
        has_surplus_text = cumulative_text_counts[surplus_ends] > cumulative_text_counts[surplus_starts]
        return int(long_rows[has_surplus_text.argmax()]) if has_surplus_text.any() else None

    def count_lines_before(self, row_index: int) -> int:
        """Return the number of lines that the rows before `row_index` occupy."""
        preceding_cells = self.cells.head(int(self.offsets[row_index]))
        return row_index + int(preceding_cells.str.count_matches(LINE_BREAK_PATTERN).sum())


def iter_lines(data: bytes, errors: str = "strict") -> Iterator[str]:
    """Iterate over the lines of UTF-8 `data`, each with its terminator. `errors` is as in `open`."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", errors=errors, newline="")


@contextmanager
def allow_long_cells() -> Iterator[None]:
    """Raise the `csv` module's process-wide limit on cell length, and restore it on exit."""
    previous_limit = csv.field_size_limit(MAX_LINE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def parse_csv(name: str, data: bytes, separator: str, skip_lines: int) -> RaggedRows:
    """Split delimited text into rows of cells.

    Spaces belong to the cell (RFC 4180), unless the file pads its quoted cells, as in `a, "b, c", a`. The
    `csv` module has a dialect for each convention, so such a file is parsed twice.

    Args:
        name: Identifies the file in errors.
        data: Its content, in UTF-8.
        separator: The character between cells.
        skip_lines: The number of leading lines to skip.

    Raises:
        ValueError: If a quoted cell is unterminated, is followed by text, or is over the length limit.
    """
    try:
        strict_rows = _read_rows(data, skip_lines, delimiter=separator, strict=True)
    except csv.Error:
        strict_rows = None
    if strict_rows and not (b' "' in data and strict_rows.cells.str.contains('^ +"').any()):
        return strict_rows
    _check_quoting(name, data, separator, skip_lines)
    try:
        unpadded_rows = _read_rows(data, skip_lines, delimiter=separator, skipinitialspace=True)
    except csv.Error as error:
        raise ValueError(f"{name} cannot be read as CSV: {error}.") from error
    # If the dialects differ only in leading spaces, the matches were inside quoted cells and not padding.
    if strict_rows and strict_rows.cells.str.strip_chars_start(" ").equals(
        unpadded_rows.cells.str.strip_chars_start(" ")
    ):
        return strict_rows
    return unpadded_rows


def _read_rows(data: bytes, skip_lines: int, **dialect: Any) -> RaggedRows:
    """Run `csv.reader`, with the options in `dialect`, on `data` after its first `skip_lines` lines."""
    batches = []
    cells: list[str] = []
    row_lengths = [0]
    with allow_long_cells():
        for row in csv.reader(islice(iter_lines(data), skip_lines, None), **dialect):
            cells += row
            row_lengths.append(len(row))
            if len(cells) > BATCH_CELLS:
                batches.append(pl.Series(values=cells, dtype=pl.String))
                cells = []
    batches.append(pl.Series(values=cells, dtype=pl.String))
    return RaggedRows(pl.concat(batches, rechunk=True), np.cumsum(row_lengths, dtype=np.int64))


def _check_quoting(name: str, data: bytes, separator: str, skip_lines: int) -> None:
    """Raise `ValueError` at the first cell that starts with a quotation mark and does not end with one.

    The non-strict dialect would silently drop that mark. The parameters are those of `parse_csv`.
    """
    start = sum(len(line.encode()) for line in islice(iter_lines(data), skip_lines))
    cell_pattern = rf' *+(?:"[^"]*+(?:""[^"]*+)*+" *+|(?!")[^\r\n{separator}]*+)(?:[\r\n{separator}]|\Z)'
    valid_prefix = re.compile(f"(?:{cell_pattern})*+".encode()).match(data, start)
    end = valid_prefix.end() if valid_prefix else start
    if end < len(data):
        line_number = len(data[: end + 1].splitlines())
        raise ValueError(
            f"{name}, line {line_number}: a quotation mark opens a cell, but none ends it. "
            'Put the whole cell in quotes and double those inside it: """No"" he said".'
        )
