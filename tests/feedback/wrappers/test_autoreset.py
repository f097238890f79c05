"""Episode boundaries under `Autoreset` and the vector autoreset modes."""

from itertools import islice
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import Autoreset

from relrat_agents.playing import play_vector_env
from relrat_gym import LearnedRewardWrapper, PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.feedback.rollouts import roll_out


def make_cartpole(episode_length):
    return gym.make("CartPole-v1", max_episode_steps=episode_length)


def wrap_in_learned_reward(env):
    return LearnedRewardWrapper(env, lambda *_: np.array([7.0]))


@pytest.mark.parametrize("episode_lengths", [(2, 2), (2, 3)])
def test_vector_wrapper_reads_true_reward_from_final_info(episode_lengths):
    factories = [
        lambda length=length: wrap_in_learned_reward(make_cartpole(length)) for length in episode_lengths
    ]
    envs = VectorPreferenceOracleWrapper(
        SyncVectorEnv(factories, autoreset_mode=AutoresetMode.SAME_STEP), oracle=lambda _: [0, 1]
    )
    envs.reset(seed=0)
    assert [envs.step([0, 1])[4]["true_reward"].tolist() for _ in range(6)] == [[1, 1]] * 6


def test_play_vector_env_reads_last_advice_and_reward_from_final_info():
    def make_env():
        return PreferenceOracleWrapper(make_cartpole(3), [1e9], 1, lambda _: [0, 1], hide_reward=True)

    infos = []
    agent = SimpleNamespace(act=lambda _: np.zeros(2, int), observe=infos.append)
    envs = SyncVectorEnv([make_env] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    assert list(islice(play_vector_env(agent, envs, seed=0), 3)) == [[], [], [3, 3]]
    assert infos[-1]["advice"].tolist() == [[1], [1]]
    assert infos[-1]["advice_action"].tolist() == [0, 0]


def test_autoreset_step_is_neither_rewarded_nor_recorded():
    env = wrap_in_learned_reward(Autoreset(make_cartpole(2)))
    env.reset(seed=0)
    env.start_recording()
    observations, rewards, *_ = zip(*(env.step(0) for _ in range(5)), strict=True)
    trajectory = env.stop_recording()
    assert rewards == (7, 7, 0, 7, 7)
    assert trajectory.rewards.tolist() == [1] * 4
    np.testing.assert_equal(trajectory.observations[2], observations[2])


def test_roll_out_skips_autoreset_steps_of_a_continuing_task():
    class ContinuingTask(gym.Wrapper):
        def step(self, action):
            observation, reward, _, _, info = self.env.step(action)
            return observation, reward, False, False, info

    assert roll_out(ContinuingTask(Autoreset(make_cartpole(2))), 7, seed=0).rewards.tolist() == [1] * 7


def test_autoreset_step_has_no_advice():
    env = PreferenceOracleWrapper(Autoreset(gym.make("PacMan5x5-v0")), feedback_likelihood=1)
    env.reset(seed=0)
    is_reset_step = False
    for action in np.random.default_rng(0).integers(4, size=300):
        *_, terminated, truncated, info = env.step(action)
        assert (info["advice"] == -1).all() == is_reset_step
        is_reset_step = terminated or truncated
    assert env.episode > 2


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_sync_vector_env_delivers_last_advice_of_episode(advised, mode):
    envs = SyncVectorEnv([lambda: advised(feedback_likelihood=1)], autoreset_mode=mode)
    next_observations, _ = envs.reset(seed=0)
    terminated = False
    while not terminated:
        observations = next_observations
        next_observations, _, (terminated,), _, info = envs.step([1])
    final_info = info.get("final_info", info)
    assert (final_info["advice"] >= 0).all()
    np.testing.assert_array_equal(final_info["advice_observation"], observations)
    assert final_info["true_reward"] == -501
