"""Each rater's β with its credible interval, and the verdict that follows from that interval."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG, ClassificationConfig
from relrat_gym.preferences.analysis.intervals import compute_grid_bounds, summarize_rationalities
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.inference.significance import CONFIDENCE_LEVEL
from relrat_gym.preferences.model.grid import RaterClass

RELIABLE = "reliable"
GUESSING = "indistinguishable from guessing"
CONTRARY = "contrary"
OTHER_UTILITIES = "other utilities"
UNKNOWN = "too few answers to say"
FLAGGED_VERDICTS = [CONTRARY, GUESSING, OTHER_UTILITIES]


class RaterClassification(NamedTuple):
    """The estimates and the verdict of each rater. Every field has shape (n_raters,).

    Attributes:
        rationality: The estimate of β, `RationalityPosterior.rationalities`.
        standard_error: Its posterior standard deviation, including the uncertainty of the unit.
        lower_bound: The lower end of its credible interval.
        upper_bound: The upper end.
        verdict: `RELIABLE`, `UNKNOWN`, or one of `FLAGGED_VERDICTS`.
    """

    rationality: np.ndarray
    standard_error: np.ndarray
    lower_bound: np.ndarray
    upper_bound: np.ndarray
    verdict: np.ndarray


def classify_raters(
    posterior: RationalityPosterior,
    reference_mask: np.ndarray | None = None,
    coverage: float = CONFIDENCE_LEVEL,
    config: ClassificationConfig = DEFAULT_ANALYSIS_CONFIG.classification,
    departure_probabilities: np.ndarray | None = None,
) -> RaterClassification:
    """Return each rater's β, interval and verdict.

    Each interval spans the rater's intervals under both the fitted population and a diffuse one, so that no
    verdict rests only on the other raters.

    Args:
        posterior: The posterior of β.
        reference_mask: Shape (n_raters,). The unit is the mean β of these raters, or of all if None.
        coverage: The probability of each central interval.
        config: The threshold for guessers.
        departure_probabilities: For a learner whose `posterior` has no eccentric class, the probability that
            each rater departs from the others in many states.
    """
    diffuse_posterior = replace(posterior, population=posterior.population.to_diffuse())
    bounds = compute_grid_bounds([posterior, diffuse_posterior], coverage)
    class_probabilities = np.minimum(posterior.class_probabilities, diffuse_posterior.class_probabilities)
    if departure_probabilities is not None:
        class_probabilities[:, RaterClass.ECCENTRIC] = departure_probabilities
    max_guesser_rationality = config.max_guesser_ratio * np.exp(posterior.population.location)
    verdicts = _select_verdicts(bounds, class_probabilities, max_guesser_rationality)

    summary = summarize_rationalities(posterior, bounds, coverage, reference_mask)
    return RaterClassification(*summary, verdicts)


def _select_verdicts(
    bounds: np.ndarray, class_probabilities: np.ndarray, max_guesser_rationality: float
) -> np.ndarray:
    """Return the first verdict whose condition each rater meets, or `UNKNOWN`.

    Args:
        bounds: The intervals, shape (2, n_raters).
        class_probabilities: The probability of each `RaterClass`, shape (n_raters, n_classes).
        max_guesser_rationality: The upper bound below which an interval that contains 0 is a guesser's.
    """
    lower, upper = bounds
    outlier_probabilities = (
        class_probabilities[:, RaterClass.CONTRARY] * (lower < 0)
        + class_probabilities[:, RaterClass.ECCENTRIC]
    )
    conditions = {
        CONTRARY: upper < 0,
        OTHER_UTILITIES: outlier_probabilities > CONFIDENCE_LEVEL,
        RELIABLE: lower > 0,
        GUESSING: upper < max_guesser_rationality,
    }
    return np.select(list(conditions.values()), list(conditions), UNKNOWN)
