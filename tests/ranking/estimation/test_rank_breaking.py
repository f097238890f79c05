"""Rankings and best-worst sets, against the Plackett–Luce likelihood written out directly."""

from typing import NamedTuple

import choix
import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax

from relrat_gym import fit
from relrat_gym.tables.comparisons import read_comparisons
from tests.ranking.helpers import (
    EQUAL_RATER_UTILITIES,
    MAXIMUM_LIKELIHOOD,
    TRUE_UTILITIES,
    get_relative_utilities,
    get_verdicts,
    maximize_likelihood,
    requires_datasets,
)
from tests.support.answer_types import SIMULATORS, simulate_best_worst, simulate_rankings
from tests.support.datasets import DATA_DIRECTORY
from tests.support.scores import compute_coverage


class Choice(NamedTuple):
    rater: int
    options: list[int]
    chosen: int
    sign: int = 1  # −1 for a choice of the worst option


def list_best_worst_choices(sets):
    for rows in sets.partition_by("ranking"):
        rater = rows["rater"][0]
        options = rows["item"].to_list()
        best = rows.filter(choice="best")["item"].item()
        worst = rows.filter(choice="worst")["item"].item()
        yield Choice(rater, options, best)
        yield Choice(rater, [item for item in options if item != best], worst, sign=-1)


def list_top_two_choices(rankings):
    for rows in rankings.sort("rank", nulls_last=True).partition_by("ranking"):
        items = rows["item"].to_list()
        for position in (0, 1):
            yield Choice(rows["rater"][0], items[position:], items[position])


def test_partial_rankings_give_the_plackett_luce_estimate():
    rankings = simulate_rankings(np.random.default_rng(0), EQUAL_RATER_UTILITIES, 10, 4)
    orders = rankings.sort("ranking", "rank")["item"].to_numpy().reshape(-1, 4).tolist()
    expected = choix.ilsr_rankings(6, orders)
    result = fit(rankings.sample(fraction=1, shuffle=True, seed=0), **MAXIMUM_LIKELIHOOD)
    assert get_relative_utilities(result) == pytest.approx(expected - expected[0], abs=1e-3)
    assert result.diagnostics.answer_count == 80
    assert set(result.raters["answers"]) == {10}
    assert result.items["answers"].sum() == 320


def test_mixed_answer_types_with_known_rationalities_give_the_joint_estimate():
    rng = np.random.default_rng(1)
    rationalities = {str(rater): 0.5 + rater / 4 for rater in range(8)}
    sets = simulate_best_worst(rng, EQUAL_RATER_UTILITIES, 6)
    rankings_of_two = simulate_rankings(rng, EQUAL_RATER_UTILITIES, 6, 2)
    top_two = simulate_rankings(rng, EQUAL_RATER_UTILITIES, 3, 5).with_columns(
        pl.when(pl.col("rank") < 3).then("rank")
    )
    pairs = (
        rankings_of_two.sort("rank")
        .group_by("ranking")
        .agg(pl.first("rater"), winner=pl.first("item"), loser=pl.last("item"))
    )
    pairs = pairs.drop("ranking")
    choices = [
        *(Choice(rater, [winner, loser], winner) for rater, winner, loser in pairs.rows()),
        *list_best_worst_choices(sets),
        *list_top_two_choices(top_two),
    ]

    def compute_log_likelihood(utilities):
        total = 0
        for choice in choices:
            logits = choice.sign * rationalities[str(choice.rater)] * utilities[choice.options]
            total += log_softmax(logits)[choice.options.index(choice.chosen)]
        return total

    expected = maximize_likelihood(compute_log_likelihood, TRUE_UTILITIES)
    result = fit([sets, pairs, top_two], rationalities, prior=False)
    assert get_relative_utilities(result) == pytest.approx(expected, abs=1e-3)
    assert result.diagnostics.answer_count == 48 + 48 + 24


def test_rankings_of_two_items_equal_pairs_including_ties():
    rankings = pl.DataFrame(
        {"ranking": np.arange(8) // 2, "item": ["x", "y"] * 4, "rank": [1, 2, 1, 2, 2, 1, 1, 1]}
    )
    pairs = pl.DataFrame({"item_a": "x", "item_b": "y", "outcome": ["a", "a", "b", "tie"]})
    assert fit(rankings).difference("x", "y") == pytest.approx(fit(pairs).difference("x", "y"))


def test_long_rankings_have_a_linear_row_count_and_nominal_coverage():
    rng = np.random.default_rng(4)
    utilities = rng.normal(size=300)
    rankings = simulate_rankings(rng, utilities[None], 30, 300)
    assert len(read_comparisons(rankings)) < 64 * len(rankings)
    assert 0.92 < compute_coverage(fit(rankings), utilities[:60]) < 0.99


@pytest.mark.parametrize("answer_type", ["Rankings of 9", "Best and worst of 4", "Grades"])
def test_each_answer_type_has_nominal_coverage_and_correct_verdicts(answer_type):
    simulate = SIMULATORS[answer_type]
    rng = np.random.default_rng(5)
    utility_sets = rng.normal(size=(12, 15))
    fits = [fit(simulate(rng, np.outer(np.ones(20), utilities))) for utilities in utility_sets]
    assert 0.92 < np.mean(list(map(compute_coverage, fits, utility_sets))) < 0.985
    assert all(set(result.raters["flags"]) == {""} for result in fits)

    verdicts = get_verdicts(fit(simulate(rng, np.outer([-2, 0, *[2] * 18], utility_sets[0]))))
    assert [verdicts[rater] for rater in "012"] == ["contrary", "indistinguishable from guessing", "reliable"]


@requires_datasets
def test_nascar_utilities_match_published_values():
    races = pl.read_csv(DATA_DIRECTORY / "nascar.csv").filter(pl.col("item") < 84)
    result = fit(races, prior=False, reference="1")
    utilities = [result.utilities[driver] for driver in ("58", "68", "54", "51", "66", "2")]
    assert utilities == pytest.approx([4.1477, 3.6162, 2.2310, 2.0763, 2.0572, 1.5189], abs=1e-3)
