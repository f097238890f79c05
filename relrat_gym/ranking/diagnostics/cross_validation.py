"""Cross-validation of the ranking against the homogeneous model, on raters whom the fit did not see.

Holding out rows would reward a model for identifying the noisy raters, even if its ranking were worse.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import minimize_scalar
from scipy.special import expit

from relrat_gym.ranking.data.aggregation import subsample_rows
from relrat_gym.ranking.data.graph import WinGraph
from relrat_gym.ranking.estimation.estimator import fit_model
from relrat_gym.ranking.estimation.prediction import compute_log_losses
from relrat_gym.ranking.estimation.stacking import fit_stacked
from relrat_gym.ranking.model.config import FitConfig
from relrat_gym.ranking.model.design import LARGE_TABLE_ROWS, compute_utility_differences
from relrat_gym.tables.comparisons import Comparisons

FOLD_COUNT = 5
CALIBRATION_BIN_COUNT = 10
MAX_VALIDATION_ROWS = 300_000  # larger tables are subsampled, since a fold costs as much as a fit
MAX_LOGIT_SCALE = 30  # utility differences are standardized, so this scale already predicts with certainty

# The values of `Validation.held_out`.
HELD_OUT_RATERS = "raters"
HELD_OUT_ANSWERS = "answers"
HELD_OUT_TRUSTED_PAIRS = "trusted pairs"


@dataclass(frozen=True)
class Validation:
    """The result of five-fold cross-validation of the ranking.

    Attributes:
        log_loss: The mean log loss of held-out answers given the utility differences, at the best scale.
        plain_log_loss: The same for the homogeneous model, in which every β is 1.
        difference_se: The standard error of the difference between the two losses.
        calibration: For each bin of predictions, the mean `predicted` and `observed` win rates of the
            favorite, and the number of `answers`.
        held_out: "raters"; "answers" if there is one rater; or "trusted pairs" if some raters are trusted.
    """

    log_loss: float
    plain_log_loss: float
    difference_se: float
    calibration: list[dict[str, float]]
    held_out: str

    @property
    def raters_helped(self) -> bool | None:
        """Whether `log_loss` is below `plain_log_loss`, or None if they are within two standard errors."""
        improvement = self.plain_log_loss - self.log_loss
        return None if abs(improvement) <= 2 * self.difference_se + 1e-6 else improvement > 0

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their keys in JSON output and in saved files."""
        return {
            "log_loss": self.log_loss,
            "plain_log_loss": self.plain_log_loss,
            "difference_se": self.difference_se,
            "calibration": [dict(calibration_bin) for calibration_bin in self.calibration],
            "held_out": self.held_out,
        }


class _HeldOutRows(NamedTuple):
    """Test rows with their out-of-fold predictions. Each field has shape (n_rows,).

    Attributes:
        clusters: The index of the rater, ranking or pair that is held out as a unit.
        weights: The held-out weight.
        scores: The observed score of side a.
        differences: The standardized utility difference under the model being validated.
        baseline_differences: The same under the homogeneous model.
    """

    clusters: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    differences: np.ndarray
    baseline_differences: np.ndarray


def cross_validate(config: FitConfig, comparisons: Comparisons) -> Validation:
    """Return the held-out log losses of `config` and of its homogeneous baseline on `comparisons`."""
    comparisons = subsample_rows(comparisons, MAX_VALIDATION_ROWS)
    # A training fold may leave an item unbeaten, where the maximum-likelihood estimate does not exist.
    config = replace(config, model=replace(config.model, has_prior=True))
    if config.is_trusted is not None:
        held_out = HELD_OUT_TRUSTED_PAIRS
    else:
        held_out = HELD_OUT_RATERS if len(comparisons.raters) > 1 else HELD_OUT_ANSWERS
    clusters = _assign_clusters(comparisons, held_out)
    if held_out == HELD_OUT_ANSWERS and comparisons.answer is None:
        test_fractions = _split_answers(comparisons)
    else:
        test_fractions = _split_clusters(comparisons, clusters, config.is_trusted)

    folds = list(_predict_folds(config, comparisons, clusters, test_fractions))
    if not folds:
        return Validation(np.log(2), np.log(2), 0.0, [], held_out)
    rows = _HeldOutRows(*np.concatenate(folds, axis=1))
    return _score_predictions(rows, held_out, is_clustered=bool(clusters.any()))


def _assign_clusters(comparisons: Comparisons, held_out: str) -> np.ndarray:
    """Return, for each row of `comparisons`, the index of its unit of the type `held_out`."""
    if held_out == HELD_OUT_TRUSTED_PAIRS:
        return np.unique_inverse(_hash_pairs(comparisons)).inverse_indices
    if held_out == HELD_OUT_ANSWERS and comparisons.answer is not None:
        # A ranking is held out whole, and each plain pair is a cluster of its own.
        pair_ids = -1 - np.arange(len(comparisons))
        answer_ids = np.where(comparisons.answer < 0, pair_ids, comparisons.answer)
        return np.unique_inverse(answer_ids).inverse_indices
    return comparisons.rater


def _split_answers(comparisons: Comparisons) -> Iterator[np.ndarray]:
    """Yield, for each fold, the fraction of each row of `comparisons` that is held out.

    A row of weight w stands for w answers, which are assigned to folds independently. The result depends on
    neither the labels nor the order of the rows.
    """
    order = np.lexsort((comparisons.weight, comparisons.score, _hash_pairs(comparisons)))
    answer_counts = np.ceil(np.clip(comparisons.weight[order], 1, 2**53)).astype(np.int64)
    fold_counts = np.random.default_rng(0).multinomial(answer_counts, np.full(FOLD_COUNT, 1 / FOLD_COUNT))
    fractions = fold_counts / answer_counts[:, None]
    yield from fractions[order.argsort()].T


def _split_clusters(
    comparisons: Comparisons, clusters: np.ndarray, is_trusted: np.ndarray | None
) -> Iterator[np.ndarray]:
    """Yield, for each fold, 1 for the rows of `comparisons` that are held out and 0 for the others.

    `clusters` are assigned round-robin by decreasing size, and a hash of their content breaks ties. So the
    result depends on neither the labels nor the order of the rows. If the mask `is_trusted` is given, only
    those raters' rows are held out.
    """
    is_eligible = np.ones(len(comparisons), bool) if is_trusted is None else is_trusted[comparisons.rater]
    margins = np.abs(comparisons.score - 0.5)
    row_hashes = _hash_rows(
        _hash_pairs(comparisons), _round_for_hash(comparisons.weight), _round_for_hash(margins)
    )
    cluster_hashes = np.zeros(clusters.max() + 1, np.uint64)
    np.add.at(cluster_hashes, clusters, row_hashes)
    cluster_sizes = _round_for_hash(np.bincount(clusters, comparisons.weight * is_eligible))
    cluster_ranks = np.lexsort((cluster_hashes, -cluster_sizes)).argsort()
    row_folds = cluster_ranks[clusters] % FOLD_COUNT
    for fold in range(FOLD_COUNT):
        yield (is_eligible & (row_folds == fold)).astype(float)


def _predict_folds(
    config: FitConfig, comparisons: Comparisons, clusters: np.ndarray, test_fractions: Iterator[np.ndarray]
) -> Iterator[_HeldOutRows]:
    """Refit `config` to `comparisons` without each of `test_fractions`, and yield the test predictions."""
    for test_fraction in test_fractions:
        train_weights = comparisons.weight * (1 - test_fraction)
        test_weights = comparisons.weight * test_fraction
        train = replace(comparisons, weight=train_weights).take(train_weights > 0)
        test = replace(comparisons, weight=test_weights).take(test_weights > 0)
        if len(train) and len(test):
            differences = _predict_differences(config, train, test)
            if config.is_homogeneous:
                baseline_differences = differences
            else:
                baseline_differences = _predict_differences(config.to_homogeneous(), train, test)
            yield _HeldOutRows(
                clusters[test_weights > 0], test.weight, test.score, differences, baseline_differences
            )
        if len(comparisons) >= LARGE_TABLE_ROWS:
            return  # one fold has enough rows


def _predict_differences(config: FitConfig, train: Comparisons, test: Comparisons) -> np.ndarray:
    """Fit `config` to `train`, and return the utility differences of `test` over their RMS in `train`."""
    graph = WinGraph(train)
    if config.is_trusted is not None and len(np.unique(config.is_trusted[train.rater])) > 1:
        fitted = fit_stacked(config, train, graph).trusted
    else:
        fitted = fit_model(config, train, graph)
    # The test rows may have prompts and raters that the fit has no coefficients for.
    shared_model = replace(
        fitted.model,
        prompt_effect_keys=np.zeros(0, int),
        random_slope_scales={},
        has_rater_position_biases=False,
    )
    coefficients = fitted.compute_centered_mean()[: shared_model.coefficient_count]
    train_differences = compute_utility_differences(shared_model, train, coefficients)
    root_mean_square = np.sqrt(np.average(train_differences**2, weights=train.weight))
    return compute_utility_differences(shared_model, test, coefficients) / (root_mean_square + 1e-9)


def _score_predictions(rows: _HeldOutRows, held_out: str, is_clustered: bool) -> Validation:
    """Return the losses on `rows`. If `is_clustered`, their standard error allows for the clusters."""
    probabilities = _calibrate_probabilities(rows.differences, rows.scores, rows.weights)
    baseline_probabilities = _calibrate_probabilities(rows.baseline_differences, rows.scores, rows.weights)
    losses = compute_log_losses(rows.scores, probabilities)
    baseline_losses = compute_log_losses(rows.scores, baseline_probabilities)

    improvements = baseline_losses - losses
    deviations = improvements - np.average(improvements, weights=rows.weights)
    variance = rows.weights @ deviations**2
    if is_clustered:
        totals = np.bincount(np.unique_inverse(rows.clusters).inverse_indices, rows.weights * deviations)
        variance = max(variance, totals @ totals * len(totals) / max(len(totals) - 1, 1))
    return Validation(
        log_loss=float(np.average(losses, weights=rows.weights)),
        plain_log_loss=float(np.average(baseline_losses, weights=rows.weights)),
        difference_se=float(np.sqrt(variance) / rows.weights.sum()),
        calibration=_compute_calibration_bins(probabilities, rows.scores, rows.weights),
        held_out=held_out,
    )


def _calibrate_probabilities(differences: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return σ(t · `differences`) for the t ≥ 0 that minimizes the log loss of `scores` with `weights`."""
    optimum = minimize_scalar(
        lambda scale: weights @ compute_log_losses(scores, expit(scale * differences)),
        bounds=(0, MAX_LOGIT_SCALE),
        options={"xatol": 1e-4},
    )
    return expit(optimum.x * differences)


def _compute_calibration_bins(
    probabilities: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> list[dict[str, float]]:
    """Return the nonempty bins of `Validation.calibration` for `probabilities` of `scores` with `weights`."""
    # Rows are oriented to the favorite, because in some files side a is always the winner.
    is_flipped = probabilities < 0.5
    scores = np.where(is_flipped, 1 - scores, scores)
    probabilities = np.where(is_flipped, 1 - probabilities, probabilities)
    bins = np.minimum((probabilities - 0.5) * 2 * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(
        int
    )
    predicted_wins = np.bincount(bins, weights * probabilities).tolist()
    observed_wins = np.bincount(bins, weights * scores).tolist()
    answer_counts = np.bincount(bins, weights).tolist()
    return [
        {"predicted": predicted / count, "observed": observed / count, "answers": count}
        for predicted, observed, count in zip(predicted_wins, observed_wins, answer_counts, strict=True)
        if count
    ]


def _hash_pairs(comparisons: Comparisons) -> np.ndarray:
    """Return a hash of each row's unordered pair in `comparisons`, from its items' win and answer counts."""
    items = np.r_[comparisons.item_a, comparisons.item_b]
    weights = np.tile(comparisons.weight, 2)
    win_counts = np.bincount(items, weights * np.r_[comparisons.score, 1 - comparisons.score])
    answer_counts = np.bincount(items, weights)
    item_hashes = _hash_rows(_round_for_hash(win_counts), _round_for_hash(answer_counts))
    return item_hashes[comparisons.item_a] + item_hashes[comparisons.item_b]


def _round_for_hash(values: np.ndarray) -> np.ndarray:
    """Return `values` rounded, so that they do not depend on the order of summation."""
    return np.round(values.astype(float), 4)


def _hash_rows(*columns: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row of `columns`."""
    return pl.DataFrame(list(columns), orient="col").hash_rows().to_numpy()
