"""Running the batch solvers on a `Model` and a table of comparisons."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from relrat_gym.preferences.inference.batch.em import (
    Estimate,
    OutlierPolicy,
    fit_coefficients,
    fit_joint_model,
)
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.priors import Prior
from relrat_gym.preferences.model.terms import Terms
from relrat_gym.ranking.data.aggregation import aggregate_pairs, merge_duplicates_if_needed, subsample_rows
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.model.config import FitConfig
from relrat_gym.ranking.model.design import build_design_blocks
from relrat_gym.ranking.model.specification import ITEMS, PROMPT_EFFECTS, THRESHOLDS, Model
from relrat_gym.ranking.model.term_selection import select_terms
from relrat_gym.ranking.model.terms import build_terms
from relrat_gym.tables.comparisons import Comparisons

# The dispersion is 1 minus the fraction of ties. This cap keeps it positive if nearly all answers are ties.
MAX_TIE_FRACTION = 0.9
# The thresholds start at this value plus 0, 1, 2…, because the likelihood needs them positive and increasing.
INITIAL_THRESHOLD = 0.3


class FittedModel(NamedTuple):
    """A specification, and the solver's estimate of its coefficients and raters."""

    model: Model
    estimate: Estimate

    def compute_centered_mean(self) -> np.ndarray:
        """Return the posterior mean, with each item's mean prompt effect moved into its utility.

        This changes no logit.
        """
        model = self.model
        posterior = self.estimate.posterior
        mean = posterior.mean.copy()
        if not (len(model.prompt_effect_keys) and model.has_item_effects):
            return mean
        prompt_slice = model.slices[PROMPT_EFFECTS]
        effect_items = model.prompt_effect_keys % len(model.items)
        designs = [block.design for block in posterior.blocks]
        effect_weights = np.sum(
            [design.sum_by_coefficient(design.gram_diagonal)[prompt_slice] for design in designs], axis=0
        )
        effect_totals = np.bincount(effect_items, effect_weights * mean[prompt_slice], len(model.items))
        item_weights = np.bincount(effect_items, effect_weights, len(model.items))
        mean_effects = effect_totals / (item_weights + 1e-300)
        mean[model.slices[ITEMS]] += mean_effects
        mean[prompt_slice] -= mean_effects[effect_items]
        return mean


def fit_model(config: FitConfig, comparisons: Comparisons, graph: WinGraph) -> FittedModel:
    """Select terms and fit `config.model`, ignoring `config.is_trusted`.

    Args:
        config: The model and the treatment of the raters.
        comparisons: The rows, sorted by rater unless `config` is homogeneous.
        graph: The comparison graph of those rows.
    """
    if config.fixed_rationalities is not None:
        return fit_with_fixed_rationalities(
            config.model, comparisons, config.fixed_rationalities, config.solver, graph
        )
    model, homogeneous_fit = select_model(config, comparisons, graph)
    if model is config.model and len(model.raters) < 2:
        return homogeneous_fit
    initial_utilities = homogeneous_fit.estimate.posterior.mean[model.slices[ITEMS]]
    return fit_with_estimated_rationalities(
        model, comparisons, config.solver, initial_utilities=initial_utilities
    )


def select_model(config: FitConfig, comparisons: Comparisons, graph: WinGraph) -> tuple[Model, FittedModel]:
    """Return `config.model` with the terms that `comparisons` and `graph` support, and the baseline fit."""
    homogeneous_fit = fit_with_fixed_rationalities(
        config.model, comparisons, np.ones(config.model.rater_count), config.solver, graph
    )
    coefficients = homogeneous_fit.estimate.posterior.mean
    model = select_terms(
        config.model, subsample_rows(comparisons), graph, coefficients, config.detect_position_bias
    )
    return model, homogeneous_fit


def fit_with_fixed_rationalities(
    model: Model,
    comparisons: Comparisons,
    rationalities: np.ndarray,
    solver: SolverConfig,
    graph: WinGraph | None = None,
    prior_overrides: Mapping[str, Prior] = {},
) -> FittedModel:
    """Fit the coefficients of `model` for known β, without rater random effects.

    Args:
        model: The specification.
        comparisons: The rows.
        rationalities: Each rater's β, shape (n_raters,).
        solver: The solver's limits and tolerances.
        graph: The graph of `comparisons`, if it exists already, so that its pair totals are reused.
        prior_overrides: Priors that replace the default ones, by term name.
    """
    if _are_pair_totals_sufficient(model, comparisons, rationalities):
        pair_totals = aggregate_pairs(comparisons) if graph is None else graph.pair_totals
        comparisons = replace(pair_totals, rater=np.zeros(len(pair_totals), np.int8))
    mean_rationality = np.abs(rationalities).mean() or 1.0
    terms = build_terms(model, subsample_rows(comparisons), mean_rationality, prior_overrides)
    blocks = build_design_blocks(model, comparisons, terms, solver.block_rows, split_raters=True)
    raters = RaterParameters.from_fixed(rationalities)
    estimate = fit_coefficients(blocks, terms, raters, _initialize_coefficients(model, terms), config=solver)
    return FittedModel(model, estimate)


def fit_with_estimated_rationalities(
    model: Model,
    comparisons: Comparisons,
    solver: SolverConfig,
    *,
    prior_overrides: Mapping[str, Prior] = {},
    initial_utilities: np.ndarray | None = None,
    outliers: OutlierPolicy = "minority",
) -> FittedModel:
    """Fit the coefficients of `model` jointly with each rater's β and random effects.

    Args:
        model: The specification.
        comparisons: The rows, sorted by rater.
        solver: The solvers' limits and tolerances.
        prior_overrides: Priors that replace the default ones, by term name.
        initial_utilities: The starting values of the item coefficients.
        outliers: Which raters may be contrary or eccentric. "any" means that `prior_overrides` fix the
            utilities, so that even a single rater's β is identified.
    """
    has_one_rater = comparisons.rater[0] == comparisons.rater[-1]
    if has_one_rater and outliers != "any":
        return fit_with_fixed_rationalities(
            model, comparisons, np.ones(model.rater_count), solver, prior_overrides=prior_overrides
        )
    sample = subsample_rows(comparisons)
    terms = build_terms(model, sample, prior_overrides=prior_overrides)
    initial_coefficients = _initialize_coefficients(model, terms)
    if initial_utilities is not None:
        initial_coefficients[model.slices[ITEMS]] = initial_utilities
    dispersion = _estimate_dispersion(model, sample)
    blocks = build_design_blocks(
        model, merge_duplicates_if_needed(comparisons), terms, solver.block_rows, dispersion=dispersion
    )
    solve = partial(
        fit_joint_model,
        blocks,
        terms,
        len(model.raters),
        initial_coefficients,
        outliers=outliers,
        restart_unconverged=True,
    )
    estimate = solve(config=solver)
    if estimate.failure_reason:
        # Truncated, undamped expectation propagation is fast, but its error can make EM oscillate.
        estimate = solve(config=replace(solver, max_ep_steps=solver.max_refined_ep_steps))
    return FittedModel(model, estimate)


def _are_pair_totals_sufficient(model: Model, comparisons: Comparisons, rationalities: np.ndarray) -> bool:
    """Return whether `model` and `rationalities` give all `comparisons` of one ordered pair one logit."""
    return not (
        model.has_rater_position_biases
        or model.covariates
        or len(model.prompt_effect_keys)
        or any(attribute.rater_values for attribute in model.attributes)
        or comparisons.grade is not None
        or np.ptp(rationalities)
    )


def _estimate_dispersion(model: Model, comparisons: Comparisons) -> float:
    """Return the variance of the scores in `comparisons`, relative to that of binary outcomes under `model`.

    A tie that counts as half a win is closer to its prediction than a win or a loss, so it adds less noise.
    """
    if model.threshold_names:
        return 1
    tie_fraction = float(np.average(comparisons.tie, weights=comparisons.weight))
    return 1 - min(tie_fraction, MAX_TIE_FRACTION)


def _initialize_coefficients(model: Model, terms: Terms) -> np.ndarray:
    """Return the prior mean of `terms`, with feasible values for the thresholds of `model`."""
    coefficients = terms.prior_mean.copy()
    coefficients[model.slices[THRESHOLDS]] = INITIAL_THRESHOLD + np.arange(len(model.threshold_names))
    return coefficients
