"""Dictionary-encoded columns, which are parsed once per distinct value rather than once per row."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

CARDINALITY_SAMPLE_ROWS = 1000
# Integers up to this multiple of the row count are encoded by counting, with no hash table.
MAX_DENSE_INTEGER_RATIO = 10


def is_nested(dtype: pl.DataType) -> bool:
    """Return whether `dtype` holds neither text nor numbers: lists, structs, objects or bytes."""
    return dtype.is_nested() or dtype in (pl.Object, pl.Binary)


def is_continuous(cells: pl.Series) -> bool:
    """Return whether the first `cells` are mostly distinct real numbers, so that encoding saves no work."""
    sample = cells.head(CARDINALITY_SAMPLE_ROWS)
    if sample.dtype == pl.String:
        sample = sample.filter(sample.str.contains(r"^\s*-?\d+[.,]\d+\s*$"))
    return sample.dtype in (pl.String, pl.Float64) and sample.n_unique() > CARDINALITY_SAMPLE_ROWS / 2


def normalize_text(cells: pl.Series) -> pl.Series:
    """Return `cells` as stripped NFC strings, with each Unicode space separator replaced by U+0020.

    The apostrophe with which spreadsheets and `writers.encode_csv` escape a formula is removed.
    """
    texts = pl.lit(cells).cast(pl.String).str.replace_all(r"\p{Zs}", " ").str.strip_chars()
    return pl.select(texts.str.normalize("NFC").str.replace(r"^'('*[=+\-@])", "$1")).to_series()


def parse_numbers(cells: Iterable[str], *, decimal_comma: bool = False) -> NDArray[np.float64]:
    """Parse the cells of one column as numbers with a decimal point or a decimal comma.

    Args:
        cells: The text of each cell.
        decimal_comma: Whether the file may use decimal commas, even if this column shows none.

    Returns:
        Shape (n_cells,), with NaN for a cell that is not a number or is ambiguous. `1,234` is ambiguous
        unless another cell shows that the comma is the decimal separator. So is `1.234` where decimal commas
        are possible, unless another cell shows that the point is.
    """
    texts = pl.Series(values=cells, dtype=pl.String).str.strip_chars().str.replace("−", "-", literal=True)
    if not (decimal_comma or texts.str.contains(",", literal=True).any()):
        return texts.cast(pl.Float64, strict=False).to_numpy(writable=True)
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    may_be_thousands = texts.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    has_comma = texts.str.contains(",", literal=True) & numbers.is_not_null()
    has_point = texts.str.contains(".", literal=True) & numbers.is_not_null()
    if not (has_comma & ~may_be_thousands).any():
        numbers = numbers.set(has_comma & may_be_thousands, None)
    if (decimal_comma or has_comma.any()) and not (has_point & ~may_be_thousands).any():
        numbers = numbers.set(has_point & may_be_thousands, None)
    return numbers.to_numpy(writable=True)


def mark_repeats(keys: np.ndarray) -> NDArray[np.bool_]:
    """Return a mask, shape (n_keys,), of the entries of `keys` that equal an earlier entry."""
    return ~pl.Series(keys).is_first_distinct().to_numpy()


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column, in which row `i` holds `values[codes[i]]`.

    Attributes:
        name: The column's name in the header.
        values: The dictionary, of length n_values: floats (null if missing) or stripped strings ("" if
            missing). Entries may repeat.
        codes: Each row's index into `values`, shape (n_rows,).
    """

    name: str
    values: pl.Series
    codes: NDArray[np.integer]

    @classmethod
    def from_series(cls, name: str, cells: pl.Series) -> Self:
        """Return the column `name` that encodes `cells`, of any scalar dtype."""
        if cells.dtype.is_float():
            return cls._from_floats(name, cells.fill_nan(None))
        if cells.dtype.is_decimal():
            cells = cells.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "$1")
        if is_continuous(cells):
            return cls(name, cells.fill_null("").str.strip_chars(), np.arange(len(cells), dtype=np.int32))
        if cells.dtype.is_integer():
            integers = cells.cast(pl.Int64, strict=False)
            if integers.is_between(0, MAX_DENSE_INTEGER_RATIO * len(cells)).fill_null(False).all():
                return cls._from_dense_integers(name, integers.to_numpy())
        if cells.dtype != pl.Categorical:
            cells = cells.cast(pl.String).cast(pl.Categorical)
        return cls._from_categorical(name, cells.fill_null(""))

    @classmethod
    def _from_floats(cls, name: str, cells: pl.Series) -> Self:
        """Return the column `name` with Float64 values for `cells`, of any float dtype with null for NaN."""
        doubles = cells.cast(pl.Float64)
        if is_continuous(doubles):
            return cls(name, doubles, np.arange(len(cells), dtype=np.int32))
        values = doubles.unique().sort(nulls_last=True)
        codes = np.searchsorted(values.to_numpy(), doubles.to_numpy())
        # The shortest decimal form of a Float32 0.1 is 0.1; a direct cast gives 0.10000000149.
        return cls(name, values.cast(cells.dtype).cast(pl.String).cast(pl.Float64), codes)

    @classmethod
    def _from_dense_integers(cls, name: str, integers: NDArray[np.int64]) -> Self:
        """Return the column `name` for small non-negative `integers`, shape (n_rows,)."""
        is_used = np.bincount(integers) > 0
        code_by_integer = is_used.cumsum(dtype=np.int32) - 1
        return cls(name, pl.Series(np.flatnonzero(is_used)).cast(pl.String), code_by_integer[integers])

    @classmethod
    def _from_categorical(cls, name: str, cells: pl.Series) -> Self:
        """Return the column `name` for the Categorical `cells`, which have no nulls."""
        unique_cells = cells.unique()
        category_ids = unique_cells.to_physical().to_numpy()
        code_by_category = np.zeros(category_ids.max(initial=0) + 1, np.int32)
        code_by_category[category_ids] = np.arange(len(category_ids))
        return cls(name, normalize_text(unique_cells), code_by_category[cells.to_physical().to_numpy()])

    def get_value_texts(self) -> pl.Series:
        """Return each of `values` as a string, with "" for a missing value."""
        if self.values.dtype == pl.String:
            return self.values
        # pandas converts integer ids to floats if one is missing, so 7.0 must equal 7.
        return self.values.cast(pl.String).str.strip_suffix(".0").fill_null("")

    def get_row_texts(self) -> pl.Series:
        """Return each row's cell as a string, with "" for a missing value."""
        return self.get_value_texts().gather(self.codes)

    def parse_value_numbers(self, decimal_comma: bool) -> NDArray[np.float64]:
        """Return `values` as numbers or NaN, shape (n_values,). `decimal_comma` is as in `parse_numbers`."""
        if self.values.dtype == pl.String:
            return parse_numbers(self.values, decimal_comma=decimal_comma)
        return self.values.to_numpy(writable=True)

    def parse_numbers_and_booleans(self, decimal_comma: bool) -> NDArray[np.float64]:
        """Return `parse_value_numbers(decimal_comma)`, with 1 for the value `true` and 0 for `false`."""
        numbers = self.parse_value_numbers(decimal_comma)
        text_indices = np.flatnonzero(np.isnan(numbers))
        texts = self.values.gather(text_indices).cast(pl.String).str.to_lowercase()
        numbers[text_indices] = texts.replace_strict({"true": 1.0, "false": 0.0}, default=np.nan).to_numpy()
        return numbers

    def match_rows(self, text: str) -> NDArray[np.bool_]:
        """Return a mask, shape (n_rows,), of the rows whose cell equals `text`."""
        is_match = (self.get_value_texts() == text).to_numpy()
        return is_match[self.codes] if is_match.any() else np.zeros(len(self.codes), bool)

    def take_rows(self, row_indices: NDArray[np.integer]) -> "Column":
        """Return the rows at `row_indices` as a column whose dictionary has no unused values."""
        codes = self.codes[row_indices]
        is_used = np.bincount(codes, minlength=len(self.values)) > 0
        new_codes = np.cumsum(is_used, dtype=np.int32) - 1
        return Column(self.name, self.values.filter(is_used), new_codes[codes])
