"""Utilities that are linear in dense features, such as those of a user's function."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.features.base import FeatureMap, UtilityTerms
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig, LinearUtilityModel
from relrat_gym.preferences.model.advice_codes import STATE_COLUMN

FeatureFunction = Callable[[Any], Any]

# The prior for feature vectors of about unit norm. Its scale has one degree of freedom, so the data set it.
DENSE_FEATURE_CONFIG = FeatureConfig((2.0,), scale_dof=1.0, is_overlapping=True)


class FunctionFeatures(FeatureMap):
    """The features that a function computes. They are normalized, so their units do not matter.

    Args:
        space, n_actions: As for `FeatureMap`.
        function: Maps an observation to shape (n_features,), for which each action has its own coefficients,
            or to shape (n_actions, n_features), for which the actions share the coefficients.
    """

    def __init__(self, space: gym.Space, n_actions: int, function: FeatureFunction) -> None:
        super().__init__(space, n_actions, DENSE_FEATURE_CONFIG)
        self.function = function
        self._feature_shape: tuple[int, ...] | None = None  # of the function's first result
        self._feature_scales = np.ones(1)

    def compute_terms(self, rows: np.ndarray) -> UtilityTerms:
        """Return the terms of the function's normalized features for the flattened observations `rows`."""
        features = np.array([self._evaluate_function(self._flattener.unflatten(row)) for row in rows])
        return build_dense_terms(features / self._feature_scales, self.utility_model)

    def update_features(self, learner: OnlineLearner) -> None:
        """Rescale the features so that their vectors have about unit norm in the states `learner` has logged.

        Each feature is divided by the root mean square of its nonzero values, and by the square root of the
        mean number of nonzero features in a vector.
        """
        advised_states = np.unique(learner.answers.rows[:, STATE_COLUMN])
        features = self.utility_model.values.rows[advised_states] * self._feature_scales
        nonzero_counts = np.count_nonzero(features, axis=(0, 1))
        nonzero_rms = np.sqrt(np.square(features).sum(axis=(0, 1)) / np.maximum(nonzero_counts, 1))
        mean_nonzero_count = nonzero_counts.sum() / (len(advised_states) * self.n_actions)
        scales = np.where(nonzero_counts, nonzero_rms, 1) * np.sqrt(max(mean_nonzero_count, 1))
        self.utility_model.values.rows[:] *= self._feature_scales / scales
        self._feature_scales = scales

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the stored observations and the feature scales, by saved key."""
        return super().get_state() | {"sizes": self._feature_scales}

    def set_state(self, state: SavedState) -> None:
        """Load the feature scales from `state`, and recompute the features of its observations."""
        self._feature_scales = state.get_array("sizes", (None,), finite=True)
        super().set_state(state)

    def _evaluate_function(self, observation: Any) -> np.ndarray:
        """Return `function(observation)`, or raise `ValueError` if its shape or its values are invalid."""
        features = np.asarray(self.function(observation), float)
        self._feature_shape = self._feature_shape or features.shape
        has_valid_axes = features.ndim == 1 or (features.ndim == 2 and len(features) == self.n_actions)
        has_valid_shape = has_valid_axes and features.size and features.shape == self._feature_shape
        if not (has_valid_shape and np.isfinite(features).all()):
            raise ValueError(
                f"features must be finite and always of one shape, (features,) or "
                f"({self.n_actions}, features); for observation {observation!r} they are {features!r}"
            )
        return features


def build_dense_terms(features: np.ndarray, utility_model: LinearUtilityModel) -> UtilityTerms:
    """Return the terms of dense `features`, and add their coefficients to `utility_model` if it has none.

    Args:
        features: Shape (n_rows, n_features) for separate coefficients for each action, or
            (n_rows, n_actions, n_features) for shared ones.
        utility_model: The model that owns the coefficients.

    Returns:
        Terms of shape (n_rows, n_actions, n_features).
    """
    row_count = len(features)
    action_count = utility_model.n_options
    feature_count = features.shape[-1]
    coefficient_count = feature_count * action_count if features.ndim == 2 else feature_count
    if not len(utility_model.mean):
        utility_model.add_coefficients(np.zeros(coefficient_count, int))
    columns = np.arange(coefficient_count, dtype=np.int32).reshape(-1, feature_count)
    values = features.reshape(row_count, -1, feature_count)
    shape = (row_count, action_count, feature_count)
    return UtilityTerms(np.broadcast_to(columns, shape).copy(), np.broadcast_to(values, shape).copy())
