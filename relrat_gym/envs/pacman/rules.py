"""PacMan's transition rules, shared by the environment, the vector environment and the tabular model."""

from typing import Any

import numpy as np

from relrat_gym.envs.pacman.maze import Maze
from relrat_gym.envs.utils.geometry import N_DIRECTIONS

STEP_REWARD = -1.0
PELLET_REWARD = 10.0
CAUGHT_REWARD = -500.0
CLEARED_REWARD = 500.0

EVENT_NAMES = ("ate", "caught", "cleared")
# Each possible combination of events has a different reward, so the reward identifies it.
EVENTS_BY_REWARD = {
    STEP_REWARD: (False, False, False),
    STEP_REWARD + PELLET_REWARD: (True, False, False),
    STEP_REWARD + CAUGHT_REWARD: (False, True, False),
    STEP_REWARD + PELLET_REWARD + CLEARED_REWARD: (True, False, True),
}


def compute_heading_probabilities(maze: Maze, turn_probability: float) -> np.ndarray:
    """Compute the distribution of the ghost's next heading.

    A blocked ghost samples its heading uniformly from the open directions. An enclosed one keeps its heading.

    Args:
        maze: The layout.
        turn_probability: The probability that the ghost also resamples its heading when it is not blocked.

    Returns:
        Probabilities indexed by (cell, heading, next heading).
    """
    if not 0 <= turn_probability <= 1:
        raise ValueError(f"ghost_turn_probability must be between 0 and 1, not {turn_probability!r}")
    is_open = maze.neighbors != np.arange(len(maze.neighbors))[:, None]
    open_counts = is_open.sum(axis=1, keepdims=True)
    resample_probabilities = (np.where(is_open, turn_probability, 1.0) * (open_counts > 0))[:, :, None]
    uniform_probabilities = (is_open / np.maximum(open_counts, 1))[:, None, :]
    return resample_probabilities * uniform_probabilities + (1 - resample_probabilities) * np.eye(
        N_DIRECTIONS
    )


def compute_transition(
    flat_neighbors: Any,
    pellet_bits: Any,
    pacman_cell: Any,
    ghost_cell: Any,
    ghost_heading: Any,
    pellet_mask: Any,
    action: Any,
) -> tuple[Any, Any, Any, Any, Any]:
    """Move PacMan and the ghost simultaneously.

    The function has no branches, so it runs on integers, on broadcast arrays and under numba.

    Args:
        flat_neighbors: `Maze.neighbors`, flattened.
        pellet_bits: `Maze.pellet_bits`.
        pacman_cell, ghost_cell, pellet_mask: The fields of the current `PacManState`.
        ghost_heading: The direction in which the ghost moves on this step.
        action: The direction in which PacMan moves.

    Returns:
        The next `pacman_cell`, `ghost_cell` and `pellet_mask`, the reward, and whether the episode ends.
    """
    next_pacman_cell = flat_neighbors[N_DIRECTIONS * pacman_cell + action]
    next_ghost_cell = flat_neighbors[N_DIRECTIONS * ghost_cell + ghost_heading]
    has_swapped_cells = (next_pacman_cell == ghost_cell) & (next_ghost_cell == pacman_cell)
    is_caught = (next_pacman_cell == next_ghost_cell) | has_swapped_cells
    next_pellet_mask = pellet_mask & ~(pellet_bits[next_pacman_cell] * (1 - is_caught))
    has_eaten = next_pellet_mask != pellet_mask
    is_cleared = next_pellet_mask == 0
    reward = STEP_REWARD + PELLET_REWARD * has_eaten + CAUGHT_REWARD * is_caught + CLEARED_REWARD * is_cleared
    return next_pacman_cell, next_ghost_cell, next_pellet_mask, reward, is_caught | is_cleared
