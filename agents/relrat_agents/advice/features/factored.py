"""Factored utilities, which share evidence between states that have components in common."""

import math
from collections.abc import Iterator
from itertools import chain, combinations
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from relrat_agents.advice.features.base import FeatureMap, UtilityTerms
from relrat_agents.common.env_inspection import get_discrete_ranges
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig

MAX_COMPONENTS = 500  # each component has a factor, so this bounds the terms of a state
MAX_BLOCKS = 4  # each subset of the blocks has a factor, so their number is exponential in this
# The prior std of a utility. With a wider one, a few answers generalize too confidently to other states.
# With a narrower one, an expert's answer cannot override a shared preference where that is fatal.
TOTAL_PRIOR_STD = 6.0
BLOCK_STD_RATIO = 0.7  # each block in a factor multiplies its prior std by this, to favour general factors
DIFFERENCE_STD_RATIO = 1.5  # a difference counts as one block, with this much more prior std
PRIOR_SCALE_DOF = 3.0  # low, so that the data determine how much each factor matters
# An action can be fatal, but is seldom far better than all others. So only the lower tail is heavy, and an
# action that nobody picks is blamed on one factor, which then overrides the others in new states.
PRIOR_TAIL_DOFS = (1.0, 30.0)
REFIT_GROWTH_FACTOR = 1.12  # below a table's, as online updates only approximate overlapping factors

Block = list[int]  # the indices of adjacent components that are treated as one variable


class Factor(NamedTuple):
    """A table of utilities that is indexed by a linear projection of the observation."""

    projection: np.ndarray  # integers, shape (n_outputs, n_components)
    relative_std: float  # the prior std of the table's entries, relative to the other factors


class FactoredFeatures(FeatureMap):
    """A utility is a sum of small tables, each of which depends on a part of the observation.

    A factor depends on a subset of the components, or on the difference of two components with the same range
    and a subset of the others. One factor depends on all components, so any utilities can be represented.

    Args:
        space: A discrete observation space with at most `MAX_COMPONENTS` components.
        n_actions: The number of actions.
    """

    def __init__(self, space: gym.Space, n_actions: int) -> None:
        ranges = get_discrete_ranges(space)
        if len(ranges) > MAX_COMPONENTS:
            raise ValueError(
                f"utility='factored' takes up to {MAX_COMPONENTS} components, not {len(ranges)}; "
                "use utility='neural'"
            )
        factors = list(_iter_factors(ranges))
        relative_stds = np.array([factor.relative_std for factor in factors])
        config = FeatureConfig(
            tuple(TOTAL_PRIOR_STD * relative_stds / np.linalg.norm(relative_stds)),
            scale_dof=PRIOR_SCALE_DOF,
            tail_dofs=PRIOR_TAIL_DOFS,
            refit_growth_factor=REFIT_GROWTH_FACTOR,
            is_overlapping=True,
        )
        super().__init__(space, n_actions, config)
        # A table entry is identified by a 64-bit linear hash of its projection, so that one matrix product
        # gives an observation's entries in all the factors.
        rng = np.random.default_rng(0)
        self._hash_matrix = np.array(
            [rng.integers(2**63, size=len(factor.projection)) @ factor.projection for factor in factors]
        ).T
        self._hash_offsets = rng.integers(2**63, size=len(factors))
        self._entry_indices: dict[int, int] = {}  # by hash; each entry has a coefficient for each action

    def compute_terms(self, rows: np.ndarray) -> UtilityTerms:
        """Return the terms of `rows`, shape (n_rows, n_actions, n_factors), and add any new entries."""
        hashes = rows.astype(np.int64) @ self._hash_matrix + self._hash_offsets
        entry_indices = self._get_entry_indices(hashes)
        actions = np.arange(self.n_actions, dtype=np.int32)[:, None]
        columns = self.n_actions * entry_indices[:, None, :] + actions
        return UtilityTerms(columns, np.ones(columns.shape))

    def _get_entry_indices(self, hashes: np.ndarray) -> np.ndarray:
        """Return the entry index of each of `hashes`, shape (n_rows, n_factors), and add the new entries.

        Entries are numbered in order of first occurrence, so the indices do not depend on the batching.
        """
        unique_hashes, first_positions, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        order = first_positions.argsort()
        previous_entry_count = len(self._entry_indices)
        unique_indices = np.empty(len(unique_hashes), np.int32)
        unique_indices[order] = [
            self._entry_indices.setdefault(entry_hash, len(self._entry_indices))
            for entry_hash in unique_hashes[order].tolist()
        ]
        is_new = unique_indices[order] >= previous_entry_count
        new_entry_factors = first_positions[order][is_new] % hashes.shape[1]
        self.utility_model.add_coefficients(np.repeat(new_entry_factors, self.n_actions))
        return unique_indices[inverse].reshape(hashes.shape)


def _iter_factors(ranges: list[range]) -> Iterator[Factor]:
    """Yield the factors for components with these `ranges`. Their order is part of the file format."""
    identity = np.eye(len(ranges), dtype=np.int64)
    blocks = _merge_components(ranges)
    yield from _iter_subset_factors(blocks, identity)
    merged_components = [component for block in blocks if len(block) > 1 for component in block]
    for component in merged_components:
        yield Factor(identity[[component]], BLOCK_STD_RATIO**2)
    unmerged_components = [block[0] for block in blocks if len(block) == 1]
    for first, second in combinations(unmerged_components, 2):
        # Two components with the same range are often two positions, whose difference matters.
        if ranges[first] == ranges[second] and len(ranges[first]) > 2:
            other_blocks = [block for block in blocks if block not in ([first], [second])]
            for factor in _iter_subset_factors(other_blocks, identity):
                yield Factor(
                    np.vstack([identity[first] - identity[second], factor.projection]),
                    DIFFERENCE_STD_RATIO * BLOCK_STD_RATIO * factor.relative_std,
                )


def _iter_subset_factors(blocks: list[Block], identity: np.ndarray) -> Iterator[Factor]:
    """Yield a factor for each subset of `blocks`, smallest first, whose projection is rows of `identity`."""
    for block_count in range(len(blocks) + 1):
        for subset in combinations(blocks, block_count):
            yield Factor(identity[list(chain(*subset))], BLOCK_STD_RATIO**block_count)


def _merge_components(ranges: list[range]) -> list[Block]:
    """Group the components with these `ranges` into at most `MAX_BLOCKS` blocks.

    Each step merges the two adjacent blocks with the fewest joint values.
    """
    blocks = [[component] for component in range(len(ranges))]
    while len(blocks) > MAX_BLOCKS:
        sizes = [math.prod(len(ranges[component]) for component in block) for block in blocks]
        left = min(range(len(blocks) - 1), key=lambda index: sizes[index] * sizes[index + 1])
        blocks[left : left + 2] = [blocks[left] + blocks[left + 1]]
    return blocks
