"""`relrat compare` with the user's own modules, and its worker processes."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

FACTORY_SOURCE = """
import gymnasium as gym
from relrat_agents.baselines import Tamer

def make_lake(size):
    return gym.make("FrozenLake-v1", map_name=f"{size}x{size}", is_slippery=False)
"""
AGENT_SOURCE = """
class ConstantAgent:
    def __init__(self, env, seed): pass
    def act(self, observation): return 2
    def observe(self, info): pass

class IdleAgent:
    def __init__(self, env, seed): pass
    def learn(self, episodes): pass

def advise_worst(situation):
    return int(situation.utilities.argmin())
"""
SHORT_COMMAND = ["compare", "--trials", 2, "--episodes", 5]


def read_arm_results(directory):
    return json.loads((directory / "results/compare.json").read_text())["arms"]


def wait_until(condition, deadline):
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def count_workers(process):
    return sum("LokyProcess" in " ".join(child.cmdline()) for child in process.children())


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_command_accepts_factories_for_the_env_wrappers_and_arms(relrat_in_process, tmp_path):
    (tmp_path / "custom.py").write_text(FACTORY_SOURCE)
    output = relrat_in_process(
        *SHORT_COMMAND,
        *("--jobs", 1, "--format", "pdf"),
        *("--env", "custom:make_lake()", "--env-arg", "size=4"),
        *("--wrapper", "gymnasium.wrappers:TimeLimit(max_episode_steps=9)"),
        *("--arms", "estimated, custom:Tamer(rate=0.2)"),
    )
    assert "paired by seed" in output
    assert (tmp_path / "results/compare.pdf").read_bytes().startswith(b"%PDF")
    assert np.shape(read_arm_results(tmp_path)["custom:Tamer(rate=0.2)"]["returns"]) == (2, 5)


@pytest.mark.parametrize(
    ("option", "spec", "prefix"),
    [("--arms", "custom:Tamer(lr=1)", "arm"), ("--env", "custom:make_lake()", "env")],
)
def test_error_names_the_invalid_factory(relrat_in_process, tmp_path, option, spec, prefix):
    (tmp_path / "custom.py").write_text(FACTORY_SOURCE)
    assert f"{prefix} {spec}: " in relrat_in_process(*SHORT_COMMAND, "--jobs", 1, option, spec, fails=True)


def test_command_runs_custom_agents_and_trainers(relrat, relrat_in_process, tmp_path):
    (tmp_path / "custom.py").write_text(AGENT_SOURCE)
    command = [*SHORT_COMMAND, "--trainers", "1, Late(10, 2), custom.advise_worst"]
    output = relrat(*command, "--arms", "drift,vote,shaping,custom:ConstantAgent", "--jobs", 2)
    assert "custom:ConstantAgent" in output
    results = read_arm_results(tmp_path)["custom:ConstantAgent"]
    assert results["rationalities"] is None
    assert max(results["mean_return"]) < -480
    assert "played 0" in relrat_in_process(*command, "--arms", "custom:IdleAgent", fails=True)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_when_the_command_is_killed(signal_number, tmp_path):
    options = ["--arms", "vote", "--trials", "5000", "--episodes", "200", "--jobs", "2"]
    command = [sys.executable, "-m", "relrat_gym.cli", "compare", *options]
    process = psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 90
    workers = []
    try:
        wait_until(lambda: count_workers(process) >= 2, deadline)
        workers = process.children()
        process.send_signal(signal_number)
        process.wait()
        wait_until(lambda: not any(map(is_alive, workers)), deadline)
        assert len(workers) >= 2
        assert not any(map(is_alive, workers))
    finally:
        _, remaining_processes = psutil.wait_procs([process, *workers], timeout=0)
        for remaining_process in remaining_processes:
            remaining_process.kill()
