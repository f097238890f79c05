"""Whether the outliers of a fit are a minority that may be discounted, or a camp that must be averaged.

Two camps with the utilities s + d and −s + d always fit the model as typical and contrary raters of s.
Reversing one of them discards d, on which they agree. So a large group is reversed only if d is negligible.
"""

import math

import numpy as np

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.identifiability import compute_sign_probabilities
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.inference.significance import SIGN_CONFIDENCE
from relrat_gym.preferences.model.config import PriorConfig
from relrat_gym.preferences.model.grid import RaterClass

OUTLIER_CLASSES = [RaterClass.CONTRARY, RaterClass.ECCENTRIC]


def are_outliers_discountable(rater_posterior: RationalityPosterior, posterior: LaplacePosterior) -> bool:
    """Return whether the outliers in `rater_posterior`, which was evaluated at `posterior`, are not a camp.

    They are never a camp if they do not exceed `PriorConfig.max_outlier_fraction`, and always one if they are
    not outnumbered. In between, the posterior odds decide.
    """
    if count_excess_outliers(rater_posterior) == 0:
        return True
    # Raters of uncertain sign count against the majority, so that an even split is not taken for one.
    typical_count = _count_known_classes(rater_posterior)[RaterClass.TYPICAL]
    if round(rater_posterior.class_probabilities[:, OUTLIER_CLASSES].sum()) >= round(typical_count):
        return False
    prior_config = rater_posterior.population.prior_config
    log_factor = 0.0
    # The Bayes factor concerns contrary raters, so it cannot justify too many eccentric ones.
    if count_excess_outliers(rater_posterior, [RaterClass.ECCENTRIC]) == 0:
        log_factor = compute_reversal_log_factor(posterior, prior_config)
    return log_factor > compute_camp_log_odds(rater_posterior, prior_config.camp_odds)


def compute_camp_log_odds(rater_posterior: RationalityPosterior, camp_odds: float) -> float:
    """Return the log odds of camps in `rater_posterior`, which `compute_reversal_log_factor` must exceed.

    Each excess outlier multiplies the odds by `camp_odds`. So does each eccentric rater, if that raises them:
    such a rater has other utilities rather than negated ones, but almost no weight in the Bayes factor.
    """
    log_odds = math.log(camp_odds)
    eccentric_count = float(_count_known_classes(rater_posterior)[RaterClass.ECCENTRIC])
    return max(count_excess_outliers(rater_posterior), 1) * log_odds + eccentric_count * max(log_odds, 0)


def count_excess_outliers(
    rater_posterior: RationalityPosterior, classes: list[RaterClass] = OUTLIER_CLASSES
) -> float:
    """Return by how many raters the `classes` exceed `PriorConfig.max_outlier_fraction`, or 0.

    The fraction is of the raters in `rater_posterior` whose β has a known sign.
    """
    counts = _count_known_classes(rater_posterior)
    max_fraction = rater_posterior.population.prior_config.max_outlier_fraction
    max_count = max_fraction * (counts.sum() - counts[RaterClass.GUESSER])
    return max(float(counts[classes].sum() - max_count), 0.0)


def _count_known_classes(rater_posterior: RationalityPosterior) -> np.ndarray:
    """Return the expected size of each `RaterClass` among the raters of known sign in `rater_posterior`."""
    has_known_sign = np.maximum(*compute_sign_probabilities(rater_posterior)) > SIGN_CONFIDENCE
    return rater_posterior.class_probabilities[has_known_sign].sum(axis=0)


def compute_reversal_log_factor(posterior: LaplacePosterior, prior_config: PriorConfig) -> float:
    """Return the log Bayes factor for "the raters with β < 0 negate the others' utilities" against "camps".

    The two groups of `posterior` have the utilities s + d and −s + d. The standard deviation of d is that of
    s for camps, and otherwise `prior_config.reversal_error_ratio` times that. The result is 0 if the groups
    share at most one direction, in which any disagreement is a negation.
    """
    gradients = np.zeros((2, posterior.terms.size))
    precisions = np.zeros((2, posterior.terms.size))
    for block in posterior.blocks:
        for group, is_member in enumerate([block.logit_scale > 0, block.logit_scale < 0]):
            gradients[group] += block.design.sum_by_coefficient(is_member * block.score)
            precisions[group] += block.design.sum_by_coefficient(is_member * block.effective_precision)
    is_shared = (posterior.terms.random_effect_scale > 0) & (precisions > 0).all(axis=0)
    overlap = posterior.overlap[is_shared]
    dimension = np.sum(1 / overlap)
    if dimension <= 1:
        return 0.0

    # Each group's Newton step from the shared mean gives its own estimate. Their difference measures 2d.
    variances = 1 / (precisions[:, is_shared] * overlap)
    difference = np.subtract(*(gradients[:, is_shared] * variances))
    precision = 1 / variances.sum(axis=0)
    # The component along s is a difference of |β|, so it is removed, with its degree of freedom.
    mean = posterior.mean[is_shared]
    sum_of_squares = precision @ mean**2 + 1e-30
    difference -= mean * (precision @ (mean * difference)) / sum_of_squares
    degrees_of_freedom = (1 - 1 / dimension) / overlap
    scale = posterior.terms.random_effect_scale[is_shared]
    utility_variances = scale * sum_of_squares / (precision @ (scale / overlap))

    def compute_log_likelihood(std_ratio: float) -> float:
        """Return the log density of `difference` if d has `std_ratio` times the standard deviation of s."""
        variance = 1 / precision + 4 * std_ratio**2 * utility_variances
        return -0.5 * float(degrees_of_freedom @ np.log(variance) + np.sum(difference**2 / variance))

    return compute_log_likelihood(prior_config.reversal_error_ratio) - compute_log_likelihood(1.0)
