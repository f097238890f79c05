"""The random effect of a rater in a state: its weights, its evidence, and its recovery from advice."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.departures import (
    DEPARTURE_RATES,
    CellEvidence,
    compute_effective_count,
    compute_shared_probability,
    discount_rationality,
)
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from relrat_gym.preferences.model.advice_codes import NO_ADVICE
from relrat_gym.preferences.model.grid import FIXED_EFFECT_NODES, RATIONALITY_GRID
from tests.preferences.inference.online.simulation import build_table, sample_utilities


def test_shared_probability_follows_bayes_rule():
    assert compute_shared_probability(0.2, np.log(0.5)) == pytest.approx(0.4 / (0.4 + 0.2))
    assert compute_shared_probability(0.0, -50.0) == 1


def test_discounts_match_hand_calculation():
    # β = 2, w = 0.25 and a variance of 1 give the deviation a logit variance of 3, so ICC = ¾.
    assert discount_rationality(2.0, 0.25, 1.0) == pytest.approx(0.25 * 2 / np.sqrt(1 + 3))
    assert compute_effective_count(9, 2.0, 0.25, 1.0) == pytest.approx(9 / (1 + 8 * 0.75))
    assert (discount_rationality(2.0, 1.0, 1.0), compute_effective_count(9, 2.0, 1.0, 1.0)) == (2, 9)


def test_joint_evidence_is_the_mixture_over_cells():
    ratios = np.array([3.0, 0.1])
    log_ratios = np.tile(np.log(ratios), (FIXED_EFFECT_NODES.size, 1))
    evidence = CellEvidence(log_ratios, 0 * log_ratios, np.zeros(2 * FIXED_EFFECT_NODES.size))
    guesser_point = np.argmax(RATIONALITY_GRID.rationality == 0)
    expected = [np.log((1 - rate) * ratios + rate).sum() for rate in DEPARTURE_RATES]
    assert evidence.compute_joint_evidence()[:, guesser_point] == pytest.approx(expected, abs=1e-5)


def test_repeated_answers_are_one_opinion_in_the_filter_and_in_a_refit():
    learner = OnlineLearner(build_table(1, 2), 2)
    learner.suspend_refits()
    departures = learner.rater_model.departures
    departures.set_probabilities(1.0 * (np.array([[0], [0.4]]) == DEPARTURE_RATES))
    departures.utility_variance = 1.0
    advice = np.array([[NO_ADVICE, 1]] * 200 + [[0, NO_ADVICE]] * 3)
    learner.observe_batch(np.zeros(203, int), np.zeros(203, int), advice)
    assert learner.discount_answers().weights[:200].sum() == pytest.approx(1.4 * 200 / (1 + 0.4 * 200))
    assert learner.utilities.mean.rows.argmax() == 0
    learner.refit(update_raters=False)
    assert learner.utilities.mean.rows.argmax() == 0


# The composite likelihood underweights conflicts, so it can underestimate an intermediate rate.
@pytest.mark.parametrize(
    ("departure_rate", "min_rate", "max_rate"), [(0, 0, 0.1), (0.4, 0.2, 0.5), (1, 0.9, 1)]
)
def test_decisive_rater_is_followed_only_where_they_share_the_utilities(departure_rate, min_rate, max_rate):
    rng = np.random.default_rng(0)
    utilities = sample_utilities(400, seed=1)
    is_departed = rng.random(400) < departure_rate
    own_utilities = np.where(is_departed[:, None], sample_utilities(400, seed=2), utilities)
    states = rng.permutation(2400) % 400
    logits = np.stack([utilities, utilities, utilities, 8 * own_utilities], axis=1)[states]
    advice = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)

    losses = []
    for fixed_rationalities in (np.ones(4), None):
        learner = OnlineLearner(build_table(400, 4), 4, fixed_rationalities)
        for chunk in np.split(np.arange(2400), 24):
            learner.observe_batch(states[chunk], 0 * chunk, advice[chunk])
        learner.refit()
        greedy_options = learner.utilities.predict_means(np.arange(400)).argmax(axis=1)
        losses.append(np.mean(utilities.max(axis=1) - utilities[np.arange(400), greedy_options]))
    fixed_loss, estimated_loss = losses
    *other_rates, rate = learner.rater_model.departures.rates
    assert max(other_rates) < 0.1
    assert min_rate <= rate <= max_rate
    assert estimated_loss < 0.8 * fixed_loss
