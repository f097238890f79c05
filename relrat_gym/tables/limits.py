"""Limits on input files, checked before a parser allocates memory for their content."""

import re
import zipfile
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import numpy as np

MAX_ROWS = 50_000_000
MAX_FILE_BYTES = 4_000_000_000  # after decompression; Parquet is exempt, since it is read by column
MAX_LINE_BYTES = 100_000_000
MAX_JSON_DEPTH = 64
MAX_SHEET_CELLS = 100_000_000
CHUNK_BYTES = 2**22

_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE_BY_BYTE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_MULTI_LETTER_COLUMN_PATTERN = re.compile(rb'c r="([A-Z]{2,3})\d+"[^>/]*>')
_LAST_ROW_NUMBER_PATTERN = re.compile(rb'.*c r="[A-Z]+(\d+)"[^>/]*>', re.DOTALL)


def check_row_count(name: str, row_count: int) -> None:
    """Raise `ValueError` if `row_count`, a lower bound on the rows of table `name`, is over the limit."""
    if row_count > MAX_ROWS:
        raise ValueError(
            f"{name} has at least {row_count:,} rows; the limit is {MAX_ROWS:,}. "
            "Merge equal rows and give them a weight."
        )


def check_file_size(name: str, byte_count: int) -> None:
    """Raise `ValueError` if `byte_count`, the uncompressed size of file `name`, is over the limit."""
    if byte_count > MAX_FILE_BYTES:
        raise ValueError(
            f"{name} is over the limit of {MAX_FILE_BYTES:,} bytes, uncompressed. Save it as Parquet."
        )


def iter_checked_chunks(name: str, file: BufferedIOBase, is_line_based: bool) -> Iterator[bytes]:
    """Yield the content of `file` in chunks, and raise `ValueError` as soon as it is over a limit.

    `name` identifies the file in errors. The limits on line count and length apply only if `is_line_based`.
    """
    byte_count = 0
    line_count = 0
    line_length = 0
    while chunk := file.read(CHUNK_BYTES):
        byte_count += len(chunk)
        check_file_size(name, byte_count)
        if is_line_based:
            codes = np.frombuffer(chunk, np.uint8)
            line_count += int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))
            check_row_count(name, line_count - 1)
            last_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            line_length = line_length + len(chunk) if last_break < 0 else len(chunk) - last_break - 1
            if line_length > MAX_LINE_BYTES:
                raise ValueError(
                    f"{name}: line {line_count + 1:,} is over the limit of {MAX_LINE_BYTES:,} bytes."
                )
        yield chunk


def check_json_depth(name: str, data: bytes) -> None:
    """Raise `ValueError` if `data`, the UTF-8 JSON of file `name`, is nested too deeply.

    polars parses recursively, and would overflow its stack.
    """
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    tokens = np.frombuffer(unescaped.translate(None, _NON_STRUCTURAL_BYTES).replace(b'""', b""), np.uint8)
    depth = 0
    starts_in_string = False
    for start in range(0, len(tokens), CHUNK_BYTES):
        chunk = tokens[start : start + CHUNK_BYTES]
        in_string = np.logical_xor.accumulate(chunk == ord('"')) ^ starts_in_string
        depths = depth + np.cumsum(_DEPTH_CHANGE_BY_BYTE[chunk] * ~in_string, dtype=np.int64)
        if depths.max() > MAX_JSON_DEPTH:
            raise ValueError(
                f"{name} has arrays or objects nested over the limit of {MAX_JSON_DEPTH} levels."
            )
        depth = depths[-1]
        starts_in_string = in_string[-1]


def check_workbook_size(name: str, path: Path) -> None:
    """Raise `ValueError` if the zipped workbook `name` at `path` has too many bytes, or cells in a sheet."""
    with zipfile.ZipFile(path) as archive:
        check_file_size(name, sum(member.file_size for member in archive.infolist()))
        for member_name in archive.namelist():
            if member_name.startswith("xl/worksheets/") and member_name.endswith(".xml"):
                row_count, column_count = _measure_sheet(archive, member_name)
                if row_count * column_count > MAX_SHEET_CELLS:
                    raise ValueError(
                        f"{name}: {Path(member_name).stem} spans {row_count:,} rows and {column_count:,} "
                        f"columns; the limit is {MAX_SHEET_CELLS:,} cells. Delete any stray cell."
                    )


def _measure_sheet(archive: zipfile.ZipFile, member_name: str) -> tuple[int, int]:
    """Return the last row and column number (at least 26) with a value in sheet `member_name` of `archive`.

    fastexcel allocates a dense array of that shape.
    """
    row_count = 0
    column_names = {b"Z"}
    with archive.open(member_name) as file:
        while chunk := file.read(CHUNK_BYTES):
            column_names.update(_MULTI_LETTER_COLUMN_PATTERN.findall(chunk))
            if match := _LAST_ROW_NUMBER_PATTERN.match(chunk):
                row_count = max(row_count, int(match[1]))
    column_numbers = (
        sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
        for letters in column_names
    )
    return row_count, max(column_numbers)
