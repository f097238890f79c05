"""Planning with human biases on a tabular model, after Shah et al. (2019).

For a delay of d steps, Q(s, d, a) = w(d) R(s, a) + γ Σ T(s′ | s, a) V(s′, d + 1). The planner acts on
Q(s, 0, ·). A bias changes the delay weights w, the transition probabilities T, or the policy that V assumes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import softmax, xlogy

from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.envs.model import DEFAULT_MAX_ITERATIONS, TabularModel, compute_greedy_policy, value_iteration

DEFAULT_DISCOUNT = 0.95
MAX_DELAY = 1000
SOPHISTICATED_SWEEP_COUNT = 50  # fixed, because the iteration can cycle without converging


@dataclass(frozen=True)
class Bias:
    """A planner's deviations from optimal planning. The defaults are unbiased, and the fields combine.

    Attributes:
        impatience: k of hyperbolic discounting: a reward at a delay of d steps has the weight 1 / (1 + k d).
        max_delay: The delay from which that weight is constant.
        sophisticated: Whether the planner predicts that it will have the same bias on later steps.
        horizon: The number of steps whose rewards count. None means all.
        confidence: The multiplier of each action's most probable outcome, before renormalization.
        risk_aversion: λ of the exponential-utility backup, −log E[exp(−λ x)] / λ. Negative is risk-seeking.
        rationality: β of the softmax over Q-values. `math.inf` gives the greedy policy.
        lapse: The probability of a uniformly random action.
    """

    impatience: float = 0.0
    max_delay: int = 10
    sophisticated: bool = False
    horizon: int | None = None
    confidence: float = 1.0
    risk_aversion: float = 0.0
    rationality: float = math.inf
    lapse: float = 0.0

    def __post_init__(self) -> None:
        """Raise `ValueError` if a field has the wrong type or is out of range."""
        for name, is_in_range, requirement in (
            ("impatience", lambda value: 0 <= value < math.inf, "0 or more"),
            ("confidence", lambda value: 0 < value < math.inf, "above 0"),
            ("risk_aversion", math.isfinite, "finite"),
            ("rationality", lambda value: value > -math.inf, "finite, or inf for greedy choices"),
            ("lapse", lambda value: 0 <= value <= 1, "from 0 to 1"),
        ):
            value = getattr(self, name)
            if not (isinstance(value, Real) and is_in_range(value)):
                raise ValueError(f"{name} must be a number, {requirement}, not {value!r}")
        _check_delay(self.max_delay, "max_delay")
        if self.horizon is not None:
            _check_delay(self.horizon, "horizon")

    @property
    def delay_weights(self) -> np.ndarray:
        """The reward weights w(0), w(1), …. The last one applies to all longer delays."""
        last_delay = self.horizon or (self.max_delay if self.impatience else 0)
        delays = np.arange(last_delay + 1)
        is_within_horizon = delays != self.horizon
        return is_within_horizon / (1 + self.impatience * np.minimum(delays, self.max_delay))

    def make_subjective_model(self, model: TabularModel) -> TabularModel:
        """Return `model` with `confidence` applied to its probabilities and `risk_aversion` to its backup."""
        if self.confidence != 1:
            is_mode = np.isclose(model.probabilities, model.probabilities.max(axis=2, keepdims=True))
            weights = model.probabilities * np.where(is_mode, self.confidence, 1.0)
            model = replace(model, probabilities=weights / weights.sum(axis=2, keepdims=True))
        if not self.risk_aversion:
            return model
        return _RiskSensitiveModel(
            observations=model.observations,
            start=model.start,
            successors=model.successors,
            probabilities=model.probabilities,
            rewards=model.rewards,
            risk_aversion=self.risk_aversion,
        )

    def compute_policy(self, q_values: np.ndarray) -> np.ndarray:
        """Return the action probabilities for `q_values`, both of shape (n_states, n_actions)."""
        if self.rationality == math.inf:
            intended_policy = compute_greedy_policy(q_values)
        else:
            intended_policy = softmax(self.rationality * q_values, axis=1)
        n_actions = q_values.shape[1]
        return (1 - self.lapse) * intended_policy + self.lapse / n_actions


def compute_delayed_q_values(
    model: TabularModel,
    bias: Bias,
    discount: float = DEFAULT_DISCOUNT,
    max_sweeps: int = DEFAULT_MAX_ITERATIONS,
) -> list[np.ndarray]:
    """Compute a biased planner's Q(·, d, ·) for each delay d, by backward induction.

    Args:
        model: The true model.
        bias: The planner's bias.
        discount: The discount factor γ.
        max_sweeps: The maximum number of value iteration sweeps at the last delay.

    Returns:
        An array of shape (n_states, n_actions) for each of `bias.delay_weights`.
    """
    model = bias.make_subjective_model(model)
    weights = bias.delay_weights
    last_delay_model = model if weights[-1] == 1 else replace(model, rewards=weights[-1] * model.rewards)
    q_by_delay = [value_iteration(last_delay_model, discount, max_sweeps)]
    for weight in reversed(weights[:-1]):
        next_values = q_by_delay[0].max(axis=1)
        q_by_delay.insert(0, model.compute_q_values(next_values, discount, weight))
    if bias.sophisticated and len(q_by_delay) > 1:
        for _ in range(SOPHISTICATED_SWEEP_COUNT):
            q_by_delay = _run_sophisticated_sweep(model, q_by_delay, weights, discount)
    return q_by_delay


def _run_sophisticated_sweep(
    model: TabularModel, q_by_delay: list[np.ndarray], weights: np.ndarray, discount: float
) -> list[np.ndarray]:
    """Return `q_by_delay` after one backup in `model` that assumes the greedy action of delay 0 throughout.

    `weights` has the reward weight of each delay, and `discount` is γ.
    """
    states = np.arange(model.n_states)
    actions = q_by_delay[0].argmax(axis=1)
    next_q_by_delay = [*q_by_delay[1:], q_by_delay[-1]]
    return [
        model.compute_q_values(next_q_values[states, actions], discount, weight)
        for next_q_values, weight in zip(next_q_by_delay, weights, strict=True)
    ]


def _check_delay(value: int, name: str) -> None:
    """Raise `ValueError` unless `value`, the field `name`, is an integer from 1 to `MAX_DELAY`."""
    if validate_positive_int(value, name) > MAX_DELAY:
        raise ValueError(f"{name} is {value:,}; the limit is {MAX_DELAY:,}")


class _TransposedOutcomes(NamedTuple):
    """A model's arrays in the shape (n_outcomes, n_actions, n_states), for fast sums over outcomes."""

    rewards: np.ndarray
    successors: np.ndarray
    log_probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class _RiskSensitiveModel(TabularModel):
    """A model whose backup replaces E[x] by −log E[exp(−λ x)] / λ, where λ is `risk_aversion`."""

    risk_aversion: float

    @cached_property
    def _transposed_outcomes(self) -> _TransposedOutcomes:
        """Contiguous transposed copies of the outcome arrays."""
        return _TransposedOutcomes(
            rewards=np.ascontiguousarray(self.rewards.T),
            successors=np.ascontiguousarray(self.successors.T),
            log_probabilities=np.ascontiguousarray(xlogy(1, self.probabilities).T),  # no warning for log(0)
        )

    def compute_q_values(self, values: np.ndarray, discount: float, reward_weight: float = 1.0) -> np.ndarray:
        """Apply one exponential-utility backup to `values`, with the arguments of the base method."""
        outcomes = self._transposed_outcomes
        next_values = np.append(discount * values, 0.0)  # `TERMINAL` indexes the appended 0
        returns = reward_weight * outcomes.rewards + next_values[outcomes.successors]
        exponents = outcomes.log_probabilities - self.risk_aversion * returns
        # scipy's logsumexp takes ten times as long here.
        max_exponents = exponents.max(axis=0)
        log_expectations = max_exponents + np.log(np.exp(exponents - max_exponents).sum(axis=0))
        return log_expectations.T / -self.risk_aversion
