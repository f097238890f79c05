"""The Plackett–Luce model as weighted pairs (Maystre and Grossglauser 2015).

A choice of item c from a set counts as a win over each alternative j, with the weight p_c + p_j, where p is
the choice probability. Those wins have exactly the choice's score, and in expectation its information. So all
code for pairs also applies to rankings.
"""

from dataclasses import replace

import numpy as np

from relrat_gym.preferences.model.rank_breaking import compute_pair_weights
from relrat_gym.ranking.estimation.estimator import fit_with_fixed_rationalities
from relrat_gym.ranking.model.config import FitConfig
from relrat_gym.ranking.model.design import compute_utility_differences
from relrat_gym.tables.comparisons import Comparisons

_MAX_LOG_ODDS = 30  # prevents overflow; larger odds leave the weights unchanged


def fit_choice_weights(config: FitConfig, comparisons: Comparisons) -> Comparisons:
    """Return `comparisons` with the rows of its choices reweighted, by fixed-point iteration.

    The weights and the utilities of `config.model` are updated in turn. The weights affect only the
    estimator's efficiency, so approximate ones cause no bias.
    """
    if comparisons.choice is None:
        return comparisons
    model = config.model
    solver = config.solver
    rationalities = config.fixed_rationalities
    if rationalities is None:
        rationalities = np.ones(model.rater_count)
    tolerance = solver.pair_weight_tolerance if model.has_prior else solver.mle_tolerance
    logits = np.zeros(len(comparisons))
    for _ in range(solver.max_em_iterations):
        fitted = fit_with_fixed_rationalities(
            model, _apply_choice_weights(comparisons, logits), rationalities, solver
        )
        differences = compute_utility_differences(model, comparisons, fitted.estimate.posterior.mean)
        previous_logits = logits
        logits = rationalities[comparisons.rater] * differences
        if np.abs(logits - previous_logits).mean() < tolerance:
            break
    return _apply_choice_weights(comparisons, logits)


def _apply_choice_weights(comparisons: Comparisons, logits: np.ndarray) -> Comparisons:
    """Return `comparisons` with each row of a choice weighted by p_c + p_j, given the rows' `logits`."""
    assert comparisons.choice is not None and comparisons.weight_factor is not None
    # All odds are relative to the chosen item.
    log_odds = np.where(comparisons.score < 0.5, logits, -logits)
    alternative_odds = np.exp(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    choice_bins = comparisons.choice + 1  # bin 0 collects the plain pairs
    total_odds = 1 + np.bincount(choice_bins, comparisons.weight_factor * alternative_odds)[choice_bins]
    # Tied items are chosen in random order, so each remains an alternative to the others half of the time.
    total_odds += comparisons.tie * alternative_odds / 2
    pair_weights = compute_pair_weights(1, alternative_odds, total_odds)
    pair_weights[comparisons.choice < 0] = 1
    return replace(
        comparisons,
        weight=comparisons.weight * pair_weights,
        weight_factor=comparisons.weight_factor * pair_weights,
    )
