"""Planning for discrete observations: a model of observed frequencies, and value iteration."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from relrat_agents.planning.planner import RewardFunction, evaluate_reward_function
from relrat_gym.envs.model import TERMINAL, TabularModel, compute_greedy_policy, value_iteration
from relrat_gym.envs.utils.spaces import count_actions, to_components

DISCOUNT = 0.99  # below 1, so that of two paths to the same reward the shorter is preferred
OPTIMISM_COUNT = 0.3  # the pseudocount of an unobserved outcome with the best reward, while exploring
OPTIMISM_MARGIN = 1e-6  # added to that reward, so that the unobserved outcome wins a tie


class _OutcomeTables(NamedTuple):
    """The observed outcomes, shape (n_states, n_actions, n_outcomes). The last outcome is always unused."""

    next_states: np.ndarray
    counts: np.ndarray
    mean_rewards: np.ndarray


class TabularPlanner:
    """Plans by value iteration on the observed frequencies, and explores by optimism about unseen outcomes.

    Args:
        env: An environment with discrete observations and actions.
        reward_function: Replaces the environment's reward, unless it is None.
        horizon: The maximum number of Bellman backups.
        rng: Breaks ties, and selects the action in a state that the model lacks.
    """

    def __init__(
        self, env: gym.Env, reward_function: RewardFunction | None, horizon: int, rng: np.random.Generator
    ) -> None:
        self.n_actions = count_actions(env)
        self.reward_function = reward_function
        self.horizon = horizon
        self.rng = rng
        self._state_indices: dict[tuple, int] = {}
        # Both by (state, action, next state).
        self._transition_counts: Counter[tuple[int, int, int]] = Counter()
        self._reward_sums: dict[tuple[int, int, int], float] = defaultdict(float)
        self._policies: dict[bool, np.ndarray] = {}  # by `explore`, since the last fit

    def observe_step(
        self, observation: Any, action: Any, reward: float, next_observation: Any, terminated: bool
    ) -> None:
        """Count the transition from `observation` by `action` to `next_observation`, with its `reward`."""
        if self.reward_function:
            reward = evaluate_reward_function(
                self.reward_function, observation[None], np.array([action]), next_observation[None]
            )[0]
        state = self._get_state_index(observation)
        next_state = TERMINAL if terminated else self._get_state_index(next_observation)
        transition = (state, int(action), next_state)
        self._transition_counts[transition] += 1
        self._reward_sums[transition] += reward

    def fit(self) -> None:
        """Rebuild the outcome tables from the transition counts, and discard the policies."""
        transitions = np.array(list(self._transition_counts))
        order = np.lexsort(transitions.T[::-1])
        states, actions, next_states = transitions[order].T
        counts = np.array(list(self._transition_counts.values()))[order]
        reward_sums = np.array(list(self._reward_sums.values()))[order]
        pair_codes = states * self.n_actions + actions
        outcomes = np.arange(len(pair_codes)) - pair_codes.searchsorted(pair_codes)
        shape = (len(self._state_indices), self.n_actions, outcomes.max() + 2)
        self._tables = _OutcomeTables(np.full(shape, TERMINAL), np.zeros(shape), np.zeros(shape))
        self._tables.next_states[states, actions, outcomes] = next_states
        self._tables.counts[states, actions, outcomes] = counts
        self._tables.mean_rewards[states, actions, outcomes] = reward_sums / counts
        self._policies = {}

    def act(self, observation: Any, explore: bool = False) -> int:
        """Return a greedy action at `observation`, under the optimistic model if `explore`."""
        if explore not in self._policies:
            self._policies[explore] = self._compute_policy(explore)
        policy = self._policies[explore]
        state = self._state_indices.get(to_components(observation))
        probabilities = policy[state] if state is not None and state < len(policy) else None
        return int(self.rng.choice(self.n_actions, p=probabilities))

    def reset_plan(self) -> None:
        """Do nothing, because a policy is valid in every episode."""

    def _compute_policy(self, explore: bool) -> np.ndarray:
        """Return the greedy policy, shape (n_states, n_actions).

        The last outcome stands for those not yet observed, and terminates the episode. If `explore`, every
        action has it, with the best reward so far. Otherwise only untried actions do, with the worst return.
        """
        counts = self._tables.counts.copy()
        rewards = self._tables.mean_rewards.copy()
        if explore:
            counts[..., -1] = OPTIMISM_COUNT
            rewards[..., -1] = rewards.max() + OPTIMISM_MARGIN
        else:
            counts[..., -1] = ~counts.any(axis=2)
            rewards[..., -1] = rewards.min() * self.horizon
        states = np.arange(len(counts))
        probabilities = counts / counts.sum(axis=2, keepdims=True)
        model = TabularModel(states, states == 0, self._tables.next_states, probabilities, rewards)
        return compute_greedy_policy(value_iteration(model, DISCOUNT, self.horizon))

    def _get_state_index(self, observation: Any) -> int:
        """Return the state index of `observation`, which gets the next index if it is new."""
        return self._state_indices.setdefault(to_components(observation), len(self._state_indices))
