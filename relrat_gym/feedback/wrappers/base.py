"""The advice logic that the single-environment and vector wrappers share."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.spaces import count_actions
from relrat_gym.feedback.oracles.function import StatefulOracle
from relrat_gym.feedback.sampling import replace_suggestion_with_veto
from relrat_gym.feedback.trainers import Situation
from relrat_gym.feedback.wrappers.settings import TrainerSettings
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO
from relrat_gym.preferences.model.likelihoods.gaussian import sample_actions

_INTEGER_TYPES = (int, np.integer)
# The `spawn_key` of each random stream.
_FEEDBACK_STREAM_KEY = (1,)
_BEHAVIOR_STREAM_KEY = (3,)


class AdviceMixin(TrainerSettings):
    """Holds the trainers' random streams and advice requests, and calls the trainers.

    Args:
        template_env: The advised environment, or one that represents a sub-environment of a vector.
        **settings: The other arguments of `TrainerSettings`.

    Attributes:
        trainer_rng: The random stream that decides who gives advice and, for `rationalities` with discrete
            actions, which action they endorse.
    """

    def __init__(self, template_env: gym.Env, **settings: Any) -> None:
        TrainerSettings.__init__(self, template_env, **settings)
        if not self._is_continuous:
            self._n_actions = count_actions(template_env)
        advice_shape = (self.n_trainers, *(template_env.action_space.shape or ()))
        self._empty_advice = np.full(advice_shape, np.nan if self._is_continuous else NO_ADVICE)
        self._request_mask: np.ndarray | None = None  # the trainers who must give advice on the next step
        self._seed_trainers(None)

    def request_advice(self, trainers: int | Sequence[int]) -> None:
        """Override the feedback likelihood of `trainers`, one or more indices, with 1 for the next step."""
        indices = np.atleast_1d(trainers).tolist()
        if not all(type(index) is int and 0 <= index < self.n_trainers for index in indices):
            raise ValueError(f"trainers must be indices from 0 to {self.n_trainers - 1}, not {trainers!r}")
        if self._request_mask is None:
            self._request_mask = np.zeros(self.n_trainers, bool)
        self._request_mask[indices] = True

    def _pop_step_likelihoods(self) -> np.ndarray:
        """Return each trainer's feedback likelihood for this step, and clear the pending requests."""
        if self._request_mask is None:
            return self._feedback_likelihood
        likelihoods = np.maximum(self._feedback_likelihood, self._request_mask)
        self._request_mask = None
        return likelihoods

    def _step_oracle(self, observations: Any) -> np.ndarray | None:
        """Advance a stateful oracle and return its values for `observations`; for any other, return None.

        Call this before every `env.step`, whether or not a trainer gives advice.
        """
        return self._oracle.step(observations) if isinstance(self._oracle, StatefulOracle) else None

    def _reset_oracle(self, env_indices: Any) -> None:
        """Clear a stateful oracle's LSTM state for `env_indices`: a mask or a slice."""
        if isinstance(self._oracle, StatefulOracle):
            self._oracle.reset_state(env_indices)

    def _seed_trainers(self, seed: Any) -> None:
        """Derive the trainers' random streams from `seed`.

        They are independent of the environment's stream, so adding a trainer does not change its episodes.
        """
        self.trainer_rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=_FEEDBACK_STREAM_KEY))
        # For `Situation.rng` and for the noise of continuous advice.
        self._behavior_rng = np.random.default_rng(
            np.random.SeedSequence(seed, spawn_key=_BEHAVIOR_STREAM_KEY)
        )

    def _sample_continuous_advice(self, optimal_actions: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Sample Gaussian advice around the oracle's actions.

        Args:
            optimal_actions: The oracle's actions, shape (batch_size, *action_shape).
            is_active: Whether each trainer gives advice, shape (batch_size, n_trainers).

        Returns:
            The advice, shape (batch_size, n_trainers, *action_shape), with NaN for inactive trainers.
        """
        precisions = self._unit_precision * self._rationalities
        advice = sample_actions(optimal_actions, precisions, self._behavior_rng)
        advice[~is_active] = np.nan
        return advice

    def _call_trainers(
        self,
        is_active: list[bool],
        observation: Any,
        action: Any,
        episode: int,
        memory: dict,
        utilities: np.ndarray | None,
    ) -> np.ndarray:
        """Return the advice of `trainers` on one step, shape (n_trainers, *action_shape).

        Args:
            is_active: Whether to call each trainer.
            observation, action, episode, memory: The fields of the `Situation`.
            utilities: A stateful oracle's values for this step. If None, the oracle is called on demand.
        """
        oracle: Callable[[Any], np.ndarray] = self._call_oracle if utilities is None else lambda _: utilities
        situation = Situation(
            observation,
            action,
            episode,
            self._behavior_rng,
            self._template_env,
            memory,
            oracle,
            self._unit_precision,
        )
        advice = self._empty_advice.copy()
        for index, trainer in enumerate(self._trainers or ()):
            if not is_active[index]:
                continue
            if self._is_continuous:
                advice[index] = self._validate_continuous_advice(trainer(situation), index)
            else:
                advice[index] = self._validate_discrete_advice(trainer(situation), index, action)
        return advice

    def _validate_continuous_advice(self, advice: Any, trainer_index: int) -> Any:
        """Return the `advice` of the trainer at `trainer_index` as an action, or NaN for `NO_ADVICE`."""
        if isinstance(advice, int) and advice == NO_ADVICE:
            return np.nan
        action_shape = self._empty_advice.shape[1:]
        if np.shape(advice) != action_shape or not np.isfinite(advice).all():
            raise ValueError(
                f"trainer {trainer_index} returned {advice!r}, not -1 or an action of shape {action_shape}"
            )
        return advice

    def _validate_discrete_advice(self, advice: Any, trainer_index: int, agent_action: int) -> Any:
        """Return the `advice` on `agent_action`, as a veto if `suggestions[trainer_index]` forbids it."""
        if not isinstance(advice, _INTEGER_TYPES) or not VETO <= advice < self._n_actions:
            raise ValueError(
                f"trainer {trainer_index} returned {advice!r}, "
                f"not -1, -2 or an action below {self._n_actions}"
            )
        if self._suggestions.item(trainer_index):
            return advice
        return replace_suggestion_with_veto(advice, agent_action)

    def _call_oracle(self, observation: Any) -> np.ndarray:
        """Return the oracle's values for `observation`. This defers building a lazy oracle until needed."""
        return self.oracle(observation)
