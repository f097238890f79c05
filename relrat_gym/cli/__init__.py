"""The `relrat` command. Each public module is a subcommand, implemented by its function `run_command`.

Typer builds `--help` from that function's docstring and annotations. Subcommands import their dependencies
when they run, which keeps `--help` fast.
"""

import pkgutil
import sys
from importlib import import_module

import typer

from relrat_gym.cli._command import StrictCommand, expand_option_groups


def _create_app() -> typer.Typer:
    """Return the Typer application, with a subcommand for each public module of this package."""
    app = typer.Typer(
        help="Learn what is good, and how far to trust each rater, from choices alone.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for module_info in pkgutil.iter_modules(__path__):
        if not module_info.name.startswith("_"):
            module = import_module(f"{__name__}.{module_info.name}")
            app.command(module_info.name, cls=StrictCommand)(expand_option_groups(module.run_command))
    return app


app = _create_app()


def main() -> None:
    """Run the subcommand in `sys.argv`. An error in the user's input is reported without a traceback."""
    # A character that the terminal cannot encode, such as β, must not abort the command.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (ValueError, OSError, ImportError) as error:
        sys.exit(f"Error: {error}")
