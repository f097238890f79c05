"""The reader for Excel and OpenDocument workbooks."""

import zipfile
import zlib
from pathlib import Path

import polars as pl

from relrat_gym.tables.limits import check_workbook_size
from relrat_gym.tables.readers.header import HEADER_SEARCH_ROWS, HeaderPredicate, build_frame, find_header
from relrat_gym.tables.table import Table

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def open_workbook(name: str, path: Path, is_header: HeaderPredicate) -> Table:
    """Open the sheet with a row that satisfies `is_header`, or else the first non-empty sheet.

    Raises:
        ValueError: If the workbook `name` at `path` is malformed or over a limit, or several sheets match.
    """
    sheets = _load_sheets(name, path)
    leading_rows = {
        title: [[(cell or "").strip() for cell in row] for row in sheet.head(HEADER_SEARCH_ROWS).rows()]
        for title, sheet in sheets.items()
    }
    matching_titles = [title for title, rows in leading_rows.items() if any(map(is_header, rows))]
    if len(matching_titles) > 1:
        raise ValueError(
            f"{name}: sheets {matching_titles} each have a known header. Merge them, or save one on its own."
        )
    title = matching_titles[0] if matching_titles else max(sheets, key=lambda key: bool(leading_rows[key]))
    header_index, notes = find_header(name, leading_rows[title], is_header)
    if len(sheets) > 1:
        notes.append(f"Read sheet {title!r} and no other.")
    header = leading_rows[title][header_index]
    body = sheets[title][header_index + 1 :]
    first_row_number = header_index + 2
    return Table(
        name=name,
        header=header,
        load_columns=lambda column_indices: [body.to_series(index) for index in column_indices],
        format_source_row=lambda row_index: f"sheet {title!r}, row {first_row_number + row_index}",
        load_frame=lambda: build_frame(header, body),
        notes=notes,
        is_free_form=True,
    )


def _load_sheets(name: str, path: Path) -> dict[str, pl.DataFrame]:
    """Return the cells, as strings, of each sheet of the workbook `name` at `path`, by title."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            check_workbook_size(name, path)
        workbook = fastexcel.read_excel(path.read_bytes())
        return {
            title: workbook.load_sheet(title, header_row=None, skip_rows=0, dtypes="string").to_polars()
            for title in workbook.sheet_names
        }
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise ValueError(f"{name} cannot be read as a workbook: {str(error).splitlines()[0]}") from error
