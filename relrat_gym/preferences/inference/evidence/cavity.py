"""Leave-one-rater-out evidence: the likelihood of a rater's answers, given the other raters' answers.

The cavity distribution is the posterior with one rater's contribution removed. Under it, that rater's own
coefficients are normal, with their random effect variance added, and expectation propagation integrates them
out. Correlated answers, such as a row and its copy, are then evidence of a random effect and not of a high β.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from relrat_gym._utils.threads import parallel_map
from relrat_gym.preferences.inference.batch.block import LaplaceBlock
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.evidence.expectation_propagation import (
    CELL_DTYPE,
    Evidence,
    InitialSites,
    NodeParameters,
    Tile,
    run_expectation_propagation,
)
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG, PriorConfig
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.grid import (
    EVIDENCE_INTERPOLATION,
    EVIDENCE_NODES,
    RATIONALITY_GRID,
    RaterClass,
)
from relrat_gym.preferences.model.likelihoods import repeat_answers


def compute_evidence(
    posterior: LaplacePosterior,
    random_effect_variances: np.ndarray,
    prior_config: PriorConfig = DEFAULT_PRIOR_CONFIG,
) -> Evidence:
    """Return the evidence about every rater at each of `EVIDENCE_NODES`.

    Args:
        posterior: The current fit of the coefficients.
        random_effect_variances: The variance of a rater's random effects at each node, shape (n_nodes,).
        prior_config: The limits on the variance of response biases.
    """
    is_guesser = EVIDENCE_NODES.rater_class == RaterClass.GUESSER
    max_bias_variances = np.where(
        is_guesser, prior_config.max_guesser_bias_variance, prior_config.max_bias_variance
    )
    nodes = NodeParameters(
        rationality=EVIDENCE_NODES.rationality.astype(np.float32),
        random_effect_variance=random_effect_variances.astype(np.float32),
        max_bias_variance=max_bias_variances.astype(np.float32),
    )
    evidence = Evidence.from_zeros(posterior.raters.n_raters, EVIDENCE_NODES.size)
    parallel_map(lambda block: _fill_block_evidence(evidence, posterior, block, nodes), posterior.blocks)
    return evidence


def to_node_evidence(evidence: Evidence, config: SolverConfig) -> np.ndarray:
    """Return `evidence` as `RationalityPosterior.node_evidence`, with that for the eccentric class capped.

    If a rater never sees an item twice, wide random effects are indistinguishable from a low β, and a slight
    misspecification would decide between them. So the eccentric class may exceed the others' log-likelihood
    by at most the amount that the score test for random effects supports. `config` sets the batch size.
    """
    node_evidence = np.hstack([evidence.log_likelihood, evidence.rationality_score])
    n_raters = len(node_evidence)
    is_eccentric_node = EVIDENCE_NODES.rater_class == RaterClass.ECCENTRIC
    is_untested_node = is_eccentric_node | (EVIDENCE_NODES.rater_class == RaterClass.GUESSER)
    best_nodes = np.where(is_untested_node, -np.inf, evidence.log_likelihood).argmax(axis=1)
    score = evidence.variance_score[np.arange(n_raters), best_nodes]
    information = evidence.variance_information[np.arange(n_raters), best_nodes]
    max_log_ratio = np.maximum(score, 0) ** 2 / (2 * information + 1e-12)

    is_eccentric_point = RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC
    for start in range(0, n_raters, config.tile_rows):
        rows = slice(start, start + config.tile_rows)
        on_grid = node_evidence[rows] @ EVIDENCE_INTERPOLATION
        log_ratio = on_grid[:, is_eccentric_point].max(axis=1) - on_grid[:, ~is_eccentric_point].max(axis=1)
        excess = np.maximum(log_ratio - max_log_ratio[rows], 0)
        node_evidence[rows, np.flatnonzero(is_eccentric_node)] -= excess[:, None]
    return node_evidence


def compute_cavity(posterior: LaplacePosterior, block: LaplaceBlock) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of the coefficient of each cell of `block`, without the cell's rater.

    A shared coefficient that β does not multiply, such as a cutpoint, keeps its mean in `posterior` and has
    variance 0. It is not part of the evidence about any one rater.
    """
    terms = posterior.terms
    columns = block.design.columns
    other_raters_precision = np.maximum(posterior.data_precision.take(columns) - block.effective_precision, 0)
    precision = other_raters_precision * posterior.overlap.take(columns) + terms.prior_precision.take(columns)
    is_integrated = terms.is_scaled.take(columns) | (columns >= terms.n_reported)
    variance = is_integrated / precision
    # One Newton step on the log-posterior without the rater's answers.
    mean = posterior.mean.take(columns) + variance * (posterior.gradient.take(columns) - block.score)
    return mean, variance


def _fill_block_evidence(
    evidence: Evidence, posterior: LaplacePosterior, block: LaplaceBlock, nodes: NodeParameters
) -> None:
    """Write the rows of `evidence` for the raters in `block` of `posterior`, at the given `nodes`."""
    config = posterior.config
    design = block.design
    tolerance = config.ep_tolerance if design.dtype == np.float64 else config.large_table_ep_tolerance
    logits, derivatives = block.evaluate_likelihood(posterior.mean)
    block_sites = InitialSites(logits, derivatives.score, derivatives.curvature)
    cell_parameters = _build_cell_parameters(posterior, block, logits)
    for raters, rows, tile in _iter_tiles(design, cell_parameters, config.tile_rows):
        likelihood = repeat_answers(design.likelihood, tile.n_nodes, rows)
        sites = InitialSites(*(np.ascontiguousarray(array[:, rows], np.float32) for array in block_sites))
        tile_evidence = run_expectation_propagation(tile, nodes, likelihood, sites, tolerance, config)
        for array, tile_array in zip(evidence, tile_evidence, strict=True):
            array[raters] = tile_array


def _build_cell_parameters(
    posterior: LaplacePosterior, block: LaplaceBlock, logits: np.ndarray
) -> np.ndarray:
    """Return a record of `CELL_DTYPE` for each cell of `block`, whose answers have the given `logits`."""
    design = block.design
    parameters = np.empty(len(design.columns), CELL_DTYPE)
    parameters["cavity_mean"], parameters["cavity_variance"] = compute_cavity(posterior, block)
    parameters["is_scaled"] = posterior.terms.is_scaled.take(design.columns)
    parameters["random_effect_scale"] = posterior.terms.random_effect_scale.take(design.columns)
    parameters["overlap"] = design.overlap
    parameters["replication"] = 1 - 2 / np.maximum(design.overlap * design.gram_diagonal, 2)
    parameters["guesser_bias_variance"] = _estimate_guesser_bias_variance(posterior, block, logits)
    return parameters


def _estimate_guesser_bias_variance(
    posterior: LaplacePosterior, block: LaplaceBlock, logits: np.ndarray
) -> np.ndarray:
    """Return the square of the response bias that alone would explain the answers in each cell of `block`.

    It is 0 for cells of other terms. A bias that β has explained away has a narrow fitted prior, under which
    the guesser class could never become probable again. `logits` supplies the answers' cutpoints.
    """
    design = block.design
    terms = posterior.terms
    is_bias = ~terms.is_scaled.take(design.columns) & (design.columns >= terms.n_reported)
    if not is_bias.any():
        return np.zeros(len(is_bias))
    at_zero = design.likelihood.compute_derivatives(np.vstack([0 * logits[:1], logits[1:]]))
    # For a position bias this is (wins − losses) / (answers + 1), and 2 · artanh turns it into log-odds.
    # Ties and grades can take it to ±1, where the clip keeps artanh finite.
    imbalance = design.sum_by_cell(at_zero.score) / (
        2 * design.sum_by_cell(at_zero.curvature, squared=True) + 0.5
    )
    return is_bias * (2 * np.arctanh(np.clip(imbalance, -0.99, 0.99))) ** 2


def _iter_tiles(
    design: DesignBlock, cell_parameters: np.ndarray, tile_rows: int
) -> Iterator[tuple[np.ndarray, slice, Tile]]:
    """Split `design` and its `cell_parameters` between raters, into tiles of about `tile_rows` answers.

    Yields:
        The indices of the tile's raters, the rows of its answers in `design`, and the tile.
    """
    values = np.broadcast_to(design.values, design.cells.shape)
    boundaries = np.searchsorted(design.answer_offsets, np.arange(0, len(design.weights), tile_rows))
    for start, stop in pairwise(np.unique(np.r_[boundaries, len(design.raters)]).tolist()):
        answer_offsets = design.answer_offsets[start : stop + 1]
        cell_offsets = design.cell_offsets[start : stop + 1]
        rows = slice(answer_offsets[0], answer_offsets[-1])
        tile = Tile(
            cells=np.subtract(design.cells[:, rows], int(cell_offsets[0]), dtype=np.uint32, casting="unsafe"),
            values=np.array(values[:, rows], np.float32, order="C"),
            weights=design.weights[rows].astype(np.float32),
            answer_offsets=answer_offsets - answer_offsets[0],
            cell_offsets=cell_offsets - cell_offsets[0],
            cell_parameters=cell_parameters[cell_offsets[0] : cell_offsets[-1]],
            n_nodes=EVIDENCE_NODES.size,
        )
        yield design.raters[start:stop], rows, tile
