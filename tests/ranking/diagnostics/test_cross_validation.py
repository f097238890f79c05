"""The independence of `Fit.validation` from labels and row order."""

import polars as pl
import pytest

from relrat_gym import fit
from tests.ranking.helpers import CASES_DIRECTORY, FIRST_SEED, fit_crowd, simulate_crowd


def get_losses(validation):
    return validation.log_loss, validation.plain_log_loss


def test_validation_holds_out_raters_regardless_of_their_ids_and_row_order():
    expected = fit_crowd("Contrary", FIRST_SEED).validation
    permuted_votes = simulate_crowd("Contrary").votes.with_columns(pl.col("rater") * 7 % 31).reverse()
    actual = fit(permuted_votes).validation
    assert expected.held_out == "raters"
    assert actual.raters_helped == expected.raters_helped
    assert get_losses(actual) == pytest.approx(get_losses(expected), abs=1e-4)


def test_validation_is_invariant_to_rater_names():
    original = fit(CASES_DIRECTORY / "renamed_raters_1.csv").validation
    renamed = fit(CASES_DIRECTORY / "renamed_raters_2.csv").validation
    assert get_losses(original) == pytest.approx(get_losses(renamed))
