"""Printing a fit to the terminal."""

from collections.abc import Iterable

import polars as pl

from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.diagnostics.data_warnings import is_fragmented
from relrat_gym.ranking.report.conclusion import build_conclusion, describe_best_item, get_remaining_problems
from relrat_gym.ranking.report.formatting import (
    TextTable,
    format_camps,
    format_effect_table,
    format_group_title,
    format_item_table,
    format_overview,
    format_rater_table,
    format_validation,
    format_verdict_counts,
    get_flagged_mask,
)
from relrat_gym.reports.terminal import escape_unprintable, print_table
from relrat_gym.tables.labels import abbreviate_label

MAX_PRINTED_GROUPS = 5
MAX_CAMP_NAMES = 12  # of a camp's members, and of its items
MAX_LABEL_LENGTH = 80


def print_fit(fit: BaseFit, top: int) -> None:
    """Print the conclusion, the tables and the data warnings of `fit`, with at most `top` rows per table."""
    for sentence in [*build_conclusion(fit), format_overview(fit)]:
        print(escape_unprintable(sentence))
    if fit.camps:
        print_table(
            "Camps", ["Camp", "Share", "Ranking", "Members"], format_camps(fit, min(top, MAX_CAMP_NAMES))
        )
    _print_ranking(fit, top)
    for name, board in fit.boards.items():
        category = escape_unprintable(abbreviate_label(name))
        print(f"\n{category}: {escape_unprintable(describe_best_item(board))}")
        _print_ranking(board, top, title_suffix=f" in {category}")
    if len(fit.effects):
        effects = format_effect_table(fit)
        print_table("Effects", effects.headings, effects.rows)
    print_raters(fit, fit.raters, top)
    print(f"\n{format_validation(fit)}")
    print_notes(get_remaining_problems(fit))


def print_raters(fit: BaseFit, raters: pl.DataFrame, top: int) -> None:
    """Print at most `top` of `raters`, which are rows of `fit.raters`. Print nothing if β is fixed.

    Flagged raters have priority, and then those with the highest and the lowest β.
    """
    if not (fit.solution.has_estimated_rationalities and len(raters)):
        return
    distance_from_end = pl.min_horizontal("index", pl.len() - 1 - pl.col("index"))
    by_priority = raters.with_row_index().sort(~get_flagged_mask(raters), distance_from_end, "index")
    selected_raters = by_priority.head(top).sort("index")
    _print_labeled_table(f"Raters ({format_verdict_counts(fit)})", format_rater_table(fit, selected_raters))
    _print_omitted_count(len(raters) - top, "raters")


def print_notes(notes: Iterable[str]) -> None:
    """Print each of `notes` on a line of its own."""
    for note in notes:
        print(f"Note: {escape_unprintable(note)}")


def _print_ranking(fit: BaseFit, top: int, title_suffix: str = "") -> None:
    """Print the `top` items of the largest groups in `fit`, with `title_suffix` after each table's title."""
    if is_fragmented(fit.groups):
        return
    for items in fit.items.filter(pl.col("group") <= MAX_PRINTED_GROUPS).partition_by("group"):
        _print_labeled_table(
            format_group_title(fit, items) + title_suffix, format_item_table(fit, items.head(top))
        )
        _print_omitted_count(len(items) - top, "items")
    _print_omitted_count(fit.groups.max() + 1 - MAX_PRINTED_GROUPS, "groups")


def _print_labeled_table(title: str, table: TextTable) -> None:
    """Print `table` under `title`, with long row labels abbreviated."""
    rows = ([abbreviate_label(label, MAX_LABEL_LENGTH), *cells] for label, *cells in table.rows)
    print_table(title, table.headings, rows)


def _print_omitted_count(count: int, plural_noun: str) -> None:
    """Print that `count` more of `plural_noun` were omitted, if `count` is positive."""
    if count > 0:
        print(f" … and {count:,} more {plural_noun}; see --top or --json")
