"""The display names of an environment's actions and events."""

import gymnasium as gym

from relrat_gym.envs.utils.spaces import count_actions

# Gymnasium's environments do not name their actions. The keys are class names.
_GYMNASIUM_ACTION_NAMES = {
    "CartPoleEnv": ("left", "right"),
    "CliffWalkingEnv": ("up", "right", "down", "left"),
    "FrozenLakeEnv": ("left", "down", "right", "up"),
    "MountainCarEnv": ("left", "coast", "right"),
    "TaxiEnv": ("down", "up", "right", "left", "pick up", "drop off"),
}


def get_action_names(env: gym.Env) -> tuple[str, ...]:
    """Return a distinct name for each action of `env`.

    The names are the base environment's `action_names`, or those of a known Gymnasium environment. If these
    do not match the action space, they are "action 0", "action 1" and so on.
    """
    base_env = env.unwrapped
    n_actions = count_actions(env)
    default_names = _GYMNASIUM_ACTION_NAMES.get(type(base_env).__name__, ())
    names = tuple(getattr(base_env, "action_names", default_names))
    if len(set(names)) == n_actions:
        return names
    return tuple(f"action {action}" for action in range(n_actions))


def get_event_names(env: gym.Env) -> tuple[str, ...]:
    """Return the names of the events that `env` or a wrapper reports in `last_events`, if there are any."""
    return tuple(env.get_wrapper_attr("event_names")) if env.has_wrapper_attr("event_names") else ()
