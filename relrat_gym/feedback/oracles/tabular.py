"""Oracles that look up a Q-table, and the sources of those tables."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym._utils.saved_state import INTEGER
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym.envs.model import exact_model, value_iteration
from relrat_gym.envs.pacman.env import PacManEnv
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.envs.utils.row_index import RowIndexCache
from relrat_gym.envs.utils.spaces import count_actions, get_component_ranges, to_components
from relrat_gym.envs.utils.wrapper_stack import is_remapping_wrapper, iter_wrapper_stack
from relrat_gym.feedback.oracles.base import Oracle

BUNDLED_DQN_PATH = Path(__file__).with_name("pacman5x5_dqn.npz")
DEFAULT_ORACLE_DISCOUNT = 0.9
FILE_TYPE = "oracle"
FORMAT_VERSION = 1


class QTable(NamedTuple):
    """The `observations` of some states, shape (n_states, ...), and `q_values`, (n_states, n_actions)."""

    observations: np.ndarray
    q_values: np.ndarray


class TabularOracle(Oracle):
    """An oracle with a row of utilities for each state.

    Args:
        space: The observation space.
        observations: The observation of each state, shape (n_states, ...).
        values: The utilities, shape (n_states, n_actions).
    """

    def __init__(self, space: gym.Space, observations: np.ndarray, values: np.ndarray) -> None:
        self.values = values
        rows = observations.reshape(len(values), -1).tolist()
        self._state_by_observation = {tuple(row): state for state, row in enumerate(rows)}
        self._flattener = ObservationFlattener(space)
        self._index_cache = RowIndexCache(get_component_ranges(space) or [range(1)])

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the utilities for `observation`, shape (n_actions,)."""
        return self.values[self._get_state_index(observation)]

    def evaluate_batch(self, observations: Any) -> np.ndarray:
        """Return the utilities for a batch of `observations`, shape (batch_size, n_actions)."""
        return self.values[self.get_state_indices(observations)]

    def get_state_indices(self, observations: Any, is_final: Any = False) -> np.ndarray:
        """Return the row of `values` for each of a batch of `observations`.

        Args:
            observations: A vector environment's batch.
            is_final: Whether each observation is the last of its episode. Such an observation may be missing
                from the table, and then gets the index of the last row.

        Raises:
            ValueError: If any other observation is missing.
        """
        rows = self._flattener.flatten_batch(observations)
        missing_index = len(self.values)
        states = self._index_cache.get_indices(
            rows, lambda row: self._state_by_observation.get(to_components(row), missing_index)
        )
        is_invalid = (states == missing_index) > is_final  # missing and not final
        if is_invalid.any():
            raise _make_missing_state_error(rows[is_invalid.argmax()])
        return np.minimum(states, missing_index - 1, out=states)

    def _get_state_index(self, observation: Any) -> int:
        """Return the row of `values` for `observation`. Raise `ValueError` if it has none."""
        try:
            return self._state_by_observation[to_components(observation)]
        except KeyError:
            raise _make_missing_state_error(observation) from None


def is_standard_pacman(env: gym.Env) -> bool:
    """Return whether `env` has the default PacMan layout and ghost, on which the bundled DQN was trained."""
    return isinstance(env.unwrapped, PacManEnv) and env.unwrapped.identity == PacManEnv().identity


def compute_exact_q_table(env: gym.Env, discount: float) -> QTable:
    """Return the optimal Q-values of the exact model of `env`, for the discount factor `discount`."""
    model = exact_model(env)
    _check_unwrapped_spaces(env, "oracle 'exact'")
    return QTable(model.observations, value_iteration(model, discount))


def save_oracle(path: StrPath, env: PacManEnv, q_values: np.ndarray, metadata: dict[str, Any]) -> None:
    """Write a file that can be passed as `oracle=path`.

    Args:
        path: The .npz file.
        env: The environment that the oracle is for.
        q_values: The Q-values of the states of `env.model`, shape (n_states, n_actions).
        metadata: The training settings, which are stored in the header.
    """
    header = {"game": env.identity, "training": metadata}
    arrays = {"observations": env.model.observations, "q_values": q_values.astype(np.float32)}
    save_arrays(path, FILE_TYPE, FORMAT_VERSION, header, arrays)


def load_q_table(env: gym.Env, name: StrPath) -> QTable:
    """Read the Q-table for `env` from `name`: "dqn" for the bundled file, or a path from `save_oracle`."""
    if name == "dqn" and not is_standard_pacman(env):
        raise ValueError(
            "oracle='dqn' is trained for the standard PacMan5x5-v0 only; use oracle='exact', or train one "
            "with `relrat oracle` and pass its file"
        )
    path = BUNDLED_DQN_PATH if name == "dqn" else name
    if not Path(path).is_file():
        raise ValueError(f"oracle {str(name)!r} is not 'dqn', 'exact' or a file made by `relrat oracle`")
    base_env = env.unwrapped
    with open_saved_arrays(path, FILE_TYPE, FORMAT_VERSION) as (header, arrays):
        if not isinstance(base_env, PacManEnv) or header["game"] != base_env.identity:
            raise ValueError(f"{name} was trained on another game: {header['game']}")
        component_sizes = base_env.maze.observation_sizes
        observations = arrays.get_array("observations", (None, len(component_sizes)), INTEGER)
        q_values = arrays.get_array("q_values", (len(observations), count_actions(base_env)))
        if base_env.obs_type == "index":
            observations = np.ravel_multi_index(observations.T, component_sizes)
    _check_unwrapped_spaces(env, f"oracle {str(name)!r}")
    return QTable(observations, q_values.astype(float))


def convert_q_array(env: gym.Env, array_like: Any) -> QTable:
    """Pair the rows of a user's Q-value array with their observations.

    Args:
        env: An environment with discrete observations and actions.
        array_like: Q-values of shape (*component_sizes, n_actions) or (n_observations, n_actions). On
            PacMan, the shape may also be (n_states, n_actions), in the order of the exact model's states.

    Raises:
        ValueError: If `array_like` is not a finite array of one of these shapes.
    """
    q_values = _validate_q_array(array_like)
    ranges = get_component_ranges(env.observation_space)
    if ranges is None:
        raise ValueError(
            f"a Q-table needs discrete observations, not {env.observation_space}; pass a function"
        )
    component_sizes = [len(value_range) for value_range in ranges]
    n_actions = count_actions(env)
    valid_shapes = dict.fromkeys([(*component_sizes, n_actions), (math.prod(component_sizes), n_actions)])
    if q_values.shape in valid_shapes:
        offsets = np.indices(component_sizes).reshape(len(ranges), -1).T
        observations = offsets + [value_range.start for value_range in ranges]
        return QTable(observations, q_values.reshape(-1, n_actions))
    base_env = env.unwrapped
    if isinstance(base_env, PacManEnv) and q_values.shape == (base_env.model.n_states, n_actions):
        _check_unwrapped_spaces(env, "a Q-table in the order of the model's states")
        return QTable(base_env.model.observations, q_values)
    shapes_text = " or ".join(map(str, valid_shapes))
    raise ValueError(f"the Q-table has shape {q_values.shape}; this environment needs {shapes_text}")


def _validate_q_array(array_like: Any) -> np.ndarray:
    """Return `array_like` as a float array. Raise `ValueError` unless it is numeric and finite."""
    try:
        q_values = np.array(array_like, float)
    except (TypeError, ValueError):
        raise ValueError(
            "oracle must be 'dqn', 'exact', a file, an SB3 model, a Q-table or a function, "
            f"not {type(array_like).__name__}"
        ) from None
    if not np.isfinite(q_values).all():
        raise ValueError("the oracle must return finite values, but this Q-table contains NaN or infinity")
    return q_values


def _check_unwrapped_spaces(env: gym.Env, oracle_description: str) -> None:
    """Raise `ValueError`, naming `oracle_description`, if a wrapper in `env` remaps or changes a space."""
    base_env = env.unwrapped
    wrapper_names = [type(layer).__name__ for layer in iter_wrapper_stack(env) if is_remapping_wrapper(layer)]
    has_same_spaces = (
        env.observation_space == base_env.observation_space and env.action_space == base_env.action_space
    )
    if wrapper_names or not has_same_spaces:
        wrapper_name = wrapper_names[0] if wrapper_names else "a wrapper"
        raise ValueError(
            f"{oracle_description} needs the unwrapped environment's spaces, which {wrapper_name} changes. "
            "Put observation wrappers outside this one, or pass an oracle for the wrapped environment."
        )


def _make_missing_state_error(observation: Any) -> ValueError:
    """Return the exception for an `observation` that is not in an oracle's table."""
    return ValueError(f"the oracle has no values for observation {observation!r}")
