"""Extensions of Typer that apply to all subcommands."""

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

from typer.core import TyperCommand


class StrictCommand(TyperCommand):
    """Rejects a repeated option that takes one value, where Typer would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Fail if `args` repeats a single-valued option; otherwise parse `args` into the context `ctx`."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            is_idempotent = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_idempotent):
                names = " / ".join([*option.opts, *option.secondary_opts])
                ctx.fail(f"{names} was given {count} times, but can be given only once.")
        return super().parse_args(ctx, args)


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command`, wrapped so that Typer sees each dataclass parameter as one option per field.

    This lets subcommands share a list of options, which Typer has no syntax for.
    """
    group_types: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            group_types[parameter.name] = parameter.annotation
            parameters += inspect.signature(group_types[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    def call_with_groups(**arguments: Any) -> None:
        """Collect the parsed `arguments` of each group into its dataclass, and call `command`."""
        for name, group_type in group_types.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group_type)}
            arguments[name] = group_type(**values)
        command(**arguments)

    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    call_with_groups.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call_with_groups.__doc__ = command.__doc__
    return call_with_groups
