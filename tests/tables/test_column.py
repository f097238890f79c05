import numpy as np
import pytest

from relrat_gym.tables.column import parse_numbers


@pytest.mark.parametrize(
    ("cells", "decimal_comma", "expected"),
    [
        ([" 1,5", "1,234", "−2", "1e3", "x", ""], False, [1.5, 1.234, -2, 1e3, np.nan, np.nan]),
        (["1,234", "3"], False, [np.nan, 3]),
        (["1.234", "0,5"], False, [np.nan, 0.5]),
        (["1.234"], False, [1.234]),
        (["1.234"], True, [np.nan]),
    ],
)
def test_parse_numbers_gives_nan_for_text_and_ambiguous_separators(cells, decimal_comma, expected):
    np.testing.assert_equal(parse_numbers(cells, decimal_comma=decimal_comma), expected)
