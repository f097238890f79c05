"""The selection of the first and the next questions."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from relrat_gym import first_questions, fit
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.ranking.examples import simulated_crowd


def test_next_asks_high_rationality_raters_about_uncertain_items():
    crowd = simulated_crowd(3000, 40, 20)
    has_rare_item = (pl.col("item_a") == "item 01") | (pl.col("item_b") == "item 01")
    votes = pl.concat([crowd.votes.filter(~has_rare_item), crowd.votes.filter(has_rare_item).head(2)])
    questions = fit(votes).next(50)
    assert "item 01" in questions.row(0)
    assert questions["rater"].replace_strict(crowd.rationalities).mean() > 1.5
    assert questions["rater"].value_counts()["count"].max() <= 10
    assert questions.join(votes, ["rater", "item_a", "item_b"]).is_empty()


@pytest.mark.parametrize("item_count", [7, 60, 2500])
def test_first_questions_form_a_connected_and_balanced_design(item_count):
    questions = first_questions(range(item_count), 2 * item_count, ["ann", "bob"])
    items_a, items_b = questions["item_a", "item_b"].cast(int).to_numpy().T
    assert set(np.bincount(np.r_[items_a, items_b], minlength=item_count)) <= {3, 4, 5}
    graph = sparse.coo_array((np.ones(len(questions)), (items_a, items_b)), (item_count, item_count))
    component_count, _ = connected_components(graph)
    assert component_count == 1
    assert questions["rater"].value_counts()["count"].to_list() == [item_count, item_count]


def test_next_command_prioritizes_new_items(relrat_in_process, tmp_path):
    simulated_crowd(2000, 8, 5).votes.write_csv(tmp_path / "votes.csv")
    (tmp_path / "items.txt").write_text("new one\nitem 1\n\nnew two\n")
    questions = json.loads(relrat_in_process("next", "votes.csv", "--items", "items.txt", "-n", 6, "--json"))
    assert all({"new one", "new two"} & {row["item_a"], row["item_b"]} for row in questions)
    questions = json.loads(relrat_in_process("next", "--items", "items.txt", "-n", 3, "--json"))
    assert len({frozenset([row["item_a"], row["item_b"]]) for row in questions}) == 3


def test_conditioning_on_differences_equals_the_kalman_update():
    factor = np.random.default_rng(0).normal(size=(5, 5))
    first_items = np.array([0, 3])
    second_items = np.array([1, 2])
    precisions = np.array([2.0, 0.5])
    posterior = Covariance(np.zeros(5), factor).condition_on_differences(
        first_items, second_items, precisions
    )
    design = np.eye(5)[first_items] - np.eye(5)[second_items]
    expected = np.linalg.inv(np.linalg.inv(factor @ factor.T) + design.T @ np.diag(precisions) @ design)
    assert posterior.factor @ posterior.factor.T == pytest.approx(expected)
