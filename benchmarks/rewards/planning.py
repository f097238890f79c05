"""Planning through learned models: versions 0.5 and 1.5, and the advice agent that plans."""

import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_agents.planning import ModelBasedAgent, PlanningAdviceAgent
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.envs.model import exact_model, expected_return
from relrat_gym.feedback.wrappers.settings import PAPER_RATIONALITIES
from relrat_gym.reports.style import create_plot

VERSIONS = {
    "0.5": {"version": 0.5},
    "0.5, planning at every step": {"version": 0.5, "replan": True},
    "1.5": {"version": 1.5},
}


class ControlTask(NamedTuple):
    """An environment for `ModelBasedAgent`, and the size of its experiment."""

    env_id: str
    versions: list[str]
    episode_counts: list[int]  # cumulative training episodes at each evaluation
    test_episode_count: int
    seed_count: int
    digits: int


class AdviceCase(NamedTuple):
    """An oracle, and the settings of `PlanningAdviceAgent` with their description."""

    oracle: str
    settings: dict
    description: str = ""
    seed_count: int = 10


PENDULUM = ControlTask("Pendulum-v1", list(VERSIONS), [2, 5, 30], 10, 5, digits=0)
FROZEN_LAKE = ControlTask("FrozenLake-v1", ["0.5", "1.5"], [30, 100, 300], 100, 10, digits=2)
ADVICE_CASES = [
    AdviceCase("exact", {}, seed_count=30),
    AdviceCase("dqn", {}),
    AdviceCase("exact", {"discount": 0.97}, "γ = 0.97, where the trainers have 0.9"),
    AdviceCase("exact", {"rationality": "fixed"}, "β fixed at 1"),
    AdviceCase("exact", {"dynamics": "learned"}),
    AdviceCase("dqn", {"dynamics": "learned"}),
]


def run_test_episode(agent, env, seed):
    """Return the return of `agent` in one episode of `env` that is reset with `seed`, without learning."""
    observation, _ = env.reset(seed=seed)
    total_reward = 0.0
    is_first_step = True
    done = False
    while not done:
        action, _ = agent.predict(observation, None, is_first_step)
        observation, reward, terminated, truncated, _ = env.step(action)
        total_reward += reward
        is_first_step = False
        done = terminated or truncated
    return total_reward


def measure_learning_curve(seed, task, version):
    """Return the mean test return of the agent `version`, after each of `task.episode_counts`."""
    agent = ModelBasedAgent(gym.make(task.env_id), seed=seed, **VERSIONS[version])
    test_env = gym.make(task.env_id)
    test_seeds = range(1000 * seed, 1000 * seed + task.test_episode_count)
    mean_returns = []
    for episode_count in np.diff([0, *task.episode_counts]):
        agent.learn(episode_count)
        mean_returns.append(
            np.mean([run_test_episode(agent, test_env, test_seed) for test_seed in test_seeds])
        )
    return mean_returns


def compare_versions(task, axes):
    """Draw each version's learning curve for `task` on `axes`, and return its table's headings and rows."""
    rows = []
    for version in task.versions:
        returns = run_trials(measure_learning_curve, task.seed_count, task, version).T
        rows.append([version, *(format_estimate(values, task.digits) for values in returns)])
        errors = [compute_standard_error(values) for values in returns]
        colour = f"C{list(VERSIONS).index(version)}"
        axes.errorbar(
            task.episode_counts, returns.mean(axis=1), errors, marker="o", label=version, color=colour
        )
    axes.set(title=task.env_id, xlabel="Episodes of data", ylabel="Test return (± s.e.)")
    axes.legend()
    return ["Version", *(f"{count} episodes" for count in task.episode_counts)], rows


def measure_advice_returns(seed, case, episode_count):
    """Return the `episode_count` returns of a `PlanningAdviceAgent` on PacMan, configured by `case`."""
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), PAPER_RATIONALITIES, 0.2, case.oracle)
    return PlanningAdviceAgent(env, seed=seed, **case.settings).learn(episode_count).returns


def build_advice_table(episode_count, max_seed_count, axes):
    """Return the regret in each of `ADVICE_CASES`, over runs of `episode_count` episodes.

    A case has at most `max_seed_count` runs.
    The cases with the exact oracle and the default β and γ are drawn on `axes`.
    """
    optimal_return = expected_return(exact_model(gym.make("PacMan5x5-v0")), 500)
    episodes = 1 + np.arange(episode_count)
    rows = []
    for case in ADVICE_CASES:
        seed_count = min(case.seed_count, max_seed_count)
        returns = run_trials(measure_advice_returns, seed_count, case, episode_count)
        regrets = (optimal_return - returns).cumsum(axis=1) / 1000
        totals = regrets[:, -1]
        dynamics = case.settings.get("dynamics", "given")
        oracle = "Exact" if case.oracle == "exact" else "DQN"
        rows.append(
            [
                dynamics.capitalize(),
                oracle,
                case.description,
                format_estimate(totals),
                f"{totals.max():.1f} of {seed_count}",
            ]
        )
        if case.oracle == "exact" and not case.description:
            means = regrets.mean(axis=0)
            errors = np.array([compute_standard_error(values) for values in regrets.T])
            axes.plot(episodes, means, label=f"dynamics {dynamics}")
            axes.fill_between(episodes, means - errors, means + errors, alpha=0.2)
    axes.set(title="PacMan from advice", xlabel="Episode", xscale="log", ylabel="Regret, thousands (± s.e.)")
    axes.legend()
    return Table("advice", ["Dynamics", "Oracle", "Agent", "Regret", "Worst seed"], rows)


def run_benchmark(quick):
    """Yield the tables on planning."""
    sizes = {"episode_counts": [1], "test_episode_count": 1, "seed_count": 1} if quick else {}
    with create_plot(RESULTS_DIRECTORY / "model_based.png", 1, 3, (13, 3.8)) as (
        pendulum_axes,
        frozen_lake_axes,
        advice_axes,
    ):
        yield Table("pendulum", *compare_versions(PENDULUM._replace(**sizes), pendulum_axes))
        yield Table("frozen_lake", *compare_versions(FROZEN_LAKE._replace(**sizes), frozen_lake_axes))
        yield build_advice_table(3 if quick else 1000, 1 if quick else math.inf, advice_axes)
