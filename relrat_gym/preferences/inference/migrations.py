"""Migration steps that several file types share. They refer only to saved keys.

Early formats hold a normal posterior for each rater's asinh 2β, under the keys "levels" (its mean) and
"variances". The numbers in this module belong to those formats, and do not follow the configs.
"""

import numpy as np

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.model.grid import RATIONALITY_GRID


def compute_mean_rationalities(levels: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the mean of each β, where asinh 2β is normal with the mean `levels` and these `variances`."""
    return np.sinh(levels) / 2 * np.exp(variances / 2)


def get_inclusion_mask(arrays: SavedState, rater_count: int) -> np.ndarray:
    """Return "heeded" with the shape (rater_count,). It is a scalar, or absent, if nobody was excluded."""
    if "heeded" not in arrays:
        return np.ones(rater_count, bool)
    shape = (rater_count,) if np.ndim(arrays["heeded"]) else ()
    return np.broadcast_to(arrays.get_array("heeded", shape), rater_count)


def convert_normal_posterior(arrays: SavedState, rater_count: int) -> dict[str, np.ndarray]:
    """Return the arrays of the posterior on the β grid, and its "rationalities", for `rater_count` raters."""
    levels = arrays.get_array("levels", (rater_count,))
    variances = arrays.get_array("variances", (rater_count,))
    residuals = np.arcsinh(2 * RATIONALITY_GRID.rationality) - levels[:, None]
    return {
        "evidence": -(residuals**2) / (2 * variances[:, None] + 1e-6),
        "population": np.array([0.0, np.log(0.3), *np.log(np.array([0.3, 0.1, 0.1]) / 20)]),  # the prior's
        "rationalities": compute_mean_rationalities(levels, variances),
    }


def convert_rater_estimates(arrays: SavedState, rater_count: int, bias_count: int) -> dict[str, np.ndarray]:
    """Return the rater arrays of a reward or planning agent, with `bias_count` zero biases for each rater."""
    posterior = convert_normal_posterior(arrays, rater_count)
    effective_rationalities = posterior["rationalities"] * get_inclusion_mask(arrays, rater_count)
    estimates = {
        "rationalities": effective_rationalities,
        "raters": np.array([effective_rationalities, np.ones(rater_count), np.zeros(rater_count)]),
        "say": np.ones(rater_count),
        "habits": np.zeros((rater_count, bias_count)),
    }
    was_estimated = arrays["variances"].any()
    return estimates | posterior if was_estimated else estimates
