"""`relrat compare`, `sweep`, `train`, `watch` and `oracle`."""

import json
import os

import polars as pl
import pytest
from PIL import Image

CORRIDOR_MODULE = """
import gymnasium as gym

class Corridor(gym.Env):
    observation_space = gym.spaces.Discrete(6)
    action_space = gym.spaces.Discrete(2)
    initial_state_distrib = [1, 0, 0, 0, 0, 0]
    P = {
        state: {0: [(1, max(state - 1, 0), -1, False)], 1: [(1, min(state + 1, 5), -1, state == 5)]}
        for state in range(6)
    }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        _, self.state, reward, terminated = self.P[self.state][action][0]
        return self.state, reward, terminated, False, {}

gym.register("Corridor-v0", Corridor)
"""


def test_compare_saves_and_prints_its_results(relrat_in_process, tmp_path):
    stdout = relrat_in_process(
        "compare", "--trials", 3, "--episodes", 40, "--beta", "2,-1", "-L", "0.5,0.1", "--jobs", 1
    )
    results = json.loads((tmp_path / "results/compare.json").read_text())
    assert results["experiment"]["feedback_likelihood"] == [0.5, 0.1]
    assert list(results["arms"]) == ["estimated", "fixed", "ideal"]
    mean_regret_in_thousands = sum(results["arms"]["ideal"]["regret"]) / 3000
    assert f"{mean_regret_in_thousands:.1f} ±" in stdout
    with Image.open(tmp_path / "results/compare.png") as image:
        assert image.width > 1000


def test_compare_imports_an_environment_from_the_working_directory(relrat, tmp_path):
    (tmp_path / "corridor.py").write_text(CORRIDOR_MODULE)
    # Unlike the installed script, `python -m` would put the working directory on sys.path.
    environ = os.environ | {"PYTHONSAFEPATH": "1"}
    stdout = relrat("compare", "--env", "corridor:Corridor-v0", "--trials", 3, "--episodes", 200, env=environ)
    arms = json.loads((tmp_path / "results/compare.json").read_text())["arms"]
    assert arms["estimated"]["mean_return"][-1] == -6
    assert f"{sum(arms['ideal']['regret']) / 3:.1f} ±" in stdout
    assert "thousands" not in stdout


def test_sweep_runs_each_likelihood(relrat_in_process, tmp_path):
    relrat_in_process(
        "sweep", "-L", 0, "-L", 1, "--arms", "fixed", "--trials", 1, "--episodes", 100, "--jobs", 1
    )
    table = pl.read_csv(tmp_path / "results/sweep/regrets.csv")
    regret_by_likelihood = dict(table["likelihood", "regret"].rows())
    assert list(regret_by_likelihood) == [0, 1]
    assert regret_by_likelihood[1] < regret_by_likelihood[0]


def test_agent_trained_on_a_custom_layout_can_be_watched(
    relrat, relrat_in_process, tmp_path, headless_environ
):
    (tmp_path / "maze.txt").write_text("P..o\r\n####\r\n...G\r\n", encoding="utf-8-sig")
    assert "95% interval" in relrat_in_process("train", "--layout", "maze.txt", "--episodes", 300, "-L", 1)
    watch_arguments = ["watch", "results/agent.npz", "--layout", "maze.txt", "--episodes", 1]
    relrat_in_process(*watch_arguments, "--gif", "play.gif")
    with Image.open(tmp_path / "play.gif") as gif:
        assert gif.n_frames == 3
    assert "--gif" in relrat(*watch_arguments, fails=True, env=headless_environ)


def test_saved_oracle_is_rejected_for_another_environment(relrat_in_process):
    assert "greedy policy returns" in relrat_in_process("oracle", "--steps", 1000)
    relrat_in_process("train", "--oracle", "results/oracle.npz", "--episodes", 2)
    error = relrat_in_process("train", "--oracle", "results/oracle.npz", "--env", "PacMan9x6-v0", fails=True)
    assert "another game" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "--beta", "1,high"], "'1,high'"),
        (["compare", "-L", "2"], "between 0 and 1"),
        (["compare", "--env", "Pacman-v9"], "Pacman"),
        (["compare", "--arms", "best"], "'best'"),
        (["compare", "--trials", 10**9], "limit"),
        (["train", "--layout", "bad.txt"], "bad.txt: layout line 2"),
        (["watch", "bad.txt"], "bad.txt is damaged"),
    ],
)
def test_error_message_names_the_invalid_input(relrat_in_process, tmp_path, arguments, message):
    (tmp_path / "bad.txt").write_text("P.o\n.?G\n")
    assert message in relrat_in_process(*arguments, fails=True)
