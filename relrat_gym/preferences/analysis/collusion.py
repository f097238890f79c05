"""Detecting groups of raters who vote for one item, or against it, whatever it is compared with.

For each item and direction, the likelihood that some of its raters collude is divided by the fitted model's.
That ratio has the mean 1 under the model, so Markov's inequality bounds the false positive rate.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, CollusionConfig
from relrat_gym.preferences.inference.batch.block import LaplaceBlock
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.model.likelihoods import AttenuatedLikelihood, CumulativeLink

# One rater's log-likelihood ratio is clipped to this magnitude, so that exp cannot overflow.
_MAX_LOG_RATIO = 50


class CollusionGroup(NamedTuple):
    """Raters who collude on one item.

    Attributes:
        item_index: The index of the item's coefficient.
        is_promoting: True if they vote for the item, and False if they vote against it.
        raters: The indices of the members.
    """

    item_index: int
    is_promoting: bool
    raters: np.ndarray


class _CellStatistics(NamedTuple):
    """Sums over one rater's answers about one item, under the shared utilities. Shapes are (n_cells,).

    Attributes:
        raters: The cell's rater.
        items: The cell's item.
        answer_counts: The number of answers.
        excess_wins: The item's wins minus half of `answer_counts`.
        log_likelihood: The log-likelihood of the answers.
        score: Its gradient in the item's logit.
        information: Its negative second derivative.
        logit_scale: The factor from the item's utility to the rater's logits.
    """

    raters: np.ndarray
    items: np.ndarray
    answer_counts: np.ndarray
    excess_wins: np.ndarray
    log_likelihood: np.ndarray
    score: np.ndarray
    information: np.ndarray
    logit_scale: np.ndarray


def detect_collusion(
    posterior: LaplacePosterior,
    coefficients: np.ndarray,
    random_effect_variance: float,
    n_items: int,
    config: CollusionConfig = DEFAULT_ANALYSIS_CONFIG.collusion,
) -> list[CollusionGroup]:
    """Return the significant groups, in order of decreasing evidence.

    Args:
        posterior: A fit to paired comparisons.
        coefficients: Its means, with any tie thresholds at 0, since only the preferred side is tested.
        random_effect_variance: The variance of an honest rater's deviation from an item's utility.
        n_items: The number of items, whose coefficients come first.
        config: The alternative hypothesis and the false positive rate.
    """
    block_statistics = [_compute_cell_statistics(block, coefficients, n_items) for block in posterior.blocks]
    cells = _CellStatistics(*map(np.concatenate, zip(*block_statistics, strict=True)))

    # Integrate each honest rater's random effect out, by Laplace's method.
    prior_variance = cells.logit_scale**2 * random_effect_variance
    posterior_variance = prior_variance / (1 + prior_variance * cells.information)
    shrinkage = posterior_variance * cells.information
    honest_log_likelihood = (
        cells.log_likelihood + (posterior_variance * cells.score**2 + np.log1p(-shrinkage)) / 2
    )

    min_log_evidence = np.log(2 * n_items / config.false_positive_rate)  # Bonferroni, for both directions
    detections = []
    for sign in (1, -1):
        log_ratios = _compute_colluding_log_likelihood(cells, sign, config.compliance) - honest_log_likelihood
        likelihood_ratios = np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))
        log_evidence = _compute_log_evidence(cells, likelihood_ratios, 1 - shrinkage, sign, n_items, config)
        is_member = likelihood_ratios > 1 / config.member_prior_odds
        for item in np.flatnonzero(log_evidence > min_log_evidence).tolist():
            members = cells.raters[(cells.items == item) & is_member]
            if len(members) >= config.min_group_size:
                detections.append((log_evidence[item], CollusionGroup(item, sign > 0, members)))
    detections.sort(key=itemgetter(0), reverse=True)
    return [group for _, group in detections]


def _compute_colluding_log_likelihood(cells: _CellStatistics, sign: int, compliance: float) -> np.ndarray:
    """Return the log-likelihood of `cells` if each answer has the direction `sign` with rate `compliance`."""
    balanced_term = cells.answer_counts / 2 * np.log(compliance * (1 - compliance))
    return balanced_term + sign * cells.excess_wins * np.log(compliance / (1 - compliance))


def _compute_log_evidence(
    cells: _CellStatistics,
    likelihood_ratios: np.ndarray,
    information_fractions: np.ndarray,
    sign: int,
    n_items: int,
    config: CollusionConfig,
) -> np.ndarray:
    """Return the log Bayes factor for collusion on each item, shape (`n_items`,).

    Args:
        cells: The statistics of each rater and item.
        likelihood_ratios: Each cell's likelihood for a colluding rater over that for an honest one.
        information_fractions: The fraction of each cell's information that its random effect leaves.
        sign: 1 for votes for the item, and −1 for votes against it.
        n_items: The number of items.
        config: The group fractions and logit shifts to average over.
    """
    log_bayes_factors = []
    for shift in config.logit_shifts:
        # The group has biased the fit, so an honest rater is evaluated at the item's logit without it.
        log_ratios = -information_fractions * shift * (sign * cells.score + shift * cells.information / 2)
        honest_ratios = np.exp(np.clip(log_ratios, -_MAX_LOG_RATIO, _MAX_LOG_RATIO))
        for fraction in config.group_fractions:
            mixture_ratios = (1 - fraction) * honest_ratios + fraction * likelihood_ratios
            log_bayes_factors.append(np.bincount(cells.items, np.log(mixture_ratios), n_items))
    return logsumexp(log_bayes_factors, axis=0) - np.log(len(log_bayes_factors))


def _compute_cell_statistics(block: LaplaceBlock, coefficients: np.ndarray, n_items: int) -> _CellStatistics:
    """Return the statistics of the cells of `block` on the first `n_items` of `coefficients`."""
    design = block.design
    outcomes = vars(design.likelihood)["outcomes"]
    likelihood = design.likelihood
    if isinstance(likelihood, CumulativeLink):
        likelihood = likelihood.link(outcomes)
    # Any further logits are tie thresholds.
    logits = design.compute_logits(block.logit_scale * design.gather_coefficients(coefficients))[:1]
    logit_variance = design.compute_logits(block.logit_variance, squared=True)[0]
    derivatives = AttenuatedLikelihood(likelihood, logit_variance).compute_derivatives(logits)

    def sum_by_cell(answer_values: np.ndarray, squared: bool = False) -> np.ndarray:
        """Sum `answer_values` over each cell, times the design's entries, or their squares if `squared`."""
        return design.sum_by_cell(np.array(np.broadcast_to(answer_values, design.cells.shape[:2])), squared)

    statistics = _CellStatistics(
        raters=design.cell_raters,
        items=design.columns,
        answer_counts=design.gram_diagonal,
        excess_wins=sum_by_cell(outcomes - 0.5),
        log_likelihood=sum_by_cell(likelihood.compute_derivatives(logits).log_likelihood, squared=True),
        score=sum_by_cell(derivatives.score),
        information=sum_by_cell(derivatives.curvature, squared=True),
        logit_scale=block.logit_scale,
    )
    is_item = design.columns < n_items
    return _CellStatistics(*(array[is_item] for array in statistics))
