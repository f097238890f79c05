"""`PreferenceOracleWrapper`, alone and inside vector environments."""

import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import softmax
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

from relrat_gym import PreferenceOracleWrapper
from relrat_gym.feedback.trainers import Perfect
from tests.feedback.helpers import collect_advice, run_random_policy


def test_advice_frequencies_match_boltzmann_distribution(advised):
    utilities = np.array([0, 1, 0.5, -1])
    rationalities = [2, 0, -1, 1e6]
    likelihoods = [0.5, 1, 0.2, 0.9]
    env = advised(oracle=lambda _: utilities, rationalities=rationalities, feedback_likelihood=likelihoods)
    advice_by_trainer = collect_advice(env, step_count=20_000).T
    for advice, rationality, likelihood in zip(advice_by_trainer, rationalities, likelihoods, strict=True):
        expected = [1 - likelihood, *likelihood * softmax(rationality * utilities)]
        assert np.bincount(advice + 1, minlength=5) / len(advice) == pytest.approx(expected, abs=0.012)


def test_advice_refers_to_observation_before_step(advised):
    q_table = np.eye(4)[np.arange(16) % 4]
    env = advised("FrozenLake-v1", oracle=q_table, rationalities=[100], feedback_likelihood=1)
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for _ in range(2):
            next_observation, *_, info = env.step(2)
            assert info["advice_observation"] == observation
            assert info["advice_action"] == 2
            assert info["advice"].tolist() == [observation % 4]
            observation = next_observation


def test_trainers_do_not_change_env_random_stream(advised):
    unwrapped_results = run_random_policy(gym.make("PacMan5x5-v0"))
    wrapped_results = run_random_policy(advised(rationalities=[1] * 9))
    np.testing.assert_equal([result._replace(info={}) for result in wrapped_results], unwrapped_results)


def test_seed_spec_and_pickle_reproduce_advice(advised):
    env = advised(rationalities=[3, -1], feedback_likelihood=0.5)
    for env_copy in (env, gym.make(env.spec), pickle.loads(pickle.dumps(env))):
        np.testing.assert_array_equal(collect_advice(env), collect_advice(env_copy))
    assert (collect_advice(env) != collect_advice(env, seed=1)).any()


def test_spec_with_numpy_arguments_serializes_to_json(advised):
    spec = advised(rationalities=np.array([1.0, 2]), feedback_likelihood=np.float32(0.5)).spec
    assert json.loads(spec.to_json())["additional_wrappers"][0]["kwargs"]["rationalities"] == [1, 2]


def test_hide_reward_returns_zero_and_keeps_true_reward_in_info(advised):
    results = run_random_policy(advised(hide_reward=True))
    expected_rewards = [result.reward for result in run_random_policy(advised())]
    assert {result.reward for result in results} == {0}
    assert [result.info["true_reward"] for result in results] == expected_rewards


@pytest.mark.parametrize("kwargs", [{}, {"trainers": [1, Perfect(), 0]}])
def test_request_advice_applies_to_next_step_only(advised, kwargs):
    env = advised(feedback_likelihood=0, **kwargs)
    env.reset(seed=0)
    env.request_advice(2)
    env.request_advice([0])
    assert (env.step(0)[4]["advice"] >= 0).tolist() == [True, False, True]
    assert env.step(0)[4]["advice"].max() == -1
    for invalid_indices in (3, -1, [0.5]):
        with pytest.raises(ValueError, match="from 0 to 2"):
            env.request_advice(invalid_indices)


def test_request_advice_is_callable_through_sync_vector_env():
    wrappers = [lambda env: PreferenceOracleWrapper(env, [1, 1], feedback_likelihood=0)]
    envs = gym.make_vec("PacMan5x5-v0", 2, "sync", wrappers=wrappers)
    envs.reset(seed=0)
    envs.call("request_advice", 1)
    assert (envs.step([0, 0])[4]["advice"] >= 0).tolist() == [[False, True]] * 2


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("vectorization_mode", ["sync", "async"])
def test_vector_env_info_row_matches_single_env(advised, vectorization_mode):
    envs = gym.make_vec("PacMan5x5-v0", 2, vectorization_mode, wrappers=[PreferenceOracleWrapper])
    envs.reset(seed=0)
    single_env = advised()
    single_env.reset(seed=1)  # the seed of sub-environment 1
    terminated = False
    for _ in range(100):
        *_, vector_info = envs.step([0, 1])
        if terminated:
            _, expected_info = single_env.reset()
            terminated = False
        else:
            _, _, terminated, _, expected_info = single_env.step(1)
        np.testing.assert_equal({key: vector_info[key][1] for key in expected_info}, expected_info)
    envs.close()


def test_sb3_vec_env_reports_advice_across_episode_ends(advised):
    check_env(advised())
    envs = make_vec_env(lambda: advised(feedback_likelihood=1), 2, seed=0)
    observations = envs.reset()
    episode_count = 0
    for _ in range(60):
        next_observations, _, dones, infos = envs.step(np.array([1, 2]))
        np.testing.assert_array_equal([info["advice_observation"] for info in infos], observations)
        assert min(infos[0]["advice"]) >= 0
        observations = next_observations
        episode_count += dones.sum()
    assert episode_count > 0


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"rationalities": []}, "one or more"),
        ({"rationalities": [1, np.nan]}, "finite"),
        ({"rationalities": "high"}, "numbers"),
        ({"feedback_likelihood": 1.2}, "1.2"),
        ({"feedback_likelihood": [0.1, 0.2]}, "1 or 3 values"),
        ({"oracle": "best"}, "'best' is not"),
        ({"oracle": np.zeros((7, 4))}, r"\(7, 4\).*\(10000, 4\)"),
        ({"oracle": lambda _: [1, 2]}, "4 finite values"),
        ({"oracle": "dqn", "discount": 0.5}, "discount"),
        ({"env_id": "PacMan9x6-v0", "oracle": "dqn"}, "PacMan5x5-v0 only"),
        ({"env_id": "CartPole-v1"}, "no exact model"),
        ({"env_id": "Pendulum-v1"}, "for continuous actions, pass oracle="),
    ],
)
def test_invalid_argument_raises_value_error(advised, kwargs, message):
    with pytest.raises(ValueError, match=message):
        collect_advice(advised(**kwargs))
