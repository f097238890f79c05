"""Migrations of a saved `RaterLoss` state. They refer only to saved keys."""

import numpy as np

from relrat_gym._utils.saved_state import INTEGER, SavedState
from relrat_gym.preferences.inference.migrations import compute_mean_rationalities


def migrate_from_version_1(arrays: SavedState, rater_keys: list[str]) -> None:
    """Convert `arrays` in place to format 2. Format 1 has no names, so its raters are given `rater_keys`."""
    asinh_means = arrays.get_array("levels", (None,))
    saved_count = len(asinh_means)
    if saved_count != len(rater_keys):
        raise ValueError(
            f"this state was saved by a RaterLoss with other raters: {saved_count}, not {len(rater_keys)}"
        )
    row_count, fitted_pair_count = arrays.get_array("counts", (2,), INTEGER)
    differences = arrays.get_array("gaps", (None,))
    columns = [differences, np.ones(len(differences)), arrays.get_array("raters", differences.shape)]
    arrays |= {
        "format": np.array(2),
        "names": np.array(rater_keys, str),
        "rows": np.column_stack(columns)[:row_count],
        "rationalities": compute_mean_rationalities(
            asinh_means, arrays.get_array("variances", asinh_means.shape)
        ),
        "progress": np.array([fitted_pair_count, row_count == len(differences)]),
    }


def migrate_from_version_2(arrays: SavedState) -> None:
    """Convert `arrays` in place to format 3, whose "rows" end with the weight of each pair in the loss.

    Format 2 did not record those weights, so each rater's saved β is used for all of their pairs.
    """
    rows = arrays.get_array("rows", (None, 3))
    _, _, rater_indices = rows.T
    weights_by_index = dict(enumerate(arrays.get_array("rationalities", (None,))))
    weights = [weights_by_index.get(index, 1.0) for index in rater_indices]  # the loader rejects a bad index
    arrays["rows"] = np.column_stack([rows, weights])


def migrate_from_version_3(arrays: SavedState) -> None:
    """Convert `arrays` in place to format 4, in which the loss has its own β and a weight for each rater."""
    rationalities = arrays.get_array("rationalities", (None,))
    arrays |= {"loss_rationalities": rationalities, "sample_weights": np.ones(len(rationalities))}


def migrate_from_version_4(arrays: SavedState) -> None:
    """Convert `arrays` in place to format 5, which has each rater's largest number of copies of a row."""
    arrays["copy_counts"] = np.ones(len(arrays.get_array("rationalities", (None,))), int)
