"""Selection of optional terms, by score tests on the residuals of the homogeneous fit."""

from dataclasses import replace

import numpy as np

from relrat_gym.preferences.inference.significance import DETECTION_Z
from relrat_gym.ranking.data.aggregation import thin_rows
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.model.design import (
    LARGE_TABLE_ROWS,
    compute_logits,
    compute_prompt_effect_keys,
    list_prompt_effect_keys,
)
from relrat_gym.ranking.model.ordinal import estimate_threshold_factors
from relrat_gym.ranking.model.specification import TREND, Model
from relrat_gym.tables.comparisons import Comparisons

# The family-wise error rate of the test for one outlying cluster. A fit runs several such tests.
OUTLIER_SIGNIFICANCE = 0.005
# An excess win rate of the first side below one percentage point is significant only in very large tables,
# and does not change a ranking.
MIN_POSITION_ADVANTAGE = 0.01
# If a smaller fraction of the rows is balanced between the sides, the position bias is confounded with the
# utilities of the items that come first.
MIN_SIDE_BALANCE = 0.1
# A threshold factor is one number per rater, so this many of a rater's rows are enough to estimate it.
THRESHOLD_SAMPLE_ROWS_PER_RATER = 50
_ROUNDING_MARGIN = 1e-9  # keeps residuals that are 0 but for rounding from being significant


def select_terms(
    model: Model,
    comparisons: Comparisons,
    graph: WinGraph,
    coefficients: np.ndarray,
    detect_position_bias: bool,
) -> Model:
    """Return `model` with the optional terms that the data support, or the same object if there are none.

    Args:
        model: The specification that the user asked for.
        comparisons: The rows, or a subsample of them.
        graph: The comparison graph of all rows.
        coefficients: Those of the homogeneous fit of `model`.
        detect_position_bias: Whether to test for position biases.
    """
    logits = compute_logits(model, comparisons, coefficients)
    residuals = comparisons.score - model.likelihood_class.cdf(logits)
    model = _select_threshold_factors(model, comparisons, coefficients)
    if detect_position_bias and has_presentation_order(comparisons):
        model = _select_position_biases(model, comparisons, residuals)
    model = _select_prompt_effects(model, comparisons, residuals)
    model = _select_random_slopes(model, comparisons)
    return _select_trend(model, graph)


def has_presentation_order(comparisons: Comparisons) -> bool:
    """Return whether the sides of `comparisons` can be the displayed ones, and not winner and loser."""
    return comparisons.sides_known and comparisons.score.min() < 0.5 < comparisons.score.max()


def estimate_position_advantage(comparisons: Comparisons, residuals: np.ndarray) -> float:
    """Return the mean of `residuals` over `comparisons`, or 0 if it is insignificant or negligible."""
    total = comparisons.weight @ residuals
    advantage = total / comparisons.weight.sum()
    is_significant = _has_outlier(total, comparisons.weight @ residuals**2)
    return float(advantage) if is_significant and abs(advantage) > MIN_POSITION_ADVANTAGE else 0.0


def _select_threshold_factors(model: Model, comparisons: Comparisons, coefficients: np.ndarray) -> Model:
    """Return `model` with a threshold factor for each rater, if several raters in `comparisons` grade."""
    if model.grade_count < 2 or len(comparisons.raters) < 2:
        return model
    max_rows = max(THRESHOLD_SAMPLE_ROWS_PER_RATER * len(comparisons.raters), LARGE_TABLE_ROWS)
    sample = thin_rows(comparisons, max_rows)
    factors = estimate_threshold_factors(
        model, sample, coefficients, compute_logits(model, sample, coefficients)
    )
    return replace(model, threshold_factors=factors.tolist())


def _select_position_biases(model: Model, comparisons: Comparisons, residuals: np.ndarray) -> Model:
    """Return `model` with the shared and individual position biases that `residuals` show."""
    advantage = estimate_position_advantage(comparisons, residuals)
    has_rater_biases = len(comparisons.raters) > 1 and _has_cluster_effects(
        comparisons.rater, residuals - advantage, comparisons.weight
    )
    if not (advantage or has_rater_biases):
        return model
    has_shared_bias = bool(advantage) and _has_balanced_sides(comparisons)
    return replace(model, has_position_bias=has_shared_bias, has_rater_position_biases=has_rater_biases)


def _select_prompt_effects(model: Model, comparisons: Comparisons, residuals: np.ndarray) -> Model:
    """Return `model` with an effect for each (prompt, item), if `residuals` are correlated within them."""
    if not comparisons.prompts:
        return model
    effect_keys = list_prompt_effect_keys(comparisons)
    if len(effect_keys) == len(np.unique(effect_keys % len(comparisons.items))):
        return model  # each item has one prompt, so the effects would duplicate the utilities
    side_keys = compute_prompt_effect_keys(comparisons)
    has_prompt = side_keys >= 0
    clusters = np.searchsorted(effect_keys, side_keys[has_prompt])
    side_residuals = np.array([residuals, -residuals])[has_prompt]
    side_weights = np.array([comparisons.weight, comparisons.weight])[has_prompt]
    if not _has_cluster_effects(clusters, side_residuals, side_weights):
        return model
    return replace(model, prompts=comparisons.prompts, prompt_effect_keys=effect_keys)


def _select_random_slopes(model: Model, comparisons: Comparisons) -> Model:
    """Return `model` with a slope for each rater and covariate, if `comparisons` has several raters."""
    if not (model.covariates and model.has_item_effects and len(comparisons.raters) > 1):
        return model
    scales = {
        name: float(np.sqrt(np.mean(differences**2))) or 1.0
        for name, differences in comparisons.covariates.items()
    }
    return replace(model, random_slope_scales=scales)


def _select_trend(model: Model, graph: WinGraph) -> Model:
    """Return `model` with a feature along the bottleneck of `graph`, if it has one.

    Independent priors on the items would otherwise shrink that weakly measured direction too much.
    """
    direction = graph.find_bottleneck_direction() if model.has_item_effects else None
    return model if direction is None else replace(model, features={TREND: direction[:, None]})


def _has_balanced_sides(comparisons: Comparisons) -> bool:
    """Return whether the items of `comparisons` occur on both sides enough to identify a position bias."""
    first_counts = np.bincount(comparisons.item_a, comparisons.weight, len(comparisons.items))
    second_counts = np.bincount(comparisons.item_b, comparisons.weight, len(comparisons.items))
    imbalance = np.sum((first_counts - second_counts) ** 2 / (first_counts + second_counts + 1e-300))
    return bool(imbalance < (1 - MIN_SIDE_BALANCE) * 2 * comparisons.weight.sum())


def _has_cluster_effects(clusters: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether the score test for a variance component, or the test for an outlier, rejects.

    Args:
        clusters: The cluster index of each row.
        residuals: The observed minus the predicted score of each row.
        weights: The weight of each row.
    """
    squares = np.square(residuals)
    totals = np.bincount(clusters, weights * residuals)
    variances = np.bincount(clusters, weights * squares)
    fourth_moments = np.bincount(clusters, weights * np.square(squares))
    score = (totals**2 - variances).sum()
    score_std = np.sqrt(2 * np.maximum(variances**2 - fourth_moments, 0).sum())
    has_variance_component = bool(score_std and score > DETECTION_Z * score_std + _ROUNDING_MARGIN)
    return has_variance_component or _has_outlier(totals, variances)


def _has_outlier(totals: np.ndarray, variances: np.ndarray) -> bool:
    """Return whether any of `totals` differs from 0, given their `variances`, under a Bonferroni bound."""
    critical_chi_square = 2 * np.log(np.size(totals) / OUTLIER_SIGNIFICANCE)
    return bool(np.any(totals**2 > critical_chi_square * variances + _ROUNDING_MARGIN))
