"""`fit`: from a file or frame of comparisons to a ranking."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym.exceptions import ConvergenceWarning
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG
from relrat_gym.ranking.data.labels import normalize_names
from relrat_gym.ranking.diagnostics.data_warnings import describe_convergence
from relrat_gym.ranking.diagnostics.summary import Diagnostics
from relrat_gym.ranking.estimation.pipeline import estimate_posterior
from relrat_gym.ranking.model.config import specify_problem
from relrat_gym.ranking.model.options import FitOptions
from relrat_gym.ranking.result import Fit
from relrat_gym.tables.comparisons import Comparisons
from relrat_gym.tables.labels import abbreviate_label
from relrat_gym.tables.streaming import read_sources

MAX_BOARDS = 500


def fit(
    source: Any,
    rationality: Any = "estimated",
    *,
    columns: Mapping[str, str] | None = None,
    meanings: Mapping[Any, Any] | None = None,
    model: str = "bradley-terry",
    ties: str = "half",
    position_bias: bool | None = None,
    covariates: Mapping[str, tuple[str, str]] | None = None,
    item_attributes: Any = None,
    rater_attributes: Any = None,
    terms: Sequence[str] | None = None,
    item_effects: bool = True,
    prior: bool = True,
    reference: str | None = None,
    trusted: Sequence[str] | None = None,
    scale: str = "log-odds",
    by: str | None = None,
) -> Fit:
    """Estimate each item's utility and each rater's rationality from comparisons, rankings or grades.

    By default the model includes rater random effects, position biases and prompt effects, as far as the data
    support them. Utilities are the log-odds of a randomly drawn rater.

    Args:
        source: A CSV, TSV, JSON Lines, Parquet or xlsx file, a directory of Parquet files, a PrefLib file, or
            a pandas, polars or Arrow frame. A list of them is fitted as one, whatever their answer types.
        rationality: "estimated", "fixed" (every β is 1), or known values by rater name.
        columns: Column names by role, such as {"rater": "who", "prompt": "task"}, where not recognized.
        meanings: The meaning of ambiguous outcome values, such as {0: "a", 1: "b", "same": "tie"}.
        model: "bradley-terry" or "thurstone".
        ties: "half" counts a tie as half a win; "cumulative" estimates a threshold below which raters tie.
        position_bias: Whether to estimate a bias towards the first side, overall and for each rater. By
            default it is estimated if β is, and the answers show one.
        covariates: The columns of per-row attributes of the two sides: {"length": ("length_a", "length_b")}.
        item_attributes: A file or frame with a row for each item.
        rater_attributes: A file or frame with a row for each rater.
        terms: Formulas such as "price", "brand=x" or "price:region=north". By default, every item attribute.
        item_effects: Whether each item has a coefficient of its own, in addition to the terms.
        prior: False gives the maximum-likelihood fit, for fixed or known rationalities.
        reference: An item whose utility is 0. By default utilities average 0.
        trusted: The raters whose utilities to estimate. The others count as far as they predict these.
        scale: "log-odds", or "elo" for ratings around 1000 where a difference of 400 means odds of 10 to 1.
        by: A column of categories. The result's `boards` then has a fit for each.

    Returns:
        The utilities and rationalities, with their standard errors, verdicts and camps.

    Raises:
        ValueError: If the table or an option is invalid. The message names the cause.

    Warns:
        ConvergenceWarning: If a solver does not converge.

    Example:
        >>> result = fit("votes.csv", trusted=["ann"])  # doctest: +SKIP
        >>> result.utilities["London"], result.rationalities["bob"]  # doctest: +SKIP
    """
    check_polars_after_fork()
    options = FitOptions(
        rationality=rationality,
        columns=dict(columns or {}),
        link=model,
        ties=ties,
        position_bias=position_bias,
        covariates=covariates or {},
        item_attributes=item_attributes,
        rater_attributes=rater_attributes,
        terms=terms,
        item_effects=item_effects,
        prior=prior,
        reference=reference,
        trusted=normalize_names(trusted),
        scale=scale,
        solver=DEFAULT_SOLVER_CONFIG,
    )
    read_prompts = options.estimates_rationalities and prior
    comparisons, row_count = read_sources(
        source, columns, prompts=read_prompts, covariates=covariates, meanings=meanings, by=by
    )
    if (category_count := len(comparisons.categories)) > MAX_BOARDS:
        raise ValueError(f"column {by!r} has {category_count:,} categories; the limit is {MAX_BOARDS}")

    boards, board_notes = _fit_boards(comparisons, options)
    comparisons = replace(comparisons, notes=comparisons.notes + board_notes)
    result = replace(_fit_table(comparisons, row_count, options), boards=boards)
    for table_fit in (*boards.values(), result):
        for message in describe_convergence(table_fit.solution.failure_reason):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return result


def _fit_table(comparisons: Comparisons, row_count: int, options: FitOptions) -> Fit:
    """Specify, estimate and diagnose the model of `options` for `comparisons`, read from `row_count` rows."""
    problem = specify_problem(comparisons, options)
    estimation = estimate_posterior(problem, options.scale)
    diagnostics = Diagnostics(estimation, row_count, options.estimates_rationalities)
    return Fit(
        model=estimation.fitted.model,
        solution=estimation.solution,
        groups=estimation.groups,
        reference=options.reference,
        columns=options.columns,
        diagnostics=diagnostics,
        scale=options.scale,
    )


def _fit_boards(comparisons: Comparisons, options: FitOptions) -> tuple[dict[str, Fit], list[str]]:
    """Fit each category of `comparisons` with `options`. Return the fits by name, and a note per failure."""
    boards = {}
    notes = []
    for index, name in enumerate(comparisons.categories):
        rows = replace(comparisons.take(comparisons.category == index).drop_unused_labels(), notes=[])
        board_options = replace(
            options,
            reference=options.reference if options.reference in rows.items else None,
            # A board without any trusted rater must fail, and not silently fit the untrusted ones.
            trusted=[rater for rater in options.trusted if rater in rows.raters] or options.trusted,
        )
        try:
            boards[name] = _fit_table(rows, len(rows), board_options)
        except ValueError as error:
            notes.append(f"There is no board for “{abbreviate_label(name)}”: {error}.")
    return boards, notes
