"""PacMan's native vector environment."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.envs.pacman.maze import Direction
from relrat_gym.envs.pacman.vector_env import PacManVectorEnv


def sample_first_observations(envs, seed):
    envs.reset(seed=seed)
    observations, *_ = envs.step(np.full(envs.num_envs, Direction.UP))
    return observations


@pytest.mark.parametrize("obs_type", ["components", "index"])
def test_native_vector_env_matches_sync_vector_env(obs_type):
    # In a corridor the ghost has no random turns, so the two random streams do not matter.
    kwargs = {"layout": "o.P.o...G", "obs_type": obs_type, "max_episode_steps": 6}
    native_envs = gym.make_vec("PacMan5x5-v0", 8, **kwargs)
    sync_envs = gym.make_vec("PacMan5x5-v0", 8, "sync", **kwargs)
    assert isinstance(native_envs, PacManVectorEnv)
    np.testing.assert_equal(native_envs.reset(seed=0), sync_envs.reset(seed=0))
    for actions in np.random.default_rng(0).integers(4, size=(200, 8)):
        np.testing.assert_equal(native_envs.step(actions), sync_envs.step(actions))


def test_blocked_ghost_turns_uniformly_and_reproducibly():
    envs = gym.make_vec("PacMan5x5-v0", 4000)
    observations = sample_first_observations(envs, seed=1)
    np.testing.assert_array_equal(sample_first_observations(envs, seed=1), observations)
    _, _, ghost_headings, *_ = observations.T
    expected_counts = {Direction.UP: 2000, Direction.LEFT: 2000}
    assert Counter(ghost_headings.tolist()) == pytest.approx(expected_counts, abs=120)


@pytest.mark.parametrize("actions", [np.full(8, 4), np.full(8, -1), np.zeros(8), np.zeros(3, int)])
def test_step_rejects_invalid_actions(actions):
    envs = gym.make_vec("PacMan5x5-v0", 8)
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="actions must be"):
        envs.step(actions)
