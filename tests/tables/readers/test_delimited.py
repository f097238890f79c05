"""Delimited files give each cell's text unchanged."""

import csv
import re
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relrat_gym.tables.comparisons import read_comparisons
from relrat_gym.tables.readers import csv_parser
from relrat_gym.tables.sources import open_table
from tests.tables.samples import decode_rows

CASES_DIRECTORY = Path(__file__).parents[2] / "cases"
CELL_TEXT = st.text('xé" ,;\t\r\n', max_size=8)
ITEM_NAME = (
    st.text("xyZ0é€東😀\"',;|\t\n #=<\\", min_size=1, max_size=6)
    .filter(str.strip)
    .filter(lambda name: not re.match("'+=", name.strip()))  # the reader removes that formula escape
)


def read_raw_rows(path):
    return open_table(path, lambda row: "winner" in row).load_frame().cast(pl.String).fill_null("").rows()


def test_quotation_marks_inside_unquoted_cells_are_text():
    assert read_comparisons(CASES_DIRECTORY / "quotes_in_text.tsv").items == [
        'A 5" disk',
        'He said "no" and left',
        "Plain text",
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('He said "no" and left,y', ('He said "no" and left', "y")),
        ('5" disk,7" disk', ('5" disk', '7" disk')),
        ('    return 1," ""quoted"" "', ("    return 1", ' "quoted" ')),
        ('"a\r\nb\rc",y ', ("a\r\nb\rc", "y ")),
        ('a,   "b, c"', ("a", "b, c")),
        ('"  a", "He said ""no"" and left"', ("  a", 'He said "no" and left')),
    ],
)
def test_raw_rows_preserve_spaces_and_quotation_marks(write_file, body, expected):
    path = write_file(f"winner,loser\n{body}\n")
    assert read_raw_rows(path) == [expected]


@settings(max_examples=100)
@given(st.lists(st.tuples(CELL_TEXT, CELL_TEXT), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_raw_rows_round_trip_through_csv_writer(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("winner", "loser"), *rows])
    assert read_raw_rows(path) == rows


def test_long_cell_is_read_and_csv_field_size_limit_is_restored(tmp_path):
    field_size_limit = csv.field_size_limit()
    long_text = "word " * field_size_limit
    path = tmp_path / "votes.csv"
    path.write_text(f"winner,loser\n{long_text},y\n")
    assert read_raw_rows(path) == [(long_text, "y")]
    assert csv.field_size_limit() == field_size_limit


@settings(max_examples=200)
@given(
    st.lists(st.tuples(ITEM_NAME, ITEM_NAME), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_item_names_round_trip_with_any_separator_and_encoding(tmp_path_factory, pairs, separator, encoding):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("winner", "loser"), *pairs])
    actual = [(row.item_a, row.item_b) for row in decode_rows(read_comparisons(path))]
    assert actual == [(winner.strip(), loser.strip()) for winner, loser in pairs]


@pytest.mark.parametrize("row", ["x,y,note\n", '"x","y","a ""b""\nc"\r\n', "x,y\n", "x,y,,,,,,,\n"])
def test_quoted_short_and_overlong_rows_are_read_across_batches(write_file, monkeypatch, row):
    monkeypatch.setattr(csv_parser, "BATCH_CELLS", 10)
    raw_rows = read_raw_rows(write_file(f"winner,loser,note\n{row * 100}"))
    assert [(winner, loser) for winner, loser, _ in raw_rows] == [("x", "y")] * 100


@pytest.mark.parametrize(
    ("row", "message"),
    [('x,"y\n', "a quotation mark opens a cell"), ("x,y,,,,,,z\n", "more cells than the header's 2")],
)
def test_invalid_row_after_the_first_batch_is_located(write_file, row, message):
    path = write_file("winner,loser\n" + "x,y\n" * 60_000 + row + "x,y\n" * 40_000)
    with pytest.raises(ValueError, match=f"line 60002: {message}"):
        read_comparisons(path)
