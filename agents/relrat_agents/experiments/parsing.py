"""Parsing the strings that specify agents, environments and trainers, as on the command line."""

import ast
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from relrat_gym.feedback import trainers


@contextmanager
def search_working_directory() -> Iterator[None]:
    """Append the working directory to `sys.path` for the duration of the block.

    Each block adds and removes one entry, so blocks may nest, or overlap in several threads.
    """
    directory = str(Path.cwd())
    sys.path.append(directory)
    try:
        yield
    finally:
        if indices := [index for index, entry in enumerate(sys.path) if entry == directory]:
            del sys.path[indices[-1]]


@search_working_directory()
def import_object(path: str) -> Any:
    """Return the object at `path`, "module:name" or "module.name". The working directory is searched too."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {path!r} ({error}); write module:name, without .py") from error


def is_call_expression(spec: Any) -> bool:
    """Return whether `spec` is a string with an argument list, such as "module:make(size=5)"."""
    return isinstance(spec, str) and spec.endswith(")")


def resolve_factory(spec: Any, aliases: Mapping[str, str] = {}) -> Any:
    """Return the callable that `spec` specifies.

    Args:
        spec: An import path, with optional keyword arguments to bind: "module:Class(rate=0.1)". Anything
            other than a string is returned unchanged.
        aliases: Import paths by short name.

    Raises:
        ValueError: If the import fails, or the arguments cannot be parsed.
    """
    if not isinstance(spec, str):
        return spec
    path, parenthesis, arguments = spec.strip().partition("(")
    factory = import_object(aliases.get(path, path))
    if not parenthesis:
        return factory
    try:
        call: Any = ast.parse(f"f({arguments}", mode="eval").body
        if call.args:
            raise ValueError("each argument must be a keyword argument")
        return partial(factory, **_evaluate_keywords(call))
    except (SyntaxError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot parse {spec!r}: {error}. An example: module:Class(rate=0.1)") from error


def format_name(spec: Any) -> str:
    """Return a display name for `spec`, which is a string, a partial, a function, a class or an instance."""
    if isinstance(spec, str):
        return spec
    if isinstance(spec, partial):
        arguments = [*map(repr, spec.args), *(f"{name}={value!r}" for name, value in spec.keywords.items())]
        return f"{format_name(spec.func)}({', '.join(arguments)})"
    return getattr(spec, "__name__", type(spec).__name__)


def split_list(text: str) -> list[str]:
    """Split `text` at the commas outside brackets, and return the distinct stripped items in order."""
    items = [""]
    depth = 0
    for character in text:
        if character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return list(dict.fromkeys(item.strip() for item in items))


def parse_trainers(text: str) -> tuple:
    """Return the trainers in `text`, such as "1, Slipping(10, 0.2), my_module.Sleepy(3)".

    A number is a β, a bare name is a built-in trainer class, and a dotted name is imported.
    """
    try:
        list_node: Any = ast.parse(f"[{text}]", mode="eval").body
        return tuple(map(_evaluate_node, list_node.elts))
    except (SyntaxError, TypeError, AttributeError, ValueError) as error:
        raise ValueError(
            f'cannot parse the trainers {text!r}: {error}. An example: "1, Late(10, 200)"'
        ) from error


def _evaluate_node(node: ast.expr) -> Any:
    """Return the value of `node`: a call, a dotted import path, a built-in trainer's name or a literal."""
    if isinstance(node, ast.Call):
        return _evaluate_node(node.func)(*map(_evaluate_node, node.args), **_evaluate_keywords(node))
    if isinstance(node, ast.Attribute):
        return import_object(ast.unparse(node))
    if isinstance(node, ast.Name):
        return _find_trainer_class(node.id)
    return ast.literal_eval(node)


def _evaluate_keywords(call: ast.Call) -> dict[str, Any]:
    """Return the values of the keyword arguments of `call`, by name."""
    return {str(keyword.arg): _evaluate_node(keyword.value) for keyword in call.keywords}


def _find_trainer_class(name: str) -> type:
    """Return the built-in trainer class with this case-insensitive `name`, or raise `ValueError`."""
    for trainer_class in trainers.TRAINER_CLASSES:
        if trainer_class.__name__.lower() == name.lower():
            return trainer_class
    class_names = ", ".join(trainer_class.__name__ for trainer_class in trainers.TRAINER_CLASSES)
    raise ValueError(f"{name} is not one of {class_names}")
