"""A study of an agent's clips: comparisons, e-stops and choices of the best."""

import io
import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from sqlite3 import Connection, Row
from string import ascii_uppercase
from typing import Any, NamedTuple

import polars as pl

from relrat_gym.collect.export import (
    DEFAULT_INSTRUCTIONS,
    MANIFEST_FILE,
    QUERIES_FILE,
    QUESTION_KIND_BY_QUERY_TYPE,
    get_sprite_sheet_path,
)
from relrat_gym.collect.items.storage import check_same_list
from relrat_gym.collect.store import select_column, select_value
from relrat_gym.collect.tasks.base import (
    E_STOP,
    OVERLAP_PROBABILITY,
    PAIR,
    NewQuestion,
    RefitResult,
    Task,
    get_media_url,
)
from relrat_gym.feedback.clips import SpriteSheet
from relrat_gym.feedback.query_serialization import load_queries, queries_to_bytes
from relrat_gym.preferences.trajectories import Query

DEFAULT_FPS = 5
_SELECT_LEAST_ASKED_QUERY = """
    SELECT name, kind FROM queries
    WHERE asked >= ? AND NOT EXISTS (SELECT 1 FROM questions WHERE person = ? AND topic = name)
    ORDER BY asked, name LIMIT 1
"""
_SELECT_ANSWERED_QUERY = """
    SELECT people.name, questions.kind, options, answer, steps
    FROM questions JOIN people ON people.id = person JOIN queries ON queries.name = topic
    WHERE questions.id = ?
"""


class RenderedQuery(NamedTuple):
    """A query without its frames and true rewards, and the sprite sheet of each of its segments."""

    query: Any
    sprite_sheets: list[SpriteSheet]


class ClipTask(Task):
    """Asks about clips, starting with the queries that have been asked least.

    Args:
        export_directory: The output of `export_queries`. If None, queries are added while the study runs.

    Raises:
        ValueError: If `export_directory` has no `MANIFEST_FILE`.
    """

    answers_view = "pairs"

    def __init__(self, export_directory: Path | None = None) -> None:
        super().__init__()
        self.export_directory = export_directory
        self.expects_more_questions = export_directory is None
        self.fixed_settings = {"kind": "clips"}
        self._manifest: dict[str, Any] = (
            _read_manifest(export_directory) if export_directory else {"fps": DEFAULT_FPS}
        )
        self.default_instructions = self._manifest.get("instructions") or DEFAULT_INSTRUCTIONS

    def initialize_study(self, database: Connection) -> None:
        """Insert the queries of `export_directory` that `database` lacks."""
        directory = self.export_directory
        if directory is None:
            return
        queries = load_queries(directory / QUERIES_FILE)
        stored_ids = set(select_column(database, "SELECT name FROM queries"))
        check_same_list(stored_ids, stored_ids, {query.id for query in queries}, directory)
        self.add_queries(
            database,
            (RenderedQuery(query, self._read_sprite_sheets(directory, query.id)) for query in queries),
        )

    def add_queries(self, database: Connection, rendered_queries: Iterable[RenderedQuery]) -> None:
        """Insert the new ones of `rendered_queries` into `database`, with an item for each clip."""
        for query, sprite_sheets in rendered_queries:
            serialized_query = queries_to_bytes([replace(query, rater=None)])
            cursor = database.execute(
                "INSERT OR IGNORE INTO queries (name, kind, steps) VALUES (?, ?, ?)",
                (query.id, QUESTION_KIND_BY_QUERY_TYPE[query.query_type], serialized_query),
            )
            if cursor.rowcount:
                rows = [
                    (query.id + letter, query.id, json.dumps(sprite_sheet.metadata), sprite_sheet.image)
                    for letter, sprite_sheet in zip(ascii_uppercase, sprite_sheets, strict=False)
                ]
                database.executemany(
                    "INSERT INTO items (name, prompt, about, picture) VALUES (?, ?, ?, ?)", rows
                )

    def choose_question(
        self, database: Connection, participant_id: int, answer_count: int
    ) -> NewQuestion | None:
        """Return the least asked query that is new to `participant_id`, with its clips shuffled.

        With probability `OVERLAP_PROBABILITY`, queries that another participant has seen come first.
        """
        min_ask_counts = (1, 0) if self.rng.random() < OVERLAP_PROBABILITY else (0,)
        for min_ask_count in min_ask_counts:
            query = database.execute(_SELECT_LEAST_ASKED_QUERY, (min_ask_count, participant_id)).fetchone()
            if query:
                database.execute("UPDATE queries SET asked = asked + 1 WHERE name = ?", [query["name"]])
                clip_ids = select_column(database, "SELECT id FROM items WHERE prompt = ?", query["name"])
                return NewQuestion(query["kind"], query["name"], self.rng.sample(clip_ids, len(clip_ids)))
        return None

    def describe_question(self, database: Connection, question: Row) -> dict[str, Any]:
        """Return the frame rate, and as "options" the URL and metadata of each clip of `question`."""
        options = [
            {"clip": get_media_url(question, index), **_select_clip_metadata(database, clip_id)}
            for index, clip_id in enumerate(json.loads(question["options"]))
        ]
        return {"options": options, "fps": self._manifest["fps"]}

    def get_media(self, database: Connection, question: Row, option_index: int) -> bytes | None:
        """Return the sprite sheet of clip `option_index` of `question` as PNG data, or None."""
        clip_ids = json.loads(question["options"])
        if option_index >= len(clip_ids):
            return None
        return select_value(database, "SELECT picture FROM items WHERE id = ?", clip_ids[option_index])

    def count_choices(self, database: Connection, question: Row) -> int:
        """Return the number of frames if `question` is an e-stop, and otherwise its number of clips."""
        clip_ids = json.loads(question["options"])
        if question["kind"] == E_STOP:
            return len(_select_clip_metadata(database, clip_ids[0])["marks"])
        return len(clip_ids)

    def prepare_refit(self, study_path: Path) -> Callable[[], RefitResult]:
        """Return a function that estimates each participant's β from the comparisons in `study_path`."""
        # Deferred, so that reading the answers of a study does not import the ranking package.
        from relrat_gym.collect.tasks.ranking_refit import refit_ranking

        return partial(refit_ranking, study_path, None)

    def _read_sprite_sheets(self, directory: Path, query_id: str) -> list[SpriteSheet]:
        """Return the sprite sheets of the query `query_id` in the export `directory`."""
        return [
            SpriteSheet((directory / get_sprite_sheet_path(query_id, index)).read_bytes(), metadata)
            for index, metadata in enumerate(self._manifest["films"][query_id])
        ]


def load_answered_queries(database: Connection, question_ids: Iterable[int]) -> list[Query]:
    """Return the query, with its rater and answer, of each of `question_ids` in `database`, in id order.

    Segments are in the order in which they were displayed, so that a position bias can be estimated.
    """
    return [_load_answered_query(database, question_id) for question_id in sorted(question_ids)]


def build_answer_sheet(database: Connection) -> pl.DataFrame:
    """Return the counted answers in `database` as the columns query, rater and answer of an export's sheet.

    A chosen clip is given by its letter in the export, whatever its position on the page was.
    """
    rows = []
    answers = database.execute("SELECT topic, rater, kind, options, answer FROM counted")
    for query_id, rater, kind, options_json, answer_json in answers:
        answer = json.loads(answer_json)
        if kind != E_STOP and answer != "tie":
            answer = ascii_uppercase[_get_segment_indices(options_json)[answer]]
        rows.append((query_id, rater, str(answer)))
    return pl.DataFrame(rows, dict.fromkeys(["query", "rater", "answer"], pl.String), orient="row")


def _load_answered_query(database: Connection, question_id: int) -> Query:
    """Return the query of the question `question_id` in `database`, with its rater and answer."""
    row = database.execute(_SELECT_ANSWERED_QUERY, [question_id]).fetchone()
    rater, kind, options_json, answer_json, serialized_query = row
    (query,) = load_queries(io.BytesIO(serialized_query))
    answer = json.loads(answer_json)
    if kind != E_STOP:
        segments = [query.segments[index] for index in _get_segment_indices(options_json)]
        query = replace(query, segments=segments)
    if kind == PAIR and answer != "tie":
        answer = "ab"[answer]
    return query.answered(answer, rater)


def _get_segment_indices(options_json: str) -> list[int]:
    """Return the index within its query of each clip in `options_json`, a value of `questions.options`."""
    clip_ids = json.loads(options_json)
    first_id = min(clip_ids)  # the clips of a query have consecutive ids
    return [clip_id - first_id for clip_id in clip_ids]


def _select_clip_metadata(database: Connection, clip_id: int) -> dict[str, Any]:
    """Return the "size", "columns" and "marks" of the sprite sheet of item `clip_id` in `database`."""
    return json.loads(select_value(database, "SELECT about FROM items WHERE id = ?", clip_id))


def _read_manifest(export_directory: Path) -> dict[str, Any]:
    """Return the content of `MANIFEST_FILE` in `export_directory`."""
    path = export_directory / MANIFEST_FILE
    if not path.exists():
        raise ValueError(
            f"{export_directory} has no {MANIFEST_FILE}, which the clip player needs; export it again"
        )
    return json.loads(path.read_text(encoding="utf-8"))
