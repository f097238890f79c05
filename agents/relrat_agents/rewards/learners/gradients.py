"""The gradient of a minibatch's log-likelihood with respect to the rewards of its steps."""

from collections import defaultdict

import numpy as np
from scipy.special import softmax

from relrat_agents.rewards.learners.answers import (
    FeaturizedAnswer,
    build_position_indicator,
    factorize_rationality,
)
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.inference.estimates import RaterEstimates


class _LinearChoices:
    """Answers of one type and size, whose utilities are the same linear function of their rewards."""

    def __init__(self, answers: list[FeaturizedAnswer], estimates: RaterEstimates) -> None:
        """Stack the targets of `answers`, and the parameters of their sources in `estimates`."""
        template = answers[0]
        source_indices = [answer.source_index for answer in answers]
        self._utility_matrix = _compute_utility_jacobian(template)
        # These arrays have a row for each answer.
        self._targets = np.hstack([answer.query.targets for answer in answers]).T
        self._logit_scales = estimates.logit_scales[source_indices, None]
        self._bias_logits = (
            estimates.response_biases[source_indices] * build_position_indicator(template.query).T
        )
        self._sample_weights = estimates.sample_weights[source_indices, None]

    def compute_gradients(self, row_indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the weighted gradients of the answers at `row_indices`, shaped like their `rewards`."""
        logit_scales = self._logit_scales[row_indices]
        logits = logit_scales * (rewards @ self._utility_matrix.T) + self._bias_logits[row_indices]
        residuals = self._targets[row_indices] - softmax(logits, axis=1)
        return (self._sample_weights[row_indices] * logit_scales * residuals) @ self._utility_matrix


class _DemonstrationChoices:
    """Demonstrations with equally many steps. Each gradient needs a plan, so they are not vectorized."""

    def __init__(self, answers: list[FeaturizedAnswer], estimates: RaterEstimates) -> None:
        """Store `answers` and the `estimates` of their sources."""
        self._answers = answers
        self._estimates = estimates

    def compute_gradients(self, row_indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the weighted gradients of the answers at `row_indices`, shaped like their `rewards`."""
        gradients = []
        for row_index, answer_rewards in zip(row_indices, rewards, strict=True):
            query, _, source_index = self._answers[row_index]
            factors = factorize_rationality(self._estimates.logit_scales[source_index], self._estimates)
            gradient = query.compute_gradient(
                factors.reward_scale * answer_rewards, factors.choice_rationality
            )
            gradients.append(self._estimates.sample_weights[source_index] * factors.reward_scale * gradient)
        return np.array(gradients)


class BatchLikelihood:
    """The log-likelihood of answers, each weighted by its source's sample weight, for fixed raters."""

    def __init__(self, answers: list[FeaturizedAnswer], estimates: RaterEstimates) -> None:
        """Group `answers` by type and size, with their sources' parameters from `estimates`."""
        self._step_counts = np.array([len(answer.features) for answer in answers])
        self._live_masks = [answer.query.live for answer in answers]
        indices_by_shape = defaultdict(list)
        for index, (query, features, _) in enumerate(answers):
            indices_by_shape[type(query), len(features), len(query.targets)].append(index)

        self._groups: list[_LinearChoices | _DemonstrationChoices] = []
        self._group_indices = np.empty(len(answers), int)
        self._row_indices = np.empty(len(answers), int)  # of each answer within its group
        for indices in indices_by_shape.values():
            members = [answers[index] for index in indices]
            group_class = (
                _DemonstrationChoices if isinstance(members[0].query, Demonstration) else _LinearChoices
            )
            self._group_indices[indices] = len(self._groups)
            self._row_indices[indices] = np.arange(len(indices))
            self._groups.append(group_class(members, estimates))

    def compute_gradient(self, answer_indices: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Return the gradient of the sum over `answer_indices` with respect to `rewards`.

        Args:
            answer_indices: The indices of the batch's answers.
            rewards: The reward of each step of those answers, concatenated in that order. Steps in the
                absorbing state count as 0, and get a gradient of 0.
        """
        is_live = np.concatenate([self._live_masks[index] for index in answer_indices])
        live_rewards = rewards * is_live
        step_groups = np.repeat(self._group_indices[answer_indices], self._step_counts[answer_indices])
        gradient = np.empty(len(rewards))
        for group_index in np.unique(self._group_indices[answer_indices]):
            row_indices = self._row_indices[
                answer_indices[self._group_indices[answer_indices] == group_index]
            ]
            is_in_group = step_groups == group_index
            group_rewards = live_rewards[is_in_group].reshape(len(row_indices), -1)
            gradient[is_in_group] = (
                self._groups[group_index].compute_gradients(row_indices, group_rewards).ravel()
            )
        return gradient * is_live


def _compute_utility_jacobian(answer: FeaturizedAnswer) -> np.ndarray:
    """Return the matrix from the rewards of `answer` to its utilities, shape (n_options, n_steps)."""
    rewards = np.zeros(len(answer.features))
    unit_vectors = np.eye(len(answer.query.targets))[..., None]
    return np.array([answer.query.backpropagate_gradient(vector, rewards, 1.0) for vector in unit_vectors])
