"""Selecting the parents of one column of a factored model, by hill climbing on the marginal likelihood."""

import math
from itertools import combinations

import numpy as np
from scipy.special import gammaln

from relrat_agents.planning.step_layout import MAX_CODE, Parent, StepLayout

DIRICHLET_CONCENTRATION = 0.2  # of the prior on a table's row: low, because most outcomes are deterministic
MAX_DEFAULT_WEIGHT = 0.9  # of the prior on the default value, so that every value has some prior mass
MAX_PARENTS = 5  # a table's size is exponential in its parents
MAX_PATTERN_COLUMNS = 6  # the number of equality patterns is exponential in the pairs of columns


class ParentSearch:
    """Searches for the parents that give one column the highest Dirichlet-multinomial marginal likelihood.

    Args:
        layout: The columns of a step.
        steps: The distinct steps observed, shape (n_steps, n_columns).
        counts: The number of times that each was observed, shape (n_steps,).
        column: The column to predict.
    """

    def __init__(self, layout: StepLayout, steps: np.ndarray, counts: np.ndarray, column: int) -> None:
        self._layout = layout
        self._steps = steps
        self._counts = counts
        self._column = column
        self._value_count = layout.column_sizes[column]
        self._candidates = _list_candidates(layout, column)
        # The prior mean is a mixture of the default value and a uniform distribution.
        is_default = steps[:, column] == layout.get_default_values(steps, column)
        default_weight = min(np.average(is_default, weights=counts), MAX_DEFAULT_WEIGHT)
        prior_means = default_weight * is_default + (1 - default_weight) / self._value_count
        self._pseudocounts = DIRICHLET_CONCENTRATION * prior_means
        self._score_cache: dict[frozenset[Parent], float] = {}

    def find_parents(self, current_parents: frozenset[Parent]) -> frozenset[Parent]:
        """Return the best local optimum from several starts.

        The starts are `current_parents`, no parents and, for a component, its previous value and the action.
        """
        starts = [current_parents, frozenset[Parent]()]
        previous_column = self._layout.get_previous_column(self._column)
        if previous_column is not None:
            starts.append(frozenset({(previous_column,), (self._layout.action_column,)}))
        return max(map(self._run_hill_climbing, starts), key=self._get_score)

    def _run_hill_climbing(self, parents: frozenset[Parent]) -> frozenset[Parent]:
        """Add a parent to `parents` or remove one, while that raises the score, and return the result."""
        while True:
            neighbors = (parents ^ {candidate} for candidate in self._candidates)
            best_neighbor = max(neighbors, key=self._get_score)
            if self._get_score(best_neighbor) <= self._get_score(parents):
                return parents
            parents = best_neighbor

    def _get_score(self, parents: frozenset[Parent]) -> float:
        """Return `_compute_score(parents)`, from a cache."""
        if parents not in self._score_cache:
            self._score_cache[parents] = self._compute_score(parents)
        return self._score_cache[parents]

    def _compute_score(self, parents: frozenset[Parent]) -> float:
        """Return the log marginal likelihood of `parents` plus their log prior, or −∞ if they are too many.

        The prior charges each parent the logarithm of the number of candidates.
        """
        cell_count = self._value_count * math.prod(map(self._layout.count_parent_values, parents))
        if len(parents) > MAX_PARENTS or cell_count >= MAX_CODE:
            return -np.inf
        # A cell is a pair of a joint value of the parents, which selects a table row, and an outcome.
        row_codes = self._layout.encode_parents(self._steps, parents)
        cell_codes = row_codes * self._value_count + self._steps[:, self._column]
        order = cell_codes.argsort()
        cell_starts = _find_run_starts(cell_codes[order])
        cell_counts = np.add.reduceat(self._counts[order], cell_starts)
        cell_pseudocounts = np.minimum.reduceat(self._pseudocounts[order], cell_starts)
        row_counts = np.add.reduceat(cell_counts, _find_run_starts(row_codes[order[cell_starts]]))
        return (
            (gammaln(cell_pseudocounts + cell_counts) - gammaln(cell_pseudocounts)).sum()
            - (gammaln(DIRICHLET_CONCENTRATION + row_counts) - gammaln(DIRICHLET_CONCENTRATION)).sum()
            - len(parents) * np.log(len(self._candidates))
        )


def _list_candidates(layout: StepLayout, column: int) -> list[Parent]:
    """Return the possible parents of `column`: earlier columns, and patterns of equal-sized components."""
    candidates: list[Parent] = [(index,) for index in range(column)]
    stop = min(column, layout.next_observation_columns.stop)
    component_columns = [index for index in range(stop) if index != layout.action_column]
    for size in {layout.column_sizes[index] for index in component_columns}:
        group = tuple(index for index in component_columns if layout.column_sizes[index] == size)
        if size > 2 and 2 <= len(group) <= MAX_PATTERN_COLUMNS:
            # As one parent, a pattern that was never observed is unknown, and is not predicted from pairs.
            candidates.append(group)
        else:
            candidates.extend(combinations(group, 2))
    return candidates


def _find_run_starts(sorted_codes: np.ndarray) -> np.ndarray:
    """Return the index at which each run of equal values starts in the non-negative `sorted_codes`."""
    return np.flatnonzero(np.diff(sorted_codes, prepend=-1))
