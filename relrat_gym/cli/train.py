"""`relrat train`: train one agent on simulated or recorded advice."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment, resolve_teaching_utility
from relrat_gym.cli._outputs import NPZ_SUFFIXES, Output, check_outputs

if TYPE_CHECKING:
    from relrat_agents.experiments.experiment import Experiment

MAX_AVERAGED_EPISODES = 100


def run_command(
    *,
    env_options: options.EnvironmentOptions,
    trainer_options: options.TrainerOptions,
    oracle_options: options.OracleOptions,
    suggestions: options.Suggestions = True,
    arm: Annotated[str, Option(help="estimated, fixed, ideal, paper, factored or drift.")] = "estimated",
    utility: Annotated[
        str | None,
        Option(help="As for `relrat compare`; by default table, or with --log as for `relrat teach`."),
    ] = None,
    budget: Annotated[
        int | None, Option(min=1, help="Trainers answer only when queried, at most this many times.")
    ] = None,
    log_paths: Annotated[
        list[Path] | None,
        Option(
            "--log",
            exists=True,
            dir_okay=False,
            help="Learn from this log of `teach`, or study of `serve`. Repeatable.",
        ),
    ] = None,
    episodes: options.Episodes = 1000,
    seed: options.Seed = 0,
    output_path: Annotated[Path, Option("--out", dir_okay=False, help="Where to save the agent.")] = Path(
        "results/agent.npz"
    ),
) -> None:
    """Train one agent on simulated or recorded advice, and save it."""
    _check_arm(arm, is_offline=bool(log_paths))
    check_outputs(
        [*(log_paths or []), env_options.layout, oracle_options.oracle],
        Output(output_path, NPZ_SUFFIXES, "agent"),
    )
    if budget:
        trainer_options = replace(trainer_options, likelihood="0")  # no unsolicited advice
    experiment = make_experiment(
        **asdict(env_options),
        **asdict(trainer_options),
        **asdict(oracle_options),
        suggestions=suggestions,
        utility=utility,
    )
    if log_paths:
        _train_on_logs(experiment, arm, seed, output_path, log_paths=log_paths, utility=utility)
    else:
        _train_in_simulation(experiment, arm, seed, output_path, episodes=episodes, budget=budget)
    print(f"Saved {output_path}")


def _check_arm(arm: str, is_offline: bool) -> None:
    """Raise `ValueError` unless `arm` can be trained. If `is_offline`, "ideal" lacks the true β it needs."""
    from relrat_agents.experiments.experiment import ADVICE_ARMS

    excluded_arms = ("asking", "ideal") if is_offline else ("asking",)
    valid_arms = [name for name in ADVICE_ARMS if name not in excluded_arms]
    if arm not in valid_arms:
        raise ValueError(f"--arm must be one of {', '.join(valid_arms)}, not {arm!r}")


def _train_on_logs(
    experiment: "Experiment",
    arm: str,
    seed: int,
    output_path: Path,
    *,
    log_paths: list[Path],
    utility: str | None,
) -> None:
    """Train the agent `arm` on the advice in `log_paths`, save it to `output_path`, and print a summary."""
    from relrat_agents.experiments.experiment import ADVICE_ARMS
    from relrat_agents.experiments.summary import print_trainers
    from relrat_agents.offline import train_offline

    base_env = experiment.make_base_env()
    settings = {"utility": resolve_teaching_utility(utility, base_env), "seed": seed} | ADVICE_ARMS[arm]
    agent = train_offline(log_paths, base_env, **settings)
    agent.save(output_path)
    print_trainers(agent)


def _train_in_simulation(
    experiment: "Experiment", arm: str, seed: int, output_path: Path, *, episodes: int, budget: int | None
) -> None:
    """Train the agent `arm` for `episodes` in `experiment`, save it to `output_path`, and print a summary."""
    import numpy as np

    from relrat_agents.experiments.accuracy import check_trainer_accuracy
    from relrat_agents.experiments.summary import print_trainers
    from relrat_gym.reports.terminal import show_progress

    check_trainer_accuracy(experiment)
    agent = experiment.make_agent(experiment.make_env(), arm, seed)
    with show_progress("Episodes", episodes) as advance_progress:
        agent.learn(episodes, lambda _: advance_progress(), budget)
    agent.save(output_path)
    print_trainers(agent, experiment.trainers or [f"β = {beta:g}" for beta in experiment.rationalities])
    averaged_count = min(MAX_AVERAGED_EPISODES, episodes)
    mean_return = np.mean(agent.returns[-averaged_count:])
    print(f"\nMean return over the last {averaged_count} episodes: {mean_return:.1f}")
