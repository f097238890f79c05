"""`fit` as a whole: reference values, invariances, edge cases and option validation."""

import warnings
from dataclasses import replace

import choix
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from relrat_gym import fit
from relrat_gym.exceptions import ConvergenceWarning
from relrat_gym.preferences.inference.config import DEFAULT_SOLVER_CONFIG
from relrat_gym.preferences.model.likelihoods import CumulativeLink
from relrat_gym.ranking import fitting
from relrat_gym.ranking.examples import simulated_crowd
from relrat_gym.ranking.model import design
from relrat_gym.ranking.model.specification import LIKELIHOOD_BY_LINK
from relrat_gym.tables import streaming
from tests.ranking.helpers import (
    MAXIMUM_LIKELIHOOD,
    RATER_COLUMNS,
    build_table,
    join_problems,
    requires_datasets,
)
from tests.support import universities
from tests.support.ranking_trials import detect_false_verdict, measure_coverage, measure_held_out_losses

ITEM_ATTRIBUTES = pl.DataFrame({"item": ["A", "B", "C"], "size": ["1", "2", "?"], "cost": [1, 2, 4]})


@pytest.fixture
def override_solver(monkeypatch):
    """Return a function that changes fields of the solver configuration of `fit` until the test ends."""

    def apply_overrides(**overrides):
        monkeypatch.setattr(fitting, "DEFAULT_SOLVER_CONFIG", replace(DEFAULT_SOLVER_CONFIG, **overrides))

    return apply_overrides


def assert_fits_match(actual, expected, tolerance=0.005):
    assert actual.utilities == pytest.approx(expected.utilities, abs=tolerance)
    assert actual.rationalities == pytest.approx(expected.rationalities, abs=tolerance)
    actual_errors = dict(actual.items["item", "se"].rows())
    expected_errors = dict(expected.items["item", "se"].rows())
    assert actual_errors == pytest.approx(expected_errors, abs=tolerance)


def insert_ties(votes, period):
    """Return `votes` with the outcome of every `period`-th row replaced by a tie."""
    is_tie = pl.int_range(pl.len()) % period == 0
    return votes.with_columns(outcome=pl.when(is_tie).then(pl.lit("tie")).otherwise("outcome"))


@pytest.mark.parametrize("options", universities.WORTHS)
def test_university_worths_match_published_values(options):
    worths = universities.fit_worths(*options)
    assert universities.compute_max_error(worths, universities.WORTHS[options]) < 0.001


@requires_datasets
def test_structured_model_matches_published_values():
    assert universities.compute_max_error(universities.fit_structured(), universities.STRUCTURED) < 0.001


@requires_datasets
@pytest.mark.parametrize(
    ("dataset", "max_loss"), [("cems", 0.47), ("llmfao", 0.577), ("readinglevel", 0.5), ("mtbench", 0.536)]
)
def test_rater_model_lowers_held_out_loss_on_real_datasets(dataset, max_loss):
    rater_model_loss, homogeneous_loss = measure_held_out_losses(dataset)
    assert rater_model_loss < min(homogeneous_loss, max_loss)


def test_maximum_likelihood_matches_choix():
    votes = simulated_crowd(600, 8).votes
    winner_loser_pairs = []
    for _, item_a, item_b, outcome in votes.rows():
        pair = (int(item_a[-1]) - 1, int(item_b[-1]) - 1)
        winner_loser_pairs.append(pair if outcome == "a" else pair[::-1])
    expected = choix.ilsr_pairwise(8, winner_loser_pairs)
    utilities = fit(votes, **MAXIMUM_LIKELIHOOD).utilities
    assert [utilities[item] for item in sorted(utilities)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("rows", [[("A", "B", "a", 7), ("A", "B", "b", 3)], [("A", "B", 0.7, 10)]])
def test_single_pair_gives_the_log_odds_and_its_standard_error(rows):
    result = fit(build_table(rows), **MAXIMUM_LIKELIHOOD)
    assert result.difference("A", "B") == pytest.approx((0.8473, 0.6901), abs=1e-4)


def test_separated_chain_is_finite_with_a_prior_and_rejected_without():
    chain = build_table([(f"i{index:02}", f"i{index + 1:02}", "a") for index in range(14)])
    result = fit(chain)
    assert list(result.utilities) == sorted(result.utilities)
    assert (np.diff(list(result.utilities.values())) < 0).all()
    assert result.items["se"].is_finite().all()
    assert "the prior sets those gaps" in join_problems(result)
    with pytest.raises(ValueError, match="i00"):
        fit(chain, **MAXIMUM_LIKELIHOOD)


def test_disconnected_groups_are_ranked_separately():
    result = fit(build_table([("A", "B", 0.9, 20), ("C", "D", 0.4, 200)]))
    expected_rows = [("A", 1, 1), ("B", 1, 2), ("D", 2, 1), ("C", 2, 2)]
    assert result.items["item", "group", "rank"].rows() == expected_rows
    assert "2 groups" in join_problems(result)
    with pytest.raises(ValueError, match="no chain"):
        result.difference("A", "C")
    assert set(result.next(1).row(0)[:2]) not in ({"A", "B"}, {"C", "D"})
    assert set(result.next(1, within_groups=True).row(0)[:2]) == {"A", "B"}


def test_numeric_and_null_like_names_remain_distinct_strings():
    names = ["NA", "007", "7", "1.0", "null"]
    result = fit(build_table([(name, "x", "a") for name in names]))
    assert set(result.utilities) == {*names, "x"}


def test_difference_accepts_numeric_ids():
    result = fit(pl.DataFrame({"winner": [1, 1, 2], "loser": [2, 2, 1]}))
    assert result.difference(1, 2) == result.difference("1", "2")


@pytest.mark.parametrize("model", ["bradley-terry", "thurstone"])
@pytest.mark.parametrize("ties", ["half", "cumulative"])
def test_extreme_logits_give_finite_predictions_and_derivatives(model, ties):
    votes = insert_ties(simulated_crowd(300, 4, 2).votes, 9).with_columns(x=pl.int_range(300) % 2, y=0)
    result = fit(votes, model=model, ties=ties, covariates={"size": ("x", "y")})
    extreme_rows = votes.head(2).with_columns(x=pl.Series([1e6, -1e6]))
    assert np.isfinite(result.predict(extreme_rows)).all()

    outcomes = np.array([0, 1, 0.5])
    logits = [[1000.0, -1000, 1000]]
    likelihood = LIKELIHOOD_BY_LINK[model](outcomes)
    if ties == "cumulative":
        logits.append([1, 1, 1])
        likelihood = CumulativeLink(LIKELIHOOD_BY_LINK[model], outcomes, outcomes == 0.5)
    derivatives = likelihood.compute_derivatives(np.array(logits))
    for values in (derivatives.log_likelihood, derivatives.score, derivatives.diagonal):
        assert np.isfinite(values).all()


@pytest.mark.parametrize("rater_column", [{}, {"rater": pl.lit("me")}])
def test_single_rater_gives_the_homogeneous_fit(rater_column):
    votes = simulated_crowd(400).votes
    result = fit(votes.drop("rater").with_columns(**rater_column))
    assert result.utilities == pytest.approx(fit(votes, "fixed").utilities)
    assert "plain model" in result.problems[0]


@given(
    st.integers(0, 10_000),
    st.sampled_from([{}, {"model": "thurstone", "ties": "cumulative"}, {"rationality": "fixed"}]),
)
def test_fit_is_invariant_to_row_order_sides_names_and_weight_splits(seed, options):
    rng = np.random.default_rng(seed)
    options = options | {"position_bias": False}
    votes = insert_ties(simulated_crowd(150, 6, 4, seed).votes, 7)
    votes = votes.with_columns(weight=rng.integers(1, 3, 150) * 1.0, swap=rng.random(150) < 0.5)
    expected = fit(votes, **options)

    swapped = votes.with_columns(
        item_a=pl.when("swap").then("item_b").otherwise("item_a"),
        item_b=pl.when("swap").then("item_a").otherwise("item_b"),
        outcome=pl.when("swap").then(pl.col("outcome").replace({"a": "b", "b": "a"})).otherwise("outcome"),
    )
    unweighted = pl.concat([swapped, swapped.filter(weight=2)]).with_columns(weight=1.0)
    assert_fits_match(fit(unweighted.sample(fraction=1, shuffle=True, seed=seed), **options), expected)

    split = pl.concat([votes.with_columns(pl.col("weight") * fraction) for fraction in (0.3, 0.7)])
    assert_fits_match(fit(split, **options), expected)

    renamed = fit(votes.with_columns(pl.col("rater", "item_a", "item_b").str.replace("1", "9")), **options)
    assert list(renamed.utilities.values()) == pytest.approx(list(expected.utilities.values()), abs=0.005)


def test_intervals_have_nominal_coverage():
    coverage_percentages = [measure_coverage(seed, (1500, 30, 50)) for seed in range(40)]
    assert np.mean(coverage_percentages, axis=0) == pytest.approx([95, 95], abs=3)


def test_equal_raters_rarely_get_a_false_verdict():
    assert np.mean([detect_false_verdict(seed, (1500, 30, 50)) for seed in range(60)]) <= 5


@pytest.mark.parametrize("options", [{}, MAXIMUM_LIKELIHOOD])
def test_sampled_covariance_matches_the_exact_one(override_solver, options):
    votes = simulated_crowd(12_000, 150, 40, all_equal=True).votes
    exact = fit(votes, **options)
    override_solver(max_dense_size=10)
    sampled = fit(votes, **options)
    assert sampled.solution.covariance.diagonal.all()
    assert sampled.items["se"].to_list() == pytest.approx(exact.items["se"].to_list(), rel=0.1)


def test_single_precision_matches_double_precision(monkeypatch):
    votes = simulated_crowd(100_000, 20, 100).votes
    single_precision = fit(votes)
    monkeypatch.setattr(design, "LARGE_TABLE_ROWS", 10**9)
    assert single_precision.rationalities == pytest.approx(fit(votes).rationalities, rel=0.01, abs=0.005)


def test_model_with_all_terms_recovers_the_true_parameters():
    rng = np.random.default_rng(0)
    row_count = 30_000
    prices = rng.normal(size=30)
    item_effects = 0.3 * rng.normal(size=30)
    rationalities = np.tile([0.5, 1.5], 5)
    items_a, items_b = rng.integers(30, size=(2, row_count))
    raters = rng.integers(10, size=row_count)
    lengths_a, lengths_b = rng.normal(size=(2, row_count)) * 100
    price_slopes = -0.5 + 0.4 * (raters < 4)
    differences = item_effects[items_a] - item_effects[items_b]
    differences += price_slopes * (prices[items_a] - prices[items_b]) + 0.002 * (lengths_a - lengths_b)
    logits = rationalities[raters] * differences + 0.3
    perceived = logits + rng.normal(size=row_count)
    votes = pl.DataFrame(
        {
            "rater": raters,
            "item_a": items_a,
            "item_b": items_b,
            "outcome": np.select([perceived > 0.25, perceived < -0.25], ["a", "b"], "tie"),
            "length_a": lengths_a,
            "length_b": lengths_b,
        }
    )
    result = fit(
        votes,
        model="thurstone",
        ties="cumulative",
        position_bias=True,
        covariates={"length": ("length_a", "length_b")},
        item_attributes=pl.DataFrame({"item": range(30), "price": prices}),
        rater_attributes=pl.DataFrame({"rater": range(10), "region": ["South"] * 4 + ["north"] * 6}),
        terms=["price", "price:region"],
    )
    assert result.effects["effect"][1] == "price:region=South"
    effect_errors = result.effects["estimate"] - pl.Series([-0.5, 0.4, 0.002, 0.3, 0.25])
    assert (effect_errors.abs() < 3 * result.effects["se"]).all()
    assert list(result.rationalities.values()) == pytest.approx(rationalities, abs=0.08)
    assert result.raters["position_bias"].to_list() == pytest.approx([0.3] * 10, abs=0.08)
    expected_scores = (stats.norm.cdf(logits - 0.25) + stats.norm.cdf(logits + 0.25)) / 2
    assert np.abs(result.predict(votes) - expected_scores).mean() < 0.015


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [({}, "had not converged after 1 EM"), ({"armijo_fraction": 10}, "stalled")],
)
def test_convergence_failure_warns_and_is_reported(override_solver, overrides, reason):
    override_solver(max_em_iterations=1, max_line_search_steps=5, **overrides)
    with pytest.warns(ConvergenceWarning, match=f"did not converge.*{reason}") as records:
        result = fit(simulated_crowd().votes)
    assert issubclass(records[0].category, RuntimeWarning)
    assert records[0].filename == __file__
    with warnings.catch_warnings(action="ignore"):
        assert not result.to_dict()["converged"]
        assert "did not converge" in result.problems[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "elo"}, "'elo'"),
        ({"prior": False}, "rationalities diverge"),
        ({"reference": "Z"}, "'Z'"),
        ({"rationality": {"x": 1}}, "rater 'y'"),
        ({"rationality": [1, 2]}, "by rater name"),
        ({"item_effects": False}, "needs terms"),
        ({"item_attributes": ITEM_ATTRIBUTES.head(2)}, "no row for 'C'"),
        ({"item_attributes": ITEM_ATTRIBUTES}, r"size of item 'C' is '\?'"),
        ({"item_attributes": ITEM_ATTRIBUTES, "terms": ["weight"]}, "'weight'"),
        (
            {"item_attributes": ITEM_ATTRIBUTES, "terms": ["cost"], **MAXIMUM_LIKELIHOOD},
            "cannot distinguish “cost”",
        ),
    ],
)
def test_fit_rejects_invalid_options(options, message):
    votes = build_table([("x", "A", "B", 0.6), ("y", "B", "C", 0.7)], RATER_COLUMNS)
    with pytest.raises(ValueError, match=message):
        fit(votes, **options)


@pytest.mark.parametrize("options", [{}, {"position_bias": True}, MAXIMUM_LIKELIHOOD])
def test_fit_is_independent_of_the_block_size(override_solver, options):
    votes = simulated_crowd(4000, 12, 10).votes
    expected = fit(votes, **options)
    override_solver(block_rows=300)
    assert_fits_match(fit(votes, **options), expected)


@pytest.mark.parametrize("options", [{}, {"position_bias": True}, MAXIMUM_LIKELIHOOD])
def test_streamed_dataset_matches_the_in_memory_fit(monkeypatch, tmp_path, options):
    votes = simulated_crowd(4000, 12, 10).votes.sort("item_a", descending=True)
    expected = fit(votes, **options)
    for index, shard in enumerate(votes.iter_slices(1500)):
        shard.write_parquet(tmp_path / f"{index}.parquet")
    monkeypatch.setattr(streaming, "BATCH_ROWS", 700)
    monkeypatch.setattr(streaming, "STREAMING_THRESHOLD_ROWS", 700)
    streamed = fit(tmp_path, **options)
    assert len(streamed.diagnostics.estimation.comparisons) < streamed.diagnostics.row_count == 4000
    assert_fits_match(streamed, expected)
    assert streamed.raters["rater", "answers", "verdict"].equals(
        expected.raters["rater", "answers", "verdict"]
    )

    votes.head(1).with_columns(outcome=pl.lit("maybe")).write_parquet(tmp_path / "9.parquet")
    with pytest.raises(ValueError, match=r"9\.parquet.*maybe"):
        fit(tmp_path)


@pytest.mark.parametrize(
    "noiseless_raters", [["rater 01"], [f"rater {number:02}" for number in range(1, 11)]]
)
def test_noiseless_raters_give_finite_utilities_and_narrow_rank_intervals(noiseless_raters):
    crowd = simulated_crowd(3000, 30, 10)
    is_a_better = pl.col("item_a").replace_strict(crowd.utilities) > pl.col("item_b").replace_strict(
        crowd.utilities
    )
    is_a_chosen = (
        pl.when(pl.col("rater").is_in(noiseless_raters)).then(is_a_better).otherwise(pl.col("outcome") == "a")
    )
    items = fit(crowd.votes.with_columns(outcome=is_a_chosen.cast(int))).items
    assert items["item"][0] == max(crowd.utilities, key=crowd.utilities.get)
    assert 0 < items["low"][0] < items["high"][0] < 50
    assert (items["rank_high"] - items["rank_low"]).max() < 12
