"""Parsers of option values. `option_name` is the option's flag, which error messages quote."""

import ast
import re
from typing import Any


def parse_assignments(entries: list[str] | None, option_name: str) -> dict[str, str]:
    """Return `entries`, the KEY=VALUE arguments of `option_name`, as a dictionary.

    Raises:
        ValueError: If an entry has no equals sign, or one key has two different values.
    """
    # The key of --outcome is a value from the user's table, such as A=B, so it can contain the separator.
    partition = str.rpartition if option_name == "--outcome" else str.partition
    values: dict[str, str] = {}
    for entry in entries or []:
        key, separator, value = map(str.strip, partition(entry, "="))
        if not separator:
            raise ValueError(f"{option_name} takes KEY=VALUE, not {entry!r}")
        if values.setdefault(key, value) != value:
            raise ValueError(f"{option_name} sets {key!r} twice: to {values[key]!r} and to {value!r}")
    return values


def parse_covariates(entries: list[str] | None) -> dict[str, Any] | None:
    """Return the two columns of each covariate in `entries`, the arguments of --covariate; or None if empty.

    A single column, as in a table of rankings, is used for both sides.
    """
    covariates = {}
    for name, value in parse_assignments(entries, "--covariate").items():
        columns = value.split(",")
        if len(columns) > 2:
            raise ValueError(f"--covariate {name} needs two columns, as in {name}=length_a,length_b")
        covariates[name] = (columns[0], columns[-1])
    return covariates or None


def parse_float(text: str, option_name: str) -> float:
    """Return `text`, a part of the argument of `option_name`, as a number."""
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{option_name} needs a number such as 0.6 where it has {text.strip()!r}") from None


def parse_floats(text: str, option_name: str) -> tuple[float, ...]:
    """Return the numbers in `text`, the argument of `option_name`. Commas or spaces separate them."""
    try:
        return tuple(float(part) for part in text.replace(",", " ").split())
    except ValueError:
        raise ValueError(f"{option_name} takes comma-separated numbers, not {text!r}") from None


def parse_literal(text: str) -> Any:
    """Return the value of `text` if it is a Python literal, and otherwise `text` itself."""
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError):
        return text


def resolve_import_path(text: str | None) -> Any:
    """Return the object that `text` names if it has the form module:name, and otherwise `text` itself."""
    from relrat_agents.experiments.parsing import import_object

    return import_object(text) if text and re.fullmatch(r"[\w.]+:[\w.]+", text) else text
