"""PacMan layouts: parsing, validation and lookup tables."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from relrat_gym.envs.utils.geometry import N_DIRECTIONS, build_neighbor_table, check_layout_size

BUILTIN_LAYOUTS = {
    "5x5": """
        P....
        .###.
        .#o..
        .###.
        o...G
    """,
    "9x6": """
        P.......o
        .###.###.
        .#...#o#.
        .#o#...#.
        .###.###.
        o.......G
    """,
}
MAX_PELLETS = 62  # the pellet mask is one signed 64-bit integer


class Direction(IntEnum):
    """PacMan's actions and the ghost's headings, in the order of `DIRECTION_OFFSETS`."""

    UP = 0
    RIGHT = 1
    DOWN = 2
    LEFT = 3


class PacManState(NamedTuple):
    """The state of an episode. Bit i of `pellet_mask` is set while pellet i remains."""

    pacman_cell: int
    ghost_cell: int
    ghost_heading: int
    pellet_mask: int


@dataclass(frozen=True, eq=False)
class Maze:
    """A parsed layout. A cell's index is row × width + column.

    Attributes:
        walls: Whether each cell is a wall, shape (height, width).
        neighbors: The destination of a move from each cell in each direction, shape (n_cells, 4).
        pellet_cells: The cell of each pellet, in row-major order.
        pacman_start: PacMan's initial cell.
        ghost_start: The ghost's initial cell.
    """

    walls: np.ndarray
    neighbors: np.ndarray
    pellet_cells: np.ndarray
    pacman_start: int
    ghost_start: int

    @property
    def pellet_bits(self) -> np.ndarray:
        """Each cell's bit in the pellet mask, or 0 if it has no pellet, shape (n_cells,)."""
        bits = np.zeros(self.walls.size, np.int64)
        bits[self.pellet_cells] = 1 << np.arange(len(self.pellet_cells))
        return bits

    @property
    def initial_state(self) -> PacManState:
        """The state that the layout shows, with the ghost heading down."""
        return PacManState(
            pacman_cell=self.pacman_start,
            ghost_cell=self.ghost_start,
            ghost_heading=int(Direction.DOWN),
            pellet_mask=(1 << len(self.pellet_cells)) - 1,
        )

    @property
    def observation_sizes(self) -> list[int]:
        """The number of values of each observation component: two cells, a heading and a flag per pellet."""
        return [self.walls.size, self.walls.size, N_DIRECTIONS] + [2] * len(self.pellet_cells)


def parse_maze(layout: str) -> Maze:
    """Parse a PacMan layout.

    Args:
        layout: A key of `BUILTIN_LAYOUTS`, or lines of `P` (PacMan), `G` (ghost), `o` (pellet), `#` and `.`.

    Raises:
        ValueError: If `layout` is malformed, or has a pellet that PacMan cannot reach.
    """
    if not isinstance(layout, str):
        raise ValueError(f"layout must be text, such as 'P.o\\n..G', not {layout!r}")
    symbols = _tokenize_layout(BUILTIN_LAYOUTS.get(layout, layout))
    walls = symbols == "#"
    maze = Maze(
        walls=walls,
        neighbors=build_neighbor_table(walls),
        pellet_cells=np.flatnonzero(symbols == "o"),
        pacman_start=_find_unique_cell(symbols, "P"),
        ghost_start=_find_unique_cell(symbols, "G"),
    )
    _check_pellets(maze)
    return maze


def _tokenize_layout(layout: str) -> np.ndarray:
    """Return the symbols of `layout` in canonical letter case, shape (height, width)."""
    numbered_lines = [
        (line_number, line.strip()) for line_number, line in enumerate(layout.splitlines(), 1) if line.strip()
    ]
    if not numbered_lines:
        raise ValueError("the layout is empty")
    _, first_line = numbered_lines[0]
    width = len(first_line)
    check_layout_size(width, len(numbered_lines))
    rows = []
    for line_number, line in numbered_lines:
        location = f"layout line {line_number} ({line!r})"
        invalid_symbols = [symbol for symbol in line if symbol not in "PpGgOo#."]
        if invalid_symbols:
            raise ValueError(f"{location} has {invalid_symbols[0]!r}; use P, G, o, # and .")
        if len(line) != width:
            raise ValueError(f"{location} has {len(line)} cells; the first has {width}")
        rows.append(list(line.upper().replace("O", "o")))
    return np.array(rows)


def _find_unique_cell(symbols: np.ndarray, symbol: str) -> int:
    """Return the index of `symbol` in `symbols`. Raise `ValueError` unless it occurs exactly once."""
    cells = np.flatnonzero(symbols == symbol)
    if len(cells) != 1:
        raise ValueError(f"the layout needs exactly one {symbol!r} and has {len(cells)}")
    return int(cells[0])


def _check_pellets(maze: Maze) -> None:
    """Raise `ValueError` unless `maze` has 1 to `MAX_PELLETS` pellets, and PacMan can reach them all."""
    n_pellets = len(maze.pellet_cells)
    if not 1 <= n_pellets <= MAX_PELLETS:
        raise ValueError(f"the layout needs 1 to {MAX_PELLETS} pellets ('o') and has {n_pellets}")
    reachable_cells = _find_reachable_cells(maze.neighbors, maze.pacman_start)
    unreachable_pellets = set(maze.pellet_cells.tolist()) - reachable_cells
    if unreachable_pellets:
        row, column = divmod(min(unreachable_pellets), maze.walls.shape[1])
        raise ValueError(f"PacMan cannot reach the pellet in row {row + 1}, column {column + 1}")


def _find_reachable_cells(neighbors: np.ndarray, start_cell: int) -> set[int]:
    """Return the cells that a breadth-first search of the table `neighbors` reaches from `start_cell`."""
    visited: set[int] = set()
    frontier = {start_cell}
    while frontier:
        visited |= frontier
        frontier = set(neighbors[list(frontier)].ravel().tolist()) - visited
    return visited
