"""Plots of returns and of estimated rationalities against the episode number."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from relrat_gym.preferences.inference.significance import CRITICAL_Z
from relrat_gym.reports.style import COLOURS, GREY

MAX_SMOOTHING_WINDOW = 50  # episodes
TRAINER_COLOUR_OFFSET = 3  # skips the colours of the three default arms in the adjacent plot
LEGEND_WIDTH = 45  # characters
MAX_LEGEND_COLUMNS = 3


def draw_returns(axes: Axes, returns: Mapping[str, np.ndarray], optimal_return: float | None = None) -> None:
    """Plot mean returns as dots, and their moving average as a line with a 95% confidence band.

    Args:
        axes: The axes to draw on.
        returns: For each legend label, an array of shape (n_trials, n_episodes).
        optimal_return: If given, it is drawn as a dashed line.
    """
    for label, trial_returns in returns.items():
        trial_count, episode_count = trial_returns.shape
        episodes = np.arange(1, episode_count + 1)
        window = min(MAX_SMOOTHING_WINDOW, max(1, episode_count // 10))
        smoothed_returns = compute_moving_average(trial_returns, window)
        mean = smoothed_returns.mean(axis=0)
        half_width = CRITICAL_Z * smoothed_returns.std(axis=0) / np.sqrt(max(trial_count - 1, 1))
        (line,) = axes.plot(episodes, mean, label=label, linewidth=2, zorder=3)
        colour = line.get_color()
        axes.fill_between(
            episodes, mean - half_width, mean + half_width, color=colour, alpha=0.3, linewidth=0
        )
        axes.scatter(episodes, trial_returns.mean(axis=0), s=3, color=colour, alpha=0.2, linewidths=0)
    if optimal_return is not None:
        axes.axhline(optimal_return, color=GREY, linestyle="--", linewidth=1, label="optimal")
    axes.set(xlabel="Episode", ylabel="Return")
    _add_legend_below(axes, "Dots: mean of the trials. Lines: its moving average, with a 95% interval.")


def draw_rationalities(axes: Axes, estimates: np.ndarray, true_rationalities: np.ndarray) -> None:
    """Plot each trainer's median estimate of β, with a band from the 10th to the 90th percentile of trials.

    Args:
        axes: The axes to draw on.
        estimates: Shape (n_trials, n_episodes, n_trainers).
        true_rationalities: Shape (n_trainers,). They are drawn as dashed lines.
    """
    _, episode_count, _ = estimates.shape
    episodes = np.arange(1, episode_count + 1)
    for line_index, trainer in enumerate(_select_plotted_trainers(true_rationalities)):
        lower, median, upper = np.quantile(estimates[:, :, trainer], [0.1, 0.5, 0.9], axis=0)
        colour = f"C{(line_index + TRAINER_COLOUR_OFFSET) % len(COLOURS)}"
        axes.plot(episodes, median, color=colour, label=f"trainer {trainer}", linewidth=2)
        axes.fill_between(episodes, lower, upper, color=colour, alpha=0.2, linewidth=0)
        axes.axhline(true_rationalities[trainer], color=colour, linestyle="--", linewidth=1)
    axes.set(xlabel="Episode", ylabel="Estimated β (dashed: true)")
    _add_legend_below(axes, "Lines: the median. Bands: the middle 80% of trials.")


def compute_moving_average(values: np.ndarray, window: int) -> np.ndarray:
    """Return the centred means of `window` entries along the last axis of `values`, truncated at its ends."""
    length = values.shape[-1]
    prefix_sums = np.pad(values.cumsum(axis=-1), [(0, 0)] * (values.ndim - 1) + [(1, 0)])
    unclipped_starts = np.arange(length) - window // 2
    starts = np.maximum(unclipped_starts, 0)
    stops = np.minimum(unclipped_starts + window, length)
    return (prefix_sums[..., stops] - prefix_sums[..., starts]) / (stops - starts)


def _select_plotted_trainers(rationalities: np.ndarray) -> np.ndarray:
    """Return the sorted indices of up to one trainer per colour, evenly spaced in rank of `rationalities`."""
    trainer_count = len(rationalities)
    ranks = np.linspace(0, trainer_count - 1, min(trainer_count, len(COLOURS))).round().astype(int)
    return np.sort(np.argsort(rationalities)[ranks])


def _add_legend_below(axes: Axes, title: str) -> None:
    """Add a legend headed `title` below `axes`, with as many columns as its labels allow."""
    _, labels = axes.get_legend_handles_labels()
    column_count = min(MAX_LEGEND_COLUMNS, max(LEGEND_WIDTH // max(map(len, labels)), 1))
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, -0.14),
        ncols=column_count,
        title=title,
        title_fontsize="small",
    )
