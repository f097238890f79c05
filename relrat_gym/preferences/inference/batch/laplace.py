"""The Laplace approximation of the posterior of the coefficients and random effects, given the raters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from relrat_gym._utils.threads import parallel_map
from relrat_gym.preferences.inference.batch.block import BlockConstants, LaplaceBlock
from relrat_gym.preferences.inference.batch.newton import NewtonStep, NewtonSystem
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.terms import Terms


@dataclass(frozen=True, eq=False)
class LaplacePosterior:
    """The log-posterior to second order, around `mean` and the random effects in `blocks`.

    Attributes:
        terms: The model's terms, with their current priors.
        raters: The rater parameters on which the posterior is conditioned.
        mean: The shared coefficients, shape (n_coefficients,).
        blocks: The expansion of each design block's log-likelihood.
        overlap: Each coefficient's overlap with the others of its term; see `DesignBlock.overlap`.
        config: The settings for every computation on this posterior.
    """

    terms: Terms
    raters: RaterParameters
    mean: np.ndarray
    blocks: list[LaplaceBlock]
    overlap: np.ndarray
    config: SolverConfig

    @classmethod
    def from_coefficients(
        cls,
        designs: Sequence[DesignBlock],
        terms: Terms,
        raters: RaterParameters,
        coefficients: np.ndarray,
        overlap: np.ndarray | None = None,
        config: SolverConfig = DEFAULT_SOLVER_CONFIG,
    ) -> "LaplacePosterior":
        """Return the expansion for the answers in `designs` around `coefficients`, with random effects of 0.

        The likelihood is not attenuated. `overlap` defaults to 1, and the other arguments set the attributes.
        """

        def expand_block(design: DesignBlock) -> LaplaceBlock:
            """Return the expansion of the log-likelihood of `design`."""
            constants = BlockConstants.from_raters(design, terms, raters)
            standardized_effects = np.zeros(len(design.columns), design.dtype)
            return LaplaceBlock.from_point(constants, coefficients, standardized_effects)

        if overlap is None:
            overlap = np.ones(terms.size)
        return cls(terms, raters, coefficients, parallel_map(expand_block, designs), overlap, config)

    def with_parameters(
        self, terms: Terms, raters: RaterParameters, sign: int = 1, damping: float = 0.0
    ) -> "LaplacePosterior":
        """Return the expansion at the same point, with the likelihood attenuated by the current variances.

        Args:
            terms: The terms with their new priors.
            raters: The new rater parameters.
            sign: −1 negates the random effects and the coefficients that β multiplies.
            damping: The weight of the previous logit variances in the new ones.
        """
        mean = np.where(terms.is_scaled, sign * self.mean, self.mean)
        # Maximum likelihood uses the unattenuated likelihood, so its variances are 0.
        variances = terms.is_proper / (self.data_precision * self.overlap + terms.prior_precision)

        def expand_block(previous: LaplaceBlock) -> LaplaceBlock:
            """Return the new expansion of the block `previous`."""
            design = previous.design
            constants = BlockConstants.from_raters(design, terms, raters)
            std = constants.random_effect_std
            shrinkage = 1 / (1 + std**2 * previous.information * design.overlap)
            # The posterior variance of the sum of the coefficient and the random effect, in logit units.
            logit_variance = (
                constants.logit_scale**2
                * shrinkage
                * (shrinkage * design.gather_coefficients(variances) + std**2)
            )
            logit_variance += damping * (previous.logit_variance - logit_variance)
            # A random effect shrinks with its standard deviation, but does not grow with it.
            divisor = np.maximum(np.maximum(std, previous.random_effect_std), 1e-30)
            standardized_effects = sign * previous.random_effects / divisor
            constants = constants._replace(logit_variance=logit_variance)
            return LaplaceBlock.from_point(constants, mean, standardized_effects)

        blocks = parallel_map(expand_block, self.blocks)
        return LaplacePosterior(terms, raters, mean, blocks, self.overlap, self.config)

    @cached_property
    def log_density(self) -> float:
        """The log-posterior at the point of expansion, up to a constant."""
        penalty = 0.5 * self.terms.prior_precision @ (self.mean - self.terms.prior_mean) ** 2
        return sum(block.log_density for block in self.blocks) - penalty

    @cached_property
    def gradient(self) -> np.ndarray:
        """The gradient of `log_density` with respect to the shared coefficients."""
        penalty_gradient = self.terms.prior_precision * (self.mean - self.terms.prior_mean)
        return sum(block.design.sum_by_coefficient(block.score) for block in self.blocks) - penalty_gradient

    @cached_property
    def data_precision(self) -> np.ndarray:
        """The precision that the answers add to each coefficient, with random effects integrated out."""
        block_precisions = parallel_map(
            lambda block: block.design.sum_by_coefficient(block.effective_precision), self.blocks
        )
        return np.sum(block_precisions, axis=0)

    @cached_property
    def precision(self) -> np.ndarray:
        """Each coefficient's posterior precision, scaled so that a logit's variance is a sum of inverses."""
        return self.data_precision * self.overlap + self.terms.prior_precision

    @cached_property
    def utility_mean_square(self) -> float:
        """The posterior mean square of the coefficients that have random effects, or 1 if none has."""
        scale = self.terms.random_effect_scale
        if not scale.any():
            return 1.0
        return float((self.mean**2 + 1 / self.precision) @ (scale > 0) / scale.sum())

    @property
    def utility_variance(self) -> float:
        """The reference for random effect variances: `utility_mean_square`, or one answer's noise of 1."""
        return max(1.0, self.utility_mean_square)

    @cached_property
    def mean_information(self) -> np.ndarray:
        """The mean precision with which each rater's answers measure one of their own utilities."""
        mean_information = np.zeros(self.raters.n_raters)
        for block in self.blocks:
            design = block.design
            scale = design.gather_coefficients(self.terms.random_effect_scale)
            effective_cell_counts = design.sum_cells_by_rater((scale > 0) / design.overlap)
            total_information = design.sum_cells_by_rater(scale * block.information)
            mean_information[design.raters] = total_information / (effective_cell_counts + 1e-30)
        return mean_information

    def take_newton_step(self) -> "LaplacePosterior | None":
        """Return the expansion after one Newton step, or None if the line search stalls."""
        system = NewtonSystem(
            self.blocks, self.mean, self.gradient, self.data_precision, self.terms.prior_precision
        )
        return self._line_search(system.compute_step(self.config))

    def _line_search(self, step: NewtonStep) -> "LaplacePosterior | None":
        """Return the expansion at the first halving of `step` that meets the Armijo condition, or None.

        A mere increase is not enough: a step can raise the density and still overshoot the mode by far.
        """
        rounding_error = 4 * np.finfo(self.blocks[0].design.dtype).eps * abs(self.log_density)
        for n_halvings in range(self.config.max_line_search_steps):
            step_size = 0.5**n_halvings
            candidate = self._apply_step(step, step_size)
            required_increase = self.config.armijo_fraction * step_size * step.directional_derivative
            if candidate.log_density >= self.log_density + required_increase - rounding_error:
                return candidate
        return None

    def _apply_step(self, step: NewtonStep, step_size: float) -> "LaplacePosterior":
        """Return the expansion around the current point plus `step_size` times `step`."""
        mean = self.mean + step_size * step.coefficients

        def expand_block(previous: LaplaceBlock, effect_step: np.ndarray) -> LaplaceBlock:
            """Return the expansion of the block `previous` after its part `effect_step` of the step."""
            standardized_effects = previous.standardized_effects + step_size * effect_step
            return LaplaceBlock.from_point(previous.constants, mean, standardized_effects)

        return replace(self, mean=mean, blocks=parallel_map(expand_block, self.blocks, step.effects))
