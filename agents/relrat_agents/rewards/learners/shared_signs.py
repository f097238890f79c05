"""The fit of raters who answer several query types, and so are several sources.

A source's answers can be all that measure some weight, such as a demonstrator's who stays in one cell. They
then fit either sign. So each rater's sign is estimated first, from all their answers, which also gives each
rater one vote on the reward's sign. A source's β then has its rater's sign unless its answers contradict it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from relrat_agents.rewards.learners.answers import RESPONSE_BIAS_COUNT
from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, Linearization, fit_weights
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit
from relrat_gym.preferences.inference.rationality_posterior import (
    EXCLUDED_LOG_LIKELIHOOD,
    RationalityPosterior,
)
from relrat_gym.preferences.model.grid import GRID_REFLECTION, RATIONALITY_GRID, RaterClass


def fit_with_shared_signs(
    linearize: Linearization,
    initial_weights: np.ndarray,
    source_raters: np.ndarray,
    *,
    reference: int | None,
    config: SolverConfig,
    **options: Any,
) -> tuple[WeightPosterior, RaterEstimates]:
    """Return the posterior of the weights, and the estimates for each source.

    Args:
        linearize: As in `fit_weights`, with a β and a `ChoiceBlock.raters` index for each source.
        initial_weights: Shape (n_weights,).
        source_raters: The index of each source's rater, shape (n_sources,).
        reference: The index of a source whose β is positive. If None, the majority determines the sign.
        config: The solver's settings.
        options: Passed to `fit_weights`.
    """

    def linearize_by_rater(weights: np.ndarray, rationalities: np.ndarray) -> list[ChoiceBlock]:
        """Return the choices at `weights`, indexed by rater, given each rater's β in `rationalities`."""
        blocks = linearize(weights, rationalities[source_raters])
        return [block._replace(raters=source_raters[block.raters]) for block in blocks]

    pooled_posterior, pooled_estimates = fit_weights(
        linearize_by_rater,
        initial_weights,
        RaterEstimates.from_prior(source_raters.max() + 1, RESPONSE_BIAS_COUNT, None),
        reference=None if reference is None else source_raters[reference],
        config=replace(config, max_gauss_newton_steps=1),
        **options,
    )
    assert pooled_estimates.posterior
    is_contrary = pooled_estimates.posterior.class_probabilities[:, RaterClass.CONTRARY] > 0.5
    signs = np.where(is_contrary[source_raters], -1, 1)

    def linearize_with_signs(weights: np.ndarray, rationalities: np.ndarray) -> list[ChoiceBlock]:
        """Return the choices at `weights`, where `rationalities` are each source's β times `signs`."""
        blocks = linearize(weights, signs * rationalities)
        return [block._replace(features=block.features * signs[block.raters, None]) for block in blocks]

    posterior, estimates = fit_weights(
        linearize_with_signs,
        pooled_posterior.mean,
        RaterEstimates.from_prior(len(source_raters), RESPONSE_BIAS_COUNT, None),
        reference=reference,
        config=config,
        **options,
    )
    return _apply_signs(posterior, estimates, signs) if is_contrary.any() else (posterior, estimates)


def _apply_signs(
    posterior: WeightPosterior, estimates: RaterEstimates, signs: np.ndarray
) -> tuple[WeightPosterior, RaterEstimates]:
    """Return `posterior` and `estimates` with each β multiplied by `signs`, in the unit of the new mean β."""
    assert estimates.posterior
    rater_posterior = _negate_rationalities(estimates.posterior, signs < 0)
    parameters = estimates.parameters
    unit = compute_rationality_unit(signs * parameters.rationality)
    estimates = estimates._replace(
        rationalities=rater_posterior.rationalities / compute_rationality_unit(rater_posterior.rationalities),
        posterior=rater_posterior,
        parameters=parameters._replace(
            rationality=signs * parameters.rationality / unit,
            random_effect_variance=parameters.random_effect_variance * unit**2,
        ),
    )
    mean = unit * posterior.mean
    return replace(posterior, mean=mean, covariance_factor=unit * posterior.covariance_factor), estimates


def _negate_rationalities(posterior: RationalityPosterior, mask: np.ndarray) -> RationalityPosterior:
    """Return `posterior` with the β of the sources in `mask` negated.

    Their evidence is reflected, and includes the ratio of the reflected prior to the population's.
    """
    contrary_log_odds = np.r_[0, posterior.population.log_odds][RaterClass.CONTRARY]
    reflected = posterior.evidence @ GRID_REFLECTION + contrary_log_odds * np.sign(
        RATIONALITY_GRID.rationality
    )
    reflected[:, RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC] = EXCLUDED_LOG_LIKELIHOOD
    evidence = np.where(mask[:, None], reflected, posterior.evidence)
    return RationalityPosterior.from_evidence(evidence, posterior.population.parameters)
