"""Each rater's posterior over class and β, under a population that is fitted to all raters' evidence."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.model.grid import (
    CLASS_INDICATORS,
    EVIDENCE_INTERPOLATION,
    EVIDENCE_NODES,
    RATIONALITY_GRID,
    RaterClass,
)
from relrat_gym.preferences.model.population import PARAMETER_BOUNDS, Population

# The log-likelihood of a grid point that the model excludes. It is finite so that matrix products stay so.
EXCLUDED_LOG_LIKELIHOOD = -1e12

# The floor on a rater's log-likelihood relative to its maximum. It keeps their marginal likelihood positive.
MIN_LOG_LIKELIHOOD_RATIO = -500

_IDENTITY_INTERPOLATION = np.eye(RATIONALITY_GRID.size)
_ASCENDING_ORDER = RATIONALITY_GRID.rationality.argsort()
_SORTED_RATIONALITIES = RATIONALITY_GRID.rationality[_ASCENDING_ORDER]
_SATURATED_RATIONALITIES = np.tanh(RATIONALITY_GRID.rationality / 3)


class _Moments(NamedTuple):
    """The posterior expectations that are computed in one pass. Each field has a row for each rater."""

    mean: np.ndarray
    second_moment: np.ndarray
    class_probabilities: np.ndarray
    node_weights: np.ndarray


@dataclass(frozen=True, eq=False)
class RationalityPosterior:
    """Each rater's posterior over `RATIONALITY_GRID`.

    Attributes:
        node_evidence: Each rater's log-likelihoods at the nodes, followed by their derivatives in β, shape
            (n_raters, 2 · n_nodes). If `interpolation` is the identity, the log-likelihoods on the grid.
        population: The prior of every rater.
        interpolation: The matrix that maps a row of `node_evidence` to the grid.
        config: The solver's settings.
    """

    node_evidence: np.ndarray
    population: Population
    interpolation: np.ndarray = field(default_factory=lambda: EVIDENCE_INTERPOLATION)
    config: SolverConfig = DEFAULT_SOLVER_CONFIG

    @classmethod
    def fit_to_nodes(
        cls,
        node_evidence: np.ndarray,
        initial_population: Population,
        interpolation: np.ndarray = EVIDENCE_INTERPOLATION,
        config: SolverConfig = DEFAULT_SOLVER_CONFIG,
    ) -> "RationalityPosterior":
        """Return the posterior under the population that is most probable given `node_evidence`.

        The optimizer starts from `initial_population`, and changes only its `parameters`. The other arguments
        set the attributes.
        """
        stride = math.ceil(len(node_evidence) / config.max_population_sample)
        likelihoods = _compute_grid_likelihoods(node_evidence[::stride], interpolation)

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            """Return the negative log-posterior of the population's `parameters`, and its gradient."""
            population = initial_population.with_parameters(parameters)
            probabilities, jacobian = population.compute_probabilities_and_jacobian()
            log_hyperprior, hyperprior_gradient = population.compute_log_hyperprior()
            marginal_likelihoods = likelihoods @ probabilities
            expected_counts = 1 / marginal_likelihoods @ likelihoods * probabilities
            loss = -np.log(marginal_likelihoods).sum() - log_hyperprior
            return loss, -jacobian @ expected_counts - hyperprior_gradient

        optimum = minimize(
            compute_loss,
            initial_population.parameters,
            jac=True,
            method="L-BFGS-B",
            bounds=PARAMETER_BOUNDS,
            options={"gtol": config.population_gradient_tolerance},
        )
        return cls(node_evidence, initial_population.with_parameters(optimum.x), interpolation, config)

    @classmethod
    def fit_to_grid(
        cls,
        evidence: np.ndarray,
        initial_population: Population,
        config: SolverConfig = DEFAULT_SOLVER_CONFIG,
    ) -> "RationalityPosterior":
        """Return the result of `fit_to_nodes` for the log-likelihoods `evidence`, (n_raters, n_points)."""
        return cls.fit_to_nodes(evidence, initial_population, _IDENTITY_INTERPOLATION, config)

    @classmethod
    def from_prior(cls, n_raters: int) -> "RationalityPosterior":
        """Return the posterior of `n_raters` raters who have given no answers."""
        return cls(np.zeros((n_raters, RATIONALITY_GRID.size)), Population(), _IDENTITY_INTERPOLATION)

    @classmethod
    def from_evidence(cls, evidence: np.ndarray, population_parameters: np.ndarray) -> "RationalityPosterior":
        """Return the posterior for `evidence`, shape (n_raters, n_points), and `population_parameters`."""
        return cls(evidence, Population().with_parameters(population_parameters), _IDENTITY_INTERPOLATION)

    @classmethod
    def from_state(cls, state: SavedState, n_raters: int) -> "RationalityPosterior":
        """Return the posterior of `n_raters` raters from the saved `state`."""
        return cls.from_evidence(
            state.get_array("evidence", (n_raters, RATIONALITY_GRID.size), finite=True),
            state.get_array("population", Population().parameters.shape, finite=True),
        )

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, under the keys of the file format."""
        return {"evidence": self.evidence, "population": self.population.parameters}

    @property
    def evidence(self) -> np.ndarray:
        """Each rater's log-likelihood on the grid, as a new array of shape (n_raters, n_points)."""
        return _interpolate_evidence(self.node_evidence, self.interpolation)

    def iter_probabilities(self) -> Iterator[np.ndarray]:
        """Yield the posterior probabilities for consecutive batches of raters, (batch_size, n_points)."""
        prior = self.population.grid_probabilities
        batch_size = self.config.tile_rows
        for start in range(0, len(self.node_evidence), batch_size):
            batch = self.node_evidence[start : start + batch_size]
            joint = _compute_grid_likelihoods(batch, self.interpolation) * prior
            yield joint / joint.sum(axis=1, keepdims=True)

    def compute_expectation(self, grid_values: np.ndarray) -> np.ndarray:
        """Return each rater's posterior mean of `grid_values`, whose first axis runs over the grid."""
        return np.concatenate([probabilities @ grid_values for probabilities in self.iter_probabilities()])

    def compute_quantile_indices(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the grid's β in ascending order, and the index there of each rater's quantiles.

        `levels` holds cumulative probabilities, and the indices have shape (n_raters, n_levels).
        """
        indices = [np.stack([(cdf < level).sum(axis=1) for level in levels], 1) for cdf in self._iter_cdfs()]
        return _SORTED_RATIONALITIES, np.concatenate(indices)

    def _iter_cdfs(self) -> Iterator[np.ndarray]:
        """Yield the cumulative sums of `iter_probabilities`, in ascending order of β."""
        for probabilities in self.iter_probabilities():
            yield probabilities[:, _ASCENDING_ORDER].cumsum(axis=1)

    @cached_property
    def _moments(self) -> _Moments:
        """The expectations behind the properties below."""
        powers = RATIONALITY_GRID.rationality[:, None] ** [1, 2]
        node_basis = EVIDENCE_INTERPOLATION[: EVIDENCE_NODES.size]
        expectations = self.compute_expectation(np.column_stack([powers, CLASS_INDICATORS.T, node_basis.T]))
        raw_moments, class_probabilities, node_weights = np.hsplit(expectations, [2, 2 + len(RaterClass)])
        mean, second_moment = raw_moments.T
        return _Moments(mean, second_moment, class_probabilities, node_weights)

    @property
    def means(self) -> np.ndarray:
        """Each rater's posterior mean E[β], shape (n_raters,)."""
        return self._moments.mean

    @property
    def second_moments(self) -> np.ndarray:
        """Each rater's E[β²], shape (n_raters,)."""
        return self._moments.second_moment

    @property
    def class_probabilities(self) -> np.ndarray:
        """The posterior probability of each `RaterClass`, shape (n_raters, n_classes)."""
        return self._moments.class_probabilities

    @property
    def node_weights(self) -> np.ndarray:
        """The quadrature weights of `EVIDENCE_NODES` for a posterior mean, shape (n_raters, n_nodes)."""
        return self._moments.node_weights

    @cached_property
    def rationalities(self) -> np.ndarray:
        """The estimate that every learner reports: each β's interquartile mean, shape (n_raters,).

        It lies inside any central interval with a coverage of 50% or more. Unlike the mean, it is insensitive
        to the long upper tail of a rater who has made no errors. Unlike the median, it is continuous in the
        probability that the rater guesses. If it is 0 for all raters, it gives no unit, and the mean is used.
        """
        estimates = np.concatenate(
            [compute_interquartile_means(cdf, _SORTED_RATIONALITIES) for cdf in self._iter_cdfs()]
        )
        return estimates if estimates.any() else self.means


def compute_interquartile_means(cdfs: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of the central half of each distribution, from `cdfs` over the ascending `values`."""
    return 2 * np.diff(cdfs.clip(0.25, 0.75), prepend=0.25) @ values


def compute_saturating_means(probabilities: np.ndarray) -> np.ndarray:
    """Return 3 · artanh(E[tanh(β / 3)]) under `probabilities`, whose last axis runs over the grid.

    It is the β with which an online learner weights a rater's answers. The mean would grow with every refit
    for a rater who has made no errors, because each refit starts from the last. The scale 3 is just above
    the β at which the most influential raters are placed on the grid, so lower ones are nearly unchanged.
    """
    return 3 * np.arctanh(probabilities @ _SATURATED_RATIONALITIES)


def compute_relative_likelihoods(log_likelihoods: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Return the exponential of `log_likelihoods`, divided by its maximum along `axis` and kept positive."""
    log_ratios = log_likelihoods - log_likelihoods.max(axis=axis, keepdims=True)
    return np.exp(np.maximum(log_ratios, MIN_LOG_LIKELIHOOD_RATIO))


def _interpolate_evidence(node_evidence: np.ndarray, interpolation: np.ndarray) -> np.ndarray:
    """Return `node_evidence` mapped to the grid. A zero column of `interpolation` excludes a point."""
    if interpolation is _IDENTITY_INTERPOLATION:
        return node_evidence.copy()
    evidence = node_evidence @ interpolation
    evidence[:, ~interpolation.any(axis=0)] = EXCLUDED_LOG_LIKELIHOOD
    return evidence


def _compute_grid_likelihoods(node_evidence: np.ndarray, interpolation: np.ndarray) -> np.ndarray:
    """Return the exponential of `_interpolate_evidence`, scaled so that each rater's maximum is 1."""
    return compute_relative_likelihoods(_interpolate_evidence(node_evidence, interpolation), axis=1)
