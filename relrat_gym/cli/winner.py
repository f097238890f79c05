"""`relrat winner`: find the best mixture of items under cyclic preferences and several criteria."""

import json
import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._outputs import PLOT_SUFFIXES, Output, check_outputs, report_saved_files
from relrat_gym.cli._parsing import parse_assignments, parse_float


def run_command(
    *,
    file: Annotated[Path, Argument(help="Comparisons, with or without a criterion column.")],
    thresholds: Annotated[
        list[str] | None,
        Option(
            "--threshold",
            metavar="[CRITERION=]RATE",
            help="The minimum acceptable win rate, by default 0.5. Repeatable.",
        ),
    ] = None,
    half_spaces: Annotated[
        list[str] | None,
        Option("--half-space", help="A linear constraint, such as '2*safety + speed >= 1.5'. Repeatable."),
    ] = None,
    linear_weights: Annotated[
        str | None,
        Option(
            "--linear",
            help="The weights of the linear baseline, such as '2*safety + speed'. By default equal.",
        ),
    ] = None,
    rationality: Annotated[
        Literal["estimated", "fixed"], Option(help="Weight raters by their estimated β, or equally.")
    ] = "estimated",
    schema_options: options.SchemaOptions,
    resample_count: Annotated[
        int | None,
        Option(
            "--resamples", min=0, help="Bootstrap resamples. By default 200, or none for a large problem."
        ),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
    plot_path: Annotated[
        Path | None, Option("--plot", help="Plot the winner, as .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Find the best mixture of items, under cycles and several criteria."""
    from relrat_gym.ranking.contest import DEFAULT_RESAMPLE_COUNT, find_winner
    from relrat_gym.ranking.report.contest import plot_contest, print_contest
    from relrat_gym.reports.terminal import show_progress

    check_outputs([file], Output(plot_path, PLOT_SUFFIXES))
    with show_progress("Resamples", resample_count or DEFAULT_RESAMPLE_COUNT) as advance_progress:
        contest = find_winner(
            file,
            _parse_thresholds(thresholds or []),
            [_parse_half_space(text) for text in half_spaces or []],
            linear=None if linear_weights is None else _parse_weighted_sum(linear_weights, "--linear"),
            rationality=rationality,
            columns=schema_options.parse_columns(),
            meanings=schema_options.parse_meanings(),
            resamples=resample_count,
            seed=seed,
            advance=advance_progress,
        )
    if plot_path:
        plot_contest(contest, plot_path)
        report_saved_files(plot_path)
    if as_json:
        print(json.dumps(contest.to_dict(), indent=1))
    else:
        print_contest(contest)


def _parse_thresholds(entries: list[str]) -> float | dict[str, float]:
    """Return one win rate for all criteria, or one per criterion, from `entries`, the --threshold values."""
    if any("=" not in entry for entry in entries):
        if len(entries) > 1:
            raise ValueError("--threshold takes one rate for all criteria, or CRITERION=RATE each time")
        return parse_float(entries[0], "--threshold")
    rate_by_criterion = parse_assignments([entry.replace(">=", "=") for entry in entries], "--threshold")
    return {criterion: parse_float(rate, "--threshold") for criterion, rate in rate_by_criterion.items()}


def _parse_half_space(text: str) -> tuple[dict[str, float], float]:
    """Return the criteria's weights and the lower bound in `text`, such as "2*safety + speed >= 1.5"."""
    operands = re.split(">=|≥", text)
    if len(operands) != 2:
        raise ValueError(
            f"--half-space takes a sum, >= and a number, as in '2*safety + speed >= 1.5'; not {text!r}"
        )
    weighted_sum, lower_bound = operands
    return _parse_weighted_sum(weighted_sum, "--half-space"), parse_float(lower_bound, "--half-space")


def _parse_weighted_sum(text: str, option_name: str) -> dict[str, float]:
    """Return each criterion's weight in `text`, a sum such as "2*safety + speed" given to `option_name`."""
    weights: dict[str, float] = {}
    for term in text.split("+"):
        coefficient, operator, criterion = term.replace("×", "*").rpartition("*")
        criterion = criterion.strip()
        weight = parse_float(coefficient, option_name) if operator else 1
        weights[criterion] = weights.get(criterion, 0) + weight
    return weights
