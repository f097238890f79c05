"""Parsing of an outcome column, whose cells denote the winning side, name the winning item, or are codes."""

import re
import shlex
from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from relrat_gym.tables.column import Column, parse_numbers
from relrat_gym.tables.labels import Codes
from relrat_gym.tables.schema_detection import SIDE_A_INDICATOR_NAMES, SIDE_NAME_PAIRS, normalize_name
from relrat_gym.tables.table import Table

SCORE_BY_MEANING = {"a": 1.0, "b": 0.0, "tie": 0.5}
HARD_LABEL_SCORES = (0, 0.5, 1)
TIE_PATTERN = re.compile(
    r"tie(\s*\(.*\)|[\s_-]*both[\s_-]*bad)?|(winner\.)?draw|equal|both[\s_-]*(good|bad)|a\s*=\s*b|b\s*=\s*a"
)
SCORE_BY_SIDE_NAME = {
    normalize_name(name): score
    for name_pair in [
        ("a", "b"),
        ("Winner.X", "Winner.Y"),
        *((f"a{'>' * strength}b", f"b{'>' * strength}a") for strength in (1, 2, 3)),
        *((f"b{'<' * strength}a", f"a{'<' * strength}b") for strength in (1, 2, 3)),
        *SIDE_NAME_PAIRS,
    ]
    for name, score in zip(name_pair, (1.0, 0.0), strict=True)
}
EVALICA_ENCODING = {"0": "tie", "1": "a", "2": "b"}
SIGN_PREDICATES = {"negative": np.less, "positive": np.greater}
SOFT_LABEL_SAMPLE_SIZE = 1000
MAX_LIKERT_POINTS = 11


class Outcomes(NamedTuple):
    """The outcome of each row. Each array has shape (n_rows,); see `Comparisons` for their meaning."""

    score: NDArray[np.float64]
    tie: NDArray[np.bool_]
    grade: np.ndarray | None = None


class ItemPairs(NamedTuple):
    """The two items of each row."""

    column_names: tuple[str, str]  # of sides a and b
    items: list[str]
    item_a: Codes
    item_b: Codes


class _ValueMeanings(NamedTuple):
    """What each dictionary value of an outcome column denotes. Each array has shape (n_values,)."""

    scores: NDArray[np.float64]  # of side a; NaN if unknown
    is_tie: NDArray[np.bool_]
    strengths: NDArray[np.float64]  # of the preference; 1 by default


def parse_outcomes(
    table: Table,
    column: Column,
    pairs: ItemPairs,
    meanings: Mapping[object, object],
    *,
    is_named_by_user: bool,
) -> Outcomes:
    """Parse the outcome column of a table of pairs.

    Without `meanings`, the column is interpreted both as sides and as item names. One interpretation must
    be valid for every row, and if both are, they must agree.

    Args:
        table: The table of `column`. It gets a note if the interpretation is not obvious.
        column: The outcome column.
        pairs: The items of each row.
        meanings: The user's meaning for each cell value; see `read_comparisons`.
        is_named_by_user: Whether the user selected `column`, which permits soft labels under any name.

    Raises:
        ValueError: If a cell is empty, unknown or ambiguous.
    """
    return _OutcomeParser(table, column, pairs, meanings, is_named_by_user).parse_rows()


def format_outcome_flags(encoding: Mapping[str, str]) -> str:
    """Return the shell-quoted `--outcome` flags for `encoding`, which maps cell values to meanings."""
    return " ".join(f"--outcome {shlex.quote(f'{value}={meaning}')}" for value, meaning in encoding.items())


class _OutcomeParser:
    """The state of one call of `parse_outcomes`, whose parameters the constructor takes.

    Attributes:
        numbers: Each dictionary value of `column` as a number or NaN, shape (n_values,).
        values: The meaning of each dictionary value, interpreted as a side.
    """

    def __init__(
        self,
        table: Table,
        column: Column,
        pairs: ItemPairs,
        meanings: Mapping[object, object],
        is_named_by_user: bool,
    ) -> None:
        self.table = table
        self.column = column
        self.pairs = pairs
        self.has_user_meanings = bool(meanings)
        self.is_indicator = normalize_name(column.name) in map(normalize_name, SIDE_A_INDICATOR_NAMES)
        self.has_native_name = normalize_name(column.name) == "outcome"
        self.numbers = column.parse_value_numbers(table.decimal_comma)
        is_fraction = (self.numbers > 0) & (self.numbers < 1) & (self.numbers != 0.5)
        holds_scores = self.is_indicator or self.has_native_name or (is_named_by_user and is_fraction.any())
        self.values = self._infer_value_meanings(numbers_are_scores=bool(holds_scores and not meanings))
        if meanings:
            self._apply_user_meanings(meanings)

    def parse_rows(self) -> Outcomes:
        """Return each row's outcome, under the one interpretation that is valid for the whole column."""
        scores = self.values.scores
        is_unknown = np.isnan(scores)
        are_sides_valid = not is_unknown.any()
        # Soft labels can have millions of distinct values, too many to look up among the items.
        has_soft_labels = not np.isin(scores[:SOFT_LABEL_SAMPLE_SIZE], HARD_LABEL_SCORES).all()
        if are_sides_valid and (self.has_user_meanings or self.is_indicator or has_soft_labels):
            return self._parse_as_sides()
        if self.has_user_meanings:
            self._raise_unknown_encoding(is_unknown, is_unknown)
        texts = self.column.get_value_texts().to_list()
        # The native layout's lower-case a and b are sides, even if items are called A and B.
        if self.has_native_name and set(texts) <= SCORE_BY_MEANING.keys() - set(self.pairs.items):
            return self._parse_as_sides()
        winner_by_value = _find_item_codes(texts, self.pairs.items)
        if are_sides_valid and ((winner_by_value < 0) & ~self.values.is_tie).any():
            return self._parse_as_sides()
        return self._parse_as_item_names(winner_by_value, are_sides_valid)

    def _parse_as_sides(self) -> Outcomes:
        """Return each row's outcome from `values`, and note any interpretation that is not obvious."""
        scores, is_tie, strengths = self.values
        is_decisive = np.isin(scores, (0, 1))
        is_graded = len(np.unique(strengths[is_decisive])) > 1
        has_numeric_codes = (
            not (self.is_indicator or self.has_native_name) and np.isfinite(self.numbers).any()
        )
        if self.has_user_meanings or is_graded or has_numeric_codes:
            self.table.notes.append(self._describe_interpretation(is_graded))
        codes = self.column.codes
        grades = None
        if is_graded:
            grades = np.where(is_decisive, strengths, np.where(is_tie, 0, -1)).take(codes)
        return Outcomes(scores.take(codes), is_tie.take(codes), grades)

    def _parse_as_item_names(self, winner_by_value: Codes, are_sides_valid: bool) -> Outcomes:
        """Return each row's outcome with the cells as item names or, if that is invalid, as sides.

        Args:
            winner_by_value: The item that each dictionary value names, or −1, shape (n_values,).
            are_sides_valid: Whether every value also denotes a side or a tie.
        """
        codes = self.column.codes
        side_scores = self.values.scores.take(codes)
        is_tie = self.values.is_tie.take(codes)
        winners = winner_by_value[codes]
        names_a = winners == self.pairs.item_a
        names_b = winners == self.pairs.item_b
        is_valid = names_a | names_b | is_tie
        if is_valid.all():
            name_scores = (1.0 + names_a - names_b) / 2
            is_ambiguous = (is_tie & (names_a | names_b)) | (are_sides_valid & (name_scores != side_scores))
            if is_ambiguous.any():
                self.table.raise_cell_error(
                    self.column,
                    is_ambiguous,
                    "That is ambiguous: it is also the name of an item. "
                    "Write every outcome as left, right or draw, or rename the item.",
                )
            return Outcomes(name_scores, is_tie)
        if are_sides_valid:
            return self._parse_as_sides()
        if (~is_valid).sum() < np.isnan(side_scores).sum():
            hint = "Write the name of the row's winner, or tie, as the other rows do."
            self.table.raise_cell_error(self.column, ~is_valid, hint)
        is_unknown = np.isnan(self.values.scores)
        self._raise_unknown_encoding(is_unknown, needs_meaning=is_unknown | ~np.isnan(self.numbers))

    def _infer_value_meanings(self, numbers_are_scores: bool) -> _ValueMeanings:
        """Interpret each value as a side. If `numbers_are_scores`, a number in [0, 1] is side a's score."""
        numbers = self.numbers
        name_a, name_b = map(normalize_name, self.pairs.column_names)
        if name_a.endswith("1") and name_b.endswith("2") and (numbers == 2).any():
            scores = np.select([numbers == 1, numbers == 2], [1.0, 0.0], np.nan)
        else:
            scores = np.where((numbers >= 0) & (numbers <= 1) & numbers_are_scores, numbers, np.nan)
        score_by_text = SCORE_BY_SIDE_NAME | {name_a: 1.0, name_b: 0.0}
        if numbers_are_scores:
            score_by_text |= {"true": 1.0, "false": 0.0}
        is_tie = np.zeros(len(numbers), bool)
        strengths = np.ones(len(numbers))
        text_indices = np.flatnonzero(np.isnan(numbers))
        text_column = Column(self.column.name, self.column.values.gather(text_indices), text_indices)
        for index, text in zip(text_indices, text_column.get_value_texts(), strict=True):
            is_tie[index] = bool(TIE_PATTERN.fullmatch(text.casefold()))
            scores[index] = 0.5 if is_tie[index] else score_by_text.get(normalize_name(text), np.nan)
            strengths[index] = max(1, text.count(">") + text.count("<"))
        return _ValueMeanings(scores, is_tie, strengths)

    def _apply_user_meanings(self, meanings: Mapping[object, object]) -> None:
        """Overwrite `values` with the user's `meanings`. An exact value takes precedence over a sign."""
        meaning_by_value = {
            str(value).strip().casefold(): str(meaning).strip().casefold()
            for value, meaning in meanings.items()
        }
        if SIGN_PREDICATES.keys() <= meaning_by_value.keys():
            meaning_by_value = {"0": "tie"} | meaning_by_value
        texts = self.column.get_value_texts().str.to_lowercase()
        for value in sorted(meaning_by_value, key=lambda value: value not in SIGN_PREDICATES):
            meaning = meaning_by_value[value]
            score, strength = _parse_meaning(value, meaning)
            is_match = (texts == value).to_numpy() | (self.numbers == parse_numbers([value])[0])
            if value in SIGN_PREDICATES:
                is_match |= SIGN_PREDICATES[value](self.numbers, 0)
                self.values.strengths[is_match] = np.nan_to_num(np.abs(self.numbers[is_match]), nan=1)
            else:
                self.values.strengths[is_match] = strength
            self.values.scores[is_match] = score
            self.values.is_tie[is_match] = meaning == "tie"

    def _describe_interpretation(self, is_graded: bool) -> str:
        """Return a note that lists the values of each outcome, by increasing strength if `is_graded`."""
        scores = self.values.scores
        name_a, name_b = self.pairs.column_names
        if not np.isin(scores, HARD_LABEL_SCORES).all():
            return f"Column {self.column.name!r} was read as the probability that {name_a!r} won."
        texts = self.column.get_value_texts()
        order = np.lexsort([texts.to_numpy(), self.values.strengths])
        clauses = []
        for description, score in {f"{name_a!r} won": 1, f"{name_b!r} won": 0, "a tie": 0.5}.items():
            if examples := texts.gather(order[scores[order] == score]).to_list():
                ellipsis = ", …" if len(examples) > 6 else ""
                clauses.append(f"{', '.join(examples[:6])}{ellipsis} as {description}")
        suffix = " Later values are stronger." if is_graded else ""
        return f"Column {self.column.name!r} was read: {'; '.join(clauses)}.{suffix}"

    def _raise_unknown_encoding(
        self, is_unknown: NDArray[np.bool_], needs_meaning: NDArray[np.bool_]
    ) -> NoReturn:
        """Raise `ValueError` with the `--outcome` flags of each plausible encoding.

        Args:
            is_unknown: A mask of the values whose rows the error reports, shape (n_values,).
            needs_meaning: A mask of the values that the suggested flags cover, shape (n_values,).
        """
        if (is_empty := self.column.match_rows("")).any():
            self.table.raise_cell_error(self.column, is_empty, "Fill in the outcome, or delete the row.")
        indices = np.flatnonzero(needs_meaning)
        texts = self.column.get_value_texts().gather(indices)
        numbers = self.numbers[indices]
        sorted_texts = texts.gather(np.lexsort([texts.to_numpy(), numbers])).to_list()
        encodings = _list_encodings(sorted_texts, numbers)
        alternatives = "; or ".join(f"`{format_outcome_flags(encoding)}`" for encoding in encodings)
        name_a, name_b = self.pairs.column_names
        hint = (
            f"That is ambiguous: a value may mean a ({name_a!r} won), b ({name_b!r} won) or tie. Check how "
            f"the file was encoded, and add the flags that match, such as {alternatives}. "
            "In Python, pass meanings={VALUE: MEANING, ...}."
        )
        if encodings[0] == EVALICA_ENCODING:
            hint += " The first is evalica's Winner enum."
        self.table.raise_cell_error(self.column, is_unknown[self.column.codes], hint)


def _parse_meaning(value: str, meaning: str) -> tuple[float, int]:
    """Return side a's score and the strength for `meaning`, which the user assigned to the cell `value`."""
    if match := re.fullmatch(r"(?P<side>[ab])(?P<strength>[1-9]\d?)?", meaning):
        return SCORE_BY_MEANING[match["side"]], int(match["strength"] or 1)
    score = SCORE_BY_MEANING.get(meaning, parse_numbers([meaning])[0])
    if not 0 <= score <= 1:
        raise ValueError(
            f"the outcome {value!r} must mean a, b, tie, a stronger preference such as a2, or the "
            f"probability that a won, not {meaning!r}."
        )
    return score, 1


def _list_encodings(values: list[str], numbers: NDArray[np.float64]) -> list[dict[str, str]]:
    """Return the plausible meanings of the sorted, unknown `values`. `numbers` holds their numeric forms."""
    is_ternary_sign = len(values) == 3 and numbers.min() == -1
    if (numbers < 0).any() and (numbers > 0).any() and not is_ternary_sign:
        return [{"negative": "a", "positive": "b"}, {"negative": "b", "positive": "a"}]
    if len(values) == 1:
        scales = [["tie"], ["a"], ["b"]]
    elif len(values) == 2:
        scales = [["a", "b"], ["b", "a"]]
    elif len(values) == 3:
        scales = [list(scale) for scale in permutations(["tie", "a", "b"])]
    elif len(values) <= MAX_LIKERT_POINTS and (np.diff(np.sort(numbers)) == 1).all():
        likert_scale = _build_likert_scale(len(values))
        scales = [likert_scale, likert_scale[::-1]]
    else:
        return [dict.fromkeys(values[:7], "MEANING")]
    return [dict(zip(values, scale, strict=True)) for scale in scales]


def _build_likert_scale(point_count: int) -> list[str]:
    """Return the meanings of a symmetric scale of `point_count` points, such as a2, a, tie, b, b2."""
    suffixes = ["", *map(str, range(2, point_count // 2 + 1))]
    midpoint = ["tie"] if point_count % 2 else []
    return [f"a{suffix}" for suffix in reversed(suffixes)] + midpoint + [f"b{suffix}" for suffix in suffixes]


def _find_item_codes(names: list[str], items: list[str]) -> Codes:
    """Return the index in `items` of each of `names`, or −1. Case matters only if it distinguishes items."""
    exact_codes = {item: code for code, item in enumerate(items)}
    caseless_codes: dict[str, int] = {}
    for item, code in exact_codes.items():
        caseless_codes[item.casefold()] = -1 if item.casefold() in caseless_codes else code
    codes = [exact_codes.get(name, caseless_codes.get(name.casefold(), -1)) for name in names]
    return np.array(codes, np.int32)
