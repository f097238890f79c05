"""How often the 95% intervals of agents and reward learners contain the true β."""

from functools import cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import run_trials, stack_results
from relrat_agents import ActionAdviceAgent
from relrat_agents.experiments.summary import normalize_rationalities
from relrat_agents.rewards import LinearReward, NetworkReward, StepFeatures, ask
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.feedback.wrappers.settings import PAPER_RATIONALITIES
from tests.support.crowds import RATIONALITIES_BY_TASK

CARDS = [*range(1, 11), 10, 10, 10]
BUST = 22
MOUNTAIN_CAR_UTILITY_PER_VELOCITY = 25  # a typical state's actions then span about 1
PENDULUM_RATIONALITIES = RATIONALITIES_BY_TASK["reward_intervals"]


class AgentCase(NamedTuple):
    """An environment, its trainers' β, the agent's utility model, and a divisor of its episodes."""

    env_id: str = "PacMan5x5-v0"
    rationalities: tuple = PAPER_RATIONALITIES
    utility: str = "table"
    episode_divisor: int = 1


AGENT_CASES = {
    "Table, PacMan": AgentCase(),
    "The same, β = (0.5, 1, 2)": AgentCase(rationalities=(0.5, 1, 2)),
    "The same, β = (1, 10, 0.1, 2, −5)": AgentCase(rationalities=(1, 10, 0.1, 2, -5)),
    "Factored, PacMan": AgentCase(utility="factored"),
    "Table, Taxi": AgentCase("Taxi-v4"),
    "Table, Blackjack": AgentCase("Blackjack-v1"),
    "Neural, PacMan, a third of the episodes": AgentCase(utility="neural", episode_divisor=3),
    "Neural, MountainCar, a twentieth": AgentCase("MountainCar-v0", utility="neural", episode_divisor=20),
}


class IntervalScores(NamedTuple):
    """The percentage of intervals that contain the true β, and their mean width."""

    coverage: float
    width: float


def add_card(total, has_usable_ace, card):
    """Return the new `total` and `has_usable_ace` of a Blackjack hand after it draws `card`."""
    hard_total = total - 10 * has_usable_ace + card
    has_usable_ace = (has_usable_ace or card == 1) and hard_total + 10 <= 21
    return hard_total + 10 * has_usable_ace, has_usable_ace


@cache
def compute_dealer_distribution(total, has_usable_ace):
    """Return the probability of each final dealer total up to `BUST`, from `total` and `has_usable_ace`."""
    if total >= 17:
        return np.eye(BUST + 1)[min(total, BUST)]
    return np.mean(
        [compute_dealer_distribution(*add_card(total, has_usable_ace, card)) for card in CARDS], axis=0
    )


@cache
def compute_blackjack_q_values(observation):
    """Return the exact Q-values of sticking and of hitting at `observation`."""
    total, dealer_card, has_usable_ace = observation
    dealer_distribution = compute_dealer_distribution(*add_card(0, False, dealer_card))
    hit_values = [
        -1 if next_total > 21 else max(compute_blackjack_q_values((next_total, dealer_card, next_ace)))
        for next_total, next_ace in (add_card(total, has_usable_ace, card) for card in CARDS)
    ]
    return dealer_distribution[BUST] + dealer_distribution[:total].sum() - dealer_distribution[
        total + 1 : BUST
    ].sum(), np.mean(hit_values)


def compute_mountain_car_utilities(observation):
    """Return the utility of pushing left, coasting and pushing right: the work that each does on the car."""
    _, velocity = observation
    return MOUNTAIN_CAR_UTILITY_PER_VELOCITY * velocity * np.array([-1, 0, 1])


ORACLES = {"Blackjack-v1": compute_blackjack_q_values, "MountainCar-v0": compute_mountain_car_utilities}


def score_intervals(intervals, rationalities):
    """Return the `IntervalScores` of `intervals`, shape (n_raters, 2), against the true `rationalities`."""
    lower, upper = np.transpose(intervals)
    true_rationalities = normalize_rationalities(rationalities)
    return IntervalScores(
        100 * np.mean((lower <= true_rationalities) & (true_rationalities <= upper)), np.mean(upper - lower)
    )


def score_agent(seed, case, episode_counts):
    """Return the stacked `IntervalScores` for `case` after each of the cumulative `episode_counts`."""
    oracle = ORACLES.get(case.env_id, "exact")
    env = PreferenceOracleWrapper(gym.make(case.env_id), case.rationalities, oracle=oracle)
    agent = ActionAdviceAgent(env, utility=case.utility, seed=seed)
    increments = np.maximum(np.diff([0, *episode_counts]) // case.episode_divisor, 1)
    return stack_results(
        [
            score_intervals(agent.learn(count).rationality_intervals(), case.rationalities)
            for count in increments
        ]
    )


def score_reward_learner(seed, learner_class, comparison_counts):
    """Return the stacked `IntervalScores` of `learner_class` on Pendulum at each of `comparison_counts`."""
    env = gym.make("Pendulum-v1")
    learner = learner_class(StepFeatures(env, quadratic=learner_class is LinearReward), seed=seed)
    trainers = {
        index: TrajectoryTrainer(beta, seed=learner.rng) for index, beta in enumerate(PENDULUM_RATIONALITIES)
    }
    answers = ask(random_queries(roll_out(env, 4000, seed=seed), comparison_counts[-1], seed=seed), trainers)
    scores = []
    for count in comparison_counts:
        intervals = learner.fit(answers[:count]).rationality_intervals()
        scores.append(score_intervals(list(intervals.values()), PENDULUM_RATIONALITIES))
    return stack_results(scores)


def format_row(label, scores, width_digits):
    """Return `label`, then the coverage and median width (`width_digits` decimals) by stage of `scores`."""
    cells = [
        f"{format_estimate(coverages, 0)} ({np.median(widths):.{width_digits}f})"
        for coverages, widths in zip(scores.coverage.T, scores.width.T, strict=True)
    ]
    return [label, *cells]


def run_benchmark(quick):
    """Yield the coverage of each learner's intervals at three stages of learning."""
    episode_counts = (5, 10, 20) if quick else (100, 300, 1000)
    comparison_counts = (20, 30, 40) if quick else (250, 750, 2000)
    rows = [
        format_row(label, run_trials(score_agent, 1 if quick else 30, case, episode_counts), 2)
        for label, case in AGENT_CASES.items()
    ]
    for learner_class, seed_count in {LinearReward: 30, NetworkReward: 12}.items():
        scores = run_trials(
            score_reward_learner, 1 if quick else seed_count, learner_class, comparison_counts
        )
        rows.append(format_row(f"`{learner_class.__name__}`, Pendulum", scores, 1))
    headings = [
        f"{episodes:,} episodes, or {comparisons:,} comparisons"
        for episodes, comparisons in zip(episode_counts, comparison_counts, strict=True)
    ]
    yield Table("coverage", ["Learner and task", *headings], rows)
