"""The Newton equations for the coefficients and random effects, solved by conjugate gradients."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from relrat_gym._utils.threads import parallel_map
from relrat_gym.preferences.inference.batch.block import LaplaceBlock
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.model.likelihoods import Derivatives


class NewtonStep(NamedTuple):
    """An approximate solution of the Newton equations.

    Attributes:
        coefficients: The step in the shared coefficients, shape (n_coefficients,).
        effects: The step in each block's standardized random effects.
        directional_derivative: The log-posterior's gradient times the whole step.
    """

    coefficients: np.ndarray
    effects: list[np.ndarray]
    directional_derivative: float


class NewtonSystem:
    """The equations H · step = gradient, for the negative Hessian H of the log-posterior.

    A vector holds the shared coefficients, followed by each block's standardized random effects. H is never
    formed. The preconditioner is the exact inverse of H without the elements that link different
    coefficients, so it accounts for the correlation between a coefficient and its random effects.

    Args:
        blocks: The expansions of the log-likelihood around `coefficients`.
        coefficients: The current shared coefficients, shape (n_coefficients,).
        gradient: The log-posterior's gradient with respect to them.
        data_precision: The precision that the answers add to each, with random effects integrated out.
        prior_precision: The prior precision of each.
    """

    def __init__(
        self,
        blocks: Sequence[LaplaceBlock],
        coefficients: np.ndarray,
        gradient: np.ndarray,
        data_precision: np.ndarray,
        prior_precision: np.ndarray,
    ) -> None:
        """Evaluate the answers' Hessians and the full gradient."""
        self._blocks = blocks
        self._dtype = blocks[0].design.dtype
        self._prior_precision = prior_precision
        self._schur_diagonal = data_precision + prior_precision
        segment_sizes = [len(coefficients), *(len(block.score) for block in blocks)]
        self._segments = [slice(*bounds) for bounds in pairwise(accumulate(segment_sizes, initial=0))]
        self._hessians = parallel_map(lambda block: block.compute_hessian(coefficients), blocks)
        effect_gradients = [
            block.random_effect_std * block.score - block.standardized_effects for block in blocks
        ]
        self._gradient = self._join_vector(gradient, effect_gradients)

    def compute_step(self, config: SolverConfig) -> NewtonStep:
        """Return the step, within `config.cg_tolerance` or after `config.max_cg_steps` iterations."""
        shape = (len(self._gradient), len(self._gradient))
        step, _ = cg(
            LinearOperator(shape, self._multiply_hessian, dtype=self._dtype),
            self._gradient,
            rtol=config.cg_tolerance,
            maxiter=config.max_cg_steps,
            M=LinearOperator(shape, self._apply_preconditioner, dtype=self._dtype),
        )
        return NewtonStep(*self._split_vector(step), directional_derivative=float(self._gradient @ step))

    def _split_vector(self, vector: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return views of the coefficients' segment of `vector`, and of each block's."""
        coefficients, *effects = [vector[segment] for segment in self._segments]
        return coefficients, effects

    def _join_vector(self, coefficients: np.ndarray, effects: Sequence[np.ndarray]) -> np.ndarray:
        """Return the concatenation of `coefficients` and each block's `effects`."""
        return np.concatenate([coefficients, *effects], dtype=self._dtype)

    def _multiply_hessian(self, direction: np.ndarray) -> np.ndarray:
        """Return H · `direction`."""
        coefficient_direction, effect_directions = self._split_vector(direction)

        def multiply_block(
            block: LaplaceBlock, hessian: Derivatives, effect_direction: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            """Return the contribution of `block` to the coefficients' segment, and its own segment."""
            design = block.design
            cell_direction = (
                design.gather_coefficients(coefficient_direction) + block.random_effect_std * effect_direction
            )
            logit_direction = design.compute_logits(block.logit_scale * cell_direction)
            product = block.score_scale * design.sum_by_cell(hessian.multiply_hessian(logit_direction))
            return design.sum_by_coefficient(product), block.random_effect_std * product + effect_direction

        products = parallel_map(multiply_block, self._blocks, self._hessians, effect_directions)
        coefficient_products, effect_products = zip(*products, strict=True)
        prior_product = self._prior_precision * coefficient_direction
        return self._join_vector(sum(coefficient_products) + prior_product, effect_products)

    def _apply_preconditioner(self, residual: np.ndarray) -> np.ndarray:
        """Return an approximation of H⁻¹ · `residual`: eliminate the random effects, then back-substitute."""
        coefficient_residual, effect_residuals = self._split_vector(residual)
        blocks_and_residuals = list(zip(self._blocks, effect_residuals, strict=True))
        eliminated = sum(
            block.design.sum_by_coefficient(
                block.random_effect_std * block.effective_precision * effect_residual
            )
            for block, effect_residual in blocks_and_residuals
        )
        coefficient_step = (coefficient_residual - eliminated) / self._schur_diagonal
        effect_steps = [
            effect_residual / block.design_effect
            - block.random_effect_std
            * block.effective_precision
            * block.design.gather_coefficients(coefficient_step)
            for block, effect_residual in blocks_and_residuals
        ]
        return self._join_vector(coefficient_step, effect_steps)
