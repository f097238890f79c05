"""A factor model of how the raters agree with a reward model's scores over the course of training.

The scored pairs are split into consecutive blocks. A rater's agreement in a block is Σ y · d / Σ |d| over
their score differences d and their labels y = ±1. For rater k in block t, the model is

    agreement[t, k] = quality[t] · reliability[k] + memorization[t] · shift[t, k] + noise

The first term holds for held-out scores, whatever the reward model has learned. The second, with
memorization ≥ 0, is the effect of having trained on the same pairs: it moves the agreement towards the sign
with which the rater's pairs were trained, however unreliable the rater. The priors are N(0, 1) for a quality,
N(μ, 1) for a reliability and N(1, 1) for μ.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from relrat_agents.rewards.rater_loss.config import RaterLossConfig

EPSILON = 1e-12  # added to divisors that are 0 if a block has no scores, or only one rater
VARIANCE_PSEUDO_COUNT = 4  # as in the Agresti-Coull interval, so that a few unanimous pairs are not certain


class ScoredPairs(NamedTuple):
    """Labelled pairs, in the order of training. Each field has shape (n_pairs,)."""

    score_differences: np.ndarray  # the first option's score minus the second's; 0 carries no evidence
    labels: np.ndarray  # the probability that the first option was preferred
    rater_indices: np.ndarray
    loss_rationalities: np.ndarray  # the β with which the model was trained on the pair


class CalibratedScores(NamedTuple):
    """The result of `calibrate_scores`. Each field has shape (n_pairs,)."""

    logits: np.ndarray  # the expected utility difference given the scores, up to one common factor
    evidence_weights: np.ndarray  # from 0 for a memorized score to 1 for a held-out one


class _BlockStatistics(NamedTuple):
    """The data of the factor model. Each field has shape (n_blocks, n_raters)."""

    agreements: np.ndarray
    precisions: np.ndarray  # of the agreements
    directions: np.ndarray  # the mean sign of the rater's `loss_rationalities`, up to the end of the block


class _Reliabilities(NamedTuple):
    """The normal posterior of the raters' reliabilities."""

    means: np.ndarray  # shape (n_raters,)
    variances: np.ndarray  # given μ; each is also the derivative of the rater's mean in μ
    location_variance: float  # of μ


def calibrate_scores(
    pairs: ScoredPairs, rater_count: int, is_held_out: bool, config: RaterLossConfig
) -> CalibratedScores:
    """Return the scores of `pairs` on one scale and with one sign, and their weights as evidence.

    Args:
        pairs: At least one pair.
        rater_count: The number of raters.
        is_held_out: Whether all of `pairs` are known to be of the first epoch.
        config: The sizes of the blocks, and the settings of the fit.
    """
    block_indices = _assign_blocks(len(pairs.labels), config)
    differences = _standardize_by_block(pairs.score_differences, block_indices)
    statistics = _compute_block_statistics(
        pairs._replace(score_differences=differences), block_indices, rater_count
    )
    qualities, block_weights = _fit_blocks(statistics, is_held_out, config)
    weights = block_weights[block_indices]
    burn_in_weights = np.minimum(weights.cumsum() / (config.burn_in_fraction * weights.sum()), 1)
    return CalibratedScores(qualities[block_indices] * differences, burn_in_weights * weights)


def _assign_blocks(pair_count: int, config: RaterLossConfig) -> np.ndarray:
    """Return the block index of each of `pair_count` pairs. The sizes of the blocks grow geometrically."""
    growth_factor = config.block_growth_factor
    relative_indices = (np.arange(pair_count) + 0.5) / config.first_block_size
    return (np.log1p((growth_factor - 1) * relative_indices) / np.log(growth_factor)).astype(int)


def _standardize_by_block(differences: np.ndarray, block_indices: np.ndarray) -> np.ndarray:
    """Return `differences`, divided by the root mean square of the nonzero ones in their block."""
    squared_sums = np.bincount(block_indices, differences**2)
    counts = np.bincount(block_indices, differences != 0)
    return differences * np.sqrt(counts / np.where(counts, squared_sums, 1))[block_indices]


def _compute_block_statistics(
    pairs: ScoredPairs, block_indices: np.ndarray, rater_count: int
) -> _BlockStatistics:
    """Return the `_BlockStatistics` of `pairs`, whose score differences are standardized."""
    cell_indices = block_indices * rater_count + pairs.rater_indices
    cell_count = (block_indices[-1] + 1) * rater_count

    def sum_by_cell(values: np.ndarray) -> np.ndarray:
        """Return the sums of `values`, shape (n_blocks, n_raters)."""
        return np.bincount(cell_indices, values, cell_count).reshape(-1, rater_count)

    differences = pairs.score_differences
    magnitude_sums = sum_by_cell(np.abs(differences))
    agreements = sum_by_cell((2 * pairs.labels - 1) * differences) / (magnitude_sums + EPSILON)
    effective_counts = magnitude_sums**2 / (sum_by_cell(differences**2) + EPSILON)
    variances = 1 - agreements**2 * effective_counts / (effective_counts + VARIANCE_PSEUDO_COUNT)
    sign_sums = sum_by_cell(np.sign(pairs.loss_rationalities)).cumsum(axis=0)
    pair_counts = sum_by_cell(np.ones(len(differences))).cumsum(axis=0)
    return _BlockStatistics(agreements, effective_counts / variances, sign_sums / np.maximum(pair_counts, 1))


def _fit_blocks(
    statistics: _BlockStatistics, is_held_out: bool, config: RaterLossConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's quality and its weight as evidence, by incremental EM.

    The blocks enter in order, and each is tested against the earlier ones. If all entered at once, many
    memorized epochs would outweigh the first one, and pass for held out.
    """
    block_count, rater_count = statistics.precisions.shape
    reliabilities = _Reliabilities(np.ones(rater_count), np.ones(rater_count), 1.0)
    block_precisions = statistics.precisions.sum(axis=1)
    weights = np.ones(block_count)
    for index in range(block_count):
        earlier_precision = weights[:index] @ block_precisions[:index]
        if earlier_precision and not is_held_out:
            block = _BlockStatistics(*(field[index] for field in statistics))
            log_likelihood_ratio = _compute_memorization_evidence(block, reliabilities)
            held_out_probability = expit(config.held_out_log_odds - log_likelihood_ratio)
            # Moment matching: the block moves an estimate by that fraction of its full effect, at any size.
            precision_ratio = block_precisions[index] / earlier_precision
            weights[index] = held_out_probability / (1 + (1 - held_out_probability) * precision_ratio)
        prefix = _BlockStatistics(*(field[: index + 1] for field in statistics))
        for _ in range(config.iterations_per_block):
            qualities = _estimate_qualities(prefix, reliabilities)
            reliabilities = _estimate_reliabilities(prefix, qualities, weights[: index + 1])
    return _estimate_qualities(statistics, reliabilities), weights


def _estimate_qualities(statistics: _BlockStatistics, reliabilities: _Reliabilities) -> np.ndarray:
    """Return each block's quality given `reliabilities`. It is negative if the reward model is reversed."""
    precisions = 1 + statistics.precisions @ (reliabilities.means**2 + reliabilities.variances)
    return (statistics.precisions * statistics.agreements) @ reliabilities.means / precisions


def _estimate_reliabilities(
    statistics: _BlockStatistics, qualities: np.ndarray, block_weights: np.ndarray
) -> _Reliabilities:
    """Return the posterior given `qualities` or their negation, whichever is more probable.

    Each block's log-likelihood is multiplied by its entry of `block_weights`.
    """
    information = (block_weights * qualities**2) @ statistics.precisions
    natural_means = (block_weights * qualities) @ (statistics.precisions * statistics.agreements)
    variances = 1 / (1 + information)
    if variances @ natural_means < 0:
        natural_means = -natural_means
    location_variance = 1 / (1 + variances @ information)
    location = location_variance * (1 + variances @ natural_means)
    return _Reliabilities(variances * (location + natural_means), variances, location_variance)


def _compute_memorization_evidence(block: _BlockStatistics, reliabilities: _Reliabilities) -> float:
    """Return the log-likelihood ratio of the best memorization ≥ 0 against none, for one `block`.

    Only the part of the shifts that is orthogonal to the `reliabilities` is evidence, because a higher
    quality explains the rest. The fields of `block` have shape (n_raters,).
    """
    means, variances, location_variance = reliabilities
    # This moment estimate of quality², unlike a regression on `means`, holds even if `means` are poor.
    excess_squares = block.precisions @ block.agreements**2 - np.count_nonzero(block.precisions)
    squared_quality = max(excess_squares, 0) / (1 + block.precisions @ (means**2 + variances))
    precisions = block.precisions / (1 + block.precisions * squared_quality * variances)

    regression_weights = precisions * means / (precisions @ means**2 + EPSILON)
    expected_agreements = (regression_weights @ block.agreements) * means
    shifts = block.directions - np.abs(block.directions) * expected_agreements
    contrasts = shifts - (regression_weights @ shifts) * means
    score = (precisions * contrasts) @ block.agreements
    score_variance = precisions @ contrasts**2
    score_variance += squared_quality * location_variance * ((precisions * contrasts) @ variances) ** 2
    return float(max(score, 0) ** 2 / (2 * score_variance + EPSILON))
