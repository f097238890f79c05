"""Each command as a whole process: on a first run, which compiles, and on later ones."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import polars as pl

from benchmarks.tables import Table, format_significant
from benchmarks.timing import measure_process, time_env_step, time_function
from relrat_agents import Experiment, compare
from relrat_gym.ranking.examples import simulated_crowd

RELRAT = [sys.executable, "-m", "relrat_gym.cli"]
EVALICA = Path(sysconfig.get_path("scripts"), "evalica")
FITS = {"`fit`": ["fit"], "`fit --rationality fixed`": ["fit", "--rationality", "fixed"]}
ANALYSES = {"`fit --report`": ["fit", "--report", "page.html"], "`next`": ["next"], "`winner`": ["winner"]}
MAX_ANALYSIS_ROWS = 10**6


@dataclass(frozen=True)
class CommandTimer:
    """Times commands in the working directory `directory`. Each method returns a table cell, in seconds."""

    directory: str
    quick: bool

    def time_command(self, *command, repeats=2, **environment):
        """Time `command` with the extra variables `environment`. A quick run does not repeat it."""
        run_command = partial(
            subprocess.run,
            [*map(str, command)],
            cwd=self.directory,
            env=os.environ | environment,
            check=True,
            capture_output=True,
        )
        return format_significant(time_function(run_command, 1 if self.quick else repeats))

    def time_imports(self, modules):
        """Time a process that only imports the comma-separated `modules`."""
        return self.time_command(sys.executable, "-c", f"import {modules}")

    def time_first_run(self, *arguments):
        """Time `relrat` with `arguments` and an empty numba cache. A quick run skips this."""
        if self.quick:
            return ""
        return self.time_command(
            *RELRAT, *arguments, repeats=1, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=self.directory)
        )


def build_experiments_table(timer):
    """Return the seconds, from `timer`, of the commands that run agents and of their baselines."""
    baseline = f"Importing gymnasium and typer, {timer.time_imports('gymnasium, typer')}"
    rows = [["`relrat --help`", timer.time_command(*RELRAT, "--help"), "", baseline]]

    def time_relrat(label, arguments, baseline):
        first_run = timer.time_first_run(*arguments)
        return [label, timer.time_command(*RELRAT, *arguments), first_run, baseline]

    trial_count = 1 if timer.quick else 100
    trial_arguments = ["--trials", str(trial_count)]
    step_count = sum(arm.steps for arm in compare(Experiment(), trials=trial_count).arms.values())
    frozen_lake_seconds = step_count * time_env_step(gym.make("FrozenLake-v1"), 20_000)
    baseline = f"As many bare steps of FrozenLake, {format_significant(frozen_lake_seconds)}"
    usage = measure_process([*RELRAT, "compare", *trial_arguments], cwd=timer.directory)
    memory = f"{usage.peak_gigabytes:.2f} GB over all processes"
    label = f"`relrat compare`: {step_count / 1e6:.1f} million steps, {memory}"
    rows.append(time_relrat(label, ["compare", *trial_arguments], baseline))
    for label in ("`relrat sweep`, the same trials", "`relrat sweep`, with all of them cached"):
        rows.append(
            [label, timer.time_command(*RELRAT, "sweep", *trial_arguments, repeats=1), "", "The same"]
        )

    baseline = (
        f"Importing gymnasium, numba and scipy, {timer.time_imports('gymnasium, numba, scipy.sparse.linalg')}"
    )
    rows.append(time_relrat("`relrat train`", ["train"], baseline))
    rows.append(time_relrat("`relrat watch --gif`", ["watch", "--gif", "play.gif"], "The same"))

    oracle_steps = 1000 if timer.quick else 30_000
    seconds = timer.time_command(*RELRAT, "oracle", "--steps", oracle_steps, repeats=1)
    baseline = f"Importing SB3, {timer.time_imports('stable_baselines3')}"
    rows.append([f"`relrat oracle --steps {oracle_steps}`", seconds, "", baseline])
    return Table("experiments", ["Command", "Seconds", "First run", "Beside"], rows)


def build_files_table(timer):
    """Return the seconds, from `timer`, of the commands that read a CSV file and of evalica's command."""
    sizes = (
        [(3000, 30, 20)] if timer.quick else [(3000, 30, 20), (300_000, 200, 2000), (3_000_000, 200, 5000)]
    )
    commands = FITS | ANALYSES
    rows = []
    for row_count, item_count, rater_count in sizes:
        votes = simulated_crowd(row_count, item_count, rater_count).votes.rename(
            {"item_a": "left", "item_b": "right"}
        )
        votes = votes.with_columns(winner=pl.col("outcome").replace({"a": "left", "b": "right"}))
        votes.drop("outcome").write_csv(Path(timer.directory, "votes.csv"))
        cells = [
            timer.time_command(*RELRAT, *arguments, "votes.csv")
            if name in FITS or row_count < MAX_ANALYSIS_ROWS
            else ""
            for name, arguments in commands.items()
        ]
        peer_cell = timer.time_command(EVALICA, "-i", "votes.csv", "pairwise", "bradley-terry")
        rows.append([f"{row_count:,} / {item_count}", *cells, peer_cell])
    return Table("files", ["Rows / items", *commands, "evalica's command"], rows)


def run_benchmark(quick):
    """Yield the timings of the commands."""
    with tempfile.TemporaryDirectory() as directory:
        timer = CommandTimer(directory, quick)
        yield build_experiments_table(timer)
        yield build_files_table(timer)
