"""The readers for pandas, polars and Arrow data frames."""

from collections.abc import Hashable, Iterator
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relrat_gym._utils.threads import parallel_map
from relrat_gym.tables.column import Column, is_nested, normalize_text
from relrat_gym.tables.conversations import is_conversation, render_conversations
from relrat_gym.tables.limits import check_row_count
from relrat_gym.tables.table import Table

FRAME_NAME = "The data frame"


class _FlatColumn(NamedTuple):
    """A column of a polars frame, or a field of one of its struct columns."""

    name: str
    expression: pl.Expr
    dtype: pl.DataType


def open_dataframe(frame: Any) -> Table:
    """Open the pandas, polars or Arrow `frame`.

    Raises:
        ValueError: If `frame` is of another type, or is over the limit on rows.
    """
    # Duck typing avoids importing pandas and pyarrow.
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        return _open_pandas(frame)
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return open_lazy_frame(FRAME_NAME, frame.lazy())
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        return open_lazy_frame(FRAME_NAME, pl.DataFrame(frame).lazy())
    raise ValueError(f"Expected a path or a pandas, polars or Arrow frame, not {type(frame).__name__}.")


def open_lazy_frame(name: str, frame: pl.LazyFrame) -> Table:
    """Open `frame` as the table `name`, with structs flattened and conversations rendered as text."""

    def collect_query(query: pl.LazyFrame) -> pl.DataFrame:
        """Execute `query`, and convert a polars error to `ValueError`."""
        try:
            return query.collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{name} cannot be read: {str(error).splitlines()[0]}") from error

    check_row_count(name, collect_query(frame.select(pl.len())).item())
    columns = [
        flat_column
        for index, (column_name, dtype) in enumerate(frame.collect_schema().items())
        for flat_column in _flatten_column(column_name, pl.nth(index), dtype)
    ]

    def load_columns(column_indices: list[int]) -> list[pl.Series]:
        """Return the columns at `column_indices`, with strings dictionary-encoded during the scan."""
        query = frame.select(columns[index].expression.alias(str(index)) for index in set(column_indices))
        loaded = collect_query(query.cast({pl.String: pl.Categorical}))
        return [loaded[str(index)] for index in column_indices]

    return Table(
        name=name,
        header=[column.name.strip() for column in columns],
        load_columns=load_columns,
        format_source_row=_format_frame_row,
        load_frame=lambda: collect_query(frame),
        nested_column_indices=frozenset(
            index for index, column in enumerate(columns) if is_nested(column.dtype)
        ),
    )


def _format_frame_row(row_index: int) -> str:
    """Return the location of row `row_index` of a data frame, for messages."""
    return f"row {row_index} (counting from 0)"


def _flatten_column(name: str, expression: pl.Expr, dtype: Any) -> Iterator[_FlatColumn]:
    """Yield the column `name`, or if `dtype` is a struct, each field of `expression` as `name.field`."""
    if isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _flatten_column(
                f"{name}.{field.name}", expression.struct.field(field.name), field.dtype
            )
    elif is_conversation(dtype):
        yield _FlatColumn(name, render_conversations(expression, dtype), pl.String())
    else:
        yield _FlatColumn(name, expression, dtype)


def _open_pandas(frame: Any) -> Table:
    """Open the pandas `frame`. It is not converted to polars, which rejects columns of mixed types."""
    check_row_count(FRAME_NAME, len(frame))
    header = [str(name).strip() for name in frame.columns]
    is_unhashable = [not isinstance(cell, Hashable) for row in frame.head(1).to_numpy() for cell in row]

    def load_columns(column_indices: list[int]) -> list[Column]:
        """Return the columns at `column_indices`, encoded in parallel."""
        names = [header[index] for index in column_indices]
        return parallel_map(_encode_pandas_series, names, [frame.iloc[:, index] for index in column_indices])

    return Table(
        name=FRAME_NAME,
        header=header,
        load_columns=load_columns,
        format_source_row=_format_frame_row,
        load_frame=lambda: pl.from_pandas(frame),
        nested_column_indices=frozenset(np.flatnonzero(is_unhashable).tolist()),
    )


def _encode_pandas_series(name: str, series: Any) -> Column:
    """Return the pandas `series` as the dictionary-encoded column `name`."""
    if series.dtype.kind == "f":
        dtype = np.float32 if getattr(series.dtype, "itemsize", None) == 4 else np.float64
        return Column.from_series(name, pl.Series(series.to_numpy(dtype, na_value=np.nan)))
    try:
        codes, unique_values = series.factorize()
    except (TypeError, NotImplementedError) as error:
        raise ValueError(
            f"{FRAME_NAME}: column {name!r} must hold text or numbers ({error}). "
            "For conversations or records, pass polars.from_pandas(frame)."
        ) from error
    texts = [_format_scalar(value) for value in unique_values.tolist()]
    if codes.min(initial=0) < 0:
        texts.append("")  # a missing value has the code −1, which indexes the last entry
    values = normalize_text(pl.Series(texts, dtype=pl.String))
    # An Arrow dictionary column factorizes to all its categories; `take_rows` drops the unused ones.
    return Column(name, values, np.arange(len(values))).take_rows(codes)


def _format_scalar(value: object) -> str:
    """Return `value` as the text that the same cell would have in a polars frame."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return text.rstrip("0").removesuffix(".") if "." in text else text
    if isinstance(value, bool | float | np.bool_ | np.floating):
        return str(value).lower().removesuffix(".0")
    return str(value)
