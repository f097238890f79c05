"""The likelihoods' values and derivatives, against hand calculations and finite differences."""

import numpy as np
import pytest
from scipy.special import expit, ndtr

from relrat_gym.preferences.model.likelihoods import (
    AttenuatedLikelihood,
    CumulativeLink,
    MultinomialLogit,
    PairedLikelihood,
    Thurstone,
)


def assert_derivatives_match_finite_differences(likelihood, logits, direction, step):
    derivatives = likelihood.compute_derivatives(logits)
    below = likelihood.compute_derivatives(logits - step * direction)
    above = likelihood.compute_derivatives(logits + step * direction)
    expected_slope = (above.log_likelihood - below.log_likelihood) / (2 * step)
    assert (derivatives.score * direction).sum(axis=0) == pytest.approx(expected_slope)
    assert derivatives.multiply_hessian(direction) == pytest.approx((below.score - above.score) / (2 * step))


def test_multinomial_likelihood_is_the_softmax():
    derivatives = MultinomialLogit(np.arange(3), 3).compute_derivatives(np.tile([[1.0], [2], [0]], 3))
    assert np.exp(derivatives.log_likelihood) == pytest.approx([0.244728, 0.665241, 0.090031], abs=1e-6)


def test_paired_likelihood_is_finite_for_large_logits():
    derivatives = PairedLikelihood(np.array([1, 0, 1])).compute_derivatives(np.array([[1.0, 1000, 1000]]))
    assert derivatives.log_likelihood == pytest.approx([np.log(0.731059), -1000, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("likelihood", "n_logits"),
    [
        (MultinomialLogit(np.array([0, 2, 1]), 3), 3),
        (PairedLikelihood(np.array([1, 0.3, 0])), 1),
        (Thurstone(np.array([1, 0.3, 0])), 1),
        (AttenuatedLikelihood(MultinomialLogit(np.array([0, 2, 1]), 3), np.array([0, 1, 9])), 3),
    ],
)
def test_derivatives_match_finite_differences(likelihood, n_logits):
    logits, direction = np.random.default_rng(0).normal(size=(2, n_logits, 3))
    assert_derivatives_match_finite_differences(likelihood, logits, direction, 1e-5)


@pytest.mark.parametrize(("link", "cdf"), [(PairedLikelihood, expit), (Thurstone, ndtr)])
def test_cumulative_link_gives_ties_the_probability_between_the_thresholds(link, cdf):
    likelihood = CumulativeLink(link, np.array([1, 0, 0.5, 0.5]), np.array([False, False, True, True]))
    logits = np.array([[1, 1, 1, -1], [0.4] * 4])
    tie_probability = 1 - cdf(0.6) - cdf(-1.4)
    expected = [cdf(0.6), cdf(-1.4), tie_probability, tie_probability]
    assert np.exp(likelihood.compute_derivatives(logits).log_likelihood) == pytest.approx(expected)
    direction = np.random.default_rng(0).normal(size=(2, 4))
    assert_derivatives_match_finite_differences(likelihood, logits, direction, 1e-6)
