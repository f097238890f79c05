"""The line search of the Gauss–Newton method."""

import numpy as np
import pytest
from scipy.special import logit

from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, fit_weights
from relrat_gym.preferences.inference.estimates import RaterEstimates


def test_line_search_converges_to_a_maximum_at_which_the_linearization_changes():
    """Three options have the utilities w₀, w₁ and max(w₀, w₁), and each is compared with a utility of 0."""
    win_fractions = np.array([0.9, 0.9, 0.3])

    def linearize(weights, logit_scales):
        features = np.eye(2)[[0, 1, weights.argmax()]]
        targets = np.array([win_fractions, 1 - win_fractions])
        raters = np.zeros(3, int)
        return [ChoiceBlock(np.array([features, 0 * features]), targets, raters, np.zeros((2, 3, 0)), 1000.0)]

    # The solution of either linear model lies in the other's region, so whole steps alternate between them.
    estimates = RaterEstimates.from_prior(1, 0, np.ones(1))
    posterior, _ = fit_weights(linearize, np.zeros(2), estimates, prior_std=10.0)
    assert posterior.converged
    assert posterior.mean == pytest.approx(np.full(2, logit(win_fractions.mean())), abs=0.02)
