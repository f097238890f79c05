"""`sweep`: its result cache, and running on a Dask cluster."""

import subprocess
import sys
from itertools import count

import numpy as np
import polars as pl
import pytest
from distributed import Client, LocalCluster

from relrat_agents import Experiment, sweep
from relrat_agents.experiments import parallel

EXPERIMENTS = [Experiment(episodes=60), Experiment(rationalities=(1, -1, 3), episodes=60)]
AGENT_TEMPLATE = """
class Agent:
    def __init__(self, env, seed): pass
    def act(self, observation): return {action}
    def observe(self, info): pass
"""


def get_returns(comparisons):
    return [results.returns for comparison in comparisons for results in comparison.arms.values()]


def record_trial_calls(monkeypatch):
    """Return a list to which the arguments of each later call of `run_trial` are appended."""
    calls = []
    run_trial = parallel.run_trial

    def run_and_record(*arguments):
        calls.append(arguments)
        return run_trial(*arguments)

    monkeypatch.setattr(parallel, "run_trial", run_and_record)
    return calls


def test_interrupted_sweep_runs_only_missing_and_corrupt_trials(tmp_path, monkeypatch):
    expected_returns = get_returns(sweep(EXPERIMENTS, trials=3, jobs=1))
    calls = record_trial_calls(monkeypatch)

    def interrupt_after_seven_trials():
        if len(calls) == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(EXPERIMENTS, trials=3, jobs=1, on_trial=interrupt_after_seven_trials, keep=tmp_path)
    next(tmp_path.rglob("*.npz")).write_bytes(b"corrupt")
    resumed_returns = get_returns(sweep(EXPERIMENTS, trials=3, jobs=1, keep=tmp_path))
    np.testing.assert_equal(resumed_returns, expected_returns)
    assert len(calls) == 18 + 1


def test_cache_key_distinguishes_settings(tmp_path, monkeypatch):
    def make_oracle(best_action):
        return lambda _: np.eye(4)[best_action]

    variants = [
        {},
        {"seed": 1},
        {"oracle": "exact"},
        {"layout": "P.o\n..G"},
        {"oracle": make_oracle(0)},
        {"oracle": make_oracle(1)},
    ]
    calls = record_trial_calls(monkeypatch)
    for settings in variants * 2:
        sweep([Experiment(episodes=2, **settings)], ["fixed"], trials=1, jobs=1, keep=tmp_path)
    assert len(calls) == len(variants)


def test_cache_key_changes_when_the_agent_source_is_edited(relrat, relrat_in_process, tmp_path):
    # The second run is in another process, which must compute the same cache key.
    runs = [(relrat_in_process, "0", 1), (relrat, "0", 1), (relrat_in_process, "1 + 1", 2)]
    for run_command, action, directory_count in runs:
        (tmp_path / "custom.py").write_text(AGENT_TEMPLATE.format(action=action))
        run_command("sweep", "--arms", "custom:Agent", "--trials", 1, "--episodes", 3)
        assert len(list((tmp_path / "results/sweep/trials").iterdir())) == directory_count
    assert pl.read_csv(tmp_path / "results/sweep/regrets.csv")["arm"].to_list() == ["custom:Agent"]


@pytest.mark.filterwarnings("ignore")  # Dask warns about the killed worker
def test_cluster_results_match_local_ones_when_a_worker_dies():
    loopback_settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=0, processes=True, **loopback_settings) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        options = ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--nthreads", "2"]
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
        workers = [subprocess.Popen(command) for _ in range(2)]
        finished_counter = count(1)

        def kill_worker_after_ten_trials():
            if next(finished_counter) == 10:
                workers[0].kill()

        try:
            client.wait_for_workers(2, timeout=60)
            comparisons = sweep(EXPERIMENTS, trials=6, on_trial=kill_worker_after_ten_trials, cluster=address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    np.testing.assert_equal(get_returns(comparisons), get_returns(sweep(EXPERIMENTS, trials=6, jobs=1)))
