"""The timing harness. A `clock` is `time.perf_counter` for wall time or `time.process_time` for CPU time."""

import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil

MIN_TOTAL_SECONDS = 0.2  # a short job is repeated until its runs add up to this


class Stopwatch:
    """A context manager that sets `seconds` to the duration of its block."""

    def __init__(self, clock=time.perf_counter):
        self.clock = clock

    def __enter__(self):
        self.start_time = self.clock()
        return self

    def __exit__(self, *exception_info):
        self.seconds = self.clock() - self.start_time


def time_function(function, repeats=3, clock=time.perf_counter):
    """Return the minimum seconds on `clock` over at least `repeats` calls of `function`.

    If `repeats` is 1, there is only one call. The minimum excludes compilation and interference from other
    processes.
    """
    durations = []
    while len(durations) < repeats or (repeats > 1 and sum(durations) < MIN_TOTAL_SECONDS):
        with Stopwatch(clock) as stopwatch:
            function()
        durations.append(stopwatch.seconds)
    return min(durations)


def time_env_step(env, step_count, repeats=5, clock=time.perf_counter):
    """Return the seconds per step of `env`, over `step_count` random actions from 0 to 3."""
    actions = np.random.default_rng(0).integers(4, size=step_count).tolist()

    def run_steps():
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return time_function(run_steps, repeats, clock) / step_count


class ProcessUsage(NamedTuple):
    """The wall time of a process, and the peak resident memory of it and its descendants together."""

    seconds: float
    peak_gigabytes: float


def measure_process(command, **popen_options):
    """Run `command` and return its `ProcessUsage`. Raise `CalledProcessError` if it fails."""
    peak_bytes = 0
    with Stopwatch() as stopwatch:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, **popen_options)
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return ProcessUsage(stopwatch.seconds, peak_bytes / 1e9)
