"""Baseline agents, which give every trainer the same weight."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.common.env_inspection import get_discrete_ranges
from relrat_agents.common.seeding import make_agent_rng
from relrat_gym.envs.utils.encoding import SpaceEncoder
from relrat_gym.envs.utils.flattening import ObservationFlattener
from relrat_gym.envs.utils.spaces import count_actions, get_component_ranges, to_components
from relrat_gym.feedback.sampling import sample_categorical
from relrat_gym.preferences.inference.online.options import compute_softmax
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO


class MajorityVote:
    """Takes the action with the most endorsements minus vetoes in the state.

    Args:
        env: An environment with discrete observations and actions.
        seed: Seeds the tie-breaking.

    Attributes:
        votes: The net votes for each action, shape (n_actions,), by the observation's components.
    """

    def __init__(self, env: gym.Env, seed: int | None = None) -> None:
        get_discrete_ranges(env.observation_space)  # raises unless the space is discrete
        self.votes: dict[tuple, np.ndarray] = defaultdict(partial(np.zeros, count_actions(env)))
        self.rng = make_agent_rng(seed)

    def act(self, observation: Any) -> int:
        """Return the action with the most net votes at `observation`, with ties broken at random."""
        return _sample_argmax(self.votes[to_components(observation)], self.rng)

    def observe(self, info: Mapping[str, Any]) -> None:
        """Add a vote for each action advised in `info`, and subtract one from the action taken per veto."""
        for advice in info["advice"].tolist():
            if advice >= 0:
                self.votes[to_components(info["advice_observation"])][advice] += 1
            elif advice == VETO:
                self.votes[to_components(info["advice_observation"])][info["advice_action"]] -= 1


class PolicyShaping(MajorityVote):
    """Advise (Griffith et al. 2013): samples from the product of a Q-learner's policy and the advice's.

    With Δ an action's "right" minus "wrong" labels and C the `consistency`, the advice's policy is
    ∝ (C / (1 − C))^Δ. A suggestion labels itself right and the action taken wrong. The Q-learner reads the
    reward, and explores by a Boltzmann policy instead of the original's Bayesian one. The defaults are the
    best of those tried on PacMan.

    Args:
        env: An environment with discrete observations and actions.
        seed: Seeds the sampling of actions.
        consistency: The assumed probability that a label is correct, for all trainers.
        rate: The Q-learner's learning rate.
        discount: The Q-learner's discount factor.
        temperature: The temperature of the Boltzmann policy.
    """

    def __init__(
        self,
        env: gym.Env,
        seed: int | None = None,
        consistency: float = 0.99,
        rate: float = 0.5,
        discount: float = 0.9,
        temperature: float = 0.5,
    ) -> None:
        if not (0 < consistency < 1 and 0 <= rate <= 1 and 0 <= discount <= 1 and temperature > 0):
            raise ValueError(
                "consistency, rate and discount must be between 0 and 1, and temperature positive, "
                f"not {consistency!r}, {rate!r}, {discount!r} and {temperature!r}"
            )
        super().__init__(env, seed)
        self.q_values: dict[tuple, np.ndarray] = defaultdict(partial(np.zeros, count_actions(env)))
        self.log_odds = np.log(consistency / (1 - consistency))
        self.rate = rate
        self.discount = discount
        self.temperature = temperature

    def compute_policy(self, observation: Any) -> np.ndarray:
        """Return the probability of each action at `observation`, shape (n_actions,)."""
        state = to_components(observation)
        logits = self.q_values[state] / self.temperature + self.log_odds * self.votes[state]
        return compute_softmax(logits, 1.0)

    def act(self, observation: Any) -> int:
        """Return an action sampled from `compute_policy(observation)`."""
        return sample_categorical(self.compute_policy(observation), self.rng.random())

    def observe(self, info: Mapping[str, Any]) -> None:
        """Count the labels in `info`, and apply a Q-learning update.

        `info` must have the keys "reward", "next_observation" and "terminated", which `play_episode` adds.
        """
        super().observe(info)
        state = to_components(info["advice_observation"])
        action = info["advice_action"]
        suggestion_count = sum(0 <= advice != action for advice in info["advice"].tolist())
        self.votes[state][action] -= suggestion_count
        next_value = 0 if info["terminated"] else self.q_values[to_components(info["next_observation"])].max()
        q_values = self.q_values[state]
        q_values[action] += self.rate * (info["reward"] + self.discount * next_value - q_values[action])


class _BinaryFeedbackAgent(ABC):
    """Learns a score for each action by gradient steps, with approval as +1 and any other advice as −1.

    The scores are tabular for discrete observations, and otherwise linear in the encoded observation.

    Args:
        env: An environment with discrete actions.
        seed: Seeds the selection of actions.
        rate: The learning rate.

    Attributes:
        weights: Arrays of shape (n_features, n_actions): one for each discrete state, by its components, or
            else a single one under the key ().
    """

    def __init__(self, env: gym.Env, seed: int | None, rate: float) -> None:
        if not 0 < rate < np.inf:
            raise ValueError(f"rate must be a positive number, not {rate!r}")
        space = env.observation_space
        self.rate = rate
        self.rng = make_agent_rng(seed)
        self._flattener = ObservationFlattener(space)
        self._encoder = None if get_component_ranges(space) else SpaceEncoder(space)
        feature_count = 1 + (self._encoder.n_features if self._encoder else 0)
        self.weights: dict[tuple, np.ndarray] = defaultdict(
            partial(np.zeros, (feature_count, count_actions(env)))
        )

    def observe(self, info: Mapping[str, Any]) -> None:
        """Take one gradient step for each trainer who gave advice in `info`."""
        action = info["advice_action"]
        for advice in info["advice"].tolist():
            if advice != NO_ADVICE:
                features, weights = self._get_features_and_weights(info["advice_observation"])
                feedback = 1.0 if advice == action else -1.0
                gradient = self._compute_gradient(features @ weights, action, feedback)
                weights += self.rate * np.outer(features, gradient)

    @abstractmethod
    def _compute_gradient(self, scores: np.ndarray, action: int, feedback: float) -> np.ndarray:
        """Return the ascent direction in `scores`, shape (n_actions,), after `feedback` on `action`."""

    def _compute_scores(self, observation: Any) -> np.ndarray:
        """Return the score of each action at `observation`, shape (n_actions,)."""
        features, weights = self._get_features_and_weights(observation)
        return np.dot(features, weights)

    def _get_features_and_weights(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the unit-norm features of `observation`, and the entry of `weights` that they multiply."""
        if self._encoder is None:
            return np.ones(1), self.weights[to_components(observation)]
        features = np.append(self._encoder(self._flattener.flatten(observation)[None]), 1)
        return features / np.linalg.norm(features), self.weights[()]


class Tamer(_BinaryFeedbackAgent):
    """TAMER (Knox and Stone 2009): regresses each action's feedback, and acts greedily on the prediction.

    Args:
        env: An environment with discrete actions.
        seed: Seeds the tie-breaking.
        rate: The learning rate.
    """

    def __init__(self, env: gym.Env, seed: int | None = None, rate: float = 0.1) -> None:
        super().__init__(env, seed, rate)

    def act(self, observation: Any) -> int:
        """Return the action with the highest predicted feedback at `observation`."""
        return _sample_argmax(self._compute_scores(observation), self.rng)

    def _compute_gradient(self, scores: np.ndarray, action: int, feedback: float) -> np.ndarray:
        """Return the residual `feedback` − `scores` at `action`, and 0 at the other actions."""
        return (np.arange(len(scores)) == action) * (feedback - scores)


class Coach(_BinaryFeedbackAgent):
    """COACH (MacGlashan et al. 2017): a policy gradient with the feedback as the advantage.

    Advice identifies the step that it is about, so no eligibility trace is needed.

    Args:
        env: An environment with discrete actions.
        seed: Seeds the sampling of actions.
        rate: The learning rate.
    """

    def __init__(self, env: gym.Env, seed: int | None = None, rate: float = 1.0) -> None:
        super().__init__(env, seed, rate)

    def act(self, observation: Any) -> int:
        """Return an action sampled from the softmax of the scores at `observation`."""
        return sample_categorical(compute_softmax(self._compute_scores(observation), 1.0), self.rng.random())

    def _compute_gradient(self, scores: np.ndarray, action: int, feedback: float) -> np.ndarray:
        """Return `feedback` times the gradient of log softmax(`scores`) at `action`."""
        return feedback * ((np.arange(len(scores)) == action) - compute_softmax(scores, 1.0))


def _sample_argmax(scores: np.ndarray, rng: np.random.Generator) -> int:
    """Return the index of a maximum of `scores`, with ties broken uniformly by `rng`."""
    best_indices = (scores == scores.max()).nonzero()[0]
    return int(best_indices[int(rng.random() * len(best_indices))])
