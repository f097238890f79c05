"""Decisive trainers who are wrong in some states, or who oppose a noisier majority."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import estimate_ratio, run_trials
from relrat_agents import ActionAdviceAgent
from relrat_gym import PreferenceOracleWrapper
from tests.support.conformance import OPTIMAL_RETURN, make_trainer
from tests.support.crowds import DEPARTING_CROWDS

OPPOSED_RATIONALITIES = (1, 1, 1, -10, -10)
FINAL_EPISODE_COUNT = 100
MIN_FINAL_RETURN = 400


class Regrets(NamedTuple):
    """One trial's regrets in thousands, and the decisive trainers' mean estimated departure rate."""

    estimated: float
    fixed: float
    departure_rate: float


class Outcome(NamedTuple):
    """One trial's mean return in its last episodes, and whether every β has the true sign."""

    final_return: float
    has_true_signs: bool


def measure_regrets(seed, crowd, episode_count):
    """Return the `Regrets` of `episode_count` episodes with the trainers of `crowd`, from `seed`."""
    agents = []
    for rationality in ("estimated", "fixed"):
        trainers = [make_trainer(rater, np.zeros((25, 4))) for rater in crowd]
        env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), oracle="exact", trainers=trainers)
        agents.append(ActionAdviceAgent(env, rationality, seed=seed).learn(episode_count))
    regrets = [np.sum(OPTIMAL_RETURN - np.array(agent.returns)) / 1000 for agent in agents]
    rates = agents[0].learner.rater_model.departures.rates
    return Regrets(*regrets, rates[[rater.departure_fraction > 0 for rater in crowd]].mean())


def measure_outcome(seed, reference, episode_count):
    """Return the `Outcome` of `episode_count` episodes with `OPPOSED_RATIONALITIES` and `reference`."""
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), OPPOSED_RATIONALITIES, oracle="exact")
    agent = ActionAdviceAgent(env, reference=reference, seed=seed).learn(episode_count)
    has_true_signs = (np.sign(agent.rationalities) == np.sign(OPPOSED_RATIONALITIES)).all()
    return Outcome(np.mean(agent.returns[-FINAL_EPISODE_COUNT:]), has_true_signs)


def run_benchmark(quick):
    """Yield the tables on departures and on the sign. With `quick`, the trials are few and short."""
    episode_count = 20 if quick else 1000
    rows = []
    for name, crowd in DEPARTING_CROWDS.items():
        regrets = run_trials(measure_regrets, 2 if quick else 20, crowd, episode_count)
        ratio, error = estimate_ratio(regrets.estimated, regrets.fixed)
        cells = [format_estimate(regrets.estimated, 0), format_estimate(regrets.fixed, 0)]
        rows.append(
            [name, *cells, f"{ratio - 1:+.0%} ± {error:.0%}", format_estimate(regrets.departure_rate, 2)]
        )
    yield Table(
        "regret", ["Trainers' β", "β estimated", "β fixed", "Change", "Estimated departure rate"], rows
    )

    rows = []
    for label, reference in {"The majority": None, "`reference=0`": 0}.items():
        outcomes = run_trials(measure_outcome, 2 if quick else 100, reference, episode_count)
        returns = outcomes.final_return
        rows.append(
            [
                label,
                np.sum(~outcomes.has_true_signs),
                np.sum(returns < MIN_FINAL_RETURN),
                f"{returns.min():.0f}",
            ]
        )
    yield Table(
        "sign",
        ["Sign from", "Trials with a wrong sign", f"Final return below {MIN_FINAL_RETURN}", "Lowest"],
        rows,
    )
