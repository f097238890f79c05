"""Relabelling an off-policy agent's replay buffer with the latest learned reward."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.wrapper_stack import iter_wrapper_stack
from relrat_gym.exceptions import ReplayBufferResetWarning
from relrat_gym.feedback.hindsight import TRANSITION_KEY, GoalTransition
from relrat_gym.feedback.wrappers.single_env import PreferenceOracleWrapper
from relrat_gym.preferences.trajectories import Trajectory

RELABEL_BATCH_SIZE = 4096  # steps, which bounds the memory for their features


class TransitionStore:
    """The transitions in a replay buffer, as the reward function received them.

    The buffer's own rows cannot be used, since outer wrappers may transform them and they have no events.

    Attributes:
        buffer: A Stable-Baselines3 replay buffer.
        buffer_position: The value of `buffer.pos` when the store was last extended.
        trajectories: For each environment, the steps that end at `buffer_position`.
    """

    def __init__(self, buffer: Any) -> None:
        """Start an empty store at the current position of `buffer`."""
        self.buffer = buffer
        self.buffer_position = buffer.pos
        self.trajectories: list[Trajectory] = []

    def __getstate__(self) -> dict[str, Any]:
        """Return the state that `save_replay_buffer` pickles, under keys that are part of the format."""
        return {
            "buffer": self.buffer,
            "buffer_position": self.buffer_position,
            "trajectories": self.trajectories,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the result of `__getstate__`."""
        self.buffer = state["buffer"]
        self.buffer_position = state["buffer_position"]
        self.trajectories = state["trajectories"]

    @classmethod
    def get_or_create(cls, buffer: Any) -> "TransitionStore":
        """Return the store attached to `buffer`. If none is up to date, reset `buffer` and attach one.

        Warns:
            ReplayBufferResetWarning: If the reset discards rows.
        """
        store = getattr(buffer, "transition_store", None)
        if store is not None and store.buffer_position == buffer.pos:
            return store
        if buffer.size():
            warnings.warn(
                "The replay buffer was filled outside learn_from_feedback and cannot be relabelled, so it "
                "is reset.",
                ReplayBufferResetWarning,
                stacklevel=4,
            )
        _reset_buffer(buffer)
        buffer.transition_store = cls(buffer)
        return buffer.transition_store

    def extend(self, trajectories: list[Trajectory]) -> None:
        """Append `trajectories`, one for each environment, the steps of the buffer's newest rows."""
        trajectories = [replace(trajectory, frames=None) for trajectory in trajectories]
        if self.trajectories:
            pairs = zip(self.trajectories, trajectories, strict=True)
            trajectories = [Trajectory.concatenate(pair) for pair in pairs]
        self.trajectories = [trajectory[-self.buffer.buffer_size :] for trajectory in trajectories]
        self.buffer_position = self.buffer.pos

    def relabel_rewards(self, reward_function: Callable[..., np.ndarray]) -> None:
        """Overwrite the buffer's reward for each stored step with the output of `reward_function`."""
        for env_index, trajectory in enumerate(self.trajectories):
            row_indices = self._get_row_indices(trajectory)
            for start in range(0, len(trajectory), RELABEL_BATCH_SIZE):
                batch = slice(start, start + RELABEL_BATCH_SIZE)
                rewards = reward_function(*trajectory[batch].reward_inputs)
                self.buffer.rewards[row_indices[batch], env_index] = rewards

    def restore_infos(self) -> None:
        """Rebuild the infos of a `HerReplayBuffer`, which a checkpoint omits, from `trajectories`."""
        if not _is_hindsight_buffer(self.buffer):
            return
        for env_index, steps in enumerate(self.trajectories):
            row_indices = self._get_row_indices(steps)
            rewards = self.buffer.rewards[row_indices, env_index]
            transitions = map(
                GoalTransition, steps.observations, steps.actions, steps.next_observations, rewards
            )
            infos = [{TRANSITION_KEY: transition} for transition in transitions]
            self.buffer.infos[row_indices, env_index] = infos

    def _get_row_indices(self, trajectory: Trajectory) -> np.ndarray:
        """Return the buffer's row index for each step of `trajectory`."""
        indices = np.arange(self.buffer_position - len(trajectory), self.buffer_position)
        return indices % self.buffer.buffer_size


def configure_hindsight_buffer(buffer: Any, envs: Any) -> None:
    """If `buffer` is a `HerReplayBuffer`, make it take rewards from the `LearnedRewardWrapper` in `envs`."""
    if not _is_hindsight_buffer(buffer):
        return
    for wrapper in _iter_outer_wrappers(envs):
        if hasattr(wrapper, "compute_reward") and not isinstance(wrapper, PreferenceOracleWrapper):
            raise ValueError(
                f"{type(wrapper).__name__}.compute_reward would replace the learned reward in "
                "HerReplayBuffer. Put that wrapper inside LearnedRewardWrapper."
            )
    buffer.env = envs  # the agent's `set_env` leaves the buffer with the previous environments
    buffer.copy_info_dict = True


def reject_reward_wrappers(envs: Any) -> None:
    """Raise a ValueError if a wrapper in `envs` transforms the learned reward, as relabelling would undo."""
    for wrapper in _iter_outer_wrappers(envs):
        if isinstance(wrapper, gym.RewardWrapper | gym.wrappers.NormalizeReward):
            raise ValueError(
                f"{type(wrapper).__name__} changes the learned reward, so the replay buffer cannot be "
                "relabelled. Remove it, or use Stable-Baselines3's VecNormalize."
            )


def _is_hindsight_buffer(buffer: Any) -> bool:
    """Return whether `buffer` is a `HerReplayBuffer`, without importing Stable-Baselines3."""
    return hasattr(buffer, "her_ratio")


def _reset_buffer(buffer: Any) -> None:
    """Discard all rows of `buffer`."""
    buffer.reset()
    if _is_hindsight_buffer(buffer):
        # It samples every row that has an episode length, and `reset` keeps those.
        buffer.ep_length[:] = 0
        buffer._current_ep_start[:] = 0


def _iter_outer_wrappers(envs: Any) -> Iterator[Any]:
    """Iterate over the wrappers outside `LearnedRewardWrapper` in the first environment of `envs`."""
    wrappers = iter_wrapper_stack(envs.unwrapped.envs[0])
    return takewhile(lambda wrapper: "learned_reward" not in vars(wrapper), wrappers)
