"""Inverse reinforcement learning from advice that is drawn from softmax(β · Q*).

The reward is linear in features, so Q* is linear in its weights for as long as the optimal policy stays the
same. Each Gauss-Newton step plans for the current weights, and fits the choice model that is linear there.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from relrat_agents.planning.dynamics import Dynamics
from relrat_agents.planning.initialization import (
    Q_VALUE_STD,
    TrainerEvidence,
    compute_trainer_evidence,
    propose_directions,
)
from relrat_gym.preferences.inference.batch.gauss_newton import ChoiceBlock, fit_weights
from relrat_gym.preferences.inference.config import SolverConfig
from relrat_gym.preferences.inference.estimates import RaterEstimates, WeightPosterior
from relrat_gym.preferences.inference.identifiability import determine_sign
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.likelihoods import MultinomialLogit

UNKNOWN_ACTION = -1  # the `taken_action` of advice whose info had no "advice_action"


class Answer(NamedTuple):
    """One trainer's advice about one step. It is saved as a list, in this order."""

    observation: tuple  # its components
    trainer: int
    choice: int  # the result of `encode_choice`
    taken_action: int  # or `UNKNOWN_ACTION`


class RewardFit(NamedTuple):
    """The posterior of the reward's weights, and the estimates of the trainers' parameters."""

    posterior: WeightPosterior
    rater_estimates: RaterEstimates


class _StartingPoint(NamedTuple):
    """Initial weights, and the evidence at them. Its rationalities have a mean absolute value of 1."""

    weights: np.ndarray
    evidence: TrainerEvidence


class RewardInference:
    """Fits the weights of a reward, and the trainers' parameters, to a fixed set of answers.

    Args:
        answer_counts: The number of times that each answer was given. It must not be empty.
        dynamics: The model in which Q* is computed.
        features: The reward features of each row of `dynamics`, shape (n_rows, n_weights).
        discount: The trainers' discount factor.
        config: The solver's settings.

    Raises:
        ValueError: If an answer's observation is not a state of `dynamics`.
    """

    def __init__(
        self,
        answer_counts: Mapping[Answer, int],
        dynamics: Dynamics,
        features: np.ndarray,
        discount: float,
        config: SolverConfig,
    ) -> None:
        self._dynamics = dynamics
        self._features = features
        self._discount = discount
        self._config = config
        self._n_actions = len(features) // len(dynamics.observations)
        try:
            states = [dynamics.state_indices[answer.observation] for answer in answer_counts]
        except KeyError as error:
            raise ValueError(f"observation {error} is not a state of the environment's model") from None
        self._states = np.array(states)
        self._trainers = np.array([answer.trainer for answer in answer_counts])
        self._choices = np.array([answer.choice for answer in answer_counts])
        self._counts = np.array(list(answer_counts.values()))
        taken_actions = np.array([answer.taken_action for answer in answer_counts])
        self._bias_features = _build_bias_features(taken_actions, self._n_actions)

    def refit(self, previous_fit: RewardFit) -> RewardFit:
        """Fit the weights and the trainers' parameters, from the most probable of several starting points.

        The weights of `previous_fit` are only one of those, because they can be a local optimum: if their
        plan never reaches an event, that event's weight has no gradient.
        """
        previous_posterior, estimates = previous_fit
        if estimates.posterior is None:
            return self.refit_weights(estimates)
        likelihood = self._build_likelihood(estimates)
        zero_weights = 0 * previous_posterior.mean
        [block] = self._linearize(likelihood, self._counts, zero_weights, estimates.logit_scales)
        n_trainers = estimates.parameters.n_raters
        directions = [previous_posterior.mean, *propose_directions(block, n_trainers)]
        starts = [self._evaluate_direction(direction, likelihood, n_trainers) for direction in directions]
        weights, evidence = max(starts, key=lambda start: start.evidence.log_likelihood)
        fit = self._fit_jointly(weights, evidence, estimates)
        assert fit.rater_estimates.posterior is not None
        if determine_sign(fit.rater_estimates.posterior, reference=None) > 0:
            return fit
        # The majority is contrary. The negated weights are not the other orientation's solution.
        evidence = evidence._replace(rationalities=-fit.rater_estimates.parameters.rationality)
        return self._fit_jointly(zero_weights, evidence, estimates)

    def refit_weights(self, estimates: RaterEstimates) -> RewardFit:
        """Fit the weights from zero, with the rationalities of `estimates` held fixed."""
        linearize = partial(self._linearize, self._build_likelihood(estimates), self._counts)
        config = replace(self._config, rater_update_steps=())
        return RewardFit(*fit_weights(linearize, np.zeros(self._features.shape[1]), estimates, config=config))

    def compute_preposterior_covariance(self, fit: RewardFit) -> np.ndarray:
        """Return the covariance of the change in the weights of `fit` if the number of answers doubled.

        It has shape (n_weights, n_weights). Unlike the posterior covariance, it tends to 0 as answers
        accumulate, even where random effects limit the precision, or no answer measures a direction.
        """
        posterior, estimates = fit
        likelihood = self._build_likelihood(estimates)
        [block] = self._linearize(likelihood, self._counts, posterior.mean, estimates.logit_scales)
        probabilities = softmax(block.compute_logits(posterior.mean, estimates), axis=0)
        second_moments = estimates.parameters.moment_ratio * estimates.logit_scales**2
        information = block.compute_information(probabilities, second_moments)
        # At the fixed point of empirical Bayes, the prior variance is the weights' posterior mean square.
        prior_variance = np.mean(posterior.mean**2 + (posterior.covariance_factor**2).sum(axis=1))
        eigenvalues, eigenvectors = np.linalg.eigh(information)
        eigenvalues = np.maximum(eigenvalues, 0)
        precisions = eigenvalues + 1 / prior_variance
        # By the rule of succession, the next answer may measure a direction that none has measured.
        novelty_probability = 1 / (self._counts.sum() + 2)
        variances = (1 + novelty_probability) / precisions - 1 / (precisions + eigenvalues)
        return eigenvectors * variances @ eigenvectors.T

    def _evaluate_direction(
        self, direction: np.ndarray, likelihood: MultinomialLogit, n_trainers: int
    ) -> _StartingPoint:
        """Return the starting point along `direction` for the answers of `n_trainers` in `likelihood`."""
        q_values = self._dynamics.compute_q_values(self._features @ direction, self._discount)
        q_unit = np.sqrt(q_values.var(axis=0).mean()) / Q_VALUE_STD or 1.0
        counts = self._counts * (self._trainers == np.arange(n_trainers)[:, None])
        evidence = compute_trainer_evidence(q_values[:, self._states] / q_unit, likelihood, counts)
        unit = np.abs(evidence.rationalities).mean()
        return _StartingPoint(
            direction * unit / q_unit, evidence._replace(rationalities=evidence.rationalities / unit)
        )

    def _fit_jointly(
        self, weights: np.ndarray, evidence: TrainerEvidence, previous: RaterEstimates
    ) -> RewardFit:
        """Return the fit from `weights`, the rationalities in `evidence` and the `previous` response biases.

        Each answer is weighted by its responsibility in `evidence`.
        """
        counts = self._counts * evidence.responsibilities
        linearize = partial(self._linearize, self._build_likelihood(previous), counts)
        parameters = RaterParameters.from_fixed(evidence.rationalities)
        estimates = previous._replace(parameters=parameters, sample_weights=parameters.moment_ratio)
        is_contrary = evidence.rationalities < 0
        signs = np.where(is_contrary, -1.0, 1.0) if is_contrary.any() else None
        return RewardFit(
            *fit_weights(linearize, weights, estimates, initial_signs=signs, config=self._config)
        )

    def _linearize(
        self, likelihood: MultinomialLogit, counts: np.ndarray, weights: np.ndarray, logit_scales: np.ndarray
    ) -> list[ChoiceBlock]:
        """Return the answers in `likelihood`, with `counts`, as choices that are linear near `weights`.

        The trainers' `logit_scales` determine which action a veto implies.
        """
        q_values = self._dynamics.compute_q_values(self._features @ weights, self._discount)
        gradients = self._dynamics.compute_successor_features(self._features, q_values, self._discount)
        derivatives = likelihood.compute_derivatives(logit_scales[self._trainers] * q_values[:, self._states])
        # The posterior of the intended action: one-hot, or for a veto spread over the other actions.
        targets = derivatives.score + derivatives.diagonal
        return [ChoiceBlock(gradients[:, self._states], targets, self._trainers, self._bias_features, counts)]

    def _build_likelihood(self, rater_estimates: RaterEstimates) -> MultinomialLogit:
        """Return the likelihood of the answers, with the response biases of `rater_estimates` as offsets."""
        offsets = (self._bias_features * rater_estimates.response_biases[self._trainers]).sum(axis=2)
        return MultinomialLogit(self._choices, self._n_actions, offsets)


def _build_bias_features(taken_actions: np.ndarray, n_actions: int) -> np.ndarray:
    """Return the response-bias features of each option, shape (n_actions, n_answers, n_actions + 1).

    They are the one-hot action, followed by whether it equals the answer's entry in `taken_actions`.
    """
    actions = np.arange(n_actions)
    bias_features = np.zeros((n_actions, len(taken_actions), n_actions + 1))
    bias_features[actions, :, actions] = 1
    bias_features[..., -1] = actions[:, None] == taken_actions
    return bias_features
