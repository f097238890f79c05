"""Ties and graded answers under the cumulative link (McCullagh 1980).

A rater perceives the logit η plus noise, and reports the interval in which it falls. The intervals are
symmetric about 0, and their thresholds are coefficients. An unbounded interval is a win by more than its
threshold, and a bounded one is a tie around its midpoint, so `CumulativeLink` is the likelihood of both.
Raters differ in how readily they give strong grades, so each has a factor on the thresholds.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from relrat_gym.preferences.model.grid import select_coarse_rationalities
from relrat_gym.ranking.model.entries import DesignEntry, evaluate_entries
from relrat_gym.ranking.model.specification import THRESHOLDS, Model
from relrat_gym.tables.comparisons import Comparisons

MAX_GRADES = 5  # on each side; finer scales, such as sliders, are binned at their quantiles
TIE_GRADE = 0
UNGRADED = -1

# The quadrature grids of `estimate_threshold_factors`: a rater's log factor, the standard deviation of its
# prior (from effectively none to a threefold spread), and β (from contrary to expert).
_LOG_FACTOR_GRID = np.linspace(-2, 2, 17)
_PRIOR_STD_GRID = np.array([0.01, 0.15, 0.3, 0.5, 0.8, 1.2])
_RATIONALITY_GRID = np.r_[-1, 0, select_coarse_rationalities(ratio=1.55, lower_bound=0.3, upper_bound=3.6)]


class ThresholdDesign(NamedTuple):
    """The interval that each row reports, as linear functions of the thresholds.

    Attributes:
        offset: The entries that are added to the logit, to center it on the interval's midpoint.
        half_width: The entries of half a bounded interval's width, or of an unbounded one's threshold.
        is_bounded: Whether each row's interval is bounded, shape (n_rows,).
    """

    offset: list[DesignEntry]
    half_width: list[DesignEntry]
    is_bounded: np.ndarray


def encode_grades(comparisons: Comparisons, has_cumulative_ties: bool) -> tuple[Comparisons, int]:
    """Return `comparisons` with preference strengths coded as 1, 2, …, and the number of those codes.

    With `has_cumulative_ties`, ungraded rows get `TIE_GRADE`, so that the tie threshold applies to them.
    """
    if comparisons.grade is None:
        return comparisons, 0
    is_graded = (comparisons.grade > 0) & (comparisons.weight > 0)
    strengths = comparisons.grade[is_graded]
    upper_edges = np.unique(strengths)
    if len(upper_edges) > MAX_GRADES:
        levels = np.arange(1, MAX_GRADES + 1) / MAX_GRADES
        upper_edges = np.unique(np.quantile(strengths, levels, method="lower"))
    other_grades = np.where(has_cumulative_ties | (comparisons.grade == TIE_GRADE), TIE_GRADE, UNGRADED)
    grades = np.where(is_graded, np.searchsorted(upper_edges, comparisons.grade) + 1, other_grades)
    return replace(comparisons, grade=grades.astype(np.int8)), len(upper_edges)


def pad_empty_grades(model: Model, comparisons: Comparisons) -> Comparisons:
    """Return `comparisons` with half an answer (Jeffreys' prior) in each unused bounded interval of `model`.

    A subset of the rows, such as the trusted raters', may not use a grade. Its maximum-likelihood width is
    then 0, where Newton's method stalls. The added rows compare an item with itself, so they inform only the
    thresholds.
    """
    bounded_grades = np.arange(TIE_GRADE if model.has_tie_threshold else 1, max(model.grade_count, 1))
    if not len(bounded_grades):
        return comparisons
    grades = (
        np.where(comparisons.tie, TIE_GRADE, UNGRADED) if comparisons.grade is None else comparisons.grade
    )
    empty_grades = np.setdiff1d(bounded_grades, grades[comparisons.weight > 0])
    if not len(empty_grades):
        return comparisons

    row_count = len(comparisons)
    padded = comparisons.take(np.minimum(np.arange(row_count + len(empty_grades)), row_count - 1))
    added_rows = slice(row_count, None)
    padded.item_b[added_rows] = padded.item_a[added_rows]
    padded.tie[added_rows] = empty_grades == TIE_GRADE
    padded.score[added_rows] = np.where(empty_grades == TIE_GRADE, 0.5, 1)
    padded.weight[added_rows] = 0.5
    for differences in padded.covariates.values():
        differences[added_rows] = 0
    if padded.grade is not None:
        padded.grade[added_rows] = empty_grades
    return padded


def build_threshold_design(model: Model, comparisons: Comparisons) -> ThresholdDesign:
    """Return the interval of each row of `comparisons`, scaled by any `model.threshold_factors`."""
    design = _build_shared_threshold_design(model, comparisons)
    if not model.threshold_factors:
        return design
    factors = np.take(model.threshold_factors, comparisons.rater)
    return ThresholdDesign(
        offset=[DesignEntry(entry.column, entry.value * factors) for entry in design.offset],
        half_width=[DesignEntry(entry.column, entry.value * factors) for entry in design.half_width],
        is_bounded=design.is_bounded,
    )


def _build_shared_threshold_design(model: Model, comparisons: Comparisons) -> ThresholdDesign:
    """Return the interval of each row of `comparisons`, for a threshold factor of 1 in `model`."""
    first_column = model.slices[THRESHOLDS].start
    if comparisons.grade is None or model.grade_count < 2:
        # The only threshold is that of ties.
        value: Any = 1.0 if comparisons.grade is None else (comparisons.grade != UNGRADED).astype(float)
        return ThresholdDesign([], [DesignEntry(first_column, value)], comparisons.tie & (value > 0))

    # The lower and upper thresholds bound the absolute value of the perceived logit.
    grades = comparisons.grade.astype(np.int32)
    lower_columns = first_column + np.maximum(grades, 1) - 2 + model.has_tie_threshold
    has_lower = (grades != UNGRADED) & (lower_columns >= first_column)
    has_upper = (grades > TIE_GRADE) & (grades < model.grade_count)
    upper_columns = np.where(has_upper, lower_columns + 1, first_column)
    lower_columns = np.maximum(lower_columns, first_column)
    offset_values = (0.5 - comparisons.score) * has_upper
    return ThresholdDesign(
        offset=[
            DesignEntry(lower_columns, offset_values * has_lower),
            DesignEntry(upper_columns, offset_values),
        ],
        half_width=[
            DesignEntry(lower_columns, has_lower * np.where(has_upper, -0.5, 1)),
            DesignEntry(upper_columns, has_upper / 2),
        ],
        is_bounded=has_upper | (comparisons.tie & has_lower),
    )


def estimate_threshold_factors(
    model: Model, comparisons: Comparisons, coefficients: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """Return each rater's factor on the thresholds, shape (n_raters,), shrunk to 1 by empirical Bayes.

    β is marginalized, because a high β also gives strong grades. Unlike a small factor, it does so only for
    large utility differences, and seldom for the wrong side.

    Args:
        model: A specification with at least two grades.
        comparisons: The graded rows.
        coefficients: Those of the homogeneous fit of `model`.
        logits: That fit's logit for each row.
    """
    log_likelihoods = _compute_factor_log_likelihoods(model, comparisons, coefficients, logits)
    likelihoods = softmax(log_likelihoods, axis=0).T
    priors = softmax(-0.5 * (_LOG_FACTOR_GRID / _PRIOR_STD_GRID[:, None]) ** 2, axis=1)
    log_evidence = np.log(likelihoods @ priors.T + 1e-300).sum(axis=0)
    posteriors = likelihoods * priors[log_evidence.argmax()] + 1e-300
    return np.exp(posteriors @ _LOG_FACTOR_GRID / posteriors.sum(axis=1))


def _compute_factor_log_likelihoods(
    model: Model, comparisons: Comparisons, coefficients: np.ndarray, logits: np.ndarray
) -> np.ndarray:
    """Return the log-likelihood of each factor on the grid for each rater, shape (n_factors, n_raters).

    The arguments are those of `estimate_threshold_factors`.
    """
    cdf = model.likelihood_class.cdf
    design = build_threshold_design(model, comparisons)
    offsets = evaluate_entries(design.offset, coefficients)
    half_widths = evaluate_entries(design.half_width, coefficients)
    signs = np.where(comparisons.score < 0.5, -1, 1)
    log_likelihoods = []
    for factor in np.exp(_LOG_FACTOR_GRID):
        margins = signs * (_RATIONALITY_GRID[:, None] * logits + factor * offsets)
        tail_probabilities = cdf(margins - factor * half_widths)
        interval_probabilities = cdf(margins + factor * half_widths) - tail_probabilities
        probabilities = np.where(design.is_bounded, interval_probabilities, tail_probabilities)
        row_terms = comparisons.weight * (half_widths > 0) * np.log(probabilities + 1e-12)
        rater_totals = [np.bincount(comparisons.rater, terms, len(comparisons.raters)) for terms in row_terms]
        log_likelihoods.append(logsumexp(rater_totals, axis=0))
    return np.array(log_likelihoods)
