"""Example data sets: one real and one simulated."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

_MAX_SCALE_SAMPLE_ROWS = 100_000  # the true utilities' scale is solved on this many rows, to bound the time
_UNIVERSITY_COLUMNS = ["item_a", "item_b", "wins_a", "ties", "wins_b"]
_UNIVERSITY_COUNTS = [
    ("London", "Paris", 186, 26, 91),
    ("London", "Milan", 221, 26, 56),
    ("Paris", "Milan", 121, 32, 59),
    ("London", "St. Gallen", 208, 22, 73),
    ("Paris", "St. Gallen", 165, 19, 119),
    ("Milan", "St. Gallen", 135, 28, 140),
    ("London", "Barcelona", 217, 19, 67),
    ("Paris", "Barcelona", 157, 37, 109),
    ("Milan", "Barcelona", 104, 67, 132),
    ("St. Gallen", "Barcelona", 144, 25, 134),
    ("London", "Stockholm", 250, 19, 34),
    ("Paris", "Stockholm", 203, 30, 70),
    ("Milan", "Stockholm", 157, 46, 100),
    ("St. Gallen", "Stockholm", 155, 50, 98),
    ("Barcelona", "Stockholm", 172, 41, 90),
]


def universities() -> pl.DataFrame:
    """Return 303 students' preferences among six schools (Dittrich, Hatzinger and Katzenbeisser 1998)."""
    return pl.DataFrame(_UNIVERSITY_COUNTS, _UNIVERSITY_COLUMNS, orient="row")


class SimulatedCrowd(NamedTuple):
    """Simulated comparisons, with the true parameters in the units that `fit` reports.

    Attributes:
        votes: A frame of `rater`, `item_a`, `item_b` and `outcome`.
        utilities: By item, as the log-odds of a randomly drawn rater, with mean 0.
        rationalities: β by rater, with mean 1.
    """

    votes: pl.DataFrame
    utilities: dict[str, float]
    rationalities: dict[str, float]


def simulated_crowd(
    rows: int = 3000, items: int = 12, raters: int = 20, seed: int = 0, all_equal: bool = False
) -> SimulatedCrowd:
    """Simulate Bradley–Terry comparisons of uniformly drawn pairs by uniformly drawn raters.

    Utilities are standard normal. β is log-normal(0, 1), except that a fifth of the raters have β = 0.

    Args:
        rows: The number of comparisons.
        items: The number of items.
        raters: The number of raters.
        seed: The random seed.
        all_equal: Whether every β is 1 instead.

    Returns:
        The comparisons and the true parameters.
    """
    rng = np.random.default_rng(seed)
    utilities = rng.standard_normal(items)
    rationalities = rng.lognormal(size=raters) * (rng.permutation(raters) >= raters // 5)
    if all_equal:
        rationalities[:] = 1
    items_a = rng.integers(items, size=rows)
    row_raters = rng.integers(raters, size=rows)
    items_b = (items_a + rng.integers(1, items, size=rows)) % items
    differences = utilities[items_a] - utilities[items_b]
    row_rationalities = rationalities[row_raters]
    is_a_chosen = row_rationalities * differences > rng.logistic(size=rows)

    item_names = _build_numbered_names("item", items)
    rater_names = _build_numbered_names("rater", raters)
    votes = pl.DataFrame(
        {
            "rater": rater_names.gather(row_raters),
            "item_a": item_names.gather(items_a),
            "item_b": item_names.gather(items_b),
            "outcome": pl.Series(["b", "a"]).gather(is_a_chosen.astype(np.int32)),
        }
    )
    scale = _solve_marginal_scale(
        differences[:_MAX_SCALE_SAMPLE_ROWS], row_rationalities[:_MAX_SCALE_SAMPLE_ROWS]
    )
    return SimulatedCrowd(
        votes=votes,
        utilities=dict(zip(item_names, (scale * (utilities - utilities.mean())).tolist(), strict=True)),
        rationalities=dict(zip(rater_names, (rationalities / rationalities.mean()).tolist(), strict=True)),
    )


def _build_numbered_names(prefix: str, count: int) -> pl.Series:
    """Return `prefix` followed by each number from 1 to `count`, zero-padded so that the names sort."""
    width = len(str(count))
    return pl.Series([f"{prefix} {number:0{width}}" for number in range(1, count + 1)])


def _solve_marginal_scale(differences: np.ndarray, rationalities: np.ndarray) -> float:
    """Return the common β that best fits choices made with each row's `rationalities` and `differences`."""
    probabilities = expit(rationalities * differences)
    return brentq(
        lambda scale: differences @ (probabilities - expit(scale * differences)), 0, 1 + rationalities.max()
    )
