"""Distributing trials over local processes or a Dask cluster."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import joblib

from relrat_agents.experiments.compiled_runner import LearningCurve
from relrat_agents.experiments.experiment import ArmSpec, Experiment
from relrat_agents.experiments.parsing import search_working_directory
from relrat_agents.experiments.trials import run_trial
from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.processes import exit_with_parent

CONNECT_TIMEOUT_SECONDS = 10  # for a Dask scheduler


class TrialKey(NamedTuple):
    """Identifies a trial within a sweep."""

    experiment_index: int
    arm_name: str
    trial: int


class TrialTask(NamedTuple):
    """The experiment and the arm of a trial."""

    experiment: Experiment
    arm: ArmSpec


def run_trials(
    tasks: Mapping[TrialKey, TrialTask], jobs: int, cluster: str | None
) -> Iterator[tuple[TrialKey, LearningCurve]]:
    """Yield the key and the result of each of `tasks`, in order of completion.

    Args:
        tasks: The trials to run.
        jobs: The number of local processes, or −1 for one per core. A cluster ignores it.
        cluster: The address of a Dask scheduler, or None to run locally.
    """
    if jobs == 0:
        raise ValueError("jobs must be at least 1, or -1 for one per core")
    parallel_tasks = {}
    started_arms = set()
    for key, task in tasks.items():
        if cluster or key.arm_name in started_arms:
            parallel_tasks[key] = task
        else:
            # Each arm first runs in this process: invalid settings fail early, and the workers find the
            # compiled kernels in numba's cache.
            started_arms.add(key.arm_name)
            yield _run_task(key, task)
    if parallel_tasks:
        with _configure_backend(cluster):
            parallel = joblib.Parallel(-1 if cluster else jobs, return_as="generator_unordered")
            yield from parallel(joblib.delayed(_run_task)(key, task) for key, task in parallel_tasks.items())


@search_working_directory()  # for imports inside the user's functions on a Dask worker
def _run_task(key: TrialKey, task: TrialTask) -> tuple[TrialKey, LearningCurve]:
    """Run `task`, and return `key` with the result. Any exception names the arm."""
    try:
        return key, run_trial(task.experiment, task.arm, key.trial)
    except ValueError as error:
        raise ValueError(f"arm {key.arm_name}: {error}") from error
    except Exception as error:  # probably a bug in the user's agent, so its type and traceback are preserved
        error.add_note(f"This was in trial {key.trial} of the arm {key.arm_name}.")
        raise


@contextmanager
def _configure_backend(cluster: str | None) -> Iterator[None]:
    """Make joblib use the Dask scheduler at `cluster`, or local workers that exit with this process."""
    if cluster is None:
        with joblib.parallel_config("loky", initializer=exit_with_parent, initargs=(os.getpid(),)):
            yield
    else:
        distributed = import_extra("distributed", "cluster")
        with distributed.Client(cluster, timeout=CONNECT_TIMEOUT_SECONDS), joblib.parallel_config("dask"):
            yield
