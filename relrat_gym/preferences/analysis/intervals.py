"""The credible intervals for β. It is reported as a ratio to a unit, the mean β, which is itself uncertain.

There are two ways to include that uncertainty, because each fails where the other is used:

- `summarize_rationalities` linearizes the ratio (the delta method), for tables of any size. If one of a few
  raters is more precise than the model, as is usual for a reward, that rater's long upper tail dominates the
  unit's variance. The intervals are then over ten times too wide.
- `compute_rationality_intervals` samples the ratio, for agents and reward learners. It takes 25 times as long
  for each rater, and its bounds are infinite in effect if the reference rater may be a guesser.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit, compute_unit_from_means
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass


class RationalitySummary(NamedTuple):
    """Each rater's β in the reported unit. The fields have shape (n_raters,); see `RaterClassification`."""

    rationality: np.ndarray
    standard_error: np.ndarray
    lower_bound: np.ndarray
    upper_bound: np.ndarray


def compute_interval_levels(coverage: float) -> tuple[float, float]:
    """Return the quantile levels of the central interval with this `coverage`, which must be in (0, 1)."""
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must be between 0 and 1, not {coverage!r}")
    return (1 - coverage) / 2, (1 + coverage) / 2


def compute_grid_bounds(posteriors: Sequence[RationalityPosterior], coverage: float) -> np.ndarray:
    """Return the span of the central intervals of `posteriors` in the grid's unit, shape (2, n_raters).

    Each has this `coverage`. Its ends move outward to their grid cell's edge, unless that would reach 0.
    """
    levels = np.array(compute_interval_levels(coverage))
    bounds = []
    for posterior in posteriors:
        sorted_grid, indices = posterior.compute_quantile_indices(levels)
        quantiles = sorted_grid[indices]
        neighbors = sorted_grid[np.clip(indices + np.array([-1, 1]), 0, len(sorted_grid) - 1)]
        bounds.extend(np.where(quantiles * neighbors > 0, (quantiles + neighbors) / 2, quantiles).T)
    return np.array([np.min(bounds, axis=0), np.max(bounds, axis=0)])


def summarize_rationalities(
    posterior: RationalityPosterior, bounds: np.ndarray, coverage: float, reference_mask: np.ndarray | None
) -> RationalitySummary:
    """Return the estimates in `posterior` and their `bounds` in the reported unit, by the delta method.

    Args:
        posterior: The posterior of β.
        bounds: The result of `compute_grid_bounds`.
        coverage: The coverage of `bounds`.
        reference_mask: Shape (n_raters,). The unit is the mean β of these raters, or of all if None.
    """
    estimates = posterior.rationalities
    is_reference = np.ones(len(estimates)) if reference_mask is None else 1.0 * reference_mask
    unit = compute_rationality_unit(estimates[is_reference > 0])
    unit_weights = is_reference / is_reference.sum()
    variances = np.maximum(posterior.second_moments - posterior.means**2, 0) / unit**2
    estimates = estimates / unit

    # The unit depends on the rater's own β, and is uncertain through every other reference rater's.
    unit_stds = np.sqrt(np.maximum(unit_weights**2 @ variances - unit_weights**2 * variances, 0))
    standard_errors = np.sqrt(variances * (1 - unit_weights * estimates) ** 2 + (estimates * unit_stds) ** 2)
    bounds = _renormalize_bounds(bounds / unit, estimates, unit_weights)
    lower, upper = _widen_bounds(bounds, estimates, ndtri((1 + coverage) / 2) * unit_stds)
    return RationalitySummary(estimates, standard_errors, lower, upper)


def compute_rationality_intervals(
    rationalities: np.ndarray,
    posterior: RationalityPosterior | None,
    coverage: float,
    reference: int | None = None,
    sample_count: int = DEFAULT_ANALYSIS_CONFIG.interval_sample_count,
) -> np.ndarray:
    """Return each rater's central interval of β, shape (n_raters, 2). The result is deterministic.

    As in `classify_raters`, it spans the intervals under the fitted population and under a diffuse one.

    Args:
        rationalities: The learner's β. If they are fixed, each is both bounds of its interval.
        posterior: The posterior of β, or None if they are fixed.
        coverage: The probability of each interval.
        reference: The rater whose β is the unit, or None for `compute_rationality_unit` of all raters.
        sample_count: The number of samples under each population.

    Raises:
        ValueError: If `coverage` is not between 0 and 1.
    """
    levels = compute_interval_levels(coverage)
    if posterior is None:
        return np.outer(rationalities, np.ones(len(levels)))
    rng = np.random.default_rng(0)
    diffuse_posterior = replace(posterior, population=posterior.population.to_diffuse())
    bounds: list[np.ndarray] = []
    for candidate in (posterior, diffuse_posterior):
        samples = _sample_rationalities(candidate, sample_count, rng)
        unit_samples = samples if reference is None else samples[[reference]]
        units = compute_unit_from_means(unit_samples.mean(axis=0), np.abs(unit_samples).mean(axis=0))
        bounds.extend(np.quantile(samples / units, levels, axis=1))
    return np.column_stack([np.min(bounds, axis=0), np.max(bounds, axis=0)])


def _sample_rationalities(
    posterior: RationalityPosterior, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a Latin hypercube sample of β from `posterior`, shape (n_raters, `sample_count`).

    Each value is uniform in log |β| within its grid cell, so that no interval is narrower than a cell.
    """
    strata = (np.arange(sample_count) + 0.5) / sample_count
    probabilities = np.vstack([*posterior.iter_probabilities()])
    indices = np.array([rng.permutation(cdf.searchsorted(strata)) for cdf in probabilities.cumsum(axis=1)])
    cell_ratios = np.ones(len(RaterClass))
    for rater_class in set(RaterClass) - {RaterClass.GUESSER}:
        first, second, *_ = RATIONALITY_GRID.get_rationalities(rater_class)
        cell_ratios[rater_class] = second / first
    jitter = cell_ratios[RATIONALITY_GRID.rater_class[indices]] ** rng.uniform(-0.5, 0.5, indices.shape)
    return jitter * RATIONALITY_GRID.rationality[indices]


def _renormalize_bounds(bounds: np.ndarray, estimates: np.ndarray, unit_weights: np.ndarray) -> np.ndarray:
    """Return the range of β / unit for β within `bounds`, shape (2, n_raters), where the unit depends on β.

    The unit is computed from the rater's β and the other raters' `estimates`, weighted by `unit_weights`.
    With contrary raters the ratio is not monotonic, so it is evaluated at the estimate as well.
    """
    points = np.vstack([bounds, estimates])
    units = compute_unit_from_means(
        unit_weights @ estimates + unit_weights * (points - estimates),
        unit_weights @ np.abs(estimates) + unit_weights * (np.abs(points) - np.abs(estimates)),
    )
    ratios = points / units
    return np.array([ratios.min(axis=0), ratios.max(axis=0)])


def _widen_bounds(bounds: np.ndarray, estimates: np.ndarray, log_margins: np.ndarray) -> np.ndarray:
    """Add `log_margins` in quadrature to the distance in log |β| from `estimates` to `bounds`, (2, n)."""
    distances = np.abs(np.log(np.abs(bounds) + 1e-12) - np.log(np.abs(estimates) + 1e-12))
    increments = np.hypot(distances, log_margins) - distances
    return bounds * np.exp([[-1], [1]] * np.sign(bounds) * increments)
