"""Seeds, parallel trials and their statistics."""

from pathlib import Path

import joblib
import numpy as np

from relrat_agents.experiments.comparison import compute_standard_error
from tests.support.datasets import DATA_DIRECTORY

RESULTS_DIRECTORY = Path("results")
FIRST_SEED = 1000  # hyperparameters were tuned on lower seeds


def run_parallel(function, argument_tuples):
    """Return the list of `function(*arguments)` for each of `argument_tuples`, computed on all cores."""
    return joblib.Parallel(-1)(joblib.delayed(function)(*arguments) for arguments in argument_tuples)


def stack_results(results):
    """Stack `results` on a new first axis. Named tuples and dicts are stacked field by field."""
    first = results[0]
    if isinstance(first, dict):
        return {key: stack_results([result[key] for result in results]) for key in first}
    if hasattr(first, "_fields"):
        return type(first)(*map(stack_results, zip(*results, strict=True)))
    return np.array(results)


def run_trials(function, seed_count, *arguments, first_seed=FIRST_SEED):
    """Return `function(seed, *arguments)` for `seed_count` consecutive seeds, through `stack_results`."""
    seeds = range(first_seed, first_seed + seed_count)
    return stack_results(run_parallel(function, [(seed, *arguments) for seed in seeds]))


def estimate_ratio(numerators, denominators):
    """Return the ratio of the means of two paired samples, and its standard error by the delta method."""
    ratio = numerators.mean() / denominators.mean()
    return ratio, compute_standard_error((numerators - ratio * denominators).ravel()) / denominators.mean()


def check_real_data():
    """Return whether the real comparison files are present. If not, print that their tables are skipped."""
    if not DATA_DIRECTORY.is_dir():
        print(f"\nSkipping tables of real files: {DATA_DIRECTORY} does not exist. Set RELRAT_DATA.")
    return DATA_DIRECTORY.is_dir()
