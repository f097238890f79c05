"""Probit attenuation, vetoes and rank breaking, against quadrature and hand calculations."""

import numba
import numpy as np
import pytest
from scipy.special import expit, softmax

from relrat_gym.preferences.model.attenuation import (
    attenuate_mean,
    attenuate_rationality,
    compute_softmax_coefficient,
)
from relrat_gym.preferences.model.likelihoods import MultinomialLogit, PairedLikelihood, Thurstone
from relrat_gym.preferences.model.likelihoods.multinomial import allows_option
from relrat_gym.preferences.model.rank_breaking import break_choices


@pytest.mark.parametrize(("link", "tolerance"), [(Thurstone, 1e-6), (PairedLikelihood, 0.01)])
def test_attenuated_probability_matches_quadrature(link, tolerance):
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    means = np.array([-2.0, 0.5, 3.0])
    variances = np.array([0.5, 4.0, 2.0])
    expected = np.average(link.cdf(means + np.sqrt(variances) * nodes[:, None]), axis=0, weights=weights)
    actual = link.cdf(attenuate_mean(means, variances, link.attenuation_coefficient))
    assert actual == pytest.approx(expected, abs=tolerance)


def test_attenuation_gives_same_result_in_python_and_numba():
    def attenuate_for_pair(rationality):
        return attenuate_rationality(rationality, 6 / np.pi, compute_softmax_coefficient(2))

    # 2 / √(1 + π/8 · 2² · 6/π) = 1.
    assert attenuate_for_pair(2.0) == pytest.approx(1)
    assert numba.njit(attenuate_for_pair)(2.0) == pytest.approx(1)


@pytest.mark.parametrize(("chosen", "expected"), [(1, [False, True, False]), (3 + 1, [True, False, True])])
def test_pick_allows_one_option_and_veto_allows_the_others(chosen, expected):
    assert allows_option(chosen, np.arange(3), 3).tolist() == expected


def test_veto_has_total_probability_of_other_options():
    logits = np.log([[0.5], [0.3], [0.2]])
    derivatives = MultinomialLogit(np.array([3 + 0]), 3).compute_derivatives(logits)
    assert derivatives.log_likelihood == pytest.approx([np.log(0.5)])
    assert derivatives.score[:, 0] == pytest.approx([-0.5, 0.6 - 0.3, 0.4 - 0.2])


def test_scores_of_weighted_pairs_sum_to_score_of_choice():
    logits = np.array([0.3, -1.0, 2.0, 0.0])
    is_chosen = np.arange(4) == 1
    pairs = break_choices(is_chosen[:, None], softmax(logits)[:, None])
    pair_scores = pairs.weights * expit(logits[pairs.losers] - logits[pairs.winners])
    score = np.bincount(pairs.winners, pair_scores, 4) - np.bincount(pairs.losers, pair_scores, 4)
    assert score == pytest.approx(is_chosen - softmax(logits))


def test_rank_breaking_drops_pairs_below_min_weight():
    is_chosen = np.array([[True], [False], [False]])
    pairs = break_choices(is_chosen, np.array([[0.01], [0.98], [0.01]]), min_weight=0.05)
    assert pairs.losers.tolist() == [1]
