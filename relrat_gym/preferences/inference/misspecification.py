"""The posterior of β when the model cannot represent the true utilities.

If the model's utility differences have errors of standard deviation σ, a rater with rationality β has the
apparent rationality β / √(1 + κβ²σ²). That is the right weight for their answers, but a precise rater's true
β may be much higher. The answers say little about σ, so it is marginalized out.
"""

from functools import partial

import numpy as np
from scipy.special import logsumexp

from relrat_gym.preferences.inference.identifiability import compute_grid_unit
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.attenuation import LOGISTIC_ATTENUATION, attenuate_mean
from relrat_gym.preferences.model.grid import RATIONALITY_GRID, RaterClass
from relrat_gym.preferences.model.population import Population


def marginalize_misspecification(
    posterior: RationalityPosterior, sign: int, rms_logit: float
) -> RationalityPosterior:
    """Return the posterior of the true β, in a new unit.

    Args:
        posterior: The posterior of the apparent β.
        sign: −1 negates every β.
        rms_logit: The root mean square of the answers' logits at an apparent β of 1.
    """
    prior_config = posterior.population.prior_config
    config = posterior.config
    relative_stds = np.geomspace(
        *prior_config.misspecification_range, config.misspecification_quadrature_size
    )
    unit = config.misspecification_unit_factor * compute_grid_unit(posterior.means)
    true_rationalities = sign * unit * RATIONALITY_GRID.rationality
    logit_stds = np.outer(relative_stds, true_rationalities) * rms_logit
    apparent_rationalities = attenuate_mean(true_rationalities, logit_stds**2, LOGISTIC_ATTENUATION)

    # All raters share σ, so each rater's evidence is averaged over the posterior of σ given the others. It is
    # resampled in both passes, because that of all raters at every σ would take too much memory.
    resample = partial(_resample_evidence, rationalities=apparent_rationalities)
    evidence = posterior.evidence
    population = Population.from_prior(prior_config, allows_outliers=posterior.population.allows_outliers)
    prior = population.to_diffuse().grid_probabilities
    log_marginals = np.array([logsumexp(resample(row), axis=1, b=prior) for row in evidence])
    other_raters_log_marginals = log_marginals.sum(axis=0) - log_marginals
    marginal_evidence = [
        logsumexp(resample(row) + log_weights[:, None], axis=0)
        for row, log_weights in zip(evidence, other_raters_log_marginals, strict=True)
    ]
    return RationalityPosterior.fit_to_grid(np.array(marginal_evidence), population, config)


def _resample_evidence(evidence: np.ndarray, rationalities: np.ndarray) -> np.ndarray:
    """Return one rater's `evidence`, shape (n_points,), interpolated at `rationalities`, (n_stds, n_points).

    Typical, guessing and contrary raters lie on one curve over β. Eccentric raters lie on a separate curve
    over |β|.
    """
    grid = RATIONALITY_GRID.rationality
    is_eccentric = RATIONALITY_GRID.rater_class == RaterClass.ECCENTRIC
    order = np.flatnonzero(~is_eccentric)
    order = order[grid[order].argsort()]
    resampled = np.interp(rationalities, grid[order], evidence[order])
    resampled[:, is_eccentric] = np.interp(
        np.abs(rationalities[:, is_eccentric]), grid[is_eccentric], evidence[is_eccentric]
    )
    return resampled
