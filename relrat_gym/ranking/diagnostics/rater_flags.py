"""Flags on raters: position biases, covariate biases, duplicated rows and collusion."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from relrat_gym.preferences.analysis.collusion import detect_collusion
from relrat_gym.ranking.data.counts import find_constant_sides
from relrat_gym.ranking.estimation.estimator import FittedModel
from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.specification import RATER_POSITION_BIASES, THRESHOLDS
from relrat_gym.tables.comparisons import Comparisons
from relrat_gym.tables.labels import abbreviate_label

# The probability that one test flags any rater of a table in which none is biased.
FLAG_SIGNIFICANCE = 0.01
# In log-odds. A smaller bias moves an even choice by under 12 percentage points, and is not reported.
MIN_FLAGGED_BIAS = 0.5
MAX_COLLUSION_GROUPS = 3  # the strongest are reported
# A rater is flagged for duplicates beyond the expected count plus this many Poisson standard deviations,
# plus a margin for small counts, where the normal approximation fails.
DUPLICATE_Z = 4
DUPLICATE_MARGIN = 5
_HASH_BITS = 42  # of 64; the other 22 hold a rater index up to `MAX_RATERS`


class RaterFlag(NamedTuple):
    """A behavior that some raters show.

    Attributes:
        raters: The indices of those raters.
        label: The text in the `flags` column of the rater table.
        description: The start of the data warning, which their names follow.
    """

    raters: np.ndarray
    label: str
    description: str


class CovariateEffects(NamedTuple):
    """Each rater's slope for one covariate. Each field has shape (n_raters,).

    Attributes:
        slopes: The change in the rater's logit per unit of the covariate.
        standard_errors: Those of `slopes`.
        deviation_signs: 1 or −1 where the slope is significantly above or below β × the shared one, else 0.
    """

    slopes: np.ndarray
    standard_errors: np.ndarray
    deviation_signs: np.ndarray


def estimate_covariate_effects(fitted: FittedModel, solution: Solution) -> dict[str, CovariateEffects]:
    """Return the raters' slopes in `fitted` by covariate. `solution` gives the shared slopes' variances."""
    model = fitted.model
    posterior = fitted.estimate.posterior
    rationalities = posterior.raters.rationality
    effects = {}
    for name, scale in model.random_slope_scales.items():
        deviations = posterior.mean[model.get_random_slope_slice(name)]
        deviation_errors = posterior.precision[model.get_random_slope_slice(name)] ** -0.5
        shared_slopes = rationalities * posterior.mean[model.get_covariate_index(name)]
        shared_errors = rationalities * np.sqrt(solution.variances[model.get_covariate_index(name)])
        is_flagged = _is_significant(deviations, deviation_errors) & (np.abs(deviations) > MIN_FLAGGED_BIAS)
        effects[name] = CovariateEffects(
            slopes=shared_slopes + deviations / scale,
            standard_errors=np.hypot(shared_errors, deviation_errors / scale),
            deviation_signs=np.sign(deviations) * is_flagged,
        )
    return effects


def flag_covariate_biases(effects_by_name: dict[str, CovariateEffects]) -> Iterator[RaterFlag]:
    """Yield a flag for each covariate in `effects_by_name` and each direction of deviation."""
    for name, effects in effects_by_name.items():
        for sign, direction in ((1, "more"), (-1, "less")):
            yield RaterFlag(
                raters=np.flatnonzero(effects.deviation_signs == sign),
                label=f"favours {direction} {name}",
                description=f"Raters who favour {direction} {abbreviate_label(name)}, which is allowed for",
            )


def flag_position_biases(fitted: FittedModel, comparisons: Comparisons) -> Iterator[RaterFlag]:
    """Yield, for each side, the raters with a large bias in `fitted` or no other choice in `comparisons`."""
    model = fitted.model
    if not model.has_rater_position_biases:
        return
    posterior = fitted.estimate.posterior
    deviations = posterior.mean[model.slices[RATER_POSITION_BIASES]]
    standard_errors = posterior.precision[model.slices[RATER_POSITION_BIASES]] ** -0.5
    is_significant = _is_significant(deviations, standard_errors)
    total_biases = model.compute_position_biases(posterior.mean)
    constant_sides = find_constant_sides(comparisons)
    for sign, side in ((1, "first"), (-1, "second")):
        is_large = (sign * deviations > MIN_FLAGGED_BIAS) & (sign * total_biases > MIN_FLAGGED_BIAS)
        yield RaterFlag(
            raters=np.flatnonzero((constant_sides == sign) | (is_significant & is_large)),
            label=f"favours the {side} side",
            description=f"Raters who favour the {side} side, which is allowed for",
        )


def flag_duplicate_rows(comparisons: Comparisons) -> Iterator[RaterFlag]:
    """Yield a flag for the raters with more identical rows in `comparisons` than chance explains.

    Under the null hypothesis, questions are drawn at random, and a rater always answers one the same way.
    """
    question_columns = [
        comparisons.item_a,
        comparisons.item_b,
        comparisons.prompt,
        *comparisons.covariates.values(),
    ]
    questions = pl.DataFrame([column for column in question_columns if column is not None], orient="col")
    question_hashes = questions.hash_rows()
    row_hashes = pl.DataFrame({"question": question_hashes, "score": comparisons.score}).hash_rows()

    row_counts = np.bincount(comparisons.rater, minlength=len(comparisons.raters))
    distinct_keys = np.unique_counts(_prefix_with_rater(comparisons.rater, row_hashes)).values
    distinct_counts = np.bincount((distinct_keys >> _HASH_BITS).astype(int), minlength=len(row_counts))
    duplicate_counts = row_counts - distinct_counts
    if duplicate_counts.max() <= DUPLICATE_MARGIN:
        return

    # The collision rate is the probability that two rows of different raters have the same question.
    all_collisions = _count_equal_pairs(question_hashes.to_numpy())
    within_rater_collisions = _count_equal_pairs(_prefix_with_rater(comparisons.rater, question_hashes))
    between_rater_pairs = len(comparisons) ** 2 - float(row_counts @ row_counts)
    collision_rate = max(all_collisions - within_rater_collisions, 1e-6) / max(between_rater_pairs, 1)
    expected_counts = np.maximum(row_counts + np.expm1(-row_counts * collision_rate) / collision_rate, 0)
    max_counts = expected_counts + DUPLICATE_Z * np.sqrt(expected_counts) + DUPLICATE_MARGIN
    yield RaterFlag(
        raters=np.flatnonzero(duplicate_counts > max_counts),
        label="repeats rows",
        description="Raters with many identical rows, which may have been pasted twice",
    )


def flag_collusion(fitted: FittedModel) -> Iterator[RaterFlag]:
    """Yield a flag for each group of raters in `fitted` who nearly always choose, or reject, one item."""
    model = fitted.model
    if not model.has_item_effects:
        return
    posterior = fitted.estimate.posterior
    random_effect_variance = float(np.median(posterior.raters.random_effect_variance))
    # The test uses only which side was chosen, not the grade.
    coefficients = posterior.mean.copy()
    coefficients[model.slices[THRESHOLDS]] = 0
    groups = detect_collusion(posterior, coefficients, random_effect_variance, len(model.items))
    for group in groups[:MAX_COLLUSION_GROUPS]:
        item = abbreviate_label(model.items[group.item_index])
        verb = "pick" if group.is_promoting else "pass over"
        yield RaterFlag(
            raters=group.raters,
            label=f"pushes {item} {'up' if group.is_promoting else 'down'}",
            description=f"A group of {len(group.raters):,} raters {verb} “{item}” against almost anything",
        )


def _is_significant(estimates: np.ndarray, standard_errors: np.ndarray) -> np.ndarray:
    """Return whether each of `estimates` differs from 0, given `standard_errors`, with Bonferroni's bound."""
    # The 4 approximates log(π z² / 2), the correction to the bound exp(−z² / 2) on the normal tails.
    critical_z = np.sqrt(2 * np.log(len(estimates) / FLAG_SIGNIFICANCE) - 4)
    return np.abs(estimates) > standard_errors * critical_z


def _prefix_with_rater(raters: np.ndarray, hashes: pl.Series) -> np.ndarray:
    """Return `hashes` with `raters` in the high bits, so that one sort finds each rater's duplicates."""
    return (raters.astype(np.uint64) << _HASH_BITS) | (hashes.to_numpy() >> (64 - _HASH_BITS))


def _count_equal_pairs(keys: np.ndarray) -> float:
    """Return the number of ordered pairs (i, j) with equal `keys`, including those with i = j."""
    return float(np.sum(np.unique_counts(keys).counts ** 2.0))
