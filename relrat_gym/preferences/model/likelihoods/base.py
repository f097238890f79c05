"""The interface of a likelihood, and its average over uncertain logits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from relrat_gym.preferences.model.attenuation import attenuate_mean

# The cap on an option's variance, as a multiple of the smallest in the same choice. The utility of an option
# that nobody picks stays uncertain, but that does not make the choice among the others uncertain.
MAX_VARIANCE_RATIO = 2.0


class Derivatives(NamedTuple):
    """Each answer's log-likelihood, and its first two derivatives with respect to the logits.

    An answer's negative Hessian is diag(`diagonal`) − `coupling` · `coupling`ᵀ.

    Attributes:
        log_likelihood: Shape (n_answers,).
        score: The gradient, shape (n_logits, n_answers).
        diagonal: Shape (n_logits, n_answers).
        coupling: Shape (n_logits, n_answers), or None if the Hessian is diagonal.
    """

    log_likelihood: np.ndarray
    score: np.ndarray
    diagonal: np.ndarray
    coupling: np.ndarray | None = None

    @property
    def curvature(self) -> np.ndarray:
        """The diagonal of the negative Hessian, shape (n_logits, n_answers)."""
        return self.diagonal if self.coupling is None else self.diagonal - self.coupling**2

    def multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        """Return each answer's negative Hessian times its column of `direction`, (n_logits, n_answers)."""
        if self.coupling is None:
            return self.diagonal * direction
        return self.diagonal * direction - self.coupling * (self.coupling * direction).sum(axis=0)


class Likelihood(Protocol):
    """Observed answers together with their choice model."""

    @property
    def attenuation_coefficient(self) -> float:
        """The κ of `attenuate_mean`, for the sum of the variances of an answer's logits."""

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the log-likelihood and its derivatives at `logits`, shape (n_logits, n_answers)."""


@dataclass(frozen=True, eq=False)
class AttenuatedLikelihood:
    """A likelihood whose score is averaged over normally distributed logits.

    With few answers, the posterior mode under the base likelihood is much closer to 0 than the posterior
    mean. The mode under this one approximates that mean.

    Attributes:
        base: The likelihood for known logits.
        variance: The total variance of each answer's logits, shape (n_answers,).
    """

    base: Likelihood
    variance: np.ndarray

    @property
    def attenuation_coefficient(self) -> float:
        """The κ of the base likelihood."""
        return self.base.attenuation_coefficient

    @cached_property
    def _attenuation(self) -> np.ndarray:
        """The factor a = 1 / √(1 + κ · `variance`) on each answer's logits."""
        return attenuate_mean(1, self.variance, self.attenuation_coefficient)

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the derivatives of ℓ(a · `logits`) / a, for the base log-likelihood ℓ and attenuation a."""
        attenuation = self._attenuation
        base = self.base.compute_derivatives(attenuation * logits)
        return Derivatives(
            log_likelihood=base.log_likelihood / attenuation,
            score=base.score,
            diagonal=attenuation * base.diagonal,
            coupling=None if base.coupling is None else np.sqrt(attenuation) * base.coupling,
        )


def sum_option_variances(variances: np.ndarray) -> np.ndarray:
    """Return each answer's total variance for attenuation, from `variances`, shape (n_options, n_answers).

    With more than two options, each is capped at `MAX_VARIANCE_RATIO` times the answer's smallest.
    """
    if len(variances) > 2:
        variances = np.minimum(variances, MAX_VARIANCE_RATIO * variances.min(axis=0))
    return variances.sum(axis=0)


def repeat_answers(likelihood: Any, n_repeats: int, rows: slice = slice(None)) -> Likelihood:
    """Return the dataclass `likelihood` for the answers in `rows`, each repeated `n_repeats` times."""
    arrays = {
        name: value[..., rows].repeat(n_repeats, axis=-1)
        for name, value in vars(likelihood).items()
        if isinstance(value, np.ndarray)
    }
    return replace(likelihood, **arrays)
