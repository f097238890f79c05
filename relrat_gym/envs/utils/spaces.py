"""Inspection of Gymnasium spaces, and conversion between observations and their scalar components."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np


def get_single_spaces(env: Any) -> tuple[Any, Any]:
    """Return the observation space and action space of `env`, or of one sub-environment if it is a vector."""
    if isinstance(env, gym.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def is_continuous(space: gym.Space) -> bool:
    """Return whether `space` is a `Box` with a floating-point dtype."""
    return isinstance(space, gym.spaces.Box) and space.dtype is not None and space.dtype.kind == "f"


def count_actions(env: Any) -> int:
    """Return the number of actions of `env`. Raise `ValueError` unless they are 0, …, n − 1 with n ≥ 2."""
    _, space = get_single_spaces(env)
    if not isinstance(space, gym.spaces.Discrete) or space.start != 0 or int(space.n) < 2:
        raise ValueError(f"expected a Discrete space of 2 or more actions starting at 0, not {space}")
    return int(space.n)


def get_component_ranges(space: gym.Space) -> list[range] | None:
    """Return the range of each component of the discrete `space`, or None if it is not discrete."""
    if isinstance(space, gym.spaces.Discrete):
        return [range(int(space.start), int(space.start) + int(space.n))]
    if isinstance(space, gym.spaces.MultiDiscrete):
        starts_and_sizes = zip(space.start.flat, space.nvec.flat, strict=True)
        return [range(start, start + size) for start, size in starts_and_sizes]
    if isinstance(space, gym.spaces.MultiBinary):
        return [range(2)] * int(np.prod(space.shape))
    if isinstance(space, gym.spaces.Tuple) and all(
        isinstance(subspace, gym.spaces.Discrete) for subspace in space
    ):
        return [value_range for subspace in space for value_range in get_component_ranges(subspace) or []]
    return None


def to_components(observation: Any) -> tuple:
    """Return `observation` as a flat tuple of Python scalars: a dictionary key that ignores its dtype."""
    array = np.asarray(observation)
    return tuple((array if array.ndim == 1 else array.ravel()).tolist())


def from_components(space: gym.Space, components: Any) -> Any:
    """Return the observation in `space` that has the flat sequence `components`."""
    if isinstance(space, gym.spaces.Tuple):
        return tuple(map(int, components))
    array = np.asarray(components, space.dtype).reshape(space.shape or ())
    return int(array) if isinstance(space, gym.spaces.Discrete) else array


def are_valid_components(space: gym.Space, components: Any, ranges: list[range] | None = None) -> bool:
    """Return whether `components` could be those of an observation in `space`.

    Args:
        space: The observation space. A `Box`'s bounds are ignored, because environments often exceed them.
        components: A flat sequence of numbers.
        ranges: The result of `get_component_ranges(space)`, if the caller has cached it.
    """
    ranges = ranges or get_component_ranges(space)
    if ranges:
        return len(components) == len(ranges) and all(map(range.__contains__, ranges, components))
    return len(components) == gym.spaces.flatdim(space) and bool(np.isfinite(components).all())


def copy_observation(observation: Any) -> Any:
    """Return a deep copy of `observation`, which an environment or agent may later modify in place."""
    return observation.copy() if type(observation) is np.ndarray else copy.deepcopy(observation)
