"""The format-independent view of an opened file or data frame."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from relrat_gym.tables.column import Column, is_nested

Record = dict[str, Any]  # the cells of one row, by column name


@dataclass
class Table:
    """An opened file or data frame, whose columns are loaded on demand.

    Attributes:
        name: Identifies the source in messages.
        header: The stripped column names.
        load_columns: Maps column indices to those columns, with every row below the header.
        format_source_row: Maps the index of a loaded row to its location in the source, such as "line 7".
        load_frame: Returns every loaded row and column, with the cells unchanged.
        notes: Messages for the user on how the source was interpreted.
        is_free_form: Whether the source is a text file or a sheet, which may have blank rows and repeated
            headers.
        decimal_comma: Whether numbers may have a decimal comma.
        nested_column_indices: The columns that hold neither text nor numbers.
        data_row_indices: The loaded rows that `read_columns` returned, or None if it skipped none.
        load_records: For JSON, returns the original records. A frame would add null keys to them, and
            coerce each key to one type.
    """

    name: str
    header: list[str]
    load_columns: Callable[[list[int]], Sequence[pl.Series | Column]]
    format_source_row: Callable[[int], str]
    load_frame: Callable[[], pl.DataFrame]
    notes: list[str] = field(default_factory=list)
    is_free_form: bool = False
    decimal_comma: bool = False
    nested_column_indices: frozenset[int] = frozenset()
    data_row_indices: NDArray[np.integer] | None = None
    load_records: Callable[[], list[Record]] | None = None

    @classmethod
    def from_frame(
        cls,
        name: str,
        frame: pl.DataFrame,
        format_source_row: Callable[[int], str],
        notes: list[str],
        decimal_comma: bool = False,
    ) -> Self:
        """Return a table over the in-memory `frame`. The other parameters set the attributes so named."""
        return cls(
            name=name,
            header=frame.columns,
            load_columns=lambda column_indices: [frame.to_series(index) for index in column_indices],
            format_source_row=format_source_row,
            load_frame=lambda: frame,
            notes=notes,
            decimal_comma=decimal_comma,
        )

    def read_columns(self, column_indices: list[int]) -> list[Column]:
        """Return the encoded columns at `column_indices`, without blank rows and repeated headers.

        Raises:
            ValueError: If a column holds neither text nor numbers, or there is no data row.
        """
        columns = self._encode_columns(column_indices)
        if self.is_free_form:
            columns = self._drop_non_data_rows(columns)
        if not len(columns[0].codes):
            raise ValueError(f"{self.name} has a header but no rows.")
        return columns

    def parse_row_numbers(self, column: Column, allow_negative: bool = True) -> NDArray[np.float64]:
        """Return the number in each row of `column`, shape (n_rows,).

        Raises:
            ValueError: If a cell is not a finite number, or is negative and `allow_negative` is false.
        """
        numbers = column.parse_numbers_and_booleans(self.decimal_comma)
        is_invalid = ~np.isfinite(numbers)
        if not allow_negative:
            is_invalid |= numbers < 0
        if is_invalid.any():
            expected = "a finite number" if allow_negative else "a finite number of 0 or more"
            hint = "with no unit and nothing that could be a thousands separator (1234 or 1.2340)"
            self.raise_cell_error(column, is_invalid[column.codes], f"Write {expected}, {hint}.")
        return numbers[column.codes]

    def get_data_rows(self) -> pl.DataFrame:
        """Return all the source's columns, unchanged, for the rows that `read_columns` returned."""
        frame = self.load_frame()
        return frame if self.data_row_indices is None else frame[self.data_row_indices]

    def get_records(self) -> list[Record]:
        """Return the rows that `read_columns` returned as records, with their original keys and types."""
        return self.get_data_rows().to_dicts() if self.load_records is None else self.load_records()

    def format_location(self, row_index: int) -> str:
        """Return the source location, such as "line 7", of row `row_index` of `read_columns`' result."""
        source_index = row_index if self.data_row_indices is None else self.data_row_indices[row_index]
        return self.format_source_row(int(source_index))

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Prefix the message of any `ValueError` from the `with` block with the table's name."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.name}: {error}") from None

    def add_row_note(self, description: str, row_mask: NDArray[np.bool_]) -> None:
        """If `row_mask` selects any row, add a note with `description`, the count and the first location."""
        if row_mask.any():
            location = self.format_location(int(row_mask.argmax()))
            self.notes.append(f"{description}: {row_mask.sum():,}, from {location}.")

    def raise_cell_error(self, column: Column, is_invalid: NDArray[np.bool_], hint: str) -> NoReturn:
        """Raise `ValueError` with the location and text of the first invalid cell of `column`.

        Args:
            column: A result of `read_columns`.
            is_invalid: A mask of the invalid rows, shape (n_rows,).
            hint: A sentence that tells the user how to correct the cell.
        """
        row_index = int(is_invalid.argmax())
        other_count = int(is_invalid.sum()) - 1
        text = column.get_value_texts()[int(column.codes[row_index])]
        content = f"holds {text[:80]!r}" if text else "is empty"
        suffix = f" (Further rows like it: {other_count:,}.)" if other_count else ""
        location = self.format_location(row_index)
        raise ValueError(f"{self.name}, {location}: column {column.name!r} {content}. {hint}{suffix}")

    def _encode_columns(self, column_indices: list[int]) -> list[Column]:
        """Load and dictionary-encode the columns at `column_indices`."""
        columns = []
        for index, cells in zip(column_indices, self.load_columns(column_indices), strict=True):
            if isinstance(cells, Column):
                columns.append(cells)
                continue
            name = self.header[index]
            message = f"{self.name}: column {name!r} must hold text or numbers"
            if is_nested(cells.dtype):
                raise ValueError(f"{message}, not {cells.dtype}.")
            try:
                columns.append(Column.from_series(name, cells))
            except pl.exceptions.InvalidOperationError as error:
                raise ValueError(f"{message}: {error}") from error
        return columns

    def _drop_non_data_rows(self, columns: list[Column]) -> list[Column]:
        """Return `columns` without blank rows and repeated headers, and set `data_row_indices`."""
        is_blank = np.all([column.match_rows("") for column in columns], axis=0)
        if is_blank.any():
            # A row with text in any other column is incomplete data, which must raise an error later.
            loaded_names = {column.name for column in columns if column.name}
            for index, name in enumerate(self.header):
                if name not in loaded_names:
                    (other_column,) = self._encode_columns([index])
                    is_blank &= other_column.match_rows("")
        is_header = np.all([column.match_rows(column.name) for column in columns], axis=0) & ~is_blank
        self.add_row_note("Blank rows skipped", is_blank)
        self.add_row_note("Repeats of the header skipped", is_header)
        is_data = ~(is_blank | is_header)
        if is_data.all():
            return columns
        self.data_row_indices = np.flatnonzero(is_data)
        return [column.take_rows(self.data_row_indices) for column in columns]
