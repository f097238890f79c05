"""The random effect of a rater in a state: whether they share the common utilities there.

A *cell* is one rater's answers in one state. In each state, rater k departs from the shared utilities u with
the probability ε_k, their *departure rate*, and then has independent utilities u′ from the same prior:

    L(u) = (1 − ε_k) · P(answers | β_k, u) + ε_k · E[P(answers | β_k, u′)]

The second part does not depend on u. So a cell needs one number: its *log ratio*, which compares the
likelihood of the answers under the other raters' posterior of u with their likelihood under the prior.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import DepartureConfig
from relrat_gym.preferences.inference.rationality_posterior import compute_interquartile_means
from relrat_gym.preferences.model.advice_codes import RATER_COLUMN, STATE_COLUMN
from relrat_gym.preferences.model.attenuation import attenuate_rationality
from relrat_gym.preferences.model.grid import FIXED_EFFECT_INTERPOLATION

# The values of ε on which its posterior is represented. The saved "departure_probabilities" have a column
# for each.
DEPARTURE_RATES = np.array([0, 0.02, 0.07, 0.15, 0.25, 0.4, 0.55, 0.75, 1])

# This bound keeps the exponential of a log ratio finite in single precision.
MAX_LOG_RATIO = 60.0
# A departure is listed if the cell shares the utilities with less than this probability. That must not rest
# on the rater's rate alone, so the cell's own answers must also double the odds of a departure.
MAX_LISTED_PROBABILITY = 0.2
MAX_LISTED_LOG_RATIO = -np.log(2)


class CellEvidence(NamedTuple):
    """The likelihood of one rater's cells, at each point of `FIXED_EFFECT_NODES`.

    Attributes:
        log_ratios: Each cell's log ratio, shape (n_nodes, n_cells).
        log_ratio_gradients: Their derivatives in β.
        departed_evidence: The log-likelihoods if the rater departs in every state, followed by their
            derivatives in β, shape (2 · n_nodes,).
    """

    log_ratios: np.ndarray
    log_ratio_gradients: np.ndarray
    departed_evidence: np.ndarray

    def compute_joint_evidence(self) -> np.ndarray:
        """Return the rater's log-likelihood at each of `DEPARTURE_RATES` and each point of the β grid."""
        rates = DEPARTURE_RATES.astype(np.float32)[:, None, None]
        ratios = np.exp(self.log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        mixtures = (1 - rates) * ratios
        mixtures += rates
        ratio_gradients = ratios * self.log_ratio_gradients * (np.abs(self.log_ratios) < MAX_LOG_RATIO)
        gradients = (1 - rates[:, 0]) * (ratio_gradients / mixtures).sum(axis=2)
        node_evidence = np.hstack([np.log(mixtures, out=mixtures).sum(axis=2), gradients])
        return (node_evidence + self.departed_evidence) @ FIXED_EFFECT_INTERPOLATION


class DiscountedAnswers(NamedTuple):
    """The β of each answer, and the exponent of its likelihood, given that its rater may depart there."""

    rationalities: np.ndarray
    weights: np.ndarray


class Departures:
    """The posterior of each rater's departure rate, and the statistics of each cell.

    Attributes:
        probabilities: The posterior over `DEPARTURE_RATES`, shape (n_raters, n_rates).
        rates: Its mean, shape (n_raters,).
        log_ratios: Shape (n_states, n_raters). It is 0 for a cell that no rater update has seen.
        answer_counts: The number of answers in each cell, with the same shape.
        utility_variance: The variance of an option's utility in the unit of the effective β, times the
            information of one answer about a logit.
    """

    def __init__(self, n_raters: int) -> None:
        """Start with no states, and with `n_raters` raters who never depart."""
        self.rates = np.zeros(n_raters)
        self.clear_rates()
        self.log_ratios = DynamicArray((n_raters,), np.float32)
        self.answer_counts = DynamicArray((n_raters,), np.int32)
        self.utility_variance = 0.0

    def set_probabilities(self, probabilities: np.ndarray) -> None:
        """Store `probabilities`, shape (n_raters, n_rates), and update `rates`."""
        self.probabilities = probabilities
        self.rates = compute_interquartile_means(probabilities.cumsum(axis=1), DEPARTURE_RATES)

    def clear_rates(self) -> None:
        """Set every rater's departure rate to 0."""
        self.set_probabilities(np.tile(1.0 * (DEPARTURE_RATES == 0), (len(self.rates), 1)))

    def set_log_ratios(self, advice_counts: AdviceCounts, log_ratios: np.ndarray) -> None:
        """Store `log_ratios`, which has an entry for each cell of `advice_counts`."""
        cells = _get_cell_indices(advice_counts.cell_rows)
        self.log_ratios.rows[cells] = log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)

    def get_filter_arrays(self, n_states: int) -> tuple:
        """Return the fields of `FilterArrays` from `departure_rates` to `utility_variance`, as views.

        The cells' arrays are first extended to `n_states` rows.
        """
        if n_states > len(self.log_ratios.rows):
            new_rows = np.zeros((n_states - len(self.log_ratios), len(self.rates)), np.int32)
            self.log_ratios.extend(new_rows)
            self.answer_counts.extend(new_rows)
        return self.rates, self.log_ratios.rows, self.answer_counts.rows, self.utility_variance

    def compute_shared_probabilities(self, answers: np.ndarray) -> np.ndarray:
        """Return the probability that the rater shares the utilities, for each row of the log `answers`."""
        log_ratios = self.log_ratios.rows[_get_cell_indices(answers)].astype(float)
        return compute_shared_probability(self.rates[answers[:, RATER_COLUMN]], log_ratios)

    def discount_answers(self, answers: np.ndarray, rationalities: np.ndarray) -> DiscountedAnswers:
        """Return how `answers`, whose raters have the effective `rationalities`, enter the likelihood."""
        counts = self.answer_counts.rows[_get_cell_indices(answers)]
        cell = (rationalities, self.compute_shared_probabilities(answers), self.utility_variance)
        return DiscountedAnswers(discount_rationality(*cell), compute_effective_count(counts, *cell) / counts)

    def list_states(self, rater: int) -> np.ndarray:
        """Return the states in which `rater` probably departs and their answers say so, clearest first."""
        log_ratios = self.log_ratios.rows[:, rater].astype(float)
        is_probable = compute_shared_probability(self.rates[rater], log_ratios) < MAX_LISTED_PROBABILITY
        states = np.flatnonzero(is_probable & (log_ratios < MAX_LISTED_LOG_RATIO))
        return states[log_ratios[states].argsort()]

    def get_state(self, answers: np.ndarray) -> dict[str, np.ndarray]:
        """Return the arrays to save, by key. A log ratio is saved for each row of the log `answers`."""
        return {
            "departure_probabilities": self.probabilities,
            "log_ratios": self.log_ratios.rows[_get_cell_indices(answers)],
            "utility_variance": np.array(self.utility_variance),
        }

    def set_state(self, state: SavedState, answers: np.ndarray) -> None:
        """Load `state`, which `get_state` returned for the log `answers`, into this new model."""
        self.set_probabilities(
            state.get_array("departure_probabilities", self.probabilities.shape, finite=True)
        )
        self.get_filter_arrays(answers[:, STATE_COLUMN].max(initial=-1) + 1)
        cells = _get_cell_indices(answers)
        self.log_ratios.rows[cells] = state.get_array("log_ratios", (len(answers),), finite=True)
        np.add.at(self.answer_counts.rows, cells, 1)
        self.utility_variance = float(state.get_array("utility_variance", (), finite=True))


def compute_rate_priors(rationalities: np.ndarray, config: DepartureConfig) -> np.ndarray:
    """Return the prior of each rater's ε given all `rationalities`, shape (n_raters, n_rates).

    The log |β| of a rater who shares the utilities is normal, like the other raters'. One who departs is not
    bound to them, so a β far above theirs is evidence of departures. It takes many answers to tell a decisive
    eccentric from an expert, and until then this prior limits that rater's weight.
    """
    n_others = len(rationalities) - 1
    if n_others < config.min_other_count:
        return np.tile(config.rate_probabilities, (len(rationalities), 1))
    magnitudes = np.abs(rationalities)
    logs = np.log(magnitudes + 0.01 * magnitudes.max() + 1e-30)
    means = (logs.sum() - logs) / n_others
    sums_of_squares = np.square(logs).sum() - logs**2 - n_others * means**2
    stds = np.sqrt((sums_of_squares + config.sharing_log_std**2) / n_others)
    excess = np.maximum(logs - means, 0)
    log_factors = (
        (n_others + 1)
        / 2
        * np.log1p((excess / stds) ** 2 / n_others)  # Student's t, since `stds` are estimates
        - (excess / config.departing_log_std) ** 2 / 2
        + np.log(stds / config.departing_log_std)
    )
    factors = np.exp(log_factors.clip(0, np.log(config.max_outlier_odds)))
    priors = np.where(DEPARTURE_RATES, factors[:, None], 1) * config.rate_probabilities
    return priors / priors.sum(axis=1, keepdims=True)


@register_jitable
def compute_shared_probability(departure_rate: Any, log_ratio: Any) -> Any:
    """Return the probability that a cell shares the utilities, by Bayes' rule. The arguments broadcast."""
    shared = (1 - departure_rate) * np.exp(log_ratio)
    return shared / (shared + departure_rate)


@register_jitable
def discount_rationality(rationality: Any, probability: Any, utility_variance: Any) -> Any:
    """Return the β that predicts a cell's answers from the shared utilities u. The arguments broadcast.

    With the shared `probability` w, the rater's utilities have the mean w · u, and a variance about that of
    (1 − w) times `utility_variance`, which attenuates `rationality`. So the result is bounded unless w is 1.
    """
    return probability * attenuate_rationality(rationality, (1 - probability) * utility_variance, 1.0)


@register_jitable
def compute_effective_count(count: Any, rationality: Any, probability: Any, utility_variance: Any) -> Any:
    """Return `count` over the design effect of a cell. The rest are as in `discount_rationality`.

    The cell's answers share the rater's deviation, so they are correlated. However often a decisive rater
    repeats an answer, they have about one opinion.
    """
    logit_variance = rationality**2 * (1 - probability) * utility_variance
    return count * (1 + logit_variance) / (1 + count * logit_variance)


def _get_cell_indices(answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the state and the rater of each of `answers`, which index an array over cells."""
    return answers[:, STATE_COLUMN], answers[:, RATER_COLUMN]
