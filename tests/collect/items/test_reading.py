"""Reading items from lists and tables."""

import gzip
import json
from pathlib import Path

import openpyxl
import polars as pl
import pytest

from relrat_gym.collect.items import read_items

LIST_PATH = Path(__file__).parents[2] / "cases/item_list.txt"
LIST_ITEMS = ["speed", "price", "content", "design", "Buy now, pay later", "support"]
INDENTED_TEXTS = ["    return x\n\n    # done\n", "\tn\u00a0= 1", "'=A1", 'He said "no" and left']


def read_with_notes(path, content=None):
    if content is not None:
        path.write_bytes(content.encode())
    notes = []
    return read_items(path, notes.append), "\n".join(notes)


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)


@pytest.mark.parametrize("file_name", ["items.txt", "items.csv", "items.txt.gz", "items.xlsx"])
@pytest.mark.parametrize("rotation", [0, 4])
def test_list_keeps_every_line(tmp_path, file_name, rotation):
    lines = LIST_PATH.read_text().splitlines()
    lines = lines[rotation:] + lines[:rotation]
    path = tmp_path / file_name
    if path.suffix == ".xlsx":
        write_workbook(path, [[line] for line in lines])
    else:
        content = "\r\n".join(lines).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    items, notes = read_with_notes(path)
    assert [item.text for item in items] == LIST_ITEMS[rotation:] + LIST_ITEMS[:rotation]
    assert not notes


@pytest.mark.parametrize(
    "lines",
    [
        ["content", "speed"],
        ["speed", "content, design", "price"],
        ["Paris, France", "Rome, Italy"],
        ["  indented", '"To be or not to be"', '5" disk', "a; b | c"],
        ["audio", "text", "video"],
    ],
)
def test_txt_lines_are_items_verbatim(tmp_path, lines):
    items, _ = read_with_notes(tmp_path / "items.txt", "\n".join(lines))
    assert [item.text for item in items] == lines


def test_text_header_makes_any_line_an_item(tmp_path):
    lines = ["name", "Paris,France", "Rome,Italy", "text", "content, design"]
    items, _ = read_with_notes(tmp_path / "items.csv", "\n".join(["text", *lines]))
    assert [item.text for item in items] == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Drinks\n\nname\nTea\nCoffee", "could be a header or an item"),
        ("Paris,France\nRome,Italy", "add a first line that says text"),
        ("text\n", "has no items"),
    ],
)
def test_ambiguous_or_empty_list_is_rejected(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_with_notes(tmp_path / "items.txt", content)


def test_one_column_csv_with_rows_above_text_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="could be a header or an item"):
        read_with_notes(tmp_path / "items.csv", "# Exported today\ntext\nTea\nCoffee")


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_table_keeps_texts_verbatim(tmp_path, suffix):
    path = tmp_path / f"items.{suffix}"
    frame = pl.DataFrame({"prompt": "  def f():", "name": list("abcd"), "response": INDENTED_TEXTS})
    if suffix == "xlsx":
        write_workbook(path, [frame.columns, [], *frame.rows()])
    else:
        getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)
    assert [(item.prompt, item.name, item.text) for item in read_items(path)] == frame.rows()


def test_texts_that_differ_in_indentation_get_distinct_names(tmp_path):
    items, _ = read_with_notes(tmp_path / "items.txt", "x\n  x\nx (2)")
    assert [item.name for item in items] == ["x", "x (3)", "x (2)"]


@pytest.mark.parametrize("name_column", ["model_name", "generator"])
def test_model_and_input_columns_are_read(tmp_path, name_column):
    items, notes = read_with_notes(tmp_path / "items.csv", f"id,input,{name_column},output\n7,1+1?,oak,2")
    assert [(item.name, item.prompt, item.text) for item in items] == [("oak", "1+1?", "2")]
    assert notes == "Ignored columns: 'id'."


def test_input_follows_the_instruction(tmp_path):
    rows = [{"instruction": "Translate.", "input": text, "output": "x"} for text in ("chat", "chien", "")]
    items, _ = read_with_notes(tmp_path / "items.json", json.dumps(rows))
    assert [item.prompt for item in items] == ["Translate.\n\nchat", "Translate.\n\nchien", "Translate."]


@pytest.mark.parametrize(
    ("content", "expected_note"),
    [
        ("Tea\nCoffee\nTea ", "duplicates of earlier items: 'Tea '"),
        ("name\nTea\nCoffee", "Read 'name' as the header"),
        ("Drinks\nname\nTea", "Read 'name' as an item"),
        ("```\nTea\nCoffee\n```", "code fences"),
        ("Drinks\nname,text\na,Tea\nb,Coffee", "above the header: 1"),
        ("text,\nTea,\nCoffee, black", "Ignored columns: 'column 2'"),
    ],
)
def test_skipped_content_is_reported(tmp_path, content, expected_note):
    _, notes = read_with_notes(tmp_path / "items.csv", content)
    assert expected_note in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2", "no column called text"),
        ("name,colour\nx,red", "people are to see"),
        ("name,text\nx,1\nx,2", "line 3: .*earlier row"),
        ("prompt,text\np,1\np,", "line 3: .*empty"),
    ],
)
def test_malformed_table_is_rejected(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_with_notes(tmp_path / "items.csv", content)


def test_single_column_csv_can_be_quoted(tmp_path):
    items, _ = read_with_notes(tmp_path / "items.csv", '"text"\n"Tea"\n"Coffee, black"\n')
    assert [item.text for item in items] == ["Tea", "Coffee, black"]


def test_code_fences_are_not_items(tmp_path):
    items, _ = read_with_notes(tmp_path / "items.txt", "```text\nTea\nCoffee\n```\n")
    assert [item.text for item in items] == ["Tea", "Coffee"]
