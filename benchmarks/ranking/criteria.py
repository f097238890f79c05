"""Von Neumann and Blackwell winners: agreement with nashpy, estimation error and intervals."""

import time
from functools import partial
from typing import NamedTuple

import nashpy
import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.tables import Table, format_estimate
from benchmarks.timing import time_function
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_gym.preferences import blackwell_winner, von_neumann_winner
from relrat_gym.ranking.contest import find_winner
from relrat_gym.reports.style import GREY, create_plot
from tests.support.crowds import RATIONALITIES_BY_TASK

OPTION_COUNT = 5
CRITERION_COUNT = 3
ANSWER_COUNTS = np.array([1_000, 4_000, 16_000, 64_000])
MIXED_RATIONALITIES = np.array(RATIONALITIES_BY_TASK["criteria"])


class Coverage(NamedTuple):
    """The fractions of 95% intervals that contain the true value."""

    weights: float
    positive_weights: float
    distance: float


def sample_logits(rng, option_count, criterion_count):
    """Return i.i.d. antisymmetric log-odds, shape (`option_count`, `option_count`, `criterion_count`)."""
    normal_samples = rng.normal(size=(option_count, option_count, criterion_count))
    return (normal_samples - normal_samples.swapaxes(0, 1)) / np.sqrt(2)


def simulate_contest(seed, answer_count, rationalities, **settings):
    """Return the true win probabilities, and `find_winner` with `settings` on `answer_count` answers.

    `rationalities` are the raters' true β.
    """
    rng = np.random.default_rng(seed)
    logits = sample_logits(rng, OPTION_COUNT, CRITERION_COUNT)
    raters = rng.integers(len(rationalities), size=answer_count)
    criteria = rng.integers(CRITERION_COUNT, size=answer_count)
    item_a = rng.integers(OPTION_COUNT, size=answer_count)
    item_b = (item_a + rng.integers(1, OPTION_COUNT, answer_count)) % OPTION_COUNT
    first_wins = rng.random(answer_count) < expit(rationalities[raters] * logits[item_a, item_b, criteria])
    votes = pl.DataFrame(
        {
            "rater": raters,
            "criterion": criteria,
            "item_a": item_a,
            "item_b": item_b,
            "outcome": first_wins.astype(float),
        }
    )
    return expit(logits), find_winner(votes, seed=seed, **settings)


def measure_excess_distance(seed, answer_count, rationalities, rationality):
    """Return the true distance of the estimated winner from the target, minus that of the true winner.

    Raters with the true β `rationalities` give `answer_count` answers. `rationality` is passed to
    `find_winner`.
    """
    true_probabilities, contest = simulate_contest(
        seed, answer_count, rationalities, rationality=rationality, resamples=0
    )
    return (
        blackwell_winner(true_probabilities).margin
        - contest.target.evaluate_mixture(true_probabilities, contest.winner.weights).margin
    )


def measure_coverage(seed, rationalities, rationality):
    """Return the `Coverage` of `find_winner` with `rationality`, on 2,000 answers simulated from `seed`.

    `rationalities` are the raters' true β.
    """
    true_probabilities, contest = simulate_contest(
        seed, 2000, rationalities, rationality=rationality, resamples=100
    )
    winner = blackwell_winner(true_probabilities)
    lower_weights, upper_weights = contest.weight_intervals.T
    is_covered = (lower_weights <= winner.weights) & (winner.weights <= upper_weights)
    lower, upper = contest.distance_interval
    return Coverage(
        is_covered.mean(), is_covered[winner.weights > 0].mean(), lower <= winner.distance <= upper
    )


def build_agreement_table(matrix_count):
    """Return the largest difference from nashpy's weights, over `matrix_count` games of each size."""
    rows = []
    for option_count in (3, 10, 50, 200):
        differences = []
        for seed in range(matrix_count):
            matrix = expit(sample_logits(np.random.default_rng(seed), option_count, 1).squeeze(-1))
            expected, _ = nashpy.Game(matrix).linear_program()
            differences.append(np.abs(von_neumann_winner(matrix).weights - expected).max())
        rows.append([option_count, f"{max(differences):.0e}"])
    return Table("agreement", ["Options", "Largest gap in a weight"], rows)


def build_time_table(seed_count):
    """Return the median CPU time of `blackwell_winner` on `seed_count` tensors of shape (200, 200, 10)."""
    tensors = [expit(sample_logits(np.random.default_rng(seed), 200, 10)) for seed in range(seed_count)]
    durations = [time_function(partial(blackwell_winner, tensor), 1, time.process_time) for tensor in tensors]
    row = ["200 options, 10 criteria", f"{np.median(durations):.1f}"]
    return Table("time", ["Blackwell winner", f"CPU seconds, median of {seed_count}"], [row])


def build_error_table(trial_count):
    """Return and plot the excess distance by number of answers, over `trial_count` trials."""
    arms = {
        "Equal": (np.ones(12), "fixed"),
        "Mixed, weighed by learned β": (MIXED_RATIONALITIES, "estimated"),
        "Mixed, counted alike": (MIXED_RATIONALITIES, "fixed"),
    }
    distances = {
        name: [
            run_trials(measure_excess_distance, trial_count, count, *arm, first_seed=0)
            for count in ANSWER_COUNTS
        ]
        for name, arm in arms.items()
    }
    rows = []
    with create_plot(RESULTS_DIRECTORY / "criteria.png") as axes:
        for name, distance_samples in distances.items():
            means = np.mean(distance_samples, axis=1)
            errors = np.array([compute_standard_error(values) for values in distance_samples])
            (slope, _), covariance = np.polyfit(
                np.log(ANSWER_COUNTS), np.log(means), 1, w=means / errors, cov="unscaled"
            )
            cells = [format_estimate(values, 4) for values in distance_samples]
            rows.append([name, *cells, f"{slope:.2f} ± {np.sqrt(covariance[0, 0]):.2f}"])
            axes.errorbar(ANSWER_COUNTS, means, 1.96 * errors, fmt="o-", capsize=3, label=name)
        reference = 0.7 * distances["Equal"][0].mean() * np.sqrt(ANSWER_COUNTS[0] / ANSWER_COUNTS)
        axes.loglog(ANSWER_COUNTS, reference, "--", color=GREY, label="1 / √n")
        axes.minorticks_off()
        axes.set_xticks(ANSWER_COUNTS, [f"{count:,}" for count in ANSWER_COUNTS])
        axes.set_yticks([0.005, 0.01, 0.02, 0.04], ["0.005", "0.01", "0.02", "0.04"])
        axes.set(xlabel="Answers", ylabel="Excess distance from the target")
        axes.legend()
    return Table(
        "error", ["Raters", *(f"{count:,} answers" for count in ANSWER_COUNTS), "Slope, log–log"], rows
    )


def build_coverage_table(trial_count):
    """Return the percent coverage of the bootstrap intervals over `trial_count` trials."""
    arms = {
        "5 equal, counted alike": (np.ones(5), "fixed"),
        "12 mixed, weighed": (MIXED_RATIONALITIES, "estimated"),
    }
    rows = []
    for name, arm in arms.items():
        coverage = run_trials(measure_coverage, trial_count, *arm, first_seed=0)
        rows.append([name, *(format_estimate(100 * fractions, 0, "%") for fractions in coverage)])
    return Table("coverage", ["Raters", "Weights", "Weights truly above 0", "Distance"], rows)


def run_benchmark(quick):
    """Yield the tables on winners."""
    yield build_agreement_table(2 if quick else 20)
    yield build_time_table(1 if quick else 5)
    yield build_error_table(3 if quick else 200)
    yield build_coverage_table(2 if quick else 100)
