"""Inspection of the wrappers around an environment or a vector environment."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium import vector, wrappers

ACTION_WRAPPER_CLASSES = (gym.ActionWrapper, vector.VectorActionWrapper)
_OBSERVATION_WRAPPER_CLASSES = (gym.ObservationWrapper, vector.VectorObservationWrapper)
# Under these action wrappers, each action keeps its meaning.
_NON_REMAPPING_CLASSES = (wrappers.StickyAction, wrappers.ClipAction)


def iter_wrapper_stack(env: Any) -> Iterator[Any]:
    """Yield each wrapper of `env`, outermost first, and then the base environment."""
    yield env
    while isinstance(env, gym.Wrapper | vector.VectorWrapper):
        env = env.env
        yield env


def is_remapping_wrapper(layer: Any) -> bool:
    """Return whether the class of `layer` shows that it changes the meaning of actions or observations."""
    is_transform = isinstance(layer, ACTION_WRAPPER_CLASSES + _OBSERVATION_WRAPPER_CLASSES)
    return is_transform and not isinstance(layer, _NON_REMAPPING_CLASSES)


def find_autoreset_wrapper(env: gym.Env) -> wrappers.Autoreset | None:
    """Return the `Autoreset` in `env`, if any. While its `autoreset` is True, the next step is a reset."""
    return next((layer for layer in iter_wrapper_stack(env) if isinstance(layer, wrappers.Autoreset)), None)


def make_template_env(envs: gym.vector.VectorEnv) -> gym.Env:
    """Return an environment that represents one sub-environment of `envs`, for building an oracle.

    It has the single spaces of `envs`, and is a remapping wrapper if `envs` contains one. It must not be
    stepped, because it may share state with `envs`.
    """
    base_envs: Any = envs.unwrapped
    sub_env = _get_sub_env(base_envs)
    is_remapped = any(map(is_remapping_wrapper, iter_wrapper_stack(envs)))
    template = gym.ObservationWrapper(sub_env) if is_remapped else gym.Wrapper(sub_env)
    template.observation_space = envs.single_observation_space
    template.action_space = envs.single_action_space
    if hasattr(base_envs, "call") and sub_env.has_wrapper_attr("action_masks"):
        # A maskable expert evaluates all the sub-environments in one batch, so it needs all their masks.
        template.action_masks = partial(base_envs.call, "action_masks")  # type: ignore[attr-defined]
    return template


def _get_sub_env(base_envs: Any) -> gym.Env:
    """Return a sub-environment of the unwrapped vector environment `base_envs`, or else a placeholder."""
    if not hasattr(base_envs, "env_fns"):  # a native vector environment
        return getattr(base_envs, "single_env", None) or gym.Env()
    if hasattr(base_envs, "envs"):  # a `SyncVectorEnv`
        return base_envs.envs[0]
    return base_envs.env_fns[0]()
