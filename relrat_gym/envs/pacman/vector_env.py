"""A native PacMan vector environment, which steps all sub-environments in one compiled loop."""

from typing import Any

import gymnasium as gym
import numba
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from relrat_gym._utils.jit import jit_compile
from relrat_gym.envs.pacman.env import PacManEnv
from relrat_gym.envs.pacman.maze import Direction, PacManState
from relrat_gym.envs.pacman.rules import compute_transition
from relrat_gym.envs.utils.geometry import N_DIRECTIONS

# The columns of a state row, in the order of `PacManState`. An observation row has the same first three.
_PACMAN_CELL = 0
_GHOST_CELL = 1
_GHOST_HEADING = 2
_PELLET_MASK = 3
_FIRST_PELLET_FLAG = 3  # in an observation row
_NEEDS_RESET = -1  # the step count of a sub-environment whose next step is a reset

_compute_transition_inline = numba.njit(inline="always")(compute_transition)


class PacManVectorEnv(gym.vector.VectorEnv):
    """Independent PacMan environments, with `NEXT_STEP` autoreset.

    Args:
        num_envs: The number of sub-environments.
        max_episode_steps: The step count at which an episode is truncated.
        render_mode: None or "rgb_array".
        **env_kwargs: The other arguments of `PacManEnv`.

    Attributes:
        single_env: A `PacManEnv` with the same arguments, from which oracles take the exact model.
    """

    metadata = {  # noqa: RUF012
        "autoreset_mode": AutoresetMode.NEXT_STEP,
        "render_modes": ["rgb_array"],
        "render_fps": PacManEnv.metadata["render_fps"],
    }

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int = 500,
        render_mode: str | None = None,
        **env_kwargs: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode={render_mode!r} needs make_vec(..., vectorization_mode='sync')")
        self.single_env = PacManEnv(**env_kwargs)
        self.maze = self.single_env.maze
        self.num_envs = num_envs
        self.max_episode_steps = max_episode_steps
        self.render_mode = render_mode
        self.single_action_space = self.single_env.action_space
        self.single_observation_space = self.single_env.observation_space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)

        self._has_index_observations = self.single_env.obs_type == "index"
        self._observation_sizes = self.maze.observation_sizes
        self._flat_neighbors = self.maze.neighbors.ravel()
        self._pellet_bits = self.maze.pellet_bits
        self._heading_cdfs = self.single_env.heading_probabilities.cumsum(axis=2).reshape(-1, N_DIRECTIONS)
        self._initial_state = np.array(self.maze.initial_state)

        self._states = np.empty((num_envs, len(self._initial_state)), np.int64)
        self._step_counts = np.full(num_envs, _NEEDS_RESET)
        self._last_actions = np.full(num_envs, Direction.RIGHT, np.int64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """Reset every sub-environment. `seed` seeds their shared generator; `options` must be empty."""
        if options:
            raise ValueError(f"options {list(options)} need make_vec(..., vectorization_mode='sync')")
        super().reset(seed=seed)
        self._step_counts[:] = _NEEDS_RESET
        observations, *_ = self.step(np.full(self.num_envs, Direction.RIGHT, np.int64))
        return observations, {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Apply `actions`, shape (num_envs,). Return (observations, rewards, terminated, truncated, info)."""
        actions = np.asarray(actions)
        if actions.shape != (self.num_envs,) or actions.dtype.kind not in "iu":
            raise ValueError(f"actions must be {self.num_envs} integers, not {actions.dtype} {actions.shape}")
        self._last_actions = np.ascontiguousarray(actions, np.int64)
        if _has_invalid_action(self._last_actions):
            invalid_actions = actions[(actions < 0) | (actions >= N_DIRECTIONS)]
            raise ValueError(f"actions must be 0 to {N_DIRECTIONS - 1}, not {invalid_actions[0]}")
        components = np.empty((self.num_envs, len(self._observation_sizes)), np.int64)
        rewards, terminated, truncated = _step_envs(
            self._flat_neighbors,
            self._pellet_bits,
            self._heading_cdfs,
            self._initial_state,
            self.max_episode_steps,
            self._states,
            self._step_counts,
            self._last_actions,
            self.np_random.random(self.num_envs),
            components,
        )
        if self._has_index_observations:
            indices = np.ravel_multi_index(components.T, self._observation_sizes)
            return indices, rewards, terminated, truncated, {}
        return components, rewards, terminated, truncated, {}

    def render(self) -> Any:
        """Return a tuple with an RGB frame for each sub-environment, or None if `render_mode` is None."""
        if self.render_mode is None:
            return None
        from relrat_gym.envs.pacman.rendering import draw_frame
        from relrat_gym.envs.utils.display import surface_to_array

        return tuple(
            surface_to_array(draw_frame(self.maze, PacManState(*state), pacman_heading))
            for state, pacman_heading in zip(self._states.tolist(), self._last_actions.tolist(), strict=True)
        )


@jit_compile
def _has_invalid_action(actions: np.ndarray) -> bool:
    """Return whether any of `actions` is outside 0 to 3, that is, has a bit set above the lowest two.

    It is compiled because, for a few sub-environments, a NumPy reduction takes a quarter of the step's time.
    """
    combined_bits = 0
    for action in actions:
        combined_bits |= action
    return combined_bits >> 2 != 0


@jit_compile
def _step_envs(
    flat_neighbors: np.ndarray,
    pellet_bits: np.ndarray,
    heading_cdfs: np.ndarray,
    initial_state: np.ndarray,
    max_episode_steps: int,
    states: np.ndarray,
    step_counts: np.ndarray,
    actions: np.ndarray,
    uniforms: np.ndarray,
    observations: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Step or reset each sub-environment.

    Args:
        flat_neighbors, pellet_bits: As for `compute_transition`.
        heading_cdfs: The CDF of the ghost's next heading, with a row for each (cell, heading).
        initial_state: The state row after a reset.
        max_episode_steps: The step count at which an episode is truncated.
        states: The state rows, shape (num_envs, 4). Updated in place.
        step_counts: The length of each episode so far, or `_NEEDS_RESET`. Updated in place.
        actions: PacMan's action in each sub-environment.
        uniforms: A uniform random number in [0, 1) for each ghost's heading.
        observations: The output array, shape (num_envs, n_components).

    Returns:
        The rewards, termination flags and truncation flags, each of shape (num_envs,).
    """
    num_envs = len(step_counts)
    rewards = np.zeros(num_envs)
    terminated = np.zeros(num_envs, np.bool_)
    truncated = np.zeros(num_envs, np.bool_)
    for env_index in range(num_envs):
        pacman_cell = initial_state[_PACMAN_CELL]
        ghost_cell = initial_state[_GHOST_CELL]
        ghost_heading = initial_state[_GHOST_HEADING]
        pellet_mask = initial_state[_PELLET_MASK]
        if step_counts[env_index] != _NEEDS_RESET:
            pacman_cell = states[env_index, _PACMAN_CELL]
            ghost_cell = states[env_index, _GHOST_CELL]
            pellet_mask = states[env_index, _PELLET_MASK]
            cdf_row = N_DIRECTIONS * ghost_cell + states[env_index, _GHOST_HEADING]
            ghost_heading = 0
            for direction in range(N_DIRECTIONS - 1):
                ghost_heading += uniforms[env_index] >= heading_cdfs[cdf_row, direction]
            action = actions[env_index]
            pacman_cell, ghost_cell, pellet_mask, reward, is_terminal = _compute_transition_inline(
                flat_neighbors, pellet_bits, pacman_cell, ghost_cell, ghost_heading, pellet_mask, action
            )
            rewards[env_index] = reward
            terminated[env_index] = is_terminal
            truncated[env_index] = step_counts[env_index] + 1 == max_episode_steps
        has_ended = terminated[env_index] | truncated[env_index]
        step_counts[env_index] = _NEEDS_RESET if has_ended else step_counts[env_index] + 1

        states[env_index, _PACMAN_CELL] = pacman_cell
        states[env_index, _GHOST_CELL] = ghost_cell
        states[env_index, _GHOST_HEADING] = ghost_heading
        states[env_index, _PELLET_MASK] = pellet_mask
        observations[env_index, _PACMAN_CELL] = pacman_cell
        observations[env_index, _GHOST_CELL] = ghost_cell
        observations[env_index, _GHOST_HEADING] = ghost_heading
        for bit in range(observations.shape[1] - _FIRST_PELLET_FLAG):
            observations[env_index, _FIRST_PELLET_FLAG + bit] = pellet_mask >> bit & 1
    return rewards, terminated, truncated
