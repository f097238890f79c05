"""Trajectories, queries, demonstrations and calibration."""

import math
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax

from relrat_gym.feedback.rollouts import demonstration_task, roll_out
from relrat_gym.preferences.calibration import calibrate
from relrat_gym.preferences.demonstrations import Demonstration, SoftPlan, Task
from relrat_gym.preferences.trajectories import BestOf, Comparison, EStop, Trajectory


def make_segment(*rewards):
    steps = np.arange(len(rewards))
    return Trajectory(steps, steps, steps, rewards=np.array(rewards, float))


def compute_probability(query, rationality=1.0):
    return math.exp(query.compute_log_likelihood(query.steps.rewards, rationality))


def compute_finite_differences(function, point):
    steps = 1e-6 * np.eye(len(point))
    return np.array([function(point + step) - function(point - step) for step in steps]) / 2e-6


@pytest.fixture(scope="module")
def frozen_lake_task():
    return demonstration_task(gym.make("FrozenLake-v1"), horizon=5, discount=0.9)


@pytest.fixture
def one_step_task():
    """One state, and two terminal actions with the rewards 1 and 0."""
    transitions = sparse.csr_array((2, 1))
    return Task(np.zeros(1), np.ones(1), transitions, make_segment(1, 0), sparse.csr_array(np.eye(2)), 1, 0.9)


def test_padding_repeats_the_final_state_with_zero_reward():
    segment = Trajectory([0, 1], [5, 6], [1, 2], rewards=[1.0, 3]).pad_to_length(4)
    assert segment.observations.tolist() == [0, 1, 2, 2]
    assert segment.rewards.tolist() == [1, 3, 0, 0]
    assert segment.live.tolist() == [True, True, False, False]


def test_concatenation_drops_fields_that_a_segment_lacks():
    trajectory = Trajectory.concatenate([make_segment(1, 2), Trajectory([7], [8], [9])])
    assert trajectory.actions.tolist() == [0, 1, 8]
    assert trajectory.rewards is None


def test_comparison_likelihood_is_logistic_in_the_return_difference():
    query = Comparison([make_segment(2, 1), make_segment(0, 2)])
    assert compute_probability(query.answered("a")) == pytest.approx(0.731059, abs=1e-6)
    assert compute_probability(query.answered("b")) == pytest.approx(0.268941, abs=1e-6)
    assert compute_probability(query.answered("tie")) == pytest.approx(
        math.sqrt(0.731059 * 0.268941), abs=1e-6
    )


def test_e_stop_likelihood_is_the_softmax_of_prefix_returns():
    # The prefix returns (0, 1, −1) are (1, 2, 0) minus a constant.
    probabilities = [compute_probability(EStop(make_segment(1, -2), answer=stop)) for stop in range(3)]
    assert probabilities == pytest.approx([0.244728, 0.665241, 0.090031], abs=1e-6)


def test_one_step_soft_value_matches_hand_calculation(one_step_task):
    rewards = one_step_task.steps.rewards
    assert SoftPlan(one_step_task, rewards, 2.0).start_values[0] == pytest.approx(1.2461, abs=5e-5)
    assert SoftPlan(one_step_task, rewards, 1.0).start_values[0] == pytest.approx(np.logaddexp(1, 0))
    demonstration = Demonstration(one_step_task, 0, answer=([0], [0]))
    assert compute_probability(demonstration, 2.0) == pytest.approx(0.880797, abs=1e-6)


def test_soft_plan_matches_a_naive_recursion(frozen_lake_task):
    transition_table = gym.make("FrozenLake-v1").unwrapped.P
    values = np.zeros(16)
    for _ in range(5):
        q_values = np.zeros((16, 4))
        for state, action in np.ndindex(q_values.shape):
            for probability, next_state, reward, terminated in transition_table[state][action]:
                q_values[state, action] += probability * (
                    reward + 0.9 * values[next_state] * (not terminated)
                )
        policy = softmax(3 * q_values, axis=1)
        values = (policy * (q_values - np.log(policy))).sum(axis=1)
    plan = SoftPlan(frozen_lake_task, frozen_lake_task.steps.rewards, 3.0)
    np.testing.assert_allclose(plan.q_values[0], q_values.T)


def test_calibration_returns_the_empirical_log_odds():
    query = Comparison([make_segment(1), make_segment(0)])
    answers = [query.answered(answer, "ann") for answer in "aaab"]
    assert calibrate(answers) == {"comparison": pytest.approx(math.log(3), abs=1e-6)}
    answers += [query.answered(answer, "bob") for answer in "abbb"]
    assert calibrate(answers, per_rater=True)["bob", "comparison"] == pytest.approx(-math.log(3), abs=1e-6)


def test_calibration_is_moderate_for_error_free_answers():
    query = Comparison([make_segment(1), make_segment(0)], answer="a")
    assert 5 < calibrate([query] * 3)["comparison"] < 100


def test_information_gain_matches_hand_calculation(one_step_task):
    rng = np.random.default_rng(0)
    reward_samples = np.array([[1.0, -1.0], [0.0, 0.0]])
    query = Comparison([make_segment(0), make_segment(0)])
    assert query.compute_information_gain(reward_samples, 1.0, rng) == pytest.approx(0.110944, abs=1e-6)
    # A one-step demonstration with two actions is the same question.
    estimate = Demonstration(one_step_task, 0).compute_information_gain(
        np.tile(reward_samples, 500), 1.0, rng
    )
    assert estimate == pytest.approx(0.110944, abs=0.04)


@pytest.mark.parametrize("rationality", [1.0, 2.5, 0.3, -1.5])
def test_gradients_match_finite_differences(frozen_lake_task, rationality):
    segment = make_segment(0, 0, 0)
    for query in (
        Comparison([segment, segment], answer="b"),
        Comparison([segment, segment], answer=0.3),
        BestOf([segment] * 4, answer="c"),
        EStop(segment, answer=1),
        Demonstration(frozen_lake_task, 0, answer=([0, 4, 4, 8], [1, 0, 2, 3])),
    ):
        rewards = np.random.default_rng(0).normal(size=len(query.steps))
        expected = compute_finite_differences(
            partial(query.compute_log_likelihood, rationality=rationality), rewards
        )
        np.testing.assert_allclose(query.compute_gradient(rewards, rationality), expected, atol=1e-6)


def test_jacobian_matches_finite_differences(frozen_lake_task):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(len(frozen_lake_task.steps), 3))
    weights = rng.normal(size=3)

    def solve_task(weights):
        return SoftPlan(frozen_lake_task, features @ weights, 2.0)

    expected = compute_finite_differences(lambda weights: solve_task(weights).q_values, weights)
    jacobian = solve_task(weights).compute_jacobian(features)
    np.testing.assert_allclose(np.moveaxis(jacobian, -1, 0), expected, atol=1e-6)


def test_recorded_episode_converts_to_a_demonstration():
    env = gym.make("PacMan5x5-v0")
    task = demonstration_task(env, horizon=5)
    episode = roll_out(env, 3, seed=0)
    states, actions = Demonstration.of(task, episode).answer
    np.testing.assert_array_equal(task.observations[states], episode.observations)
    np.testing.assert_array_equal(actions, episode.actions)
    with pytest.raises(ValueError, match="is no state of the task"):
        Demonstration.of(task, replace(episode, observations=episode.observations + 50))


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda _: Comparison([make_segment(1, 2), make_segment(1)]), r"equal length.*\[2, 1\]"),
        (lambda _: Comparison([make_segment(1)] * 3), "two segments, not 3"),
        (lambda _: Comparison([make_segment(1)] * 2, answer="c"), "not 'c'"),
        (lambda _: Comparison([make_segment(1)] * 2, answer=math.nan), "not nan"),
        (lambda _: BestOf([make_segment(1)] * 3, answer=3), "from 0 to 2, not 3"),
        (lambda _: EStop(make_segment(1, 2), answer=3), "within its trajectory.*0 to 2, not 3"),
        (lambda _: EStop(make_segment(1, 2), answer=-1), "within its trajectory"),
        (lambda _: EStop(make_segment(1, 2), answer=0.5), "whole number"),
        (lambda _: make_segment(1, math.inf), "rewards must be finite, but step 1 has inf"),
        (lambda _: Trajectory([1, 2], [1], [1]), "observations of shape"),
        (lambda task: Demonstration(task, 0, answer=([0] * 6, [0] * 6)), "horizon of 5"),
        (lambda task: Demonstration(task, 0, answer=([0], [4])), "actions are integers from 0 to 3"),
        (lambda task: Demonstration(task, 16), "from 0 to 15"),
        (lambda _: calibrate([EStop(replace(make_segment(1), rewards=None), answer=0)]), "have `rewards`"),
    ],
)
def test_invalid_feedback_is_rejected(frozen_lake_task, construct, message):
    with pytest.raises(ValueError, match=message):
        construct(frozen_lake_task)
