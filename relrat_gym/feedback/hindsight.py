"""Learned rewards for hindsight experience replay (HER; Andrychowicz et al. 2017).

HER replaces a transition's goal, and calls the environment's `compute_reward` with only the goals and the
step's `info`. A learned reward needs the whole transition, so `LearnedRewardWrapper` puts that in `info`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.flattening import ObservationFlattener

TRANSITION_KEY = "goal_transition"
GOAL_TOLERANCE = 1e-4  # allows for VecNormalize, which restores an episode's last observation from float32


class GoalTransition(NamedTuple):
    """One step of a goal environment, with observations as flat rows and the learned reward."""

    observation: np.ndarray
    action: np.ndarray
    next_observation: np.ndarray
    reward: float

    def __deepcopy__(self, memo: dict) -> Self:
        """Return `self`, which is never modified. HER deep-copies the `info` of every sampled row."""
        return self


def is_goal_space(space: gym.Space) -> bool:
    """Return whether `space` is the observation space of a goal environment."""
    return isinstance(space, gym.spaces.Dict) and {"achieved_goal", "desired_goal"} <= space.keys()


def compute_hindsight_rewards(
    reward_function: Callable[..., np.ndarray],
    flattener: ObservationFlattener,
    achieved_goals: Any,
    desired_goals: Any,
    infos: Sequence[Mapping[str, Any]],
) -> np.ndarray:
    """Evaluate `reward_function` on recorded transitions, with their goals replaced.

    Args:
        reward_function: A function of batches of (observations, actions, next observations, events). If it
            has `is_goal_independent = True`, the recorded rewards are returned.
        flattener: Defines the columns of a flat observation.
        achieved_goals: The goal achieved after each transition.
        desired_goals: The new goal of each transition.
        infos: The `info` of each transition.

    Returns:
        The rewards, shape (len(infos),).

    Raises:
        ValueError: If `infos` have no transitions, or an outer wrapper has transformed the goals.
    """
    if not all(TRANSITION_KEY in info for info in infos):
        raise ValueError(
            "the learned reward of a relabelled goal needs the step's info; give HerReplayBuffer "
            "replay_buffer_kwargs={'copy_info_dict': True}"
        )
    transitions = [info[TRANSITION_KEY] for info in infos]
    observations, actions, next_observations, rewards = map(np.array, zip(*transitions, strict=True))
    if getattr(reward_function, "is_goal_independent", False):
        return rewards
    batch_size = len(infos)
    columns_by_key = {leaf.path[0]: leaf.columns for leaf in flattener.leaves}
    recorded_goals = next_observations[:, columns_by_key["achieved_goal"]]
    _check_goal_coordinates(np.reshape(achieved_goals, (batch_size, -1)), recorded_goals)
    for rows in (observations, next_observations):
        rows[:, columns_by_key["desired_goal"]] = np.reshape(desired_goals, (batch_size, -1))
    events = np.zeros((batch_size, 0))
    return np.asarray(reward_function(observations, actions, next_observations, events))


def _check_goal_coordinates(achieved_goals: np.ndarray, recorded_goals: np.ndarray) -> None:
    """Raise `ValueError` unless at least one row of `achieved_goals` equals its row of `recorded_goals`."""
    has_matching_row = achieved_goals.shape == recorded_goals.shape and (
        np.isclose(achieved_goals, recorded_goals, atol=GOAL_TOLERANCE).all(axis=1).any()
    )
    if not has_matching_row:
        raise ValueError(
            "a wrapper outside LearnedRewardWrapper changes achieved_goal, so relabelled goals are not in "
            "the learned reward's coordinates; put that wrapper inside"
        )
