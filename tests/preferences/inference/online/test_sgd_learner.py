"""The stochastic gradient baseline."""

import numpy as np
import pytest
from scipy.special import expit

from relrat_gym.preferences.inference.baselines.sgd import (
    RATIONALITY_LEARNING_RATE,
    UTILITY_LEARNING_RATE,
    run_sgd_epoch,
)
from relrat_gym.preferences.inference.online.config import OnlineConfig
from relrat_gym.preferences.inference.online.sgd_learner import SGDLearner
from tests.preferences.inference.online.simulation import build_table


def test_sgd_step_matches_hand_calculation():
    utilities = np.array([1.0, 0.0])
    rationalities = np.array([1.0, 2.0])
    pairs = np.array([[0, 1, 1]])
    run_sgd_epoch(utilities, rationalities, pairs, np.array([4.0, 4.0]), np.array([False, True]), 1.0)
    residual = expit(-2)
    prior_gradient = expit(1) - expit(-1)
    expected_steps = UTILITY_LEARNING_RATE * np.array([2 * residual - prior_gradient / 4, -2 * residual])
    assert utilities == pytest.approx(np.array([1, 0]) + expected_steps)
    assert rationalities == pytest.approx([1, 2 + RATIONALITY_LEARNING_RATE * residual])


def test_learner_updates_only_at_its_interval_and_fixes_the_reference():
    model = build_table(1, 3)
    learner = SGDLearner(model, 2, config=OnlineConfig(sgd_interval=4))
    learner.observe(0, 0, np.array([2, 2]))
    assert not model.mean.rows.any()
    learner.observe(0, 0, np.array([2, 2]))
    assert np.sign(model.mean.rows).tolist() == [-1, 0, 1]
    reference_rationality, other_rationality = learner.rationalities
    assert reference_rationality == 1 < other_rationality
