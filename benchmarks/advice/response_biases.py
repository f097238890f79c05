"""Regret among trainers with response biases, with right-or-wrong advice alone, and with few questions."""

from dataclasses import replace

import numpy as np

from benchmarks.tables import Table, format_regret
from benchmarks.trials import FIRST_SEED, RESULTS_DIRECTORY
from relrat_agents import Experiment, compare
from relrat_agents.experiments.summary import plot_comparison
from tests.support.crowds import BIASED_TRAINER_CROWDS

PACMAN = Experiment(oracle="exact", seed=FIRST_SEED)
BEST_TRAINER_INDEX = 1


def build_biases_table(trial_count, episode_count):
    """Return the regret with β estimated, with β fixed, and with β estimated without the biased trainer.

    There are `trial_count` trials of `episode_count` episodes.
    """
    rows = []
    for name, trainers in BIASED_TRAINER_CROWDS.items():
        row = [name]
        for utility in ("table", "factored"):
            experiment = replace(PACMAN, trainers=trainers, utility=utility, episodes=episode_count)
            arms = compare(experiment, ["estimated", "fixed"], trial_count).arms
            unbiased_arms = compare(
                replace(experiment, trainers=trainers[:-1]), ["estimated"], trial_count
            ).arms
            row += [format_regret(arm, 0) for arm in [*arms.values(), *unbiased_arms.values()]]
        rows.append(row)
    headings = ["Trainers", "Table: β estimated", "Fixed", "Without the last trainer"]
    return Table("biases", [*headings, "Factored: β estimated", "Fixed", "Without the last"], rows)


def build_binary_advice_table(trial_count, episode_count):
    """Return the regret with binary feedback, over `trial_count` trials of `episode_count` episodes."""
    experiment = replace(PACMAN, episodes=episode_count, suggestions=False)
    comparison = compare(experiment, ["estimated", "fixed", "ideal"], trial_count)
    plot_comparison(comparison, RESULTS_DIRECTORY / "binary_advice.png")
    row = [
        *map(format_regret, comparison.arms.values()),
        "{:.0%} ± {:.0%}".format(*comparison.compute_gap_closed()),
    ]
    return Table("binary_advice", ["β estimated", "β fixed", "β known", "Gap closed"], [row])


def build_small_budget_table(trial_count, episode_count):
    """Return the regret with two queries per episode, and how often the highest β is misidentified.

    There are `trial_count` trials of `episode_count` episodes.
    """
    experiment = replace(PACMAN, episodes=episode_count, budget=2 * episode_count)
    arm = compare(experiment, ["asking"], trial_count).arms["asking"]
    error_count = np.count_nonzero(arm.rationalities[:, -1].argmax(axis=1) != BEST_TRAINER_INDEX)
    headings = ["Regret", "Runs that end with the most trust in the wrong trainer"]
    return Table("small_budget", headings, [[format_regret(arm), f"{error_count} of {trial_count}"]])


def run_benchmark(quick):
    """Yield the tables on response biases and on limited advice."""
    yield build_biases_table(1, 20) if quick else build_biases_table(20, 600)
    yield build_binary_advice_table(2, 50) if quick else build_binary_advice_table(100, 1000)
    yield build_small_budget_table(2, 30) if quick else build_small_budget_table(200, 300)
