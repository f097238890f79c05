"""Does assuming optimality suit noise-free demonstrators, in the settings of Shah et al. (2019)?

Those differ from our defaults: constant learning rates, weight decay, no sparsity prior on the rewards, and a
Boltzmann baseline with β = 1. The arm with β = 0.1 shows how much the answer depends on that choice.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents import biases
from relrat_agents.biases.network import BATCH_SIZE, convert_to_tensors
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.demonstrators import BIASES
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table
from tests.support.crowds import NOISE_FREE_DEMONSTRATORS

ASSUMED_RATIONALITIES = {"Optimal": math.inf, "Boltzmann, β = 1": 1.0, "Boltzmann, β = 0.1": 0.1}


class RunSize(NamedTuple):
    """The size of one trial."""

    train_grid_count: int
    test_grid_count: int
    grid_size: int
    epoch_count: int
    inference_step_count: int


def train_planner(grids, rationality, epoch_count):
    """Return a frozen value iteration network that imitates an unbiased planner with β = `rationality`.

    It is trained for `epoch_count` epochs on `grids`.
    """
    planner = biases.ValueIterationNetwork()
    walls, choices = convert_to_tensors(biases.demonstrate(grids, Bias(rationality=rationality)))
    rewards = torch.tensor(np.array([grid.rewards for grid in grids], np.float32))
    optimizer = torch.optim.Adam(planner.parameters(), 0.01, weight_decay=1e-4, fused=True)
    for _ in range(epoch_count):
        for batch in torch.randperm(len(grids)).split(BATCH_SIZE):
            optimizer.zero_grad()
            planner.compute_loss(walls[batch], rewards[batch], choices[batch]).backward()
            optimizer.step()
    return planner.requires_grad_(False)


def infer_rewards(planner, demonstrations, step_count):
    """Return the rewards that minimize `planner`'s loss on `demonstrations`, by `step_count` Adam steps."""
    estimates = []
    for walls, choices in zip(
        *(images.split(BATCH_SIZE) for images in convert_to_tensors(demonstrations)), strict=True
    ):
        rewards = torch.zeros_like(walls, requires_grad=True)
        optimizer = torch.optim.Adam([rewards], 1.0, fused=True)
        for _ in range(step_count):
            optimizer.zero_grad()
            planner.compute_loss(walls, rewards, choices).backward()
            optimizer.step()
        estimates.append(rewards.detach() * (1 - walls))
    return torch.cat(estimates).double().numpy()


def measure_percent_of_optimal(seed, size):
    """Return the percent of optimal value by assumed planner and demonstrator, in one trial of `size`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    train_grids = [random_grid(rng, size.grid_size) for _ in range(size.train_grid_count)]
    test_grids = [random_grid(rng, size.grid_size) for _ in range(size.test_grid_count)]
    demonstration_sets = [biases.demonstrate(test_grids, BIASES[name]) for name in NOISE_FREE_DEMONSTRATORS]
    percentages = {}
    for name, rationality in ASSUMED_RATIONALITIES.items():
        planner = train_planner(train_grids, rationality, size.epoch_count)
        estimates = [
            infer_rewards(planner, demonstrations, size.inference_step_count)
            for demonstrations in demonstration_sets
        ]
        percentages[name] = [100 * biases.share_of_optimal(test_grids, rewards) for rewards in estimates]
    return percentages


def run_benchmark(quick):
    """Yield the percentage of the optimal value under each assumed planner."""
    size = RunSize(100, 6, 8, 1, 5) if quick else RunSize(5000, 100, 14, 20, 50)
    percentages = run_trials(measure_percent_of_optimal, 1 if quick else 8, size)
    rows = [[name, *map(format_estimate, values.T)] for name, values in percentages.items()]
    print_table("Percent of the optimal value, by demonstrator", ["Assumed", *NOISE_FREE_DEMONSTRATORS], rows)
    means = {name: values.mean(axis=1) for name, values in percentages.items()}
    rows = []
    for name, values in means.items():
        differences = values - means["Optimal"]
        cells = (
            ["", ""]
            if name == "Optimal"
            else [format_estimate(differences, signed=True), (differences < 0).sum()]
        )
        rows.append([name, format_estimate(values), *cells])
    headings = ["Assumed planner", "Percent", "Less the optimal one's", "Seeds in which it is behind that"]
    yield Table("planners", headings, rows)
    with create_plot(RESULTS_DIRECTORY / "assumed_optimality.png", size=(6, 3.5)) as axes:
        axes.plot(list(means), list(means.values()), "o-", color="grey", alpha=0.6)
        axes.set(xlabel="Assumed planner, with a line for each seed", ylabel="% of the optimal value")
