"""Training an advice agent on recorded advice."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from relrat_agents.advice.agent import ActionAdviceAgent
from relrat_gym._utils.storage import StrPath
from relrat_gym.feedback.advice_log import AdviceRecord, read_advice
from relrat_gym.preferences.model.advice_codes import NO_ADVICE

FINAL_REFIT_COUNT = 3  # a refit alternates only once between the raters and the utilities


def train_offline(logs: StrPath | Iterable[StrPath], env: gym.Env, **settings: Any) -> ActionAdviceAgent:
    """Train an agent on one or more advice logs.

    Args:
        logs: Files from `relrat teach`, or studies from `relrat serve --env`.
        env: The environment in which the advice was given. It needs no trainers, and is not stepped.
        settings: Keyword arguments of `ActionAdviceAgent`.

    Returns:
        The agent. Its `trainer_names` are the logs' raters, in order of their first answers.

    Raises:
        ValueError: If a log is invalid or belongs to another environment, or if there are no answers.
    """
    paths = [logs] if isinstance(logs, str | os.PathLike) else list(logs)
    records = [record for path in paths for record in read_advice(path, env)]
    if not records:
        raise ValueError(f"there are no answers in {', '.join(map(str, paths))}")
    return train_on_records(records, env, **settings)


def train_on_records(
    records: Sequence[AdviceRecord], env: gym.Env, extra_trainers: Sequence[str] = (), **settings: Any
) -> ActionAdviceAgent:
    """Return a new agent that has observed `records` in order.

    Args:
        records: The answers, of which there may be none.
        env: The environment in which they were given.
        extra_trainers: Names that the agent also accepts as trainers, after the raters of `records`.
        settings: Keyword arguments of `ActionAdviceAgent`.
    """
    trainer_names = list(dict.fromkeys([*(record.rater for record in records), *extra_trainers]))
    agent = ActionAdviceAgent(env, trainers=trainer_names, **settings)
    for record in records:
        observe_record(agent, record)
    if records:
        for _ in range(FINAL_REFIT_COUNT):
            agent.refit()
    return agent


def observe_record(agent: ActionAdviceAgent, record: AdviceRecord) -> None:
    """Pass `record` to `agent.observe`, as a step on which only `record.rater` gave advice."""
    advice = np.full(agent.n_trainers, NO_ADVICE)
    advice[agent.trainer_names.index(record.rater)] = record.advice
    agent.observe(
        {"advice": advice, "advice_observation": record.observation, "advice_action": record.action}
    )
