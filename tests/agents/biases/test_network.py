"""The value iteration network, and the two algorithms of Shah et al. (2019)."""

import numpy as np
import pytest
import torch

from relrat_agents.biases import (
    ValueIterationNetwork,
    demonstrate,
    infer_rewards,
    share_of_optimal,
    train_planner,
    tune_jointly,
)
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.demonstrators import BIASES

NOISY_BIAS = Bias(rationality=0.5)
TEST_GRIDS = [random_grid(seed, 5, 3) for seed in range(20)]


@pytest.fixture(scope="module")
def planner():
    training_grids = [random_grid(seed, 5, 3) for seed in range(20, 420)]
    return train_planner(demonstrate(training_grids, NOISY_BIAS), epochs=15)


def test_infer_rewards_recovers_most_of_the_optimal_value(planner):
    rewards = infer_rewards(planner, demonstrate(TEST_GRIDS, NOISY_BIAS))
    assert share_of_optimal(TEST_GRIDS, rewards) > 0.8
    assert share_of_optimal(TEST_GRIDS, np.zeros_like(rewards)) == pytest.approx(0, abs=1e-9)


def test_tune_jointly_recovers_rewards_and_modifies_only_a_copy(planner):
    initial_weights = planner.hidden.weight.clone()
    tuned_planner, rewards = tune_jointly(planner, demonstrate(TEST_GRIDS, BIASES["noisy naive"]))
    assert share_of_optimal(TEST_GRIDS, rewards) > 0.8
    assert torch.equal(planner.hidden.weight, initial_weights)
    assert not torch.equal(tuned_planner.hidden.weight, initial_weights)


def test_loaded_planner_infers_the_same_rewards_without_the_true_ones(planner, tmp_path):
    demonstrations = demonstrate(TEST_GRIDS, NOISY_BIAS)
    redacted = [demonstration.without_rewards() for demonstration in demonstrations]
    planner.save(tmp_path / "planner.npz")
    loaded_planner = ValueIterationNetwork.load(tmp_path / "planner.npz")
    assert np.array_equal(
        infer_rewards(loaded_planner, redacted, 5), infer_rewards(planner, demonstrations, 5)
    )


def test_train_planner_rejects_grids_of_different_shapes():
    with pytest.raises(ValueError, match="one shape"):
        train_planner(demonstrate([random_grid(0, 5, 3), random_grid(0, 6, 3)], Bias()))
