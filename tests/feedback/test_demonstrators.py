"""Biased demonstrators, as policies and as oracles."""

import math
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy

from relrat_gym import PreferenceOracleWrapper
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import GridAction
from relrat_gym.feedback.demonstrators import BIASES, Demonstrator

CORRIDOR_LAYOUT = "4 A . . 6 . . 7"
CLIFF_LAYOUT = ". . . . . / A . . . {goal} / . -9 -9 -9 ."
MAX_PATH_LENGTH = 20


def trace_greedy_path(layout, bias, slip):
    """Return the compass directions of the demonstrator's moves, if none slips, until it stays."""
    env = gym.make("GridWorld-v0", layout=layout, slip=slip)
    demonstrator = Demonstrator(env, bias)
    cell, _ = env.reset()
    path = ""
    for _ in range(MAX_PATH_LENGTH):
        action, _ = demonstrator.predict(cell, deterministic=True)
        if action == GridAction.STAY:
            break
        path += "NESW"[action]
        cell = env.unwrapped.model.successors[cell, action, 0]
    return path


@pytest.mark.parametrize(
    ("layout", "slip", "bias", "expected_path"),
    [
        (CORRIDOR_LAYOUT, 0, "naive", "W"),
        (CORRIDOR_LAYOUT, 0, "sophisticated", "EEE"),
        (CORRIDOR_LAYOUT, 0, "optimal", "EEEEEE"),
        ("1 A . . 9", 0, Bias(horizon=3), "W"),
        ("1 A . . 9", 0, Bias(horizon=4), "EEE"),
        (CLIFF_LAYOUT.format(goal=1), 0.1, "optimal", "NEEEES"),
        (CLIFF_LAYOUT.format(goal=1), 0.1, "overconfident", "EEEE"),
        (CLIFF_LAYOUT.format(goal=2), 0.1, "optimal", "EEEE"),
        (CLIFF_LAYOUT.format(goal=2), 0.1, "underconfident", "NEEEES"),
        (CLIFF_LAYOUT.format(goal=2), 0.1, Bias(risk_aversion=0.1), "NEEEES"),
        (CLIFF_LAYOUT.format(goal=1), 0.1, Bias(risk_aversion=-0.5), "EEEE"),
    ],
)
def test_bias_determines_greedy_path(layout, slip, bias, expected_path):
    assert trace_greedy_path(layout, bias, slip) == expected_path


@pytest.mark.parametrize(
    ("bias", "cell", "action", "expected_value"),
    [
        (Bias(impatience=1, max_delay=2), 1, GridAction.STAY, 1 + 0.5 / 2 + 0.5 / 3),
        (Bias(horizon=2, confidence=5), 0, GridAction.RIGHT, 0.5 * 4 / 4.2),
        (Bias(horizon=2, risk_aversion=2), 0, GridAction.RIGHT, -math.log(0.8 / math.e + 0.2) / 2),
    ],
)
def test_q_value_matches_closed_form(bias, cell, action, expected_value):
    env = gym.make("GridWorld-v0", layout="A 1", move_cost=0)
    assert Demonstrator(env, bias, discount=0.5).q_values[cell, action] == pytest.approx(expected_value)


@pytest.mark.parametrize("bias", [BIASES["noisy naive"], replace(BIASES["myopic"], lapse=0.5)])
def test_advice_at_unit_rationality_and_predictions_follow_policy(bias):
    sample_count = 2000
    env = gym.make("GridWorld-v0", layout=CORRIDOR_LAYOUT, max_episode_steps=sample_count)
    demonstrator = Demonstrator(env, bias, seed=0)
    wrapped_env = PreferenceOracleWrapper(env, [1], feedback_likelihood=1, oracle=demonstrator)
    start_cell, _ = wrapped_env.reset(seed=0)
    advice = [wrapped_env.step(GridAction.STAY)[4]["advice"][0] for _ in range(sample_count)]
    predictions, _ = demonstrator.predict(np.full(sample_count, start_cell))
    for actions in (advice, predictions):
        frequencies = np.bincount(actions, minlength=len(GridAction)) / sample_count
        assert frequencies == pytest.approx(demonstrator.policy[start_cell], abs=0.035)


def test_unbiased_demonstrator_matches_exact_oracle_and_solves_pacman():
    env = gym.make("PacMan5x5-v0")
    demonstrator = Demonstrator(env, discount=0.9, seed=0)
    observation, _ = env.reset(seed=0)
    exact_oracle = PreferenceOracleWrapper(env, oracle="exact").oracle
    assert demonstrator(observation) == pytest.approx(exact_oracle(observation))
    mean_return, _ = evaluate_policy(demonstrator, env, 5, warn=False)
    assert mean_return > 490


def test_demonstrator_rejects_unknown_bias_name():
    with pytest.raises(ValueError, match="one of optimal, naive"):
        Demonstrator(gym.make("GridWorld-v0"), "lazy")


def test_demonstrator_rejects_env_without_exact_model():
    with pytest.raises(ValueError, match="no exact model"):
        Demonstrator(gym.make("CartPole-v1"))


def test_predict_rejects_unknown_observation():
    with pytest.raises(ValueError, match="no state for 999"):
        Demonstrator(gym.make("GridWorld-v0")).predict(999)
