"""Planning in given dynamics, and learning factored dynamics."""

import gymnasium as gym
import numpy as np

from relrat_agents.planning.dynamics import Dynamics
from relrat_agents.planning.factored_model import FactoredModel
from relrat_gym.envs.model import value_iteration
from relrat_gym.envs.utils.spaces import get_component_ranges
from relrat_gym.feedback.rollouts import roll_out

CAUGHT_EVENT = 1


def get_caught_probabilities(dynamics, observations):
    states = [dynamics.state_indices[observation] for observation in observations]
    return dynamics.event_probabilities[:, CAUGHT_EVENT].reshape(4, -1)[:, states]


def test_successor_features_give_the_q_values_and_their_gradient():
    env = gym.make("PacMan5x5-v0")
    dynamics = Dynamics.from_env(env, has_events=True)
    features = np.c_[dynamics.event_probabilities, np.ones(len(dynamics.event_probabilities))]
    weights = np.array([10.0, -500, 500, -1])  # PacMan's true reward: pellet, caught, cleared, step
    q_values = dynamics.compute_q_values(features @ weights, 0.9)
    successor_features = dynamics.compute_successor_features(features, q_values, 0.9)
    np.testing.assert_allclose(q_values[:, 0], [93.183, 92.101, 93.875, 93.183], atol=2e-3)
    true_q_values = value_iteration(env.unwrapped.model, 0.9).T
    np.testing.assert_allclose(successor_features @ weights, true_q_values, atol=0.01)
    perturbed_q_values = dynamics.compute_q_values(features @ (weights + np.array([0.01, 0, 0, 0])), 0.9)
    finite_differences = (perturbed_q_values - q_values) / 0.01
    np.testing.assert_allclose(finite_differences[:, 0], successor_features[:, 0, 0], atol=0.02)


def test_factored_model_predicts_events_in_unvisited_states():
    env = gym.make("PacMan5x5-v0")
    trajectory = roll_out(env, 6000, seed=0)
    model = FactoredModel(get_component_ranges(env.observation_space), n_actions=4, n_events=3)
    for observation, action, next_observation, events in zip(*trajectory.reward_inputs, strict=True):
        terminated = events[1:].any()
        model.observe_step(tuple(observation), action, tuple(next_observation), events, terminated)
    learned_dynamics = model.fit()
    true_dynamics = Dynamics.from_env(env, has_events=True)
    visited = set(map(tuple, trajectory.observations.tolist()))
    unvisited = (set(true_dynamics.state_indices) & set(learned_dynamics.state_indices)) - visited
    learned_probabilities = get_caught_probabilities(learned_dynamics, unvisited)
    true_probabilities = get_caught_probabilities(true_dynamics, unvisited)
    assert len(unvisited) > 500
    assert true_probabilities.sum() > 50
    assert np.abs(learned_probabilities - true_probabilities).sum() < 0.2 * true_probabilities.sum()


def test_termination_error_is_at_least_that_of_the_best_termination():
    dynamics = Dynamics.from_env(gym.make("PacMan5x5-v0"), has_events=True)
    features = dynamics.event_probabilities
    covariance = np.diag([3.0, 1, 4]) ** 2  # pellet, caught, cleared; the last pellet's error is 5
    errors = dynamics.compute_termination_errors(features, np.array([1.0, 2, 3]), covariance)
    assert not errors[dynamics.termination_probabilities == 0].any()
    np.testing.assert_allclose(errors[features[:, CAUGHT_EVENT] == 1], 5)

    errors = dynamics.compute_termination_errors(features, np.array([-1.0, 9, 3]), covariance)
    np.testing.assert_allclose(errors[features[:, CAUGHT_EVENT] == 1], 1)
