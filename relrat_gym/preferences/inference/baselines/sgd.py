"""The algorithm of Yamagata et al. (2024), section 3.1: stochastic gradient descent on pairs.

It uses a logistic prior on the utilities, and fixes the β of one reference rater. Utilities and β are
optimized jointly, so if items have few answers each, a rater's β drifts upwards as the utilities overfit
that rater's answers.
"""

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.preferences.model.advice_codes import NO_ADVICE, VETO

# These are part of the baseline's definition here. The paper gives no learning rates.
UTILITY_LEARNING_RATE = 0.05
RATIONALITY_LEARNING_RATE = 0.005


def list_implied_pairs(action: int, advice: int, n_options: int) -> list[tuple[int, bool]]:
    """Return the paper's pairs for one piece of advice, each as (other option, whether `action` won).

    Args:
        action: The option that the agent took.
        advice: `action` itself, which wins against every other option; `VETO`, which makes it lose against
            every other option; a suggested option, which wins against `action` only; or `NO_ADVICE`.
        n_options: The number of options.
    """
    if advice == NO_ADVICE:
        return []
    if advice not in (action, VETO):
        return [(advice, False)]
    return [(option, advice == action) for option in range(n_options) if option != action]


@jit_compile
def run_sgd_epoch(
    utilities: np.ndarray,
    rationalities: np.ndarray,
    pairs: np.ndarray,
    item_counts: np.ndarray,
    is_estimated: np.ndarray,
    learning_rate_factor: float,
) -> None:
    """Take one gradient step for each row of `pairs`, updating `utilities` and `rationalities` in place.

    Args:
        utilities: Shape (n_items,).
        rationalities: Shape (n_raters,).
        pairs: Rows of (winner, loser, rater) indices.
        item_counts: The number of pairs with each item in the whole data set. The prior's gradient is divided
            by it, so a pass over all the data applies the prior once.
        is_estimated: Whether each rater's β is updated.
        learning_rate_factor: A factor on both learning rates.
    """
    for row in range(len(pairs)):
        winner = pairs[row, 0]
        loser = pairs[row, 1]
        rater = pairs[row, 2]
        difference = utilities[winner] - utilities[loser]
        rationality = rationalities[rater]
        score = 0.5 - 0.5 * np.tanh(rationality * difference / 2)  # σ(−β · difference), without overflow
        for item, sign in ((winner, 1.0), (loser, -1.0)):
            penalty_gradient = np.tanh(utilities[item] / 2) / item_counts[item]
            gradient = sign * rationality * score - penalty_gradient
            utilities[item] += learning_rate_factor * UTILITY_LEARNING_RATE * gradient
        if is_estimated[rater]:
            rationalities[rater] += learning_rate_factor * RATIONALITY_LEARNING_RATE * difference * score
