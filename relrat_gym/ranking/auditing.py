"""`audit`: each pair's consensus, and each label's probability of being wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relrat_gym._utils.forking import check_polars_after_fork
from relrat_gym._utils.storage import StrPath
from relrat_gym.ranking.data.labels import normalize_names
from relrat_gym.ranking.diagnostics.data_warnings import WarningCategory
from relrat_gym.ranking.diagnostics.label_noise import (
    RowPairs,
    find_row_pairs,
    infer_crowd_preferences,
    infer_trusted_preferences,
)
from relrat_gym.ranking.diagnostics.summary import Diagnostics
from relrat_gym.ranking.fitting import fit
from relrat_gym.ranking.result import Fit
from relrat_gym.tables.comparisons import Comparisons, TableReader
from relrat_gym.tables.preference_rows import build_preferences, split_prompts_by_attachments
from relrat_gym.tables.table import Record
from relrat_gym.tables.writers import write_json_lines, write_table


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The result of `audit`.

    Attributes:
        fit: The underlying fit, whose `raters` has each rater's β and verdict.
        labels: The columns that `rows` adds, with a row for each input row.
    """

    fit: Fit
    labels: pl.DataFrame
    _reader: TableReader
    _is_first_preferred: np.ndarray

    @cached_property
    def rows(self) -> pl.DataFrame:
        """The input rows and columns, followed by `labels`. A name that collides gets the suffix `_audit`."""
        check_polars_after_fork()
        input_rows = self._reader.table.get_data_rows()
        unique_names = {}
        for name in self.labels.columns:
            unique_names[name] = name
            while unique_names[name] in input_rows.columns:
                unique_names[name] += "_audit"
        return input_rows.hstack(self.labels.rename(unique_names))

    @property
    def problems(self) -> list[str]:
        """Warnings about the data that affect the interpretation of `labels`."""
        check_polars_after_fork()
        diagnostics = self.fit.diagnostics
        assert isinstance(diagnostics, Diagnostics)
        messages = [
            warning.message
            for warning in diagnostics.data_warnings
            if warning.category != WarningCategory.RANKS
        ]
        if 2 * len(self.labels) <= len(self.fit.model.items):
            messages.append(
                "No item has a second label, so nothing can be checked: the chances are the prior's."
            )
        return messages

    def preferences(self, min_probability: float = 0.5) -> pl.DataFrame:
        """Return a row of `prompt`, `chosen` and `rejected` for each pair, as TRL's trainers take them.

        Args:
            min_probability: Pairs whose consensus probability is not above this are omitted.

        Returns:
            A frame whose cells are the input's texts or conversations, with any `tools` and `images`.
        """
        records = self._build_preference_records(min_probability)
        if not records:
            return pl.DataFrame(schema=dict.fromkeys(["prompt", "chosen", "rejected"], pl.String))
        return pl.from_dicts(records, strict=False, infer_schema_length=None)

    def write_rows(self, path: StrPath) -> None:
        """Write `rows` to `path`, as .parquet, .jsonl or .csv. JSON records keep their keys and types."""
        table = self._reader.table
        if table.load_records is None or Path(path).suffix.lower() != ".jsonl":
            write_table(self.rows, path)
            return
        added_cells = self.rows[:, -self.labels.width :].iter_rows(named=True)
        records = [record | cells for record, cells in zip(table.get_records(), added_cells, strict=True)]
        write_json_lines(records, path)

    def write_preferences(self, path: StrPath, min_probability: float = 0.5) -> None:
        """Write `preferences(min_probability)` to `path`, as .parquet or .jsonl. JSON keeps its types."""
        if Path(path).suffix.lower() == ".jsonl":
            write_json_lines(self._build_preference_records(min_probability), path)
        else:
            write_table(self.preferences(min_probability), path)

    def __repr__(self) -> str:
        """Return the numbers of labels and pairs."""
        check_polars_after_fork()
        return f"<Audit of {len(self.labels):,} labels on {self.labels['pair'].n_unique():,} pairs>"

    def _build_preference_records(self, min_probability: float) -> list[Record]:
        """Return a record for each pair whose consensus probability is above `min_probability`."""
        check_polars_after_fork()
        if not 0.5 <= min_probability < 1:
            raise ValueError(f"min_probability must be at least 0.5 and below 1, not {min_probability!r}")
        is_confident = self.labels["consensus_probability"] > min_probability
        is_exported = self.labels["pair"].is_first_distinct() & is_confident
        rows = zip(self._reader.table.get_records(), self._is_first_preferred, strict=True)
        return build_preferences(self._reader, compress(rows, is_exported))


def audit(
    source: Any,
    *,
    columns: Mapping[str, str] | None = None,
    meanings: Mapping[Any, Any] | None = None,
    covariates: Mapping[str, tuple[str, str]] | None = None,
    trusted: Sequence[str] | None = None,
) -> Audit:
    """Find each pair's consensus, and the labels that are probably wrong.

    A pair is two items on one prompt, in either order. A label is wrong if it contradicts the order of the
    raters' shared utilities, or that of the `trusted` raters if there are any. A trusted rater's label is
    final, unless trusted raters disagree.

    Args:
        source: A file or frame with one label in each row.
        columns: Column names by role, as for `fit`.
        meanings: The meaning of ambiguous outcome values, as for `fit`.
        covariates: The columns of per-row attributes of the two sides, as for `fit`.
        trusted: The raters whose preferences define the correct labels.

    Returns:
        The rows with their consensus and error probabilities, and the fit.

    Raises:
        ValueError: If the table cannot be read, or its rows are not single labels of pairs.

    Example:
        >>> audit("labels.jsonl").rows.sort("wrong_probability", descending=True)  # doctest: +SKIP
    """
    reader = TableReader(source, columns)
    comparisons = _read_labels(reader, meanings, covariates)
    result = fit(comparisons, columns=columns, covariates=covariates, trusted=trusted)
    pairs = find_row_pairs(comparisons)
    if trusted_names := normalize_names(trusted):
        probabilities = infer_trusted_preferences(
            result.model, result.solution, comparisons, pairs, trusted_names
        )
    else:
        probabilities = infer_crowd_preferences(result.model, result.solution, comparisons, pairs)
    probabilities = np.round(probabilities, 12)  # so that rounding errors do not break an exact tie
    labels = _build_label_columns(comparisons, pairs, probabilities, _get_side_names(reader))
    return Audit(result, labels, reader, probabilities > 0.5)


def _read_labels(
    reader: TableReader, meanings: Mapping[Any, Any] | None, covariates: Mapping[str, tuple[str, str]] | None
) -> Comparisons:
    """Read `reader` with `meanings` and `covariates`. Raise `ValueError` unless each row is one label."""
    comparisons = reader.read_comparisons(meanings, prompts=True, criteria=True, covariates=covariates)
    table = reader.table
    is_one_to_one = comparisons.source_row is None or np.array_equal(
        comparisons.source_row, np.arange(len(table.load_frame()))
    )
    if comparisons.answer is not None or reader.is_reshaped or not is_one_to_one:
        raise ValueError(f"{table.name}: an audit needs one label of one pair in each row")
    if len(comparisons.criteria) > 1:
        raise ValueError(f"{table.name} has {len(comparisons.criteria):,} criteria; audit each on its own")
    return split_prompts_by_attachments(reader, comparisons)


def _get_side_names(reader: TableReader) -> list[str]:
    """Return the `consensus` values of the sides: "a" and "b", or `reader`'s winner and loser columns."""
    if "item_a" in reader.roles:
        return ["a", "b"]
    return [reader.table.header[reader.roles[role]] for role in ("winner", "loser")]


def _build_label_columns(
    comparisons: Comparisons, pairs: RowPairs, probabilities: np.ndarray, side_names: list[str]
) -> pl.DataFrame:
    """Return `Audit.labels`.

    Args:
        comparisons: The labels.
        pairs: The pair of each row.
        probabilities: Each row's probability that side a is the better.
        side_names: The `consensus` values for side a and side b.
    """
    error_probabilities = pl.Series(np.where(comparisons.score > 0.5, 1 - probabilities, probabilities))
    is_tie = pl.Series(comparisons.score == 0.5)
    return pl.DataFrame(
        {
            "pair": pairs.indices,
            "pair_labels": np.bincount(pairs.indices)[pairs.indices],
            "consensus": np.select([probabilities > 0.5, probabilities < 0.5], side_names, "tie"),
            "consensus_probability": np.maximum(probabilities, 1 - probabilities),
            "wrong_probability": error_probabilities.set(is_tie, None),
        }
    )
