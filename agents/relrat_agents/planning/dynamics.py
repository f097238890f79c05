"""Tabular dynamics without rewards, and planning for rewards that are linear in the features of a step."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from relrat_gym.envs.model import TERMINAL, compute_greedy_policy, exact_model, iterate_backups

VALUE_TOLERANCE = 1e-6  # value iteration stops at this change, relative to the largest value


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Transition probabilities. All arrays but `observations` have a row `action * n_states + state`.

    Attributes:
        observations: Each state's observation, shape (n_states, n_components).
        transitions: The probability of each next state, shape (n_rows, n_states).
        event_probabilities: The probability of each event, shape (n_rows, n_events).
        termination_probabilities: The probability that the episode terminates, shape (n_rows,).
        unknown_probabilities: The probability of an outcome that the model cannot predict, shape (n_rows,).
    """

    observations: np.ndarray
    transitions: sparse.csr_array
    event_probabilities: np.ndarray
    termination_probabilities: np.ndarray
    unknown_probabilities: np.ndarray

    @classmethod
    def from_env(cls, env: gym.Env, has_events: bool) -> Self:
        """Return the dynamics of the exact model of `env`, with its `model_events` if `has_events`."""
        model = exact_model(env)
        events = (
            env.get_wrapper_attr("model_events") if has_events else np.zeros((*model.successors.shape, 0))
        )
        termination_probabilities = (model.probabilities * (model.successors == TERMINAL)).sum(axis=2)
        row_count = termination_probabilities.size
        return cls(
            observations=model.observations.reshape(model.n_states, -1),
            transitions=model.transitions,
            event_probabilities=np.einsum("sao,saoe->ase", model.probabilities, events).reshape(
                row_count, -1
            ),
            termination_probabilities=termination_probabilities.T.ravel(),
            unknown_probabilities=np.zeros(row_count),
        )

    @cached_property
    def state_indices(self) -> dict[tuple, int]:
        """The index of each state, by its observation's components."""
        return {tuple(observation): state for state, observation in enumerate(self.observations.tolist())}

    def compute_q_values(self, rewards: np.ndarray, discount: float) -> np.ndarray:
        """Return the optimal Q-values, shape (n_actions, n_states), for each row's expected `rewards`."""

        def compute_backup(state_values: np.ndarray) -> np.ndarray:
            """Return the Bellman backup of `state_values`, shape (n_states, n_actions)."""
            return (rewards + discount * (self.transitions @ state_values)).reshape(-1, len(state_values)).T

        return iterate_backups(compute_backup, len(self.observations), VALUE_TOLERANCE).T

    def compute_termination_errors(
        self, features: np.ndarray, weights: np.ndarray, covariance: np.ndarray
    ) -> np.ndarray:
        """Return the standard error of the reward that each row expects from terminating, shape (n_rows,).

        Each termination has at least the error of the best-rewarded one. So subtracting a multiple of the
        result cannot make a worse termination the best.

        Args:
            features: The probability of each binary feature in each row, shape (n_rows, n_features). As much
                of it as possible is attributed to the outcomes that terminate.
            weights: The features' rewards, shape (n_features,).
            covariance: The covariance of `weights`.
        """
        probabilities = self.termination_probabilities
        terminal_features = np.minimum(features, probabilities[:, None])
        errors = np.sqrt((terminal_features @ covariance * terminal_features).sum(axis=1))
        rows = np.flatnonzero(probabilities)
        if not len(rows):
            return errors
        best_row = rows[(terminal_features[rows] @ weights / probabilities[rows]).argmax()]
        return np.maximum(errors, probabilities * errors[best_row] / probabilities[best_row])

    def compute_successor_features(
        self, features: np.ndarray, q_values: np.ndarray, discount: float
    ) -> np.ndarray:
        """Return the expected discounted sum of features from each (action, state), under a greedy policy.

        If `q_values` are optimal for the rewards `features @ w`, the result ψ is their gradient in w, and
        `q_values` = ψ @ w.

        Args:
            features: The expected features of each row, shape (n_rows, n_features).
            q_values: The values on which the policy is greedy, shape (n_actions, n_states).
            discount: The discount factor γ.

        Returns:
            Shape (n_actions, n_states, n_features).
        """
        n_states = len(self.observations)
        action_probabilities = compute_greedy_policy(q_values.T).T.ravel()
        rows = np.flatnonzero(action_probabilities)
        policy = sparse.csr_array(
            (action_probabilities[rows], (rows % n_states, rows)), (n_states, len(action_probabilities))
        )
        bellman_matrix = sparse.eye_array(n_states) - discount * policy @ self.transitions
        # The factors have few entries in a column, so SuperLU's panels and supernodes only add overhead.
        factors = splu(bellman_matrix.tocsc(), relax=1, panel_size=1)
        state_features = factors.solve(policy @ features)
        return (features + discount * (self.transitions @ state_features)).reshape(*q_values.shape, -1)
