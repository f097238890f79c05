"""`ActionAdviceAgent` with continuous actions."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_agents.sb3 import AdviceReward
from relrat_gym import VectorPreferenceOracleWrapper
from relrat_gym.feedback.rollouts import roll_out


def compute_best_torque(observation):
    _, sine, angular_velocity = observation
    return np.clip([3 * sine - 0.3 * angular_velocity], -2, 2)


def measure_squared_error(agent):
    observations = roll_out(gym.make("Pendulum-v1"), 600, agent.act, seed=5).observations
    actions, _ = agent.predict(observations)
    return np.mean((actions - [compute_best_torque(observation) for observation in observations]) ** 2)


def test_advice_is_normal_with_precision_beta(advised):
    env = advised("Pendulum-v1", oracle=compute_best_torque, feedback_likelihood=0.5, utility_scale=2)
    env.reset(seed=0)
    residuals = []
    for _ in range(4000):
        *_, info = env.step(np.zeros(1, np.float32))
        residuals.append(info["advice"][:, 0] - compute_best_torque(info["advice_observation"]))
    assert 1 / np.nanvar(residuals, axis=0) == pytest.approx([2, 20, 0.2], rel=0.1)
    assert np.isnan(residuals).mean() == pytest.approx(0.5, abs=0.02)


def test_zero_precision_is_rejected(advised):
    with pytest.raises(ValueError, match="above 0"):
        advised("Pendulum-v1", oracle=compute_best_torque, rationalities=[1, 0])
    with pytest.raises(ValueError, match="above 0"):
        ActionAdviceAgent(advised("Pendulum-v1", oracle=compute_best_torque), [1, 1, 0])


def test_discrete_members_raise_value_error(advised):
    agent = ActionAdviceAgent(advised("Pendulum-v1", oracle=compute_best_torque))
    with pytest.raises(ValueError, match="habits needs Discrete actions"):
        _ = agent.habits
    with pytest.raises(ValueError, match="utilities needs Discrete actions"):
        agent.utilities(np.zeros(3))


def test_estimated_precisions_cover_the_truth_and_halve_the_error(tmp_path):
    def train_agent(rationality):
        envs = gym.make_vec("Pendulum-v1", 8, "sync")
        envs = VectorPreferenceOracleWrapper(envs, oracle=compute_best_torque)
        return ActionAdviceAgent(envs, rationality, seed=0).learn(24)

    agent = train_agent("estimated")
    true_rationalities = np.array([1, 10, 0.1]) / 3.7
    lower_bounds, upper_bounds = agent.rationality_intervals().T
    assert (lower_bounds < true_rationalities).all()
    assert (true_rationalities < upper_bounds).all()
    assert agent.rationalities == pytest.approx(true_rationalities, rel=0.3)
    squared_error = measure_squared_error(agent)
    assert squared_error < measure_squared_error(train_agent("fixed")) / 2
    agent.save(tmp_path / "agent.npz")
    assert measure_squared_error(ActionAdviceAgent.load(tmp_path / "agent.npz", agent.env)) == squared_error
    assert measure_squared_error(deepcopy(agent)) == squared_error


@pytest.mark.parametrize(
    "trainer",
    [lambda situation: situation.action, lambda situation: -situation.utilities, lambda _: np.zeros(1)],
    ids=["repeats the action", "contrary", "constant"],
)
def test_non_gaussian_trainer_does_not_dominate(advised, trainer):
    env = advised("Pendulum-v1", oracle=compute_best_torque, trainers=[4, 4, trainer])
    assert measure_squared_error(ActionAdviceAgent(env, seed=0).learn(20)) < 0.1


def test_default_arms_support_continuous_actions():
    comparison = compare(Experiment("Pendulum-v1", oracle=compute_best_torque, episodes=2), trials=1, jobs=1)
    for results in comparison.arms.values():
        assert results.has_rationalities
        assert 180 < results.answers[0] < 300


def test_advice_reward_supports_continuous_actions(advised):
    envs = AdviceReward(make_vec_env(lambda: advised("Pendulum-v1", oracle=compute_best_torque), 2))
    envs.reset()
    _, rewards, _, _ = envs.step(np.array([[0.0], [2.0]]))
    assert rewards == pytest.approx(np.expm1([0, -2]))
