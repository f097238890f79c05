"""Intervals for β in the unit of the mean, from samples of the posterior."""

import numpy as np
import pytest
from scipy.special import log_expit

from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.inference.misspecification import marginalize_misspecification
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import RATIONALITY_GRID
from relrat_gym.preferences.model.population import Population


def measure_intervals(rationalities, relative_error, seed):
    """Return the intervals after 400 comparisons a rater, predicted with `relative_error` in the logits."""
    rng = np.random.default_rng(seed)
    predictions, errors = rng.normal(0, 3, (2, len(rationalities), 400))
    logits = np.array(rationalities)[:, None] * (predictions + relative_error * errors)
    margins = np.sign(logits + rng.logistic(size=logits.shape)) * predictions
    evidence = log_expit(margins[..., None] * RATIONALITY_GRID.rationality).sum(axis=1)
    posterior = RationalityPosterior.fit_to_grid(evidence, Population())
    posterior = marginalize_misspecification(posterior, 1, rms_logit=3)
    return compute_rationality_intervals(posterior.rationalities, posterior, 0.95)


def test_intervals_cover_raters_who_are_more_precise_than_the_model():
    rationalities = np.array([20, 2, 0.6, 0, -2])
    expected = rationalities / rationalities.mean()
    lower, upper = np.array([measure_intervals(rationalities, 0.35, seed).T for seed in range(10)]).swapaxes(
        0, 1
    )
    assert np.mean((lower <= expected) & (expected <= upper)) >= 0.9
    assert (lower[:, :3] > 0).all()
    assert (upper[:, 4] < 0).all()


def test_bound_of_a_noiseless_rater_does_not_exceed_the_number_of_raters():
    intervals = measure_intervals([1e6, 0.3, 0.3], 0.0, seed=0)
    assert 2 < intervals[0, 0] < intervals[0, 1] <= 3
    assert intervals[1:].max() < 0.5


def test_interval_of_a_single_rater_is_the_unit():
    assert measure_intervals([1], 0.0, seed=0)[0] == pytest.approx([1, 1])
