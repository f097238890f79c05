"""Training the DQN whose Q-values are the oracle of PacMan's simulated trainers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from relrat_agents.experiments.experiment import DEFAULT_MAX_EPISODE_STEPS
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym.envs.model import compute_greedy_policy, expected_return, value_iteration
from relrat_gym.envs.pacman.env import PacManEnv

if TYPE_CHECKING:
    from stable_baselines3 import DQN

# SB3's Huber loss learns a median once errors exceed 1, which misestimates a 50% risk of being caught.
REWARD_SCALE = 0.001
ENV_COUNT = 32  # stepped together, for each gradient step
TRAINING_EPISODE_STEPS = 4  # few, so that the visited states stay close to the uniform start distribution
UTILITY_TOLERANCE = 0.05  # an action this close to the best utility counts as near-optimal


class _ExploringStarts(gym.Wrapper):
    """Starts each episode in a random state, so that rare states are learned too, and scales the reward."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Reset the environment with `seed` to a random state. `options` is not used."""
        return self.env.reset(seed=seed, options={"start": "anywhere"})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Step the environment with `action`, and multiply its reward by `REWARD_SCALE`."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, REWARD_SCALE * float(reward), terminated, truncated, info


def train_dqn(
    make_env: Callable[[], gym.Env],
    steps: int,
    discount: float,
    seed: int,
    on_steps: Callable[[int], None] = lambda step_count: None,
) -> "DQN":
    """Train SB3's DQN on PacMan.

    Args:
        make_env: Returns a new PacMan environment.
        steps: The total number of environment steps.
        discount: The discount factor γ.
        seed: Seeds the DQN and the environments.
        on_steps: Called during training with the number of steps since the last call.

    Returns:
        The trained model. Its Q-values are in units of `REWARD_SCALE` × reward.
    """
    import_extra("stable_baselines3", "sb3")
    from stable_baselines3 import DQN
    from stable_baselines3.common.vec_env import DummyVecEnv

    def make_training_env() -> gym.Env:
        """Return an environment with exploring starts and short episodes."""
        return gym.wrappers.TimeLimit(_ExploringStarts(make_env()), TRAINING_EPISODE_STEPS)

    def report_progress(*_: Any) -> bool:
        """Report one vector step to `on_steps`, and return True, which tells SB3 to continue."""
        on_steps(ENV_COUNT)
        return True

    dqn = DQN(
        "MlpPolicy",
        DummyVecEnv([make_training_env] * ENV_COUNT),
        learning_rate=lambda remaining_fraction: 2e-3 * remaining_fraction**2,
        buffer_size=steps,
        learning_starts=min(20_000, steps // 4),
        batch_size=512,
        gamma=discount,
        train_freq=1,
        target_update_interval=100 * ENV_COUNT,
        exploration_final_eps=0.8,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
        device="cpu",
    )
    return dqn.learn(steps, callback=report_progress)


def evaluate_q_values(env: PacManEnv, q_values: np.ndarray, discount: float) -> tuple[float, float]:
    """Evaluate the greedy policy of `q_values`, shape (n_states, n_actions), on the exact model of `env`.

    Returns:
        Its expected undiscounted return, and the fraction of states in which its action is within
        `UTILITY_TOLERANCE` of the best, by the exact utilities for `discount`.
    """
    exact_utilities = env.utility_scale * value_iteration(env.model, discount)
    greedy_utilities = exact_utilities[np.arange(len(exact_utilities)), q_values.argmax(axis=1)]
    is_near_optimal = exact_utilities.max(axis=1) - greedy_utilities <= UTILITY_TOLERANCE
    policy_return = expected_return(env.model, DEFAULT_MAX_EPISODE_STEPS, compute_greedy_policy(q_values))
    return policy_return, float(np.mean(is_near_optimal))
