"""The diagnostics stage: the results that need the comparisons as well as the posterior."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relrat_gym.ranking.data.aggregation import subsample_rows
from relrat_gym.ranking.data.counts import count_answers_by_item, count_answers_by_rater
from relrat_gym.ranking.data.graph import find_isolated_raters
from relrat_gym.ranking.data.labels import format_labels
from relrat_gym.ranking.diagnostics.camps import Camp, find_camps
from relrat_gym.ranking.diagnostics.cross_validation import Validation, cross_validate
from relrat_gym.ranking.diagnostics.data_warnings import (
    DataWarning,
    WarningCategory,
    describe_clusters,
    describe_convergence,
    describe_cycle,
    describe_discounted_raters,
    describe_isolated_raters,
    describe_rank_limits,
    describe_single_rater,
    describe_uninformative_rows,
    describe_unmodeled_position_bias,
)
from relrat_gym.ranking.diagnostics.rater_flags import (
    CovariateEffects,
    RaterFlag,
    estimate_covariate_effects,
    flag_collusion,
    flag_covariate_biases,
    flag_duplicate_rows,
    flag_position_biases,
)
from relrat_gym.ranking.diagnostics.rater_table import build_rater_columns
from relrat_gym.ranking.estimation.pipeline import EstimationResult
from relrat_gym.ranking.estimation.prediction import predict_scores


@dataclass(frozen=True, kw_only=True)
class SavedDiagnostics:
    """The diagnostics of a loaded fit, which has no comparisons. The fields are as in `Diagnostics`."""

    row_count: int
    answer_count: float
    item_answer_counts: list[float]
    rater_columns: dict[str, list]
    camps: list[Camp]
    problems: list[str]
    validation: Validation


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The diagnostics of a new fit. Each is computed on first access, as some cost more than the fit.

    Attributes:
        estimation: The fit, with its comparisons.
        row_count: The number of rows that were read, before any were merged.
        requested_rationalities: Whether the user asked for β to be estimated.
    """

    estimation: EstimationResult
    row_count: int
    requested_rationalities: bool

    @cached_property
    def answer_count(self) -> float:
        """The total weight of the answers."""
        return float(count_answers_by_rater(self.estimation.comparisons).sum())

    @cached_property
    def item_answer_counts(self) -> list[float]:
        """The total weight of the answers that involve each item."""
        comparisons = self.estimation.comparisons
        rows = self.estimation.graph.pair_totals if comparisons.answer is None else comparisons
        return count_answers_by_item(rows).tolist()

    @cached_property
    def rater_columns(self) -> dict[str, list]:
        """The rater table by column name, in the order of `Model.raters`."""
        return build_rater_columns(self.estimation, self._covariate_effects, self.camps, self._rater_flags)

    @cached_property
    def camps(self) -> list[Camp]:
        """The clusters of raters, largest first, with utilities that average 0 in each group."""
        return find_camps(self.estimation)

    @cached_property
    def data_warnings(self) -> list[DataWarning]:
        """The warnings about the data. If there are camps, the first one describes them."""
        return [
            DataWarning(category, message)
            for category, messages in self._run_checks()
            for message in messages
        ]

    @cached_property
    def problems(self) -> list[str]:
        """The messages of `data_warnings`."""
        return [warning.message for warning in self.data_warnings]

    @cached_property
    def validation(self) -> Validation:
        """The cross-validation result, which takes a refit for each fold."""
        return cross_validate(self.estimation.config, self.estimation.comparisons)

    @cached_property
    def _covariate_effects(self) -> dict[str, CovariateEffects]:
        """The raters' slopes, by covariate name."""
        return estimate_covariate_effects(self.estimation.fitted, self.estimation.solution)

    @cached_property
    def _rater_flags(self) -> list[RaterFlag]:
        """The flags that apply to at least one rater. There are none if β is fixed."""
        fitted = self.estimation.fitted
        comparisons = self.estimation.comparisons
        if fitted.estimate.rater_posterior is None:
            return []
        flags = [
            *flag_position_biases(fitted, subsample_rows(comparisons)),
            *flag_covariate_biases(self._covariate_effects),
        ]
        if not self.camps:  # a camp's shared preference would look like collusion
            flags += flag_collusion(fitted)
        has_original_rows = self.row_count == len(comparisons) and comparisons.answer is None
        if has_original_rows:
            flags += flag_duplicate_rows(comparisons)
        return [flag for flag in flags if len(flag.raters)]

    def _run_checks(self) -> Iterator[tuple[WarningCategory, Iterable[str]]]:
        """Yield the category and the messages of each applicable check, in the order of the report."""
        config = self.estimation.config
        comparisons = self.estimation.comparisons
        graph = self.estimation.graph
        solution = self.estimation.solution
        model, estimate = self.estimation.fitted

        yield WarningCategory.RATERS, describe_clusters([camp.share for camp in self.camps], estimate)
        yield WarningCategory.INPUT, comparisons.notes
        if self.requested_rationalities:
            yield WarningCategory.MODEL, describe_single_rater(model.raters, model is config.model)
        yield WarningCategory.MODEL, describe_convergence(solution.failure_reason)
        if model.has_item_effects:
            yield (
                WarningCategory.RANKS,
                describe_rank_limits(model.items, graph, np.array(self.item_answer_counts)),
            )
        yield WarningCategory.MODEL, describe_cycle(model.items, graph)
        verdicts = np.array(self.rater_columns["verdict"])
        yield WarningCategory.RATERS, describe_discounted_raters(model.raters, verdicts)
        for flag in self._rater_flags:
            yield WarningCategory.RATERS, [f"{flag.description}: {format_labels(model.raters, flag.raters)}."]
        yield WarningCategory.INPUT, describe_uninformative_rows(comparisons)
        if solution.has_estimated_rationalities and model.has_item_effects:
            yield (
                WarningCategory.RATERS,
                describe_isolated_raters(model.raters, find_isolated_raters(comparisons)),
            )
        if not (model.has_position_bias or model.has_rater_position_biases or config.detect_position_bias):
            sample = subsample_rows(comparisons)
            predictions = predict_scores(model, solution, sample)
            yield WarningCategory.MODEL, describe_unmodeled_position_bias(sample, predictions)
