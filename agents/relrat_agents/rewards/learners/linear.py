"""A reward that is linear in its features."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from relrat_agents.rewards.features import FeatureFunction
from relrat_agents.rewards.learners.answers import FeaturizedAnswer
from relrat_agents.rewards.learners.base import RewardLearner
from relrat_agents.rewards.learners.linear_fit import fit_linear_reward
from relrat_gym._utils.saved_state import SavedState
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior

POSTERIOR_SAMPLE_COUNT = 32  # in antithetic pairs; the time to select a query is proportional to it
MAX_FEATURE_COUNT = 5000  # the posterior covariance is a dense matrix of that order


class LinearReward(RewardLearner, file_type="LinearReward"):
    """The reward `features @ weights`, with a normal posterior over the weights.

    See `RewardLearner` for the other arguments.

    Args:
        spread: The prior standard deviation of a weight. By default it is estimated.

    Attributes:
        posterior: The posterior of the weights, or None before the first fit. If a rated segment terminated
            early, its last element is an intercept.
    """

    def __init__(
        self,
        features: FeatureFunction,
        rationality: Any = "estimated",
        *,
        spread: float | None = None,
        reference: Hashable = None,
        seed: Any = None,
    ) -> None:
        """Validate `spread`, and start with no posterior."""
        super().__init__(features, rationality, reference, seed)
        if spread is not None and not 0 < spread < np.inf:
            raise ValueError(f"spread must be a positive number, not {spread!r}")
        self.spread = spread
        self.posterior: WeightPosterior | None = None
        self._n_features = 0
        self._weight_samples: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        """The posterior mean weight of each feature, shape (n_features,), without any intercept."""
        if self.posterior is None:
            raise ValueError("there are no weights before the first fit")
        return self.posterior.mean[: self._n_features]

    def _fit_model(
        self, answers: list[FeaturizedAnswer], initial_estimates: RaterEstimates, reference_index: int | None
    ) -> RaterEstimates:
        """Fit `posterior` to `answers` from scratch, and return the raters' estimates."""
        self._n_features = _validate_feature_count(answers[0].features)
        if not all(answer.query.live.all() for answer in answers):
            answers = _append_intercept(answers)  # early termination identifies a constant reward per step
        self.posterior, estimates = fit_linear_reward(
            answers, initial_estimates, prior_std=self.spread, reference_index=reference_index
        )
        self._weight_samples = None
        return estimates

    def _predict_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return the reward for each row of `features` under the posterior mean weights."""
        assert self.posterior
        return _apply_weights(features, self.posterior.mean)

    def _sample_rewards(self, features: np.ndarray) -> np.ndarray:
        """Return the rewards of `features` under weight samples that are drawn once for each fit."""
        if self._weight_samples is None:
            distribution = self.posterior or WeightPosterior.from_prior(
                _validate_feature_count(features), self.spread or 1.0
            )
            noise = self.rng.standard_normal((len(distribution.mean), POSTERIOR_SAMPLE_COUNT // 2))
            deviations = distribution.covariance_factor @ np.hstack([noise, -noise])
            self._weight_samples = distribution.mean[:, None] + deviations
        return _apply_weights(features, self._weight_samples)

    def _get_model_state(self) -> dict[str, np.ndarray]:
        """Return the arrays of `posterior`, by saved key."""
        assert self.posterior
        return self.posterior.get_state()

    def _set_model_state(self, state: SavedState, n_features: int) -> None:
        """Load `posterior` from `state`, with `n_features` weights and any intercept."""
        has_intercept = len(state.get_array("mean", (None,))) > n_features
        self.posterior = WeightPosterior.from_state(state, n_features + has_intercept)
        self._n_features = n_features
        self._weight_samples = None


def _append_intercept(answers: list[FeaturizedAnswer]) -> list[FeaturizedAnswer]:
    """Return `answers` with a last feature of 1. Answers that shared a feature array still share one."""
    extended_features = {
        id(answer.features): np.column_stack([answer.features, np.ones(len(answer.features))])
        for answer in answers
    }
    return [answer._replace(features=extended_features[id(answer.features)]) for answer in answers]


def _apply_weights(features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `features @ weights`. If `weights` has one more row than there are features, it is added."""
    n_features = features.shape[1]
    return features @ weights[:n_features] + weights[n_features:].sum(axis=0)


def _validate_feature_count(features: np.ndarray) -> int:
    """Return the number of columns of `features`, which must be from 1 to `MAX_FEATURE_COUNT`."""
    n_features = features.shape[1]
    if not 0 < n_features <= MAX_FEATURE_COUNT:
        raise ValueError(
            f"a linear reward takes 1 to {MAX_FEATURE_COUNT:,} features, not {n_features:,}; "
            "try NetworkReward"
        )
    return n_features
