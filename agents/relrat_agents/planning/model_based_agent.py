"""Model-based control: learn f(s, a) ≈ s′ from experience, and plan through it."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.common.base_agent import BaseAgent
from relrat_agents.planning.planner import Planner, RewardFunction
from relrat_agents.planning.shooting_planner import ShootingPlanner
from relrat_agents.planning.tabular_planner import TabularPlanner
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.envs.utils.flattening import map_observations
from relrat_gym.envs.utils.spaces import get_component_ranges

DEFAULT_TABULAR_HORIZON = 100
DEFAULT_SHOOTING_HORIZON = 25  # shorter, because the errors of a learned model compound along a rollout


class ModelBasedAgent(BaseAgent):
    """Learns a model of the dynamics, and plans through it for the environment's reward.

    Version 0.5 fits the model to the steps of a base policy. Version 1.5 then collects its own steps: it
    plans again after each one, and refits periodically.

    Args:
        env: Discrete observations get a table of counts and dynamic programming. `Box` observations get a
            least-squares model and the cross-entropy method.
        version: 0.5 or 1.5.
        reward: A function of batches of (observations, actions, next observations). By default the
            environment's reward is learned with the dynamics.
        base_episodes: The initial episodes in which version 1.5 follows the base policy. Version 0.5 follows
            it in every episode of `learn`.
        base_policy: A function from an observation to an action. By default actions are uniformly random.
        refit_every: The number of steps between fits, in version 1.5.
        horizon: The number of steps in a plan. The default is 25, or 100 for discrete observations.
        replan: Whether to plan at every step, instead of executing a plan to its end. By default only version
            1.5 does. It has no effect with discrete observations, where a plan covers every state.
        seed: Seeds the planner, the action space, and the environment's first reset in `learn`.

    Attributes:
        steps: The number of steps that `learn` has taken.
    """

    def __init__(
        self,
        env: gym.Env,
        version: float = 1.5,
        *,
        reward: RewardFunction | None = None,
        base_episodes: int = 1,
        base_policy: Callable[[Any], Any] | None = None,
        refit_every: int = 25,
        horizon: int | None = None,
        replan: bool | None = None,
        seed: int | None = None,
    ) -> None:
        if version not in (0.5, 1.5):
            raise ValueError(f"version must be 0.5 or 1.5, not {version!r}")
        super().__init__(env, seed)
        self.version = version
        self.base_episodes = validate_positive_int(base_episodes, "base_episodes")
        self.base_policy = base_policy or (lambda _: env.action_space.sample())
        self.refit_every = validate_positive_int(refit_every, "refit_every")
        is_discrete = get_component_ranges(env.observation_space) is not None
        if horizon is None:
            horizon = DEFAULT_TABULAR_HORIZON if is_discrete else DEFAULT_SHOOTING_HORIZON
        horizon = validate_positive_int(horizon, "horizon")
        if replan is None:
            replan = version == 1.5
        self.planner: Planner = (
            TabularPlanner(env, reward, horizon, self.rng)
            if is_discrete
            else ShootingPlanner(env, reward, horizon, replan, self.rng)
        )
        self.steps = 0
        env.action_space.seed(int(self.rng.integers(2**32)))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        """Return the planned action, with the signature of Stable-Baselines3's `predict`.

        Args:
            observation: One observation, or a batch. With `Box` observations a batch must have one row.
            state, deterministic: Not used.
            episode_start: If any entry is true, the current plan is discarded.

        Returns:
            The action, or one for each observation of a batch; and `state`.
        """
        if not self.returns:
            raise ValueError("there is no model to plan through before learn()")
        if np.any(episode_start):
            self.planner.reset_plan()
        space = self.env.observation_space
        if isinstance(self.planner, ShootingPlanner) and np.size(observation) != gym.spaces.flatdim(space):
            raise ValueError(
                f"a plan follows one environment in {space}, not the shape {np.shape(observation)}"
            )
        return map_observations(observation, space, self.planner.act), state

    def _play_episode(self, seed: int | None) -> float:
        """Play an episode from a reset with `seed`, refit the model, and return the episode's return."""
        uses_planner = self.version == 1.5 and len(self.returns) >= self.base_episodes
        observation, _ = self.env.reset(seed=seed)
        self.planner.reset_plan()
        episode_return = 0.0
        is_done = False
        while not is_done:
            previous_observation = np.array(observation)  # a copy, because some environments reuse the array
            if uses_planner:
                action = self.planner.act(observation, explore=True)
            else:
                action = self.base_policy(observation)
            observation, reward, terminated, truncated, _ = self.env.step(action)
            reward = float(reward)
            if not (np.isfinite(reward) and np.isfinite(observation).all()):
                raise ValueError(f"rewards and observations must be finite, not {reward} and {observation}")
            self.planner.observe_step(previous_observation, action, reward, np.array(observation), terminated)
            self.steps += 1
            episode_return += reward
            is_done = terminated or truncated
            if is_done or (uses_planner and self.steps % self.refit_every == 0):
                self.planner.fit()
        self.planner.reset_plan()
        return episode_return
