"""Warnings about a table that affect the interpretation of its ranking.

The messages appear in reports, so they are written for readers who are not statisticians.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.analysis.classification import OTHER_UTILITIES
from relrat_gym.preferences.inference.batch.em import Estimate
from relrat_gym.ranking.data.counts import find_constant_sides
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.data.labels import describe_separation, format_labels
from relrat_gym.ranking.model.term_selection import estimate_position_advantage, has_presentation_order
from relrat_gym.tables.comparisons import Comparisons

MIN_ITEM_ANSWERS = 5  # with fewer, a utility's standard error is about as large as the prior's
# A table is fragmented if it has more groups than this, whose mean size is below it.
FRAGMENTATION_THRESHOLD = 10


class WarningCategory(Enum):
    """What a data warning concerns."""

    INPUT = auto()  # how the rows were read, and rows that carry no information
    MODEL = auto()  # the choice of model, its adequacy and its convergence
    RANKS = auto()  # the precision and comparability of the items' ranks
    RATERS = auto()  # the behavior of individual raters, or groups of them


class DataWarning(NamedTuple):
    """An entry of `Fit.problems`, as `message`, with the `category` by which callers can filter it."""

    category: WarningCategory
    message: str


def is_fragmented(groups: np.ndarray) -> bool:
    """Return whether the items' `groups` are many and small, as for responses to separate prompts."""
    group_count = groups.max() + 1
    return bool(group_count > FRAGMENTATION_THRESHOLD and len(groups) < FRAGMENTATION_THRESHOLD * group_count)


def describe_clusters(cluster_fractions: list[float], estimate: Estimate) -> Iterator[str]:
    """Yield a message if raters form clusters of `cluster_fractions`, or lack a majority in `estimate`."""
    if cluster_fractions:
        *leading, last = (f"{fraction:.0%}" for fraction in cluster_fractions)
        yield (
            f"The raters divide into {len(cluster_fractions)} camps, of {', '.join(leading)} and {last}. "
            "The ranking is everyone's average."
        )
    elif estimate.rater_posterior and not estimate.rater_posterior.population.allows_outliers:
        yield "No clear majority of raters agree, so none is discounted. The ranking is their average."


def describe_discounted_raters(raters: list[str], verdicts: np.ndarray) -> Iterator[str]:
    """Yield a message that names the `raters` whose entry in `verdicts` is `OTHER_UTILITIES`, if any."""
    discounted = np.flatnonzero(verdicts == OTHER_UTILITIES)
    if len(discounted):
        yield (
            f"Careful, but with other preferences than the rest: {format_labels(raters, discounted)}. Their "
            "answers count for little. To see their ranking, fit their rows on their own."
        )


def describe_isolated_raters(raters: list[str], isolated: np.ndarray) -> Iterator[str]:
    """Yield a message that names the `raters` at the indices `isolated`, if any."""
    if len(isolated):
        yield f"Raters who share no item with anyone, so cannot be judged: {format_labels(raters, isolated)}."


def describe_single_rater(raters: list[str], is_homogeneous_fit: bool) -> Iterator[str]:
    """Yield a message if `raters` are too few to estimate β. `is_homogeneous_fit` means no term was added."""
    if len(raters) < 2:
        cause = "There is one rater" if raters else "There is no rater column"
        consequence = "this is the plain model, with β = 1" if is_homogeneous_fit else "β = 1"
        yield f"{cause}, so {consequence}."


def describe_convergence(failure_reason: str) -> Iterator[str]:
    """Yield a message if the solver's `failure_reason` is not empty."""
    if failure_reason:
        yield f"The fit did not converge: {failure_reason}. Treat its numbers as rough."


def describe_rank_limits(items: list[str], graph: WinGraph, answer_counts: np.ndarray) -> Iterator[str]:
    """Yield messages on `items` that are disconnected or separated in `graph`, or on low `answer_counts`."""
    if graph.groups.any():
        yield (
            f"The items fall into {graph.groups.max() + 1:,} groups that were never compared with each "
            "other. Each is ranked on its own; utilities from different groups cannot be compared."
        )
    if is_fragmented(graph.groups):
        yield "`relrat audit` gives each pair's consensus, and finds the labels that are probably wrong."
        return
    separated = graph.find_separated_items()
    if separation := describe_separation(items, separated.unbeaten, separated.winless):
        yield f"{separation}. The answers give only the order, so the prior sets those gaps."
    rare_items = np.flatnonzero(answer_counts < MIN_ITEM_ANSWERS)
    if len(rare_items):
        names = format_labels(items, rare_items)
        yield f"Compared fewer than {MIN_ITEM_ANSWERS} times, so placed only roughly: {names}."


def describe_cycle(items: list[str], graph: WinGraph) -> Iterator[str]:
    """Yield a message if significant majorities in `graph` form a cycle among `items`."""
    cycle = graph.find_majority_cycle()
    if len(cycle):
        yield (
            f"Clear majorities run in a circle among {format_labels(items, cycle)}, which no ranking can "
            "explain. `relrat winner` finds the best choice without assuming a ranking."
        )


def describe_uninformative_rows(comparisons: Comparisons) -> Iterator[str]:
    """Yield messages that count the self-comparisons and the zero-weight rows in `comparisons`."""
    if row_count := int((comparisons.item_a == comparisons.item_b).sum()):
        yield f"Rows that compare an item with itself, and so say nothing about the ranking: {row_count:,}."
    if row_count := int((comparisons.weight == 0).sum()):
        yield f"Rows with a weight of 0, which count for nothing: {row_count:,}."


def describe_unmodeled_position_bias(comparisons: Comparisons, predictions: np.ndarray) -> Iterator[str]:
    """Yield messages if `comparisons` favor one side more than the expected scores `predictions` do."""
    if not has_presentation_order(comparisons):
        return
    if advantage := estimate_position_advantage(comparisons, comparisons.score - predictions):
        yield (
            f"The {'first' if advantage > 0 else 'second'} item wins {100 * abs(advantage):.0f} percentage "
            "points more often than its utility explains. If the sides were shown in that order, allow for "
            "position bias."
        )
    if comparisons.raters and len(one_sided_raters := np.flatnonzero(find_constant_sides(comparisons))):
        names = format_labels(comparisons.raters, one_sided_raters)
        yield f"Raters who picked the same side every time: {names}."
