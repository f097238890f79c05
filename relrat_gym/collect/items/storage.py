"""Add items to a study's `items` table, unless they conflict with those that it has."""

import json
from collections.abc import Set
from sqlite3 import Connection

from relrat_gym.collect.items.item import Item, Notify, format_examples, normalize_texts
from relrat_gym.collect.store import read_settings, select_column, select_value, write_settings

MIN_SHARED_PER_REPLACED = 2  # so that two thirds of the shorter list are shared


def check_same_list(previous_ids: Set, stored_ids: Set, current_ids: Set, source: object) -> None:
    """Raise `ValueError` unless `source` extends, shortens or corrects a study's list.

    Args:
        previous_ids: The items that the study's source had when it was last read.
        stored_ids: All items of the study, including pasted and removed ones.
        current_ids: The items that `source` has now.
        source: The file or directory, for the error message.
    """
    shared_count = len(current_ids & stored_ids)
    removed_count = len(previous_ids - current_ids)
    added_count = len(current_ids - stored_ids)
    if shared_count < MIN_SHARED_PER_REPLACED * min(removed_count, added_count):
        raise ValueError(
            f"it holds a study of other items than those of {source}, which keeps {shared_count:,}, drops "
            f"{removed_count:,} and adds {added_count:,}. To extend this study, keep its items in {source}"
        )


def add_source_items(database: Connection, items: list[Item], source: object, notify: Notify) -> None:
    """Call `add_items` with `items`, the whole content of `source`, and check them with `check_same_list`."""
    stored_items = _load_items(database)
    item_ids = add_items(database, items, notify)
    # The caller's transaction rolls the insertion back if the check fails.
    previous_ids = set(read_settings(database).get("source_item_ids", stored_items))
    check_same_list(previous_ids, stored_items.keys(), set(item_ids), source)
    write_settings(database, {"source_item_ids": item_ids})
    if absent_ids := sorted(stored_items.keys() - item_ids):
        names = format_examples([stored_items[item_id].name for item_id in absent_ids])
        notify(f"Still in the study, although not in {source}: {names}.")


def add_items(database: Connection, items: list[Item], notify: Notify) -> list[int]:
    """Insert those of `items` that `database` lacks, and return the ids of all of them.

    `notify` is called with the items that keep their stored whitespace, and with those that cannot be paired.

    Raises:
        ValueError: If a stored item has other content now, since its answers are about the old content.
    """
    stored_items = _load_items(database)
    stored_prompts = [item.prompt for item in stored_items.values()]
    stored_prompt_by_normalized = dict(zip(normalize_texts(stored_prompts), stored_prompts, strict=True))
    stored_ids = {(item.prompt, item.name): item_id for item_id, item in stored_items.items()}
    item_ids = []
    whitespace_changed_names = []
    for item, normalized_prompt in zip(items, normalize_texts([item.prompt for item in items]), strict=True):
        prompt = item.prompt if item.file else stored_prompt_by_normalized.get(normalized_prompt, item.prompt)
        metadata_json = item.digest and json.dumps({"sha256": item.digest})
        if (item_id := stored_ids.get((prompt, item.name))) is None:
            item_id = select_value(database, "SELECT coalesce(max(id), 0) + 1 FROM items")
            database.execute(
                "INSERT INTO items (id, name, prompt, text, file, about) VALUES (?, ?, ?, ?, ?, ?)",
                (item_id, item.name, prompt, item.text, item.file, metadata_json),
            )
        else:
            stored_item = stored_items[item_id]
            _check_same_content(stored_item, item)
            if stored_item.text != item.text:
                whitespace_changed_names.append(item.name)
            if stored_item.digest != item.digest:
                database.execute("UPDATE items SET about = ? WHERE id = ?", (metadata_json, item_id))
        item_ids.append(item_id)
    if whitespace_changed_names:
        notify(
            f"Kept the whitespace that the study first had in: {format_examples(whitespace_changed_names)}."
        )
    _report_unpaired_items(database, notify)
    return item_ids


def _check_same_content(stored_item: Item, item: Item) -> None:
    """Raise `ValueError` if `item` differs from `stored_item` by more than normalization."""
    if stored_item.digest not in (None, item.digest):
        raise ValueError(f"{item.file!r} had other content; restore it, and give the new file a new name")
    if stored_item.text != item.text:
        stored_text, text = normalize_texts([stored_item.text or "", item.text or ""])
        if stored_text != text:
            raise ValueError(f"{item.name[:60]!r} had another text; give the new one a new name")


def _report_unpaired_items(database: Connection, notify: Notify) -> None:
    """Call `notify` with the items in `database` that no question can include."""
    query = "SELECT coalesce(file, name) FROM items GROUP BY prompt HAVING count(*) = 1"
    if names := select_column(database, query):
        notify(f"Not shown, as the only item of a prompt or subdirectory: {format_examples(names)}.")


def _load_items(database: Connection) -> dict[int, Item]:
    """Return the items of `database` by id. `digest` is None for a file that was stored without one."""
    rows = database.execute("SELECT id, name, prompt, text, file, json_extract(about, '$.sha256') FROM items")
    return {item_id: Item(*fields) for item_id, *fields in rows}
