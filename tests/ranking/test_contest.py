"""`find_winner` and the `winner` command."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from relrat_gym.ranking.contest import find_winner
from relrat_gym.tables.comparisons import read_comparisons
from tests.ranking.helpers import requires_datasets
from tests.support.datasets import DATA_DIRECTORY

TWO_CRITERIA_CSV = "item_a,item_b,criterion,wins_a,wins_b\nx,y,speed,90,10\ny,x,safety,70,30\n"
CYCLIC_WIN_RATES = np.array([[0.5, 0.6, 0.2], [0.4, 0.5, 0.7], [0.8, 0.3, 0.5]])


@pytest.fixture
def write_votes(tmp_path):
    """Return a function that writes its text to votes.csv, and returns that path."""

    def write_text(text=TWO_CRITERIA_CSV):
        path = tmp_path / "votes.csv"
        path.write_text(text, encoding="utf-8")
        return path

    return write_text


def simulate_cyclic_votes(rationalities, row_count, seed=0):
    """Return comparisons that follow `CYCLIC_WIN_RATES` at β = 1, by raters with `rationalities`."""
    rng = np.random.default_rng(seed)
    log_odds = np.log(CYCLIC_WIN_RATES / CYCLIC_WIN_RATES.T)
    raters = rng.integers(len(rationalities), size=row_count)
    items_a = rng.integers(3, size=row_count)
    items_b = (items_a + rng.integers(1, 3, row_count)) % 3
    is_a_chosen = rng.random(row_count) < expit(np.array(rationalities)[raters] * log_odds[items_a, items_b])
    return pl.DataFrame(
        {"rater": raters, "item_a": items_a, "item_b": items_b, "outcome": is_a_chosen.astype(float)}
    )


def test_criterion_column_is_normalized_or_pooled(write_votes):
    path = write_votes("item_a,item_b,outcome,Criterion\nx,y,a,Speed\nx,y,b,safety\ny,x,a, speed\n")
    comparisons = read_comparisons(path, criteria=True)
    assert comparisons.criteria == ["safety", "speed"]
    assert comparisons.criterion.tolist() == [1, 0, 1]
    assert "2 criteria were pooled" in read_comparisons(path).notes[0]


def test_empty_criterion_is_rejected_only_when_criteria_are_read(write_votes):
    path = write_votes(TWO_CRITERIA_CSV + "x,y,,1,1\n")
    assert len(read_comparisons(path)) == 6
    with pytest.raises(ValueError, match="line 4: column 'criterion' is empty"):
        find_winner(path)


def test_observed_win_rates_give_the_analytic_winner(write_votes):
    path = write_votes()
    contest = find_winner(path, resamples=0)
    assert contest.tensor[0, 1] == pytest.approx([0.3, 0.9])
    assert contest.weights == pytest.approx({"x": 2 / 3, "y": 1 / 3})
    assert (contest.winner.distance, contest.linear.distance) == pytest.approx((2 / 15, 0.2))
    assert find_winner(path, {"Safety": 0.3}, resamples=0).winner.reached
    constrained = find_winner(path, half_spaces=[({"speed": 1, "safety": 3}, 2.4)], resamples=0)
    assert (constrained.weights["y"], constrained.winner.distance) == pytest.approx((1, 0.1))


def test_tensor_handles_ties_uninformative_rows_and_uncompared_pairs(write_votes):
    text = "item_a,item_b,outcome,weight\nx,y,a,1\ny,x,tie,1\ny,z,a,1\nx,x,a,1\nx,z,b,0\n"
    contest = find_winner(write_votes(text), resamples=40)
    assert contest.tensor[:, :, 0].tolist() == [[0.5, 0.75, 0.5], [0.25, 0.5, 1], [0.5, 0, 0.5]]
    assert contest.uncompared == [("x", "z", "overall")]
    assert "count for nothing: 2" in contest.notes[0]
    assert (np.ptp(contest.weight_intervals, axis=1) > 0.5).all()  # three answers leave wide intervals


def test_rationalities_are_recovered_from_cyclic_preferences():
    rationalities = [2, 2, 2, 1, 0, -1]
    votes = simulate_cyclic_votes(rationalities, 12_000)
    weighted = find_winner(votes, rationality="estimated", resamples=0)
    unweighted = find_winner(votes, rationality="fixed", resamples=0)
    assert list(weighted.rationalities.values()) == pytest.approx(rationalities, abs=0.25)
    assert np.abs(weighted.tensor[:, :, 0] - CYCLIC_WIN_RATES).max() < 0.02
    assert np.abs(unweighted.tensor[:, :, 0] - CYCLIC_WIN_RATES).max() > 0.02
    assert weighted.winner.weights == pytest.approx([1 / 3, 1 / 2, 1 / 6], abs=0.03)


@pytest.mark.parametrize(("rater_count", "rationality"), [(1, "fixed"), (30, "fixed"), (30, "estimated")])
def test_interval_width_matches_the_sampling_variability(rater_count, rationality):
    datasets = [simulate_cyclic_votes([1] * rater_count, 3000, seed) for seed in range(30)]
    weights = [find_winner(votes, rationality=rationality, resamples=0).winner.weights for votes in datasets]
    expected_width = 2 * 1.96 * np.std(weights, axis=0).mean()
    intervals = find_winner(datasets[0], rationality=rationality).weight_intervals
    assert np.ptp(intervals, axis=1).mean() == pytest.approx(expected_width, rel=0.3)


def test_disagreement_between_raters_widens_the_intervals():
    votes = pl.DataFrame({"rater": range(20), "item_a": "x", "item_b": "y", "wins_a": [50] * 12 + [0] * 8})
    votes = votes.with_columns(wins_b=50 - pl.col("wins_a"))
    assert find_winner(votes, rationality="fixed").weight_intervals[0].tolist() == [0, 1]
    assert find_winner(votes.drop("rater")).weight_intervals[0].tolist() == [1, 1]


@requires_datasets
def test_tone_mapping_winner_is_the_condorcet_winner():
    path = DATA_DIRECTORY / "tonemapping.csv"
    contest = find_winner(path, resamples=0)
    best_item = max(contest.weights, key=contest.weights.get)
    assert contest.criteria == ["perceptual"]
    assert contest.weights[best_item] == 1

    is_first = pl.col("condition_A") == best_item
    votes = pl.read_csv(path).filter(is_first | (pl.col("condition_B") == best_item))
    opponent = pl.when(is_first).then("condition_B").otherwise("condition_A")
    has_won = is_first == (pl.col("is_A_selected") == 1)
    assert votes.group_by(opponent).agg(win_rate=has_won.mean())["win_rate"].min() > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thresholds": {"sped": 0.5}}, r"no criterion 'sped'; the criteria are \['safety', 'speed'\]"),
        ({"thresholds": [0.5, 0.3]}, "by criterion"),
        ({"linear": [1, 2]}, "by criterion"),
        ({"linear": {"speed": -1}}, "none negative"),
        ({"rationality": "learned"}, "'learned'"),
        ({"resamples": 5}, "20 resamples"),
    ],
)
def test_find_winner_rejects_invalid_options(write_votes, options, message):
    with pytest.raises(ValueError, match=message):
        find_winner(write_votes(), **options)


def test_winner_command_prints_and_plots_labels_with_markup(write_votes, relrat_in_process, tmp_path):
    write_votes(TWO_CRITERIA_CSV + "x,$z_{$,speed,5,0\n$z_{$,x,safety,0,5\ny,$z_{$,speed,5,0\n")
    output = relrat_in_process("winner", "votes.csv", "--plot", "winner.png")
    assert "No mixture meets the target" in output
    assert "never compared, and taken as ½: 1 ($z_{$ and y on safety)" in output
    assert (tmp_path / "winner.png").read_bytes().startswith(b"\x89PNG")


def test_winner_command_parses_target_options(write_votes, relrat_in_process):
    path = write_votes()
    flags = ["--half-space", "speed + 3*safety >= 2.4", "--threshold", "speed=0.1", "--linear", "safety"]
    summary = json.loads(relrat_in_process("winner", path, "--json", *flags))
    assert [(item["weight"], item["linear_weight"]) for item in summary["items"]] == [(0, 0), (1, 1)]
    assert summary["distance"] == pytest.approx(0.1)
    assert not summary["reached"]
    assert "'high'" in relrat_in_process("winner", path, "--threshold", "speed=high", fails=True)
    assert ">=" in relrat_in_process("winner", path, "--half-space", "speed < 1", fails=True)
