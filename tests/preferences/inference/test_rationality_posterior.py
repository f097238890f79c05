"""The posterior over the β grid, and the conventions for its scale and sign."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.identifiability import (
    compute_rationality_unit,
    determine_sign,
)
from relrat_gym.preferences.inference.misspecification import marginalize_misspecification
from relrat_gym.preferences.inference.rationality_posterior import (
    RationalityPosterior,
    compute_saturating_means,
)
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.population import Population


def build_posterior(rationalities, std=0.05):
    """Return the posterior of non-eccentric raters whose `rationalities` have the measurement error `std`."""
    evidence = -(((RATIONALITY_GRID.rationality - np.array(rationalities)[:, None]) / std) ** 2) / 2
    evidence[:, RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC] = -1e6
    return RationalityPosterior.fit_to_grid(evidence, Population())


def test_posterior_without_evidence_equals_prior():
    posterior = RationalityPosterior.from_prior(2)
    assert posterior.class_probabilities[0] == pytest.approx(np.array([20, 0.3, 0.1, 0.1]) / 20.5)


def test_summaries_of_precise_evidence_equal_measured_rationalities():
    expected = np.array([0.5, 1, 2, 0, -1])
    posterior = build_posterior(expected)
    values, indices = posterior.compute_quantile_indices(np.array([0.5]))
    for summary in (
        posterior.rationalities,
        posterior.means,
        compute_saturating_means(np.vstack([*posterior.iter_probabilities()])),
        values[indices[:, 0]],
    ):
        assert summary == pytest.approx(expected, abs=0.05)


def test_fitted_population_matches_location_and_class_fractions():
    typical = 2 * np.exp(np.linspace(-0.5, 0.5, 300))
    population = build_posterior(np.r_[typical, np.zeros(100)]).population
    assert population.location == pytest.approx(np.log(2), abs=0.02)
    # The Dirichlet prior adds 20 typical raters and 0.3 guessers.
    assert np.exp(population.log_odds[0]) == pytest.approx(100.3 / 320, rel=0.02)


@pytest.mark.parametrize(
    ("rationalities", "expected"),
    [([1, 1, 1, -9, -9], 1), ([9, 9, -1, -1, -1], -1), ([1, 0, 0, 0], 1), ([-1, 0, 0, 0], -1)],
)
def test_sign_counts_each_non_guesser_once(rationalities, expected):
    assert determine_sign(build_posterior(rationalities), reference=None) == expected


@pytest.mark.parametrize(("noisy_rationality", "expected"), [(-0.4, -1), (0, 1)])
def test_noisy_raters_vote_if_they_are_typical_under_negated_utilities(noisy_rationality, expected):
    posterior = build_posterior([2] * 4 + [noisy_rationality] * 6, std=0.2)
    assert determine_sign(posterior, reference=None) == expected


def test_reference_rater_overrides_majority_sign():
    posterior = build_posterior([1, 1, -1])
    assert determine_sign(posterior, reference=None) == 1
    assert determine_sign(posterior, reference=2) == -1


@pytest.mark.parametrize(("rationalities", "expected"), [([1, 3], 2), ([3, 3, -1, 3], 2), ([2, -2], 1)])
def test_unit_is_mean_or_half_of_mean_absolute_rationality(rationalities, expected):
    assert compute_rationality_unit(np.array(rationalities)) == expected


def test_misspecification_increases_ratio_of_precise_to_noisy_rater():
    posterior = build_posterior([4, 1])
    unchanged = marginalize_misspecification(posterior, sign=1, rms_logit=0.0).means
    adjusted = marginalize_misspecification(posterior, sign=1, rms_logit=1.0).means
    assert unchanged[0] / unchanged[1] == pytest.approx(4, rel=0.05)
    assert adjusted[0] / adjusted[1] > 4.4
