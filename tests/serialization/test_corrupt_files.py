"""A malformed entry is reported by key, and a bug in a loader is not blamed on the file."""

import json
from functools import cache, reduce
from operator import getitem

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN

from relrat_agents import ActionAdviceAgent
from relrat_agents.rewards import (
    LinearReward,
    RaterLoss,
    StepFeatures,
)
from relrat_agents.rewards.rlhf.checkpoints import load_checkpoint
from relrat_agents.rewards.rlhf.progress import TrainingPlan
from relrat_gym._utils import storage
from relrat_gym._utils.saved_state import CorruptStateError, SavedState
from relrat_gym._utils.storage import open_saved_arrays, save_arrays
from relrat_gym.envs.grid import parse_grid
from relrat_gym.envs.pacman.maze import parse_maze
from tests.support.saved_files import SAVED_DIRECTORY, load_saved_file

DELETED = object()


def load_file(name, directory=SAVED_DIRECTORY):
    """Call `load_saved_file`, or for a checkpoint load it into a DQN agent."""
    if name != "checkpoint-1.npz":
        return load_saved_file(name, directory)
    agent = make_checkpoint_agent()
    agent.replay_buffer.reset()
    learner = LinearReward(StepFeatures(gym.make("CartPole-v1")))
    return load_checkpoint(directory / name, agent, learner, TrainingPlan(150, 15, [5, 10, 15]))


@cache
def make_checkpoint_agent():
    return DQN("MlpPolicy", gym.make("CartPole-v1"), buffer_size=200, policy_kwargs={"net_arch": [4]})


def iterate_paths(value, path=()):
    """Yield the path of every entry of a JSON value, but only of the first and the last item of a list."""
    if isinstance(value, dict | list) and value:
        for key in value if isinstance(value, dict) else {0, len(value) - 1}:
            yield (*path, key)
            yield from iterate_paths(value[key], (*path, key))


def iterate_corruptions(header, arrays):
    """Yield a description, a header and arrays, each time with one entry deleted or malformed."""
    header_text = json.dumps(header)
    for path in iterate_paths(header):
        for replacement in (DELETED, "text", [[]]):
            corrupted = json.loads(header_text)
            parent = reduce(getitem, path[:-1], corrupted)
            if replacement is DELETED:
                del parent[path[-1]]
            else:
                parent[path[-1]] = replacement
            yield (path, replacement), corrupted, arrays
    for key, array in arrays.items():
        replacements = [np.array(0), array[None], array.astype(str)]
        if "array " in key:  # a trajectory's, which are many and may hold text
            if not key.endswith(("array 0", "array 1")):
                continue
            replacements.pop()
        yield (key, DELETED), header, {name: value for name, value in arrays.items() if name != key}
        for replacement in replacements:
            yield (key, replacement.shape, replacement.dtype), header, arrays | {key: replacement}


@pytest.mark.parametrize(
    "name",
    [
        *("agent-2.npz", "agent-3.npz", "agent-4.npz", "agent-5.npz", "agent-6.npz"),
        *("planning-agent-1.npz", "planning-agent-4.npz"),
        *("crowd-fit-1.npz", "fit-2.npz", "fit-3.npz", "linear-reward-1.npz", "network-reward-2.npz"),
        *("queries-1.npz", "oracle-1.npz", "planner-1.npz", "checkpoint-1.npz"),
    ],
)
def test_malformed_entry_loads_or_raises_value_error(monkeypatch, name):
    load_file(name)
    with np.load(SAVED_DIRECTORY / name) as archive:
        arrays = dict(archive)
    header = json.loads(arrays.pop("header").tobytes())
    entries = {}
    monkeypatch.setattr(storage, "read_arrays", lambda _: SavedState(entries))  # avoids writing archives
    unexpected_errors = []
    rejected_count = 0
    for description, corrupted_header, corrupted_arrays in iterate_corruptions(header, arrays):
        entries = corrupted_arrays | {
            "header": np.frombuffer(json.dumps(corrupted_header).encode(), np.uint8)
        }
        try:
            load_file(name)
        except ValueError:
            rejected_count += 1
        except Exception as error:
            unexpected_errors.append((description, error))
    assert unexpected_errors == []
    assert rejected_count > 10


@pytest.mark.parametrize(
    ("name", "key", "shapes"),
    [
        ("agent-3.npz", "habits", "(2, 5), expected (3, 5)"),
        ("agent-4.npz", "weights1", "(63, 64), expected (64, 64)"),
        ("fit-3.npz", "board1.mean", "(9,), expected (10,)"),
        ("planning-agent-3.npz", "root", "(3, 4), expected (4, 4)"),
        ("planner-1.npz", "proxy.bias", "(4,), expected (5,)"),
    ],
)
def test_error_names_the_file_the_key_and_both_shapes(tmp_path, name, key, shapes):
    with np.load(SAVED_DIRECTORY / name) as archive:
        np.savez(tmp_path / name, **dict(archive) | {key: archive[key][1:]})
    with pytest.raises(CorruptStateError) as error:
        load_file(name, tmp_path)
    assert str(error.value).startswith(f"{tmp_path / name} is damaged")
    assert str(error.value).endswith(f"{key!r} has shape {shapes}")


@pytest.mark.parametrize("error_class", [KeyError, IndexError, TypeError])
def test_loader_bug_is_not_reported_as_damage(tmp_path, error_class):
    save_arrays(tmp_path / "file", "thing", 1, {}, {})
    with pytest.raises(error_class), open_saved_arrays(tmp_path / "file", "thing", 1):
        raise error_class


@pytest.mark.parametrize("state", [torch.zeros(9, dtype=torch.uint8), {"counts": torch.zeros(2)}, None])
def test_malformed_rater_loss_state_is_rejected(state):
    with pytest.raises(CorruptStateError, match="RaterLoss is damaged"):
        RaterLoss().load_state_dict({"_extra_state": state})


@pytest.mark.parametrize("utility", [None, lambda observation: observation], ids=["neural", "function"])
def test_agent_that_acted_without_advice_loads(tmp_path, utility):
    env = gym.make("CartPole-v1")
    agent = ActionAdviceAgent(env, utility=utility, trainers=["ann"])
    observation = env.reset(seed=0)[0]
    utilities = agent.utilities(observation)
    agent.save(tmp_path / "agent.npz")
    loaded = ActionAdviceAgent.load(tmp_path / "agent.npz", env, utility)
    np.testing.assert_array_equal(loaded.utilities(observation), utilities)


@pytest.mark.parametrize(
    "name",
    [
        *("agent-1.npz", "factored-agent-1.npz", "planning-agent-1.npz", "oracle-1.npz", "fit-1.npz"),
        *("queries-1.npz", "planner-1.npz", "linear-reward-1.npz", "network-reward-1.npz", "advice-1.jsonl"),
    ],
)
@given(st.floats(0, 1), st.integers(0, 20), st.binary(max_size=4))
def test_spliced_bytes_load_or_raise_value_error(
    tmp_path_factory, name, relative_offset, removed_count, inserted_bytes
):
    content = (SAVED_DIRECTORY / name).read_bytes()
    offset = int(relative_offset * len(content))
    directory = tmp_path_factory.getbasetemp()
    (directory / name).write_bytes(content[:offset] + inserted_bytes + content[offset + removed_count :])
    try:
        load_saved_file(name, directory)
    except ValueError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("parse_layout", "alphabet"), [(parse_maze, "PGo#. \n\r\té"), (parse_grid, "A#. /\n-−+9e0,x")]
)
@given(st.data())
def test_random_layout_is_parsed_or_raises_value_error(parse_layout, alphabet, data):
    try:
        assert parse_layout(data.draw(st.text(alphabet, max_size=12))).walls.size
    except ValueError as error:
        assert "layout" in str(error) or "pellet" in str(error)
