"""Every frame library and scalar dtype gives the same comparisons, in every role."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from relrat_gym.tables.comparisons import read_comparisons
from tests.tables.samples import EXPECTED_ROWS, SAMPLE_RECORDS, Row, decode_rows

# 40 rows each: 10 times the row count overflows both 8-bit dtypes.
LAYOUTS = [
    {
        "rater": [1, 2],
        "item_a": [3, 100],
        "item_b": [4, 3],
        "outcome": [1, 0],
        "weight": [1, 100],
        "prompt": [7, 8],
    },
    {"item_a": [3, 4], "item_b": [4, 5], "wins_a": [100, 0], "wins_b": [100, 1], "criterion": [1, 2]},
    {"item_a": [3, 4], "item_b": [4, 5], "score_a": [0, 100], "score_b": [100, 1]},
    {"ranking": None, "item": [3, 4], "rank": [2, 1]},
    {"ranking": None, "item": [3, 4], "rating": [2, 1]},
    {"ranking": None, "item": [3, 4], "choice": [0, 1]},
]
FRAMES = [
    pl.DataFrame({name: values * 20 if values else np.arange(40) // 2 for name, values in layout.items()})
    for layout in LAYOUTS
]
POLARS_DTYPES = [pl.Int8, pl.UInt8, pl.UInt64, pl.Float32, pl.Decimal(10, 3)]
POLARS_DTYPES += [pl.Categorical, pl.Enum(list(map(str, range(101))))]


def summarize_comparisons(source):
    comparisons = read_comparisons(source, prompts=True, criteria=True)
    labels = [comparisons.items, comparisons.raters, comparisons.prompts, comparisons.criteria]
    return labels, decode_rows(comparisons)


@pytest.fixture(scope="module")
def int64_summaries():
    return [summarize_comparisons(frame) for frame in FRAMES]


def convert_to_each_library(frame, directory):
    frame.write_parquet(directory / "votes.parquet")
    pandas_frames = [frame.to_pandas(), frame.to_pandas(use_pyarrow_extension_array=True)]
    return [frame, frame.to_arrow(), directory / "votes.parquet", *pandas_frames]


@pytest.fixture(
    params=[
        pytest.param(pd.DataFrame, id="pandas"),
        pytest.param(lambda data: pd.DataFrame(data, dtype=object), id="pandas object"),
        pytest.param(lambda data: pd.DataFrame(data).astype("category"), id="pandas category"),
        pytest.param(lambda data: pd.DataFrame(data).convert_dtypes(), id="pandas nullable"),
        pytest.param(pl.DataFrame, id="polars"),
        pytest.param(pl.LazyFrame, id="polars lazy"),
        pytest.param(lambda data: pl.DataFrame(data).cast({pl.String: pl.Categorical}), id="polars category"),
        pytest.param(pa.table, id="arrow"),
    ]
)
def build_frame(request):
    return request.param


def test_string_columns_give_expected_rows(build_frame):
    data = {key: [record[key] for record in SAMPLE_RECORDS] for key in SAMPLE_RECORDS[0]}
    assert decode_rows(read_comparisons(build_frame(data))) == EXPECTED_ROWS


def test_integer_ids_become_string_labels(build_frame):
    data = {"judge": [7, 10], "left": [1, 2], "right": [2, 3], "outcome": [True, False], "weight": [0.5, 2.0]}
    expected = [Row("7", "1", "2", 1, 0.5), Row("10", "2", "3", 0, 2)]
    assert decode_rows(read_comparisons(build_frame(data))) == expected


@pytest.mark.parametrize("winners", [["x", None], [1.0, None]])
def test_null_item_is_located(build_frame, winners):
    with pytest.raises(ValueError, match=r"row 1 .*'winner' is empty"):
        read_comparisons(build_frame({"winner": winners, "loser": ["y", "z"]}))


def test_empty_frame_is_rejected(build_frame):
    with pytest.raises(ValueError, match="no rows"):
        read_comparisons(build_frame({"winner": [], "loser": []}))


@pytest.mark.parametrize("dtype", POLARS_DTYPES, ids=lambda dtype: str(dtype)[:7])
def test_polars_dtype_gives_the_same_comparisons_as_int64(tmp_path, int64_summaries, dtype):
    for frame, expected in zip(FRAMES, int64_summaries, strict=True):
        for source in convert_to_each_library(frame.cast(pl.String).cast(dtype), tmp_path):
            assert summarize_comparisons(source) == expected


@pytest.mark.parametrize("dtype", ["Int8", "UInt8", "Float32", "float16", "category", "Sparse[int8]"])
def test_pandas_dtype_gives_the_same_comparisons_as_int64(int64_summaries, dtype):
    for frame, expected in zip(FRAMES, int64_summaries, strict=True):
        assert summarize_comparisons(frame.to_pandas().astype(dtype)) == expected


@pytest.mark.parametrize(
    "layout",
    [
        {"item_a": ["x", "y"], "item_b": ["y", "z"], "outcome": [1, 0], "weight": [1, 0]},
        {"model_a": ["x", "y"], "model_b": ["y", "z"], "winner_model_a": [1, 0], "winner_model_b": [0, 1]},
        {"item": ["x", "y"], "rating": [0, 1]},
        {"set": ["s", "s"], "item": ["x", "y"], "chosen": [0, 1]},
    ],
)
def test_booleans_count_as_one_and_zero(tmp_path, layout):
    frame = pl.DataFrame(layout)
    booleans = frame.cast({pl.Int64: pl.Boolean})
    for source in *convert_to_each_library(booleans, tmp_path), booleans.to_pandas().convert_dtypes():
        assert summarize_comparisons(source) == summarize_comparisons(frame)


def test_float32_labels_preserve_their_decimal_form(tmp_path):
    frame = pl.DataFrame({"winner": [0.1], "loser": [0.3]}).cast(pl.Float32)
    for source in convert_to_each_library(frame, tmp_path):
        assert read_comparisons(source).items == ["0.1", "0.3"]


def test_uint64_ids_beyond_int64_are_exact():
    frame = pl.DataFrame(
        {"winner": [2**64 - 1, 1], "loser": [1, 2]}, dict.fromkeys(["winner", "loser"], pl.UInt64)
    )
    assert read_comparisons(frame).items == ["1", str(2**64 - 1), "2"]


@pytest.mark.parametrize("dtype", ["Int8", "Float32", "boolean"])
def test_missing_value_in_a_nullable_column_is_located(dtype):
    frame = pd.DataFrame({"item_a": "x", "item_b": "y", "outcome": pd.array([1] * 30 + [None], dtype)})
    for source in frame, pl.from_pandas(frame):
        with pytest.raises(ValueError, match=r"row 30 .*'outcome' is empty"):
            read_comparisons(source)
