"""Detecting raters who always vote for or against one item."""

import numpy as np
import pytest
from scipy.special import expit

from relrat_gym.preferences.analysis.collusion import detect_collusion
from relrat_gym.preferences.inference.batch.laplace import LaplacePosterior
from relrat_gym.preferences.inference.rater_parameters import RaterParameters
from relrat_gym.preferences.model.priors import NormalPrior
from relrat_gym.preferences.model.terms import Term, Terms
from tests.preferences.inference.designs import build_pair_design

UTILITIES = np.linspace(-0.5, 0.5, 5)
TARGET_ITEM = 2


def detect_groups(colluder_count, is_promoting):
    """Return the groups among 30 raters, of whom the first `colluder_count` collude on `TARGET_ITEM`."""
    rng = np.random.default_rng(0)
    raters = np.repeat(np.arange(30), 50)
    first_items = rng.integers(5, size=len(raters))
    second_items = (first_items + rng.integers(1, 5, size=len(raters))) % 5
    outcomes = rng.random(len(raters)) < expit(UTILITIES[first_items] - UTILITIES[second_items])
    outcomes[(raters < colluder_count) & (first_items == TARGET_ITEM)] = is_promoting
    outcomes[(raters < colluder_count) & (second_items == TARGET_ITEM)] = not is_promoting
    terms = Terms([Term("items", 5, NormalPrior())])
    design = build_pair_design(first_items, second_items, outcomes, raters, terms)
    posterior = LaplacePosterior.from_coefficients(
        [design], terms, RaterParameters.from_fixed(np.ones(30)), UTILITIES
    )
    return detect_collusion(posterior, UTILITIES, 0.01, 5)


@pytest.mark.parametrize("is_promoting", [True, False])
def test_group_is_reported_with_its_item_direction_and_members(is_promoting):
    (group,) = detect_groups(4, is_promoting)
    assert (group.item_index, group.is_promoting) == (TARGET_ITEM, is_promoting)
    assert sorted(group.raters) == [0, 1, 2, 3]


@pytest.mark.parametrize("colluder_count", [0, 2])
def test_fewer_than_three_colluders_are_not_reported(colluder_count):
    assert detect_groups(colluder_count, True) == []
