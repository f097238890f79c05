"""Fitting rankings and reading grades."""

import tempfile
from functools import partial
from pathlib import Path

import choix
import numpy as np
import polars as pl

from benchmarks.speed._fitting import fit_with_intervals
from benchmarks.tables import Table, format_significant
from benchmarks.timing import time_function
from benchmarks.trials import FIRST_SEED
from relrat_gym.tables.comparisons import read_comparisons
from tests.support.answer_types import simulate_grades, simulate_rankings
from tests.support.rankers import fit_plain

ITEM_COUNT = 100
RANKING_LENGTH = 5


def format_row(label, seconds, peer, peer_seconds):
    """Return `label`, `seconds`, the `peer_seconds` of `peer`, and the speed-up."""
    return [
        label,
        f"{seconds:.2f}",
        f"{peer}, {peer_seconds:.2f}",
        format_significant(peer_seconds / seconds),
    ]


def run_benchmark(quick):
    """Yield the timings beside choix and polars."""
    rater_count = 10 if quick else 1000
    rng = np.random.default_rng(FIRST_SEED)
    utilities = np.outer(rng.lognormal(0, 0.5, rater_count), rng.normal(size=ITEM_COUNT))
    rankings = simulate_rankings(rng, utilities, 100, RANKING_LENGTH)
    orders = rankings.sort("ranking", "rank")["item"].to_numpy().reshape(-1, RANKING_LENGTH).tolist()
    choix_seconds = time_function(partial(choix.ilsr_rankings, ITEM_COUNT, orders), 1)
    description = f"{len(orders):,} rankings of {RANKING_LENGTH} among {ITEM_COUNT} items"
    jobs = {
        f"{description}, plain, from a frame": fit_plain,
        f"With {rater_count:,} raters' β, verdicts and intervals": fit_with_intervals,
    }
    rows = [
        format_row(
            label,
            time_function(partial(function, rankings)),
            "choix's `ilsr_rankings` on lists",
            choix_seconds,
        )
        for label, function in jobs.items()
    ]

    grades = simulate_grades(rng, rng.normal(size=(rater_count, ITEM_COUNT)), 1000)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "grades.jsonl")
        grades.with_columns(pl.exclude("outcome").cast(pl.String) + " name").write_ndjson(path)
        seconds = time_function(partial(read_comparisons, path), 5)
        polars_seconds = time_function(partial(pl.read_ndjson, path), 5)
    rows.append(
        format_row(f"Reading {len(grades):,} JSON lines", seconds, "polars' bare reader", polars_seconds)
    )
    yield Table("jobs", ["Job", "Seconds", "Beside", "Times as fast"], rows)
