"""Single trials of `fit`. Tests assert bounds on them, and benchmarks average them over seeds."""

from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from relrat_gym import fit
from relrat_gym.preferences.analysis.classification import FLAGGED_VERDICTS, GUESSING, RELIABLE
from relrat_gym.ranking.estimation.prediction import compute_log_losses
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.tables.comparisons import read_comparisons
from tests.support.crowds import RANKING_CROWDS
from tests.support.datasets import DATA_DIRECTORY, load_votes
from tests.support.pairwise import simulate_both_orders, simulate_votes
from tests.support.scores import (
    Z_95,
    compute_accuracy,
    compute_differences,
    compute_unseen_rater_loss,
    encode_outcomes,
)


class FalsePositives(NamedTuple):
    """Each field is 100 if the fit reported such a finding and 0 if not, so means are percentages."""

    item_difference: int
    verdict: int
    cluster_or_flag: int


class Coverage(NamedTuple):
    """The percentages of 95% intervals that contain the true value."""

    differences: float
    rationalities: float


def detect_false_positives(seed, crowd):
    """Return the `FalsePositives` of a fit to `crowd`, whose raters must be identical."""
    result = fit(simulate_votes(crowd, seed).votes)
    difference, error = result.difference("0", "1")
    false_verdicts = (
        set(FLAGGED_VERDICTS) if crowd.utility_std else {*FLAGGED_VERDICTS, RELIABLE} - {GUESSING}
    )
    return FalsePositives(
        item_difference=100 * (abs(difference) > Z_95 * error),
        verdict=100 * result.raters["verdict"].is_in(false_verdicts).any(),
        cluster_or_flag=100 * bool(result.camps or any(result.raters["flags"])),
    )


def measure_scale_change(seed):
    """Return the percent change in the std of one study's utilities when a disjoint study joins the file."""
    first = simulate_votes(RANKING_CROWDS["Equal"], seed).votes
    second = simulate_votes(RANKING_CROWDS["Unequal"], seed + 1).votes
    combined_votes = pl.concat([first, second.with_columns(pl.col("rater", "item_a", "item_b") + 100)])

    def compute_utility_std(votes):
        utilities = fit(votes).utilities
        return np.std([utilities[str(item)] for item in range(RANKING_CROWDS["Equal"].item_count)])

    return 100 * abs(compute_utility_std(combined_votes) / compute_utility_std(first) - 1)


def measure_both_orders_accuracy(seed, ranker, pair_count=500):
    """Return the accuracy of `ranker` on disjoint pairs where each verdict is given in both orders."""
    votes = simulate_both_orders(seed, pair_count=pair_count)
    return compute_accuracy(compute_differences(votes.head(pair_count), ranker(votes)), np.ones(pair_count))


def measure_unseen_rater_losses(name, rankers, seed):
    """Return the log loss of each of `rankers` on the data set `name`, cross-validated by rater."""
    votes = load_votes(name)
    return [compute_unseen_rater_loss(votes, ranker, seed) for ranker in rankers]


def measure_llmbar_accuracy(seed, ranker=None):
    """Return the accuracy of `ranker` on four fifths of llmbar's gold labels.

    With no `ranker`, `fit` gets the other fifth as a trusted rater.
    """
    table = pl.read_csv(DATA_DIRECTORY / "llmbar.csv")
    gold = table.unique("prompt", keep="first", maintain_order=True).select(
        "item_a", "item_b", rater=pl.lit("gold"), outcome="gold"
    )
    votes = table.select(gold.columns)
    is_train = np.random.default_rng(seed).permutation(len(gold)) % 5 == 0
    if ranker is None:
        utilities = fit(pl.concat([votes, gold.filter(is_train)]), trusted=["gold"]).utilities
    else:
        utilities = ranker(votes)
    test = gold.filter(~is_train)
    return compute_accuracy(compute_differences(test, utilities), encode_outcomes(test))


def predict_with_fit(train, test, rationality):
    """Return the probability that the first item wins in each row of `test`, from a fit to `train`."""
    return fit(train, rationality).predict(test)


def measure_held_out_loss(name, predict):
    """Return the log loss of `predict(train, test)` on a random fifth of the rows of the data set `name`."""
    table = pl.read_csv(DATA_DIRECTORY / f"{name}.csv", infer_schema=False)
    is_test = np.random.default_rng(0).permutation(np.arange(len(table)) % 5 == 4)
    test = table.filter(is_test)
    return compute_log_losses(read_comparisons(test).score, predict(table.filter(~is_test), test)).mean()


def measure_held_out_losses(name):
    """Return `measure_held_out_loss` for `fit` with β estimated and with β fixed."""
    return [
        measure_held_out_loss(name, partial(predict_with_fit, rationality=rationality))
        for rationality in ("estimated", "fixed")
    ]


def measure_coverage(seed, size):
    """Return the `Coverage` of a fit to the paper's model. `size` is the counts of rows, items and raters."""
    crowd = simulated_crowd(*size, seed)
    result = fit(crowd.votes)
    rng = np.random.default_rng(seed)
    is_covered = []
    for _ in range(100):
        first, second = rng.choice(result.model.items, 2, replace=False)
        difference, error = result.difference(first, second)
        is_covered.append(abs(difference - crowd.utilities[first] + crowd.utilities[second]) < Z_95 * error)
    true_rationalities = result.raters["rater"].replace_strict(crowd.rationalities)
    return Coverage(
        differences=100 * np.mean(is_covered),
        rationalities=100 * true_rationalities.is_between(result.raters["low"], result.raters["high"]).mean(),
    )


def detect_false_verdict(seed, size):
    """Return 100 if a fit to raters of equal β flags any of them, and otherwise 0."""
    verdicts = fit(simulated_crowd(*size, seed, all_equal=True).votes).raters["verdict"]
    return 100 * verdicts.is_in(FLAGGED_VERDICTS).any()
