"""The online learner on simulated advice: recovery of β, the sign, coverage and the refit schedule."""

import numpy as np
import pytest

from relrat_gym._utils.schedule import GeometricSchedule
from relrat_gym.preferences.analysis.intervals import compute_rationality_intervals
from relrat_gym.preferences.inference.online.config import OnlineConfig
from relrat_gym.preferences.inference.online.learner import OnlineLearner
from tests.preferences.inference.online.simulation import (
    build_table,
    observe_steps,
    sample_utilities,
    simulate_advice,
    train_learner,
)


def compute_intervals(learner, coverage):
    return compute_rationality_intervals(learner.rationalities, learner.rater_model.posterior, coverage)


@pytest.mark.parametrize("expected", [[0.5, 1, 1.5], [0, 2, 1], [2, 1, 2, 1, -1], [1, 1, 1]])
def test_rationalities_are_recovered_from_five_answers_per_state(expected):
    for seed in range(8):
        learner = train_learner(expected, sample_utilities(3000, seed), 5, seed)
        assert learner.rationalities == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("expected", [[0.5, 1, 1.5], [0, 2, 1], [2, 1, 2, 1, -1], [1, 1, 1]])
def test_rationalities_are_recovered_from_ten_answers_per_state(expected):
    learner = train_learner(expected, sample_utilities(2000), 10)
    assert learner.rationalities == pytest.approx(expected, abs=0.25)


def test_ties_and_large_utility_differences_do_not_shrink_the_rationality_ratio():
    utilities = -np.random.default_rng(0).choice([0, 0.1, 0.3, 6], (1500, 4), p=[0.35, 0.3, 0.25, 0.1])
    low_rationality, high_rationality = train_learner([1, 10], utilities, 20).rationalities
    assert high_rationality / low_rationality == pytest.approx(10, rel=0.2)


def test_rationalities_equal_prior_when_each_state_has_one_answer():
    learner = train_learner([0.1, 10], sample_utilities(500), 1)
    assert learner.rationalities == pytest.approx([1, 1])
    assert (np.diff(compute_intervals(learner, 0.95)) > 1.5).all()


@pytest.mark.parametrize(("reference", "expected_sign"), [(None, 1), (2, -1)])
def test_majority_or_reference_determines_the_sign(reference, expected_sign):
    utilities = sample_utilities(300)
    learners = [train_learner([1, 1, -4], utilities, 12, seed, reference=reference) for seed in range(3)]
    rationalities = np.median([learner.rationalities for learner in learners], axis=0)
    assert (np.sign(rationalities) == expected_sign * np.array([1, 1, -1])).all()
    correlations = [np.corrcoef(learner.utilities.mean.rows, utilities.ravel())[0, 1] for learner in learners]
    assert expected_sign * np.median(correlations) > 0.6


def test_intervals_have_their_nominal_coverage():
    rationalities = np.array([0.3, 0.7, 1.0, 2.0])
    is_covered = {0.95: [], 0.5: []}
    for seed in range(80):
        learner = train_learner(rationalities, sample_utilities(60, seed), 30, seed)
        for coverage, results in is_covered.items():
            lower, upper = compute_intervals(learner, coverage).T
            results.append((lower < rationalities) & (rationalities < upper))
    assert 0.9 <= np.mean(is_covered[0.95]) <= 0.99
    assert 0.4 < np.mean(is_covered[0.5]) < 0.85


def test_config_sets_the_refit_schedule():
    refit_counts = []
    schedule = GeometricSchedule(2, round_down=True)
    config = OnlineConfig(first_refit_count=10, first_rater_update_count=10, rater_update_schedule=schedule)
    learner = OnlineLearner(
        build_table(5, 4),
        2,
        before_refit=lambda learner: refit_counts.append(len(learner.answers)),
        config=config,
    )
    observe_steps(learner, simulate_advice([1, 1], sample_utilities(5), 8))
    # The utilities are refitted at ⌊1.5 n⌋ + 1, and the raters at the first refit from 2n on.
    assert refit_counts == [10, 16, 25, 38]
    assert (learner.next_refit_at, learner.next_rater_update_at) == (58, 50)


def test_batch_equals_single_steps_while_refits_are_suspended():
    steps = simulate_advice([1, 2], sample_utilities(5), 10)
    batch_learner, step_learner = (OnlineLearner(build_table(5, 4), 2) for _ in range(2))
    batch_learner.suspend_refits()
    step_learner.suspend_refits()
    batch_learner.observe_batch(*steps)
    observe_steps(step_learner, steps)
    assert len(batch_learner.answers) == 50
    assert not batch_learner.rater_model.posterior.evidence.any()
    np.testing.assert_equal(batch_learner.get_state(), step_learner.get_state())
