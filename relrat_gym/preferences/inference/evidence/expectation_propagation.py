"""Expectation propagation (EP; Minka 2001) over each rater's answers, at all the evidence nodes at once.

The unknowns are the contributions of the rater's cells to the logits, which have independent normal priors.
Each answer's likelihood is approximated by a Gaussian *site*. An iteration removes each site from the
posterior, which gives its *cavity*; multiplies the cavity by the true likelihood, which gives the *tilted*
distribution; sets the site to match the tilted moments; and updates the posterior of the cells.

The kernels work in single precision with the node as the innermost loop, which compiles to SIMD
instructions. They reuse buffers so that a tile stays in the CPU cache, and cast indices to unsigned integers
so that numba omits its wraparound check.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from relrat_gym._utils.jit import jit_inline, jit_vectorize
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.model.likelihoods import Likelihood

# A Python float in a kernel would promote the arithmetic to double precision.
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
EPSILON = np.float32(1e-12)

CELL_DTYPE = np.dtype(
    [
        ("cavity_mean", np.float32),  # of the cell's coefficient, given the other raters
        ("cavity_variance", np.float32),
        ("is_scaled", np.float32),  # 1 if β multiplies the coefficient, and 0 otherwise
        ("random_effect_scale", np.float32),
        ("overlap", np.float32),
        # The fraction of the cell's pairs of answers that are two different answers. Only those pairs carry
        # information about the random effect variance.
        ("replication", np.float32),
        ("guesser_bias_variance", np.float32),  # the lower bound of the prior variance at β = 0
    ],
    align=True,
)


class Tile(NamedTuple):
    """The answers of a few raters. The first five fields are as in `DesignBlock`, indexed from 0.

    Attributes:
        cell_parameters: A record of `CELL_DTYPE` for each cell.
        n_nodes: The number of nodes. A loop of compile-time length would be unrolled and not vectorized.
    """

    cells: np.ndarray
    values: np.ndarray
    weights: np.ndarray
    answer_offsets: np.ndarray
    cell_offsets: np.ndarray
    cell_parameters: np.ndarray
    n_nodes: int


class NodeParameters(NamedTuple):
    """The hypotheses about a rater. Each field is a float32 array of shape (n_nodes,)."""

    rationality: np.ndarray
    random_effect_variance: np.ndarray
    max_bias_variance: np.ndarray


class InitialSites(NamedTuple):
    """The log-likelihood's `score` and `curvature` at the point `logit`, each (n_logits, n_answers)."""

    logit: np.ndarray
    score: np.ndarray
    curvature: np.ndarray


class Evidence(NamedTuple):
    """The log marginal likelihood of each rater's answers. Each field has shape (n_raters, n_nodes).

    Attributes:
        log_likelihood: Its value.
        rationality_score: Its derivative with respect to β.
        variance_score: Its derivative with respect to the random effect variance ρ².
        variance_information: The Fisher information for ρ².
    """

    log_likelihood: np.ndarray
    rationality_score: np.ndarray
    variance_score: np.ndarray
    variance_information: np.ndarray

    @classmethod
    def from_zeros(cls, n_raters: int, n_nodes: int) -> "Evidence":
        """Return zeros for `n_raters` raters and `n_nodes` nodes."""
        return cls(*np.zeros((len(cls._fields), n_raters, n_nodes)))


class _Sites(NamedTuple):
    """The state for each logit. Each field has shape (n_logits, n_answers, n_nodes).

    Attributes:
        mean: The logit's posterior mean.
        score: The derivative of the log site at that mean.
        precision: The site's precision.
        prior_variance: The logit's variance without any site.
        cavity_variance: The logit's variance without its own site.
        buffer: Working memory.
    """

    mean: np.ndarray
    score: np.ndarray
    precision: np.ndarray
    prior_variance: np.ndarray
    cavity_variance: np.ndarray
    buffer: np.ndarray


class _Cells(NamedTuple):
    """The state for each cell's contribution to the logits. Each field has shape (n_cells, n_nodes).

    Attributes:
        prior_variance: Its prior variance.
        dual: The α in: posterior mean = prior mean + `prior_variance` · α. At the optimum, α is the score.
        shrinkage: The posterior variance over the prior variance.
        first_buffer: Working memory.
        second_buffer: Working memory.
    """

    prior_variance: np.ndarray
    dual: np.ndarray
    shrinkage: np.ndarray
    first_buffer: np.ndarray
    second_buffer: np.ndarray


def run_expectation_propagation(
    tile: Tile,
    nodes: NodeParameters,
    likelihood: Likelihood,
    initial_sites: InitialSites,
    tolerance: float,
    config: SolverConfig,
) -> Evidence:
    """Return the evidence about each rater in `tile` at each of the `nodes`.

    Args:
        tile: The raters' answers, and the cavity distribution of their coefficients.
        nodes: The hypotheses to evaluate.
        likelihood: The tile's answers, each repeated once for each node.
        initial_sites: The quadratic expansions from which the sites start, as float32.
        tolerance: A rater has converged when an update raises their log evidence by less than this.
        config: The iteration limit, the damping and the bound on site precisions.
    """
    n_logits, n_answers, _ = tile.cells.shape
    n_raters = len(tile.answer_offsets) - 1
    sites = _Sites(*np.empty((len(_Sites._fields), n_logits, n_answers, tile.n_nodes), np.float32))
    cells = _Cells(*np.empty((len(_Cells._fields), len(tile.cell_parameters), tile.n_nodes), np.float32))
    evidence = Evidence.from_zeros(n_raters, tile.n_nodes)
    improvements = np.zeros((n_raters, tile.n_nodes))
    is_active = np.ones(n_raters, bool)
    kappa = np.float32(likelihood.attenuation_coefficient)
    min_variance_ratio = np.float32(config.min_ep_variance_ratio)

    _initialize_state(tile, nodes, sites, cells, initial_sites)
    _update_posterior(tile, nodes, sites, cells, is_active, kappa, False, evidence, improvements)
    for step_index in range(config.max_ep_steps):
        attenuation = _compute_cavities(tile, sites, cells, kappa)
        tilted = likelihood.compute_derivatives(sites.buffer.reshape(n_logits, -1))
        log_likelihood, score, curvature = (
            array.astype(np.float32, copy=False).ravel()
            for array in (tilted.log_likelihood, tilted.score, tilted.curvature)
        )
        damping = 0.0 if step_index < config.undamped_ep_steps else config.ep_damping
        with _damp_sites(sites, damping):
            _match_moments(tile, sites, attenuation, score, curvature, min_variance_ratio)
        _sum_log_sites(tile, sites, is_active, log_likelihood, evidence.log_likelihood)
        _update_posterior(tile, nodes, sites, cells, is_active, kappa, True, evidence, improvements)
        # Nodes with a negligible likelihood need not converge.
        is_active &= (softmax(evidence.log_likelihood, axis=1) * improvements).sum(axis=1) > tolerance
        if not is_active.any():
            break
    return evidence


@contextmanager
def _damp_sites(sites: _Sites, damping: float) -> Iterator[None]:
    """On exit, undo the fraction `damping` of the change in the natural parameters of `sites`.

    All sites are updated at once. Under a wide prior, sites that share their cells, as the copies of a
    weighted answer do, then overshoot together, and the evidence oscillates. Damping keeps the fixed point.
    """
    previous_arrays = [(array, array.copy()) for array in (sites.score, sites.precision) if damping]
    yield
    for array, previous in previous_arrays:
        array += damping * (previous - array)


@jit_vectorize
def _initialize_state(
    tile: Tile, nodes: NodeParameters, sites: _Sites, cells: _Cells, initial_sites: InitialSites
) -> None:
    """Set `cells` to their prior at each of the `nodes`, and `sites` to `initial_sites`."""
    prior_means = cells.first_buffer
    for cell in range(len(tile.cell_parameters)):
        parameters = tile.cell_parameters[cell]
        cavity_mean = parameters.cavity_mean
        cavity_variance = parameters.cavity_variance
        is_scaled = parameters.is_scaled
        effect_scale = parameters.random_effect_scale
        guesser_variance = parameters.guesser_bias_variance
        for node in range(tile.n_nodes):
            logit_scale = is_scaled * nodes.rationality[node] + (ONE - is_scaled)
            prior_means[cell, node] = logit_scale * cavity_mean
            cells.dual[cell, node] = ZERO
            variance = cavity_variance if is_scaled else min(cavity_variance, nodes.max_bias_variance[node])
            variance = variance if nodes.rationality[node] else max(variance, guesser_variance)
            cells.prior_variance[cell, node] = (
                logit_scale * logit_scale * (variance + effect_scale * nodes.random_effect_variance[node])
            )
    n_answers = len(tile.weights)
    _gather_logits(tile, 0, n_answers, prior_means, sites.mean, False)
    _gather_logits(tile, 0, n_answers, cells.prior_variance, sites.prior_variance, True)
    for logit in range(len(sites.mean)):
        for answer in range(n_answers):
            point = initial_sites.logit[logit, answer]
            score = initial_sites.score[logit, answer]
            curvature = initial_sites.curvature[logit, answer]
            for node in range(tile.n_nodes):
                index = logit, answer, node
                sites.score[index] = score - curvature * (sites.mean[index] - point)
                sites.precision[index] = curvature


@jit_vectorize
def _compute_cavities(tile: Tile, sites: _Sites, cells: _Cells, kappa: np.float32) -> np.ndarray:
    """Set `sites.cavity_variance`, and write the attenuated cavity means to `sites.buffer`.

    An answer of weight w > 1 is w copies, of which one is removed. `kappa` is the attenuation coefficient.

    Returns:
        The attenuation factor of each answer, shape (n_answers, n_nodes).
    """
    n_answers = len(tile.weights)
    posterior_variances = cells.first_buffer.ravel()
    prior_variances = cells.prior_variance.ravel()
    shrinkages = cells.shrinkage.ravel()
    for position in range(len(posterior_variances)):
        posterior_variances[position] = prior_variances[position] * shrinkages[position]
    _gather_logits(tile, 0, n_answers, cells.first_buffer, sites.cavity_variance, True)

    # This is `attenuate_mean`, accumulated in place over the logits.
    attenuation = np.ones((n_answers, tile.n_nodes), np.float32)
    for logit in range(len(sites.mean)):
        for answer in range(n_answers):
            power = min(tile.weights[answer], ONE)
            for node in range(tile.n_nodes):
                index = logit, answer, node
                posterior_variance = sites.cavity_variance[index]
                variance_ratio = max(ONE - power * sites.precision[index] * posterior_variance, EPSILON)
                cavity_variance = min(posterior_variance / variance_ratio, sites.prior_variance[index])
                sites.cavity_variance[index] = cavity_variance
                attenuation[answer, node] += kappa * cavity_variance
    for answer in range(n_answers):
        for node in range(tile.n_nodes):
            attenuation[answer, node] = ONE / np.sqrt(attenuation[answer, node])

    for logit in range(len(sites.mean)):
        for answer in range(n_answers):
            power = min(tile.weights[answer], ONE)
            for node in range(tile.n_nodes):
                index = logit, answer, node
                cavity_mean = sites.mean[index] - power * sites.cavity_variance[index] * sites.score[index]
                sites.buffer[index] = attenuation[answer, node] * cavity_mean
    return attenuation


@jit_vectorize
def _match_moments(
    tile: Tile,
    sites: _Sites,
    attenuation: np.ndarray,
    likelihood_scores: np.ndarray,
    likelihood_curvatures: np.ndarray,
    min_variance_ratio: np.float32,
) -> None:
    """Set each site's score and precision so that its product with the cavity has the tilted moments.

    `sites.buffer` receives each log site at the posterior mean, minus the tilted log normalizer.

    Args:
        tile: The answers.
        sites: The state to update.
        attenuation: The result of `_compute_cavities`.
        likelihood_scores: The likelihood's scores at the attenuated cavity means, flattened.
        likelihood_curvatures: Its curvatures there, flattened.
        min_variance_ratio: The lower bound on the tilted variance over the cavity variance.
    """
    for logit in range(len(sites.mean)):
        for answer in range(len(attenuation)):
            power = min(tile.weights[answer], ONE)
            for node in range(tile.n_nodes):
                index = logit, answer, node
                sites.buffer[index] = power * sites.cavity_variance[index]

    # One long loop over flattened arrays vectorizes better than a loop over the nodes.
    site_scores = sites.score.ravel()
    site_precisions = sites.precision.ravel()
    buffer = sites.buffer.ravel()
    factors = attenuation.ravel()
    for logit in range(len(sites.mean)):
        offset = np.uint64(logit * factors.size)
        for position in range(factors.size):
            flat_index = offset + np.uint64(position)
            cavity_variance = buffer[flat_index]
            # The derivatives of the tilted log normalizer with respect to the cavity mean.
            score = factors[position] * likelihood_scores[flat_index]
            curvature = factors[position] ** 2 * likelihood_curvatures[flat_index]
            variance_ratio = max(ONE - curvature * cavity_variance, min_variance_ratio)
            precision = curvature / variance_ratio
            # The posterior mean minus the tilted mean.
            shift = cavity_variance * (site_scores[flat_index] - score)
            site_scores[flat_index] = score - precision * shift
            site_precisions[flat_index] = precision
            log_site_at_tilted_mean = HALF * (cavity_variance * score * score - _compute_log(variance_ratio))
            buffer[flat_index] = log_site_at_tilted_mean + shift * (score - HALF * precision * shift)


@jit_vectorize
def _sum_log_sites(
    tile: Tile, sites: _Sites, is_active: np.ndarray, log_normalizers: np.ndarray, totals: np.ndarray
) -> None:
    """Set each row of `totals` that `is_active` marks to the rater's weighted sum of log sites.

    `log_normalizers` holds the flattened tilted log normalizers, and is overwritten. `sites.buffer` is as
    `_match_moments` left it.
    """
    log_sites = log_normalizers.reshape((len(tile.weights), tile.n_nodes))
    for rater in np.flatnonzero(is_active):
        totals[rater] = 0
        for answer in range(np.uint64(tile.answer_offsets[rater]), np.uint64(tile.answer_offsets[rater + 1])):
            weight = tile.weights[answer]
            for logit in range(len(sites.buffer)):
                for node in range(tile.n_nodes):
                    log_sites[answer, node] += sites.buffer[logit, answer, node]
            for node in range(tile.n_nodes):
                totals[rater, node] += weight * log_sites[answer, node]


class _RaterSums(NamedTuple):
    """Accumulators for one rater's update. Each field has shape (n_nodes,).

    Attributes:
        slope: The log-posterior's derivative along the search direction.
        curvature: The negative of its second derivative along the search direction.
        squared_distance: The weighted sum of the squares of the attenuated logits' changes in a full step.
        log_normalizer: Twice the log prior at the current mean plus the log determinant of the shrinkage.
        rationality_score: As in `Evidence`.
        variance_score: As in `Evidence`, divided by β² / 2.
        variance_information: As in `Evidence`, divided by β⁴ / 2.
        step_size: The result of the line search.
    """

    slope: np.ndarray
    curvature: np.ndarray
    squared_distance: np.ndarray
    log_normalizer: np.ndarray
    rationality_score: np.ndarray
    variance_score: np.ndarray
    variance_information: np.ndarray
    step_size: np.ndarray


@jit_vectorize
def _update_posterior(
    tile: Tile,
    nodes: NodeParameters,
    sites: _Sites,
    cells: _Cells,
    is_active: np.ndarray,
    kappa: np.float32,
    use_trust_region: bool,
    evidence: Evidence,
    improvements: np.ndarray,
) -> None:
    """Move each active rater's cells towards their posterior mean: a Jacobi step with an exact line search.

    Args:
        tile: The answers.
        nodes: The hypotheses about each rater.
        sites: The sites, whose means and scores are moved.
        cells: The cells' state, which is updated.
        is_active: Which raters to update.
        kappa: The attenuation coefficient.
        use_trust_region: Whether to limit the attenuated logits' change to a root mean square of 1, beyond
            which the sites are inaccurate. It needs `sites.cavity_variance`.
        evidence: Its `log_likelihood` must hold the sums of log sites, and is completed. The rest is set.
        improvements: Receives the step's increase in the log-posterior, shape (n_raters, n_nodes).
    """
    memory = np.empty((8, tile.n_nodes), np.float32)
    sums = _RaterSums(memory[0], memory[1], memory[2], memory[3], memory[4], memory[5], memory[6], memory[7])
    for rater in np.flatnonzero(is_active):
        start = np.uint64(tile.answer_offsets[rater])
        stop = np.uint64(tile.answer_offsets[rater + 1])
        first_cell = np.uint64(tile.cell_offsets[rater])
        end_cell = np.uint64(tile.cell_offsets[rater + 1])
        memory[:] = ZERO

        # Accumulate the sites' scores and precisions in the cells.
        for cell in range(first_cell, end_cell):
            for node in range(tile.n_nodes):
                cells.first_buffer[cell, node] = ZERO
                cells.second_buffer[cell, node] = ZERO
        _scatter_to_cells(tile, start, stop, sites.score, cells.first_buffer, False)
        _scatter_to_cells(tile, start, stop, sites.precision, cells.second_buffer, True)

        # Find the search direction in the cells, and then in the logits.
        _compute_jacobi_direction(tile, nodes, cells, first_cell, end_cell, sums)
        dual_directions = cells.second_buffer
        logit_directions = sites.buffer
        _gather_logits(tile, start, stop, cells.first_buffer, logit_directions, False)
        total_weight = EPSILON
        for logit in range(len(logit_directions)):
            for answer in range(start, stop):
                weight = tile.weights[answer]
                total_weight += weight
                for node in range(tile.n_nodes):
                    index = logit, answer, node
                    square = weight * logit_directions[index] * logit_directions[index]
                    sums.curvature[node] += sites.precision[index] * square
                    sums.squared_distance[node] += square / (ONE + kappa * sites.cavity_variance[index])

        # Maximize along that direction, and record the evidence at the maximum.
        for node in range(tile.n_nodes):
            step_size = sums.slope[node] / (sums.curvature[node] + EPSILON)
            if use_trust_region:
                step_size = min(step_size, np.sqrt(total_weight / (sums.squared_distance[node] + EPSILON)))
            sums.step_size[node] = step_size
            improvements[rater, node] = step_size * (
                sums.slope[node] - HALF * step_size * sums.curvature[node]
            )
            rationality = nodes.rationality[node]
            evidence.log_likelihood[rater, node] += (
                improvements[rater, node] + HALF * sums.log_normalizer[node]
            )
            evidence.rationality_score[rater, node] = sums.rationality_score[node]
            evidence.variance_score[rater, node] = sums.variance_score[node] * rationality**2 / 2
            evidence.variance_information[rater, node] = sums.variance_information[node] * rationality**4 / 2

        # Take the step.
        for cell in range(first_cell, end_cell):
            for node in range(tile.n_nodes):
                cells.dual[cell, node] += sums.step_size[node] * dual_directions[cell, node]
        for logit in range(len(logit_directions)):
            for answer in range(start, stop):
                for node in range(tile.n_nodes):
                    index = logit, answer, node
                    change = sums.step_size[node] * logit_directions[index]
                    sites.mean[index] += change
                    sites.score[index] -= sites.precision[index] * change


@jit_inline
def _compute_jacobi_direction(
    tile: Tile, nodes: NodeParameters, cells: _Cells, first_cell: int, end_cell: int, sums: _RaterSums
) -> None:
    """Solve for each cell in [`first_cell`, `end_cell`) with the others fixed, and add its terms to `sums`.

    On entry, the two buffers of `cells` hold each cell's score and information from the sites. On return,
    they hold the search direction in its mean and in its dual variable, and `cells.shrinkage` is up to date.
    """
    for cell in range(first_cell, end_cell):
        parameters = tile.cell_parameters[cell]
        cavity_mean = parameters.cavity_mean
        cavity_variance = parameters.cavity_variance
        is_scaled = parameters.is_scaled
        effect_scale = parameters.random_effect_scale
        overlap = parameters.overlap
        replication = parameters.replication
        parameter_fraction = ONE / overlap
        for node in range(tile.n_nodes):
            variance = cells.prior_variance[cell, node]
            dual = cells.dual[cell, node]
            information = cells.second_buffer[cell, node]
            shrinkage = ONE / (ONE + variance * information * overlap)
            gradient = cells.first_buffer[cell, node] - dual
            dual_step = shrinkage * gradient
            effective_precision = information * shrinkage
            cells.shrinkage[cell, node] = shrinkage
            cells.first_buffer[cell, node] = variance * dual_step
            cells.second_buffer[cell, node] = dual_step
            sums.slope[node] += gradient * variance * dual_step
            sums.curvature[node] += variance * dual_step * dual_step
            sums.log_normalizer[node] += parameter_fraction * _compute_log(shrinkage) - variance * dual * dual

            # The log evidence has the derivative α in the prior mean, and half of this in the prior variance.
            variance_gradient = (dual + dual_step) * (dual + dual_step) - effective_precision
            utility_variance = cavity_variance + effect_scale * nodes.random_effect_variance[node]
            through_variance = nodes.rationality[node] * utility_variance * variance_gradient
            sums.rationality_score[node] += is_scaled * (cavity_mean * (dual + dual_step) + through_variance)
            sums.variance_score[node] += effect_scale * variance_gradient * np.float32(replication > 0)
            sums.variance_information[node] += (
                effect_scale
                * effect_scale
                * replication
                * overlap
                * effective_precision
                * effective_precision
            )


@jit_vectorize
def _gather_logits(
    tile: Tile, start: int, stop: int, cell_values: np.ndarray, logit_values: np.ndarray, squared: bool
) -> None:
    """Set answers [`start`, `stop`) of `logit_values` to the design matrix times `cell_values`, at each node.

    If `squared`, the design matrix is squared elementwise.
    """
    cells = tile.cells
    values = tile.values
    for logit in range(cells.shape[0]):
        for answer in range(np.uint64(start), np.uint64(stop)):
            for node in range(tile.n_nodes):
                logit_values[logit, answer, node] = ZERO
            for entry in range(cells.shape[2]):
                cell = cells[logit, answer, entry]
                value = values[logit, answer, entry]
                value *= value if squared else ONE
                for node in range(tile.n_nodes):
                    logit_values[logit, answer, node] += value * cell_values[cell, node]


@jit_vectorize
def _scatter_to_cells(
    tile: Tile, start: int, stop: int, logit_values: np.ndarray, cell_values: np.ndarray, squared: bool
) -> None:
    """Add the weighted answers [`start`, `stop`) of `logit_values` to `cell_values`, at each node.

    This multiplies by the transposed design matrix, which is squared elementwise if `squared`.
    """
    cells = tile.cells
    values = tile.values
    weights = tile.weights
    for logit in range(cells.shape[0]):
        for answer in range(np.uint64(start), np.uint64(stop)):
            for entry in range(cells.shape[2]):
                cell = cells[logit, answer, entry]
                value = values[logit, answer, entry]
                value *= weights[answer] * (value if squared else ONE)
                for node in range(tile.n_nodes):
                    cell_values[cell, node] += value * logit_values[logit, answer, node]


@jit_vectorize
def _compute_log(value: np.float32) -> np.float32:
    """Return the log of `value` > 0 in single precision. Unlike `np.log`, it compiles to SIMD code."""
    # Write the value as 2^exponent · mantissa with the mantissa in [√½, √2). 0x3F3504F3 encodes √½.
    bits = np.float32(value).view(np.int32)
    exponent = np.int32(bits - 0x3F3504F3) >> 23
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    # log(mantissa) = 2 · artanh(z), by its Taylor series.
    z = (mantissa - ONE) / (mantissa + ONE)
    series = np.float32(2 / 3) + z * z * (np.float32(2 / 5) + z * z * np.float32(2 / 7))
    return np.float32(np.int32(exponent)) * np.float32(0.6931472) + z * (ONE + ONE + z * z * series)
