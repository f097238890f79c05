"""Trainers who approve or veto, and never suggest an action."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

from relrat_agents import ActionAdviceAgent
from relrat_agents.planning import PlanningAdviceAgent
from relrat_gym import advice_to_pairs
from relrat_gym.preferences.model.advice_codes import VETO

AGENT_FACTORIES = {
    "table": ActionAdviceAgent,
    "factored": partial(ActionAdviceAgent, utility="factored"),
    "neural": partial(ActionAdviceAgent, utility="neural"),
    "drift": partial(ActionAdviceAgent, drift=True),
    "paper": partial(ActionAdviceAgent, method="paper"),
    "planning": PlanningAdviceAgent,
}


def test_veto_rate_equals_the_rate_of_suggestions(advised):
    utilities = np.arange(4.0)
    env = advised(
        rationalities=[1, 1], feedback_likelihood=1, oracle=lambda _: utilities, suggestions=[False, True]
    )
    env.reset(seed=0)
    advice = []
    for _ in range(2000):
        env.reset()
        *_, info = env.step(3)
        advice.append(info["advice"])
    vetoing_counts, suggesting_counts = map(Counter, np.transpose(advice).tolist())
    assert set(vetoing_counts) == {3, VETO}
    assert set(suggesting_counts) == {0, 1, 2, 3}
    assert vetoing_counts[3] / 2000 == pytest.approx(softmax(utilities)[3], abs=0.04)


def test_suggestions_need_one_value_for_each_trainer(advised):
    with pytest.raises(ValueError, match="suggestions"):
        advised(suggestions=[True, False])


def test_veto_becomes_a_pair_in_favour_of_each_other_action():
    info = {"advice": np.array([VETO]), "advice_observation": 0, "advice_action": 1}
    assert [(pair.second, pair.judgement) for pair in advice_to_pairs(info, 3)] == [(0, (0, 1)), (2, (0, 1))]


@pytest.mark.parametrize("agent_name", AGENT_FACTORIES)
def test_agent_learns_from_approvals_and_vetoes(advised, agent_name):
    env = advised(
        "FrozenLake-v1", rationalities=[5, 5], feedback_likelihood=1, utility_scale=30, suggestions=False
    )
    agent = AGENT_FACTORIES[agent_name](env, seed=0).learn(150)
    assert np.mean(agent.returns[-50:]) > 0.3  # a random policy reaches the goal in 1.4% of episodes
