"""The learned-reward wrapper, and sampling queries from trajectories."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.feedback.rollouts import LearnedRewardWrapper, random_queries
from relrat_gym.preferences.trajectories import Trajectory


def make_counting_trajectory(start, length):
    values = np.arange(start, start + length)
    return Trajectory(observations=values, actions=values, next_observations=values)


def test_wrapper_made_from_spec_returns_learned_reward_and_reports_true_reward():
    def compute_reward(observations, actions, next_observations, events):
        return 10 * next_observations[:, 0] + actions

    env = gym.make(LearnedRewardWrapper(gym.make("PacMan5x5-v0"), compute_reward).spec)
    env.reset(seed=0)
    _, reward, _, _, info = env.step(2)
    assert reward == 52
    assert info["true_reward"] == -1


def test_wrapper_rejects_non_finite_learned_reward():
    env = LearnedRewardWrapper(gym.make("PacMan5x5-v0"), lambda *_: np.array([np.nan]))
    env.reset(seed=0)
    with pytest.raises(ValueError, match="must be finite"):
        env.step(0)


def test_each_segment_lies_within_one_trajectory():
    trajectories = [make_counting_trajectory(start, length) for start, length in ((0, 4), (10, 2), (20, 3))]
    queries = random_queries(trajectories, 50, length=3, kinds="e-stop", seed=0)
    assert {int(query.trajectory.actions[0]) for query in queries} == {0, 1, 20}
    with pytest.raises(ValueError, match="do not fit"):
        random_queries(trajectories, 1, length=5)
