"""PacMan's rules, observations, layouts and rendering."""

import gymnasium as gym
import numpy as np
import pytest

from relrat_gym.envs.model import TERMINAL, exact_model
from relrat_gym.feedback.rollouts import demonstration_task, roll_out

UP, RIGHT, DOWN, LEFT = range(4)


def make_env(layout="5x5", **kwargs):
    env = gym.make("PacMan5x5-v0", layout=layout, **kwargs)
    env.reset(seed=0)
    return env


@pytest.mark.parametrize(
    ("layout", "action", "expected_reward", "expected_terminated"),
    [
        pytest.param("Po..G", RIGHT, 509, True, id="last pellet"),
        pytest.param("Poo.G", RIGHT, 9, False, id="pellet"),
        pytest.param("Po..G", UP, -1, False, id="blocked move"),
        pytest.param("PoG", RIGHT, -501, True, id="collision on the last pellet"),
        pytest.param("oPG", RIGHT, -501, True, id="swapped cells"),
        pytest.param("oPG", UP, -501, True, id="collision while blocked"),
        pytest.param("o.PG", LEFT, -1, False, id="ghost enters the vacated cell"),
        pytest.param("Po#G", RIGHT, 509, True, id="enclosed ghost"),
    ],
)
def test_step_returns_expected_reward_and_termination(layout, action, expected_reward, expected_terminated):
    _, reward, terminated, _, _ = make_env(layout).step(action)
    assert reward == expected_reward
    assert terminated == expected_terminated


def test_initial_observation_and_text_match_layout():
    env = make_env(render_mode="ansi")
    assert env.reset()[0].tolist() == [0, 24, DOWN, 1, 1]
    assert env.render() == "P....\n.###.\n.#o..\n.###.\no...G\n"
    assert make_env(obs_type="index").reset()[0] == ((24 * 4 + DOWN) * 2 + 1) * 2 + 1


def test_ghost_resamples_heading_with_turn_probability():
    env = make_env("Po#.\n###G\n###.", ghost_turn_probability=0.5)
    headings = []
    for _ in range(4000):
        env.reset()
        (_, _, ghost_heading, _), *_ = env.step(UP)
        headings.append(ghost_heading)
    assert headings.count(UP) / len(headings) == pytest.approx(0.25, abs=0.025)


def test_episode_is_truncated_after_500_steps():
    env = make_env("P.o#G")
    assert [env.step(LEFT)[3] for _ in range(500)] == [False] * 499 + [True]


def test_sampled_transitions_have_positive_probability_in_model():
    env = make_env(ghost_turn_probability=0.3)
    rng = np.random.default_rng(0)
    model = exact_model(env)
    state_by_observation = {tuple(observation): state for state, observation in enumerate(model.observations)}
    for _ in range(2000):
        observation, _ = env.reset(options={"start": "anywhere"})
        state = state_by_observation[tuple(observation)]
        action = rng.integers(4)
        next_observation, reward, terminated, *_ = env.step(action)
        next_state = TERMINAL if terminated else state_by_observation[tuple(next_observation)]
        is_match = (model.successors[state, action] == next_state) & (model.rewards[state, action] == reward)
        assert model.probabilities[state, action] @ is_match > 0


def test_events_are_consistent_with_observations_and_rewards():
    env = gym.make("PacMan5x5-v0", layout="Po.\n..G\no..")
    trajectory = roll_out(env, 3000, seed=0)
    ate, caught, cleared = trajectory.events.T
    pacman_cells, ghost_cells, _, *pellet_flags = trajectory.observations.T
    next_pacman_cells, next_ghost_cells, _, *next_pellet_flags = trajectory.next_observations.T
    has_swapped = (next_pacman_cells == ghost_cells) & (next_ghost_cells == pacman_cells)
    np.testing.assert_array_equal(ate, sum(pellet_flags) > sum(next_pellet_flags))
    np.testing.assert_array_equal(cleared, sum(next_pellet_flags) == 0)
    np.testing.assert_array_equal(caught, (next_pacman_cells == next_ghost_cells) | has_swapped)
    assert trajectory.events.any(axis=0).all()

    model_steps = demonstration_task(env, 1).steps
    np.testing.assert_array_equal(model_steps.events @ [10, -500, 500] - 1, model_steps.rewards)


def test_frame_shows_pacman_and_ghost_at_their_cells():
    frame = make_env(render_mode="rgb_array").render()
    assert frame.shape == (384, 384, 3)
    assert frame[64, 45] == pytest.approx([255, 225, 0], abs=4)
    assert frame[332, 320] == pytest.approx([255, 30, 30], abs=4)


def test_layout_ignores_case_indentation_and_blank_lines():
    assert make_env("\r\n  p.O \r\n\r\n  #.g\r\n", render_mode="ansi").render() == "P.o\n#.G\n"


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"layout": "P.o\n.G"}, "line 2 .* 2 cells"),
        ({"layout": "P.o\n.Gx"}, "line 2 .* 'x'"),
        ({"layout": "P.o"}, "one 'G' and has 0"),
        ({"layout": "PPoG"}, "one 'P' and has 2"),
        ({"layout": "P.G"}, "pellets"),
        ({"layout": "PG#o"}, "row 1, column 4"),
        ({"layout": " "}, "empty"),
        ({"layout": "PoG" + "." * 100}, "limit"),
        ({"ghost_turn_probability": 1.5}, "1.5"),
        ({"obs_type": "pixels"}, "pixels"),
    ],
)
def test_constructor_rejects_invalid_argument(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make("PacMan5x5-v0", **kwargs)


def test_layout_above_state_limit_steps_but_has_no_exact_model():
    env = make_env("P" + "o" * 60 + "G")
    (_, _, _, *pellet_flags), *_ = env.step(RIGHT)
    assert pellet_flags == [0] + [1] * 59
    with pytest.raises(ValueError, match="states"):
        exact_model(env)
