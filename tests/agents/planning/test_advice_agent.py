"""`PlanningAdviceAgent`, with given and with learned dynamics."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents.planning import PlanningAdviceAgent
from relrat_agents.playing import play_episode
from relrat_gym import PreferenceOracleWrapper
from relrat_gym.envs.model import compute_greedy_policy, expected_return, value_iteration


@cache
def get_trained_agent(dynamics):
    """Return the agent trained on PacMan with these `dynamics`. Tests share it, and must not train it."""
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), oracle="exact")
    seed, episodes = {"given": (0, 20), "learned": (1, 60)}[dynamics]
    return PlanningAdviceAgent(env, dynamics=dynamics, seed=seed).learn(episodes)


def compute_policy_return(agent):
    model = agent.env.unwrapped.model
    q_values = np.array([agent.utilities(observation) for observation in model.observations])
    return expected_return(model, 500, compute_greedy_policy(q_values))


def test_few_answers_give_a_near_optimal_policy_in_all_states():
    agent = get_trained_agent("given")
    model = agent.env.unwrapped.model
    true_q_values = value_iteration(model, 0.9)
    actions, _ = agent.predict(model.observations)
    is_near_optimal = true_q_values[np.arange(model.n_states), actions] > true_q_values.max(axis=1) - 10
    assert is_near_optimal.mean() > 0.95  # of 1,484 states, after about 400 steps
    assert compute_policy_return(agent) > 495
    assert agent.event_rewards["caught"] < 0 < agent.event_rewards["cleared"]
    assert agent.rationalities.argmax() == 1


def test_learned_dynamics_give_a_near_optimal_policy():
    assert compute_policy_return(get_trained_agent("learned")) > 450


@pytest.mark.parametrize("dynamics", ["given", "learned"])
def test_learning_is_independent_of_the_reward(advised, dynamics):
    rewardless_env = advised(oracle="exact", hide_reward=True)
    base_env = rewardless_env.unwrapped
    assert base_env.model_events.any()  # also computes them while the model is intact
    nan_model = replace(base_env.model, rewards=np.nan * base_env.model.rewards)
    base_env.model = nan_model if dynamics == "given" else None
    agent = PlanningAdviceAgent(advised(oracle="exact"), dynamics=dynamics, seed=0).learn(2)
    rewardless_agent = PlanningAdviceAgent(rewardless_env, dynamics=dynamics, seed=0).learn(2)
    assert rewardless_agent.returns == agent.returns
    assert rewardless_agent.event_rewards == agent.event_rewards


def test_env_without_events_is_learned_with_a_reward_for_each_observation(advised):
    agent = PlanningAdviceAgent(advised("FrozenLake-v1", rationalities=[50, 50, 0]), seed=0).learn(300)
    assert np.mean(agent.returns[-100:]) > 0.4


@pytest.mark.parametrize("seed", range(2))
def test_refit_escapes_a_reward_that_seeks_the_ghost(advised, seed):
    agent = PlanningAdviceAgent(advised(oracle="exact", feedback_likelihood=1), seed=seed)
    agent.reward_fit.posterior.mean[:] = [2, 2, -2, 0]  # pellet, caught, cleared, unknown
    agent._update_plan(agent.dynamics, agent._compute_reward_features(agent.dynamics))
    agent._next_reward_refit_at = np.inf  # so that all the advice is about the states that this plan visits
    assert max(agent.learn(60).returns) < 0

    zero_start_agent = deepcopy(agent)
    zero_start_agent.reward_fit.posterior.mean[:] = 0
    for refitted_agent in (agent, zero_start_agent):
        refitted_agent._next_reward_refit_at = 0
        play_episode(refitted_agent, refitted_agent.env, seed)  # refits once, on its first step

    assert compute_policy_return(agent) > 450
    assert agent.event_rewards["caught"] < 0 < agent.event_rewards["cleared"]
    # A refit from the bad start alone puts the best trainer's β about 1 too low.
    assert agent.rationalities == pytest.approx(zero_start_agent.rationalities, abs=0.3)


def test_act_avoids_a_termination_whose_reward_is_uncertain(advised):
    agent = PlanningAdviceAgent(advised(rationalities=[1], oracle="exact"), seed=0)
    dynamics = agent.dynamics
    caught_probabilities = dynamics.event_probabilities[:, 1].reshape(4, -1)
    state = np.flatnonzero(caught_probabilities.sum(axis=0) * (caught_probabilities.max(axis=0) == 1) == 1)[0]
    fatal_action = caught_probabilities[:, state].argmax()
    observation = dynamics.observations[state]
    info = {"advice": [fatal_action], "advice_observation": observation}

    agent.observe(info)
    assert agent.predict(observation)[0] == fatal_action
    assert fatal_action not in {agent.act(observation) for _ in range(30)}


@pytest.mark.parametrize("dynamics", ["given", "learned"])
def test_loaded_agent_has_the_same_plan_and_continues_learning(advised, dynamics, tmp_path):
    agent = get_trained_agent(dynamics)
    path = tmp_path / "agent.npz"
    agent.save(path)
    env = advised(oracle="exact")
    loaded_agent = PlanningAdviceAgent.load(path, env)
    observation, _ = env.reset(seed=2)
    assert loaded_agent.event_rewards == agent.event_rewards
    assert loaded_agent.returns == agent.returns
    assert loaded_agent.utilities(observation) == pytest.approx(agent.utilities(observation), rel=0.05)
    assert np.mean(loaded_agent.learn(20).returns[-20:]) > 400
    with pytest.raises(ValueError, match="was trained with"):
        PlanningAdviceAgent.load(path, advised(rationalities=[1]))


def test_loaded_agent_has_the_termination_penalty_of_the_last_refit(advised, tmp_path):
    agent = get_trained_agent("given")
    agent.save(tmp_path / "agent.npz")
    loaded_agent = PlanningAdviceAgent.load(tmp_path / "agent.npz", advised(oracle="exact"))
    assert loaded_agent._penalized_q_values == pytest.approx(agent._penalized_q_values)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda _: PlanningAdviceAgent(gym.make("PacMan5x5-v0")), "gives no advice"),
        (lambda advised: PlanningAdviceAgent(advised(), dynamics="exact"), "'given' or 'learned'"),
        (lambda advised: PlanningAdviceAgent(advised(), [1, 2]), "3 values"),
        (lambda advised: PlanningAdviceAgent(advised("CartPole-v1", oracle=lambda _: [0, 1])), "discrete"),
    ],
)
def test_invalid_argument_raises_value_error(advised, invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call(advised)
