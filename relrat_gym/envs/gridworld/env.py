"""The grid world environment."""

from bisect import bisect_right
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.grid import DEFAULT_MOVE_COST, DEFAULT_SLIP, Grid, GridAction, parse_grid, random_grid
from relrat_gym.envs.utils.base_env import RenderableEnv, is_random_start, validate_action


class GridWorldEnv(RenderableEnv):
    """A grid with stochastic moves, in which some cells give a reward on every step spent there.

    ## Arguments
    - `layout`: rows of `A` (the start), `#` (wall), `.` (floor) and rewards, as in "A . 5 / . # -1".
    - `grid_seed`, `size`, `n_rewards`: the arguments of `random_grid`, which is used if `layout` is None; by
      default 0, 14 and 7. `reset` never changes the grid.
    - `slip`: the probability that a move deviates to the left, and also that it deviates to the right.
    - `move_cost`: the cost of every action except staying.
    - `render_mode`: None, "human", "rgb_array" or "ansi".

    ## Action space
    `Discrete(5)`: up, right, down, left, stay. A move into a wall or the boundary leaves the cell unchanged.

    ## Observation space
    `Discrete(height × width)`: the agent's cell, row × width + column. It is also the state in `model`.

    ## Rewards
    `rewards` at the cell where the step starts, minus `move_cost` for a move.

    ## Starting state
    The layout's `A`, or the center of a random grid. `reset(options={"start": "anywhere"})` samples a floor
    cell uniformly instead.

    ## Episode end
    Never terminated. The registered id is truncated at 100 steps.

    ## Info
    Empty. The attributes `walls` and `rewards` are (height, width) arrays, and `model` is the exact model.
    """

    window_title = "Grid world"
    action_names = tuple(action.name.lower() for action in GridAction)

    def __init__(
        self,
        layout: str | None = None,
        grid_seed: int | None = None,
        size: int | None = None,
        n_rewards: int | None = None,
        slip: float = DEFAULT_SLIP,
        move_cost: float = DEFAULT_MOVE_COST,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(render_mode)
        self.grid = replace(_make_grid(layout, grid_seed, size, n_rewards), slip=slip, move_cost=move_cost)
        self.walls = self.grid.walls
        self.rewards = self.grid.rewards
        self.model = self.grid.model
        self.action_space = gym.spaces.Discrete(len(GridAction))
        self.observation_space = gym.spaces.Discrete(self.walls.size)
        # Indexing a list is several times faster than indexing an array. Rewards are the same for all
        # outcomes, and outcome probabilities are the same in all cells.
        self._successors = self.model.successors.tolist()
        self._action_rewards = self.model.rewards[:, :, 0].tolist()
        self._outcome_cdfs = self.model.probabilities[0].cumsum(axis=1)[:, :-1].tolist()
        self._agent_cell = self.grid.start

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        """Start an episode. `seed` seeds the slips, and `options["start"]` is "layout" or "anywhere"."""
        super().reset(seed=seed)
        if is_random_start(options):
            self._agent_cell = int(self.np_random.choice(np.flatnonzero(~self.walls)))
        else:
            self._agent_cell = self.grid.start
        if self.render_mode == "human":
            self.render()
        return self._agent_cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        """Apply `action`, and return (observation, reward, terminated, truncated, info)."""
        action = validate_action(action, self.action_names)
        reward = self._action_rewards[self._agent_cell][action]
        outcome = bisect_right(self._outcome_cdfs[action], self.np_random.random())
        self._agent_cell = self._successors[self._agent_cell][action][outcome]
        if self.render_mode == "human":
            self.render()
        return self._agent_cell, reward, False, False, {}

    def render_text(self) -> str:
        """Return the layout, with `A` at the agent's cell."""
        return self.grid.format_layout(self._agent_cell)

    def render_surface(self) -> Any:
        """Return the grid and the agent as a `pygame.Surface`."""
        from relrat_gym.envs.gridworld.rendering import draw_grid

        return draw_grid(self.grid, self._agent_cell)


def _make_grid(layout: str | None, grid_seed: int | None, size: int | None, n_rewards: int | None) -> Grid:
    """Parse `layout` or, if it is None, generate a grid from `grid_seed`, `size` and `n_rewards`."""
    optional_kwargs = {"size": size, "n_rewards": n_rewards}
    kwargs = {name: value for name, value in optional_kwargs.items() if value is not None}
    if layout is None:
        return random_grid(grid_seed or 0, **kwargs)
    if kwargs or grid_seed is not None:
        raise ValueError("grid_seed, size and n_rewards describe a random grid; omit them or omit layout")
    return parse_grid(layout)
