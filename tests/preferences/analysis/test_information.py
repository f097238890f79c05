"""The information in an answer, and the information gain of a question."""

import numpy as np
import pytest

from relrat_gym.preferences.analysis.information import (
    compute_answer_bits,
    compute_fisher_covariance,
    compute_jensen_gap,
)
from relrat_gym.preferences.analysis.information_gain import (
    compute_information_gain,
    compute_mutual_information,
)


def test_answer_bits_are_one_minus_the_binary_entropy():
    assert compute_answer_bits([0, 0.11, 0.5, 1]) == pytest.approx([1, 0.5, 0, 1], abs=1e-3)


def test_jensen_gap_is_zero_for_equal_raters_and_one_bit_for_opposite_raters():
    assert compute_jensen_gap([2, 2], 1) == pytest.approx(0)
    assert compute_jensen_gap([-100, 100], 1) == pytest.approx(1)


def test_fisher_covariance_gives_the_standard_error_of_a_log_odds():
    covariance = compute_fisher_covariance(np.array([np.log(7 / 3), 0]), np.ones(1), estimated=True)
    contrast = np.array([1, -1])
    assert np.sqrt(contrast @ covariance @ contrast / 10) == pytest.approx(0.6901, abs=1e-4)


def test_mutual_information_is_log_2_if_the_answer_identifies_one_of_two_samples():
    logits = np.array([[[50.0, 0], [0, 50]], [[1, 0], [1, 0]]])
    assert compute_mutual_information(logits) == pytest.approx([np.log(2), 0])


def test_information_gain_is_quadratic_in_small_rationalities():
    rationalities = np.array([0, 0.01, -0.02])
    gains = compute_information_gain(np.zeros(2), np.array([1.0, 3]), rationalities)
    # Half of the Fisher information, β²/4, times the variance of the difference, 4.
    assert gains == pytest.approx(rationalities**2 / 2, rel=1e-2)
