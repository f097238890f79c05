"""PPO and SAC trained on rewards that are learned from simulated raters."""

import math
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from scipy.special import expit
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.experts import PENDULUM, SAC_SETTINGS
from benchmarks.tables import Table, format_estimate
from benchmarks.trials import RESULTS_DIRECTORY, run_trials
from relrat_agents.experiments.comparison import compute_standard_error
from relrat_agents.rewards import LinearReward, NetworkReward, StepFeatures, learn_from_feedback
from relrat_agents.rewards.learners.network import TRAINING_STAGE_COUNT
from relrat_gym import LearnedRewardWrapper
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.reports.style import create_plot
from tests.support.crowds import RATIONALITIES_BY_TASK

RANDOM_POLICY = "A random policy"
TRUE_REWARD = "The true reward"


class TrainedRationalityReward(NetworkReward):
    """β as a parameter that is trained with the network on the same answers, after TriTrust-PBRL.

    As there, it passes through tanh, is scaled to a largest magnitude of 1, and weights its rater's loss.
    """

    raw_rationalities = None
    pending_step_count = 0

    def normalize_rationalities(self):
        """Return tanh(`raw_rationalities`), scaled to a largest magnitude of 1."""
        bounded_rationalities = np.tanh(self.raw_rationalities)
        return bounded_rationalities / np.abs(bounded_rationalities).max()

    def _train_member(self, *arguments):
        """Train one member with `arguments`, and schedule the same number of gradient steps on β."""
        super()._train_member(*arguments)
        self.pending_step_count = self.updates // TRAINING_STAGE_COUNT

    def _estimate_rationalities(self, answers, folds, initial_estimates, reference_index):
        """Take the pending sign-gradient steps on `answers`. Return `initial_estimates` with the new β."""
        if self.raw_rationalities is None or len(self.raw_rationalities) != len(
            initial_estimates.sample_weights
        ):
            self.raw_rationalities = np.full(len(initial_estimates.sample_weights), 0.1)
        raters = np.array([answer.source_index for answer in answers])
        differences = np.array(
            [
                -np.diff(query.compute_utilities(self._predict_rewards(features))[:, 0])[0]
                for query, features, _ in answers
            ]
        )
        outcomes = np.array([answer.query.targets[0, 0] for answer in answers])
        for _ in range(self.pending_step_count):
            gradients = differences * (outcomes - expit(self.normalize_rationalities()[raters] * differences))
            self.raw_rationalities += self._learning_rate * np.sign(np.bincount(raters, gradients))
        self.pending_step_count = 0
        rationalities = self.normalize_rationalities()
        weights = np.abs(rationalities) / np.abs(rationalities).mean()
        return initial_estimates._replace(
            rationalities=rationalities,
            parameters=RaterParameters.from_fixed(rationalities),
            sample_weights=weights,
        )


class Arm(NamedTuple):
    """A reward learner and its number of labels. With no labels the learner is not used."""

    learner_class: type = LinearReward
    rationality: str = "fixed"
    label_count: int = 0


class Task(NamedTuple):
    """The agent's training steps, the raters' β per unit of a segment's return, and the arms by name."""

    step_count: int
    rationalities: tuple
    arms: dict[str, Arm]


EPISODIC_ARMS = {
    RANDOM_POLICY: Arm(),
    "`LinearReward`": Arm(LinearReward, "estimated", 400),
    "`NetworkReward`": Arm(NetworkReward, "estimated", 400),
    TRUE_REWARD: Arm(),
}
CROWD_ARMS = {
    RANDOM_POLICY: Arm(),
    "Equal": Arm(NetworkReward, "fixed", 600),
    "A trained parameter, after TriTrust-PBRL": Arm(TrainedRationalityReward, "fixed", 300),
    "Learned (the default)": Arm(NetworkReward, "estimated", 300),
    TRUE_REWARD: Arm(),
}
TASKS = {
    "CartPole-v1": Task(50_000, (math.inf,), EPISODIC_ARMS),
    "Acrobot-v1": Task(60_000, (math.inf,), EPISODIC_ARMS),
    PENDULUM: Task(8000, RATIONALITIES_BY_TASK["rlhf"], CROWD_ARMS),
}


def measure_return(seed, env_id, arm_name, fraction):
    """Return the true return of `arm_name` on `env_id`, trained with `fraction` of the steps and labels."""
    torch.set_num_threads(1)
    task = TASKS[env_id]
    arm = task.arms[arm_name]
    step_count = int(fraction * task.step_count)
    learner = arm.learner_class(StepFeatures(gym.make(env_id)), arm.rationality, seed=seed)

    def make_env():
        return LearnedRewardWrapper(gym.make(env_id), learner) if arm.label_count else gym.make(env_id)

    def predict_random_actions(observations, **_):
        return np.array([agent.action_space.sample() for _ in observations]), None

    if env_id == PENDULUM:
        agent = SAC("MlpPolicy", make_env(), seed=seed, **SAC_SETTINGS)
    else:
        agent = PPO("MlpPolicy", DummyVecEnv([make_env] * 8), 1e-3, n_steps=128, batch_size=256, seed=seed)
    if arm.label_count:
        trainers = {
            index: TrajectoryTrainer(beta, seed=[seed, index])
            for index, beta in enumerate(task.rationalities)
        }
        learn_from_feedback(agent, trainers, step_count, math.ceil(fraction * arm.label_count))
    elif arm_name == TRUE_REWARD:
        agent.learn(step_count)
    else:
        agent.predict = predict_random_actions
    test_envs = DummyVecEnv([lambda: Monitor(gym.make(env_id))] * 20)
    test_envs.seed(10**6)
    mean_return, _ = evaluate_policy(agent, test_envs, 20)
    return mean_return


def plot_returns(results):
    """Plot `results`, which maps an environment and then an arm to the return for each seed."""
    with create_plot(RESULTS_DIRECTORY / "rlhf.png", len(results), 1, (8, 6.5)) as panels:
        for axes, (env_id, returns_by_arm) in zip(panels, results.items(), strict=True):
            returns = np.array(list(returns_by_arm.values()))
            labels = [name.strip("`") for name in returns_by_arm]
            axes.errorbar(
                returns.mean(axis=1),
                labels,
                xerr=list(map(compute_standard_error, returns)),
                fmt="o",
                capsize=4,
            )
            axes.plot(
                returns, np.arange(len(labels))[:, None] + np.full(returns.shape, 0.25), "k|", alpha=0.4
            )
            axes.set_title(env_id, loc="left")
        axes.set_xlabel("True return (mean ± s.e.; a tick for each seed)")


def run_benchmark(quick):
    """Yield the true returns on the episodic tasks, and on Pendulum with a mixed crowd."""
    seed_count = 1 if quick else 4
    fraction = 0.02 if quick else 1.0
    results = {
        env_id: {name: run_trials(measure_return, seed_count, env_id, name, fraction) for name in task.arms}
        for env_id, task in TASKS.items()
    }
    env_ids = [env_id for env_id in TASKS if env_id != PENDULUM]
    rows = [
        [name, *(format_estimate(results[env_id][name], 0) for env_id in env_ids)] for name in EPISODIC_ARMS
    ]
    yield Table("episodic", ["Reward", *env_ids], rows)
    rows = [
        [name, arm.label_count or "", format_estimate(results[PENDULUM][name], 0)]
        for name, arm in CROWD_ARMS.items()
    ]
    yield Table("mixed_crowd", ["β", "Labels", "Return"], rows)
    plot_returns(results)
