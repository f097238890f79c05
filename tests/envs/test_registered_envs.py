"""The behaviour that every registered environment shares."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as check_sb3_env

ENV_IDS = ["GridWorld-v0", "PacMan5x5-v0"]


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("GridWorld-v0", {}),
        ("PacMan5x5-v0", {"obs_type": "components"}),
        ("PacMan5x5-v0", {"obs_type": "index"}),
        ("PacMan9x6-v0", {"obs_type": "components"}),
        ("PacMan9x6-v0", {"obs_type": "index"}),
    ],
)
def test_env_passes_gymnasium_and_sb3_checkers_without_warning(env_id, kwargs):
    check_env(gym.make(env_id, **kwargs).unwrapped)
    check_sb3_env(gym.make(env_id, **kwargs))


@pytest.mark.parametrize(
    ("env_id", "actions"), [("GridWorld-v0", [0, 1, 2, 3] * 10), ("PacMan5x5-v0", [0] * 7)]
)
def test_unpickled_env_reproduces_transitions(env_id, actions):
    env = gym.make(env_id)
    env.reset(seed=0)
    unpickled_env = pickle.loads(pickle.dumps(env))
    for action in actions:
        np.testing.assert_equal(unpickled_env.step(action), env.step(action))


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_step_rejects_invalid_action(env_id):
    env = gym.make(env_id)
    env.reset(seed=0)
    for action in (int(env.action_space.n), -1, 1.5, "up", None):
        with pytest.raises(ValueError, match="action must be"):
            env.step(action)
