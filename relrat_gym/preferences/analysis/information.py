"""The information in an answer (Yamagata et al. 2024, section 4), and the cost of estimating β."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, expit


def compute_answer_bits(accuracy: ArrayLike) -> np.ndarray:
    """Return I(P) = 1 + P log₂P + (1−P) log₂(1−P), the bits in a binary answer of `accuracy` P."""
    accuracy = np.asarray(accuracy, float)
    return 1 - (entr(accuracy) + entr(1 - accuracy)) / np.log(2)


def compute_jensen_gap(rationalities: ArrayLike, utility_difference: float) -> float:
    """Return E[I(P_k)] − I(E[P_k]), the bits that an answer gains when its rater k is known.

    The rater is drawn uniformly, and has the accuracy P_k = σ(`rationalities`[k] · |`utility_difference`|).
    """
    accuracies = expit(np.asarray(rationalities) * abs(utility_difference))
    return float(compute_answer_bits(accuracies).mean() - compute_answer_bits(accuracies.mean()))


def compute_fisher_covariance(
    utilities: np.ndarray, rationalities: np.ndarray, estimated: bool
) -> np.ndarray:
    """Return the asymptotic covariance of the centered utilities, times the number of answers per rater.

    Args:
        utilities: The true utilities, shape (n_items,). Pairs of items are drawn uniformly.
        rationalities: The true β, shape (n_raters,).
        estimated: Whether β is estimated too. Its mean is then held at the true value, which sets the scale.

    Returns:
        The utilities' block of the pseudo-inverse of the Fisher information, shape (n_items, n_items).
    """
    n_items = len(utilities)
    n_raters = len(rationalities)
    first_items, second_items = np.triu_indices(n_items, 1)
    contrasts = np.eye(n_items)[first_items] - np.eye(n_items)[second_items]
    differences = contrasts @ utilities
    information = np.zeros((n_items + n_raters, n_items + n_raters))
    for rater, rationality in enumerate(rationalities):
        centered_indicator = np.eye(n_raters)[rater] - 1 / n_raters
        jacobian = np.hstack([rationality * contrasts, estimated * np.outer(differences, centered_indicator)])
        outcome_variances = expit(rationality * differences) * expit(-rationality * differences)
        information += jacobian.T * outcome_variances @ jacobian / len(differences)
    return np.linalg.pinv(information, rcond=1e-10, hermitian=True)[:n_items, :n_items]
