"""`ModelBasedAgent`, with its tabular and shooting planners."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from relrat_agents.planning import ModelBasedAgent


def compute_pendulum_rewards(observations, actions, _):
    cosine, sine, angular_velocity = observations.T
    return -(np.arctan2(sine, cosine) ** 2 + 0.1 * angular_velocity**2 + 0.001 * actions[:, 0] ** 2)


@pytest.mark.parametrize("reward", [compute_pendulum_rewards, None], ids=["given reward", "learned reward"])
def test_version_1_5_solves_pendulum(reward):
    agent = ModelBasedAgent(gym.make("Pendulum-v1"), reward=reward, seed=0).learn(5)
    assert np.mean(agent.returns[-3:]) > -300


def test_version_0_5_collects_with_the_base_policy_and_acts_open_loop():
    observations = []

    def apply_constant_torque(observation):
        observations.append(observation)
        return [1.0]

    agent = ModelBasedAgent(gym.make("Pendulum-v1"), 0.5, base_policy=apply_constant_torque, seed=0)
    assert agent.learn(2).steps == len(observations) == 400

    def predict_second_action(second_observation):
        agent.planner.rng = np.random.default_rng(0)
        agent.predict(observations[0], episode_start=True)
        action, _ = agent.predict(second_observation)
        return action

    assert predict_second_action(observations[1]) == predict_second_action(observations[300])


@pytest.mark.parametrize(("version", "episodes"), [(0.5, 100), (1.5, 15)])
def test_tabular_planner_finds_the_shortest_path(version, episodes):
    def make_env():
        return gym.make("FrozenLake-v1", desc=["SFF", "FHF", "FFG"], is_slippery=False)

    agent = ModelBasedAgent(make_env(), version, seed=0).learn(episodes)
    returns, episode_lengths = evaluate_policy(agent, Monitor(make_env()), 3, return_episode_rewards=True)
    assert returns == [1] * 3
    assert episode_lengths == [4] * 3


def test_shooting_planner_supports_discrete_actions():
    def compute_rewards(observations, actions, next_observations):
        position, _, angle, _ = next_observations.T
        return 1 - 20 * angle**2 - 0.1 * position**2

    env = gym.make("CartPole-v1", max_episode_steps=100)
    agent = ModelBasedAgent(env, reward=compute_rewards, base_episodes=5, seed=0).learn(10)
    assert np.mean(agent.returns[-3:]) > 80


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda env: ModelBasedAgent(env, 1), "0.5 or 1.5"),
        (lambda env: ModelBasedAgent(env).predict(np.zeros(3)), "before learn"),
        (lambda env: ModelBasedAgent(env, reward=lambda *_: np.nan).learn(2), "finite number"),
    ],
)
def test_invalid_argument_raises_value_error(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call(gym.make("Pendulum-v1"))
