"""tests/saved holds a small file of each released format. Every later release must load them whole."""

import json
import shutil
from contextlib import closing

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
import torch
from stable_baselines3 import DQN

from relrat_agents import ActionAdviceAgent
from relrat_agents.planning import PlanningAdviceAgent
from relrat_agents.rewards import LinearReward, NetworkReward, RaterLoss, StepFeatures, learn_from_feedback
from relrat_gym import Fit, LearnedRewardWrapper, PreferenceOracleWrapper, fit
from relrat_gym.collect import Study
from relrat_gym.collect.tasks.items import ItemTask
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from tests.support.clients import ParticipantClient
from tests.support.saved_files import (
    SAVED_DIRECTORY,
    build_linear_network,
    load_saved_file,
    make_small_pacman,
)

RIGHT = 1  # the best action in the initial state


def get_initial_observation():
    return make_small_pacman().reset()[0]


def predict_initial_action(agent):
    return agent.predict(get_initial_observation())[0]


def predict_event_rewards(learner):
    """Return the rewards of a step with no event, and of a step that clears the maze."""
    events = np.array([[0, 0, 0], [1, 0, 1]])
    return learner(events, events, events, events)


@pytest.mark.parametrize("name", ["agent-1.npz", "factored-agent-1.npz"])
def test_agent_1_loads_and_continues_learning(name):
    agent = load_saved_file(name)
    assert predict_initial_action(agent) == RIGHT
    assert len(agent.returns) == 100
    assert agent.rationalities.argmax() == 1
    agent.learn(200)
    assert predict_initial_action(agent) == RIGHT
    assert agent.rationalities.argmax() == 1


def test_agent_2_keeps_its_response_biases():
    env = PreferenceOracleWrapper(make_small_pacman(), [3, 3, 3], suggestions=False)
    agent = ActionAdviceAgent.load(SAVED_DIRECTORY / "agent-2.npz", env)
    assert predict_initial_action(agent) == RIGHT
    assert agent.diagnose()[2].flags == "favours left"


@pytest.mark.parametrize(
    ("name", "expected_rationalities"),
    [("agent-3.npz", [2.389, 0.270, 0.357]), ("planning-agent-3.npz", [1.173, 0.983, 0.844])],
)
def test_version_3_agents_keep_their_rationalities_and_continue_learning(name, expected_rationalities):
    agent = load_saved_file(name)
    assert agent.rationalities == pytest.approx(expected_rationalities, abs=1e-3)
    assert predict_initial_action(agent.learn(20)) == RIGHT


def test_agent_3_starts_its_next_fit_from_the_reported_population(tmp_path):
    load_saved_file("agent-3.npz").save(tmp_path / "copy.npz")
    with np.load(SAVED_DIRECTORY / "agent-3.npz") as old_arrays, np.load(tmp_path / "copy.npz") as new_arrays:
        location, log_scale, *log_odds = old_arrays["population"]
        assert new_arrays["fitted_population"] == pytest.approx([location, np.exp(log_scale), *log_odds])


def test_agent_4_keeps_its_continuous_policy():
    agent = load_saved_file("agent-4.npz")
    assert agent.rationalities == pytest.approx([0.492, 2.472, 0.036], abs=1e-3)
    assert agent.predict(np.array([-0.5, 0]))[0] == pytest.approx(0.568, abs=1e-3)


def test_agent_5_keeps_the_fitted_population(tmp_path):
    env = PreferenceOracleWrapper(make_small_pacman(), suggestions=False)
    agent = ActionAdviceAgent.load(SAVED_DIRECTORY / "agent-5.npz", env)
    assert agent.rationalities == pytest.approx([1.015, 1.634, 0.351], abs=1e-3)
    agent.save(tmp_path / "copy.npz")
    with np.load(tmp_path / "copy.npz") as arrays:
        assert arrays["fitted_population"][:2] == pytest.approx([0.582, 0.392], abs=1e-3)
        assert arrays["population"][0] == pytest.approx(-0.762, abs=1e-3)


def test_agent_6_keeps_its_departures():
    agent = load_saved_file("agent-6.npz")
    departures = agent.learner.rater_model.departures
    assert agent.rationalities == pytest.approx([1.015, 0.795, 1.19], abs=1e-3)
    assert departures.rates == pytest.approx([0.0, 0.0, 0.989], abs=1e-3)
    assert departures.list_states(2).tolist() == [12, 7, 0, 9, 11, 6, 13, 10]


def test_planning_agent_1_keeps_its_policy_and_returns():
    agent = load_saved_file("planning-agent-1.npz")
    assert predict_initial_action(agent) == RIGHT
    assert len(agent.returns) == 20


def test_planning_agent_2_continues_learning():
    env = PreferenceOracleWrapper(make_small_pacman(), [3, 3, 3], suggestions=False)
    agent = PlanningAdviceAgent.load(SAVED_DIRECTORY / "planning-agent-2.npz", env)
    assert predict_initial_action(agent.learn(2)) == RIGHT


def test_planning_agent_4_keeps_its_weight_covariance(tmp_path):
    agent = load_saved_file("planning-agent-4.npz")
    assert predict_initial_action(agent) == RIGHT
    agent.save(tmp_path / "copy.npz")
    with np.load(SAVED_DIRECTORY / "planning-agent-4.npz") as old, np.load(tmp_path / "copy.npz") as new:
        np.testing.assert_array_equal(new["weight_covariance"], old["weight_covariance"])


def test_oracle_1_keeps_its_action_values():
    utilities = load_saved_file("oracle-1.npz").oracle(get_initial_observation())
    assert utilities[RIGHT] == pytest.approx(0.01 * (-1 - 0.9 + 0.81 * 509))


def test_planner_1_keeps_its_parameters():
    assert sum(parameter.numel() for parameter in load_saved_file("planner-1.npz").parameters()) > 3000


def test_advice_logs_keep_their_records():
    records = load_saved_file("advice-1.jsonl")
    assert [(record.rater, record.advice) for record in records] == [("Ann", 1), ("Bob", 3)]
    assert [record.advice for record in load_saved_file("advice-2.jsonl")] == [1, -2]


def test_fit_1_keeps_its_ranking_effects_and_predictions():
    result = load_saved_file("fit-1.npz")
    assert result.items["item"].to_list()[::5] == ["London", "Stockholm"]
    assert result.effects["effect"][0] == "tie threshold"
    pair = pl.DataFrame({"item_a": ["London"], "item_b": ["Paris"]})
    assert result.predict(pair) == pytest.approx(0.66, abs=0.02)


def test_fit_1_keeps_every_number_through_a_second_save(tmp_path):
    expected = json.loads((SAVED_DIRECTORY / "crowd-fit-1.json").read_text(encoding="utf-8"))
    questions = pl.DataFrame(expected["questions"], ["rater", "item_a", "item_b"], orient="row")
    load_saved_file("crowd-fit-1.npz").save(tmp_path / "copy.npz")
    for path in (SAVED_DIRECTORY / "crowd-fit-1.npz", tmp_path / "copy.npz"):
        result = Fit.load(path)
        summary = result.to_dict()
        for table in ("items", "raters", "effects"):
            for row, expected_row in zip(summary[table], expected["fit"][table], strict=True):
                assert {column: row[column] for column in expected_row} == pytest.approx(expected_row)
        assert summary["problems"] == expected["fit"]["problems"]
        assert summary["validation"]["log_loss"] == expected["fit"]["validation"]["log_loss"]
        assert result.predict(questions) == pytest.approx(expected["predicted"])
        assert result.difference("item 1", "item 4") == pytest.approx(expected["difference"])


def test_fit_2_keeps_its_clusters_and_validation():
    result = load_saved_file("fit-2.npz")
    assert [len(cluster.members) for cluster in result.camps] == [6, 6]
    assert result.validation.held_out == "raters"


def test_fit_3_keeps_its_boards_and_rater_effects():
    result = load_saved_file("fit-3.npz")
    assert round(result.utilities["2"]) == 1132
    assert round(result.boards["y"].utilities["2"]) == 1120
    assert {"size_effect", "threshold_factor"} < set(result.raters.columns)
    assert result.diagnostics.answer_count == 90


def test_queries_1_keep_their_raters_and_answers():
    queries = load_saved_file("queries-1.npz")
    assert [query.rater for query in queries] == ["ann", "ann"]
    assert all(query.answer is not None for query in queries)


def test_queries_2_keep_segments_that_terminate_early():
    queries = load_saved_file("queries-2.npz")
    assert [segment.live.sum() for segment in queries[1].segments] == [20, 8]
    assert [query.answer for query in queries] == list("baab")


@pytest.mark.parametrize("name", ["linear-reward-1.npz", "network-reward-1.npz"])
def test_reward_1_loads_and_can_be_refitted(name):
    learner = load_saved_file(name)
    assert len(learner.answers) == 8
    assert learner.rationalities == pytest.approx({("ann", "comparison"): 1})
    idle_reward, clear_reward = predict_event_rewards(learner)
    assert clear_reward > idle_reward + 1
    idle_reward, clear_reward = predict_event_rewards(learner.fit())
    assert clear_reward > idle_reward + 1


@pytest.mark.parametrize("name", ["linear-reward-2.npz", "network-reward-2.npz"])
def test_reward_2_keeps_its_predictions(name):
    assert predict_event_rewards(load_saved_file(name)) == pytest.approx([0, 2.224], abs=1e-3)


def test_reward_3_keeps_its_predictions():
    features = StepFeatures(gym.make("CartPole-v1"))
    linear = LinearReward(features).load(SAVED_DIRECTORY / "linear-reward-3.npz")
    network = NetworkReward(features, network=build_linear_network)
    network.load(SAVED_DIRECTORY / "network-reward-3.npz")
    transition = (np.zeros((1, 4)), np.zeros(1, int), np.zeros((1, 4)), np.zeros((1, 0)))
    assert linear(*transition)[0] == pytest.approx(1.254, abs=1e-3)
    assert network(*transition)[0] == pytest.approx(1.073, abs=1e-3)


def test_rater_loss_2_keeps_its_rationalities():
    loss = RaterLoss()
    loss.load_state_dict(torch.load(SAVED_DIRECTORY / "rater-loss-2.pt", weights_only=True))
    assert loss.rationalities["ann"] > 1 > loss.rationalities["bob"]


def test_checkpoint_1_resumes_after_its_first_round(tmp_path):
    env = gym.make("CartPole-v1")
    env = LearnedRewardWrapper(env, LinearReward(StepFeatures(env)))
    agent = DQN("MlpPolicy", env, buffer_size=200, learning_starts=20, policy_kwargs={"net_arch": [4]})
    new_rounds = []
    history = learn_from_feedback(
        agent,
        {"ann": TrajectoryTrainer(9)},
        steps=150,
        queries=15,
        rounds=3,
        length=5,
        callback=new_rounds.append,
        checkpoint=shutil.copy(SAVED_DIRECTORY / "checkpoint-1.npz", tmp_path),
    )
    assert [record.answers for record in history] == [5, 10, 15]
    assert len(new_rounds) == 2


@pytest.mark.parametrize("name", ["replay-buffer-1.pkl", "replay-buffer-2.pkl"])
def test_replay_buffer_is_relabelled_after_loading_and_saving_again(tmp_path, name):
    env = gym.make("CartPole-v1")
    learner = LinearReward(StepFeatures(env))
    agent = DQN("MlpPolicy", LearnedRewardWrapper(env, learner), buffer_size=200, learning_starts=200)
    agent.load_replay_buffer(SAVED_DIRECTORY / name)
    agent.save_replay_buffer(tmp_path / name)
    agent.load_replay_buffer(tmp_path / name)
    buffer = agent.replay_buffer
    buffer.rewards[:] = np.nan
    trainers = {"ann": TrajectoryTrainer(9)}
    learn_from_feedback(agent, trainers, steps=60, queries=6, rounds=1, length=5, pretraining=0)
    assert buffer.size() == 120
    transitions = [part[:60, 0] for part in (buffer.observations, buffer.actions, buffer.next_observations)]
    transitions[1] = transitions[1][:, 0]
    assert buffer.rewards[:60, 0] == pytest.approx(learner(*transitions, np.zeros((60, 0))), abs=1e-5)


def test_study_1_is_fitted_and_resumes(tmp_path):
    database_path = shutil.copy(SAVED_DIRECTORY / "study-1.db", tmp_path)
    assert fit(database_path).items["item"].to_list() == list("4321")
    items_path = tmp_path / "items.csv"
    items_path.write_text("text\n1\n2\n3\n4")
    with Study(database_path, port=0, task=ItemTask(items_path, "pair")) as study:
        participant = ParticipantClient(study.url)
        with closing(participant.http):
            participant.answer(0)
    assert sorted(fit(database_path).raters["answers"]) == [1, 5, 5, 5]
