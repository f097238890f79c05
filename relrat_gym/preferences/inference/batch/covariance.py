"""The covariance of the fitted coefficients, adjusted for clustering by rater and by prompt."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, eigsh

from relrat_gym._utils.threads import MAX_THREADS, parallel_map
from relrat_gym.preferences.inference.batch.block import LaplaceBlock
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.terms import Term


class _BlockInformation(NamedTuple):
    """One design block's contribution to the information about the reported coefficients.

    Attributes:
        matrix: The negative Hessian. It is dense if the covariance is computed exactly.
        probes: Random vectors whose covariance approximates `matrix`, shape (n_reported, n_probes), or 0 if
            the covariance is computed exactly.
    """

    matrix: np.ndarray | sparse.csr_array
    probes: np.ndarray | float


def compute_covariance(posterior: LaplacePosterior, prompt_dispersion: float = 1.0) -> Covariance:
    """Return the covariance of the reported coefficients, as the inverse of their information matrix.

    Args:
        posterior: The fit. The inverse is exact for up to `config.max_dense_size` coefficients, and is
            otherwise estimated from posterior samples.
        prompt_dispersion: A factor on the design effect of the prompts.
    """
    config = posterior.config
    terms = posterior.terms
    size = terms.n_reported
    is_exact = size <= config.max_dense_size
    # A small relative ridge fixes unidentified directions without visibly changing the others.
    ridge = np.maximum(terms.prior_precision, 1e-9 * posterior.precision)[:size]
    information = sparse.diags_array(ridge)
    probes = np.zeros((size, config.probe_count))
    # Summing one batch of blocks at a time bounds the number of matrices in memory.
    for start in range(0, len(posterior.blocks), MAX_THREADS):
        for contribution in parallel_map(
            lambda block: _compute_block_information(posterior, block, is_exact, prompt_dispersion),
            posterior.blocks[start : start + MAX_THREADS],
        ):
            information = information + contribution.matrix
            probes = probes + contribution.probes
    if is_exact:
        factor = np.linalg.inv(np.linalg.cholesky(information)).T
        return Covariance(np.zeros(size), _adjust_for_correlated_effects(posterior, factor))
    prior_noise = np.random.default_rng(0).standard_normal(probes.shape)
    probes += terms.is_proper * np.sqrt(ridge)[:, None] * prior_noise
    return _estimate_inverse(information.tocsr(), probes, config)


def _compute_block_information(
    posterior: LaplacePosterior, block: LaplaceBlock, is_exact: bool, prompt_dispersion: float
) -> _BlockInformation:
    """Return the information in `block`: a dense matrix if `is_exact`, else a sparse one with probes."""
    design = block.design
    hessian = block.compute_hessian(posterior.mean)
    jacobians = _build_adjusted_jacobians(posterior, block, prompt_dispersion)
    diagonal_weights = (design.weights * hessian.diagonal).astype(float)
    matrix: sparse.csr_array = sum(
        jacobian.T @ _scale_rows(jacobian, weights)
        for jacobian, weights in zip(jacobians, diagonal_weights, strict=True)
    )
    if hessian.coupling is not None:
        coupled: sparse.csr_array = sum(
            _scale_rows(jacobian, coupling)
            for jacobian, coupling in zip(jacobians, hessian.coupling, strict=True)
        )
        matrix -= coupled.T @ _scale_rows(coupled, design.weights)
    if is_exact:
        return _BlockInformation(matrix.toarray(), 0.0)

    rng = np.random.default_rng(design.raters[0])
    probes = 0
    for jacobian, weights in zip(jacobians, (design.weights * hessian.curvature).astype(float), strict=True):
        random_bytes = rng.integers(
            256, size=(len(weights), posterior.config.probe_count // 8), dtype=np.uint8
        )
        random_signs = 2.0 * np.unpackbits(random_bytes, axis=1) - 1
        probes += _scale_rows(jacobian, np.sqrt(np.maximum(weights, 0))).T @ random_signs
    return _BlockInformation(matrix, probes)


def _build_adjusted_jacobians(
    posterior: LaplacePosterior, block: LaplaceBlock, prompt_dispersion: float
) -> list[sparse.csr_array]:
    """Return each logit's Jacobian in `block`, divided by the square root of the design effect (Kish 1965).

    Each matrix has shape (n_answers, n_reported). `prompt_dispersion` is as in `compute_covariance`.
    """
    design = block.design
    terms = posterior.terms
    excess_effects = _compute_excess_design_effects(posterior, block, prompt_dispersion)
    # The information about a coefficient is proportional to E[β]², not to E[β²].
    is_scaled = design.gather_coefficients(terms.is_scaled)
    cell_scale = np.where(is_scaled, block.score_scale * design.dispersion, 1)
    jacobians = []
    for cells, values in zip(design.cells, design.values, strict=True):
        # An entry belongs to the same term in every answer.
        entry_terms = [terms.members[index] for index in terms.term_indices[design.columns[cells[0]]]]
        design_effects = _sum_design_effects(design, cells, entry_terms, excess_effects)
        deflation = {
            factor: (design.dispersion * design_effect) ** -0.5
            for factor, design_effect in design_effects.items()
        }
        reported_entries = [entry for entry, term in enumerate(entry_terms) if not term.is_nuisance]
        reported_cells = cells.take(reported_entries, axis=1)
        entry_deflation = np.stack(
            [deflation[entry_terms[entry].factor] for entry in reported_entries], axis=1
        )
        data = values[:, reported_entries] * cell_scale.take(reported_cells) * entry_deflation
        columns = design.columns.take(reported_cells)
        row_offsets = np.arange(0, data.size + 1, len(reported_entries), dtype=np.int32)
        jacobians.append(
            sparse.csr_array((data.ravel(), columns.ravel(), row_offsets), (len(cells), terms.n_reported))
        )
    return jacobians


def _compute_excess_design_effects(
    posterior: LaplacePosterior, block: LaplaceBlock, prompt_dispersion: float
) -> np.ndarray:
    """Return the design effect, minus 1, of the cluster that each cell of `block` defines.

    A cluster is the answers that share a random effect or a nuisance coefficient. Its excess is the variance
    of that effect times the precision of those answers. `prompt_dispersion` inflates that of prompts.
    """
    design = block.design
    terms = posterior.terms
    nuisance_excess = posterior.data_precision * posterior.overlap / terms.prior_precision
    # The only nuisance coefficients that β multiplies are the prompt effects.
    nuisance_excess = nuisance_excess + terms.is_scaled * (prompt_dispersion - 1) * (1 + nuisance_excess)
    is_reported = design.columns < terms.n_reported
    return np.where(is_reported, block.design_effect - 1, design.gather_coefficients(nuisance_excess))


def _sum_design_effects(
    design: DesignBlock, cells: np.ndarray, entry_terms: list[Term], excess_effects: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each answer's design effect, shape (n_answers,), for each `Term.factor`.

    Args:
        design: The answers.
        cells: The cells of one of their logits, shape (n_answers, n_entries).
        entry_terms: The term of each entry.
        excess_effects: Each cell's design effect minus 1. A term with several entries adds the smallest.
    """
    design_effects = dict.fromkeys((term.factor for term in entry_terms), np.ones(len(cells), design.dtype))
    for term in dict.fromkeys(entry_terms):
        if term.is_nuisance or term.random_effect_scale:
            entries = [entry for entry, entry_term in enumerate(entry_terms) if entry_term is term]
            excess = np.minimum.reduce([excess_effects.take(cells[:, entry]) for entry in entries])
            design_effects[term.factor] = design_effects[term.factor] + excess
    return design_effects


def _scale_rows(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """Return `matrix` with each row multiplied by its element of `factors`."""
    data = matrix.data * factors.repeat(np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def _adjust_for_correlated_effects(posterior: LaplacePosterior, factor: np.ndarray) -> np.ndarray:
    """Return the covariance `factor` with variance moved to directions in which raters differ together.

    The model assumes independent random effects, which clusters of raters violate. Under independence, the
    Gram matrix of the raters' whitened scores, without its diagonal, has no eigenvalue above the upper edge
    of the Marchenko–Pastur law. Each eigenvalue that is above it becomes the variance ratio in its direction.
    """
    config = posterior.config
    n_raters = posterior.raters.n_raters
    mean_excess_effect = np.mean(posterior.raters.random_effect_variance * posterior.mean_information)
    if n_raters < 3 or mean_excess_effect < config.min_excess_design_effect:
        return factor

    scores = _build_score_matrix(posterior)
    squared_norms = np.concatenate(
        [
            np.square(scores[start : start + config.tile_rows] @ factor).sum(axis=1)
            for start in range(0, n_raters, config.tile_rows)
        ]
    )
    if not squared_norms.any():
        return factor

    def multiply_gram_matrix(vector: np.ndarray) -> np.ndarray:
        """Return the off-diagonal part of the raters' Gram matrix times `vector`."""
        return scores @ (factor @ (vector @ scores @ factor)) - squared_norms * vector

    eigenvalues, eigenvectors = eigsh(
        LinearOperator((n_raters, n_raters), multiply_gram_matrix, dtype=float),
        min(config.max_shared_components, n_raters - 1),
        which="LA",
        tol=config.component_tolerance,
        v0=squared_norms,
    )
    is_significant = eigenvalues > 1 + 2 * np.sqrt(squared_norms @ squared_norms / squared_norms.sum())
    directions = np.linalg.qr(factor.T @ (scores.T @ eigenvectors[:, is_significant])).Q
    excess_variances = eigenvalues[is_significant] - 1

    # The other directions shrink so that the total whitened variance is unchanged.
    residual_variance = 1 - excess_variances.sum() / max(len(factor) - len(excess_variances), 1)
    residual_std = np.sqrt(max(residual_variance, config.min_residual_variance_ratio))
    extra_stds = np.sqrt(1 + excess_variances) - residual_std
    return residual_std * factor + (factor @ directions * extra_stds) @ directions.T


def _build_score_matrix(posterior: LaplacePosterior) -> sparse.csr_array:
    """Return each rater's score for each reported coefficient of `posterior`, (n_raters, n_reported)."""
    scores = np.concatenate([block.score for block in posterior.blocks], dtype=float)
    raters = np.concatenate([block.design.cell_raters for block in posterior.blocks])
    columns = np.concatenate([block.design.columns for block in posterior.blocks])
    shape = (posterior.raters.n_raters, posterior.terms.size)
    return sparse.csr_array((scores, (raters, columns)), shape)[:, : posterior.terms.n_reported]


def _estimate_inverse(information: sparse.csr_array, probes: np.ndarray, config: SolverConfig) -> Covariance:
    """Return a Rao–Blackwellized Monte Carlo estimate of the inverse of `information`.

    For a column e of `probes`, whose covariance is H = `information`, the solution of H x = e has the
    covariance H⁻¹. Each coefficient's variance given the others is exact, and only the variance of its
    conditional mean is estimated from those samples. `config` sets the solver's tolerance and step limit.
    """
    conditional_variances = 1 / information.diagonal()
    n_probes = probes.shape[1]
    # All probes are solved as one system, so each iteration reads the matrix once.
    operator = LinearOperator(
        (probes.size, probes.size), lambda vector: information @ vector.reshape(probes.shape), dtype=float
    )
    solution, _ = cg(
        operator,
        probes.ravel(),
        rtol=config.probe_tolerance,
        maxiter=config.max_probe_steps,
        M=sparse.diags_array(conditional_variances.repeat(n_probes)),
    )
    samples = solution.reshape(probes.shape) / np.sqrt(n_probes)
    conditional_means = samples - conditional_variances[:, None] * (information @ samples)
    return Covariance(conditional_variances, conditional_means)
