"""Export of comparisons as TRL's preference records, with the keys `prompt`, `chosen` and `rejected`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from relrat_gym.tables.comparisons import Comparisons, TableReader, split_responses_by_prompt
from relrat_gym.tables.conversations import render_conversation
from relrat_gym.tables.labels import find_label_codes
from relrat_gym.tables.schema_detection import find_role_columns, normalize_name
from relrat_gym.tables.table import Record

# The columns that TRL's trainers pass to the model with the prompt.
PROMPT_ATTACHMENTS = ("tools", "images", "image", "chat_template_kwargs")
# Normalized names of the columns that hold the responses where the items are models. A later pair has
# precedence.
_RESPONSE_NAME_PAIRS = (("responsea", "responseb"), ("conversationa", "conversationb"))


def split_prompts_by_attachments(reader: TableReader, comparisons: Comparisons) -> Comparisons:
    """Return `comparisons`, read by `reader`, with a separate prompt for each set of tools or images."""
    table = reader.table
    top_level_names = {name.partition(".")[0] for name in table.header}
    attachment_names = [name for name in PROMPT_ATTACHMENTS if name in top_level_names]
    if not attachment_names:
        return comparisons
    prompt_codes = np.full(len(comparisons), -1) if comparisons.prompt is None else comparisons.prompt
    attachment_hashes = table.get_data_rows().select(attachment_names).hash_rows()
    keys = pl.DataFrame({"prompt": prompt_codes, "attachments": attachment_hashes})
    variant_numbers = keys.select(pl.col("attachments").rank("dense").over("prompt")).to_series()
    if (variant_numbers == 1).all():
        return comparisons
    prompt_texts = pl.Series([*comparisons.prompts, ""]).gather(prompt_codes)
    row_labels = prompt_texts + " #" + variant_numbers.cast(pl.String)
    labels = row_labels.unique().sort()
    comparisons = replace(comparisons, prompts=labels.to_list(), prompt=find_label_codes(labels, row_labels))
    return split_responses_by_prompt(comparisons) if reader.has_response_items() else comparisons


def build_preferences(reader: TableReader, rows: Iterable[tuple[Record, bool]]) -> list[Record]:
    """Return a preference record for each of `rows`.

    Args:
        reader: The reader of the table that `rows` come from.
        rows: Pairs of a record of that table, and whether its first response is the chosen one.

    Returns:
        Records in which `prompt`, `chosen` and `rejected` are either all conversations or all strings. Any
        `PROMPT_ATTACHMENTS` are copied.

    Raises:
        ValueError: If a response is a field of a nested column.
    """
    response_names = _find_response_columns(reader)
    prompt_names = _find_prompt_columns(reader)
    preferences = []
    for record, first_is_chosen in rows:
        cells = {name.strip(): value for name, value in record.items()}
        if missing_names := [name for name in response_names if name not in cells]:
            raise ValueError(
                f"the responses must be in columns of their own, and {missing_names[0]!r} is not"
            )
        chosen_name, rejected_name = response_names if first_is_chosen else response_names[::-1]
        preference = {"prompt": cells.get(prompt_names[0])} if prompt_names else {}
        preference |= {"chosen": cells[chosen_name], "rejected": cells[rejected_name]}
        attachments = {name: cells[name] for name in PROMPT_ATTACHMENTS if name in cells}
        preferences.append(_unify_format(preference) | attachments)
    return preferences


def _find_response_columns(reader: TableReader) -> list[str]:
    """Return the names of the two columns of `reader`'s table that hold the responses."""
    header = reader.table.header
    roles = reader.roles
    names = [header[roles[role]] for role in ("item_a", "item_b", "winner", "loser") if role in roles]
    name_by_normalized = {normalize_name(name): name for name in header}
    for name_pair in _RESPONSE_NAME_PAIRS:
        if "item_a" in roles and name_by_normalized.keys() >= set(name_pair):
            names = [name_by_normalized[name] for name in name_pair]
    return names


def _find_prompt_columns(reader: TableReader) -> list[str]:
    """Return the names of the columns of `reader`'s table that may hold the prompt's text, by precedence."""
    header = reader.table.header
    names = [header[index] for index in find_role_columns("prompt", header)]
    if reader.column_overrides.get("prompt") in header:
        names.append(reader.column_overrides["prompt"])
    # An id distinguishes prompts, but a model is trained on their text.
    return [name for name in names if not normalize_name(name).endswith("id")]


def _unify_format(preference: Record) -> Record:
    """Return the values of `preference` all as strings, or all as conversations if any of them is one."""
    if not any(isinstance(cell, list) for cell in preference.values()):
        return {name: _format_cell(cell) for name, cell in preference.items()}
    if _includes_prompt(preference["chosen"]) and _includes_prompt(preference["rejected"]):
        return _split_common_prefix(preference["chosen"], preference["rejected"])
    conversations = {}
    for name, cell in preference.items():
        role = "user" if name == "prompt" else "assistant"
        conversations[name] = (
            cell if isinstance(cell, list) else [{"role": role, "content": _format_cell(cell)}]
        )
    return conversations


def _includes_prompt(response: Any) -> bool:
    """Return whether `response` is a conversation whose first message is not the assistant's."""
    return isinstance(response, list) and len(response) > 0 and response[0].get("role") != "assistant"


def _format_cell(cell: Any) -> str:
    """Return `cell` as a string, which is empty for None."""
    return "" if cell is None else str(cell)


def _split_common_prefix(chosen: list[Record], rejected: list[Record]) -> Record:
    """Return a preference whose prompt is the common prefix of the conversations `chosen` and `rejected`."""
    prefix_length = 0
    for chosen_message, rejected_message in zip(chosen[:-1], rejected[:-1], strict=False):
        if render_conversation([chosen_message]) != render_conversation([rejected_message]):
            break
        prefix_length += 1
    return {
        "prompt": chosen[:prefix_length],
        "chosen": chosen[prefix_length:],
        "rejected": rejected[prefix_length:],
    }
