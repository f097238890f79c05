"""`fit` on crowds that follow the paper's model: coverage, the sign of the utilities, and active sampling."""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.tables import Mean, Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_gym import fit
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.reports.style import create_plot
from tests.support.crowds import ADVERSARIAL_CROWDS
from tests.support.ranking_trials import detect_false_verdict, measure_coverage

# The counts of rows, items and raters.
SIZES = [(500, 10, 10), (2000, 100, 100), (6000, 100, 600), (5000, 500, 50), (20_000, 30, 30)]
INITIAL_ANSWER_COUNT = 400
BATCH_SIZE = 100
REPORTED_ANSWER_COUNTS = [400, 600, 800, 1000, 1200, 1600, 2000]
STRATEGIES = ["Asking at random", "Pairs chosen", "Pairs and raters chosen"]


def build_coverage_table(seed_count):
    """Return the interval coverage and false verdict rate over `seed_count` seeds, for each of `SIZES`."""
    rows = []
    for size in SIZES:
        coverage = run_trials(measure_coverage, seed_count, size)
        rows.append(
            [
                " / ".join(f"{count:,}" for count in size),
                format_estimate(coverage.differences, 1, "%"),
                format_estimate(coverage.rationalities, 1, "%"),
                Mean(run_trials(detect_false_verdict, seed_count, size), 0, "%"),
            ]
        )
    headings = [
        "Rows / items / raters",
        "95% intervals that cover a gap",
        "That cover β",
        "Any false verdict, with every β equal",
    ]
    return Table("coverage", headings, rows)


def detect_sign_flip(seed, rationalities, answers_per_rater, item_count=20):
    """Return 100 if the `item_count` fitted utilities correlate negatively with the true ones, else 0.

    Each rater has a β from `rationalities`, and gives `answers_per_rater` answers.
    """
    rng = np.random.default_rng(seed)
    true_utilities = rng.normal(size=item_count)
    raters = np.repeat(np.arange(len(rationalities)), answers_per_rater)
    item_a = rng.integers(item_count, size=len(raters))
    item_b = (item_a + rng.integers(1, item_count, size=len(raters))) % item_count
    first_wins = np.take(rationalities, raters) * (
        true_utilities[item_a] - true_utilities[item_b]
    ) > rng.logistic(size=len(raters))
    votes = pl.DataFrame({"rater": raters, "item_a": item_a, "item_b": item_b, "outcome": 1 * first_wins})
    return 100 * (
        sum(utility * true_utilities[int(item)] for item, utility in fit(votes).utilities.items()) < 0
    )


def build_sign_table(seed_count):
    """Return the percentage of `seed_count` fits with the wrong sign, for each of `ADVERSARIAL_CROWDS`."""
    rows = [
        [
            name,
            *(
                format_estimate(run_trials(detect_sign_flip, seed_count, crowd, count), 0, "%")
                for count in (40, 200)
            ),
        ]
        for name, crowd in ADVERSARIAL_CROWDS.items()
    ]
    return Table("sign", ["β", "40 answers a rater", "200"], rows)


def measure_sampling_errors(seed, batch_count):
    """Return the percentage of item pairs misordered, with shape (`batch_count` + 1, len(`STRATEGIES`))."""
    crowd = simulated_crowd(INITIAL_ANSWER_COUNT + BATCH_SIZE * batch_count, 50, 30, seed)
    rng = np.random.default_rng([seed, 1])
    true_utilities = np.array(list(crowd.utilities.values()))

    def compute_error(result):
        estimates = np.array([result.utilities.get(item, 0) for item in crowd.utilities])
        is_discordant = (
            np.subtract.outer(estimates, estimates) * np.subtract.outer(true_utilities, true_utilities) < 0
        )
        return 100 * is_discordant.sum() / (len(true_utilities) * (len(true_utilities) - 1))

    def sample_outcomes(questions):
        logits = [
            crowd.rationalities[rater] * (crowd.utilities[item_a] - crowd.utilities[item_b])
            for rater, item_a, item_b in questions.rows()
        ]
        return questions.with_columns(outcome=np.where(rng.random(len(questions)) < expit(logits), "a", "b"))

    random_votes = sample_outcomes(crowd.votes.drop("outcome"))
    active_pair_votes = random_votes.head(INITIAL_ANSWER_COUNT)
    active_pair_and_rater_votes = active_pair_votes
    errors = []
    for _ in range(batch_count + 1):
        random_fit = fit(random_votes.head(len(active_pair_and_rater_votes)))
        active_pair_fit = fit(active_pair_votes)
        active_pair_and_rater_fit = fit(active_pair_and_rater_votes)
        errors.append(
            [compute_error(result) for result in (random_fit, active_pair_fit, active_pair_and_rater_fit)]
        )
        random_raters = pl.Series(rng.choice(list(crowd.rationalities), BATCH_SIZE))
        pair_questions = active_pair_fit.next(BATCH_SIZE).drop("bits").with_columns(rater=random_raters)
        active_pair_votes = pl.concat([active_pair_votes, sample_outcomes(pair_questions)])
        active_pair_and_rater_votes = pl.concat(
            [
                active_pair_and_rater_votes,
                sample_outcomes(active_pair_and_rater_fit.next(BATCH_SIZE).drop("bits")),
            ]
        )
    return errors


def build_sampling_table(seed_count, batch_count):
    """Return and plot the error of each of `STRATEGIES` over `batch_count` batches and `seed_count` seeds."""
    errors = run_trials(measure_sampling_errors, seed_count, batch_count)
    answer_counts = INITIAL_ANSWER_COUNT + BATCH_SIZE * np.arange(batch_count + 1)
    is_reported = np.isin(answer_counts, REPORTED_ANSWER_COUNTS)
    rows = []
    with create_plot(RESULTS_DIRECTORY / "active_sampling.png") as axes:
        for label, curves in zip(STRATEGIES, errors.T, strict=True):
            rows.append([label, *(Mean(values, 1, "%") for values in curves[is_reported])])
            axes.errorbar(
                answer_counts, curves.mean(axis=1), 1.96 * curves.std(axis=1) / seed_count**0.5, label=label
            )
        axes.set(xlabel="Answers", ylabel="Percent of pairs misordered", title="50 items, 30 raters")
        axes.legend()
    headings = ["Pairs misordered, by answers", *(f"{count:,}" for count in answer_counts[is_reported])]
    return Table("active_sampling", headings, rows)


def run_benchmark(quick):
    """Yield the tables on the paper's model."""
    yield build_coverage_table(1 if quick else 100)
    yield build_sign_table(2 if quick else 100)
    yield build_sampling_table(1 if quick else 20, 2 if quick else 16)
