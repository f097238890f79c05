"""The log of a teaching session: as a comparison file, after a crash, and with invalid contents."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.feedback.advice_log import AdviceLog, read_advice
from relrat_gym.tables.comparisons import read_comparisons

START_OBSERVATION = (0, 24, 2, 1, 1)
NON_ASCII_NAME = 'Zoë "Z"'


@pytest.fixture
def env():
    return gym.make("PacMan5x5-v0")


@pytest.fixture
def log(tmp_path, env):
    """A log with a suggestion and an approval, of three lines each."""
    log = AdviceLog(tmp_path / "advice.jsonl", env)
    log.append("ann", START_OBSERVATION, 0, 2)
    log.append(NON_ASCII_NAME, np.array(START_OBSERVATION), 1, 1)
    return log


def test_log_is_readable_as_comparisons(log):
    comparisons = read_comparisons(log.path)
    action_names = [item.split()[-1] for item in comparisons.items]
    assert comparisons.raters == [NON_ASCII_NAME, "ann"]
    assert not comparisons.sides_known
    assert comparisons.weight.tolist() == [0.5] * 6
    assert [action_names[item] for item in comparisons.item_a] == ["down"] * 3 + ["right"] * 3
    assert [action_names[item] for item in comparisons.item_b[:3]] == ["up", "right", "left"]


def test_log_truncated_at_any_byte_keeps_its_complete_answers(log, env, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    contents = log.path.read_bytes()
    lines = contents.splitlines(keepends=True)
    answer_end_offsets = [len(b"".join(lines[:line_count])) - 1 for line_count in (3, 6)]
    appended_answer = ("bob", START_OBSERVATION, 0, 0, 0)
    for size in range(len(contents) + 1):
        log.path.write_bytes(contents[:size])
        complete_count = sum(size >= offset for offset in answer_end_offsets)
        AdviceLog(log.path, env).append(*appended_answer)
        assert read_advice(log.path, env) == [*log.answers[:complete_count], appended_answer]
        assert log.path.read_bytes().count(b"\n") == 3 * (complete_count + 1)


def test_comparison_reader_skips_a_truncated_line_only_at_the_end(log):
    contents = log.path.read_bytes()
    log.path.write_bytes(contents + contents[:30])
    comparisons = read_comparisons(log.path)
    assert len(comparisons) == 6
    assert comparisons.notes[0].startswith("Line 7 was skipped")
    log.path.write_bytes(contents[:30] + b"\n" + contents)
    with pytest.raises(ValueError, match="line 1: not valid JSON"):
        read_comparisons(log.path)


def test_log_with_a_bom_crlf_and_blank_lines_is_readable(log, env):
    log.path.write_bytes(b"\xef\xbb\xbf" + log.path.read_bytes().replace(b"\n", b"\r\n\r\n").strip())
    assert read_advice(log.path, env) == log.answers


@pytest.mark.parametrize(
    ("corrupt_text", "message"),
    [
        (lambda text: "rater,item_a,item_b,outcome", "line 1: not a line"),
        (lambda text: '{"rater": "x", "winner": "a", "loser": "b"}\n', "line 1: not a line"),
        (lambda text: text.replace("}", "", 1), "line 1: not a line"),
        (lambda text: text[:-1] + ",\n", "line 6: not a line"),
        (lambda text: text.replace('"advice": 1', '"advice": 9'), "line 6: not a valid answer"),
        (lambda text: text.replace("[0, 24, 2, 1, 1],", "[99, 24, 2, 1, 1],"), "line 3: not a valid answer"),
        (lambda text: text.replace('"advice_log": 2', '"advice_log": 3'), "upgrade"),
    ],
)
def test_invalid_log_is_rejected_and_not_modified(log, env, corrupt_text, message):
    text = corrupt_text(log.path.read_text("utf-8"))
    log.path.write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        AdviceLog(log.path, env)
    assert log.path.read_text("utf-8") == text


def test_log_is_rejected_for_another_maze(log):
    other_env = gym.make("PacMan5x5-v0", layout="P....\n.#.#.\n.#o..\n.###.\no...G")
    with pytest.raises(ValueError, match="line 3: this advice is for the game"):
        read_advice(log.path, other_env)
