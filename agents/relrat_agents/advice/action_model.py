"""The interface between `ActionAdviceAgent` and its model of one type of action space."""

from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.preferences.analysis.diagnosis import Diagnosis


class ActionModel(ABC):
    """Learns the best action at each observation, and each trainer's β, from advice.

    Args:
        observation_space: The space of a single observation.
        n_trainers: The number of trainers.
    """

    def __init__(self, observation_space: gym.Space, n_trainers: int) -> None:
        self.flattener = ObservationFlattener(observation_space)
        self.n_trainers = n_trainers

    @property
    @abstractmethod
    def n_answers(self) -> int:
        """The number of answers observed."""

    @property
    @abstractmethod
    def rationalities(self) -> np.ndarray:
        """Each trainer's β, shape (n_trainers,)."""

    @abstractmethod
    def compute_rationality_intervals(self, coverage: float) -> np.ndarray:
        """Return the bounds of each β's interval with probability `coverage`, shape (n_trainers, 2)."""

    @abstractmethod
    def diagnose_trainers(self, env: gym.Env, list_departures: bool) -> list[Diagnosis]:
        """Return each trainer's diagnosis, with the actions named as in the single environment `env`.

        Its departures are observations if `list_departures`, and are otherwise empty.
        """

    @abstractmethod
    def observe_advice(self, advice: Any, observation: Any, action: Any, env_mask: Any) -> None:
        """Learn from one step of a single or vector environment, and refit if that is due.

        Args:
            advice, observation, action: `info["advice"]`, `info["advice_observation"]` and
                `info["advice_action"]`. From a vector environment, each has a leading batch axis.
            env_mask: Gymnasium's mask of the sub-environments whose info has advice, or True for all.
        """

    @abstractmethod
    def refit(self) -> None:
        """Refit the model and the rationalities to all the answers, of which there must be at least one."""

    @abstractmethod
    def get_state(self) -> dict[str, np.ndarray]:
        """Return the learned arrays, by saved key."""

    @abstractmethod
    def set_state(self, header: SavedState, arrays: SavedState) -> None:
        """Load `arrays`, which `get_state` returned in the format `header["version"]`, into a new model."""

    def select_action(self, observation: Any, rng: np.random.Generator) -> Any:
        """Return the best action at `observation`, with ties broken by `rng`."""
        return self.predict_actions(observation, rng)

    def predict_actions(self, observation: Any, rng: np.random.Generator | None) -> Any:
        """Return the best action at `observation`, or one for each observation of a batch.

        Ties are broken by `rng`, or go to the lowest action if that is None.
        """
        actions = self._select_actions(self._flatten_observations(observation), rng)
        return actions if self.flattener.is_batch(observation) else actions[0]

    @abstractmethod
    def _select_actions(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return the best action for each flattened observation in `rows`. `rng`, if any, breaks ties."""

    def _flatten_observations(self, observation: Any) -> np.ndarray:
        """Return `observation`, which is one observation or a batch, with shape (n_rows, n_columns)."""
        if self.flattener.is_batch(observation):
            return self.flattener.flatten_batch(observation)
        return self.flattener.flatten(observation)[None]
