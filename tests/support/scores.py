"""Metrics for a ranking, computed from the public results of `fit`."""

import numpy as np
import polars as pl
from scipy import optimize, special, stats

from relrat_gym import fit

FOLD_COUNT = 5
Z_95 = 1.96


def encode_outcomes(votes):
    """Return the first item's score in each row of `votes`: 1 for a win, 0.5 for a tie and 0 for a loss."""
    return votes["outcome"].replace_strict({"a": 1.0, "b": 0.0, "tie": 0.5}).to_numpy()


def compute_differences(votes, utilities):
    """Return u(item_a) − u(item_b) for each row of `votes`. An item missing from `utilities` has 0."""
    utility_a, utility_b = (
        votes[column].cast(pl.String).replace_strict(utilities, default=0.0).to_numpy()
        for column in ("item_a", "item_b")
    )
    return utility_a - utility_b


def assign_folds(column, fold_count, rng):
    """Return each row's fold index, below `fold_count`. `rng` assigns the distinct values of `column`."""
    values, value_indices = np.unique(column.to_numpy(), return_inverse=True)
    return (rng.permutation(len(values)).argsort() % fold_count)[value_indices]


def compute_unseen_rater_loss(votes, ranker, seed=0):
    """Return the log loss of `ranker` on `votes`, cross-validated by rater, at the optimal utility scale."""
    folds = assign_folds(votes["rater"], FOLD_COUNT, np.random.default_rng(seed))
    differences = np.zeros(len(votes))
    for fold in np.unique(folds):
        utilities = ranker(votes.filter(folds != fold))
        values = np.array(list(utilities.values()))
        standardized_utilities = dict(
            zip(utilities, (values - values.mean()) / (values.std() + 1e-12), strict=True)
        )
        differences[folds == fold] = compute_differences(votes.filter(folds == fold), standardized_utilities)
    outcomes = encode_outcomes(votes)

    def compute_log_loss(scale):
        return -np.mean(outcomes * scale * differences + special.log_expit(-scale * differences))

    return optimize.minimize_scalar(compute_log_loss).fun


def compute_split_half_coverage(votes, column, rationality, split_count, seed, pair_count=200):
    """Split `votes` in two by `column`, `split_count` times, and fit each half.

    Return, for each split, the fraction of `pair_count` random utility differences on which the halves agree
    within their 95% errors.
    """
    rng = np.random.default_rng(seed)
    fractions = []
    for _ in range(split_count):
        folds = assign_folds(votes[column], 2, rng)
        results = [fit(votes.filter(folds == half), rationality) for half in (0, 1)]
        items = sorted(set.intersection(*(set(result.items.filter(group=1)["item"]) for result in results)))
        pairs = [rng.choice(items, 2, replace=False) for _ in range(pair_count)]
        # Each has shape (2, pair_count).
        differences, errors = np.array([[result.difference(*pair) for result in results] for pair in pairs]).T
        fractions.append(np.mean(np.abs(np.subtract(*differences)) < Z_95 * np.hypot(*errors)))
    return fractions


def compute_kendall_tau(utilities, truth):
    """Return Kendall's τ between `utilities` and `truth`, a dict by item name or an array by item index."""
    if not isinstance(truth, dict):
        truth = {str(item): value for item, value in enumerate(truth)}
    return stats.kendalltau([utilities.get(item, 0) for item in truth], list(truth.values())).statistic


def compute_coverage(result, truth):
    """Return the fraction of utility differences whose 95% interval in `result` contains that in `truth`."""
    item_a, item_b = np.triu_indices(len(truth), 1)
    differences, errors = np.transpose(
        [result.difference(str(first), str(second)) for first, second in zip(item_a, item_b, strict=True)]
    )
    return np.mean(np.abs(differences - truth[item_a] + truth[item_b]) < Z_95 * errors)


def compute_accuracy(differences, outcomes):
    """Return how often the sign of `differences` predicts the untied `outcomes`. A zero is half correct."""
    return np.mean((1 + np.sign(np.round(differences, 9)) * (2 * outcomes - 1))[outcomes != 0.5]) / 2


def compute_roc_auc(labels, scores):
    """Return the area under the ROC curve of `scores` as a predictor of the boolean `labels`."""
    labels = np.asarray(labels, bool)
    scores = np.asarray(scores)
    return stats.mannwhitneyu(scores[labels], scores[~labels]).statistic / labels.sum() / (~labels).sum()
