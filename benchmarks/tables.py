"""Result tables, the formats of their cells, and their copies in docs/benchmarks/.

In a page, a table stands between the lines `<!-- table: BENCHMARK/TABLE -->` and `<!-- end table -->`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from relrat_agents.experiments.comparison import compute_standard_error
from relrat_gym._utils.storage import atomic_write

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs" / "benchmarks"


def format_estimate(values, digits=1, unit="", signed=False):
    """Return the mean of `values` ± its standard error, to `digits` decimals, followed by `unit`.

    With `signed`, a positive mean has a plus sign.
    """
    error = f" ± {compute_standard_error(values):.{digits}f}" if len(values) > 1 else ""
    sign = "+" if signed else "-"
    return f"{np.mean(values):{sign}z.{digits}f}{error}{unit}"


def format_regret(arm, digits=1):
    """Return the mean regret of the trials in `arm`, in thousands, ± its standard error."""
    return format_estimate(arm.regrets / 1000, digits)


def format_significant(value):
    """Return the positive `value` to two significant digits, or as an integer if it has more than that."""
    exponent = int(np.floor(np.log10(float(f"{value:.2g}"))))
    return f"{value:,.{max(0, 1 - exponent)}f}"


@dataclass(frozen=True)
class Mean:
    """A cell that shows the mean of `values` in the docs, and its standard error too in the terminal."""

    values: np.ndarray
    digits: int
    unit: str = ""


def format_cell(cell, show_errors):
    """Return `cell` as text, with U+2212 for each minus sign. `show_errors` adds a `Mean`'s error."""
    if isinstance(cell, Mean):
        values = cell.values if show_errors else [np.mean(cell.values)]
        cell = format_estimate(values, cell.digits, cell.unit)
    return re.sub(r"(?<!\w)-(?=\d)", "−", str(cell))


@dataclass(frozen=True)
class Table:
    """One table of the docs. Write `name` as a string literal: a test matches it to a marker."""

    name: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def format_rows(self, show_errors=False):
        """Return `rows` as lists of strings, with the standard error of each `Mean` if `show_errors`.

        Raise `ValueError` if the length of a row differs from that of `headings`.
        """
        for row in self.rows:
            if len(row) != len(self.headings):
                raise ValueError(f"table {self.name!r} has {len(self.headings)} headings, but a row is {row}")
        return [[format_cell(cell, show_errors) for cell in row] for row in self.rows]

    def format_markdown(self):
        """Return the table as Markdown, ending in a newline."""
        header, *body = (
            "|" + "".join(f" {cell} |" if cell else " |" for cell in row) + "\n"
            for row in [self.headings, *self.format_rows()]
        )
        return header + "|---" * len(self.headings) + "|\n" + "".join(body)


def write_table(marker, table):
    """Replace the text between the comments for `marker` with `table`, in the page that contains them."""
    start = f"<!-- table: {marker} -->\n"
    end = "<!-- end table -->\n"
    for path in DOCS_DIRECTORY.glob("*.md"):
        before, has_start, remainder = path.read_text(encoding="utf-8").partition(start)
        if has_start:
            previous, has_end, after = remainder.partition(end)
            if not has_end or "<!-- table:" in previous:
                raise ValueError(f"{path} has no {end.strip()} for {start.strip()}")
            with atomic_write(path) as file:
                file.write(f"{before}{start}\n{table.format_markdown()}\n{end}{after}".encode())
            return
    raise LookupError(f"no page in {DOCS_DIRECTORY} contains {start.strip()}")
