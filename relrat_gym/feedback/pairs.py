"""Conversion of advice to the pairwise records of Yamagata et al. (2024)."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from relrat_gym.preferences.inference.baselines.sgd import list_implied_pairs


class PairRecord(NamedTuple):
    """One pairwise comparison: the paper's (a₁, a₂, s, k, w).

    Attributes:
        first: The agent's action.
        second: The action that it is compared with.
        observation: The observation in which the agent acted.
        trainer: The trainer's index.
        judgement: (1, 0) if `first` is preferred, and (0, 1) if `second` is.
    """

    first: int
    second: int
    observation: Any
    trainer: int
    judgement: tuple[int, int]


def advice_to_pairs(info: Mapping[str, Any], n_actions: int) -> list[PairRecord]:
    """Convert one step's advice to pairwise comparisons with the agent's action.

    An approved action wins against each other action, and a vetoed action loses against each. A suggestion
    gives one comparison, which the agent's action loses.

    Args:
        info: The `info` of one step of `PreferenceOracleWrapper`.
        n_actions: The number of actions of the environment.

    Returns:
        The comparisons, ordered by trainer.
    """
    agent_action = int(info["advice_action"])
    observation = info["advice_observation"]
    return [
        PairRecord(agent_action, other_action, observation, trainer, (1, 0) if is_preferred else (0, 1))
        for trainer, advice in enumerate(info["advice"])
        for other_action, is_preferred in list_implied_pairs(agent_action, int(advice), n_actions)
    ]
