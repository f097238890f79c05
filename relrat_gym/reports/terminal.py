"""Tables and progress bars for the terminal. Cell text is never interpreted as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

PIPE_WIDTH = 400  # columns; wide enough that redirected output is not wrapped


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `title` and a table of `rows`, each of which has a cell for each of `headings`.

    The first column and any "Verdict" column are left-aligned, and the others are right-aligned.
    """
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, heading in enumerate(headings):
        is_text_column = index == 0 or heading == "Verdict"
        table.add_column(heading, justify="left" if is_text_column else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(escape_unprintable, row))
    console.print(f"\n{title}", style="bold")
    console.print(table)


def escape_unprintable(value: object) -> str:
    """Return `str(value)` with unprintable characters backslash-escaped, so that no terminal acts on them."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(value)
    )


@contextmanager
def show_progress(description: str, total: int) -> Iterator[Callable[..., None]]:
    """Show a progress bar of `total` steps, labelled `description`, if stderr is a terminal.

    Yields:
        A function that advances the bar by its argument, which defaults to 1.
    """
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task_id = progress.add_task(description, total=total)
        yield lambda count=1: progress.advance(task_id, count)
