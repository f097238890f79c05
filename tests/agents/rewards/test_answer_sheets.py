"""`export_queries` and `import_answers`."""

import csv
import shutil
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from relrat_agents.rewards import LinearReward, StepFeatures, export_queries, import_answers
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.preferences.trajectories import QUERY_TYPES

RATERS = ["ann", "=1+1", 7, None, "007", "ann"]


def sample_rendered_steps():
    return roll_out(gym.make("PacMan5x5-v0", render_mode="rgb_array"), 30, frames=True, seed=0)


@pytest.fixture(scope="module")
def queries():
    """Six queries with frames, two of each type, assigned to `RATERS`."""
    unassigned = random_queries(sample_rendered_steps(), 6, 3, QUERY_TYPES, seed=0)
    return [replace(query, rater=rater) for query, rater in zip(unassigned, RATERS, strict=True)]


@pytest.fixture(scope="module")
def shared_export(queries, tmp_path_factory):
    return export_queries(queries, tmp_path_factory.mktemp("export")).parent


@pytest.fixture
def directory(shared_export, tmp_path):
    """A copy of the export of `queries` that the test may modify."""
    return shutil.copytree(shared_export, tmp_path / "export")


def read_sheet(directory):
    with (directory / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_sheet(directory, *changes):
    """Apply each of `changes` to the next row: a dict of cells, or the text of the answer."""
    rows = read_sheet(directory)
    for row, change in zip(rows, changes, strict=False):
        row.update(change if isinstance(change, dict) else {"answer": change})
    pd.DataFrame(rows).to_csv(directory / "answers.csv", index=False)


def summarize_answers(answers):
    return [(answer.query_type, answer.rater, answer.answer) for answer in answers]


def test_export_has_a_frame_for_each_state_and_escapes_rater_names(directory):
    rows = read_sheet(directory)
    assert [row["rater"] for row in rows] == ["ann", "'=1+1", "'7", "", "'007", "ann"]
    for row in rows:
        with Image.open(directory / row["clip"]) as clip:
            assert clip.n_frames == 4
        assert f"clips/{row['query']}-A.png" in (directory / "index.html").read_text()


def test_imported_answers_have_their_steps_and_no_true_rewards(queries, directory):
    fill_sheet(
        directory, " B ", "2", "d", {"rater": "Zoë", "answer": "Tie"}, "Never", {"rater": "", "answer": "A"}
    )
    answers = import_answers(directory)
    expected = ["ann", "=1+1", 7, "Zoë", "007", "ann"], ["b", 2, 3, "tie", 3, 0]
    assert summarize_answers(answers) == list(zip(QUERY_TYPES * 2, *expected, strict=True))
    for answer, query in zip(answers, queries, strict=True):
        np.testing.assert_equal(answer.steps.reward_inputs, query.steps.reward_inputs)
        assert answer.steps.rewards is None


def test_reimporting_a_partial_sheet_counts_each_answer_once(directory):
    learner = LinearReward(StepFeatures(gym.make("PacMan5x5-v0")))
    assert import_answers(directory) == []
    fill_sheet(directory, "a", "", "b")
    initial_weights = learner.fit(import_answers(directory)).weights
    np.testing.assert_array_equal(learner.fit(import_answers(directory)).weights, initial_weights)
    assert len(learner.answers) == 2
    fill_sheet(directory, {"rater": "ANN", "answer": "b"}, "1")
    assert len(learner.fit(import_answers(directory)).answers) == 3
    new_learner = LinearReward(learner.features).fit(import_answers(directory))
    np.testing.assert_allclose(learner.weights, new_learner.weights, atol=1e-6)


def test_sheet_gives_the_same_answers_in_other_table_formats(directory, tmp_path):
    fill_sheet(directory, "a", "2", "b")
    frame = pd.DataFrame(read_sheet(directory)).rename(columns=str.upper)
    frame.to_excel(tmp_path / "copy.xlsx", index=False, startrow=2)
    (tmp_path / "copy.csv").write_text(
        "My answers\n\n" + frame.to_csv(index=False, sep=";"), encoding="utf-16"
    )
    for sheet_copy in tmp_path / "copy.xlsx", tmp_path / "copy.csv", frame:
        assert summarize_answers(import_answers(directory, sheet_copy)) == summarize_answers(
            import_answers(directory)
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([{"query": "q123", "answer": "a"}], "line 2: 'q123' is not the id of any query"),
        (["1"], "line 2: the answer is '1'. Which is better"),
        (["", "4"], "line 3: an e-stop must lie within its trajectory"),
        (["", "soon"], "line 3: the answer is 'soon'"),
        (["", "", "e"], "line 4: the answer is 'e'"),
        (["", "", "", "a"], "line 5: the rater is missing"),
    ],
)
def test_invalid_row_is_reported_with_its_line_number(directory, changes, message):
    fill_sheet(directory, *changes)
    with pytest.raises(ValueError, match=message):
        import_answers(directory)


def test_conflicting_answers_from_one_rater_are_rejected(directory):
    fill_sheet(directory, "a", {"query": read_sheet(directory)[0]["query"], "rater": "Ann", "answer": "b"})
    with pytest.raises(ValueError, match="line 3: 'ann' gave another answer"):
        import_answers(directory)


def test_export_rejects_an_existing_export_and_queries_without_frames(queries, directory, tmp_path):
    with pytest.raises(FileExistsError, match="answers may depend on it"):
        export_queries(queries, directory)
    with pytest.raises(ValueError, match="frames=True"):
        export_queries(random_queries(roll_out(gym.make("PacMan5x5-v0"), 9), 1, 3), tmp_path / "new")


def test_errors_of_several_sheets_are_reported_together(tmp_path):
    queries = random_queries(sample_rendered_steps(), 2, 3, seed=0)
    first_id, second_id = pl.read_csv(export_queries(queries, tmp_path))["query"]
    (tmp_path / "answers-ann.csv").write_text(
        f"query,rater,answer\n{first_id},ann,A\n{second_id},ann,maybe\n"
    )
    (tmp_path / "answers-bob.csv").write_text(f"query,rater,answer\n{first_id},B,\nq0,bob,A\n")
    with pytest.raises(
        ValueError, match=r"ann.csv, line 3.*'maybe'.*\n.*line 2: 'B' looks like an answer.*\n.*'q0'"
    ):
        import_answers(tmp_path)
    sheets = [pl.DataFrame({"query": first_id, "rater": name, "answer": "A"}) for name in ("ann", "bob")]
    assert [query.rater for query in import_answers(tmp_path, sheets)] == ["ann", "bob"]
    (tmp_path / "answers.csv").unlink()
    with pytest.raises(FileExistsError, match=r"queries\.npz"):
        export_queries(queries, tmp_path)
