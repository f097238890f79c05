"""Reading and fitting comparison files."""

import sys
import tempfile
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import evalica
import numpy as np
import polars as pl
from crowdkit.aggregation import NoisyBradleyTerry
from scipy.stats import kendalltau

from benchmarks.speed._fitting import fit_with_intervals
from benchmarks.tables import Table, format_significant
from benchmarks.timing import Stopwatch, measure_process, time_function
from relrat_gym import Fit, fit
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.reports.terminal import print_table
from relrat_gym.tables.comparisons import read_comparisons
from tests.support.rankers import fit_plain

FIT_PROGRAM = "import sys, relrat_gym; result = relrat_gym.fit(sys.argv[1]); result.items, result.raters"
MODEL_SETTINGS = {
    "Thurstone": {"model": "thurstone"},
    "position bias": {"position_bias": True},
    "cumulative ties": {"ties": "cumulative"},
}
# In this module a size is the counts of rows, items and raters, as `simulated_crowd` takes them.
SMALL_SIZE = (5000, 20, 50)


def time_evalica(frame):
    """Return the seconds of evalica's Bradley–Terry on the pandas `frame`."""
    winners = [evalica.Winner.X if outcome == "a" else evalica.Winner.Y for outcome in frame["outcome"]]
    return time_function(lambda: evalica.bradley_terry(frame["item_a"], frame["item_b"], winners))


def build_frames_table(sizes):
    """Return the seconds of both fits and of evalica on string and object frames of each of `sizes`."""
    rows = []
    for size in sizes:
        string_frame = simulated_crowd(*size).votes.to_pandas()
        for dtype, frame in {"Default": string_frame, "`object`": string_frame.astype(object)}.items():
            peer_seconds = time_evalica(frame)
            durations = [
                time_function(partial(function, frame)) for function in (fit_with_intervals, fit_plain)
            ]
            speedups = ", ".join(format_significant(peer_seconds / seconds) for seconds in durations)
            label = " / ".join(f"{count:,}" for count in size)
            rows.append([label, dtype, *map(format_significant, [*durations, peer_seconds]), speedups])
    headings = [
        "Rows / items / raters",
        "Columns",
        "Per-rater",
        "Plain",
        "evalica",
        "Times as fast: per-rater, plain",
    ]
    return Table("frames", headings, rows)


def build_arena_rank_table(size):
    """Return the seconds of arena-rank's ratings with intervals at `size`, and both fits' speed-ups."""
    from arena_rank.models.bradley_terry import BradleyTerry
    from arena_rank.utils.data_utils import PairDataset

    frame = simulated_crowd(*size).votes.to_pandas().astype(object)
    battles = frame.rename(columns={"item_a": "model_a", "item_b": "model_b"})
    battles["winner"] = "model_" + battles["outcome"]

    def compute_ratings():
        dataset = PairDataset.from_pandas(battles)
        return np.asarray(
            BradleyTerry(len(dataset.competitors)).compute_ratings_and_cis(dataset)["variances"]
        )

    peer_seconds = time_function(compute_ratings)
    speedups = [
        peer_seconds / time_function(partial(fit_with_intervals, frame, rationality=arm))
        for arm in ("fixed", "estimated")
    ]
    headings = ["arena-rank, seconds", "Times as fast: plain, with intervals", "Per-rater"]
    return Table("arena_rank", headings, [[format_significant(value) for value in (peer_seconds, *speedups)]])


def build_crowd_kit_table(size):
    """Return the seconds and Kendall's τ of the per-rater fit and of crowd-kit's, at `size`."""
    crowd = simulated_crowd(*size)

    def format_tau(utilities):
        true_utilities = [crowd.utilities[item] for item in utilities]
        return f"{kendalltau(list(utilities.values()), true_utilities).statistic:.3f}"

    frame = crowd.votes.to_pandas()
    tasks = frame.rename(columns={"rater": "worker", "item_a": "left", "item_b": "right"})
    tasks["label"] = tasks["left"].where(tasks["outcome"] == "a", tasks["right"])
    with Stopwatch() as stopwatch, warnings.catch_warnings(action="ignore"):
        peer_scores = NoisyBradleyTerry().fit_predict(tasks)
    rows = [
        [
            "Per-rater",
            format_significant(time_function(partial(fit_with_intervals, frame))),
            format_tau(fit(frame).utilities),
        ],
        [
            "crowd-kit's `NoisyBradleyTerry`",
            format_significant(stopwatch.seconds),
            format_tau(peer_scores.to_dict()),
        ],
    ]
    heading = "{:,} rows, {:,} items, {:,} raters".format(*size)
    return Table("crowd_kit", [heading, "Seconds", "Kendall's τ with the truth"], rows)


def build_active_sampling_table(size):
    """Return the seconds that `Fit.next` takes to select questions after a fit at `size`."""
    result = fit(simulated_crowd(*size).votes)
    rows = [[f"{count:,}", f"{time_function(partial(result.next, count), 2):.1f}"] for count in (300, 3000)]
    return Table(
        "next", [f"Questions that `next` chooses, on {len(result.utilities):,} items", "Seconds"], rows
    )


def print_operations_table(size):
    """Print the seconds of the default fit, of other models and of `Fit`'s methods, at `size`."""
    votes = simulated_crowd(*size).votes
    result = fit(votes)
    default_seconds = time_function(partial(fit_with_intervals, votes))
    tied_votes = votes.with_columns(
        pl.when(pl.int_range(len(votes)) % 10 > 0).then("outcome").otherwise(pl.lit("tie"))
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "fit.npz")

        def save_and_load():
            result.save(path)
            return Fit.load(path)

        jobs = {
            f"Fit with {name}": partial(fit_with_intervals, tied_votes, **settings)
            for name, settings in MODEL_SETTINGS.items()
        }
        jobs |= {
            "predict": partial(result.predict, votes),
            "next": result.next,
            "Saving and loading": save_and_load,
        }
        durations = {"The default fit": default_seconds} | {
            name: time_function(job, 2) for name, job in jobs.items()
        }
    rows = [[name, format_significant(seconds)] for name, seconds in durations.items()]
    print_table(f"{len(votes):,} rows", ["Job", "Seconds"], rows)


def build_reading_table(sizes):
    """Return the milliseconds that relrat and polars take to read three file formats at each of `sizes`."""
    relrat_row = ["Reading CSV, JSON Lines, Parquet"]
    polars_row = ["polars' bare readers, with no checks or labels"]
    for size in sizes:
        votes = simulated_crowd(*size).votes
        relrat_cells = []
        polars_cells = []
        with tempfile.TemporaryDirectory() as directory:
            for file_type in ("csv", "ndjson", "parquet"):
                path = Path(directory, f"votes.{file_type}")
                getattr(votes, f"write_{file_type}")(path)
                relrat_cells.append(format_significant(1000 * time_function(partial(read_comparisons, path))))
                polars_cells.append(
                    format_significant(1000 * time_function(partial(getattr(pl, f"read_{file_type}"), path)))
                )
        relrat_row.append(", ".join(relrat_cells))
        polars_row.append(", ".join(polars_cells))
    return Table(
        "reading",
        ["Milliseconds", *(f"{row_count:,} rows" for row_count, _, _ in sizes)],
        [relrat_row, polars_row],
    )


def write_shards(directory, row_count, shard_count=10):
    """Write `row_count` votes of one crowd to `shard_count` Parquet files in `directory`, each resampled."""
    crowd = simulated_crowd(row_count // shard_count, 200, 5000)
    rng = np.random.default_rng(1)
    for shard in range(shard_count):
        votes = crowd.votes.select(
            pl.col(name).shuffle(3 * shard + index)
            for index, name in enumerate(["rater", "item_a", "item_b"])
        )
        utility_a, utility_b = (
            votes[name].replace_strict(crowd.utilities).to_numpy() for name in ("item_a", "item_b")
        )
        logits = votes["rater"].replace_strict(crowd.rationalities).to_numpy() * (utility_a - utility_b)
        first_wins = logits > rng.logistic(size=len(votes))
        votes.with_columns(outcome=first_wins.astype(np.int8)).write_parquet(
            Path(directory, f"{shard}.parquet")
        )


def build_processes_table(row_counts, streamed_row_count):
    """Return the seconds and peak memory of Parquet fits at `row_counts` and `streamed_row_count`."""

    def measure_fit(label, path):
        usage = measure_process([sys.executable, "-c", FIT_PROGRAM, path])
        return [label, format_significant(usage.seconds), f"{format_significant(usage.peak_gigabytes)} GB"]

    rows = []
    for row_count in row_counts:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "votes.parquet")
            simulated_crowd(row_count, row_count // 100, row_count // 500).votes.write_parquet(path)
            rows.append(measure_fit(f"{row_count / 1e6:g} million rows, {row_count // 100:,} items", path))
    with tempfile.TemporaryDirectory() as directory:
        write_shards(directory, streamed_row_count)
        label = f"{streamed_row_count / 1e6:g} million rows, 200 items, 5,000 raters, which are streamed"
        rows.append(measure_fit(label, directory))
    return Table("processes", ["A process that fits Parquet, per-rater", "Seconds", "Peak memory"], rows)


def run_benchmark(quick):
    """Yield the timings of `fit` and of the readers."""
    frame_sizes = [SMALL_SIZE] if quick else [SMALL_SIZE, (100_000, 100, 1000), (1_000_000, 200, 5000)]
    yield build_frames_table(frame_sizes)
    if find_spec("arena_rank"):  # it pins numpy and jax, so the `peers` extra omits it
        yield build_arena_rank_table(frame_sizes[-1])
    yield build_crowd_kit_table((500, 20, 10) if quick else (250_000, 9000, 4000))
    yield build_active_sampling_table((8000, 400, 10) if quick else (400_000, 20_000, 500))
    file_sizes = [SMALL_SIZE] if quick else [SMALL_SIZE, (500_000, 100, 1000)]
    yield build_reading_table(file_sizes)
    for size in file_sizes:
        print_operations_table(size)
    yield build_processes_table([5000], 40_000) if quick else build_processes_table([10**6, 10**7], 10**8)
