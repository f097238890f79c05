"""Propagation of the true reward through wrappers that replace the reward."""

from typing import Any

import gymnasium as gym

from relrat_gym.envs.utils.wrapper_stack import iter_wrapper_stack


class TrueRewardTracker:
    """Passes the true reward from a wrapper that may replace it to the next such wrapper outside.

    `info` cannot carry it, because a wrapper in between may take several steps and keep only the last `info`.
    A wrapper stores its tracker as `true_reward_tracker`, where the outer tracker finds it.

    Args:
        env: The wrapped environment.
    """

    def __init__(self, env: gym.Env) -> None:
        candidates = (getattr(layer, "true_reward_tracker", None) for layer in iter_wrapper_stack(env))
        self._inner_tracker: TrueRewardTracker | None = next(filter(None, candidates), None)
        self._pending_reward = 0.0  # the sum since the outer tracker last read it

    def reset(self) -> None:
        """Discard the pending reward of this tracker and of the inner one."""
        if self._inner_tracker:
            self._inner_tracker._pending_reward = 0.0
        self._pending_reward = 0.0

    def record_step(self, reward: Any) -> float:
        """Record and return a step's true reward: the inner tracker's pending sum, or else `reward`."""
        if self._inner_tracker:
            reward = self._inner_tracker._pending_reward
            self._inner_tracker._pending_reward = 0.0
        self._pending_reward += reward
        return float(reward)
