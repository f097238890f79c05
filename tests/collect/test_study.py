"""`Study` as a source of answers for RLHF, and the captions of the clips that it shows."""

import threading

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO

from relrat_agents.rewards import LinearReward, event_features, learn_from_feedback
from relrat_gym import LearnedRewardWrapper
from relrat_gym.feedback.clips import make_sprite_sheet
from relrat_gym.feedback.rollouts import roll_out
from relrat_gym.preferences.trajectories import TRUNCATED
from tests.collect.helpers import make_pacman

CAUGHT_EVENT_INDEX = 1


def rate_clips_until(stop_event, participant):
    """Answer as `participant`, who prefers clips where PacMan is not caught, until `stop_event` is set."""
    while not stop_event.wait(0.02):
        if not participant.question:
            participant.state = participant.http.get("api/state").json()
            continue
        is_caught = ["caught" in "".join(option["marks"]) for option in participant.question["options"]]
        participant.answer("tie" if is_caught[0] == is_caught[1] else is_caught.index(False))


def test_rlhf_loop_learns_from_participants_and_forgets_excluded_ones(start_study):
    harness = start_study(task=None, questions=99)
    learner = LinearReward(event_features, seed=0)
    stop_event = threading.Event()
    rater_thread = threading.Thread(target=rate_clips_until, args=[stop_event, harness.add_participant()])
    rater_thread.start()
    try:
        agent = PPO("MlpPolicy", LearnedRewardWrapper(make_pacman(), learner), n_steps=64, seed=0)
        learn_from_feedback(agent, harness.study, 256, 40, rounds=4, length=5)
    finally:
        stop_event.set()
        rater_thread.join()
    assert learner.n_answers >= 15
    assert learner.weights[CAUGHT_EVENT_INDEX] < 0
    assert learner.sources == [("person 1", "comparison")]

    harness.organiser.post_action("exclude", person=1)
    assert learner.remove_answers(harness.study.collect())
    assert learner.n_answers == 0


def test_clip_captions_mark_a_catch_and_a_new_episode():
    rollout = roll_out(gym.wrappers.TimeLimit(make_pacman(), 30), 300, frames=True, seed=0)
    caught_step = int(np.argmax(rollout.events[:, CAUGHT_EVENT_INDEX]))
    truncated_step = int(np.argmax(rollout.ends == TRUNCATED))
    caught_sheet = make_sprite_sheet(rollout[caught_step : caught_step + 1].pad_to_length(2))
    truncated_sheet = make_sprite_sheet(rollout[truncated_step : truncated_step + 2])
    assert caught_sheet.metadata["marks"] == ["", "caught; episode over", "episode over"]
    assert truncated_sheet.metadata["marks"][2] == "new episode"
