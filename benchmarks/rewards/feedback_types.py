"""Comparisons, e-stops and demonstrations on grid worlds, with β misspecified, calibrated or learned."""

from dataclasses import replace
from itertools import product

import gymnasium as gym
import numpy as np

from benchmarks.tables import Mean, Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_agents.rewards import LinearReward, ask
from relrat_gym.envs.model import compute_greedy_policy, value_iteration
from relrat_gym.feedback.rollouts import demonstration_task, random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer, bpref_trainers
from relrat_gym.preferences.calibration import calibrate
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.trajectories import COMPARISON, DEMONSTRATION, QUERY_TYPES
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table
from tests.support.crowds import MIXED_FEEDBACK_CROWD

DISCOUNT = 0.95
HORIZON = 10
WEIGHT_STD = 5.6  # of the true weights, which are integers from ±1 to ±9
RATIONALITIES = (0.003, 0.03, 0.3, 3.0)
SWEEP_ANSWER_COUNT = 20
CALIBRATION_SEED_OFFSET = 10**6
MIXED_ARMS = {
    "fixed": "All 1",
    "per_type": "Calibrated for each type",
    "per_rater": "Calibrated for each rater and type",
    "estimated": "Learned with the reward",
    "true": "True",
    "active": "Learned, with half the queries chosen by information",
}


class RandomStart(gym.Wrapper):
    """Starts each episode of a grid world in a random cell."""

    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"start": "anywhere"})


class GridTask:
    """A random 8 × 8 grid from `seed`, with ten reward cells. Their indices are known, their rewards not."""

    def __init__(self, seed):
        env = gym.make("relrat_gym:GridWorld-v0", grid_seed=seed, size=8, n_rewards=10, move_cost=0.0)
        self.rng = np.random.default_rng(seed)
        self.grid = env.unwrapped.grid
        self.model = self.grid.model
        self.floor_cells = np.flatnonzero(~self.grid.walls)
        self.reward_cells = np.flatnonzero(self.grid.rewards)
        self.demonstration_task = demonstration_task(env, HORIZON, DISCOUNT)
        steps = roll_out(RandomStart(gym.wrappers.TimeLimit(env, HORIZON)), 100 * HORIZON, seed=seed)
        self.random_walks = [steps[start : start + HORIZON] for start in range(0, len(steps), HORIZON)]
        self.optimal_value = self.evaluate_policy(
            compute_greedy_policy(value_iteration(self.model, DISCOUNT, 100))
        )
        self.random_value = self.evaluate_policy(np.full((self.model.n_states, 5), 0.2))

    def compute_features(self, observations, actions, next_observations, events):
        """Return the indicator of each reward cell in `observations`, shape (n_steps, 10)."""
        return observations[:, None] == self.reward_cells

    def sample_queries(self, query_type, count):
        """Return `count` random queries of `query_type`."""
        if query_type == DEMONSTRATION:
            return [
                Demonstration(self.demonstration_task, start)
                for start in self.rng.choice(self.floor_cells, count)
            ]
        return random_queries(self.random_walks, count, HORIZON, query_type, self.rng)

    def collect_answers(self, trainers, query_types, count):
        """Return `count` answers from `trainers`, divided equally among `query_types`."""
        return [
            answer
            for query_type in query_types
            for answer in ask(self.sample_queries(query_type, count // len(query_types)), trainers)
        ]

    def evaluate_policy(self, policy):
        """Return the true value of `policy`, summed over the floor cells."""
        return (policy * value_iteration(self.model, DISCOUNT, 100, policy))[self.floor_cells].sum()

    def compute_regret(self, learner):
        """Return the regret of the optimal policy for `learner`'s reward: 0 if optimal, and 1 if random."""
        rewards = np.zeros(self.grid.walls.shape)
        rewards.flat[self.reward_cells] = learner.weights
        policy = compute_greedy_policy(
            value_iteration(replace(self.grid, rewards=rewards).model, DISCOUNT, 100)
        )
        return 1 - (self.evaluate_policy(policy) - self.random_value) / (
            self.optimal_value - self.random_value
        )

    def score_fit(self, answers, rationality, prior_std=None):
        """Return the regret of a `LinearReward` with `rationality` and `prior_std`, fitted to `answers`."""
        return self.compute_regret(
            LinearReward(self.compute_features, rationality, spread=prior_std).fit(answers)
        )


def measure_misspecified_regrets(seed):
    """Return the regret for `seed` by (query type, true β, assumed β), at a known reward scale."""
    task = GridTask(seed)
    regrets = {}
    for query_type, true_rationality in product(QUERY_TYPES, RATIONALITIES):
        answers = task.collect_answers(
            {0: TrajectoryTrainer(true_rationality, seed=task.rng)}, [query_type], SWEEP_ANSWER_COUNT
        )
        for assumed_rationality in RATIONALITIES:
            regrets[query_type, true_rationality, assumed_rationality] = task.score_fit(
                answers, assumed_rationality, WEIGHT_STD
            )
    return regrets


def measure_myopic_regrets(seed):
    """Return the regret on the grid for `seed` by query type, with β = 1 and with β calibrated.

    The trainer is myopic, with β = 1.
    """
    task = GridTask(seed)
    trainers = {0: TrajectoryTrainer(1.0, decay=0.5, seed=task.rng)}
    calibration_task = GridTask(seed + CALIBRATION_SEED_OFFSET)
    calibrated = calibrate(calibration_task.collect_answers(trainers, QUERY_TYPES, 3 * SWEEP_ANSWER_COUNT))
    regrets = {}
    for query_type in QUERY_TYPES:
        answers = task.collect_answers(trainers, [query_type], SWEEP_ANSWER_COUNT)
        regrets[query_type] = [task.score_fit(answers, beta, WEIGHT_STD) for beta in (1.0, calibrated)]
    return regrets


def measure_mixed_regrets(seed, answer_count, include_all_arms):
    """Return the regret after `answer_count` answers, by key of `MIXED_ARMS`.

    The calibrated and active arms are run only if `include_all_arms`.
    """
    task = GridTask(seed)
    crowd = {name: dict(zip(QUERY_TYPES, betas, strict=True)) for name, betas in MIXED_FEEDBACK_CROWD.items()}
    trainers = {name: TrajectoryTrainer(betas, seed=task.rng) for name, betas in crowd.items()}
    true_rationalities = {
        (name, query_type): beta for name, betas in crowd.items() for query_type, beta in betas.items()
    }
    answers = task.collect_answers(trainers, QUERY_TYPES, answer_count)
    regrets = {
        "fixed": task.score_fit(answers, "fixed"),
        "true": task.score_fit(answers, true_rationalities),
        "estimated": task.score_fit(answers, "estimated"),
    }
    if include_all_arms:
        calibration_answers = GridTask(seed + CALIBRATION_SEED_OFFSET).collect_answers(
            trainers, QUERY_TYPES, answer_count
        )
        regrets["per_type"] = task.score_fit(answers, calibrate(calibration_answers))
        regrets["per_rater"] = task.score_fit(answers, calibrate(calibration_answers, per_rater=True))
        learner = LinearReward(task.compute_features, seed=seed).fit(answers[::2])
        for _ in range(3):
            candidates = [
                query for query_type in QUERY_TYPES for query in task.sample_queries(query_type, 15)
            ]
            learner.fit(ask(learner.choose(candidates, trainers, answer_count // 6), trainers))
        regrets["active"] = task.compute_regret(learner)
    return regrets


def measure_bpref_regrets(seed):
    """Return the regret after 90 comparisons on the grid for `seed`, by the name of the B-Pref trainer."""
    task = GridTask(seed)
    return {
        name: task.score_fit(task.collect_answers({0: trainer}, [COMPARISON], 90), "estimated")
        for name, trainer in bpref_trainers(skip_below=0.5, tie_within=5, seed=seed).items()
    }


def build_misspecification_table(grid_count):
    """Print and plot the regret over `grid_count` grids, for every true and assumed β.

    Return the table for demonstrations whose β is overestimated.
    """
    regrets = run_trials(measure_misspecified_regrets, grid_count)
    rows = []
    with create_plot(RESULTS_DIRECTORY / "feedback_types.png", 1, 3, (11, 3.6), sharey=True) as panels:
        for axes, query_type in zip(panels, QUERY_TYPES, strict=True):
            for true_rationality in RATIONALITIES:
                curve = [
                    regrets[query_type, true_rationality, assumed_rationality]
                    for assumed_rationality in RATIONALITIES
                ]
                rows.append([query_type, true_rationality, *(format_estimate(values, 3) for values in curve)])
                errors = [compute_standard_error(values) for values in curve]
                axes.errorbar(
                    RATIONALITIES,
                    np.mean(curve, axis=1),
                    errors,
                    marker="o",
                    label=f"true β = {true_rationality:g}",
                )
            axes.set(xscale="log", xlabel="Assumed β", title=query_type.capitalize())
        panels[0].set_ylabel("Normalised regret (± s.e.)")
        axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    print_table(
        "Normalised regret", ["Type", "True β", *(f"Assumed {beta:g}" for beta in RATIONALITIES)], rows
    )
    row = [
        "Regret",
        *(
            format_estimate(regrets[DEMONSTRATION, 0.3, assumed_rationality], 3)
            for assumed_rationality in (0.3, 3.0)
        ),
    ]
    return Table("overestimated", ["Demonstrations with a true β of 0.3", "0.3 assumed", "3 assumed"], [row])


def print_myopic_table(grid_count):
    """Print the effect of calibrating β for a myopic trainer, over `grid_count` grids."""
    rows = []
    for query_type, regrets in run_trials(measure_myopic_regrets, grid_count).items():
        fixed, calibrated = regrets.T
        rows.append(
            [query_type, *(format_estimate(values, 3) for values in (fixed, calibrated, calibrated - fixed))]
        )
    print_table("A myopic trainer", ["Type", "β = 1", "β calibrated", "Paired difference"], rows)


def build_mixed_crowd_table(grid_count):
    """Return the regret of each of `MIXED_ARMS` over `grid_count` grids, after 90 and 270 answers."""
    results = [
        run_trials(measure_mixed_regrets, grid_count, 90, True),
        run_trials(measure_mixed_regrets, grid_count, 270, False),
    ]
    rows = [
        [label, *(format_estimate(regrets[arm], 3) if arm in regrets else "" for regrets in results)]
        for arm, label in MIXED_ARMS.items()
    ]
    return Table("mixed_crowd", ["β", "Regret, 90 answers", "270 answers"], rows)


def run_benchmark(quick):
    """Yield the tables on the three types of feedback."""
    grid_count = 1 if quick else 50
    yield build_misspecification_table(grid_count)
    print_myopic_table(grid_count)
    regrets = run_trials(measure_bpref_regrets, grid_count)
    yield Table(
        "bpref", [name.capitalize() for name in regrets], [[Mean(values, 2) for values in regrets.values()]]
    )
    yield build_mixed_crowd_table(1 if quick else 150)
