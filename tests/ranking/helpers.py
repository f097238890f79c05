"""Tables, fits and assertions that several ranking test modules share."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize

from relrat_gym import fit
from relrat_gym.ranking.examples import simulated_crowd
from tests.support.crowds import RANKING_CROWDS
from tests.support.datasets import DATA_DIRECTORY
from tests.support.pairwise import simulate_votes

CASES_DIRECTORY = Path(__file__).parents[1] / "cases"
MAXIMUM_LIKELIHOOD = {"rationality": "fixed", "prior": False}
RATER_COLUMNS = ("rater", "item_a", "item_b", "outcome")
FIRST_SEED = 500
SEEDS = range(FIRST_SEED, FIRST_SEED + 6)
TRUE_UTILITIES = np.linspace(-1.5, 1.5, 6)
EQUAL_RATER_UTILITIES = np.tile(TRUE_UTILITIES, (8, 1))  # shape (n_raters, n_items)

requires_datasets = pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="needs the real comparison files")


def build_table(rows, columns=("item_a", "item_b", "outcome", "weight")):
    """Return `rows` as a frame of strings, named by as many of `columns` as they have cells."""
    cells = [[str(cell) for cell in row] for row in rows]
    return pl.DataFrame(cells, columns[: len(rows[0])], orient="row")


def simulate_crowd(name, seed=FIRST_SEED):
    """Return the simulation of `RANKING_CROWDS[name]` with `seed`."""
    return simulate_votes(RANKING_CROWDS[name], seed)


@cache
def fit_crowd(name, seed):
    """Return the default fit to `simulate_crowd(name, seed)`. It is cached across tests."""
    return fit(simulate_crowd(name, seed).votes)


@cache
def fit_example_crowd():
    """Return the default fit to `simulated_crowd()`. It is cached across tests."""
    return fit(simulated_crowd().votes)


def get_verdicts(result):
    """Return the verdicts of the fit `result` by rater."""
    return dict(result.raters["rater", "verdict"].rows())


def join_problems(result):
    """Return the data warnings of the fit `result` as one string."""
    return " ".join(result.problems)


def get_relative_utilities(result):
    """Return the utilities of the items "0", "1"… in the fit `result`, minus that of item "0"."""
    utilities = np.array([result.utilities[str(item)] for item in range(len(result.utilities))])
    return utilities - utilities[0]


def maximize_likelihood(log_likelihood, initial_values):
    """Return the maximizer of `log_likelihood` from `initial_values`, with the first parameter fixed at 0."""
    optimum = minimize(
        lambda free_values: -log_likelihood(np.r_[0, free_values]), initial_values[1:], tol=1e-7
    )
    return np.r_[0, optimum.x]
