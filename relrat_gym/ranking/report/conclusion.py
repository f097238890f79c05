"""The summary sentences at the top of a report."""

import numpy as np
import polars as pl

from relrat_gym.preferences.inference.significance import CRITICAL_Z
from relrat_gym.ranking.base import BaseFit
from relrat_gym.ranking.data.labels import find_label_indices, format_labels
from relrat_gym.ranking.diagnostics.data_warnings import is_fragmented
from relrat_gym.ranking.report.formatting import get_flagged_mask

MAX_TESTED_ITEMS = 2000  # the best item is tested against this many of the next ones, to bound the time
_TIE_TOLERANCE = 1e-6  # utilities that differ by less are reported as equal


def build_conclusion(fit: BaseFit) -> list[str]:
    """Return sentences on the best item in `fit`, on any camps, and on flagged raters."""
    sentences = [describe_best_item(fit)]
    if fit.camps:
        sentences.append(fit.problems[0])
    if rater_sentence := describe_flagged_raters(fit):
        sentences.append(rater_sentence)
    return sentences


def get_remaining_problems(fit: BaseFit) -> list[str]:
    """Return `fit.problems` without the one on camps, which is part of the conclusion."""
    return fit.problems[1:] if fit.camps else fit.problems


def describe_best_item(fit: BaseFit) -> str:
    """Return a sentence on the best item in `fit`, and the items that it does not significantly exceed."""
    if is_fragmented(fit.groups):
        return _describe_fragmented_groups(fit)
    items = fit.items.filter(group=1)["item"].head(MAX_TESTED_ITEMS).to_list()
    differences = fit.utilities[items[0]] - np.array([fit.utilities[item] for item in items])
    # Like the rank intervals, the sentence is about the majority's order, so it omits the scale's error.
    indices = find_label_indices(items, fit.model.items)
    best_indices = np.full_like(indices, indices[0])
    standard_errors = np.sqrt(fit.utility_covariance.compute_difference_variances(best_indices, indices))
    close_indices = np.flatnonzero(differences <= CRITICAL_Z * standard_errors)[1:]
    subject = format_labels(items, [0])
    if fit.groups.any():
        subject = f"In the largest of {fit.groups.max() + 1:,} separate groups, {subject}"
    if not len(close_indices):
        return f"{subject} leads, and is clearly ahead of every other item."
    is_tied = differences[close_indices[0]] < _TIE_TOLERANCE
    predicate = "is level at the top" if is_tied else "leads, but not clearly"
    return f"{subject} {predicate}: the answers cannot tell it from {format_labels(items, close_indices)}."


def describe_flagged_raters(fit: BaseFit) -> str:
    """Return a sentence that names the flagged raters in `fit`, lowest β first, or "" if β is fixed."""
    if not fit.solution.has_estimated_rationalities:
        return ""
    names = fit.raters.filter(get_flagged_mask(fit.raters))["rater"].reverse().to_list()
    if not names:
        return "No rater stands out as unreliable."
    listed_names = format_labels(names, range(len(names)))
    return f"Look at {len(names):,} of the {len(fit.raters):,} raters: {listed_names}."


def _describe_fragmented_groups(fit: BaseFit) -> str:
    """Return a sentence that counts the groups in `fit`, and those with a significantly best item."""
    group_sizes = np.bincount(fit.groups)
    clear_winners = fit.items.filter(pl.col("rank_high") == 1, pl.len().over("group") > 1)
    return (
        f"The items form {len(group_sizes):,} separate groups, of {np.median(group_sizes):g} items as a "
        f"rule, so there is no overall leader. In {len(clear_winners):,} of the groups, one item is "
        "clearly first."
    )
