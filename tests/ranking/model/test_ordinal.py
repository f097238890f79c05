"""Graded answers, against the cumulative logit likelihood written out directly."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from relrat_gym import fit
from tests.ranking.helpers import (
    EQUAL_RATER_UTILITIES,
    MAXIMUM_LIKELIHOOD,
    TRUE_UTILITIES,
    get_relative_utilities,
    maximize_likelihood,
)
from tests.support.answer_types import simulate_grades


@pytest.mark.parametrize("has_ties", [True, False])
def test_grades_give_the_cumulative_logit_estimate(has_ties):
    votes = simulate_grades(np.random.default_rng(2), EQUAL_RATER_UTILITIES, 60)
    votes = votes.filter(has_ties | (pl.col("outcome") != "A=B"))
    items_a, items_b = votes["item_a", "item_b"].to_numpy().T
    categories = np.array(
        [3 + outcome.count(">") * (1 if outcome[0] == "A" else -1) for outcome in votes["outcome"]]
    )

    def compute_log_likelihood(parameters):
        utilities, increments = np.split(parameters, [6])
        thresholds = np.abs(increments).cumsum() if has_ties else np.r_[0, np.abs(increments).cumsum()]
        cutpoints = np.r_[-np.inf, -thresholds[::-1], thresholds, np.inf]
        logits = utilities[items_a] - utilities[items_b]
        return np.log(expit(cutpoints[categories + 1] - logits) - expit(cutpoints[categories] - logits)).sum()

    parameters = maximize_likelihood(compute_log_likelihood, np.r_[TRUE_UTILITIES, np.ones(2 + has_ties)])
    expected_utilities, expected_increments = np.split(parameters, [6])
    result = fit(votes, **MAXIMUM_LIKELIHOOD)
    assert get_relative_utilities(result) == pytest.approx(expected_utilities, abs=1e-3)
    assert result.effects["estimate"].to_list() == pytest.approx(expected_increments.cumsum(), abs=1e-3)


def test_ungraded_rows_keep_the_binary_likelihood_in_a_graded_fit():
    graded = simulate_grades(np.random.default_rng(3), EQUAL_RATER_UTILITIES, 20)
    ungraded = pl.DataFrame(
        {"rater": "0", "left": "x", "right": "y", "winner": ["left"] * 5 + ["right", "tie", "tie"]}
    )
    difference, _ = fit([graded, ungraded], **MAXIMUM_LIKELIHOOD).difference("x", "y")
    assert difference == pytest.approx(np.log(3), abs=1e-4)
