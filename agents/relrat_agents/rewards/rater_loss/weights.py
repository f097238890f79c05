"""How the loss weights each rater, given the posterior of β and the raters' numbers of pairs.

A rater is scored against a model that was trained on that rater's weight. If raters differ in their utilities
rather than in β, a camp that loses weight by chance agrees less with the model, and loses more. So the loss
departs from equal β only on strong evidence, and bounds the influence of a very active rater.
"""

import numpy as np
from scipy.special import expit, logsumexp

from relrat_agents.rewards.rater_loss.config import RaterLossConfig
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import RaterClass


def compute_heterogeneity_probability(
    posterior: RationalityPosterior, has_reference: bool, config: RaterLossConfig
) -> float:
    """Return the probability that the raters in `posterior` share their utilities and differ in β.

    The alternative is that they have one β. It holds if the contrary raters are not a minority, unless
    `has_reference`, in which case the reference rater decides between the two sides.
    """
    side_sizes = posterior.class_probabilities[:, [RaterClass.TYPICAL, RaterClass.CONTRARY]].sum(axis=0)
    if not has_reference and side_sizes.min() > config.max_contrary_fraction * side_sizes.sum():
        return 0.0
    evidence = posterior.evidence
    log_prior = np.log(posterior.population.grid_probabilities)
    heterogeneous_evidence = logsumexp(evidence + log_prior, axis=1).sum()
    homogeneous_evidence = logsumexp(evidence.sum(axis=0) + log_prior)
    return float(expit(heterogeneous_evidence - homogeneous_evidence - config.homogeneity_log_odds))


def compute_sample_weights(
    pair_counts: np.ndarray, duplication_factors: np.ndarray, config: RaterLossConfig
) -> np.ndarray:
    """Return the weight of each rater's pairs, shape (n_raters,), with a mean of 1 over the pairs.

    A rater has `pair_counts` / `duplication_factors` distinct pairs, and the copies of one share its weight.
    Those pairs share the rater's random effect. So their weight is the inverse of the design effect
    1 + intraclass correlation · their number, and no number of labels gives a rater unbounded influence.
    """
    distinct_counts = pair_counts / duplication_factors
    size_biased_count = np.average(distinct_counts, weights=distinct_counts)
    intraclass_correlation = (config.activity_design_effect - 1) / size_biased_count
    weights = 1 / (duplication_factors * (1 + intraclass_correlation * distinct_counts))
    return weights / np.average(weights, weights=pair_counts)
