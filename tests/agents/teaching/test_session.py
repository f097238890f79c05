"""Teaching sessions, their window's key handling, and offline training on their logs."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents import ActionAdviceAgent
from relrat_agents.offline import train_offline
from relrat_agents.teaching.session import TeachingSession
from relrat_agents.teaching.window import TeachingWindow
from relrat_gym.envs.utils.display import pygame, surface_to_array
from relrat_gym.feedback.advice_log import read_advice
from relrat_gym.preferences.model.advice_codes import VETO
from relrat_gym.tables.comparisons import read_comparisons

START_OBSERVATION = (0, 24, 2, 1, 1)


@pytest.fixture
def env():
    return gym.make("PacMan5x5-v0", render_mode="rgb_array")


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "advice.jsonl"


def test_veto_key_is_logged_learned_and_readable_as_comparisons(env, log_path):
    session = TeachingSession(env, log_path, ["ann"])
    vetoed_action = session.action
    TeachingWindow(session, speed=1).handle_key(pygame.K_x, now=0)
    (answer,) = read_advice(log_path, env)
    assert (answer.action, answer.advice) == (vetoed_action, VETO)
    assert train_offline(log_path, env).utilities(START_OBSERVATION).argmin() == vetoed_action
    comparisons = read_comparisons(log_path)
    assert len(set(comparisons.item_a)) == 3
    assert len(set(comparisons.item_b)) == 1


def test_offline_training_reproduces_the_session_agent(advised, env, log_path, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    advised_env = advised(rationalities=[10, 0], feedback_likelihood=1)
    session = TeachingSession(advised_env, log_path, ["idle"], ["expert", "guesser"])
    for _ in range(500):
        session.step()
    offline_agent = train_offline(log_path, env)
    assert offline_agent.trainer_names == ["expert", "guesser"]
    assert offline_agent.rationalities == pytest.approx([2, 0], abs=0.4)
    observations = session.agent.features.observations
    offline_actions, _ = offline_agent.predict(observations)
    session_actions, _ = session.agent.predict(observations)
    assert np.mean(offline_actions == session_actions) > 0.85
    offline_agent.save(tmp_path / "agent")
    assert ActionAdviceAgent.load(tmp_path / "agent", env).trainer_names == ["expert", "guesser"]


def test_window_handles_pause_late_answers_and_speed(env, log_path):
    session = TeachingSession(env, log_path, ["ann"], utility="factored")
    window = TeachingWindow(session, speed=1)
    paused_frame = surface_to_array(window.render_frame())
    assert not window.step_if_due(now=100)

    window.handle_key(pygame.K_p, now=100)
    assert (surface_to_array(window.render_frame()) != paused_frame).any()
    first_action = session.action
    assert not window.step_if_due(now=100.9)
    assert window.step_if_due(now=101)

    window.handle_key(pygame.K_SPACE, now=101.1)  # within the reaction time, so about the first step
    assert session.log.answers == [("ann", START_OBSERVATION, first_action, first_action, 0)]
    assert session.episode_return == -1

    second_observation = tuple(session.observation)
    window.handle_key(pygame.K_LEFT, now=101.5)
    assert session.log.answers[1].observation == second_observation
    assert session.log.answers[1].advice == 3
    assert session.episode_return == -2

    window.handle_key(pygame.K_PLUS, now=101.6)
    assert not window.step_if_due(now=102.1)
    assert window.step_if_due(now=102.2)


def test_arrow_keys_follow_the_action_names_of_the_env(log_path):
    session = TeachingSession(gym.make("FrozenLake-v1", is_slippery=False), log_path, ["ann"])
    window = TeachingWindow(session, speed=1)
    for key in (pygame.K_RIGHT, pygame.K_RIGHT, pygame.K_DOWN):
        window.handle_key(key, now=0)
    assert session.observation == 6


def test_duplicate_trainer_names_are_rejected(env, log_path):
    with pytest.raises(ValueError, match="unique, non-empty name"):
        TeachingSession(env, log_path, ["ann", "ann"])
