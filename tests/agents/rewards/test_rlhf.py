"""`learn_from_feedback`: training, logged metrics, exploration and checkpoints."""

import csv
import json
import math

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from relrat_agents.rewards import LinearReward, StepFeatures, learn_from_feedback
from relrat_agents.rewards.rlhf.metrics import FeedbackMetrics
from relrat_agents.rewards.rlhf.novelty import NoveltyReward
from relrat_gym import LearnedRewardWrapper
from relrat_gym.exceptions import ReplayBufferResetWarning
from relrat_gym.feedback.rollouts import random_queries, roll_out
from relrat_gym.feedback.trajectory_trainers import TrajectoryTrainer
from relrat_gym.preferences.trajectories import ABSORBED, QUERY_TYPES, TERMINATED, Comparison, Trajectory
from tests.agents.rewards.simulation import get_observations, make_trainers


def make_perfect_trainers():
    return {"ann": TrajectoryTrainer(math.inf, seed=0)}


def make_agent_and_learner(algorithm, env_id="CartPole-v1", env_count=1, normalize=False, **settings):
    learner = LinearReward(StepFeatures(gym.make(env_id)), seed=0)
    envs = DummyVecEnv([lambda: LearnedRewardWrapper(gym.make(env_id), learner)] * env_count)
    return algorithm("MlpPolicy", VecNormalize(envs) if normalize else envs, seed=0, **settings), learner


def test_segment_is_padded_with_the_absorbing_state_after_termination():
    for query in random_queries(roll_out(gym.make("CartPole-v1"), 300, seed=0), 20, 30, seed=0):
        for segment in query.segments:
            live_count = segment.live.sum()
            assert segment.rewards.tolist() == [1] * live_count + [0] * (30 - live_count)
            assert (segment.next_observations[:-1] == segment.observations[1:]).all()
            if live_count < 30:
                assert segment.ends[live_count - 1 : live_count + 1].tolist() == [TERMINATED, ABSORBED]


def test_agent_learns_a_grid_world_from_a_mixed_crowd():
    def make_env():
        return gym.make("GridWorld-v0", layout="-3 A . 3", max_episode_steps=10)

    learner = LinearReward(StepFeatures(make_env()), seed=0)
    envs = DummyVecEnv([lambda: LearnedRewardWrapper(make_env(), learner)] * 8)
    # The entropy bonus and the large first round keep A2C from converging before the reward is accurate.
    agent = A2C("MlpPolicy", envs, 2e-3, ent_coef=0.05, seed=0)
    trainers = make_trainers(1, 1, 0, -1)
    history = learn_from_feedback(
        agent, trainers, 4000, 300, rounds=4, kinds=QUERY_TYPES, length=5, schedule=[17, 1, 1, 1]
    )
    assert [record.answers for record in history] == [255, 270, 285, 300]
    assert history[-1].true_reward > 1.5
    assert history[-1].rationalities[3, "comparison"] < 0
    action, _ = agent.predict(1, deterministic=True)
    assert action == 1


def test_cartpole_is_learned_with_the_default_settings(tmp_path):
    agent, learner = make_agent_and_learner(PPO, env_count=8, learning_rate=2e-3, n_steps=64, batch_size=256)
    agent.set_logger(configure(str(tmp_path), ["csv"]))
    trainer = make_perfect_trainers()["ann"]
    is_correct = []
    has_unequal_returns = []

    def answer_and_record(query):
        answer = trainer(query)
        if learner.sources:
            predicted = "ab"[query.compute_utilities(learner.rewards(query.steps)).argmax()]
            is_correct.append(predicted == answer)
            has_unequal_returns.append(np.ptp(query.compute_utilities(query.steps.rewards)) > 0)
        return answer

    history = learn_from_feedback(agent, {"ann": answer_and_record}, 16_000, 200, schedule="decay", rounds=4)
    assert [record.answers for record in history] == [80, 140, 180, 200]
    evaluation_env = Monitor(gym.make("CartPole-v1"))
    evaluation_env.reset(seed=1)
    mean_return, _ = evaluate_policy(agent, evaluation_env, 5)
    assert mean_return > 150

    agent.logger.close()
    logged = np.genfromtxt(tmp_path / "progress.csv", delimiter=",", names=True, deletechars="")[-1]
    assert logged["feedback/labels"] == 200
    assert logged["feedback/beta/ann/comparison"] == 1
    assert logged["feedback/reward_accuracy_labels"] == 100
    assert logged["feedback/reward_accuracy"] == pytest.approx(np.mean(is_correct[-100:]))
    # The trainer picks at random between equal returns, so no reward can predict those answers.
    assert np.mean(is_correct, where=has_unequal_returns) > 0.5


def test_environments_without_a_shared_learner_are_rejected():
    def make_env():
        return LearnedRewardWrapper(gym.make("CartPole-v1"), LinearReward(get_observations))

    for envs in gym.make("CartPole-v1"), DummyVecEnv([make_env] * 2):
        with pytest.raises(ValueError, match="the same learner"):
            learn_from_feedback(A2C("MlpPolicy", envs), make_trainers(1), 100, 10)


def test_reward_accuracy_is_pooled_over_latest_answers():
    values = np.arange(2.0)[:, None]
    steps = Trajectory(values, np.zeros(2), values)
    query = Comparison([steps[1:], steps[:1]])
    learner = LinearReward(get_observations, {"ann": 1, "contrary": -1})
    metrics = FeedbackMetrics(learner)
    logger = configure(None, [])

    def score_and_log(answers, rater="ann", query=query):
        metrics.score_answers([query.answered(answer, rater) for answer in answers])
        metrics.record_metrics(logger)
        return [logger.name_to_value[f"feedback/reward_accuracy{suffix}"] for suffix in ("", "_labels")]

    np.testing.assert_equal(score_and_log("a"), [np.nan, 0])
    learner.fit([query.answered("a", "ann"), query.answered("b", "contrary")])
    assert score_and_log("aaab") == [3 / 4, 4]
    assert score_and_log(["tie", 0.5]) == [3 / 4, 4]
    assert score_and_log("bb", "contrary") == [5 / 6, 6]
    assert score_and_log("aa", query=Comparison([steps[:1], steps[:1]])) == [6 / 8, 8]
    assert score_and_log("a" * 120 + "b" * 30) == [120 / 150, 150]
    assert score_and_log("a" * 10) == [70 / 100, 100]


def test_every_rater_id_has_a_distinct_key_in_each_log_format(tmp_path, capsys):
    long_ids = [
        "5f3c9a1be4d07a2c8b6e1f90",
        "5f3c9a1be4d07a2c8b6e1f91",
        *(f"{'x' * 99}{digit}{'x' * 99}" for digit in "01"),
    ]
    rater_keys = {rater: rater for rater in long_ids}
    rater_keys |= {'Lee, "A"\n': "Lee%2C %22A%22%0A", "a,b": "a%2Cb", "a%2Cb": "a%252Cb", 7: "7", "7": "'7'"}
    query_types = ["comparison", "e-stop"]
    trainers = {rater: TrajectoryTrainer(seed=0) for rater in rater_keys}
    agent, learner = make_agent_and_learner(DQN, buffer_size=1000, learning_starts=10**6)
    agent.set_logger(configure(str(tmp_path), ["stdout", "log", "csv", "json"]))
    learn_from_feedback(agent, trainers, 100, 180, rounds=1, kinds=query_types, length=5, selection="random")
    agent.logger.close()
    expected = {
        f"feedback/beta/{rater_keys[rater]}/{query_type}": rationality
        for (rater, query_type), rationality in learner.rationalities.items()
    }
    assert len(expected) == len(rater_keys) * len(query_types)
    with (tmp_path / "progress.csv").open(newline="") as file:
        csv_row = list(csv.DictReader(file))[-1]
    json_row = json.loads((tmp_path / "progress.json").read_text().splitlines()[-1])
    for row in csv_row, json_row:
        assert {key: float(row[key]) for key in expected} == expected
    for table in capsys.readouterr().out, (tmp_path / "log.txt").read_text():
        assert all(key.removeprefix("feedback/") in table for key in expected)


@pytest.mark.parametrize(("algorithm", "env_id"), [(DQN, "CartPole-v1"), (SAC, "Pendulum-v1")])
def test_full_replay_buffer_is_relabelled_for_each_environment(algorithm, env_id):
    learner = LinearReward(lambda before, _, after, events: np.c_[before, after], seed=0)
    envs = DummyVecEnv([lambda: LearnedRewardWrapper(gym.make(env_id), learner)] * 2)
    agent = algorithm("MlpPolicy", envs, buffer_size=300, learning_starts=1000, seed=0)
    assert len(learn_from_feedback(agent, make_trainers(1, 1), 400, 40, rounds=4, length=5)) == 4
    buffer = agent.replay_buffer
    for env_index in range(2):
        columns = (buffer.observations, buffer.actions, buffer.next_observations)
        expected = learner(*(column[:, env_index] for column in columns), None)
        np.testing.assert_allclose(buffer.rewards[:, env_index], expected, atol=1e-4)


def test_second_call_relabels_the_rows_of_the_first_and_discards_other_rows():
    agent, learner = make_agent_and_learner(DQN, buffer_size=1000, learning_starts=10**6)
    for selection in ("disagreement", "information"):
        learn_from_feedback(agent, make_perfect_trainers(), 300, 20, rounds=2, length=5, selection=selection)
    buffer = agent.replay_buffer
    steps = buffer.observations[:600, 0], buffer.actions[:600, 0, 0], buffer.next_observations[:600, 0]
    assert buffer.pos == 600
    assert buffer.rewards[:600, 0] == pytest.approx(learner(*steps, np.zeros((600, 0))), abs=1e-5)

    agent.learn(20)
    with pytest.warns(ReplayBufferResetWarning):
        learn_from_feedback(agent, make_perfect_trainers(), 100, 4, length=5)


def test_outer_reward_wrapper_is_rejected_for_an_off_policy_agent():
    base_env = gym.make("CartPole-v1")
    env = gym.wrappers.ClipReward(LearnedRewardWrapper(base_env, LinearReward(StepFeatures(base_env))), -1, 1)
    with pytest.raises(ValueError, match="ClipReward changes the learned reward"):
        learn_from_feedback(DQN("MlpPolicy", env), make_perfect_trainers(), steps=100, queries=4)


def test_novelty_reward_is_higher_for_a_distant_state():
    novelty = NoveltyReward(gym.spaces.Box(-1, 1, (2,)))
    nearby_states = np.random.default_rng(0).normal(0, 0.1, (200, 1, 2))
    nearby_rewards = [novelty(None, None, state, None)[0] for state in nearby_states]
    assert novelty(None, None, np.ones((1, 2)), None)[0] > 10 * np.median(nearby_rewards) > 0


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": PPO, "n_steps": 50, "batch_size": 50, "normalize": True},
        {"algorithm": SAC, "env_id": "Pendulum-v1", "buffer_size": 250, "train_freq": 20},
    ],
    ids=["PPO", "SAC"],
)
def test_run_resumes_from_its_checkpoint(settings, tmp_path):
    def interrupt_third_round(record):
        if record.answers > 20:
            raise KeyboardInterrupt

    arguments = {"steps": 400, "queries": 40, "rounds": 4, "length": 5, "checkpoint": tmp_path / "run.npz"}
    interrupted_agent, _ = make_agent_and_learner(**settings)
    with pytest.raises(KeyboardInterrupt):
        learn_from_feedback(
            interrupted_agent, make_perfect_trainers(), callback=interrupt_third_round, **arguments
        )

    agent, learner = make_agent_and_learner(**settings)
    resumed_rounds = []
    history = learn_from_feedback(agent, make_perfect_trainers(), callback=resumed_rounds.append, **arguments)
    assert [record.answers for record in history] == [10, 20, 30, 40]
    assert len(resumed_rounds) == 2
    assert agent.num_timesteps == 400

    # The checkpoint of a finished run is only loaded.
    loaded_agent, loaded_learner = make_agent_and_learner(**settings)
    assert learn_from_feedback(loaded_agent, make_perfect_trainers(), **arguments) == history
    assert (loaded_learner.weights == learner.weights).all()
    assert (loaded_agent.policy.parameters_to_vector() == agent.policy.parameters_to_vector()).all()
    if settings["algorithm"] is SAC:
        assert (loaded_agent.replay_buffer.rewards == agent.replay_buffer.rewards).all()
        assert loaded_agent.log_ent_coef == agent.log_ent_coef
    else:
        assert (loaded_agent.env.obs_rms.mean == agent.env.obs_rms.mean).all()
    with pytest.raises(ValueError, match="steps=400"):
        learn_from_feedback(loaded_agent, make_perfect_trainers(), **arguments | {"steps": 450})
