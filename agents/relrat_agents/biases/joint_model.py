"""Several grids as one tabular model, so that each sweep of value iteration plans for all of them."""

from collections.abc import Iterator, Sequence

import numpy as np

from relrat_gym.envs.grid import Grid
from relrat_gym.envs.model import TabularModel

GRID_BATCH_SIZE = 64  # keeps a sweep within the processor's cache


def build_joint_model(grids: Sequence[Grid]) -> TabularModel:
    """Return one model whose states are the open cells of each of `grids` in turn."""
    arrays_by_grid = []
    first_state = 0
    for grid in grids:
        model = grid.model
        is_open = ~grid.walls.ravel()
        state_by_cell = first_state + is_open.cumsum() - 1
        successors = state_by_cell[model.successors]
        arrays = model.observations, model.start, successors, model.probabilities, model.rewards
        arrays_by_grid.append([array[is_open] for array in arrays])
        first_state += is_open.sum()
    return TabularModel(*map(np.concatenate, zip(*arrays_by_grid, strict=True)))


def split_by_grid(grids: Sequence[Grid], values: np.ndarray) -> list[np.ndarray]:
    """Split `values`, which has a row for each state of `build_joint_model(grids)`, by grid."""
    state_counts = [(~grid.walls).sum() for grid in grids]
    return np.split(values, np.cumsum(state_counts)[:-1])


def iter_grid_batches(items: Sequence) -> Iterator[Sequence]:
    """Yield consecutive slices of `items`, which has an element for each grid, of `GRID_BATCH_SIZE`."""
    for start in range(0, len(items), GRID_BATCH_SIZE):
        yield items[start : start + GRID_BATCH_SIZE]
