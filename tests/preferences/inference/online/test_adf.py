"""The assumed-density filter and its likelihood, against hand calculations."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.adf import (
    compute_log_likelihoods,
    compute_probabilities_and_scores,
)
from relrat_gym.preferences.inference.online.departures import Departures
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.response_biases import compute_bias_offsets
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO
from relrat_gym.preferences.model.likelihoods import MultinomialLogit
from tests.preferences.inference.online.simulation import (
    build_table,
    observe_steps,
    sample_utilities,
    simulate_advice,
)


def test_veto_likelihood_matches_hand_calculation_in_each_implementation():
    utilities = np.array([1.0, 2, 0])
    biases = np.array([[0, -1, 0, 1.0]])  # the action bias and the approval bias cancel
    taken = 1
    chosen = 3 + taken
    expected_score = [0.731059 - 0.244728, -0.665241, 0.268941 - 0.090031]

    offsets = compute_bias_offsets(biases, np.array([0]), np.array([taken]))
    derivatives = MultinomialLogit(np.array([chosen]), 3, offsets).compute_derivatives(utilities[:, None])
    assert np.exp(derivatives.log_likelihood) == pytest.approx([1 - 0.665241], abs=1e-6)
    assert derivatives.score.ravel() == pytest.approx(expected_score, abs=1e-5)

    _, score = compute_probabilities_and_scores(utilities, 1.0, biases[0], chosen, taken)
    assert score == pytest.approx(expected_score, abs=1e-5)

    answers = np.array([[0, 0, chosen, taken]], np.int32)
    (log_likelihood,) = compute_log_likelihoods(utilities[None], answers, biases, np.ones(1))
    assert log_likelihood == pytest.approx(derivatives.log_likelihood)


def test_first_update_matches_hand_calculation():
    model = build_table(1, 2)
    OnlineLearner(model, 1).observe(0, 0, np.array([1]))
    # Each prior variance is 0.4² = 0.16, each option has probability ½, and the scores are ∓½.
    logit_scale = 1 / np.sqrt(1 + np.pi / 8 * 0.32)
    assert model.mean.rows == pytest.approx(0.16 * logit_scale * np.array([-0.5, 0.5]))
    assert model.precision.rows == pytest.approx(1 / 0.16 + logit_scale**2 / 4)


@pytest.mark.parametrize(("n_options", "expected_choice"), [(2, 0), (3, 3 + 1)])
def test_log_omits_silent_raters_and_encodes_vetoes(n_options, expected_choice):
    learner = OnlineLearner(build_table(5, n_options), 3)
    learner.observe(4, 1, np.array([VETO, NO_ADVICE, 1]))
    assert learner.answers.rows.tolist() == [[4, 0, expected_choice, 1], [4, 2, 1, 1]]


def test_replay_reproduces_the_filter():
    learner = OnlineLearner(build_table(3, 4), 2)
    observe_steps(learner, simulate_advice([1, 1], sample_utilities(3), 5))
    learner.observe(0, 2, np.array([VETO, 1]))
    model = learner.utilities.copy_posterior()
    held_out_utilities = model.replay_log(learner.answers.rows, np.ones(2), np.zeros((2, 5)), Departures(2))
    np.testing.assert_array_equal(held_out_utilities, learner.held_out_utilities.rows)
    np.testing.assert_equal(model.get_state(), learner.utilities.get_state())
