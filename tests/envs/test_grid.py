"""Random generation and parsing of grid world layouts."""

import numpy as np
import pytest
from scipy import ndimage

from relrat_gym.envs.grid import parse_grid, random_grid


@pytest.mark.parametrize("seed", range(20))
def test_random_grid_has_connected_floor_and_valid_rewards(seed):
    grid = random_grid(seed)
    _, component_count = ndimage.label(~grid.walls)
    assert (~grid.walls).sum() == 98
    assert component_count == 1
    assert not grid.walls[7, 7]
    assert grid.start == 7 * 14 + 7

    nonzero_rewards = grid.rewards[grid.rewards != 0]
    assert len(nonzero_rewards) == 7
    assert nonzero_rewards.max() > 0
    assert set(nonzero_rewards) <= set(range(-9, 10))
    assert not grid.rewards[grid.walls].any()


@pytest.mark.parametrize("seed", range(20))
def test_format_layout_round_trips_rewards(seed):
    grid = random_grid(seed)
    np.testing.assert_array_equal(parse_grid(grid.format_layout(grid.start)).rewards, grid.rewards)
