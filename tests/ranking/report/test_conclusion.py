"""The sentence on the best item."""

import polars as pl

from relrat_gym import fit
from relrat_gym.ranking.report.conclusion import describe_best_item
from tests.ranking.helpers import fit_example_crowd


def describe_win_counts(**win_counts):
    """Return the sentence for a fit to `win_counts`, where `xy=3` means that x beat y three times."""
    rows = [(winner, loser, count) for (winner, loser), count in win_counts.items()]
    return describe_best_item(fit(pl.DataFrame(rows, ["winner", "loser", "weight"], orient="row")))


def test_sentence_reflects_the_significance_of_the_lead():
    assert (
        describe_win_counts(xy=40, yx=10, yz=9, zy=3)
        == "“x” leads, and is clearly ahead of every other item."
    )
    assert describe_win_counts(xy=12, yx=10, yz=90, zy=3).endswith(
        "not clearly: the answers cannot tell it from “y”."
    )
    assert "is level" in describe_win_counts(xy=5, yx=5)


def test_sentence_is_consistent_with_the_rank_interval():
    result = fit_example_crowd()
    assert (result.items["rank_high"][0] == 1) == ("is clearly ahead" in describe_best_item(result))
