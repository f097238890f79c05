"""The interface of the planners of `ModelBasedAgent`."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

# Maps batches of (observations, actions, next observations) to rewards, shape (n_steps,).
RewardFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Planner(Protocol):
    """Learns a model of the dynamics from steps, and selects actions by planning in it."""

    def observe_step(
        self, observation: Any, action: Any, reward: float, next_observation: Any, terminated: bool
    ) -> None:
        """Store the step from `observation` by `action` to `next_observation`, for the next `fit`."""

    def fit(self) -> None:
        """Refit the model to all the stored steps."""

    def act(self, observation: Any, explore: bool = False) -> Any:
        """Return the planned action at `observation`. If `explore`, the plan may favour the untried."""

    def reset_plan(self) -> None:
        """Discard any plan that is specific to the current episode."""


def evaluate_reward_function(
    reward_function: RewardFunction,
    observations: np.ndarray,
    actions: np.ndarray,
    next_observations: np.ndarray,
) -> np.ndarray:
    """Return `reward_function(observations, actions, next_observations)`, shape (n_steps,).

    Raises:
        ValueError: If the result has another shape, or is not finite.
    """
    rewards = np.asarray(reward_function(observations, actions, next_observations), float)
    if rewards.shape != (len(observations),) or not np.isfinite(rewards).all():
        raise ValueError(
            f"reward must give a finite number for each of {len(observations)} steps, not {rewards!r}"
        )
    return rewards
