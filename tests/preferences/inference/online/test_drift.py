"""The hidden Markov model of a drifting β."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.config import DriftConfig
from relrat_gym.preferences.inference.online.drift import (
    BETA_GRID,
    DriftingLearner,
    MarkovChain,
    assign_periods,
    run_forward_backward,
)
from tests.preferences.inference.online.simulation import (
    build_table,
    observe_steps,
    sample_utilities,
    simulate_advice,
)


def test_forward_backward_matches_enumeration():
    config = DriftConfig()
    initial_probabilities, transition_matrix = MarkovChain.from_config(config)
    transition_matrix = np.linalg.matrix_power(transition_matrix, config.period_length)
    log_likelihoods = np.random.default_rng(0).normal(size=(3, len(BETA_GRID))) * 3
    first, second, third = np.exp(log_likelihoods)
    joint = np.einsum(
        "a,ab,bc->abc", initial_probabilities * first, transition_matrix * second, transition_matrix * third
    )
    expected = np.array([joint.sum(axis=axes) for axes in [(1, 2), (0, 2), (0, 1)]]) / joint.sum()
    chain = MarkovChain(initial_probabilities, transition_matrix)
    assert run_forward_backward(log_likelihoods, chain) == pytest.approx(expected)


def test_periods_count_each_raters_answers_separately():
    periods, period_offsets = assign_periods(np.array([2, 0, 2, 2, 0, 0]), n_raters=3, period_length=2)
    assert periods.tolist() == [3, 0, 3, 4, 0, 1]
    assert period_offsets.tolist() == [0, 2, 3, 5]


def test_learner_tracks_a_rater_who_starts_guessing():
    utilities = sample_utilities(20)
    learner = DriftingLearner(build_table(20, 4), 3)
    observe_steps(learner, simulate_advice([2, 2, 2], utilities, 40))
    assert learner.rationalities == pytest.approx([1, 1, 1], abs=0.35)
    observe_steps(learner, simulate_advice([2, 2, 0], utilities, 20, seed=1))
    assert learner.rationalities == pytest.approx([1, 1, 0], abs=0.35)
