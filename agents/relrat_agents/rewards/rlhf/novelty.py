"""An intrinsic reward for exploration before any feedback, as in PEBBLE (Lee, Smith and Abbeel 2021)."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym.envs.utils.encoding import SpaceEncoder

NEIGHBOR_RANK = 5  # k of the k-nearest-neighbor entropy estimate
MAX_REFERENCE_STATES = 1000  # visited states are subsampled to this many, which bounds the cost of a step


class NoveltyReward:
    """Rewards a state by its distance to its k-th nearest visited state, which raises the state entropy."""

    is_goal_independent = True  # so that hindsight replay does not count its relabelled states as visits

    def __init__(self, observation_space: gym.Space) -> None:
        """Start with no visited states of `observation_space`."""
        self._encoder = SpaceEncoder(observation_space)
        self._visited_states = DynamicArray(None, np.float32)

    def __call__(self, observations: Any, actions: Any, next_observations: Any, events: Any) -> np.ndarray:
        """Record `next_observations` as visited, and return the reward of each, shape (n_steps,).

        The distances are in units of the visited states' total standard deviation.
        """
        states = self._encoder(next_observations)
        self._visited_states.extend(states)
        sampling_interval = math.ceil(len(self._visited_states) / MAX_REFERENCE_STATES)
        reference_states = self._visited_states.rows[::sampling_interval]
        squared_distances = np.square(states[:, None] - reference_states).sum(axis=2)
        neighbor_rank = min(NEIGHBOR_RANK, len(reference_states) - 1)
        total_variance = reference_states.var(axis=0).sum()
        return np.sqrt(np.sort(squared_distances)[:, neighbor_rank] / (total_variance + 1e-9))
