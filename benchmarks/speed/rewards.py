"""Reward learning, planning, biases and winners.

Each `prepare_` function takes a size, and returns two functions to time: ours and the baseline.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import nashpy
import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from stable_baselines3 import SAC
from torch.nn.functional import softplus

from benchmarks.tables import Table, format_significant
from benchmarks.timing import time_function
from relrat_agents import ActionAdviceAgent
from relrat_agents.biases import demonstrate, infer_rewards, learn_bias, train_planner
from relrat_agents.planning import ModelBasedAgent, PlanningAdviceAgent
from relrat_agents.rewards import LinearReward, NetworkReward, RaterLoss, StepFeatures, ask
from relrat_agents.rewards.learners.network import BATCH_SIZE, build_default_network
from relrat_gym import LearnedRewardWrapper, PreferenceOracleWrapper, find_winner
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences import von_neumann_winner
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.reports.terminal import print_table

PENDULUM = gym.make("Pendulum-v1")
FEATURES = StepFeatures(PENDULUM, quadratic=True)
TRAINERS = {beta: TrajectoryTrainer(beta, seed=0) for beta in (0.1, 0.05, 0)}


class Job(NamedTuple):
    """A job that is timed at its default `size`, counted in `unit`, and at ten times that."""

    prepare: Callable
    size: int
    unit: str
    baseline: str
    tenfold_repeats: int = 2


def collect_comparisons(count):
    """Return `count` answered comparisons of random Pendulum segments."""
    return ask(random_queries(roll_out(PENDULUM, 5000, seed=0), count, seed=0), TRAINERS)


def stack_features(comparisons):
    """Return the features of `comparisons`, shape (comparison, segment, step, feature), chosen first."""
    pairs = (comparison.segments[:: 1 if comparison.answer == "a" else -1] for comparison in comparisons)
    return np.array([[FEATURES(*segment.reward_inputs) for segment in pair] for pair in pairs])


def prepare_linear_reward(comparison_count):
    """Return jobs on `comparison_count` comparisons: `LinearReward.fit`, and ridge logistic regression."""
    comparisons = collect_comparisons(comparison_count)

    def fit_baseline():
        differences = np.subtract(*stack_features(comparisons).sum(axis=2).swapaxes(0, 1))

        def compute_loss_and_gradient(weights):
            loss = weights @ weights / 2 - log_expit(differences @ weights).sum()
            return loss, weights - expit(-differences @ weights) @ differences

        minimize(compute_loss_and_gradient, np.zeros(differences.shape[1]), jac=True, method="L-BFGS-B")

    return lambda: LinearReward(FEATURES).fit(comparisons), fit_baseline


def prepare_network_reward(comparison_count):
    """Return jobs on `comparison_count` comparisons: `NetworkReward.fit`, and a logistic-loss ensemble."""
    comparisons = collect_comparisons(comparison_count)

    def fit_baseline():
        features = torch.tensor(stack_features(comparisons)).float()
        for _ in range(3):
            network = build_default_network(features.shape[-1])
            optimizer = torch.optim.AdamW(network.parameters())
            for batch in torch.randint(comparison_count, (150, BATCH_SIZE)):
                chosen, rejected = network(features[batch]).sum(dim=(2, 3)).T
                optimizer.zero_grad()
                softplus(rejected - chosen).mean().backward()
                optimizer.step()

    return lambda: NetworkReward(FEATURES).fit(comparisons), fit_baseline


def prepare_query_selection(candidate_count):
    """Return jobs on `candidate_count` queries: selecting a tenth of them, and only sampling them."""
    learner = LinearReward(FEATURES).fit(collect_comparisons(100))
    sample_candidates = partial(random_queries, roll_out(PENDULUM, 5000, seed=1), candidate_count)
    return lambda: learner.choose(sample_candidates(), TRAINERS, candidate_count // 10), sample_candidates


def prepare_reward_wrapper(step_count):
    """Return jobs that take `step_count` steps: with `LearnedRewardWrapper`, and without it."""
    wrapped_env = LearnedRewardWrapper(
        gym.make("Pendulum-v1"), LinearReward(FEATURES).fit(collect_comparisons(100))
    )

    def run_steps(env):
        env.reset(seed=0)
        return [env.step(action) for action in np.zeros((step_count, 1), np.float32)]

    return partial(run_steps, wrapped_env), partial(run_steps, PENDULUM)


def prepare_rater_loss(pair_count):
    """Return jobs that train an epoch on `pair_count` pairs: with `RaterLoss`, and with the logistic loss."""
    embeddings = torch.randn(2, pair_count, 384)
    raters = torch.randint(10, (pair_count,))
    network = build_default_network(384)

    def train_epoch(loss):
        optimizer = torch.optim.AdamW(network.parameters())
        for batch in torch.arange(pair_count).split(64):
            optimizer.zero_grad()
            loss(*network(embeddings[:, batch]), raters[batch]).backward()
            optimizer.step()

    def compute_logistic_loss(chosen, rejected, _):
        return softplus(rejected - chosen).mean()

    return lambda: train_epoch(RaterLoss(raters)), partial(train_epoch, compute_logistic_loss)


def prepare_planning_agent(episode_count):
    """Return jobs that train for `episode_count` PacMan episodes: the planning and the tabular agent."""
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"))
    return (
        lambda: PlanningAdviceAgent(env, seed=0).learn(episode_count),
        lambda: ActionAdviceAgent(env, seed=0).learn(episode_count),
    )


def prepare_model_based_agent(episode_count):
    """Return jobs that train for `episode_count` Pendulum episodes: `ModelBasedAgent`, and SAC."""
    return (
        lambda: ModelBasedAgent(PENDULUM, seed=0).learn(episode_count),
        lambda: SAC("MlpPolicy", PENDULUM, learning_starts=200, seed=0).learn(200 * episode_count),
    )


def prepare_bias_learning(grid_count):
    """Return jobs on `grid_count` grids: `learn_bias`, and inference with a value iteration network."""
    demonstrations = demonstrate(
        [random_grid(seed) for seed in range(grid_count)], Bias(horizon=6, rationality=2)
    )
    return partial(learn_bias, demonstrations), lambda: infer_rewards(
        train_planner(demonstrations), demonstrations
    )


def sample_preference_matrix(option_count):
    """Return a random matrix of win probabilities, shape (`option_count`, `option_count`)."""
    normal_samples = np.random.default_rng(0).normal(size=(option_count, option_count))
    return expit(normal_samples - normal_samples.T)


def prepare_von_neumann_winner(option_count):
    """Return jobs on `option_count` options: `von_neumann_winner`, and nashpy's linear program."""
    game = sample_preference_matrix(option_count)
    return partial(von_neumann_winner, game), nashpy.Game(game - 0.5).linear_program


def prepare_contest(row_count):
    """Return jobs: `find_winner` with 200 resamples of `row_count` rows, and 200 nashpy linear programs."""
    votes = simulated_crowd(row_count, 30).votes
    game = nashpy.Game(sample_preference_matrix(30) - 0.5)
    return partial(find_winner, votes), lambda: [game.linear_program() for _ in range(200)]


DOCUMENTED_JOBS = {
    "`LinearReward.fit`": Job(prepare_linear_reward, 500, "comparisons", "Equal β, by scipy's L-BFGS"),
    "`NetworkReward.fit`": Job(
        prepare_network_reward, 500, "comparisons", "Equal β, by a torch loop of as many updates"
    ),
    "`choose`": Job(prepare_query_selection, 300, "candidates", "Only drawing the candidates"),
    "`LearnedRewardWrapper`": Job(prepare_reward_wrapper, 2000, "steps", "The bare Pendulum"),
    "`PlanningAdviceAgent`": Job(prepare_planning_agent, 100, "episodes", "Our table agent"),
    "`ModelBasedAgent`": Job(prepare_model_based_agent, 2, "episodes", "SB3's SAC, for as many steps", 1),
    "`learn_bias`": Job(
        prepare_bias_learning, 10, "grids", "A value iteration network, trained on as few", 1
    ),
    "`von_neumann_winner`": Job(prepare_von_neumann_winner, 20, "options", "nashpy"),
}
OTHER_JOBS = {
    "RaterLoss, first epoch": Job(prepare_rater_loss, 10_000, "pairs", "The plain loss"),
    "find_winner with intervals": Job(prepare_contest, 10_000, "rows", "nashpy, once for each resample"),
}


def time_job(name, job, quick):
    """Return the table row `name` for `job`. With `quick`, a tenth of `job.size` is timed once."""
    repeats_by_size = (
        {max(1, job.size // 10): 1} if quick else {job.size: 2, 10 * job.size: job.tenfold_repeats}
    )
    durations = []
    speedups = []
    for size, repeats in repeats_by_size.items():
        seconds, baseline_seconds = (time_function(function, repeats) for function in job.prepare(size))
        durations.append(format_significant(seconds))
        speedups.append(format_significant(baseline_seconds / seconds))
    return [
        name,
        f"{min(repeats_by_size):,} {job.unit}",
        ", ".join(durations),
        job.baseline,
        ", ".join(speedups),
    ]


def run_benchmark(quick):
    """Yield the timings of `DOCUMENTED_JOBS`, and print those of `OTHER_JOBS`."""
    headings = ["Job", "Usual size", "Seconds: usual, tenfold", "Beside", "Times as fast"]
    yield Table("jobs", headings, [time_job(name, job, quick) for name, job in DOCUMENTED_JOBS.items()])
    print_table("Other jobs", headings, [time_job(name, job, quick) for name, job in OTHER_JOBS.items()])
