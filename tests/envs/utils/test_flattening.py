"""Flat rows and batches of nested observations, and their encoding as features."""

import numpy as np
import pytest
from gymnasium import spaces

from relrat_gym.envs.utils.encoding import SpaceEncoder
from relrat_gym.envs.utils.flattening import ObservationFlattener, select_from_batch, split_batch

SPACE = spaces.Dict(a=spaces.Box(0, 4, (2,)), b=spaces.Tuple([spaces.Discrete(3, start=1)]))
BATCH = {"a": np.array([[0, 1], [2, 4]], np.float32), "b": (np.array([3, 1]),)}
ROWS = np.array([[0, 1, 3], [2, 4, 1]])


def test_flatten_batch_matches_flatten_of_each_observation():
    flattener = ObservationFlattener(SPACE)
    np.testing.assert_array_equal(flattener.flatten_batch(BATCH), ROWS)
    np.testing.assert_array_equal(list(map(flattener.flatten, split_batch(SPACE, BATCH))), ROWS)


def test_unflatten_restores_nested_observation():
    np.testing.assert_equal(ObservationFlattener(SPACE).unflatten(ROWS[0]), {"a": [0, 1], "b": (3,)})


def test_select_from_batch_indexes_arrays_and_text():
    selected = select_from_batch(BATCH | {"mission": ("go left", "go right")}, np.array([1]))
    np.testing.assert_equal(selected, {"a": [[2, 4]], "b": ([1],), "mission": ("go right",)})


def test_flattener_rejects_space_of_variable_size():
    with pytest.raises(ValueError, match="observations must be numbers"):
        ObservationFlattener(spaces.Sequence(spaces.Discrete(2)))


def test_encoder_scales_bounded_components_and_one_hot_encodes_discrete_ones():
    encoder = SpaceEncoder(SPACE)
    np.testing.assert_array_equal(encoder(ROWS), [[-1, -0.5, 0, 0, 1], [0, 1, 1, 0, 0]])
    np.testing.assert_array_equal(encoder(ROWS, scaled=False), [[0, 1, 0, 0, 1], [2, 4, 1, 0, 0]])
    assert encoder.continuous_mask.tolist() == [True, True, False, False, False]
