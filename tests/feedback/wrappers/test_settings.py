"""Assigning the settings of both advice wrappers."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym import PreferenceOracleWrapper, VectorPreferenceOracleWrapper
from relrat_gym.feedback.trainers import Perfect


@pytest.fixture(params=["single", "vector"])
def make_env(request):
    def make_wrapped_env(**settings):
        settings = {"oracle": "exact"} | settings
        if request.param == "single":
            return PreferenceOracleWrapper(gym.wrappers.Autoreset(gym.make("FrozenLake-v1")), **settings)
        return VectorPreferenceOracleWrapper(gym.make_vec("FrozenLake-v1", 2), **settings)

    return make_wrapped_env


def collect_advice(env, step_count, seed=None):
    """Return the advice on `step_count` random actions. Without a `seed`, `env` is not reset first."""
    if seed is not None:
        env.reset(seed=seed)
        env.action_space.seed(seed)
    return np.array([env.step(env.action_space.sample())[4]["advice"] for _ in range(step_count)])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("feedback_likelihood", 0),
        ("feedback_likelihood", [1, 0, 0.5]),
        ("rationalities", [-100, 0, 100]),
        ("trainers", [Perfect(), -100, 100]),
        ("suggestions", False),
        ("oracle", np.tile([0, 9, 0, 0], (16, 1))),
        ("utility_scale", 100),
        ("discount", 0.1),
    ],
)
def test_assignment_equals_construction_from_the_next_step(make_env, name, value):
    env = make_env()
    reference_env = make_env(**{name: value})
    default_advice = collect_advice(make_env(), 300, seed=0)[5:]
    collect_advice(env, 5, seed=0)
    collect_advice(reference_env, 5, seed=0)
    setattr(env, name, value)
    reference_env._behavior_rng.bit_generator.state = env._behavior_rng.bit_generator.state
    advice = collect_advice(env, 295)
    np.testing.assert_equal(advice, collect_advice(reference_env, 295))
    assert (advice != default_advice).any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("feedback_likelihood", 2),
        ("feedback_likelihood", [0.1, 0.2]),
        ("rationalities", [1, 2]),
        ("rationalities", [1, 2, np.nan]),
        ("trainers", [1]),
        ("trainers", None),
        ("suggestions", "no"),
        ("hide_reward", "no"),
        ("oracle", "best"),
        ("utility_scale", 0),
        ("utility_scale", "10"),
        ("discount", 2),
        ("discount", "0.5"),
    ],
)
def test_invalid_assignment_raises_and_changes_nothing(make_env, name, value):
    env = make_env()
    with pytest.raises(ValueError, match=name):
        setattr(env, name, value)
    np.testing.assert_equal(collect_advice(env, 50, seed=0), collect_advice(make_env(), 50, seed=0))


def test_rationalities_replace_trainers(make_env):
    env = make_env(trainers=[Perfect()])
    env.rationalities = [-100]
    expected = collect_advice(make_env(rationalities=[-100]), 50, seed=0)
    np.testing.assert_equal(collect_advice(env, 50, seed=0), expected)


def test_trainer_count_and_array_items_are_read_only(make_env):
    env = make_env()
    with pytest.raises(AttributeError):
        env.n_trainers = 2
    for array in env.feedback_likelihood, env.rationalities, env.suggestions:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
