"""The probability that one option of a pair is preferred, from the few labels that the pair has.

Each pair's utility difference is marginalized on a grid, under a symmetric prior that is fitted to all pairs
(empirical Bayes). That suits both data in which most pairs are close and data in which few are.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, ConsensusConfig


def compute_preference_probabilities(
    compute_log_likelihoods: Callable[[np.ndarray], np.ndarray],
    predicted_differences: np.ndarray,
    prior_std: float,
    config: ConsensusConfig = DEFAULT_ANALYSIS_CONFIG.consensus,
) -> np.ndarray:
    """Return the posterior probability that each pair's utility difference is positive, shape (n_pairs,).

    Args:
        compute_log_likelihoods: Maps a difference for each pair to the log-likelihood of that pair's labels.
        predicted_differences: The differences as predicted without those labels, shape (n_pairs,).
        prior_std: An initial estimate of the standard deviation of the prediction errors.
        config: The grid and the settings of the prior.
    """
    half_range = config.grid_half_range
    offsets = np.sinh(np.linspace(-half_range, half_range, config.grid_size)) * config.grid_scale
    bin_widths = np.gradient(offsets)
    log_likelihoods = [
        compute_log_likelihoods(predicted_differences + prior_std * offset) for offset in offsets
    ]
    likelihoods = softmax(log_likelihoods, axis=0).T
    normal_weights = softmax(np.log(bin_widths) - offsets**2 / 2)
    weights = _fit_symmetric_prior(likelihoods, normal_weights, config)
    # A grid point stands for a bin, which may extend to both sides of 0.
    standardized_differences = predicted_differences[:, None] / prior_std + offsets
    positive_fractions = expit(config.step_sharpness * standardized_differences / bin_widths)
    return (likelihoods * positive_fractions) @ weights / (likelihoods @ weights)


def _fit_symmetric_prior(
    likelihoods: np.ndarray, initial_weights: np.ndarray, config: ConsensusConfig
) -> np.ndarray:
    """Return the prior weight of each grid point, fitted by EM to `likelihoods`, shape (n_pairs, grid_size).

    `initial_weights` are also the mean of the Dirichlet hyperprior, whose strength is in `config`.
    """
    sample = likelihoods[:: math.ceil(len(likelihoods) / config.max_sample_size)]
    weights = initial_weights
    for _ in range(config.em_steps):
        counts = weights * (1 / (sample @ weights) @ sample) + config.prior_pair_count * initial_weights
        weights = (counts + counts[::-1]) / (2 * counts.sum())
    return weights
