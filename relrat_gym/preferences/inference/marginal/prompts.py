"""The population-averaged model: what a fit with prompt effects implies for a prompt drawn at random.

The prior variance of the effects would give both the marginal utilities and their errors if the effects were
normal and the Laplace approximation exact. Real effects are skewed, and the approximation shrinks large ones.
So both are calibrated against the answers, as in generalized estimating equations (Liang and Zeger 1986).
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr

from relrat_gym.preferences.inference.batch.block import LaplaceBlock
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.model.attenuation import attenuate_mean
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG, PriorConfig
from relrat_gym.preferences.model.likelihoods import AttenuatedLikelihood, PairedLikelihood


class PromptMarginal(NamedTuple):
    """The calibrated influence of the prompt effects.

    Attributes:
        variance: The variance of normal effects that would attenuate the utilities as much, in the
            posterior's unit.
        dispersion: The factor, at least 1, by which the posterior understates the prompts' design effect.
    """

    variance: float = 0.0
    dispersion: float = 1.0


class _LogitComponents(NamedTuple):
    """The decomposition of each answer's logit. Each field has shape (n_answers,).

    Attributes:
        shared_mean: The posterior mean of the utilities' contribution.
        shared_variance: Its posterior variance.
        prompt_mean: The posterior mean of the prompt effects' contribution.
        prompt_variance: Its posterior variance.
        prompt_loading: The logit's variance per unit variance of a prompt effect.
        weight: A weight that gives each prompt effect the same total.
    """

    shared_mean: np.ndarray
    shared_variance: np.ndarray
    prompt_mean: np.ndarray
    prompt_variance: np.ndarray
    prompt_loading: np.ndarray
    weight: np.ndarray


def marginalize_prompts(
    posterior: LaplacePosterior,
    coefficients: np.ndarray,
    link: type[PairedLikelihood],
    prior_config: PriorConfig = DEFAULT_PRIOR_CONFIG,
) -> PromptMarginal:
    """Return the calibrated variance and dispersion of the prompt effects in `posterior`.

    Args:
        posterior: The fit.
        coefficients: Its mean, with each item's prompt effects centred on 0.
        link: The likelihood of a pair.
        prior_config: The prior on the ratio of the calibrated variance to the fitted one.
    """
    terms = posterior.terms
    is_prompt_effect = terms.expand_to_coefficients(
        [term.is_nuisance and term.is_scaled for term in terms.members]
    )
    if not is_prompt_effect.any():
        return PromptMarginal()
    answer_counts = np.sum(
        [block.design.sum_by_coefficient(block.design.gram_diagonal) for block in posterior.blocks], axis=0
    )
    block_components = [
        _decompose_logits(posterior, block, coefficients, is_prompt_effect, answer_counts)
        for block in posterior.blocks
    ]
    components = _LogitComponents(*np.concatenate(block_components, axis=1, dtype=float))
    prior_variance = np.mean(1 / terms.prior_precision[is_prompt_effect])
    variance = _calibrate_variance(
        components, prior_variance, prior_config.prompt_log_ratio_std, link, posterior.config
    )
    return PromptMarginal(variance, _estimate_dispersion(posterior, coefficients, is_prompt_effect, variance))


def _decompose_logits(
    posterior: LaplacePosterior,
    block: LaplaceBlock,
    coefficients: np.ndarray,
    is_prompt_effect: np.ndarray,
    answer_counts: np.ndarray,
) -> _LogitComponents:
    """Return the components of the logits in `block` of `posterior`, at the given `coefficients`.

    `is_prompt_effect` marks coefficients, and `answer_counts` is the answers' total weight on each.
    """
    design = block.design
    is_shared = posterior.terms.is_scaled & ~is_prompt_effect

    def sum_means(means: np.ndarray) -> np.ndarray:
        """Return each answer's logit for coefficients with these `means`."""
        return design.compute_logits(block.logit_scale * design.gather_coefficients(means))[0]

    def sum_variances(variances: np.ndarray, scale: np.ndarray | float = block.logit_scale) -> np.ndarray:
        """Return each logit's variance for coefficients with these `variances`, multiplied by `scale`."""
        return design.compute_logits(scale**2 * design.gather_coefficients(variances), squared=True)[0]

    effect_count = sum_variances(is_prompt_effect, scale=1.0)
    answer_count = sum_variances(is_prompt_effect * answer_counts, scale=1.0)
    return _LogitComponents(
        shared_mean=sum_means(is_shared * coefficients),
        shared_variance=sum_variances(is_shared / posterior.precision),
        prompt_mean=sum_means(is_prompt_effect * coefficients),
        prompt_variance=sum_variances(is_prompt_effect / posterior.precision),
        prompt_loading=sum_variances(is_prompt_effect),
        weight=design.weights * effect_count / np.maximum(answer_count, 1e-30),
    )


def _calibrate_variance(
    components: _LogitComponents,
    prior_variance: float,
    log_ratio_std: float,
    link: type[PairedLikelihood],
    config: SolverConfig,
) -> float:
    """Return the variance whose marginal win probabilities are closest to those given each answer's prompt.

    Args:
        components: The answers' logits.
        prior_variance: The fitted variance of the prompt effects.
        log_ratio_std: The standard deviation of the normal prior on log(result / `prior_variance`).
        link: The likelihood of a pair.
        config: The range and the tolerance of the search.
    """

    def compute_probabilities(logits: np.ndarray, prompt_variances: np.ndarray) -> np.ndarray:
        """Return both options' win probabilities for `logits` with these extra `prompt_variances`."""
        variances = components.shared_variance + prompt_variances
        first_wins = link.cdf(attenuate_mean(logits, variances, link.attenuation_coefficient))
        return np.clip([first_wins, 1 - first_wins], 1e-12, 1)

    conditional = compute_probabilities(
        components.shared_mean + components.prompt_mean, components.prompt_variance
    )

    def compute_loss(log_ratio: float) -> float:
        """Return the weighted Kullback–Leibler divergence at `log_ratio`, minus its log prior."""
        variance = prior_variance * np.exp(log_ratio)
        marginal = compute_probabilities(components.shared_mean, variance * components.prompt_loading)
        divergence = rel_entr(conditional, marginal).sum(axis=0) @ components.weight
        return divergence + (log_ratio / log_ratio_std) ** 2 / 2

    bound = config.prompt_search_extent * log_ratio_std
    optimum = minimize_scalar(
        compute_loss, bounds=(-bound, bound), options={"xatol": config.prompt_search_tolerance}
    )
    return float(prior_variance * np.exp(optimum.x))


def _estimate_dispersion(
    posterior: LaplacePosterior, coefficients: np.ndarray, is_prompt_effect: np.ndarray, variance: float
) -> float:
    """Return the information in `posterior` over the cluster-robust (sandwich) one, but at least 1.

    Both are pooled over the `coefficients` that `is_prompt_effect` marks, whose calibrated variance is
    `variance`.
    """
    scores = np.zeros(posterior.terms.size)
    sensitivities = np.zeros(posterior.terms.size)
    for block in posterior.blocks:
        design = block.design
        cell_means = design.gather_coefficients(coefficients * ~is_prompt_effect) + block.random_effects
        cell_variances = design.gather_coefficients(variance * is_prompt_effect)
        logits = design.compute_logits(block.logit_scale * cell_means)
        logit_variances = design.compute_logits(block.logit_scale**2 * cell_variances, squared=True)
        marginal = AttenuatedLikelihood(design.likelihood, logit_variances[0]).compute_derivatives(logits)
        scores += design.sum_by_coefficient(block.score_scale * design.sum_by_cell(marginal.score))
        curvatures = design.sum_by_cell(marginal.curvature, squared=True)
        sensitivities += design.sum_by_coefficient(block.score_scale * block.logit_scale * curvatures)
    # Working weights, which unlike the posterior's design effects do not depend on the outcomes.
    weights = is_prompt_effect / (1 + variance * sensitivities)
    robust_variance = np.sum((weights * scores) ** 2) / max((weights @ sensitivities) ** 2, 1e-30)
    design_effects = posterior.precision / posterior.terms.prior_precision
    information = np.sum(posterior.data_precision / design_effects, where=is_prompt_effect)
    return max(float(information * robust_variance), 1.0)
