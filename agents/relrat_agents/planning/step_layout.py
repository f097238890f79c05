"""The encoding of a step as a row of integers, on which a factored model of the dynamics is learned."""

import math
from itertools import combinations

import numpy as np

MAX_CODE = 2**62  # codes are int64, and must not overflow

# One column, whose value is the parent's value; or several, for which it is the pattern of equal pairs.
Parent = tuple[int, ...]


class StepLayout:
    """The columns of a step: the observation, the action, the next observation, the events, the termination.

    Every value is an index from 0.

    Args:
        component_sizes: The number of values of each component of an observation.
        n_actions: The number of actions.
        n_events: The number of binary events.

    Attributes:
        column_sizes: The number of values of each column.
        predicted_columns: The columns after the action, each of which is predicted from earlier ones.
    """

    def __init__(self, component_sizes: list[int], n_actions: int, n_events: int) -> None:
        if math.prod(component_sizes) >= MAX_CODE or max(component_sizes) ** 2 * n_actions >= MAX_CODE:
            raise ValueError(
                f"there are too many possible observations to learn dynamics over: {component_sizes}"
            )
        self.component_sizes = component_sizes
        self.n_actions = n_actions
        self.column_sizes = [*component_sizes, n_actions, *component_sizes, *[2] * (n_events + 1)]
        component_count = len(component_sizes)
        self.observation_columns = slice(0, component_count)
        self.action_column = component_count
        self.next_observation_columns = slice(component_count + 1, 2 * component_count + 1)
        self.termination_column = len(self.column_sizes) - 1
        self.event_columns = range(self.next_observation_columns.stop, self.termination_column)
        self.predicted_columns = range(self.action_column + 1, len(self.column_sizes))

    def get_previous_column(self, column: int) -> int | None:
        """Return the observation's column for the predicted component `column`, or None for a flag."""
        columns = self.next_observation_columns
        return column - columns.start if column < columns.stop else None

    def get_default_values(self, steps: np.ndarray, column: int) -> np.ndarray:
        """Return the default of `column` in each of `steps`: a component is unchanged, and a flag is 0."""
        previous_column = self.get_previous_column(column)
        return np.zeros(len(steps), np.int64) if previous_column is None else steps[:, previous_column]

    def count_parent_values(self, parent: Parent) -> int:
        """Return the number of values that `parent` can take."""
        return self.column_sizes[parent[0]] if len(parent) == 1 else 2 ** math.comb(len(parent), 2)

    def encode_parents(self, steps: np.ndarray, parents: frozenset[Parent]) -> np.ndarray:
        """Return the joint value of `parents` in each of `steps` as a mixed-radix code, shape (n_steps,)."""
        codes = np.zeros(len(steps), np.int64)
        for parent in sorted(parents):
            if len(parent) == 1:
                codes = codes * self.count_parent_values(parent) + steps[:, parent[0]]
            for first, second in combinations(parent, 2):
                codes = 2 * codes + (steps[:, first] == steps[:, second])
        return codes

    def encode_states(self, observations: np.ndarray) -> np.ndarray:
        """Return an integer code for each of `observations`, shape (n_rows, n_components)."""
        return np.ravel_multi_index(tuple(observations.T), self.component_sizes)

    def decode_states(self, codes: np.ndarray) -> np.ndarray:
        """Return the observations, shape (n_rows, n_components), that `encode_states` maps to `codes`."""
        return np.transpose(np.unravel_index(codes, self.component_sizes))
