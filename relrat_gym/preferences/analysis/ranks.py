"""Ranks and their uncertainty. `groups` labels each item, and items are ranked only within their group."""

import numpy as np

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, RankConfig
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.inference.significance import CONFIDENCE_LEVEL, CRITICAL_Z


def compute_ranks(utilities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each item's rank within `groups`, 1 for the highest of `utilities`, shape (..., n_items)."""
    sort_keys = groups * (2 * np.abs(utilities).max() + 1) - utilities
    # Posterior samples have no ties, and an unstable sort is several times faster.
    order = np.argsort(sort_keys, stable=utilities.ndim == 1)
    sorted_groups = np.sort(groups)
    group_starts = np.searchsorted(sorted_groups, sorted_groups)
    ranks = np.empty(utilities.shape, np.int32)
    np.put_along_axis(ranks, order, np.arange(len(groups)) - group_starts + 1, -1)
    return ranks


def compute_rank_intervals(
    utilities: np.ndarray,
    covariance: Covariance,
    groups: np.ndarray,
    config: RankConfig = DEFAULT_ANALYSIS_CONFIG.ranks,
) -> np.ndarray:
    """Return the central `CONFIDENCE_LEVEL` interval of each item's rank, shape (2, n_items).

    Args:
        utilities: The posterior means, shape (n_items,).
        covariance: Their posterior covariance.
        groups: The group of each item.
        config: The numbers of posterior samples.
    """
    rng = np.random.default_rng(0)
    batch_size = config.large_batch_size if len(groups) > config.large_item_count else config.batch_size
    sampled_ranks = np.concatenate(
        [
            compute_ranks(utilities + covariance.draw_samples(batch_size, rng), groups)
            for _ in range(config.n_batches)
        ]
    )
    tail_count = round(len(sampled_ranks) * (1 - CONFIDENCE_LEVEL) / 2)
    lower, upper = np.sort(sampled_ranks.T)[:, [tail_count - 1, -tail_count - 1]].T

    # Adjacent items whose difference is not significant can swap, even if no sample shows that.
    better, worse = list_neighbor_pairs(np.lexsort((-utilities, groups)), groups, 1)
    standard_errors = np.sqrt(covariance.compute_difference_variances(better, worse))
    is_insignificant = utilities[better] - utilities[worse] <= CRITICAL_Z * standard_errors
    can_rise = np.bincount(worse[is_insignificant], minlength=len(groups))
    can_fall = np.bincount(better[is_insignificant], minlength=len(groups))
    ranks = compute_ranks(utilities, groups)
    return np.array([np.minimum(lower, ranks - can_rise), np.maximum(upper, ranks + can_fall)])


def list_neighbor_pairs(
    order: np.ndarray, groups: np.ndarray, max_distance: int = DEFAULT_ANALYSIS_CONFIG.ranks.max_rank_distance
) -> np.ndarray:
    """Return the items, shape (2, n_pairs), of equal `groups` at most `max_distance` apart in `order`."""
    pairs = []
    for distance in range(1, max_distance + 1):
        first_items = order[:-distance]
        second_items = order[distance:]
        pairs.append(np.array([first_items, second_items])[:, groups[first_items] == groups[second_items]])
    return np.hstack(pairs)


def compute_quasi_standard_errors(
    utilities: np.ndarray,
    covariance: Covariance,
    groups: np.ndarray,
    config: RankConfig = DEFAULT_ANALYSIS_CONFIG.ranks,
) -> np.ndarray:
    """Return q, shape (n_items,), with log(q_i² + q_j²) ≈ log Var(u_i − u_j): Firth's quasi-standard errors.

    They are fitted to pairs that are close in rank, since only the order of those is uncertain.

    Args:
        utilities: The posterior means u, shape (n_items,).
        covariance: Their posterior covariance.
        groups: The group of each item.
        config: The selection of pairs, and the solver's settings.
    """
    order = np.lexsort((-utilities, groups))
    first_items, second_items = list_neighbor_pairs(order, groups, config.max_rank_distance)
    variances = np.maximum(covariance.compute_difference_variances(first_items, second_items), 1e-300)

    def sum_by_item(pair_values: np.ndarray) -> np.ndarray:
        """Return the sum of `pair_values` over the pairs that each item is in."""
        n_items = len(groups)
        return np.bincount(first_items, pair_values, n_items) + np.bincount(
            second_items, pair_values, n_items
        )

    quasi_variances = sum_by_item(variances / 2) / np.maximum(sum_by_item(np.ones(len(variances))), 1)
    for _ in range(config.max_iterations):
        fitted_variances = quasi_variances[first_items] + quasi_variances[second_items]
        weighted_residuals = np.log(variances / fitted_variances) / fitted_variances
        log_steps = sum_by_item(weighted_residuals) / np.maximum(sum_by_item(1 / fitted_variances), 1e-300)
        quasi_variances *= np.exp(log_steps)
        if np.sqrt(np.mean(log_steps**2)) < config.tolerance:
            break
    return np.sqrt(quasi_variances)
