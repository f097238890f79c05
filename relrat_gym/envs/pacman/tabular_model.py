"""Construction of PacMan's tabular model by breadth-first search.

During the search, a state is identified by its code: the raveled index of its `PacManState` fields.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from relrat_gym.envs.model import MAX_STATES, TERMINAL, TabularModel
from relrat_gym.envs.pacman.maze import Maze
from relrat_gym.envs.pacman.rules import compute_transition
from relrat_gym.envs.utils.geometry import N_DIRECTIONS


class _Outcomes(NamedTuple):
    """The outcomes of each action in some states. Each array has the shape (state, action, outcome)."""

    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray


def build_tabular_model(
    maze: Maze, heading_probabilities: np.ndarray, encode_states: Callable[..., np.ndarray]
) -> TabularModel:
    """Enumerate the reachable states of `maze`. The initial state has the index 0.

    Args:
        maze: The layout.
        heading_probabilities: The result of `compute_heading_probabilities`.
        encode_states: Maps one array for each `PacManState` field to the observations.

    Raises:
        ValueError: If the number of states could exceed `MAX_STATES`.
    """
    _check_state_count(maze, heading_probabilities)
    state_shape = (maze.walls.size, maze.walls.size, N_DIRECTIONS, 1 << len(maze.pellet_cells))
    possible_headings = _list_possible_headings(heading_probabilities)
    frontier = [int(np.ravel_multi_index(maze.initial_state, state_shape))]
    state_codes: list[int] = []
    index_by_code = {TERMINAL: TERMINAL, frontier[0]: 0}
    levels = []
    while frontier:
        state_codes += frontier
        outcomes = _expand_states(frontier, state_shape, maze, heading_probabilities, possible_headings)
        unique_codes, inverse = np.unique(outcomes.successors, return_inverse=True)
        successor_codes = unique_codes.tolist()
        frontier = [code for code in successor_codes if code not in index_by_code]
        index_by_code.update({code: index for index, code in enumerate(frontier, len(state_codes))})
        successor_indices = np.array([index_by_code[code] for code in successor_codes], np.int32)
        levels.append(outcomes._replace(successors=successor_indices[inverse]))

    start_probabilities = np.zeros(len(state_codes))
    start_probabilities[0] = 1
    return TabularModel(
        observations=encode_states(*np.unravel_index(state_codes, state_shape)),
        start=start_probabilities,
        successors=np.concatenate([level.successors for level in levels]),
        probabilities=np.concatenate([level.probabilities for level in levels]),
        rewards=np.concatenate([level.rewards for level in levels]),
    )


def _list_possible_headings(heading_probabilities: np.ndarray) -> np.ndarray:
    """Return the next headings that are nonzero in `heading_probabilities`, by (cell, heading, outcome).

    Shorter lists are padded with headings of probability 0.
    """
    n_outcomes = np.count_nonzero(heading_probabilities, axis=2).max()
    return np.argsort(heading_probabilities == 0, axis=2, kind="stable")[:, :, :n_outcomes]


def _expand_states(
    codes: list[int],
    state_shape: tuple[int, ...],
    maze: Maze,
    heading_probabilities: np.ndarray,
    possible_headings: np.ndarray,
) -> _Outcomes:
    """Return the outcomes of the states with these `codes`. Each successor is a code or `TERMINAL`.

    Args:
        codes: The states to expand, as indices into `state_shape`.
        state_shape: The number of values of each `PacManState` field.
        maze: The layout.
        heading_probabilities: The result of `compute_heading_probabilities`.
        possible_headings: The result of `_list_possible_headings`.
    """
    # All arrays broadcast to the shape (state, action, outcome).
    pacman_cells, ghost_cells, headings, pellet_masks = (
        field[:, None, None] for field in np.unravel_index(codes, state_shape)
    )
    actions = np.arange(N_DIRECTIONS)[:, None]
    next_headings = possible_headings[ghost_cells[:, 0], headings[:, 0]]
    probabilities = heading_probabilities[ghost_cells, headings, next_headings].repeat(len(actions), axis=1)
    next_pacman_cells, next_ghost_cells, next_pellet_masks, rewards, terminated = compute_transition(
        maze.neighbors.ravel(),
        maze.pellet_bits,
        pacman_cells,
        ghost_cells,
        next_headings,
        pellet_masks,
        actions,
    )
    next_states = (next_pacman_cells, next_ghost_cells, next_headings, next_pellet_masks)
    next_codes = np.ravel_multi_index(next_states, state_shape)
    successors = np.where(terminated | (probabilities == 0), TERMINAL, next_codes)
    return _Outcomes(successors, probabilities, rewards)


def _check_state_count(maze: Maze, heading_probabilities: np.ndarray) -> None:
    """Raise `ValueError` if `maze`, with the ghost's `heading_probabilities`, could exceed `MAX_STATES`."""
    n_floor_cells = int((~maze.walls).sum())
    n_pellet_masks = 1 << len(maze.pellet_cells)
    upper_bound = n_floor_cells * _count_ghost_states(maze, heading_probabilities) * n_pellet_masks
    if upper_bound > MAX_STATES:
        raise ValueError(
            f"this layout has up to {upper_bound:,} states, and an exact model is limited to {MAX_STATES:,}; "
            "each pellet removed halves the number"
        )


def _count_ghost_states(maze: Maze, heading_probabilities: np.ndarray) -> int:
    """Return how many (cell, heading) pairs the ghost can reach in `maze` under `heading_probabilities`."""
    visited: set[tuple[int, int]] = set()
    frontier = {(maze.initial_state.ghost_cell, maze.initial_state.ghost_heading)}
    while frontier:
        visited |= frontier
        successors = {
            (int(maze.neighbors[cell, next_heading]), int(next_heading))
            for cell, heading in frontier
            for next_heading in np.flatnonzero(heading_probabilities[cell, heading])
        }
        frontier = successors - visited
    return len(visited)
