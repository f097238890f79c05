"""`relrat teach`, with real key events on a virtual X display."""

import json
import shutil
import subprocess
import sys
import time

import gymnasium as gym
import pytest

from relrat_gym.feedback.advice_log import read_advice

WINDOW_TITLE = "relrat teach"
TIMEOUT_SECONDS = 120
ACTION_UP = 0
ACTION_DOWN = 2


@pytest.fixture
def display_environ(headless_environ):
    """The environment variables that select a new virtual display."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x720x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            display_number = server.stdout.readline().strip()
            yield headless_environ | {"DISPLAY": f":{display_number}", "SDL_VIDEODRIVER": "x11"}
        finally:
            server.terminate()


def run_xdotool(environ, *arguments):
    """Run xdotool with `arguments` on the display of `environ`, and return its stdout."""
    command = ["xdotool", *arguments]
    return subprocess.run(command, env=environ, capture_output=True, text=True, timeout=30).stdout


def try_focus_window(environ):
    """Give the teaching window on the display of `environ` the focus, and return whether it kept it."""
    run_xdotool(environ, "search", "--onlyvisible", "--name", WINDOW_TITLE, "windowfocus")
    time.sleep(0.5)  # SDL may still replace its first window
    return WINDOW_TITLE in run_xdotool(environ, "getwindowfocus", "getwindowname")


def wait_until(condition, process):
    """Poll until `condition()` is true, `process` exits or `TIMEOUT_SECONDS` have passed."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


def run_teach(directory, environ, arguments, keys, should_kill=lambda: False):
    """Run `relrat teach` with `arguments`, press `keys`, and return its stdout once it exits or is killed."""
    command = [sys.executable, "-m", "relrat_gym.cli", "teach", *arguments]
    with subprocess.Popen(command, cwd=directory, env=environ, stdout=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: try_focus_window(environ), process)
            run_xdotool(environ, "key", "--delay", "60", *keys.split())
            wait_until(should_kill, process)
        finally:
            process.kill()
        return process.stdout.read()


def test_session_of_two_trainers_resumes_after_a_kill(display_environ, relrat_in_process, tmp_path):
    log_path = tmp_path / "results/advice.jsonl"
    env = gym.make("PacMan5x5-v0")
    run_teach(
        tmp_path,
        display_environ,
        ["Ann", "Bob"],
        "Down space Tab n Up",
        should_kill=lambda: len(read_advice(log_path, env)) == 3,
    )
    first, second, third = read_advice(log_path, env)
    assert (first.rater, first.observation, first.advice) == ("Ann", (0, 24, 2, 1, 1), ACTION_DOWN)
    assert (second.rater, second.observation[0], second.advice) == ("Ann", 5, second.action)
    assert (third.rater, third.advice) == ("Bob", ACTION_UP)

    stdout = run_teach(tmp_path, display_environ, ["Cy", "--beta", "10", "-L", "1"], "Right Escape")
    assert "Resuming from 3 answers" in stdout
    assert "Saved results/advice.npz" in stdout
    assert [record.rater for record in read_advice(log_path, env)[3:]] == ["Cy", "sim 0: β = 10"]

    raters = json.loads(relrat_in_process("fit", log_path, "--json"))["raters"]
    assert {row["rater"] for row in raters} == {"Ann", "Bob", "Cy", "sim 0: β = 10"}
    assert "Bob" in relrat_in_process("train", "--log", log_path)
    relrat_in_process("watch", "results/agent.npz", "--episodes", 1, "--gif", "taught.gif")


def test_teach_without_a_display_fails_and_writes_nothing(relrat, tmp_path, headless_environ):
    assert "no display" in relrat("teach", fails=True, env=headless_environ)
    assert not list(tmp_path.iterdir())
