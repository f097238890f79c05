"""Stable-Baselines3 and sb3-contrib models as oracles, with and without VecNormalize."""

import multiprocessing
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.cli._experiment import make_experiment
from relrat_gym.feedback.oracles.expert import Expert
from relrat_gym.feedback.rollouts import roll_out
from relrat_gym.feedback.trainers import OtherGoal
from tests.feedback.helpers import run_random_policy

CARTPOLE = "CartPole-v1"
PENDULUM = "Pendulum-v1"
EPISODE_LENGTH = 6
HIGH_RATIONALITY = 1e14  # the advice is the expert's action


def make_env(env_id):
    return gym.make(env_id, max_episode_steps=EPISODE_LENGTH)


def make_recurrent_model(env_id):
    """Return a model with large LSTM weights, so that its actions depend on its state."""
    model = RecurrentPPO("MlpLstmPolicy", env_id, seed=0, policy_kwargs={"lstm_hidden_size": 16})
    for weights in model.policy.lstm_actor.parameters():
        torch.nn.init.normal_(weights, std=2)
    return model


@pytest.mark.parametrize(
    ("algorithm", "env_id", "kwargs"),
    [
        (PPO, CARTPOLE, {}),
        (DQN, CARTPOLE, {"buffer_size": 10}),
        (A2C, PENDULUM, {"use_sde": True}),
        (SAC, PENDULUM, {"buffer_size": 10}),
        (TD3, PENDULUM, {"buffer_size": 10}),
        (ARS, CARTPOLE, {"zero_policy": False}),
        (ARS, PENDULUM, {"zero_policy": False}),
        (TRPO, CARTPOLE, {}),
        (MaskablePPO, CARTPOLE, {}),
        (QRDQN, CARTPOLE, {"buffer_size": 10}),
        (TQC, PENDULUM, {"buffer_size": 10}),
        (CrossQ, PENDULUM, {"buffer_size": 10, "policy_kwargs": {"net_arch": [16]}}),
    ],
)
def test_oracle_from_model_or_zip_matches_predict(algorithm, env_id, kwargs, tmp_path):
    model = algorithm("MlpPolicy", env_id, seed=0, **kwargs)
    model.save(tmp_path / "expert.zip")
    env = gym.make(env_id)
    observations = np.random.default_rng(0).normal(0, 2, (20, *env.observation_space.shape)).astype("f")
    expected = model.predict(observations, deterministic=True)[0]
    torch_rng_state = torch.get_rng_state()
    for source in model, tmp_path / "expert.zip":
        values = PreferenceOracleWrapper(env, oracle=source).oracle.evaluate_batch(observations)
        assert (values.argmax(axis=1) if env_id == CARTPOLE else values) == pytest.approx(expected)
    assert torch.equal(torch.get_rng_state(), torch_rng_state)


def test_dqn_oracle_advises_greedy_action(advised):
    model = DQN("MlpPolicy", CARTPOLE, seed=0, buffer_size=10)
    env = advised(CARTPOLE, oracle=model, rationalities=[1e9], feedback_likelihood=1)
    for result in run_random_policy(env, 40):
        expected_action, _ = model.predict(result.info["advice_observation"], deterministic=True)
        assert result.info["advice"][0] == expected_action


def test_wrapper_rejects_model_with_other_action_space(advised):
    with pytest.raises(ValueError, match="the model's action space is"):
        advised("PacMan5x5-v0", oracle=DQN("MlpPolicy", CARTPOLE, buffer_size=10))


def test_dqn_oracle_normalizes_observations_and_disables_dropout():
    envs = VecNormalize(make_vec_env(CARTPOLE, seed=0))
    model = DQN("MlpPolicy", envs, policy_kwargs={"activation_fn": torch.nn.Dropout}, seed=0).learn(300)
    model.policy.set_training_mode(True)
    oracle = PreferenceOracleWrapper(gym.make(CARTPOLE), oracle=model).oracle
    observations = np.random.default_rng(0).normal(0, 0.1, (200, 4)).astype(np.float32)
    greedy_actions = [oracle(observation).argmax() for observation in observations]
    expected_actions, _ = model.predict(envs.normalize_obs(observations), deterministic=True)
    assert greedy_actions == expected_actions.tolist()
    assert len(set(greedy_actions)) == 2


@pytest.mark.parametrize("env_id", [CARTPOLE, PENDULUM])
@pytest.mark.parametrize("setting", ["rationalities", "trainers"])
def test_recurrent_expert_keeps_state_through_steps_without_advice(env_id, setting, tmp_path):
    model = make_recurrent_model(env_id)
    model.save(tmp_path / "expert.zip")
    env = PreferenceOracleWrapper(
        gym.wrappers.Autoreset(make_env(env_id)),
        feedback_likelihood=0,
        oracle=tmp_path / "expert.zip",
        **{setting: [HIGH_RATIONALITY]},
    )
    env.action_space.seed(0)
    observation, _ = env.reset(seed=0)
    stateless_error_count = 0
    for episode in range(8):
        state = None
        for step in range(EPISODE_LENGTH):
            expected, state = model.predict(observation, state, deterministic=True)
            stateless = model.predict(observation, deterministic=True)[0]
            env.feedback_likelihood = step % 2
            observation, *_, info = env.step(env.action_space.sample())
            if step % 2:
                assert info["advice"][0] == pytest.approx(expected, abs=1e-5)
                stateless_error_count += not np.allclose(stateless, expected, atol=1e-4)
        observation = (env.reset() if episode % 2 else env.step(env.action_space.sample()))[0]
    assert stateless_error_count > 0


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize(("env_id", "setting"), [(CARTPOLE, "rationalities"), (PENDULUM, "trainers")])
def test_recurrent_expert_keeps_one_state_per_vector_env(env_id, setting, mode):
    model = make_recurrent_model(env_id)
    factories = [lambda length=length: gym.make(env_id, max_episode_steps=length) for length in (3, 5)]
    envs = VectorPreferenceOracleWrapper(
        SyncVectorEnv(factories, autoreset_mode=mode),
        feedback_likelihood=0.5,
        oracle=model,
        **{setting: [HIGH_RATIONALITY]},
    )
    envs.action_space.seed(0)
    observations, _ = envs.reset(seed=0)
    state = None
    episode_starts = np.ones(2, bool)
    ended = np.zeros(2, bool)
    advice_count = 0
    for _ in range(40):
        expected, state = model.predict(observations, state, episode_starts, deterministic=True)
        observations, _, terminated, truncated, info = envs.step(envs.action_space.sample())
        advice = info["advice"][:, 0]
        has_advice = advice >= 0 if env_id == CARTPOLE else np.isfinite(advice[:, 0])
        np.testing.assert_allclose(advice[has_advice], expected[has_advice], atol=1e-5)
        advice_count += has_advice.sum()
        episode_starts = ended if mode == AutoresetMode.NEXT_STEP else terminated | truncated
        ended = terminated | truncated
        if mode == AutoresetMode.DISABLED and ended.any():
            observations, _ = envs.reset(options={"reset_mask": ended})
    assert advice_count > 15


def test_roll_out_keeps_recurrent_state_within_each_episode():
    model = make_recurrent_model(PENDULUM)
    model.policy.log_std.data[:] = -30
    trajectory = roll_out(make_env(PENDULUM), 2 * EPISODE_LENGTH, model, seed=0)
    state = None
    for step, observation in enumerate(trajectory.observations):
        expected, state = model.predict(observation, state if step % EPISODE_LENGTH else None)
        assert trajectory.actions[step] == pytest.approx(expected, abs=1e-6)


def test_other_goal_rejects_recurrent_oracle():
    trainer = OtherGoal(1, oracle=make_recurrent_model(CARTPOLE))
    env = PreferenceOracleWrapper(gym.make(CARTPOLE), trainers=[trainer], feedback_likelihood=1)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="recurrent"):
        env.step(0)


def test_maskable_expert_advises_only_valid_actions():
    def make_masked_env():
        return ActionMasker(gym.make("FrozenLake-v1"), lambda env: np.arange(4) == env.unwrapped.s % 4)

    model = MaskablePPO("MlpPolicy", make_masked_env(), seed=0)
    for env in (
        PreferenceOracleWrapper(make_masked_env(), [1], 1, model),
        VectorPreferenceOracleWrapper(
            SyncVectorEnv([make_masked_env] * 3, autoreset_mode=AutoresetMode.SAME_STEP), [1], 1, model
        ),
    ):
        env.action_space.seed(0)
        env.reset(seed=0)
        for _ in range(20):
            info = env.step(env.action_space.sample())[4]
            np.testing.assert_equal(info["advice"][..., 0], info["advice_observation"] % 4)


def test_on_policy_zip_requires_its_vec_normalize_statistics(tmp_path):
    envs = VecNormalize(make_vec_env(CARTPOLE, seed=0))
    model = A2C("MlpPolicy", envs, seed=0).learn(50)
    model_path = tmp_path / "expert.zip"
    statistics_path = tmp_path / "statistics.pkl"
    model.save(model_path)
    envs.save(statistics_path)
    env = gym.make(CARTPOLE)
    with pytest.raises(ValueError, match="VecNormalize"):
        PreferenceOracleWrapper(env, oracle=model_path)
    observation = np.ones(4, np.float32)
    expected = PreferenceOracleWrapper(env, oracle=model).oracle(observation)
    loaded_oracle = PreferenceOracleWrapper(env, oracle=(model_path, statistics_path)).oracle
    assert loaded_oracle(observation) == pytest.approx(expected)


@pytest.mark.parametrize(("algorithm", "env_id"), [(DQN, CARTPOLE), (SAC, PENDULUM)])
def test_off_policy_zip_requires_normalization_to_be_stated(algorithm, env_id, tmp_path):
    envs = VecNormalize(make_vec_env(env_id, seed=0))
    model = algorithm("MlpPolicy", envs, buffer_size=50, seed=0).learn(20)
    model_path = str(tmp_path / "expert.zip")
    statistics_path = str(tmp_path / "statistics.pkl")
    model.save(model_path)
    envs.save(statistics_path)
    for source in model_path, algorithm.load(model_path):
        with pytest.raises(ValueError, match="--vec-normalize"):
            PreferenceOracleWrapper(gym.make(env_id), oracle=source)
    observation = envs.get_original_obs()[0]
    expected = PreferenceOracleWrapper(gym.make(env_id), oracle=model).oracle(observation)
    normalized, unnormalized = (
        make_experiment(env_id, None, oracle=model_path, vec_normalize=option).make_env().oracle
        for option in (statistics_path, "none")
    )
    assert normalized(observation) == pytest.approx(expected)
    assert unnormalized(envs.normalize_obs(observation)) == pytest.approx(expected)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", CARTPOLE])
def test_zip_is_accepted_where_it_rules_out_normalized_observations(env_id, tmp_path):
    envs = make_vec_env(env_id, seed=0)
    if env_id == CARTPOLE:
        envs = VecNormalize(envs, norm_obs=False)
    model = DQN("MlpPolicy", envs, buffer_size=50, seed=0).learn(20)
    model.save(tmp_path / "expert.zip")
    env = PreferenceOracleWrapper(gym.make(env_id), oracle=tmp_path / "expert.zip")
    observation, _ = env.reset(seed=0)
    assert env.oracle(observation).argmax() == model.predict(observation, deterministic=True)[0]


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_expert_loads_and_runs_in_forked_child(tmp_path, request):
    path = tmp_path / "expert.zip"
    DQN("MlpPolicy", CARTPOLE, buffer_size=10, policy_kwargs={"net_arch": [256, 256]}).save(path)
    observations = np.zeros((1000, 4), np.float32)
    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(2)
    torch.ones(10**6).tanh()  # starts the OpenMP pool
    child = multiprocessing.get_context("fork").Process(target=lambda: Expert(path)(observations))
    child.start()
    request.addfinalizer(child.kill)
    child.join(timeout=60)
    assert child.exitcode == 0
