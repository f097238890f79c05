"""The base class of reward learners: it stores answers, scales the reward, selects queries and saves fits."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import softmax

from relrat_agents.rewards.features import FeatureFunction
from relrat_agents.rewards.learners.answers import (
    RESPONSE_BIAS_COUNT,
    FeaturizedAnswer,
    FeedbackSource,
    factorize_rationality,
    get_source,
)
from relrat_agents.rewards.learners.duplicates import drop_duplicate_answers
from relrat_agents.rewards.learners.migrations import migrate_reward
from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays
from relrat_gym._utils.validation import validate_finite_array, validate_positive_int
from relrat_gym.feedback.query_serialization import decode_queries, encode_queries
from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.demonstrations import Demonstration, Task
from relrat_gym.preferences.inference.estimates import RaterEstimates
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG
from relrat_gym.preferences.model.grid import RATIONALITY_GRID
from relrat_gym.preferences.trajectories import BestOf, Query, Trajectory

FORMAT_VERSION = 3
# Of an equal share of the answers. While β is estimated, `choose` gives every rater at least this many,
# because the reward's sign depends on the majority of all raters.
MIN_ANSWER_FRACTION = 0.75
PREDICTION_BATCH_SIZE = 32  # answers; it bounds the memory that image features take


class StoredAnswer(NamedTuple):
    """An answered query, and the features of its steps, shape (n_steps, n_features)."""

    query: Query
    features: np.ndarray


class _ScoredAssignment(NamedTuple):
    """A query and a rater, with the expected information gain per unit of cost."""

    query: Query
    rater: Hashable
    score: float


class RewardLearner(ABC):
    """Learns a reward, and a β for each rater and query type, from answered queries.

    Args:
        features: A function from batches of (observations, actions, next_observations, events) to an array of
            shape (n_steps, n_features).
        rationality: "estimated"; "fixed" (every β is 1); one β for all; or known values, keyed by
            (rater, type), by rater or by type, as `calibrate` returns them.
        reference: A rater known to be honest, who determines the sign instead of the majority.
        seed: The seed of `rng`.

    Attributes:
        sources: The (rater, type) pairs of the last fit. It is empty before the first fit.
        rater_estimates: The estimates for each of `sources`.
    """

    _file_type: ClassVar[str]

    def __init_subclass__(cls, file_type: str | None = None, **kwargs: Any) -> None:
        """Set the "kind" of the subclass's saved files to `file_type`, by default its class name."""
        super().__init_subclass__(**kwargs)
        cls._file_type = file_type or cls.__name__

    def __init__(
        self,
        features: FeatureFunction,
        rationality: Any = "estimated",
        reference: Hashable = None,
        seed: Any = None,
    ) -> None:
        """Validate `rationality`, and start with no answers."""
        _validate_rationality(rationality)
        self.features = features
        self.rationality = rationality
        self.reference = reference
        self.rng = np.random.default_rng(seed)
        self.sources: list[FeedbackSource] = []
        fixed_rationalities = None if rationality == "estimated" else np.zeros(0)
        self.rater_estimates = RaterEstimates.from_prior(0, RESPONSE_BIAS_COUNT, fixed_rationalities)
        self._stored_answers: dict[Hashable, StoredAnswer] = {}
        self._features_by_task: WeakKeyDictionary[Task, np.ndarray] = WeakKeyDictionary()
        self._reward_offset = 0.0
        self._reward_scale = 1.0

    @property
    def answers(self) -> list[Query]:
        """The stored answered queries, in the order in which they were added."""
        return [answer.query for answer in self._stored_answers.values()]

    @property
    def n_answers(self) -> int:
        """The length of `answers`."""
        return len(self._stored_answers)

    @property
    def rationalities(self) -> dict[FeedbackSource, float]:
        """β by (rater, type). If they are estimated, only their ratios are identifiable."""
        return self._key_by_source(self.rater_estimates.rationalities)

    def rationality_intervals(self, coverage: float = 0.95) -> dict[FeedbackSource, list[float]]:
        """Return the lower and upper bound of each of `rationalities`, for the probability `coverage`."""
        estimates = self.rater_estimates
        posterior = estimates.posterior if self.sources else None
        return self._key_by_source(
            compute_rationality_intervals(estimates.rationalities, posterior, coverage)
        )

    @property
    def side_habits(self) -> dict[FeedbackSource, float]:
        """The position bias by (rater, type): the log-odds for the first segment. It is 0 if β is fixed."""
        return self._key_by_source(self.rater_estimates.response_biases[:, 0])

    def add(self, queries: Iterable[Query]) -> Self:
        """Store those of `queries` that have an answer, and return the learner.

        An answer replaces an earlier one with the same `id` and rater. If a query is invalid, none is stored.
        """
        new_answers: dict[Hashable, StoredAnswer] = {}
        for query in queries:
            if query.answer is None:
                continue
            self._get_fixed_rationality(get_source(query))  # raises if a mapping has no value for the source
            key = query if query.id is None else (query.id, query.rater)
            new_answers[key] = StoredAnswer(query, self._compute_query_features(query))
        self._stored_answers |= new_answers
        return self

    def remove_answers(self, queries: Iterable[Query]) -> int:
        """Remove the answers with the `id` and rater of any of `queries`, and return how many there were."""
        return sum(self._stored_answers.pop((query.id, query.rater), None) is not None for query in queries)

    def fit(self, queries: Iterable[Query] = ()) -> Self:
        """Add `queries`, fit the reward and the rationalities to all stored answers, and return the learner.

        Raises:
            ValueError: If there is no answer, or none from the `reference` rater.
        """
        self.add(queries)
        if not self.n_answers:
            raise ValueError("there is nothing to fit: no query has an answer")
        sources = sorted(dict.fromkeys(map(get_source, self.answers)), key=str)
        source_indices = {source: index for index, source in enumerate(sources)}
        answers = [
            FeaturizedAnswer(query, features, source_indices[get_source(query)])
            for query, features in self._stored_answers.values()
        ]
        initial_estimates = self._initialize_estimates(sources)
        if initial_estimates.posterior:
            answers = drop_duplicate_answers(answers)
        self.rater_estimates = self._fit_model(
            answers, initial_estimates, self._find_reference_index(answers)
        )
        self.sources = sources
        self._fit_normalization(answers)
        return self

    def rewards(self, steps: Trajectory) -> np.ndarray:
        """Return the learned reward of each of `steps`, shape (n_steps,). It is 0 in the absorbing state.

        If the answers do not identify the reward's offset, the median reward of the rated steps is 0.
        """
        return self(*steps.reward_inputs) * self._reward_scale * steps.live

    def __call__(self, observations: Any, actions: Any, next_observations: Any, events: Any) -> np.ndarray:
        """Return the reward to train on for a batch of steps, shape (n_steps,). Before any fit it is 0.

        It is `rewards`, scaled so that the rated steps have a typical magnitude of 1.
        """
        if not self.sources:
            return np.zeros(len(actions))
        features = _convert_to_float(self.features(observations, actions, next_observations, events))
        return (self._predict_rewards(features) - self._reward_offset) / self._reward_scale

    def choose(
        self,
        candidates: Sequence[Query],
        raters: Iterable[Hashable],
        count: int = 1,
        costs: Mapping[str, float] | None = None,
    ) -> list[Query]:
        """Select the queries and raters with the highest expected information gain per unit of cost.

        Each query is the best of its own random partition of `candidates`, which keeps the batch diverse. β
        is sampled from its posterior each time (Thompson sampling). A rater who is below
        `MIN_ANSWER_FRACTION` gets a random query, whatever their β.

        Args:
            candidates: The queries to select from.
            raters: The raters to whom they can be assigned.
            count: The number of queries to select.
            costs: The cost of each query type, by default 1.

        Returns:
            `count` unanswered queries, each with its `rater` set.

        Raises:
            ValueError: If `raters` is empty, `count` exceeds the candidates, or a cost is not positive.
        """
        raters = list(raters)
        costs = costs or {}
        if not raters or validate_positive_int(count, "count") > len(candidates):
            raise ValueError(f"cannot choose {count} of {len(candidates)} queries for {len(raters)} raters")
        if (validate_finite_array(list(costs.values()), "costs") <= 0).any():
            raise ValueError(f"costs must be positive, not {costs!r}")

        all_answer_counts = Counter(query.rater for query in self.answers)
        answer_counts = Counter({rater: all_answer_counts[rater] for rater in raters})
        selected = []
        for partition in np.array_split(self.rng.permutation(len(candidates)), count):
            queries = [candidates[index] for index in partition]
            rater = min(raters, key=answer_counts.__getitem__)
            min_answer_count = MIN_ANSWER_FRACTION * (answer_counts.total() / len(raters))
            if self.rationality == "estimated" and answer_counts[rater] < min_answer_count:
                query = queries[0]
            else:
                query, rater, _ = self._find_most_informative(queries, raters, costs)
            answer_counts[rater] += 1
            selected.append(replace(query, rater=rater, answer=None))
        return selected

    def compute_disagreement(self, query: Query) -> float:
        """Return the posterior std of each option's probability in `query`, summed over the options."""
        probabilities = softmax(query.compute_utilities(self._sample_query_rewards(query)), axis=0)
        return float(probabilities.std(axis=-1).sum())

    def save(self, path: StrPath) -> None:
        """Write the answers and the fit to `path`. `features` and the other settings are not saved."""
        if not self.sources:
            raise ValueError("there is no reward to save before the first fit")
        save_arrays(path, self._file_type, FORMAT_VERSION, *self.get_state())

    def load(self, path: StrPath) -> Self:
        """Replace the answers and the fit by those in `path`, saved by a learner with the same features."""
        with open_saved_arrays(path, self._file_type, FORMAT_VERSION) as (header, arrays):
            migrate_reward(header, arrays)
            self.set_state(header, arrays, path)
        return self

    def get_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return the JSON header and the arrays that `save` writes."""
        answers = self.answers
        header, arrays = encode_queries(answers)
        # A source is saved as the index of one of its answers, so that rater ids are encoded only once.
        answer_indices = {get_source(query): index for index, query in enumerate(answers)}
        header |= {
            "sources": [answer_indices[source] for source in self.sources],
            "scaling": [self._reward_offset, self._reward_scale],
            "features": self._compute_query_features(answers[0]).shape[1],
        }
        return header, arrays | self.rater_estimates.get_state() | self._get_model_state()

    def set_state(self, header: SavedState, arrays: SavedState, path: StrPath) -> None:
        """Load the `header` and `arrays` that `get_state` returned. `path` is for error messages."""
        answers = decode_queries(header, arrays)
        header.require("queries", answers, "is empty")
        n_features = self._compute_query_features(answers[0]).shape[1]
        if n_features != header.get_value("features", int):
            raise ValueError(f"{path} was fitted to {header['features']} features, not {n_features}")
        answer_indices = header.get_value("sources", list[int])
        is_in_range = all(index in range(len(answers)) for index in answer_indices)
        header.require("sources", is_in_range, f"has an index outside [0, {len(answers)})")

        loaded = copy(self)  # so that a failed load leaves this learner unchanged
        loaded.sources = [get_source(answers[index]) for index in answer_indices]
        loaded.rater_estimates = RaterEstimates.from_state(arrays, len(answer_indices), RESPONSE_BIAS_COUNT)
        loaded._reward_offset, loaded._reward_scale = header.get_value("scaling", tuple[float, float])
        loaded._stored_answers = {}
        loaded.add(answers)
        loaded._set_model_state(arrays, n_features)
        vars(self).update(vars(loaded))

    def _key_by_source(self, values: np.ndarray) -> dict[FeedbackSource, Any]:
        """Return the rows of `values`, keyed by the corresponding element of `sources`."""
        return dict(zip(self.sources, values.tolist(), strict=True))

    def _get_fixed_rationality(self, source: FeedbackSource) -> float | None:
        """Return the β that the `rationality` setting gives to `source`, or None if β is estimated."""
        if isinstance(self.rationality, str):
            return None if self.rationality == "estimated" else 1.0
        if not isinstance(self.rationality, Mapping):
            return float(self.rationality)
        rater, query_type = source
        for key in (source, rater, query_type):
            if key in self.rationality:
                return float(validate_finite_array(self.rationality[key], f"the rationality of {key!r}"))
        raise ValueError(f"rationality has no value for the {query_type}s of rater {rater!r}")

    def _initialize_estimates(self, sources: list[FeedbackSource]) -> RaterEstimates:
        """Return the estimates from which a fit of `sources` starts: the prior, or the fixed β."""
        rationalities = [self._get_fixed_rationality(source) for source in sources]
        fixed_rationalities = None if None in rationalities else np.array(rationalities)
        return RaterEstimates.from_prior(len(sources), RESPONSE_BIAS_COUNT, fixed_rationalities)

    def _find_reference_index(self, answers: list[FeaturizedAnswer]) -> int | None:
        """Return the index of the `reference` rater's source with most `answers`, or None without one."""
        if self.reference is None:
            return None
        source_indices = [answer.source_index for answer in answers if answer.query.rater == self.reference]
        if not source_indices:
            raise ValueError(f"the reference rater {self.reference!r} has given no answer")
        return int(np.bincount(source_indices).argmax())

    def _fit_normalization(self, answers: list[FeaturizedAnswer]) -> None:
        """Set the reward's offset and scale from the predicted rewards of the steps in `answers`."""
        features = list({id(answer.features): answer.features for answer in answers}.values())
        rewards = np.concatenate(
            [
                self._predict_rewards(np.concatenate(features[start : start + PREDICTION_BATCH_SIZE]))
                for start in range(0, len(features), PREDICTION_BATCH_SIZE)
            ]
        )
        # A constant cancels between segments of equal length, unless one of them terminates early.
        if all(isinstance(answer.query, BestOf) and answer.query.live.all() for answer in answers):
            self._reward_offset = float(np.median(rewards))
            self._reward_scale = float(rewards.std()) or 1.0
        else:
            self._reward_offset = 0.0
            self._reward_scale = float(np.sqrt(np.mean(rewards**2))) or 1.0

    def _compute_query_features(self, query: Query) -> np.ndarray:
        """Return the validated features of `query.steps`. Those of a demonstration's task are cached."""
        if isinstance(query, Demonstration) and query.task in self._features_by_task:
            return self._features_by_task[query.task]
        steps = query.steps
        features = _convert_to_float(self.features(*steps.reward_inputs))
        if features.ndim != 2 or len(features) != len(steps):
            raise ValueError(
                f"features of {len(steps)} steps need that many rows, not the shape {features.shape}"
            )
        if not np.isfinite(features).all():
            raise ValueError(f"features must be finite, not {features[~np.isfinite(features)][0]}")
        if isinstance(query, Demonstration):
            self._features_by_task[query.task] = features
        return features

    def _find_most_informative(
        self, queries: list[Query], raters: list[Hashable], costs: Mapping[str, float]
    ) -> _ScoredAssignment:
        """Return the best assignment of one of `queries` to one of `raters`, for one sample of each β."""
        rationalities = self._sample_posterior_rationalities()
        assignments = []
        for query in queries:
            reward_samples = self._sample_query_rewards(query)
            for rater_index in self.rng.permutation(len(raters)):  # so that ties are broken at random
                rater = raters[rater_index]
                source = rater, query.query_type
                if source not in rationalities:
                    rationalities[source] = self._sample_prior_rationality(source)
                factors = factorize_rationality(rationalities[source], self.rater_estimates)
                information_gain = query.compute_information_gain(
                    factors.reward_scale * reward_samples, factors.choice_rationality, self.rng
                )
                cost = costs.get(query.query_type, 1.0)
                assignments.append(_ScoredAssignment(query, rater, information_gain / cost))
        return max(assignments, key=lambda assignment: assignment.score)

    def _sample_query_rewards(self, query: Query) -> np.ndarray:
        """Return posterior samples of the rewards of `query.steps`, shape (n_steps, n_samples)."""
        return self._sample_rewards(self._compute_query_features(query)) * query.live[:, None]

    def _sample_posterior_rationalities(self) -> dict[FeedbackSource, float]:
        """Return a posterior sample of β for each of `sources`, or an empty dict if β is fixed."""
        posterior = self.rater_estimates.posterior
        if not (self.sources and posterior):
            return {}
        probabilities = np.vstack([*posterior.iter_probabilities()])
        grid_indices = [self.rng.choice(len(row), p=row) for row in probabilities]
        unit = compute_rationality_unit(posterior.rationalities)
        return self._key_by_source(RATIONALITY_GRID.rationality[grid_indices] / unit)

    def _sample_prior_rationality(self, source: FeedbackSource) -> float:
        """Return the fixed β of `source`, or a sample from the diffuse prior if β is estimated."""
        rationality = self._get_fixed_rationality(source)
        if rationality is None:
            return self.rng.lognormal(0, DEFAULT_PRIOR_CONFIG.diffuse_scale)
        return rationality

    @abstractmethod
    def _fit_model(
        self, answers: list[FeaturizedAnswer], initial_estimates: RaterEstimates, reference_index: int | None
    ) -> RaterEstimates:
        """Fit the reward model to `answers`, and return the raters' estimates. See `fit_linear_reward`."""

    @abstractmethod
    def _predict_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return the posterior mean reward for each row of `features`, before normalization."""

    @abstractmethod
    def _sample_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return posterior samples of the reward for each row of `features`, shape (n_steps, n_samples)."""

    @abstractmethod
    def _get_model_state(self) -> dict[str, np.ndarray]:
        """Return the reward model's arrays, by saved key."""

    @abstractmethod
    def _set_model_state(self, state: SavedState, n_features: int) -> None:
        """Load a model of `n_features` features from the `state` that `_get_model_state` returned."""


def _validate_rationality(rationality: Any) -> None:
    """Raise a ValueError unless `rationality` is "estimated", "fixed", a finite number or a mapping."""
    if isinstance(rationality, str):
        if rationality not in ("estimated", "fixed"):
            raise ValueError(f"rationality must be 'estimated', 'fixed' or known values, not {rationality!r}")
    elif not isinstance(rationality, Mapping) and validate_finite_array(rationality, "rationality").ndim:
        raise ValueError(f"known rationalities must be a mapping from rater to β, not {rationality!r}")


def _convert_to_float(features: Any) -> np.ndarray:
    """Return `features` as a floating-point array. float32 is not promoted, since images are large."""
    return np.asarray(features, np.result_type(np.asarray(features), np.float32))
