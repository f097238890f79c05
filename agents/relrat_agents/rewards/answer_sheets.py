"""Exporting queries as clips and an answer sheet for human raters, and importing the completed sheets."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import polars as pl

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym._utils.storage import StrPath, atomic_write
from relrat_gym.collect.export import MANIFEST_FILE, QUERIES_FILE, build_offline_page, get_sprite_sheet_path
from relrat_gym.collect.store import select_counted_question_ids
from relrat_gym.collect.tasks.clips import load_answered_queries
from relrat_gym.feedback.clips import format_question, make_sprite_sheet, redact_query, render_gif
from relrat_gym.feedback.query_serialization import load_queries, save_queries
from relrat_gym.preferences.trajectories import COMPARISON, DEMONSTRATION, E_STOP, Query
from relrat_gym.tables.outcomes import SCORE_BY_SIDE_NAME, TIE_PATTERN
from relrat_gym.tables.readers.sqlite import connect_to_study, is_database
from relrat_gym.tables.schema_detection import find_column, normalize_name
from relrat_gym.tables.sources import open_table
from relrat_gym.tables.writers import write_csv

SHEET_FILE = "answers.csv"
REQUIRED_COLUMNS = ("query", "rater", "answer")
HINT_COLUMNS = ("question", "clip")  # for the rater to read
MAX_FPS = 50  # browsers slow down a GIF whose frames last under 20 ms
MAX_REPORTED_ERRORS = 50


def export_queries(queries: Sequence[Any], folder: StrPath, fps: float = 5, instructions: str = "") -> Path:
    """Write `queries` for human raters: a web page that presents them, a GIF of each, and an answer sheet.

    Args:
        queries: Queries whose segments have frames.
        folder: The output directory, which must hold no earlier export. `relrat serve` accepts it too.
        fps: The playback speed, in steps per second.
        instructions: The description of the task that the page shows.

    Returns:
        The path of the answer sheet.

    Raises:
        FileExistsError: If `folder` holds an export.
        ValueError: If `queries` is empty or lacks frames, or `fps` is out of range.
    """
    check_polars_after_fork()
    directory = Path(folder)
    for path in (directory / SHEET_FILE, directory / QUERIES_FILE):
        if path.exists():
            raise FileExistsError(f"{path} exists, and answers may depend on it; export to another directory")
    if not queries or not 0 < fps <= MAX_FPS:
        raise ValueError(
            f"an export needs queries, and fps above 0 and up to {MAX_FPS}, not {len(queries)} and {fps}"
        )
    redacted_queries = list(map(redact_query, queries))
    queries_by_id = {
        str(redacted.id): query for redacted, query in zip(redacted_queries, queries, strict=True)
    }
    _write_clips_and_page(directory, queries_by_id, fps, instructions)
    distinct_queries = list({(query.id, query.rater): query for query in redacted_queries}.values())
    save_queries(directory / QUERIES_FILE, distinct_queries)
    _write_sheet(directory / SHEET_FILE, distinct_queries)
    return directory / SHEET_FILE


def import_answers(folder: StrPath, sheet: Any = None) -> list[Query]:
    """Read the answered queries of an export or a study.

    Args:
        folder: The directory of the export, or the `.db` file of a study of clips.
        sheet: A completed sheet in any table format, or a list of them. The default is the export's own
            sheet, with any `answers-NAME.csv` from its web page that is in `folder`.

    Returns:
        A query for each distinct query id and rater that has an answer.

    Raises:
        ValueError: If any row is invalid. The message gives the location of each.
    """
    if is_database(folder):
        with connect_to_study(folder) as database:
            return load_answered_queries(database, select_counted_question_ids(database))
    parser = _AnswerParser(folder)
    errors = []
    error_count = 0
    for source in _list_sheets(Path(folder), sheet):
        for row in _iter_sheet_rows(source):
            try:
                parser.add_row(row)
            except ValueError as error:
                error_count += 1
                if error_count <= MAX_REPORTED_ERRORS:
                    errors.append(f"{row.format_location()}: {error}")
    if error_count > MAX_REPORTED_ERRORS:
        errors.append(f"… and {error_count - MAX_REPORTED_ERRORS:,} more")
    if errors:
        raise ValueError("\n".join(errors))
    return list(parser.answers.values())


def _write_clips_and_page(
    directory: Path, queries_by_id: dict[str, Any], fps: float, instructions: str
) -> None:
    """Write the sprite sheets and GIFs of `queries_by_id`, the manifest and the page to `directory`."""
    sprite_metadata = {}
    for query_id, query in queries_by_id.items():
        sprite_sheets = list(map(make_sprite_sheet, query.segments))
        sprite_metadata[query_id] = [sprite_sheet.metadata for sprite_sheet in sprite_sheets]
        for index, sprite_sheet in enumerate(sprite_sheets):
            _write_bytes(directory / get_sprite_sheet_path(query_id, index), sprite_sheet.image)
        _write_bytes(directory / _get_gif_path(query_id), render_gif(query, fps))
    manifest = {"fps": fps, "instructions": instructions, "films": sprite_metadata}
    for relative_path, content in build_offline_page(queries_by_id, manifest).items():
        _write_bytes(directory / relative_path, content)
    _write_bytes(directory / MANIFEST_FILE, json.dumps(manifest).encode())


def _write_sheet(path: Path, queries: list[Query]) -> None:
    """Write a CSV file to `path` with a row for each of `queries`, and an empty answer column."""
    rows = [
        {
            "query": query.id,
            "rater": _format_rater_cell(query.rater) or None,
            "question": format_question(query),
            "clip": _get_gif_path(str(query.id)),
        }
        for query in queries
    ]
    write_csv(pl.DataFrame(rows, dict.fromkeys(REQUIRED_COLUMNS + HINT_COLUMNS, pl.String)), path)


def _write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as file:
        file.write(content)


def _get_gif_path(query_id: str) -> str:
    """Return the path of the GIF of `query_id`, relative to the export's directory."""
    return f"clips/{query_id}.gif"


def _format_rater_cell(rater: Hashable) -> str:
    """Return the cell text for `rater`. An apostrophe stops a spreadsheet from converting `007` to 7."""
    text = "" if rater is None else str(rater)
    return f"'{text}" if re.match(r"[\d.(]", text) else text


def _normalize_rater_cell(text: str) -> str:
    """Return `text` without a leading apostrophe, surrounding whitespace or case."""
    return text.removeprefix("'").strip().casefold()


class _SheetRow(NamedTuple):
    """The text of one row's cells."""

    query_id: str
    rater: str
    answer: str
    hints: list[str]  # the cells of any `HINT_COLUMNS`
    format_location: Callable[[], str]  # deferred, because finding a row's line number is slow


def _list_sheets(directory: Path, sheet: Any) -> Sequence[Any]:
    """Return the tables that the `sheet` argument of `import_answers` denotes for `directory`."""
    if sheet is None:
        return sorted(directory.glob("answers*.csv")) or [directory / SHEET_FILE]
    return sheet if isinstance(sheet, list | tuple) else [sheet]


def _iter_sheet_rows(source: Any) -> Iterator[_SheetRow]:
    """Yield the rows of `source`, a file or data frame whose header has the `REQUIRED_COLUMNS`."""
    table = open_table(source, lambda row: set(REQUIRED_COLUMNS) <= set(map(normalize_name, row)))
    try:
        column_indices = [find_column(table.header, name) for name in REQUIRED_COLUMNS]
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}") from None
    column_indices += [
        index for index, name in enumerate(table.header) if normalize_name(name) in HINT_COLUMNS
    ]
    columns = [column.get_row_texts().to_list() for column in table.read_columns(column_indices)]

    def format_location(row_index: int) -> str:
        """Return the table's name and the location of `row_index` in it."""
        return f"{table.name}, {table.format_location(row_index)}"

    for row_index, (query_id, rater, answer, *hints) in enumerate(zip(*columns, strict=True)):
        yield _SheetRow(query_id, rater, answer, hints, partial(format_location, row_index))


class _AnswerParser:
    """Matches the rows of answer sheets to the queries of an export.

    Attributes:
        answers: The answered queries so far, by (query id, rater).
    """

    def __init__(self, directory: StrPath) -> None:
        """Load the queries of the export in `directory`."""
        queries = load_queries(Path(directory) / QUERIES_FILE)
        self.answers: dict[tuple[str | None, Hashable], Query] = {}
        self._directory = directory
        self._queries_by_id: dict[str, list[Query]] = {}  # a query has a copy for each assigned rater
        for query in queries:
            self._queries_by_id.setdefault(query.id, []).append(query)
        raters = [query.rater for query in queries if query.rater is not None]
        self._raters_by_cell = {_format_rater_cell(rater): rater for rater in raters}
        self._raters_by_normalized_cell = {
            _normalize_rater_cell(cell): rater for cell, rater in self._raters_by_cell.items()
        }

    def add_row(self, row: _SheetRow) -> None:
        """Add the answer in `row`, if it has one, to `answers`. Raise a ValueError if `row` is invalid."""
        copies = self._queries_by_id.get(row.query_id.lower())
        if not row.answer:
            if copies:
                self._reject_misplaced_answer(row, copies[0])
            return
        if not copies:
            raise ValueError(f"{row.query_id!r} is not the id of any query in {self._directory}")
        rater = self._resolve_rater(row.rater, copies)
        answered = copies[0].answered(_parse_answer(copies[0], row.answer), rater)
        if self.answers.setdefault((answered.id, rater), answered).answer != answered.answer:
            raise ValueError(f"{rater!r} gave another answer to {row.query_id} before; keep one")

    def _reject_misplaced_answer(self, row: _SheetRow, query: Query) -> None:
        """Raise a ValueError if a cell of `row` outside the answer column is a valid answer to `query`."""
        cells = row.hints if row.rater in self._raters_by_cell else [row.rater, *row.hints]
        for cell in cells:
            if _is_valid_answer(query, cell):
                raise ValueError(f"{cell!r} looks like an answer, but is not in the column called answer")

    def _resolve_rater(self, cell: str, copies: list[Query]) -> Hashable:
        """Return the rater that `cell` names, ignoring case, or if it is empty the one rater of `copies`."""
        if cell in self._raters_by_cell:
            return self._raters_by_cell[cell]
        if cell:
            return self._raters_by_normalized_cell.setdefault(_normalize_rater_cell(cell), cell)
        if len(copies) > 1 or copies[0].rater is None:
            raise ValueError("the rater is missing; write who answered")
        return copies[0].rater


def _parse_answer(query: Any, text: str) -> Any:
    """Return the `answer` to `query` that `text` denotes. Raise a ValueError if it denotes none."""
    word = normalize_name(text)
    if query.query_type == COMPARISON:
        if TIE_PATTERN.fullmatch(text.casefold()):
            return "tie"
        if word in SCORE_BY_SIDE_NAME:
            return "a" if SCORE_BY_SIDE_NAME[word] else "b"
    elif query.query_type == DEMONSTRATION:
        letters = list(ascii_lowercase[: len(query.segments)])
        if word in letters:
            return letters.index(word)
    elif query.query_type == E_STOP:
        if word == "never":
            return len(query.trajectory)
        if match := re.fullmatch(r"(?:step *)?(-?\d+)(?:[.,]0+)?", text.lower()):
            return int(match[1])
    raise ValueError(f"the answer is {text!r}. {format_question(query)}, or leave it empty")


def _is_valid_answer(query: Query, text: str) -> bool:
    """Return whether `text` denotes an answer that `query` accepts."""
    try:
        query.answered(_parse_answer(query, text))
    except ValueError:
        return False
    return True
