"""A write that is interrupted leaves the previous file whole.

A file size limit stops each write part-way. With SIGXFSZ at its default the process is killed. With the
signal ignored, the write fails as it does on a full disk.
"""

import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.saved_files import SAVED_DIRECTORY

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")

KILLED = "SIG_DFL"
DISK_FULL = "SIG_IGN"

PREAMBLE = """
import resource, signal, sys
repository_root, name, signal_handler = sys.argv[1:]
sys.path.append(repository_root)
from tests.support.saved_files import load_saved_file

def limit_file_size(max_bytes):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, getattr(signal, signal_handler))
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
"""

SAVE_SCRIPT = """
loaded = load_saved_file(name, directory=".")
if name.startswith("queries"):
    from relrat_agents.rewards import save_queries
    save = lambda path: save_queries(path, loaded)
elif name.startswith("oracle"):
    from relrat_gym.feedback.oracles.tabular import save_oracle
    save = lambda path: save_oracle(path, loaded.unwrapped, loaded.oracle.values, {})
else:
    save = loaded.save
limit_file_size(300)
save(name)
"""

WRITE_SCRIPT = """
if name.endswith(".json"):
    from relrat_agents import Experiment, compare
    write = compare(Experiment(episodes=3), ["vote"], 2, jobs=1).save
elif name.endswith(".jsonl"):
    import gymnasium as gym
    from relrat_gym.feedback.advice_log import AdviceLog
    log = AdviceLog(name, gym.make("PacMan5x5-v0"))
    write = lambda _: log.append("Ann", (0, 24, 2, 1, 1), 0, 1)
elif name.endswith(".csv"):
    from relrat_gym.tables.writers import write_csv
    items = load_saved_file("fit-1.npz").items
    write = lambda path: write_csv(items, path)
else:
    write = load_saved_file("fit-1.npz").plot
write(name)
print(open(name, "rb").read().hex(), flush=True)
limit_file_size(700 if name.endswith(".jsonl") else 100)
write(name)
"""


def run_interrupted_script(script, directory, name, signal_handler):
    """Run `script` in `directory`, check that its write of `name` was interrupted, and return its stdout."""
    arguments = [SAVED_DIRECTORY.parents[1], name, signal_handler]
    command = [sys.executable, "-B", "-c", PREAMBLE + script, *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    if signal_handler == KILLED:
        assert process.returncode == -signal.SIGXFSZ, process.stderr
    else:
        assert f"cannot write {name}" in process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("name", "signal_handler"),
    [
        ("agent-1.npz", KILLED),
        ("oracle-1.npz", KILLED),
        ("fit-1.npz", KILLED),
        ("fit-1.npz", DISK_FULL),
        ("queries-1.npz", KILLED),
        ("planner-1.npz", KILLED),
        ("linear-reward-1.npz", KILLED),
        ("planning-agent-1.npz", KILLED),
    ],
)
def test_interrupted_save_keeps_the_previous_file(tmp_path, name, signal_handler):
    shutil.copy(SAVED_DIRECTORY / name, tmp_path)
    run_interrupted_script(SAVE_SCRIPT, tmp_path, name, signal_handler)
    assert any(tmp_path.glob(".*.part")) == (signal_handler == KILLED)
    assert (tmp_path / name).read_bytes() == (SAVED_DIRECTORY / name).read_bytes()


@pytest.mark.parametrize(
    ("name", "signal_handler"),
    [
        ("items.csv", KILLED),
        ("items.csv", DISK_FULL),
        ("plot.png", KILLED),
        ("compare.json", KILLED),
        ("advice.jsonl", DISK_FULL),
    ],
)
def test_interrupted_output_keeps_the_previous_file(tmp_path, name, signal_handler):
    previous_hex = run_interrupted_script(WRITE_SCRIPT, tmp_path, name, signal_handler)
    assert (tmp_path / name).read_bytes() == bytes.fromhex(previous_hex)
