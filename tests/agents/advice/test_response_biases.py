"""Trainers with a bias towards approving or towards one action."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents import ActionAdviceAgent
from relrat_agents.planning import PlanningAdviceAgent
from relrat_gym import PreferenceOracleWrapper
from tests.support.crowds import BIASED_TRAINER_CROWDS

# Two unbiased trainers, one with an approval bias, and one who always advises "up".
MIXED_CROWD = [*BIASED_TRAINER_CROWDS["2, 2, flatterer"], BIASED_TRAINER_CROWDS["2, 2, always up"][-1]]


@pytest.mark.parametrize("utility", ["table", "factored"])
@pytest.mark.parametrize(
    ("crowd_name", "expected_flags"),
    [("10, flatterer", "favours approving"), ("2, 2, always up", "favours up")],
)
def test_biased_trainer_is_flagged_and_does_not_dominate(
    advised, tmp_path, utility, crowd_name, expected_flags
):
    env = advised(trainers=BIASED_TRAINER_CROWDS[crowd_name], oracle="exact")
    agent = ActionAdviceAgent(env, utility=utility, seed=0).learn(500)
    assert np.mean(agent.returns[-100:]) > 330
    *unbiased_flags, biased_flags = (diagnosis.flags for diagnosis in agent.diagnose())
    assert biased_flags == expected_flags
    assert not any(unbiased_flags)
    agent.save(tmp_path / "agent.npz")
    assert (ActionAdviceAgent.load(tmp_path / "agent.npz", env).habits == agent.habits).all()


@pytest.mark.parametrize("utility", ["table", "factored"])
@pytest.mark.parametrize("rationalities", [[10], [10, 0], [10, 1, 0.1]], ids=str)
def test_action_that_is_always_best_is_not_a_bias(utility, rationalities):
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0", layout="P..o\n####\n...G"), rationalities)
    agent = ActionAdviceAgent(env, utility=utility, seed=0).learn(400)
    assert not agent.habits.any()
    assert agent.rationalities[0] > 0.8 * len(rationalities)


def test_factored_agent_tolerates_approval_and_action_biases_together(advised):
    env = advised(trainers=MIXED_CROWD, oracle="exact")
    agent = ActionAdviceAgent(env, utility="factored", seed=0).learn(400)
    assert np.mean(agent.returns[-100:]) > 330


def test_planning_agent_estimates_response_biases(advised):
    agent = PlanningAdviceAgent(advised(trainers=MIXED_CROWD, oracle="exact"), seed=0).learn(60)
    action_biases = agent.habits[:, :-1]
    approval_biases = agent.habits[:, -1]
    assert action_biases[3].argmax() == 0
    assert action_biases[3, 0] > 1
    assert approval_biases[2] > 1
    assert np.abs(agent.habits[:2]).max() < 0.5
    assert np.mean(agent.returns[-30:]) > 450
