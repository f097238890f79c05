"""Read the items of a study from a table, a plain list or a directory of media files."""

import logging
from pathlib import Path

from relrat_gym.collect.items.item import Item, Notify
from relrat_gym.collect.items.media import read_media_items
from relrat_gym.collect.items.texts import read_text_items

MAX_ITEMS = 200_000
MAX_TEXT_LENGTH = 100_000
_LOGGER = logging.getLogger("relrat")


def read_items(source: Path, notify: Notify = _LOGGER.warning) -> list[Item]:
    """Return the items of the file or directory `source`.

    Args:
        source: A table, a list with one item on each line, or a directory of media files.
        notify: Called with a message for each part of `source` that participants will not see.

    Raises:
        ValueError: If `source` is malformed, ambiguous or over a limit.
    """
    items = read_media_items(source, notify) if source.is_dir() else read_text_items(source, notify)
    if len(items) > MAX_ITEMS:
        raise ValueError(f"{source} has {len(items):,} items; the limit is {MAX_ITEMS:,}")
    for item in items:
        if max(len(item.text or ""), len(item.prompt)) > MAX_TEXT_LENGTH:
            raise ValueError(
                f"{source}: {item.name[:40]!r} or its prompt is over the limit of "
                f"{MAX_TEXT_LENGTH:,} characters"
            )
    return items
