"""Detection of a table's schema: which column has which role, judged by the names in the header."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_RATER_NAMES = ["rater", "judge", "worker", "observer", "annotator", "performer", "participant"]

# In all these lists, an earlier name takes precedence over a later one.
SIDE_NAME_PAIRS = [
    ("item_a", "item_b"),
    ("model_a", "model_b"),
    ("left", "right"),
    ("condition_a", "condition_b"),
    ("option_a", "option_b"),
    ("item_1", "item_2"),
    ("condition_1", "condition_2"),
    ("home_team", "away_team"),
    ("home", "away"),
    ("response_a", "response_b"),
    ("response_1", "response_2"),
]
WINNER_LOSER_NAME_PAIRS = [
    ("winner", "loser"),
    ("candidate_chosen", "candidate_not_chosen"),
    ("chosen", "rejected"),
    ("chosen", "not_chosen"),
    ("winner_name", "loser_name"),
    ("winner_text", "loser_text"),
]
SIDE_A_INDICATOR_NAMES = ["is_a_selected", "selected_a"]  # outcome columns in which 1 is a win for side a
COLUMN_NAMES_BY_ROLE = {
    "item": ["item", "model", "candidate", "condition", "item_id", "option", "alternative", "response"],
    "rater": [
        *_RATER_NAMES,
        *(f"{name}_id" for name in _RATER_NAMES),
        "judge_hash",
        "user",
        "user_id",
        "session_id",
    ],
    "item_a": [name_a for name_a, _ in SIDE_NAME_PAIRS],
    "item_b": [name_b for _, name_b in SIDE_NAME_PAIRS],
    "winner": list(dict.fromkeys(winner for winner, _ in WINNER_LOSER_NAME_PAIRS)),
    "loser": [loser for _, loser in WINNER_LOSER_NAME_PAIRS],
    "outcome": [
        "outcome",
        "winner",
        *SIDE_A_INDICATOR_NAMES,
        "label",
        "winner_name",
        "preference",
        "overall_preference",
        "grade",
        "selected",
        "score",
    ],
    "weight": ["weight", "weights"],
    "criterion": ["criterion", "criteria"],
    "prompt": [
        "prompt_id",
        "question_id",
        "scene_id",
        "prompt",
        "question",
        "scene",
        "query_id",
        "query",
        "instruction",
        "segment",
        "context",
    ],
    "ranking": ["ranking", "ranking_id", "set", "set_id", "choice_set", "race", "race_id"],
    "rank": ["rank", "place"],
    "rating": ["rating", "score", "stars", "points"],
    "choice": ["choice", "chosen", "picked", "selected", "best_worst"],
    "wins_a": ["wins_a", "winner_model_a"],
    "ties": ["ties", "winner_tie"],
    "score_a": ["score_a", "home_score", "home_goals"],
    "score_b": ["score_b", "away_score", "away_goals"],
    "wins_b": ["wins_b", "winner_model_b"],
}
# Normalized names that denote the outcome only if no column suggests another layout.
_AMBIGUOUS_OUTCOME_NAMES = ("preference", "overallpreference", "grade", "selected", "score")
# Normalized names of a first item column whose items are responses to prompts.
_RESPONSE_COLUMN_NAMES = ("chosen", "responsea", "response1", "response")
# Synonyms of roles, with which the user also declares that the items are responses to prompts.
RESPONSE_ROLES = {"chosen": "winner", "rejected": "loser", "response_a": "item_a", "response_b": "item_b"}
# The selections of a best-worst set in one row, as item names or as positions among the item columns.
BEST_WORST_ROLES = ("best", "worst", "best_position", "worst_position")
ROLES = [*COLUMN_NAMES_BY_ROLE, *RESPONSE_ROLES, *BEST_WORST_ROLES]
METADATA_ROLES = ("rater", "weight", "criterion", "prompt")  # optional in every layout with outcomes


class Layout(NamedTuple):
    """The roles that a table of one type must have, and those that it may have."""

    required_roles: tuple[str, ...]
    optional_roles: tuple[str, ...]

    @property
    def roles(self) -> tuple[str, ...]:
        """The required roles, followed by the optional ones."""
        return self.required_roles + self.optional_roles


class Schema(NamedTuple):
    """The result of `detect_schema`."""

    column_index_by_role: dict[str, int]
    notes: list[str]  # on the columns that matched a role and were not used


_LAYOUTS_WITH_OUTCOMES = [
    Layout(("item_a", "item_b", "outcome"), METADATA_ROLES),
    Layout(("item_a", "item_b", "wins_a", "wins_b"), (*METADATA_ROLES, "ties")),
    Layout(("item_a", "item_b", "score_a", "score_b"), METADATA_ROLES),
    Layout(("winner", "loser"), METADATA_ROLES),
    Layout(("item", "rank"), ("ranking", *METADATA_ROLES)),
    Layout(("item", "choice"), ("ranking", *METADATA_ROLES)),
    Layout(("item", "rating"), ("ranking", *METADATA_ROLES)),
]
_LAYOUTS_WITHOUT_OUTCOMES = [
    Layout(("item_a", "item_b"), ("rater", "prompt")),
    Layout(("winner", "loser"), ("rater", "prompt")),
]


def normalize_name(name: str) -> str:
    """Return `name` case-folded, without spaces and punctuation, so that `Item A` equals `item_a`."""
    return re.sub(r"[\s_().-]+", "", name.casefold())


def format_column_list(header: list[str]) -> str:
    """Return a sentence that lists the first names in `header`, for error messages."""
    return f"The columns are: {', '.join(repr(name[:40]) for name in header[:40]) or 'none'}."


def find_column(header: list[str], name: str) -> int:
    """Return the index in `header` of the column `name`, matched exactly or else after normalization.

    Raises:
        ValueError: If no column matches, or several do.
    """
    indices = [index for index, column_name in enumerate(header) if column_name == name.strip()]
    if not indices and (normalized_name := normalize_name(name)):
        indices = [
            index
            for index, column_name in enumerate(header)
            if normalize_name(column_name) == normalized_name
        ]
    if len(indices) != 1:
        raise ValueError(
            f"{len(indices) or 'no'} columns are called {name!r}; expected one. {format_column_list(header)}"
        )
    return indices[0]


def find_role_columns(role: str, header: list[str]) -> list[int]:
    """Return the indices in `header` of the columns with a known name for `role`, in order of precedence."""
    normalized_header = [normalize_name(name) for name in header]
    return [
        index
        for known_name in map(normalize_name, COLUMN_NAMES_BY_ROLE[role])
        for index, name in enumerate(normalized_header)
        if name == known_name
    ]


def detect_schema(header: list[str], column_overrides: Mapping[str, str], with_outcomes: bool) -> Schema:
    """Select the layout that best matches `header`, and assign a column to each of its roles.

    Args:
        header: The column names.
        column_overrides: The user's column names by role, which take precedence over the known names.
        with_outcomes: Whether the layout must include the outcomes, or only the pairs of items.

    Raises:
        ValueError: If a required role has no column, or the assignment is ambiguous or inconsistent.
    """
    override_indices = {
        RESPONSE_ROLES.get(role, role): find_column(header, name) for role, name in column_overrides.items()
    }
    if len(set(override_indices.values())) < len(override_indices):
        raise ValueError(f"one column is given two roles in {dict(column_overrides)}.")
    candidates = _find_candidate_columns(header, override_indices)

    def measure_mismatch(layout: Layout) -> tuple[int, float]:
        """Return the number of overrides that `layout` lacks, and the fraction of its roles not found."""
        missing_count = sum(not candidates[role] for role in layout.required_roles)
        return len(override_indices.keys() - layout.roles), missing_count / len(layout.required_roles)

    layout = min(_LAYOUTS_WITH_OUTCOMES if with_outcomes else _LAYOUTS_WITHOUT_OUTCOMES, key=measure_mismatch)
    if missing_roles := [role for role in layout.required_roles if not candidates[role]]:
        raise ValueError(_format_missing_roles(header, missing_roles))
    if with_outcomes and (unused_roles := override_indices.keys() - layout.roles):
        raise ValueError(
            f"the role {min(unused_roles)} cannot be combined with {', '.join(layout.required_roles)}."
        )
    return _assign_columns(header, {role: candidates[role] for role in layout.roles if candidates[role]})


def has_response_items(
    header: list[str], column_index_by_role: Mapping[str, int], column_overrides: Mapping[str, str]
) -> bool:
    """Return whether the items are responses, each specific to its prompt, rather than models.

    `header` and `column_overrides` are as in `detect_schema`, and `column_index_by_role` is its result.
    """
    if not RESPONSE_ROLES.keys().isdisjoint(column_overrides):
        return True
    item_role = next(role for role in ("item_a", "winner", "item") if role in column_index_by_role)
    column_name = normalize_name(header[column_index_by_role[item_role]])
    return item_role not in column_overrides and column_name in _RESPONSE_COLUMN_NAMES


def _find_candidate_columns(header: list[str], override_indices: Mapping[str, int]) -> dict[str, list[int]]:
    """Return each role's possible indices in `header`, by precedence, given those in `override_indices`."""
    candidates = {
        role: [index for index in find_role_columns(role, header) if index not in override_indices.values()]
        for role in COLUMN_NAMES_BY_ROLE
    }
    candidates |= {role: [index] for role, index in override_indices.items()}
    has_other_layout = candidates["wins_a"] or candidates["score_a"] or candidates["loser"]
    if "outcome" not in override_indices and has_other_layout:
        candidates["outcome"] = [
            index
            for index in candidates["outcome"]
            if normalize_name(header[index]) not in _AMBIGUOUS_OUTCOME_NAMES
        ]
    if "rating" not in override_indices and (candidates["item_a"] or candidates["item_b"]):
        candidates["rating"] = []  # in a table of pairs, a score is not the rating of one item
    candidates["prompt"] = candidates["prompt"][:1]  # a prompt's id and its text are redundant
    return candidates


def _assign_columns(header: list[str], candidates: Mapping[str, list[int]]) -> Schema:
    """Assign each role the first of its `candidates`, which are indices into `header`, and note the rest."""
    schema = Schema(column_index_by_role={}, notes=[])
    for role, (index, *other_indices) in candidates.items():
        schema.column_index_by_role[role] = index
        name = header[index]
        for other_name in (header[other_index] for other_index in other_indices):
            if normalize_name(other_name) == normalize_name(name):
                raise ValueError(f"several columns are called {name!r}. Rename all but one.")
            # A response column beside a model column holds that model's output, so it is no alternative.
            if not normalize_name(other_name).startswith("response"):
                schema.notes.append(f"Took column {name!r} as {role}, not {other_name!r}.")
    return schema


def _format_missing_roles(header: list[str], missing_roles: list[str]) -> str:
    """Return the error message for a `header` that has no column for `missing_roles`."""
    first_row = " ".join(header)
    if re.fullmatch(r"[\d\s.,+-]+", first_row):
        return (
            f"there is no header: the first row is {first_row[:80]!r}. Add one that names the "
            "columns, such as rater,winner,loser, and separate the cells with commas or tabs."
        )
    rank_flags = (
        "--column rating=NAME if higher is better, --column rank=NAME if lower is better, "
        "or --column choice=NAME for picks"
    )
    flags = " ".join(rank_flags if role == "rank" else f"--column {role}=NAME" for role in missing_roles)
    return (
        f"found no column for {', '.join(missing_roles)}. {format_column_list(header)} "
        f"Rename them, or add {flags}."
    )
