"""Every type of replay buffer returns the learned reward, and never the true one."""

import math

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from relrat_agents.rewards import LinearReward, learn_from_feedback
from relrat_agents.sb3 import AdviceReward
from relrat_gym import LearnedRewardWrapper, PreferenceOracleWrapper
from relrat_gym.exceptions import ReplayBufferResetWarning
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer

HER = {"replay_buffer_class": HerReplayBuffer}
HER_WITH_INFOS = HER | {"replay_buffer_kwargs": {"copy_info_dict": True}}


class GoalLine(gym.Env):
    """Move left or right towards a goal. True rewards are at most −100, far below any learned one."""

    def __init__(self):
        box = gym.spaces.Box(-20, 20, (1,))
        self.observation_space = gym.spaces.Dict(achieved_goal=box, desired_goal=box, observation=box)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-5, 5, 2)
        return self.get_observation(), {}

    def step(self, action):
        self.position += 2 * action - 1
        return self.get_observation(), -100 - abs(self.position - self.goal), False, False, {}

    def get_observation(self):
        position = np.float32([self.position])
        return {"achieved_goal": position, "desired_goal": np.float32([self.goal]), "observation": position}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -100 - np.abs(achieved_goal - desired_goal)[..., 0]


def make_goal_env():
    return gym.wrappers.TimeLimit(GoalLine(), 8)


def compute_features(observations, actions, next_observations, events):
    distances = [np.abs(rows[:, 0] - rows[:, 1]) for rows in (observations, next_observations)]
    return np.column_stack([*distances, np.ravel(actions)]) / 10


def compute_reward(*steps):
    return compute_features(*steps) @ [1, -2, 3]


def make_agent(envs, **kwargs):
    policy = "MultiInputPolicy" if isinstance(envs.observation_space, gym.spaces.Dict) else "MlpPolicy"
    kwargs = {"learning_starts": 20, "train_freq": 8, "policy_kwargs": {"net_arch": [4]}} | kwargs
    return DQN(policy, envs, buffer_size=100, seed=0, **kwargs)


def train_with_feedback(agent, **kwargs):
    trainers = {"ann": TrajectoryTrainer(math.inf, seed=0)}
    learn_from_feedback(agent, trainers, 160, 20, rounds=2, length=4, selection="random", **kwargs)


def assert_samples_match_reward(buffer, reward):
    batch = buffer.sample(200)
    observations, next_observations = (
        np.hstack([part.numpy() for part in rows.values()]) if isinstance(rows, dict) else rows.numpy()
        for rows in (batch.observations, batch.next_observations)
    )
    expected = reward(observations, batch.actions.numpy().ravel(), next_observations, np.zeros((200, 0)))
    assert expected.std() > 0
    np.testing.assert_allclose(batch.rewards.numpy().ravel(), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("is_flat", "kwargs"),
    [
        (False, HER),
        (False, {}),
        (
            True,
            {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
        ),
        (True, {"replay_buffer_class": NStepReplayBuffer, "replay_buffer_kwargs": {"n_steps": 3}}),
    ],
    ids=["her", "dict", "optimize_memory_usage", "n_step"],
)
def test_buffer_holds_the_latest_learned_reward(is_flat, kwargs):
    def make_env():
        env = make_goal_env()
        return LearnedRewardWrapper(gym.wrappers.FlattenObservation(env) if is_flat else env, learner)

    learner = LinearReward(
        lambda *steps: compute_features(*steps)[:, [0, 2] if is_flat else [0, 1, 2]], seed=0
    )
    agent = make_agent(DummyVecEnv([make_env] * 2), **kwargs)
    train_with_feedback(agent, pretraining=48)
    if isinstance(agent.replay_buffer, NStepReplayBuffer):
        agent.replay_buffer.n_steps = 1  # it sums the stored one-step rewards when it samples
    assert_samples_match_reward(agent.replay_buffer, learner)


def test_her_discards_rows_from_earlier_training():
    agent = make_agent(DummyVecEnv([make_goal_env]), **HER).learn(96)
    learner = LinearReward(compute_features, seed=0)
    envs = DummyVecEnv([lambda: LearnedRewardWrapper(make_goal_env(), learner)])
    agent.set_env(envs)
    with pytest.warns(ReplayBufferResetWarning):
        learn_from_feedback(agent, {"ann": TrajectoryTrainer(math.inf, seed=0)}, 40, 10, rounds=1, length=4)
    assert_samples_match_reward(agent.replay_buffer, learner)


def test_her_resumes_from_checkpoint(tmp_path):
    for _ in range(2):
        learner = LinearReward(compute_features, seed=0)
        agent = make_agent(LearnedRewardWrapper(make_goal_env(), learner), **HER)
        train_with_feedback(agent, checkpoint=tmp_path / "run.npz")
        assert_samples_match_reward(agent.replay_buffer, learner)


def test_her_uses_the_learned_reward_outside_learn_from_feedback():
    env = LearnedRewardWrapper(make_goal_env(), compute_reward)
    assert_samples_match_reward(make_agent(env, **HER_WITH_INFOS).learn(40).replay_buffer, compute_reward)
    with pytest.raises(ValueError, match="copy_info_dict"):
        make_agent(env, **HER).learn(40)


def test_her_rejects_events_and_outer_wrappers_that_change_goals():
    env = make_goal_env()
    doubled = gym.wrappers.TransformObservation(
        LearnedRewardWrapper(env, compute_reward),
        lambda observation: {key: 2 * value for key, value in observation.items()},
        env.observation_space,
    )
    with pytest.raises(ValueError, match="changes achieved_goal"):
        make_agent(doubled, **HER_WITH_INFOS).learn(40)
    env.event_names = ["goal"]
    env.last_events = [0]
    with pytest.raises(ValueError, match="events"):
        make_agent(LearnedRewardWrapper(env, compute_reward), **HER_WITH_INFOS).learn(40)


def test_her_rejects_outer_compute_reward():
    class TrueGoalReward(gym.Wrapper):
        compute_reward = GoalLine.compute_reward

    env = TrueGoalReward(LearnedRewardWrapper(make_goal_env(), LinearReward(compute_features)))
    with pytest.raises(ValueError, match=r"TrueGoalReward\.compute_reward"):
        train_with_feedback(make_agent(env, **HER))


def test_advice_wrappers_do_not_leak_the_true_reward():
    def make_env():
        return PreferenceOracleWrapper(make_goal_env(), oracle=lambda _: [0, 1], hide_reward=True)

    assert not make_agent(make_env(), **HER).learn(40).replay_buffer.sample(50).rewards.any()
    with pytest.raises(ValueError, match="HerReplayBuffer"):
        make_agent(AdviceReward(DummyVecEnv([make_env])), **HER).learn(40)
    with pytest.raises(ValueError, match="put it outside"):
        AdviceReward(VecNormalize(DummyVecEnv([make_env])))
