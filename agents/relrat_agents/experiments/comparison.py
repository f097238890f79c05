"""Comparing arms over many trials with shared seeds, and the statistics of the results."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from relrat_agents.experiments.accuracy import check_trainer_accuracy
from relrat_agents.experiments.compiled_runner import LearningCurve
from relrat_agents.experiments.experiment import ArmSpec, Experiment
from relrat_agents.experiments.parallel import TrialKey, TrialTask, run_trials
from relrat_agents.experiments.parsing import format_name, search_working_directory
from relrat_agents.experiments.result_cache import TrialCache
from relrat_agents.experiments.trials import compute_optimal_return
from relrat_gym._utils.storage import StrPath, atomic_write
from relrat_gym._utils.validation import validate_positive_int

DEFAULT_ARMS = ("estimated", "fixed", "ideal")
MAX_RECORDED_VALUES = 500_000_000  # in the learning curves of all trials: 2 to 4 GB


@dataclass(frozen=True, eq=False)
class ArmResults:
    """The results of all the trials of one arm.

    Attributes:
        returns: The true return of each episode, shape (n_trials, n_episodes).
        rationalities: The estimates of β after each episode, shape (n_trials, n_episodes, n_trainers). They
            are NaN for an agent without `rationalities`.
        regrets: The optimal return minus the agent's, summed over episodes, shape (n_trials,).
        steps: The total number of environment steps.
        answers: The number of answers in each trial, shape (n_trials,).
    """

    returns: np.ndarray
    rationalities: np.ndarray
    regrets: np.ndarray
    steps: int
    answers: np.ndarray

    @classmethod
    def from_curves(cls, curves: Sequence[LearningCurve], optimal_return: float) -> Self:
        """Stack `curves`, one for each trial, and measure their regret from `optimal_return`."""
        returns = np.array([curve.returns for curve in curves])
        return cls(
            returns=returns,
            rationalities=np.array([curve.rationalities for curve in curves]),
            regrets=(optimal_return - returns).sum(axis=1),
            steps=sum(curve.step_count for curve in curves),
            answers=np.array([curve.answer_count for curve in curves]),
        )

    @property
    def has_rationalities(self) -> bool:
        """Whether the agent reported a finite β for each trainer at the end of each trial."""
        return bool(np.isfinite(self.rationalities[:, -1]).all())


@dataclass(frozen=True, eq=False)
class Comparison:
    """The results of several arms in one experiment.

    Attributes:
        experiment: The settings.
        optimal_return: The expected return of an episode under the optimal policy, or else the oracle's.
        arms: Each arm's results, by name.
    """

    experiment: Experiment
    optimal_return: float
    arms: dict[str, ArmResults]

    def compute_gap_closed(self, arm: str = "estimated") -> tuple[float, float]:
        """Return the fraction of the regret between "fixed" and "ideal" that `arm` saves, with its s.e.

        The standard error is by the delta method. Both are NaN unless "ideal" has less regret than "fixed".
        """
        regrets = self.arms[arm].regrets
        fixed_regrets = self.arms["fixed"].regrets
        ideal_regrets = self.arms["ideal"].regrets
        gap = fixed_regrets.mean() - ideal_regrets.mean()
        if gap <= 0:
            return np.nan, np.nan
        fraction = (fixed_regrets.mean() - regrets.mean()) / gap
        residuals = fixed_regrets - regrets - fraction * (fixed_regrets - ideal_regrets)
        return fraction, compute_standard_error(residuals) / gap

    def difference(self, first: str, second: str) -> tuple[float, float]:
        """Return the mean regret of arm `first` minus that of `second`, and its paired standard error."""
        differences = self.arms[first].regrets - self.arms[second].regrets
        return float(differences.mean()), compute_standard_error(differences)

    def save(self, path: StrPath) -> None:
        """Write the settings, and each trial's regret, final β and learning curve, to `path` as JSON."""
        document = {
            "version": 1,
            "experiment": _serialize_experiment(self.experiment),
            "optimal_return": self.optimal_return,
            "arms": {name: _serialize_arm(results) for name, results in self.arms.items()},
        }
        with atomic_write(path) as file:
            file.write(json.dumps(document, default=repr).encode())


def compute_standard_error(values: np.ndarray) -> float:
    """Return the standard error of the mean of `values`, or NaN if there is only one."""
    return float(np.std(values, ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def compare(
    experiment: Experiment,
    arms: Sequence[Any] | Mapping[str, Any] = DEFAULT_ARMS,
    trials: int = 100,
    jobs: int = -1,
    on_trial: Callable[[], object] = lambda: None,
) -> Comparison:
    """Run every arm on the same seeds.

    Args:
        experiment: The environment and its trainers.
        arms: Each is a built-in name, a string such as "module:Class(rate=0.1)", or a class, partial or
            function that is called as `Agent(env, seed=seed)`. A mapping also gives each a name.
        trials: The number of trials of each arm.
        jobs: The number of processes, or −1 for one per core. The results do not depend on it.
        on_trial: Called after each trial.

    Returns:
        A comparison, whose `arms` has each arm's `returns`, `regrets` and `rationalities` by name, with a row
        for each trial.

    Raises:
        ValueError: If an arm is invalid, or if the trainers' advice is close to random at the default
            `utility_scale`. In that case the message gives the scale to use.
    """
    return sweep([experiment], arms, trials, jobs, on_trial)[0]


@search_working_directory()  # worker processes copy sys.path, and unpickle the user's objects with it
def sweep(
    experiments: Sequence[Experiment],
    arms: Sequence[Any] | Mapping[str, Any] = DEFAULT_ARMS,
    trials: int = 100,
    jobs: int = -1,
    on_trial: Callable[[], object] = lambda: None,
    keep: StrPath | None = None,
    cluster: str | None = None,
) -> list[Comparison]:
    """Run `compare` for each of several experiments, with an optional cache and cluster.

    Args:
        experiments: The environments and their trainers.
        arms, trials, jobs, on_trial: As for `compare`.
        keep: A directory in which each finished trial is cached. A cached trial is not run again.
        cluster: The address of a Dask scheduler, to use instead of the local cores.

    Returns:
        A comparison for each experiment.
    """
    named_arms = _name_arms(arms)
    _check_result_size(experiments, len(named_arms), validate_positive_int(trials, "trials"))
    for experiment in experiments:
        check_trainer_accuracy(experiment)
    optimal_returns = [compute_optimal_return(experiment) for experiment in experiments]
    tasks = {
        TrialKey(index, arm_name, trial): TrialTask(experiment, arm)
        for index, experiment in enumerate(experiments)
        for arm_name, arm in named_arms.items()
        for trial in range(trials)
    }
    curves = _collect_curves(tasks, jobs, on_trial, keep, cluster)
    comparisons = []
    for index, (experiment, optimal_return) in enumerate(zip(experiments, optimal_returns, strict=True)):
        arm_results = {}
        for arm_name in named_arms:
            arm_curves = [curves[TrialKey(index, arm_name, trial)] for trial in range(trials)]
            arm_results[arm_name] = ArmResults.from_curves(arm_curves, optimal_return)
        comparisons.append(Comparison(experiment, optimal_return, arm_results))
    return comparisons


def _name_arms(arms: Sequence[Any] | Mapping[str, Any]) -> dict[str, ArmSpec]:
    """Return `arms` by name. Raise `ValueError` if there are none, or two different ones share a name."""
    if isinstance(arms, Mapping):
        named_arms = dict(arms)
    else:
        named_arms = {}
        for arm in [arms] if isinstance(arms, str) else arms:
            name = format_name(arm)
            if named_arms.setdefault(name, arm) != arm:
                raise ValueError(f"two arms are called {name}; pass a mapping from names to arms")
    if not named_arms:
        raise ValueError("there must be at least one arm")
    return named_arms


def _check_result_size(experiments: Sequence[Experiment], arm_count: int, trial_count: int) -> None:
    """Raise `ValueError` if `arm_count` × `trial_count` curves for `experiments` exceed the memory limit."""
    values_per_trial = sum(experiment.episodes * (experiment.n_trainers + 1) for experiment in experiments)
    value_count = arm_count * trial_count * values_per_trial
    if value_count > MAX_RECORDED_VALUES:
        raise ValueError(
            f"arms × trials × episodes × (trainers + 1) is {value_count:,}; "
            f"the limit is {MAX_RECORDED_VALUES:,}"
        )


def _collect_curves(
    tasks: Mapping[TrialKey, TrialTask],
    jobs: int,
    on_trial: Callable[[], object],
    cache_directory: StrPath | None,
    cluster: str | None,
) -> dict[TrialKey, LearningCurve]:
    """Return the result of each of `tasks`: from `cache_directory`, or else by running and caching it.

    `jobs`, `on_trial` and `cluster` are as for `sweep`.
    """
    curves = {}
    caches: dict[tuple[int, str], TrialCache] = {}  # by experiment index and arm name
    if cache_directory:
        for key, task in tasks.items():
            if (key.experiment_index, key.arm_name) not in caches:
                caches[key.experiment_index, key.arm_name] = TrialCache(cache_directory, *task)
            if curve := caches[key.experiment_index, key.arm_name].load(key.trial):
                curves[key] = curve
                on_trial()
    pending_tasks = {key: task for key, task in tasks.items() if key not in curves}
    for key, curve in run_trials(pending_tasks, jobs, cluster):
        curves[key] = curve
        if cache_directory:
            caches[key.experiment_index, key.arm_name].save(key.trial, curve)
        on_trial()
    return curves


def _serialize_experiment(experiment: Experiment) -> dict[str, Any]:
    """Return the settings of `experiment`, by their keys in a results file."""
    return {
        "env": experiment.env,
        "layout": experiment.layout,
        "rationalities": experiment.rationalities,
        "feedback_likelihood": experiment.feedback_likelihood,
        "oracle": experiment.oracle,
        "episodes": experiment.episodes,
        "seed": experiment.seed,
        "trainers": experiment.trainers,
        "utility": experiment.utility,
        "budget": experiment.budget,
        "utility_scale": experiment.utility_scale,
        "discount": experiment.discount,
        "suggestions": experiment.suggestions,
        "env_kwargs": experiment.env_kwargs,
        "wrappers": experiment.wrappers,
    }


def _serialize_arm(results: ArmResults) -> dict[str, Any]:
    """Return the rounded `results` as JSON values, by their keys in a results file."""
    final_rationalities = results.rationalities[:, -1].astype(float).round(4).tolist()
    return {
        "regret": results.regrets.round(3).tolist(),
        "answers": results.answers.tolist(),
        "rationalities": final_rationalities if results.has_rationalities else None,
        "mean_return": results.returns.mean(axis=0).round(3).tolist(),
        "returns": results.returns.round(3).tolist(),
    }
