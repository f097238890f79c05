"""Validation of numeric arguments."""

import numpy as np
import pytest

from relrat_gym._utils.validation import parse_fixed_rationalities, validate_positive_int


def test_rationality_setting_is_parsed():
    assert parse_fixed_rationalities("estimated", 2) is None
    assert parse_fixed_rationalities("fixed", 2).tolist() == [1, 1]
    assert parse_fixed_rationalities(-3, 1).tolist() == [-3]


@pytest.mark.parametrize(
    ("rationality", "message"),
    [
        ("known", "'estimated', 'fixed' or the values, not 'known'"),
        ([1], "must list 2 values"),
        ([[1], [2]], "must list 2 values"),
        ([1, "x"], "must be numbers"),
        ([1, np.nan], "must be finite"),
    ],
)
def test_invalid_rationality_setting_is_rejected(rationality, message):
    with pytest.raises(ValueError, match=message):
        parse_fixed_rationalities(rationality, 2)


def test_numpy_integer_is_converted_to_int():
    assert type(validate_positive_int(np.int8(3), "episodes")) is int


@pytest.mark.parametrize("value", [0, 1.0, True, "1"])
def test_invalid_count_is_rejected(value):
    with pytest.raises(ValueError, match=f"episodes must be .* not {value!r}"):
        validate_positive_int(value, "episodes")
