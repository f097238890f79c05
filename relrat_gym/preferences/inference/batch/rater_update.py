"""The rater update of EM: from the raters' posterior to the parameters that the coefficient update uses."""

import numpy as np
from scipy.special import softmax

from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.evidence.expectation_propagation import Evidence
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.attenuation import LOGISTIC_ATTENUATION, attenuate_rationality
from relrat_gym.preferences.model.grid import EVIDENCE_NODES, RATIONALITY_GRID, RaterClass


def estimate_random_effect_variance(
    rater_posterior: RationalityPosterior, evidence: Evidence, utility_variance: float
) -> float:
    """Return the posterior mean of ρ², under a quadratic expansion of its log-likelihood (Fisher scoring).

    Args:
        rater_posterior: The raters' posterior, whose population holds the current ρ².
        evidence: The score and information for ρ² from each rater at each node.
        utility_variance: The variance of the utilities, which scales the prior and limits the step.
    """
    population = rater_posterior.population
    variance = population.random_effect_variance
    node_weights = rater_posterior.node_weights * (EVIDENCE_NODES.rater_class != RaterClass.ECCENTRIC)
    score = float((node_weights * evidence.variance_score).sum())
    information = max(float((node_weights * evidence.variance_information).sum()), 1e-9)

    config = rater_posterior.config
    max_step = max(score, 0) / information + config.variance_quadrature_extent / np.sqrt(information)
    max_step = min(max_step, variance + utility_variance)
    stds = np.linspace(0, np.sqrt(variance + max_step), 2 * config.variance_quadrature_size + 1)[1::2]
    steps = stds**2 - variance
    log_likelihood = steps * (score - information * steps / 2)
    log_prior = -stds / (population.prior_config.random_effect_ratio * np.sqrt(utility_variance))
    return softmax(log_likelihood + log_prior) @ stds**2


def compute_rater_parameters(
    rater_posterior: RationalityPosterior, posterior: LaplacePosterior
) -> RaterParameters:
    """Return point estimates that summarize `rater_posterior`, with β in units of the typical rater's.

    `posterior` is the current fit of the coefficients, against which the raters were evaluated.
    """
    sign, moment_ratio, logit_scale = _match_rationality_moments(rater_posterior, posterior)
    previous = posterior.raters
    information = (
        posterior.mean_information
        * moment_ratio
        * logit_scale**2
        * previous.moment_ratio
        / (previous.rationality**2 + 1e-30)
    )
    return RaterParameters(
        rationality=sign * moment_ratio * logit_scale,
        moment_ratio=moment_ratio,
        random_effect_variance=_match_effective_precision(
            rater_posterior, information, posterior.utility_variance
        ),
    )


def _match_rationality_moments(
    rater_posterior: RationalityPosterior, posterior: LaplacePosterior
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each rater's sign, moment ratio and absolute logit scale, from `rater_posterior`.

    Moments are matched for g(β) = β / √(1 + κβ²). It saturates as the choice probability does at a typical
    utility difference of `posterior`, so a small probability of a very large β has little influence.
    """
    rationalities = RATIONALITY_GRID.rationality / np.exp(rater_posterior.population.location)
    saturation = 2 * LOGISTIC_ATTENUATION * posterior.utility_mean_square
    transformed = attenuate_rationality(rationalities, 1.0, saturation)
    integrands = np.column_stack([transformed, np.abs(transformed), transformed**2])
    mean, mean_abs, mean_square = rater_posterior.compute_expectation(integrands).T + 1e-300
    # The nonzero point of the two-point distribution of g(β), and then its preimage under g.
    support = np.minimum(mean_square / mean_abs, np.abs(mean) / posterior.config.min_moment_ratio)
    moment_ratio = np.minimum(np.abs(mean) / support, 1)
    logit_scale = support / np.sqrt(1 - saturation * support**2)
    return np.sign(mean), moment_ratio, logit_scale


def _match_effective_precision(
    rater_posterior: RationalityPosterior, information: np.ndarray, utility_variance: float
) -> np.ndarray:
    """Return the random effect variance that gives each rater their expected effective precision.

    The expectation is over whether the rater is eccentric. `information` is each rater's precision for one
    of their own utilities, and `utility_variance` is the variance of the shared ones.
    """
    variances = rater_posterior.population.compute_random_effect_variances(EVIDENCE_NODES, utility_variance)
    common_variance = variances.min()
    eccentric_variance = variances.max()
    excess_variance = eccentric_variance - common_variance
    probability = rater_posterior.class_probabilities[:, RaterClass.ECCENTRIC]
    # The solution of 1 / (1 + vI) = (1 − p) / (1 + v_common · I) + p / (1 + v_eccentric · I) for v.
    fraction = (
        probability
        * (1 + common_variance * information)
        / (1 + (eccentric_variance - probability * excess_variance) * information)
    )
    return common_variance + fraction * excess_variance
