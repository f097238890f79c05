"""The posterior summary that a fit keeps. Its tables, predictions and next questions derive from it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from relrat_gym.preferences.inference.batch.covariance import compute_covariance
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.covariance import Covariance
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.marginal.prompts import marginalize_prompts
from relrat_gym.preferences.inference.marginal.raters import compute_marginal_scale
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.attenuation import attenuate_mean
from relrat_gym.ranking.estimation.estimator import FittedModel
from relrat_gym.ranking.model.specification import ITEMS, PROMPT_EFFECTS

# Predictions average over this many quantiles of each rater's β, and take time in proportion to it.
RATIONALITY_NODE_COUNT = 5
_QUANTILE_LEVELS = (np.arange(RATIONALITY_NODE_COUNT) + 0.5) / RATIONALITY_NODE_COUNT
# A random effect that explains less variance in a logit changes a probability by under 0.02, so it is not
# stored. This keeps saved fits of large tables small.
MIN_EXPLAINED_LOGIT_VARIANCE = 0.005


class OutputScale(NamedTuple):
    """The conversion from the solver's unit to the reported one.

    Both fields have shape (n_items + 1,): an entry for each item, and a last one for the named effects.

    Attributes:
        factors: The multipliers.
        relative_errors: Their standard errors over samples of raters, divided by the multipliers.
    """

    factors: np.ndarray
    relative_errors: np.ndarray

    @property
    def item_factors(self) -> np.ndarray:
        """The multipliers of the utilities, shape (n_items,)."""
        return self.factors[:-1]

    @property
    def item_relative_errors(self) -> np.ndarray:
        """The relative errors of `item_factors`."""
        return self.relative_errors[:-1]

    @property
    def effect_factor(self) -> float:
        """The multiplier of the named effects that β scales."""
        return self.factors[-1]

    @property
    def effect_relative_error(self) -> float:
        """The relative error of `effect_factor`."""
        return self.relative_errors[-1]


class RandomEffects(NamedTuple):
    """The posterior of the non-negligible rater random effects. Each field has shape (n_effects,).

    Attributes:
        keys: rater index · n_coefficients + coefficient index. Sorted.
        means: The posterior means.
        explained_variances: The prior minus the posterior variances.
    """

    keys: np.ndarray
    means: np.ndarray
    explained_variances: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The posterior of a fit, in the solver's unit. A last, extra entry over raters is for an unseen rater.

    Attributes:
        mean: The posterior mean of the coefficients.
        variances: The variance that each coefficient contributes to a logit.
        unseen_item_variance: The prior variance of the utility of an item that was not in the data.
        unseen_prompt_variance: The same for a prompt effect.
        covariance: The posterior covariance of the shared coefficients.
        output_scale: The conversion to the reported unit.
        rationalities: Each rater's reported β, shape (n_raters,).
        rationality_nodes: Quadrature nodes for each rater's β, shape (n_raters + 1, n_nodes).
        node_weights: The quadrature weights, shape (n_nodes,).
        random_effect_variances: The prior variance of each rater's random effects, shape (n_raters + 1,).
        design_effects: The factor by which those reduce each rater's information, shape (n_raters,).
        random_effects: Their posterior.
        has_estimated_rationalities: False if β was fixed.
        newton_steps: The number of Newton steps taken.
        failure_reason: Why the solver did not converge, or "" if it did.
    """

    mean: np.ndarray
    variances: np.ndarray
    unseen_item_variance: float
    unseen_prompt_variance: float
    covariance: Covariance
    output_scale: OutputScale
    rationalities: np.ndarray
    rationality_nodes: np.ndarray
    node_weights: np.ndarray
    random_effect_variances: np.ndarray
    design_effects: np.ndarray
    random_effects: RandomEffects
    has_estimated_rationalities: bool
    newton_steps: int
    failure_reason: str


def build_solution(fitted: FittedModel, groups: np.ndarray) -> Solution:
    """Return the summary of `fitted`. `groups` is each item's connected component, shape (n_items,)."""
    model = fitted.model
    posterior = fitted.estimate.posterior
    rater_posterior = fitted.estimate.rater_posterior
    mean = fitted.compute_centered_mean()
    prompt_marginal = marginalize_prompts(posterior, mean, model.likelihood_class)
    if rater_posterior is None:
        rationalities = posterior.raters.rationality
        nodes = _build_fixed_nodes(rationalities)
    else:
        rationalities = rater_posterior.rationalities / compute_rationality_unit(
            rater_posterior.rationalities
        )
        nodes = _build_posterior_nodes(rater_posterior)
    prior_mean_squares = {
        term.name: float(np.mean(term.prior.variance + term.prior.mean**2))
        for term in posterior.terms.members
    }
    effect_variances = posterior.raters.random_effect_variance
    return Solution(
        mean=mean,
        # Maximum likelihood predicts from the point estimate.
        variances=1 / posterior.precision if model.has_prior else np.zeros(len(mean)),
        unseen_item_variance=prior_mean_squares.get(ITEMS, 0.0),
        unseen_prompt_variance=prior_mean_squares.get(PROMPT_EFFECTS, 0.0),
        output_scale=_compute_output_scale(fitted, groups, prompt_marginal.variance),
        covariance=compute_covariance(posterior, prompt_marginal.dispersion),
        rationalities=rationalities,
        rationality_nodes=nodes,
        node_weights=np.full(RATIONALITY_NODE_COUNT, 1 / RATIONALITY_NODE_COUNT),
        random_effect_variances=np.append(effect_variances, np.median(effect_variances)),
        design_effects=1 + effect_variances * posterior.mean_information,
        random_effects=_extract_random_effects(posterior),
        has_estimated_rationalities=rater_posterior is not None,
        newton_steps=fitted.estimate.newton_steps,
        failure_reason=fitted.estimate.failure_reason,
    )


def _build_fixed_nodes(rationalities: np.ndarray) -> np.ndarray:
    """Return nodes that repeat each of `rationalities`, and their quantiles for an unseen rater."""
    rater_nodes = rationalities[:, None].repeat(RATIONALITY_NODE_COUNT, 1)
    return np.vstack([rater_nodes, np.quantile(rationalities, _QUANTILE_LEVELS)])


def _build_posterior_nodes(rater_posterior: RationalityPosterior) -> np.ndarray:
    """Return each rater's quantiles in `rater_posterior`, shifted to have the posterior mean.

    The last row, for an unseen rater, summarizes the mixture of all raters' nodes.
    """
    grid_values, indices = rater_posterior.compute_quantile_indices(_QUANTILE_LEVELS)
    quantiles = grid_values[indices]
    rater_nodes = quantiles + (rater_posterior.means - quantiles.mean(axis=1))[:, None]
    unseen_nodes = np.sort(rater_nodes, axis=None).reshape(RATIONALITY_NODE_COUNT, -1).mean(axis=1)
    return np.vstack([rater_nodes, unseen_nodes]) / np.exp(rater_posterior.population.location)


def _compute_output_scale(fitted: FittedModel, groups: np.ndarray, prompt_variance: float) -> OutputScale:
    """Return the conversion of `fitted` to the logits of a random rater on a random prompt.

    `groups` is each item's connected component, and `prompt_variance` the variance of the prompt effects.
    """
    model = fitted.model
    posterior = fitted.estimate.posterior
    rater_posterior = fitted.estimate.rater_posterior
    if rater_posterior is None:
        factor = attenuate_mean(1, prompt_variance, 2 * model.likelihood_class.attenuation_coefficient)
        return OutputScale(np.full(len(groups) + 1, factor), np.zeros(len(groups) + 1))
    item_studies, rater_studies = _label_studies(posterior, groups[model.slices[ITEMS]], len(groups))
    factors, relative_errors = compute_marginal_scale(
        posterior, rater_posterior, model.likelihood_class.cdf, rater_studies, prompt_variance
    )
    # The last entry pools all studies.
    indices = np.r_[item_studies, -1]
    return OutputScale(factors[indices], relative_errors[indices])


def _label_studies(
    posterior: LaplacePosterior, groups: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the study index of each item, and that of each rater.

    A study is a connected component of the bipartite graph of raters and item groups.

    Args:
        posterior: The fit.
        groups: The group of each item that has a coefficient.
        item_count: The number of items.
    """
    rater_count = len(posterior.raters.rationality)
    if not groups.any():
        return np.zeros(item_count, int), np.zeros(rater_count, int)
    cell_raters = np.concatenate([block.design.cell_raters for block in posterior.blocks])
    cell_columns = np.concatenate([block.design.columns for block in posterior.blocks])
    is_item_cell = cell_columns < item_count
    rater_nodes = cell_raters[is_item_cell]
    group_nodes = rater_count + groups[cell_columns[is_item_cell]]
    node_count = rater_count + groups.max() + 1
    edges = sparse.coo_array(
        (np.ones(len(rater_nodes), bool), (rater_nodes, group_nodes)), (node_count, node_count)
    )
    _, labels = connected_components(edges, directed=False)
    studies, rater_studies = np.unique(labels[:rater_count], return_inverse=True)
    item_studies = np.minimum(np.searchsorted(studies, labels[rater_count + groups]), len(studies))
    return item_studies, rater_studies


def _extract_random_effects(posterior: LaplacePosterior) -> RandomEffects:
    """Return the random effects in `posterior` that explain over `MIN_EXPLAINED_LOGIT_VARIANCE`."""
    keys = []
    means = []
    explained_variances = []
    for block in posterior.blocks:
        cell_variances = block.random_effect_std**2 * (1 - 1 / block.design_effect)
        cells = np.flatnonzero(cell_variances * block.logit_scale**2 > MIN_EXPLAINED_LOGIT_VARIANCE)
        keys.append(block.design.cell_raters[cells] * posterior.terms.size + block.design.columns[cells])
        means.append(block.random_effect_std[cells] * block.standardized_effects[cells])
        explained_variances.append(cell_variances[cells])
    all_keys = np.concatenate(keys)
    order = np.argsort(all_keys)
    return RandomEffects(
        keys=all_keys[order],
        means=np.concatenate(means, dtype=np.float32)[order],
        explained_variances=np.concatenate(explained_variances, dtype=np.float32)[order],
    )
