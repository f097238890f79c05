"""Terms of the structured model: item attributes, and their interactions with rater attributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from relrat_gym.tables.column import parse_numbers
from relrat_gym.tables.comparisons import Comparisons, read_attributes

MAX_TERMS = 200

AttributeTable = dict[str, dict[str, str]]  # column name → item or rater label → cell text


@dataclass(frozen=True)
class AttributeTerm:
    """A term that adds coefficient × item value × rater value to a utility.

    Attributes:
        name: The factors' names, joined by ":".
        item_values: The value of each item, by label.
        rater_values: The value of each rater, by label, or None if the term is the same for all raters.
    """

    name: str
    item_values: dict[str, float]
    rater_values: dict[str, float] | None = None

    def get_item_values(self, items: Sequence[str]) -> np.ndarray:
        """Return the value of each of `items`. An unknown item has the mean value."""
        return _get_values_or_mean(self.item_values, items)

    def compute_differences(self, comparisons: Comparisons) -> np.ndarray:
        """Return the term's value for side a minus that for side b, for each row of `comparisons`."""
        values = self.get_item_values(comparisons.items)
        differences = values[comparisons.item_a] - values[comparisons.item_b]
        if self.rater_values is None:
            return differences
        rater_values = _get_values_or_mean(self.rater_values, comparisons.raters or [""])
        return differences * rater_values[comparisons.rater]


class _Factor(NamedTuple):
    """One factor of a term: a numeric column, or the indicator of one level of a categorical column.

    Attributes:
        name: "column" or "column=level".
        entity: "item" or "rater".
        values: The value of each item or rater, by label.
    """

    name: str
    entity: str
    values: dict[str, float]


def read_attribute_terms(
    comparisons: Comparisons, formulas: Sequence[str] | None, item_attributes: Any, rater_attributes: Any
) -> list[AttributeTerm]:
    """Return the terms that `formulas` describe.

    Args:
        comparisons: The table, whose items and raters must all have attributes.
        formulas: Each is factors joined by ":", where a factor is `column` or `column=level`. By default
            there is one for each column of `item_attributes`.
        item_attributes: A file or frame with a row for each item, or None.
        rater_attributes: A file or frame with a row for each rater, or None.

    Raises:
        ValueError: If a formula or a table is invalid, or there are more than `MAX_TERMS` terms.
    """
    tables = {
        "item": _read_attribute_table(item_attributes, "item", comparisons.items),
        "rater": _read_attribute_table(rater_attributes, "rater", comparisons.raters),
    }
    if formulas is None:
        if rater_attributes is not None:
            raise ValueError("rater attributes need terms that use them, such as 'price:region=north'")
        formulas = [column for column in tables["item"] if column != "item"]

    terms = []
    for formula in [formulas] if isinstance(formulas, str) else formulas:
        expansions = [_expand_factor(text.strip(), tables) for text in formula.split(":")]
        for factors in product(*expansions):
            item_values = _multiply_factors(factors, "item")
            if item_values is None:
                raise ValueError(f"term {formula!r} has no item attribute, so it is equal for all items")
            name = ":".join(factor.name for factor in factors)
            terms.append(AttributeTerm(name, item_values, _multiply_factors(factors, "rater")))
            if len(terms) > MAX_TERMS:
                raise ValueError(f"term {formula!r} exceeds the model's limit of {MAX_TERMS} terms")
    return terms


def parse_numeric_column(cells: dict[str, str], description: str) -> dict[str, float]:
    """Return the text `cells` as numbers, with the same keys.

    Raises:
        ValueError: If a cell is not a finite number. The message starts with `description` and the key.
    """
    numbers = dict(zip(cells, parse_numbers(cells.values()).tolist(), strict=True))
    for label, number in numbers.items():
        if not np.isfinite(number):
            raise ValueError(
                f"{description} {label!r} is {cells[label]!r}, not a plain number such as 1234.5"
            )
    return numbers


def _get_values_or_mean(values: dict[str, float], labels: Sequence[str]) -> np.ndarray:
    """Return `values[label]` for each of `labels`, or the mean of `values` for a missing label."""
    mean = np.mean(list(values.values()))
    return np.array([values.get(label, mean) for label in labels])


def _read_attribute_table(source: Any, entity: str, required_labels: list[str]) -> AttributeTable:
    """Read `source`, which must have a row for each of `required_labels`, and add the column `entity`."""
    table = {} if source is None else read_attributes(source, entity)
    labels = next(iter(table.values()), dict.fromkeys(required_labels))
    if missing := [label for label in required_labels if label not in labels]:
        raise ValueError(
            f"the {entity} attributes have no row for {missing[0]!r} ({len(missing)} missing in all)"
        )
    return {entity: {label: label for label in labels}} | table


def _expand_factor(text: str, tables: dict[str, AttributeTable]) -> list[_Factor]:
    """Return the factors that `text` denotes in `tables`.

    A categorical column expands to an indicator for each level but the first (treatment coding).
    """
    requested_column, has_level, requested_level = (part.strip() for part in text.partition("="))
    entity, column = _find_column(requested_column, tables)
    cells = tables[entity][column]
    spelling_by_level = {cell.casefold(): cell for cell in sorted(cells.values())}
    levels = sorted(spelling_by_level.values(), key=str.casefold)
    if has_level and requested_level.casefold() not in spelling_by_level:
        raise ValueError(f"no {entity} has {column} = {requested_level!r}; the values include {levels[:10]}")
    if not has_level and _is_numeric(levels):
        return [_Factor(column, entity, parse_numeric_column(cells, f"{column} of {entity}"))]

    factors = []
    # One indicator more than `MAX_TERMS` is enough for the caller to detect that the limit is exceeded.
    for level in [requested_level] if has_level else levels[1 : MAX_TERMS + 2]:
        indicator = {label: float(cell.casefold() == level.casefold()) for label, cell in cells.items()}
        factors.append(_Factor(f"{column}={level}", entity, indicator))
    return factors


def _find_column(name: str, tables: dict[str, AttributeTable]) -> tuple[str, str]:
    """Return the entity and the exact name of the one column in `tables` that is `name`, ignoring case."""
    columns = [(entity, column) for entity, table in tables.items() for column in table]
    matches = [(entity, column) for entity, column in columns if column.casefold() == name.casefold()]
    if len(matches) != 1:
        raise ValueError(
            f"{name!r} must name exactly one of the attributes {[column for _, column in columns]}"
        )
    return matches[0]


def _is_numeric(levels: list[str]) -> bool:
    """Return whether a column with the distinct cells `levels` is to be parsed as numbers.

    A column with an empty cell is, so that the parser reports that cell.
    """
    return "" in levels or bool(np.mean([level.lstrip("+-.")[:1].isdigit() for level in levels]) >= 0.5)


def _multiply_factors(factors: Sequence[_Factor], entity: str) -> dict[str, float] | None:
    """Return the product by label of those `factors` that describe `entity`, or None if there are none."""
    columns = [factor.values for factor in factors if factor.entity == entity]
    if not columns:
        return None
    return {label: float(np.prod([column[label] for column in columns])) for label in columns[0]}
