"""`fit` on crowds that violate the paper's model, compared with the homogeneous model and crowd-kit."""

from typing import NamedTuple

import numpy as np

from benchmarks.tables import Mean, Table, format_estimate
from benchmarks.trials import run_trials
from relrat_gym import fit
from tests.support import rankers
from tests.support.crowds import NULL_CROWDS, RANKING_CROWDS
from tests.support.pairwise import simulate_votes
from tests.support.ranking_trials import (
    detect_false_positives,
    measure_both_orders_accuracy,
    measure_scale_change,
)
from tests.support.scores import compute_coverage, compute_kendall_tau


class CrowdScores(NamedTuple):
    """Kendall's τ and the percent coverage in one trial. "Sampled" draws the sizes of the rater groups."""

    tau: float
    homogeneous_tau: float
    coverage: float
    sampled_coverage: float
    sampled_homogeneous_coverage: float


class CollusionScores(NamedTuple):
    """The rank of the item that is truly 11th, and 100 if its colluding raters are flagged."""

    rank: int
    homogeneous_rank: int
    flagged: int


def score_crowd(seed, crowd):
    """Return the `CrowdScores` of one simulation of `crowd`."""
    simulation = simulate_votes(crowd, seed)
    sampled_simulation = simulate_votes(crowd, seed, sample_group_sizes=True)
    result = fit(simulation.votes)
    return CrowdScores(
        tau=compute_kendall_tau(result.utilities, simulation.utilities),
        homogeneous_tau=compute_kendall_tau(rankers.fit_plain(simulation.votes), simulation.utilities),
        coverage=100 * compute_coverage(result, simulation.utilities),
        sampled_coverage=100 * compute_coverage(fit(sampled_simulation.votes), sampled_simulation.utilities),
        sampled_homogeneous_coverage=100
        * compute_coverage(fit(sampled_simulation.votes, "fixed"), sampled_simulation.utilities),
    )


def score_crowd_kit(seed, crowd, max_rows):
    """Return Kendall's τ for crowd-kit, on at most `max_rows` rows of one simulation of `crowd`."""
    simulation = simulate_votes(crowd, seed)
    return compute_kendall_tau(
        rankers.fit_noisy_bradley_terry(simulation.votes[:max_rows]), simulation.utilities
    )


def score_collusion(seed):
    """Return the `CollusionScores` of the crowd "Boosters", simulated from `seed`."""
    simulation = simulate_votes(RANKING_CROWDS["Boosters"], seed)
    item = str(np.argsort(-simulation.utilities)[10])
    result = fit(simulation.votes)
    flagged_count = result.raters["flags"].str.contains(f"pushes {item} up").sum()
    return CollusionScores(
        rank=list(result.utilities).index(item) + 1,
        homogeneous_rank=list(rankers.fit_plain(simulation.votes)).index(item) + 1,
        flagged=100 * (flagged_count > 1),
    )


def build_accuracy_table(quick):
    """Return Kendall's τ and the coverage for each of `RANKING_CROWDS`."""
    rows = []
    for name, crowd in RANKING_CROWDS.items():
        scores = run_trials(score_crowd, 1 if quick else 40, crowd)
        # crowd-kit takes seconds for each fit.
        peer_taus = run_trials(score_crowd_kit, 1 if quick else 4, crowd, 20 if quick else None)
        taus = [Mean(scores.tau, 3), Mean(scores.homogeneous_tau, 3), Mean(peer_taus, 2)]
        sampled_coverages = [Mean(scores.sampled_coverage, 0), Mean(scores.sampled_homogeneous_coverage, 0)]
        rows.append([name, *taus, Mean(scores.coverage, 1), *sampled_coverages])
    headings = ["Crowd", "τ", "Plain", "crowd-kit", "Coverage", "If drawn", "Plain's, if drawn"]
    return Table("accuracy", headings, rows)


def build_special_cases_table(seed_count):
    """Return the effects of collusion, order-swapped labels and a disjoint study, over `seed_count` seeds."""
    collusion = run_trials(score_collusion, seed_count)
    rows = [
        ["Rank of the boosted item, truly 11", Mean(collusion.rank, 1)],
        ["The same, plain", Mean(collusion.homogeneous_rank, 1)],
        ["Fits that name the boosters", Mean(collusion.flagged, 0, "%")],
    ]
    for label, ranker in {
        "Accuracy with each verdict in both orders": rankers.fit_default,
        "The same, majority vote": rankers.fit_majority_vote,
        "The same, Dawid–Skene": rankers.fit_dawid_skene,
    }.items():
        rows.append([label, Mean(run_trials(measure_both_orders_accuracy, seed_count, ranker), 3)])
    scale_changes = run_trials(measure_scale_change, seed_count)
    rows.append(
        ["Change in a study's spread when a separate study joins the file", Mean(scale_changes, 0, "%")]
    )
    return Table("special_cases", ["Measure", "Value"], rows)


def build_false_positives_table(seed_count):
    """Return the percentage of `seed_count` fits with a false positive, for each of `NULL_CROWDS`."""
    rows = []
    for name, crowd in NULL_CROWDS.items():
        rates = run_trials(detect_false_positives, seed_count, crowd)
        item_rate = "" if crowd.utility_std else format_estimate(rates.item_difference)
        rows.append([name, item_rate, format_estimate(rates.verdict), Mean(rates.cluster_or_flag, 0)])
    headings = [
        f"Nothing to find, % of {seed_count} fits",
        "A given pair differs",
        "Any false verdict",
        "Any camp or flag",
    ]
    return Table("false_positives", headings, rows)


def run_benchmark(quick):
    """Yield the tables on simulated crowds."""
    yield build_accuracy_table(quick)
    yield build_special_cases_table(1 if quick else 40)
    yield build_false_positives_table(2 if quick else 200)
