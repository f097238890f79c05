"""The reader for JSON Lines, and for JSON arrays of objects."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import polars as pl

from relrat_gym.tables.limits import check_json_depth
from relrat_gym.tables.readers.dataframe import open_lazy_frame
from relrat_gym.tables.table import Record, Table

SAMPLE_ROWS = 1000  # for schema inference
# Python writes these constants, which are not JSON. The first alternative skips over strings.
_NON_FINITE_PATTERN = re.compile(rb'(?P<string>"[^"\\]*+(?:\\.[^"\\]*+)*+")|NaN|-?Infinity')
# The first two alternatives skip over escaped backslashes and valid surrogate pairs.
_SURROGATE_PATTERN = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<unpaired>u[dD][89a-fA-F]\w\w))"
)


def open_json(name: str, data: bytes) -> Table:
    """Open `data`, the content of the JSON or JSON Lines file `name`.

    Raises:
        ValueError: If `data` is empty, malformed or nested too deeply.
    """
    encoding = json.detect_encoding(data)
    if encoding != "utf-8":
        data = data.decode(encoding).encode()
    check_json_depth(name, data)
    data, notes = _replace_unpaired_surrogates(data)
    if b"NaN" in data or b"Infinity" in data:
        data = _NON_FINITE_PATTERN.sub(lambda match: match["string"] or b"null", data)
    # An advice log is appended to while it is read, so its last line may be incomplete.
    if data.startswith(b'{"advice_log"') and not data.rstrip().endswith(b"}"):
        data = data[: data.rfind(b"\n") + 1]
        notes.append(f"Line {len(data.splitlines()) + 1} was skipped: it was cut off as it was written.")
    if not data or data.isspace():
        raise ValueError(f"{name} is empty.")
    document = _JsonDocument(name, data)
    return replace(
        open_lazy_frame(name, document.read_text_frame().lazy()),
        format_source_row=document.format_source_row,
        load_frame=cache(document.read_typed_frame),
        load_records=document.read_records,
        notes=notes,
    )


def _replace_unpaired_surrogates(data: bytes) -> tuple[bytes, list[str]]:
    """Return the JSON `data` with U+FFFD for each unpaired surrogate escape, and a note if there is any.

    UTF-8 cannot represent such a code point, and polars would silently decode it as NUL.
    """
    if b"\\" not in data:
        return data, []
    spans = [match.span() for match in _SURROGATE_PATTERN.finditer(data) if match["unpaired"]]
    if not spans:
        return data, []
    replaced = bytearray(data)
    for start, end in spans:
        replaced[start:end] = rb"\ufffd"
    note = f"Unpaired UTF-16 surrogates, as from a truncated emoji, were read as U+FFFD: {len(spans):,}."
    return bytes(replaced), [note]


class _JsonDocument:
    """JSON Lines or a JSON array of objects.

    Args:
        name: Identifies the file in messages.
        data: Its content, in UTF-8.
    """

    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.data = data
        self.is_array = bool(re.match(rb"\s*\[", data))

    def read_typed_frame(self) -> pl.DataFrame:
        """Return the records as a frame, with dtypes inferred from all of them."""
        read_frame = pl.read_json if self.is_array else pl.read_ndjson
        with self._convert_parse_errors():
            return read_frame(self.data, infer_schema_length=None)

    def read_text_frame(self) -> pl.DataFrame:
        """Return the records as a frame. For JSON Lines, scalars are strings, which needs less inference."""
        if self.is_array:
            return self.read_typed_frame()
        with self._convert_parse_errors():
            frame = self._read_lines_as_text(SAMPLE_ROWS)
            # Schema inference costs more than parsing. The sample was sufficient if every key gave a cell.
            is_complete = sum(column.count() for column in frame) == self.data.count(b'":')
            return frame if is_complete else self._read_lines_as_text(None)

    def read_records(self) -> list[Record]:
        """Return the records as Python objects, with their own keys and types."""
        if self.is_array:
            return json.loads(self.data)
        return [json.loads(line) for line in self.data.split(b"\n") if line.strip()]

    def format_source_row(self, row_index: int) -> str:
        """Return the record number or line number of record `row_index`, for messages."""
        return f"record {row_index + 1}" if self.is_array else f"line {self._line_numbers[row_index]}"

    @cached_property
    def _line_numbers(self) -> list[int]:
        """The 1-based number of each non-blank line."""
        return [number for number, line in enumerate(self.data.split(b"\n"), 1) if line.strip()]

    def _read_lines_as_text(self, sample_size: int | None) -> pl.DataFrame:
        """Read the keys of the first `sample_size` lines (None for all) from every line, as strings."""
        schema = pl.scan_ndjson(self.data, infer_schema_length=sample_size).collect_schema()
        return pl.read_ndjson(self.data, schema={key: _to_text_dtype(dtype) for key, dtype in schema.items()})

    @contextmanager
    def _convert_parse_errors(self) -> Iterator[None]:
        """Convert a polars error, which has no location, to a `ValueError` that has one."""
        try:
            yield
        except pl.exceptions.PolarsError as error:
            description = self._describe_syntax_error() or f": {error}"
            raise ValueError(
                f"{self.name}{description}. Write one object per line, or one array of objects, in UTF-8."
            ) from error

    def _describe_syntax_error(self) -> str | None:
        """Return the location and cause of the first invalid record, or None if `json` accepts them all."""
        unit = "record" if self.is_array else "line"
        number = 0
        try:
            for number, entry in enumerate(
                json.loads(self.data) if self.is_array else self.data.split(b"\n"), 1
            ):
                record = entry if self.is_array else json.loads(entry.strip() or "{}")
                if not isinstance(record, dict):
                    return f", {unit} {number}: expected an object"
        except ValueError as error:
            line_number = number or getattr(error, "lineno", 1)
            return f", line {line_number}: not valid JSON ({getattr(error, 'msg', error)})"
        return None


def _to_text_dtype(dtype: Any) -> pl.DataType:
    """Return `dtype` with every scalar type replaced by String, which accepts any JSON value."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _to_text_dtype(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_to_text_dtype(dtype.inner))
    return pl.String()
