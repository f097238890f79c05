"""Textbook expectation propagation for one rater's paired comparisons, as a reference for the kernels.

It keeps a full covariance matrix, updates one site at a time, and computes tilted moments by quadrature.
It shares no code with the product, and uses neither probit attenuation nor a diagonal approximation.
"""

import numpy as np
from scipy.special import expit

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def compute_tilted_moments(cavity_mean, cavity_variance, sign):
    """Return the normalizer, mean and variance of N(η; cavity_mean, cavity_variance) · σ(sign · η)."""
    logits = cavity_mean + np.sqrt(cavity_variance) * NODES
    masses = WEIGHTS / WEIGHTS.sum() * expit(sign * logits)
    mean = np.average(logits, weights=masses)
    return masses.sum(), mean, np.average((logits - mean) ** 2, weights=masses)


def compute_log_partition(precision, natural_mean):
    """Return log ∫ exp(natural_mean · x − xᵀ · precision · x / 2) dx, without its constant factor."""
    precision = np.atleast_2d(precision)
    natural_mean = np.atleast_1d(natural_mean)
    return (natural_mean @ np.linalg.solve(precision, natural_mean) - np.linalg.slogdet(precision)[1]) / 2


def compute_log_evidence(design_matrix, outcomes, prior_mean, prior_variance, n_iterations=8):
    """Return log P(outcomes), for logits design_matrix · x and x ~ N(prior_mean, diag(prior_variance))."""
    prior_precision = np.diag(1 / prior_variance)
    prior_natural_mean = prior_mean / prior_variance
    site_precisions = np.zeros(len(outcomes))
    site_natural_means = np.zeros(len(outcomes))
    site_log_scales = np.zeros(len(outcomes))

    def compute_posterior():
        precision = prior_precision + design_matrix.T * site_precisions @ design_matrix
        return precision, prior_natural_mean + site_natural_means @ design_matrix

    for _ in range(n_iterations):
        for answer, row in enumerate(design_matrix):
            precision, natural_mean = compute_posterior()
            marginal_variance = row @ np.linalg.solve(precision, row)
            marginal_mean = row @ np.linalg.solve(precision, natural_mean)

            cavity_precision = 1 / marginal_variance - site_precisions[answer]
            cavity_natural_mean = marginal_mean / marginal_variance - site_natural_means[answer]
            normalizer, mean, variance = compute_tilted_moments(
                cavity_natural_mean / cavity_precision, 1 / cavity_precision, 2 * outcomes[answer] - 1
            )

            site_precisions[answer] = 1 / variance - cavity_precision
            site_natural_means[answer] = mean / variance - cavity_natural_mean
            site_log_scales[answer] = (
                np.log(normalizer)
                + compute_log_partition(cavity_precision, cavity_natural_mean)
                - compute_log_partition(1 / variance, mean / variance)
            )
    return (
        site_log_scales.sum()
        + compute_log_partition(*compute_posterior())
        - compute_log_partition(prior_precision, prior_natural_mean)
    )
