"""The sign of the utilities: the majority's by head count, or the trusted raters'."""

from functools import partial
from itertools import combinations, product
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.special import expit

from relrat_gym import fit
from relrat_gym.preferences.inference.batch.minority import compute_camp_log_odds
from relrat_gym.preferences.model.config import DEFAULT_PRIOR_CONFIG
from relrat_gym.preferences.model.grid import RaterClass
from relrat_gym.ranking.contest import find_winner
from relrat_gym.ranking.report.conclusion import describe_best_item
from tests.ranking.helpers import FIRST_SEED, requires_datasets
from tests.support.crowds import Crowd, RaterGroup, compute_cluster_utilities
from tests.support.datasets import load_votes
from tests.support.pairwise import simulate_votes


def simulate_groups(groups, item_count=20, seed=FIRST_SEED):
    """Return the votes of `groups`, and the utilities of a rater with a positive β."""
    # `Simulation.utilities` has the pooled sign. The simulator's first draw is the utilities themselves.
    utilities = np.random.default_rng(seed).normal(size=item_count)
    return simulate_votes(Crowd(groups, item_count), seed).votes, utilities


def compute_correlation(result, utilities):
    return np.corrcoef([result.utilities[str(item)] for item in range(len(utilities))], utilities)[0, 1]


@pytest.mark.parametrize(
    "groups",
    [
        pytest.param([RaterGroup(3, 60), RaterGroup(2, 60, -3)], id="decisive"),
        pytest.param([RaterGroup(3, 60), RaterGroup(2, 600, -10)], id="decisive and prolific"),
        pytest.param([RaterGroup(12, 15), RaterGroup(8, 15, -5)], id="cancelling in the first fit"),
    ],
)
def test_contrary_minority_is_reversed(groups):
    for seed in range(FIRST_SEED, FIRST_SEED + 3):
        votes, utilities = simulate_groups(groups, seed=seed)
        assert compute_correlation(fit(votes), utilities) > 0.8


@pytest.mark.parametrize("groups", [[RaterGroup(4, 200, -10)], [RaterGroup(2, 40), RaterGroup(2, 200, -10)]])
def test_trusted_rater_overrides_decisive_contrary_raters(groups):
    votes, utilities = simulate_groups([RaterGroup(1, 40), *groups])
    result = fit(votes, trusted=["0"])
    assert compute_correlation(result, utilities) > 0.7
    assert result.rationalities["4"] < 0


def test_unequal_camps_are_averaged_and_reported():
    groups = [
        RaterGroup(rater_count, 60, 2, shared=partial(compute_cluster_utilities, index, 2))
        for index, rater_count in enumerate([12, 8])
    ]
    result = fit(simulate_groups(groups)[0])
    assert [camp.share for camp in result.camps] == pytest.approx([0.6, 0.4], abs=0.05)
    assert min(result.rationalities.values()) > 0


def test_split_over_one_pair_is_not_a_significant_difference():
    wins = np.array([36, 36, 36, 4, 4])
    votes = pl.DataFrame(
        {"rater": range(5), "item_a": "A", "item_b": "B", "wins_a": wins, "wins_b": 40 - wins}
    )
    difference, standard_error = fit(votes).difference("A", "B")
    assert 0 < difference < 2 * standard_error


@pytest.mark.parametrize(("honest_count", "contrary_count"), [(8, 2), (16, 4)])
def test_standard_error_includes_the_sampling_error_of_the_contrary_fraction(honest_count, contrary_count):
    signs = np.repeat([1, -1], [honest_count, contrary_count])
    rows = []
    for (rater, sign), (first, second) in product(enumerate(signs), combinations(range(5), 2)):
        wins = round(1000 * expit(sign * 0.2 * (first - second)))
        rows.append((rater, first, second, wins, 1000 - wins))
    result = fit(pl.DataFrame(rows, ["rater", "item_a", "item_b", "wins_a", "wins_b"], orient="row"))
    assert sum(rationality < 0 for rationality in result.rationalities.values()) == contrary_count
    # Small log-odds are proportional to the mean of the raters' signs, which has Student's interval.
    sign_error = stats.sem(signs) * stats.t.ppf(0.975, len(signs) - 1) / stats.norm.ppf(0.975)
    assert result.difference(4, 0) == pytest.approx((0.8 * signs.mean(), 0.8 * sign_error), rel=0.1)
    # The majority's order is certain regardless.
    assert "is clearly ahead" in describe_best_item(result)


@pytest.mark.parametrize(
    ("eccentric_count", "camp_odds", "expected_exponent"), [(0, 20, 2), (3, 20, 5), (3, 0.05, 2)]
)
def test_eccentric_raters_raise_the_odds_of_camps(eccentric_count, camp_odds, expected_exponent):
    # 8 outliers of 20 raters exceed 30% by 2.
    classes = np.repeat(
        [RaterClass.TYPICAL, RaterClass.CONTRARY, RaterClass.ECCENTRIC],
        [12, 8 - eccentric_count, eccentric_count],
    )
    rater_posterior = SimpleNamespace(
        class_probabilities=np.eye(len(RaterClass))[classes],
        population=SimpleNamespace(prior_config=DEFAULT_PRIOR_CONFIG),
    )
    log_odds = compute_camp_log_odds(rater_posterior, camp_odds)
    assert log_odds == pytest.approx(expected_exponent * np.log(camp_odds))


def test_winner_is_the_best_item_of_the_majority():
    votes, utilities = simulate_groups([RaterGroup(3, 300), RaterGroup(2, 300, -10)], item_count=5)
    contest = find_winner(votes, resamples=0)
    assert contest.items[contest.winner.weights.argmax()] == str(utilities.argmax())


@requires_datasets
def test_real_camps_with_nearly_opposite_tastes_are_not_reversed():
    result = fit(load_votes("judging/Spehar2016_expt2-Mountain"))
    assert len(result.camps) > 1
    assert min(result.rationalities.values()) >= 0
