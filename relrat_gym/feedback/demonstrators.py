"""Simulated demonstrators who plan with a bias. They can also serve as oracles for trainers."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_gym.envs.biased_planning import DEFAULT_DISCOUNT, Bias, compute_delayed_q_values
from relrat_gym.envs.model import exact_model
from relrat_gym.envs.utils.flattening import map_observations
from relrat_gym.envs.utils.spaces import to_components


class _BiasPreset(NamedTuple):
    """A named `bias`, and the β of its variant with the prefix "noisy "."""

    bias: Bias
    noisy_rationality: float


_PRESETS = {
    "optimal": _BiasPreset(Bias(), 0.1),
    "naive": _BiasPreset(Bias(impatience=1.0), 1.0),
    "sophisticated": _BiasPreset(Bias(impatience=1.0, sophisticated=True), 1.0),
    "myopic": _BiasPreset(Bias(horizon=10), 1.0),
    "overconfident": _BiasPreset(Bias(confidence=5.0), 0.1),
    "underconfident": _BiasPreset(Bias(confidence=0.5), 1.0),
    "risk-averse": _BiasPreset(Bias(risk_aversion=0.5), 1.0),
    "lapsing": _BiasPreset(Bias(lapse=0.1), 0.1),
}
BIASES = {name: preset.bias for name, preset in _PRESETS.items()} | {
    f"noisy {name}": replace(preset.bias, rationality=preset.noisy_rationality)
    for name, preset in _PRESETS.items()
}


class Demonstrator:
    """A biased planner in an environment that has an exact model.

    Args:
        env: The environment. Its wrappers are ignored.
        bias: A `Bias`, or a key of `BIASES` such as "naive" or "noisy myopic".
        discount: The discount factor γ, which applies in addition to any bias.
        seed: The seed for the actions that `predict` samples.

    Attributes:
        q_values: The planner's Q-values, shape (n_states, n_actions), in the order of the model's states.
        policy: Its action probabilities, with the same shape. As for trainers, β applies to the Q-values
            multiplied by the environment's `utility_scale`.
    """

    def __init__(
        self,
        env: gym.Env,
        bias: Bias | str = "optimal",
        discount: float = DEFAULT_DISCOUNT,
        seed: int | None = None,
    ) -> None:
        self.bias = _resolve_bias(bias)
        model = exact_model(env)
        self.q_values = compute_delayed_q_values(model, self.bias, discount)[0]
        scaled_q_values = getattr(env.unwrapped, "utility_scale", 1.0) * self.q_values
        self.policy = self.bias.compute_policy(scaled_q_values)
        if self.bias.lapse:
            self._utilities = np.log(self.policy)
        elif self.bias.rationality < math.inf:
            self._utilities = self.bias.rationality * scaled_q_values
        else:
            self._utilities = scaled_q_values
        self._state_by_observation = {
            to_components(observation): state for state, observation in enumerate(model.observations)
        }
        self._observation_space = env.unwrapped.observation_space
        self._rng = np.random.default_rng(seed)

    def __call__(self, observation: Any) -> np.ndarray:
        """Return each action's utility for `observation`, as an `oracle=` of `PreferenceOracleWrapper`.

        If `bias` has a lapse or a finite β, these are the logits of `policy`, so the advice of a trainer with
        β = 1 has the distribution of this demonstrator's actions.
        """
        return self._utilities[self._get_state_index(observation)]

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Any, None]:
        """Select actions, with the signature of Stable-Baselines3's `predict`.

        Args:
            observation: One observation, or a batch.
            state, episode_start: Ignored, since the policy is not recurrent.
            deterministic: Whether to take the most probable action instead of sampling.

        Returns:
            The action or the batch of actions, and None for the recurrent state.
        """

        def select_action(single_observation: Any) -> int:
            """Return an action for `single_observation`."""
            probabilities = self.policy[self._get_state_index(single_observation)]
            if deterministic:
                return int(probabilities.argmax())
            return int(self._rng.choice(len(probabilities), p=probabilities))

        return map_observations(observation, self._observation_space, select_action), None

    def _get_state_index(self, observation: Any) -> int:
        """Return the model's state for `observation`. Raise `ValueError` if it has none."""
        try:
            return self._state_by_observation[to_components(observation)]
        except KeyError:
            raise ValueError(f"the demonstrator's model has no state for {observation!r}") from None


def _resolve_bias(bias: Bias | str) -> Bias:
    """Return `bias` if it is a `Bias`, and otherwise its entry in `BIASES`."""
    if isinstance(bias, Bias):
        return bias
    if isinstance(bias, str) and bias in BIASES:
        return BIASES[bias]
    raise ValueError(
        f"bias must be a Bias, or one of {', '.join(_PRESETS)}, with or without the prefix 'noisy '; "
        f"not {bias!r}"
    )
