"""Migrations of saved planning agents. They refer only to saved keys."""

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.migrations import convert_rater_estimates


def migrate_planning_agent(header: SavedState, arrays: SavedState) -> None:
    """Convert `header`, whose "fits" has been validated, and `arrays` in place to the current format."""
    if header["version"] >= 3:
        return
    # Formats 1 and 2 lack the action that each answer was about. Format 3 saves an unknown action as -1.
    advice = header.get_value("advice", list[tuple[list, int]])
    header["advice"] = [[[*answer, -1], count] for answer, count in advice]
    sizes = header["fits"][0]
    arrays |= convert_rater_estimates(arrays, sizes["trainers"], sizes["actions"] + 1)
