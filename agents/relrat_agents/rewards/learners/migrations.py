"""Migrations of saved reward learners. They refer only to saved keys."""

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.migrations import convert_rater_estimates


def migrate_reward(header: SavedState, arrays: SavedState) -> None:
    """Convert `arrays` in place from `header`'s version. Format 3 only added the trajectories' "ends"."""
    if header["version"] < 2:
        arrays |= convert_rater_estimates(arrays, len(header.get_value("sources", list)), 1)
