"""The verdicts, intervals and flags in `Fit.raters`."""

import numpy as np
import polars as pl
import pytest

from relrat_gym import Fit, fit
from relrat_gym.preferences.analysis.classification import CONTRARY, GUESSING, OTHER_UTILITIES, RELIABLE
from relrat_gym.ranking.examples import simulated_crowd
from tests.ranking.helpers import (
    FIRST_SEED,
    RATER_COLUMNS,
    SEEDS,
    build_table,
    fit_crowd,
    get_verdicts,
    simulate_crowd,
)
from tests.support.crowds import RANKING_CROWDS, Crowd, RaterGroup
from tests.support.pairwise import simulate_votes


def get_flagged_raters(result, flag):
    return {int(name) for name in result.raters.filter(pl.col("flags").str.contains(flag))["rater"]}


def test_one_sided_contrary_and_unmeasured_raters_are_classified():
    outcome = (
        pl.when(pl.col("rater") == "rater 01")
        .then(pl.lit("a"))
        .when(pl.col("rater") == "rater 02")
        .then(pl.col("outcome").replace({"a": "b", "b": "a"}))
        .otherwise("outcome")
    )
    votes = simulated_crowd(3000, 12, 20, all_equal=True).votes.with_columns(outcome=outcome)
    sparse_rows = [("sparse", "item 01", "item 02", "a"), ("sparse", "item 03", "item 04", "b")]
    isolated_rows = [("isolated", "X", "Y", "a"), ("isolated", "Y", "X", "b")] * 25
    result = fit(pl.concat([votes, build_table(sparse_rows + isolated_rows, RATER_COLUMNS)]))
    raters = result.raters.rows_by_key("rater", named=True, unique=True)

    one_sided = raters["rater 01"]
    assert abs(one_sided["rationality"]) < 0.4
    assert one_sided["verdict"] == "indistinguishable from guessing"
    assert one_sided["bits"] < 0.05 < raters["rater 03"]["bits"]
    assert one_sided["flags"] == "favours the first side"
    contrary = raters["rater 02"]
    assert contrary["high"] < 0
    assert contrary["verdict"] == "contrary"
    for unmeasured in (raters["sparse"], raters["isolated"]):
        assert unmeasured["rationality"] > 0.5
        assert unmeasured["low"] <= 0 and unmeasured["high"] > 1.5
        assert unmeasured["verdict"] == "too few answers to say"
    assert (result.raters["verdict"] == "reliable").sum() >= 17
    assert result.validation.log_loss < result.validation.plain_log_loss


def test_equal_utilities_leave_all_raters_unclassified():
    rows = [(rater, "A", "B", outcome) for rater in "xyz" for outcome in "ab" * 200]
    result = fit(build_table(rows, RATER_COLUMNS))
    assert set(result.raters["verdict"]) == {"too few answers to say"}
    assert result.rationalities == pytest.approx(dict.fromkeys("xyz", 1))


def test_guessing_is_distinguished_from_different_utilities(tmp_path):
    crowd = Crowd([*RANKING_CROWDS["Bot, 0.5"].groups, RaterGroup(1, 300, 0), RaterGroup(1, 300, -2)])
    result = fit(simulate_votes(crowd, FIRST_SEED).votes)
    verdicts = get_verdicts(result)
    assert [verdicts[rater] for rater in ("0", "20", "21", "22")] == [
        RELIABLE,
        OTHER_UTILITIES,
        GUESSING,
        CONTRARY,
    ]
    result.save(tmp_path / "fit.npz")
    assert {"20", "21"}.isdisjoint(Fit.load(tmp_path / "fit.npz").next(50)["rater"])


def test_noiseless_rater_with_the_shared_utilities_has_the_highest_rationality():
    assert fit_crowd("Expert", FIRST_SEED).raters["rater", "verdict"].row(0) == ("20", RELIABLE)


def test_rationality_intervals_cover_the_true_value_and_exclude_the_other_group():
    crowd = Crowd([RaterGroup(20, 150, 1.5), RaterGroup(10, 150, 0.0)])
    true_rationalities = np.repeat([1.5, 0.0], [20, 10])  # their mean is 1, which is the reported unit
    is_covered = []
    for seed in SEEDS:
        raters = fit(simulate_votes(crowd, seed).votes).raters.sort(pl.col("rater").cast(int))
        lower_bounds, upper_bounds = raters["low", "high"].to_numpy().T
        is_covered.append((lower_bounds <= true_rationalities) & (true_rationalities <= upper_bounds))
        assert (lower_bounds[:20] > 0).all()
        assert (upper_bounds[20:] < 1.5).all()
    assert np.mean(is_covered) > 0.92


@pytest.mark.parametrize("crowd_name", ["Unequal", "Contrary", "Bot, 0.9", "90% give one vote"])
def test_verdicts_are_consistent_with_their_intervals(crowd_name):
    for row in fit_crowd(crowd_name, FIRST_SEED).raters.iter_rows(named=True):
        assert (row["verdict"] == CONTRARY) == (row["high"] < 0)
        assert (row["verdict"] == RELIABLE) == (row["low"] > 0) or row["verdict"] == OTHER_UTILITIES
        assert row["answers"] > 1 or row["verdict"] == "too few answers to say"


def test_rater_with_duplicated_rows_is_flagged():
    assert get_flagged_raters(fit_crowd("Pasted rows", FIRST_SEED), "repeats rows") == {19}


def test_colluding_raters_are_flagged():
    promoted_item = np.argsort(-simulate_crowd("Boosters").utilities)[10]
    flagged_raters = get_flagged_raters(fit_crowd("Boosters", FIRST_SEED), f"pushes {promoted_item} up")
    assert len(flagged_raters & set(range(34, 40))) >= 5
    assert len(flagged_raters) <= 7


@pytest.mark.parametrize("seed", SEEDS)
def test_one_sided_raters_are_flagged_when_one_item_is_always_first(seed):
    result = fit_crowd("Baseline first; clickers", seed)
    assert get_flagged_raters(result, "favours the first side") == {28, 29}
    verdicts = get_verdicts(result)
    assert {verdicts["28"], verdicts["29"]}.isdisjoint([RELIABLE, CONTRARY])
