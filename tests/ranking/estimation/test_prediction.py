"""`Fit.predict` for raters and items that the fit has not seen."""

import pytest

from tests.ranking.helpers import RATER_COLUMNS, build_table, fit_example_crowd


def test_unseen_raters_and_items_are_predicted_from_the_prior():
    result = fit_example_crowd()
    best_item, *_, worst_item = result.utilities
    best_rater, *_, worst_rater = result.raters["rater"]
    rows = [
        (best_rater, best_item, worst_item),
        ("new", best_item, worst_item),
        (worst_rater, best_item, worst_item),
        ("new", best_item, "x"),
        ("new", "x", "y"),
    ]
    by_best, by_unseen, by_worst, one_unseen_item, two_unseen_items = result.predict(
        build_table(rows, RATER_COLUMNS)
    )
    (without_rater,) = result.predict(build_table([(best_item, worst_item)]))
    assert by_best > by_unseen > one_unseen_item > two_unseen_items == pytest.approx(0.5)
    assert by_worst < by_unseen == pytest.approx(without_rater)
