"""Utilities, choice probabilities and the greedy choice in one state."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.options import (
    compute_option_utilities,
    compute_option_variances,
    compute_softmax,
    select_greedy_option,
)

COLUMNS = np.array([[0, 1], [1, 2], [0, 2]], np.int32)


def test_softmax_does_not_overflow_for_either_sign():
    utilities = np.array([1000.0, 1000 + np.log(3)])
    assert compute_softmax(utilities, 1.0) == pytest.approx([0.25, 0.75])
    assert compute_softmax(utilities, -2.0) == pytest.approx([0.9, 0.1])


def test_moments_sum_over_features():
    values = np.array([[1.0, 2], [1, -1], [0, 3]])
    assert compute_option_utilities(np.array([1.0, 10, 100]), COLUMNS, values).tolist() == [21, -90, 300]
    assert compute_option_variances(np.array([1.0, 2, 4]), COLUMNS, values).tolist() == [3, 0.75, 2.25]


@pytest.mark.parametrize(("tie_breaker", "expected"), [(0.0, 0), (0.49, 0), (0.5, 2), (0.99, 2)])
def test_tie_breaker_selects_uniformly_among_best_options(tie_breaker, expected):
    mean = np.array([1.0, 0, 1e-12])
    assert select_greedy_option(mean, COLUMNS, np.ones((3, 2)), tie_breaker) == expected
