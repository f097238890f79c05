"""Priors on a term's coefficients. All but the fixed one estimate their variance by empirical Bayes."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import softmax

# The standard deviation that stands for a flat prior. It only fixes directions that no answer identifies.
FLAT_PRIOR_STD = 1e4


class CoefficientStatistics(NamedTuple):
    """The posterior summary from which a prior is re-estimated. Each field has shape (term size,).

    Attributes:
        mean: The posterior mean.
        data_precision: The precision that the answers contribute, without the prior's.
        degrees_of_freedom: Each coefficient's contribution to the effective number of parameters.
    """

    mean: np.ndarray
    data_precision: np.ndarray
    degrees_of_freedom: np.ndarray


class Prior(Protocol):
    """Independent normal distributions for the coefficients of a term."""

    @property
    def mean(self) -> np.ndarray | float:
        """The prior mean of each coefficient, or one for all."""

    @property
    def variance(self) -> np.ndarray | float:
        """The prior variance of each coefficient, or one for all."""

    def update_hyperparameters(self, statistics: CoefficientStatistics) -> "Prior":
        """Return the prior after one empirical Bayes update from the posterior `statistics`."""


@dataclass(frozen=True, eq=False)
class FixedNormalPrior:
    """A normal prior with a known `variance` and `mean`. The default is flat."""

    variance: np.ndarray | float = FLAT_PRIOR_STD**2
    mean: np.ndarray | float = 0.0

    def update_hyperparameters(self, statistics: CoefficientStatistics) -> "FixedNormalPrior":
        """Return this prior, which does not depend on `statistics`."""
        return self


@dataclass(frozen=True)
class NormalPrior:
    """A normal prior with one estimated variance for the whole term.

    Attributes:
        scale: The initial standard deviation. The hyperprior counts as one coefficient of this size.
        max_std: The upper bound of the standard deviation, which noiseless answers would increase forever.
        estimated_variance: The current estimate, or None before the first update.
        mean: The prior mean.
    """

    scale: float = 1.0
    max_std: float = 5.0
    estimated_variance: float | None = None
    mean: float = 0.0

    @classmethod
    def from_scale(cls, scale: float) -> "NormalPrior":
        """Return the default prior for coefficients that are multiplied by `scale`."""
        return cls(scale, scale * cls.max_std)

    @property
    def variance(self) -> float:
        """The estimated variance, or `scale`² before the first update."""
        return self.estimated_variance or self.scale**2

    def update_hyperparameters(self, statistics: CoefficientStatistics) -> "NormalPrior":
        """Return MacKay's (1992) update: the sum of squares in `statistics` over their degrees of freedom."""
        sum_of_squares = self.scale**2 + statistics.mean @ statistics.mean
        return self.with_variance(sum_of_squares / (1 + statistics.degrees_of_freedom.sum()))

    def with_variance(self, variance: float) -> "NormalPrior":
        """Return a copy with the given `variance`, capped at `max_std`²."""
        return replace(self, estimated_variance=min(float(variance), self.max_std**2))


@dataclass(frozen=True, eq=False)
class StudentPrior:
    """Student's t prior as a scale mixture of normals, with an estimated scale for each group.

    Its heavy tails suit action values, most of which differ little while a few differ greatly.

    Attributes:
        groups: Each coefficient's group index, shape (n_coefficients,).
        scales: Each group's initial scale, shape (n_groups,).
        scale_dof: The hyperprior's weight on `scales`, as a number of precisely measured coefficients.
        group_stds: Each group's current scale.
        local_precision: Each coefficient's prior precision over that of its group.
        tail_dofs: The degrees of freedom of the t distribution below 0, and above 0.
        max_scale_ratio: The upper bound of `group_stds` / `scales`, which noiseless answers would increase
            forever.
        mean: The prior mean.
    """

    groups: np.ndarray
    scales: np.ndarray
    scale_dof: float
    group_stds: np.ndarray
    local_precision: np.ndarray
    tail_dofs: tuple[float, float] = (2.0, 2.0)
    max_scale_ratio: float = 20.0
    mean: float = 0.0

    @cached_property
    def variance(self) -> np.ndarray:
        """Each coefficient's prior variance, shape (n_coefficients,)."""
        return (self.group_stds**2)[self.groups] / self.local_precision

    def update_hyperparameters(self, statistics: CoefficientStatistics) -> "StudentPrior":
        """Return MacKay's update from `statistics`, of each group's scale and then each coefficient's."""
        n_groups = len(self.scales)
        squares = self.local_precision * statistics.mean**2
        group_squares = np.bincount(self.groups, squares, n_groups) / self.scale_dof
        group_dof = np.bincount(self.groups, statistics.degrees_of_freedom, n_groups) / self.scale_dof
        group_stds = np.sqrt((self.scales**2 + group_squares) / (1 + group_dof))
        group_stds = np.minimum(group_stds, self.max_scale_ratio * self.scales)
        standardized = statistics.mean / group_stds[self.groups]
        tail_dof = np.where(standardized <= 0, *self.tail_dofs)
        local_precision = (tail_dof + statistics.degrees_of_freedom) / (tail_dof + standardized**2)
        return replace(self, group_stds=group_stds, local_precision=local_precision)


@dataclass(frozen=True, eq=False)
class ScaleMixturePrior:
    """A mixture of zero-mean normals with estimated weights: adaptive shrinkage (Stephens 2017).

    Each coefficient is given the normal prior that shrinks it to the same posterior mean as the mixture.

    Attributes:
        variance: The variance of that normal prior for each coefficient, or one initial value for all.
        component_stds: The standard deviations of the mixture's components, in ascending order.
        n_em_steps: The number of EM steps for the mixture weights in one update.
        mean: The prior mean.
    """

    variance: np.ndarray | float = 1.0
    component_stds: np.ndarray = field(default_factory=lambda: np.array([0.01, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]))
    n_em_steps: int = 20
    mean: float = 0.0

    def update_hyperparameters(self, statistics: CoefficientStatistics) -> "ScaleMixturePrior":
        """Return the prior with the mixture weights, and so each variance, fitted to `statistics`."""
        stds = self.component_stds
        natural_mean = statistics.mean * (statistics.data_precision + 1 / self.variance)
        # These arrays have shape (n_coefficients, n_components).
        posterior_variances = 1 / (stds**-2 + statistics.data_precision[:, None])
        log_determinant_ratios = np.log(posterior_variances / stds**2)
        log_likelihoods = (
            0.5 * natural_mean[:, None] ** 2 * posterior_variances + 0.5 * log_determinant_ratios
        )
        likelihoods = softmax(log_likelihoods, axis=1)

        weights = self._fit_mixture_weights(likelihoods)
        shrinkage = (likelihoods * posterior_variances) @ weights / (likelihoods @ weights)
        precision = np.maximum(1 / shrinkage - statistics.data_precision, stds[-1] ** -2)
        return replace(self, variance=1 / precision)

    def _fit_mixture_weights(self, likelihoods: np.ndarray) -> np.ndarray:
        """Return the components' weights by EM, from `likelihoods`, shape (n_coefficients, n_components).

        Their prior is proportional to 1 / `component_stds`, and counts as one coefficient.
        """
        prior_weights = 1 / self.component_stds / (1 / self.component_stds).sum()
        weights = prior_weights
        for _ in range(self.n_em_steps):
            expected_counts = weights * (1 / (likelihoods @ weights) @ likelihoods)
            weights = (expected_counts + prior_weights) / (len(likelihoods) + 1)
        return weights
