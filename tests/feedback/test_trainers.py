"""The built-in action-advice trainers, and trainers that are functions."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from scipy.special import softmax

from relrat_gym.feedback import trainers

UTILITIES = np.array([0, 1, 0.5, -1])


def collect_first_step_advice(env, episode_count):
    """Return the advice on action 0 at the first step of each episode, shape (episode_count, n_trainers)."""
    advice = []
    for episode in range(episode_count):
        env.reset(seed=0 if episode == 0 else None)
        *_, info = env.step(0)
        advice.append(info["advice"])
    return np.array(advice)


def test_each_trainer_has_expected_advice_distribution(advised):
    cases = [  # each trainer, with the probabilities of no advice and of each action
        (2, [0, *softmax(2 * UTILITIES)]),
        (trainers.Perfect(), [0, 0, 1, 0, 0]),
        (trainers.Slipping(trainers.Perfect(), 0.3), [0, 0.1, 0.7, 0.1, 0.1]),
        (trainers.Slipping(trainers.Skipping(1, 1.1), 1), [1, 0, 0, 0, 0]),
        (trainers.Skipping(100, 0.9), [0, 0, 1, 0, 0]),
        (trainers.Indifferent(0, 0.6), [0, 0.5, 0.25, 0, 0.25]),
        (trainers.Improving(100), [0, 0, 0.5, 0.5, 0]),
        (trainers.Improving(0), [0, 1 / 8, 7 / 24, 7 / 24, 7 / 24]),
        (trainers.OtherGoal(100, lambda _: -UTILITIES), [0, 0, 0, 0, 1]),
        (trainers.Late(100, 1000), [0.25, 0, 0.75, 0, 0]),
        (trainers.Drifting(100, 0, 2000), [0, 1 / 8, 5 / 8, 1 / 8, 1 / 8]),
    ]
    trainer_list, expected_probabilities = zip(*cases, strict=True)
    env = advised(oracle=lambda _: UTILITIES, trainers=trainer_list, feedback_likelihood=1)
    advice = collect_first_step_advice(env, 4000)
    frequencies = [np.bincount(column + 1, minlength=5) / len(column) for column in advice.T]
    assert np.array(frequencies) == pytest.approx(np.array(expected_probabilities), abs=0.025)


def test_drifting_rationality_is_piecewise_linear():
    trainer = trainers.Drifting(10, 2, 100, 300)
    assert [trainer.rationality(episode) for episode in (0, 150, 300, 999)] == [10, 8, 2, 2]


def test_episode_count_ignores_resets_without_steps(advised):
    env = advised(trainers=[trainers.Late(1, 2)], feedback_likelihood=1)
    env.reset()
    env.reset()
    assert (collect_first_step_advice(env, 4)[:, 0] >= 0).tolist() == [False, False, True, True]


def test_spec_and_pickle_preserve_trainers(advised):
    trainer_list = [trainers.Slipping(1), trainers.OtherGoal(5, discount=0.5)]
    env = advised(trainers=trainer_list, feedback_likelihood=0.7)
    expected = collect_first_step_advice(env, 30)
    for env_copy in (gym.make(env.spec), pickle.loads(pickle.dumps(env))):
        np.testing.assert_array_equal(collect_first_step_advice(env_copy, 30), expected)


def test_trainer_that_ignores_utilities_needs_no_oracle(advised):
    env = advised("CartPole-v1", trainers=[lambda situation: 1 - situation.action], feedback_likelihood=1)
    assert collect_first_step_advice(env, 1).tolist() == [[1]]


@pytest.mark.parametrize(
    ("make_kwargs", "message"),
    [
        (lambda: {"trainers": [1], "rationalities": [1]}, "not both"),
        (lambda: {"trainers": []}, "one or more"),
        (lambda: {"trainers": ["sharp"]}, "'sharp'"),
        (lambda: {"trainers": [trainers.Perfect]}, r"Perfect\(...\)"),
        (lambda: {"trainers": [trainers.Slipping(1, 1.5)]}, "1.5"),
        (lambda: {"trainers": [trainers.Drifting(1, 0, 10, 5)]}, "to_episode"),
        (lambda: {"trainers": [lambda _: 4]}, "trainer 0 returned 4"),
    ],
)
def test_invalid_trainers_raise_value_error(advised, make_kwargs, message):
    with pytest.raises(ValueError, match=message):
        collect_first_step_advice(advised(feedback_likelihood=1, **make_kwargs()), 1)
