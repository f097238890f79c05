"""Rater estimates for an ensemble of networks, from predictions that are out of fold.

A network can memorize a guesser's answers, so its fit to them says nothing about β. Each answer is therefore
held out from one member. The raters are estimated together with a linear *surrogate* reward, whose features
are that member's prediction and the principal components of the original features.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from relrat_agents.common.seeding import seed_torch_cpu
from relrat_agents.rewards.learners.answers import FeaturizedAnswer
from relrat_agents.rewards.learners.linear_fit import fit_linear_reward
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.inference.estimates import RaterEstimates
from relrat_gym.preferences.trajectories import Query

torch = import_extra("torch", "sb3")

PRINCIPAL_COMPONENT_COUNT = 15  # each rater has a random effect on each, so more would be poorly estimated


class CrossFitResult(NamedTuple):
    """The result of `cross_fit_raters`."""

    estimates: RaterEstimates
    is_ensemble_reversed: bool  # the networks' rewards covary negatively with the surrogate's


def compute_fold_key(query: Query, features: np.ndarray) -> Hashable:
    """Return the key that assigns `query`, whose steps have `features`, to a fold.

    Copies of a query have the same key, whatever the order of their segments. Otherwise a member could train
    on one copy and predict another.
    """
    if isinstance(query, Demonstration):
        return query.id or query, query.rater
    return hash(np.sort(features, axis=0).tobytes())


def cross_fit_raters(
    answers: list[FeaturizedAnswer],
    folds: np.ndarray,
    predict_rewards: Callable[[int, np.ndarray], np.ndarray],
    initial_estimates: RaterEstimates,
    reference_index: int | None,
) -> CrossFitResult:
    """Estimate the raters of `answers` from the ensemble's out-of-fold predictions.

    Args:
        answers: The answers to fit.
        folds: The member from which each answer is held out, shape (n_answers,).
        predict_rewards: Maps a member's index and features of shape (n_steps, n_features) to its rewards.
        initial_estimates: The starting point for each source.
        reference_index: The index of a source whose β is positive. If None, the majority determines the sign.

    Returns:
        The estimates, and whether the ensemble's sign contradicts them.
    """
    # Demonstrations of one task share their features, which are predicted once for each fold.
    keys = [(id(answer.features), fold) for answer, fold in zip(answers, folds, strict=True)]
    distinct_answers = dict(zip(keys, answers, strict=True))
    features = np.concatenate([answer.features for answer in distinct_answers.values()])
    step_counts = [len(answer.features) for answer in distinct_answers.values()]
    split_indices = np.cumsum(step_counts)[:-1]
    step_folds = np.repeat([fold for _, fold in distinct_answers], step_counts)

    predictions = np.empty(len(features))
    standardized_predictions = np.empty(len(features))
    for member in np.unique(step_folds):
        is_in_fold = step_folds == member
        rewards = predict_rewards(member, features[is_in_fold])
        predictions[is_in_fold] = rewards
        standardized_predictions[is_in_fold] = (rewards - rewards.mean()) / (rewards.std() or 1)

    surrogate_features = _build_surrogate_features(features, standardized_predictions)
    features_by_key = dict(zip(distinct_answers, np.split(surrogate_features, split_indices), strict=True))
    surrogate_answers = [
        answer._replace(features=features_by_key[key]) for answer, key in zip(answers, keys, strict=True)
    ]
    posterior, estimates = fit_linear_reward(
        surrogate_answers, initial_estimates, reference_index=reference_index
    )

    reward_pairs = np.split(
        np.column_stack([surrogate_features @ posterior.mean, predictions]), split_indices
    )
    queries = (answer.query for answer in distinct_answers.values())
    covariance = sum(map(_compute_utility_covariance, queries, reward_pairs))
    return CrossFitResult(estimates, is_ensemble_reversed=covariance < 0)


def _build_surrogate_features(features: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Return, as columns, the residual of `predictions` on the components of `features`, and those."""
    components = _compute_principal_components(features)
    coefficients, *_ = np.linalg.lstsq(components, predictions)
    return np.column_stack([predictions - components @ coefficients, components])


def _compute_principal_components(features: np.ndarray) -> np.ndarray:
    """Return a column of ones, and the leading principal components of `features` with total variance 1."""
    centered = torch.as_tensor(features - features.mean(axis=0)).float()
    with seed_torch_cpu(0):  # the SVD is randomized
        left_vectors, singular_values, _ = torch.svd_lowrank(
            centered, min(PRINCIPAL_COMPONENT_COUNT, *features.shape)
        )
    normalized = left_vectors * singular_values / (singular_values.norm() + 1e-30)
    return np.column_stack([np.ones(len(features)), normalized.double().numpy() * np.sqrt(len(features))])


def _compute_utility_covariance(query: Query, reward_pair: np.ndarray) -> float:
    """Return the covariance over `query`'s options between the two rewards in `reward_pair`, (n_steps, 2).

    For a demonstration, whose utilities would need planning, it is the covariance over the steps.
    """
    if isinstance(query, Demonstration):
        values = reward_pair
    else:
        values = query.compute_utilities(reward_pair * query.live[:, None])[:, 0]
    return float(np.cov(values.T)[0, 1])
