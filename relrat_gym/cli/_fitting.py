"""Obtain a `Fit` from the inputs of `relrat fit` and `relrat next`."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relrat_gym.cli._options import SchemaOptions

if TYPE_CHECKING:
    from relrat_gym.ranking.result import Fit


def fit_or_load(
    files: list[Path] | None, example: str | None, schema_options: SchemaOptions, **settings: Any
) -> "Fit":
    """Return the fit that is saved in `files`, or else a new fit of `files` or of `example`.

    Args:
        files: Tables of comparisons, or one saved fit.
        example: The name of a built-in data set, instead of `files`.
        schema_options: Overrides of the tables' detected schema.
        settings: Keyword arguments of `fit`.

    Raises:
        ValueError: Unless exactly one of `files` and `example` is given, or if `files` is a saved fit and a
            setting differs from its default.
    """
    from relrat_gym import Fit, fit
    from relrat_gym.ranking import examples

    if bool(files) == bool(example):
        raise ValueError("give either a file of comparisons, or --example crowd or --example universities")
    settings["meanings"] = schema_options.parse_meanings() or None
    if files and len(files) == 1 and _is_saved_file(files[0]):
        parameters = inspect.signature(fit).parameters
        for name, value in settings.items():
            if value != parameters[name].default:
                raise ValueError(f"{files[0]} is already fitted, so {name.replace('_', ' ')} cannot be set")
        return Fit.load(files[0])
    source = files or (examples.simulated_crowd().votes if example == "crowd" else examples.universities())
    return fit(source, columns=schema_options.parse_columns(), **settings)


def _is_saved_file(path: Path) -> bool:
    """Return whether `path` has the suffix or the content of a file that relrat saved."""
    from relrat_gym._utils.storage import read_file_type

    return path.suffix == ".npz" or (path.is_file() and bool(read_file_type(path)))
