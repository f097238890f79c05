"""Validate a command's output paths before it does any work, and report what it wrote."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

PLOT_SUFFIXES = (".png", ".svg", ".pdf")
NPZ_SUFFIXES = (".npz",)


class Output(NamedTuple):
    """A file that a command may write.

    Attributes:
        path: None if the user did not request this output.
        suffixes: The allowed suffixes of `path`, in lower case.
        file_type: For an .npz file, its type, such as "fit". Only a file of that type can be overwritten.
    """

    path: Path | None
    suffixes: Sequence[str]
    file_type: str | None = None


def check_outputs(inputs: Iterable[Path | str | None], *outputs: Output) -> None:
    """Raise `ValueError` unless each of `outputs` is writable, and distinct from `inputs` and the others."""
    role_by_path = {Path(path).expanduser().resolve(): "an input" for path in inputs if path}
    for path, suffixes, file_type in outputs:
        if path is None:
            continue
        _check_no_collision(path, role_by_path)
        if path.suffix.lower() not in suffixes:
            raise ValueError(f"{path} must end in {' or '.join(suffixes)}")
        _check_writable(path)
        if file_type and path.exists():
            _check_file_type(path, file_type)
        role_by_path[path.resolve()] = "another output"


def report_saved_files(*paths: Path | None) -> None:
    """Print a line to stderr for each of `paths` that is not None."""
    for path in filter(None, paths):
        print(f"Saved {path}", file=sys.stderr)


def _check_no_collision(path: Path, role_by_path: dict[Path, str]) -> None:
    """Raise `ValueError` if `path` is the same file as, or is inside, a resolved path in `role_by_path`."""
    resolved_path = path.resolve()
    for other_path, role in role_by_path.items():
        is_same_file = resolved_path.exists() and other_path.exists() and resolved_path.samefile(other_path)
        if is_same_file or resolved_path.is_relative_to(other_path):
            relation = "is" if resolved_path == other_path else "is part of"
            raise ValueError(f"{path} {relation} {role}; choose another name")


def _check_writable(path: Path) -> None:
    """Raise `ValueError` if `path` is a directory, or its nearest existing ancestor is not a writable one."""
    resolved_path = path.resolve()
    if resolved_path.is_dir():
        raise ValueError(f"cannot write {path}: it is a directory")
    ancestor = next(parent for parent in resolved_path.parents if parent.exists())
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise ValueError(f"cannot write {path}: {ancestor} is not a writable directory")


def _check_file_type(path: Path, expected_type: str) -> None:
    """Raise `ValueError` unless the existing file `path` is a saved file of `expected_type`."""
    from relrat_gym._utils.storage import read_file_type

    actual_type = read_file_type(path)
    if actual_type != expected_type:
        content = f"a saved {actual_type}" if actual_type else "other data"
        raise ValueError(f"{path} holds {content}; choose another name")
