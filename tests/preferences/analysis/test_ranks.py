"""Ranks within groups, their intervals, and quasi-standard errors."""

import numpy as np
import pytest

from relrat_gym.preferences.analysis.ranks import (
    compute_quasi_standard_errors,
    compute_rank_intervals,
    compute_ranks,
    list_neighbor_pairs,
)
from relrat_gym.preferences.inference.covariance import Covariance


def test_ranks_restart_in_each_group_and_ties_keep_their_order():
    ranks = compute_ranks(np.array([0.0, 9, 5, -3, 5]), np.array([0, 1, 0, 1, 0]))
    assert ranks.tolist() == [3, 1, 1, 2, 2]


def test_neighbor_pairs_do_not_cross_groups():
    pairs = list_neighbor_pairs(np.array([3, 1, 0, 2]), np.array([0, 0, 1, 0]), 2)
    assert pairs.T.tolist() == [[3, 1], [1, 0], [3, 0]]


def test_rank_intervals_overlap_only_for_indistinguishable_items():
    covariance = Covariance(np.full(4, 0.01), np.zeros((4, 1)))
    intervals = compute_rank_intervals(np.array([5, 0.05, 0, -5]), covariance, np.zeros(4, int))
    assert intervals.T.tolist() == [[1, 1], [2, 3], [2, 3], [4, 4]]


def test_quasi_standard_errors_ignore_a_component_that_all_items_share():
    stds = np.array([0.1, 0.2, 0.3, 0.25, 0.15])
    covariance = Covariance(stds**2, np.full((5, 1), 7.0))
    quasi_standard_errors = compute_quasi_standard_errors(np.arange(5.0), covariance, np.zeros(5, int))
    assert quasi_standard_errors == pytest.approx(stds, rel=0.02)
