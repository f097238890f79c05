"""Plots of a fit's ranking and calibration."""

import numpy as np
import polars as pl

from relrat_gym._utils.storage import StrPath
from relrat_gym.preferences.inference.significance import CRITICAL_Z
from relrat_gym.reports.style import COLOURS, GREY, create_plot
from relrat_gym.reports.terminal import escape_unprintable
from relrat_gym.tables.labels import abbreviate_label

MAX_PLOTTED_GROUPS = 6
MAX_TICK_LABEL_LENGTH = 40
ESTIMATE_COLOR = COLOURS[3]


def plot_ranking(items: pl.DataFrame, path: StrPath, top: int, unit: str) -> None:
    """Save a forest plot of the utilities, with a panel for each of the largest groups.

    Args:
        items: The table `Fit.items`.
        path: The image file.
        top: The maximum number of items in a panel.
        unit: The name of the utilities' unit, for the axis label.
    """
    groups = [group.head(top) for group in items.partition_by("group")[:MAX_PLOTTED_GROUPS]]
    group_count = items["group"][-1]
    height_ratios = [len(group) + 1 for group in groups]
    height_inches = 0.4 + 0.5 * len(groups) + 0.24 * sum(height_ratios)
    with create_plot(
        path, len(groups), size=(7, height_inches), squeeze=False, height_ratios=height_ratios
    ) as panels:
        for (axes,), group in zip(panels, groups, strict=True):
            positions = np.arange(len(group))
            labels = [
                abbreviate_label(escape_unprintable(item), MAX_TICK_LABEL_LENGTH) for item in group["item"]
            ]
            axes.hlines(positions, group["low"], group["high"], color=ESTIMATE_COLOR)
            axes.plot(group["utility"], positions, "o", color=ESTIMATE_COLOR)
            axes.set_yticks(positions, labels)
            axes.set_ylim(len(group) - 0.4, -0.6)
            if len(groups) > 1:
                axes.set_title(f"Group {group['group'][0]} of {group_count}", loc="left")
        axes.set_xlabel(f"{unit}, with 95% interval")


def plot_calibration(bins: list[dict[str, float]], path: StrPath) -> None:
    """Save the reliability diagram of `bins`, which is `Validation.calibration`, to the image file `path`."""
    predicted = np.array([row["predicted"] for row in bins])
    observed = np.array([row["observed"] for row in bins])
    answer_counts = np.array([row["answers"] for row in bins])
    half_widths = CRITICAL_Z * np.sqrt(predicted * (1 - predicted) / answer_counts)
    with create_plot(path, size=(4.8, 4), has_user_text=False) as axes:
        axes.plot([0.5, 1], [0.5, 1], color=GREY, linestyle="--", linewidth=1)
        axes.errorbar(predicted, observed, half_widths, fmt="o", color=ESTIMATE_COLOR, capsize=3)
        axes.set(xlabel="Predicted chance that the favourite wins", ylabel="How often it won")
