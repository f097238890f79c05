"""`relrat teach`: give an agent advice from the keyboard, in a window."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment, resolve_teaching_utility
from relrat_gym.cli._outputs import NPZ_SUFFIXES, Output, check_outputs


def run_command(
    *,
    people: Annotated[
        list[str] | None, Argument(help="Names of the human trainers; Tab switches between them.")
    ] = None,
    env: options.Env = options.DEFAULT_ENV,
    layout: options.Layout = None,
    trainers: Annotated[
        str | None, Option("--trainers", "--beta", help="Additional simulated trainers, such as 1,10.")
    ] = None,
    likelihood: options.Likelihood = options.DEFAULT_LIKELIHOOD,
    oracle_options: options.OracleOptions,
    utility: options.TeachingUtility = None,
    drift: Annotated[bool, Option(help="Track rationalities that change over time.")] = False,
    speed: Annotated[float, Option(min=0.1, max=40, help="Steps per second, when not paused.")] = 1,
    seed: options.Seed = 0,
    log_path: Annotated[
        Path, Option("--log", dir_okay=False, help="The advice log. If it exists, teaching resumes from it.")
    ] = Path("results/advice.jsonl"),
    output_path: Annotated[
        Path | None,
        Option("--out", dir_okay=False, help="Where to save the agent. By default beside the log."),
    ] = None,
) -> None:
    """Advise an agent with the keyboard."""
    from relrat_agents.experiments.summary import print_trainers
    from relrat_agents.teaching.session import TeachingSession
    from relrat_agents.teaching.window import TeachingWindow
    from relrat_gym.envs.utils.display import has_display

    if not has_display():
        raise OSError("there is no display to open a window on; run this on a desktop, or over `ssh -X`")
    output_path = output_path or log_path.with_suffix(".npz")
    check_outputs(
        [layout, oracle_options.oracle],
        Output(log_path, [log_path.suffix.lower()]),
        Output(output_path, NPZ_SUFFIXES, "agent"),
    )
    experiment = make_experiment(
        env, layout, likelihood=likelihood, trainers=trainers, **asdict(oracle_options)
    )
    make_env = experiment.make_env if trainers else experiment.make_base_env
    teaching_env = make_env(render_mode="rgb_array")
    session = TeachingSession(
        teaching_env,
        log_path,
        _split_names(people or ["you"]),
        _name_simulated_trainers(experiment.trainers or ()),
        seed,
        utility=resolve_teaching_utility(utility, teaching_env),
        drift=drift,
    )
    if session.log.answers:
        print(f"Resuming from {len(session.log.answers):,} answers in {log_path}", flush=True)
    with suppress(KeyboardInterrupt):
        TeachingWindow(session, speed).run()
    if session.log.answers:
        session.agent.save(output_path)
        print_trainers(session.agent)
        print(f"\nSaved {output_path}; the answers are in {log_path}")


def _split_names(arguments: list[str]) -> list[str]:
    """Return the non-blank names in `arguments`, each of which may be a comma-separated list."""
    return [name.strip() for argument in arguments for name in argument.split(",") if name.strip()]


def _name_simulated_trainers(trainers: Sequence[Any]) -> list[str]:
    """Return the rater name in the advice log of each of `trainers`, which are callables or values of β."""
    descriptions = [
        getattr(trainer, "__name__", trainer) if callable(trainer) else f"β = {trainer:g}"
        for trainer in trainers
    ]
    return [f"sim {index}: {description}" for index, description in enumerate(descriptions)]
