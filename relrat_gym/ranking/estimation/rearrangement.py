"""Removal of the inversions that subsampling long rankings causes between adjacent items.

Items that occur in the same answers are exchangeable. So where every answer ranks some of them above the
rest, the exact posterior means are in that order. Sorting an estimate of a monotone sequence can only bring
it closer to that sequence (monotone rearrangement; Chernozhukov, Fernández-Val and Galichon 2009).
"""

from dataclasses import replace

import numpy as np
import polars as pl

from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.specification import Model
from relrat_gym.tables.comparisons import Comparisons
from relrat_gym.tables.rival_sampling import MAX_PAIRS_PER_ENTRY


def rearrange_utilities(model: Model, solution: Solution, comparisons: Comparisons) -> Solution:
    """Return `solution` with the utilities of exchangeable items permuted into their unanimous order.

    It is unchanged if no ranking in `comparisons` is subsampled, or if attributes or covariates of `model`
    distinguish the items. `comparisons` must not have the weights of `fit_choice_weights`.
    """
    if comparisons.choice is None or model.attributes or model.covariates:
        return solution
    max_choice_rows = np.bincount(comparisons.choice + 1)[1:].max(initial=0)
    if max_choice_rows < MAX_PAIRS_PER_ENTRY:
        return solution
    utilities = model.compute_utilities(solution.mean)
    tiers = _find_unanimous_tiers(_list_entries(comparisons, np.sign(solution.rationalities)))
    tiers = tiers.with_columns(utility=utilities[tiers["item"].to_numpy()])
    target_items = tiers.sort("item_class", "tier", -pl.col("utility"))["item"].to_numpy()
    source_items = tiers.sort("item_class", -pl.col("utility"))["item"].to_numpy()
    mean = solution.mean.copy()
    mean[target_items] += utilities[source_items] - utilities[target_items]
    return replace(solution, mean=mean)


def _list_entries(comparisons: Comparisons, rater_signs: np.ndarray) -> pl.DataFrame:
    """Return the `answer`, `item` and `rank` of each ranked item in `comparisons`. A lower rank is better.

    `rater_signs` is the sign of each rater's β. Items that also occur in plain pairs are excluded.
    """
    assert comparisons.weight_factor is not None
    # A chosen item's weight factors sum to its number of alternatives, which is equal for tied items.
    alternative_counts = comparisons.weight_factor * (1 + comparisons.tie) * (comparisons.score >= 0.5)
    signs = rater_signs[comparisons.rater] * (comparisons.weight > 0)
    rows = pl.DataFrame({"answer": comparisons.answer, "sign": signs})
    chosen = rows.with_columns(item=comparisons.item_a, rank=-alternative_counts)
    alternatives = rows.with_columns(item=comparisons.item_b, rank=0.0)
    entries = (
        pl.concat([chosen, alternatives]).group_by("answer", "item").agg(pl.first("sign"), pl.sum("rank"))
    )
    entries = entries.filter((pl.col("answer") >= 0).all().over("item"), pl.col("sign") != 0)
    return entries.with_columns(rank=pl.col("rank") * pl.col("sign"))


def _find_unanimous_tiers(entries: pl.DataFrame) -> pl.DataFrame:
    """Return each `item` of `entries` with its `item_class` and its `tier`.

    The items of a class occur in the same answers, each of which ranks every tier above all later tiers.
    """
    entries = entries.with_columns(item_class=pl.col("answer").hash().sum().over("item"))
    entries = entries.with_columns(rank=pl.col("rank").rank("max").over("item_class", "answer"))
    items = entries.group_by("item_class", "item").agg(worst_rank=pl.max("rank"))
    items = items.sort("item_class", "worst_rank")
    # The first k items are every answer's top k exactly if none of them ever ranks below k.
    is_tier_end = pl.col("worst_rank") == pl.int_range(1, pl.len() + 1)
    return items.with_columns(tier=is_tier_end.cum_sum().shift(fill_value=0).over("item_class"))
