"""The posterior predictive distribution of answers."""

from dataclasses import dataclass, replace

import numpy as np

from relrat_gym.preferences.model.attenuation import attenuate_mean
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.ranking.data.labels import find_label_indices
from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.design import build_logit_design, list_prompt_effect_keys
from relrat_gym.ranking.model.specification import (
    ITEMS,
    PROMPT_EFFECTS,
    RATER_POSITION_BIASES,
    THRESHOLDS,
    Model,
)
from relrat_gym.tables.comparisons import Comparisons

_MIN_PROBABILITY = 1e-12  # keeps a log loss finite


@dataclass(frozen=True, eq=False, kw_only=True)
class LogitDistribution:
    """The distribution of each row's logit, β · (utility difference + random effect) + response bias.

    Arrays have shape (n_rows,) unless stated otherwise.

    Attributes:
        likelihood_class: The likelihood of a pair.
        difference_mean: The mean of the difference between the shared utilities.
        difference_variance: Its variance.
        random_effect_mean: The posterior mean of the rater's deviation from that difference.
        random_effect_variance: Its posterior variance.
        excess_variance: Its prior variance above the median. Within one pair, the median part cannot be
            distinguished from noise.
        response_bias: The sum of the position biases and random slopes.
        rationality_nodes: Quadrature nodes for the rater's β, shape (n_nodes, n_rows).
        node_weights: The quadrature weights, shape (n_nodes,).
        tie_threshold: The tie threshold, or 0 if the model has none.
    """

    likelihood_class: type[PairedLikelihood]
    difference_mean: np.ndarray
    difference_variance: np.ndarray | float
    random_effect_mean: np.ndarray
    random_effect_variance: np.ndarray
    excess_variance: np.ndarray
    response_bias: np.ndarray
    rationality_nodes: np.ndarray
    node_weights: np.ndarray
    tie_threshold: float

    def condition_on_differences(self, differences: np.ndarray) -> "LogitDistribution":
        """Return the distribution for known utility `differences`, with the random effects at their prior."""
        return replace(
            self,
            difference_mean=differences,
            difference_variance=0.0,
            random_effect_mean=np.zeros_like(differences),
            random_effect_variance=self.excess_variance,
        )

    def compute_expected_scores(self) -> np.ndarray:
        """Return P(side a wins) + P(tie) / 2 for each row, marginalized over β and the utilities."""
        mean = self.difference_mean + self.random_effect_mean
        variance = self.difference_variance + self.random_effect_variance
        offsets = [-self.tie_threshold, self.tie_threshold] if self.tie_threshold else [0.0]
        coefficient = self.likelihood_class.attenuation_coefficient
        scores = np.zeros(len(mean))
        for rationalities, weight in zip(self.rationality_nodes, self.node_weights, strict=True):
            attenuation = attenuate_mean(1, variance, coefficient * rationalities**2)
            logits = [
                attenuation * (rationalities * mean + self.response_bias + offset) for offset in offsets
            ]
            scores += weight * np.mean(self.likelihood_class.cdf(logits), axis=0)
        return scores


def predict_scores(model: Model, solution: Solution, comparisons: Comparisons) -> np.ndarray:
    """Return the expected score of side a in each row of `comparisons`, under `model` and `solution`."""
    return predict_logits(model, solution, comparisons).compute_expected_scores()


def predict_logits(model: Model, solution: Solution, comparisons: Comparisons) -> LogitDistribution:
    """Return the distribution of the logits of `comparisons`, under `model` and `solution`.

    Items, prompts and raters that were not fitted get their prior. Their index is −1 throughout, which
    selects the default that is appended to each array.
    """
    new_model = _relabel_model(model, comparisons)
    fitted_indices = _match_coefficients(model, new_model)
    means = np.append(solution.mean, 0)[fitted_indices]
    prior_variances = _build_prior_variances(model, solution, new_model)
    variances = np.where(fitted_indices < 0, prior_variances, solution.variances[fitted_indices])
    raters = find_label_indices(new_model.raters, model.raters)[comparisons.rater]
    effect_means = np.pad(solution.random_effects.means, (0, 1))
    effect_explained_variances = np.pad(solution.random_effects.explained_variances, (0, 1))

    difference_mean = np.zeros(len(comparisons))
    difference_variance = np.zeros(len(comparisons))
    effect_mean = np.zeros(len(comparisons))
    effect_prior_variance = np.zeros(len(comparisons))
    explained_variance = np.zeros(len(comparisons))
    response_bias = np.zeros(len(comparisons))
    for columns, values in build_logit_design(new_model, comparisons):
        # All columns of an entry belong to one term, so the first one identifies it.
        if not new_model.is_scaled[columns[0]]:
            response_bias += values * means[columns]
            continue
        difference_mean += values * means[columns]
        difference_variance += values**2 * variances[columns]
        effect_keys = _combine_indices(raters, fitted_indices[columns], model.coefficient_count)
        effect_indices = _find_key_indices(effect_keys, solution.random_effects.keys)
        effect_mean += values * effect_means[effect_indices]
        if columns[0] < new_model.slices[ITEMS].stop:
            explained_variance += values**2 * effect_explained_variances[effect_indices]
            effect_prior_variance += values**2 * solution.random_effect_variances[raters]

    return LogitDistribution(
        likelihood_class=model.likelihood_class,
        difference_mean=difference_mean,
        difference_variance=difference_variance,
        random_effect_mean=effect_mean,
        random_effect_variance=effect_prior_variance - explained_variance,
        excess_variance=np.maximum(effect_prior_variance - np.median(effect_prior_variance), 0),
        response_bias=response_bias,
        rationality_nodes=np.ascontiguousarray(solution.rationality_nodes[raters].T),
        node_weights=solution.node_weights,
        tie_threshold=means[new_model.slices[THRESHOLDS].start] if model.has_tie_threshold else 0.0,
    )


def compute_log_losses(scores: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return the binary cross-entropy of each of the observed `scores` under `predictions`, in nats."""
    probabilities = np.clip(predictions, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return -(scores * np.log(probabilities) + (1 - scores) * np.log1p(-probabilities))


def _relabel_model(model: Model, comparisons: Comparisons) -> Model:
    """Return a model with the terms of `model`, and the items, raters and prompts of `comparisons`."""
    item_indices = find_label_indices(comparisons.items, model.items)
    features = {
        name: np.where(item_indices[:, None] < 0, 0, values[item_indices])
        for name, values in model.features.items()
    }
    has_prompt_effects = len(model.prompt_effect_keys) > 0
    return replace(
        model,
        items=comparisons.items,
        raters=comparisons.raters or [""],
        features=features,
        prompts=comparisons.prompts,
        prompt_effect_keys=list_prompt_effect_keys(comparisons)
        if has_prompt_effects
        else model.prompt_effect_keys,
    )


def _match_coefficients(model: Model, new_model: Model) -> np.ndarray:
    """Return the index in `model` of each coefficient of its relabeled `new_model`, or −1 if it has none."""
    item_indices = find_label_indices(new_model.items, model.items)
    rater_indices = find_label_indices(new_model.raters, model.raters)
    prompt_indices = find_label_indices(new_model.prompts, model.prompts)
    new_prompts, new_items = np.divmod(new_model.prompt_effect_keys, len(new_model.items))
    prompt_effect_keys = _combine_indices(
        prompt_indices[new_prompts], item_indices[new_items], len(model.items)
    )

    nuisance_terms = [
        (model.slices[PROMPT_EFFECTS], _find_key_indices(prompt_effect_keys, model.prompt_effect_keys))
    ]
    nuisance_terms += [
        (model.get_random_slope_slice(name), rater_indices) for name in model.random_slope_scales
    ]
    if model.has_rater_position_biases:
        nuisance_terms.append((model.slices[RATER_POSITION_BIASES], rater_indices))
    return np.concatenate(
        [
            item_indices[new_model.slices[ITEMS]],
            np.arange(model.effect_slice.start, model.shared_count),
            *(
                np.where(indices < 0, -1, term_slice.start + indices)
                for term_slice, indices in nuisance_terms
            ),
        ]
    )


def _build_prior_variances(model: Model, solution: Solution, new_model: Model) -> np.ndarray:
    """Return the variance of each coefficient of `new_model`, for the case that `solution` lacks it."""
    if model.has_prior:
        item_variance = solution.unseen_item_variance
    else:
        item_variance = model.compute_utilities(solution.mean).var()
    is_shared = np.arange(new_model.coefficient_count) < new_model.shared_count
    return np.where(is_shared, item_variance, solution.unseen_prompt_variance)


def _combine_indices(major: np.ndarray, minor: np.ndarray, minor_count: int) -> np.ndarray:
    """Return the keys `major` · `minor_count` + `minor`, or −1 where either index is negative."""
    return np.where(np.minimum(major, minor) < 0, -1, major * minor_count + minor)


def _find_key_indices(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` in the non-negative `sorted_keys`, or −1 where it is absent."""
    indices = np.searchsorted(sorted_keys, keys)
    sentinel = -2  # matches no key, not even −1
    return np.where(np.append(sorted_keys, sentinel)[indices] == keys, indices, -1)
