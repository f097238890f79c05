"""Tabular models and dynamic programming, against known values."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.envs.grid import GridAction
from relrat_gym.envs.model import exact_model, expected_return, value_iteration


def test_pacman_model_matches_reference_values():
    model = exact_model(gym.make("PacMan5x5-v0"))
    uniform_policy = np.full((1484, 4), 0.25)
    assert model.n_states == 1484
    assert expected_return(model, 500) == pytest.approx(501.964, abs=5e-4)
    assert expected_return(model, 500, uniform_policy) == pytest.approx(-514.524, abs=5e-4)
    assert value_iteration(model, 0.9)[0] == pytest.approx([93.183, 92.101, 93.875, 93.183], abs=5e-4)


def test_exact_model_converts_toy_text_transition_table():
    model = exact_model(gym.make("FrozenLake-v1", is_slippery=False))
    assert value_iteration(model, 0.9)[0].max() == pytest.approx(0.9**5)


def test_value_iteration_matches_closed_form_on_two_cell_grid():
    q_values = value_iteration(exact_model(gym.make("GridWorld-v0", layout="A 1")), 0.95)
    assert q_values[1, GridAction.STAY] == pytest.approx(20)
    assert q_values[0, GridAction.RIGHT] == pytest.approx((-0.01 + 0.95 * 0.8 * 20) / (1 - 0.95 * 0.2))
