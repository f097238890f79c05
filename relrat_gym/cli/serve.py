"""`relrat serve`: run a study that participants answer in their browsers."""

import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from relrat_gym.cli import _options as options
from relrat_gym.cli._experiment import make_experiment, resolve_teaching_utility

if TYPE_CHECKING:
    from relrat_gym.collect.tasks.base import Task

TextFile = Annotated[
    Path | None, Option(exists=True, dir_okay=False, help="A plain text file for the first page.")
]


def run_command(
    *,
    source: Annotated[
        Path | None,
        Argument(
            exists=True, show_default=False, help="A table of texts, a directory of media, or exported clips."
        ),
    ] = None,
    env: Annotated[
        str | None, Option(help="Instead of a source: an environment in which everyone advises one agent.")
    ] = None,
    layout: options.Layout = None,
    utility: options.TeachingUtility = None,
    question_kind: Annotated[
        Literal["pair", "ranking", "best", "best-worst"],
        Option("--ask", help="The kind of question about the items."),
    ] = "pair",
    option_count: Annotated[int, Option("--size", help="Number of items in a ranking or a set.")] = 4,
    question_count: Annotated[
        int | None, Option("--questions", min=1, help="Answers per participant. By default 50.")
    ] = None,
    title: Annotated[str | None, Option(help="The page's heading.")] = None,
    wording: Annotated[str | None, Option(help='The question, such as "Which is funnier?"')] = None,
    instructions: TextFile = None,
    consent: TextFile = None,
    completion_url: Annotated[
        str | None, Option(help="The link shown after the last answer, such as Prolific's.")
    ] = None,
    database_path: Annotated[
        Path, Option("--db", dir_okay=False, help="The study's file. If it exists, the study is resumed.")
    ] = Path("results/study.db"),
    host: Annotated[str, Option(help="0.0.0.0 lets other machines connect.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 selects any free port.")] = 8000,
) -> None:
    """Collect answers from participants through a link, and refit as they arrive."""
    from relrat_gym.collect import Study
    from relrat_gym.tables.readers.text import read_text

    if source is not None and env is None:
        task = _create_source_task(source, question_kind, option_count)
    elif env is not None and source is None:
        task = _create_advice_task(env, layout, utility)
    else:
        raise ValueError("give either a file or directory of items to compare, or --env")
    # SIGTERM then raises KeyboardInterrupt, which closes the study as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        Study(
            database_path,
            host=host,
            port=port,
            title=title,
            wording=wording,
            questions=question_count,
            completion_url=completion_url,
            task=task,
            instructions=read_text(instructions) if instructions else None,
            consent=read_text(consent) if consent else None,
        ) as study,
    ):
        print(f"Send people to  {study.url}\nYour own page   {study.organiser_url}")
        print(
            f"Answers go to {database_path}. Ctrl-C stops the server, and the same command resumes.",
            flush=True,
        )
        while True:
            time.sleep(3600)


def _create_source_task(source: Path, question_kind: str, option_count: int) -> "Task":
    """Return a `ClipTask` if `source` is an export, and otherwise an `ItemTask` with the other arguments."""
    from relrat_gym.collect.export import QUERIES_FILE
    from relrat_gym.collect.tasks.clips import ClipTask
    from relrat_gym.collect.tasks.items import ItemTask

    if (source / QUERIES_FILE).exists():
        return ClipTask(source)
    return ItemTask(source, question_kind, option_count)


def _create_advice_task(env: str, layout: Path | None, utility: str | None) -> "Task":
    """Return an `AdviceTask` with a new agent, for the values of --env, --layout and --utility."""
    from relrat_agents.teaching.shared_agent import SharedAgent
    from relrat_gym.collect.tasks.advice import AdviceTask
    from relrat_gym.envs.utils.spaces import to_components
    from relrat_gym.feedback.advice_log import AdviceRecord

    experiment = make_experiment(env, layout)
    base_env = experiment.make_base_env()
    agent = SharedAgent(base_env, utility=resolve_teaching_utility(utility, base_env))
    # A warm-up fit loads or compiles the numba kernels, which would otherwise delay the first answer.
    observation, _ = base_env.reset(seed=0)
    agent.train_replacement([AdviceRecord("", to_components(observation), action=0, advice=0, episode=0)])
    return AdviceTask(partial(experiment.make_base_env, render_mode="rgb_array"), agent)
