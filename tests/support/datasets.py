"""The real comparison files, which the project may not redistribute. See docs/benchmarks/ranking.md."""

import os
from pathlib import Path

import numpy as np
import polars as pl

from relrat_gym.tables.comparisons import read_comparisons

DATA_DIRECTORY = Path(os.environ.get("RELRAT_DATA", Path(__file__).parents[3] / "shared" / "data"))


def load_votes(name):
    """Return `name`.csv with the columns rater, item_a, item_b, outcome and, if the file has one, prompt."""
    comparisons = read_comparisons(DATA_DIRECTORY / f"{name}.csv", prompts=True)
    items = pl.Series(comparisons.items)
    columns = {
        "rater": pl.Series(comparisons.raters)[comparisons.rater],
        "item_a": items[comparisons.item_a],
        "item_b": items[comparisons.item_b],
        "outcome": np.where(comparisons.tie, "tie", np.where(comparisons.score > 0.5, "a", "b")),
    }
    if comparisons.prompts:
        columns["prompt"] = comparisons.prompt
    return pl.DataFrame(columns)


def load_ground_truth(name):
    """Return the true score of each item in the data set `name`, keyed by item name."""
    return {str(item): score for item, score in pl.read_csv(DATA_DIRECTORY / f"{name}_truth.csv").rows()}
