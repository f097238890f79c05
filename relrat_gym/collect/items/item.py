"""The `Item` record, and helpers that its readers share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import polars as pl

from relrat_gym.tables.column import normalize_text

MAX_EXAMPLES = 5

Notify = Callable[[str], None]


class Item(NamedTuple):
    """A text or a media file that participants compare with others of the same `prompt`."""

    name: str  # identifies the item in results; hidden from participants
    prompt: str
    text: str | None = None
    file: str | None = None  # relative to the study's directory
    digest: str | None = None  # SHA-256 of the file's content


def normalize_texts(texts: Sequence[str]) -> list[str]:
    """Return `texts` in the form in which results compare names: stripped, and in one Unicode form."""
    return normalize_text(pl.Series(values=texts, dtype=pl.String)).to_list()


def format_examples(names: Sequence[str]) -> str:
    """Return the first few of `names`, quoted, and the count of the others."""
    examples = ", ".join(repr(name[:60]) for name in names[:MAX_EXAMPLES])
    return f"{examples} and {len(names) - MAX_EXAMPLES:,} more" if len(names) > MAX_EXAMPLES else examples
