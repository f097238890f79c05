"""`relrat compare`: run several agents with the same simulated trainers, and plot their learning curves."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment
from relrat_gym.cli._outputs import PLOT_SUFFIXES, Output, check_outputs


def run_command(
    *,
    env_options: options.EnvironmentOptions,
    trainer_options: options.TrainerOptions,
    oracle_options: options.OracleOptions,
    suggestions: options.Suggestions = True,
    arms: Annotated[
        str | None,
        Option(
            help="Any of estimated, fixed, ideal, paper, factored, drift, asking, vote, shaping, tamer, "
            "coach and your own module:Class(rate=0.1). "
            "By default the first three; with --trainers, estimated, fixed and drift."
        ),
    ] = None,
    utility: Annotated[
        str | None, Option(help=f"{options.UTILITY_MODELS_HELP} By default table, where it applies.")
    ] = None,
    budget: Annotated[
        int | None, Option(min=1, help="Maximum number of queries by the arm 'asking'.")
    ] = None,
    trial_count: Annotated[int, Option("--trials", min=1, help="Independent runs of each arm.")] = 100,
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    job_count: options.JobCount = -1,
    plot_format: Annotated[
        Literal["png", "pdf", "svg"], Option("--format", help="The plot's file format.")
    ] = "png",
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, help="Directory for the plot and the results.")
    ] = Path("results"),
) -> None:
    """Compare agents that estimate, ignore and know each trainer's rationality."""
    from relrat_agents.experiments import comparison, summary
    from relrat_gym.reports.terminal import show_progress

    plot_path = output_directory / f"compare.{plot_format}"
    results_path = output_directory / "compare.json"
    check_outputs(
        [env_options.layout, oracle_options.oracle],
        Output(plot_path, PLOT_SUFFIXES),
        Output(results_path, [".json"]),
    )
    experiment = make_experiment(
        **asdict(env_options),
        **asdict(trainer_options),
        **asdict(oracle_options),
        suggestions=suggestions,
        utility=utility,
        budget=budget,
        episodes=episodes,
        seed=seed,
    )
    arm_names = _select_arms(arms, bool(trainer_options.trainers), budget)
    with show_progress("Trials", trial_count * len(arm_names)) as advance_progress:
        results = comparison.compare(experiment, arm_names, trial_count, job_count, advance_progress)
    results.save(results_path)
    summary.plot_comparison(results, plot_path)
    summary.print_comparison(results)
    print(f"\nSaved {plot_path} and {results_path}")


def _select_arms(arms: str | None, has_custom_trainers: bool, budget: int | None) -> list[str]:
    """Return the names in `arms`, the value of --arms; or defaults for `has_custom_trainers` and `budget`."""
    from relrat_agents.experiments.parsing import split_list

    if not arms:
        default_names = ["estimated", "fixed", "drift" if has_custom_trainers else "ideal"]
        return [*default_names, "asking"] if budget else default_names
    arm_names = split_list(arms)
    if budget and "asking" not in arm_names:
        raise ValueError("--budget is for the arm 'asking'; add it to --arms")
    return arm_names
