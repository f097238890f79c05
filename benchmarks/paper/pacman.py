"""Figure 4 of the paper, the estimated β over time, and the same comparison for other crowds."""

import numpy as np

from benchmarks.tables import Table, format_regret
from benchmarks.trials import RESULTS_DIRECTORY
from relrat_agents import Experiment, compare
from relrat_agents.experiments.experiment import PAPER_ARMS
from relrat_agents.experiments.summary import plot_comparison
from tests.support.crowds import PACMAN_CROWDS


def format_row(label, comparison):
    """Return `label`, each arm's regret in `comparison`, and its `compute_gap_closed()`."""
    fraction, error = comparison.compute_gap_closed()
    gap_closed = "No gap" if np.isnan(fraction) else f"{fraction:.0%} ± {error:.0%}"
    return [label, *map(format_regret, comparison.arms.values()), gap_closed]


def run_benchmark(quick):
    """Yield the regret for each crowd, and the estimated ratio of two trainers' β."""
    trial_count = 2 if quick else 100

    def run_comparison(count, oracle="exact", **settings):
        return compare(
            Experiment(oracle=oracle, episodes=100 if quick else 1000, **settings), PAPER_ARMS, count
        )

    comparison = run_comparison(trial_count)
    plot_comparison(comparison, RESULTS_DIRECTORY / "pacman.png")
    long_comparison = run_comparison(4 * trial_count)
    rows = [
        format_row("The paper's", comparison),
        format_row(f"The same, {4 * trial_count} trials", long_comparison),
        format_row("The paper's, DQN oracle", run_comparison(trial_count, "dqn")),
    ]
    rows += [
        format_row(name, run_comparison(trial_count, **settings)) for name, settings in PACMAN_CROWDS.items()
    ]
    yield Table("regret", ["Crowd", "Estimated", "Fixed", "Ideal", "The paper's SGD", "Gap closed"], rows)

    first_rationalities, second_rationalities, _ = long_comparison.arms["estimated"].rationalities[:, -1].T
    yield Table(
        "ratio",
        ["Ratio of the first two β", "Median estimate"],
        [["0.1", f"{np.median(first_rationalities / second_rationalities):.3f}"]],
    )
