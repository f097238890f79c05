"""`relrat sweep`: run `relrat compare` over a grid of settings, with a cache of finished trials."""

from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment
from relrat_gym.cli._outputs import Output, check_outputs

if TYPE_CHECKING:
    import numpy as np


class _GridPoint(NamedTuple):
    """One combination of the values of --env, --beta and --likelihood."""

    env: str
    beta: str
    likelihood: str


class _ArmRegrets(NamedTuple):
    """The `regrets`, shape (n_trials,), of the arm `arm_name` at `point`."""

    point: _GridPoint
    arm_name: str
    regrets: "np.ndarray"


def run_command(
    *,
    envs: Annotated[list[str] | None, Option("--env", help="A Gymnasium id. Repeatable.")] = None,
    betas: Annotated[list[str] | None, Option("--beta", help="A crowd's rationalities. Repeatable.")] = None,
    env_arguments: options.EnvArguments = None,
    wrappers: options.Wrappers = None,
    likelihoods: Annotated[
        list[str] | None,
        Option("--likelihood", "-L", help="Probability of advice on each step. Repeatable."),
    ] = None,
    oracle_options: options.OracleOptions,
    arms: Annotated[str, Option(help="As in `relrat compare`.")] = "estimated,fixed,ideal",
    trial_count: Annotated[int, Option("--trials", min=1, help="Seeds for each combination.")] = 100,
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    job_count: options.JobCount = -1,
    cluster: Annotated[str | None, Option(help="The address of a Dask scheduler to run on.")] = None,
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, help="Directory for the results.")
    ] = Path("results/sweep"),
) -> None:
    """Run every environment × crowd × likelihood × arm × seed. Run it again to resume."""
    from relrat_agents.experiments import comparison
    from relrat_agents.experiments.parsing import split_list
    from relrat_gym.reports.terminal import show_progress

    combinations = product(
        envs or [options.DEFAULT_ENV],
        betas or [options.DEFAULT_BETA],
        likelihoods or [options.DEFAULT_LIKELIHOOD],
    )
    grid = [_GridPoint(*combination) for combination in combinations]
    experiments = [
        make_experiment(
            **point._asdict(),
            **asdict(oracle_options),
            layout=None,
            env_arguments=env_arguments,
            wrappers=wrappers,
            episodes=episodes,
            seed=seed,
        )
        for point in grid
    ]
    arm_names = split_list(arms)
    csv_path = output_directory / "regrets.csv"
    check_outputs([oracle_options.oracle], Output(csv_path, [".csv"]))

    cache_directory = output_directory / "trials"
    with show_progress("Trials", len(grid) * len(arm_names) * trial_count) as advance_progress:
        results = comparison.sweep(
            experiments, arm_names, trial_count, job_count, advance_progress, cache_directory, cluster
        )
    arm_regrets = [
        _ArmRegrets(point, arm_name, arm.regrets)
        for point, result in zip(grid, results, strict=True)
        for arm_name, arm in result.arms.items()
    ]
    _write_regrets(arm_regrets, csv_path)
    _print_regrets(arm_regrets, f"{trial_count} trials of {episodes} episodes")
    print(f"\nSaved {csv_path}")


def _write_regrets(arm_regrets: list[_ArmRegrets], path: Path) -> None:
    """Write a CSV file to `path` with one row for each trial in `arm_regrets`."""
    import polars as pl

    from relrat_gym.tables.writers import write_csv

    rows = [
        (point.env, point.beta, arm_name, trial, regret, point.likelihood)
        for point, arm_name, regrets in arm_regrets
        for trial, regret in enumerate(regrets.tolist())
    ]
    write_csv(pl.DataFrame(rows, ["env", "beta", "arm", "trial", "regret", "likelihood"], orient="row"), path)


def _print_regrets(arm_regrets: list[_ArmRegrets], title: str) -> None:
    """Print a table headed `title`, with the mean regret of each entry of `arm_regrets`."""
    from relrat_agents.experiments.summary import format_regret_column
    from relrat_gym.reports.terminal import print_table

    heading, cells = format_regret_column([entry.regrets for entry in arm_regrets])
    rows = [[*entry.point, entry.arm_name, cell] for entry, cell in zip(arm_regrets, cells, strict=True)]
    print_table(title, ["Env", "β", "L", "Arm", heading], rows)
