"""Tabular utilities, as in the paper."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.features.base import FeatureMap, UtilityTerms
from relrat_agents.common.env_inspection import get_discrete_ranges
from relrat_gym.envs.utils.spaces import to_components
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig

# States are allocated in blocks to amortize the calls. Saved arrays include the unused states of the last
# block, so this size is part of the file format.
ALLOCATION_BLOCK_SIZE = 32


class TableFeatures(FeatureMap):
    """One coefficient for each state of the discrete `space` and each of `n_actions` actions."""

    def __init__(self, space: gym.Space, n_actions: int) -> None:
        get_discrete_ranges(space)  # raises unless the space is discrete
        super().__init__(space, n_actions, FeatureConfig())
        self._terms_cache: dict[tuple, UtilityTerms] = {}

    def compute_terms(self, rows: np.ndarray) -> UtilityTerms:
        """Return the terms of `len(rows)` new states, each of which gets `n_actions` new coefficients."""
        shape = (len(rows), self.n_actions, 1)
        columns = len(self.utility_model.mean) + np.arange(math.prod(shape)).reshape(shape)
        self.utility_model.add_coefficients(np.zeros(columns.size, int))
        return UtilityTerms(columns, np.ones(shape))

    def get_terms(self, observation: Any) -> UtilityTerms:
        """Return the terms of the single `observation`. They never change, so they are cached."""
        key = to_components(observation)
        terms = self._terms_cache.get(key)
        if terms is None:
            terms = super().get_terms(observation)
            self._terms_cache[key] = terms
        return terms

    def _store_terms(self, rows: np.ndarray) -> None:
        """Allocate whole blocks of states until there is room for `rows`, whose values do not matter."""
        missing_count = len(self.state_indices) + len(rows) - len(self.utility_model.columns)
        if missing_count > 0:
            block_count = math.ceil(missing_count / ALLOCATION_BLOCK_SIZE)
            super()._store_terms(np.empty((block_count * ALLOCATION_BLOCK_SIZE, 0)))
