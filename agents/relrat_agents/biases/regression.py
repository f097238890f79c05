"""Softmax regression of one grid's choices on its rewards, with a sparse (Cauchy) prior on the rewards.

The coefficients are the reward of each open cell, followed by a multiplier of the known move cost. Every
reward affects every choice, so the design matrix is small and dense, and the Hessian is factorized.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import xlogy

from relrat_gym.preferences.model.likelihoods import MultinomialLogit

COST_PRIOR_STD = 100.0  # of the move cost's multiplier; it is β, so the prior is diffuse
LOSS_TOLERANCE = 0.3  # nats, which is small beside the log-evidence that separates two biases
MAX_NEWTON_STEPS = 50
MAX_LINE_SEARCH_STEPS = 29


class RegressionResult(NamedTuple):
    """The result of `fit_regression`."""

    coefficients: np.ndarray  # at the posterior mode, shape (n_open_cells + 1,)
    deviance: float
    negative_log_evidence: float  # by Laplace's method


class ChoiceFit(NamedTuple):
    """How well a softmax policy fits the observed choices."""

    deviance: float  # twice the log-likelihood ratio of the saturated model
    probabilities: np.ndarray  # the policy, shape (n_actions, n_cells)


class _Iterate(NamedTuple):
    """The objective at one point."""

    coefficients: np.ndarray
    loss: float  # the negative log-posterior, up to a constant
    choice_fit: ChoiceFit


def compute_choice_fit(logits: np.ndarray, counts: np.ndarray) -> ChoiceFit:
    """Return the fit of the softmax of `logits` to `counts`. Both have shape (n_actions, n_cells)."""
    visit_counts = counts.sum(axis=0)
    # Any action's log-probability is that of action 0 plus the difference of their logits.
    first_action = MultinomialLogit(np.zeros(len(visit_counts), int), len(counts)).compute_derivatives(logits)
    log_likelihood = visit_counts @ first_action.log_likelihood + np.vdot(counts, logits - logits[0])
    saturated_log_likelihood = xlogy(counts, counts).sum() - xlogy(visit_counts, visit_counts).sum()
    return ChoiceFit(2 * (saturated_log_likelihood - log_likelihood), probabilities=first_action.diagonal)


def fit_regression(
    jacobian: np.ndarray, counts: np.ndarray, initial_coefficients: np.ndarray
) -> RegressionResult:
    """Find the posterior mode of the coefficients by Newton's method.

    Args:
        jacobian: The logits are `jacobian @ coefficients`. Its shape is (n_actions, n_cells, n_coefficients).
        counts: The observed choices, shape (n_actions, n_cells).
        initial_coefficients: The starting point.

    Returns:
        The mode, its deviance and the negative log-evidence.
    """
    objective = _Objective(jacobian, counts)
    iterate = objective.evaluate_at(initial_coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        prior_precision = objective.compute_prior_precision(iterate.coefficients)
        gradient, hessian = objective.compute_derivatives(iterate, prior_precision)
        cholesky_factor, is_lower = cho_factor(hessian, check_finite=False)
        newton_step = cho_solve((cholesky_factor, is_lower), gradient, check_finite=False)
        previous_loss = iterate.loss
        iterate = _line_search(objective, iterate, newton_step)
        if previous_loss - iterate.loss < LOSS_TOLERANCE:
            break
    half_log_determinant = np.log(np.diag(cholesky_factor)).sum()
    negative_log_evidence = iterate.loss + half_log_determinant - np.log(prior_precision).sum() / 2
    return RegressionResult(iterate.coefficients, iterate.choice_fit.deviance, negative_log_evidence)


class _Objective:
    """The negative log-posterior that `fit_regression` minimizes."""

    def __init__(self, jacobian: np.ndarray, counts: np.ndarray) -> None:
        """Set the prior's scale from `jacobian`, and keep only the cells that have `counts`."""
        # The scale is the reward that typically changes the logits by 1. A fixed scale would favour the bias
        # under which the rewards have least effect.
        reward_effects = np.linalg.norm((jacobian - jacobian.mean(axis=0))[:, :, :-1], axis=(0, 1))
        self._cauchy_scale = np.exp(-np.log(reward_effects + 1e-9).mean())
        is_visited = counts.any(axis=0)
        self._counts = counts.compress(is_visited, axis=1)
        self._jacobian = jacobian.compress(is_visited, axis=1)
        self._design = self._jacobian.reshape(self._counts.size, -1)

    def evaluate_at(self, coefficients: np.ndarray) -> _Iterate:
        """Return the loss and the policy at `coefficients`."""
        logits = (self._design @ coefficients).reshape(self._counts.shape)
        choice_fit = compute_choice_fit(logits, self._counts)
        reward_penalty = np.log1p((coefficients[:-1] / self._cauchy_scale) ** 2).sum()
        cost_penalty = (coefficients[-1] / COST_PRIOR_STD) ** 2 / 2
        return _Iterate(coefficients, choice_fit.deviance / 2 + (reward_penalty + cost_penalty), choice_fit)

    def compute_prior_precision(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the precisions of the normal prior that is tangent to the prior at `coefficients`.

        Unlike the Cauchy prior's curvature, they are positive, and so is the Hessian.
        """
        return np.append(2 / (self._cauchy_scale**2 + coefficients[:-1] ** 2), COST_PRIOR_STD**-2)

    def compute_derivatives(
        self, iterate: _Iterate, prior_precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian at `iterate`, under a normal prior of `prior_precision`."""
        probabilities = iterate.choice_fit.probabilities
        expected_counts = probabilities * self._counts.sum(axis=0)
        gradient = (expected_counts - self._counts).ravel() @ self._design
        centered_jacobian = self._jacobian - np.einsum("as,asc->sc", probabilities, self._jacobian)
        centered_jacobian *= np.sqrt(expected_counts)[:, :, None]
        weighted_design = centered_jacobian.reshape(self._design.shape)
        hessian = weighted_design.T @ weighted_design
        return gradient + prior_precision * iterate.coefficients, hessian + np.diag(prior_precision)


def _line_search(objective: _Objective, start: _Iterate, newton_step: np.ndarray) -> _Iterate:
    """Return the best point from `start` along `-newton_step`, by doubling or halving the step size.

    Greedy choices need steps longer than Newton's, and a change of plan needs shorter ones.
    """
    best = objective.evaluate_at(start.coefficients - newton_step)
    growth_factor = 2.0 if best.loss < start.loss else 0.5
    for step_size in growth_factor ** np.arange(1, MAX_LINE_SEARCH_STEPS + 1):
        trial = objective.evaluate_at(start.coefficients - step_size * newton_step)
        if trial.loss >= best.loss and best.loss <= start.loss:
            break
        best = trial
    return best
