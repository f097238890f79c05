"""The evidence for a candidate bias, with unknown rewards and β fitted under it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from relrat_agents.biases.demonstrations import Demonstration
from relrat_agents.biases.exact_planner import fit_alternating
from relrat_agents.biases.joint_model import build_joint_model
from relrat_agents.biases.regression import compute_choice_fit
from relrat_gym.envs.biased_planning import Bias, compute_delayed_q_values
from relrat_gym.envs.model import compute_greedy_policy

# Of log(β × the mean |advantage|): from choices that are nearly uniform to choices that are greedy.
LOG_LOGIT_SCALE_BOUNDS = (-7, 14)
GREEDY_CHOICE_FRACTION = 0.99  # if more of the choices maximize Q, β is reported as infinite


class BiasEvidence(NamedTuple):
    """How well one bias explains the demonstrations."""

    negative_log_evidence: float
    deviance: float
    rationality: float  # fitted on the grids with known rewards, or 1 if there are none


class BiasEvaluator:
    """Computes the `BiasEvidence` of candidate biases.

    Attributes:
        evidence_by_bias: The result for each bias that has been evaluated.
    """

    def __init__(
        self, known: Sequence[Demonstration], unknown: Sequence[Demonstration], discount: float
    ) -> None:
        """Store the demonstrations whose rewards are `known` and `unknown`, and the `discount` factor."""
        self.evidence_by_bias: dict[Bias, BiasEvidence] = {}
        self._known_likelihood = _KnownRewardLikelihood(known, discount) if known else None
        self._unknown = unknown
        self._discount = discount

    def compute_loss(self, bias: Bias) -> float:
        """Return the negative log-evidence of `bias`, which is cached."""
        if bias not in self.evidence_by_bias:
            self.evidence_by_bias[bias] = self._compute_evidence(bias)
        return self.evidence_by_bias[bias].negative_log_evidence

    def _compute_evidence(self, bias: Bias) -> BiasEvidence:
        """Return the evidence for `bias`, summed over the grids with known and unknown rewards."""
        evidence = BiasEvidence(negative_log_evidence=0.0, deviance=0.0, rationality=1.0)
        if self._known_likelihood:
            evidence = self._known_likelihood.fit_rationality(bias)
        if not self._unknown:
            return evidence
        final_fits = [fits[-1] for fits in fit_alternating(self._unknown, bias, self._discount)]
        unknown_loss = sum(fit.negative_log_evidence for fit in final_fits)
        return evidence._replace(
            negative_log_evidence=evidence.negative_log_evidence + unknown_loss,
            deviance=evidence.deviance + sum(fit.deviance for fit in final_fits),
        )


class _KnownRewardLikelihood:
    """The likelihood of choices on grids whose rewards are known, in which only β is free."""

    def __init__(self, demonstrations: Sequence[Demonstration], discount: float) -> None:
        """Build the joint model of `demonstrations`, to be planned with `discount`."""
        counts = np.hstack([demonstration.open_cell_counts for demonstration in demonstrations])
        self._model = build_joint_model([demonstration.grid for demonstration in demonstrations])
        self._is_visited = counts.any(axis=0)
        self._counts = counts.compress(self._is_visited, axis=1)
        self._discount = discount

    def fit_rationality(self, bias: Bias) -> BiasEvidence:
        """Return the maximum-likelihood β under `bias`, with the profile likelihood as the evidence."""
        q_values = compute_delayed_q_values(self._model, bias, self._discount)[0][self._is_visited]
        advantages = np.ascontiguousarray((q_values - q_values.max(axis=1, keepdims=True)).T)
        advantage_scale = np.abs(advantages).mean() or 1.0  # so that the bounds suit rewards of any size

        def compute_half_deviance(log_logit_scale: float) -> float:
            """Return the negative log-likelihood, up to a constant, at `log_logit_scale`."""
            logits = math.exp(log_logit_scale) / advantage_scale * advantages
            return compute_choice_fit(logits, self._counts).deviance / 2

        optimum = minimize_scalar(
            compute_half_deviance, bounds=LOG_LOGIT_SCALE_BOUNDS, options={"xatol": 1e-3}
        )
        greedy_choice_count = np.vdot(self._counts, compute_greedy_policy(q_values).T > 0)
        is_greedy = greedy_choice_count > GREEDY_CHOICE_FRACTION * self._counts.sum()
        rationality = math.inf if is_greedy else float(math.exp(optimum.x) / advantage_scale)
        return BiasEvidence(optimum.fun, deviance=2 * optimum.fun, rationality=rationality)
