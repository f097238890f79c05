"""Evidence about raters from held-out logits: the predictions of any model that had not seen the answer."""

import numpy as np

from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG, SolverConfig
from relrat_gym.preferences.inference.identifiability import compute_grid_unit
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.model.grid import FIXED_EFFECT_INTERPOLATION, FIXED_EFFECT_NODES
from relrat_gym.preferences.model.likelihoods import Likelihood
from relrat_gym.preferences.model.population import Population


def fit_held_out_posterior(
    likelihood: Likelihood,
    logits: np.ndarray,
    raters: np.ndarray,
    n_raters: int,
    initial_population: Population,
    config: SolverConfig = DEFAULT_SOLVER_CONFIG,
) -> RationalityPosterior:
    """Return the raters' posterior, with `logits` rescaled until the β lie well inside the grid.

    Args:
        likelihood: The observed answers and their choice model.
        logits: The held-out predictions in any unit, shape (n_logits, n_answers).
        raters: Each answer's rater index.
        n_raters: The number of raters.
        initial_population: The starting point for the fit of the population.
        config: The solver's settings.
    """
    rms_logit = float(np.sqrt(np.mean(logits**2))) or 1.0
    scale = config.initial_rms_logit / rms_logit
    for _ in range(config.max_calibration_steps):
        scaled_logits = (scale * logits).astype(np.float32)
        node_evidence = _compute_node_evidence(likelihood, scaled_logits, raters, n_raters)
        posterior = RationalityPosterior.fit_to_nodes(
            node_evidence, initial_population, FIXED_EFFECT_INTERPOLATION, config
        )
        unit = compute_grid_unit(posterior.means)
        if abs(np.log(unit)) < config.calibration_tolerance:
            break
        scale *= unit
    return posterior


def _compute_node_evidence(
    likelihood: Likelihood, logits: np.ndarray, raters: np.ndarray, n_raters: int
) -> np.ndarray:
    """Return each rater's log-likelihood of β · `logits` at `FIXED_EFFECT_NODES`, then its derivatives in β.

    The arguments are those of `fit_held_out_posterior`. The result has shape (n_raters, 2 · n_nodes).
    """
    log_likelihoods = []
    scores = []
    for rationality in FIXED_EFFECT_NODES.rationality.tolist():
        derivatives = likelihood.compute_derivatives(rationality * logits)
        log_likelihoods.append(np.bincount(raters, derivatives.log_likelihood, n_raters))
        scores.append(np.bincount(raters, (derivatives.score * logits).sum(axis=0), n_raters))
    return np.transpose(log_likelihoods + scores)
