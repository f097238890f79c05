"""The refit of the utilities and their leave-one-out predictions."""

import numpy as np
import pytest

from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.linear_model import FeatureConfig, LinearUtilityModel
from relrat_gym.preferences.model.likelihoods import MultinomialLogit
from tests.preferences.inference.online.simulation import build_table


def fit_picks(model, pick_counts, rationality=1.0):
    """Fit `model` to one rater's `pick_counts` of each option in state 0, and return the unique answers."""
    n_options = len(pick_counts)
    answers = np.zeros((sum(pick_counts), 4), np.int32)
    answers[:, 2] = np.repeat(np.arange(n_options), pick_counts)
    advice_counts = AdviceCounts.from_answers(answers)
    likelihood = MultinomialLogit(advice_counts.choices, n_options)
    model.refit(advice_counts, likelihood, np.full(len(advice_counts.rows), rationality), 20)
    return advice_counts


@pytest.mark.parametrize("rationality", [1.0, -2.0])
def test_refit_converges_to_empirical_log_odds(rationality):
    model = build_table(2, 3)
    fit_picks(model, [1000, 2000, 4000], rationality)
    answered_utilities, unanswered_utilities = model.predict_means(np.arange(2))
    assert np.diff(answered_utilities) == pytest.approx(np.log(2) / rationality, abs=0.01)
    assert not unanswered_utilities.any()


def test_overlapping_coefficients_share_the_evidence():
    model = LinearUtilityModel(2, FeatureConfig(is_overlapping=True))
    model.add_coefficients(np.zeros(4, int))
    columns = np.array([[0, 1], [2, 3]], np.int32)
    model.add_states(columns[None], np.ones((1, 2, 2)))
    fit_picks(model, [2000, 2000])
    # The answers give each utility the precision n · p(1 − p) = 1000, but cannot separate its two terms.
    assert model.site_precision.rows == pytest.approx(1000, rel=0.01)
    assert (model.precision.rows < 200).all()
    _, variances = model.predict_moments(columns, np.ones((2, 2)), 0)
    assert variances == pytest.approx(1 / 1000, rel=0.1)


def test_leave_one_out_prediction_approximates_a_refit_without_the_answer():
    model = build_table(1, 2)
    advice_counts = fit_picks(model, [8, 4])
    likelihood = MultinomialLogit(advice_counts.choices, 2)
    predictions = model.predict_leave_one_out(advice_counts.rows, likelihood, np.ones(2), np.ones(2))
    for prediction, remaining_counts in zip(predictions, ([7, 4], [8, 3]), strict=True):
        reference_model = build_table(1, 2)
        fit_picks(reference_model, remaining_counts)
        assert np.diff(prediction) == pytest.approx(np.diff(reference_model.mean.rows), abs=0.05)


def test_refitting_a_copy_leaves_the_original_unchanged():
    model = build_table(1, 2)
    fit_picks(model.copy_posterior(), [9, 1])
    np.testing.assert_equal(model.get_state(), build_table(1, 2).get_state())
