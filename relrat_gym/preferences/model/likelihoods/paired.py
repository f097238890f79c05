"""Likelihoods of paired comparisons: Bradley–Terry, Thurstone, and a cumulative link for ties and grades."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import erfcx, expit, log_ndtr, ndtr

from relrat_gym.preferences.model.attenuation import LOGISTIC_ATTENUATION
from relrat_gym.preferences.model.likelihoods.base import Derivatives

# exp(−40) is below the rounding error of 1, and smaller results take a slow path in `np.exp`.
MAX_ABS_LOGIT = 40

# The log-likelihood of cutpoints that are out of order. The line search rejects any step that reaches it.
INFEASIBLE_LOG_LIKELIHOOD = -1e20


@dataclass(frozen=True, eq=False)
class PairedLikelihood:
    """The Bradley–Terry model P(first option wins) = σ(η), whose one logit η is the options' difference.

    A subclass replaces the logistic link.

    Attributes:
        outcomes: The fraction of each win that goes to the first option, shape (n_answers,).
        attenuation_coefficient: The link's κ; see `attenuate_mean`.
        cdf: The link's distribution function, which maps logits to the first option's win probability.
    """

    outcomes: np.ndarray
    attenuation_coefficient: ClassVar[float] = LOGISTIC_ATTENUATION
    cdf: ClassVar[np.ufunc] = expit

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the log-likelihood and its derivatives at `logits`, shape (1, n_answers)."""
        # Buffers are reused, because on large tables an allocation costs more than the arithmetic.
        buffer = np.abs(logits)
        np.minimum(buffer, MAX_ABS_LOGIT, out=buffer)
        np.negative(buffer, out=buffer)
        odds = np.exp(buffer, out=buffer)
        max_probability = odds + 1
        np.reciprocal(max_probability, out=max_probability)

        # With y the outcome and m = [η ≥ 0]: ℓ = log σ(|η|) + (y − m) η, and ℓ′ = y − m + sign(η) σ(−|η|).
        score = np.subtract(self.outcomes, ~np.signbit(logits), dtype=logits.dtype)
        log_likelihood = np.log(max_probability)
        log_likelihood += score * logits
        min_probability = np.multiply(odds, max_probability, out=buffer)
        curvature = np.multiply(max_probability, min_probability, out=max_probability)
        score += np.copysign(min_probability, logits, out=buffer)
        return Derivatives(log_likelihood[0], score, curvature)


@dataclass(frozen=True, eq=False)
class Thurstone(PairedLikelihood):
    """The Thurstone model P(first option wins) = Φ(η), where Φ is the standard normal CDF."""

    attenuation_coefficient: ClassVar[float] = 1.0
    cdf: ClassVar[np.ufunc] = ndtr

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the log-likelihood and its derivatives at `logits`, shape (1, n_answers)."""
        log_likelihood, score, curvature = np.zeros((3, *logits.shape), logits.dtype)
        for sign, win_fraction in ((1, self.outcomes), (-1, 1 - self.outcomes)):
            margin = sign * logits.astype(float)
            inverse_mills_ratio = np.sqrt(2 / np.pi) / erfcx(-margin / np.sqrt(2))
            log_likelihood += win_fraction * log_ndtr(margin)
            score += win_fraction * sign * inverse_mills_ratio
            curvature += win_fraction * np.clip(inverse_mills_ratio * (margin + inverse_mills_ratio), 0, 1)
        return Derivatives(log_likelihood[0], score, curvature)


@dataclass(frozen=True, eq=False)
class CumulativeLink:
    """An ordinal model with two logits, the difference η and the cutpoint τ ≥ 0.

    P(first option wins) = F(η − τ), P(second option wins) = F(−η − τ), and a tie has the remainder.

    Attributes:
        link: The paired likelihood whose distribution function is F.
        outcomes: The fraction of each win that goes to the first option, shape (n_answers,).
        is_tie: Whether each answer lies between the cutpoints, shape (n_answers,).
    """

    link: type[PairedLikelihood]
    outcomes: np.ndarray
    is_tie: np.ndarray

    @property
    def attenuation_coefficient(self) -> float:
        """The κ of the link."""
        return self.link.attenuation_coefficient

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the log-likelihood and its derivatives at `logits`, whose two rows are η and τ."""
        difference, cutpoint = logits.astype(float)
        is_tie = self.is_tie

        # A tie has the probability F(upper) − F(lower). By symmetry it is evaluated at −|η|, where the
        # subtraction does not cancel. Any other answer mixes log F(upper) and log F(lower) by its outcome.
        sign = np.where(is_tie & (difference > 0), -1, 1)
        upper_limit = np.where(is_tie, sign * difference + cutpoint, difference - cutpoint)
        lower_limit = np.where(is_tie, sign * difference - cutpoint, -difference - cutpoint)
        log_cdf = self.link(np.ones(1))
        upper = log_cdf.compute_derivatives(upper_limit[None])
        lower = log_cdf.compute_derivatives(lower_limit[None])

        # The weights are the log-likelihood's derivatives with respect to log F(upper) and log F(lower).
        cdf_ratio = np.exp(np.minimum(lower.log_likelihood - upper.log_likelihood, -1e-12))
        upper_weight = np.where(is_tie, 1 / (1 - cdf_ratio), self.outcomes)
        lower_weight = 1 - upper_weight
        log_likelihood = np.where(
            is_tie,
            upper.log_likelihood + np.log1p(-cdf_ratio),
            upper_weight * upper.log_likelihood + lower_weight * lower.log_likelihood,
        )
        log_likelihood[(cutpoint < 0) | (is_tie & (cutpoint == 0))] = INFEASIBLE_LOG_LIKELIHOOD

        # The chain rule, with each limit's gradient with respect to (η, τ).
        upper_gradient = np.array([sign, np.where(is_tie, 1, -1)])
        lower_gradient = np.array([np.where(is_tie, sign, -1), -np.ones_like(sign)])
        score = upper_weight * upper.score * upper_gradient + lower_weight * lower.score * lower_gradient
        score_difference = upper.score * upper_gradient - lower.score * lower_gradient
        diagonal, coupling = _factorize_hessian(
            [
                (upper_weight * upper.curvature[0], upper_gradient),
                (lower_weight * lower.curvature[0], lower_gradient),
                (-(is_tie * upper_weight * lower_weight), score_difference),
            ]
        )
        return Derivatives(
            *(array.astype(logits.dtype) for array in (log_likelihood, score, diagonal, coupling))
        )


def _factorize_hessian(components: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return `Derivatives.diagonal` and `.coupling` for the 2 × 2 matrices Σ weight · vector · vectorᵀ.

    `components` lists (weight, vector) pairs, with the shapes (n_answers,) and (2, n_answers).
    """
    curvature = np.maximum(sum(weight * vector**2 for weight, vector in components), 0)
    off_diagonal = sum(weight * vector[0] * vector[1] for weight, vector in components)
    coupling = np.sqrt(np.abs(off_diagonal)) * np.array([np.ones_like(off_diagonal), -np.sign(off_diagonal)])
    return curvature + coupling**2, coupling
