"""A small table of comparisons in several forms, and helpers to check the result of reading it."""

import csv
import io
from typing import NamedTuple

import openpyxl


class Row(NamedTuple):
    rater: str | None
    item_a: str
    item_b: str
    score: float
    weight: float


HEADER = "rater,item_a,item_b,outcome,weight\n"
SAMPLE_CSV = HEADER + "r2,Zürich,NA,a,1.5\nr1,007,Zürich,tie,2\nr1,NA,1.0,0.25,1\n"
SAMPLE_RECORDS = list(csv.DictReader(io.StringIO(SAMPLE_CSV)))
EXPECTED_ROWS = [
    Row("r2", "Zürich", "NA", 1, 1.5),
    Row("r1", "007", "Zürich", 0.5, 2),
    Row("r1", "NA", "1.0", 0.25, 1),
]


def decode_rows(comparisons):
    """Return a `Row`, with labels instead of codes, for each of `comparisons`."""
    raters = comparisons.raters or [None]
    return [
        Row(
            rater=raters[comparisons.rater[index]],
            item_a=comparisons.items[comparisons.item_a[index]],
            item_b=comparisons.items[comparisons.item_b[index]],
            score=comparisons.score[index],
            weight=comparisons.weight[index],
        )
        for index in range(len(comparisons))
    ]


def build_workbook(**rows_by_sheet):
    """Return the bytes of an .xlsx file with a sheet for each entry of `rows_by_sheet`."""
    workbook = openpyxl.Workbook()
    for title, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()
