"""The posterior probability that a row's first item is the better one, from all labels of its pair."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from relrat_gym.preferences.analysis.consensus import compute_preference_probabilities
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG
from relrat_gym.ranking.diagnostics.cross_validation import FOLD_COUNT
from relrat_gym.ranking.estimation.estimator import fit_with_fixed_rationalities
from relrat_gym.ranking.estimation.prediction import compute_log_losses, predict_logits
from relrat_gym.ranking.estimation.solution import Solution
from relrat_gym.ranking.model.design import compute_utility_differences
from relrat_gym.ranking.model.specification import Model
from relrat_gym.tables.comparisons import Comparisons


class RowPairs(NamedTuple):
    """The pair of each row, where a pair is two items on one prompt. Each field has shape (n_rows,).

    Attributes:
        indices: The pair's index, in order of first occurrence.
        signs: 1 if the row has the items in ascending order, −1 if descending, and 0 if they are equal.
    """

    indices: np.ndarray
    signs: np.ndarray


def find_row_pairs(comparisons: Comparisons) -> RowPairs:
    """Return the unordered pair that each row of `comparisons` labels."""
    lower_items, higher_items = np.sort([comparisons.item_a, comparisons.item_b], axis=0)
    keys = pl.DataFrame({"lower": lower_items, "higher": higher_items, "prompt": comparisons.prompt})
    first_rows = keys.with_row_index().select(pl.first("index").over(keys.columns)).to_series()
    return RowPairs(
        indices=first_rows.rank("dense").to_numpy().astype(int) - 1,
        signs=np.sign(comparisons.item_b.astype(int) - comparisons.item_a),
    )


def infer_crowd_preferences(
    model: Model, solution: Solution, comparisons: Comparisons, pairs: RowPairs
) -> np.ndarray:
    """Return each row's probability that side a has the higher shared utility.

    The prior of a pair's utility difference comes from the other pairs, and the likelihood from its labels.

    Args:
        model: The specification that was fitted to `comparisons`.
        solution: That fit.
        comparisons: The labels.
        pairs: The pair of each row.
    """
    logits = predict_logits(model, solution, comparisons)
    weights = _compute_label_weights(comparisons, pairs)

    def compute_log_likelihoods(pair_differences: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of each pair's labels, given its utility difference."""
        conditional = logits.condition_on_differences(pairs.signs * pair_differences[pairs.indices])
        losses = compute_log_losses(comparisons.score, conditional.compute_expected_scores())
        return -np.bincount(pairs.indices, weights * losses)

    row_differences = _predict_held_out_differences(model, solution, comparisons, pairs)
    prior_means = np.bincount(pairs.indices, pairs.signs * row_differences) / np.bincount(pairs.indices)
    prior_std = np.sqrt(2 * (solution.unseen_item_variance + solution.unseen_prompt_variance))
    pair_probabilities = compute_preference_probabilities(compute_log_likelihoods, prior_means, prior_std)
    return 0.5 + pairs.signs * (pair_probabilities[pairs.indices] - 0.5)


def infer_trusted_preferences(
    model: Model, solution: Solution, comparisons: Comparisons, pairs: RowPairs, trusted: list[str]
) -> np.ndarray:
    """Return each row's probability that the `trusted` raters prefer side a.

    Unanimous trusted labels are final. Where they disagree, or there are none, the fit counts as one more
    label. The other arguments are as for `infer_crowd_preferences`.
    """
    logits = predict_logits(model, solution, comparisons)
    fitted_probabilities = ndtr(logits.difference_mean / np.sqrt(logits.difference_variance + 1e-12))
    is_trusted_row = np.isin(comparisons.raters, trusted)[comparisons.rater]
    weights = is_trusted_row * _compute_label_weights(comparisons, pairs)
    margins = pairs.signs * (comparisons.score - 0.5)
    has_outcome = [
        np.bincount(pairs.indices, weights * (np.sign(margins) == sign)) > 0 for sign in (-1, 0, 1)
    ]
    is_unanimous = np.sum(has_outcome, axis=0) == 1
    fit_weights = ~is_unanimous[pairs.indices]
    label_margins = pairs.signs * np.bincount(pairs.indices, weights * margins)[pairs.indices]
    total_margins = label_margins + fit_weights * (fitted_probabilities - 0.5)
    total_weights = np.bincount(pairs.indices, weights)[pairs.indices] + fit_weights
    return 0.5 + total_margins / total_weights


def _compute_label_weights(comparisons: Comparisons, pairs: RowPairs) -> np.ndarray:
    """Return the weights of `comparisons`, scaled so that a rater's labels of one of `pairs` count once."""
    if not comparisons.raters:
        return comparisons.weight
    keys = pairs.indices * len(comparisons.raters) + comparisons.rater
    key_indices = np.unique_inverse(keys).inverse_indices
    repeat_counts = np.bincount(key_indices, np.minimum(comparisons.weight, 1))
    return comparisons.weight / np.maximum(repeat_counts, 1)[key_indices]


def _predict_held_out_differences(
    model: Model, solution: Solution, comparisons: Comparisons, pairs: RowPairs
) -> np.ndarray:
    """Return each row's utility difference from a refit of `model` to the other folds of `pairs`.

    The raters' β stay as in `solution`. All differences are 0 if the pairs of `comparisons` share neither
    items nor covariates.
    """
    differences = np.zeros(len(comparisons))
    pair_count = pairs.indices.max() + 1
    if 2 * pair_count <= len(comparisons.items) and not comparisons.covariates:
        return differences
    row_folds = np.random.default_rng(0).permutation(pair_count)[pairs.indices] % FOLD_COUNT
    ungraded_model = replace(model, grade_count=0, has_tie_threshold=False)
    ungraded_rows = replace(comparisons, grade=None)
    rationalities = solution.rationality_nodes[:-1] @ solution.node_weights
    for fold in np.unique(row_folds):
        is_test = row_folds == fold
        train_rows = np.flatnonzero(~is_test & (comparisons.weight > 0))
        if not len(train_rows):
            continue
        train = ungraded_rows.take(train_rows[np.argsort(comparisons.rater[train_rows], stable=True)])
        fitted = fit_with_fixed_rationalities(ungraded_model, train, rationalities, DEFAULT_SOLVER_CONFIG)
        coefficients = fitted.estimate.posterior.mean
        differences[is_test] = compute_utility_differences(
            ungraded_model, comparisons.take(is_test), coefficients
        )
    return differences
