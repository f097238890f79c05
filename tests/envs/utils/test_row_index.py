"""The compiled hash table of row indices."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from relrat_gym.envs.utils.row_index import RowIndexCache


@given(
    row_lists=st.lists(st.lists(st.integers(-2, 1), min_size=40, max_size=40), min_size=1, max_size=80),
    width=st.sampled_from([2, 40]),  # mixed-radix keys, and hashed keys
)
def test_cache_matches_dict(row_lists, width):
    rows = np.array(row_lists)[:, :width]
    cache = RowIndexCache([range(-2, 2)] * width)
    index_by_row = {}
    for batch in [*np.array_split(rows, min(3, len(rows))), rows]:
        indices = cache.get_indices(batch, lambda row: index_by_row.setdefault(tuple(row), len(index_by_row)))
        assert indices.tolist() == [index_by_row[tuple(row)] for row in batch]
