"""The three findings of Ghosal et al. (2023), in a setting like theirs.

A reward is a unit vector of weights for a grid's four colours. The posterior over 1,000 such rewards is
exact, and the learner acts on its mean. The reward's norm is therefore known, and cannot absorb a wrong β.
"""

from itertools import combinations
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy.special import entr, expit, log_softmax, logsumexp, softmax

from benchmarks.tables import Mean, Table, format_estimate, format_significant
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_gym.feedback.rollouts import demonstration_task
from relrat_gym.preferences.demonstrations import SoftPlan
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table

GRID_SIZE = 10
CELL_COUNT = GRID_SIZE**2
COLOUR_COUNT = 4
HORIZON = 25
REWARD_COUNT = 1000
RATIONALITIES = [0.01, 0.03, 0.1, 0.3, 1, 3, 10]
DEMONSTRATORS_PER_GRID = 12
DEMONSTRATIONS_PER_REWARD = 5
CALIBRATION_REWARDS_PER_DEMONSTRATOR = 4
BIASES = {
    "None": {},
    "Myopic": {"discount": 0.5},
    "Judges a path by its best moment": {"extremal_weight": 0.5},
    "Pessimistic": {"optimism": -10.0},
    "Optimistic": {"optimism": 10.0},
}
NOISY_DEMONSTRATOR = "Boltzmann, β = 0.1"
QUERY_TYPES = [
    "A demonstration, from the best of three starts",
    "The best pair of purposeful plays",
    "Any pair of those",
    "A pair of random walks",
]


class Losses(NamedTuple):
    """The squared error of the posterior mean reward, and its regret, which is 1 for a random policy."""

    squared_error: float
    regret: float


class DemonstratorResult(NamedTuple):
    """The `Losses` for each assumed β and for the fitted β, and the median fitted β."""

    assumed: dict[float, Losses]
    fitted: Losses
    fitted_rationality: float


class ColourGrid:
    """A grid with random colours, and `REWARD_COUNT` candidate rewards.

    An array of trajectories has shape (..., 2, `HORIZON`): the states, and then the actions.
    """

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        row = " ".join("." * GRID_SIZE)
        env = gym.make(
            "relrat_gym:GridWorld-v0", layout=" / ".join(["A" + row[1:]] + [row] * (GRID_SIZE - 1))
        )
        self.task = demonstration_task(env, HORIZON, 1.0)
        self.model = env.unwrapped.model
        self.colours = np.eye(COLOUR_COUNT)[self.rng.integers(COLOUR_COUNT, size=CELL_COUNT)]
        weights = self.rng.normal(size=(COLOUR_COUNT, REWARD_COUNT))
        self.weights = weights / np.linalg.norm(weights, axis=0)
        self.rewards = self.colours @ self.weights  # shape (CELL_COUNT, REWARD_COUNT)

    def compute_log_policy(self, rationality, reward_indices=np.s_[:]):
        """Return the log-policy at β = `rationality`, shape (time, action, state, len(`reward_indices`))."""
        step_rewards = self.rewards[:, reward_indices][self.task.steps.observations]
        return SoftPlan(self.task, step_rewards, rationality).log_policy

    def compute_biased_policy(self, reward_index, discount=1.0, extremal_weight=0.0, optimism=0.0):
        """Return a policy for `reward_index`, shape (time, action, state), with β = 1 on biased Q-values.

        `discount` scales the next value, `extremal_weight` selects the extremal backup, and `optimism`
        reweights transitions by their value.
        """
        rewards = self.rewards[:, reward_index, None]
        values = np.zeros(CELL_COUNT)
        policy = []
        for _ in range(HORIZON):
            next_values = values[self.model.successors]
            weights = self.model.probabilities * softmax(optimism * next_values, axis=2) + 1e-300
            continuation_values = discount * np.average(next_values, axis=2, weights=weights)
            if extremal_weight:
                q_values = np.maximum(
                    rewards, (1 - extremal_weight) * rewards + extremal_weight * continuation_values
                )
            else:
                q_values = rewards + continuation_values
            values = logsumexp(q_values, axis=1)
            policy.append(softmax(q_values, axis=1).T)
        return np.array(policy[::-1])

    def sample_trajectories(self, policy, count, start=None):
        """Return `count` trajectories of `policy`, from the cell `start` or from random cells."""
        starts = self.rng.integers(CELL_COUNT, size=count) if start is None else [start] * count
        return np.array([self.task.sample_episode(policy, cell, self.rng) for cell in starts])

    def compute_q_values(self, rewards, values):
        """Return Q, shape (action, state, demonstrator), from `rewards` and the next step's `values`."""
        return self.task.compute_bellman_backup(np.tile(rewards, (self.task.n_actions, 1)), values)

    def compute_losses(self, log_likelihoods, true_indices):
        """Return the mean `Losses` of `log_likelihoods`, shape (demonstrator, reward), at `true_indices`."""
        mean_weights = self.weights @ softmax(log_likelihoods, axis=1).T
        squared_error = np.square(mean_weights - self.weights[:, true_indices]).sum(axis=0).mean()
        estimated_rewards = self.colours @ mean_weights
        true_rewards = self.rewards[:, true_indices]
        estimated_values = np.zeros(true_rewards.shape)
        achieved_values = np.zeros(true_rewards.shape)
        optimal_values = np.zeros(true_rewards.shape)
        random_values = np.zeros(true_rewards.shape)
        for _ in range(HORIZON):
            estimated_q = self.compute_q_values(estimated_rewards, estimated_values)
            estimated_values = estimated_q.max(axis=0)
            actions = estimated_q.argmax(axis=0, keepdims=True)
            achieved_values = np.take_along_axis(
                self.compute_q_values(true_rewards, achieved_values), actions, 0
            ).squeeze(0)
            optimal_values = self.compute_q_values(true_rewards, optimal_values).max(axis=0)
            random_values = self.compute_q_values(true_rewards, random_values).mean(axis=0)
        optimum = optimal_values.mean()
        return Losses(squared_error, (optimum - achieved_values.mean()) / (optimum - random_values.mean()))


def compute_log_likelihoods(log_policy, trajectories):
    """Return the log-likelihood of each of `trajectories` under `log_policy`, with rewards on a new axis."""
    states, actions = np.moveaxis(trajectories, -2, 0)
    return log_policy[np.arange(HORIZON), actions, states].sum(axis=-2)


def compute_binary_entropy(probabilities):
    """Return the entropy in nats of Bernoulli variables with these `probabilities`."""
    return entr(probabilities) + entr(1 - probabilities)


def compute_pair_information(grid, trajectories, rationality):
    """Return the mutual information in nats between `grid`'s reward and a comparison at `rationality`.

    There is one value for each pair of `trajectories`.
    """
    states, _ = np.moveaxis(trajectories, -2, 0)
    returns = grid.rewards[states].sum(axis=1)
    probabilities = expit(
        rationality * np.array([first - second for first, second in combinations(returns, 2)])
    )
    return compute_binary_entropy(probabilities.mean(axis=1)) - compute_binary_entropy(probabilities).mean(
        axis=1
    )


def compute_demonstration_information(grid, log_policy, start):
    """Return the mutual information in nats between `grid`'s reward and a demonstration from `start`.

    `log_policy` is the demonstrator's policy under each reward.
    """
    trajectories = np.concatenate(
        [grid.sample_trajectories(np.exp(log_policy[..., index]), 1, start) for index in range(40)]
    )
    posteriors = softmax(compute_log_likelihoods(log_policy, trajectories), axis=1)
    return np.log(REWARD_COUNT) - entr(posteriors).sum(axis=1).mean()


def measure_information(seed):
    """Return the bits in one answer on the grid for `seed`, by (query type, β)."""
    grid = ColourGrid(seed)
    policies = np.moveaxis(np.exp(grid.compute_log_policy(10.0, np.s_[:8])), -1, 0)
    near_optimal_trajectories = np.concatenate([grid.sample_trajectories(policy, 1) for policy in policies])
    random_walks = grid.sample_trajectories(np.full(policies.shape[1:], 0.2), 8)
    bits = {}
    for rationality in RATIONALITIES:
        log_policy = grid.compute_log_policy(rationality)
        starts = grid.rng.integers(CELL_COUNT, size=3)
        pair_information = compute_pair_information(grid, near_optimal_trajectories, rationality)
        nats = [
            max(compute_demonstration_information(grid, log_policy, start) for start in starts),
            pair_information.max(),
            pair_information.mean(),
            compute_pair_information(grid, random_walks, rationality).mean(),
        ]
        for query_type, value in zip(QUERY_TYPES, nats, strict=True):
            bits[query_type, rationality] = value / np.log(2)
    return bits


def measure_demonstrators(seed):
    """Return a `DemonstratorResult` on the grid for `seed`, for `BIASES` and `NOISY_DEMONSTRATOR`."""
    grid = ColourGrid(seed)
    # Each demonstrator has one unknown reward, and then the known rewards on which their β is fitted.
    reward_indices = np.arange(DEMONSTRATORS_PER_GRID * (1 + CALIBRATION_REWARDS_PER_DEMONSTRATOR))
    test_indices, calibration_indices = np.split(
        reward_indices.reshape(DEMONSTRATORS_PER_GRID, -1), [1], axis=1
    )
    test_indices = test_indices.ravel()
    policies = {
        name: [grid.compute_biased_policy(index, **bias) for index in reward_indices]
        for name, bias in BIASES.items()
    }
    policies[NOISY_DEMONSTRATOR] = np.moveaxis(np.exp(grid.compute_log_policy(0.1, reward_indices)), -1, 0)
    trajectories = np.array(
        [
            [grid.sample_trajectories(policy, DEMONSTRATIONS_PER_REWARD) for policy in reward_policies]
            for reward_policies in policies.values()
        ]
    )
    # Shape (demonstrator, assumed β, true reward, candidate reward).
    log_likelihoods = np.stack(
        [
            compute_log_likelihoods(grid.compute_log_policy(beta), trajectories).sum(axis=2)
            for beta in RATIONALITIES
        ],
        axis=1,
    )
    results = {}
    for name, demonstrator_log_likelihoods in zip(policies, log_likelihoods, strict=True):
        fitted_indices = (
            demonstrator_log_likelihoods[:, calibration_indices, calibration_indices]
            .sum(axis=2)
            .argmax(axis=0)
        )
        log_posteriors = log_softmax(demonstrator_log_likelihoods[:, test_indices], axis=2)
        results[name] = DemonstratorResult(
            assumed={
                beta: grid.compute_losses(log_posteriors[index], test_indices)
                for index, beta in enumerate(RATIONALITIES)
            },
            fitted=grid.compute_losses(
                log_posteriors[fitted_indices, np.arange(DEMONSTRATORS_PER_GRID)], test_indices
            ),
            fitted_rationality=np.median(np.take(RATIONALITIES, fitted_indices)),
        )
    return results


def build_overestimation_table(result):
    """Return the losses in the stacked `result` of the noisy demonstrator, by assumed β."""
    losses = {beta: result.assumed[beta] for beta in (0.01, 0.1, 1, 3, 10)}
    rows = [
        ["Squared error of the reward", *(Mean(loss.squared_error, 2) for loss in losses.values())],
        ["Normalised regret", *(Mean(loss.regret, 2) for loss in losses.values())],
    ]
    return Table("overestimated", ["Assumed β", *map(str, losses)], rows)


def build_biases_table(results):
    """Return the change in the losses from β = 1 to a fitted β, for each biased demonstrator in `results`."""
    rows = []
    for name, bias in BIASES.items():
        if bias:
            result = results[name]
            row = [name, Mean(result.fitted_rationality, 2)]
            for default, fitted in zip(result.assumed[1], result.fitted, strict=True):
                row += [Mean(default, 3), format_estimate(fitted - default, 3, signed=True)]
            rows.append(row)
    headings = ["Bias", "Fitted β", "Squared error at β = 1", "Change", "Regret at β = 1", "Change"]
    return Table("biases", headings, rows)


def build_information_table(grid_count):
    """Return, print and plot the bits in one answer by query type and β, over `grid_count` grids."""
    bits = run_trials(measure_information, grid_count)
    curves = {query_type: [bits[query_type, beta] for beta in RATIONALITIES] for query_type in QUERY_TYPES}
    with create_plot(RESULTS_DIRECTORY / "feedback_findings.png", size=(6, 3.8)) as axes:
        for query_type, curve in curves.items():
            errors = 1.96 * np.array([compute_standard_error(values) for values in curve])
            axes.errorbar(RATIONALITIES, np.mean(curve, axis=1), errors, label=query_type)
        axes.set(xscale="log", yscale="log", xlabel="β", ylabel="Bits in one answer (95% interval)")
        axes.legend()
    rows = [
        [query_type, *(format_estimate(values, 4) for values in curve)]
        for query_type, curve in curves.items()
    ]
    print_table("Bits in one answer", ["β", *map(str, RATIONALITIES)], rows)
    reported_rationalities = (0.01, 0.1, 0.3, 1, 10)
    rows = [
        [query_type, *(format_significant(bits[query_type, beta].mean()) for beta in reported_rationalities)]
        for query_type in QUERY_TYPES
    ]
    return Table("information", ["β", *map(str, reported_rationalities)], rows)


def run_benchmark(quick):
    """Yield a table for each finding."""
    grid_count = 1 if quick else 60
    results = run_trials(measure_demonstrators, grid_count)
    yield build_overestimation_table(results[NOISY_DEMONSTRATOR])
    yield build_biases_table(results)
    yield build_information_table(grid_count)
