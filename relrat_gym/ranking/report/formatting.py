"""Table cells and sentences that the terminal and HTML reports share."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relrat_gym.preferences.analysis.classification import FLAGGED_VERDICTS
from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.diagnostics.cross_validation import (
    HELD_OUT_ANSWERS,
    HELD_OUT_RATERS,
    HELD_OUT_TRUSTED_PAIRS,
)
from relrat_gym.ranking.model.scales import ELO
from relrat_gym.tables.labels import abbreviate_label

_HELD_OUT_DESCRIPTIONS = {
    HELD_OUT_RATERS: "unseen raters",
    HELD_OUT_ANSWERS: "unseen answers",
    HELD_OUT_TRUSTED_PAIRS: "the trusted raters' unseen pairs",
}


class TextTable(NamedTuple):
    """A table of formatted cells, whose first column has the rows' labels."""

    headings: list[str]
    rows: list[list[str]]


class CampRow(NamedTuple):
    """A camp's formatted `number`, `share` of the raters, `ranking` of the items and `members`."""

    number: str
    share: str
    ranking: str
    members: str


def format_item_table(fit: BaseFit, items: pl.DataFrame) -> TextTable:
    """Return `items`, which are rows of `fit.items`, as text."""
    is_elo = fit.scale == ELO
    decimals = 1 if is_elo else 3
    headings = [
        "Item",
        "Rank",
        "95% ranks",
        "Elo" if is_elo else "Utility",
        "± s.e.",
        "Quasi s.e.",
        "Answers",
    ]
    rows = [
        [
            item["item"],
            str(item["rank"]),
            _format_rank_range(item["rank_low"], item["rank_high"]),
            *(f"{item[column]:z.{decimals}f}" for column in ("utility", "se", "quasi_se")),
            _format_count(item["answers"]),
        ]
        for item in items.iter_rows(named=True)
    ]
    return TextTable(headings, rows)


def format_rater_table(fit: BaseFit, raters: pl.DataFrame) -> TextTable:
    """Return `raters`, which are rows of `fit.raters`, as text."""
    covariates = list(fit.model.random_slope_scales)
    headings = ["Rater", "Verdict", "β", "95% interval", "Answers", "Bits an answer"]
    headings += [f"Effect of {name}" for name in covariates]
    rows = [
        [
            rater["rater"],
            _format_verdict(rater),
            f"{rater['rationality']:z.2f}",
            f"{rater['low']:z.2f} to {rater['high']:z.2f}",
            _format_count(rater["answers"]),
            f"{rater['bits']:.2f}",
            *(_format_covariate_effect(rater, name) for name in covariates),
        ]
        for rater in raters.iter_rows(named=True)
    ]
    return TextTable(headings, rows)


def format_effect_table(fit: BaseFit) -> TextTable:
    """Return `fit.effects` as text."""
    rows = [
        [
            effect["effect"],
            f"{effect['estimate']:z.4g}",
            f"{effect['se']:z.4g}",
            f"{effect['low']:z.4g} to {effect['high']:z.4g}",
        ]
        for effect in fit.effects.iter_rows(named=True)
    ]
    return TextTable(["Effect", "Estimate", "± s.e.", "95% interval"], rows)


def format_camps(fit: BaseFit, max_names: int) -> list[CampRow]:
    """Return `fit.camps` as text, each with at most `max_names` items and as many members."""
    return [
        CampRow(
            number=str(number),
            share=f"{camp.share:.0%}",
            ranking=_join_names(list(camp.utilities), " > ", max_names),
            members=_join_names(camp.members, ", ", max_names),
        )
        for number, camp in enumerate(fit.camps, 1)
    ]


def format_group_title(fit: BaseFit, items: pl.DataFrame) -> str:
    """Return the title of `items`, which are the rows of one group in `fit.items`."""
    return f"Group {items['group'][0]} of {fit.groups.max() + 1:,}" if fit.groups.any() else "Ranking"


def format_model_name(fit: BaseFit) -> str:
    """Return "Bradley–Terry" or "Thurstone", for the link of `fit`."""
    return fit.model.link.title().replace("-", "–")


def format_overview(fit: BaseFit) -> str:
    """Return sentences on the size of the data in `fit`, its model and its convergence."""
    rater_count = len(fit.model.raters)
    rater_clause = f" by {rater_count:,} raters" if rater_count > 1 else ""
    status = "converged" if fit.converged else "DID NOT CONVERGE"
    return (
        f"{fit.diagnostics.answer_count:,.0f} answers about {len(fit.model.items):,} items{rater_clause}. "
        f"{format_model_name(fit)} model, {status} in {fit.solution.newton_steps} steps."
    )


def format_verdict_counts(fit: BaseFit) -> str:
    """Return the number of raters in `fit` with each verdict, most frequent first."""
    return "; ".join(
        f"{verdict}: {count:,}" for verdict, count in Counter(fit.raters["verdict"]).most_common()
    )


def format_validation(fit: BaseFit) -> str:
    """Return a sentence that compares the held-out log loss of `fit` with its baseline."""
    validation = fit.validation
    held_out = _HELD_OUT_DESCRIPTIONS[validation.held_out]
    if validation.log_loss == validation.plain_log_loss:
        return f"Log loss for {held_out} is {validation.log_loss:.4f}; a coin toss scores {np.log(2):.4f}."
    comparison = {True: "better than", False: "worse than", None: "about as good as"}[
        validation.raters_helped
    ]
    return (
        f"For {held_out}, this ranking is {comparison} one with all raters alike: "
        f"log loss is {validation.log_loss:.4f}, against {validation.plain_log_loss:.4f} "
        f"(s.e. of the gap {validation.difference_se:.4f})."
    )


def format_approximate(number: float) -> str:
    """Return `number` with two significant digits, or as an integer from 10 on. Zero has no sign."""
    if abs(number) >= 10:
        return f"{number:z.0f}"
    return np.format_float_positional(number + 0.0, 2, fractional=False, trim="-")


def get_flagged_mask(raters: pl.DataFrame) -> pl.Series:
    """Return whether each row of the rater table `raters` has a flag, or a verdict in `FLAGGED_VERDICTS`."""
    has_flag = raters.get_column("flags", default=pl.Series([""])) != ""
    return raters["verdict"].is_in(FLAGGED_VERDICTS) | has_flag


def _format_rank_range(min_rank: int, max_rank: int) -> str:
    """Return the range from `min_rank` to `max_rank`, or one number if they are equal."""
    return f"{min_rank}–{max_rank}" if max_rank > min_rank else str(min_rank)


def _format_count(count: float) -> str:
    """Return the weighted `count` with one decimal, unless that is 0."""
    return f"{count:,.1f}".removesuffix(".0")


def _format_verdict(rater: dict[str, Any]) -> str:
    """Return the verdict, any camp and any flags in `rater`, a row of the rater table."""
    camp = f"camp {rater['camp']}" if rater.get("camp") else None
    return "; ".join(filter(None, [rater["verdict"], camp, rater.get("flags")]))


def _format_covariate_effect(rater: dict[str, Any], covariate: str) -> str:
    """Return the slope for `covariate` ± its standard error in `rater`, a row of the rater table."""
    slope = rater[f"{covariate}_effect"]
    standard_error = rater[f"{covariate}_effect_se"]
    return f"{format_approximate(slope)} ± {format_approximate(standard_error)}"


def _join_names(names: list[str], separator: str, max_names: int) -> str:
    """Return the first `max_names` of `names` joined by `separator`, and the number of the remaining ones."""
    joined = separator.join(map(abbreviate_label, names[:max_names]))
    return f"{joined} and {len(names) - max_names:,} more" if len(names) > max_names else joined
