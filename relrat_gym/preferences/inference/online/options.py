"""Compiled functions of the options in one state: utilities, choice probabilities and the greedy choice.

A state's features are sparse. `columns` and `values` both have shape (n_options, n_features), and the
utility of option c is Σ_f values[c, f] · coefficients[columns[c, f]].
"""

import numpy as np

from relrat_gym._utils.jit import jit_compile

# Utilities that differ by less than this differ only by rounding error, and count as tied.
TIE_TOLERANCE = 1e-9


@jit_compile
def compute_softmax(utilities: np.ndarray, rationality: float) -> np.ndarray:
    """Return the probabilities ∝ exp(`rationality` · `utilities`), shape (n_options,)."""
    max_logit = -np.inf
    for utility in utilities:
        max_logit = max(max_logit, rationality * utility)
    probabilities = np.empty(len(utilities))
    total = 0.0
    for option in range(len(probabilities)):
        probabilities[option] = np.exp(rationality * utilities[option] - max_logit)
        total += probabilities[option]
    for option in range(len(probabilities)):
        probabilities[option] /= total
    return probabilities


@jit_compile
def compute_option_utilities(mean: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the utilities, shape (n_options,), for coefficients `mean` and a state's `columns`, `values`."""
    utilities = np.zeros(len(columns))
    for option, feature in np.ndindex(columns.shape):
        utilities[option] += values[option, feature] * mean[columns[option, feature]]
    return utilities


@jit_compile
def compute_option_variances(precision: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the variance of each utility, shape (n_options,), for a state's `columns` and `values`.

    The coefficients are independent, and `precision` holds their inverse variances.
    """
    variances = np.zeros(len(columns))
    for option, feature in np.ndindex(columns.shape):
        variances[option] += values[option, feature] ** 2 / precision[columns[option, feature]]
    return variances


@jit_compile
def select_greedy_option(
    mean: np.ndarray, columns: np.ndarray, values: np.ndarray, tie_breaker: float
) -> int:
    """Return the option of highest utility, for coefficients `mean` and a state's `columns` and `values`.

    `tie_breaker`, in [0, 1), selects among tied options: 0 selects the first.
    """
    utilities = compute_option_utilities(mean, columns, values)
    threshold = -np.inf
    for utility in utilities:
        threshold = max(threshold, utility - TIE_TOLERANCE)
    tie_count = 0
    for utility in utilities:
        tie_count += utility >= threshold
    ties_to_skip = int(tie_breaker * tie_count)
    for option in range(len(utilities)):
        ties_to_skip -= utilities[option] >= threshold
        if ties_to_skip < 0:
            break
    return option


@jit_compile
def select_greedy_options(
    mean: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    state_indices: np.ndarray,
    tie_breakers: np.ndarray,
) -> np.ndarray:
    """Return `select_greedy_option` for each of `state_indices`, with the matching entry of `tie_breakers`.

    `columns` and `values` have shape (n_states, n_options, n_features).
    """
    options = np.empty(len(state_indices), np.int64)
    for row, state in enumerate(state_indices):
        options[row] = select_greedy_option(mean, columns[state], values[state], tie_breakers[row])
    return options
