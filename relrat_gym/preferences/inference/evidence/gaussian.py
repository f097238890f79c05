"""Evidence about raters who suggest continuous actions, from their residuals against held-out predictions.

A residual is the rater's noise, of variance 1 / β, plus the prediction's error. Answers to the same query
share the prediction's error but not their noise, so the products of their residuals estimate its variance.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.inference.rationality_posterior import (
    EXCLUDED_LOG_LIKELIHOOD,
    RationalityPosterior,
)
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.likelihoods.gaussian import compute_log_likelihood
from relrat_gym.preferences.model.population import Population


class PrecisionEstimates(NamedTuple):
    """The estimates for raters of continuous actions.

    Attributes:
        posterior: The posterior of each rater's precision β, in an arbitrary unit.
        weights: The inverse of each rater's residual variance, shape (n_raters,).
    """

    posterior: RationalityPosterior
    weights: np.ndarray


def estimate_precisions(
    residuals: np.ndarray,
    raters: np.ndarray,
    queries: np.ndarray,
    n_raters: int,
    config: SolverConfig = DEFAULT_SOLVER_CONFIG,
) -> PrecisionEstimates:
    """Return the raters' posterior, with the prediction's error variance marginalized out, and their weights.

    Args:
        residuals: Each suggestion minus the held-out prediction, shape (n_answers, n_dimensions).
        raters: Each answer's rater index.
        queries: Each answer's query ID. Answers with the same ID share a prediction.
        n_raters: The number of raters.
        config: The solver's settings.
    """
    sums_of_squares = np.bincount(raters, np.square(residuals).sum(axis=1), n_raters) + 1e-12
    counts = residuals.shape[1] * np.bincount(raters, minlength=n_raters)
    # The pooled variance is a prior that counts as one residual.
    residual_variances = (sums_of_squares + sums_of_squares.sum() / counts.sum()) / (counts + 1)

    # The prediction's share of the most precise rater's residual variance has a uniform prior.
    n_points = config.prediction_quadrature_size
    prediction_variances = (np.arange(n_points) + 0.5) / n_points * residual_variances.min()
    covariance, standard_error = _estimate_shared_variance(
        residuals, 1 / residual_variances[raters], queries, config.min_shared_queries
    )
    # Half the spacing of the quadrature points is added to the error, so that some point always has weight.
    standard_error = np.hypot(standard_error, prediction_variances[0])
    log_weights = -0.5 * ((prediction_variances - covariance) / standard_error) ** 2
    mean_prediction_variance = softmax(log_weights) @ prediction_variances

    unit = 1 / (residual_variances.min() - mean_prediction_variance) / config.top_rater_rationality
    is_typical = RATIONALITY_GRID.rater_class == RaterClass.TYPICAL
    precisions = unit * RATIONALITY_GRID.rationality[is_typical]
    log_likelihoods = np.array(
        [
            compute_log_likelihood(counts[:, None], sums_of_squares[:, None], precisions, prediction_variance)
            for prediction_variance in prediction_variances
        ]
    )
    evidence = np.full((n_raters, RATIONALITY_GRID.size), EXCLUDED_LOG_LIKELIHOOD)
    evidence[:, is_typical] = logsumexp(log_likelihoods + log_weights[:, None, None], axis=0)
    posterior = RationalityPosterior.fit_to_grid(
        evidence, Population(allows_outliers=False).to_diffuse(), config
    )
    return PrecisionEstimates(posterior, 1 / residual_variances)


def _estimate_shared_variance(
    residuals: np.ndarray, weights: np.ndarray, queries: np.ndarray, min_shared_queries: int
) -> tuple[float, float]:
    """Return the mean product of two `residuals` with the same ID in `queries`, and its standard error.

    A product is weighted by the product of its answers' `weights`. If fewer than `min_shared_queries`
    queries have several answers, the error is infinite.
    """
    _, query_indices = np.unique(queries, return_inverse=True)
    if np.count_nonzero(np.bincount(query_indices) > 1) < min_shared_queries:
        return 0.0, np.inf

    def sum_cross_products(values: np.ndarray) -> np.ndarray:
        """Return, for each query, the sum of values[i] · values[j] over its answers i ≠ j."""
        return np.bincount(query_indices, values) ** 2 - np.bincount(query_indices, values**2)

    products = np.mean([sum_cross_products(weights * dimension) for dimension in residuals.T], axis=0)
    pair_weights = sum_cross_products(weights)
    mean = products.sum() / pair_weights.sum()
    return mean, np.linalg.norm(products - mean * pair_weights) / pair_weights.sum()
