"""Trainers whose rationality drifts, or who have other utilities."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.feedback.trainers import Drifting, Late, OtherGoal
from relrat_gym.preferences.analysis.classification import (
    CONTRARY,
    GUESSING,
    OTHER_UTILITIES,
    RELIABLE,
    UNKNOWN,
)
from tests.support.crowds import compute_corner_q_values


def compute_unrelated_utilities(observation):
    cell, ghost_cell = observation[:2]
    return np.eye(4)[(cell + ghost_cell) % 4]


@pytest.mark.parametrize(("utility", "final_rationality"), [("table", 0), ("table", -10), ("factored", 0)])
def test_drift_tracks_a_change_of_rationality(advised, utility, final_rationality):
    env = advised(trainers=[5, Drifting(10, final_rationality, 200), 5, Late(1, 10**6)])
    agent = ActionAdviceAgent(env, utility=utility, drift=True, seed=0).learn(200)
    assert agent.rationalities[1] > 1
    estimates = agent.learn(40).rationalities
    if final_rationality == 0:
        assert abs(estimates[1]) < 0.25
    else:
        assert estimates[1] < -0.5
    assert min(estimates[0], estimates[2]) > 0.4
    lower_bounds, upper_bounds = agent.rationality_intervals().T
    assert (lower_bounds < estimates).all()
    assert (estimates < upper_bounds).all()


@pytest.mark.parametrize("utility", ["table", "factored"])
def test_diagnosis_distinguishes_other_utilities_from_noise(advised, utility):
    env = advised(trainers=[10, 10, 5, 0, OtherGoal(10, compute_unrelated_utilities), -10, Late(1, 10**6)])
    # After 120 episodes, about one seed in five still gives a wrong verdict.
    agent = ActionAdviceAgent(env, utility=utility, seed=0).learn(360)
    verdicts = [diagnosis.verdict for diagnosis in agent.diagnose()]
    assert verdicts == [*[RELIABLE] * 3, GUESSING, OTHER_UTILITIES, CONTRARY, UNKNOWN]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("utility", ["table", "factored"])
def test_other_goal_in_a_fixed_direction_is_diagnosed_and_not_followed(advised, utility, seed):
    env = advised(trainers=[3, 1, OtherGoal(10, compute_corner_q_values(), 0.01)])
    agent = ActionAdviceAgent(env, utility=utility, seed=seed).learn(400)
    diagnosis = agent.diagnose()[2]
    assert np.mean(agent.returns[-50:]) > 300
    assert diagnosis.verdict == OTHER_UTILITIES
    assert diagnosis.departure_rate > 0.3


@pytest.mark.parametrize("utility", ["table", "factored"])
def test_consistent_trainer_with_other_utilities_is_not_followed(advised, utility, tmp_path):
    env = advised(trainers=[3, 1, OtherGoal(10, compute_unrelated_utilities)])
    agent = ActionAdviceAgent(env, utility=utility, seed=0).learn(400)
    assert np.mean(agent.returns[-50:]) > 0  # following that trainer returns -516
    assert agent.rationalities[0] > agent.rationalities[1] > 0
    agent.save(tmp_path / "agent.npz")
    departure_rates = [
        row.departure_rate for row in ActionAdviceAgent.load(tmp_path / "agent.npz", env).diagnose()
    ]
    assert departure_rates == pytest.approx([0, 0, 1], abs=0.1)


def test_diagnosis_measures_and_lists_the_states_in_which_a_specialist_departs(advised):
    def is_in_left_columns(observation):
        return observation[0] % 5 < 2

    def advise_as_specialist(situation):
        utilities = situation.utilities
        if is_in_left_columns(situation.observation):
            utilities = np.random.default_rng(situation.observation).permutation(utilities)
        return int((10 * utilities + situation.rng.gumbel(size=4)).argmax())

    agent = ActionAdviceAgent(advised(trainers=[5, 5, advise_as_specialist], oracle="exact"), seed=0).learn(
        250
    )
    *others, specialist = agent.diagnose(list_departures=True)
    expected_rate = np.mean([is_in_left_columns(row) for row in agent.features.observations])
    assert specialist.departure_rate == pytest.approx(expected_rate, abs=0.15)
    assert len(specialist.departures) > 20
    assert np.mean([is_in_left_columns(observation) for observation in specialist.departures]) > 0.9
    assert all(diagnosis.departure_rate < 0.05 for diagnosis in others)
    assert agent.diagnose()[2].departures == ()


@pytest.mark.parametrize("settings", [{}, {"reference": 0}, {"drift": True}], ids=str)
def test_decisive_contrary_minority_does_not_reverse_the_utilities(advised, settings):
    agent = ActionAdviceAgent(advised(rationalities=[1, 1, 1, -10, -10]), seed=0, **settings).learn(150)
    assert np.sign(agent.rationalities).tolist() == [1, 1, 1, -1, -1]


def make_cartpole(trainers):
    """Return CartPole, whose states never recur, with `trainers` who push towards the pole's lean."""
    return PreferenceOracleWrapper(
        gym.make("CartPole-v1"), trainers=trainers, oracle=lambda state: [0, 5 * (state[2] + state[3])]
    )


def train_on_cartpole(trainers):
    agent = ActionAdviceAgent(make_cartpole(trainers), utility=lambda state: [1, *state], seed=0)
    while agent.n_answers < 2500:
        agent.learn(1)
    return agent


def test_trainers_who_cancel_are_separated_where_states_never_recur():
    agent = train_on_cartpole([1, 1, 1, -10, -10])
    assert np.sign(agent.rationalities).tolist() == [1, 1, 1, -1, -1]
    assert agent.returns[-1] > 200


def test_decisive_trainer_with_another_goal_is_not_followed_where_states_never_recur():
    agent = train_on_cartpole([1, 1, 1, OtherGoal(30, lambda state: [0, 5 * state[0] - 1.5 * state[1]])])
    *other_rates, rate = (diagnosis.departure_rate for diagnosis in agent.diagnose())
    assert rate > 0.5 > max(other_rates)
    assert agent.returns[-1] > 200


def test_near_guessers_do_not_outvote_an_expert_in_any_trial():
    experiment = Experiment(oracle="exact", rationalities=(0, 10, 0.1), episodes=400)
    estimated, fixed = compare(experiment, ["estimated", "fixed"], trials=12, jobs=1).arms.values()
    assert estimated.regrets.max() < fixed.regrets.mean()
