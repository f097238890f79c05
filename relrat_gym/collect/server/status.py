"""The summary of a study for the organiser's page and for GET /organiser/status."""

import math
from typing import Any

import numpy as np

from relrat_gym.collect.server.context import StudyContext
from relrat_gym.collect.store import select_column, select_value
from relrat_gym.preferences.analysis.classification import FLAGGED_VERDICTS
from relrat_gym.tables.readers.sqlite import connect_to_study, read_view

MAX_LISTED_PARTICIPANTS = 500  # in addition to all who are flagged or excluded
MAX_CURVE_POINTS = 60
MIN_EPISODES_PER_MEAN = 5
_REPORTED_SETTINGS = ("id", "title", "kind", "paused", "questions")


def build_status(study: StudyContext) -> dict[str, Any]:
    """Return the settings, counts, participants and latest refit of `study` as a JSON object."""
    with connect_to_study(study.store.path, verify=False) as database:
        participants = read_view(database, "participants").to_dicts()
        returns = select_column(database, "SELECT total FROM episodes ORDER BY id")
        item_count = select_value(database, "SELECT count(*) FROM items")
    refit_result = study.task.refit_result
    for participant in participants:
        participant |= _describe_rater(refit_result.raters.get(participant["rater"], {}))
    messages = [*refit_result.conclusions, _describe_trend(returns), study.refit_worker.error_message]
    return {name: study.settings[name] for name in _REPORTED_SETTINGS} | {
        "n_items": item_count,
        "n_people": len(participants),
        "n_answers": sum(participant["answers"] for participant in participants),
        "n_episodes": len(returns),
        "people": _select_listed_participants(participants),
        "conclusion": [message for message in messages if message],
        "notes": study.task.notes,
        "ranking": refit_result.top_items,
        "curve": _compute_learning_curve(returns),
        "refitting": study.refit_worker.is_refit_pending,
    }


def _describe_rater(estimates: dict[str, Any]) -> dict[str, Any]:
    """Return the status fields for one rater's `estimates`, which is empty until a refit includes them."""
    fields = {name: estimates.get(name) for name in ("rationality", "verdict", "flags")}
    return fields | {"in_doubt": fields["verdict"] in FLAGGED_VERDICTS or bool(fields["flags"])}


def _select_listed_participants(participants: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the flagged ones of `participants`, then the excluded ones, then the newest of the others."""
    sorted_participants = sorted(
        participants, key=lambda row: (row["in_doubt"], row["excluded"], row["id"]), reverse=True
    )
    priority_count = sum(row["in_doubt"] or row["excluded"] for row in participants)
    return sorted_participants[: priority_count + MAX_LISTED_PARTICIPANTS]


def _compute_learning_curve(returns: list[float]) -> list[float]:
    """Return the means of `returns`, one per episode, in up to `MAX_CURVE_POINTS` consecutive bins."""
    if not returns:
        return []
    bin_count = min(MAX_CURVE_POINTS, math.ceil(len(returns) / MIN_EPISODES_PER_MEAN))
    return [float(bin_returns.mean()) for bin_returns in np.array_split(returns, bin_count)]


def _describe_trend(returns: list[float]) -> str:
    """Return a sentence that compares the last two quarters of `returns`, or "" if they are too short."""
    quarter_length = len(returns) // 4
    if quarter_length < MIN_EPISODES_PER_MEAN:
        return ""
    previous_returns, last_returns = np.array(returns[-2 * quarter_length :]).reshape(2, -1)
    difference = last_returns.mean() - previous_returns.mean()
    standard_error = np.sqrt((previous_returns.var(ddof=1) + last_returns.var(ddof=1)) / quarter_length)
    if abs(difference) <= 2 * standard_error:
        trend = "no clear change"
    else:
        trend = "still rising" if difference > 0 else "falling"
    return (
        f"The last {quarter_length:,} episodes average {last_returns.mean():.4g}, "
        f"against {previous_returns.mean():.4g} before: {trend}."
    )
