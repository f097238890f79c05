"""`VectorPreferenceOracleWrapper`, and an agent that learns from it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from scipy.special import softmax

from relrat_agents import ActionAdviceAgent
from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.feedback.trainers import Late, Perfect

PACMAN = "relrat_gym:PacMan5x5-v0"


def make_envs(num_envs, vectorization_mode=None, autoreset_mode=AutoresetMode.NEXT_STEP, **kwargs):
    """Return a vector of PacMan environments: native by default, and only "sync" takes `autoreset_mode`."""
    vector_kwargs = {"autoreset_mode": autoreset_mode} if vectorization_mode == "sync" else None
    return gym.make_vec(PACMAN, num_envs, vectorization_mode, vector_kwargs, **kwargs)


@pytest.fixture(scope="module")
def exact_oracle():
    return PreferenceOracleWrapper(gym.make(PACMAN), oracle="exact").oracle


@pytest.mark.parametrize(
    ("vectorization_mode", "autoreset_mode"),
    [
        (None, AutoresetMode.NEXT_STEP),
        ("async", AutoresetMode.NEXT_STEP),
        *(("sync", mode) for mode in AutoresetMode),
    ],
)
@pytest.mark.parametrize("kwargs", [{"rationalities": [1e9]}, {"trainers": [Perfect()]}])
def test_advice_refers_to_each_sub_env_transition(exact_oracle, vectorization_mode, autoreset_mode, kwargs):
    base_envs = make_envs(3, vectorization_mode, autoreset_mode, max_episode_steps=9)
    envs = VectorPreferenceOracleWrapper(base_envs, feedback_likelihood=1, oracle="exact", **kwargs)
    observations, _ = envs.reset(seed=0)
    is_reset_step = np.zeros(3, bool)
    episode_count = 0
    for actions in np.random.default_rng(0).integers(4, size=(60, 3)):
        next_observations, rewards, terminated, truncated, info = envs.step(actions)
        advice = info["advice"][:, 0]
        np.testing.assert_array_equal(advice == -1, is_reset_step)
        np.testing.assert_array_equal(info["advice_action"], np.where(is_reset_step, -1, actions))
        np.testing.assert_array_equal(info["advice_observation"], observations)
        np.testing.assert_array_equal(info["true_reward"], rewards)
        for env_index in np.flatnonzero(~is_reset_step):
            utilities = exact_oracle(observations[env_index])
            assert utilities[advice[env_index]] == pytest.approx(utilities.max())

        has_ended = terminated | truncated
        episode_count += has_ended.sum()
        if autoreset_mode == AutoresetMode.DISABLED and has_ended.any():
            next_observations, _ = envs.reset(options={"reset_mask": has_ended})
        observations = next_observations.copy()
        is_reset_step = has_ended & (autoreset_mode == AutoresetMode.NEXT_STEP)
    envs.close()
    assert episode_count > 10


@pytest.mark.parametrize("oracle_type", ["table", "function"])
def test_advice_frequencies_match_boltzmann_distribution(oracle_type):
    num_envs = 20_000
    utilities = np.array([0.0, 1.0, -1.0, 0.5])
    envs = VectorPreferenceOracleWrapper(
        make_envs(num_envs),
        rationalities=[2, -1, 1],
        feedback_likelihood=[0.3, 1, 0.5],
        suggestions=[True, True, False],
        oracle=np.tile(utilities, (1484, 1)) if oracle_type == "table" else lambda _: utilities,
    )
    envs.reset(seed=0)
    *_, info = envs.step(np.ones(num_envs, int))
    frequencies = np.array([np.bincount(advice + 2, minlength=6) for advice in info["advice"].T]) / num_envs
    approval_probability = 0.5 * softmax(utilities)[1]
    expected = [  # the probabilities of a veto, of no advice and of each action
        [0, 0.7, *0.3 * softmax(2 * utilities)],
        [0, 0, *softmax(-utilities)],
        [0.5 - approval_probability, 0.5, 0, approval_probability, 0, 0],
    ]
    assert frequencies == pytest.approx(np.array(expected), abs=0.012)


def test_episodes_are_counted_per_sub_env():
    base_envs = make_envs(3, max_episode_steps=9)
    envs = VectorPreferenceOracleWrapper(base_envs, feedback_likelihood=1, trainers=[Late(1, episode=1)])
    envs.reset(seed=0)
    has_advice = [envs.step(np.zeros(3, int))[4]["advice"][0, 0] >= 0 for _ in range(12)]
    assert has_advice.index(True) == 10


def test_observing_batch_equals_observing_its_rows():
    envs = VectorPreferenceOracleWrapper(make_envs(4))
    batch_agent = ActionAdviceAgent(envs)
    row_agent = ActionAdviceAgent(gym.make(PACMAN), trainers="abc")
    envs.reset(seed=0)
    for _ in range(7):
        *_, info = envs.step(np.array([0, 1, 2, 1]))
        batch_agent.observe(info)
        for env_index in range(4):
            row_agent.observe({key: values[env_index] for key, values in info.items()})
    observations = row_agent.features.observations
    assert batch_agent.n_answers == row_agent.n_answers > 5
    assert batch_agent.utilities(observations) == pytest.approx(row_agent.utilities(observations))


@pytest.mark.parametrize(
    ("vectorization_mode", "autoreset_mode", "agent_kwargs"),
    [
        (None, AutoresetMode.NEXT_STEP, {}),
        ("sync", AutoresetMode.SAME_STEP, {"drift": True}),
        ("sync", AutoresetMode.DISABLED, {"utility": "factored"}),
    ],
)
def test_agent_learns_policy_and_rationalities(vectorization_mode, autoreset_mode, agent_kwargs):
    envs = VectorPreferenceOracleWrapper(make_envs(32, vectorization_mode, autoreset_mode))
    agent = ActionAdviceAgent(envs, seed=0, **agent_kwargs).learn(1500)
    assert len(agent.returns) == 1500
    assert np.mean(agent.returns[-200:]) > 400
    assert agent.rationalities.argmax() == 1


def test_default_oracle_rejects_vector_action_wrapper():
    envs = gym.wrappers.vector.TransformAction(make_envs(2), lambda actions: (actions + 1) % 4)
    with pytest.raises(ValueError, match="needs the unwrapped environment's spaces"):
        VectorPreferenceOracleWrapper(envs)


def test_single_env_wrapper_rejects_vector_env():
    with pytest.raises(ValueError, match="VectorPreferenceOracleWrapper"):
        PreferenceOracleWrapper(make_envs(2))
    with pytest.raises(ValueError, match="VectorPreferenceOracleWrapper"):
        PreferenceOracleWrapper(gym.vector.VectorWrapper(make_envs(2)))
