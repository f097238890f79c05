"""Cell indices and directions on a rectangular layout. A cell's index is row × width + column."""

import numpy as np

MAX_SIDE_LENGTH = 100
DIRECTION_OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # the (row, column) offset of up, right, down and left
N_DIRECTIONS = len(DIRECTION_OFFSETS)


def check_layout_size(width: int, height: int) -> None:
    """Raise `ValueError` if `width` or `height` exceeds `MAX_SIDE_LENGTH`."""
    if max(width, height) > MAX_SIDE_LENGTH:
        raise ValueError(f"the layout is {width}×{height}; the limit is {MAX_SIDE_LENGTH}×{MAX_SIDE_LENGTH}")


def build_neighbor_table(walls: np.ndarray) -> np.ndarray:
    """Compute the destination of a move from each cell in each direction.

    Args:
        walls: Whether each cell is a wall, shape (height, width).

    Returns:
        Cell indices, shape (n_cells, N_DIRECTIONS). A move into a wall or the boundary stays in its cell.
    """
    width = walls.shape[1]
    padded_walls = np.pad(walls, 1, constant_values=True)
    rows, columns = np.indices(walls.shape).reshape(2, -1)
    index_offsets = []
    for row_offset, column_offset in DIRECTION_OFFSETS:
        is_blocked = padded_walls[rows + row_offset + 1, columns + column_offset + 1]
        index_offsets.append(np.where(is_blocked, 0, row_offset * width + column_offset))
    return np.arange(walls.size)[:, None] + np.stack(index_offsets, axis=1)
