"""`compare`: its arms, its environments and its statistics."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from relrat_agents import Experiment, compare
from relrat_agents.baselines import Tamer
from relrat_gym.feedback.trainers import Late
from relrat_gym.reports.curves import compute_moving_average


def test_results_are_independent_of_the_job_count():
    serial = compare(Experiment(episodes=40), trials=4, jobs=1)
    parallel = compare(Experiment(episodes=40), trials=4, jobs=2)
    for name, results in serial.arms.items():
        assert (results.returns == parallel.arms[name].returns).all()
        assert len(set(results.regrets)) == 4


def test_estimated_arm_closes_the_gap_despite_a_contrary_trainer():
    comparison = compare(Experiment(rationalities=(1, 10, 0.1, 2, -5), episodes=400), trials=8, jobs=1)
    gap_fraction, _ = comparison.compute_gap_closed()
    assert gap_fraction > 0.8
    assert (comparison.arms["estimated"].rationalities[:, -1, 4] < 0).all()


def test_partial_import_path_and_alias_specify_the_same_arm():
    equivalent_arms = [partial(Tamer, rate=0.9), "relrat_agents.baselines:Tamer(rate=0.9)", "tamer(rate=0.9)"]
    comparison = compare(Experiment(episodes=40), [Tamer, *equivalent_arms, "coach"], trials=3, jobs=1)
    assert list(comparison.arms)[:2] == ["Tamer", "Tamer(rate=0.9)"]
    default_regrets, *tuned_regrets, _ = (results.regrets.tolist() for results in comparison.arms.values())
    assert tuned_regrets == [tuned_regrets[0]] * 3
    assert default_regrets != tuned_regrets[0]
    differences = np.subtract(default_regrets, tuned_regrets[0])
    expected = (differences.mean(), differences.std(ddof=1) / np.sqrt(3))
    assert comparison.difference("Tamer", "tamer(rate=0.9)") == pytest.approx(expected)


def test_reward_wrapper_disables_the_exact_model():
    halve_reward = partial(gym.wrappers.TransformReward, func=lambda reward: reward / 2)
    experiment = Experiment(partial(gym.make, "PacMan5x5-v0"), wrappers=[halve_reward], episodes=5)
    comparison = compare(experiment, ["fixed"], trials=1, jobs=1)
    assert comparison.optimal_return == pytest.approx(251, abs=1)
    assert comparison.arms["fixed"].returns.min() > -520


def test_optimal_return_is_the_oracles_without_an_exact_model():
    def compute_utilities(observation):
        _, _, angle, angular_velocity = observation
        return [0, 5 * (angle + angular_velocity)]

    experiment = Experiment("CartPole-v1", oracle=compute_utilities, utility=np.asarray, episodes=6)
    comparison = compare(experiment, ["estimated"], trials=1, jobs=1)
    assert comparison.optimal_return > 400
    assert comparison.arms["estimated"].returns[0, -3:].mean() > 100


@pytest.mark.parametrize(
    ("arm", "settings", "message"),
    [
        ("ideal", {"trainers": [Late(1, 2)]}, "true β"),
        ("asking", {}, "budget"),
        ("absent:Agent", {}, "cannot import"),
        ("math:sqrt", {}, "seed=seed"),
    ],
)
def test_invalid_arm_raises_value_error(arm, settings, message):
    with pytest.raises(ValueError, match=message):
        compare(Experiment(episodes=1, **settings), [arm], trials=1)


def test_moving_average_shrinks_its_window_at_the_ends():
    assert compute_moving_average(np.array([0.0, 3, 6, 3]), 3).tolist() == [1.5, 3, 4, 4.5]
