"""Oracles that call a function or a Stable-Baselines3 model."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.flattening import split_batch
from relrat_gym.envs.utils.spaces import count_actions, is_continuous
from relrat_gym.feedback.oracles.base import Oracle
from relrat_gym.feedback.oracles.expert import Expert, LstmState


class FunctionOracle(Oracle):
    """An oracle that validates and scales the output of a function.

    Args:
        function: Maps an observation to action values, or to the optimal continuous action. An `Expert`
            evaluates a whole batch in one call.
        env: The environment, whose action space sets the expected output shape.
        scale: The utility per unit of action value. It does not apply to a continuous action.
    """

    def __init__(self, function: Callable[[Any], Any], env: gym.Env, scale: float) -> None:
        self._function = function
        self._observation_space = env.observation_space
        if is_continuous(env.action_space):
            self._output_shape = env.action_space.shape
            self._output_scale = 1.0
            self._output_description = f"a finite action of shape {self._output_shape}"
        else:
            n_actions = count_actions(env)
            self._output_shape = (n_actions,)
            self._output_scale = scale
            self._output_description = f"{n_actions} finite values, one for each action"

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the scaled output of the function for `observation`."""
        output = self._function(observation)
        if isinstance(self._function, Expert):
            output = output[0]
        return self._validate_and_scale(output, observation)

    def evaluate_batch(self, observations: Any) -> np.ndarray:
        """Return the scaled output for each of a batch of `observations`, stacked along axis 0."""
        if isinstance(self._function, Expert):
            return self._validate_and_scale(self._function(observations), observations, is_batch=True)
        observation_list = split_batch(self._observation_space, observations)
        return np.array([self(observation) for observation in observation_list])

    def _validate_and_scale(self, output: Any, observation: Any, is_batch: bool = False) -> np.ndarray:
        """Return the scaled `output` for `observation`. Both have a leading batch axis if `is_batch`.

        Raises:
            ValueError: If `output` has the wrong shape or is not finite.
        """
        values = np.asarray(output, float)
        shape = values.shape[1:] if is_batch else values.shape
        if shape != self._output_shape or not np.isfinite(values).all():
            raise ValueError(
                f"the oracle must return {self._output_description}; "
                f"for observation {observation!r} it returned {values!r}"
            )
        return self._output_scale * values


class StatefulOracle(FunctionOracle):
    """An expert whose values depend on more than the observation: on its LSTM state, or on action masks.

    Calling it evaluates the environment's current observation and has no side effects. `step` also advances
    the LSTM state.

    Args:
        expert: A recurrent or maskable model.
        env: The environment, whose `action_masks()` gives a maskable model the valid actions.
        scale: The utility per unit of the expert's values.
    """

    def __init__(self, expert: Expert, env: gym.Env, scale: float) -> None:
        super().__init__(expert, env, scale)
        self.expert = expert
        self.scale = scale
        self.lstm_state: LstmState | None = None
        self._env = env

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the values for a single `observation`, without advancing `lstm_state`."""
        return self.evaluate_batch(observation)[0]

    def evaluate_batch(self, observations: Any) -> np.ndarray:
        """Return the values for `observations`, one per environment, without advancing `lstm_state`."""
        values, _ = self._run_expert(observations)
        return values

    def step(self, observations: Any) -> np.ndarray:
        """Return the values, a row for each environment, and advance `lstm_state` past `observations`."""
        values, self.lstm_state = self._run_expert(observations)
        return values

    def reset_state(self, env_indices: Any) -> None:
        """Zero `lstm_state` for `env_indices`: a mask or a slice."""
        for state_array in self.lstm_state or ():
            state_array[:, env_indices] = 0

    def _run_expert(self, observations: Any) -> tuple[np.ndarray, LstmState | None]:
        """Return the scaled values for `observations`, and the next LSTM state."""
        masks = np.asarray(self._env.get_wrapper_attr("action_masks")()) if self.expert.is_maskable else None
        values, lstm_state = self.expert.compute_values(observations, self.lstm_state, masks)
        return self._validate_and_scale(values, observations, is_batch=True), lstm_state
