"""The quality of the greedy policy after a fixed log of advice, which both arms share."""

import gymnasium as gym
import numpy as np

from benchmarks.tables import Table, format_estimate
from benchmarks.trials import run_trials
from relrat_agents import ActionAdviceAgent
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.envs.model import value_iteration
from relrat_gym.feedback.oracles.tabular import DEFAULT_ORACLE_DISCOUNT
from tests.support.conformance import make_trainer
from tests.support.crowds import OFFLINE_CROWDS

UTILITY_SCALE = 0.01  # the oracle's default on PacMan
EXPLORATION_RATE = 0.3  # of the otherwise optimal policy that generates the log
ARMS = ("estimated", "fixed")


def compute_policy_loss(agent, observations, true_utilities):
    """Return the mean utility, in thousandths, that the greedy policy of `agent` loses at `observations`.

    `true_utilities` has shape (n_observations, n_actions). Tied actions are equally likely.
    """
    utilities = agent.utilities(observations)
    is_greedy = np.isclose(utilities, utilities.max(axis=1, keepdims=True))
    greedy_utilities = (is_greedy * true_utilities).sum(axis=1) / is_greedy.sum(axis=1)
    return 1000 * np.mean(true_utilities.max(axis=1) - greedy_utilities)


def measure_losses(seed, crowd, step_counts):
    """Return the loss of each of `ARMS` after each of `step_counts`, shape (n_step_counts, n_arms).

    It is averaged over the steps so far on which some trainer of `crowd` gave advice.
    """
    trainers = [make_trainer(rater, np.zeros((25, 4))) for rater in crowd]
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), oracle="exact", trainers=trainers)
    model = env.unwrapped.model
    true_utilities = UTILITY_SCALE * value_iteration(model, DEFAULT_ORACLE_DISCOUNT)
    state_indices = {tuple(observation): index for index, observation in enumerate(model.observations)}
    agents = [ActionAdviceAgent(env, arm, seed=seed) for arm in ARMS]
    rng = np.random.default_rng([seed, 1])
    observation, _ = env.reset(seed=seed)
    advised_states = []
    losses = []
    for step in range(1, max(step_counts) + 1):
        state = state_indices[tuple(observation)]
        action = rng.integers(4) if rng.random() < EXPLORATION_RATE else true_utilities[state].argmax()
        observation, _, terminated, truncated, info = env.step(int(action))
        if (info["advice"] >= 0).any():
            advised_states.append(state)
        for agent in agents:
            agent.observe(info)
        if terminated or truncated:
            observation, _ = env.reset()
        if step in step_counts:
            for agent in agents:
                agent.refit()
            states = (model.observations[advised_states], true_utilities[advised_states])
            losses.append([compute_policy_loss(agent, *states) for agent in agents])
    return losses


def run_benchmark(quick):
    """Yield the losses with β estimated and fixed. With `quick`, the logs are few and short."""
    step_counts = (100, 200) if quick else (3000, 12_000)
    rows = []
    for name, crowd in OFFLINE_CROWDS.items():
        losses = run_trials(measure_losses, 2 if quick else 12, crowd, step_counts)
        rows.append([name, *(format_estimate(column, 0) for column in losses.reshape(len(losses), -1).T)])
    headings = [f"{count:,} steps: β {arm}" for count in step_counts for arm in ARMS]
    yield Table("losses", ["Trainers' β", *headings], rows)
