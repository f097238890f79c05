"""The comparison graph: its connected components, bottlenecks and cycles."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh

from relrat_gym.ranking.data.aggregation import aggregate_pairs, iter_batches
from relrat_gym.ranking.data.counts import get_rater_count
from relrat_gym.tables.comparisons import Comparisons

# Below this spectral gap of the normalized Laplacian, one direction of the utilities is measured with a
# tenth of the typical precision.
MAX_BOTTLENECK_GAP = 0.1
# In a smaller component, a trend over the items is no simpler than their separate utilities.
MIN_BOTTLENECK_ITEMS = 8
# The expected number of evenly matched pairs that pass as having a clear majority.
EXPECTED_FALSE_MAJORITIES = 0.5


class SeparatedItems(NamedTuple):
    """The indices of the items whose maximum-likelihood utility is infinite.

    Attributes:
        unbeaten: Items in a strongly connected component that only wins against other components.
        winless: Items in one that only loses.
    """

    unbeaten: np.ndarray
    winless: np.ndarray


class WinGraph:
    """The weighted directed graph of `comparisons`, with an edge from each winner to its loser.

    Attributes:
        pair_totals: The result of `aggregate_pairs(comparisons)`.
        wins: The total weight of each item's wins over each other item, shape (n_items, n_items).
    """

    def __init__(self, comparisons: Comparisons) -> None:
        """Build the graph of `comparisons`. Rows that compare an item with itself add no edge."""
        totals = aggregate_pairs(comparisons)
        shape = (len(totals.items), len(totals.items))
        weights = totals.weight * (totals.item_a != totals.item_b)
        wins_of_a = sparse.csr_array((weights * totals.score, (totals.item_a, totals.item_b)), shape)
        wins_of_b = sparse.csr_array((weights * (1 - totals.score), (totals.item_b, totals.item_a)), shape)
        self.pair_totals = totals
        self.wins = wins_of_a + wins_of_b
        self.wins.eliminate_zeros()

    @cached_property
    def groups(self) -> np.ndarray:
        """Each item's connected component, shape (n_items,), numbered from 0 by decreasing size."""
        _, labels = connected_components(self.wins, directed=False)
        size_ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
        return size_ranks[labels]

    def find_separated_items(self) -> SeparatedItems:
        """Return the items that never lose to the rest of their group, and those that never beat it."""
        component_count, labels = connected_components(self.wins, connection="strong")
        winners, losers = (labels[items] for items in self.wins.nonzero())
        is_between_components = winners != losers
        has_wins = np.bincount(winners[is_between_components], minlength=component_count) > 0
        has_losses = np.bincount(losers[is_between_components], minlength=component_count) > 0
        return SeparatedItems(
            unbeaten=np.flatnonzero((has_wins & ~has_losses)[labels]),
            winless=np.flatnonzero((has_losses & ~has_wins)[labels]),
        )

    def find_bottleneck_direction(self) -> np.ndarray | None:
        """Return the largest group's Fiedler vector, or None if that group has no bottleneck.

        It is the direction of the utilities that the comparisons measure least precisely: along a chain of
        neighbors, or across a sparse cut. Its shape is (n_items,). It is standardized within the group, and
        0 elsewhere.
        """
        members = np.flatnonzero(self.groups == 0)
        if len(members) < MIN_BOTTLENECK_ITEMS:
            return None
        wins = self.wins if len(members) == len(self.groups) else self.wins[members][:, members]
        fiedler_vector = _compute_fiedler_vector(wins)
        if fiedler_vector is None:
            return None
        direction = np.zeros(len(self.groups))
        direction[members] = (fiedler_vector - np.mean(fiedler_vector)) / np.std(fiedler_vector)
        return direction

    def find_majority_cycle(self) -> np.ndarray:
        """Return the indices of the largest set of items whose significant majorities form cycles."""
        margins = (self.wins - self.wins.T).tocoo()
        if not margins.nnz:
            return np.array([], int)
        totals = (self.wins + self.wins.T)[margins.row, margins.col]
        critical_chi_square = 2 * np.log(margins.nnz / EXPECTED_FALSE_MAJORITIES)
        is_majority = (margins.data > 0) & (margins.data**2 / totals > critical_chi_square)
        edges = (margins.row[is_majority], margins.col[is_majority])
        majorities = sparse.csr_array((margins.data[is_majority], edges), margins.shape)
        _, labels = connected_components(majorities, connection="strong")
        largest_component = np.flatnonzero(labels == np.bincount(labels).argmax())
        return largest_component if len(largest_component) > 2 else np.array([], int)


def _compute_fiedler_vector(wins: sparse.csr_array) -> np.ndarray | None:
    """Return the Fiedler vector of the connected graph `wins`, or None if its spectral gap is large."""
    sqrt_degrees = np.sqrt(wins.sum(axis=0) + wins.sum(axis=1))

    def apply_lazy_walk(vector: np.ndarray) -> np.ndarray:
        """Return (2I − L) @ `vector` without its stationary component, for the normalized Laplacian L."""
        step = (wins @ (vector / sqrt_degrees) + wins.T @ (vector / sqrt_degrees)) / sqrt_degrees
        stationary = 2 * sqrt_degrees * (sqrt_degrees @ vector) / (sqrt_degrees @ sqrt_degrees)
        return vector + step - stationary

    operator = LinearOperator(wins.shape, apply_lazy_walk)
    eigenvector = np.random.default_rng(0).standard_normal(len(sqrt_degrees))
    # A coarse solve rules out most graphs, so only the others need the precise one.
    for tolerance, max_gap in ((0.03, 2 * MAX_BOTTLENECK_GAP), (1e-4, MAX_BOTTLENECK_GAP)):
        (eigenvalue,), eigenvectors = eigsh(operator, 1, which="LA", v0=eigenvector, tol=tolerance)
        eigenvector = eigenvectors[:, 0]
        if eigenvalue < 2 - max_gap:
            return None
    return eigenvector / sqrt_degrees


def find_isolated_raters(comparisons: Comparisons) -> np.ndarray:
    """Return the indices of the raters in `comparisons` who share no item with any other rater."""
    occurrences = [
        (batch.rater, items) for batch in iter_batches(comparisons) for items in (batch.item_a, batch.item_b)
    ]
    last_rater_by_item = np.zeros(len(comparisons.items), np.int32)
    for raters, items in occurrences:
        last_rater_by_item[items] = raters

    is_shared_item = np.zeros(len(comparisons.items), bool)
    for raters, items in occurrences:
        if not is_shared_item.all():
            is_shared_item[items[last_rater_by_item.take(items) != raters]] = True

    has_shared_item = np.zeros(get_rater_count(comparisons), bool)
    for raters, items in occurrences:
        if not has_shared_item.all():
            has_shared_item[raters if is_shared_item.all() else raters[is_shared_item.take(items)]] = True
    return np.flatnonzero(~has_shared_item)
