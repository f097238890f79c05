"""One rater's picks in pairs of options, grouped into patterns that have the same likelihood."""

from typing import NamedTuple

import numpy as np

from relrat_gym._utils.jit import jit_vectorize
from relrat_gym.preferences.inference.online.adf import ACTION_BIASES, APPROVAL_BIAS
from relrat_gym.preferences.inference.online.difference_prior import DIFFERENCE_GRID, N_DIFFERENCES
from relrat_gym.preferences.inference.online.pairs import APPROVAL_SIGNS, PairCounts
from relrat_gym.preferences.model.grid import FIXED_EFFECT_NODES

# These bounds keep products of likelihoods in the range where single precision is fast.
MAX_LOGIT = 20
MIN_PROBABILITY = 1.001 * np.exp(-MAX_LOGIT)  # just above that of a clipped logit
MIN_LOG_LIKELIHOOD = np.float32(-30)

# Two entries have the same pattern if their dot products with this arbitrary vector are equal.
_HASH_WEIGHTS = np.random.default_rng(0).uniform(1, 2, 3 * len(APPROVAL_SIGNS))
# The utility difference in favour of the first option, and of the second.
_SIGNED_DIFFERENCES = np.array([DIFFERENCE_GRID, -DIFFERENCE_GRID])[:, None]


class Entries(NamedTuple):
    """One rater's entries of `PairCounts`. Each field has shape (n_entries,).

    Attributes:
        pairs: The index of the pair.
        strata: The stratum of that pair's prior.
        patterns: The index of the pattern.
        cells: The index of the cell, among this rater's cells that have entries. It is ascending.
    """

    pairs: np.ndarray
    strata: np.ndarray
    patterns: np.ndarray
    cells: np.ndarray


class RaterPatterns:
    """One rater's entries, and the likelihood of each *pattern*: a combination of wins and logit offsets.

    Attributes:
        entries: The rater's entries.
        cell_indices: The index among all cells of each cell in `entries`.
        node_tables: Shape (n_patterns, 2, n_nodes, n_differences). The likelihoods at `FIXED_EFFECT_NODES`,
            each divided by its maximum over the differences, and then their derivatives in β.
        total_log_maxima: The logarithms of those maxima, summed over `entries`, shape (n_nodes,).
    """

    def __init__(
        self, pairs: PairCounts, indices: np.ndarray, strata: np.ndarray, biases: np.ndarray, max_picks: int
    ) -> None:
        """Group the rater's entries, and tabulate the likelihoods.

        Args:
            pairs: All raters' entries.
            indices: The indices of this rater's, in ascending order. There must be at least one.
            strata: The stratum of each pair.
            biases: The rater's response biases, shape (n_options + 1,).
            max_picks: An entry with more picks than this is scaled down to that many.
        """
        pair_indices = pairs.pair_indices[indices]
        wins = pairs.wins[indices]
        has_biases = biases.any()
        if has_biases:
            action_offsets = biases[ACTION_BIASES][pairs.options[pair_indices]] @ [1, -1]
            offsets = (action_offsets[:, None] + biases[APPROVAL_BIAS] * APPROVAL_SIGNS).astype(np.float32)
        else:
            wins = np.einsum("eao->eo", wins)[:, None]
            offsets = np.zeros((len(wins), 1), np.float32)
        values = np.hstack([wins.reshape(len(wins), -1), offsets])
        hashes = values @ _HASH_WEIGHTS[: values.shape[1]]
        _, first_indices, pattern_indices = np.unique(hashes, return_index=True, return_inverse=True)
        wins = wins[first_indices]
        # The wins have shape (n_patterns, n_offsets, 2). Without biases, one row of offsets serves all.
        self._wins = wins * np.minimum(1, max_picks / wins.sum(axis=(1, 2), keepdims=True))
        self._offsets = offsets[first_indices if has_biases else [0]]

        cell_indices = pairs.cell_indices[indices]
        is_new_cell = np.diff(cell_indices, prepend=-1) > 0
        self.cell_indices = cell_indices[is_new_cell]
        self.entries = Entries(pair_indices, strata[pair_indices], pattern_indices, is_new_cell.cumsum() - 1)

        probabilities = self._compute_win_probabilities(FIXED_EFFECT_NODES.rationality)
        likelihoods = self._sum_over_wins(np.log(probabilities))
        self.total_log_maxima = np.bincount(pattern_indices) @ _subtract_maxima(likelihoods)
        # A clipped value is constant in β. Any other derivative would make the splines overshoot.
        residuals = probabilities[:, :, ::-1] * (probabilities > MIN_PROBABILITY)
        gradients = self._sum_over_wins(residuals * _SIGNED_DIFFERENCES)
        gradients *= likelihoods > MIN_LOG_LIKELIHOOD
        np.exp(likelihoods, out=likelihoods)
        gradients *= likelihoods
        self.node_tables = np.stack([likelihoods, gradients], axis=1)

    def compute_likelihoods(self, rationality: float) -> np.ndarray:
        """Return the likelihoods at `rationality` over their maxima, shape (n_patterns, n_differences)."""
        log_likelihoods = self._sum_over_wins(np.log(self._compute_win_probabilities([rationality])))
        _subtract_maxima(log_likelihoods)
        return np.exp(log_likelihoods[:, 0])

    def _compute_win_probabilities(self, rationalities: np.ndarray | list[float]) -> np.ndarray:
        """Return each side's, shape (n_patterns or 1, n_offsets, 2, len(`rationalities`), n_differences)."""
        offsets = self._offsets[:, :, None] * np.array([1, -1], np.float32)
        logits = np.array(rationalities, np.float32)[:, None] * _SIGNED_DIFFERENCES + offsets[..., None, None]
        return 1 / (1 + np.exp(np.minimum(np.maximum(-logits, -MAX_LOGIT), MAX_LOGIT)))

    def _sum_over_wins(self, values: np.ndarray) -> np.ndarray:
        """Return each pattern's sum of `values`, which are shaped as the win probabilities, over its wins.

        The result has shape (n_patterns, n_rationalities, n_differences).
        """
        n_matrices, n_offsets, _, n_rationalities, _ = values.shape
        wins = self._wins.reshape(n_matrices, -1, 2 * n_offsets)
        sums = wins @ values.reshape(n_matrices, 2 * n_offsets, -1)
        return sums.reshape(-1, n_rationalities, N_DIFFERENCES)


@jit_vectorize
def _subtract_maxima(log_likelihoods: np.ndarray) -> np.ndarray:
    """Subtract from `log_likelihoods` in place their maxima over the last of three axes, and return those.

    The results are clipped at `MIN_LOG_LIKELIHOOD`.
    """
    n_patterns, n_points, _ = log_likelihoods.shape
    maxima = np.empty((n_patterns, n_points), np.float32)
    for pattern in range(n_patterns):
        for point in range(n_points):
            maximum = log_likelihoods[pattern, point, 0]
            for index in range(N_DIFFERENCES):
                maximum = max(maximum, log_likelihoods[pattern, point, index])
            for index in range(N_DIFFERENCES):
                difference = log_likelihoods[pattern, point, index] - maximum
                log_likelihoods[pattern, point, index] = max(difference, MIN_LOG_LIKELIHOOD)
            maxima[pattern, point] = maximum
    return maxima
