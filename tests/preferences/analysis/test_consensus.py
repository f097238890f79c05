"""The empirical Bayes probability that one option of a pair is preferred."""

import numpy as np
import pytest
from scipy.special import log_expit, ndtr

from relrat_gym.preferences.analysis.consensus import compute_preference_probabilities


def compute_probabilities(wins, losses):
    def compute_log_likelihoods(differences):
        return np.multiply(wins, log_expit(differences)) + np.multiply(losses, log_expit(-differences))

    return compute_preference_probabilities(compute_log_likelihoods, np.zeros(len(wins)), 1.0)


def test_pairs_without_labels_keep_the_normal_prior():
    predictions = np.array([-1.0, 0, 3])
    probabilities = compute_preference_probabilities(np.zeros_like, predictions, 2.0)
    assert probabilities == pytest.approx(ndtr(predictions / 2), abs=0.01)


def test_swapping_the_labels_complements_the_probability():
    three_wins, three_losses, tie = compute_probabilities([3, 0, 2], [0, 3, 2])
    assert three_wins > 0.8
    assert three_wins + three_losses == pytest.approx(1)
    assert tie == pytest.approx(0.5)


def test_one_label_counts_for_more_if_the_other_pairs_are_unanimous():
    among_unanimous_pairs = compute_probabilities([1] + [6] * 500, [0] + [0] * 500)[0]
    among_tied_pairs = compute_probabilities([1] + [3] * 500, [0] + [3] * 500)[0]
    assert among_unanimous_pairs > 0.9
    assert among_tied_pairs < 0.6
