"""Assumed-density filtering (ADF): the compiled update of the coefficients after each answer.

The posterior is a product of independent normals, one for each coefficient. `options` describes `columns`
and `values`, and `linear_model` describes the site precisions.

A rater's response biases have shape (n_options + 1,): one for each action, and then one for approving the
action that was taken. They are added to the logits, and β does not multiply them.
"""

from typing import Any, NamedTuple

import numpy as np

from relrat_gym._utils.jit import jit_compile
from relrat_gym.preferences.inference.online.departures import (
    compute_effective_count,
    compute_shared_probability,
    discount_rationality,
)
from relrat_gym.preferences.inference.online.options import (
    compute_option_utilities,
    compute_option_variances,
    compute_softmax,
)
from relrat_gym.preferences.model.advice_codes import (
    CHOICE_COLUMN,
    NO_ADVICE,
    RATER_COLUMN,
    STATE_COLUMN,
    TAKEN_COLUMN,
    decode_choice,
    encode_choice,
)
from relrat_gym.preferences.model.attenuation import attenuate_rationality, compute_softmax_coefficient
from relrat_gym.preferences.model.likelihoods.multinomial import allows_option

# The parts of a rater's response biases.
ACTION_BIASES = slice(None, -1)
APPROVAL_BIAS = -1

# These bounds keep exp and log finite in double precision.
MAX_LOGIT = 500.0
MIN_PROBABILITY = 1e-300


class FilterArrays(NamedTuple):
    """The arrays that `process_advice` reads and writes, in the order of its parameters.

    Attributes:
        mean: The coefficients' posterior means, shape (n_coefficients,). Updated in place.
        precision: Their posterior precisions. Updated in place.
        columns: The coefficient indices of each state, shape (n_states, n_options, n_features).
        values: The feature values, with the same shape.
        site_precision: The precision that each state's answers give its utilities, shape
            (n_states, n_options). Updated in place. None if each utility has a single coefficient.
        rationalities: The effective β of each rater, shape (n_raters,).
        response_biases: Shape (n_raters, n_options + 1).
        departure_rates: The ε of each rater; see `departures`.
        cell_log_ratios: Shape (n_states, n_raters).
        cell_counts: The number of each rater's answers in each state. Updated in place.
        utility_variance: The variance of a typical state's utilities.
        answers: The log's buffer, shape (capacity, N_ANSWER_COLUMNS). Each answer fills one row.
        held_out_utilities: The buffer, shape (capacity, n_options), for the utilities before each answer.
    """

    mean: np.ndarray
    precision: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    site_precision: np.ndarray | None
    rationalities: np.ndarray
    response_biases: np.ndarray
    departure_rates: np.ndarray
    cell_log_ratios: np.ndarray
    cell_counts: np.ndarray
    utility_variance: float
    answers: np.ndarray
    held_out_utilities: np.ndarray


@jit_compile
def compute_probabilities_and_scores(
    utilities: np.ndarray, logit_scale: float, response_biases: np.ndarray, chosen: int, taken: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return one answer's choice probabilities, and the gradient of its log-likelihood in the logits.

    Args:
        utilities: Shape (n_options,), which is also the shape of both results.
        logit_scale: The factor from `utilities` to logits.
        response_biases: The rater's biases, shape (n_options + 1,).
        chosen: The answer, as `encode_choice` returns it.
        taken: The option that the agent took.
    """
    n_options = len(utilities)
    logits = logit_scale * utilities + response_biases[:n_options]
    logits[taken] += response_biases[APPROVAL_BIAS]
    probabilities = compute_softmax(logits, 1.0)
    if chosen < n_options:  # a pick allows one option, which needs no second softmax
        scores = -probabilities
        scores[chosen] += 1
        return probabilities, scores
    for option in range(n_options):
        if not allows_option(chosen, option, n_options):
            logits[option] = -np.inf
    return probabilities, compute_softmax(logits, 1.0) - probabilities


@jit_compile
def compute_log_likelihoods(
    utilities: np.ndarray, answers: np.ndarray, response_biases: np.ndarray, rationality_grid: np.ndarray
) -> np.ndarray:
    """Return the log-likelihood of each answer under each β, shape (n_answers, n_grid_points).

    Args:
        utilities: The utilities of each answer's options, shape (n_answers, n_options).
        answers: Rows of the log.
        response_biases: Shape (n_raters, n_options + 1).
        rationality_grid: The values of β, shape (n_grid_points,).
    """
    n_options = utilities.shape[1]
    log_likelihoods = np.empty((len(answers), len(rationality_grid)))
    for row, point in np.ndindex(log_likelihoods.shape):
        rater = answers[row, RATER_COLUMN]
        chosen = answers[row, CHOICE_COLUMN]
        taken = answers[row, TAKEN_COLUMN]
        total_odds = 0.0
        allowed_odds = 0.0
        for option in range(n_options):
            logit = rationality_grid[point] * (utilities[row, option] - utilities[row, taken])
            logit += response_biases[rater, option]
            logit += response_biases[rater, APPROVAL_BIAS] * (option == taken)
            odds = np.exp(min(logit, MAX_LOGIT))
            total_odds += odds
            allowed_odds += odds * allows_option(chosen, option, n_options)
        log_likelihoods[row, point] = np.log(max(allowed_odds / total_odds, MIN_PROBABILITY))
    return log_likelihoods


@jit_compile
def apply_adf_update(
    mean: np.ndarray,
    precision: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    site_precision: np.ndarray,
    rationality: float,
    weight: float,
    response_biases: np.ndarray,
    chosen: int,
    taken: int,
    held_out_utilities: np.ndarray,
) -> None:
    """Update `mean`, `precision` and `site_precision` in place for one answer.

    Args:
        mean: The coefficients' posterior means.
        precision: Their posterior precisions.
        columns: The state's coefficient indices, shape (n_options, n_features).
        values: The state's feature values, with the same shape.
        site_precision: The precision that the state's answers give its utilities, shape (n_options,).
        rationality: The rater's effective β.
        weight: The exponent of the answer's likelihood.
        response_biases: The rater's biases, shape (n_options + 1,).
        chosen: The answer, as `encode_choice` returns it.
        taken: The option that the agent took.
        held_out_utilities: Receives the utilities before the update, attenuated by their variance.
    """
    n_options, n_features = columns.shape

    # Predict the answer.
    utilities = compute_option_utilities(mean, columns, values)
    variances = compute_option_variances(precision, columns, values)
    total_variance = 0.0
    for option in range(n_options):
        total_variance += variances[option] / (1 + site_precision[option] * variances[option])
    coefficient = compute_softmax_coefficient(n_options)
    attenuation = attenuate_rationality(1.0, total_variance, coefficient)
    for option in range(n_options):
        held_out_utilities[option] = attenuation * utilities[option]
    logit_scale = attenuate_rationality(rationality, total_variance, coefficient)
    probabilities, scores = compute_probabilities_and_scores(
        utilities, logit_scale, response_biases, chosen, taken
    )

    # Move each mean by its variance times the score.
    for option, feature in np.ndindex(columns.shape):
        column = columns[option, feature]
        gradient = weight * logit_scale * values[option, feature] * scores[option]
        mean[column] += gradient / precision[column] / (1 + site_precision[option] * variances[option])

    # Add the Fisher information to each site, and pass the change in its message on to the coefficients.
    for option in range(n_options):
        old_site = site_precision[option]
        new_site = old_site + weight * logit_scale**2 * probabilities[option] * (1 - probabilities[option])
        site_precision[option] = new_site
        for feature in range(n_features):
            column = columns[option, feature]
            squared_value = values[option, feature] ** 2
            other_variance = variances[option] - squared_value / precision[column]
            old_message = old_site / (1 + old_site * other_variance)
            new_message = new_site / (1 + new_site * other_variance)
            precision[column] += squared_value * (new_message - old_message)


@jit_compile
def process_advice(
    state_index: int,
    taken: int,
    advice: np.ndarray,
    answer_count: int,
    mean: np.ndarray,
    precision: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    site_precision: np.ndarray | None,
    rationalities: np.ndarray,
    response_biases: np.ndarray,
    departure_rates: np.ndarray,
    cell_log_ratios: np.ndarray,
    cell_counts: np.ndarray,
    utility_variance: float,
    answers: np.ndarray,
    held_out_utilities: np.ndarray,
) -> int:
    """Apply the ADF update for each answer about one step, and append those answers to the log.

    The parameters from `mean` on are the fields of `FilterArrays`. They are separate because Python calls
    this function on every step, and numba dispatches on a named tuple about three times as slowly.

    Args:
        state_index: The state that the advice is about.
        taken: The option that the agent took.
        advice: An option, `NO_ADVICE` or `VETO` from each rater, shape (n_raters,).
        answer_count: The number of rows of `answers` that are in use.

    Returns:
        The new number of rows in use.
    """
    n_options = columns.shape[1]
    for rater in range(len(advice)):
        if advice[rater] == NO_ADVICE:
            continue
        chosen = encode_choice(advice[rater], taken, n_options)
        # The answer's weight is what it adds to the effective count of its cell.
        probability = compute_shared_probability(departure_rates[rater], cell_log_ratios[state_index, rater])
        cell = (rationalities[rater], probability, utility_variance)
        count = cell_counts[state_index, rater]
        weight = compute_effective_count(count + 1, *cell) - compute_effective_count(count, *cell)
        cell_counts[state_index, rater] += 1
        apply_adf_update(
            mean,
            precision,
            columns[state_index],
            values[state_index],
            np.zeros(n_options) if site_precision is None else site_precision[state_index],
            discount_rationality(*cell),
            weight,
            response_biases[rater],
            chosen,
            taken,
            held_out_utilities[answer_count],
        )
        answers[answer_count, STATE_COLUMN] = state_index
        answers[answer_count, RATER_COLUMN] = rater
        answers[answer_count, CHOICE_COLUMN] = chosen
        answers[answer_count, TAKEN_COLUMN] = taken
        answer_count += 1
    return answer_count


@jit_compile
def process_advice_batch(
    state_indices: np.ndarray, taken: np.ndarray, advice: np.ndarray, answer_count: int, arrays: Any
) -> int:
    """Call `process_advice` for each step, and return the new `answer_count`.

    `state_indices` and `taken` have shape (n_steps,), and `advice` has shape (n_steps, n_raters). `arrays` is
    a plain tuple of the fields of `FilterArrays`.
    """
    for step in range(len(advice)):
        answer_count = process_advice(state_indices[step], taken[step], advice[step], answer_count, *arrays)
    return answer_count


@jit_compile
def replay_answers(arrays: FilterArrays) -> None:
    """Apply the ADF update for each row of `arrays.answers`, and fill `arrays.held_out_utilities`."""
    n_options = arrays.columns.shape[1]
    advice = np.full(len(arrays.rationalities), NO_ADVICE)
    arguments = arrays[:]  # numba can unpack only a plain tuple into a call
    for row in range(len(arrays.answers)):
        state_index, rater, chosen, taken = arrays.answers[row]
        advice[rater] = decode_choice(chosen, n_options)
        process_advice(state_index, taken, advice, row, *arguments)
        advice[rater] = NO_ADVICE
