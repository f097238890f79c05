"""Table 1 of the paper: how often the wrong item is ranked first."""

from typing import NamedTuple

import numpy as np

from benchmarks.paper._ranking_task import RATIONALITIES, UTILITIES, fit_utilities, sample_answers
from benchmarks.tables import Mean, Table
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_gym.preferences.inference.baselines.sgd import run_sgd_epoch
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table

ARMS = ["estimated", "fixed", "ideal"]
SGD = "the paper's SGD"
PUBLISHED_TRIAL_COUNT = 200
PUBLISHED_RATES = {  # by answers per trainer
    100: {"estimated": 0.318, "fixed": 0.330, "ideal": 0.313},
    200: {"estimated": 0.203, "fixed": 0.200, "ideal": 0.165},
    500: {"estimated": 0.085, "fixed": 0.100, "ideal": 0.080},
    1000: {"estimated": 0.020, "fixed": 0.060, "ideal": 0.005},
}


class RankingErrors(NamedTuple):
    """Whether the top item is wrong, and whether any item is out of order."""

    is_top_wrong: bool
    is_misordered: bool


def fit_with_sgd(answers, rng):
    """Return the utilities after 30 epochs of the paper's SGD on `answers`, shuffled with `rng`.

    The first trainer's β is fixed at 1.
    """
    rows = np.repeat(np.column_stack([answers.pairs, answers.raters]), answers.counts, axis=0).astype(
        np.int32
    )
    utilities = np.zeros(len(UTILITIES))
    rationalities = np.ones(len(RATIONALITIES))
    is_trainable = np.arange(len(RATIONALITIES)) > 0
    item_counts = np.bincount(answers.pairs.ravel(), answers.counts.repeat(2))
    for learning_rate in np.geomspace(1, 0.002, 30):
        run_sgd_epoch(
            utilities,
            rationalities,
            rows[rng.permutation(len(rows))],
            item_counts,
            is_trainable,
            learning_rate,
        )
    return utilities


def find_ranking_errors(seed, answers_per_trainer):
    """Return the `RankingErrors` of each arm in one trial with `answers_per_trainer`."""
    rng = np.random.default_rng([answers_per_trainer, seed])
    answers = sample_answers(UTILITIES, RATIONALITIES, answers_per_trainer, rng)
    estimates = {arm: fit_utilities(answers, len(UTILITIES), arm, RATIONALITIES) for arm in ARMS}
    estimates[SGD] = fit_with_sgd(answers, rng)
    mismatches = {arm: np.argsort(utilities) != np.argsort(UTILITIES) for arm, utilities in estimates.items()}
    return {arm: RankingErrors(is_wrong[-1], is_wrong.any()) for arm, is_wrong in mismatches.items()}


def compute_z_score(is_wrong, published_rate):
    """Return the two-proportion z statistic of the trials `is_wrong` against `published_rate`."""
    pooled_rate = (is_wrong.sum() + published_rate * PUBLISHED_TRIAL_COUNT) / (
        len(is_wrong) + PUBLISHED_TRIAL_COUNT
    )
    variance = pooled_rate * (1 - pooled_rate) * (1 / len(is_wrong) + 1 / PUBLISHED_TRIAL_COUNT)
    return (is_wrong.mean() - published_rate) / np.sqrt(variance)


def plot_error_rates(results, trial_count):
    """Plot the published top-1 error rates and those in `results`, with 95% intervals for `trial_count`."""
    with create_plot(RESULTS_DIRECTORY / "table_1.png") as axes:
        for index, arm in enumerate([*ARMS, SGD]):
            rates = np.array([errors[arm].is_top_wrong.mean() for errors in results.values()])
            half_widths = 1.96 * np.sqrt(rates * (1 - rates) / trial_count)
            axes.errorbar(list(results), rates, half_widths, label=arm, capsize=3)
            if arm != SGD:
                axes.plot(
                    list(results), [row[arm] for row in PUBLISHED_RATES.values()], "x", color=f"C{index}"
                )
        axes.set(xlabel="Answers a trainer", ylabel="Wrong item on top", title="Table 1 (crosses: the paper)")
        axes.legend()


def run_benchmark(quick):
    """Yield the error rates beside the published ones."""
    trial_count = 10 if quick else 1000
    results = {
        count: run_trials(find_ranking_errors, trial_count, count, first_seed=0) for count in PUBLISHED_RATES
    }
    rows = []
    z_rows = []
    for count, errors in results.items():
        published_rates = PUBLISHED_RATES[count]
        top_rates = [f"{errors[arm].is_top_wrong.mean():.3f} ({published_rates[arm]:.3f})" for arm in ARMS]
        misordering_rates = " / ".join(f"{errors[arm].is_misordered.mean():.3f}" for arm in ARMS)
        rows.append([f"{count:,}", *top_rates, Mean(errors[SGD].is_top_wrong, 3), misordering_rates])
        z_rows.append(
            [
                count,
                *(f"{compute_z_score(errors[arm].is_top_wrong, published_rates[arm]):+.1f}" for arm in ARMS),
            ]
        )
    headings = ["Answers a trainer", "Estimated", "Fixed", "Ideal"]
    yield Table("errors", [*headings, "The paper's SGD", "Any misordering: estimated / fixed / ideal"], rows)
    print_table("z against the published rates", headings, z_rows)
    plot_error_rates(results, trial_count)
