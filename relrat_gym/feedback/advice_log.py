"""Advice logs: JSON Lines files that are also valid comparison files.

One answer is stored as a line for each pairwise comparison that it implies. Its last line also has the
fields for offline training, so a reader ignores an answer whose write was interrupted.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym._utils.storage import StrPath
from relrat_gym.envs.gridworld.env import GridWorldEnv
from relrat_gym.envs.pacman.env import PacManEnv
from relrat_gym.envs.utils.names import get_action_names
from relrat_gym.envs.utils.spaces import are_valid_components, count_actions, to_components
from relrat_gym.preferences.model.advice_codes import VETO
from relrat_gym.preferences.model.rank_breaking import compute_pair_weights
from relrat_gym.tables.readers.sqlite import connect_to_study, is_database

FORMAT_VERSION = 2
_LINE_PREFIX = b'{"advice_log": '
# The saved names of our environments in logs and studies. Any other is saved under its class name.
_ENVIRONMENT_TAGS: dict[type, str] = {GridWorldEnv: "GridWorldEnv", PacManEnv: "PacManEnv"}


class AdviceRecord(NamedTuple):
    """One rater's answer about one step.

    Attributes:
        rater: The rater's name.
        observation: The components of the observation in which the agent acted.
        action: The agent's action.
        advice: The endorsed action, or `VETO`.
        episode: The index of the episode.
    """

    rater: str
    observation: tuple
    action: int
    advice: int
    episode: int


class _LogLine(NamedTuple):
    """A parsed line: its `location` for error messages, its JSON `fields` and the byte offset of its end."""

    location: str
    fields: dict[str, Any]
    end_offset: int


class AdviceLog:
    """An append-only advice log. Opening it creates the file, or truncates an incomplete last answer.

    Args:
        path: The JSON Lines file.
        env: The environment that the advice is about.

    Attributes:
        answers: Every `AdviceRecord` in the file.

    Raises:
        ValueError: If the file is not an advice log for `env`.
    """

    def __init__(self, path: StrPath, env: gym.Env) -> None:
        self.path = Path(path)
        self._env_fingerprint = compute_env_fingerprint(env)
        self._action_names = get_action_names(env)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a+b") as file:
            file.seek(0)
            content = file.read()
            self.answers, valid_length = _parse_log(content, path, env)
            if content[valid_length:].strip():
                file.truncate(valid_length)
            if valid_length and not content[:valid_length].endswith(b"\n"):
                file.write(b"\n")

    def append(self, rater: str, observation: Any, action: int, advice: int, episode: int = 0) -> None:
        """Write one answer and flush it to disk.

        Args:
            rater: The rater's name.
            observation: The observation in which the agent acted.
            action: The agent's action.
            advice: The endorsed action, or −2 for "wrong".
            episode: The index of the episode.

        Raises:
            ValueError: If `action` or `advice` is out of range.
            OSError: If the write fails. The file is then unchanged.
        """
        n_actions = len(self._action_names)
        if not (0 <= action < n_actions and (0 <= advice < n_actions or advice == VETO)):
            raise ValueError(f"action and advice must be actions below {n_actions}, not {action}, {advice}")
        record = AdviceRecord(rater, to_components(observation), int(action), int(advice), int(episode))
        self._append_bytes(self._encode_record(record))
        self.answers.append(record)

    def _encode_record(self, record: AdviceRecord) -> bytes:
        """Return the lines for `record`.

        An endorsed action wins against each other action, and a vetoed action loses against each.
        """
        if record.advice == VETO:
            rated_action, rated_key, other_key = record.action, "loser", "winner"
        else:
            rated_action, rated_key, other_key = record.advice, "winner", "loser"
        other_items = [f"{list(record.observation)} {name}" for name in self._action_names]
        rated_item = other_items.pop(rated_action)
        # The choice probabilities are unknown, so the rank-breaking weights assume equal odds.
        weights = compute_pair_weights(1, np.ones(len(other_items)), len(self._action_names)).tolist()
        common_fields = {"advice_log": FORMAT_VERSION, "rater": record.rater, rated_key: rated_item}
        lines = [
            common_fields | {other_key: other_item, "weight": weight}
            for other_item, weight in zip(other_items, weights, strict=True)
        ]
        lines[-1] |= {
            "observation": record.observation,
            "action": record.action,
            "advice": record.advice,
            "episode": record.episode,
            "game": self._env_fingerprint,
            "time": datetime.now(UTC).isoformat("T", "milliseconds"),
        }
        return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()

    def _append_bytes(self, content: bytes) -> None:
        """Append `content` to the file and fsync it. Roll back a partial write."""
        original_size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            os.truncate(self.path, original_size)  # otherwise the next answer would continue a partial line
            raise OSError(error.errno, f"cannot write {self.path}: {error.strerror}") from error


def read_advice(path: StrPath, env: gym.Env) -> list[AdviceRecord]:
    """Return the complete answers in the advice log or study database at `path`, without modifying it.

    Raises:
        ValueError: If the file is malformed, or its advice is about another environment than `env`.
    """
    if not is_database(path):
        records, _ = _parse_log(Path(path).read_bytes(), path, env)
        return records
    with connect_to_study(path) as database:
        row = database.execute("SELECT value FROM settings WHERE name = 'game'").fetchone()
        if not row:
            raise ValueError(f"{path} is not a study in which people coached an agent")
        _check_fingerprint(str(path), json.loads(row[0]), compute_env_fingerprint(env))
        return list(read_study_advice(database).values())


def read_study_advice(
    database: sqlite3.Connection, question_id: int | None = None
) -> dict[int, AdviceRecord]:
    """Return the rows of the `advice` view of the study `database` by question id: all, or `question_id`."""
    query = "SELECT id, rater, observation, action, advice, episode FROM advice"
    if question_id:
        rows = database.execute(f"{query} WHERE id = ?", [question_id])
    else:
        rows = database.execute(f"{query} ORDER BY id")
    return {
        row_id: AdviceRecord(rater, tuple(json.loads(observation_json)), action, advice, episode)
        for row_id, rater, observation_json, action, advice, episode in rows
    }


def compute_env_fingerprint(env: gym.Env) -> str:
    """Return the class name of `env` with a checksum of its `identity`, or else of its constructor arguments.

    It distinguishes environments in which one observation has different meanings, such as two mazes.
    """
    base_env = env.unwrapped
    spec_kwargs = base_env.spec.kwargs if base_env.spec else {}
    default_identity = {name: value for name, value in spec_kwargs.items() if name != "render_mode"}
    identity = getattr(base_env, "identity", default_identity)
    identity_json = json.dumps(identity, sort_keys=True, default=lambda _: None)
    tag = _ENVIRONMENT_TAGS.get(type(base_env), type(base_env).__name__)
    return f"{tag}-{zlib.crc32(identity_json.encode()):08x}"


def _check_fingerprint(location: str, actual: Any, expected: str) -> None:
    """Raise `ValueError` if the fingerprint `actual`, which was read at `location`, is not `expected`."""
    if actual != expected:
        raise ValueError(
            f"{location}: this advice is for the game {actual}, not {expected}; "
            "use the environment and layout that it was given in, or another log"
        )


def _parse_log(content: bytes, path: StrPath, env: gym.Env) -> tuple[list[AdviceRecord], int]:
    """Parse `content`, the bytes of the log at `path`, and validate it against `env`.

    Returns:
        The complete answers, and the byte offset of the end of the last one.
    """
    env_fingerprint = compute_env_fingerprint(env)
    n_actions = count_actions(env)
    records = []
    valid_length = 0
    for line in _iter_log_lines(content, path):
        if "advice" not in line.fields:
            continue
        _check_fingerprint(line.location, line.fields.get("game"), env_fingerprint)
        records.append(_decode_record(line, env.observation_space, n_actions))
        valid_length = line.end_offset
    return records, valid_length


def _decode_record(line: _LogLine, observation_space: gym.Space, n_actions: int) -> AdviceRecord:
    """Return the answer whose last line is `line`, validated against `observation_space` and `n_actions`."""
    fields: Any = line.fields
    record = AdviceRecord(
        rater=fields.get("rater"),
        observation=fields.get("observation"),
        action=fields.get("action"),
        advice=fields.get("advice"),
        episode=fields.get("episode"),
    )
    is_valid = (
        tuple(map(type, record)) == (str, list, int, int, int)
        and record.episode >= 0
        and all(isinstance(component, int | float) for component in record.observation)
        and are_valid_components(observation_space, record.observation)
        and record.action in range(n_actions)
        and (record.advice in range(n_actions) or record.advice == VETO)
    )
    if not is_valid:
        raise ValueError(f"{line.location}: not a valid answer ({record}); correct or delete the line")
    return record._replace(observation=tuple(record.observation))


def _iter_log_lines(content: bytes, path: StrPath) -> Iterator[_LogLine]:
    """Yield each non-blank line of `content`, the bytes of the log at `path`, except a truncated last one."""
    end_offset = 0
    for line_number, line in enumerate(content.splitlines(keepends=True), 1):
        location = f"{path}, line {line_number}"
        end_offset += len(line)
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except ValueError:
            if end_offset == len(content) and _is_truncated_line(line):
                return
            fields = None
        if not isinstance(fields, dict) or not isinstance(fields.get("advice_log"), int):
            raise ValueError(
                f"{location}: not a line of an advice log; delete the line, or name another file"
            )
        version = fields["advice_log"]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{location} has format {version} and this relrat reads {FORMAT_VERSION}; upgrade relrat"
            )
        yield _LogLine(location, fields, end_offset)


def _is_truncated_line(line: bytes) -> bool:
    """Return whether `line` could be the start of a log line whose write was interrupted."""
    prefix = line.rstrip(b"\0")[: len(_LINE_PREFIX)]  # a power failure can leave null bytes
    return not line.endswith(b"\n") and _LINE_PREFIX.startswith(prefix)
