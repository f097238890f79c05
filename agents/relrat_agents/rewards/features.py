"""Feature functions for reward learners.

A feature function maps batches of (observations, actions, next_observations, events) to an array of shape
(n_steps, n_features).
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.encoding import SpaceEncoder

FeatureFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_get_upper_triangle_indices = cache(np.triu_indices)


def event_features(observations: Any, actions: Any, next_observations: Any, events: np.ndarray) -> np.ndarray:
    """Return `events`, shape (n_steps, n_events), as the features. The other arguments are ignored."""
    if not events.shape[1]:
        raise ValueError("these steps have no events; the environment needs `event_names` and `last_events`")
    return events


class StepFeatures:
    """Encodes the observation, the action and the events: one-hot where discrete, and scaled where bounded.

    Args:
        env: The environment whose observation and action spaces are encoded.
        quadratic: Whether to append the product of each pair of features.

    Attributes:
        image_regions: The columns that hold images, which `NetworkReward` passes through a small CNN.
    """

    def __init__(self, env: gym.Env, quadratic: bool = False) -> None:
        """Build the encoders for the spaces of `env`."""
        self._observation_encoder = SpaceEncoder(env.observation_space)
        self._action_encoder = SpaceEncoder(env.action_space)
        self.quadratic = quadratic
        self.image_regions = self._observation_encoder.image_regions

    def __call__(self, observations: Any, actions: Any, next_observations: Any, events: Any) -> np.ndarray:
        """Return the features, shape (n_steps, n_features). `next_observations` is ignored."""
        encoded_observations = self._observation_encoder(observations)
        parts = [encoded_observations, self._action_encoder(actions), events]
        features = np.concatenate(parts, axis=1, dtype=encoded_observations.dtype)
        if not self.quadratic:
            return features
        first_columns, second_columns = _get_upper_triangle_indices(features.shape[1])
        return np.concatenate([features, features[:, first_columns] * features[:, second_columns]], axis=1)
