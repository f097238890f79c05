"""The β grid and the population, against finite differences and closed forms."""

import numpy as np
import pytest
from scipy.special import log_expit

from relrat_gym.preferences.model.config import PriorConfig
from relrat_gym.preferences.model.grid import (
    CLASS_INDICATORS,
    EVIDENCE_INTERPOLATION,
    EVIDENCE_NODES,
    RATIONALITY_GRID,
)
from relrat_gym.preferences.model.population import Population


def test_gradients_match_finite_differences():
    parameters, direction = np.random.default_rng(0).normal(size=(2, 5)) / 2
    below, centre, above = (
        Population().with_parameters(parameters + step * direction) for step in (-1e-6, 0, 1e-6)
    )
    probabilities, jacobian = centre.compute_probabilities_and_jacobian()
    assert probabilities.sum() == pytest.approx(1)
    expected = np.log(above.grid_probabilities / below.grid_probabilities) / 2e-6
    assert direction @ jacobian == pytest.approx(expected, abs=1e-6)

    _, gradient = centre.compute_log_hyperprior()
    expected = (above.compute_log_hyperprior()[0] - below.compute_log_hyperprior()[0]) / 2e-6
    assert direction @ gradient == pytest.approx(expected)


@pytest.mark.parametrize(
    ("allows_outliers", "expected"), [(True, [0.6, 0.2, 0.1, 0.1]), (False, [0.75, 0.25, 0, 0])]
)
def test_class_probabilities_follow_prior_config(allows_outliers, expected):
    prior_config = PriorConfig(class_concentrations=(6, 2, 1, 1))
    population = Population.from_prior(prior_config, allows_outliers=allows_outliers)
    assert CLASS_INDICATORS @ population.grid_probabilities == pytest.approx(expected)


def test_interpolation_reproduces_binomial_log_likelihood():
    def compute_log_likelihood(rationality):
        return 15 * log_expit(rationality) + 5 * log_expit(-rationality)

    nodes = EVIDENCE_NODES.rationality
    derivatives = (compute_log_likelihood(nodes + 1e-6) - compute_log_likelihood(nodes - 1e-6)) / 2e-6
    actual = np.r_[compute_log_likelihood(nodes), derivatives] @ EVIDENCE_INTERPOLATION
    assert actual == pytest.approx(compute_log_likelihood(RATIONALITY_GRID.rationality), rel=0.02)
