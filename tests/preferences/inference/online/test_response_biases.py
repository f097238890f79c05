"""Estimating and describing response biases."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.response_biases import (
    compute_bias_offsets,
    describe_biases,
    fit_response_biases,
)


def test_biases_are_recovered_and_absent_ones_are_exactly_zero():
    rng = np.random.default_rng(0)
    expected = np.array([[0, 0, 0, 0], [0, 0, 0, 3], [2, -1, -1, 0.0]])
    utilities = rng.normal(size=(3000, 3))
    raters = np.arange(3000) % 3
    taken = rng.integers(3, size=3000)
    logits = utilities + compute_bias_offsets(expected, raters, taken).T
    chosen = (logits + rng.gumbel(size=(3000, 3))).argmax(axis=1)
    advice_counts = AdviceCounts.from_answers(np.stack([np.arange(3000), raters, chosen, taken], 1))
    biases = np.zeros_like(expected)
    logit_scales = np.ones(3)
    for _ in range(6):
        biases, logit_scales = fit_response_biases(biases, logit_scales, np.ones(3), utilities, advice_counts)
    assert biases == pytest.approx(expected, abs=0.3)
    assert ((biases == 0) == (expected == 0)).all()
    assert logit_scales == pytest.approx(1, abs=0.2)


def test_approval_bias_is_added_to_the_option_taken():
    biases = np.array([[1.0, 2, 10], [0, 0, 0]])
    offsets = compute_bias_offsets(biases, np.array([0, 0, 1]), np.array([0, 1, 0]))
    assert offsets.T.tolist() == [[11, 2], [1, 12], [0, 0]]
    assert compute_bias_offsets(0 * biases, np.array([0]), np.array([0])) is None


@pytest.mark.parametrize(
    ("biases", "expected"),
    [
        ([5, 5, 5, 0.5], ""),
        ([3, 1, 1, -2], "favours left; avoids approving"),
        ([0, -2, 0, 0], "avoids right"),
    ],
)
def test_description_lists_biases_far_from_the_median(biases, expected):
    assert describe_biases(np.array(biases), ["left", "right", "up"]) == expected
