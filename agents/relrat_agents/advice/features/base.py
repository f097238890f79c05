"""The base class of feature maps, which index the observed states and express their utilities as terms.

The terms of a state are two arrays of shape (n_actions, n_terms), `columns` and `values`. The utility of
action a is the sum over j of `values[a, j] * coefficients[columns[a, j]]`.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable
from itertools import count
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.envs.utils.row_index import RowIndexCache
from relrat_gym.envs.utils.spaces import are_valid_components, get_component_ranges, to_components
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig, LinearUtilityModel


class UtilityTerms(NamedTuple):
    """The terms of one state, shape (n_actions, n_terms), or of several, with a leading state axis."""

    columns: np.ndarray  # the index of each term's coefficient
    values: np.ndarray  # the feature value that multiplies it


class BatchTerms(NamedTuple):
    """The terms of a batch of observations, as indices into arrays that may also hold other states."""

    columns: np.ndarray  # shape (n_states, n_actions, n_terms)
    values: np.ndarray  # shape (n_states, n_actions, n_terms)
    state_indices: np.ndarray  # shape (n_rows,): each observation's index on the first axis


class FeatureMap(ABC):
    """Assigns an index to each distinct observation, and stores its terms in a `LinearUtilityModel`.

    A discrete observation is stored when it is first used. Any other is unlikely to recur, so it is stored
    only if there is advice about it.

    Args:
        space: The observation space.
        n_actions: The number of actions.
        config: The prior and the refit schedule that suit these features.

    Attributes:
        utility_model: The terms of the stored states, and the posterior of the coefficients.
        state_indices: The index of each stored state, by its `compute_key`.
    """

    def __init__(self, space: gym.Space, n_actions: int, config: FeatureConfig) -> None:
        self.space = space
        self.n_actions = n_actions
        self.utility_model = LinearUtilityModel(n_actions, config)
        self.state_indices: dict[Hashable, int] = {}
        self._flattener = ObservationFlattener(space)
        self._ranges = get_component_ranges(space)  # None unless the space is discrete
        self._index_cache = RowIndexCache(self._ranges) if self._ranges else None
        # Images stay uint8 to save memory. Other observations may be more precise than their space's dtype.
        continuous_dtype = np.uint8 if self._flattener.dtype == np.uint8 else float
        self._observations = DynamicArray(
            (self._flattener.n_columns,), np.int64 if self._ranges else continuous_dtype
        )

    @property
    def observations(self) -> np.ndarray:
        """The flattened observation of each stored state, shape (n_states, n_columns)."""
        return self._observations.rows

    @abstractmethod
    def compute_terms(self, rows: np.ndarray) -> UtilityTerms:
        """Return the terms of the flattened observations `rows`, and add any coefficients that are new."""

    def update_features(self, learner: OnlineLearner) -> None:  # noqa: B027
        """Optionally recompute the stored feature values from the answers of `learner`, before its refit."""

    def compute_key(self, observation: Any) -> Hashable:
        """Return the components of a discrete `observation`, or a 128-bit digest of any other."""
        if self._ranges:
            return to_components(observation)
        row = self._flattener.flatten(observation).astype(self.observations.dtype)
        return hashlib.blake2b(row.data, digest_size=16).digest()

    def get_state_index(self, observation: Any) -> int:
        """Return the state index of `observation`, which is stored if it is new."""
        state_index = self.state_indices.get(self.compute_key(observation))
        if state_index is None:
            state_index = len(self.state_indices)
            rows = self._flattener.flatten(observation)[None]
            self._validate_rows(rows)
            self.add_states(rows)
        return state_index

    def get_state_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the state index of each flattened observation in `rows`, and store those that are new."""
        if self._index_cache and rows.dtype.kind != "f":
            return self._index_cache.get_indices(rows, self.get_state_index)
        self._validate_rows(rows)
        keys = [self.compute_key(row) for row in rows]
        new_row_indices = {key: index for index, key in enumerate(keys) if key not in self.state_indices}
        self.add_states(rows[list(new_row_indices.values())])
        return np.array([self.state_indices[key] for key in keys], np.int64)

    def get_terms(self, observation: Any) -> UtilityTerms:
        """Return the terms of the single `observation`, shape (n_actions, n_terms)."""
        if self._ranges is None:
            columns, values, _ = self.get_batch_terms(self._flattener.flatten(observation)[None])
            return UtilityTerms(columns[0], values[0])
        state_index = self.get_state_index(observation)
        model = self.utility_model
        return UtilityTerms(model.columns.rows[state_index], model.values.rows[state_index])

    def get_batch_terms(self, rows: np.ndarray) -> BatchTerms:
        """Return the terms of the flattened observations `rows`, without copying any that are stored."""
        if self._ranges is None:
            self._validate_rows(rows)
            return BatchTerms(*self.compute_terms(rows), np.arange(len(rows)))
        state_indices = self.get_state_indices(rows)
        return BatchTerms(self.utility_model.columns.rows, self.utility_model.values.rows, state_indices)

    def add_states(self, observations: np.ndarray) -> None:
        """Store the batch `observations`, which must be distinct and new, under the next state indices."""
        if not len(observations):
            return
        rows = observations.reshape(len(observations), self._flattener.n_columns)
        self._store_terms(rows)
        self._observations.extend(rows)
        keys = map(tuple, rows.tolist()) if self._ranges else map(self.compute_key, rows)
        self.state_indices.update(zip(keys, count(len(self.state_indices))))

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays from which `set_state` recomputes the terms, by saved key."""
        return {"observations": self.observations}

    def set_state(self, state: SavedState) -> None:
        """Add the states and the coefficients of `state`, a result of `get_state`, to this empty map."""
        observations = state.get_array("observations", (None, ...), finite=True)
        shape = (len(observations), self._flattener.n_columns)  # early formats did not always flatten rows
        problem = f"has shape {observations.shape}, expected {shape}"
        state.require("observations", observations.size == np.prod(shape), problem)
        self.add_states(observations)
        if self._ranges is None and not self.state_indices:
            # Acting on a continuous observation creates the coefficients, but only advice stores a state.
            self.utility_model.add_coefficients(np.zeros(len(state.get_array("mean", (None,))), int))

    def _store_terms(self, rows: np.ndarray) -> None:
        """Append the terms of the new flattened observations `rows` to `utility_model`."""
        self.utility_model.add_states(*self.compute_terms(rows))

    def _validate_rows(self, rows: np.ndarray) -> None:
        """Raise `ValueError` if one of `rows` has the wrong length, is not finite or is out of range."""
        if self._ranges:
            invalid_rows = [
                row for row in rows.tolist() if not are_valid_components(self.space, row, self._ranges)
            ]
        else:
            has_wrong_length = rows.shape[1] != self._flattener.n_columns
            invalid_rows = list(rows[~np.isfinite(rows).all(axis=1) | has_wrong_length])
        if invalid_rows:
            raise ValueError(f"observation {invalid_rows[0]!r} is not in {self.space}")
