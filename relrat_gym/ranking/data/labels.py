"""Looking up and listing the labels of items, raters and prompts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relrat_gym.tables.labels import abbreviate_label

MAX_LISTED_LABELS = 5


def normalize_names(names: Any) -> list[str]:
    """Return `names`, which is None, a name or a sequence of names, as a list of strings."""
    if names is None:
        return []
    return [str(name) for name in ([names] if np.isscalar(names) else names)]


def find_label_indices(labels: list[str], known_labels: list[str]) -> np.ndarray:
    """Return the index of each of `labels` in `known_labels`, or −1 where it is absent."""
    index_by_label = {label: index for index, label in enumerate(known_labels)}
    return np.array([index_by_label.get(label, -1) for label in labels], int)


def format_labels(labels: Sequence[str], indices: Sequence[int] | np.ndarray) -> str:
    """Return the quoted `labels` at the first few `indices`, followed by the number of the remaining ones."""
    listed = ", ".join(f"“{abbreviate_label(labels[index])}”" for index in indices[:MAX_LISTED_LABELS])
    omitted_count = len(indices) - MAX_LISTED_LABELS
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def describe_separation(items: list[str], unbeaten: np.ndarray, winless: np.ndarray) -> str:
    """Return a clause that names the `items` at `unbeaten` or `winless`, whichever are fewer, or ""."""
    if len(winless) < len(unbeaten):
        return f"Never won against the rest: {format_labels(items, winless)}"
    return f"Never beaten by the rest: {format_labels(items, unbeaten)}" if len(unbeaten) else ""


def sort_utilities(items: list[str], utilities: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """Return `utilities` keyed by `items`, ordered by `groups` and then by decreasing utility."""
    return {items[index]: utilities.item(index) for index in np.lexsort((-utilities, groups))}
