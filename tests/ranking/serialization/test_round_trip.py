"""Saving and loading a fit."""

import numpy as np
import polars as pl

from relrat_gym import Fit, fit
from relrat_gym.ranking.examples import simulated_crowd
from tests.ranking.helpers import EQUAL_RATER_UTILITIES
from tests.support.answer_types import simulate_grades, simulate_rankings


def test_round_trip_preserves_summary_and_predictions(tmp_path):
    votes = simulated_crowd().votes
    attributes = pl.DataFrame({"item": votes["item_a"].unique().sort(), "size": range(12)})
    result = fit(votes, position_bias=True, item_attributes=attributes, reference="item 01")
    result.save(tmp_path / "fit")
    loaded = Fit.load(tmp_path / "fit")
    assert loaded.to_dict() == result.to_dict()
    assert (loaded.predict(votes) == result.predict(votes)).all()
    assert len(loaded.next(3)) == 3


def test_round_trip_preserves_a_fit_of_grades_and_rankings(tmp_path):
    rng = np.random.default_rng(6)
    grades = simulate_grades(rng, EQUAL_RATER_UTILITIES, 20)
    rankings = simulate_rankings(rng, EQUAL_RATER_UTILITIES, 2, 4).drop("rater")
    result = fit([grades, rankings])
    result.save(tmp_path / "fit.npz")
    assert Fit.load(tmp_path / "fit.npz").to_dict() == result.to_dict()
    assert "table 2" in result.rationalities
