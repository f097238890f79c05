"""Advice as a reward, for any Stable-Baselines3 algorithm."""

from typing import Any

import numpy as np

from relrat_agents.advice.agent import ActionAdviceAgent
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym.envs.utils.spaces import is_continuous

import_extra("stable_baselines3", "sb3")
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, unwrap_vec_normalize  # noqa: E402


class AdviceReward(VecEnvWrapper):
    """Replaces the reward by a function of the action's regret under utilities learned from advice.

    The reward is exp(u(s, a) − max u(s, ·)) − 1: 0 for the best action and down to −1 for the others.
    Utilities already include future rewards, so give the algorithm a low `gamma`.

    Args:
        venv: An SB3 `VecEnv` whose sub-environments are each in `PreferenceOracleWrapper`.
        settings: Keyword arguments of `ActionAdviceAgent`.

    Attributes:
        agent: The `ActionAdviceAgent` that learns from the advice in all sub-environments.

    Raises:
        ValueError: If `venv` gives no advice, or contains a `VecNormalize`.
    """

    def __init__(self, venv: VecEnv, **settings: Any) -> None:
        if not isinstance(venv, VecEnv) or not venv.has_attr("n_trainers"):
            raise ValueError(
                "AdviceReward needs an SB3 VecEnv that gives advice, such as "
                "make_vec_env(id, n, wrapper_class=PreferenceOracleWrapper)"
            )
        if unwrap_vec_normalize(venv) is not None:
            raise ValueError(
                "off-policy algorithms read the reward from VecNormalize, which would be the true one; "
                "put it outside, as in VecNormalize(AdviceReward(venv))"
            )
        super().__init__(venv)
        trainer_names = [str(trainer) for trainer in range(venv.get_attr("n_trainers", 0)[0])]
        self.agent = ActionAdviceAgent(venv, trainers=trainer_names, **settings)

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call `method_name` on each environment, unless it is `compute_reward`, the true reward."""
        if method_name == "compute_reward":
            raise ValueError(
                "AdviceReward does not support HerReplayBuffer, which would take the true reward from "
                "compute_reward; use the default replay buffer"
            )
        return super().env_method(method_name, *args, **kwargs)

    def reset(self) -> Any:
        """Reset all sub-environments, and return their observations."""
        self._observations: Any = self.venv.reset()
        return self._observations

    def step_wait(self) -> Any:
        """Learn from the step's advice, and return (observations, learned rewards, dones, infos)."""
        next_observations, _, dones, infos = self.venv.step_wait()
        advice = np.array([info["advice"] for info in infos])
        actions = np.array([info["advice_action"] for info in infos])
        self.agent.observe(
            {"advice": advice, "advice_observation": self._observations, "advice_action": actions}
        )
        rewards = np.expm1(-self._compute_regrets(self._observations, actions)).astype(np.float32)
        self._observations = next_observations
        return next_observations, rewards, dones, infos

    def _compute_regrets(self, observations: Any, actions: np.ndarray) -> np.ndarray:
        """Return max u(s, ·) − u(s, a), shape (n_envs,), for the batches `observations` and `actions`."""
        if is_continuous(self.action_space):
            best_actions, _ = self.agent.predict(observations)
            return np.square(actions - best_actions).reshape(self.num_envs, -1).sum(axis=1) / 2
        utilities = self.agent.utilities(observations)
        return utilities.max(axis=1) - utilities[np.arange(self.num_envs), actions]
