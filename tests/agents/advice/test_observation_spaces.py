"""Learning from images and `Dict` observations."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents import ActionAdviceAgent
from relrat_agents.rewards import NetworkReward, StepFeatures, ask
from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer


class DotImageEnv(gym.Env):
    """The rewarded action is the half of the image that has a dot, or the other half if "flip" is 1."""

    observation_space = gym.spaces.Dict(
        {"image": gym.spaces.Box(0, 255, (20, 20, 3), np.uint8), "flip": gym.spaces.Discrete(2)}
    )
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        row, column = self.np_random.integers(10, size=2)
        image = np.zeros((20, 20, 3), np.uint8)
        image[2 * row : 2 * row + 2, 2 * column : 2 * column + 2] = 255
        self.observation = {"image": image, "flip": int(self.np_random.integers(2))}
        return self.observation, {}

    def step(self, action):
        reward = compute_action_rewards(self.observation)[action]
        observation, _ = self.reset()
        return observation, reward, False, False, {}


def compute_action_rewards(observation):
    is_dot_on_right = observation["image"][:, 10:].any()
    return np.eye(2)[int(is_dot_on_right) ^ int(observation["flip"])]


def make_dot_env():
    return gym.wrappers.TimeLimit(DotImageEnv(), 50)


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_agent_learns_from_images_in_a_dict(is_vectorized, tmp_path):
    if is_vectorized:
        envs = gym.vector.SyncVectorEnv([make_dot_env] * 4)
        env = VectorPreferenceOracleWrapper(envs, oracle=compute_action_rewards)
    else:
        env = PreferenceOracleWrapper(make_dot_env(), oracle=compute_action_rewards)
    agent = ActionAdviceAgent(env, seed=0).learn(48)
    assert np.mean(agent.returns[-4:]) > 45
    assert agent.rationalities.argmax() == 1
    agent.save(tmp_path / "agent.npz")
    loaded_agent = ActionAdviceAgent.load(tmp_path / "agent.npz", env)
    observation, _ = env.reset(seed=1)
    assert loaded_agent.utilities(observation) == pytest.approx(agent.utilities(observation))


def test_network_reward_learns_from_images_in_a_dict():
    def collect_steps(seed):
        env = gym.wrappers.TransformReward(DotImageEnv(), float)
        return roll_out(env, 800, lambda observation: observation["flip"], seed=seed)

    queries = random_queries(collect_steps(0), 600, 1, seed=0)
    answers = ask(queries, {"ann": TrajectoryTrainer(np.inf, seed=0)})
    learner = NetworkReward(StepFeatures(DotImageEnv()), seed=0).fit(answers)
    test_steps = collect_steps(1)
    assert np.corrcoef(learner.rewards(test_steps), test_steps.rewards)[0, 1] > 0.8


def test_agent_accepts_minigrid_observations_with_missions():
    base_env = gym.make("minigrid:MiniGrid-Fetch-5x5-N2-v0")
    env = PreferenceOracleWrapper(base_env, oracle=lambda _: np.eye(7)[2] * 3)
    observation, _ = env.reset(seed=0)
    flattener = ObservationFlattener(env.observation_space)
    row = flattener.flatten(observation)
    assert flattener.dtype == np.uint8
    assert (flattener.unflatten(row)["image"] == observation["image"]).all()
    assert (row != flattener.flatten(observation | {"mission": "get a thing"})).any()
    assert ActionAdviceAgent(env, seed=0).learn(3).act(observation) == 2
