"""The feature maps that generalize between states: factored, neural and a user's function."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Sequence

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_agents.playing import play_episode
from relrat_gym import PreferenceOracleWrapper


class ContextualBandit(gym.Env):
    """Two actions, and episodes of 20 independent observations from `space`."""

    def __init__(self, space):
        self.observation_space = space
        self.action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.remaining_steps = 20
        return self.observation_space.sample(), {}

    def step(self, action):
        self.remaining_steps -= 1
        return self.observation_space.sample(), 0.0, not self.remaining_steps, False, {}


def make_bandit(space, oracle):
    return PreferenceOracleWrapper(ContextualBandit(space), [2, 6, 0], 0.5, oracle)


def make_xor_bandit():
    return make_bandit(Box(-1, 1, (2,)), lambda point: [0, point[0] * point[1] * 4])


def measure_accuracy(agent):
    observations = np.array([agent.env.observation_space.sample() for _ in range(300)])
    actions, _ = agent.predict(observations)
    return np.mean(actions == [agent.env.oracle(observation).argmax() for observation in observations])


@pytest.mark.parametrize(
    ("space", "oracle"),
    [
        (MultiDiscrete([9, 8, 7, 6, 5], start=[-4, 0, 0, 3, 0]), lambda state: [0.5, state[1] % 2]),
        (MultiDiscrete([40, 7, 40]), lambda state: [0.5, (state[0] - state[2]) % 2]),
        (MultiBinary(30), lambda state: [0.5, state[17]]),
    ],
    ids=["one component", "difference", "merged component"],
)
def test_factored_utilities_generalize_to_unseen_states(space, oracle):
    def train_agent(utility, seed):
        return ActionAdviceAgent(make_bandit(space, oracle), utility=utility, seed=seed).learn(60)

    assert measure_accuracy(train_agent("table", 0)) < 0.65
    factored_agents = [train_agent("factored", seed) for seed in range(2)]
    assert min(map(measure_accuracy, factored_agents)) > 0.9
    rationalities = np.mean([agent.rationalities for agent in factored_agents], axis=0)
    assert rationalities[1] > rationalities[0] > rationalities[2] + 0.1


def test_factored_utilities_represent_an_arbitrary_table():
    best_actions = np.random.default_rng(0).integers(2, size=(2, 3, 2, 3))
    env = make_bandit(MultiDiscrete(best_actions.shape), lambda state: [0.5, best_actions[tuple(state)]])
    assert measure_accuracy(ActionAdviceAgent(env, utility="factored", seed=0).learn(80)) > 0.95


def test_factored_utilities_reduce_regret():
    arms = compare(Experiment(oracle="exact", episodes=300), ["estimated", "factored"], 5, jobs=1).arms
    assert arms["factored"].regrets.mean() < 0.75 * arms["estimated"].regrets.mean()


def test_neural_utilities_learn_a_nonlinear_boundary_and_the_rationalities():
    agent = ActionAdviceAgent(make_xor_bandit(), utility="neural", seed=0).learn(100)
    assert measure_accuracy(agent) > 0.88
    assert agent.rationalities == pytest.approx([0.75, 2.25, 0], abs=0.5)
    assert len(agent.features.state_indices) < 100 * 20  # acting and predicting store no state


@pytest.mark.parametrize(
    "feature_function",
    [
        lambda point: [1, point[0] * point[1]],
        lambda point: [1e4 * point[0], 1e-4 * point[0] * point[1]],
        lambda point: [[0], [point[0] * point[1]]],
    ],
    ids=["unit scale", "mixed scales", "row per action"],
)
def test_function_features_are_learned_in_any_units(feature_function):
    agent = ActionAdviceAgent(make_xor_bandit(), utility=feature_function, seed=0).learn(30)
    assert measure_accuracy(agent) > 0.85
    assert agent.rationalities.argsort().tolist() == [2, 0, 1]


def test_feature_function_receives_unflattened_observations(advised):
    received_hands = set()

    def compute_features(hand):
        received_hands.add(hand)
        return [1, hand[0] - 15]

    env = advised("Blackjack-v1", oracle=lambda hand: [hand[0], 16.5], feedback_likelihood=1)
    agent = ActionAdviceAgent(env, utility=compute_features, seed=0).learn(100)
    assert all(env.observation_space.contains(hand) for hand in received_hands)
    assert agent.act((20, 5, 0)) == 0
    assert agent.act((6, 5, 0)) == 1


@pytest.mark.parametrize("drift", [False, True])
@pytest.mark.parametrize("utility", ["factored", "neural", lambda point: [1, point[0], point[0] * point[1]]])
@pytest.mark.parametrize(("episodes", "seed"), [(0, 0), (4, 0), (4, 1), (4, 2)])
def test_loaded_agent_continues_identically(tmp_path, utility, drift, episodes, seed):
    def make_env():
        if utility == "factored":
            return make_bandit(MultiDiscrete([5, 5]), lambda state: [2, state[0]])
        return make_xor_bandit()

    agent = ActionAdviceAgent(make_env(), utility=utility, drift=drift, seed=seed)
    if episodes:
        agent.learn(episodes)
    path = tmp_path / "agent"
    agent.save(path)
    loaded_agent = ActionAdviceAgent.load(path, make_env(), utility if callable(utility) else None)
    for resumed_agent in (agent, loaded_agent):
        for episode_seed in range(4):
            play_episode(resumed_agent, resumed_agent.env, episode_seed)
    # A load recomputes real-valued features from the observations, which can change their last bit.
    tolerance = 0 if utility == "factored" else 1e-12
    assert loaded_agent.rationalities == pytest.approx(agent.rationalities, rel=0, abs=tolerance)
    assert loaded_agent.utilities([1, 0]) == pytest.approx(agent.utilities([1, 0]), rel=0, abs=tolerance)


@pytest.mark.parametrize(
    ("space", "settings", "message"),
    [
        (Box(-1, 1, (2,)), {"utility": "factored"}, "utility='neural'"),
        (Discrete(2), {"utility": "deep"}, "'deep'"),
        (Sequence(Discrete(2)), {"utility": "neural"}, "must be numbers"),
        (Box(0, 1, (420, 320)), {"utility": "neural"}, "shrink"),
        (Discrete(2), {"utility": "factored", "method": "paper"}, "method='paper'"),
    ],
)
def test_unsupported_utility_raises_value_error(space, settings, message):
    with pytest.raises(ValueError, match=message):
        ActionAdviceAgent(make_bandit(space, lambda _: [0, 1]), **settings)


def test_features_of_the_wrong_shape_are_rejected():
    with pytest.raises(ValueError, match="one shape"):
        ActionAdviceAgent(make_xor_bandit(), utility=lambda _: np.ones((3, 2))).learn(1)


def test_non_finite_observation_is_rejected():
    with pytest.raises(ValueError, match="is not in"):
        ActionAdviceAgent(make_xor_bandit(), utility="neural").act([0, np.nan])


def test_load_requires_the_feature_function(tmp_path):
    ActionAdviceAgent(make_xor_bandit(), utility=lambda point: point).save(tmp_path / "agent")
    with pytest.raises(ValueError, match="pass load a function"):
        ActionAdviceAgent.load(tmp_path / "agent", make_xor_bandit())


def test_import_error_names_the_extra_when_torch_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for module_name in ("advice.features.neural", "common.mlp", "common.cnn"):
        monkeypatch.delitem(sys.modules, f"relrat_agents.{module_name}", raising=False)
    with pytest.raises(ImportError, match=r"\[sb3\]"):
        ActionAdviceAgent(make_xor_bandit(), utility="neural")
