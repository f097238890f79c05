"""The pairs of a log, and the evidence about a rater from the other raters' picks in a pair."""

import numpy as np
import pytest
from scipy.special import expit

from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.composite_likelihood import (
    CompositeLikelihood,
    supports_composite_likelihood,
)
from relrat_gym.preferences.inference.online.config import CompositeLikelihoodConfig
from relrat_gym.preferences.inference.online.difference_prior import (
    COMPONENT_PROBABILITIES,
    DIFFERENCE_GRID,
    compute_prior_weights,
    rescale_mixture_weights,
)
from relrat_gym.preferences.inference.online.pairs import PairCounts
from relrat_gym.preferences.model.grid import FIXED_EFFECT_NODES

CONFIG = CompositeLikelihoodConfig()


def count_answers(rows):
    return AdviceCounts.from_answers(np.array(rows, np.int32))


def test_pair_counts_match_hand_calculation():
    # Rater 0 picks option 2 twice and rater 1 picks option 0, so only the pair (1, 0) has a single pick.
    advice_counts = count_answers([[7, 0, 2, 0], [7, 1, 0, 0], [7, 0, 2, 0], [7, 1, 3 + 1, 1]])
    pairs = PairCounts.from_advice_counts(advice_counts, 3, np.ones(2))
    assert pairs.options.tolist() == [[0, 2], [1, 2]]
    assert pairs.pair_indices.tolist() == [0, 0, 1]
    assert pairs.cell_indices.tolist() == [0, 1, 0]
    # The agent took option 0, which is the first of pair 0 and is not in pair 1.
    assert pairs.wins.tolist() == [
        [[0, 0], [0, 2], [0, 0]],
        [[0, 0], [1, 0], [0, 0]],
        [[0, 2], [0, 0], [0, 0]],
    ]
    assert pairs.pick_fractions == pytest.approx([(3 + 2 / 3) / 4, (2 + 2 / 3) / 4])


@pytest.mark.parametrize("approval_bias", [0, 1.5])
def test_evidence_matches_direct_integration_over_the_difference(approval_bias):
    # Rater 0 picks option 1 three times. Rater 1 picks it twice, and approves of option 0 once.
    advice_counts = count_answers([[0, 0, 1, 0]] * 3 + [[0, 1, 1, 0]] * 2 + [[0, 1, 0, 0]])
    biases = np.array([[0, 0, 0], [0, 0, approval_bias]])
    weights = compute_prior_weights(CONFIG)
    likelihood = CompositeLikelihood(advice_counts, np.ones(2), biases, weights, CONFIG)
    likelihood.set_raters(np.array([2.5, 1]), 0.2)
    evidence = likelihood.remove_rater(1)

    differences = DIFFERENCE_GRID.astype(float)
    prior = COMPONENT_PROBABILITIES @ weights[-1]
    other_likelihood = expit(2.5 * differences) ** 3
    cavity = prior * (0.8 * other_likelihood / (prior @ other_likelihood) + 0.2)

    def compute_log_marginals(distribution, step=0.0):
        logits = np.outer(FIXED_EFFECT_NODES.rationality + step, differences) - approval_bias
        return np.log(expit(logits) ** 2 * expit(-logits) @ distribution)

    assert evidence.log_ratios[:, 0] == pytest.approx(
        compute_log_marginals(cavity) - compute_log_marginals(prior), abs=1e-4
    )
    gradients = (compute_log_marginals(prior, 1e-6) - compute_log_marginals(prior, -1e-6)) / 2e-6
    assert evidence.departed_evidence == pytest.approx(
        np.r_[compute_log_marginals(prior), gradients], abs=1e-4
    )
    shared_gradients = (compute_log_marginals(cavity, 1e-6) - compute_log_marginals(cavity, -1e-6)) / 2e-6
    assert evidence.log_ratio_gradients[:, 0] == pytest.approx(shared_gradients - gradients, abs=1e-4)


def test_rescaled_prior_multiplies_the_geometric_mean_difference():
    weights = compute_prior_weights(CONFIG)
    log_magnitudes = np.log(np.abs(DIFFERENCE_GRID)) @ COMPONENT_PROBABILITIES
    shifts = (rescale_mixture_weights(weights, 2.0) - weights) @ log_magnitudes
    assert shifts == pytest.approx(np.log(2), abs=0.05)


@pytest.mark.parametrize(
    ("rows", "is_overlapping", "expected"),
    [
        pytest.param([[0, 0, 1, 0], [1, 0, 1, 0]], False, True, id="table"),
        pytest.param([[0, 0, 1, 0], [1, 0, 1, 0]], True, False, id="features, distinct states"),
        pytest.param([[0, 0, 1, 0], [0, 0, 1, 0]], True, True, id="features, repeated state"),
        pytest.param([[0, 0, 1, 0]] * 99 + [[0, 1, 3, 0]], False, False, id="one rater only vetoes"),
    ],
)
def test_composite_likelihood_requires_picks_in_recurring_states(rows, is_overlapping, expected):
    assert supports_composite_likelihood(count_answers(rows), 3, is_overlapping, CONFIG) == expected
