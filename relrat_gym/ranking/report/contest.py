"""Printing and plotting the result of `find_winner`."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from relrat_gym._utils.storage import StrPath
from relrat_gym.preferences.winners import Winner
from relrat_gym.ranking.contest import Contest
from relrat_gym.reports.terminal import escape_unprintable, print_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DISPLAYED_ROWS = 25
MAX_LISTED_PAIRS = 3
_DISPLAY_TOLERANCE = 5e-4  # half of the last printed decimal
_BAR_OFFSET = 0.18  # of each mixture's bar from its row's center, where there are two


class _Mixture(NamedTuple):
    """A displayed mixture: its `label`, its `result`, and the vertical `offset` of its bars in a plot."""

    label: str
    result: Winner
    offset: float


def print_contest(contest: Contest) -> None:
    """Print the weights, the worst-case win rates and the warnings of `contest`."""
    _print_weights(contest)
    _print_win_rates(contest)
    print()
    for sentence in [_describe_distance(contest), *_describe_details(contest), *contest.notes]:
        print(escape_unprintable(sentence))


def plot_contest(contest: Contest, path: StrPath) -> None:
    """Plot the weights in `contest`, and its win rates beside the target, to the image file `path`."""
    from relrat_gym.reports.style import COLOURS, GREY, create_plot  # imports matplotlib, which is slow

    item_indices = _select_displayed_items(contest)[:MAX_DISPLAYED_ROWS]
    constraints = _format_constraints(contest)[:MAX_DISPLAYED_ROWS]
    item_rows = np.arange(len(item_indices))
    constraint_rows = np.arange(len(constraints))
    mixtures = _list_mixtures(contest)
    height_inches = 1.8 + 0.36 * max(len(item_indices), len(constraints), 4)
    with create_plot(path, 1, 2, (11, height_inches)) as (weight_axes, rate_axes):
        for mixture, color in zip(mixtures, (COLOURS[3], COLOURS[1]), strict=False):
            weights = mixture.result.weights[item_indices]
            weight_axes.barh(item_rows + mixture.offset, weights, 0.34, color=color, label=mixture.label)
            rates = _compute_constraint_rates(contest, mixture.result)[:, :MAX_DISPLAYED_ROWS]
            rate_rows = np.broadcast_to(constraint_rows + mixture.offset / 2, rates.shape)
            rate_axes.scatter(rates, rate_rows, s=26, color=color, alpha=0.7, linewidths=0)
        if contest.weight_intervals is not None:
            lower, upper = contest.weight_intervals[item_indices].T
            weight_axes.hlines(
                item_rows + mixtures[0].offset, lower, upper, color="black", label="95% interval"
            )
        thresholds = contest.target.thresholds[:MAX_DISPLAYED_ROWS]
        rate_axes.vlines(thresholds, constraint_rows - 0.3, constraint_rows + 0.3, GREY, "--", label="Target")

        _label_rows(weight_axes, [contest.items[index] for index in item_indices])
        _label_rows(rate_axes, constraints)
        weight_axes.set(title=_get_title(contest), xlabel="Weight in the mixture")
        rate_axes.set(
            title=f"Distance from the target: {contest.winner.distance:.3f}",
            xlabel="Win rate against each item",
        )
        weight_axes.figure.legend(loc="outside lower center", ncols=4)


def _print_weights(contest: Contest) -> None:
    """Print the table of the items' weights in `contest`."""
    indices = _select_displayed_items(contest)
    columns = {
        "Item": [contest.items[index] for index in indices],
        "Weight": _format_decimals(contest.winner.weights[indices]),
    }
    if contest.weight_intervals is not None:
        columns["95% interval"] = [
            _format_interval(interval) for interval in contest.weight_intervals[indices]
        ]
    if len(contest.criteria) > 1:
        columns["Linear weighting"] = _format_decimals(contest.linear.weights[indices])
    print_table(_get_title(contest), list(columns), zip(*columns.values(), strict=True))
    if omitted_count := len(contest.items) - len(indices):
        print(f"Items with no weight, not shown: {omitted_count:,}.")


def _print_win_rates(contest: Contest) -> None:
    """Print each constraint in `contest` with its threshold and each mixture's worst-case win rate."""
    combines_criteria = (contest.target.normals.max(axis=1) < 1).any()
    columns = {
        "Weighted rate" if combines_criteria else "Criterion": _format_constraints(contest),
        "Target": _format_decimals(contest.target.thresholds),
    }
    for mixture in _list_mixtures(contest):
        columns[mixture.label] = _format_decimals(
            _compute_constraint_rates(contest, mixture.result).min(axis=0)
        )
    print_table("Win rate against the hardest opponent", list(columns), zip(*columns.values(), strict=True))


def _describe_distance(contest: Contest) -> str:
    """Return a sentence on whether the winner of `contest` is in the target set, and how far from it."""
    interval = contest.distance_interval
    interval_text = (
        "" if interval is None or not interval.any() else f" (95% interval {_format_interval(interval)})"
    )
    distance = f"a distance of {contest.winner.distance:.3f}{interval_text}"
    if not contest.winner.reached:
        return f"No mixture meets the target. This is the nearest, at {distance}."
    return f"The winner meets the target, at {distance}." if interval_text else "The winner meets the target."


def _describe_details(contest: Contest) -> Iterator[str]:
    """Yield the applicable sentences on the linear baseline, the raters and uncompared pairs in `contest`."""
    has_several_criteria = len(contest.criteria) > 1
    if has_several_criteria and contest.linear.distance > contest.winner.distance + _DISPLAY_TOLERANCE:
        yield f"Linear weighting misses it by {contest.linear.distance:.3f}."
    if rationalities := contest.rationalities:
        worst_rater, *_, best_rater = sorted(rationalities, key=rationalities.__getitem__)
        yield (
            f"Raters were weighed by β, from {rationalities[worst_rater]:.2f} ({worst_rater}) "
            f"to {rationalities[best_rater]:.2f} ({best_rater})."
        )
    if contest.uncompared:
        examples = [
            f"{item_a} and {item_b} on {criterion}" if has_several_criteria else f"{item_a} and {item_b}"
            for item_a, item_b, criterion in contest.uncompared[:MAX_LISTED_PAIRS]
        ]
        if len(contest.uncompared) > MAX_LISTED_PAIRS:
            examples.append("…")
        yield f"Pairs never compared, and taken as ½: {len(contest.uncompared):,} ({'; '.join(examples)})."


def _list_mixtures(contest: Contest) -> list[_Mixture]:
    """Return the winner of `contest` and, if there are several criteria, the linear baseline."""
    if len(contest.criteria) == 1:
        return [_Mixture("Winner", contest.winner, 0)]
    return [
        _Mixture("Winner", contest.winner, -_BAR_OFFSET),
        _Mixture("Linear weighting", contest.linear, _BAR_OFFSET),
    ]


def _compute_constraint_rates(contest: Contest, mixture: Winner) -> np.ndarray:
    """Return the weighted win rates of `mixture` in `contest`, shape (n_opponents, n_constraints)."""
    return mixture.win_rates @ contest.target.normals.T


def _select_displayed_items(contest: Contest) -> np.ndarray:
    """Return the item indices of `contest` by decreasing weight. A long list omits those with no weight."""
    weights = contest.winner.weights
    linear_weights = contest.linear.weights
    upper_bounds = weights if contest.weight_intervals is None else contest.weight_intervals[:, 1]
    order = np.lexsort((-upper_bounds, -linear_weights.round(9), -weights.round(9)))
    return order[: max(MAX_DISPLAYED_ROWS, np.count_nonzero(weights + linear_weights))]


def _label_rows(axes: "Axes", labels: list[str]) -> None:
    """Give `axes` a row for each of `labels`, from the top, and a horizontal range from 0 to 1."""
    wrapped_labels = [textwrap.fill(escape_unprintable(label), 30, max_lines=2) for label in labels]
    axes.set_yticks(range(len(labels)), wrapped_labels)
    axes.set(xlim=(0, 1.02), ylim=(len(labels) - 0.5, -0.5))


def _get_title(contest: Contest) -> str:
    """Return the name of the solution concept of `contest`."""
    return "Blackwell winner" if len(contest.criteria) > 1 else "Von Neumann winner"


def _format_constraints(contest: Contest) -> list[str]:
    """Return each half-space of the target in `contest` as a weighted sum of criteria."""
    return [
        " + ".join(
            criterion if weight == 1 else f"{weight:.2g} × {criterion}"
            for criterion, weight in zip(contest.criteria, normal, strict=True)
            if weight
        )
        for normal in contest.target.normals
    ]


def _format_interval(interval: np.ndarray) -> str:
    """Return the two bounds in `interval` as "lower to upper"."""
    return " to ".join(_format_decimals(interval))


def _format_decimals(values: np.ndarray) -> list[str]:
    """Return each of `values` with three decimals."""
    return [f"{value:.3f}" for value in values]
