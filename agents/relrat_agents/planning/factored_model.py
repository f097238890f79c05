"""Dynamics learned as a dynamic Bayesian network, for observations with discrete components.

A table over whole states needs a visit to each state. Here each component of the next observation, each event
and the termination has a conditional probability table over a few parents, which are learned too.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from relrat_agents.planning.dynamics import Dynamics
from relrat_agents.planning.step_layout import Parent, StepLayout
from relrat_agents.planning.structure_search import ParentSearch
from relrat_gym._utils.saved_state import SavedState

# These bound the time and the memory of a fit. What they cut off counts as an unknown outcome.
MAX_STATES = 20_000  # the states farthest from the observed ones are dropped first
MAX_OUTCOMES = 2_000_000  # for each level of the breadth-first search
MIN_OUTCOME_PROBABILITY = 1e-3


class TableEntries(NamedTuple):
    """The outcomes that a table has for a batch of queries. Each array has shape (n_entries,)."""

    query_indices: np.ndarray
    values: np.ndarray
    probabilities: np.ndarray


class ConditionalTable(NamedTuple):
    """The observed distribution of a column for each observed joint value of its parents, in CSR form."""

    parent_codes: np.ndarray  # sorted, shape (n_rows,)
    row_starts: np.ndarray  # row i has the entries from `row_starts[i]` to `row_starts[i + 1]`
    values: np.ndarray  # shape (n_entries,)
    probabilities: np.ndarray  # shape (n_entries,)

    @classmethod
    def from_counts(
        cls, parent_codes: np.ndarray, values: np.ndarray, counts: np.ndarray, value_count: int
    ) -> Self:
        """Return the relative frequencies of `values`, below `value_count`, given `parent_codes`.

        `counts` has the number of times that each pair of a code and a value was observed.
        """
        entry_codes, entry_indices = np.unique(parent_codes * value_count + values, return_inverse=True)
        row_codes, row_starts, entry_rows = np.unique(
            entry_codes // value_count, return_index=True, return_inverse=True
        )
        entry_counts = np.bincount(entry_indices, counts)
        probabilities = entry_counts / np.bincount(entry_rows, entry_counts)[entry_rows]
        row_starts = np.append(row_starts, len(entry_codes))
        return cls(row_codes, row_starts, entry_codes % value_count, probabilities)

    def find_entries(self, parent_codes: np.ndarray) -> TableEntries:
        """Return the entries in the row of each of `parent_codes`. An unobserved code has none."""
        starts = self.row_starts[self.parent_codes.searchsorted(parent_codes, "left")]
        stops = self.row_starts[self.parent_codes.searchsorted(parent_codes, "right")]
        entry_counts = stops - starts
        query_indices = np.repeat(np.arange(len(parent_codes)), entry_counts)
        entry_indices = np.arange(len(query_indices)) + (stops - np.cumsum(entry_counts))[query_indices]
        return TableEntries(query_indices, self.values[entry_indices], self.probabilities[entry_indices])


class PredictedSteps(NamedTuple):
    """The steps that the model allows from a set of states."""

    steps: np.ndarray  # shape (n_steps, n_columns)
    probabilities: np.ndarray  # of each step, given its observation and action
    has_next_state: np.ndarray  # whether the step is nonterminal, and all its table rows were observed


class FactoredModel:
    """Learns the dynamics from steps, with a `ConditionalTable` for each predicted column of `StepLayout`.

    A parent is an earlier column, or the pattern of which components of one size are equal, such as the
    positions of two objects that collide.

    Args:
        ranges: The range of each component of an observation.
        n_actions: The number of actions.
        n_events: The number of binary events.

    Attributes:
        step_counts: The number of times that each encoded step was observed.
        parents: The parents of each predicted column.
    """

    def __init__(self, ranges: list[range], n_actions: int, n_events: int) -> None:
        self.layout = StepLayout([len(values) for values in ranges], n_actions, n_events)
        self.step_counts: Counter[tuple[int, ...]] = Counter()
        self.parents = {column: frozenset[Parent]() for column in self.layout.predicted_columns}
        self._component_starts = np.array([values.start for values in ranges])
        self._tables: dict[int, ConditionalTable] = {}
        self._columns_to_search = set(self.parents)

    def observe_step(
        self,
        observation: tuple,
        action: int,
        next_observation: tuple,
        events: Iterable[bool],
        terminated: bool,
    ) -> bool:
        """Count a step, and return whether it is new and the last fit, if any, gave it no probability.

        Args:
            observation, next_observation: The components before and after the step.
            action: The action taken.
            events: Whether each event occurred.
            terminated: Whether the episode terminated.
        """
        step = (
            *(observation - self._component_starts).tolist(),
            action,
            *(next_observation - self._component_starts).tolist(),
            *map(int, events),
            int(terminated),
        )
        self.step_counts[step] += 1
        if self.step_counts[step] > 1:
            return False
        steps = np.array([step])
        is_unpredicted = not self._tables
        for column in self._tables:
            predicted_values = self._find_entries(steps, column).values
            if step[column] not in predicted_values:
                is_unpredicted = True
                if len(predicted_values):  # the row was observed before, so a parent may be missing
                    self._columns_to_search.add(column)
        return is_unpredicted

    def fit(self, search_all_parents: bool = False) -> Dynamics:
        """Refit the tables to all the steps, and return the dynamics that they define.

        Parents are searched for the columns that were mispredicted, or for all if `search_all_parents`.
        """
        layout = self.layout
        steps = np.array(list(self.step_counts))
        counts = np.array(list(self.step_counts.values()), float)
        for column in layout.predicted_columns:
            if search_all_parents or column in self._columns_to_search:
                search = ParentSearch(layout, steps, counts, column)
                self.parents[column] = search.find_parents(self.parents[column])
            parent_codes = layout.encode_parents(steps, self.parents[column])
            self._tables[column] = ConditionalTable.from_counts(
                parent_codes, steps[:, column], counts, layout.column_sizes[column]
            )
        self._columns_to_search.clear()
        state_codes, predictions = self._explore_states(steps)
        return self._build_dynamics(state_codes, predictions)

    def get_state(self) -> dict[str, list]:
        """Return the step counts and each column's parents as JSON values, by saved key."""
        return {
            "steps": list(self.step_counts.items()),
            "parents": [sorted(parents) for parents in self.parents.values()],
        }

    def set_state(self, state: SavedState) -> None:
        """Load `state`, a result of `get_state` with at least one step. Call `fit` to rebuild the tables."""
        sizes = self.layout.column_sizes
        for step, count in state.get_value("steps", list[tuple[list[int], int]]):
            is_valid = len(step) == len(sizes) and min(step) >= 0 and np.less(step, sizes).all()
            state.require("steps", is_valid, f"has the step {step}, expected indices below {sizes}")
            self.step_counts[tuple(step)] = count
        state.require("steps", self.step_counts, "is empty")
        saved_parents = state.get_list("parents", list[list[int]], len(self.parents))
        for column, parents in zip(self.layout.predicted_columns, saved_parents, strict=True):
            is_valid = all(index in range(column) for parent in parents for index in parent)
            state.require("parents", is_valid, f"has the columns {parents}, expected indices below {column}")
            self.parents[column] = frozenset(map(tuple, parents))
        self._columns_to_search.clear()

    def _find_entries(self, steps: np.ndarray, column: int) -> TableEntries:
        """Return the entries of the table of `column` for the values of its parents in each of `steps`."""
        return self._tables[column].find_entries(self.layout.encode_parents(steps, self.parents[column]))

    def _predict_steps(self, observations: np.ndarray) -> PredictedSteps:
        """Enumerate the steps from `observations`, shape (n_states, n_components), one column at a time.

        An unobserved table row gives the column's default value, so that the later columns, such as a known
        cause of termination, are still predicted.
        """
        layout = self.layout
        steps = np.zeros((len(observations) * layout.n_actions, len(layout.column_sizes)), np.int64)
        steps[:, layout.observation_columns] = np.repeat(observations, layout.n_actions, axis=0)
        steps[:, layout.action_column] = np.tile(np.arange(layout.n_actions), len(observations))
        probabilities = np.ones(len(steps))
        is_known = np.ones(len(steps), bool)
        for column in layout.predicted_columns:
            entries = self._find_entries(steps, column)
            is_unobserved = np.bincount(entries.query_indices, minlength=len(steps)) == 0
            step_indices = np.append(entries.query_indices, np.flatnonzero(is_unobserved))
            values = np.append(entries.values, layout.get_default_values(steps, column)[is_unobserved])
            value_probabilities = np.append(entries.probabilities, np.ones(is_unobserved.sum()))
            probabilities = probabilities[step_indices] * value_probabilities
            retained = np.flatnonzero(probabilities > MIN_OUTCOME_PROBABILITY)[:MAX_OUTCOMES]
            probabilities = probabilities[retained]
            is_known = (is_known & ~is_unobserved)[step_indices[retained]]
            steps = steps[step_indices[retained]]
            steps[:, column] = values[retained]
        return PredictedSteps(steps, probabilities, is_known & (steps[:, layout.termination_column] == 0))

    def _explore_states(self, observed_steps: np.ndarray) -> tuple[np.ndarray, PredictedSteps]:
        """Search breadth first for the states that the model can reach from those in `observed_steps`.

        Returns:
            The sorted codes of those states, and all the steps from them.
        """
        layout = self.layout
        nonterminal_steps = observed_steps[observed_steps[:, layout.termination_column] == 0]
        visited_observations = np.concatenate(
            [
                observed_steps[:, layout.observation_columns],
                nonterminal_steps[:, layout.next_observation_columns],
            ]
        )
        state_codes = np.unique(layout.encode_states(visited_observations))
        frontier = state_codes
        levels = []
        while len(frontier):
            level = self._predict_steps(layout.decode_states(frontier))
            levels.append(level)
            next_observations = level.steps[level.has_next_state, layout.next_observation_columns]
            new_codes = np.setdiff1d(layout.encode_states(next_observations), state_codes)
            frontier = new_codes[: max(MAX_STATES - len(state_codes), 0)]
            state_codes = np.union1d(state_codes, frontier)
        return state_codes, PredictedSteps(*map(np.concatenate, zip(*levels, strict=True)))

    def _build_dynamics(self, state_codes: np.ndarray, predictions: PredictedSteps) -> Dynamics:
        """Sum `predictions` into `Dynamics` over the states with the sorted codes `state_codes`."""
        layout = self.layout
        steps, probabilities, has_next_state = predictions
        state_count = len(state_codes)
        row_count = layout.n_actions * state_count
        states = state_codes.searchsorted(layout.encode_states(steps[:, layout.observation_columns]))
        rows = steps[:, layout.action_column] * state_count + states
        next_codes = layout.encode_states(steps[:, layout.next_observation_columns])
        is_transition = has_next_state & np.isin(next_codes, state_codes)
        next_states = state_codes.searchsorted(next_codes[is_transition])
        transitions = sparse.csr_array(
            (probabilities[is_transition], (rows[is_transition], next_states)), (row_count, state_count)
        )
        flag_columns = [*layout.event_columns, layout.termination_column]
        flag_probabilities = np.transpose(
            [np.bincount(rows, probabilities * steps[:, column], row_count) for column in flag_columns]
        )
        termination_probabilities = flag_probabilities[:, -1]
        return Dynamics(
            observations=layout.decode_states(state_codes) + self._component_starts,
            transitions=transitions,
            event_probabilities=flag_probabilities[:, :-1],
            termination_probabilities=termination_probabilities,
            unknown_probabilities=np.maximum(1 - transitions.sum(axis=1) - termination_probabilities, 0),
        )
