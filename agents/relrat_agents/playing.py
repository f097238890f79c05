"""The interaction loops between an agent and a single or vector environment."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from relrat_gym.envs.utils.action_checks import check_action_wrapper_order, check_received_action
from relrat_gym.envs.utils.autoreset import get_autoreset_mode, get_true_rewards, merge_final_info
from relrat_gym.envs.utils.spaces import copy_observation
from relrat_gym.envs.utils.true_reward import TrueRewardTracker


class Agent(Protocol):
    """The interface that the interaction loops require."""

    def act(self, observation: Any) -> Any:
        """Return the action to take at `observation`."""

    def observe(self, info: Mapping[str, Any]) -> None:
        """Learn from the `info` of one step."""


def play_episode(
    agent: Agent, env: gym.Env, seed: int | None = None, before_step: Callable[[Any], None] | None = None
) -> float:
    """Let `agent` play one episode of `env`.

    Args:
        agent: Its `observe` gets each step's info, with the added keys "next_observation", "reward" and
            "terminated".
        env: The environment.
        seed: Passed to `env.reset`.
        before_step: Called with the observation between `agent.act` and `env.step`.

    Returns:
        The sum of the true rewards.

    Raises:
        ValueError: If a wrapper changes the actions between `agent` and the trainers.
    """
    check_action_wrapper_order(env)
    observation, _ = env.reset(seed=seed)
    true_rewards = TrueRewardTracker(env)
    # Stored on `env`, because one episode may be too short to detect a systematic mismatch.
    action_mismatches = vars(env).setdefault("_action_mismatches", {})
    episode_return = 0.0
    is_done = False
    while not is_done:
        action = agent.act(observation)
        if before_step:
            before_step(observation)
        next_observation, reward, terminated, truncated, info = env.step(action)
        if type(action) is int:
            received_action = info.get("advice_action", action)
            if received_action != action or action_mismatches:
                check_received_action(action_mismatches, action, received_action)
        info = info.copy()
        # Outer wrappers may have transformed the observation, and the agent must learn on the one it got.
        info["advice_observation"] = observation
        info["next_observation"] = next_observation
        info["reward"] = reward
        info["terminated"] = terminated
        agent.observe(info)
        episode_return += true_rewards.record_step(info.get("true_reward", reward))
        observation = next_observation
        is_done = terminated or truncated
    return episode_return


def play_vector_env(
    agent: Agent, envs: gym.vector.VectorEnv, seed: int | None = None
) -> Iterator[list[float]]:
    """Let `agent` step the vector environment `envs` indefinitely, from a reset with `seed`.

    Yields:
        After each step, the true returns of the episodes that ended in it.
    """
    check_action_wrapper_order(envs)
    observations, _ = envs.reset(seed=seed)
    running_returns = np.zeros(envs.num_envs)
    needs_manual_reset = get_autoreset_mode(envs) == gym.vector.AutoresetMode.DISABLED
    while True:
        next_observations, rewards, terminated, truncated, info = envs.step(agent.act(observations))
        step_info = merge_final_info(info, ("advice", "advice_action", "true_reward"))
        agent.observe(step_info | {"advice_observation": observations})
        running_returns += get_true_rewards(info, rewards)
        is_done = np.logical_or(terminated, truncated)
        finished_returns = running_returns[is_done].tolist()
        running_returns[is_done] = 0
        if needs_manual_reset and finished_returns:
            observations, _ = envs.reset(options={"reset_mask": is_done})
        else:
            observations = copy_observation(next_observations)
        yield finished_returns
