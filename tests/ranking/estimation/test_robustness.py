"""The default fit against the homogeneous one, on misspecified simulated crowds and on real datasets."""

import numpy as np
import polars as pl
import pytest

from tests.ranking.helpers import FIRST_SEED, SEEDS, fit_crowd, requires_datasets, simulate_crowd
from tests.support import rankers, ranking_trials
from tests.support.crowds import COIN_FLIPS, RANKING_CROWDS
from tests.support.datasets import DATA_DIRECTORY, load_votes
from tests.support.scores import compute_coverage, compute_kendall_tau

MIN_TAU_IMPROVEMENTS = {
    "Unequal": 0.02,
    "Contrary": 0.15,
    "One heavy voter": 0.08,
    "Bot, 0.5": 0.1,
    "Expert": 0.01,
}
DEFAULT_MIN_TAU_IMPROVEMENT = -0.025


@pytest.mark.parametrize("crowd_name", RANKING_CROWDS)
def test_accuracy_is_no_worse_than_homogeneous_and_intervals_cover(crowd_name):
    tau_improvements = []
    coverages = []
    for seed in SEEDS:
        simulation = simulate_crowd(crowd_name, seed)
        result = fit_crowd(crowd_name, seed)
        baseline_tau = compute_kendall_tau(rankers.fit_plain(simulation.votes), simulation.utilities)
        tau_improvements.append(compute_kendall_tau(result.utilities, simulation.utilities) - baseline_tau)
        coverages.append(compute_coverage(result, simulation.utilities))
    assert np.mean(tau_improvements) > MIN_TAU_IMPROVEMENTS.get(crowd_name, DEFAULT_MIN_TAU_IMPROVEMENT)
    assert np.mean(coverages) > 0.8


def test_random_outcomes_rarely_give_false_positives():
    percentages = [
        ranking_trials.detect_false_positives(seed, COIN_FLIPS) for seed in range(FIRST_SEED, FIRST_SEED + 30)
    ]
    assert (np.mean(percentages, axis=0) <= 10).all()


def test_pairs_asked_in_both_orders_are_as_accurate_as_majority_vote():
    accuracy = ranking_trials.measure_both_orders_accuracy(FIRST_SEED, rankers.fit_default)
    majority_accuracy = ranking_trials.measure_both_orders_accuracy(FIRST_SEED, rankers.fit_majority_vote)
    assert accuracy >= majority_accuracy - 0.005


def test_disjoint_study_barely_changes_the_utility_scale():
    assert ranking_trials.measure_scale_change(FIRST_SEED) < 6


@requires_datasets
@pytest.mark.parametrize(
    ("dataset", "max_excess_loss"), [("cems", 0.0005), ("colleges", -0.0024), ("mtbench_llm_judges", -0.0061)]
)
def test_log_loss_on_unseen_raters_of_real_datasets(dataset, max_excess_loss):
    loss, baseline_loss = ranking_trials.measure_unseen_rater_losses(
        dataset, [rankers.fit_default, rankers.fit_plain], 0
    )
    assert loss - baseline_loss <= max_excess_loss


@requires_datasets
def test_exam_script_ranking_correlates_with_the_true_marks():
    marks = {str(item): mark for item, mark in pl.read_csv(DATA_DIRECTORY / "exam_scripts_truth.csv").rows()}
    assert compute_kendall_tau(rankers.fit_default(load_votes("exam_scripts")), marks) >= 0.7
