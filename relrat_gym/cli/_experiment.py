"""Build an `Experiment` from command-line options."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relrat_gym.cli._options import DEFAULT_BETA, DEFAULT_LIKELIHOOD
from relrat_gym.cli._parsing import parse_assignments, parse_floats, parse_literal, resolve_import_path

if TYPE_CHECKING:
    import gymnasium as gym

    from relrat_agents.experiments.experiment import Experiment


def make_experiment(
    env: str,
    layout: Path | None,
    *,
    env_arguments: list[str] | None = None,
    wrappers: list[str] | None = None,
    beta: str = DEFAULT_BETA,
    likelihood: str = DEFAULT_LIKELIHOOD,
    trainers: str | None = None,
    oracle: str | None = None,
    vec_normalize: str | None = None,
    utility: str | None = None,
    **settings: Any,
) -> "Experiment":
    """Parse the values of command-line options, and return the experiment that they define.

    Each named parameter is the unparsed value of the option of that name in `_options`. `settings` are passed
    to `Experiment` unchanged. The working directory is appended to `sys.path`.

    Raises:
        ValueError: If a value is malformed, or two options conflict.
    """
    from relrat_agents.experiments.experiment import Experiment
    from relrat_agents.experiments.parsing import parse_trainers

    # The command owns its process, and the user's functions may import sibling modules at any later time.
    sys.path.append(str(Path.cwd()))
    if trainers is not None and beta != DEFAULT_BETA:
        raise ValueError("pass --beta or --trainers, not both; a number among the trainers is a β")
    env_assignments = parse_assignments(env_arguments, "--env-arg")
    return Experiment(
        env=env,
        layout=_read_layout(layout) if layout else None,
        env_kwargs={name: parse_literal(value) for name, value in env_assignments.items()},
        wrappers=tuple(wrappers or ()),
        rationalities=parse_floats(beta, "--beta"),
        feedback_likelihood=parse_floats(likelihood, "--likelihood"),
        trainers=None if trainers is None else parse_trainers(trainers),
        oracle=_resolve_oracle(oracle, vec_normalize),
        utility=resolve_import_path(utility),
        **settings,
    )


def resolve_teaching_utility(utility: str | None, env: "gym.Env") -> Any:
    """Return the utility model that `utility`, the value of --utility, selects for human advice in `env`.

    Humans give few answers, so the default is a model that generalizes across states.
    """
    from relrat_gym.envs.utils.spaces import get_component_ranges

    if utility:
        return resolve_import_path(utility)
    return "factored" if get_component_ranges(env.observation_space) else "neural"


def _read_layout(path: Path) -> str:
    """Return the text of the maze file `path`. Raise `ValueError`, naming the file, if it is malformed."""
    from relrat_gym.envs.pacman.maze import parse_maze

    try:
        layout = path.read_text(encoding="utf-8-sig")
        parse_maze(layout)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    return layout


def _resolve_oracle(oracle: str | None, vec_normalize: str | None) -> Any:
    """Return the `oracle` argument of `Experiment` for the values of --oracle and --vec-normalize."""
    from relrat_gym.feedback.oracles.expert import is_expert

    resolved_oracle = resolve_import_path(oracle)
    if vec_normalize is None:
        return resolved_oracle
    if not is_expert(resolved_oracle):
        raise ValueError("--vec-normalize applies only where --oracle is an SB3 model")
    normalization = False if vec_normalize.lower() == "none" else vec_normalize
    return resolved_oracle, normalization
