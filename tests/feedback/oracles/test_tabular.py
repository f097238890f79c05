"""The bundled DQN, the exact oracle and users' Q-tables."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.experiments.dqn import evaluate_q_values
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.envs.model import value_iteration
from tests.feedback.helpers import collect_advice

INITIAL_OBSERVATION = np.array([0, 24, 2, 1, 1])


def test_default_oracle_on_standard_pacman_is_near_optimal_dqn(advised):
    env = advised()
    model = env.unwrapped.model
    q_values = 100 * np.array([env.oracle(observation) for observation in model.observations])
    greedy_return, near_optimal_fraction = evaluate_q_values(env.unwrapped, q_values, 0.9)
    assert greedy_return >= 499
    assert near_optimal_fraction >= 0.99
    assert 0.1 < np.abs(q_values - value_iteration(model, 0.9)).mean() < 10


def test_bundled_dqn_gives_same_advice_for_index_observations(advised):
    index_env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0", obs_type="index"))
    np.testing.assert_array_equal(collect_advice(index_env), collect_advice(advised()))


def test_exact_oracle_returns_scaled_optimal_q_values(advised):
    utilities = advised(oracle="exact").oracle(INITIAL_OBSERVATION)
    assert utilities == pytest.approx([0.93183, 0.92101, 0.93875, 0.93183], abs=1e-5)


def test_default_oracle_on_custom_layout_is_exact():
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0", layout="Po#G"))
    observation, _ = env.reset()
    assert env.oracle(observation) == pytest.approx([4.571, 5.09, 4.571, 4.571])


def test_q_table_is_accepted_in_component_flat_and_model_order(advised):
    component_table = np.random.default_rng(0).normal(size=(25, 25, 4, 2, 2, 4))
    flat_table = component_table.reshape(-1, 4)
    model_order_table = component_table[tuple(advised().unwrapped.model.observations.T)]
    expected = 2 * component_table[tuple(INITIAL_OBSERVATION)]
    for table in (component_table, flat_table, model_order_table):
        assert advised(oracle=table, utility_scale=2).oracle(INITIAL_OBSERVATION) == pytest.approx(expected)
