"""The self-contained HTML report.

The templates receive formatted values only, so they do not depend on the attributes of a fit.
"""

import base64
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.diagnostics.data_warnings import is_fragmented
from relrat_gym.ranking.model.scales import ELO
from relrat_gym.ranking.report.conclusion import build_conclusion, get_remaining_problems
from relrat_gym.ranking.report.formatting import (
    TextTable,
    format_approximate,
    format_camps,
    format_effect_table,
    format_group_title,
    format_item_table,
    format_model_name,
    format_overview,
    format_rater_table,
    format_validation,
    format_verdict_counts,
    get_flagged_mask,
)
from relrat_gym.ranking.report.plots import plot_calibration
from relrat_gym.reports.templating import get_template_environment

# These limits keep the page quick to load and to sort.
MAX_TABLE_ROWS = 5000  # of items, and of unflagged raters
MAX_FRAGMENTED_GROUPS = 20
MAX_CAMP_NAMES = 200

TemplateContext = dict[str, Any]


def render_report(fit: BaseFit, title: str) -> str:
    """Return the HTML report of `fit`, with the heading `title`."""
    model = fit.model
    template = get_template_environment(__package__).get_template("report.html")
    return template.render(
        title=title,
        conclusion=build_conclusion(fit),
        overview=format_overview(fit),
        camps=[camp._asdict() for camp in format_camps(fit, MAX_CAMP_NAMES)],
        ranking=_build_ranking_context(fit),
        boards=[
            {"name": name, "conclusion": build_conclusion(board), "ranking": _build_ranking_context(board)}
            for name, board in fit.boards.items()
        ],
        effects=_build_table_context(format_effect_table(fit), fit.effects, "estimate")
        if len(fit.effects)
        else None,
        raters=_build_rater_context(fit) if fit.solution.has_estimated_rationalities else None,
        problems=get_remaining_problems(fit),
        validation=format_validation(fit),
        calibration_svg_base64=_encode_calibration_plot(fit),
        model_name=format_model_name(fit),
        unit_win_rate=f"{model.likelihood_class.cdf(1.0):.0%}",
        utility_offset=fit.utility_offset,
        is_elo=fit.scale == ELO,
        has_reference=bool(fit.reference),
        has_groups=fit.groups.any(),
        has_position_bias=model.has_position_bias,
        has_thresholds=bool(model.threshold_names),
        has_predictors=bool(model.covariates or model.attributes),
    )


def _build_ranking_context(fit: BaseFit) -> TemplateContext:
    """Return a table for each displayed group of items in `fit`, and the number of omitted items."""
    items = fit.items
    if is_fragmented(fit.groups):
        items = items.filter(pl.col("group") <= MAX_FRAGMENTED_GROUPS)
    items = items.head(MAX_TABLE_ROWS)
    groups = items.partition_by("group")
    tables = []
    for group in groups:
        caption = format_group_title(fit, group) if len(groups) > 1 else ""
        tables.append(
            _build_table_context(format_item_table(fit, group), group, "utility", fit.utility_offset, caption)
        )
    return {"tables": tables, "omitted_count": len(fit.items) - len(items)}


def _build_rater_context(fit: BaseFit) -> TemplateContext:
    """Return the rater table of `fit`, with all flagged raters first, and its summary."""
    raters = fit.raters.with_columns(is_flagged=get_flagged_mask(fit.raters))
    displayed = pl.concat(
        [raters.filter("is_flagged").reverse(), raters.filter(is_flagged=False).head(MAX_TABLE_ROWS)]
    )
    return {
        "table": _build_table_context(format_rater_table(fit, displayed), displayed, "rationality"),
        "verdict_counts": format_verdict_counts(fit),
        "omitted_count": len(raters) - len(displayed),
    }


def _build_table_context(
    text: TextTable, frame: pl.DataFrame, estimate_column: str, baseline: float = 0, caption: str = ""
) -> TemplateContext:
    """Return the argument of the `render_table` macro: a table with an interval plot in each row.

    Args:
        text: The formatted rows of `frame`.
        frame: At least one row, with the interval in `low` and `high`, and optionally `is_flagged`.
        estimate_column: The column of `frame` with the point estimates.
        baseline: The value at which a vertical reference line is drawn.
        caption: The table's caption.
    """
    axis_min = min(baseline, frame["low"].to_numpy().min())
    axis_length = max(baseline, frame["high"].to_numpy().max()) - axis_min or 1

    def format_position(value: float) -> str:
        """Return the position of `value` on the axis, as an SVG percentage."""
        return f"{100 * (value - axis_min) / axis_length:.1f}%"

    rows = [
        {
            "label": label,
            "cells": cells,
            "is_flagged": row.get("is_flagged"),
            "estimate_x": format_position(row[estimate_column]),
            "low_x": format_position(row["low"]),
            "high_x": format_position(row["high"]),
        }
        for (label, *cells), row in zip(text.rows, frame.iter_rows(named=True), strict=True)
    ]
    return {
        "caption": caption,
        "headings": text.headings,
        "axis_min": format_approximate(axis_min),
        "axis_max": format_approximate(axis_min + axis_length),
        "baseline_x": format_position(baseline),
        "rows": rows,
    }


def _encode_calibration_plot(fit: BaseFit) -> str:
    """Return the calibration plot of `fit` as base64-encoded SVG."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "calibration.svg")
        plot_calibration(fit.validation.calibration, path)
        return base64.b64encode(path.read_bytes()).decode()
