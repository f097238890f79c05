"""Conventions for scale and sign. Answers identify only the products β · u, so both must be chosen."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import GRID_REFLECTION, RaterClass

# The β at which `compute_grid_unit` places the most influential raters. It leaves room on the grid both for
# much noisier raters and for a few times more precise ones.
GRID_REFERENCE_RATIONALITY = 2.5


def determine_sign(posterior: RationalityPosterior, reference: int | None) -> int:
    """Return −1 if the utilities must be negated, and otherwise 1. This is the sign rule of every learner.

    Each rater in `posterior` has one vote, whatever their |β| and number of answers. If `reference` is a
    rater's index, only that vote counts.

    The population prior expects few contrary raters. So under utilities that follow a decisive minority, it
    classifies a noisy majority as guessers, who have no vote. Unless most raters have a positive β, the votes
    are therefore taken from the more probable of `posterior` and its refit to the negated utilities.
    """
    orientation = 1
    positive, _ = compute_sign_probabilities(posterior)
    if positive.mean() <= 0.5:
        reflected = _fit_reflected_posterior(posterior)
        if _compute_log_density(reflected) > _compute_log_density(posterior):
            orientation = -1
            posterior = reflected
    positive, negative = compute_sign_probabilities(posterior)
    # A guesser can appear to have either sign, so a rater votes only if one sign is probable.
    voters = np.maximum(positive, negative) > 0.5 if reference is None else reference
    return -1 if orientation * np.sum(positive[voters] - negative[voters]) < 0 else 1


def compute_sign_probabilities(posterior: RationalityPosterior) -> tuple[np.ndarray, np.ndarray]:
    """Return each rater's probability of β > 0 in `posterior`, and that of β < 0, shape (n_raters,) each."""
    probabilities = posterior.class_probabilities
    positive = probabilities[:, RaterClass.TYPICAL] + probabilities[:, RaterClass.ECCENTRIC]
    return positive, probabilities[:, RaterClass.CONTRARY]


def _fit_reflected_posterior(posterior: RationalityPosterior) -> RationalityPosterior:
    """Return the posterior of −β for the evidence in `posterior`, under a population refitted to it."""
    return RationalityPosterior.fit_to_nodes(
        posterior.node_evidence,
        posterior.population.reset_parameters(),
        posterior.interpolation @ GRID_REFLECTION,
        posterior.config,
    )


def _compute_log_density(posterior: RationalityPosterior) -> float:
    """Return the objective of `RationalityPosterior.fit_to_nodes` at the population of `posterior`."""
    stride = math.ceil(len(posterior.node_evidence) / posterior.config.max_population_sample)
    sample = replace(posterior, node_evidence=posterior.node_evidence[::stride])
    log_marginals = logsumexp(sample.evidence, axis=1, b=posterior.population.grid_probabilities)
    log_hyperprior, _ = posterior.population.compute_log_hyperprior()
    return float(log_marginals.sum() + log_hyperprior)


def compute_rationality_unit(rationalities: np.ndarray) -> float:
    """Return the unit in which `rationalities` are reported; see `compute_unit_from_means`."""
    return float(compute_unit_from_means(rationalities.mean(), np.abs(rationalities).mean()))


def compute_unit_from_means(mean: np.ndarray, mean_abs: np.ndarray) -> np.ndarray:
    """Return the `mean` of β, or half of `mean_abs`, the mean of |β|, if contrary raters make that larger."""
    return np.maximum(np.maximum(mean, mean_abs / 2), 1e-9)


def compute_grid_unit(rationalities: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """Return the divisor that moves Σwβ² / Σw|β| of `rationalities` to `GRID_REFERENCE_RATIONALITY`.

    Here w is each rater's entry of `weights`.
    """
    weighted = weights * rationalities
    weighted_mean = weighted @ rationalities / (np.abs(weighted).sum() + 1e-30)
    return float(weighted_mean / GRID_REFERENCE_RATIONALITY) or 1.0
