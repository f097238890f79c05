"""Writing tables as CSV, JSON Lines or Parquet."""

import io
import json
import re
from pathlib import Path

import polars as pl

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym._utils.storage import StrPath, atomic_write
from relrat_gym.tables.table import Record

NESTED_FORMATS = (".parquet", ".jsonl")  # the suffixes of the formats that can hold lists and structs
_FORMULA_PREFIX_PATTERN = r"^('*[=+\-@])"


def write_table(table: pl.DataFrame, path: StrPath) -> None:
    """Write `table` in the format of `path`'s suffix. The default is CSV, with nested cells as JSON."""
    suffix = Path(path).suffix.lower()
    if suffix not in NESTED_FORMATS:
        write_csv(_encode_nested_columns(table), path)
        return
    with atomic_write(path) as file:
        if suffix == ".parquet":
            table.write_parquet(file)
        else:
            table.write_ndjson(file)


def write_json_lines(records: list[Record], path: StrPath) -> None:
    """Write `records` to `path` with their own keys and types. Dates and decimals become text.

    Raises:
        ValueError: If a record holds bytes.
    """

    def encode_scalar(value: object) -> str:
        """Return the text of `value`, whose type JSON lacks."""
        if isinstance(value, bytes):
            raise ValueError(f"{path} cannot hold binary cells, such as images. Write a .parquet file.")
        return str(value)

    with atomic_write(path) as file:
        for record in records:
            file.write(json.dumps(record, ensure_ascii=False, default=encode_scalar).encode() + b"\n")


def write_csv(table: pl.DataFrame, path: StrPath) -> None:
    """Atomically write `encode_csv(table)` to `path`."""
    with atomic_write(path) as file:
        file.write(encode_csv(table))


def encode_csv(table: pl.DataFrame) -> bytes:
    """Return `table` as CSV in UTF-8 with a byte-order mark.

    A cell or column name that a spreadsheet would evaluate as a formula is escaped with a leading
    apostrophe, which `column.normalize_text` removes on reading.
    """
    check_polars_after_fork()
    escaped = table.with_columns(pl.col(pl.String).str.replace(_FORMULA_PREFIX_PATTERN, "'$1"))
    escaped = escaped.rename(lambda name: re.sub(_FORMULA_PREFIX_PATTERN, r"'\1", name))
    buffer = io.BytesIO()
    escaped.write_csv(buffer, include_bom=True)
    return buffer.getvalue()


def _encode_nested_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with each list or struct cell as JSON text."""
    encoded_columns = []
    for index, (name, dtype) in enumerate(table.schema.items()):
        if dtype.is_nested():
            # polars encodes only structs, so the cell is wrapped in one, and the wrapper's text is removed.
            wrapped = pl.struct(cell=pl.nth(index)).struct.json_encode()
            encoded_columns.append(wrapped.str.strip_prefix('{"cell":').str.strip_suffix("}").alias(name))
    return table.with_columns(encoded_columns)
