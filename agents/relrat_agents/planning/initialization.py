"""Starting points for the fit of a reward and its trainers, and the marginal likelihood that ranks them.

Q* is not odd in the weights: the worst action for a reward is seldom the best one for its negation. So the
two orientations of a direction have different plans and likelihoods, and each is a separate starting point.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import logsumexp

from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, compute_feature_scale
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG
from relrat_gym.preferences.model.grid import RaterClass, select_coarse_rationalities
from relrat_gym.preferences.model.likelihoods import MultinomialLogit

# The standard deviation of Q-values at which the common grid of β extends from guessing to no errors.
Q_VALUE_STD = 2.0
# A trainer's |β|: the points of that grid that are a factor of 2 apart, which is enough for a starting point.
_MAGNITUDES = select_coarse_rationalities(ratio=2)
_RATIONALITIES = np.r_[_MAGNITUDES, -_MAGNITUDES]
_CLASS_COUNTS = np.take(DEFAULT_PRIOR_CONFIG.class_concentrations, [RaterClass.TYPICAL, RaterClass.CONTRARY])
_LOG_PRIOR = np.log(_CLASS_COUNTS).repeat(len(_MAGNITUDES))
# The grid of a trainer's lapse rate, the fraction of their answers that are unrelated to the Q-values.
_LAPSE_RATES = np.array([0.001, 0.1, 0.35])[:, None, None]


class TrainerEvidence(NamedTuple):
    """How well fixed Q-values explain the answers, with each trainer's β and lapse rate integrated out.

    Attributes:
        log_likelihood: The log marginal likelihood, up to a constant.
        rationalities: Each trainer's posterior mean β, shape (n_trainers,).
        responsibilities: The posterior probability that each answer is not a lapse, shape (n_answers,).
    """

    log_likelihood: float
    rationalities: np.ndarray
    responsibilities: np.ndarray


def propose_directions(block: ChoiceBlock, n_trainers: int) -> np.ndarray:
    """Return three directions of the weights, shape (3, n_weights), from one Newton step at zero weights.

    The first pools all answers. If opposed trainers cancel in it, they do not in the other two, which are the
    two orientations of the first principal component of the trainers' whitened gradients.

    Args:
        block: The answers, linearized at zero weights.
        n_trainers: The number of trainers that the indices in `block` refer to.
    """
    n_actions, _, n_weights = block.features.shape
    deviations = block.features - block.features.mean(axis=0)
    counts = block.counts * (block.raters == np.arange(n_trainers)[:, None])
    gradients = counts @ np.einsum("oa,oaw->aw", block.targets, deviations)
    information = block.compute_information(np.full(block.targets.shape, 1 / n_actions), np.ones(n_trainers))
    factor = cholesky(information + compute_feature_scale([block]) ** 2 * np.eye(n_weights))
    whitened = solve_triangular(factor, gradients.T, trans="T")
    standardized = whitened / np.sqrt(np.maximum(counts.sum(axis=1), 1))
    component = np.linalg.svd(standardized, full_matrices=False).U[:, 0]
    return solve_triangular(factor, np.column_stack([whitened.sum(axis=1), component, -component])).T


def compute_trainer_evidence(
    q_values: np.ndarray, likelihood: MultinomialLogit, counts: np.ndarray
) -> TrainerEvidence:
    """Integrate each trainer's β and lapse rate over a coarse grid, with the population's odds of β < 0.

    Without lapses, one careless step into a fatal state would show that the state is nearly harmless.

    Args:
        q_values: The Q-values in each answer's state, scaled to `Q_VALUE_STD`, shape (n_actions, n_answers).
        likelihood: The answers.
        counts: How often each trainer gave each answer, shape (n_trainers, n_answers). Each answer is one
            trainer's.
    """

    def compute_probabilities(rationality: float) -> np.ndarray:
        """Return the probability of each answer from a trainer with this `rationality` and no lapses."""
        return np.exp(likelihood.compute_derivatives(rationality * q_values).log_likelihood)

    # These arrays have shape (n_lapse_rates, n_rationalities, n_answers or n_trainers).
    deliberate = (1 - _LAPSE_RATES) * np.array([compute_probabilities(beta) for beta in _RATIONALITIES])
    probabilities = deliberate + _LAPSE_RATES * compute_probabilities(0.0)
    log_joint = np.log(probabilities) @ counts.T + _LOG_PRIOR[:, None]
    log_marginals = logsumexp(log_joint, axis=(0, 1))
    posterior = np.exp(log_joint - log_marginals)
    return TrainerEvidence(
        log_likelihood=log_marginals.sum(),
        rationalities=_RATIONALITIES @ posterior.sum(axis=0),
        responsibilities=(posterior @ (counts > 0) * deliberate / probabilities).sum(axis=(0, 1)),
    )
