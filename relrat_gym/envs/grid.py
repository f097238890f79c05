"""Grid world layouts: parsing, random generation and conversion to a tabular model."""

import heapq
import math
import re
from dataclasses import dataclass
from enum import IntEnum
from numbers import Integral, Real

import numpy as np

from relrat_gym.envs.model import TabularModel
from relrat_gym.envs.utils.geometry import (
    MAX_SIDE_LENGTH,
    N_DIRECTIONS,
    build_neighbor_table,
    check_layout_size,
)

DEFAULT_SLIP = 0.1
DEFAULT_MOVE_COST = 0.01
MAX_RANDOM_REWARD = 9
_N_OUTCOMES = 3  # the intended move, a slip to the left and a slip to the right
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?")


class GridAction(IntEnum):
    """The grid world's actions. The four moves are in the order of `DIRECTION_OFFSETS`."""

    UP = 0
    RIGHT = 1
    DOWN = 2
    LEFT = 3
    STAY = 4


@dataclass(frozen=True, eq=False)
class Grid:
    """A grid world layout. A cell's index is row × width + column, which is also its state in `model`.

    Attributes:
        walls: Whether each cell is a wall, shape (height, width).
        rewards: The reward of every step that starts in each cell, shape (height, width).
        start: The index of the initial cell.
        slip: The probability that a move deviates to the left, and also that it deviates to the right.
        move_cost: The cost of every action except `GridAction.STAY`.
    """

    walls: np.ndarray
    rewards: np.ndarray
    start: int
    slip: float = DEFAULT_SLIP
    move_cost: float = DEFAULT_MOVE_COST

    def __post_init__(self) -> None:
        """Raise `ValueError` if `slip` or `move_cost` is invalid."""
        if not (isinstance(self.slip, Real) and 0 <= self.slip <= 0.5):
            raise ValueError(f"slip must be between 0 and 0.5 (it applies to each side), not {self.slip!r}")
        if not (isinstance(self.move_cost, Real) and math.isfinite(self.move_cost)):
            raise ValueError(f"move_cost must be a finite number, not {self.move_cost!r}")

    @property
    def model(self) -> TabularModel:
        """The tabular model. Outcomes are the intended move, then the two slips. Walls are unreachable."""
        cells = np.arange(self.walls.size)
        move_probabilities = [1 - 2 * self.slip, self.slip, self.slip]
        outcome_probabilities = [move_probabilities] * N_DIRECTIONS + [[1.0, 0.0, 0.0]]
        action_costs = self.move_cost * (np.arange(len(GridAction)) != GridAction.STAY)
        action_rewards = self.rewards.reshape(-1, 1) - action_costs
        return TabularModel(
            observations=cells,
            start=(cells == self.start).astype(float),
            successors=self._build_successors(),
            probabilities=np.tile(outcome_probabilities, (len(cells), 1, 1)),
            rewards=np.repeat(action_rewards[:, :, None], _N_OUTCOMES, axis=2),
        )

    def format_layout(self, agent_cell: int) -> str:
        """Return the layout in the format of `parse_grid`, with `A` at the index `agent_cell`."""
        floor_symbols = [f"{reward:g}" if reward else "." for reward in self.rewards.flat]
        cell_width = max(map(len, floor_symbols))
        symbols = np.where(self.walls.ravel(), "#", floor_symbols)
        symbols[agent_cell] = "A"
        rows = symbols.reshape(self.walls.shape)
        return "".join(" ".join(symbol.rjust(cell_width) for symbol in row) + "\n" for row in rows)

    def _build_successors(self) -> np.ndarray:
        """Return the next cell of each outcome, shape (n_cells, n_actions, n_outcomes)."""
        cells = np.arange(self.walls.size)
        is_wall = self.walls.ravel()
        destinations = np.column_stack([build_neighbor_table(self.walls), cells])
        destinations[is_wall] = cells[is_wall, None]
        executed_actions = [
            [move, (move - 1) % N_DIRECTIONS, (move + 1) % N_DIRECTIONS] for move in range(N_DIRECTIONS)
        ]
        executed_actions.append([GridAction.STAY] * _N_OUTCOMES)
        return destinations[:, executed_actions]


def random_grid(seed: int | np.random.Generator, size: int = 14, n_rewards: int = 7) -> Grid:
    """Generate a square grid in which half the cells are floor, connected to the start at the center.

    Args:
        seed: A seed or a random number generator.
        size: The side length, in cells.
        n_rewards: The number of cells with a nonzero reward.

    Returns:
        A grid whose rewards are integers from −9 to 9. At least one is positive.

    Raises:
        ValueError: If `size` or `n_rewards` is out of range.
    """
    if not (isinstance(size, Integral) and 2 <= size <= MAX_SIDE_LENGTH):
        raise ValueError(f"size must be an integer from 2 to {MAX_SIDE_LENGTH}, not {size!r}")
    n_floor_cells = (size * size + 1) // 2
    if not (isinstance(n_rewards, Integral) and 1 <= n_rewards < n_floor_cells):
        raise ValueError(f"n_rewards must be from 1 to {n_floor_cells - 1} at size {size}, not {n_rewards!r}")
    rng = np.random.default_rng(seed)
    start_cell = size // 2 * (size + 1)
    floor_cells = _sample_floor_cells(rng, size, start_cell, n_floor_cells)
    reward_values = _sample_reward_values(rng, n_rewards)
    reward_cells = rng.choice(floor_cells[1:], n_rewards, replace=False)

    walls = np.ones((size, size), bool)
    walls.flat[floor_cells] = False
    rewards = np.zeros((size, size))
    rewards.flat[reward_cells] = reward_values
    return Grid(walls, rewards, start_cell)


def _sample_floor_cells(rng: np.random.Generator, size: int, start_cell: int, count: int) -> list[int]:
    """Return `count` connected cells of a `size` × `size` grid, beginning with `start_cell`.

    This is invasion percolation: each step adds the adjacent cell with the lowest priority drawn from `rng`,
    which gives corridors instead of one round region.
    """
    priorities = rng.random(size * size).tolist()
    neighbors = build_neighbor_table(np.zeros((size, size), bool)).tolist()
    floor_cells: list[int] = []
    frontier = [(0.0, start_cell)]
    visited = {start_cell}
    while len(floor_cells) < count:
        _, cell = heapq.heappop(frontier)
        floor_cells.append(cell)
        for neighbor in set(neighbors[cell]) - visited:
            visited.add(neighbor)
            heapq.heappush(frontier, (priorities[neighbor], neighbor))
    return floor_cells


def _sample_reward_values(rng: np.random.Generator, count: int) -> np.ndarray:
    """Draw `count` nonzero integer rewards from `rng`, resampling until at least one is positive."""
    values = np.zeros(count)
    while values.max() <= 0:
        values = rng.integers(1, MAX_RANDOM_REWARD + 1, count) * rng.choice([-1.0, 1.0], count)
    return values


def parse_grid(layout: str) -> Grid:
    """Parse a grid world layout.

    Args:
        layout: Rows of `A` (the start), `#` (wall), `.` (floor) and rewards, separated by newlines or `/`.

    Returns:
        The grid, with the default `slip` and `move_cost`.

    Raises:
        ValueError: If `layout` is not a rectangle of these symbols with exactly one `A`.
    """
    if not isinstance(layout, str):
        raise ValueError(f"layout must be text, such as 'A . 5 / . # -1', not {layout!r}")
    rows = _tokenize_layout(layout)
    rewards = np.array(
        [[_parse_reward(symbol, row_number) for symbol in row] for row_number, row in enumerate(rows, 1)]
    )
    symbols = np.array(rows)
    start_cells = np.flatnonzero(np.isin(symbols, ["A", "a"]))
    if len(start_cells) != 1:
        raise ValueError(f"the layout needs exactly one 'A' and has {len(start_cells)}")
    return Grid(walls=symbols == "#", rewards=rewards, start=int(start_cells[0]))


def _tokenize_layout(layout: str) -> list[list[str]]:
    """Split `layout` into rows of cell symbols. Raise `ValueError` unless they form a rectangle."""
    lines = [line.strip() for line in re.split(r"[\r\n/]", layout.replace("−", "-")) if line.strip()]
    if not lines:
        raise ValueError("the layout is empty")
    rows = [_tokenize_row(line, row_number) for row_number, line in enumerate(lines, 1)]
    width = len(rows[0])
    check_layout_size(width, len(rows))
    for row_number, (line, row) in enumerate(zip(lines, rows, strict=True), 1):
        if len(row) != width:
            raise ValueError(
                f"layout row {row_number} ({line!r}) has {len(row)} cells; the first has {width}"
            )
    return rows


def _tokenize_row(line: str, row_number: int) -> list[str]:
    """Split `line` into cell symbols. `row_number` is for error messages.

    A row without separators, such as `A..#-5`, has one cell per character or signed digit, unless it could
    be a single number.
    """
    symbols = re.split(r"[\s,]+", line)
    if len(symbols) > 1:
        return symbols
    could_be_number = not re.search(r"[Aa#]|\.\.|^\.|\.$", line)
    if could_be_number:
        return symbols
    if re.search(r"\d\d", line):
        raise ValueError(f"layout row {row_number} ({line!r}) is ambiguous; put spaces between its cells")
    return re.findall(r"[-+]?\d|.", line)


def _parse_reward(symbol: str, row_number: int) -> float:
    """Return the reward of the cell `symbol`. `row_number` is for error messages."""
    if symbol in ("A", "a", "#", "."):
        return 0.0
    if not _NUMBER_PATTERN.fullmatch(symbol):
        raise ValueError(f"layout row {row_number} has {symbol!r}; use A, #, . and numbers")
    return float(symbol)
