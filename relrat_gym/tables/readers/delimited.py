"""The reader for CSV, TSV and other delimited text files."""

import csv
from functools import cache
from itertools import islice
from typing import NamedTuple

from relrat_gym.tables.readers.csv_parser import RaggedRows, allow_long_cells, iter_lines, parse_csv
from relrat_gym.tables.readers.header import HEADER_SEARCH_ROWS, HeaderPredicate, build_frame, find_header
from relrat_gym.tables.table import Table

HEADER_SEARCH_BYTES = 4_000_000
SEPARATOR_SAMPLE_LENGTH = 1000
SEPARATORS = "\t;|,"  # by precedence: in a header with two of these, the comma is punctuation


class _HeaderCandidate(NamedTuple):
    """A row parsed on its own, since title rows need not have the separator of the table."""

    cells: list[str]
    separator: str
    line_count: int


def open_delimited(name: str, data: bytes, is_header: HeaderPredicate) -> Table:
    """Open `data`, the UTF-8 content of file `name`, at the first row that satisfies `is_header`.

    The rows below the header are parsed on first use, which raises `ValueError` if they are malformed.
    """
    candidates = _parse_header_candidates(data, is_header)
    header_index, notes = find_header(name, [candidate.cells for candidate in candidates], is_header)
    header, separator, header_line_count = candidates[header_index]
    skip_lines = header_index + header_line_count

    def format_line(rows: RaggedRows, row_index: int) -> str:
        """Return the line number at which row `row_index` of `rows` starts, for messages."""
        return f"line {skip_lines + rows.count_lines_before(row_index) + 1}"

    @cache
    def parse_rows() -> RaggedRows:
        """Return the rows below the header, and release `data`."""
        nonlocal data
        rows = parse_csv(name, data, separator, skip_lines)
        if (row_index := rows.find_overlong_row(len(header))) is not None:
            raise ValueError(
                f"{name}, {format_line(rows, row_index)}: more cells than the header's {len(header)}. "
                f"Put quotes around any cell that contains {separator!r}."
            )
        data = b""
        return rows

    return Table(
        name=name,
        header=header,
        load_columns=lambda column_indices: [parse_rows().get_column(index) for index in column_indices],
        format_source_row=lambda row_index: format_line(parse_rows(), row_index),
        load_frame=lambda: build_frame(header, map(parse_rows().get_column, range(len(header)))),
        notes=notes,
        is_free_form=True,
        decimal_comma=separator == ";",
    )


def _parse_header_candidates(data: bytes, is_header: HeaderPredicate) -> list[_HeaderCandidate]:
    """Return the row that starts at each of the first lines of `data`, until one satisfies `is_header`."""
    # The additional lines complete a last candidate that has line breaks in its cells.
    lines = list(islice(iter_lines(data[:HEADER_SEARCH_BYTES], errors="ignore"), 2 * HEADER_SEARCH_ROWS))
    candidates = []
    for line_index in range(min(len(lines), HEADER_SEARCH_ROWS)):
        candidates.append(_parse_first_row(lines[line_index:]))
        if is_header(candidates[-1].cells):
            break
    return candidates


def _parse_first_row(lines: list[str]) -> _HeaderCandidate:
    """Return the row that starts at the first of `lines`, with its cells stripped."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    try:
        separator = sniffer.sniff(lines[0][:SEPARATOR_SAMPLE_LENGTH].rstrip("\r\n"), SEPARATORS).delimiter
    except csv.Error:  # the row has a single cell
        separator = ","
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with allow_long_cells():
        cells = [cell.strip() for cell in next(reader)]
    return _HeaderCandidate(cells, separator, reader.line_num)
