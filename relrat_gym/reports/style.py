"""The matplotlib style of all plots."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter

from relrat_gym._utils.storage import StrPath, atomic_write

# The Okabe-Ito palette, whose colours stay distinct under colour blindness.
COLOURS = ["#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9", "#000000"]
GREY = "#666666"
CJK_FONT_PATTERN = re.compile(
    "CJK|Source Han|WenQuanYi|PingFang|Hiragino Sans|Apple SD Gothic|YaHei|Yu Gothic|Malgun|Arial Unicode"
)
RC_PARAMS: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "savefig.dpi": 130,
    "text.parse_math": False,  # a label such as $x$ is drawn literally
}


def find_cjk_fonts() -> list[str]:
    """Return the names of the installed Chinese, Japanese and Korean fonts, with sans-serif fonts first."""
    names = {font.name for font in font_manager.fontManager.ttflist if CJK_FONT_PATTERN.search(font.name)}
    return sorted(names, key=lambda name: ("Serif" in name or "Mono" in name, name))


@contextmanager
def create_plot(
    path: StrPath,
    row_count: int = 1,
    column_count: int = 1,
    size: tuple[float, float] = (7, 4.2),
    has_user_text: bool = True,
    **subplot_options: Any,
) -> Iterator[Any]:
    """Yield the axes of a new figure, and save the figure when the context exits.

    Args:
        path: The output file. Its suffix selects the format, which is PNG if there is none.
        row_count: The number of rows of subplots.
        column_count: The number of columns of subplots.
        size: The figure's width and height in inches.
        has_user_text: Whether to load fallback fonts, which double the drawing time.
        subplot_options: Passed to `Figure.subplots`.

    Yields:
        The result of `Figure.subplots`: one `Axes`, or an array of them.
    """
    fallback_fonts = find_cjk_fonts() if has_user_text else []
    with matplotlib.rc_context(RC_PARAMS | {"font.family": ["DejaVu Sans", *fallback_fonts]}):
        figure = Figure(figsize=size, layout="constrained")
        yield figure.subplots(row_count, column_count, **subplot_options)
        _replace_log_formatters(figure)
        with atomic_write(path) as file:
            figure.savefig(file, format=Path(path).suffix.removeprefix(".") or "png")


def _replace_log_formatters(figure: Figure) -> None:
    """Label the logarithmic axes of `figure` with plain numbers, since `RC_PARAMS` disables mathtext."""
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatter):
                axis.set(major_formatter="{x:g}", minor_formatter="")
