"""Migrations of saved fits. They refer only to saved keys.

Format 1 held a normal posterior for each rater's asinh 2β. The formulas and constants here belong to that
format, and reproduce the numbers that those fits were saved with.
"""

import numpy as np

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.migrations import compute_mean_rationalities, get_inclusion_mask

_VERSION_1_CRITICAL_Z = 1.9599639845400536
_VERSION_1_NODE_COUNT = 5


def migrate_fit(header: SavedState, arrays: SavedState) -> None:
    """Convert `header` and `arrays` in place from the format `header["version"]` to the current one."""
    if header["version"] < 2:
        _migrate_from_version_1(header, arrays)
    if header["version"] < 3:
        _migrate_from_version_2(header)


def _migrate_from_version_1(header: SavedState, arrays: SavedState) -> None:
    """Convert `header` and `arrays` in place from format 1 to format 2."""
    model = header.get_section("model")
    model["habits"] = model.get_value("own_biases", int)
    model["attributes"] = model["terms"]
    rater_count = len(model.get_value("raters", list))
    asinh_means = arrays.get_array("levels", (max(rater_count, 1),))
    asinh_variances = arrays.get_array("variances", asinh_means.shape)
    mean = arrays.get_array("mean", (None,))
    shared_count = len(mean) - rater_count * model["habits"]
    threshold_count = model.get_value("cumulative_ties", int)
    arrays.require("mean", shared_count > threshold_count, f"has shape {mean.shape}, too short for the model")

    diagnostics = header.get_section("review")
    _, population_std = header.get_value("population", tuple[float, float])
    summary = _summarize_rationalities(asinh_means, asinh_variances, population_std)
    rater_columns = {name: values[:rater_count].tolist() for name, values in summary.items()}
    rater_columns |= diagnostics.get_section("rater_columns")
    if model["habits"]:
        shared_position_bias = mean[shared_count - 1 - threshold_count]
        rater_columns["position_bias"] = (mean[shared_count:] + shared_position_bias).tolist()
    diagnostics["rater_columns"] = rater_columns
    diagnostics["camps"] = []
    diagnostics["validation"] = diagnostics.get_section("validation") | {"held_out": "answers"}

    step_count, has_converged = header.get_value("progress", tuple[int, bool])
    header["model"] = model
    header["review"] = diagnostics
    header["solution"] = {
        "estimated": bool(asinh_variances.any()),
        "steps": step_count,
        "failure": "" if has_converged else "it ran out of sweeps",
    }
    arrays |= _convert_coefficient_arrays(arrays, model, shared_count)
    arrays |= _convert_rater_arrays(
        asinh_means, asinh_variances, get_inclusion_mask(arrays, len(asinh_means))
    )


def _convert_coefficient_arrays(
    arrays: SavedState, model: SavedState, shared_count: int
) -> dict[str, np.ndarray]:
    """Return format 2's arrays over coefficients.

    Args:
        arrays: The arrays of format 1.
        model: The header's "model" section.
        shared_count: The number of coefficients that are not a rater's position bias.
    """
    coefficient_count = len(arrays["mean"])
    prior_stds = arrays.get_array("spreads", (None,))
    prior_groups = arrays.get_indices("prior_groups", (coefficient_count,), len(prior_stds))
    precisions = arrays.get_array("data_precision", (coefficient_count,)) + prior_stds[prior_groups] ** -2
    return {
        "contexts": np.zeros(0, int),
        "own": arrays.get_array("own", (coefficient_count,))[:shared_count],
        "factor": arrays.get_array("factor", (coefficient_count, None))[:shared_count],
        "variances": model.get_value("prior", int) / precisions,
        "unseen_variances": np.array([prior_stds[0] ** 2, 0]),
        "scales": np.tile([[1.0], [0.0]], len(model.get_value("items", list)) + 1),
    }


def _convert_rater_arrays(
    asinh_means: np.ndarray, asinh_variances: np.ndarray, is_included: np.ndarray
) -> dict[str, np.ndarray]:
    """Return format 2's arrays over raters. Format 1 had no random effects.

    Args:
        asinh_means: The posterior mean of each rater's asinh 2β.
        asinh_variances: Its posterior variance.
        is_included: Whether each rater's answers were used.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(_VERSION_1_NODE_COUNT)
    # The appended entry is for an unseen rater.
    means = np.append(asinh_means, asinh_means.mean())
    stds = np.sqrt(np.append(asinh_variances, asinh_variances.mean() + asinh_means.var()))
    return {
        "rationalities": compute_mean_rationalities(asinh_means, asinh_variances),
        "possible": np.sinh(means[:, None] + stds[:, None] * nodes) / 2,
        "chances": weights / weights.sum(),
        "tastes": np.zeros(len(stds)),
        "saturation": np.where(is_included, 1, np.inf),
        "taste_keys": np.zeros(0, int),
        "known_tastes": np.zeros((2, 0)),
    }


def _migrate_from_version_2(header: SavedState) -> None:
    """Add the keys of format 3 to `header`. In format 2, every answer was about two items."""
    diagnostics = header.get_section("review")
    diagnostics["answers"] = sum(diagnostics.get_value("item_answers", list[float])) / 2
    model_defaults = {"grades": 0, "prompts": [], "styles": {}, "threshold_factors": []}
    header["model"] = model_defaults | header.get_section("model")
    header["review"] = diagnostics
    header["scale"] = "log-odds"
    header["boards"] = {}


def _summarize_rationalities(
    asinh_means: np.ndarray, asinh_variances: np.ndarray, population_std: float
) -> dict[str, np.ndarray]:
    """Return the rater table's columns for β, as format 1 defined them.

    Args:
        asinh_means: The posterior mean of each rater's asinh 2β.
        asinh_variances: Its posterior variance.
        population_std: The prior standard deviation of asinh 2β.
    """
    rater_count = len(asinh_means)
    rationalities = compute_mean_rationalities(asinh_means, asinh_variances)
    # The delta method for dividing every β by their mean.
    unit_gradients = np.cosh(asinh_means) / 2 / rater_count
    unit_sensitivities = np.tanh(asinh_means)
    unit_variance = unit_gradients**2 @ asinh_variances
    variances = (
        asinh_variances * (1 - 2 * unit_sensitivities * unit_gradients)
        + unit_sensitivities**2 * unit_variance
    )
    # Inflation for the uncertainty of the population, in proportion to the prior's weight in the posterior.
    prior_fractions = np.minimum(asinh_variances / (population_std**2 + 1e-12), 1)
    variances = np.maximum(variances, 0) * (1 + (0.5 + 7.5 / rater_count) * prior_fractions)
    centers = np.arcsinh(2 * rationalities / np.exp(variances / 2))
    half_widths = _VERSION_1_CRITICAL_Z * np.sqrt(variances)
    return {
        "rationality": rationalities,
        "se": np.sqrt(np.expm1(variances) * (np.exp(variances) * np.cosh(2 * centers) + 1) / 2) / 2,
        "low": np.sinh(centers - half_widths) / 2,
        "high": np.sinh(centers + half_widths) / 2,
    }
