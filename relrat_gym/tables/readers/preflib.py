"""The reader for PrefLib's files of orders."""

import io
import re
from collections import Counter
from typing import NamedTuple

import polars as pl

from relrat_gym.tables.limits import check_row_count
from relrat_gym.tables.table import Table

PREFLIB_SUFFIXES = (".soc", ".soi", ".toc", ".toi", ".cat")
_ORDER_PATTERN = re.compile(r"(?P<count>\d+)\s*:(?P<order>[\d\s,]*+(?:\{[\d\s,]*+\}[\d\s,]*+)*+)")
_ALTERNATIVE_NAME_PATTERN = re.compile(r"^#\s*ALTERNATIVE NAME (\d+):[ \t]*(\S.*?)\s*$", re.M | re.I)
_VOTER_COUNT_PATTERN = re.compile(r"^#\s*NUMBER VOTERS:\s*(\d+)", re.M | re.I)


class _OrderEntry(NamedTuple):
    """One item of one order."""

    line_number: int
    voter_count: int  # the number of voters who gave the order
    item: str
    rank: int


def open_preflib(name: str, text: str) -> Table:
    """Open `text`, the content of the PrefLib file `name`, with one row for each voter and ranked item.

    Voters are anonymous, so the column `voter` has the role of rater only if the user assigns it.

    Raises:
        ValueError: If the file is malformed, truncated or over the limit on rows.
    """
    text = io.StringIO(text, newline=None).read().replace("\xa0", " ")
    entries = _parse_orders(name, text)
    check_row_count(name, sum(entry.voter_count for entry in entries))
    schema = {"line_number": pl.Int64, "voter_count": pl.Int64, "item": pl.String, "rank": pl.Int64}
    frame = (
        pl.DataFrame(entries, schema, orient="row")
        .filter(pl.col("voter_count") > 0)
        .with_columns(voter=pl.int_ranges(1, pl.col("voter_count") + 1))
        .explode("voter")
        .with_columns(voter=pl.format("line {}, voter {}", "line_number", "voter"))
        .with_columns(ranking="voter")
    )
    notes = []
    if name.lower().endswith("i"):  # .soi and .toi hold incomplete orders
        notes.append("Items that a voter did not list were taken as not shown to them.")
    return Table.from_frame(
        name,
        frame["ranking", "voter", "item", "rank"],
        lambda row_index: f"line {frame['line_number'][row_index]}",
        notes,
    )


def _parse_item_labels(text: str) -> dict[str, str]:
    """Return the label of each alternative id in `text`. A name that occurs twice gets its id as a suffix."""
    name_by_id = dict(_ALTERNATIVE_NAME_PATTERN.findall(text))
    name_counts = Counter(name_by_id.values())
    return {
        item_id: name if name_counts[name] == 1 else f"{name} ({item_id})"
        for item_id, name in name_by_id.items()
    }


def _parse_orders(name: str, text: str) -> list[_OrderEntry]:
    """Return the entries of all orders in `text`, the content of file `name`, and check its voter count."""
    label_by_id = _parse_item_labels(text)
    entries = []
    total_voter_count = 0
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _ORDER_PATTERN.fullmatch(line)):
            raise ValueError(
                f"{name}, line {line_number}: expected an order like 3: 1,{{4,2}}, not {line[:80]!r}."
            )
        voter_count = int(match["count"])
        total_voter_count += voter_count
        check_row_count(name, total_voter_count)
        for rank, tie_group in enumerate(re.findall(r"\{.*?\}|\d+", match["order"])):
            for item_id in re.findall(r"\d+", tie_group):
                if label_by_id and item_id not in label_by_id:
                    raise ValueError(f"{name}, line {line_number}: no alternative has the number {item_id}.")
                entries.append(_OrderEntry(line_number, voter_count, label_by_id.get(item_id, item_id), rank))
    if (match := _VOTER_COUNT_PATTERN.search(text)) and int(match[1]) != total_voter_count:
        raise ValueError(
            f"{name} says that it has {match[1]} voters, but has {total_voter_count}. Is it cut off?"
        )
    return entries
