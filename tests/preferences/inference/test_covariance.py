"""The diagonal-plus-low-rank covariance, against dense matrices."""

import numpy as np
import pytest
from scipy import sparse

from relrat_gym.preferences.inference.covariance import Covariance

FACTOR = np.random.default_rng(0).normal(size=(4, 4))
DIAGONAL = np.array([0.5, 1.0, 2.0, 4.0])


def to_dense(covariance):
    return np.diag(covariance.diagonal) + covariance.factor @ covariance.factor.T


def test_variances_of_coefficients_and_differences_match_dense_matrix():
    covariance = Covariance(DIAGONAL, FACTOR)
    dense = to_dense(covariance)
    actual = covariance.compute_difference_variances(np.array([0, 2]), np.array([1, 2]))
    assert actual == pytest.approx([dense[0, 0] + dense[1, 1] - 2 * dense[0, 1], 0])
    assert covariance.variances == pytest.approx(dense.diagonal())


def test_conditioning_a_factor_adds_observations_to_precision_matrix():
    covariance = Covariance(np.zeros(4), FACTOR)
    precisions = np.array([2.0, 0.5])
    observations = np.array([[1, -1, 0, 0], [0, 0, 1, -1]])
    expected = np.linalg.inv(np.linalg.inv(to_dense(covariance)) + observations.T * precisions @ observations)
    actual = covariance.condition_on_differences(np.array([0, 2]), np.array([1, 3]), precisions)
    assert to_dense(actual) == pytest.approx(expected)


def test_linear_map_preserves_marginal_variances():
    covariance = Covariance(DIAGONAL, FACTOR)
    matrix = np.array([[1.0, 2, 0, 0], [0, -1, 0, 3]])
    expected = (matrix @ to_dense(covariance) @ matrix.T).diagonal()
    assert covariance.apply_linear_map(sparse.csr_array(matrix)).variances == pytest.approx(expected)


def test_samples_have_the_covariance():
    covariance = Covariance(DIAGONAL, FACTOR)
    samples = covariance.draw_samples(50_000, np.random.default_rng(1))
    assert np.cov(samples.T) == pytest.approx(to_dense(covariance), abs=0.15)
