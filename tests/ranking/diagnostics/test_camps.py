"""The detection of clusters of raters."""

import polars as pl
import pytest

from relrat_gym import Fit, fit
from relrat_gym.preferences.analysis.classification import CONTRARY, GUESSING, OTHER_UTILITIES
from tests.ranking.helpers import CASES_DIRECTORY, FIRST_SEED, fit_crowd, simulate_crowd
from tests.support import rankers
from tests.support.scores import compute_kendall_tau


@pytest.mark.parametrize(("crowd_name", "camp_count"), [("Two camps", 2), ("Three camps", 3)])
def test_camps_recover_the_simulated_groups_and_their_rankings(crowd_name, camp_count, tmp_path):
    simulation = simulate_crowd(crowd_name)
    result = fit_crowd(crowd_name, FIRST_SEED)
    assert result.problems[0].startswith(f"The raters divide into {camp_count} camps")
    assert [camp.share for camp in result.camps] == pytest.approx([1 / camp_count] * camp_count, abs=0.05)
    for camp in result.camps:
        members = [int(member) for member in camp.members]
        assert len(set(simulation.rater_groups[members])) == 1
        member_utilities = rankers.fit_plain(simulation.votes.filter(pl.col("rater").is_in(members)))
        assert compute_kendall_tau(camp.utilities, member_utilities) > 0.85
    assert not result.raters["verdict"].is_in([CONTRARY, GUESSING, OTHER_UTILITIES]).any()
    result.save(tmp_path / "fit.npz")
    assert Fit.load(tmp_path / "fit.npz").camps == result.camps


@pytest.mark.parametrize("crowd_name", ["Equal", "Tastes", "Contrary"])
def test_unclustered_raters_have_no_camps(crowd_name):
    assert fit_crowd(crowd_name, FIRST_SEED).camps == []


def test_opposed_preferences_give_a_camp_for_each_best_item():
    result = fit(CASES_DIRECTORY / "opposed_tastes.csv")
    assert result.items["item"][0] == "level4"
    assert [next(iter(camp.utilities)) for camp in result.camps] == ["level7", "level1", "level4"]
