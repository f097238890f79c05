"""Rank breaking: a choice among several options as weighted pairwise comparisons.

A choice of option c counts as a win over each other option j, with the weight p_c + p_j, where p is the
choice probability. The Bradley–Terry scores of those wins sum to the score of the choice, and their
information does so in expectation (Maystre and Grossglauser 2015).
"""

from typing import NamedTuple

import numpy as np


class ChoicePairs(NamedTuple):
    """Pairwise comparisons that stand for choices. Each field has shape (n_pairs,).

    Attributes:
        choices: The index of the choice that the pair comes from.
        winners: The index of the chosen option.
        losers: The index of the other option.
        weights: The probability that the choice falls on one of the two.
    """

    choices: np.ndarray
    winners: np.ndarray
    losers: np.ndarray
    weights: np.ndarray


def compute_pair_weights(
    winner_odds: np.ndarray | float, loser_odds: np.ndarray, total_odds: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return p_c + p_j for each pair, where p_c = `winner_odds` / `total_odds`, and p_j is the loser's."""
    return (winner_odds + loser_odds) / total_odds


def break_choices(is_chosen: np.ndarray, probabilities: np.ndarray, min_weight: float = 0.0) -> ChoicePairs:
    """Return a pair for each chosen option and each other option of the same choice.

    Args:
        is_chosen: Shape (n_options, n_choices). A fractional choice may mark several options.
        probabilities: The model's choice probabilities, with the same shape.
        min_weight: Pairs whose weight is not above this are dropped.
    """
    n_options = len(is_chosen)
    winners, choices = np.nonzero(is_chosen)
    losers = (winners + np.arange(1, n_options)[:, None]) % n_options
    winners, choices, losers = np.broadcast_arrays(winners, choices, losers)
    weights = compute_pair_weights(probabilities[winners, choices], probabilities[losers, choices])
    mask = weights > min_weight
    return ChoicePairs(choices[mask], winners[mask], losers[mask], weights[mask])
