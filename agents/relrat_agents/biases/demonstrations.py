"""Demonstrations on grids, simulated demonstrators, and the evaluation of inferred rewards."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from relrat_agents.biases.joint_model import build_joint_model, iter_grid_batches, split_by_grid
from relrat_gym._utils.validation import validate_finite_array
from relrat_gym.envs.biased_planning import DEFAULT_DISCOUNT, Bias, compute_delayed_q_values
from relrat_gym.envs.grid import Grid, GridAction
from relrat_gym.envs.model import compute_greedy_policy, value_iteration

POLICY_CHOICE_COUNT = 100.0  # a complete policy counts as this many observed choices in each cell


@dataclass(frozen=True, eq=False)
class Demonstration:
    """The choices of one demonstrator on one grid.

    Attributes:
        grid: The grid. Learners read its rewards only if the demonstration is passed as `known`.
        counts: How often each action was taken in each cell, shape (n_cells, n_actions).
    """

    grid: Grid
    counts: np.ndarray

    def __post_init__(self) -> None:
        """Raise a ValueError if `counts` does not match `grid`."""
        expected_shape = (self.grid.walls.size, len(GridAction))
        if np.shape(self.counts) != expected_shape:
            raise ValueError(
                f"this grid needs a (cell, action) table of {expected_shape}, not {np.shape(self.counts)}"
            )
        if not (np.isfinite(self.counts).all() and self.counts.min() >= 0 and self.counts.any()):
            raise ValueError("counts must be finite, 0 or more, and not all 0")
        visited_walls = np.flatnonzero(self.counts.any(axis=1) & self.grid.walls.ravel())
        if len(visited_walls):
            raise ValueError(
                f"an action is recorded in cell {visited_walls[0]}, which is a wall of this grid"
            )

    @classmethod
    def from_policy(cls, grid: Grid, policy: ArrayLike) -> "Demonstration":
        """Return the demonstration of `policy`, shape (n_cells, n_actions). Rows of walls are ignored."""
        probabilities = validate_finite_array(policy, "policy")
        is_open = ~grid.walls.ravel()
        if probabilities.ndim == 2 and len(probabilities) == len(is_open):  # `cls` rejects other shapes
            invalid_cells = np.flatnonzero(is_open & (np.abs(probabilities.sum(axis=1) - 1) > 1e-5))
            if len(invalid_cells):
                raise ValueError(f"the policy's probabilities in cell {invalid_cells[0]} do not sum to 1")
            probabilities = probabilities * is_open[:, None]
        return cls(grid, POLICY_CHOICE_COUNT * probabilities)

    @classmethod
    def from_steps(cls, grid: Grid, observations: ArrayLike, actions: ArrayLike) -> "Demonstration":
        """Return the demonstration that took `actions` in the cells `observations`, over any episodes."""
        cells = validate_finite_array(observations, "observations").ravel()
        actions = validate_finite_array(actions, "actions").ravel()
        if len(cells) != len(actions):
            raise ValueError(f"there are {len(cells)} observations but {len(actions)} actions")
        cell_indices = _validate_indices(cells, "observations", grid.walls.size)
        action_indices = _validate_indices(actions, "actions", len(GridAction))
        counts = np.zeros((grid.walls.size, len(GridAction)))
        np.add.at(counts, (cell_indices, action_indices), 1)
        return cls(grid, counts)

    @property
    def open_cell_counts(self) -> np.ndarray:
        """`counts` without the walls, transposed to shape (n_actions, n_open_cells)."""
        return self.counts.T.compress(~self.grid.walls.ravel(), axis=1)

    def without_rewards(self) -> "Demonstration":
        """Return a copy in which the rewards of `grid` are 0."""
        return replace(self, grid=replace(self.grid, rewards=np.zeros(self.grid.walls.shape)))


def demonstrate(grids: Sequence[Grid], bias: Bias, discount: float = DEFAULT_DISCOUNT) -> list[Demonstration]:
    """Compute the complete policy of a simulated demonstrator on each grid.

    Args:
        grids: The grids, with their true rewards.
        bias: How the demonstrator's planning departs from optimal planning.
        discount: The discount factor γ.

    Returns:
        A demonstration for each of `grids`.
    """
    demonstrations = []
    for batch in iter_grid_batches(grids):
        q_values = compute_delayed_q_values(build_joint_model(batch), bias, discount)[0]
        policies = split_by_grid(batch, bias.compute_policy(q_values))
        for grid, policy in zip(batch, policies, strict=True):
            counts = np.zeros((grid.walls.size, len(GridAction)))
            counts[~grid.walls.ravel()] = POLICY_CHOICE_COUNT * policy
            demonstrations.append(Demonstration(grid, counts))
    return demonstrations


def compute_true_values(
    grids: Sequence[Grid], rewards: Sequence[np.ndarray], discount: float = DEFAULT_DISCOUNT
) -> np.ndarray:
    """Evaluate, under the true rewards, the policies that are optimal for `rewards`.

    Args:
        grids: The grids, with their true rewards.
        rewards: For each grid, inferred rewards of shape (n_rows, n_columns).
        discount: The discount factor γ.

    Returns:
        The expected return from the start of each grid, shape (n_grids,).
    """
    start_values = []
    for batch in iter_grid_batches(list(zip(grids, rewards, strict=True))):
        true_model = build_joint_model([grid for grid, _ in batch])
        inferred_model = build_joint_model([replace(grid, rewards=inferred) for grid, inferred in batch])
        policy = compute_greedy_policy(value_iteration(inferred_model, discount))
        state_values = (policy * value_iteration(true_model, discount, policy=policy)).sum(axis=1)
        start_values.append(state_values[true_model.start > 0])
    return np.concatenate(start_values)


def share_of_optimal(
    grids: Sequence[Grid], rewards: Sequence[np.ndarray], discount: float = DEFAULT_DISCOUNT
) -> float:
    """Return the sum of `compute_true_values(grids, rewards, discount)`, as a fraction of its optimum.

    Raises:
        ValueError: If the optimum is not positive.
    """
    optimal_value = compute_true_values(grids, [grid.rewards for grid in grids], discount).sum()
    if optimal_value <= 0:
        raise ValueError(f"the optimal value of these grids is {optimal_value:g}, but it must be positive")
    return float(compute_true_values(grids, rewards, discount).sum() / optimal_value)


def _validate_indices(values: np.ndarray, name: str, size: int) -> np.ndarray:
    """Return `values` as integers, which must be in [0, `size`). `name` is for the error message."""
    invalid_values = np.setdiff1d(values, np.arange(size))
    if len(invalid_values):
        raise ValueError(f"{name} must be integers from 0 to {size - 1}, not {invalid_values[0]:g}")
    return values.astype(int)
