"""Simulated trainers who answer trajectory queries."""

import math

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.feedback.rollouts import demonstration_task, random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer, bpref_trainers
from relrat_gym.preferences.calibration import calibrate
from relrat_gym.preferences.demonstrations import Demonstration
from relrat_gym.preferences.trajectories import QUERY_TYPES, Comparison, Trajectory


@pytest.fixture
def trainers():
    return bpref_trainers(skip_below=1.0, tie_within=0.5, seed=0)


@pytest.fixture(scope="module")
def pendulum_trajectory():
    return roll_out(gym.make("Pendulum-v1"), 1000, seed=0)


def make_comparison(rewards_a, rewards_b):
    steps = np.arange(len(rewards_a))
    segments = [Trajectory(steps, steps, steps, rewards=rewards) for rewards in (rewards_a, rewards_b)]
    return Comparison(segments)


@pytest.mark.parametrize(
    ("name", "return_difference", "sample_count", "expected_accuracy", "tolerance"),
    [("perfect", 0.01, 50, 1, 0), ("noisy", 1.0, 1500, 0.731, 0.035), ("mistaken", 0.01, 1500, 0.9, 0.025)],
)
def test_bpref_trainer_has_expected_accuracy(
    trainers, name, return_difference, sample_count, expected_accuracy, tolerance
):
    query = make_comparison([return_difference], [0.0])
    accuracy = np.mean([trainers[name](query) == "a" for _ in range(sample_count)])
    assert accuracy == pytest.approx(expected_accuracy, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "rewards_a", "rewards_b", "expected_answer"),
    [
        ("skipping", [0.9], [0.0], None),
        ("skipping", [1.1], [0.0], "a"),
        ("indifferent", [0.0], [0.4], "tie"),
        ("indifferent", [0.0], [0.6], "b"),
        ("myopic", [1.0, 0.0], [0.0, 0.89], "a"),
        ("myopic", [1.0, 0.0], [0.0, 0.91], "b"),
    ],
)
def test_bpref_trainer_changes_answer_at_its_threshold(trainers, name, rewards_a, rewards_b, expected_answer):
    assert trainers[name](make_comparison(rewards_a, rewards_b)) == expected_answer


@pytest.mark.parametrize("query_type", QUERY_TYPES)
def test_calibration_recovers_rationality_in_continuous_env(pendulum_trajectory, query_type):
    queries = random_queries(pendulum_trajectory, 400, 5, query_type, seed=0)
    trainer = TrajectoryTrainer(0.1, seed=0)
    estimates = calibrate(query.answered(trainer(query)) for query in queries)
    assert estimates == {query_type: pytest.approx(0.1, rel=0.25)}


def test_optimal_demonstration_stops_at_termination():
    task = demonstration_task(gym.make("PacMan5x5-v0", layout="P.o#G"), horizon=9)
    _, actions = TrajectoryTrainer(math.inf, seed=0)(Demonstration(task, 0))
    assert actions.tolist() == [1, 1]


def test_calibration_recovers_rationality_from_demonstrations():
    task = demonstration_task(gym.make("GridWorld-v0", layout="-1 A . 1"), horizon=8)
    query = Demonstration(task, 1)
    trainer = TrajectoryTrainer(0.7, seed=0)
    estimates = calibrate(query.answered(trainer(query)) for _ in range(60))
    assert estimates == {"demonstration": pytest.approx(0.7, rel=0.25)}


def test_trainer_skips_query_type_without_rationality():
    assert TrajectoryTrainer({"e-stop": 1.0})(make_comparison([1.0], [0.0])) is None


@pytest.mark.parametrize(
    ("name", "value"), [("rationality", math.nan), ("rationality", {"estop": 1}), ("mistake_probability", 2)]
)
def test_trainer_rejects_invalid_argument(name, value):
    with pytest.raises(ValueError, match=name):
        TrajectoryTrainer(**{name: value})
