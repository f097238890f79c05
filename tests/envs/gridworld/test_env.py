"""The grid world's dynamics, layouts and rendering."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

UP, RIGHT, DOWN, LEFT, STAY = range(5)


def make_env(layout=None, **kwargs):
    env = gym.make("GridWorld-v0", layout=layout, **kwargs)
    env.reset(seed=0)
    return env


def sample_first_successor(env, action):
    env.reset()
    observation, *_ = env.step(action)
    return observation


def test_deterministic_moves_give_expected_cells_and_rewards():
    env = make_env("A 3 # / . -2.5 .", slip=0)
    cells_and_rewards = [env.step(action)[:2] for action in (UP, RIGHT, RIGHT, STAY, DOWN, STAY)]
    assert cells_and_rewards == [(0, -0.01), (1, -0.01), (1, 2.99), (1, 3), (4, 2.99), (4, -2.5)]


def test_moves_slip_to_both_sides_and_stay_never_slips():
    env = make_env(". . . / . A . / . . .")
    successor_counts = Counter(sample_first_successor(env, UP) for _ in range(3000))
    assert successor_counts == pytest.approx({1: 2400, 3: 300, 5: 300}, abs=60)
    assert {sample_first_successor(env, STAY) for _ in range(100)} == {4}


def test_episode_is_truncated_after_100_steps():
    env = make_env("A # . .")
    end_flags = [env.step(STAY)[2:4] for _ in range(100)]
    assert end_flags == [(False, False)] * 99 + [(False, True)]


def test_random_start_samples_every_floor_cell():
    env = make_env("A # . .")
    assert {env.reset(options={"start": "anywhere"})[0] for _ in range(50)} == {0, 2, 3}


def test_layout_depends_on_grid_seed_and_not_on_reset_seed():
    env, same_seed_env, other_seed_env = (make_env(grid_seed=seed, render_mode="ansi") for seed in (1, 1, 2))
    same_seed_env.reset(seed=5)
    assert same_seed_env.render() == env.render()
    assert other_seed_env.render() != env.render()


@pytest.mark.parametrize("layout", ["\r\n  a . 5\r\n\r\n  #\t−1  .\r\n", "A.5\n#-1.", "A,.,+5 / #, -1.0, ."])
def test_layout_accepts_alternative_separators_and_number_formats(layout):
    assert make_env(layout, render_mode="ansi").render() == " A  .  5\n # -1  .\n"


def test_frame_has_agent_reward_and_wall_colors():
    frame = make_env("A 9 # -9", render_mode="rgb_array").render()
    assert frame.shape == (128, 320, 3)
    assert [frame[64, 36 + 64 * column].tolist() for column in range(4)] == [
        [190, 40, 120],
        [86, 180, 233],
        [58, 62, 70],
        [230, 159, 0],
    ]


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"layout": "A . 1 / . ."}, "row 2 .* 2 cells"),
        ({"layout": "A . x"}, "row 1 has 'x'"),
        ({"layout": "A . nan"}, "'nan'"),
        ({"layout": "A..10"}, "ambiguous"),
        ({"layout": ". 1"}, "one 'A' and has 0"),
        ({"layout": " "}, "empty"),
        ({"layout": ["A 1"]}, "must be text"),
        ({"layout": "A" + " ." * 100}, "limit"),
        ({"layout": "A 1", "size": 5}, "random grid"),
        ({"size": 1}, "size"),
        ({"size": 3, "n_rewards": 5}, "from 1 to 4"),
        ({"slip": 0.6}, "0.6"),
        ({"move_cost": np.nan}, "nan"),
    ],
)
def test_constructor_rejects_invalid_argument(kwargs, message):
    with pytest.raises(ValueError, match=message):
        gym.make("GridWorld-v0", **kwargs)
