"""Migrations of saved advice agents. They refer only to saved keys."""

from collections.abc import Mapping

import numpy as np

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.migrations import convert_normal_posterior
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.attenuation import attenuate_rationality, compute_softmax_coefficient
from relrat_gym.preferences.model.grid import RATIONALITY_GRID

# Every format has these keys, so a file that lacks one is corrupt and gets no default.
_VERSION_1_KEYS = {"answers", "mean", "precision", "tightness", "local", "spreads"}


def migrate_agent(header: SavedState, arrays: SavedState, defaults: Mapping[str, np.ndarray]) -> None:
    """Convert `arrays` in place from the format `header["version"]` to the current one.

    Format 4 only added continuous actions, so format 3 needs no step of its own.

    Args:
        header: The file's header, whose "fits" and "settings" have been validated.
        arrays: The file's arrays.
        defaults: The arrays that an untrained agent would save, for the keys that older formats lack.
    """
    if header["version"] < 3:
        _convert_normal_rater_model(header, arrays, defaults)
    if header["version"] < 5:
        _add_fitted_population(arrays)
    if header["version"] < 6:
        _add_departures(arrays, defaults)
        if "odds" in defaults:  # with drift, these formats reported the posterior mean
            odds = arrays.get_array("odds", defaults["odds"].shape)
            arrays["current_estimates"] = odds @ arrays.get_array("grid", defaults["grid"].shape)


def migrate_continuous_agent(header: SavedState, arrays: SavedState) -> None:
    """Convert the `arrays` of an agent with continuous actions in place, from the format `header["version"]`.

    Formats 4 and 5 have no "estimates". Their agents reported sinh(E[asinh 10β]) / 10.
    """
    if header["version"] < 6:
        posterior = RationalityPosterior.from_state(arrays, header["fits"]["trainers"])
        asinh_means = posterior.compute_expectation(np.arcsinh(10 * RATIONALITY_GRID.rationality))
        arrays["estimates"] = np.sinh(asinh_means) / 10


def _add_departures(arrays: SavedState, defaults: Mapping[str, np.ndarray]) -> None:
    """Add the `defaults` of format 6 to `arrays`, in which nobody departs until the next rater update.

    Until then, "trust" keeps the weights of trainers whom earlier formats excluded or weighted equally.
    """
    arrays["departure_probabilities"] = defaults["departure_probabilities"]
    arrays["utility_variance"] = defaults["utility_variance"]
    arrays["log_ratios"] = np.zeros(len(arrays.get_array("answers", (None, 4))))


def _add_fitted_population(arrays: SavedState) -> None:
    """Start the next rater fit from the reported "population", the only one in `arrays` before format 5."""
    location, log_scale, *log_odds = arrays.get_array("population", (5,), finite=True)
    arrays["fitted_population"] = np.array([location, np.exp(log_scale), *log_odds])


def _convert_normal_rater_model(
    header: SavedState, arrays: SavedState, defaults: Mapping[str, np.ndarray]
) -> None:
    """Convert `arrays` in place from format 1 or 2. The arguments are those of `migrate_agent`.

    These formats keep their utilities, β and log. They lack a table's "forecasts", which the next refit
    computes.
    """
    rater_count = header["fits"]["trainers"]
    action_count = header["fits"]["actions"]
    posterior = convert_normal_posterior(arrays, rater_count)
    if "rationalities" in arrays:  # method="paper"
        arrays["estimates"] = arrays["rationalities"]
    elif header["settings"]["rationality"] == "estimated":
        rationalities = posterior["rationalities"]
        arrays["estimates"] = arrays.get("usual", rationalities / compute_rationality_unit(rationalities))
    arrays["evidence"] = posterior["evidence"]
    arrays["population"] = posterior["population"]
    arrays["due"] = np.full(2, int(arrays.get_array("due", (), finite=True)))
    arrays["forecasts"] = _convert_held_out_utilities(arrays, action_count)
    for key in defaults.keys() - _VERSION_1_KEYS:
        arrays.setdefault(key, defaults[key])


def _convert_held_out_utilities(arrays: SavedState, action_count: int) -> np.ndarray:
    """Return each answer's attenuated utilities, shape (n_answers, `action_count`), from format 1 or 2.

    In `arrays`, each row of "forecasts" has the means and then their total variance. A table has no rows.
    """
    moments = arrays.get_array("forecasts", (None, action_count + 1))
    if not len(moments):
        return np.zeros((len(arrays.get_array("answers", (None, 4))), action_count))
    means = moments[:, :-1]
    variances = moments[:, -1:]
    return attenuate_rationality(1.0, variances, compute_softmax_coefficient(action_count)) * means
