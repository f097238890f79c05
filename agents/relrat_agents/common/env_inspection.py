"""The properties of an environment that agents depend on: its trainers, spaces and identity."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym

from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.envs.utils.spaces import count_actions, get_component_ranges, get_single_spaces, is_continuous
from relrat_gym.envs.utils.wrapper_stack import iter_wrapper_stack, make_template_env


def count_trainers(env: Any) -> int:
    """Return `n_trainers` of the outermost wrapper of `env` that has it, or raise `ValueError`."""
    for layer in iter_wrapper_stack(env):
        if hasattr(layer, "n_trainers"):
            return layer.n_trainers
    prefix = "Vector" if isinstance(env, gym.vector.VectorEnv) else ""
    raise ValueError(f"env gives no advice; wrap it in relrat_gym.{prefix}PreferenceOracleWrapper")


def get_single_env(env: Any) -> Any:
    """Return `env` itself, or a template of its sub-environments if it is a vector environment."""
    return make_template_env(env) if isinstance(env, gym.vector.VectorEnv) else env


def get_env_identity(env: Any) -> dict[str, Any] | None:
    """Return the `identity` of the base environment of `env`, such as PacMan's layout, or None."""
    base_env = getattr(get_single_env(env), "unwrapped", None)
    return getattr(base_env, "identity", None)


def get_discrete_ranges(space: gym.Space) -> list[range]:
    """Return the range of each component of `space`, or raise `ValueError` if it is not discrete."""
    ranges = get_component_ranges(space)
    if ranges is None:
        raise ValueError(
            f"tables need discrete observations, not {space}; "
            "for others, pass utility='neural' or a feature function"
        )
    return ranges


def describe_env(env: Any, trainer_names: Sequence[str] | None = None) -> dict[str, Any]:
    """Return the sizes of the spaces of `env` and the number of trainers, as saved agents record them.

    The trainers are counted in `trainer_names`, or in `env` if that is None.
    """
    observation_space, action_space = get_single_spaces(env)
    return {
        "observations": _describe_space(observation_space),
        "actions": _describe_space(action_space) if is_continuous(action_space) else count_actions(env),
        "trainers": count_trainers(env) if trainer_names is None else len(trainer_names),
    }


def _describe_space(space: gym.Space) -> list[int] | str:
    """Return the size of each component of a discrete `space`, or else a string with its shape."""
    if ranges := get_component_ranges(space):
        return [len(values) for values in ranges]
    if space.shape is not None:
        return f"Box{space.shape}"
    return f"{ObservationFlattener(space).n_columns} numbers"
