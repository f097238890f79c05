"""The coefficient layout of `Model`, and its agreement with the terms and the design matrix."""

import numpy as np
import polars as pl
import pytest

from relrat_gym.ranking.model.attributes import AttributeTerm
from relrat_gym.ranking.model.design import compute_logits, compute_utility_differences
from relrat_gym.ranking.model.specification import Model
from relrat_gym.ranking.model.terms import build_terms
from relrat_gym.tables.comparisons import read_comparisons

COVARIATES = {"length": ("length_a", "length_b")}
MODEL = Model(
    items=["x", "y"],
    raters=["ann", "bob"],
    link="bradley-terry",
    has_tie_threshold=True,
    has_position_bias=True,
    has_rater_position_biases=True,
    has_prior=True,
    has_item_effects=True,
    attributes=[AttributeTerm("price", {"x": 3.0, "y": 1.0})],
    covariates=COVARIATES,
    features={"trend": np.array([[1.0], [-2.0]])},
    prompts=["p"],
    prompt_effect_keys=np.array([0, 1]),
    random_slope_scales={"length": 4.0},
)


@pytest.fixture(scope="module")
def comparisons():
    votes = pl.DataFrame(
        {
            "rater": ["ann", "bob"],
            "prompt": "p",
            "item_a": ["x", "y"],
            "item_b": ["y", "x"],
            "outcome": ["a", "tie"],
            "length_a": [9, 2],
            "length_b": [1, 6],
        }
    )
    return read_comparisons(votes, prompts=True, covariates=COVARIATES)


def test_solver_terms_have_the_layout_of_the_model(comparisons):
    terms = build_terms(MODEL, comparisons)
    assert terms.size == MODEL.coefficient_count == 13
    assert terms.n_reported == MODEL.shared_count == 7
    assert terms.is_scaled.tolist() == MODEL.is_scaled.tolist()
    assert [terms.slices[name].start for name in MODEL.effect_names] == list(range(13)[MODEL.effect_slice])


def test_logits_are_the_sum_of_all_terms(comparisons):
    coefficients = np.random.default_rng(0).normal(size=13)
    item_x, item_y, price, length, position_bias, _, trend, prompt_x, prompt_y = coefficients[:9]
    rater_slopes = coefficients[9:11]
    rater_biases = coefficients[11:]
    length_differences = np.array([8, -4])
    x_minus_y = item_x - item_y + 2 * price + 3 * trend + prompt_x - prompt_y
    expected_differences = np.array([x_minus_y, -x_minus_y]) + length * length_differences
    expected_biases = position_bias + rater_slopes * length_differences / 4 + rater_biases
    assert compute_utility_differences(MODEL, comparisons, coefficients) == pytest.approx(
        expected_differences
    )
    assert compute_logits(MODEL, comparisons, coefficients) == pytest.approx(
        expected_differences + expected_biases
    )
