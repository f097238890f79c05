"""The estimator behind `RaterLoss`: each rater's β and weights in the loss, from a model's scores."""

from dataclasses import dataclass

import numpy as np

from relrat_agents.rewards.rater_loss.config import DEFAULT_RATER_LOSS_CONFIG, RaterLossConfig
from relrat_agents.rewards.rater_loss.repetition import (
    compute_agreement_weights,
    count_copies,
    estimate_duplication_factors,
    temper_posterior,
)
from relrat_agents.rewards.rater_loss.score_model import CalibratedScores, ScoredPairs, calibrate_scores
from relrat_agents.rewards.rater_loss.weights import compute_heterogeneity_probability, compute_sample_weights
from relrat_gym._utils.dynamic_array import DynamicArray
from relrat_gym._utils.saved_state import INTEGER, TEXT, SavedState
from relrat_gym.preferences.inference.evidence.held_out import fit_held_out_posterior
from relrat_gym.preferences.inference.identifiability import compute_rationality_unit, determine_sign
from relrat_gym.preferences.inference.rationality_posterior import RationalityPosterior
from relrat_gym.preferences.inference.significance import CONFIDENCE_LEVEL
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.likelihoods.base import Derivatives
from relrat_gym.preferences.model.population import Population

COLUMN_COUNT = len(ScoredPairs._fields)


@dataclass(frozen=True, eq=False)
class _WeightedPairedLikelihood(PairedLikelihood):
    """The Bradley-Terry likelihood, with `weights`, shape (n_answers,), on the answers."""

    weights: np.ndarray

    def compute_derivatives(self, logits: np.ndarray) -> Derivatives:
        """Return the weighted log-likelihood and its derivatives at `logits`, shape (1, n_answers)."""
        log_likelihood, score, curvature, _ = super().compute_derivatives(logits)
        return Derivatives(self.weights * log_likelihood, self.weights * score, self.weights * curvature)


class HeldOutEstimator:
    """Collects scored pairs, and refits the raters' β and weights as they accumulate.

    Attributes:
        rater_indices: The index of each rater's key, in order of first appearance.
        rationalities: The estimated β, shape (n_raters,).
        loss_rationalities: The β that the loss uses: `rationalities` shrunk towards 1, shape (n_raters,).
        sample_weights: The factor on the loss of each rater's pairs, shape (n_raters,).
        is_frozen: Whether the estimates are final. No more pairs may then be added.
    """

    def __init__(self, config: RaterLossConfig = DEFAULT_RATER_LOSS_CONFIG) -> None:
        """Start with no raters and no pairs."""
        self.rater_indices: dict[str, int] = {}
        self.rationalities = np.zeros(0)
        self.loss_rationalities = np.zeros(0)
        self.sample_weights = np.zeros(0)
        self.is_frozen = False
        self._config = config
        self._rows = DynamicArray((COLUMN_COUNT,), float)  # the columns are the fields of `ScoredPairs`
        self._fitted_pair_count = 0
        self._copy_counts = np.zeros(0, int)  # the maximum of `count_copies` over all batches

    def register_raters(self, rater_keys: list[str]) -> np.ndarray:
        """Return the index of each of `rater_keys`. A new rater starts with β and a sample weight of 1."""
        indices = [self.rater_indices.setdefault(key, len(self.rater_indices)) for key in rater_keys]
        if new_rater_count := len(self.rater_indices) - len(self.rationalities):
            self.rationalities = np.append(self.rationalities, np.ones(new_rater_count))
            self.loss_rationalities = np.append(self.loss_rationalities, np.ones(new_rater_count))
            self.sample_weights = np.append(self.sample_weights, np.ones(new_rater_count))
            self._copy_counts = np.append(self._copy_counts, np.ones(new_rater_count, int))
        return np.array(indices, int)

    def add_pairs(
        self, pairs: ScoredPairs, first_scores: np.ndarray, epoch_size: int | None, reference_key: str | None
    ) -> None:
        """Store `pairs`, and refit if a fit is due.

        Args:
            pairs: The next batch.
            first_scores: The score of each pair's first option, shape (n_pairs,), which identifies copies.
            epoch_size: The number of pairs in an epoch. The estimates become final at the end of the first
                epoch by which the raters clearly differ. If None, they never do.
            reference_key: The key of a rater whose β is positive, or None to follow the majority.
        """
        rows = np.column_stack(pairs)
        is_epoch_end = False
        if epoch_size is None:
            copy_counts = count_copies(pairs, first_scores, len(self.rater_indices))
            self._copy_counts = np.maximum(self._copy_counts, copy_counts)
        else:
            remaining_count = epoch_size - len(self._rows) % epoch_size
            is_epoch_end = len(rows) >= remaining_count
            rows = rows[:remaining_count]
        self._rows.extend(rows)
        if not (is_epoch_end or self._config.refit_schedule.is_due(len(self._rows), self._fitted_pair_count)):
            return
        self._fitted_pair_count = len(self._rows)
        is_conclusive = self._fit_raters(epoch_size, self.rater_indices.get(reference_key or ""))
        if epoch_size is not None and is_epoch_end:
            self.is_frozen = is_conclusive or len(self._rows) >= self._config.max_epoch_count * epoch_size

    def _fit_raters(self, epoch_size: int | None, reference: int | None) -> bool:
        """Fit `rationalities`, `loss_rationalities` and `sample_weights` to the stored pairs.

        Args:
            epoch_size: The number of pairs in an epoch, or None if it is unknown.
            reference: The index of a rater whose β is positive, or None to follow the majority.

        Returns:
            Whether the raters clearly differ in β.
        """
        pairs = ScoredPairs(*self._rows.rows.T)
        pairs = pairs._replace(rater_indices=pairs.rater_indices.astype(int))
        rater_count = len(self.rater_indices)
        is_held_out = epoch_size is not None and len(self._rows) <= epoch_size
        scores = calibrate_scores(pairs, rater_count, is_held_out, self._config)
        if not scores.logits.any():
            return False
        posterior, majority_sign = self._fit_posterior(pairs, scores, may_repeat=epoch_size is None)
        sign = majority_sign if reference is None else determine_sign(posterior, reference)
        rationalities = sign * posterior.rationalities
        self.rationalities = rationalities / compute_rationality_unit(rationalities)
        heterogeneity_probability = (
            compute_heterogeneity_probability(posterior, reference is not None, self._config)
            if sign == majority_sign
            else 1.0  # the reference rater opposes the majority
        )
        self.loss_rationalities = 1 + heterogeneity_probability * (self.rationalities - 1)
        is_conclusive = heterogeneity_probability > CONFIDENCE_LEVEL

        pair_counts = np.bincount(pairs.rater_indices, minlength=rater_count)
        duplication_factors = estimate_duplication_factors(pair_counts, self._copy_counts)
        self.sample_weights = compute_sample_weights(pair_counts, duplication_factors, self._config)
        if epoch_size is None and is_conclusive:
            self.sample_weights *= compute_agreement_weights(pairs, self.rationalities, self._config)
        return is_conclusive

    def _fit_posterior(
        self, pairs: ScoredPairs, scores: CalibratedScores, may_repeat: bool
    ) -> tuple[RationalityPosterior, int]:
        """Return the posterior of β given the `scores` of `pairs`, and the sign that its majority gives it.

        If `may_repeat`, the number of distinct `pairs` is unknown, and the vote uses tempered evidence.
        """
        rater_count = len(self.rater_indices)
        likelihood = _WeightedPairedLikelihood(pairs.labels, scores.evidence_weights)
        evidence_counts = np.bincount(pairs.rater_indices, scores.evidence_weights, rater_count)
        for orientation in (1, -1):  # the population prior is valid only in the majority's orientation
            posterior = fit_held_out_posterior(
                likelihood, orientation * scores.logits[None], pairs.rater_indices, rater_count, Population()
            )
            voters = temper_posterior(posterior, evidence_counts, self._config) if may_repeat else posterior
            majority_sign = determine_sign(voters, None)
            if majority_sign == 1:
                break
        return posterior, majority_sign

    def get_state(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, by saved key."""
        return {
            "names": np.array(list(self.rater_indices), str),
            "rows": self._rows.rows,
            "rationalities": self.rationalities,
            "loss_rationalities": self.loss_rationalities,
            "sample_weights": self.sample_weights,
            "copy_counts": self._copy_counts,
            "progress": np.array([self._fitted_pair_count, self.is_frozen]),
        }

    @classmethod
    def from_state(cls, state: SavedState) -> "HeldOutEstimator":
        """Return the estimator whose `get_state` returned `state`."""
        rater_keys = state.get_array("names", (None,), TEXT)
        rows = state.get_array("rows", (None, COLUMN_COUNT))
        is_in_range = np.isin(ScoredPairs(*rows.T).rater_indices, np.arange(len(rater_keys))).all()
        state.require("rows", is_in_range, f"has a rater index outside [0, {len(rater_keys)})")
        progress = state.get_array("progress", (None,), finite=True)  # early files have a third entry
        state.require("progress", len(progress) >= 2, f"has shape {progress.shape}, expected (2,)")
        fitted_pair_count, is_frozen = progress[:2]
        copy_counts = state.get_array("copy_counts", rater_keys.shape, INTEGER)
        state.require("copy_counts", (copy_counts >= 1).all(), "has an entry below 1")

        estimator = cls()
        estimator.register_raters(rater_keys.tolist())
        estimator.rationalities = state.get_array("rationalities", rater_keys.shape)
        estimator.loss_rationalities = state.get_array("loss_rationalities", rater_keys.shape, finite=True)
        estimator.sample_weights = state.get_array("sample_weights", rater_keys.shape, finite=True)
        estimator.is_frozen = bool(is_frozen)
        estimator._copy_counts = copy_counts
        estimator._rows.extend(rows)
        estimator._fitted_pair_count = int(fitted_pair_count)
        return estimator
