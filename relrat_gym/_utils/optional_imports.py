"""Importing optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module_name: str, extra_name: str) -> Any:
    """Import and return the optional dependency `module_name`.

    Raises:
        ImportError: If it is not installed. The message has the command that installs the extra `extra_name`.
    """
    try:
        return import_module(module_name)
    except ModuleNotFoundError as error:
        hint = f'in a clone of relrat, run: pip install ".[{extra_name}]"'
        raise ImportError(f"this needs {module_name}, which is not installed; {hint}") from error
