"""The database transactions behind the participants' routes."""

import hashlib
import json
import time
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from sqlite3 import Connection, Row
from typing import Any

from relrat_gym.collect.server.responses import RequestError
from relrat_gym.collect.server.schemas import AnswerRequest, JoinRequest, check_answer, check_seconds
from relrat_gym.collect.store import select_value
from relrat_gym.collect.tasks.base import ADVICE, NewQuestion, Task, get_media_key

MAX_PARTICIPANTS = 100_000
MAX_QUESTIONS_PER_REQUIRED_ANSWER = 20  # bounds the skipped and undone questions of each participant
_CONSENT_REQUIRED = "Please read and accept the consent text first."
_QUESTION_NOT_FOUND = "You were not given that question."

# The JSON object that the page renders: "status", "answered", "total", "undo", and "question" or
# "completion".
SessionState = dict[str, Any]


class SessionService:
    """Registers participants, assigns their questions and records their answers.

    Each public method is a job for `Store.submit_job`. Its `token` is the value of the participant's cookie,
    and it raises `RequestError` to reject the request. Repeating an answer or an undo has no further effect,
    so the page can retry.

    Args:
        task: Chooses and describes the questions.
        settings: The study's settings. They are read on each call, since the organiser can change them.
    """

    def __init__(self, task: Task, settings: Mapping[str, Any]) -> None:
        self._task = task
        self._settings = settings

    def register_participant(self, database: Connection, token: str, request: JoinRequest) -> SessionState:
        """Insert a participant with `token` and the Prolific ids in `request`, and return their state."""
        if self._settings["paused"]:
            raise RequestError(HTTPStatus.LOCKED, "The study is paused. Please try again later.")
        participant_id = select_value(database, "SELECT coalesce(max(id), 0) + 1 FROM people")
        if participant_id > MAX_PARTICIPANTS:
            raise RequestError(
                HTTPStatus.FORBIDDEN, f"This study is full: it takes {MAX_PARTICIPANTS:,} people."
            )
        database.execute(
            """INSERT INTO people (id, name, token, prolific_pid, study_id, session_id, consent, joined)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            (
                participant_id,
                _choose_unique_name(database, participant_id, request.prolific_pid),
                _hash_token(token),
                request.prolific_pid,
                request.study_id,
                request.session_id,
                self._settings["consent"],
                time.time(),
            ),
        )
        return self._build_state(database, participant_id)

    def get_state(self, database: Connection, token: str, prolific_pid: str | None) -> SessionState:
        """Return the state of the participant with `token`.

        A `prolific_pid` other than theirs gets status 401, so that a second user of one browser joins anew.
        """
        participant = _select_participant(database, token)
        if prolific_pid and prolific_pid != participant["prolific_pid"]:
            raise RequestError(HTTPStatus.UNAUTHORIZED, _CONSENT_REQUIRED)
        return self._build_state(database, participant["id"])

    def record_answer(self, database: Connection, token: str, request: AnswerRequest) -> SessionState:
        """Store the answer or the skip in `request`, and return the participant's next state."""
        question = _select_question(database, token, request.question_id)
        is_skipped = request.answer is None
        answer_json = None if is_skipped else json.dumps(request.answer)
        if question["state"] in ("open", "withdrawn"):
            if not is_skipped:
                check_answer(request.answer, question["kind"], self._task.count_choices(database, question))
            check_seconds(request.seconds)
            new_state = "skipped" if is_skipped else "answered"
            database.execute(
                "UPDATE questions SET state = ?, answer = ?, seconds = ?, answered = ? WHERE id = ?",
                (new_state, answer_json, request.seconds, time.time(), question["id"]),
            )
            self._task.close_question(database, question)
        elif question["answer"] != answer_json:
            raise RequestError(HTTPStatus.CONFLICT, "That question already has another answer.")
        return self._build_state(database, question["person"])

    def undo_answer(self, database: Connection, token: str, question_id: int | None) -> SessionState:
        """Mark the answer to `question_id` as undone, ask that question again, and return the new state."""
        question = _select_question(database, token, question_id)
        participant_id = question["person"]
        if question["state"] != "undone":
            if question_id != _find_undoable_question_id(database, participant_id):
                raise RequestError(HTTPStatus.CONFLICT, "Only your last answer can be undone.")
            database.execute("UPDATE questions SET state = 'undone' WHERE id = ?", [question_id])
            if question["kind"] != ADVICE:  # an environment's step cannot be reverted
                _repeat_question(database, question)
        return self._build_state(database, participant_id)

    def get_media(
        self, database: Connection, token: str, question_id: int | None, option_index: int, key: str | None
    ) -> Path | bytes:
        """Return the path or PNG data of option `option_index` of `question_id`, if `key` matches."""
        question = _select_question(database, token, question_id)
        if key != get_media_key(question):
            raise RequestError(HTTPStatus.NOT_FOUND, _QUESTION_NOT_FOUND)
        media = self._task.get_media(database, question, option_index)
        if media is None:
            raise RequestError(HTTPStatus.NOT_FOUND, "There is no such picture or recording.")
        return media

    def _build_state(self, database: Connection, participant_id: int) -> SessionState:
        """Return the state of `participant_id`, and assign them a question if they need one."""
        count_by_state = dict(
            database.execute(
                "SELECT state, count(*) FROM questions WHERE person = ? GROUP BY state", [participant_id]
            )
        )
        answer_count = count_by_state.get("answered", 0)
        required_count = self._settings["questions"]
        state = {
            "answered": answer_count,
            "total": required_count,
            "undo": _find_undoable_question_id(database, participant_id),
        }
        max_question_count = MAX_QUESTIONS_PER_REQUIRED_ANSWER * required_count
        if answer_count < required_count and sum(count_by_state.values()) <= max_question_count:
            if self._settings["paused"]:
                return state | {"status": "paused"}
            has_open_question = "open" in count_by_state
            question = self._resume_open_question(database, participant_id) if has_open_question else None
            question = question or self._assign_question(database, participant_id, answer_count)
            if question:
                return state | {"status": "asking", "question": question}
            if self._task.expects_more_questions:
                return state | {"status": "waiting"}
        return state | {"status": "done", "completion": self._settings["completion_url"]}

    def _resume_open_question(self, database: Connection, participant_id: int) -> dict[str, Any] | None:
        """Return the JSON object of the open question of `participant_id`. Withdraw it if it is obsolete."""
        question = database.execute(
            "SELECT * FROM questions WHERE person = ? AND state = 'open'", [participant_id]
        ).fetchone()
        description = self._describe_question(database, question)
        if description is None:
            database.execute("UPDATE questions SET state = 'withdrawn' WHERE id = ?", [question["id"]])
        return description

    def _assign_question(
        self, database: Connection, participant_id: int, answer_count: int
    ) -> dict[str, Any] | None:
        """Insert the next question for `participant_id` and return its JSON object; None if none is left."""
        new_question = self._task.choose_question(database, participant_id, answer_count)
        if new_question is None:
            return None
        return self._describe_question(database, _insert_question(database, participant_id, new_question))

    def _describe_question(self, database: Connection, question: Row) -> dict[str, Any] | None:
        """Return the JSON object of `question` for the page, or None if the task reports it as obsolete."""
        fields = self._task.describe_question(database, question)
        return None if fields is None else {"id": question["id"], "kind": question["kind"], **fields}


def _choose_unique_name(database: Connection, participant_id: int, prolific_pid: str | None) -> str:
    """Return the rater name of `participant_id`, which is `prolific_pid` unless that is None or in use.

    Prolific ids are not authenticated, so a second participant with the same id is a separate rater.
    """
    default_name = f"person {participant_id}"
    if prolific_pid is None:
        return default_name
    is_in_use = select_value(database, "SELECT 1 FROM people WHERE name = ?", prolific_pid)
    return f"{prolific_pid} ({default_name})" if is_in_use else prolific_pid


def _hash_token(token: str) -> str:
    """Return the SHA-256 digest of `token`, as stored in `people.token`."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _select_participant(database: Connection, token: str) -> Row:
    """Return the `id` and `prolific_pid` of the participant with `token`, or reject with status 401."""
    participant = database.execute(
        "SELECT id, prolific_pid FROM people WHERE token = ?", [_hash_token(token)]
    ).fetchone()
    if participant is None:
        raise RequestError(HTTPStatus.UNAUTHORIZED, _CONSENT_REQUIRED)
    return participant


def _select_question(database: Connection, token: str, question_id: int | None) -> Row:
    """Return the row of `question_id` if it is assigned to the holder of `token`, or reject with 404."""
    participant = _select_participant(database, token)
    question = database.execute(
        "SELECT * FROM questions WHERE id = ? AND person = ?", (question_id, participant["id"])
    ).fetchone()
    if question is None:
        raise RequestError(HTTPStatus.NOT_FOUND, _QUESTION_NOT_FOUND)
    return question


def _find_undoable_question_id(database: Connection, participant_id: int) -> int | None:
    """Return the id of the last question that `participant_id` answered, unless they undid a later one."""
    query = """
        SELECT max(id) FROM questions
        WHERE person = ? AND state = 'answered'
            AND id > (SELECT coalesce(max(id), 0) FROM questions WHERE person = ? AND state = 'undone')
    """
    return select_value(database, query, participant_id, participant_id)


def _insert_question(database: Connection, participant_id: int, question: NewQuestion) -> Row:
    """Insert `question` into `database` as an open question of `participant_id`, and return its row."""
    cursor = database.execute(
        "INSERT INTO questions (person, kind, topic, options, asked) VALUES (?, ?, ?, ?, ?)",
        (participant_id, question.kind, question.topic, json.dumps(question.options), time.time()),
    )
    return database.execute("SELECT * FROM questions WHERE id = ?", [cursor.lastrowid]).fetchone()


def _repeat_question(database: Connection, question: Row) -> None:
    """Replace the open question of the participant who was asked `question` with a copy of `question`."""
    database.execute("DELETE FROM questions WHERE person = ? AND state = 'open'", [question["person"]])
    copy = NewQuestion(question["kind"], question["topic"], json.loads(question["options"]))
    _insert_question(database, question["person"], copy)
