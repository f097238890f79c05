"""Measuring whether an experiment's trainers can tell the best action from the others."""

import math
import warnings
from typing import Any

import numpy as np
from scipy import optimize, special

from relrat_agents.experiments.experiment import Experiment
from relrat_agents.experiments.parsing import format_name
from relrat_gym.envs.model import compute_greedy_policy
from relrat_gym.envs.utils.spaces import is_continuous
from relrat_gym.exceptions import TrainerAccuracyWarning
from relrat_gym.feedback.trainers import Boltzmann, Drifting, OtherGoal, as_trainer
from relrat_gym.feedback.wrappers.single_env import PreferenceOracleWrapper

SAMPLE_STEP_COUNT = 500
EXPLORATION_RATE = 0.5  # high, because a learning agent also visits states off the oracle's policy
# Both are chance-corrected accuracies in the median state: 0 for guessing, and 1 for no errors.
MIN_ACCURACY = 0.025
TARGET_ACCURACY = 0.5


def check_trainer_accuracy(experiment: Experiment) -> None:
    """Detect utilities that are too small for the trainers of `experiment` to do better than guessing.

    The test is for the largest |β|, or for β = 1 if that is larger, so a low β alone never fails it. It is
    skipped where `utility_scale` does not determine the best trainer's accuracy: if every β is 0, if a
    trainer has no β or has its own oracle, and for continuous actions.

    Raises:
        ValueError: If the accuracy is below `MIN_ACCURACY` at the default `utility_scale`. The message gives
            the scale that reaches `TARGET_ACCURACY`. If `utility_scale` is set, this is only a warning.
    """
    max_rationality = max(
        map(_get_max_rationality, experiment.trainers or experiment.rationalities), default=0
    )
    if not 0 < max_rationality < math.inf:
        return
    env = experiment.make_env()
    if is_continuous(env.action_space):
        return
    utilities = sample_utilities(env)
    rationality = max(max_rationality, 1.0)
    if not len(utilities) or compute_corrected_accuracy(rationality * utilities) >= MIN_ACCURACY:
        return
    scale = env.utility_scale * _solve_scale_factor(rationality * utilities)
    rounded_scale = float(f"{scale:.2g}")
    accuracy, guess_accuracy = np.median(compute_accuracies(max_rationality * utilities), axis=1)
    message = (
        f"the trainers in effect guess on {format_name(experiment.env)}: in the median state, the best of "
        f"them (|β| = {max_rationality:g}) picks a best action {accuracy:.1%} of the time, and chance gives "
        f"{guess_accuracy:.1%}. Pass --utility-scale {rounded_scale:g} (utility_scale= in Python)"
    )
    if experiment.utility_scale is None:
        raise ValueError(f"{message}, or --utility-scale {env.utility_scale:g} to run with these trainers.")
    warnings.warn(f"{message}.", TrainerAccuracyWarning, stacklevel=2)


def sample_utilities(env: PreferenceOracleWrapper) -> np.ndarray:
    """Return the utilities, shape (n_states, n_actions), along the ε-greedy policy of the oracle of `env`.

    States in which all actions are equally good are excluded.
    """
    rng = np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    rows = []
    for _ in range(SAMPLE_STEP_COUNT):
        utilities = env.oracle(observation)
        rows.append(utilities)
        action = rng.integers(len(utilities)) if rng.random() < EXPLORATION_RATE else utilities.argmax()
        observation, _, terminated, truncated, _ = env.step(int(action))
        if terminated or truncated:
            observation, _ = env.reset()
    table = np.array(rows)
    return table[~compute_greedy_policy(table).all(axis=1)]


def compute_accuracies(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of a best action in each state: under softmax(`logits`), and by guessing."""
    is_best = compute_greedy_policy(logits) > 0
    return (special.softmax(logits, axis=1) * is_best).sum(axis=1), is_best.mean(axis=1)


def compute_corrected_accuracy(logits: np.ndarray) -> float:
    """Return the median over the rows of `logits` of the accuracy, rescaled so that guessing gives 0."""
    accuracies, guess_accuracies = compute_accuracies(logits)
    return float(np.median((accuracies - guess_accuracies) / (1 - guess_accuracies)))


def _solve_scale_factor(logits: np.ndarray) -> float:
    """Return the factor on `logits` that raises their corrected accuracy to `TARGET_ACCURACY`."""

    def compute_residual(log_factor: float) -> float:
        """Return the corrected accuracy at the factor exp(`log_factor`), minus the target."""
        return compute_corrected_accuracy(math.exp(log_factor) * logits) - TARGET_ACCURACY

    return math.exp(optimize.brentq(compute_residual, 0, math.log(np.finfo(float).max) / 2))


def _get_max_rationality(trainer: Any) -> float:
    """Return the largest |β| that `trainer` applies to the wrapper's utilities, or infinity if unknown."""
    trainer = as_trainer(trainer)
    if isinstance(trainer, Boltzmann):
        return abs(trainer.rationality)
    if isinstance(trainer, Drifting):
        return max(abs(trainer.start), abs(trainer.end))
    if hasattr(trainer, "trainer") and not isinstance(trainer, OtherGoal):
        return _get_max_rationality(trainer.trainer)
    return math.inf
