"""The columns of `Fit.raters`. Their names are part of the JSON, CSV and saved formats."""

from typing import Any

import numpy as np

from relrat_gym.preferences.analysis.classification import classify_raters
from relrat_gym.preferences.analysis.information import compute_answer_bits
from relrat_gym.ranking.data.aggregation import subsample_rows, thin_rows
from relrat_gym.ranking.data.counts import count_answers_by_rater
from relrat_gym.ranking.diagnostics.camps import Camp
from relrat_gym.ranking.diagnostics.rater_flags import CovariateEffects, RaterFlag
from relrat_gym.ranking.estimation.pipeline import EstimationResult
from relrat_gym.ranking.model.design import LARGE_TABLE_ROWS, compute_utility_differences

# The `bits` column is a mean that is shown to two decimals, for which this many of a rater's rows suffice.
BITS_SAMPLE_ROWS_PER_RATER = 100


def build_rater_columns(
    estimation: EstimationResult,
    covariate_effects: dict[str, CovariateEffects],
    camps: list[Camp],
    flags: list[RaterFlag],
) -> dict[str, list]:
    """Return the rater table of `estimation` by column name, with a value for each named rater.

    Args:
        estimation: The fit.
        covariate_effects: The raters' slopes, by covariate name.
        camps: The clusters of raters.
        flags: The flags on raters.
    """
    model = estimation.fitted.model
    columns, verdicts = _summarize_rationalities(estimation)
    answer_counts = count_answers_by_rater(estimation.comparisons)
    columns["answers"] = answer_counts
    columns["bits"] = _compute_bits_per_answer(estimation, answer_counts)
    columns["verdict"] = verdicts
    if model.has_rater_position_biases:
        columns["position_bias"] = model.compute_position_biases(estimation.solution.mean)
    if model.threshold_factors:
        columns["threshold_factor"] = np.array(model.threshold_factors)
    for name, effects in covariate_effects.items():
        columns[f"{name}_effect"] = effects.slopes
        columns[f"{name}_effect_se"] = effects.standard_errors

    # A table without a rater column has one β, but no row.
    table = {name: values[: len(model.raters)].tolist() for name, values in columns.items()}
    if estimation.solution.has_estimated_rationalities:
        camp_by_rater = {rater: number for number, camp in enumerate(camps, 1) for rater in camp.members}
        table["camp"] = [camp_by_rater.get(rater) for rater in model.raters]
        table["flags"] = _join_flag_labels(flags, len(model.raters))
    return table


def _summarize_rationalities(estimation: EstimationResult) -> tuple[dict[str, Any], np.ndarray]:
    """Return the columns for β and its uncertainty in `estimation`, and the verdicts (None for a fixed β)."""
    rater_posterior = estimation.fitted.estimate.rater_posterior
    if rater_posterior is None:
        fixed = estimation.solution.rationalities
        columns = {"rationality": fixed, "se": np.zeros_like(fixed), "low": fixed, "high": fixed}
        return columns, np.full(len(fixed), None)
    classification = classify_raters(rater_posterior, estimation.config.is_trusted)
    columns = {
        "rationality": classification.rationality,
        "se": classification.standard_error,
        "low": classification.lower_bound,
        "high": classification.upper_bound,
    }
    return columns, classification.verdict


def _compute_bits_per_answer(estimation: EstimationResult, answer_counts: np.ndarray) -> np.ndarray:
    """Return the mean information in an answer of each rater in `estimation`, who gave `answer_counts`."""
    model, estimate = estimation.fitted
    comparisons = estimation.comparisons
    if answer_counts.min() > BITS_SAMPLE_ROWS_PER_RATER:
        sample = thin_rows(comparisons, max(BITS_SAMPLE_ROWS_PER_RATER * model.rater_count, LARGE_TABLE_ROWS))
    else:
        sample = subsample_rows(comparisons)
    differences = compute_utility_differences(model, sample, estimation.solution.mean)
    margins = np.abs(estimate.posterior.raters.rationality[sample.rater] * differences)
    row_bits = compute_answer_bits(model.likelihood_class.cdf(margins))
    total_bits = np.bincount(sample.rater, sample.weight * row_bits, model.rater_count)
    total_weights = np.bincount(sample.rater, sample.weight, model.rater_count)
    if comparisons.answer is not None:
        # A ranking has the information of all its pairs.
        pair_counts = np.bincount(comparisons.rater, comparisons.weight, model.rater_count)
        total_bits = pair_counts / np.maximum(answer_counts, 1e-300) * total_bits
    return total_bits / np.maximum(total_weights, 1e-300)


def _join_flag_labels(flags: list[RaterFlag], rater_count: int) -> list[str]:
    """Return, for each of `rater_count` raters, the labels of their `flags` joined by "; "."""
    labels_by_rater: list[list[str]] = [[] for _ in range(rater_count)]
    for flag in flags:
        for rater in flag.raters:
            labels_by_rater[rater].append(flag.label)
    return ["; ".join(labels) for labels in labels_by_rater]
