"""Files over a limit are rejected before their content is held in memory."""

import gzip
import json
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import polars as pl
import pytest

from relrat_gym.tables import limits
from relrat_gym.tables.comparisons import read_comparisons
from tests.tables.samples import SAMPLE_CSV, SAMPLE_RECORDS

MEGABYTE = 10**6


def test_table_over_the_row_limit_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    for source in write_file(SAMPLE_CSV), pd.DataFrame(SAMPLE_RECORDS), pl.DataFrame(SAMPLE_RECORDS):
        with pytest.raises(ValueError, match="3 rows; the limit is 2"):
            read_comparisons(source)


@pytest.mark.parametrize(
    ("name", "filler", "limit_name", "message"),
    [
        ("a.json.gz", b" ", "MAX_FILE_BYTES", "over the limit of 20,000,000 bytes, uncompressed"),
        ("a.csv.gz", b",", "MAX_LINE_BYTES", "line 1 is over the limit of 20,000,000 bytes"),
        ("a.jsonl.gz", b"\n", "MAX_ROWS", "rows; the limit is 20,000,000"),
    ],
)
def test_gzip_over_a_limit_is_rejected_in_constant_memory(
    tmp_path, monkeypatch, name, filler, limit_name, message
):
    monkeypatch.setattr(limits, limit_name, 20 * MEGABYTE)
    monkeypatch.setattr(limits, "CHUNK_BYTES", MEGABYTE)
    (tmp_path / name).write_bytes(gzip.compress(filler * MEGABYTE) * 100)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read_comparisons(tmp_path / name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * MEGABYTE


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_workbook_that_expands_over_the_limit_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", MEGABYTE)
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("content.xml", " " * 2 * MEGABYTE)
    with pytest.raises(ValueError, match="over the limit of 1,000,000 bytes"):
        read_comparisons(tmp_path / name)


def test_sheet_size_counts_distant_values_but_not_formatting(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["winner", "loser"])
    workbook.active.append(["x", "y"])
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(tmp_path / "votes.xlsx")
    assert len(read_comparisons(tmp_path / "votes.xlsx")) == 1
    workbook.active["XFD1048576"] = "note"
    workbook.save(tmp_path / "votes.xlsx")
    with pytest.raises(ValueError, match="1,048,576 rows and 16,384 columns"):
        read_comparisons(tmp_path / "votes.xlsx")


@pytest.mark.parametrize("depth", [limits.MAX_JSON_DEPTH, 500, 100_000])
@pytest.mark.parametrize(("name", "template"), [("a.jsonl", "%s\n"), ("a.json", "[%s]")])
def test_deeply_nested_json_is_rejected(tmp_path, name, template, depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    (tmp_path / name).write_text(template % f'{{"winner": "x", "loser": "y", "meta": {nested}}}')
    with pytest.raises(ValueError, match="nested over the limit of 64 levels"):
        read_comparisons(tmp_path / name)


def test_brackets_inside_json_strings_are_not_nesting(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 16)
    record = {"winner": "ends in \\", "loser": '"' + "[{" * 100}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert read_comparisons(tmp_path / "a.jsonl").items == sorted(record.values())
