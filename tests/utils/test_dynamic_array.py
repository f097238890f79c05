import pickle

import numpy as np

from relrat_gym._utils.dynamic_array import DynamicArray


def test_extend_infers_row_shape_and_append_preserves_earlier_rows():
    array = DynamicArray(None, int)
    array.extend([[0, 1]])
    for start in range(2, 20, 2):
        array.append([start, start + 1])
    np.testing.assert_array_equal(array.rows, np.arange(20).reshape(10, 2))


def test_resize_commits_rows_written_to_the_reserved_buffer():
    array = DynamicArray((), int)
    array.append(7)
    array.reserve_rows(5)[1:6] = 8
    assert array.rows.tolist() == [7]
    array.resize(3)
    assert array.rows.tolist() == [7, 8, 8]


def test_unpickled_array_preserves_in_place_edits_after_append():
    original = DynamicArray((), int)
    original.extend([1, 2])
    restored = pickle.loads(pickle.dumps(original))
    restored.rows[0] = 5
    restored.append(3)
    assert restored.rows.tolist() == [5, 2, 3]
