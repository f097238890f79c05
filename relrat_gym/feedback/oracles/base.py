"""The interface of an oracle."""

from typing import Any

import numpy as np


class Oracle:
    """Maps an observation to the utility of each action or, if actions are continuous, to the optimal one."""

    def __call__(self, observation: Any) -> np.ndarray:
        """Return the utilities for `observation`, shape (n_actions,), or the optimal continuous action."""
        raise NotImplementedError

    def evaluate_batch(self, observations: Any) -> np.ndarray:
        """Return the result for each of a vector environment's `observations`, stacked along axis 0."""
        raise NotImplementedError
