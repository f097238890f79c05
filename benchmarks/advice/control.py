"""Tasks with images, physics and continuous actions, learned from an expert's advice alone."""

from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch

from benchmarks import experts
from benchmarks.tables import Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents import ActionAdviceAgent
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.feedback.oracles.expert import Expert
from relrat_gym.feedback.wrappers.settings import PAPER_RATIONALITIES
from relrat_gym.reports.style import GREY, create_plot


class Task(NamedTuple):
    """An environment, the name of its expert, and the number of answers to learn from."""

    env_id: str
    expert: str
    answer_count: int
    return_digits: int = 0


class RunSize(NamedTuple):
    """The size of a full or a quick run."""

    seed_count: int
    fraction: float  # of the answers, and of the expert's training steps
    evaluation_count: int  # the number of answers doubles from one evaluation to the next
    test_episode_count: int

    def get_answer_counts(self, task):
        """Return the numbers of answers after which the agent is evaluated on `task`."""
        return self.fraction * task.answer_count * 2.0 ** np.arange(1 - self.evaluation_count, 1)


TASKS = {
    "DoorKey": Task(experts.DOOR_KEY, "PPO", 4000, return_digits=2),
    "LunarLander": Task(experts.LUNAR_LANDER, "Gymnasium's controller", 32_000),
    "Pendulum": Task(experts.PENDULUM, "SAC", 4000),
    "InvertedPendulum": Task(experts.INVERTED_PENDULUM, "PPO", 4000),
}
ARMS = {"Estimated β": "estimated", "Fixed β": "fixed", "Known β": PAPER_RATIONALITIES}
TARGET_PERCENT = 90


def make_advised_env(env_id, fraction):
    """Return `env_id` with trainers whose oracle is its expert, trained for `fraction` of the full steps."""
    if env_id == experts.LUNAR_LANDER:
        return PreferenceOracleWrapper(gym.make(env_id), oracle=experts.compute_lander_utilities)
    path = experts.train_expert(env_id, fraction)
    if env_id == experts.DOOR_KEY:  # the agent gets the whole Dict, and the expert only its image
        expert = Expert(path)
        return PreferenceOracleWrapper(
            gym.make(env_id), oracle=lambda observation: expert(observation["image"])[0]
        )
    # SAC's file does not record that its observations were not normalized.
    return PreferenceOracleWrapper(
        gym.make(env_id), oracle=(path, False) if env_id == experts.PENDULUM else path
    )


def evaluate_policy(env_id, policy, episode_count):
    """Return the mean return of `policy` over `episode_count` episodes of `env_id` with fixed seeds."""
    env = gym.make(env_id)
    total_reward = 0.0
    for episode in range(episode_count):
        observation, _ = env.reset(seed=10**6 + episode)
        done = False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total_reward += reward
            done = terminated or truncated
    return total_reward / episode_count


def evaluate_baselines(env_id, size):
    """Return the mean returns on `env_id` of a random policy and the expert, for the `RunSize` `size`."""
    env = make_advised_env(env_id, size.fraction)
    env.action_space.seed(0)
    select_action = np.argmax if env.action_space.shape == () else np.asarray
    policies = [
        lambda _: env.action_space.sample(),
        lambda observation: select_action(env.oracle(observation)),
    ]
    return [evaluate_policy(env_id, policy, size.test_episode_count) for policy in policies]


def measure_learning_curve(seed, task, rationality, size):
    """Return the mean return of an agent with `rationality` after each of `size.get_answer_counts(task)`."""
    torch.set_num_threads(1)
    env = make_advised_env(task.env_id, size.fraction)
    agent = ActionAdviceAgent(env, rationality, seed=seed)
    observation, _ = env.reset(seed=seed)
    returns = []
    for answer_count in size.get_answer_counts(task):
        while agent.n_answers < answer_count:
            observation, _, terminated, truncated, info = env.step(agent.act(observation))
            agent.observe(info)
            if terminated or truncated:
                observation, _ = env.reset()
        returns.append(evaluate_policy(task.env_id, agent.act, size.test_episode_count))
    return returns


def run_benchmark(quick):
    """Yield the final normalized returns, and the answers needed to reach `TARGET_PERCENT`."""
    size = RunSize(1, 0.01, 2, 1) if quick else RunSize(4, 1.0, 6, 20)
    return_rows = []
    answers_to_target = {arm: [] for arm in ARMS}
    with create_plot(RESULTS_DIRECTORY / "control.png", 2, 2, (9, 6.5), sharey=True) as panels:
        for axes, (name, task) in zip(panels.flat, TASKS.items(), strict=True):
            random_return, expert_return = evaluate_baselines(task.env_id, size)
            answer_counts = size.get_answer_counts(task)
            baseline_cell = ", ".join(
                f"{value:.{task.return_digits}f}" for value in (random_return, expert_return)
            )
            row = [name, task.expert, baseline_cell, f"{answer_counts[-1]:,.0f}"]
            for arm, rationality in ARMS.items():
                returns = run_trials(measure_learning_curve, size.seed_count, task, rationality, size)
                percentages = 100 * (returns - random_return) / (expert_return - random_return + 1e-9)
                means = percentages.mean(axis=0)
                axes.errorbar(
                    answer_counts,
                    means,
                    list(map(compute_standard_error, percentages.T)),
                    label=arm,
                    capsize=3,
                )
                row.append(format_estimate(percentages[:, -1], 0, "%"))
                sufficient_counts = answer_counts[means >= TARGET_PERCENT]
                answers_to_target[arm].append(
                    f"{sufficient_counts.min():,.0f}" if len(sufficient_counts) else "Never"
                )
            return_rows.append(row)
            axes.axhline(TARGET_PERCENT, color=GREY, linestyle="--", linewidth=1)
            axes.set(title=name, xscale="log", xlabel="Answers", ylabel="From random to the expert, %")
        axes.figure.legend(
            *axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, title="Mean ± s.e."
        )
    yield Table("returns", ["Task", "Expert", "Random, expert", "Answers", *ARMS], return_rows)
    yield Table(
        "answers_to_target", ["", *TASKS], [[arm, *counts] for arm, counts in answers_to_target.items()]
    )
