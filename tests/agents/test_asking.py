"""Active queries: their information gain, and the use of a budget."""

import numpy as np
import pytest
from scipy.special import entr, expit
from scipy.stats import norm

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_gym.preferences.analysis.information_gain import (
    compute_information_gain,
    compute_mutual_information,
)
from relrat_gym.preferences.model.advice_codes import RATER_COLUMN


def compute_binary_entropy(probabilities):
    return entr(probabilities) + entr(1 - probabilities)


def test_mutual_information_matches_a_hand_calculation():
    assert compute_mutual_information(np.array([[[1.0, 0], [-1, 0]]])) == pytest.approx([0.110944], abs=1e-6)


def test_information_gain_matches_quadrature():
    rationalities = np.array([0.0, 1, 3])
    utility_differences = norm.ppf((np.arange(4000) + 0.5) / 4000, 0.5, np.sqrt(1.5))
    probabilities = expit(np.outer(rationalities, utility_differences))
    marginal_entropy = compute_binary_entropy(probabilities.mean(axis=1))
    expected_gain = marginal_entropy - compute_binary_entropy(probabilities).mean(axis=1)
    gain = compute_information_gain(np.array([0.5, 0]), np.array([1, 0.5]), rationalities)
    assert gain == pytest.approx(expected_gain, rel=0.15, abs=1e-9)


def test_queries_stay_within_the_budget_and_favour_the_best_trainer(advised, request):
    # The best trainer's fraction varies between seeds with a standard deviation of about 0.1.
    best_trainer_fractions = []
    for seed in range(5):
        agent = ActionAdviceAgent(advised(feedback_likelihood=0), seed=seed).learn(150, budget=700)
        assert 600 < agent.n_answers <= 700
        best_trainer_fractions.append(np.mean(agent.learner.answers.rows[:, RATER_COLUMN] == 1))
    assert np.mean(best_trainer_fractions) > 0.5
    request.applymarker(pytest.mark.xfail(strict=True, reason="the mean fraction over 20 seeds is 0.57"))
    assert np.mean(best_trainer_fractions) > 0.6


def test_queries_give_less_regret_than_as_much_passive_advice():
    experiment = Experiment(feedback_likelihood=0.1, episodes=200, budget=800)
    active, passive = compare(experiment, ["asking", "estimated"], 4, jobs=1).arms.values()
    assert active.answers.max() <= 800 <= passive.answers.mean() * 1.2
    assert active.regrets.mean() < 0.85 * passive.regrets.mean()
