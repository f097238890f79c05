"""Each current format's complete key set. A failure here means that a change has leaked into saved files."""

import io
import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN

from relrat_agents import ActionAdviceAgent, Experiment
from relrat_agents.biases import ValueIterationNetwork
from relrat_agents.experiments.comparison import Comparison as ExperimentComparison
from relrat_agents.planning import PlanningAdviceAgent
from relrat_agents.rewards import (
    LinearReward,
    NetworkReward,
    RaterLoss,
    StepFeatures,
    learn_from_feedback,
    load_queries,
    save_queries,
)
from relrat_agents.rewards.learners.network import build_default_network
from relrat_gym import Fit, LearnedRewardWrapper, PreferenceOracleWrapper, fit
from relrat_gym.collect import Study
from relrat_gym.collect.tasks.items import ItemTask
from relrat_gym.feedback.advice_log import AdviceLog, compute_env_fingerprint
from relrat_gym.feedback.oracles.tabular import save_oracle
from relrat_gym.feedback.rollouts import demonstration_task
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.trajectories import BestOf, Comparison, EStop
from tests.support.saved_files import SAVED_DIRECTORY, load_saved_file, make_small_pacman

NETWORK_KEYS = {"centre", "size", "weights0", "weights1", "weights2", "biases0", "biases1"}
FILTER_KEYS = {"stacks.0.1.weight", "stacks.0.1.bias"}
DRIFT_KEYS = {"grid", "odds", "history", "current_estimates"}


def read_archive(path):
    """Return the header and the arrays of an .npz file, without the product's reader."""
    with np.load(path) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("header").tobytes()), arrays


def get_key_paths(value, prefix=""):
    """Return the dotted path of every key in a JSON value. List items share their list's path."""
    if isinstance(value, list):
        return {path for item in value for path in get_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    nested_paths = {path for key in value for path in get_key_paths(value[key], f"{prefix}{key}.")}
    return nested_paths | {prefix + key for key in value}


def get_saved_keys(path):
    """Return the kind, the version, the header's key paths and the array names but for numbered ones."""
    header, arrays = read_archive(path)
    array_names = {name.rstrip("0123456789") if "array " in name else name for name in arrays}
    return {f"{header['kind']} {header['version']}", *get_key_paths(header, "header."), *array_names}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new.npz"


@pytest.fixture
def rename_class(request):
    """Return a function that changes a class's `__name__` until the test ends."""

    def set_class_name(target):
        request.addfinalizer(partial(setattr, target, "__name__", target.__name__))
        target.__name__ = "Renamed"

    return set_class_name


def make_votes():
    """Return votes with the item, rater, covariate and category names of fit-3.npz."""
    rng = np.random.default_rng(0)
    first_items = rng.integers(3, size=90)
    return pl.DataFrame(
        {
            "rater": np.arange(90) % 3,
            "item_a": first_items,
            "item_b": (first_items + rng.integers(1, 3, 90)) % 3,
            "outcome": rng.choice(["a", "b"], 90),
            "p": rng.normal(size=90),
            "q": rng.normal(size=90),
            "category": ["x", "y"] * 45,
        }
    )


def test_fit_keys(path):
    fit(make_votes(), covariates={"size": ("p", "q")}, by="category", position_bias=False).save(path)
    expected = {
        key for key in get_saved_keys(SAVED_DIRECTORY / "fit-3.npz") if not key.endswith(".threshold_factor")
    }
    assert get_saved_keys(path) == expected


def test_optional_fit_keys_survive_a_round_trip(tmp_path, path):
    header, arrays = read_archive(SAVED_DIRECTORY / "fit-3.npz")
    header["model"]["attributes"] = [{"name": "size", "items": {"0": 1.0}, "raters": {"0": 2.0}}]
    header["model"]["covariates"] = {}
    header["review"]["camps"] = [{"share": 0.5, "members": ["0"], "utilities": {"0": 1.0}}]
    arrays["feature trend"] = np.zeros((3, 0))
    np.savez(tmp_path / "old.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    Fit.load(tmp_path / "old.npz").save(path)
    np.testing.assert_equal(read_archive(path), (header, arrays))


@pytest.mark.parametrize(
    ("settings", "extra_keys"),
    [
        ({}, set()),
        ({"method": "paper"}, set()),
        ({"utility": "factored"}, set()),
        ({"drift": True}, DRIFT_KEYS),
        ({"utility": lambda observation: observation}, {"sizes"}),
        ({"utility": "neural"}, NETWORK_KEYS | {"axes"}),
    ],
)
def test_discrete_agent_keys(path, settings, extra_keys):
    ActionAdviceAgent(PreferenceOracleWrapper(make_small_pacman()), **settings).save(path)
    assert get_saved_keys(path) == get_saved_keys(SAVED_DIRECTORY / "agent-6.npz") | extra_keys


def test_continuous_agent_keys(path):
    env = PreferenceOracleWrapper(gym.make("MountainCarContinuous-v0"), oracle=lambda _: [0.5])
    ActionAdviceAgent(env).save(path)
    assert get_saved_keys(path) == get_saved_keys(SAVED_DIRECTORY / "agent-4.npz") - {"agent 4"} | {
        "agent 6",
        "estimates",
    }


def test_image_agent_keys(path):
    env = gym.Env()
    env.observation_space = Box(0, 255, (5, 5, 3), np.uint8)
    env.action_space = Discrete(2)
    ActionAdviceAgent(env, trainers=["ann"]).save(path)
    array_names = read_archive(path)[1].keys() - read_archive(SAVED_DIRECTORY / "agent-6.npz")[1].keys()
    assert array_names == NETWORK_KEYS | FILTER_KEYS | {"axes"}


def test_planning_agent_keys(path):
    PlanningAdviceAgent(PreferenceOracleWrapper(make_small_pacman()), dynamics="learned").save(path)
    given_dynamics_keys = get_saved_keys(SAVED_DIRECTORY / "planning-agent-4.npz")
    model_keys = {"header.model.steps", "header.model.parents"}
    assert get_saved_keys(path) == given_dynamics_keys - {"weight_covariance"} | model_keys
    load_saved_file("planning-agent-4.npz").save(path)
    assert get_saved_keys(path) == given_dynamics_keys


@pytest.mark.parametrize(
    ("name", "learner_class", "settings"),
    [
        ("linear-reward-3.npz", LinearReward, {}),
        ("network-reward-3.npz", NetworkReward, {"network": lambda size: torch.nn.Linear(size, 1)}),
    ],
)
def test_reward_is_saved_as_it_was_loaded(path, rename_class, name, learner_class, settings):
    rename_class(learner_class)
    learner_class(StepFeatures(gym.make("CartPole-v1")), **settings).load(SAVED_DIRECTORY / name).save(path)
    np.testing.assert_equal(read_archive(path), read_archive(SAVED_DIRECTORY / name))


def test_reward_subclass_is_saved_under_its_class_name(path):
    class CustomReward(LinearReward):
        pass

    features = StepFeatures(gym.make("CartPole-v1"))
    CustomReward(features).fit(load_queries(SAVED_DIRECTORY / "queries-2.npz")).save(path)
    assert read_archive(path)[0]["kind"] == "CustomReward"


def test_default_reward_network_keys():
    network = build_default_network(75, [(slice(0, 75), (5, 5, 3))])
    dense_keys = {f"1.{layer}.{parameter}" for layer in (0, 2, 4) for parameter in ("weight", "bias")}
    assert set(network.state_dict()) == dense_keys | {f"0.{key}" for key in FILTER_KEYS}


def test_query_keys(path):
    segments = load_queries(SAVED_DIRECTORY / "queries-2.npz")[0].segments
    task = demonstration_task(make_small_pacman(), horizon=3)
    save_queries(path, [Comparison(segments), BestOf(segments), EStop(segments[0]), Demonstration(task, 0)])
    header = read_archive(path)[0]
    assert {record["type"]: " ".join(record["fields"]) for record in header["records"]} == {
        "Trajectory": "observations actions next_observations events rewards frames ends",
        "Task": "observations start transitions steps chances horizon discount",
        "Comparison": "rater answer id segments",
        "BestOf": "rater answer id segments",
        "EStop": "rater answer id trajectory",
        "Demonstration": "rater answer id task start",
    }
    assert get_key_paths(header["records"][-2]["fields"]["chances"]) == {"matrix", "matrix.array", "shape"}
    save_queries(path, load_queries(SAVED_DIRECTORY / "queries-2.npz"))
    np.testing.assert_equal(read_archive(path), read_archive(SAVED_DIRECTORY / "queries-2.npz"))


def test_checkpoint_keys(path):
    env = gym.make("CartPole-v1")
    env = LearnedRewardWrapper(env, LinearReward(StepFeatures(env)))
    agent = DQN("MlpPolicy", env, buffer_size=200, learning_starts=200, policy_kwargs={"net_arch": [4]})
    shutil.copy(SAVED_DIRECTORY / "checkpoint-1.npz", path)
    learn_from_feedback(agent, {"ann": TrajectoryTrainer(9)}, 150, 15, rounds=3, length=5, checkpoint=path)
    assert read_archive(path)[0]["steps"] >= 150
    assert get_saved_keys(path) == get_saved_keys(SAVED_DIRECTORY / "checkpoint-1.npz")


def test_rater_loss_keys():
    state = RaterLoss(["ann"]).state_dict()
    assert list(state) == ["_extra_state"]
    with np.load(io.BytesIO(state["_extra_state"].numpy().tobytes())) as archive:
        assert list(archive) == [
            "format",
            "names",
            "rows",
            "rationalities",
            "loss_rationalities",
            "sample_weights",
            "copy_counts",
            "progress",
        ]
        assert archive["format"] == 5


def test_oracle_keys(path):
    save_oracle(path, make_small_pacman().unwrapped, np.zeros((19, 4)), {})
    assert get_saved_keys(path) == get_saved_keys(SAVED_DIRECTORY / "oracle-1.npz")


def test_planner_is_saved_as_it_was_loaded(path):
    ValueIterationNetwork.load(SAVED_DIRECTORY / "planner-1.npz").save(path)
    np.testing.assert_equal(read_archive(path), read_archive(SAVED_DIRECTORY / "planner-1.npz"))


def test_advice_log_is_written_as_it_was_read(tmp_path):
    def read_records(path):
        records = map(json.loads, Path(path).read_text(encoding="utf-8").splitlines())
        return [record | {"time": "time" in record} for record in records]

    log = AdviceLog(tmp_path / "new.jsonl", make_small_pacman())
    for answer in AdviceLog(
        shutil.copy(SAVED_DIRECTORY / "advice-2.jsonl", tmp_path), make_small_pacman()
    ).answers:
        log.append(answer.rater, answer.observation, answer.action, answer.advice, answer.episode)
    assert read_records(tmp_path / "new.jsonl") == read_records(SAVED_DIRECTORY / "advice-2.jsonl")


@pytest.mark.parametrize(("env_id", "tag"), [("PacMan5x5-v0", "PacManEnv"), ("GridWorld-v0", "GridWorldEnv")])
def test_environment_tag_does_not_depend_on_the_class_name(rename_class, env_id, tag):
    env = gym.make(env_id)
    rename_class(type(env.unwrapped))
    assert compute_env_fingerprint(env).startswith(f"{tag}-")


def test_study_keys(tmp_path):
    def get_study_keys(path):
        columns = """SELECT objects.name, columns.name
            FROM sqlite_master AS objects, pragma_table_info(objects.name) AS columns"""
        with closing(sqlite3.connect(path)) as database:
            queries = [columns, "SELECT 'setting', name FROM settings", "PRAGMA user_version"]
            return {row for query in queries for row in database.execute(query)}

    (tmp_path / "items.csv").write_text("text\n1\n2\n3\n4")
    Study(tmp_path / "new.db", port=0, task=ItemTask(tmp_path / "items.csv", "pair")).close()
    expected = get_study_keys(shutil.copy(SAVED_DIRECTORY / "study-1.db", tmp_path)) | {
        ("setting", "source_item_ids")
    }
    assert get_study_keys(tmp_path / "new.db") == expected


def test_experiment_keys(tmp_path):
    ExperimentComparison(Experiment(), 0.0, {}).save(tmp_path / "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert list(results) == ["version", "experiment", "optimal_return", "arms"]
    assert " ".join(results["experiment"]) == (
        "env layout rationalities feedback_likelihood oracle episodes seed trainers utility budget "
        "utility_scale discount suggestions env_kwargs wrappers"
    )
