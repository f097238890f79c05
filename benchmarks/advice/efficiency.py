"""How much agents learn from the same advice: shared utilities, active queries and other environments."""

from dataclasses import replace
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from scipy import ndimage
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.experts import train_cartpole_dqn
from benchmarks.tables import Table, format_estimate, format_regret
from benchmarks.trials import RESULTS_DIRECTORY, estimate_ratio
from relrat_agents import Experiment, compare
from relrat_agents.experiments.summary import ARM_LABELS
from relrat_agents.sb3 import AdviceReward
from relrat_gym.envs.model import compute_greedy_policy, exact_model, expected_return, value_iteration
from relrat_gym.feedback.oracles.expert import Expert
from relrat_gym.reports.curves import draw_returns
from relrat_gym.reports.style import create_plot

PACMAN = Experiment(oracle="exact")
# Each environment's Q-values are scaled so that the median state's actions span as much utility as in
# PacMan. That makes β mean the same everywhere.
MEDIAN_UTILITY_RANGE = 0.5
DISCOUNT = 0.99


class Task(NamedTuple):
    """An experiment, with the expected returns of a random policy and of the oracle."""

    experiment: Experiment
    random_return: float
    oracle_return: float


def format_final_return(arm, episode_count):
    """Return the mean return of `arm` over its last `episode_count` episodes, ± its standard error."""
    return format_estimate(arm.returns[:, -episode_count:].mean(axis=1))


def build_agents_table(experiment, trial_count, axes):
    """Return each agent's regret over `trial_count` trials of `experiment`, and plot returns on `axes`."""
    comparison = compare(experiment, ["factored", "estimated", "paper", "vote", "shaping"], trial_count)
    arms = comparison.arms
    draw_returns(
        axes, {ARM_LABELS[name]: arm.returns for name, arm in arms.items()}, comparison.optimal_return
    )
    axes.set_title("The same advice")
    labels = {
        "factored": '`utility="factored"`',
        "shaping": "Policy shaping, best of seven settings",
        "vote": "Majority vote",
    }
    rows = [
        [label, format_regret(arms[name]), format_final_return(arms[name], 100)]
        for name, label in labels.items()
    ]
    return Table("agents", ["Agent", "Regret", "Return, last 100 episodes"], rows)


def build_active_query_table(experiment, trial_count, axes):
    """Return the results of a passive agent and of an active one with a quarter as many answers.

    Each runs `trial_count` trials of `experiment`. Their learning curves are drawn on `axes`.
    """
    passive_arm = compare(experiment, ["estimated"], trial_count).arms["estimated"]
    active_comparison = compare(
        replace(experiment, budget=int(passive_arm.answers.mean() / 4)), ["asking"], trial_count
    )
    likelihood = experiment.feedback_likelihood[0] / 4
    sparse_comparison = compare(
        replace(experiment, feedback_likelihood=likelihood), ["estimated"], trial_count
    )
    arms = {
        "Passive": passive_arm,
        "Asking": active_comparison.arms["asking"],
        f"Passive, L = {likelihood}": sparse_comparison.arms["estimated"],
    }
    curves = {f"{name}: {arm.answers.mean():,.0f} answers": arm.returns for name, arm in arms.items()}
    draw_returns(axes, curves, active_comparison.optimal_return)
    axes.set_title("A quarter of the advice")
    axes.legend(loc="center right", bbox_to_anchor=(1, 0.64), fontsize="small")
    rows = [
        [name, f"{arm.answers.mean():,.0f}", format_final_return(arm, 50), format_regret(arm)]
        for name, arm in arms.items()
    ]
    return Table("asking", ["Agent", "Answers", "Return, last 50 episodes", "Regret"], rows)


def sample_layout(seed, height=6, width=7, wall_count=12, pellet_count=3):
    """Return a connected `height` × `width` layout with `wall_count` walls and `pellet_count` pellets."""
    rng = np.random.default_rng(seed)
    cells = list(("PG" + "o" * pellet_count + "#" * wall_count).ljust(height * width, "."))
    while True:
        grid = rng.permutation(cells).reshape(height, width)
        _, component_count = ndimage.label(grid != "#")
        if component_count == 1:
            return "\n".join(map("".join, grid))


def build_layouts_table(experiment, maze_count, trial_count):
    """Return the regret of tabular and factored utilities, on 9x6 and on `maze_count` random layouts.

    Each layout gets `trial_count` trials of `experiment`.
    """
    layouts = {"9x6": "9x6"} | {f"Random {seed}": sample_layout(seed) for seed in range(maze_count)}
    rows = []
    for name, layout in layouts.items():
        arms = compare(replace(experiment, layout=layout), ["estimated", "factored"], trial_count).arms
        ratio, error = estimate_ratio(arms["factored"].regrets, arms["estimated"].regrets)
        rows.append([name, *map(format_regret, arms.values()), f"{ratio:.2f} ± {error:.2f}"])
    return Table("layouts", ["Layout", "Table", "Factored", "Ratio"], rows)


def compute_utility_scale(q_values):
    """Return the factor that gives the median state in `q_values` a range of `MEDIAN_UTILITY_RANGE`."""
    ranges = np.ptp(q_values, axis=1)
    return MEDIAN_UTILITY_RANGE / np.median(ranges[ranges > 0])


def make_tabular_task(env_id, episode_count):
    """Return a `Task` of `episode_count` episodes of `env_id`, which must have an exact model."""
    env = Experiment(env_id).make_base_env()
    model = exact_model(env)
    horizon = env.get_wrapper_attr("_max_episode_steps")
    q_values = value_iteration(model, DISCOUNT)
    scale = compute_utility_scale(q_values)
    return Task(
        Experiment(env_id, oracle="exact", discount=DISCOUNT, utility_scale=scale, episodes=episode_count),
        random_return=expected_return(model, horizon, compute_greedy_policy(np.zeros_like(q_values))),
        oracle_return=expected_return(model, horizon, compute_greedy_policy(q_values)),
    )


def make_cartpole_task(training_steps, episode_count):
    """Return a `Task` of `episode_count` CartPole episodes, with a DQN oracle trained `training_steps`."""
    dqn = train_cartpole_dqn(training_steps)
    expert = Expert(dqn, vec_normalize=False)
    env = gym.make("CartPole-v1")
    rng = np.random.default_rng(0)

    def run_episode(epsilon, seed):
        """Return the observations of an `epsilon`-greedy episode. Its return is their count."""
        observation, _ = env.reset(seed=seed)
        observations = []
        done = False
        while not done:
            observations.append(observation)
            action = rng.integers(2) if rng.random() < epsilon else expert(observation).argmax()
            observation, _, terminated, truncated, _ = env.step(int(action))
            done = terminated or truncated
        return observations

    random_return = np.mean([len(run_episode(1, seed)) for seed in range(20)])
    oracle_return = np.mean([len(run_episode(0, seed)) for seed in range(20)])
    scale = compute_utility_scale(expert(np.concatenate([run_episode(0.5, seed) for seed in range(10)])))
    experiment = Experiment(
        "CartPole-v1", oracle=(dqn, False), utility="neural", utility_scale=scale, episodes=episode_count
    )
    return Task(experiment, random_return, oracle_return)


def format_task_row(task, trial_count):
    """Return the normalized returns on `task` in its last fifth of episodes, with β estimated and fixed.

    Each is a mean over `trial_count` trials.
    """
    experiment = task.experiment
    estimated, fixed = (
        100 * (arm.returns - task.random_return) / (task.oracle_return - task.random_return)
        for arm in compare(experiment, ["estimated", "fixed"], trial_count).arms.values()
    )
    differences = (estimated - fixed).mean(axis=1)
    return [
        experiment.env,
        f"{trial_count} × {experiment.episodes:,}",
        f"{task.random_return:,.4g}",
        f"{task.oracle_return:,.4g}",
        *(
            format_estimate(scores[:, -experiment.episodes // 5 :].mean(axis=1))
            for scores in (estimated, fixed)
        ),
        format_estimate(differences, 2 if abs(differences.mean()) >= 0.1 else 4),
    ]


def build_environments_table(quick):
    """Return the results on four Gymnasium environments."""
    rows = [
        format_task_row(make_tabular_task(env_id, 10 if quick else 1000), 2 if quick else 30)
        for env_id in ("FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1")
    ]
    cartpole = make_cartpole_task(1100, 5) if quick else make_cartpole_task(50_000, 50)
    rows.append(format_task_row(cartpole, 2 if quick else 12))
    headings = ["Environment", "Trials × episodes", "Random", "Oracle", "β estimated", "β fixed", "Lead"]
    return Table("environments", headings, rows)


def build_sb3_table(step_count, trial_count, test_episode_count):
    """Return the true return of DQN and PPO after `step_count` steps on the reward of `AdviceReward`.

    Each of `trial_count` models is evaluated on `test_episode_count` episodes.
    """
    algorithms = {
        DQN: {"gamma": 0.5, "buffer_size": 20_000},
        PPO: {"gamma": 0, "ent_coef": 0.1, "n_steps": 128, "batch_size": 256},
    }
    rows = []
    for algorithm, settings in algorithms.items():
        returns = []
        for seed in range(trial_count):
            envs = AdviceReward(make_vec_env(PACMAN.make_env, 8, seed=seed), utility="factored", seed=seed)
            model = algorithm("MlpPolicy", envs, 2e-3, seed=seed, device="cpu", **settings).learn(step_count)
            mean_return, _ = evaluate_policy(
                model, make_vec_env(PACMAN.make_base_env, 8, seed=seed), test_episode_count
            )
            returns.append(mean_return)
        rows.append([algorithm.__name__, format_estimate(returns, 0)])
    return Table("sb3", ["Algorithm", "Return"], rows)


def run_benchmark(quick):
    """Yield the tables on the efficiency of learning from advice."""
    experiment = replace(PACMAN, episodes=50 if quick else 1000)
    with create_plot(RESULTS_DIRECTORY / "advice_efficiency.png", 1, 2, (11, 4.2)) as (
        agents_axes,
        active_query_axes,
    ):
        yield build_agents_table(experiment, 2 if quick else 100, agents_axes)
        yield build_active_query_table(
            replace(PACMAN, episodes=50 if quick else 400), 2 if quick else 300, active_query_axes
        )
    yield build_layouts_table(experiment, 1 if quick else 6, 2 if quick else 20)
    yield build_environments_table(quick)
    yield build_sb3_table(1000, 1, 8) if quick else build_sb3_table(100_000, 3, 200)
