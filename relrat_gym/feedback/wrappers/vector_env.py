"""The wrapper that adds simulated trainers' advice to each sub-environment of a vector environment."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from relrat_gym.envs.utils.autoreset import get_autoreset_mode, get_true_rewards
from relrat_gym.envs.utils.flattening import select_from_batch, split_batch
from relrat_gym.envs.utils.spaces import copy_observation
from relrat_gym.envs.utils.wrapper_stack import make_template_env
from relrat_gym.feedback.oracles.tabular import TabularOracle
from relrat_gym.feedback.sampling import compute_advice_cdfs, sample_batch_advice
from relrat_gym.feedback.trainers import Trainer
from relrat_gym.feedback.wrappers.base import AdviceMixin

MAX_PRECOMPUTED_CDF_SIZE = 20_000_000  # in states × trainers × actions
_UINT32_RANGE = 2**32
_INFO_KEYS = ("advice", "advice_observation", "advice_action", "true_reward")


class VectorPreferenceOracleWrapper(AdviceMixin, gym.vector.VectorWrapper):
    """`PreferenceOracleWrapper` for a vector environment, in any autoreset mode.

    Each of its four keys in `info` has a row for each sub-environment. A step that only resets a
    sub-environment has no advice. An episode's last advice comes with its last step in every mode.

    Args:
        env: Any Gymnasium vector environment.
        rationalities, feedback_likelihood, oracle, utility_scale, discount, hide_reward, trainers,
            suggestions: As for `PreferenceOracleWrapper`. Tables and SB3 models are evaluated in batches.

    Attributes:
        episodes: The number of earlier episodes in each sub-environment, shape (num_envs,).

    Example:
        >>> envs = VectorPreferenceOracleWrapper(gym.make_vec("PacMan5x5-v0", 64))
        >>> envs.reset(seed=0)[1]["advice"].shape
        (64, 3)
    """

    def __init__(
        self,
        env: gym.vector.VectorEnv,
        rationalities: ArrayLike | None = None,
        feedback_likelihood: ArrayLike = 0.2,
        oracle: Any = None,
        utility_scale: float | None = None,
        discount: float | None = None,
        hide_reward: bool = False,
        trainers: Sequence[Trainer | float] | None = None,
        suggestions: bool | Sequence[bool] = True,
    ) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise ValueError(
                f"env must be a vector environment, as from gym.make_vec, not {type(env).__name__}"
            )
        gym.vector.VectorWrapper.__init__(self, env)
        AdviceMixin.__init__(
            self,
            make_template_env(env),
            rationalities=rationalities,
            feedback_likelihood=feedback_likelihood,
            oracle=oracle,
            utility_scale=utility_scale,
            discount=discount,
            hide_reward=hide_reward,
            trainers=trainers,
            suggestions=suggestions,
        )
        self.episodes = np.zeros(self.num_envs, int)
        self._has_next_step_autoreset = get_autoreset_mode(env) == AutoresetMode.NEXT_STEP
        # By Gymnasium's convention, `info["_key"]` marks the sub-environments that have `info["key"]`.
        self._info_masks = {f"_{key}": np.broadcast_to(True, self.num_envs) for key in _INFO_KEYS}
        self._observations: Any = None  # a copy of the observations in which the agent acts next
        self._is_reset_pending = np.zeros(self.num_envs, bool)  # the next step only resets these
        self._has_stepped = np.zeros(self.num_envs, bool)  # in the current episode
        self._trainer_memories: list[dict] = [{} for _ in range(self.num_envs)]

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset all sub-environments, or those in `options["reset_mask"]`. `seed` also seeds the trainers."""
        env_indices = (options or {}).get("reset_mask", slice(None))  # read first, since `reset` removes it
        observations, info = self.env.reset(seed=seed, options=options)
        seeds = [env_seed for env_seed in np.ravel(seed) if env_seed is not None]
        if seeds:
            self._seed_trainers(seeds)
        self.episodes[env_indices] += self._has_stepped[env_indices]
        self._has_stepped[env_indices] = False
        self._is_reset_pending[env_indices] = False
        self._request_mask = None
        self._reset_oracle(env_indices)
        self._observations = copy_observation(observations)
        advice = self._make_empty_advice()
        no_actions = advice[:, 0]
        info = self._build_info(info, advice, no_actions, np.zeros(self.num_envs))
        self._observations = copy_observation(observations)  # the caller may modify the copy in `info`
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict]:
        """Apply `actions`, and return the environment's results with the advice on `actions` in `info`."""
        if self._observations is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        oracle_values = self._step_oracle(self._observations)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        actions = np.array(actions, float if self._is_continuous else np.int64)
        advice = self._sample_advice(actions, oracle_values)
        (reset_indices,) = self._is_reset_pending.nonzero()
        advice[reset_indices] = self._empty_advice
        actions[reset_indices] = self._empty_advice[0]
        info = self._build_info(info, advice, actions, get_true_rewards(info, rewards))
        self._observations = copy_observation(observations)
        self._update_episode_state(np.logical_or(terminated, truncated))
        if self._hide_reward:
            rewards = np.zeros_like(rewards)
        return observations, rewards, terminated, truncated, info

    def _update_episode_state(self, has_ended: np.ndarray) -> None:
        """Update the episode counts and reset flags, given the mask `has_ended` of this step."""
        is_between_episodes = has_ended | self._is_reset_pending
        self._reset_oracle(is_between_episodes)
        self.episodes += has_ended
        self._has_stepped = ~is_between_episodes
        if self._has_next_step_autoreset:
            self._is_reset_pending = has_ended

    def _build_info(self, info: dict, advice: np.ndarray, actions: np.ndarray, true_rewards: Any) -> dict:
        """Return `info` with `advice` on `actions` in the stored observations, and with `true_rewards`."""
        return {
            **info,
            "advice": advice,
            "advice_observation": self._observations,
            "advice_action": actions,
            "true_reward": true_rewards,
            **self._info_masks,
        }

    def _make_empty_advice(self) -> np.ndarray:
        """Return the advice array of a step without advice, shape (num_envs, n_trainers, *action_shape)."""
        return np.repeat(self._empty_advice[None], self.num_envs, axis=0)

    def _invalidate_caches(self) -> None:
        """Discard `_precomputed_cdfs`."""
        vars(self).pop("_precomputed_cdfs", None)

    @cached_property
    def _precomputed_cdfs(self) -> np.ndarray | None:
        """`compute_advice_cdfs` for all states of a tabular oracle; None if that is unusable or too large."""
        if self.trainers or not isinstance(self.oracle, TabularOracle):
            return None
        if self.oracle.values.size * self.n_trainers > MAX_PRECOMPUTED_CDF_SIZE:
            return None
        return compute_advice_cdfs(self.oracle.values, self._rationalities)

    def _draw_uniform_integers(self) -> np.ndarray:
        """Return random uint32 values, shape (num_envs, n_trainers). They are twice as fast as floats."""
        count = self.num_envs * self.n_trainers
        uint64_values = self.trainer_rng.bit_generator.random_raw(count // 2 + 1)
        return uint64_values.view(np.uint32)[:count].reshape(self.num_envs, -1)

    def _sample_advice(self, actions: np.ndarray, oracle_values: np.ndarray | None) -> np.ndarray:
        """Return the advice on `actions`. `oracle_values` is the result of `_step_oracle`."""
        uniforms = self._draw_uniform_integers()
        likelihoods = _UINT32_RANGE * self._pop_step_likelihoods()
        if self._precomputed_cdfs is not None:
            assert isinstance(self._oracle, TabularOracle)
            states = self._oracle.get_state_indices(self._observations, self._is_reset_pending)
            return sample_batch_advice(
                self._precomputed_cdfs, states, actions, likelihoods, self._suggestions, uniforms
            )

        # The oracle may be slow, so it is evaluated only in the sub-environments that get advice.
        advice = self._make_empty_advice()
        is_active = (uniforms < likelihoods) & ~self._is_reset_pending[:, None]
        env_indices = np.flatnonzero(is_active.any(axis=1))
        if not len(env_indices):
            return advice
        if self._trainers:
            self._fill_trainer_advice(advice, env_indices, is_active, actions, oracle_values)
            return advice
        if oracle_values is None:
            values = self.oracle.evaluate_batch(select_from_batch(self._observations, env_indices))
        else:
            values = oracle_values[env_indices]
        if self._is_continuous:
            advice[env_indices] = self._sample_continuous_advice(values, is_active[env_indices])
        else:
            advice[env_indices] = sample_batch_advice(
                compute_advice_cdfs(values, self._rationalities),
                np.arange(len(env_indices)),
                actions[env_indices],
                likelihoods,
                self._suggestions,
                uniforms[env_indices],
            )
        return advice

    def _fill_trainer_advice(
        self,
        advice: np.ndarray,
        env_indices: np.ndarray,
        is_active: np.ndarray,
        actions: np.ndarray,
        oracle_values: np.ndarray | None,
    ) -> None:
        """Call `trainers` in each of the sub-environments `env_indices`.

        Args:
            advice: The output array, with a row for each sub-environment.
            env_indices: The sub-environments in which at least one trainer is active.
            is_active: Whether each trainer gives advice, shape (num_envs, n_trainers).
            actions: The agent's action in each sub-environment.
            oracle_values: The result of `_step_oracle`.
        """
        observations = split_batch(self.single_observation_space, self._observations)
        active_flags = is_active.tolist()
        for env_index in env_indices.tolist():
            advice[env_index] = self._call_trainers(
                active_flags[env_index],
                observations[env_index],
                actions[env_index] if self._is_continuous else actions.item(env_index),
                self.episodes.item(env_index),
                self._trainer_memories[env_index],
                None if oracle_values is None else oracle_values[env_index],
            )
