"""Single trials, and the equivalence of the compiled runner and `learn`."""

import numpy as np
import pytest

from relrat_agents import Experiment
from relrat_agents.experiments.experiment import PAPER_ARMS
from relrat_agents.experiments.trials import run_trial


def compute_cell_features(observation):
    return [*np.eye(25)[observation[0]], observation[3]]


def train_in_python(experiment, arm, trial):
    agent = experiment.make_agent(experiment.make_env(), arm, experiment.derive_trial_seed(trial))
    return agent.learn(experiment.episodes)


@pytest.mark.parametrize("arm", PAPER_ARMS)
def test_compiled_runner_matches_learn_for_each_arm(arm):
    experiment = Experiment(episodes=150)
    agent = train_in_python(experiment, arm, 2)
    curve = run_trial(experiment, arm, 2)
    assert curve.returns.tolist() == agent.returns
    assert curve.answer_count == agent.n_answers
    assert curve.rationalities[-1] == pytest.approx(agent.rationalities, rel=1e-4)


@pytest.mark.parametrize(
    "settings",
    [{"utility": "factored"}, {"utility": compute_cell_features}, {"suggestions": False}],
    ids=["factored", "feature function", "vetoes"],
)
def test_compiled_runner_matches_learn_with_other_settings(settings):
    experiment = Experiment(episodes=60, **settings)
    agent = train_in_python(experiment, "estimated", 0)
    assert run_trial(experiment, "estimated", 0).returns.tolist() == agent.returns


def test_agent_without_advice_has_the_return_of_the_random_policy():
    curve = run_trial(Experiment(feedback_likelihood=0, episodes=5000), "estimated", 0)
    assert curve.returns.mean() == pytest.approx(-514.524, abs=2)
