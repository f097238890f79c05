"""Recorded and simulated demonstrations, and the evaluation of inferred rewards."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.biases import Demonstration, compute_true_values, demonstrate, share_of_optimal
from relrat_gym.envs.grid import parse_grid, random_grid
from relrat_gym.feedback.demonstrators import BIASES, Demonstrator


def test_joint_planning_matches_planning_for_each_grid():
    demonstrations = demonstrate([random_grid(1), random_grid(2, 6)], BIASES["noisy naive"])
    env_settings = [{"grid_seed": 1}, {"grid_seed": 2, "size": 6}]
    for demonstration, settings in zip(demonstrations, env_settings, strict=True):
        policy = Demonstrator(gym.make("GridWorld-v0", **settings), "noisy naive").policy
        assert np.allclose(demonstration.counts, Demonstration.from_policy(demonstration.grid, policy).counts)


def test_values_in_a_corridor_match_the_geometric_series():
    grid = replace(parse_grid("1 A 4"), slip=0, move_cost=0)
    assert compute_true_values([grid], [grid.rewards]) == pytest.approx([4 * 19])
    assert share_of_optimal([grid], [np.array([[1.0, 0, 0]])]) == pytest.approx(1 / 4)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        ([0, 0], [1], "2 observations but 1 actions"),
        ([-1], [1], "from 0 to 2, not -1"),
        ([0], [1.5], "actions .* not 1.5"),
        ([2], [1], "cell 2, which is a wall"),
        ([], [], "not all 0"),
    ],
)
def test_from_steps_rejects_invalid_steps(observations, actions, message):
    with pytest.raises(ValueError, match=message):
        Demonstration.from_steps(parse_grid("A 1 #"), observations, actions)


@pytest.mark.parametrize(
    ("shape", "message"), [((3, 5), "cell 0 do not sum to 1"), ((5, 3), r"\(3, 5\), not \(5, 3\)")]
)
def test_from_policy_rejects_an_invalid_policy(shape, message):
    with pytest.raises(ValueError, match=message):
        Demonstration.from_policy(parse_grid("A 1 #"), np.ones(shape))
