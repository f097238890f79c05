"""Merging equal answers, and sums by state."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts


def make_answers(last_state=5):
    return np.array([[last_state, 0, 1, 0], [2, 1, 0, 0], [last_state, 0, 1, 0], [2, 1, 0, 1]], np.int32)


@pytest.mark.parametrize("last_state", [5, 10**6], ids=["dense keys", "sparse keys"])
def test_equal_answers_are_merged_and_sorted_by_state(last_state):
    answers = make_answers(last_state)
    advice_counts, inverse = AdviceCounts.from_answers_with_inverse(answers)
    assert advice_counts.first_indices.tolist() == [1, 3, 0]
    assert advice_counts.counts.tolist() == [1, 1, 2]
    assert advice_counts.unique_states.tolist() == [2, last_state]
    np.testing.assert_array_equal(advice_counts.rows[inverse], answers)


def test_subgroups_replace_the_option_taken():
    advice_counts = AdviceCounts.from_answers(make_answers(), np.array([0, 0, 1, 0]))
    assert advice_counts.first_indices.tolist() == [1, 0, 2]
    assert advice_counts.counts.tolist() == [2, 1, 1]


def test_reductions_use_counts_and_states():
    advice_counts = AdviceCounts.from_answers(make_answers())
    assert advice_counts.sum_by_state(np.array([1.0, 10, 100])).tolist() == [11, 200]
    assert advice_counts.broadcast_to_rows(np.array([7, 8])).tolist() == [7, 7, 8]
    assert advice_counts.count_states_by_rater(3).tolist() == [1, 1, 0]
    assert advice_counts.cell_indices.tolist() == [0, 0, 1]
    assert advice_counts.cell_raters.tolist() == [1, 0]
