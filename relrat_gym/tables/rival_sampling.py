"""The pairs that represent a ranking: all of them if it is short, and a stratified sample if it is long."""

from typing import NamedTuple

import numpy as np

from relrat_gym.tables.limits import check_row_count

MAX_PAIRS_PER_ENTRY = 64  # makes the cost linear in a ranking's length
# Strata widen with the rank distance, because adjacent alternatives carry most of the information.
STRATUM_EXPONENT = 3
# The R2 low-discrepancy sequence (Roberts 2018), which distributes samples evenly over entries and strata.
ENTRY_INCREMENT = 0.7548776662466927
STRATUM_INCREMENT = 0.5698402909980532


class SampledPairs(NamedTuple):
    """Pairs of indices into the entries of the orderings. Each field has shape (n_pairs,)."""

    chosen: np.ndarray
    alternative: np.ndarray  # an entry that is tied with `chosen` or ranked below it
    stratum_size: np.ndarray  # the number of alternatives that the pair represents


def sample_alternatives(table_name: str, ordering_ids: np.ndarray, ranks: np.ndarray) -> SampledPairs:
    """Pair each ranked entry with the entries of its ordering that are tied with it or ranked below it.

    Args:
        table_name: Identifies the table in the error.
        ordering_ids: The ordering of each entry, ascending, shape (n_entries,).
        ranks: Each entry's rank, ascending within its ordering, shape (n_entries,). Unranked entries come
            last, and have −1.

    Raises:
        ValueError: If the number of pairs is over the limit on rows.
    """
    entries = np.arange(len(ordering_ids))
    starts_tie_group = np.r_[True, (ordering_ids[1:] != ordering_ids[:-1]) | (ranks[1:] != ranks[:-1])]
    tie_group_starts = np.maximum.accumulate(entries * starts_tie_group)
    entry_counts = np.bincount(ordering_ids)
    alternative_counts = (np.cumsum(entry_counts)[ordering_ids] - tie_group_starts - 1) * (ranks >= 0)
    ranked_counts = np.maximum(np.bincount(ordering_ids[ranks >= 0], minlength=len(entry_counts)), 1)
    max_stratum_counts = MAX_PAIRS_PER_ENTRY * entry_counts // ranked_counts
    stratum_counts = np.minimum(alternative_counts, max_stratum_counts[ordering_ids])
    check_row_count(f"{table_name}, as pairs,", int(stratum_counts.sum()))

    chosen = entries.repeat(stratum_counts)
    strata = np.arange(len(chosen)) - (np.cumsum(stratum_counts) - stratum_counts)[chosen]
    unsampled_counts = (alternative_counts - stratum_counts)[chosen]

    def compute_stratum_starts(stratum_indices: np.ndarray) -> np.ndarray:
        """Return the offset, among each pair's alternatives, of its stratum in `stratum_indices`."""
        fractions = (stratum_indices / stratum_counts[chosen]) ** STRATUM_EXPONENT
        return stratum_indices + (unsampled_counts * fractions).astype(int)

    stratum_starts = compute_stratum_starts(strata)
    stratum_sizes = compute_stratum_starts(strata + 1) - stratum_starts
    quasi_random_fractions = (chosen * ENTRY_INCREMENT + strata * STRATUM_INCREMENT) % 1
    offsets = stratum_starts + (quasi_random_fractions * stratum_sizes).astype(int)
    alternatives = tie_group_starts[chosen] + offsets
    alternatives += alternatives >= chosen  # skips the chosen entry itself
    return SampledPairs(chosen, alternatives, stratum_sizes.astype(float))
