"""The wrapper that adds simulated trainers' advice to one environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from relrat_gym.envs.utils.spaces import copy_observation
from relrat_gym.envs.utils.true_reward import TrueRewardTracker
from relrat_gym.envs.utils.wrapper_stack import find_autoreset_wrapper
from relrat_gym.feedback.sampling import sample_step_advice
from relrat_gym.feedback.trainers import Trainer
from relrat_gym.feedback.wrappers.base import AdviceMixin
from relrat_gym.preferences.model.advice_codes import NO_ADVICE

_BUFFERED_STEP_COUNT = 128  # the number of steps whose random numbers are drawn in one call


class PreferenceOracleWrapper(AdviceMixin, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds advice to `info`: after each step, each simulated trainer may endorse an action.

    Args:
        env: One environment, with a `Discrete` or `Box` action space.
        rationalities: β of each trainer, who endorses action a with probability ∝ exp(β · u(s, a)). The
            default is (1, 10, 0.1). In a `Box`, u is −‖a − best‖² / 2, so advice is normal with precision β.
        feedback_likelihood: L, the probability that a trainer gives advice on a step; one number, or one per
            trainer.
        oracle: The source of u. "dqn" (the default on PacMan5x5-v0), "exact" (the default elsewhere), a file
            from `relrat oracle`, an SB3 model or its `.zip`, a Q-table, or a function from an observation to
            action values. In a `Box`, the function returns the optimal action. `(model, vec_normalize)` gives
            a model's `VecNormalize`, and `(model, False)` states that it had none.
        utility_scale: u per unit of the oracle's values. 0.01 for PacMan's named oracles, otherwise 1.
        discount: The discount factor γ of the exact oracle, by default 0.9.
        hide_reward: Whether to return a reward of 0, so that the true reward is only in `info`.
        trainers: Instead of `rationalities`, any mix of β values and trainers such as those of
            `relrat_gym.feedback.trainers`.
        suggestions: False limits a trainer to "right" and "wrong"; one value, or one per trainer.

    Each argument except `env` is also a property, which can be assigned between steps.

    Every reset and step adds the same keys to `info`:
        advice: The action that each trainer endorses, −1 for no advice, or −2 for "wrong". In a `Box`, the
            row of a trainer who gives no advice is NaN.
        advice_observation, advice_action: The observation and the action that the advice refers to.
        true_reward: The environment's reward.

    Attributes:
        episode: The number of earlier episodes that had at least one step.
    """

    def __init__(
        self,
        env: gym.Env,
        rationalities: ArrayLike | None = None,
        feedback_likelihood: ArrayLike = 0.2,
        oracle: Any = None,
        utility_scale: float | None = None,
        discount: float | None = None,
        hide_reward: bool = False,
        trainers: Sequence[Trainer | float] | None = None,
        suggestions: bool | Sequence[bool] = True,
    ) -> None:
        if isinstance(env, gym.vector.VectorEnv):
            raise ValueError(
                "env must be one environment; for a vector environment, use VectorPreferenceOracleWrapper"
            )
        settings: dict[str, Any] = {
            "rationalities": rationalities,
            "feedback_likelihood": feedback_likelihood,
            "oracle": oracle,
            "utility_scale": utility_scale,
            "discount": discount,
            "hide_reward": hide_reward,
            "trainers": trainers,
            "suggestions": suggestions,
        }
        spec_kwargs = {name: _convert_numpy_to_builtin(value) for name, value in settings.items()}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **spec_kwargs)
        gym.Wrapper.__init__(self, env)
        AdviceMixin.__init__(self, env, **settings)
        self.true_reward_tracker = TrueRewardTracker(env)
        self.episode = 0
        self._autoreset_wrapper = find_autoreset_wrapper(env)
        self._has_stepped = False  # in the current episode
        self._trainer_memory: dict = {}
        self._observation: Any = None  # a copy of the observation in which the agent acts next

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset the environment with `seed` and `options`. A `seed` also reseeds the trainers."""
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._seed_trainers(seed)
        return observation, self._begin_episode(observation, info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        """Apply `action`, and return the environment's result with the advice on `action` in `info`."""
        if self._observation is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        is_reset = self._autoreset_wrapper is not None and self._autoreset_wrapper.autoreset
        oracle_values = self._step_oracle(self._observation)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if is_reset:
            info = self._begin_episode(observation, info)
        else:
            self._has_stepped = True
            action = np.array(action, float) if self._is_continuous else int(action)
            advice = self._sample_advice(action, None if oracle_values is None else oracle_values[0])
            info = self._build_info(info, advice, action, self.true_reward_tracker.record_step(reward))
        self._observation = copy_observation(observation)
        return observation, 0.0 if self._hide_reward else reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """Return the goal environment's reward for hindsight experience replay, or 0 with `hide_reward`.

        `achieved_goal`, `desired_goal` and `info` are passed to the environment's `compute_reward`.
        """
        rewards = self.env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)
        return np.zeros_like(rewards) if self._hide_reward else rewards

    def _begin_episode(self, observation: Any, info: dict) -> dict:
        """Start an episode at `observation`, and return the environment's `info` with empty advice."""
        self.episode += self._has_stepped
        self._has_stepped = False
        self._request_mask = None
        self.true_reward_tracker.reset()
        self._reset_oracle(slice(None))
        self._observation = copy_observation(observation)
        no_action = self._empty_advice[0].copy() if self._is_continuous else NO_ADVICE
        info = self._build_info(info, self._empty_advice.copy(), no_action, 0.0)
        self._observation = copy_observation(observation)  # the caller may modify the copy in `info`
        return info

    def _build_info(self, info: dict, advice: np.ndarray, action: Any, true_reward: float) -> dict:
        """Return `info` with `advice` on `action` in the stored observation, and with `true_reward`."""
        return {
            **info,
            "advice": advice,
            "advice_observation": self._observation,
            "advice_action": action,
            "true_reward": true_reward,
        }

    def _seed_trainers(self, seed: int | None) -> None:
        """Derive the trainers' random streams from `seed`, and discard the buffered random numbers."""
        super()._seed_trainers(seed)
        self._buffer_position = _BUFFERED_STEP_COUNT

    def _invalidate_caches(self) -> None:
        """Discard the flags that record which trainers give advice on each buffered step."""
        self._active_flags_buffer: Any = None

    def _sample_advice(self, action: Any, utilities: np.ndarray | None) -> np.ndarray:
        """Return each trainer's advice on `action`. If `utilities` is None, the oracle gives them."""
        if self._buffer_position == _BUFFERED_STEP_COUNT:
            self._uniforms_buffer = self.trainer_rng.random((_BUFFERED_STEP_COUNT, self.n_trainers))
            self._active_flags_buffer = None
            self._buffer_position = 0
        if self._active_flags_buffer is None:
            # As lists, so that a step without advice needs no NumPy comparison.
            self._active_flags_buffer = (self._uniforms_buffer < self._feedback_likelihood).tolist()
        position = self._buffer_position
        self._buffer_position += 1
        is_active = self._active_flags_buffer[position]
        has_requests = self._request_mask is not None
        if not has_requests and True not in is_active:
            return self._empty_advice.copy()

        likelihoods = self._pop_step_likelihoods()
        if has_requests:
            is_active = (self._uniforms_buffer[position] < likelihoods).tolist()
        if self._trainers:
            return self._call_trainers(
                is_active, self._observation, action, self.episode, self._trainer_memory, utilities
            )
        if utilities is None:
            utilities = self.oracle(self._observation)
        if self._is_continuous:
            return self._sample_continuous_advice(utilities[None], np.array([is_active]))[0]
        uniforms = self._uniforms_buffer[position]
        return sample_step_advice(
            utilities, self._rationalities, action, likelihoods, self._suggestions, uniforms
        )


def _convert_numpy_to_builtin(value: Any) -> Any:
    """Return `value` with NumPy arrays and scalars as lists and numbers, so that a spec is valid JSON."""
    if isinstance(value, list):
        return [_convert_numpy_to_builtin(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
