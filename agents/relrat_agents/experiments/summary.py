"""Terminal tables and plots of a comparison, and of one agent's estimates of its trainers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from relrat_agents.advice.agent import ActionAdviceAgent
from relrat_agents.experiments.comparison import Comparison, compute_standard_error
from relrat_gym._utils.storage import StrPath
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.reports.curves import draw_rationalities, draw_returns
from relrat_gym.reports.style import create_plot
from relrat_gym.reports.terminal import print_table

ARM_LABELS = {
    "estimated": "β estimated",
    "fixed": "β fixed at 1",
    "ideal": "true β (ideal)",
    "paper": "paper's SGD",
    "factored": "factored utilities",
    "drift": "β tracked",
    "vote": "majority vote",
    "shaping": "policy shaping",
    "tamer": "TAMER",
    "coach": "COACH",
}
# The estimates of β are shown for the first of these arms that a comparison has.
ESTIMATING_ARMS = ("drift", "estimated", "factored", "asking")
FINAL_EPISODE_COUNT = 100  # the episodes over which the final return is averaged
MIN_REGRET_IN_THOUSANDS = 2000  # if every arm's mean regret reaches this, regrets are printed in thousands
MAX_GAP_STANDARD_ERROR = 0.5  # a fraction of the gap that is less certain than this is not printed


class _RegretUnit(NamedTuple):
    """The unit in which a table prints regrets."""

    heading: str
    divisor: int


def normalize_rationalities(rationalities: tuple[float, ...]) -> np.ndarray:
    """Return the true `rationalities` on the scale of an agent's estimates, whose mean is 1."""
    values = np.array(rationalities)
    return values / compute_rationality_unit(values)


def format_regret_column(regrets: Sequence[np.ndarray]) -> tuple[str, list[str]]:
    """Return a column's heading, and "mean ± s.e." for each arm's array of trials in `regrets`."""
    unit = _select_regret_unit(regrets)
    return unit.heading, [_format_mean(arm_regrets / unit.divisor) for arm_regrets in regrets]


def print_comparison(comparison: Comparison) -> None:
    """Print each arm's results in `comparison`, the paired differences, and the estimates of β."""
    _print_arm_results(comparison)
    _print_paired_differences(comparison)
    if {"estimated", "fixed", "ideal"} <= set(comparison.arms):
        fraction, standard_error = comparison.compute_gap_closed()
        if standard_error < MAX_GAP_STANDARD_ERROR:
            print(
                f"\nEstimating β closes {fraction:.0%} ± {standard_error:.0%} of the gap from fixed to ideal."
            )
    if arm_name := _find_estimating_arm(comparison):
        _print_rationalities(comparison, arm_name)


def print_trainers(agent: ActionAdviceAgent, truth: Sequence[object] = ()) -> None:
    """Print the estimates and verdicts of `agent`, beside `truth`, if that describes each trainer."""
    columns: dict[str, Sequence[object]] = {"Trainer": agent.trainer_names}
    if truth:
        columns["Truth"] = truth
    columns["Agent's β"] = [f"{rationality:.2f}" for rationality in agent.rationalities]
    if agent.settings["rationality"] == "estimated" and agent.settings["method"] != "paper":
        columns["95% interval"] = [f"{low:.2f} to {high:.2f}" for low, high in agent.rationality_intervals()]
        diagnoses = agent.diagnose()
        columns["Verdict"] = [
            "; ".join(filter(None, [diagnosis.verdict, diagnosis.flags])) for diagnosis in diagnoses
        ]
        columns["Answers"] = [diagnosis.answers for diagnosis in diagnoses]
    rows = zip(*columns.values(), strict=True)
    print_table("Rationalities (only their ratios can be learned)", list(columns), rows)


def plot_comparison(comparison: Comparison, path: StrPath) -> None:
    """Plot the learning curves of `comparison`, and any estimates of β by episode, to the file `path`."""
    experiment = comparison.experiment
    estimating_arm = _find_estimating_arm(comparison)
    panel_count = 2 if estimating_arm else 1
    with create_plot(path, 1, panel_count, (5.5 * panel_count, 5), squeeze=False) as (panels,):
        curves = {_get_label(name): results.returns for name, results in comparison.arms.items()}
        draw_returns(panels[0], curves, comparison.optimal_return)
        panels[0].set_title("Learning from advice alone")
        if estimating_arm:
            if experiment.trainers:  # these have no single true β
                true_rationalities = np.full(experiment.n_trainers, np.nan)
            else:
                true_rationalities = normalize_rationalities(experiment.rationalities)
            draw_rationalities(panels[1], comparison.arms[estimating_arm].rationalities, true_rationalities)
            panels[1].set_title("Whom the agent trusts (mean β = 1)")
            if experiment.trainers:
                panels[1].set_ylabel("Estimated β")


def _get_label(arm_name: str) -> str:
    """Return the display label of the built-in arm `arm_name`, or else that name itself."""
    return ARM_LABELS.get(arm_name, arm_name)


def _find_estimating_arm(comparison: Comparison) -> str | None:
    """Return the first of `ESTIMATING_ARMS` that `comparison` has, or None."""
    return next((name for name in ESTIMATING_ARMS if name in comparison.arms), None)


def _format_mean(values: np.ndarray) -> str:
    """Return the mean of `values` to one decimal, with its standard error if there are several."""
    error_suffix = f" ± {compute_standard_error(values):.1f}" if len(values) > 1 else ""
    return f"{np.mean(values):.1f}{error_suffix}"


def _select_regret_unit(regrets: Sequence[np.ndarray]) -> _RegretUnit:
    """Return the unit in which to print `regrets`, which has an array of trials for each arm."""
    if min(map(np.mean, regrets)) >= MIN_REGRET_IN_THOUSANDS:
        return _RegretUnit("Regret (thousands)", 1000)
    return _RegretUnit("Regret", 1)


def _print_arm_results(comparison: Comparison) -> None:
    """Print the regret, the final return and the number of answers of each arm in `comparison`."""
    arms = comparison.arms
    trial_count, episode_count = next(iter(arms.values())).returns.shape
    regret_heading, regret_cells = format_regret_column([results.regrets for results in arms.values()])
    rows = []
    for (name, results), regret_cell in zip(arms.items(), regret_cells, strict=True):
        final_returns = results.returns[:, -FINAL_EPISODE_COUNT:].mean(axis=1)
        mean_answer_count = f"{results.answers.mean():,.0f}"
        rows.append([_get_label(name), regret_cell, _format_mean(final_returns), mean_answer_count])
    title = (
        f"{trial_count} trials of {episode_count} episodes, mean ± s.e. "
        f"(optimal: {comparison.optimal_return:.1f})"
    )
    return_heading = f"Return, last {min(FINAL_EPISODE_COUNT, episode_count)} episodes"
    print_table(title, ["Agent", regret_heading, return_heading, "Answers"], rows)


def _print_paired_differences(comparison: Comparison) -> None:
    """Print each arm's regret minus that of the first, if `comparison` has several arms and trials."""
    arms = comparison.arms
    reference_name, *other_names = arms
    reference_regrets = arms[reference_name].regrets
    if not other_names or len(reference_regrets) < 2:
        return
    unit = _select_regret_unit([results.regrets for results in arms.values()])
    rows = [
        [_get_label(name), _format_mean((arms[name].regrets - reference_regrets) / unit.divisor)]
        for name in other_names
    ]
    print_table(f"Less that of {_get_label(reference_name)}, paired by seed", ["Agent", unit.heading], rows)


def _print_rationalities(comparison: Comparison, arm_name: str) -> None:
    """Print quantiles over trials of the final estimates of β in `arm_name`, beside each trainer's truth."""
    experiment = comparison.experiment
    if experiment.trainers:
        truth_headings = ["Kind"]
        truth_cells = [[trainer] for trainer in experiment.trainers]
    else:
        truth_headings = ["True β", "True β / mean"]
        pairs = zip(experiment.rationalities, normalize_rationalities(experiment.rationalities), strict=True)
        truth_cells = [[f"{rationality:g}", f"{normalized:.2f}"] for rationality, normalized in pairs]
    final_estimates = comparison.arms[arm_name].rationalities[:, -1]
    low, median, high = np.quantile(final_estimates, [0.1, 0.5, 0.9], axis=0)
    rows = [
        [trainer, *cells, f"{median[trainer]:.2f}", f"{low[trainer]:.2f} to {high[trainer]:.2f}"]
        for trainer, cells in enumerate(truth_cells)
    ]
    arm_suffix = "" if arm_name == "estimated" else f" ({_get_label(arm_name)})"
    print_table(
        f"Rationalities that the agent found{arm_suffix}",
        ["Trainer", *truth_headings, "Found (median)", "80% of trials"],
        rows,
    )
