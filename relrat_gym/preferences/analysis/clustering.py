"""Clusters of raters whose random effects deviate from the shared utilities in the same direction.

Each cell of the design gives a noisy measurement of one rater's random effect on one coefficient. A Gaussian
mixture is fitted to those by EM. Each rater is scored against cluster means that omit that rater.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.special import logsumexp

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, ClusteringConfig
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import RaterClass

UNASSIGNED = -1


class RaterClusters(NamedTuple):
    """Clusters in order of decreasing size.

    Attributes:
        labels: The cluster of each rater, or `UNASSIGNED`, shape (n_raters,).
        mixture_weights: Each cluster's fraction of the typical raters, shape (n_clusters,).
        mean_effects: The deviations from the shared coefficients, shape (n_clusters, n_coefficients).
    """

    labels: np.ndarray
    mixture_weights: np.ndarray
    mean_effects: np.ndarray


class EffectMeasurements(NamedTuple):
    """Measurements of random effects. Each array has shape (n_cells,).

    Attributes:
        raters: The index of the cell's rater among those who are clustered.
        columns: The index of the cell's coefficient.
        values: The unregularized estimate of the random effect.
        noise_variances: The sampling variance of that estimate.
        overlaps: The factor by which the cell's information is shared with the rater's other cells.
        n_raters: The number of raters who are clustered.
        n_coefficients: The number of coefficients.
    """

    raters: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    noise_variances: np.ndarray
    overlaps: np.ndarray
    n_raters: int
    n_coefficients: int


class GaussianMixture(NamedTuple):
    """A mixture that has been fitted to `EffectMeasurements`.

    Attributes:
        responsibilities: The probability of each cluster for each rater, shape (n_clusters, n_raters).
        means: Shape (n_clusters, n_coefficients).
        within_variance: The variance of random effects about their cluster's mean.
        log_likelihood: The sum of the raters' leave-one-out log-likelihoods.
    """

    responsibilities: np.ndarray
    means: np.ndarray
    within_variance: float
    log_likelihood: float


def find_clusters(
    posterior: LaplacePosterior,
    rater_posterior: RationalityPosterior,
    config: ClusteringConfig = DEFAULT_ANALYSIS_CONFIG.clustering,
) -> RaterClusters | None:
    """Return clusters of the typical raters, or None unless a few explain most of the random effects.

    Args:
        posterior: The fitted coefficients and random effects.
        rater_posterior: The posterior of the raters' classes, with the population's random-effect variance.
        config: The thresholds and iteration counts.
    """
    is_typical = rater_posterior.class_probabilities[:, RaterClass.TYPICAL] > 0.5
    min_variance = config.min_variance_ratio * posterior.utility_variance
    if (
        is_typical.sum() < config.min_rater_count
        or rater_posterior.population.random_effect_variance < min_variance
    ):
        return None
    total_variance = float(np.median(posterior.raters.random_effect_variance[is_typical]))
    mixture = select_mixture(_measure_random_effects(posterior, is_typical), total_variance, config)
    if len(mixture.means) == 1:
        return None
    order = np.argsort(-mixture.responsibilities.sum(axis=1), kind="stable")
    responsibilities = mixture.responsibilities[order]
    is_assigned = responsibilities.max(axis=0) > config.min_membership_probability
    labels = np.full(len(is_typical), UNASSIGNED)
    labels[is_typical] = np.where(is_assigned, responsibilities.argmax(axis=0), UNASSIGNED)
    return RaterClusters(labels, responsibilities.mean(axis=1), mixture.means[order])


def select_mixture(
    measurements: EffectMeasurements, total_variance: float, config: ClusteringConfig
) -> GaussianMixture:
    """Add clusters one at a time, and return the mixture with the lowest penalized within-cluster variance.

    Args:
        measurements: The data.
        total_variance: The variance of the random effects, which is the prior variance of a cluster's means.
        config: The stopping rules and the penalty.
    """
    min_size = max(config.min_cluster_fraction * measurements.n_raters, config.min_cluster_size)
    single_cluster = np.ones((1, measurements.n_raters))
    mixtures = [_run_em(measurements, single_cluster, total_variance, total_variance, config.em_steps)]
    while len(mixtures) < config.max_clusters:
        previous = mixtures[-1]
        responsibilities = _split_cluster(measurements, previous, config.eigenvalue_tolerance)
        candidate = _run_em(
            measurements, responsibilities, previous.within_variance, total_variance, config.em_steps
        )
        is_insignificant = candidate.log_likelihood < previous.log_likelihood + config.min_log_likelihood_gain
        if is_insignificant or candidate.responsibilities.sum(axis=1).min() < min_size:
            break
        mixtures.append(candidate)

    def compute_penalized_variance(mixture: GaussianMixture) -> float:
        """Return the within-cluster variance of `mixture`, inflated by a constant factor for each cluster."""
        variance = mixture.within_variance + config.min_variance_ratio * total_variance
        return variance / config.max_residual_fraction ** len(mixture.means)

    return min(mixtures, key=compute_penalized_variance)


def _measure_random_effects(posterior: LaplacePosterior, rater_mask: np.ndarray) -> EffectMeasurements:
    """Return unregularized estimates of the random effects in `posterior` of the raters in `rater_mask`."""
    rater_indices = np.cumsum(rater_mask) - 1
    block_arrays = []
    for block in posterior.blocks:
        design = block.design
        precision = block.information * design.overlap
        has_unit_scale = design.gather_coefficients(posterior.terms.random_effect_scale) == 1
        mask = rater_mask[design.cell_raters] & has_unit_scale & (precision > 0)
        block_arrays.append(
            (
                rater_indices[design.cell_raters[mask]],
                design.columns[mask],
                block.random_effects[mask] + block.score[mask] / precision[mask],
                1 / precision[mask],
                design.overlap[mask],
            )
        )
    raters, columns, values, noise_variances, overlaps = map(np.concatenate, zip(*block_arrays, strict=True))
    return EffectMeasurements(
        raters, columns, values, noise_variances, overlaps, int(rater_mask.sum()), posterior.terms.n_reported
    )


def _run_em(
    measurements: EffectMeasurements,
    responsibilities: np.ndarray,
    within_variance: float,
    between_variance: float,
    n_steps: int,
) -> GaussianMixture:
    """Return the mixture after `n_steps` EM steps, with Fisher scoring for the within-cluster variance.

    Args:
        measurements: The data.
        responsibilities: The starting values, shape (n_clusters, n_raters).
        within_variance: The starting variance about a cluster's mean.
        between_variance: The prior variance of a cluster's means.
        n_steps: The number of steps.
    """
    raters, columns, values, noise_variances, overlaps, n_raters, n_coefficients = measurements
    for _ in range(n_steps):
        means = []
        log_joint = []
        score = 0.0
        information = 1e-12
        for memberships in responsibilities:
            # M-step: the posterior of this cluster's means.
            weights = memberships[raters] / (within_variance + noise_variances)
            precision = np.bincount(columns, weights, n_coefficients) + 1 / between_variance
            natural_mean = np.bincount(columns, weights * values, n_coefficients)
            means.append(natural_mean / precision)

            # E-step: each measurement's predictive distribution, from the other raters.
            cavity_precision = precision[columns] - weights
            cavity_mean = (natural_mean[columns] - weights * values) / cavity_precision
            variances = within_variance + noise_variances + 1 / cavity_precision
            squared_residuals = (values - cavity_mean) ** 2 / variances
            deviances = np.bincount(raters, squared_residuals + np.log(variances) / overlaps, n_raters)
            log_joint.append(np.log(memberships.mean() + 1e-300) - deviances / 2)

            score += memberships[raters] @ ((squared_residuals - 1 / overlaps) / variances)
            information += memberships[raters] @ (1 / overlaps / variances**2)
        log_marginal = logsumexp(log_joint, axis=0)
        responsibilities = np.exp(log_joint - log_marginal)
        within_variance = max(within_variance + score / information, 0)
    return GaussianMixture(responsibilities, np.array(means), within_variance, float(log_marginal.sum()))


def _split_cluster(
    measurements: EffectMeasurements, mixture: GaussianMixture, tolerance: float
) -> np.ndarray:
    """Return the responsibilities of `mixture` with one more cluster, shape (n_clusters + 1, n_raters).

    The cluster with the largest loadings on the first principal component of the residuals of
    `measurements` is split by the sign of those loadings. `tolerance` is the eigensolver's.
    """
    labels = mixture.responsibilities.argmax(axis=0)
    residuals = measurements.values - mixture.means[labels[measurements.raters], measurements.columns]
    weighted_residuals = residuals / (mixture.within_variance + measurements.noise_variances)
    matrix = sparse.csr_array(
        (weighted_residuals, (measurements.raters, measurements.columns)),
        (measurements.n_raters, measurements.n_coefficients),
    )
    loadings = _compute_leading_loadings(matrix, tolerance)
    parent = (mixture.responsibilities @ loadings**2).argmax()
    new_memberships = mixture.responsibilities[parent] * (loadings > 0)
    responsibilities = np.vstack([mixture.responsibilities, new_memberships])
    responsibilities[parent] -= new_memberships
    return responsibilities


def _compute_leading_loadings(residuals: sparse.csr_array, tolerance: float) -> np.ndarray:
    """Return each rater's loading on the first principal component of `residuals`, which has a row for each.

    The Gram matrix's diagonal holds each rater's noise, so ones replace it. Any constant would give the same
    eigenvectors, but ARPACK fails on a zero matrix. `tolerance` is the eigenvalue's relative error.
    """
    n_raters = residuals.shape[0]
    excess_diagonal = (residuals * residuals).sum(axis=1) - 1
    gram = LinearOperator(
        (n_raters, n_raters),
        lambda vector: residuals @ (residuals.T @ vector) - excess_diagonal * vector,
        dtype=float,
    )
    initial_vector = np.random.default_rng(0).standard_normal(n_raters)
    _, eigenvectors = eigsh(gram, 1, which="LA", v0=initial_vector, tol=tolerance)
    return eigenvectors[:, 0]
