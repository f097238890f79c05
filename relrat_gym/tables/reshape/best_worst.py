"""Unpivoting of best-worst sets with one row per set, in columns such as item1, item2, best and worst."""

import re
import shlex
from collections.abc import Mapping

import polars as pl

from relrat_gym.tables.column import Column
from relrat_gym.tables.schema_detection import (
    BEST_WORST_ROLES,
    METADATA_ROLES,
    find_column,
    find_role_columns,
    normalize_name,
)
from relrat_gym.tables.table import Table

_ITEM_COLUMN_PATTERN = r"(?:item|option)(\d+|[a-z])"
_SELECTION_COLUMN_PATTERNS = {role: rf"{role}(item|option|position)?" for role in ("best", "worst")}


def is_wide_best_worst(header: list[str], column_overrides: Mapping[str, str]) -> bool:
    """Return whether `header` has this layout, given the user's column names by role, `column_overrides`."""
    if len(_match_columns(header, _ITEM_COLUMN_PATTERN)) < 2:
        return False
    if not column_overrides.keys() <= {*BEST_WORST_ROLES, *METADATA_ROLES}:
        return False
    is_named_by_user = "best" in column_overrides or "best_position" in column_overrides
    return is_named_by_user or len(_match_columns(header, _SELECTION_COLUMN_PATTERNS["best"])) == 1


def unpivot_best_worst(table: Table, column_overrides: Mapping[str, str]) -> Table:
    """Return `table` with one row per item, in the columns `ranking`, `item` and `choice`.

    Args:
        table: A table whose header satisfies `is_wide_best_worst`.
        column_overrides: The user's column names by role.

    Raises:
        ValueError: If a selection is not in its row, or the selections could be either names or positions.
    """
    item_indices = _match_columns(table.header, _ITEM_COLUMN_PATTERN)
    role_indices = _find_role_indices(table, column_overrides)
    keys = [*map(str, item_indices), *role_indices]
    columns = dict(zip(keys, table.read_columns([*item_indices, *role_indices.values()]), strict=True))
    wide_frame = pl.DataFrame({key: column.get_row_texts() for key, column in columns.items()})
    long_frame = (
        wide_frame.with_row_index("ranking")
        .unpivot(index=["ranking", *role_indices], value_name="item")
        .filter(pl.col("item") != "")
    )

    selections = {role: columns[role] for role in _SELECTION_COLUMN_PATTERNS if role in columns}
    index_by_position = _map_positions_to_columns(table.header, item_indices, selections)
    name_predicates = {
        role: pl.col("item").str.to_lowercase() == pl.col(role).str.to_lowercase() for role in selections
    }
    item_column_index = pl.col("variable").cast(pl.Int64)
    position_predicates = {
        role: item_column_index.eq_missing(
            pl.col(role).replace_strict(index_by_position, default=None, return_dtype=pl.Int64)
        )
        for role in selections
    }
    if any(role.endswith("position") for role in column_overrides):
        use_positions = True
    elif "best" in column_overrides or "worst" in column_overrides:
        use_positions = False
    elif normalize_name(selections["best"].name).endswith("position"):
        use_positions = True
    else:
        name_matches = long_frame.select(**name_predicates)
        position_matches = long_frame.select(**position_predicates)
        use_positions = _are_selections_positions(table, selections, name_matches, position_matches)
    if use_positions:
        table.notes.append("The best and worst picks were read as positions among the item columns.")

    choice = pl.lit("")
    for role, is_selected in (position_predicates if use_positions else name_predicates).items():
        matched_rows = long_frame.filter(is_selected, choice == "")["ranking"].to_list()
        is_matched = pl.int_range(len(wide_frame), eager=True).is_in(matched_rows)
        if (is_invalid := (wide_frame[role] != "") & ~is_matched).any():
            instruction = "Give the position of" if use_positions else "Name"
            hint = f"{instruction} one of the row's items, each at most once."
            table.raise_cell_error(selections[role], is_invalid.to_numpy(), hint)
        choice = pl.when(is_selected).then(pl.lit(role)).otherwise(choice)
    return Table.from_frame(
        table.name,
        long_frame.with_columns(choice=choice),
        lambda row_index: table.format_location(long_frame["ranking"][row_index]),
        table.notes,
        table.decimal_comma,
    )


def _match_columns(header: list[str], pattern: str) -> list[int]:
    """Return the indices of the names in `header` whose normalized form matches `pattern`."""
    return [index for index, name in enumerate(header) if re.fullmatch(pattern, normalize_name(name))]


def _find_role_indices(table: Table, column_overrides: Mapping[str, str]) -> dict[str, int]:
    """Return the column index in `table` of each selection and metadata role, given `column_overrides`."""
    candidates = {
        role: _match_columns(table.header, pattern) for role, pattern in _SELECTION_COLUMN_PATTERNS.items()
    }
    candidates |= {role: find_role_columns(role, table.header) for role in METADATA_ROLES}
    role_indices = {role: indices[0] for role, indices in candidates.items() if indices}
    with table.prefix_errors():
        for role, name in column_overrides.items():
            role_indices[role.removesuffix("_position")] = find_column(table.header, name)
    return role_indices


def _map_positions_to_columns(
    header: list[str], item_indices: list[int], selections: Mapping[str, Column]
) -> dict[str, int]:
    """Map each value in `selections` that can denote one of `item_indices` in `header` to that index.

    The column `option_b` is denoted by `option_b`, `b` or 2. Numbering starts from 0 if any value is 0.
    """
    values = {value for column in selections.values() for value in column.get_value_texts()}
    names = {index: normalize_name(header[index]) for index in item_indices}
    suffixes = {index: re.sub(_ITEM_COLUMN_PATTERN, r"\1", name) for index, name in names.items()}
    numbers = {
        index: int(suffix) if suffix.isdigit() else ord(suffix) - ord("a") + 1
        for index, suffix in suffixes.items()
    }
    offset = min(numbers.values()) if values & {"0", "0.0"} else 0
    index_by_key = {str(number - offset): index for index, number in numbers.items()}
    index_by_key |= {suffix: index for index, suffix in suffixes.items() if not suffix.isdigit()}
    index_by_key |= {name: index for index, name in names.items()}
    keys = {
        value: normalize_name(value) if value[:1].isalpha() else value.removesuffix(".0") for value in values
    }
    return {value: index_by_key[key] for value, key in keys.items() if key in index_by_key}


def _are_selections_positions(
    table: Table, selections: Mapping[str, Column], name_matches: pl.DataFrame, position_matches: pl.DataFrame
) -> bool:
    """Return whether the selections are positions rather than item names.

    Names remain plausible while they match half as many cells as positions do, so that a few typing errors
    do not change the interpretation.

    Args:
        table: The wide table.
        selections: Its columns "best" and, optionally, "worst".
        name_matches: For each of `selections`, a mask of the long table's rows that it selects by name.
        position_matches: The same masks for selection by position.

    Raises:
        ValueError: If both interpretations are plausible, and they differ.
    """
    if name_matches.equals(position_matches):
        return False
    name_match_count = sum(name_matches.sum().row(0))
    position_match_count = sum(position_matches.sum().row(0))
    if 2 * name_match_count < position_match_count:
        return True
    selection_count = sum(int((~column.match_rows("")).sum()) for column in selections.values())
    if position_match_count < selection_count:
        return False

    def format_column_flags(role_suffix: str) -> str:
        """Return the `--column` flags that give each selection column its role with `role_suffix`."""
        assignments = (f"{role}{role_suffix}={column.name}" for role, column in selections.items())
        return " ".join(f"--column {shlex.quote(assignment)}" for assignment in assignments)

    raise ValueError(
        f"{table.name}: column {selections['best'].name!r} is ambiguous. If it holds positions among the "
        f"item columns, add `{format_column_flags('_position')}`. If it holds the items' names, add "
        f"`{format_column_flags('')}`. In Python, pass columns={{ROLE: NAME, ...}}."
    )
