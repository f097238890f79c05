"""Every file format and dialect gives the same comparisons, or an error with a location."""

import csv
import io
import json

import polars as pl
import pytest

from relrat_gym.tables.comparisons import read_comparisons
from tests.tables.samples import (
    EXPECTED_ROWS,
    HEADER,
    SAMPLE_CSV,
    SAMPLE_RECORDS,
    build_workbook,
    decode_rows,
)

SEMICOLON_CSV = SAMPLE_CSV.replace(",", ";").replace("1.5", "1,5").replace("0.25", "0,25")
NESTED_RECORDS = [record | {"chat": [{"turn": 1}]} for record in SAMPLE_RECORDS]
VALID_CONTENT_BY_FILE_NAME = {
    "semicolons.csv": SEMICOLON_CSV,
    "tabs.TXT": SAMPLE_CSV.replace(",", "\t"),
    "bom.csv": SAMPLE_CSV.encode("utf-8-sig"),
    "utf16.tsv": SAMPLE_CSV.replace(",", "\t").encode("utf-16"),
    "windows.csv": SEMICOLON_CSV.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": SAMPLE_CSV.replace("\n", "\r"),
    "title.csv": "Votes, round 2, all of them, by day, final, v3\n\n" + SEMICOLON_CSV,
    "prose in header.csv": SEMICOLON_CSV.replace("weight", "weight;notes, if any"),
    "blanks.csv": SAMPLE_CSV.replace("\n", "\n\n,,,,\n  \n"),
    "spaces.csv": SAMPLE_CSV.replace(",", " , ").replace("NA", '"NA"'),
    "case.csv": SAMPLE_CSV.replace("tie", "TIE").replace("item_a", "Item A"),
    "decomposed.csv": SAMPLE_CSV.replace("ü", "u\u0308", 1),
    "joined.csv": SAMPLE_CSV.replace("r1,NA", HEADER + "r1,NA"),
    "it's [a] *.csv": SAMPLE_CSV,
    "lines.jsonl": "\n\n".join(map(json.dumps, NESTED_RECORDS)).replace(
        '"1.5"', '1.5, "NaN": NaN, "low": -Infinity'
    ),
    "utf16.jsonl": "\r\n".join(map(json.dumps, SAMPLE_RECORDS)).encode("utf-16"),
    "array.json": json.dumps(SAMPLE_RECORDS, indent=1),
    "book.xlsx": build_workbook(
        about=[["Hello"]], votes=[[], ["Title"], *csv.reader(io.StringIO(SAMPLE_CSV))]
    ),
}
SHEET_ROWS = [["winner", "loser"], [1, 2]]
INVALID_CONTENT_AND_MESSAGE_BY_FILE_NAME = {
    "missing_key.jsonl": ('{"winner": 1, "loser": 2}\n\n{"winner": 1}', "line 3: column 'loser' is empty"),
    "truncated.jsonl": ('{"winner": 1, "loser": 2}\n{"winner"', "line 2: not valid JSON"),
    "scalar.json": ("[1]", "record 1"),
    "empty_cell.xlsx": (build_workbook(s=[[], *SHEET_ROWS, [], [3, None]]), "sheet 's', row 5"),
    "two_sheets.xlsx": (build_workbook(one=SHEET_ROWS, two=SHEET_ROWS), "'one', 'two'"),
    "text.xlsx": (SAMPLE_CSV, "cannot be read as a workbook"),
    "text.parquet": (SAMPLE_CSV, "cannot be read as Parquet"),
    "binary.csv": (build_workbook(s=SHEET_ROWS), "is not UTF-8"),
}


@pytest.mark.parametrize("file_name", VALID_CONTENT_BY_FILE_NAME)
def test_format_or_dialect_gives_expected_rows(write_file, file_name):
    path = write_file(VALID_CONTENT_BY_FILE_NAME[file_name], file_name)
    assert decode_rows(read_comparisons(path)) == EXPECTED_ROWS


def test_parquet_with_nested_columns_and_glob_characters_gives_expected_rows(tmp_path):
    pl.DataFrame(NESTED_RECORDS).write_parquet(tmp_path / "v[1].parquet")
    assert decode_rows(read_comparisons(tmp_path / "v[1].parquet")) == EXPECTED_ROWS


@pytest.mark.parametrize("file_name", INVALID_CONTENT_AND_MESSAGE_BY_FILE_NAME)
def test_invalid_file_raises_with_location_or_cause(write_file, file_name):
    content, message = INVALID_CONTENT_AND_MESSAGE_BY_FILE_NAME[file_name]
    with pytest.raises(ValueError, match=message):
        read_comparisons(write_file(content, file_name))
