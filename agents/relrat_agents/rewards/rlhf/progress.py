"""The plan of an RLHF run, and the record of how far it has come."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from relrat_agents.rewards.learners.answers import FeedbackSource
from relrat_gym._utils.validation import validate_finite_array


class Round(NamedTuple):
    """The record of one round of `learn_from_feedback`."""

    steps: int  # cumulative
    answers: int  # cumulative
    true_reward: float  # the mean per step in this round; it is never used for learning
    rationalities: dict[FeedbackSource, float]


class TrainingPlan(NamedTuple):
    """How a run divides its environment steps and its queries."""

    total_steps: int
    pretraining_steps: int
    cumulative_query_counts: list[int]  # the number of queries posted by the start of each round

    def get_due_query_count(self, step_count: int) -> int:
        """Return the cumulative number of queries that is due after `step_count` < `total_steps` steps."""
        if step_count < self.pretraining_steps:
            return 0
        round_count = len(self.cumulative_query_counts)
        training_steps = self.total_steps - self.pretraining_steps
        round_index = (step_count - self.pretraining_steps) * round_count // training_steps
        return self.cumulative_query_counts[round_index]


@dataclass
class TrainingProgress:
    """The number of queries posted so far, and the record of each finished round."""

    posted_query_count: int = 0
    history: list[Round] = field(default_factory=list)


def schedule_queries(schedule: str | Sequence[float], round_count: int, query_count: int) -> list[int]:
    """Return how many of `query_count` queries are posted by the start of each of `round_count` rounds.

    `schedule` is "constant", "decay" or the relative number of queries in each round.
    """
    if isinstance(schedule, str):
        named_weights = {"constant": np.ones(round_count), "decay": np.arange(round_count, 0, -1)}
        weights = named_weights.get(schedule, np.empty(0))
    else:
        weights = validate_finite_array(schedule, "schedule")
    if weights.shape != (round_count,) or weights.min() < 0 or not weights[0]:
        raise ValueError(
            f"schedule must be 'constant', 'decay' or {round_count} non-negative numbers, the first above 0, "
            f"not {schedule!r}"
        )
    cumulative_counts = np.round(query_count * weights.cumsum() / weights.sum())
    return np.maximum(cumulative_counts, 1).astype(int).tolist()
