"""The joint fit of coefficients and raters, by approximate expectation–maximization (EM)."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from relrat_gym._utils.threads import parallel_map
from relrat_gym.preferences.inference.batch.empirical_bayes import PriorEstimator
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.batch.minority import (
    are_outliers_discountable,
    compute_camp_log_odds,
    compute_reversal_log_factor,
)
from relrat_gym.preferences.inference.batch.rater_update import (
    compute_rater_parameters,
    estimate_random_effect_variance,
)
from relrat_gym.preferences.inference.batch.spectral import estimate_rater_signs
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.inference.evidence.cavity import compute_evidence, to_node_evidence
from relrat_gym.preferences.inference.identifiability import determine_sign
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG, PriorConfig
from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.grid import EVIDENCE_NODES
from relrat_gym.preferences.model.population import Population
from relrat_gym.preferences.model.terms import Terms

# Which raters may be contrary or eccentric. Only "minority" orients the utilities by the sign rule. "any" is
# for callers whose priors or reference rater determine the sign.
OutlierPolicy = Literal["none", "minority", "any"]


@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of a batch fit.

    Attributes:
        posterior: The posterior of the coefficients, in the unit in which a typical rater's β is 1.
        rater_posterior: The posterior of each rater's class and β, or None if the β were fixed.
        newton_steps: The total number of Newton steps.
        failure_reason: Why the fit stopped before it had converged, or "" if it converged.
    """

    posterior: LaplacePosterior
    rater_posterior: RationalityPosterior | None = None
    newton_steps: int = 0
    failure_reason: str = ""


def fit_coefficients(
    designs: Sequence[DesignBlock],
    terms: Terms,
    raters: RaterParameters,
    initial_coefficients: np.ndarray,
    *,
    config: SolverConfig = DEFAULT_SOLVER_CONFIG,
) -> Estimate:
    """Fit the coefficients and their priors, for fixed raters.

    Args:
        designs: The answers.
        terms: The model's terms, with their initial priors.
        raters: The fixed rater parameters.
        initial_coefficients: The starting point, shape (terms.size,).
        config: The solver's settings.

    Returns:
        An estimate whose `rater_posterior` is None.
    """
    posterior = LaplacePosterior.from_coefficients(
        designs, terms, raters, initial_coefficients, config=config
    )
    return _optimize_coefficients(Estimate(posterior), raters)


def fit_joint_model(
    designs: Sequence[DesignBlock],
    terms: Terms,
    n_raters: int,
    initial_coefficients: np.ndarray,
    *,
    outliers: OutlierPolicy = "minority",
    initial_signs: np.ndarray | float = 1.0,
    restart_unconverged: bool = False,
    config: SolverConfig = DEFAULT_SOLVER_CONFIG,
    prior_config: PriorConfig = DEFAULT_PRIOR_CONFIG,
) -> Estimate:
    """Fit the coefficients, their priors, the population and every rater.

    Args:
        designs: The answers. All the answers of one rater must be in one block.
        terms: The model's terms, with their initial priors.
        n_raters: The number of raters that the blocks' indices refer to.
        initial_coefficients: The starting point, shape (terms.size,).
        outliers: Which raters may be contrary or eccentric.
        initial_signs: The sign of each rater's initial β.
        restart_unconverged: Whether to try the other starting points if EM does not converge, as when two
            raters alternate as the outlier. A caller that refits soon does not need this.
        config: The solver's settings.
        prior_config: The hyperparameters of the population.

    Returns:
        The estimate from `initial_signs`. If its raters are divided, the one from spectral signs replaces it,
        provided that its contrary raters negate the others' utilities.
    """
    overlap = _estimate_overlap(designs, terms, config.overlap_sample_blocks)

    def fit_equal_raters(signs: np.ndarray | float) -> Estimate:
        """Return the fit of the coefficients in which each rater's β is their element of `signs`."""
        # Wide random effects make each rater count as one observation, however many answers they gave.
        raters = RaterParameters(
            rationality=signs * np.ones(n_raters),
            moment_ratio=np.ones(n_raters),
            random_effect_variance=np.full(n_raters, config.wide_random_effect_ratio),
        )
        posterior = LaplacePosterior.from_coefficients(
            designs, terms, raters, initial_coefficients, overlap, config
        )
        return _optimize_coefficients(Estimate(posterior), raters)

    initial = fit_equal_raters(initial_signs)
    estimate = _fit_with_restarts(initial, outliers, restart_unconverged, prior_config)
    if outliers == "none" or n_raters < 3 or not _are_raters_divided(estimate):
        return estimate

    # Opposed raters can cancel in the first fit, and EM then has no utilities to evaluate them against.
    signs = estimate_rater_signs(initial.posterior)
    if (signs == initial_signs).all():
        return estimate
    initial = fit_equal_raters(signs)
    if compute_reversal_log_factor(initial.posterior, prior_config) <= 0:
        return estimate
    population = _build_initial_population(initial, replace(prior_config, camp_odds=1.0))
    separated = _run_em(initial, population, outliers)
    return estimate if separated is None else _select_estimate(estimate, separated, prior_config)


def _select_estimate(averaged: Estimate, separated: Estimate, prior_config: PriorConfig) -> Estimate:
    """Return `separated` if its contrary raters negate the others' utilities, and otherwise `averaged`.

    The camp odds of `prior_config` favour `averaged`, unless it opposes the majority's utilities.
    """
    assert separated.rater_posterior is not None
    posterior = separated.posterior
    agreement = (averaged.posterior.mean * posterior.mean) @ (posterior.terms.random_effect_scale > 0)
    camp_odds = 1.0 if agreement < 0 else max(prior_config.camp_odds, 1.0)
    log_prior_odds = compute_camp_log_odds(separated.rater_posterior, camp_odds)
    is_reversal = compute_reversal_log_factor(posterior, prior_config) > log_prior_odds
    return separated if is_reversal and not separated.failure_reason else averaged


def _are_raters_divided(estimate: Estimate) -> bool:
    """Return whether `estimate` has rejected its outliers, or has random effects above its utilities."""
    assert estimate.rater_posterior is not None
    population = estimate.rater_posterior.population
    return (
        not population.allows_outliers
        or population.random_effect_variance > estimate.posterior.utility_mean_square
    )


def _build_initial_population(initial: Estimate, prior_config: PriorConfig) -> Population:
    """Return the population of `prior_config`, with random effects that are small beside `initial`."""
    posterior = initial.posterior
    variance = posterior.config.initial_random_effect_ratio * posterior.utility_variance
    return Population.from_prior(prior_config, variance)


def _fit_with_restarts(
    initial: Estimate, outliers: OutlierPolicy, restart_unconverged: bool, prior_config: PriorConfig
) -> Estimate:
    """Run EM from `initial` with outliers and, if that is rejected, without them; see `fit_joint_model`.

    Returns:
        The first converged estimate among the starting points, or the first estimate if none converged.
    """
    allows_outliers = outliers != "none"
    rejects_unconverged = restart_unconverged and outliers != "any"

    def is_rejected(estimate: Estimate) -> bool:
        """Return whether another starting point is preferred to the one that gave `estimate`."""
        return rejects_unconverged and bool(estimate.failure_reason)

    direct = None
    if allows_outliers:
        direct = _run_em(initial, _build_initial_population(initial, prior_config), outliers)
        if direct is not None and not is_rejected(direct):
            return direct

    # Either random effects are wide or the raters are divided. Estimate their variance without outliers, and
    # then look for a minority again.
    wide_variance = initial.posterior.config.wide_random_effect_ratio * initial.posterior.utility_variance
    population = Population.from_prior(prior_config, wide_variance, allows_outliers=False)
    without_outliers = _run_em(initial, population, "none")
    assert without_outliers is not None and without_outliers.rater_posterior is not None
    restarted = None
    if allows_outliers:
        population = replace(without_outliers.rater_posterior.population, allows_outliers=True)
        restarted = _run_em(without_outliers, population, outliers)
    candidates = [estimate for estimate in (restarted, direct, without_outliers) if estimate is not None]
    return min(candidates, key=is_rejected)


def _estimate_overlap(designs: Sequence[DesignBlock], terms: Terms, max_blocks: int) -> np.ndarray:
    """Return the overlap of each coefficient of `terms`, from at most `max_blocks` of the `designs`."""
    sample = designs[:: math.ceil(len(designs) / max_blocks)]
    block_statistics = parallel_map(lambda design: design.compute_pooled_overlap(terms), sample)
    gram_diagonal, weighted_overlap = np.sum(block_statistics, axis=0)
    return np.maximum(weighted_overlap / (gram_diagonal + 1e-300), 1)


def _run_em(estimate: Estimate, population: Population, outliers: OutlierPolicy) -> Estimate | None:
    """Alternate the rater update and the coefficient update, starting from `estimate` and `population`.

    Returns:
        The last estimate, or None if `outliers` requires a minority and they repeatedly are not one.
    """
    config = estimate.posterior.config
    iterations_without_majority = 0
    step_size = 1.0
    previous_direction = np.zeros(estimate.posterior.raters.n_raters)
    for _ in range(config.max_em_iterations):
        posterior = estimate.posterior
        utility_variance = posterior.utility_variance

        # Evaluate each rater against the others, and fit the population.
        node_variances = population.compute_random_effect_variances(EVIDENCE_NODES, utility_variance)
        evidence = compute_evidence(posterior, node_variances, population.prior_config)
        rater_posterior = RationalityPosterior.fit_to_nodes(
            to_node_evidence(evidence, config), population, config=config
        )

        # Orient the utilities so that the majority has a positive β.
        sign = 1
        has_majority = True
        if outliers == "minority":
            sign = determine_sign(rater_posterior, reference=None)
            has_majority = sign > 0 and are_outliers_discountable(rater_posterior, posterior)
        iterations_without_majority = 0 if has_majority else iterations_without_majority + 1
        if iterations_without_majority > config.max_iterations_without_majority:
            return None

        # Move the rater parameters towards the posterior's, with damping.
        variance_step = (
            estimate_random_effect_variance(rater_posterior, evidence, utility_variance)
            - population.random_effect_variance
        )
        target = compute_rater_parameters(rater_posterior, posterior)
        target = target._replace(
            rationality=sign * target.rationality,
            random_effect_variance=target.random_effect_variance + variance_step,
        )
        current = posterior.raters._replace(rationality=sign * posterior.raters.rationality)
        direction = np.arcsinh(target.rationality) - np.arcsinh(current.rationality)
        step_size = _adapt_step_size(step_size, direction, previous_direction, config)
        previous_direction = direction
        raters = RaterParameters(
            *(old + step_size * (new - old) for old, new in zip(current, target, strict=True))
        )

        estimate = _optimize_coefficients(replace(estimate, rater_posterior=rater_posterior), raters, sign)

        # The random effects follow the utilities' growth, up to the factor that the location accounts for.
        growth, change = _measure_change(posterior, estimate.posterior, variance_step)
        explained_growth = statistics.median([1, growth, np.exp(rater_posterior.population.location)])
        variance = (population.random_effect_variance + step_size * variance_step) * explained_growth**2
        population = replace(rater_posterior.population, random_effect_variance=variance)
        if sign < 0:
            population = population.reset_parameters()  # they were fitted to the other orientation
        if has_majority and change < step_size * config.em_tolerance:
            return estimate
    reason = f"the rater estimates had not converged after {config.max_em_iterations} EM iterations"
    return replace(estimate, failure_reason=estimate.failure_reason or reason)


def _adapt_step_size(
    step_size: float, direction: np.ndarray, previous_direction: np.ndarray, config: SolverConfig
) -> float:
    """Return `step_size` halved if `direction` reverses half of `previous_direction`, and otherwise raised.

    The result is in [`config.min_em_step_size`, 1]. Without damping, the estimates of raters who are
    evaluated against each other can oscillate forever.
    """
    if direction @ previous_direction < -0.5 * previous_direction @ previous_direction:
        return max(step_size / 2, config.min_em_step_size)
    return min(config.em_step_growth * step_size, 1)


def _measure_change(
    before: LaplacePosterior, after: LaplacePosterior, variance_step: float
) -> tuple[float, float]:
    """Return the factor by which the utilities grew from `before` to `after`, and the remaining change.

    The change is in standard errors of one cell's measurement, and includes the `variance_step` in ρ². It
    excludes the growth, which the population's location absorbs.
    """
    precision = after.data_precision * after.terms.is_scaled
    growth = np.sqrt((precision @ after.mean**2 + 1) / (precision @ before.mean**2 + 1))
    residual = after.mean - growth * before.mean
    n_cells = sum(len(block.design.columns) for block in after.blocks)
    utility_change = np.sqrt(precision @ residual**2 / n_cells)
    variance_change = abs(variance_step) * (precision @ after.terms.random_effect_scale) / n_cells
    return growth, float(utility_change + variance_change)


def _optimize_coefficients(estimate: Estimate, raters: RaterParameters, sign: int = 1) -> Estimate:
    """Alternate Newton steps and empirical Bayes updates for fixed `raters`, starting from `estimate`.

    A `sign` of −1 first negates the utilities.
    """
    posterior = estimate.posterior
    config = posterior.config
    terms = posterior.terms
    prior_estimator = PriorEstimator(config)
    tolerance = config.newton_tolerance if terms.is_proper else config.mle_tolerance
    failure_reason = f"the utilities had not converged after {config.max_newton_steps} Newton steps"
    for n_steps in range(1, config.max_newton_steps + 1):
        # The variances that attenuate the likelihood can oscillate, so they are damped in later steps.
        damping = config.variance_damping if n_steps > config.undamped_steps else 0.0
        posterior = posterior.with_parameters(terms, raters, sign if n_steps == 1 else 1, damping)
        updated = posterior.take_newton_step()
        if updated is None:
            failure_reason = "the line search stalled"
            break
        terms = prior_estimator.reestimate_terms(updated)
        next_step = _predict_squared_step(posterior.mean, updated, terms)
        posterior = updated
        if next_step < tolerance**2:
            failure_reason = ""
            break
    return Estimate(posterior, estimate.rater_posterior, estimate.newton_steps + n_steps, failure_reason)


def _predict_squared_step(previous_mean: np.ndarray, posterior: LaplacePosterior, new_terms: Terms) -> float:
    """Return the mean square of the next Newton step in the reported coefficients, in standard errors.

    It combines the gradient of `posterior` under the priors in `new_terms` with the error that conjugate
    gradients may have left in the step from `previous_mean`.
    """
    precision_change = new_terms.prior_precision - posterior.terms.prior_precision
    gradient = posterior.gradient - precision_change * (posterior.mean - new_terms.prior_mean)
    solver_error = posterior.config.cg_tolerance * np.abs(posterior.mean - previous_mean)
    step = np.abs(gradient) / posterior.precision + solver_error
    return np.mean((step**2 * posterior.precision)[: new_terms.n_reported])
