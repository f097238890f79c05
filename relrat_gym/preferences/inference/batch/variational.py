"""The posterior mean of a few weights under the exact likelihood of choices, for known β.

Rank breaking reproduces a choice's score at one point, but not its average over the posterior. With few
answers, the attenuated pairs then overstate the weights by up to a third of a standard error. Maximizing the
evidence lower bound over the mean of the normal posterior removes that error.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.estimates import WeightPosterior


class LinearChoices(NamedTuple):
    """Choices among equally many options, whose logits are linear in the weights.

    Attributes:
        logits: The logits at the posterior's current mean, shape (n_options, n_choices).
        jacobian: Their derivatives in the weights, shape (n_options, n_choices, n_weights).
        counts: How often each option was chosen, shape (n_options, n_choices).
    """

    logits: np.ndarray
    jacobian: np.ndarray
    counts: np.ndarray


def refine_posterior_mean(
    posterior: WeightPosterior, choices: Sequence[LinearChoices], prior_precision: float, config: SolverConfig
) -> WeightPosterior:
    """Return `posterior` with the mean that maximizes the expected log-posterior, a concave function of it.

    Args:
        posterior: The starting point. Its covariance is kept.
        choices: All the answers.
        prior_precision: The precision of each weight's normal prior, whose mean is 0.
        config: The number of samples and the tolerance.
    """
    factor = posterior.covariance_factor
    n_logits = sum(block.logits.size for block in choices)
    n_samples = int(np.clip(config.logit_sample_budget // n_logits, *config.sample_count_range))
    deviations = factor @ _sample_standard_normal(len(factor), n_samples)
    logit_samples = [block.logits[..., None] + block.jacobian @ deviations for block in choices]

    def compute_loss(whitened_step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative objective at `whitened_step`, in standard errors, and its gradient."""
        step = factor @ whitened_step
        mean = posterior.mean + step
        loss = prior_precision * (mean @ mean) / 2
        gradient = prior_precision * mean
        for block, logits in zip(choices, logit_samples, strict=True):
            log_probabilities = log_softmax(logits + (block.jacobian @ step)[..., None], axis=0)
            loss -= np.vdot(block.counts, log_probabilities.mean(axis=2))
            expected_counts = block.counts.sum(axis=0) * np.exp(log_probabilities).mean(axis=2)
            gradient += np.tensordot(expected_counts - block.counts, block.jacobian)
        return loss, gradient @ factor

    optimum = minimize(
        compute_loss,
        np.zeros(len(factor)),
        jac=True,
        method="L-BFGS-B",
        options={"gtol": config.refinement_tolerance},
    )
    return replace(posterior, mean=posterior.mean + factor @ optimum.x)


def _sample_standard_normal(dimension: int, n_samples: int) -> np.ndarray:
    """Return fixed antithetic samples, shape (`dimension`, `n_samples` rounded down to an even number).

    They are whitened, so their covariance is exact if `dimension` is at most half of `n_samples`.
    """
    noise = np.random.default_rng(0).standard_normal((dimension, n_samples // 2))
    left_vectors, _, right_vectors = np.linalg.svd(noise, full_matrices=False)
    whitened = np.sqrt(max(noise.shape)) * left_vectors @ right_vectors
    return np.hstack([whitened, -whitened])
