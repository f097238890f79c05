"""Selection of the reader for a file or a data frame."""

import os
from pathlib import Path
from typing import Any

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym.tables.limits import check_file_size
from relrat_gym.tables.readers.dataframe import open_dataframe
from relrat_gym.tables.readers.delimited import open_delimited
from relrat_gym.tables.readers.excel import WORKBOOK_SUFFIXES, open_workbook
from relrat_gym.tables.readers.header import HeaderPredicate
from relrat_gym.tables.readers.json_records import open_json
from relrat_gym.tables.readers.parquet import is_parquet_source, open_parquet
from relrat_gym.tables.readers.preflib import PREFLIB_SUFFIXES, open_preflib
from relrat_gym.tables.readers.sqlite import is_database, open_study
from relrat_gym.tables.readers.text import convert_to_utf8, is_gzip, read_bytes
from relrat_gym.tables.table import Table


def open_table(source: Any, is_header: HeaderPredicate) -> Table:
    """Open a source as a `Table`. A file's format is selected by its suffix, and is CSV by default.

    Args:
        source: A path, or a pandas, polars or Arrow frame.
        is_header: Distinguishes the header from any title rows above it, in text files and sheets.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If the source is malformed or over a limit.
    """
    check_polars_after_fork()
    if not isinstance(source, str | os.PathLike):
        return open_dataframe(source)
    name = str(source)
    path = Path(source).expanduser()
    byte_count = path.stat().st_size  # raises for a missing file of any format
    if is_parquet_source(path):
        return open_parquet(name, path)
    if is_database(path):
        return open_study(name, path)
    check_file_size(name, byte_count)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return open_workbook(name, path, is_header)
    return _open_text_file(name, path, is_header)


def _open_text_file(name: str, path: Path, is_header: HeaderPredicate) -> Table:
    """Open the JSON, PrefLib or delimited file `name` at `path`. `is_header` is as in `open_table`."""
    suffix = (Path(path.stem) if is_gzip(path) else path).suffix.lower()
    data = read_bytes(name, path, is_line_based=suffix != ".json")
    if "json" in suffix:
        return open_json(name, data)
    data, encoding_notes = convert_to_utf8(name, data)
    if suffix in PREFLIB_SUFFIXES:
        table = open_preflib(name, data.decode())
    else:
        table = open_delimited(name, data, is_header)
    table.notes += encoding_notes
    return table
