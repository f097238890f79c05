"""Reading paired comparisons, and the attributes of their items and raters, from files and data frames."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from relrat_gym.tables.column import Column, mark_repeats
from relrat_gym.tables.labels import (
    encode_optional_labels,
    encode_required_labels,
    qualify_responses,
    unify_letter_case,
)
from relrat_gym.tables.outcomes import ItemPairs, Outcomes, parse_outcomes
from relrat_gym.tables.rankings import build_choice_pairs, combine_keys
from relrat_gym.tables.reshape.best_worst import is_wide_best_worst, unpivot_best_worst
from relrat_gym.tables.reshape.win_matrix import unpivot_win_matrix
from relrat_gym.tables.schema_detection import (
    RESPONSE_ROLES,
    ROLES,
    detect_schema,
    find_column,
    find_role_columns,
    has_response_items,
)
from relrat_gym.tables.sources import open_table
from relrat_gym.tables.table import Table

# For each field of `Comparisons` that holds codes, the field with the labels that they index.
LABEL_FIELD_BY_CODE_FIELD = {
    "item_a": "items",
    "item_b": "items",
    "rater": "raters",
    "prompt": "prompts",
    "category": "categories",
}
_ROLES_WITHOUT_OUTCOMES = ("rater", "item_a", "item_b", "winner", "loser", "prompt", *RESPONSE_ROLES)
_ITEM_ROLES = ("item_a", "item_b", "winner", "loser", "item")

Covariates = Mapping[str, tuple[str, str]]  # for each covariate, the column names of sides a and b


@dataclass(frozen=True, eq=False)
class Comparisons:
    """Paired comparisons in columnar form. Each array has shape (n_comparisons,).

    Attributes:
        items: The sorted item labels.
        raters: The sorted rater labels; empty if the table has no rater column.
        item_a: The index in `items` of the item on side a.
        item_b: The index in `items` of the item on side b.
        rater: The index in `raters`, or 0 if that is empty.
        score: 1 if a won, 0 if b won, 0.5 for a tie, or a soft label; NaN if outcomes were not read.
        tie: Whether the rater declared a tie. It is false for a soft label of 0.5.
        weight: The frequency weight.
        covariates: For each covariate, its value on side a minus that on side b.
        sides_known: Whether a and b are the sides as presented; false if a is by definition the winner.
        notes: Messages for the user on how the table was interpreted.
        criteria: The sorted criterion labels; empty unless they were requested and present.
        criterion: The index in `criteria`, or None.
        prompts: The sorted prompt labels; empty unless they were requested and present.
        prompt: The index in `prompts` (−1 for an empty cell), or None.
        categories: The sorted category labels; empty unless they were requested.
        category: The index in `categories` (−1 for an empty cell), or None.
        items_are_responses: Whether each item belongs to one prompt.
        grade: The strength of the preference (0 for a tie, −1 if ungraded), or None if all are equal.
        source_row: The index of the table row, or None if that equals the comparison's index.
        answer: For a long table, the id of the ranking or set that gave the pair; −1 for an ordinary pair.
        choice: For a long table, the id of the choice that gave the pair; −1 for an ordinary pair.
        weight_factor: For a long table, the ratio of `weight` to the weight of the answer.
    """

    items: list[str]
    raters: list[str]
    item_a: NDArray[np.int32]
    item_b: NDArray[np.int32]
    rater: NDArray[np.int32]
    score: NDArray[np.float64]
    tie: NDArray[np.bool_]
    weight: NDArray[np.float64]
    covariates: dict[str, NDArray[np.float64]]
    sides_known: bool
    notes: list[str]
    criteria: list[str] = field(default_factory=list)
    criterion: NDArray[np.int32] | None = None
    prompts: list[str] = field(default_factory=list)
    prompt: NDArray[np.int32] | None = None
    categories: list[str] = field(default_factory=list)
    category: NDArray[np.int32] | None = None
    items_are_responses: bool = False
    grade: np.ndarray | None = None
    source_row: np.ndarray | None = None
    answer: np.ndarray | None = None
    choice: np.ndarray | None = None
    weight_factor: np.ndarray | None = None

    def __len__(self) -> int:
        """Return the number of comparisons."""
        return len(self.score)

    def get_arrays(self) -> dict[str, Any]:
        """Return the fields that hold arrays, by name. That excludes `covariates` and fields set to None."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def get_informative_mask(self) -> NDArray[np.bool_]:
        """Return a mask of the comparisons between distinct items with a positive weight.

        Raises:
            ValueError: If there is no such comparison.
        """
        is_informative = (self.item_a != self.item_b) & (self.weight > 0)
        if not is_informative.any():
            raise ValueError("no row compares two different items with a weight above 0")
        return is_informative

    def take(self, rows: ArrayLike | slice) -> "Comparisons":
        """Return the comparisons that `rows` (indices, a mask or a slice) selects, with the same labels."""
        indexer: Any = rows
        arrays = {name: array[indexer] for name, array in self.get_arrays().items()}
        covariates = {name: array[indexer] for name, array in self.covariates.items()}
        return replace(self, **arrays, covariates=covariates)

    def drop_unused_labels(self) -> "Comparisons":
        """Return these comparisons re-encoded without the labels that no row refers to."""
        changes: dict[str, Any] = {}
        for label_field in set(LABEL_FIELD_BY_CODE_FIELD.values()):
            labels = getattr(self, label_field)
            if not labels:
                continue
            codes_by_field = {
                code_field: getattr(self, code_field)
                for code_field in LABEL_FIELD_BY_CODE_FIELD
                if LABEL_FIELD_BY_CODE_FIELD[code_field] == label_field
            }
            used_codes = np.setdiff1d(list(codes_by_field.values()), [-1])
            changes[label_field] = [labels[code] for code in used_codes]
            for code_field, codes in codes_by_field.items():
                changes[code_field] = np.searchsorted(np.r_[-1, used_codes], codes) - 1
        return replace(self, **changes)

    def merge_duplicates(self) -> "Comparisons":
        """Return one comparison, with the summed weight, for each group of equal ones, sorted by rater."""
        keys = [self.item_a, self.item_b, self.score, self.tie, self.grade]
        keys += [self.criterion, self.prompt, self.category, *self.covariates.values()]
        other_keys = {str(index): key for index, key in enumerate(keys) if key is not None}
        frame = pl.DataFrame({"rater": self.rater, **other_keys})
        groups = frame.with_columns(weight=self.weight).with_row_index().group_by(frame.columns)
        merged = groups.agg(pl.first("index"), pl.sum("weight")).sort("rater", "index")
        return replace(self.take(merged["index"].to_numpy()), weight=merged["weight"].to_numpy())


def read_comparisons(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    meanings: Mapping[Any, Any] | None = None,
    outcomes: bool = True,
    criteria: bool = False,
    prompts: bool = False,
    covariates: Covariates | None = None,
    by: str | None = None,
) -> Comparisons:
    """Read a file, or a pandas, polars or Arrow frame. A ranking gives a row for each pair that it orders.

    Args:
        source: A path or a frame.
        columns: Column names by role, for columns whose role is not detected from their name.
        meanings: The meaning of each value of the outcome column: "a", "b", "tie", a stronger preference
            such as "a2", or the probability that a won. The keys "negative" and "positive" match all numbers
            of that sign.
        outcomes: If false, read only raters and items: one comparison per row, with score NaN and weight 1.
        criteria: If true, read the criterion column, if there is one. Otherwise the criteria are pooled.
        prompts: If true, read the prompt column, if there is one.
        covariates: For each covariate's name, the two numeric columns that describe sides a and b.
        by: The name of the column that holds each row's category.

    Returns:
        The labels, and arrays with an entry for each comparison.

    Raises:
        ValueError: If the table or a cell is invalid or ambiguous. The message gives the location.
    """
    reader = TableReader(source, columns, outcomes)
    return reader.read_comparisons(meanings, criteria=criteria, prompts=prompts, covariates=covariates, by=by)


def read_attributes(source: Any, key: str) -> dict[str, dict[str, str]]:
    """Read a table of attributes with one row per item or per rater.

    Args:
        source: A path or a frame.
        key: "item" or "rater". The labels are in the column with that role, or else in the first column.

    Returns:
        For each other column's name, the text of its cell by label.

    Raises:
        ValueError: If a label is empty or repeated, or the other columns do not have distinct names.
    """
    if key not in ("item", "rater"):
        raise ValueError(f"key must be 'item' or 'rater', not {key!r}.")
    # Only the first cell is tested, since an attribute's value may also be "judge" or "model".
    table = open_table(source, lambda row: any(row[1:]) and bool(find_role_columns(key, row[:1])))
    key_index = next(iter(find_role_columns(key, table.header)), 0)
    attribute_indices = [index for index, name in enumerate(table.header) if name and index != key_index]
    names = [table.header[index] for index in attribute_indices]
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"{table.name}: beside the {key}, expected columns with distinct names, not {names}."
        )
    key_column, *attribute_columns = table.read_columns([key_index, *attribute_indices])
    labels, (codes,) = encode_required_labels(table, [key_column], key)
    if (is_repeat := mark_repeats(codes)).any():
        hint = f"An earlier row has that {key} too. Keep one row for each."
        table.raise_cell_error(key_column, is_repeat, hint)
    row_labels = [labels[code] for code in codes]
    return {
        column.name: dict(zip(row_labels, column.get_row_texts(), strict=True))
        for column in attribute_columns
    }


class TableReader:
    """Opens a source, detects its schema, and converts its rows to `Comparisons`.

    Args:
        source: A path or a frame.
        columns: The user's column names by role.
        outcomes: Whether to read the outcomes, or only the raters and items.

    Attributes:
        table: The opened source, unpivoted if it has a wide layout.
        is_reshaped: Whether it was unpivoted, so that its rows differ from those of the source.
        roles: The index in `table.header` of each role's column.
        column_overrides: The entries of `columns` that apply to `table`.
        with_outcomes: The value of `outcomes`.

    Raises:
        ValueError: If the source cannot be opened, or its header matches no layout.
    """

    def __init__(self, source: Any, columns: Mapping[str, str] | None, outcomes: bool = True) -> None:
        columns = columns or {}
        if unknown_roles := [role for role in columns if role not in ROLES]:
            raise ValueError(f"{unknown_roles[0]!r} is not a role. The roles are {', '.join(ROLES)}.")
        self.with_outcomes = outcomes
        self.column_overrides = {
            role: name for role, name in columns.items() if outcomes or role in _ROLES_WITHOUT_OUTCOMES
        }
        source_table = open_table(
            source, lambda row: self._matches_layout(row) or is_wide_best_worst(row, self.column_overrides)
        )
        self.table = self._unpivot_if_wide(source_table)
        self.is_reshaped = self.table is not source_table
        self.roles = self._detect_roles()

    def read_comparisons(
        self,
        meanings: Mapping[Any, Any] | None = None,
        *,
        criteria: bool = False,
        prompts: bool = False,
        covariates: Covariates | None = None,
        by: str | None = None,
        known_items: Collection[str] | None = None,
    ) -> Comparisons:
        """Convert the table's rows to comparisons.

        `known_items` is as in `labels.qualify_responses`. The other parameters, and the errors, are those
        of the function `read_comparisons`.
        """
        table = self.table
        meanings = meanings or {}
        covariates = covariates or {}
        is_long = "item" in self.roles
        items_are_responses = "prompt" in self.roles and self.has_response_items()
        columns = self._read_role_columns(prompts or items_are_responses or is_long, covariates, by)

        comparisons = _encode_rows(table, columns, criteria)
        if not is_long:
            comparisons = replace(
                comparisons, **self._read_outcomes(columns, comparisons, meanings)._asdict()
            )
        if meanings and not columns.keys() & {"outcome", "choice"}:
            table.notes.append(f"{table.name} has no outcome column, so the meanings given were not used.")
        if items_are_responses:
            item_count = len(comparisons.items)
            comparisons = split_responses_by_prompt(comparisons, known_items)
            if added_count := len(comparisons.items) - item_count:
                table.notes.append(
                    f"Responses that recur on another prompt, as another item: {added_count:,}."
                )
        if is_long:
            comparisons = _convert_long_table(table, columns, comparisons, meanings, covariates)
        else:
            comparisons = replace(comparisons, covariates=_read_pair_covariates(table, columns, covariates))
        if not prompts:
            comparisons = replace(comparisons, prompts=[], prompt=None)
        if "wins_a" in columns:
            comparisons = _expand_counts(table, columns, comparisons)
        return comparisons

    def has_response_items(self) -> bool:
        """Return whether the column names declare the items to be responses to prompts."""
        return has_response_items(self.table.header, self.roles, self.column_overrides)

    def _matches_layout(self, row: list[str]) -> bool:
        """Return whether `row` is a valid header of one of the standard layouts."""
        try:
            detect_schema(row, self.column_overrides, self.with_outcomes)
        except ValueError:
            return False
        return True

    def _unpivot_if_wide(self, table: Table) -> Table:
        """Return `table` in a standard layout if it is a best-worst table or a win matrix; else unchanged."""
        if not self.with_outcomes or self._matches_layout(table.header):
            return table
        if is_wide_best_worst(table.header, self.column_overrides):
            long_table = unpivot_best_worst(table, self.column_overrides)
            self.column_overrides = {}  # they name columns of the wide table
            return long_table
        if self.column_overrides:
            return table
        return unpivot_win_matrix(table) or table

    def _detect_roles(self) -> dict[str, int]:
        """Return the column index of each role, and add the notes of schema detection to the table."""
        table = self.table
        with table.prefix_errors():
            roles, notes = detect_schema(table.header, self.column_overrides, self.with_outcomes)
        table.notes += notes
        if "prompt" not in self.column_overrides and roles.get("prompt") in table.nested_column_indices:
            name = table.header[roles.pop("prompt")]
            table.notes.append(f"Column {name!r} is nested, so prompts were not allowed for.")
        return roles

    def _read_role_columns(
        self, include_prompt: bool, covariates: Covariates, category_name: str | None
    ) -> dict[str, Column]:
        """Return the columns by role, with the prompt only if `include_prompt`.

        The column `category_name` has the role "category", and a column of `covariates` "covariate NAME".
        """
        indices = {role: index for role, index in self.roles.items() if include_prompt or role != "prompt"}
        with self.table.prefix_errors():
            for column_names in covariates.values():
                indices |= {
                    f"covariate {name}": find_column(self.table.header, name) for name in column_names
                }
            if category_name:
                indices["category"] = find_column(self.table.header, category_name)
        return dict(zip(indices, self.table.read_columns(list(indices.values())), strict=True))

    def _read_outcomes(
        self, columns: dict[str, Column], rows: Comparisons, meanings: Mapping[Any, Any]
    ) -> Outcomes:
        """Return the outcomes of `rows`, from the outcome or score columns in `columns` and `meanings`."""
        table = self.table
        if "outcome" in columns:
            column_names = (columns["item_a"].name, columns["item_b"].name)
            pairs = ItemPairs(column_names, rows.items, rows.item_a, rows.item_b)
            is_named_by_user = "outcome" in self.column_overrides
            return parse_outcomes(
                table, columns["outcome"], pairs, meanings, is_named_by_user=is_named_by_user
            )
        if "score_a" in columns:
            column_a = columns["score_a"]
            column_b = columns["score_b"]
            margins = table.parse_row_numbers(column_a) - table.parse_row_numbers(column_b)
            table.notes.append(f"The higher of {column_a.name!r} and {column_b.name!r} won each row.")
            return Outcomes(score=(1 + np.sign(margins)) / 2, tie=margins == 0)
        return Outcomes(score=np.full(len(rows), 1.0 if self.with_outcomes else np.nan), tie=rows.tie)


def split_responses_by_prompt(
    comparisons: Comparisons, known_items: Collection[str] | None = None
) -> Comparisons:
    """Return `comparisons`, which must have prompts, with a separate item for each response on each prompt.

    `known_items` is as in `labels.qualify_responses`.
    """
    assert comparisons.prompt is not None
    items, (item_a, item_b) = qualify_responses(
        comparisons.items,
        [comparisons.item_a, comparisons.item_b],
        comparisons.prompts,
        comparisons.prompt,
        known_items,
    )
    return replace(comparisons, items=items, item_a=item_a, item_b=item_b, items_are_responses=True)


def _encode_rows(table: Table, columns: dict[str, Column], with_criteria: bool) -> Comparisons:
    """Return one comparison for each row of `columns`, from `table`, with its score uninitialized.

    In a long table, both sides hold the row's only item. Criteria are pooled unless `with_criteria`.
    """
    item_columns = [columns[role] for role in _ITEM_ROLES if role in columns]
    items, item_codes = encode_required_labels(table, item_columns, "item")
    row_count = len(item_codes[0])
    if "rater" in columns:
        raters, (rater_codes,) = encode_required_labels(table, [columns["rater"]], "rater")
    else:
        raters = []
        rater_codes = np.zeros(row_count, np.int32)
    if "weight" in columns:
        weights = table.parse_row_numbers(columns["weight"], allow_negative=False)
    else:
        weights = np.ones(row_count)
    rows = Comparisons(
        items=items,
        raters=raters,
        item_a=item_codes[0],
        item_b=item_codes[-1],
        rater=rater_codes,
        score=np.empty(row_count),
        tie=np.zeros(row_count, bool),
        weight=weights,
        covariates={},
        sides_known="item_a" in columns,
        notes=table.notes,
    )
    if "criterion" in columns:
        criterion_column = unify_letter_case(columns["criterion"])
        if with_criteria:
            criteria, (criterion_codes,) = encode_required_labels(table, [criterion_column], "criterion")
            rows = replace(rows, criteria=criteria, criterion=criterion_codes)
        elif (criterion_count := criterion_column.get_value_texts().n_unique()) > 1:
            table.notes.append(
                f"Answers on {criterion_count:,} criteria were pooled. `relrat winner` keeps them apart."
            )
    if "prompt" in columns:
        prompts, prompt_codes = encode_optional_labels(columns["prompt"])
        rows = replace(rows, prompts=prompts, prompt=prompt_codes)
    if "category" in columns:
        categories, category_codes = encode_optional_labels(unify_letter_case(columns["category"]))
        rows = replace(rows, categories=categories, category=category_codes)
    return rows


def _parse_covariate_column(table: Table, columns: dict[str, Column], name: str) -> NDArray[np.float64]:
    """Return the numbers, shape (n_rows,), in the covariate column `name` among `columns` of `table`."""
    return table.parse_row_numbers(columns[f"covariate {name}"])


def _read_pair_covariates(
    table: Table, columns: dict[str, Column], covariates: Covariates
) -> dict[str, NDArray[np.float64]]:
    """Return side a minus side b for each of `covariates`, from `columns` of the table of pairs `table`."""
    differences = {}
    for name, (name_a, name_b) in covariates.items():
        if name_a == name_b:
            raise ValueError(f"the covariate {name} needs two columns, as in {name}=length_a,length_b")
        values_a = _parse_covariate_column(table, columns, name_a)
        values_b = _parse_covariate_column(table, columns, name_b)
        differences[name] = values_a - values_b
    return differences


def _convert_long_table(
    table: Table,
    columns: dict[str, Column],
    rows: Comparisons,
    meanings: Mapping[Any, Any],
    covariates: Covariates,
) -> Comparisons:
    """Return the pairs that the rankings, ratings or sets of a long table imply.

    Args:
        table: The long table.
        columns: Its columns by role.
        rows: The result of `_encode_rows`.
        meanings: The user's meanings for the values of a `choice` column.
        covariates: The columns of each covariate.
    """
    answer_keys = _encode_answer_keys(table, columns, rows)
    if "rating" in columns and "prompt" in answer_keys:
        max_answer_size = np.bincount(combine_keys(list(answer_keys.values()), len(rows))).max()
        if max_answer_size == 1:
            table.notes.append(
                "No rater rated two items on one prompt, so ratings were compared across prompts."
            )
            del answer_keys["prompt"]
            rows = replace(rows, prompts=[], prompt=None, items_are_responses=False)
    pairs = build_choice_pairs(table, columns, rows.item_a, list(answer_keys.values()), meanings)
    has_unequal_weights = rows.weight[pairs.chosen_rows] != rows.weight[pairs.alternative_rows]
    if has_unequal_weights.any():
        is_invalid = np.isin(np.arange(len(rows)), pairs.alternative_rows[has_unequal_weights])
        table.raise_cell_error(
            columns["weight"], is_invalid, "Give all the rows of an answer the same weight."
        )
    differences = {}
    for name, (name_a, name_b) in covariates.items():
        chosen_values = _parse_covariate_column(table, columns, name_a)[pairs.chosen_rows]
        alternative_values = _parse_covariate_column(table, columns, name_b)[pairs.alternative_rows]
        differences[name] = chosen_values - alternative_values
    chosen = rows.take(pairs.chosen_rows)
    return replace(
        chosen,
        item_b=rows.item_a[pairs.alternative_rows],
        score=pairs.score,
        tie=pairs.score == 0.5,
        weight=chosen.weight * pairs.weight_factor,
        covariates=differences,
        answer=pairs.answer,
        choice=pairs.choice,
        weight_factor=pairs.weight_factor,
    )


def _encode_answer_keys(table: Table, columns: dict[str, Column], rows: Comparisons) -> dict[str, np.ndarray]:
    """Return, by role, the codes of the `columns` of `table` that identify the answer of each of `rows`."""
    if "ranking" in columns and (is_empty := columns["ranking"].match_rows("")).any():
        table.raise_cell_error(columns["ranking"], is_empty, "Fill in the row's ranking, or delete the row.")
    answer_keys: dict[str, np.ndarray] = {"rater": rows.rater} if rows.raters else {}
    for role in ("ranking", "prompt", "criterion"):
        if role in columns:
            column = unify_letter_case(columns[role]) if role == "criterion" else columns[role]
            _, answer_keys[role] = encode_optional_labels(column)
    return answer_keys


def _expand_counts(table: Table, columns: dict[str, Column], rows: Comparisons) -> Comparisons:
    """Return a weighted copy of each of `rows` for each positive win or tie count in `columns` of `table`."""
    score_by_role = {"wins_a": 1.0, "ties": 0.5, "wins_b": 0.0}
    counts = np.zeros((len(rows), len(score_by_role)))
    for index, role in enumerate(score_by_role):
        if role in columns:
            counts[:, index] = table.parse_row_numbers(columns[role], allow_negative=False)
    table.add_row_note("Rows whose counts are all 0", counts.sum(axis=1) == 0)
    row_indices, role_indices = np.nonzero(counts)
    expanded = rows.take(row_indices)
    scores = np.take(list(score_by_role.values()), role_indices)
    weights = expanded.weight * counts[row_indices, role_indices]
    return replace(expanded, score=scores, tie=scores == 0.5, weight=weights, source_row=row_indices)
