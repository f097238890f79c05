"""Simulated trainers who answer trajectory queries from the true rewards."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from relrat_gym.preferences.demonstrations import Demonstration, SoftPlan
from relrat_gym.preferences.trajectories import QUERY_TYPES, Comparison, Query

MAX_RATIONALITY = 1e9  # replaces an infinite β, which would give NaN logits


@dataclass
class TrajectoryTrainer:
    """A Boltzmann-rational trainer, who chooses an option with probability ∝ exp(β · utility).

    Args:
        rationality: β, or a mapping from query types to β. It may be zero, negative or `math.inf`.
        mistake_probability: The probability that a choice is replaced by a uniformly random other option.
        skip_below: The trainer skips a query if every option's true utility is below this.
        tie_within: A comparison is a tie if the true returns differ by less than this.
        decay: Step t of a segment of H steps has the weight decay^(H−t), so late steps count most. In a
            `Demonstration` it multiplies the discount factor, so early steps count most.
        seed: A seed or a random number generator.
    """

    rationality: float | Mapping[str, float] = 1.0
    mistake_probability: float = 0.0
    skip_below: float = -math.inf
    tie_within: float = 0.0
    decay: float = 1.0
    seed: Any = None

    def __post_init__(self) -> None:
        """Validate the fields, and create `rng` from `seed`."""
        self._rationality_by_type = _validate_rationality(self.rationality)
        for name, value in (("mistake_probability", self.mistake_probability), ("decay", self.decay)):
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
        self.rng = np.random.default_rng(self.seed)

    def __call__(self, query: Any) -> Any:
        """Return an answer to `query`, or None if the trainer skips it or has no β for its type."""
        if query.query_type not in self._rationality_by_type:
            return None
        rationality = self._rationality_by_type[query.query_type]
        rationality = float(np.clip(rationality, -MAX_RATIONALITY, MAX_RATIONALITY))
        if isinstance(query, Demonstration):
            return self._sample_demonstration(query, rationality)
        return self._sample_choice(query, len(query.segments[0]), rationality)

    def _sample_choice(self, query: Query, segment_length: int, rationality: float) -> Any:
        """Return an option of `query`, whose segments have `segment_length` steps, at β = `rationality`."""
        rewards = query.steps.true_rewards
        true_utilities = query.compute_utilities(rewards)[:, 0]
        if true_utilities.max() < self.skip_below:
            return None
        if isinstance(query, Comparison) and np.ptp(true_utilities) < self.tie_within:
            return "tie"
        step_weights = self.decay ** np.arange(segment_length)[::-1]
        weighted_rewards = rewards * np.resize(step_weights, len(rewards))
        probabilities = softmax(rationality * query.compute_utilities(weighted_rewards)[:, 0])
        n_options = len(probabilities)
        choice = int(self.rng.choice(n_options, p=self._apply_mistakes(probabilities, n_options)))
        return "ab"[choice] if isinstance(query, Comparison) else choice

    def _sample_demonstration(self, query: Demonstration, rationality: float) -> Any:
        """Return the (states, actions) of an episode for `query`, planned at β = `rationality`."""
        task = replace(query.task, discount=query.task.discount * self.decay)
        plan = SoftPlan(task, task.steps.true_rewards, rationality)
        if plan.q_values[0, :, query.start].max() < self.skip_below:
            return None
        policy = self._apply_mistakes(np.exp(plan.log_policy), task.n_actions)
        return task.sample_episode(policy, query.start, self.rng)

    def _apply_mistakes(self, probabilities: np.ndarray, n_options: int) -> np.ndarray:
        """Return the choice `probabilities` over `n_options` options after `mistake_probability` applies."""
        error_rate = self.mistake_probability
        return (1 - error_rate) * probabilities + error_rate * (1 - probabilities) / (n_options - 1)


def bpref_trainers(
    skip_below: float, tie_within: float, seed: int | None = None
) -> dict[str, TrajectoryTrainer]:
    """Create the six trainers of B-Pref (Lee et al. 2021).

    Args:
        skip_below: The segment return below which the "skipping" trainer gives no answer.
        tie_within: The return difference within which the "indifferent" trainer answers "tie".
        seed: The seed from which each trainer gets an independent random stream.

    Returns:
        The trainers by name.
    """
    overrides_by_name: dict[str, dict[str, Any]] = {
        "perfect": {},
        "noisy": {"rationality": 1.0},
        "mistaken": {"mistake_probability": 0.1},
        "skipping": {"skip_below": skip_below},
        "indifferent": {"tie_within": tie_within},
        "myopic": {"decay": 0.9},
    }
    child_seeds = np.random.SeedSequence(seed).spawn(len(overrides_by_name))
    return {
        name: TrajectoryTrainer(**{"rationality": math.inf, **overrides}, seed=child_seed)
        for (name, overrides), child_seed in zip(overrides_by_name.items(), child_seeds, strict=True)
    }


def _validate_rationality(rationality: float | Mapping[str, float]) -> dict[str, float]:
    """Return `rationality` as a β by query type. Raise `ValueError` for an unknown type or a non-number."""
    if isinstance(rationality, Mapping):
        rationality_by_type = dict(rationality)
    else:
        rationality_by_type = dict.fromkeys(QUERY_TYPES, rationality)
    for query_type, value in rationality_by_type.items():
        is_number = isinstance(value, int | float | np.number) and not math.isnan(value)
        if query_type not in QUERY_TYPES or not is_number:
            raise ValueError(
                f"rationality must be a number, or one for each of {QUERY_TYPES}, not {rationality!r}"
            )
    return rationality_by_type
