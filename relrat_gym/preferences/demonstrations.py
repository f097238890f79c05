"""Demonstrations in a finite-horizon Markov decision process (MDP) whose dynamics are known."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.preferences.trajectories import DEMONSTRATION, Query, Trajectory


@dataclass(frozen=True, eq=False)
class Task:
    """An MDP without its reward function. Row `action · n_states + state` of a matrix is for that pair.

    Attributes:
        observations: The observation of each state, shape (n_states, ...).
        start: The initial state distribution, shape (n_states,).
        transitions: The probability of each next state, shape (n_actions · n_states, n_states). The remaining
            probability of a row terminates the episode.
        steps: Every transition that can occur. A reward function is an array with a row for each.
        step_probabilities: The probability of each of `steps`, shape (n_actions · n_states, n_steps).
        horizon: The largest number of steps in an episode.
        discount: The discount factor γ.
    """

    observations: np.ndarray
    start: np.ndarray
    transitions: sparse.csr_array
    steps: Trajectory
    step_probabilities: sparse.csr_array
    horizon: int
    discount: float

    def __post_init__(self) -> None:
        """Raise `ValueError` unless `horizon` is a positive integer and `discount` is in [0, 1]."""
        validate_positive_int(self.horizon, "horizon")
        if not 0 <= self.discount <= 1:
            raise ValueError(f"discount must be between 0 and 1, not {self.discount!r}")

    @property
    def n_states(self) -> int:
        """The number of states."""
        return len(self.observations)

    @property
    def n_actions(self) -> int:
        """The number of actions."""
        return self.transitions.shape[0] // self.n_states

    def compute_bellman_backup(self, expected_rewards: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        """Return Q = r + γ E[V], shape (n_actions, n_states, ...).

        `expected_rewards` has shape (n_actions · n_states, ...), and `next_values` (n_states, ...).
        """
        q_values = expected_rewards + self.discount * (self.transitions @ next_values)
        return q_values.reshape(-1, *next_values.shape)

    def sample_episode(
        self, policy: np.ndarray, start: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and the actions of one episode from the state `start`, sampled with `rng`.

        `policy` holds action probabilities, shape (horizon, n_actions, n_states).
        """
        transitions = self.transitions
        states = []
        actions = []
        state = start
        uniform_samples = rng.random((len(policy), 2))
        for probabilities, (action_sample, transition_sample) in zip(policy, uniform_samples, strict=True):
            action = probabilities[:-1, state].cumsum().searchsorted(action_sample, "right")
            states.append(state)
            actions.append(action)
            row = action * self.n_states + state
            row_start, row_stop = transitions.indptr[row : row + 2]
            cdf = transitions.data[row_start:row_stop].cumsum()
            entry = row_start + cdf.searchsorted(transition_sample, "right")
            if entry == row_stop:
                break
            state = transitions.indices[entry]
        return np.array(states), np.array(actions)


class SoftPlan:
    """The soft value iteration of Ghosal et al. (2023).

    πₜ ∝ exp(β Qₜ), with Qₜ = r + γ E[Vₜ₊₁] and Vₜ = E_π[Qₜ − log πₜ]. This V equals logsumexp(βQ) / β only at
    β = 1.

    Attributes:
        task: The MDP.
        rationality: The demonstrator's β.
        q_values: Shape (horizon, n_actions, n_states, ...).
        log_policy: log π, with the same shape.
        start_values: V₀, shape (n_states, ...).
    """

    def __init__(self, task: Task, rewards: np.ndarray, rationality: float) -> None:
        """Solve `task` by backward induction at β = `rationality`, for `rewards` of shape (n_steps, ...)."""
        self.task = task
        self.rationality = rationality
        expected_rewards = task.step_probabilities @ rewards
        values = np.zeros((task.n_states, *rewards.shape[1:]))
        self.q_values = np.empty((task.horizon, task.n_actions, *values.shape))
        self.log_policy = np.empty_like(self.q_values)
        for time in reversed(range(task.horizon)):
            q_values = task.compute_bellman_backup(expected_rewards, values)
            logits = rationality * q_values
            logits -= logits.max(axis=0)
            odds = np.exp(logits)
            total_odds = odds.sum(axis=0)
            self.q_values[time] = q_values
            self.log_policy[time] = logits - np.log(total_odds)
            values = (odds * (q_values - self.log_policy[time])).sum(axis=0) / total_odds
        self.start_values = values

    def compute_jacobian(self, features: np.ndarray) -> np.ndarray:
        """Return ∂Q/∂w, shape (horizon, n_actions, n_states, n_features), for the rewards `features` @ w."""
        n_features = features.shape[1]
        expected_features = self.task.step_probabilities @ features
        value_derivatives = self._compute_value_derivatives()
        value_jacobian = np.zeros((self.task.n_states, n_features))
        jacobian = np.empty((*self.q_values.shape, n_features))
        for time in reversed(range(self.task.horizon)):
            jacobian[time] = self.task.compute_bellman_backup(expected_features, value_jacobian)
            value_jacobian = np.einsum("as,asf->sf", value_derivatives[time], jacobian[time])
        return jacobian

    def backpropagate_gradient(self, q_gradient: np.ndarray) -> np.ndarray:
        """Return the gradient in the rewards, shape (n_steps,), from `q_gradient`, that in `q_values`."""
        discounted_transpose = self.task.discount * self.task.transitions.T
        value_gradient = np.zeros(self.task.n_states)
        reward_gradient = np.zeros(discounted_transpose.shape[1])
        for direct_gradient, value_derivative in zip(
            q_gradient, self._compute_value_derivatives(), strict=True
        ):
            total_gradient = (direct_gradient + value_derivative * value_gradient).ravel()
            reward_gradient += total_gradient
            value_gradient = discounted_transpose @ total_gradient
        return self.task.step_probabilities.T @ reward_gradient

    def _compute_value_derivatives(self) -> np.ndarray:
        """Return ∂Vₜ(s)/∂Qₜ(a, s), with the shape of `q_values`."""
        policy = np.exp(self.log_policy)
        advantages = self.q_values - (policy * self.q_values).sum(axis=1, keepdims=True)
        return policy * (1 + self.rationality * (1 - self.rationality) * advantages)


@dataclass(frozen=True, eq=False)
class Demonstration(Query):
    """A request for an episode. The answer is (states, actions), each of at most `task.horizon` integers.

    Attributes:
        task: The MDP.
        start: The initial state.
    """

    task: Task
    start: int
    query_type: ClassVar[str] = DEMONSTRATION

    def __post_init__(self) -> None:
        """Raise `ValueError` unless `start` is a state of `task` and any answer is valid."""
        if self.start not in range(self.task.n_states):
            raise ValueError(f"start must be a state from 0 to {self.task.n_states - 1}, not {self.start!r}")
        super().__post_init__()

    @classmethod
    def of(cls, task: Task, episode: Trajectory, rater: Hashable = None) -> "Demonstration":
        """Return the answered demonstration in which `rater` played `episode` in `task`.

        Raises:
            ValueError: If `episode` is empty, or one of its observations is not in `task.observations`.
        """
        if not len(episode):
            raise ValueError("a demonstration needs an episode with steps in it")
        task_observations = task.observations.reshape(task.n_states, -1).tolist()
        state_indices = {tuple(observation): state for state, observation in enumerate(task_observations)}
        episode_observations = episode.observations.reshape(len(episode), -1).tolist()
        try:
            states = [state_indices[tuple(observation)] for observation in episode_observations]
        except KeyError as error:
            raise ValueError(f"observation {error} is no state of the task") from None
        return cls(task, states[0], rater=rater, answer=(states, episode.actions))

    @property
    def steps(self) -> Trajectory:
        """Every transition of `task`, since the plan depends on all their rewards."""
        return self.task.steps

    @property
    def targets(self) -> np.ndarray:
        """The answer's actions, one-hot, shape (n_actions, episode_length)."""
        task = self.task
        states, actions = map(np.asarray, self.answer)
        if states.ndim != 1 or states.shape != actions.shape or not 0 < len(states) <= task.horizon:
            raise ValueError(
                f"a demonstration has as many states as actions, from 1 to the horizon of {task.horizon}; "
                f"this one has {states.size} and {actions.size}"
            )
        _validate_indices(states, "states", task.n_states)
        _validate_indices(actions, "actions", task.n_actions)
        return (np.arange(task.n_actions)[:, None] == actions).astype(float)

    def gather_visited(self, plan_array: np.ndarray) -> np.ndarray:
        """Return the entries of `plan_array` at the answer's states, shape (n_actions, episode_length, ...).

        `plan_array` has shape (horizon, n_actions, n_states, ...).
        """
        states, _ = self.answer
        return plan_array[np.arange(len(states)), :, states].swapaxes(0, 1)

    def compute_utilities(self, rewards: np.ndarray, rationality: float = 1.0) -> np.ndarray:
        """Return the Q-values at the answer's states, planned for `rewards` at β = `rationality`."""
        return self.gather_visited(SoftPlan(self.task, rewards, rationality).q_values)

    def backpropagate_gradient(
        self, utility_gradient: np.ndarray, rewards: np.ndarray, rationality: float
    ) -> np.ndarray:
        """Return the gradient in `rewards` from `utility_gradient`, through the plan at β = `rationality`."""
        plan = SoftPlan(self.task, rewards, rationality)
        states, _ = self.answer
        q_gradient = np.zeros_like(plan.q_values)
        q_gradient[np.arange(len(states)), :, states] = utility_gradient.T
        return plan.backpropagate_gradient(q_gradient)

    def compute_information_gain(
        self, rewards: np.ndarray, rationality: float, rng: np.random.Generator
    ) -> float:
        """Estimate the information gain from one episode per column of `rewards`, drawn with `rng`.

        The possible answers are too many to enumerate.
        """
        n_samples = rewards.shape[1]
        log_policy = SoftPlan(self.task, rewards, rationality).log_policy
        policy = np.exp(log_policy)
        log_likelihoods = np.empty((n_samples, n_samples))  # (episode, reward sample)
        for sample in range(n_samples):
            states, actions = self.task.sample_episode(policy[..., sample], self.start, rng)
            log_likelihoods[sample] = log_policy[np.arange(len(states)), actions, states].sum(axis=0)
        log_posteriors = log_likelihoods.diagonal() - logsumexp(log_likelihoods, axis=1)
        return float(np.log(n_samples) + np.mean(log_posteriors))


def _validate_indices(indices: np.ndarray, name: str, count: int) -> None:
    """Raise `ValueError` unless `indices`, a demonstration's `name`, are integers in [0, `count`)."""
    if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= count:
        raise ValueError(f"a demonstration's {name} are integers from 0 to {count - 1}, not {indices}")
