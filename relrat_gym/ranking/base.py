"""The state of a fit, and the tables that are derived from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy import sparse

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym.preferences.analysis.ranks import (
    compute_quasi_standard_errors,
    compute_rank_intervals,
    compute_ranks,
)
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.inference.significance import CRITICAL_Z
from relrat_gym.ranking.data.labels import sort_utilities
from relrat_gym.ranking.diagnostics.camps import Camp
from relrat_gym.ranking.diagnostics.cross_validation import Validation
from relrat_gym.ranking.diagnostics.summary import Diagnostics, SavedDiagnostics
from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.scales import ELO, ELO_OFFSET, LOG_ODDS
from relrat_gym.ranking.model.specification import Model

_RATER_COLUMN_DTYPES = {"rater": pl.String, "verdict": pl.String, "flags": pl.String, "camp": pl.Int64}


@dataclass(frozen=True, eq=False, repr=False)
class BaseFit:
    """The part of `Fit` that reports and serialization depend on. Use `Fit`, which adds methods for those.

    Attributes:
        model: The specification after term selection.
        solution: The posterior summary.
        groups: The index of the set of mutually comparable items that each item is in, shape (n_items,).
        reference: The item whose utility is `utility_offset`, or None if utilities average that.
        columns: The column names by role that `fit` was given.
        diagnostics: The counts, rater table, camps, data warnings and cross-validation.
        scale: The unit of the utilities and effects: "log-odds" or "elo".
        boards: A fit for each category, if `fit` was given `by`.
    """

    model: Model
    solution: Solution
    groups: np.ndarray
    reference: str | None
    columns: dict[str, str]
    diagnostics: Diagnostics | SavedDiagnostics
    scale: str = LOG_ODDS
    boards: dict[str, Self] = field(default_factory=dict)

    @property
    def utility_offset(self) -> int:
        """The utility of the average item, or of the reference: 0, or 1000 on the Elo scale."""
        return ELO_OFFSET if self.scale == ELO else 0

    @cached_property
    def utilities(self) -> dict[str, float]:
        """The utilities by item, in decreasing order within each group."""
        return sort_utilities(self.model.items, self._centered_utilities + self.utility_offset, self.groups)

    @cached_property
    def rationalities(self) -> dict[str, float]:
        """β by rater. Estimated values average 1, over the trusted raters if there are any."""
        # A table without a rater column has one β, but no label for it.
        return dict(zip(self.model.raters, self.solution.rationalities.tolist(), strict=False))

    @cached_property
    def items(self) -> pl.DataFrame:
        """A row for each item, by group and rank, with its utility, its rank and their intervals."""
        check_polars_after_fork()
        utilities = self._centered_utilities
        covariance = self.utility_covariance
        min_ranks, max_ranks = compute_rank_intervals(utilities, covariance, self.groups)
        scale_variances = (utilities * self.solution.output_scale.item_relative_errors) ** 2
        standard_errors = np.sqrt(self._compute_centered_variances() + scale_variances)
        table = {
            "item": self.model.items,
            **_build_estimate_columns("utility", utilities + self.utility_offset, standard_errors),
            "quasi_se": compute_quasi_standard_errors(utilities, covariance, self.groups),
            "rank": compute_ranks(utilities, self.groups),
            "rank_low": min_ranks,
            "rank_high": max_ranks,
            "group": self.groups + 1,
            "answers": self.diagnostics.item_answer_counts,
        }
        return pl.DataFrame(table).sort("group", "rank")

    @cached_property
    def raters(self) -> pl.DataFrame:
        """A row for each rater, by decreasing β, with its interval, the verdict, and any camp and flags."""
        check_polars_after_fork()
        columns = {"rater": self.model.raters, **self.diagnostics.rater_columns}
        schema = {name: _RATER_COLUMN_DTYPES.get(name, pl.Float64) for name in columns}
        return pl.DataFrame(columns, schema).sort("rationality", descending=True, maintain_order=True)

    @cached_property
    def effects(self) -> pl.DataFrame:
        """A row for each attribute term, covariate, position bias and threshold, with its interval."""
        effect_slice = self.model.effect_slice
        means = self.solution.mean[effect_slice]
        variances = self.solution.covariance.variances[effect_slice]
        # Effects that β does not multiply are in log-odds already.
        is_scaled = self.model.is_scaled[effect_slice]
        factors = np.where(is_scaled, self.solution.output_scale.effect_factor, 1)
        relative_errors = np.where(is_scaled, self.solution.output_scale.effect_relative_error, 0)
        standard_errors = factors * np.sqrt(variances + (relative_errors * means) ** 2)
        names = pl.Series(self.model.effect_names, dtype=pl.String)
        return pl.DataFrame(
            {"effect": names, **_build_estimate_columns("estimate", factors * means, standard_errors)}
        )

    @property
    def camps(self) -> list[Camp]:
        """Each cluster's `share`, `members` and `utilities`, largest first. Empty without clusters."""
        return [
            replace(
                camp, utilities={item: value + self.utility_offset for item, value in camp.utilities.items()}
            )
            for camp in self.diagnostics.camps
        ]

    @property
    def converged(self) -> bool:
        """False if the solver stalled or reached an iteration limit. `problems` then gives the reason."""
        return not self.solution.failure_reason

    @property
    def problems(self) -> list[str]:
        """Warnings about the data that affect the interpretation of the ranking."""
        check_polars_after_fork()
        return self.diagnostics.problems

    @property
    def validation(self) -> Validation:
        """The log loss on held-out raters, beside the homogeneous model's. First access refits five times."""
        check_polars_after_fork()
        return self.diagnostics.validation

    def difference(self, first: object, second: object) -> tuple[float, float]:
        """Return the difference between two items' utilities, and its standard error.

        Args:
            first: The item whose utility is added. A numeric id may be given as a number.
            second: The item whose utility is subtracted.

        Returns:
            The difference and its standard error.

        Raises:
            ValueError: If either is not an item, or no chain of comparisons links them.
        """
        first_item = str(first)
        second_item = str(second)
        first_index = self._get_item_index(first_item)
        second_index = self._get_item_index(second_item)
        if self.groups[first_index] != self.groups[second_index]:
            raise ValueError(f"no chain of comparisons links {first_item!r} with {second_item!r}")
        difference = self.utilities[first_item] - self.utilities[second_item]
        variance = self.utility_covariance.compute_difference_variances(
            np.array([first_index]), np.array([second_index])
        ).item()
        # In this form, a significant difference's interval reaches 0 only if that of the scale does.
        relative_error = self.solution.output_scale.relative_errors.item(first_index)
        scale_variance = relative_error**2 * max(difference**2 - CRITICAL_Z**2 * variance, 0)
        return difference, (variance + scale_variance) ** 0.5

    def __repr__(self) -> str:
        """Return the numbers of items and raters, and the best item."""
        best_item = next(iter(self.utilities))
        sizes = f"{len(self.model.items):,} items and {len(self.model.raters):,} raters"
        return f"<Fit of {sizes}; best: {best_item!r}>"

    def _get_item_index(self, item: str) -> int:
        """Return the index of `item` in `model.items`, or raise `ValueError`."""
        if item not in self._index_by_item:
            raise ValueError(f"{item!r} is not an item")
        return self._index_by_item[item]

    @cached_property
    def _index_by_item(self) -> dict[str, int]:
        """The index of each label in `model.items`."""
        return {item: index for index, item in enumerate(self.model.items)}

    @cached_property
    def _utility_matrix(self) -> sparse.csr_array:
        """The map from the shared coefficients to uncentered utilities in the reported unit."""
        return sparse.diags_array(self.solution.output_scale.item_factors) @ self.model.utility_matrix

    @cached_property
    def utility_covariance(self) -> Covariance:
        """The covariance of the uncentered utilities of `model.items`, without the scale's error."""
        return self.solution.covariance.apply_linear_map(self._utility_matrix)

    @cached_property
    def _origin_weights(self) -> np.ndarray:
        """Each item's weight in its group's origin, which is the reference item or else the group's mean."""
        weights = 1 / np.bincount(self.groups)[self.groups]
        if self.reference is None:
            return weights
        reference_index = self._index_by_item[self.reference]
        is_reference = np.arange(len(weights)) == reference_index
        return np.where(self.groups == self.groups[reference_index], is_reference, weights)

    @cached_property
    def _centered_utilities(self) -> np.ndarray:
        """The utilities relative to their group's origin, shape (n_items,)."""
        utilities = self._utility_matrix @ self.solution.mean[: self.model.shared_count]
        return utilities - self._compute_origins(utilities)

    def _compute_origins(self, values: np.ndarray) -> np.ndarray:
        """Return, for each item, the mean of `values` over its group, weighted by `_origin_weights`."""
        averaging = sparse.csr_array((self._origin_weights, (self.groups, np.arange(len(self.groups)))))
        return (averaging @ values)[self.groups]

    def _compute_centered_variances(self) -> np.ndarray:
        """Return the variances of `_centered_utilities`, shape (n_items,)."""
        weights = self._origin_weights
        diagonal = self.utility_covariance.diagonal
        factor = self.utility_covariance.factor
        centered_diagonal = diagonal * (1 - 2 * weights) + self._compute_origins(weights * diagonal)
        return Covariance(centered_diagonal, factor - self._compute_origins(factor)).variances


def _build_estimate_columns(
    name: str, estimates: np.ndarray, standard_errors: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the column `name` with `estimates`, and columns for `standard_errors` and the 95% interval."""
    half_widths = CRITICAL_Z * standard_errors
    return {
        name: estimates,
        "se": standard_errors,
        "low": estimates - half_widths,
        "high": estimates + half_widths,
    }
