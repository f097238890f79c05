"""Tabular models of finite environments, and dynamic programming on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

if TYPE_CHECKING:
    from scipy import sparse

MAX_STATES = 2_000_000
TERMINAL = -1  # the successor of a transition that terminates the episode
DEFAULT_MAX_ITERATIONS = 100_000
RELATIVE_TOLERANCE = 1e-12  # values with a smaller relative difference count as equal


@dataclass(frozen=True, eq=False)
class TabularModel:
    """A finite Markov decision process. Only non-terminal states have an index.

    Attributes:
        observations: The observation of each state, shape (n_states, ...).
        start: The initial state distribution, shape (n_states,).
        successors: The next state of each outcome, or `TERMINAL`, shape (n_states, n_actions, n_outcomes).
        probabilities: The probability of each outcome, with the shape of `successors`.
        rewards: The reward of each outcome, with the shape of `successors`.
    """

    observations: np.ndarray
    start: np.ndarray
    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray

    @property
    def n_states(self) -> int:
        """The number of non-terminal states."""
        return self.successors.shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self.successors.shape[1]

    @cached_property
    def transitions(self) -> "sparse.csr_array":
        """The transition matrix, shape (n_actions × n_states, n_states).

        A row sums to 1 minus its termination probability. Rows are in action-major order, which makes the
        maximum over actions many times faster.
        """
        from scipy import sparse

        successors = self.successors.swapaxes(0, 1).ravel()
        probabilities = self.probabilities.swapaxes(0, 1).ravel() * (successors != TERMINAL)
        column_indices = np.maximum(successors, 0).astype(np.int32)
        n_outcomes = self.successors.shape[2]
        row_pointers = np.arange(0, len(probabilities) + 1, n_outcomes, dtype=np.int32)
        shape = (self.n_actions * self.n_states, self.n_states)
        return sparse.csr_array((probabilities, column_indices, row_pointers), shape)

    @cached_property
    def expected_rewards(self) -> np.ndarray:
        """The expected immediate reward, shape (n_states, n_actions)."""
        return np.einsum("sao,sao->sa", self.probabilities, self.rewards, order="F")

    def compute_q_values(self, values: np.ndarray, discount: float, reward_weight: float = 1.0) -> np.ndarray:
        """Apply one Bellman backup.

        Args:
            values: The value of each next state, shape (n_states,).
            discount: The discount factor γ.
            reward_weight: The multiplier of the immediate reward.

        Returns:
            The Q-values, shape (n_states, n_actions).
        """
        q_values = (self.transitions @ (discount * values)).reshape(self.n_actions, -1).T
        q_values += self.expected_rewards if reward_weight == 1 else reward_weight * self.expected_rewards
        return q_values


def value_iteration(
    model: TabularModel,
    discount: float,
    horizon: int = DEFAULT_MAX_ITERATIONS,
    policy: np.ndarray | None = None,
) -> np.ndarray:
    """Compute the Q-values of the optimal policy, or of `policy`, over `horizon` steps.

    Args:
        model: The model, as returned by `exact_model`.
        discount: The discount factor γ, from 0 to 1.
        horizon: The maximum number of backups. The iteration stops earlier if the values converge.
        policy: The action probabilities to evaluate, shape (n_states, n_actions). None means optimal.

    Returns:
        The Q-values, shape (n_states, n_actions).

    Raises:
        ValueError: If `discount` is outside [0, 1].
    """
    if not isinstance(discount, Real) or not 0 <= discount <= 1:
        raise ValueError(f"discount must be between 0 and 1, not {discount!r}")
    q_values = iterate_backups(
        lambda values: model.compute_q_values(values, discount),
        model.n_states,
        RELATIVE_TOLERANCE,
        horizon,
        policy,
    )
    return np.ascontiguousarray(q_values)


def iterate_backups(
    backup: Callable[[np.ndarray], np.ndarray],
    n_states: int,
    tolerance: float,
    horizon: int = DEFAULT_MAX_ITERATIONS,
    policy: np.ndarray | None = None,
) -> np.ndarray:
    """Repeat a Bellman backup, starting from state values of 0, until the values converge.

    Args:
        backup: Maps state values, shape (n_states,), to Q-values, shape (n_states, n_actions).
        n_states: The number of states.
        tolerance: The convergence threshold on the largest change, relative to the largest absolute value.
        horizon: The maximum number of backups.
        policy: The action probabilities, shape (n_states, n_actions). None means greedy.

    Returns:
        The Q-values of the last backup.
    """
    values = np.zeros(n_states)
    for _ in range(horizon):
        q_values = backup(values)
        previous_values = values
        values = _compute_state_values(q_values, policy)
        if np.abs(values - previous_values).max() <= tolerance * np.abs(values).max():
            break
    return q_values


def expected_return(model: TabularModel, horizon: int, policy: np.ndarray | None = None) -> float:
    """Compute the expected undiscounted return of an episode that is truncated after `horizon` steps.

    Args:
        model: The model, as returned by `exact_model`.
        horizon: The maximum number of steps in an episode.
        policy: The action probabilities, shape (n_states, n_actions). None means optimal.

    Returns:
        The expectation over the initial state distribution.
    """
    q_values = value_iteration(model, 1.0, horizon, policy)
    return float(model.start @ _compute_state_values(q_values, policy))


def compute_greedy_policy(q_values: np.ndarray) -> np.ndarray:
    """Return the greedy action probabilities for `q_values`, both of shape (n_states, n_actions).

    Actions within `RELATIVE_TOLERANCE` of the maximum are tied, and get equal probabilities.
    """
    max_values = q_values.max(axis=1, keepdims=True)
    is_greedy = q_values >= max_values - RELATIVE_TOLERANCE * np.abs(max_values)
    return is_greedy / is_greedy.sum(axis=1, keepdims=True)


def exact_model(env: gym.Env) -> TabularModel:
    """Return the tabular model of `env`: its `model` attribute, or its converted transition table `P`.

    Args:
        env: The environment. Its wrappers are ignored.

    Returns:
        The states of `env`, and the outcomes of each action in them.

    Raises:
        ValueError: If `env` has neither attribute.
    """
    base_env = env.unwrapped
    model = getattr(base_env, "model", None)
    if isinstance(model, TabularModel):
        return model
    if hasattr(base_env, "P") and hasattr(base_env, "initial_state_distrib"):
        return _convert_transition_table(base_env.P, base_env.initial_state_distrib)
    raise ValueError(
        f"{type(base_env).__name__} has no exact model (neither `model` nor a transition table `P`); "
        "pass oracle= an SB3 model, a Q-table or a function of the observation"
    )


def _compute_state_values(q_values: np.ndarray, policy: np.ndarray | None) -> np.ndarray:
    """Return each state's expectation of `q_values` under `policy`, or the maximum if `policy` is None."""
    return q_values.max(axis=1) if policy is None else (policy * q_values).sum(axis=1)


def _convert_transition_table(
    table: dict[int, dict[int, list[tuple]]], start_probabilities: np.ndarray
) -> TabularModel:
    """Convert the transition table of a Gymnasium toy-text environment to a `TabularModel`.

    Args:
        table: A list of (probability, next state, reward, terminated) for each state and action.
        start_probabilities: The initial state distribution, shape (n_states,).
    """
    n_states = len(table)
    n_actions = len(table[0])
    n_outcomes = max(len(outcomes) for actions in table.values() for outcomes in actions.values())
    shape = (n_states, n_actions, n_outcomes)
    successors = np.full(shape, TERMINAL)
    probabilities = np.zeros(shape)
    rewards = np.zeros(shape)
    for state, action in np.ndindex(n_states, n_actions):
        for outcome, (probability, next_state, reward, terminated) in enumerate(table[state][action]):
            successors[state, action, outcome] = TERMINAL if terminated else next_state
            probabilities[state, action, outcome] = probability
            rewards[state, action, outcome] = reward
    return TabularModel(
        observations=np.arange(n_states),
        start=np.asarray(start_probabilities, float),
        successors=successors,
        probabilities=probabilities,
        rewards=rewards,
    )
