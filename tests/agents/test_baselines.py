"""The baselines' update rules, against hand calculations."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.baselines import Coach, MajorityVote, PolicyShaping, Tamer
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO


@pytest.fixture
def env():
    return gym.make("FrozenLake-v1")


def make_info(action, advice):
    """Return the info of a terminal step from state 0, with a reward of 2."""
    return {
        "advice": np.array(advice),
        "advice_observation": 0,
        "advice_action": action,
        "next_observation": 1,
        "reward": 2.0,
        "terminated": True,
    }


def test_majority_vote_takes_the_most_advised_action_and_breaks_ties(env):
    agent = MajorityVote(env, seed=0)
    agent.observe(make_info(action=1, advice=[3, NO_ADVICE, 3, 1]))
    assert {agent.act(0) for _ in range(30)} == {3}
    assert {agent.act(1) for _ in range(30)} == {0, 1, 2, 3}


def test_majority_vote_avoids_a_vetoed_action(env):
    agent = MajorityVote(env, seed=0)
    agent.observe(make_info(action=1, advice=[VETO]))
    assert {agent.act(0) for _ in range(50)} == {0, 2, 3}


def test_policy_shaping_multiplies_the_advice_and_boltzmann_policies(env):
    agent = PolicyShaping(env, consistency=0.8, rate=0.5, temperature=1)
    agent.observe(make_info(action=1, advice=[3, NO_ADVICE, 3, 1]))
    odds = np.array([1, np.e / 4, 1, 16])  # Δ = (0, 1 − 2, 0, 2) at odds of 4, and Q = (0, 1, 0, 0)
    assert agent.compute_policy(0) == pytest.approx(odds / odds.sum())


def test_tamer_regresses_the_feedback(env):
    agent = Tamer(env, rate=0.5)
    agent.observe(make_info(action=2, advice=[2, 0, NO_ADVICE, 2]))
    assert agent.weights[0,].tolist() == [[0, 0, 0.375, 0]]
    assert agent.act(0) == 2


def test_coach_follows_the_policy_gradient(env):
    agent = Coach(env, rate=1)
    agent.observe(make_info(action=2, advice=[VETO]))
    assert agent.weights[0,].tolist() == [[0.25, 0.25, -0.75, 0.25]]
