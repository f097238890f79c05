"""Inference of rewards and biases through the exact planner."""

import subprocess
import sys
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.biases import Demonstration, demonstrate, fit_rewards, learn_bias, share_of_optimal
from relrat_agents.biases.exact_planner import compute_q_jacobian
from relrat_agents.biases.joint_model import build_joint_model
from relrat_gym.envs.biased_planning import Bias, compute_delayed_q_values
from relrat_gym.envs.grid import parse_grid, random_grid
from relrat_gym.feedback.demonstrators import BIASES, Demonstrator

UNKNOWN_SEEDS = range(500, 508)
KNOWN_SEEDS = range(508, 516)
UNKNOWN_GRIDS = [random_grid(seed, 10, 5) for seed in UNKNOWN_SEEDS]
KNOWN_GRIDS = [random_grid(seed, 10, 5) for seed in KNOWN_SEEDS]


@pytest.mark.parametrize("bias", [Bias(), Bias(impatience=1, confidence=3), Bias(horizon=1), Bias(horizon=4)])
def test_q_jacobian_matches_finite_differences(bias):
    model = build_joint_model([replace(random_grid(0, 5), rewards=np.zeros((5, 5)))])
    point, direction = np.random.default_rng(0).normal(size=(2, model.n_states + 1))

    def compute_q_values(coefficients):
        rewards = coefficients[:-1, None, None] + coefficients[-1] * model.rewards
        return compute_delayed_q_values(replace(model, rewards=rewards), bias)

    plan = np.column_stack([q_values.argmax(axis=1) for q_values in compute_q_values(point)])
    jacobian = compute_q_jacobian(bias.make_subjective_model(model), bias.delay_weights, plan, 0.95)
    step = 1e-5 * direction
    expected = (compute_q_values(point + step)[0] - compute_q_values(point - step)[0]) / 2e-5
    assert np.allclose((jacobian @ direction).T, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("true_bias", "description"),
    [
        (Bias(rationality=0.3), "plans without bias"),
        (Bias(impatience=0.6, rationality=2), "naive discounting"),
        (Bias(impatience=2, sophisticated=True, rationality=1), "sophisticated discounting"),
        (Bias(horizon=7), "only 7 steps ahead, and chooses greedily"),
        (Bias(confidence=3, rationality=0.5), "overconfident"),
        (Bias(horizon=5, confidence=0.4, rationality=1), "5 steps ahead and is underconfident"),
    ],
)
def test_bias_is_recovered_from_grids_with_known_rewards(true_bias, description):
    fit = learn_bias(demonstrate(UNKNOWN_GRIDS, true_bias), demonstrate(KNOWN_GRIDS, true_bias))
    assert fit.bias.horizon == true_bias.horizon
    for name in ("impatience", "confidence", "rationality"):
        assert getattr(fit.bias, name) == pytest.approx(getattr(true_bias, name), rel=0.2)
    assert description in str(fit)
    assert fit.identified
    assert share_of_optimal(UNKNOWN_GRIDS, fit.rewards) > 0.9


def test_fit_rewards_recovers_the_true_scale():
    bias = Bias(horizon=6, rationality=2)
    rewards = fit_rewards(demonstrate(UNKNOWN_GRIDS, bias), bias)
    expected = np.array([grid.rewards for grid in UNKNOWN_GRIDS])
    assert np.linalg.norm(rewards - expected) < 0.15 * np.linalg.norm(expected)


def test_horizon_is_recovered_without_reading_any_true_reward():
    demonstrations = demonstrate(UNKNOWN_GRIDS[:5], Bias(horizon=6, rationality=1))
    fit = learn_bias(demonstrations)
    redacted_fit = learn_bias([demonstration.without_rewards() for demonstration in demonstrations])
    assert fit.bias.horizon == 6
    assert "few cells pay" in str(fit)
    assert np.array_equal(fit.rewards, redacted_fit.rewards)


def test_greedy_choices_without_known_rewards_are_reported_as_unidentified():
    fit = learn_bias(demonstrate(UNKNOWN_GRIDS, BIASES["naive"]))
    assert not fit.identified
    assert "cannot tell bias from reward" in str(fit)


def test_rivals_are_reported_for_three_choices():
    grid = KNOWN_GRIDS[0]
    fit = learn_bias([], [Demonstration.from_steps(grid, [grid.start] * 3, [0, 1, 1])])
    assert not fit.identified
    assert "cannot tell this from someone who" in str(fit)


def test_poor_fit_is_reported_for_a_bias_outside_the_family():
    assert "only the nearest" in str(learn_bias([], demonstrate(KNOWN_GRIDS, BIASES["noisy risk-averse"])))


def record_episodes(seed, bias):
    """Return the demonstration of 20 episodes of 15 steps on the grid of `seed`."""
    env = gym.make("GridWorld-v0", grid_seed=seed, size=10, n_rewards=5)
    demonstrator = Demonstrator(env, bias, seed=seed)
    cells = []
    actions = []
    for episode in range(20):
        cell, _ = env.reset(seed=episode, options={"start": "anywhere"})
        for _ in range(15):
            action, _ = demonstrator.predict(cell)
            cells.append(cell)
            actions.append(action)
            cell, *_ = env.step(action)
    return Demonstration.from_steps(env.unwrapped.grid, cells, actions)


def test_bias_is_recovered_from_recorded_episodes():
    bias = Bias(horizon=5, rationality=1)
    unknown = [record_episodes(seed, bias) for seed in UNKNOWN_SEEDS]
    known = [record_episodes(seed, bias) for seed in KNOWN_SEEDS]
    fit = learn_bias(unknown, known)
    assert fit.bias.horizon == 5
    assert fit.bias.rationality == pytest.approx(1, rel=0.15)
    assert share_of_optimal(UNKNOWN_GRIDS, fit.rewards) > 0.85


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: learn_bias([]), "no demonstrations"),
        (lambda demonstrations: learn_bias([], demonstrations, discount=1), "discount"),
        (lambda demonstrations: fit_rewards(demonstrations, Bias(lapse=0.1)), "lapses"),
        (lambda _: learn_bias(demonstrate([random_grid(0, 50)], Bias(horizon=1))), "1,250 open cells"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    demonstrations = demonstrate([parse_grid("A 1 #")], Bias())
    with pytest.raises(ValueError, match=message):
        call(demonstrations)


def test_exact_planner_does_not_import_torch():
    code = "import sys; from relrat_agents.biases import learn_bias; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
