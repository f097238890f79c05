"""The PacMan environment."""

import math
from bisect import bisect_right
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.model import TabularModel
from relrat_gym.envs.pacman.maze import Direction, PacManState, parse_maze
from relrat_gym.envs.pacman.rules import (
    EVENT_NAMES,
    EVENTS_BY_REWARD,
    STEP_REWARD,
    compute_heading_probabilities,
    compute_transition,
)
from relrat_gym.envs.pacman.tabular_model import build_tabular_model
from relrat_gym.envs.utils.base_env import RenderableEnv, is_random_start, validate_action

MAX_CACHED_OBSERVATIONS = 100_000


class PacManEnv(RenderableEnv):
    """A maze in which PacMan must eat every pellet without colliding with the ghost.

    ## Arguments
    - `layout`: "5x5", "9x6", or rows of text with `P` PacMan, `G` ghost, `o` pellet, `#` wall, `.` floor.
    - `ghost_turn_probability`: the probability that the ghost resamples its heading when it is not blocked.
    - `obs_type`: "components" or "index".
    - `render_mode`: None, "human", "rgb_array" or "ansi".

    ## Action space
    `Discrete(4)`: up, right, down, left. A move into a wall leaves PacMan's cell unchanged.

    ## Observation space
    `MultiDiscrete`: PacMan's cell, the ghost's cell (row × width + column), the ghost's heading, then 1 for
    each remaining pellet, in row-major order. With `obs_type="index"`, these are raveled into one `Discrete`.

    ## Rewards
    −1 per step, +10 per pellet, +500 for the last pellet, −500 for being caught.

    ## Starting state
    As in the layout, with the ghost heading down. `reset(options={"start": "anywhere"})` samples a reachable
    state uniformly instead.

    ## Episode end
    Terminated when the last pellet is eaten, or when PacMan and the ghost share a cell or swap cells.
    The registered ids are truncated at 500 steps.

    ## Info
    Empty. The exact transition model is the attribute `model`.

    ## Events
    `last_events` has a flag for each of `event_names` on the last step, and `model_events` has the same
    flags for each outcome in `model`.
    """

    window_title = "PacMan"
    utility_scale = 0.01  # a trainer's utility per unit of Q-value
    action_names = tuple(direction.name.lower() for direction in Direction)
    event_names = EVENT_NAMES

    def __init__(
        self,
        layout: str = "5x5",
        ghost_turn_probability: float = 0.0,
        obs_type: str = "components",
        render_mode: str | None = None,
    ) -> None:
        if obs_type not in ("components", "index"):
            raise ValueError(f"obs_type must be 'components' or 'index', not {obs_type!r}")
        super().__init__(render_mode)
        self.maze = parse_maze(layout)
        self.heading_probabilities = compute_heading_probabilities(self.maze, ghost_turn_probability)
        self.obs_type = obs_type
        self.action_space = gym.spaces.Discrete(len(Direction))
        self.observation_space = _make_observation_space(self.maze.observation_sizes, obs_type)
        # Indexing a list is several times faster than indexing an array.
        self._flat_neighbors = self.maze.neighbors.ravel().tolist()
        self._pellet_bits = self.maze.pellet_bits.tolist()
        self._heading_cdfs = self.heading_probabilities.cumsum(axis=2)[:, :, :-1].tolist()
        self._observation_cache: dict[tuple[int, int, int, int], Any] = {}
        # The fields of `PacManState`. `step` stores a plain tuple, which is much faster to construct.
        self._initial_state = self.maze.initial_state
        self._state: tuple[int, int, int, int] = self._initial_state
        self._last_reward = STEP_REWARD
        self._pacman_heading: int = Direction.RIGHT
        # Saved agents, oracles and advice logs store this, to detect a different environment.
        self.identity = {
            "layout": self.render_text(),
            "ghost_turn_probability": float(ghost_turn_probability),
        }

    @cached_property
    def model(self) -> TabularModel:
        """The tabular model of all reachable states, built on first access."""
        return build_tabular_model(self.maze, self.heading_probabilities, self._encode_state)

    @property
    def last_events(self) -> tuple[bool, ...]:
        """Whether each of `event_names` occurred on the last step."""
        return EVENTS_BY_REWARD[self._last_reward]

    @cached_property
    def model_events(self) -> np.ndarray:
        """The event flags of each outcome in `model`, shape (n_states, n_actions, n_outcomes, n_events)."""
        one_hot_rewards = self.model.rewards[..., None] == list(EVENTS_BY_REWARD)
        return one_hot_rewards @ np.array(list(EVENTS_BY_REWARD.values()))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start an episode. `seed` seeds the ghost, and `options["start"]` is "layout" or "anywhere"."""
        super().reset(seed=seed)
        self._state = self._sample_reachable_state() if is_random_start(options) else self._initial_state
        self._pacman_heading = Direction.RIGHT
        if self.render_mode == "human":
            self.render()
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Apply `action`, and return (observation, reward, terminated, truncated, info)."""
        action = validate_action(action, self.action_names)
        pacman_cell, ghost_cell, ghost_heading, pellet_mask = self._state
        ghost_heading = bisect_right(self._heading_cdfs[ghost_cell][ghost_heading], self.np_random.random())
        pacman_cell, ghost_cell, pellet_mask, reward, terminated = compute_transition(
            self._flat_neighbors,
            self._pellet_bits,
            pacman_cell,
            ghost_cell,
            ghost_heading,
            pellet_mask,
            action,
        )
        self._state = (pacman_cell, ghost_cell, ghost_heading, pellet_mask)
        self._last_reward = reward
        self._pacman_heading = action
        if self.render_mode == "human":
            self.render()
        return self._get_observation(), reward, terminated, False, {}

    def render_text(self) -> str:
        """Return the current state in the layout format, with `X` where PacMan and the ghost share a cell."""
        state = PacManState(*self._state)
        symbols = np.where(self.maze.walls, "#", ".")
        symbols.flat[np.flatnonzero(self.maze.pellet_bits & state.pellet_mask)] = "o"
        symbols.flat[state.pacman_cell] = "P"
        symbols.flat[state.ghost_cell] = "X" if state.ghost_cell == state.pacman_cell else "G"
        return "".join("".join(row) + "\n" for row in symbols)

    def render_surface(self) -> Any:
        """Return the current state as a `pygame.Surface`."""
        from relrat_gym.envs.pacman.rendering import draw_frame

        return draw_frame(self.maze, PacManState(*self._state), self._pacman_heading)

    def _get_observation(self) -> Any:
        """Return the observation of the current state, copied from a cache."""
        observation = self._observation_cache.get(self._state)
        if observation is None:
            if len(self._observation_cache) > MAX_CACHED_OBSERVATIONS:
                self._observation_cache.clear()
            observation = self._encode_state(*self._state)
            self._observation_cache[self._state] = observation
        return int(observation) if self.obs_type == "index" else observation.copy()

    def _encode_state(
        self, pacman_cell: Any, ghost_cell: Any, ghost_heading: Any, pellet_mask: Any
    ) -> np.ndarray:
        """Return the observation for the fields of a `PacManState`, or a batch if they are arrays."""
        pellet_flags = [pellet_mask >> bit & 1 for bit in range(len(self.maze.pellet_cells))]
        components = [pacman_cell, ghost_cell, ghost_heading, *pellet_flags]
        if self.obs_type == "index":
            return np.ravel_multi_index(components, self.maze.observation_sizes)
        return np.array(components, np.int64).T.copy()

    def _sample_reachable_state(self) -> PacManState:
        """Return a uniformly random state of `model`."""
        components = self.model.observations[self.np_random.integers(self.model.n_states)]
        if self.obs_type == "index":
            components = np.unravel_index(components, self.maze.observation_sizes)
        pacman_cell, ghost_cell, ghost_heading, *pellet_flags = map(int, components)
        pellet_mask = sum(flag << bit for bit, flag in enumerate(pellet_flags))
        return PacManState(pacman_cell, ghost_cell, ghost_heading, pellet_mask)


def _make_observation_space(component_sizes: list[int], obs_type: str) -> gym.Space:
    """Return the space for `obs_type`, given the number of values of each component in `component_sizes`."""
    if obs_type == "components":
        return gym.spaces.MultiDiscrete(component_sizes)
    n_observations = math.prod(component_sizes)
    if n_observations >= 2**63:
        raise ValueError("this layout has too many pellets for obs_type='index'")
    return gym.spaces.Discrete(n_observations)
