"""Conversion of advice to pairwise records."""

import numpy as np

from relrat_gym import advice_to_pairs


def test_approval_gives_all_pairs_and_suggestion_gives_one():
    info = {"advice": np.array([1, -1, 2]), "advice_action": 1, "advice_observation": "s"}
    assert advice_to_pairs(info, 3) == [
        (1, 0, "s", 0, (1, 0)),
        (1, 2, "s", 0, (1, 0)),
        (1, 2, "s", 2, (0, 1)),
    ]
