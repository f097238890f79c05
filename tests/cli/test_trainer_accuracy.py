"""The check for simulated trainers whose utility differences are too small to beat random advice."""

import re

import pytest

from relrat_agents import Experiment, compare
from relrat_agents.experiments.accuracy import check_trainer_accuracy
from relrat_gym.feedback.trainers import Drifting, Late, OtherGoal, Perfect

FROZEN_LAKE = "FrozenLake8x8-v1"


@pytest.mark.parametrize("command", ["compare", "sweep", "train", "watch"])
def test_command_stops_when_trainers_guess(invoke_command, command):
    with pytest.raises(ValueError, match=r"in effect guess.*--utility-scale \d"):
        invoke_command(f"{command} --env {FROZEN_LAKE}")


def test_agent_learns_with_the_suggested_utility_scale():
    with pytest.raises(ValueError, match="in effect guess") as error:
        compare(Experiment(FROZEN_LAKE))
    scale = float(re.search(r"--utility-scale (\S+)", str(error.value))[1])
    returns = (
        compare(Experiment(FROZEN_LAKE, utility_scale=scale), ["estimated"], 3, 1).arms["estimated"].returns
    )
    assert returns[:, -200:].mean() > 0.5


def test_explicit_utility_scale_warns_instead_of_raising():
    with pytest.warns(UserWarning, match="in effect guess"):
        compare(Experiment(FROZEN_LAKE, utility_scale=1, episodes=1), ["fixed"], 1, 1)


def test_nested_trainers_are_checked():
    with pytest.raises(ValueError, match=r"\|β\| = 10"):
        check_trainer_accuracy(Experiment(FROZEN_LAKE, trainers=[1, Late(Drifting(0, -10, 5), 2)]))


@pytest.mark.parametrize(
    "settings",
    [
        {"rationalities": (0.01, 0.01)},
        {"env": FROZEN_LAKE, "rationalities": (0, 0)},
        {"env": FROZEN_LAKE, "trainers": (1, Perfect())},
        {"env": FROZEN_LAKE, "trainers": (OtherGoal(10, utility_scale=100),)},
    ],
)
def test_deliberate_guessers_and_scale_independent_trainers_run(settings):
    assert compare(Experiment(episodes=1, **settings), ["fixed"], 1, 1).arms["fixed"].steps > 0
