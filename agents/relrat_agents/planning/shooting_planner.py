"""Planning for continuous observations: a ridge-regression model, and the cross-entropy method."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.linalg import solve
from scipy.signal import lfilter

from relrat_agents.planning.planner import RewardFunction, evaluate_reward_function
from relrat_gym._utils.dynamic_array import DynamicArray

# The model's outputs are the change in each component of the observation, and then these two.
_REWARD_COLUMN = -2
_TERMINATION_COLUMN = -1


@dataclass(frozen=True, kw_only=True)
class ShootingConfig:
    """The hyperparameters of a `ShootingPlanner`.

    Attributes:
        fourier_feature_count: The model's random Fourier features.
        ridge_penalty: Multiplied by the square root of the number of steps, the model's L2 penalty.
        max_fit_rows: More steps than this are subsampled, which bounds the cost of a fit.
        population_size: The plans sampled in each iteration of the cross-entropy method.
        elite_count: The best plans, to which the sampling distribution is refitted.
        warm_start_iterations: The iterations that revise an existing plan.
        cold_start_iterations: The iterations that make a new plan.
        noise_autocorrelation: Of a sampled plan between steps. White noise would mostly cancel itself out.
        extra_std: Added to the elites' standard deviation, so that the search does not collapse.
    """

    fourier_feature_count: int = 128
    ridge_penalty: float = 1e-4
    max_fit_rows: int = 20_000
    population_size: int = 100
    elite_count: int = 10
    warm_start_iterations: int = 2
    cold_start_iterations: int = 10
    noise_autocorrelation: float = 0.8
    extra_std: float = 0.05


DEFAULT_SHOOTING_CONFIG = ShootingConfig()


class FourierRidgeModel:
    """Ridge regression on standardized inputs and on random Fourier features of them.

    Args:
        n_inputs: The number of inputs.
        rng: Draws the frequencies and the phases.
        config: Gives the number of features and the penalty.
    """

    def __init__(self, n_inputs: int, rng: np.random.Generator, config: ShootingConfig) -> None:
        feature_count = config.fourier_feature_count
        self._frequencies = (rng.standard_normal((n_inputs, feature_count)) / n_inputs**0.5).astype(
            np.float32
        )
        self._phases = rng.uniform(0, 2 * np.pi, feature_count).astype(np.float32)
        self._ridge_penalty = config.ridge_penalty

    def fit(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Fit the weights to `inputs`, shape (n_rows, n_inputs), and `outputs`, (n_rows, n_outputs)."""
        self._input_mean = inputs.mean(axis=0)
        # The two added terms keep the scale of a constant input above 0.
        self._input_scale = inputs.std(axis=0) + 1e-3 * inputs.std() + 1e-9
        self._output_mean = outputs.mean(axis=0)
        features = np.hstack(self._compute_features(inputs)).astype(float)
        gram = features.T @ features + self._ridge_penalty * len(inputs) ** 0.5 * np.eye(features.shape[1])
        weights = solve(gram, features.T @ (outputs - self._output_mean), assume_a="pos").astype(np.float32)
        self._linear_weights, self._fourier_weights = np.split(weights, [inputs.shape[1]])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the predicted outputs, shape (n_rows, n_outputs), for `inputs`."""
        linear, fourier = self._compute_features(inputs)
        return linear @ self._linear_weights + fourier @ self._fourier_weights + self._output_mean

    def _compute_features(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardized `inputs` and their Fourier features, both as float32."""
        standardized = ((inputs - self._input_mean) / self._input_scale).astype(np.float32)
        return standardized, np.cos(standardized @ self._frequencies + self._phases)


class ShootingPlanner:
    """Learns to predict the change in the observation, the reward and termination, and optimizes plans.

    A plan has shape (n_steps, n_controls), with values in [−1, 1]. A step's controls are scaled to a `Box`
    action, or select the `Discrete` action whose control is largest.

    Args:
        env: An environment with `Box` observations, and `Discrete` or bounded `Box` actions.
        reward_function: Replaces the model's predicted reward, unless it is None.
        horizon: The number of steps in a plan.
        replan: Whether to revise the plan at every step, instead of executing it to its end.
        rng: Draws the model's features and the candidate plans.
        config: The hyperparameters of the model and of the search.
    """

    def __init__(
        self,
        env: gym.Env,
        reward_function: RewardFunction | None,
        horizon: int,
        replan: bool,
        rng: np.random.Generator,
        config: ShootingConfig = DEFAULT_SHOOTING_CONFIG,
    ) -> None:
        if not isinstance(env.observation_space, gym.spaces.Box):
            raise ValueError(f"observations must be discrete or a Box, not {env.observation_space}")
        is_bounded_box = isinstance(env.action_space, gym.spaces.Box) and env.action_space.is_bounded()
        if not is_bounded_box and not isinstance(env.action_space, gym.spaces.Discrete):
            raise ValueError(f"actions must be Discrete or a bounded Box, not {env.action_space}")
        self.observation_space = env.observation_space
        self.action_space: Any = env.action_space
        self.reward_function = reward_function
        self.horizon = horizon
        self.replan = replan
        self.rng = rng
        self.config = config
        self.n_controls = gym.spaces.flatdim(self.action_space)
        observation_size = gym.spaces.flatdim(self.observation_space)
        self._output_size = observation_size + 2
        self.model = FourierRidgeModel(observation_size + self.n_controls, rng, config)
        self._inputs = DynamicArray((observation_size + self.n_controls,), float)
        self._outputs = DynamicArray((self._output_size,), float)
        self._plan = np.zeros((0, self.n_controls))  # the steps that remain

    def observe_step(
        self, observation: Any, action: Any, reward: float, next_observation: Any, terminated: bool
    ) -> None:
        """Store the input (`observation`, `action`) and the target (change, `reward`, `terminated`)."""
        change = next_observation - observation.astype(float)
        self._inputs.extend([[*observation.ravel(), *gym.spaces.flatten(self.action_space, action)]])
        self._outputs.extend([[*change.ravel(), reward, terminated]])

    def fit(self) -> None:
        """Refit the model to an even subsample of at most `config.max_fit_rows` stored steps."""
        stride = len(self._inputs) // self.config.max_fit_rows + 1
        self.model.fit(self._inputs.rows[::stride], self._outputs.rows[::stride])

    def act(self, observation: Any, explore: bool = False) -> Any:
        """Return the plan's next action at `observation`.

        `explore` has no effect: exploration comes from the model's errors and the noise of the search.
        """
        if self.replan or not len(self._plan):
            self._plan = self._optimize_plan(np.ravel(observation))
        actions, _ = self._decode_controls(self._plan[:1])
        self._plan = self._plan[1:]
        return actions[0]

    def reset_plan(self) -> None:
        """Discard the rest of the current plan."""
        self._plan = self._plan[:0]

    def _optimize_plan(self, state: np.ndarray) -> np.ndarray:
        """Return the best plan from `state` by the cross-entropy method, starting from the current plan."""
        config = self.config
        best_plan = np.zeros((self.horizon, self.n_controls))
        best_plan[: len(self._plan)] = self._plan
        mean = best_plan
        std = np.ones_like(best_plan)
        for _ in range(config.warm_start_iterations if len(self._plan) else config.cold_start_iterations):
            plans = np.clip(mean + std * self._sample_noise(), -1, 1)
            plans[0] = best_plan
            ranking = np.argsort(-self._predict_returns(state, plans), kind="stable")
            elites = plans[ranking[: config.elite_count]]
            best_plan = elites[0]
            mean = elites.mean(axis=0)
            std = elites.std(axis=0) + config.extra_std
        return best_plan

    def _sample_noise(self) -> np.ndarray:
        """Return AR(1) noise of stationary variance 1, shape (population_size, horizon, n_controls)."""
        autocorrelation = self.config.noise_autocorrelation
        white_noise = self.rng.standard_normal((self.config.population_size, self.horizon, self.n_controls))
        return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], white_noise, axis=1)

    def _predict_returns(self, state: np.ndarray, plans: np.ndarray) -> np.ndarray:
        """Return the model's expected return from `state` for each of `plans`, shape (n_plans,)."""
        actions, action_inputs = self._decode_controls(plans.swapaxes(0, 1).reshape(-1, self.n_controls))
        states, outputs = self._simulate_rollouts(state, action_inputs.reshape(self.horizon, len(plans), -1))
        rewards = outputs[..., _REWARD_COLUMN]
        if self.reward_function:
            batch_shape = (-1, *self.observation_space.shape)
            rewards = evaluate_reward_function(
                self.reward_function,
                states[:-1].reshape(batch_shape),
                actions,
                states[1:].reshape(batch_shape),
            ).reshape(rewards.shape)
        termination_probabilities = np.clip(outputs[:-1, :, _TERMINATION_COLUMN], 0, 1)
        survival_probabilities = np.cumprod(1 - termination_probabilities, axis=0)
        return rewards[0] + (survival_probabilities * rewards[1:]).sum(axis=0)

    def _simulate_rollouts(
        self, state: np.ndarray, action_inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply the model from `state` along `action_inputs`, shape (horizon, n_plans, n_controls).

        Returns:
            The states, shape (horizon + 1, n_plans, observation_size), clipped to the space's bounds; and the
            model's outputs, shape (horizon, n_plans, observation_size + 2).
        """
        plan_count = action_inputs.shape[1]
        low = self.observation_space.low.ravel()
        high = self.observation_space.high.ravel()
        states = np.empty((self.horizon + 1, plan_count, len(state)))
        states[0] = state
        outputs = np.empty((self.horizon, plan_count, self._output_size))
        for step, step_inputs in enumerate(action_inputs):
            outputs[step] = self.model.predict(np.concatenate([states[step], step_inputs], axis=1))
            states[step + 1] = (states[step] + outputs[step, :, : len(state)]).clip(low, high)
        return states, outputs

    def _decode_controls(self, controls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions for `controls`, shape (n_rows, n_controls), and the same as model inputs."""
        space = self.action_space
        if isinstance(space, gym.spaces.Discrete):
            action_indices = controls.argmax(axis=1)
            return space.start + action_indices, np.eye(self.n_controls)[action_indices]
        flat_actions = space.low.ravel() + (controls + 1) / 2 * (space.high - space.low).ravel()
        return flat_actions.reshape(-1, *space.shape).astype(space.dtype), flat_actions
