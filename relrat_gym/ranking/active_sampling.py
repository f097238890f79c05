"""Active sampling: which pairs to ask next, and which raters to ask."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.preferences.analysis.ranks import list_neighbor_pairs
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.model.attenuation import attenuate_rationality
from relrat_gym.ranking.data.aggregation import thin_rows
from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.specification import LIKELIHOOD_BY_LINK, Model
from relrat_gym.tables.comparisons import Comparisons
from relrat_gym.tables.names import read_names
from relrat_gym.tables.streaming import STREAMING_THRESHOLD_ROWS

MAX_QUESTIONS = 10_000
# By default a batch is spread over at least this many raters, so that no rater's random effects dominate.
MIN_RATERS_PER_BATCH = 5
# A round has one question per this many items. The covariance is updated once per round, which is accurate
# while its questions touch a small fraction of the items.
ITEMS_PER_ROUND_QUESTION = 10
# An item is paired with its neighbors in rank, and in a random order up to this distance. The random pairs
# link distant parts of the ranking.
RANDOM_NEIGHBOR_DISTANCE = 4
# Each question draws a β for every rater in the pool, so this bounds the time per question.
RATER_POOL_SIZE = 2000
# Above this fraction of repeated (rater, pair) rows, repeats are taken to be part of the study's design, as
# when models are compared on many prompts.
MAX_ACCIDENTAL_REPEAT_FRACTION = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class RaterSummary:
    """The posterior of the raters who can be asked.

    Attributes:
        names: Their labels. Empty for a single anonymous rater.
        rationality_nodes: Quadrature nodes for each rater's β, shape (n_raters, n_nodes).
        node_weights: The quadrature weights, shape (n_nodes,).
        random_effect_variances: The prior variance of each rater's random effects, shape (n_raters,).
        design_effects: The factor by which those reduce each rater's information, shape (n_raters,).
    """

    names: list[str]
    rationality_nodes: np.ndarray
    node_weights: np.ndarray
    random_effect_variances: np.ndarray
    design_effects: np.ndarray

    @classmethod
    def from_prior(cls, names: list[str]) -> Self:
        """Return the raters `names`, or one anonymous rater, with β = 1 and no random effects."""
        rater_count = max(len(names), 1)
        return cls(
            names=names,
            rationality_nodes=np.ones((rater_count, 1)),
            node_weights=np.ones(1),
            random_effect_variances=np.zeros(rater_count),
            design_effects=np.ones(rater_count),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorSummary:
    """The posterior of the items and raters, in the solver's unit, from which questions are selected.

    Attributes:
        items: The item labels.
        link: A key of `LIKELIHOOD_BY_LINK`.
        utilities: The posterior means, shape (n_items,).
        covariance: Their covariance.
        groups: Each item's group, shape (n_items,). Only items of one group are paired.
        unseen_item_variance: The prior variance of a new item's utility.
        raters: The raters who can be asked.
    """

    items: list[str]
    link: str
    utilities: np.ndarray
    covariance: Covariance
    groups: np.ndarray
    unseen_item_variance: float
    raters: RaterSummary

    @classmethod
    def from_solution(cls, model: Model, solution: Solution, groups: np.ndarray) -> Self:
        """Return the summary of `solution`, a fit of `model`, with the items in `groups`."""
        utilities = model.compute_utilities(solution.mean)
        has_item_prior = model.has_prior and model.has_item_effects
        raters = RaterSummary(
            names=model.raters,
            rationality_nodes=solution.rationality_nodes[:-1],
            node_weights=solution.node_weights,
            random_effect_variances=solution.random_effect_variances[:-1],
            design_effects=solution.design_effects,
        )
        return cls(
            items=model.items,
            link=model.link,
            utilities=utilities,
            covariance=solution.covariance.apply_linear_map(model.utility_matrix),
            groups=groups,
            unseen_item_variance=solution.unseen_item_variance if has_item_prior else 1 + utilities.var(),
            raters=raters,
        )

    @classmethod
    def from_prior(cls, raters: list[str]) -> Self:
        """Return the summary of a study with the named `raters`, and no items or answers yet."""
        return cls(
            items=[],
            link="bradley-terry",
            utilities=np.zeros(0),
            covariance=Covariance(np.zeros(0), np.zeros((0, 0))),
            groups=np.zeros(0, int),
            unseen_item_variance=1.0,
            raters=RaterSummary.from_prior(raters),
        )

    def with_anonymous_rater(self) -> Self:
        """Return a copy in which a single unnamed rater with β = 1 replaces the known raters."""
        return replace(self, raters=RaterSummary.from_prior([]))

    def with_items(self, names: list[str]) -> Self:
        """Return a copy that adds any new `names` to group 0, with the mean utility and prior variance."""
        known_items = set(self.items)
        new_items = [name for name in names if name not in known_items]
        new_count = len(new_items)
        mean_utility = self.utilities.sum() / max(len(known_items), 1)
        covariance = Covariance(
            np.r_[self.covariance.diagonal, np.full(new_count, self.unseen_item_variance)],
            np.pad(self.covariance.factor, [(0, new_count), (0, 0)]),
        )
        return replace(
            self,
            items=self.items + new_items,
            utilities=np.r_[self.utilities, np.full(new_count, mean_utility)],
            covariance=covariance,
            groups=np.pad(self.groups, (0, new_count)),
        )


class _Questions(NamedTuple):
    """Selected questions. Each field has shape (n_questions,).

    Attributes:
        raters: The index of the rater to ask.
        first_items: The lower index of the pair's items.
        second_items: The higher one.
        bits: The expected information gain.
    """

    raters: np.ndarray
    first_items: np.ndarray
    second_items: np.ndarray
    bits: np.ndarray


def first_questions(
    items: Any, count: int = 20, raters: Any = (), most_per_rater: int | None = None
) -> pl.DataFrame:
    """Select the questions to start a study with, before there are any answers.

    They cover the items evenly, and connect all of them as soon as `count` allows.

    Args:
        items: Names, or a file or frame of them.
        count: The number of questions.
        raters: The names of the raters to distribute them among, if known, in the same forms as `items`.
        most_per_rater: The maximum number for one rater. By default, they are distributed evenly.

    Returns:
        A frame like that of `Fit.next`.

    Example:
        >>> len(first_questions(["oak", "elm", "ash"], count=3))
        3
    """
    prior = PosteriorSummary.from_prior(read_names(raters, "rater")).with_items(read_names(items, "item"))
    if len(prior.items) < 2:
        raise ValueError(f"questions need at least two different items, not {prior.items}")
    return select_questions(prior, None, count, most_per_rater)


def select_questions(
    posterior: PosteriorSummary, history: Comparisons | None, count: int, max_per_rater: int | None
) -> pl.DataFrame:
    """Select questions greedily in rounds, conditioning on the expected information of the earlier rounds.

    Args:
        posterior: The current posterior.
        history: The answers so far, if available. A rater is not asked a pair again while others remain.
        count: The number of questions.
        max_per_rater: The maximum number for one rater. By default, a fifth of `count`.

    Returns:
        A frame of `rater` (if the raters have names), `item_a`, `item_b` and `bits`.

    Raises:
        ValueError: If `count` exceeds `MAX_QUESTIONS`, or the raters' total capacity.
    """
    if validate_positive_int(count, "count") > MAX_QUESTIONS:
        raise ValueError(f"count is {count:,}; the limit is {MAX_QUESTIONS:,} questions at a time")
    rng = np.random.default_rng(0)
    rater_sampler = _RaterSampler(posterior.raters, count, max_per_rater, rng)
    candidates = _CandidatePairs(posterior, rng)
    asked_pairs = _find_asked_pairs(history, candidates)
    rationalities = posterior.raters.rationality_nodes @ posterior.raters.node_weights
    round_size = max(1, len(posterior.items) // ITEMS_PER_ROUND_QUESTION)

    rounds = []
    for remaining_count in range(count, 0, -round_size):
        raters = np.array([rater_sampler.sample_rater() for _ in range(min(remaining_count, round_size))])
        order = candidates.sort_by_information(np.abs(rationalities[raters]).mean())
        pairs = _assign_pairs(candidates, order, [asked_pairs[rater] for rater in raters])
        answer_precisions = candidates.compute_answer_precisions(rationalities[raters], pairs)
        precisions = rater_sampler.record_answers(raters, answer_precisions, len(posterior.items))
        bits = 0.5 * np.log2(1 + candidates.variances[pairs] * precisions)
        rounds.append(_Questions(raters, candidates.first_items[pairs], candidates.second_items[pairs], bits))
        if remaining_count > round_size:
            candidates.condition_on_answers(pairs, precisions)
    questions = _Questions(*map(np.concatenate, zip(*rounds, strict=True)))
    return _build_question_frame(posterior, questions, rng)


class _RaterSampler:
    """Thompson sampling of the rater whose next answer is the most informative.

    β is drawn from its posterior, so raters with few answers are also explored. It is divided by the design
    effect, because a rater's answers have diminishing returns once their random effects are known.
    """

    def __init__(
        self, raters: RaterSummary, count: int, max_per_rater: int | None, rng: np.random.Generator
    ) -> None:
        """Prepare to distribute `count` questions among `raters`, with at most `max_per_rater` each."""
        rater_count = len(raters.rationality_nodes)
        if max_per_rater is None:
            max_per_rater = math.ceil(count / min(rater_count, MIN_RATERS_PER_BATCH))
        if validate_positive_int(max_per_rater, "most_per_rater") * rater_count < count:
            raise ValueError(f"{rater_count} raters with {max_per_rater} each cannot take {count} questions")
        self._raters = raters
        self._max_per_rater = max_per_rater
        self._rng = rng
        self._design_effects = raters.design_effects.copy()
        self._question_counts = np.zeros(rater_count, int)
        upper_bounds = raters.rationality_nodes.max(axis=1) / raters.design_effects
        pool_size = max(RATER_POOL_SIZE, math.ceil(count / max_per_rater))
        self._pool = np.argsort(-upper_bounds, stable=True)[:pool_size]

    def sample_rater(self) -> int:
        """Return the index of the rater for the next question, and count it towards their limit."""
        pool = self._pool
        question_counts = self._question_counts[pool]
        nodes = np.searchsorted(self._raters.node_weights.cumsum()[:-1], self._rng.random(len(pool)))
        priorities = self._raters.rationality_nodes[pool, nodes] / self._design_effects[pool]
        priorities -= 1e-9 * question_counts  # breaks ties in favor of the rater with fewer questions
        rater = int(pool[np.where(question_counts < self._max_per_rater, priorities, -np.inf).argmax()])
        self._question_counts[rater] += 1
        return rater

    def record_answers(self, raters: np.ndarray, precisions: np.ndarray, item_count: int) -> np.ndarray:
        """Update the design effects for one more answer from each of `raters`.

        Args:
            raters: Rater indices, shape (n_questions,).
            precisions: What each answer adds to the precision of that rater's own utility difference.
            item_count: The number of items, over which a rater's design effect is averaged.

        Returns:
            What each answer adds to the precision of the shared utility difference.
        """
        design_effects = self._design_effects[raters]
        increments = 2 * self._raters.random_effect_variances[raters] * precisions
        np.add.at(self._design_effects, raters, increments / item_count)
        return precisions / design_effects / (design_effects + increments)


class _CandidatePairs:
    """The pairs that may be asked, in random order, and the posterior of their utility differences.

    Attributes:
        item_count: The number of items.
        first_items: The lower item index of each pair, shape (n_pairs,).
        second_items: The higher one.
        variances: The variance of each pair's utility difference, given the questions selected so far.
    """

    def __init__(self, posterior: PosteriorSummary, rng: np.random.Generator) -> None:
        """Pair each item of `posterior` with its neighbors in rank and in an order drawn from `rng`."""
        groups = posterior.groups
        self.item_count = len(groups)
        rank_order = np.lexsort((rng.random(self.item_count), posterior.utilities, groups))
        random_order = np.lexsort((rng.random(self.item_count), groups))
        items_a, items_b = np.hstack(
            [
                list_neighbor_pairs(rank_order, groups),
                list_neighbor_pairs(random_order, groups, RANDOM_NEIGHBOR_DISTANCE),
            ]
        )
        keys = rng.permutation(np.unique(_encode_pairs(items_a, items_b, self.item_count)))
        self.first_items, self.second_items = np.divmod(keys, self.item_count)
        self._differences = posterior.utilities[self.first_items] - posterior.utilities[self.second_items]
        self._likelihood = LIKELIHOOD_BY_LINK[posterior.link](np.ones(1))
        self._covariance = _densify_if_small(posterior.covariance)
        # An answer correlates its two items. The diagonal cannot represent that, so these factors do.
        self._variance_factors = np.ones(len(keys))
        self.variances = self._covariance.compute_difference_variances(self.first_items, self.second_items)

    def compute_answer_precisions(self, rationalities: np.ndarray, pairs: np.ndarray | slice) -> np.ndarray:
        """Return the expected Fisher information of an answer to each of `pairs`, at β = `rationalities`."""
        coefficient = self._likelihood.attenuation_coefficient
        logit_scales = attenuate_rationality(rationalities, self.variances[pairs], coefficient)
        logits = logit_scales * self._differences[pairs][None]
        # For a symmetric link F, f² / (F · (1 − F)) is the product of the scores of a win and of a loss.
        (win_scores,) = self._likelihood.compute_derivatives(logits).score
        (loss_scores,) = self._likelihood.compute_derivatives(-logits).score
        return np.abs(rationalities * logit_scales) * (win_scores * loss_scores)

    def sort_by_information(self, rationality: np.ndarray) -> list[int]:
        """Return the pairs' indices by decreasing information gain, for a rater with this `rationality`."""
        precisions = self.compute_answer_precisions(rationality, slice(None))
        return np.argsort(-self.variances * precisions, stable=True).tolist()

    def condition_on_answers(self, pairs: np.ndarray, precisions: np.ndarray) -> None:
        """Update `variances` for observations of the disjoint `pairs` with these `precisions`."""
        first_items = self.first_items[pairs]
        second_items = self.second_items[pairs]
        self._covariance = self._covariance.condition_on_differences(first_items, second_items, precisions)
        diagonal = self._covariance.diagonal
        self._variance_factors[pairs] /= 1 + precisions * (diagonal[first_items] + diagonal[second_items]) / 2
        variances = self._covariance.compute_difference_variances(self.first_items, self.second_items)
        self.variances = self._variance_factors * variances


def _densify_if_small(covariance: Covariance) -> Covariance:
    """Return `covariance` with its diagonal moved into its factor, where updates are exact, if that fits."""
    diagonal = covariance.diagonal
    if len(diagonal) > DEFAULT_SOLVER_CONFIG.max_dense_size or not diagonal.any():
        return covariance
    diagonal_factor = np.diag(diagonal**0.5)[:, diagonal > 0]
    return Covariance(np.zeros_like(diagonal), np.hstack([covariance.factor, diagonal_factor]))


def _assign_pairs(candidates: _CandidatePairs, order: list[int], asked_pairs: list[set[int]]) -> np.ndarray:
    """Return the index of a pair for each question of a round, such that no two pairs share an item.

    Args:
        candidates: The pairs.
        order: Their indices, best first.
        asked_pairs: For each question, the pairs that its rater has had. They are chosen only if no other
            pair is available. The chosen pair is added to the set.
    """
    used_items: set[int] = set()

    def is_available(pair: int) -> bool:
        """Return whether neither item of `pair` is used in this round."""
        return (
            candidates.first_items[pair] not in used_items and candidates.second_items[pair] not in used_items
        )

    chosen_pairs = []
    start = 0
    for rater_pairs in asked_pairs:
        while start < len(order) - 1 and not is_available(order[start]):
            start += 1
        remaining_pairs = (order[index] for index in range(start, len(order)))
        chosen_pair = next(
            (pair for pair in remaining_pairs if pair not in rater_pairs and is_available(pair)), order[start]
        )
        chosen_pairs.append(chosen_pair)
        rater_pairs.add(chosen_pair)
        used_items |= {candidates.first_items[chosen_pair], candidates.second_items[chosen_pair]}
    return np.array(chosen_pairs)


def _find_asked_pairs(history: Comparisons | None, candidates: _CandidatePairs) -> defaultdict[int, set[int]]:
    """Return, by rater index, the `candidates` that they answered in `history`, unless repeats are common."""
    asked_pairs: defaultdict[int, set[int]] = defaultdict(set)
    if history is None or not history.raters:
        return asked_pairs
    history = thin_rows(history, STREAMING_THRESHOLD_ROWS)
    history_keys = _encode_pairs(history.item_a, history.item_b, candidates.item_count)
    candidate_keys = _encode_pairs(candidates.first_items, candidates.second_items, candidates.item_count)
    candidate_rows = pl.DataFrame({"key": candidate_keys}).with_row_index("pair")
    matches = pl.DataFrame({"key": history_keys, "rater": history.rater}).join(candidate_rows, "key")
    if matches.is_duplicated().sum() <= MAX_ACCIDENTAL_REPEAT_FRACTION * len(matches):
        for rater, pairs in matches.group_by("rater").agg("pair").iter_rows():
            asked_pairs[rater] = set(pairs)
    return asked_pairs


def _encode_pairs(items_a: np.ndarray, items_b: np.ndarray, item_count: int) -> np.ndarray:
    """Return lower index · `item_count` + higher index, for each pair of `items_a` and `items_b`."""
    return np.minimum(items_a, items_b).astype(np.int64) * item_count + np.maximum(items_a, items_b)


def _build_question_frame(
    posterior: PosteriorSummary, questions: _Questions, rng: np.random.Generator
) -> pl.DataFrame:
    """Return `questions` with the labels in `posterior`. `rng` randomizes each pair's sides."""
    items_a, items_b = rng.permuted([questions.first_items, questions.second_items], axis=0)
    items = pl.Series(posterior.items)
    columns = {"item_a": items.gather(items_a), "item_b": items.gather(items_b), "bits": questions.bits}
    if posterior.raters.names:
        columns = {"rater": pl.Series(posterior.raters.names).gather(questions.raters), **columns}
    return pl.DataFrame(columns)
