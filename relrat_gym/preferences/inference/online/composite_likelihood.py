"""Evidence about raters who answer in the same states, by a pairwise composite likelihood.

Given that a rater picked one of two options, it is the first with probability σ(β · d + offset), where d is
their utility difference, whatever the other options' utilities are. Each pair of options in each state
therefore has one unknown, d, which is marginalized on a grid under a learned prior.

Each rater multiplies the likelihood of d by a *message*, (1 − ε) · P(picks | d) / P(picks) + ε, where ε is
their departure rate. A rater is evaluated against the product of the other raters' messages.
"""

from typing import NamedTuple

import numpy as np

from relrat_gym._utils.jit import jit_vectorize
from relrat_gym.preferences.inference.online.advice_counts import AdviceCounts
from relrat_gym.preferences.inference.online.config import CompositeLikelihoodConfig
from relrat_gym.preferences.inference.online.departures import CellEvidence
from relrat_gym.preferences.inference.online.difference_prior import (
    DIFFERENCE_GRID,
    N_DIFFERENCES,
    PriorScores,
    assign_strata,
    compute_difference_probabilities,
    fit_mixture_weights,
)
from relrat_gym.preferences.inference.online.pair_patterns import Entries, RaterPatterns
from relrat_gym.preferences.inference.online.pairs import PairCounts
from relrat_gym.preferences.model.grid import FIXED_EFFECT_INTERPOLATION, FIXED_EFFECT_NODES, RATIONALITY_GRID

N_NODES = FIXED_EFFECT_NODES.size
_IS_INTERPOLATED = FIXED_EFFECT_INTERPOLATION.any(axis=0)  # all grid points but the last, eccentric ones

# These floors make it safe to divide a message out of the likelihoods, in single precision.
MIN_LIKELIHOOD = np.float32(1e-12)
MIN_DEPARTURE_RATE = 1e-3

# The indices of a function of β and of its derivative, on the axis before the nodes.
VALUE = 0
GRADIENT = 1


def supports_composite_likelihood(
    advice_counts: AdviceCounts, n_options: int, is_overlapping: bool, config: CompositeLikelihoodConfig
) -> bool:
    """Return whether the pairs of `advice_counts` hold enough of its information to estimate β.

    Nearly all of each rater's answers must be picks among the `n_options` options. If the features overlap
    (`is_overlapping`), raters must also answer repeatedly in the same states. `config` has both thresholds.
    """
    is_veto = advice_counts.choices >= n_options
    excess_vetoes = np.bincount(
        advice_counts.raters, advice_counts.counts * (is_veto - config.max_veto_fraction)
    )
    first_answer_count = (
        advice_counts.count_states_by_rater(len(excess_vetoes)).sum() if is_overlapping else 0
    )
    max_first_answer_count = config.max_first_answer_fraction * advice_counts.counts.sum()
    return excess_vetoes.max() <= 0 and first_answer_count < max_first_answer_count


class _Message(NamedTuple):
    """The factors from which one rater's message to each pair is computed.

    Attributes:
        likelihoods: P(picks | d), up to a factor for each pattern, shape (n_patterns, n_differences).
        marginals: Their means under the prior, shape (n_patterns, n_strata).
        departure_rate: The probability that the rater departs in a pair.
    """

    likelihoods: np.ndarray
    marginals: np.ndarray
    departure_rate: np.float32


class CompositeLikelihood:
    """The likelihood of each pair's utility difference, given the raters who have been added.

    Attributes:
        log_ratios: Each cell's log ratio when its rater was last added, shape (n_cells,).
    """

    def __init__(
        self,
        advice_counts: AdviceCounts,
        rationalities: np.ndarray,
        response_biases: np.ndarray,
        mixture_weights: np.ndarray,
        config: CompositeLikelihoodConfig,
    ) -> None:
        """Break the picks into pairs. No rater has been added yet.

        Args:
            advice_counts: The answers.
            rationalities: The current β of each rater, in any unit, by which the pairs are stratified.
            response_biases: Shape (n_raters, n_options + 1).
            mixture_weights: The initial prior, as `compute_prior_weights` returns it.
            config: The settings of the prior.
        """
        n_options = response_biases.shape[1] - 1
        pairs = PairCounts.from_advice_counts(advice_counts, n_options, rationalities**2)
        self._config = config
        entry_raters = advice_counts.cell_raters[pairs.cell_indices]
        self._strata = assign_strata(pairs, rationalities[entry_raters] < 0)
        # The probability that a random pick is in a given pair. It is also the weight of a pair's
        # log-likelihood, because the scores of a pick's n − 1 pairs add up to n / 2 times that of the choice.
        self._pair_fraction = 2 / n_options
        indices_by_rater = np.split(entry_raters.argsort(kind="stable"), np.bincount(entry_raters).cumsum())
        self._patterns = {
            rater: RaterPatterns(pairs, indices, self._strata, response_biases[rater], config.max_pick_count)
            for rater, indices in enumerate(indices_by_rater)
            if len(indices)
        }
        self._node_scores: dict[int, np.ndarray] = {}  # by rater, shape (n_entries, n_nodes)
        self._messages: dict[int, _Message] = {}
        self._likelihoods = np.ones((len(self._strata), N_DIFFERENCES), np.float32)
        self._weights = np.tile(mixture_weights, (2, 1))  # for unopposed pairs, and then for opposed ones
        self._prior = compute_difference_probabilities(self._weights)
        self.log_ratios = np.zeros(len(advice_counts.cell_rows))

    @property
    def raters(self) -> list[int]:
        """The raters who have a pick in some pair. No others can be added or removed."""
        return list(self._patterns)

    @property
    def mixture_weights(self) -> np.ndarray:
        """The fitted prior for unopposed pairs, from which the next fit starts for all pairs."""
        return np.split(self._weights, 2)[0]

    @property
    def utility_variance(self) -> float:
        """The prior variance of an option's utility, which is half that of a difference."""
        stratum_counts = np.bincount(self._strata, minlength=len(self._prior)) + 1
        return float(np.average(self._prior @ DIFFERENCE_GRID**2, weights=stratum_counts)) / 2

    def set_raters(self, rationalities: np.ndarray, departure_rate: float) -> None:
        """Replace all messages by those for `rationalities`, shape (n_raters,), and one `departure_rate`."""
        self._likelihoods[:] = 1
        for rater in self._patterns:
            self.add_rater(rater, rationalities[rater], departure_rate)

    def fit_prior(self) -> None:
        """Refit the prior to the likelihoods of the differences."""
        self._weights = fit_mixture_weights(self._weights, self._likelihoods, self._strata, self._config)
        self._prior = compute_difference_probabilities(self._weights)

    def add_rater(self, rater: int, rationality: float, departure_rate: float) -> None:
        """Multiply the likelihoods by the message of `rater`, at `rationality` and `departure_rate`."""
        patterns = self._patterns[rater]
        likelihoods = patterns.compute_likelihoods(rationality)
        # A message matters where other raters have picks in the pair too. A rater who shares their utilities
        # is then in it as well, but one who departs is only by chance.
        departed = departure_rate * self._pair_fraction
        pair_rate = max(departed / (departed + 1 - departure_rate), MIN_DEPARTURE_RATE)
        message = _Message(likelihoods, likelihoods @ self._prior.T, np.float32(pair_rate))
        self._messages[rater] = message
        ratios = _multiply_message(self._likelihoods, self._prior, patterns.entries, message)
        log_ratios = np.bincount(patterns.entries.cells, np.log(ratios))
        self.log_ratios[patterns.cell_indices] = self._pair_fraction * log_ratios

    def remove_rater(self, rater: int) -> CellEvidence:
        """Divide the likelihoods by the message of `rater`, and return the evidence of that rater's cells."""
        patterns = self._patterns[rater]
        tables = patterns.node_tables
        shared = _divide_message(
            self._likelihoods, self._prior, patterns.entries, self._messages.pop(rater), tables
        )
        departed = (self._prior @ tables.reshape(-1, N_DIFFERENCES).T).reshape(-1, *tables.shape[:-1])
        for expectations in (shared, departed):  # to logarithms and their derivatives
            expectations[..., GRADIENT, :] /= expectations[..., VALUE, :]
            expectations[..., VALUE, :] = np.log(expectations[..., VALUE, :])
        self._node_scores[rater] = shared[:, GRADIENT]
        cell_sums, departed_evidence = _sum_over_entries(shared, departed, patterns.entries)
        departed_evidence[VALUE] += patterns.total_log_maxima
        cell_sums *= self._pair_fraction
        return CellEvidence(
            cell_sums[VALUE], cell_sums[GRADIENT], self._pair_fraction * departed_evidence.ravel()
        )

    def compute_efficiencies(self, rationalities: np.ndarray) -> np.ndarray:
        """Return the fraction of the information about each of `rationalities` that the prior leaves.

        A change in β can be offset by a change in the prior, which `remove_rater` holds fixed. Every rater
        must have been removed and added since the last `set_raters`.
        """
        prior_scores = PriorScores.from_likelihoods(
            self._weights, self._likelihoods, self._strata, self._config.prior_pair_count
        )
        efficiencies = np.ones(len(rationalities))
        for rater, patterns in self._patterns.items():
            point = np.abs(RATIONALITY_GRID.rationality - rationalities[rater])[_IS_INTERPOLATED].argmin()
            scores = self._node_scores[rater] @ FIXED_EFFECT_INTERPOLATION[:N_NODES, point].astype(np.float32)
            entries = patterns.entries
            explained = prior_scores.compute_explained_information(entries.pairs, entries.strata, scores)
            efficiencies[rater] = 1 - explained / (scores @ scores + 1e-9)
        return efficiencies


@jit_vectorize
def _multiply_message(
    likelihoods: np.ndarray, prior: np.ndarray, entries: Entries, message: _Message
) -> np.ndarray:
    """Multiply `likelihoods`, shape (n_pairs, n_differences), in place by the `message` of these `entries`.

    Each changed row is normalized to the mean 1 under `prior`, shape (n_strata, n_differences).

    Returns:
        For each entry, the probability of its picks given `likelihoods` over that given `prior` alone.
    """
    pairs, strata, patterns, _ = entries
    pattern_likelihoods, marginals, departure_rate = message
    ratios = np.empty(len(pairs), np.float32)
    for entry in range(len(pairs)):
        pair = pairs[entry]
        stratum = strata[entry]
        pattern = patterns[entry]
        total = np.float32(0)
        shared = np.float32(0)
        for index in range(N_DIFFERENCES):
            cavity = prior[stratum, index] * likelihoods[pair, index]
            total += cavity
            shared += cavity * pattern_likelihoods[pattern, index]
        scale = (np.float32(1) - departure_rate) / marginals[pattern, stratum]
        normalizer = np.float32(1) / (scale * shared + departure_rate * total)
        for index in range(N_DIFFERENCES):
            factor = scale * pattern_likelihoods[pattern, index] + departure_rate
            likelihoods[pair, index] = likelihoods[pair, index] * factor * normalizer + MIN_LIKELIHOOD
        ratios[entry] = shared / (total * marginals[pattern, stratum])
    return ratios


@jit_vectorize
def _divide_message(
    likelihoods: np.ndarray, prior: np.ndarray, entries: Entries, message: _Message, node_tables: np.ndarray
) -> np.ndarray:
    """Undo `_multiply_message` with the same first four arguments, which leaves each pair's cavity.

    Returns:
        The mean of each entry's `node_tables` under its cavity, shape (n_entries, 2, n_nodes).
    """
    pairs, strata, patterns, _ = entries
    pattern_likelihoods, marginals, departure_rate = message
    expectations = np.empty((len(pairs), 2, N_NODES), np.float32)
    cavity = np.empty(N_DIFFERENCES, np.float32)
    for entry in range(len(pairs)):
        pair = pairs[entry]
        stratum = strata[entry]
        pattern = patterns[entry]
        scale = (np.float32(1) - departure_rate) / marginals[pattern, stratum]
        total = np.float32(0)
        for index in range(N_DIFFERENCES):
            likelihoods[pair, index] /= scale * pattern_likelihoods[pattern, index] + departure_rate
            cavity[index] = prior[stratum, index] * likelihoods[pair, index]
            total += cavity[index]
        normalizer = np.float32(1) / total
        for node in range(N_NODES):
            value = np.float32(0)
            gradient = np.float32(0)
            for index in range(N_DIFFERENCES):
                value += cavity[index] * node_tables[pattern, VALUE, node, index]
                gradient += cavity[index] * node_tables[pattern, GRADIENT, node, index]
            expectations[entry, VALUE, node] = value * normalizer
            expectations[entry, GRADIENT, node] = gradient * normalizer
    return expectations


@jit_vectorize
def _sum_over_entries(
    shared: np.ndarray, departed: np.ndarray, entries: Entries
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of `shared` − `departed` in each cell of `entries`, and the total of `departed`.

    `shared` has shape (n_entries, 2, n_nodes), and `departed` (n_strata, n_patterns, 2, n_nodes). The results
    have the shapes (2, n_nodes, n_cells) and (2, n_nodes).
    """
    _, strata, patterns, cells = entries
    cell_sums = np.zeros((2, N_NODES, cells[-1] + 1), np.float32)
    total = np.zeros((2, N_NODES))
    for entry in range(len(cells)):
        stratum = strata[entry]
        pattern = patterns[entry]
        cell = cells[entry]
        for order in range(2):
            for node in range(N_NODES):
                value = departed[stratum, pattern, order, node]
                cell_sums[order, node, cell] += shared[entry, order, node] - value
                total[order, node] += value
    return cell_sums, total
