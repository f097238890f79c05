"""The optional terms: prompt effects, random slopes and the trend along a chain."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from relrat_gym import fit
from tests.ranking.helpers import CASES_DIRECTORY, requires_datasets, simulate_crowd
from tests.support.datasets import DATA_DIRECTORY
from tests.support.scores import compute_kendall_tau, encode_outcomes


def compute_win_rate(result, item, baseline):
    difference, _ = result.difference(item, baseline)
    return expit(difference)


def test_terms_without_support_in_the_data_are_not_selected():
    votes = simulate_crowd("Equal").votes
    with_irrelevant_prompts = votes.with_columns(prompt=pl.int_range(pl.len()) % 12)
    assert fit(with_irrelevant_prompts).utilities == pytest.approx(fit(votes, position_bias=False).utilities)


@pytest.mark.parametrize(("header", "columns"), [("Question ID", None), ("task", {"prompt": "task"})])
def test_prompt_effects_increase_standard_errors_and_reduce_prediction_error(header, columns):
    votes = simulate_crowd("Prompts").votes
    renamed = votes.rename({"prompt": header})
    with_prompts = fit(renamed[::2], columns=columns)
    without_prompts = fit(votes.drop("prompt")[::2])
    assert with_prompts.items["se"].mean() > 1.5 * without_prompts.items["se"].mean()

    def compute_brier_score(result):
        return np.mean((result.predict(renamed[1::2]) - encode_outcomes(votes[1::2])) ** 2)

    assert compute_brier_score(with_prompts) < 0.9 * compute_brier_score(without_prompts)


@pytest.mark.parametrize("rater_column", [{}, {"rater": pl.lit("judge")}])
def test_win_rates_against_a_baseline_are_averaged_over_prompts(rater_column):
    result = fit(pl.read_csv(CASES_DIRECTORY / "baseline_prompts.csv").with_columns(**rater_column))
    win_rates = [compute_win_rate(result, item, "oak") for item in ("elm", "ash", "yew")]
    assert result.model.prompts
    assert win_rates == pytest.approx([0.40, 0.34, 0.20], abs=0.015)
    assert result.validation.log_loss < np.log(2)


@pytest.mark.parametrize("has_raters", [False, True])
def test_raters_who_share_prompts_do_not_inflate_the_utility_difference(has_raters):
    tables = [pl.read_csv(CASES_DIRECTORY / f"judge_file_{number}.csv") for number in (1, 2, 3)]
    if has_raters:
        tables = [table.with_columns(rater=index) for index, table in enumerate(tables)]
    difference, standard_error = fit(tables).difference("oak", "yew")
    assert 2.2 < difference < 2.6
    # The raters agree on 87% of the prompts, so three have little more information than one.
    _, single_rater_error = fit(tables[0]).difference("oak", "yew")
    assert standard_error > 0.85 * single_rater_error


def test_utilities_of_one_trusted_rater_are_averaged_over_prompts():
    votes = pl.read_csv(CASES_DIRECTORY / "baseline_prompts.csv")
    result = fit([votes.with_columns(rater=pl.lit(name)) for name in ("gold", "judge")], trusted=["gold"])
    assert compute_win_rate(result, "yew", "oak") == pytest.approx(0.20, abs=0.03)


@requires_datasets
def test_alpaca_eval_gives_the_observed_win_rates():
    votes = pl.read_csv(DATA_DIRECTORY / "alpaca_eval.csv")
    result = fit(DATA_DIRECTORY / "alpaca_eval.csv")
    for model, baseline, loss_rate in votes.group_by("model_b", "model_a").agg(pl.mean("outcome")).rows():
        assert compute_win_rate(result, model, baseline) == pytest.approx(1 - loss_rate, abs=0.005)
    assert result.to_dict()["validation"]["held_out"] == "answers"


def test_random_slopes_recover_the_covariate_effect_of_each_rater():
    rng = np.random.default_rng(0)
    row_count = 12_000
    raters = rng.integers(8, size=row_count)
    items_a, items_b = rng.integers(10, size=(2, row_count))
    lengths_a, lengths_b = rng.normal(500, 100, (2, row_count))
    utilities = np.linspace(-1, 1, 10)
    slopes = np.r_[0.012, [0.002] * 7]
    logits = utilities[items_a] - utilities[items_b] + slopes[raters] * (lengths_a - lengths_b)
    votes = pl.DataFrame(
        {
            "rater": raters,
            "item_a": items_a,
            "item_b": items_b,
            "outcome": rng.random(row_count) < expit(logits),
            "length_a": lengths_a,
            "length_b": lengths_b,
        }
    )
    result = fit(votes, covariates={"length": ("length_a", "length_b")})
    rater_table = result.raters.sort("rater")
    assert (np.abs(rater_table["length_effect"] - slopes) < 3 * rater_table["length_effect_se"]).all()
    assert rater_table["flags"].to_list() == ["favours more length"] + [""] * 7
    longer_first = votes[:2].with_columns(
        rater=pl.Series([0, 1]), item_a=0, item_b=0, length_a=700, length_b=500
    )
    assert result.predict(longer_first) == pytest.approx(expit([2.4, 0.4]), abs=0.04)


def test_chain_design_is_recovered_with_all_raters_reliable():
    result = fit(CASES_DIRECTORY / "chained_judges.csv")
    true_utilities = dict(pl.read_csv(CASES_DIRECTORY / "chained_judges_truth.csv").rows())
    assert compute_kendall_tau(result.utilities, true_utilities) > 0.85
    assert result.raters["rater"][0] == "j1"
    assert set(result.raters["verdict"]) == {"reliable"}
