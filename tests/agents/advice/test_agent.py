"""`ActionAdviceAgent` with discrete actions: learning, scales, saving and input validation."""

import pickle
from copy import deepcopy
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from relrat_agents import ActionAdviceAgent, Experiment, compare
from relrat_gym import PreferenceOracleWrapper
from relrat_gym._utils.storage import open_saved_arrays, save_arrays

NORMALIZED_RATIONALITIES = np.array([1, 10, 0.1]) / 3.7  # of the default trainers
START_OBSERVATION = [0, 24, 2, 1, 1]
EXTREME_CROWDS = {
    "one guesser": [0],
    "all guessers": [0, 0, 0],
    "opposed": [1000, -1000],
    "many equal": [1] * 60,
}


@cache
def get_extreme_crowd_agent(crowd_name, utility):
    """Return the agent trained on this crowd. Tests share it, and must not train it."""
    rationalities = EXTREME_CROWDS[crowd_name]
    env = PreferenceOracleWrapper(gym.make("PacMan5x5-v0"), rationalities, 1 / len(rationalities))
    return ActionAdviceAgent(env, utility=utility, seed=0).learn(150)


def compute_coverage(agent, true_rationalities):
    lower_bounds, upper_bounds = agent.rationality_intervals().T
    return np.mean((lower_bounds < true_rationalities) & (true_rationalities < upper_bounds))


def test_agent_learns_the_policy_and_the_rationalities(advised):
    agent = ActionAdviceAgent(advised(), seed=0).learn(1000)
    evaluation_env = Monitor(advised())
    evaluation_env.reset(seed=1)
    mean_return, _ = evaluate_policy(agent, evaluation_env, 300)
    assert np.mean(agent.returns[:20]) < -200
    assert mean_return > 400
    assert agent.rationalities == pytest.approx(NORMALIZED_RATIONALITIES, abs=0.25)
    assert compute_coverage(agent, NORMALIZED_RATIONALITIES) == 1
    lower_bounds, upper_bounds = agent.rationality_intervals().T
    assert upper_bounds[[0, 2]].max() < 1 < lower_bounds[1]


def test_learning_is_independent_of_the_reward(advised):
    envs = [
        advised(),
        advised(hide_reward=True),
        gym.wrappers.TransformReward(advised(), lambda reward: -reward),
    ]
    logs = [ActionAdviceAgent(env, seed=3).learn(50).learner.answers.rows for env in envs]
    assert len(logs[0]) > 300
    np.testing.assert_equal(logs[1:], [logs[0]] * 2)


def test_manual_act_observe_loop_matches_learn(advised):
    env = advised()
    agent = ActionAdviceAgent(env, seed=1)
    total_reward = 0
    for episode in range(40):
        observation, _ = env.reset(seed=None if episode else 1)
        terminated = False
        while not terminated:
            observation, reward, terminated, _, info = env.step(agent.act(observation))
            agent.observe(info)
            total_reward += reward
    assert total_reward == sum(ActionAdviceAgent(advised(), seed=1).learn(40).returns)


def test_agent_learns_on_the_observations_of_outer_wrappers(advised):
    env = advised("FrozenLake-v1", rationalities=[300, 300], feedback_likelihood=1)
    mirrored_env = gym.wrappers.TransformObservation(env, lambda cell: 15 - cell, env.observation_space)
    agent = ActionAdviceAgent(env, seed=0).learn(30)
    mirrored_agent = ActionAdviceAgent(mirrored_env, seed=0).learn(30)
    assert np.ptp(agent.utilities(0)) > 0.1
    assert mirrored_agent.utilities(15) == pytest.approx(agent.utilities(0))


def test_reference_trainer_changes_the_scale_but_not_the_logits(advised):
    agent = ActionAdviceAgent(advised(), seed=0).learn(100)
    anchored_agent = ActionAdviceAgent(advised(), reference=1, seed=0).learn(100)
    assert agent.rationalities.mean() == pytest.approx(1)
    assert anchored_agent.rationality_intervals()[1] == pytest.approx([1, 1], abs=0.01)
    logits = np.outer(agent.rationalities, agent.utilities(START_OBSERVATION))
    anchored_logits = np.outer(anchored_agent.rationalities, anchored_agent.utilities(START_OBSERVATION))
    assert anchored_logits == pytest.approx(logits)


def test_fixed_rationalities_are_reported_unchanged(advised):
    assert ActionAdviceAgent(advised(), [1, 10, 0.1]).learn(10).rationalities.tolist() == [1, 10, 0.1]


def test_paper_method_orders_the_trainers_relative_to_the_first(advised):
    rationalities = ActionAdviceAgent(advised(), method="paper", seed=0).learn(300).rationalities
    assert rationalities[2] < rationalities[0] == 1 < rationalities[1]


def test_hopeless_action_does_not_inflate_the_other_utilities():
    # A step along the cliff costs about 0.47 of utility, and one over it 27.
    env_id = "CliffWalking-v1" if "CliffWalking-v1" in gym.registry else "CliffWalking-v0"
    experiment = Experiment(env_id, oracle="exact", discount=0.99, utility_scale=0.27)
    results = compare(experiment, ["estimated"], trials=4, jobs=1).arms["estimated"]
    assert results.returns[:, 100:].min() == -13
    assert results.rationalities[:, -1, 0] == pytest.approx(1 / 3.7, abs=0.08)


@pytest.mark.parametrize("utility", ["table", "factored"])
@pytest.mark.parametrize("crowd_name", EXTREME_CROWDS)
def test_extreme_crowd_gives_finite_normalized_estimates(crowd_name, utility):
    agent = get_extreme_crowd_agent(crowd_name, utility)
    assert np.isfinite(agent.rationality_intervals()).all()
    assert np.abs(agent.rationalities).mean() >= 0.999


@pytest.mark.parametrize("utility", ["table", "factored"])
@pytest.mark.parametrize("crowd_name", ["all guessers", "many equal"])
def test_intervals_of_identical_trainers_cover_the_mean(crowd_name, utility):
    assert compute_coverage(get_extreme_crowd_agent(crowd_name, utility), 1) >= 0.9


@pytest.mark.parametrize("utility", ["table", "factored"])
def test_intervals_of_opposed_trainers_cover_the_truth_up_to_sign(utility):
    agent = get_extreme_crowd_agent("opposed", utility)
    # The mean β is 0, so the unit is half of the mean |β|.
    assert max(compute_coverage(agent, sign * np.array([2, -2])) for sign in (1, -1)) == 1


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [("PacMan5x5-v0", {}), ("Pendulum-v1", {"oracle": lambda _: [0.5]})],
    ids=["discrete", "continuous"],
)
def test_subclass_overrides_are_called_and_survive_loading(advised, tmp_path, env_id, settings):
    class CountingAgent(ActionAdviceAgent):
        act_count = 0
        observe_count = 0

        def act(self, observation):
            self.act_count += 1
            return super().act(observation)

        def observe(self, info):
            self.observe_count += 1
            super().observe(info)

    env = gym.wrappers.RecordEpisodeStatistics(advised(env_id, **settings))
    agent = CountingAgent(env, seed=0).learn(1)
    assert agent.act_count == agent.observe_count == env.length_queue[0]
    agent.save(tmp_path / "agent")
    loaded_agent = CountingAgent.load(tmp_path / "agent", env)
    assert type(loaded_agent) is CountingAgent
    assert loaded_agent.n_answers == agent.n_answers


@pytest.mark.parametrize("settings", [{}, {"method": "paper"}, {"rationality": np.array([1, 10, 0.1])}])
def test_loaded_agent_continues_identically(advised, tmp_path, settings):
    agent = ActionAdviceAgent(advised(), seed=0, **settings).learn(30)
    agent.save(tmp_path / "agent")
    loaded_agent = ActionAdviceAgent.load(tmp_path / "agent", advised())
    for resumed_agent in (agent, loaded_agent):
        resumed_agent.env.reset(seed=5)
        resumed_agent.learn(30)
    assert loaded_agent.returns == agent.returns
    assert (loaded_agent.rationalities == agent.rationalities).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("suggestions", [True, False], ids=["composite likelihood", "held-out evidence"])
def test_loaded_agent_resumes_the_rater_fit_exactly(advised, tmp_path, suggestions, seed):
    agent = ActionAdviceAgent(advised(suggestions=suggestions), seed=seed).learn(20)
    agent.save(tmp_path / "agent")
    loaded_agent = ActionAdviceAgent.load(tmp_path / "agent", advised(suggestions=suggestions))
    agent.refit()
    loaded_agent.refit()
    np.testing.assert_equal(loaded_agent.learner.get_state(), agent.learner.get_state())


@pytest.mark.parametrize("utility", ["table", "factored"])
def test_copied_and_unpickled_agents_continue_identically(advised, utility):
    agent = ActionAdviceAgent(advised(), utility=utility, seed=0).learn(30)
    copied_agent = deepcopy(agent)
    unpickled_agent = pickle.loads(pickle.dumps(agent))
    expected_returns = agent.learn(40).returns
    assert copied_agent.learn(40).returns == expected_returns
    assert unpickled_agent.learn(40).returns == expected_returns


def test_load_rejects_another_trainer_count_and_corrupt_answers(advised, tmp_path):
    path = tmp_path / "agent"
    ActionAdviceAgent(advised(), seed=0).learn(5).save(path)
    with pytest.raises(ValueError, match="was trained with"):
        ActionAdviceAgent.load(path, advised(rationalities=[1]))
    with open_saved_arrays(path, "agent", 6) as (header, arrays):
        save_arrays(path, "agent", 6, header, arrays | {"answers": arrays["answers"] + 9})
    with pytest.raises(ValueError, match="damaged"):
        ActionAdviceAgent.load(path, advised())


def test_load_rejects_another_maze_of_the_same_size(tmp_path):
    training_env = gym.make("PacMan5x5-v0", layout="P.o\n..G")
    other_env = gym.make("PacMan5x5-v0", layout="P#o\n..G")
    ActionAdviceAgent(training_env, trainers=["ann"]).save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="another maze"):
        ActionAdviceAgent.load(tmp_path / "agent.npz", other_env)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda env: ActionAdviceAgent(env.unwrapped), "wrap it"),
        (lambda env: ActionAdviceAgent(env, [1, 2]), "3 values"),
        (lambda env: ActionAdviceAgent(env, "guessed"), "'guessed'"),
        (lambda env: ActionAdviceAgent(env, reference=3), "reference"),
        (lambda env: ActionAdviceAgent(env, "fixed", drift=True), "drift"),
        (lambda env: ActionAdviceAgent(env).learn(-1), "episodes"),
        (lambda env: ActionAdviceAgent(env).learn(5, budget=0), "budget"),
        (lambda env: ActionAdviceAgent(env).predict([99, 0, 0, 1, 1]), "is not in"),
        (lambda env: ActionAdviceAgent(env).observe({}), "info has no"),
    ],
)
def test_invalid_argument_raises_value_error(advised, invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call(advised())


def test_table_rejects_continuous_observations(advised):
    with pytest.raises(ValueError, match="discrete observations"):
        ActionAdviceAgent(advised("CartPole-v1", oracle=lambda _: [0, 1]), utility="table")
