"""Simulated steps and trainers that the tests of reward learning share."""

import numpy as np

from relrat_agents.rewards import ask
from relrat_gym.feedback.rollouts import random_queries
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.trajectories import COMPARISON, Trajectory

TRUE_WEIGHTS = np.array([1.0, -1.0, 0.5])


def get_observations(observations, *_):
    """The feature function that returns the observations."""
    return observations


def make_trainers(*rationalities, seed=0):
    """Return a trainer for each of `rationalities`, named by its index."""
    return {
        index: TrajectoryTrainer(rationality, seed=100 * seed + index)
        for index, rationality in enumerate(rationalities)
    }


def sample_steps(feature_count=3):
    """Return 3,000 steps with standard normal observations. The reward is linear in the first three."""
    observations = np.random.default_rng(0).normal(size=(3000, feature_count))
    rewards = observations[:, : len(TRUE_WEIGHTS)] @ TRUE_WEIGHTS
    return Trajectory(observations, np.zeros(len(observations)), observations, rewards=rewards)


def sample_answers(steps, rationalities, count, length=2, query_types=COMPARISON, seed=0):
    """Return the answers of trainers with `rationalities` to `count` random queries about `steps`."""
    queries = random_queries(steps, count, length, query_types, seed=seed)
    return ask(queries, make_trainers(*rationalities, seed=seed))


def compute_reward_correlation(learner, steps):
    """Return the correlation between the learned and the true rewards of `steps`."""
    return np.corrcoef(learner.rewards(steps), steps.rewards)[0, 1]
