"""The population-averaged unit of the utilities: log-odds for a rater and a prompt drawn at random.

The *agreement* of a rater is E[(P(the better option wins) − ½) · d], over the answers' utility differences
d. The marginal scale is the β at which the homogeneous model has the raters' mean agreement.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.inference.significance import CONFIDENCE_LEVEL, CRITICAL_Z
from relrat_gym.preferences.model.attenuation import attenuate_rationality
from relrat_gym.preferences.model.grid import RATIONALITY_GRID

# Part of the unit's definition: contrary raters may cancel the mean agreement only down to this fraction of
# the mean absolute agreement. Otherwise an evenly divided population would have a unit of 0.
MIN_NET_AGREEMENT = 0.25

# The scales at which the agreement is tabulated for its inverse. They extend beyond the grid of β both ways.
TABULATED_SCALES = np.geomspace(1e-3, 100, 300)


class _RaterAgreements(NamedTuple):
    """Each rater's agreement. Each field has shape (n_raters,).

    Attributes:
        mean: Its estimate.
        second_moment: The square of that estimate plus the posterior variance.
        sampling_variance: The variance of the agreement observed in as many answers as the rater gave.
    """

    mean: np.ndarray
    second_moment: np.ndarray
    sampling_variance: np.ndarray


def compute_marginal_scale(
    posterior: LaplacePosterior,
    rater_posterior: RationalityPosterior,
    cdf: Callable[[np.ndarray], np.ndarray],
    studies: np.ndarray,
    prompt_variance: float,
) -> np.ndarray:
    """Return the factor that converts the fitted utilities to population-averaged logits.

    Args:
        posterior: The fit of the coefficients.
        rater_posterior: The fit of the raters.
        cdf: The link's distribution function.
        studies: Each rater's study index. Different studies share neither raters nor items.
        prompt_variance: The variance of the prompt effects, in the unit of `posterior`.

    Returns:
        Shape (2, n_studies + 1). The rows are the factor and its relative standard error over samples of
        raters. The last column is for all raters together.
    """
    differences = _compute_difference_quantiles(posterior)
    kappa = posterior.blocks[0].design.likelihood.attenuation_coefficient

    def compute_agreement(scales: np.ndarray) -> np.ndarray:
        """Return the homogeneous model's agreement at each of the `scales`."""
        probabilities = cdf(np.outer(scales, differences).ravel()).reshape(len(scales), -1)
        return (probabilities - 0.5) @ differences / len(differences)

    def attenuate_scale(scales: np.ndarray, random_effect_variances: np.ndarray) -> np.ndarray:
        """Return `scales` attenuated by both options' random effects and prompt effects."""
        return attenuate_rationality(scales, random_effect_variances + prompt_variance, 2 * kappa)

    # The added slope makes the table strictly increasing, so that it can be inverted.
    agreement_table = compute_agreement(TABULATED_SCALES) + 1e-12 * TABULATED_SCALES

    # The posterior of each rater's agreement gives its variance.
    population = rater_posterior.population
    grid_scales = attenuate_scale(
        np.abs(RATIONALITY_GRID.rationality) / np.exp(population.location),
        population.compute_random_effect_variances(RATIONALITY_GRID, posterior.utility_variance),
    )
    grid_agreement = np.where(RATIONALITY_GRID.rationality < 0, -1, 1) * compute_agreement(grid_scales)
    posterior_mean, second_moment = rater_posterior.compute_expectation(grid_agreement[:, None] ** [1, 2]).T

    # Its estimate comes from the rater parameters, because the utilities were fitted to those.
    raters = posterior.raters
    rater_scales = attenuate_scale(np.abs(raters.logit_scale), raters.random_effect_variance)
    unsigned_agreement = np.interp(rater_scales, TABULATED_SCALES, agreement_table)
    agreement = np.sign(raters.rationality) * raters.moment_ratio * unsigned_agreement

    answer_variance = np.mean(differences**2 * cdf(differences) * cdf(-differences))
    agreements = _RaterAgreements(
        mean=agreement,
        second_moment=second_moment + (agreement**2 - posterior_mean**2),
        sampling_variance=answer_variance / (_count_answers(posterior) + 1e-12),
    )
    return np.hstack(
        [
            _estimate_group_scales(agreements, groups, agreement_table)
            for groups in (studies, np.zeros_like(studies))
        ]
    )


def _estimate_group_scales(
    agreements: _RaterAgreements, groups: np.ndarray, agreement_table: np.ndarray
) -> np.ndarray:
    """Return each group's scale and its relative standard error, shape (2, n_groups).

    Args:
        agreements: Each rater's agreement.
        groups: Each rater's group index.
        agreement_table: The homogeneous model's agreement at `TABULATED_SCALES`.
    """
    counts = np.bincount(groups)
    degrees_of_freedom = np.maximum(counts - 1, 1)
    mean = np.bincount(groups, agreements.mean) / counts
    mean_abs = np.bincount(groups, np.abs(agreements.mean)) / counts
    mean_square = np.bincount(groups, agreements.second_moment) / counts
    between_variance = np.maximum(mean_square - mean**2, 0) * counts / degrees_of_freedom

    # As in a random-effects meta-analysis. The utilities' errors already include the fixed-effect variance.
    total_variance = 1 / np.bincount(groups, 1 / (between_variance[groups] + agreements.sampling_variance))
    fixed_effect_variance = 1 / np.bincount(groups, 1 / agreements.sampling_variance)
    error = np.sqrt(np.maximum(total_variance - fixed_effect_variance, 0))
    # The variance between raters is itself estimated, so the interval is Student's.
    error *= stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2) / CRITICAL_Z

    # The share of the variance between raters that is due to their signs. It is 0 without contrary raters.
    sign_variance = (mean_abs**2 - mean**2) * counts / degrees_of_freedom
    sign_share = np.minimum(sign_variance / (between_variance + 1e-300), 1)

    mean = np.maximum(mean, MIN_NET_AGREEMENT * mean_abs)
    scale = np.interp(mean, agreement_table, TABULATED_SCALES)
    # The delta method gives the error of the log scale.
    error /= np.interp(mean, agreement_table, np.gradient(agreement_table, np.log(TABULATED_SCALES)))
    # Other values of |β| leave the scale positive, so their part of the error must not extend its interval to
    # 0. Another fraction of contrary raters can negate the scale, so that part has no bound.
    magnitude_error = error * np.sqrt(1 - sign_share)
    magnitude_error /= np.hypot(1, CRITICAL_Z * magnitude_error)
    return np.array([scale, np.hypot(magnitude_error, error * np.sqrt(sign_share))])


def _count_answers(posterior: LaplacePosterior) -> np.ndarray:
    """Return the total weight of each rater's answers in `posterior`, shape (n_raters,)."""
    counts = np.zeros(posterior.raters.n_raters)
    for block in posterior.blocks:
        counts[block.design.raters] = block.design.sum_answers_by_rater(1.0)
    return counts


def _compute_difference_quantiles(posterior: LaplacePosterior) -> np.ndarray:
    """Return evenly spaced quantiles of √E[d²], for the utility difference d of each answer in `posterior`.

    At most two blocks are sampled.
    """
    terms = posterior.terms
    is_utility = terms.is_scaled & (np.arange(terms.size) < terms.n_reported)
    block_squares = []
    block_weights = []
    for block in posterior.blocks[:: math.ceil(len(posterior.blocks) / 2)]:
        design = block.design
        cell_means = design.gather_coefficients(is_utility * posterior.mean)
        cell_variances = design.gather_coefficients(is_utility * (1 / posterior.precision))
        mean = design.compute_logits(cell_means)[0]
        variance = design.compute_logits(cell_variances, squared=True)[0]
        block_squares.append(mean**2 + variance)
        block_weights.append(design.weights)
    n_quantiles = posterior.config.difference_quantile_count
    levels = (np.arange(n_quantiles) + 0.5) / n_quantiles
    quantiles = np.quantile(
        np.concatenate(block_squares), levels, weights=np.concatenate(block_weights), method="inverted_cdf"
    )
    return np.sqrt(quantiles.astype(float) + 1e-12)
