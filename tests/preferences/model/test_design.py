"""The sparse design matrix and the terms, against dense matrices and hand calculations."""

import numpy as np
import pytest

from relrat_gym.preferences.model.design import DesignBlock
from relrat_gym.preferences.model.likelihoods import PairedLikelihood
from relrat_gym.preferences.model.priors import FixedNormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from tests.preferences.inference.designs import build_pair_design

TERMS = Terms([Term("items", 4, FixedNormalPrior(1.0))])


def test_each_rater_has_one_cell_for_each_coefficient_that_they_use():
    design = build_pair_design([0, 1, 3], [1, 2, 0], np.ones(3), np.array([2, 2, 5]), TERMS)
    assert design.columns.tolist() == [0, 1, 2, 3, 0]
    assert design.cell_raters.tolist() == [2, 2, 2, 5, 5]
    assert design.gram_diagonal.tolist() == [1, 2, 1, 1, 1]
    assert design.sum_answers_by_rater(np.array([1.0, 2.0, 4.0])).tolist() == [3, 4]


@pytest.mark.parametrize("squared", [False, True])
def test_products_match_dense_design_matrix(squared):
    rng = np.random.default_rng(0)
    columns = rng.permuted(np.tile(np.arange(4), (10, 1)), axis=1)[:, :2]
    values = rng.normal(size=(10, 2))
    weights = rng.random(10)
    design = DesignBlock.from_entries(
        PairedLikelihood(np.ones(10)), columns[None], values[None], np.arange(10) // 4, weights, TERMS
    )
    dense = np.zeros((10, 4))
    np.put_along_axis(dense, columns, values**2 if squared else values, axis=1)
    coefficients = rng.normal(size=4)
    scores = rng.normal(size=10)

    logits = design.compute_logits(design.gather_coefficients(coefficients), squared)
    gradient = design.sum_by_coefficient(design.sum_by_cell(scores[None], squared))

    assert logits[0] == pytest.approx(dense @ coefficients)
    assert gradient == pytest.approx(dense.T @ (weights * scores))


@pytest.mark.parametrize(
    ("first_items", "second_items", "expected_rank"), [([0, 2], [1, 3], 2), (*np.triu_indices(4, 1), 3)]
)
def test_inverse_overlaps_sum_to_rank_for_isolated_pairs_and_round_robin(
    first_items, second_items, expected_rank
):
    n_answers = len(first_items)
    design = build_pair_design(first_items, second_items, np.ones(n_answers), np.zeros(n_answers, int), TERMS)
    assert np.sum(1 / design.overlap) == pytest.approx(expected_rank)


def test_terms_own_consecutive_columns_and_their_priors():
    terms = Terms(
        [
            Term("items", 2, FixedNormalPrior(4.0)),
            Term("empty", 0, FixedNormalPrior()),
            Term("biases", 1, FixedNormalPrior(0.5, mean=3.0), is_scaled=False, is_nuisance=True),
        ]
    )
    assert terms.slices == {"items": slice(0, 2), "empty": slice(2, 2), "biases": slice(2, 3)}
    assert terms.n_reported == 2
    assert terms.prior_precision.tolist() == [0.25, 0.25, 2]
    assert terms.prior_mean.tolist() == [0, 0, 3]
    assert terms.is_scaled.tolist() == [True, True, False]
    assert terms.is_proper
    assert not Terms([Term("items", 1, FixedNormalPrior())]).is_proper
