"""`find_winner`: the best mixture of the items in a file or frame of comparisons."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.preferences.analysis.classification import classify_raters
from relrat_gym.preferences.analysis.clustering import find_clusters
from relrat_gym.preferences.inference.batch.em import Estimate
from relrat_gym.preferences.inference.significance import CONFIDENCE_LEVEL
from relrat_gym.preferences.winners import HalfSpace, TargetSet, Winner, check_problem_size, linear_winner
from relrat_gym.ranking.diagnostics.data_warnings import (
    describe_clusters,
    describe_convergence,
    describe_discounted_raters,
)
from relrat_gym.ranking.estimation.win_rates import EmpiricalWinRates, MatchAnswers, RaterWeightedWinRates
from relrat_gym.tables.comparisons import Comparisons, read_comparisons

DEFAULT_RESAMPLE_COUNT = 200
MIN_RESAMPLE_COUNT = 20  # with fewer, no replicate falls outside a 95% interval
# Up to this value of n_items² × n_criteria the bootstrap takes seconds, so it runs by default.
MAX_DEFAULT_BOOTSTRAP_ENTRIES = 50_000
DEFAULT_CRITERION = "overall"  # the name for a table without a criterion column
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Contest:
    """The result of `find_winner`. Arrays are in the order of `items` and `criteria`.

    Attributes:
        items: The item labels.
        criteria: The criterion labels.
        tensor: The win rates, shape (n_items, n_items, n_criteria).
        target: The set of acceptable win rates.
        winner: The mixture that is closest to `target`.
        linear: The winner under linear weighting of the criteria, evaluated against `target`.
        weight_intervals: The 95% interval of each weight, shape (n_items, 2), or None without resamples.
        distance_interval: The 95% interval of `winner.distance`, or None without resamples.
        rationalities: β by rater. Empty if the raters were weighted equally.
        uncompared: The (item, item, criterion) combinations without an answer.
        notes: Warnings about the data.
    """

    items: list[str]
    criteria: list[str]
    tensor: np.ndarray
    target: TargetSet
    winner: Winner
    linear: Winner
    weight_intervals: np.ndarray | None
    distance_interval: np.ndarray | None
    rationalities: dict[str, float]
    uncompared: list[tuple[str, str, str]] = field(repr=False)
    notes: list[str]

    @property
    def weights(self) -> dict[str, float]:
        """The winning mixture's weight by item."""
        return dict(zip(self.items, self.winner.weights.tolist(), strict=True))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable summary that `relrat winner --json` prints."""
        items = [
            {
                "item": item,
                "weight": self.winner.weights[index],
                "interval": None if self.weight_intervals is None else self.weight_intervals[index].tolist(),
                "linear_weight": self.linear.weights[index],
            }
            for index, item in enumerate(self.items)
        ]
        criteria = [
            {
                "criterion": criterion,
                "worst_win_rate": self.winner.win_rates[:, index].min(),
                "linear_worst_win_rate": self.linear.win_rates[:, index].min(),
            }
            for index, criterion in enumerate(self.criteria)
        ]
        half_spaces = [
            {"weights": dict(zip(self.criteria, normal, strict=True)), "level": threshold}
            for normal, threshold in zip(self.target.normals, self.target.thresholds, strict=True)
        ]
        return {
            "items": items,
            "criteria": criteria,
            "target": half_spaces,
            "reached": self.winner.reached,
            "distance": self.winner.distance,
            "distance_interval": None if self.distance_interval is None else self.distance_interval.tolist(),
            "linear_distance": self.linear.distance,
            "raters": [{"rater": rater, "rationality": value} for rater, value in self.rationalities.items()],
            "uncompared": [
                {"item_a": item_a, "item_b": item_b, "criterion": criterion}
                for item_a, item_b, criterion in self.uncompared
            ],
            "notes": self.notes,
        }


class _TensorLayout(NamedTuple):
    """Where the matches are in the win-rate tensor. Both fields refer to entries above its diagonal.

    Attributes:
        match_indices: The flat index of each match that has answers.
        is_uncompared: Whether an entry has no answers, shape (n_items, n_items, n_criteria).
    """

    match_indices: np.ndarray
    is_uncompared: np.ndarray

    def build_tensor(self, match_rates: np.ndarray, uncompared_rates: np.ndarray | float) -> np.ndarray:
        """Return the tensor with `match_rates` and `uncompared_rates`, and their complements below them."""
        margins = np.zeros(self.is_uncompared.shape)
        margins.flat[self.match_indices] = match_rates - 0.5
        margins[self.is_uncompared] = uncompared_rates - 0.5
        return 0.5 + margins - margins.swapaxes(0, 1)


def find_winner(
    source: Any,
    thresholds: float | Mapping[str, float] = DEFAULT_THRESHOLD,
    half_spaces: Sequence[tuple[Mapping[str, float], float]] = (),
    *,
    linear: Mapping[str, float] | None = None,
    rationality: str = "estimated",
    columns: Mapping[str, str] | None = None,
    meanings: Mapping[Any, Any] | None = None,
    resamples: int | None = None,
    seed: int = 0,
    advance: Callable[[], None] = lambda: None,
) -> Contest:
    """Find the Blackwell winner or, with one criterion, the von Neumann winner.

    Args:
        source: A file or frame of comparisons, with or without a `criterion` column.
        thresholds: The minimum acceptable win rate, for all criteria or by name. A criterion that is named
            neither here nor in a half-space gets ½.
        half_spaces: Constraints such as ({"safety": 2, "speed": 1}, 1.5) for 2 × safety + speed ≥ 1.5.
        linear: The criteria's weights for the linear baseline. By default they are equal.
        rationality: "estimated" weights raters by their estimated β; "fixed" uses the observed win rates.
        columns: Column names by role, for those that are not recognized.
        meanings: The meaning of ambiguous outcome values, as for `fit`.
        resamples: The number of bootstrap replicates. By default 200, or 0 where they would be slow.
        seed: The seed of the bootstrap.
        advance: A progress callback, called after each replicate.

    Returns:
        The winning mixture, with its win rates and their intervals.

    Raises:
        ValueError: If the table or an option is invalid. The message names the cause.
    """
    if rationality not in ("estimated", "fixed"):
        raise ValueError(f"rationality must be 'estimated' or 'fixed', not {rationality!r}")
    comparisons = read_comparisons(source, columns, meanings=meanings, criteria=True)
    items = comparisons.items
    criteria = comparisons.criteria or [DEFAULT_CRITERION]
    check_problem_size(len(items), len(criteria))
    target = _build_target(criteria, thresholds, half_spaces)
    resample_count = _resolve_resample_count(resamples, len(items) ** 2 * len(criteria))

    answers, layout = _group_into_matches(comparisons, len(criteria))
    estimator: EmpiricalWinRates | RaterWeightedWinRates
    rationalities: dict[str, float] = {}
    rater_notes: list[str] = []
    if rationality == "estimated" and len(comparisons.raters) > 1:
        estimator = RaterWeightedWinRates(answers, len(comparisons.raters))
        rationalities, rater_notes = _summarize_raters(comparisons.raters, estimator.estimate)
    else:
        estimator = EmpiricalWinRates(answers)

    tensor = layout.build_tensor(estimator.rates, 0.5)
    winner = target.find_winner(tensor)
    linear_weights = None if linear is None else _order_by_criterion(criteria, linear)
    linear_baseline = target.evaluate_mixture(tensor, linear_winner(tensor, linear_weights).weights)

    rng = np.random.default_rng(seed)
    replicates = []
    for _ in range(resample_count):
        match_rates = estimator.resample_rates(rng)
        uncompared_rates = rng.beta(0.5, 0.5, layout.is_uncompared.sum())  # Jeffreys' prior
        replicates.append(target.find_winner(layout.build_tensor(match_rates, uncompared_rates)))
        advance()

    return Contest(
        items=items,
        criteria=criteria,
        tensor=tensor,
        target=target,
        winner=winner,
        linear=linear_baseline,
        weight_intervals=_compute_weight_intervals(winner, replicates) if replicates else None,
        distance_interval=_compute_distance_interval(winner, replicates) if replicates else None,
        rationalities=rationalities,
        uncompared=[
            (items[item_a], items[item_b], criteria[criterion])
            for item_a, item_b, criterion in np.argwhere(layout.is_uncompared).tolist()
        ],
        notes=_collect_notes(
            comparisons, layout, rater_notes, skipped_bootstrap=resamples is None and not replicates
        ),
    )


def _build_target(
    criteria: list[str],
    thresholds: float | Mapping[str, float],
    half_spaces: Sequence[tuple[Mapping[str, float], float]],
) -> TargetSet:
    """Return the target set over `criteria` for the `thresholds` and `half_spaces` of `find_winner`."""
    if not isinstance(thresholds, Real | Mapping):
        example = dict.fromkeys(criteria[:2], DEFAULT_THRESHOLD)
        raise ValueError(f"thresholds must be a number or a mapping by criterion, such as {example}")
    named_thresholds = thresholds if isinstance(thresholds, Mapping) else {}
    other_threshold = DEFAULT_THRESHOLD if isinstance(thresholds, Mapping) else thresholds
    named_constraints = [
        *(({name: 1.0}, threshold) for name, threshold in named_thresholds.items()),
        *half_spaces,
    ]
    constraints: list[HalfSpace] = [
        (_order_by_criterion(criteria, weights), threshold) for weights, threshold in named_constraints
    ]
    normals = np.array([normal for normal, _ in constraints]).reshape(-1, len(criteria))
    is_constrained = normals.any(axis=0)
    constraints += [(normal, other_threshold) for normal in np.eye(len(criteria))[~is_constrained]]
    return TargetSet.from_half_spaces(constraints, len(criteria))


def _order_by_criterion(criteria: list[str], weights: Mapping[str, float]) -> list[float]:
    """Return `weights`, whose keys ignore case, in the order of `criteria`. Missing weights are 0."""
    if not isinstance(weights, Mapping):
        example = dict.fromkeys(criteria[:2], 1)
        raise ValueError(f"weights must be a mapping by criterion, such as {example}, not {weights!r}")
    index_by_name = {name.lower(): index for index, name in enumerate(criteria)}
    ordered_weights = [0.0] * len(criteria)
    for name, weight in weights.items():
        index = index_by_name.get(str(name).lower())
        if index is None:
            raise ValueError(f"there is no criterion {name!r}; the criteria are {criteria[:20]}")
        ordered_weights[index] += weight
    return ordered_weights


def _resolve_resample_count(resamples: int | None, entry_count: int) -> int:
    """Return `resamples` after validating it or, if it is None, the default for a tensor of `entry_count`."""
    if resamples is None:
        return DEFAULT_RESAMPLE_COUNT if entry_count <= MAX_DEFAULT_BOOTSTRAP_ENTRIES else 0
    if resamples != 0 and validate_positive_int(resamples, "resamples") < MIN_RESAMPLE_COUNT:
        raise ValueError(
            f"95% intervals need {MIN_RESAMPLE_COUNT} resamples or more (0 skips them), not {resamples}"
        )
    return resamples


def _group_into_matches(comparisons: Comparisons, criterion_count: int) -> tuple[MatchAnswers, _TensorLayout]:
    """Return the informative `comparisons` by match, and the layout of a tensor with `criterion_count`."""
    rows = comparisons.take(comparisons.get_informative_mask())
    lower_items = np.minimum(rows.item_a, rows.item_b)
    higher_items = np.maximum(rows.item_a, rows.item_b)
    scores = np.where(lower_items == rows.item_a, rows.score, 1 - rows.score)
    # With duplicates merged into weights, a replicate's cost depends only on the distinct answers.
    rows = replace(rows, item_a=lower_items, item_b=higher_items, score=scores).merge_duplicates()

    item_count = len(comparisons.items)
    shape = (item_count, item_count, criterion_count)
    coordinates = (rows.item_a, rows.item_b, 0 if rows.criterion is None else rows.criterion)
    match_indices, row_matches = np.unique(np.ravel_multi_index(coordinates, shape), return_inverse=True)
    is_above_diagonal = np.triu(np.ones((item_count, item_count), bool), 1)
    is_uncompared = is_above_diagonal[:, :, None].repeat(criterion_count, axis=2)
    is_uncompared.flat[match_indices] = False

    # A canonical order makes the replicates independent of the order of the input rows.
    order = np.lexsort((rows.score, row_matches, rows.rater))
    answers = MatchAnswers(row_matches[order], rows.rater[order], rows.score[order], rows.weight[order])
    return answers, _TensorLayout(match_indices, is_uncompared)


def _summarize_raters(raters: list[str], estimate: Estimate) -> tuple[dict[str, float], list[str]]:
    """Return the β of each of `raters` in `estimate`, and warnings about the raters and the convergence."""
    assert estimate.rater_posterior is not None
    classification = classify_raters(estimate.rater_posterior)
    clusters = find_clusters(estimate.posterior, estimate.rater_posterior)
    notes = [
        *describe_clusters([] if clusters is None else clusters.mixture_weights.tolist(), estimate),
        *describe_discounted_raters(raters, classification.verdict),
        *describe_convergence(estimate.failure_reason),
    ]
    return dict(zip(raters, classification.rationality.tolist(), strict=True)), notes


def _collect_notes(
    comparisons: Comparisons, layout: _TensorLayout, rater_notes: list[str], skipped_bootstrap: bool
) -> list[str]:
    """Return `Contest.notes`.

    Args:
        comparisons: The rows as they were read.
        layout: The matches that have answers.
        rater_notes: The warnings from `_summarize_raters`.
        skipped_bootstrap: Whether the default bootstrap was skipped because of the tensor's size.
    """
    notes = list(comparisons.notes)
    if skipped_bootstrap:
        notes.append(
            f"There are no intervals, being slow at this size; ask for {DEFAULT_RESAMPLE_COUNT} resamples."
        )
    if row_count := np.count_nonzero(~comparisons.get_informative_mask()):
        notes.append(
            f"Rows that compare an item with itself or weigh 0, and so count for nothing: {row_count:,}."
        )
    notes += rater_notes
    if layout.is_uncompared.sum() > len(layout.match_indices):
        notes.append(
            "Most pairs were never compared, so this winner says little. `relrat fit` suits such data."
        )
    return notes


def _compute_weight_intervals(winner: Winner, replicates: list[Winner]) -> np.ndarray:
    """Return 95% percentile intervals over `replicates`, extended to contain `winner`: shape (n_items, 2)."""
    lower, upper = np.quantile([replicate.weights for replicate in replicates], [0.025, 0.975], axis=0)
    return np.column_stack([np.minimum(lower, winner.weights), np.maximum(upper, winner.weights)])


def _compute_distance_interval(winner: Winner, replicates: list[Winner]) -> np.ndarray:
    """Return the symmetric 95% bootstrap interval of `winner.distance` from `replicates`, shape (2,)."""
    # A percentile interval would be biased upwards, because noise makes the hardest opponent harder.
    half_width = np.quantile(
        [abs(replicate.margin - winner.margin) for replicate in replicates], CONFIDENCE_LEVEL
    )
    return np.maximum(np.array([-half_width, half_width]) - winner.margin, 0).round(9)
