"""The library does not modify process-wide state, and does not deadlock after a fork."""

import logging
import multiprocessing
import os
import random
import subprocess
import sys
import warnings

import gymnasium as gym
import matplotlib
import numba
import numpy as np
import polars as pl
import pytest
import torch
from numba.core import event
from numba.experimental import jitclass

from relrat_agents import biases
from relrat_agents.common.mlp import MultilayerPerceptron
from relrat_agents.rewards import NetworkReward, ask, export_queries
from relrat_gym import audit, find_winner, first_questions, fit
from relrat_gym._utils import jit
from relrat_gym.envs.biased_planning import Bias
from relrat_gym.envs.grid import random_grid
from relrat_gym.feedback.rollouts import random_queries
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.trajectories import Trajectory
from relrat_gym.ranking.examples import universities

requires_fork = pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
FORK_TIMEOUT_SECONDS = 60


def fit_network_reward(tmp_path):
    observations = np.random.default_rng(0).normal(size=(500, 100))
    trajectory = Trajectory(observations, np.zeros(500), observations, rewards=observations[:, 0])
    answers = ask(random_queries(trajectory, 30, seed=0), {"ann": TrajectoryTrainer(seed=0)})
    learner = NetworkReward(lambda observations, *_: observations, updates=2, seed=0).fit(answers)
    learner.save(tmp_path / "reward.npz")
    return learner.load(tmp_path / "reward.npz").rewards(trajectory)


def train_cnn(tmp_path):
    rng = np.random.default_rng(0)
    network = MultilayerPerceptron(gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), 2, rng)
    rows = rng.integers(256, size=(100, 8 * 8 * 3))
    network.train(rows, np.arange(100), lambda batch, outputs: 1 - outputs)
    return network.compute_hidden_layer(rows)


def train_planner(tmp_path):
    demonstrations = biases.demonstrate([random_grid(seed, 5, 3) for seed in range(8)], Bias(rationality=1))
    biases.train_planner(demonstrations, epochs=1).save(tmp_path / "planner.npz")
    planner = biases.ValueIterationNetwork.load(tmp_path / "planner.npz")
    tuned_planner, _ = biases.tune_jointly(planner, demonstrations, steps=1)
    return biases.infer_rewards(tuned_planner, demonstrations, steps=1)


def fit_and_plot(tmp_path):
    result = fit(universities())
    result.plot(tmp_path / "ranking.png")
    return list(result.utilities.values())


TORCH_WORKLOADS = [fit_network_reward, train_cnn, train_planner]


def get_process_state():
    return {
        "torch generator": torch.get_rng_state().tolist(),
        "torch threads": torch.get_num_threads(),
        "numpy generator": repr(np.random.get_state()),  # noqa: NPY002
        "python generator": random.getstate(),
        "numpy errors": np.geterr(),
        "rcParams": repr(matplotlib.rcParams),
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        "logging": (logging.root.level, list(logging.root.handlers)),
    }


def run_in_fork(function):
    """Return the result of `function()` in a forked child, or the exception that it raised."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send_result():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    child = context.Process(target=send_result)
    child.start()
    try:
        assert receiver.poll(FORK_TIMEOUT_SECONDS), "the forked child deadlocked"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_user_jitclass_compiles():
    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self):
            self.count = 3

    assert Counter().count == 3


def test_compile_notice_is_logged_once_and_leaves_no_listener(tmp_path, monkeypatch, caplog):
    def add_one(value):
        return value + 1

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit._CompileListener, "was_logged", False)
    numba.njit(add_one)(1)
    assert not caplog.messages
    dispatcher = jit.jit_compile(add_one)
    assert (dispatcher(1), dispatcher(1.5)) == (2, 2.5)
    assert caplog.messages == ["Compiling relrat's inner loops; later runs skip this."]
    assert not event._registered["numba:compile"]


@pytest.mark.parametrize("workload", [*TORCH_WORKLOADS, fit_and_plot])
def test_process_state_is_unchanged_and_does_not_affect_results(workload, tmp_path, monkeypatch):
    accelerator_seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", accelerator_seeds.append)
    expected = workload(tmp_path)  # also triggers the libraries' lazy imports
    torch.rand(1)
    state = get_process_state()
    np.testing.assert_array_equal(workload(tmp_path), expected)
    assert get_process_state() == state
    assert accelerator_seeds == []


@requires_fork
@ignore_fork_warning
def test_polars_entry_points_raise_in_forked_child(tmp_path):
    comparisons = universities()
    result = fit(comparisons)
    audit_result = audit(pl.DataFrame({"winner": ["x", "y", "x"], "loser": ["y", "z", "z"]}))
    entry_points = {
        "fit": lambda: fit(comparisons),
        "audit": lambda: audit(comparisons),
        "find_winner": lambda: find_winner(comparisons),
        "first_questions": lambda: first_questions(["a", "b", "c"], 3),
        "export_queries": lambda: export_queries([], tmp_path),
        "Fit.items": lambda: result.items,
        "Fit.raters": lambda: result.raters,
        "Fit.problems": lambda: result.problems,
        "Fit.validation": lambda: result.validation,
        "Fit.predict": lambda: result.predict(comparisons),
        "Fit.next": lambda: result.next(3),
        "Fit.to_dict": result.to_dict,
        "Fit.report": lambda: result.report(tmp_path / "report.html"),
        "Fit.plot": lambda: result.plot(tmp_path / "ranking.png"),
        "Audit.rows": lambda: audit_result.rows,
        "Audit.preferences": audit_result.preferences,
        "Audit.problems": lambda: audit_result.problems,
        "Audit.__repr__": lambda: repr(audit_result),
    }
    for name, entry_point in entry_points.items():
        error = run_in_fork(entry_point)
        assert isinstance(error, RuntimeError), name
        assert "'spawn'" in str(error), name
    assert run_in_fork(lambda: result.utilities) == result.utilities
    assert fit(comparisons).utilities == result.utilities


@requires_fork
def test_fit_works_in_child_forked_before_polars_is_used():
    script = """
import os, signal, sys
from relrat_gym import fit
from relrat_gym.ranking.examples import universities
if os.fork() == 0:
    signal.alarm(200)
    print(fit(universities()).converged)
else:
    os.wait()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True\n"


@requires_fork
@ignore_fork_warning
@pytest.mark.parametrize("workload", TORCH_WORKLOADS)
def test_torch_workloads_complete_in_forked_child(workload, tmp_path, request):
    thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(thread_count))
    torch.set_num_threads(1)
    expected = workload(tmp_path)
    torch.set_num_threads(2)
    torch.ones(10**6).tanh()  # starts the OpenMP pool
    result = run_in_fork(lambda: (workload(tmp_path), torch.get_num_threads()))
    np.testing.assert_equal(result, (expected, 2))
