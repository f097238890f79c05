"""Active learning for the advice agent: in which states to query, and which trainer."""

import math
import statistics
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from relrat_agents.advice.features.base import FeatureMap
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.envs.utils.spaces import count_actions
from relrat_gym.preferences.analysis.information_gain import compute_information_gain
from relrat_gym.preferences.inference.online.learner import OnlineLearner

QUANTILE_LEVELS = tuple((np.arange(16) + 0.5) / 16)  # equally probable points of a trainer's posterior of β


@dataclass(frozen=True, kw_only=True)
class QueryConfig:
    """The settings of an `Asker`.

    Attributes:
        base_threshold: The information gain, in nats, that a query must reach while spending is on schedule.
        threshold_scale: Being ahead of schedule by this fraction of the budget multiplies the threshold by e.
        schedule_exponent: The scheduled fraction of the budget is the fraction of episodes played to this
            power. It is below 1 because early answers are useful for longer.
        max_retests: The maximum number of retests of each trainer that are exempt from the threshold.
        max_retest_fraction: The maximum fraction of the budget for those retests, over all trainers.
        retest_ramp_fraction: Those retests are spread over this first fraction of the budget.
    """

    base_threshold: float = 0.05
    threshold_scale: float = 0.1
    schedule_exponent: float = 0.7
    max_retests: int = 30
    max_retest_fraction: float = 0.15
    retest_ramp_fraction: float = 0.4


DEFAULT_QUERY_CONFIG = QueryConfig()


class QueryingAgent(Protocol):
    """The members of `ActionAdviceAgent` that an `Asker` uses."""

    env: Any
    n_trainers: int
    rng: np.random.Generator

    @property
    def features(self) -> FeatureMap:
        """The feature map, with the posterior of the utilities."""

    @property
    def learner(self) -> OnlineLearner:
        """The online learner, with the posterior of the rationalities."""


class Asker:
    """Spends a budget of queries in the states where the expected information gain exceeds a threshold.

    The gain is that about the state's utilities from an answer with the highest plausible β. The threshold
    rises when spending is ahead of schedule, and falls when it is behind.

    The trainer is selected by Thompson sampling on β. A second query about a state is a retest: it goes to
    the same trainer as the first, if that trainer may still be the best, because the consistency of two
    answers is the fastest evidence about β.

    Args:
        agent: An `ActionAdviceAgent` with discrete actions, in a single environment.
        budget: The maximum number of queries.
        episodes: The number of episodes over which to spread them.
        config: The threshold, schedule and retest settings.

    Attributes:
        query_counts: The number of queries to each trainer, shape (n_trainers,).
    """

    def __init__(
        self, agent: QueryingAgent, budget: int, episodes: int, config: QueryConfig = DEFAULT_QUERY_CONFIG
    ) -> None:
        if isinstance(agent.env, gym.vector.VectorEnv):
            raise ValueError("an agent with a budget plays one environment, not a vector of them")
        count_actions(agent.env)  # raises unless the actions are discrete
        self.agent = agent
        self.budget = validate_positive_int(budget, "budget")
        self.episodes = validate_positive_int(episodes, "episodes")
        self.config = config
        self.query_counts = np.zeros(agent.n_trainers, int)
        self._retest_counts = np.zeros(agent.n_trainers, int)
        self._retest_quota = min(config.max_retests, config.max_retest_fraction * budget / agent.n_trainers)
        self._last_trainers: dict[Hashable, int] = {}  # by state key, until the retest

    def ask(self, observation: Any, episode: int) -> None:
        """Request advice on the next step, at `observation` in the 0-based `episode`, if it is worthwhile."""
        if trainers := self.select_trainers(observation, episode):
            self.agent.env.get_wrapper_attr("request_advice")(trainers)

    def select_trainers(self, observation: Any, episode: int) -> list[int]:
        """Return one trainer or none to query at `observation` in `episode`, and count the query."""
        spent_fraction = int(self.query_counts.sum()) / self.budget
        if spent_fraction >= 1:
            return []
        state_key = self.agent.features.compute_key(observation)
        quantiles = self.agent.learner.compute_quantiles(QUANTILE_LEVELS)
        trainer = self._find_retest_trainer(state_key, quantiles)
        is_exempt = trainer is not None and self._is_retest_due(trainer, spent_fraction)
        if not is_exempt:
            information_gain = self._compute_information_gain(observation, state_key, quantiles.max())
            if information_gain < self._compute_threshold(spent_fraction, episode):
                return []
        if trainer is None:
            trainer = self._sample_trainer(quantiles)
            self._last_trainers[state_key] = trainer
        else:
            del self._last_trainers[state_key]
            self._retest_counts[trainer] += 1
        self.query_counts[trainer] += 1
        return [trainer]

    def _find_retest_trainer(self, state_key: Hashable, quantiles: np.ndarray) -> int | None:
        """Return the trainer last queried about `state_key`, if any, unless another is clearly better.

        `quantiles` are those of each trainer's β, shape (n_trainers, n_levels).
        """
        trainer = self._last_trainers.get(state_key)
        if trainer is None:
            return None
        max_median = max(map(statistics.median, quantiles.tolist()))  # faster than NumPy at this size
        return trainer if quantiles[trainer, -1] > max_median else None

    def _is_retest_due(self, trainer: int, spent_fraction: float) -> bool:
        """Return whether `trainer` has had fewer retests than are due at `spent_fraction` of the budget."""
        due_fraction = min(spent_fraction / self.config.retest_ramp_fraction, 1)
        return self._retest_counts[trainer] < self._retest_quota * due_fraction

    def _compute_information_gain(self, observation: Any, state_key: Hashable, rationality: float) -> float:
        """Return the expected nats from an answer with β = `rationality` at `observation` (`state_key`)."""
        features = self.agent.features
        columns, values = features.get_terms(observation)
        state_index = features.state_indices.get(state_key)
        means, variances = features.utility_model.predict_moments(columns, values, state_index)
        return compute_information_gain(means, variances, np.array([rationality]))[0]

    def _compute_threshold(self, spent_fraction: float, episode: int) -> float:
        """Return the minimum information gain of a query in `episode`, at `spent_fraction` of the budget."""
        scheduled_fraction = ((episode + 1) / self.episodes) ** self.config.schedule_exponent
        excess_fraction = spent_fraction - scheduled_fraction
        return self.config.base_threshold * math.exp(excess_fraction / self.config.threshold_scale)

    def _sample_trainer(self, quantiles: np.ndarray) -> int:
        """Draw each β from its row of `quantiles`, and return the trainer with the highest.

        Ties go to the trainer with the fewest queries.
        """
        sampled_rationalities = self.agent.rng.permuted(quantiles, axis=1)[:, 0]
        return int(np.lexsort([-self.query_counts, sampled_rationalities])[-1])
