"""Read a text file that has one item on each line, and tell it from a table."""

import re
from pathlib import Path

from relrat_gym.collect.items.columns import NAME_COLUMNS, TEXT_COLUMNS, count_known_columns
from relrat_gym.collect.items.item import Notify, format_examples
from relrat_gym.tables.readers.csv_parser import parse_csv
from relrat_gym.tables.schema_detection import normalize_name

LIST_HINT = "If each line is one item, add a first line that says text."
# Other column names, such as `content` or `system`, are more likely to be items in a list.
_LIST_HEADERS = ("text", "response", "name", "model", "item", "items")
_UNUSED_SEPARATOR = "\x1f"  # makes the CSV parser return each row as one cell
_CODE_FENCE = re.compile(r"\s*```\w*\s*")


def is_plain_list(path: Path, content: str, header: list[str]) -> bool:
    """Return whether `content`, the text of `path`, has one column.

    `header` is the row that would be the header if the file were a table.
    """
    if len(header) == 1:
        return True
    if count_known_columns(header) > 1:
        return False
    lines = [line for line in content.split("\n") if line.strip()]
    if _is_list_header(path, lines[0].strip('" ')):
        return True
    # Outside CSV files, a comma followed by a space is punctuation.
    separator = r"[\t,;|]" if _is_csv(path) else r"(?:\t|[,;|](?! ))"
    has_quoted_cell = re.search(f'{separator}"|"{separator}', content)
    separated_line_count = sum(bool(re.search(separator, line)) for line in lines)
    return not has_quoted_cell and 2 * separated_line_count < len(lines)


def parse_list(path: Path, content: str, notify: Notify) -> list[str]:
    """Return the items in `content`, the text of `path`, without any header, code fence or blank line.

    Quotation marks are CSV syntax in a CSV file or below a header, and part of the item otherwise.
    `notify` is called for each non-blank line that is dropped, and for a header-like line that is kept.

    Raises:
        ValueError: If there is no item, or the first lines could be either a title or items.
    """
    rows = content.split("\n")
    first_row = next((row for row in rows if row.strip() and not _CODE_FENCE.fullmatch(row)), "")
    has_header = _is_list_header(path, first_row.strip('" '))
    if has_header or _is_csv(path):
        records = parse_csv(str(path), content.encode(), _UNUSED_SEPARATOR, skip_lines=0)
        if records.find_overlong_row(1) is not None:
            raise ValueError(f"{path} contains the control character U+001F. Remove it.")
        rows = records.get_column(0).fill_null("").to_list()
    if fences := [row for row in rows if _CODE_FENCE.fullmatch(row)]:
        notify(f"Skipped code fences: {format_examples(fences)}.")
        rows = [row for row in rows if not _CODE_FENCE.fullmatch(row)]
    texts = [row for row in rows if row.strip()]
    if has_header:
        report_ambiguous_header(texts.pop(0), notify)
    else:
        _check_for_title(path, rows, notify)
    if not texts:
        raise ValueError(f"{path} has no items.")
    return texts


def report_ambiguous_header(header: str, notify: Notify) -> None:
    """Call `notify` if `header`, the only column name of a file, could have been meant as an item."""
    if normalize_name(header) != "text":
        notify(f"Read {header!r} as the header. If it is an item, add a first line that says text.")


def _check_for_title(path: Path, rows: list[str], notify: Notify) -> None:
    """Report a column name among `rows` of the list `path`, since it may be a header below a title."""
    index = next((index for index, row in enumerate(rows) if normalize_name(row) in _LIST_HEADERS), None)
    if index is None:
        return
    hint = "If it is the header, delete the lines above it."
    starts_paragraph = not rows[index - 1].strip() and "".join(rows[index + 1 : index + 2]).strip()
    if starts_paragraph or (_is_csv(path) and normalize_name(rows[index]) == "text"):
        raise ValueError(f"{path}: {rows[index]!r} could be a header or an item. {hint} {LIST_HINT}")
    notify(f"Read {rows[index]!r} as an item. {hint}")


def _is_list_header(path: Path, first_line: str) -> bool:
    """Return whether `first_line` of the one-column file `path` is a header."""
    return normalize_name(first_line) in (TEXT_COLUMNS + NAME_COLUMNS if _is_csv(path) else _LIST_HEADERS)


def _is_csv(path: Path) -> bool:
    """Return whether `path` is named as a CSV or TSV file, compressed or not."""
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
