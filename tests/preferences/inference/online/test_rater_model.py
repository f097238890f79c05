"""Effective rationalities, and the saved state of the rater model."""

import numpy as np
import pytest

from relrat_gym._utils.saved_state import CorruptStateError, SavedState
from relrat_gym.preferences.inference.online.config import DEFAULT_ONLINE_CONFIG
from relrat_gym.preferences.inference.online.rater_model import OnlineRaterModel


@pytest.fixture
def rater_model():
    return OnlineRaterModel(3, 2, None, DEFAULT_ONLINE_CONFIG)


def test_option_taken_separates_answers_only_under_an_approval_bias(rater_model):
    rater_model.response_biases[1] = [0, 0, 2]
    answers = np.array([[0, rater, 1, taken] for rater in (0, 1) for taken in (0, 1)], np.int32)
    assert rater_model.count_answers(answers).counts.tolist() == [2, 1, 1]


def test_non_positive_population_scale_is_rejected(rater_model):
    answers = np.zeros((0, 4), np.int32)
    state = SavedState(rater_model.get_state(answers) | {"fitted_population": np.zeros(5)})
    with pytest.raises(CorruptStateError, match="'fitted_population' has the scale 0"):
        rater_model.set_state(state, answers)
