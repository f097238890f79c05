"""The advice and learned-reward wrappers, combined with each other and with other wrappers."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import MaxAndSkipObservation, StickyAction, TransformAction, TransformObservation
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from relrat_agents import ActionAdviceAgent
from relrat_agents.baselines import MajorityVote
from relrat_agents.playing import play_episode
from relrat_gym import LearnedRewardWrapper, PreferenceOracleWrapper
from relrat_gym.feedback.rollouts import roll_out


def rotate_actions(env):
    return TransformAction(env, lambda action: (action + 1) % 4, env.action_space)


def permute_observations(env):
    return TransformObservation(env, lambda observation: observation[[1, 0, 2, 3, 4]], env.observation_space)


def wrap_in_advice(env):
    return PreferenceOracleWrapper(env, oracle=lambda _: [0, 1], hide_reward=True)


def wrap_in_learned_reward(env):
    return LearnedRewardWrapper(env, lambda *_: np.array([7.0]))


@pytest.mark.parametrize("wrap_env", [rotate_actions, permute_observations])
def test_default_oracle_rejects_inner_remapping_wrapper(wrap_env):
    env = wrap_env(gym.make("PacMan5x5-v0"))
    with pytest.raises(ValueError, match=f"{type(env).__name__} changes"):
        PreferenceOracleWrapper(env)


def test_agents_reject_outer_action_wrapper(advised):
    with pytest.raises(ValueError, match="TransformAction changes the actions"):
        ActionAdviceAgent(rotate_actions(advised()))
    with pytest.raises(ValueError, match="TransformAction changes the actions"):
        play_episode(MajorityVote(gym.make("PacMan5x5-v0")), rotate_actions(advised()))


def test_agent_learns_through_inner_action_wrapper_with_matching_oracle(advised):
    oracle = advised().oracle
    env = PreferenceOracleWrapper(
        rotate_actions(gym.make("PacMan5x5-v0")),
        rationalities=[10],
        feedback_likelihood=1,
        oracle=lambda observation: np.roll(oracle(observation), -1),
    )
    assert np.mean(ActionAdviceAgent(env, seed=0).learn(300).returns[-50:]) > 400


def test_agent_detects_action_remapping_by_generic_wrapper(advised):
    class RotateActions(gym.Wrapper):
        def step(self, action):
            return self.env.step((action + 1) % 4)

    with pytest.raises(ValueError, match="is repeatedly received as"):
        ActionAdviceAgent(RotateActions(advised()), seed=0).learn(50)


def test_agent_accepts_outer_sticky_action_wrapper(advised):
    env = StickyAction(advised(), 0.25)
    assert len(ActionAdviceAgent(env, seed=0).learn(200).returns) == 200


@pytest.mark.parametrize("frame_skip", [1, 3])
@pytest.mark.parametrize(
    ("wrap_inner", "wrap_outer"),
    [(wrap_in_advice, wrap_in_learned_reward), (wrap_in_learned_reward, wrap_in_advice)],
)
def test_true_reward_propagates_through_nested_wrappers(wrap_inner, wrap_outer, frame_skip):
    env = wrap_inner(gym.make("CartPole-v1"))
    if frame_skip > 1:
        env = MaxAndSkipObservation(env, frame_skip)
    env = wrap_outer(env)
    env.reset(seed=0)
    assert [env.step(action)[4]["true_reward"] for action in (0, 1)] == [frame_skip] * 2


def test_true_reward_is_read_from_info_of_custom_wrapper():
    class HideReward(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, truncated, _ = self.env.step(action)
            return observation, 0.0, terminated, truncated, {"true_reward": reward}

    env = HideReward(gym.make("CartPole-v1", max_episode_steps=5))
    agent = SimpleNamespace(act=lambda _: 0, observe=lambda _: None)
    assert play_episode(agent, env, seed=0) == 5
    assert roll_out(env, 3, seed=0).rewards.tolist() == [1, 1, 1]


def test_sb3_evaluates_agent_trained_on_tuple_observations(advised):
    def compute_stick_and_hit_utilities(observation):
        player_sum, *_ = observation
        return [player_sum >= 17, player_sum < 17]

    env = advised("Blackjack-v1", rationalities=[9], oracle=compute_stick_and_hit_utilities)
    agent = ActionAdviceAgent(env, seed=0).learn(3000)
    env.reset(seed=0)
    mean_return, _ = evaluate_policy(agent, Monitor(env), 300)
    assert mean_return > -0.3
