"""`AdviceReward` as the reward of Stable-Baselines3's algorithms."""

import numpy as np
import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

from relrat_agents.sb3 import AdviceReward


@pytest.mark.parametrize(
    ("algorithm_class", "settings"),
    [(DQN, {"learning_rate": 3e-3, "train_freq": 1}), (PPO, {"n_steps": 64, "learning_rate": 3e-3})],
)
def test_algorithm_learns_the_advised_policy_without_the_true_reward(advised, algorithm_class, settings):
    expected_actions = np.arange(2, 18) % 4

    def make_env():
        oracle = np.eye(4)[expected_actions]
        return advised("FrozenLake-v1", oracle=oracle, feedback_likelihood=1, hide_reward=True)

    envs = AdviceReward(make_vec_env(make_env, 4, seed=0), seed=0)
    model = algorithm_class("MlpPolicy", envs, gamma=0.5, seed=0, device="cpu", **settings).learn(2500)
    frequent_states = np.array([0, 1, 2, 4])  # under the advised policy
    actions, _ = model.predict(frequent_states, deterministic=True)
    assert (actions == expected_actions[frequent_states]).all()
    assert envs.agent.rationalities.argmax() == 1


def test_env_without_trainers_is_rejected():
    with pytest.raises(ValueError, match="wrapper_class"):
        AdviceReward(make_vec_env("FrozenLake-v1"))
