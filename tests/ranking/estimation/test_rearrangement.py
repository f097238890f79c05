"""Long rankings, whose pairs are subsampled and whose utilities are then rearranged."""

import numpy as np
import polars as pl
import pytest

from relrat_gym import fit
from relrat_gym.tables import rival_sampling
from relrat_gym.tables.comparisons import read_comparisons


def build_rankings(ranks, key="rater"):
    """Return a long table from `ranks`, of shape (n_rankings, n_items), with shuffled item names."""
    ranking_count, item_count = ranks.shape
    names = np.random.default_rng(0).permutation(item_count).astype(str)
    table = {key: np.arange(ranking_count).repeat(item_count), "item": np.tile(names, ranking_count)}
    return pl.DataFrame(table | {"rank": ranks.ravel()}), names


def fit_utilities(ranks, key="rater", **options):
    table, names = build_rankings(ranks, key)
    utilities = fit(table, **options).utilities
    return np.array([utilities[name] for name in names])


@pytest.mark.parametrize(
    ("ranking_count", "item_count", "key", "options"),
    [
        (3, 500, "rater", {}),
        (1, 2100, "ranking", {}),
        (2, 150, "ranking", {"rationality": "fixed"}),
        (3, 100, "rater", {"trusted": [0]}),
    ],
)
def test_unanimous_rankings_are_reproduced_exactly(ranking_count, item_count, key, options):
    ranks = np.tile(np.arange(item_count), (ranking_count, 1))
    assert (np.diff(fit_utilities(ranks, key, **options)) < 0).all()


def test_negative_known_rationality_reverses_a_long_ranking():
    utilities = fit_utilities(np.arange(200)[None], rationality={0: -1})
    assert (np.diff(utilities) > 0).all()


def test_order_is_preserved_where_rankings_agree():
    ranks = np.tile(np.arange(200), (2, 1))
    ranks[1, 50:60] = ranks[1, 50:60][::-1]
    utilities = fit_utilities(ranks, rationality="fixed")
    assert (np.diff(np.delete(utilities, np.s_[50:60])) < 0).all()
    assert utilities[49] > utilities[50:60].max() > utilities[50:60].min() > utilities[60]


def test_tied_items_are_not_sorted_by_row_order():
    tiers = fit_utilities(np.arange(300)[None] // 100).reshape(3, 100)
    assert (tiers.min(axis=1)[:-1] > tiers.max(axis=1)[1:]).all()
    assert np.abs([np.corrcoef(tier, np.arange(100))[0, 1] for tier in tiers]).max() < 0.8


def test_top_five_ranking_connects_all_items_and_ties_the_unranked():
    ranks = np.where(np.arange(1000) < 5, np.arange(1000), np.nan)[None]
    result = fit(build_rankings(ranks)[0])
    assert set(result.items["group"]) == {1}
    assert np.ptp(result.items["utility"][5:].to_numpy()) < 1e-9


def test_sampled_fit_is_close_to_the_fit_on_all_pairs(monkeypatch):
    rng = np.random.default_rng(1)
    ranks = (-4 * rng.normal(size=200) - rng.gumbel(size=(3, 200))).argsort(axis=1).argsort(axis=1)
    sampled = fit_utilities(ranks, rationality="fixed")
    monkeypatch.setattr(rival_sampling, "MAX_PAIRS_PER_ENTRY", 200)
    assert np.std(sampled - fit_utilities(ranks, rationality="fixed")) < 0.1


def test_weight_factors_sum_to_the_number_of_alternatives():
    comparisons = read_comparisons(build_rankings(np.arange(1000)[None])[0])
    assert np.bincount(comparisons.choice, comparisons.weight_factor).tolist() == list(range(999, 0, -1))
