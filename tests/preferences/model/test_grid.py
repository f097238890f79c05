"""Subsets of the common grid of β."""

import numpy as np
import pytest

from relrat_gym.preferences.model.grid import MAX_RATIONALITY, RATIONALITY_GRID, select_coarse_rationalities


def test_coarse_rationalities_are_grid_points_with_the_requested_ratio():
    rationalities = select_coarse_rationalities(ratio=2)
    assert np.isin(rationalities, RATIONALITY_GRID.rationality).all()
    assert rationalities[0] == MAX_RATIONALITY
    assert rationalities[:-1] / rationalities[1:] == pytest.approx(2, rel=0.02)


def test_coarse_rationalities_span_their_bounds():
    rationalities = select_coarse_rationalities(ratio=2, lower_bound=0.4, upper_bound=4)
    assert rationalities == pytest.approx([4, 2, 1, 0.5], rel=0.05)
