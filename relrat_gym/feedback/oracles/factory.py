"""Construction of an `Oracle` from any source that the advice wrappers accept."""

import math
import os
from numbers import Real
from typing import Any

import gymnasium as gym

from relrat_gym.envs.utils.spaces import is_continuous
from relrat_gym.feedback.oracles.base import Oracle
from relrat_gym.feedback.oracles.expert import Expert, is_expert
from relrat_gym.feedback.oracles.function import FunctionOracle, StatefulOracle
from relrat_gym.feedback.oracles.tabular import (
    DEFAULT_ORACLE_DISCOUNT,
    QTable,
    TabularOracle,
    compute_exact_q_table,
    convert_q_array,
    is_standard_pacman,
    load_q_table,
)


def make_oracle(
    env: gym.Env, source: Any = None, scale: float | None = None, discount: float | None = None
) -> Oracle:
    """Build an oracle.

    Args:
        env: The environment whose observations it evaluates.
        source: Any value of `PreferenceOracleWrapper`'s `oracle`. None selects "dqn" on the standard PacMan
            if `discount` is None, and otherwise "exact".
        scale: The utility per unit of the source's values. None selects the source's default.
        discount: The discount factor γ of the "exact" source.

    Raises:
        ValueError: If an argument is invalid, or `source` is incompatible with `env`.
    """
    if source is None:
        source = "dqn" if discount is None and is_standard_pacman(env) else "exact"
    if discount is not None and not (_is_table_name(source) and source == "exact"):
        raise ValueError("discount applies only to oracle='exact'; other oracles have a fixed discount")
    scale = resolve_utility_scale(env, source, scale)
    if isinstance(source, StatefulOracle):  # another wrapper's, whose state must not be shared
        return StatefulOracle(source.expert, env, scale * source.scale)
    if is_expert(source):
        source = Expert(*source) if isinstance(source, tuple) else Expert(source)
        source.check_spaces(env.observation_space, env.action_space)
    if isinstance(source, Expert) and _is_stateful(source, env):
        return StatefulOracle(source, env, scale)
    if callable(source):
        return FunctionOracle(source, env, scale)
    table = _make_q_table(env, source, discount)
    return TabularOracle(env.observation_space, table.observations, scale * table.q_values)


def resolve_utility_scale(env: gym.Env, source: Any, scale: float | None) -> float:
    """Return `scale` after validation or, if it is None, the default for the oracle `source` in `env`."""
    if scale is None:
        has_env_units = source is None or _is_table_name(source)
        return getattr(env.unwrapped, "utility_scale", 1.0) if has_env_units else 1.0
    if not isinstance(scale, Real) or not 0 < scale < math.inf:
        raise ValueError(f"utility_scale must be a positive number, not {scale!r}")
    return scale


def _is_table_name(source: Any) -> bool:
    """Return whether `source` is "dqn", "exact" or the path of a file from `relrat oracle`."""
    return isinstance(source, str | os.PathLike) and not is_expert(source)


def _is_stateful(expert: Expert, env: gym.Env) -> bool:
    """Return whether the values of `expert` depend on an LSTM state, or on the action masks of `env`."""
    return expert.is_recurrent or (expert.is_maskable and env.has_wrapper_attr("action_masks"))


def _make_q_table(env: gym.Env, source: Any, discount: float | None) -> QTable:
    """Return the Q-table for `env` from `source`: a name, a path or an array. `discount` is for "exact"."""
    if is_continuous(env.action_space):
        raise ValueError(
            "for continuous actions, pass oracle= an SB3 model or a function that returns the optimal action"
        )
    if not _is_table_name(source):
        return convert_q_array(env, source)
    if source == "exact":
        return compute_exact_q_table(env, DEFAULT_ORACLE_DISCOUNT if discount is None else discount)
    return load_q_table(env, source)
