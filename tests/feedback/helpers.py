"""Random rollouts for the tests of the advice wrapper and its oracles."""

from typing import Any, NamedTuple

import numpy as np


class StepResult(NamedTuple):
    """The result of `env.step`."""

    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict


def run_random_policy(env, step_count=300, seed=0):
    """Return the results of `step_count` random discrete actions in `env`, resetting after each episode."""
    env.reset(seed=seed)
    results = []
    for action in np.random.default_rng(seed).integers(env.action_space.n, size=step_count):
        result = StepResult(*env.step(action))
        results.append(result)
        if result.terminated or result.truncated:
            env.reset()
    return results


def collect_advice(env, step_count=300, seed=0):
    """Return the advice on `run_random_policy`'s steps, shape (step_count, n_trainers)."""
    return np.array([result.info["advice"] for result in run_random_policy(env, step_count, seed)])
