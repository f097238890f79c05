"""The expected information gain of a question: the mutual information between answer and utilities."""

from functools import lru_cache

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.preferences.analysis.config import DEFAULT_ANALYSIS_CONFIG
from relrat_gym.preferences.inference.online.adf import MIN_PROBABILITY
from relrat_gym.preferences.inference.online.options import compute_softmax


def compute_information_gain(
    means: np.ndarray,
    variances: np.ndarray,
    rationalities: np.ndarray,
    sample_count: int = DEFAULT_ANALYSIS_CONFIG.information_sample_count,
) -> np.ndarray:
    """Return the information gain of each rater's answer in nats, shape (n_raters,).

    Args:
        means: The means of the options' independent normal utilities, shape (n_options,).
        variances: Their variances.
        rationalities: The β of each rater.
        sample_count: The smallest number of Monte Carlo samples.
    """
    utility_samples = means + np.sqrt(variances) * _draw_antithetic_samples(len(means), sample_count)
    return compute_mutual_information(rationalities[:, None, None] * utility_samples)


@jit_compile
def compute_mutual_information(logits: np.ndarray) -> np.ndarray:
    """Return the mutual information in nats between each rater's answer and the index of the true sample.

    `logits` has shape (n_raters, n_samples, n_options), and the samples are equally likely. The result, shape
    (n_raters,), is the entropy of the mean choice distribution minus the mean of the samples' entropies.
    """
    n_raters, n_samples, n_options = logits.shape
    information = np.zeros(n_raters)
    for rater in range(n_raters):
        mean_probabilities = np.zeros(n_options)
        for sample_logits in logits[rater]:
            for option, probability in enumerate(compute_softmax(sample_logits, 1.0)):
                mean_probabilities[option] += probability / n_samples
                information[rater] += probability * np.log(probability + MIN_PROBABILITY) / n_samples
        for probability in mean_probabilities:
            information[rater] -= probability * np.log(probability + MIN_PROBABILITY)
    return information


@lru_cache
def _draw_antithetic_samples(n_options: int, sample_count: int) -> np.ndarray:
    """Return at least `sample_count` normal vectors of length `n_options`, with mean 0 and covariance I.

    The seed is fixed, so the sampling error largely cancels when two questions are compared.
    """
    pair_count = max(sample_count // 2, 2 * n_options)
    samples = np.random.default_rng(0).normal(size=(pair_count, n_options))
    whitened_samples = np.sqrt(pair_count) * np.linalg.qr(samples).Q
    return np.concatenate([whitened_samples, -whitened_samples])
