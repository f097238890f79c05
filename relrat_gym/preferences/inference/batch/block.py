"""The second-order expansion of the log-likelihood of one design block.

Random effects are stored divided by their prior standard deviation (the non-centred parameterization), so a
rater whose random effects have variance 0 needs no special case.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import AttenuatedLikelihood, Derivatives, sum_option_variances
from relrat_gym.preferences.model.terms import Terms


class BlockConstants(NamedTuple):
    """The attributes of a `LaplaceBlock` that are constant during a Newton step."""

    design: DesignBlock
    rater_weights: np.ndarray
    logit_scale: np.ndarray
    score_scale: np.ndarray
    random_effect_std: np.ndarray
    logit_variance: np.ndarray

    @classmethod
    def from_raters(cls, design: DesignBlock, terms: Terms, raters: RaterParameters) -> "BlockConstants":
        """Return the constants of `design` for the given `terms` and `raters`, with `logit_variance` 0."""
        logit_scale = design.broadcast_to_cells(raters.logit_scale)
        if not terms.is_scaled.all():
            logit_scale[~terms.is_scaled.take(design.columns)] = 1
        rater_weights = raters.moment_ratio / design.dispersion
        rater_std = design.broadcast_to_cells(np.sqrt(raters.random_effect_variance))
        return cls(
            design=design,
            rater_weights=rater_weights,
            logit_scale=logit_scale,
            score_scale=logit_scale * design.broadcast_to_cells(rater_weights),
            random_effect_std=rater_std * design.gather_coefficients(np.sqrt(terms.random_effect_scale)),
            logit_variance=np.zeros_like(logit_scale),
        )


@dataclass(frozen=True, eq=False)
class LaplaceBlock:
    """A block's log-likelihood to second order. Arrays have shape (n_cells,) unless stated otherwise.

    Attributes:
        design: The block's answers.
        rater_weights: Each rater's moment ratio over the dispersion, shape (n_raters,). It multiplies their
            log-likelihood.
        logit_scale: The factor from a coefficient to the logit: β, or 1 for a term that β does not multiply.
        score_scale: `logit_scale` times the rater's weight.
        random_effect_std: The prior standard deviation of the cell's random effect.
        logit_variance: The variance of the cell's contribution to a logit, which attenuates the likelihood.
        standardized_effects: The random effect over `random_effect_std`.
        log_density: The weighted log-likelihood plus the log prior of the random effects, a scalar.
        score: The log-likelihood's derivative with respect to the cell's coefficient.
        information: The negative of its second derivative.
    """

    design: DesignBlock
    rater_weights: np.ndarray
    logit_scale: np.ndarray
    score_scale: np.ndarray
    random_effect_std: np.ndarray
    logit_variance: np.ndarray
    standardized_effects: np.ndarray
    log_density: float
    score: np.ndarray
    information: np.ndarray

    @classmethod
    def from_point(
        cls, constants: BlockConstants, coefficients: np.ndarray, standardized_effects: np.ndarray
    ) -> "LaplaceBlock":
        """Return the expansion around the shared `coefficients` and the cells' `standardized_effects`."""
        design = constants.design
        random_effects = constants.random_effect_std * standardized_effects
        _, derivatives = _evaluate_likelihood(constants, coefficients, random_effects)
        rater_log_likelihoods = design.sum_answers_by_rater(derivatives.log_likelihood)
        log_density = rater_log_likelihoods @ constants.rater_weights[design.raters]
        log_density -= 0.5 * np.square(standardized_effects).sum(dtype=float)
        curvature = design.sum_by_cell(derivatives.curvature, squared=True)
        return cls(
            *constants,
            standardized_effects=standardized_effects,
            log_density=log_density,
            score=constants.score_scale * design.sum_by_cell(derivatives.score),
            information=constants.score_scale * constants.logit_scale * curvature,
        )

    @property
    def constants(self) -> BlockConstants:
        """The attributes that do not depend on the point of expansion."""
        return BlockConstants(
            self.design,
            self.rater_weights,
            self.logit_scale,
            self.score_scale,
            self.random_effect_std,
            self.logit_variance,
        )

    @property
    def random_effects(self) -> np.ndarray:
        """Each cell's random effect, in the units of its coefficient."""
        return self.random_effect_std * self.standardized_effects

    @cached_property
    def design_effect(self) -> np.ndarray:
        """The factor by which the random effect reduces the cell's information about its coefficient."""
        return 1 + self.random_effect_std**2 * self.information * self.design.overlap

    @cached_property
    def effective_precision(self) -> np.ndarray:
        """The precision that the cell adds to its coefficient, with the random effect integrated out.

        However many answers the rater gives, it stays below the inverse of the random effect's variance.
        """
        return self.information / self.design_effect

    def evaluate_likelihood(self, coefficients: np.ndarray) -> tuple[np.ndarray, Derivatives]:
        """Return the logits at `coefficients`, and the derivatives there. They are too large to cache."""
        return _evaluate_likelihood(self.constants, coefficients, self.random_effects)

    def compute_hessian(self, coefficients: np.ndarray) -> Derivatives:
        """Return each answer's second derivatives at `coefficients`. The other fields are left empty."""
        _, derivatives = self.evaluate_likelihood(coefficients)
        return derivatives._replace(log_likelihood=np.empty(0), score=np.empty(0))


def _evaluate_likelihood(
    constants: BlockConstants, coefficients: np.ndarray, random_effects: np.ndarray
) -> tuple[np.ndarray, Derivatives]:
    """Return the logits for `coefficients` and `random_effects`, and the attenuated derivatives there."""
    design = constants.design
    logits = design.compute_logits(
        constants.logit_scale * (design.gather_coefficients(coefficients) + random_effects)
    )
    variance = sum_option_variances(design.compute_logits(constants.logit_variance, squared=True))
    return logits, AttenuatedLikelihood(design.likelihood, variance).compute_derivatives(logits)
