"""Read the texts of a table or a plain list as items."""

from collections import Counter
from pathlib import Path

import polars as pl

from relrat_gym.collect.items.columns import (
    NAME_COLUMNS,
    TEXT_COLUMNS,
    find_column,
    find_prompt_columns,
    is_header,
)
from relrat_gym.collect.items.item import Item, Notify, format_examples, normalize_texts
from relrat_gym.collect.items.lists import LIST_HINT, is_plain_list, parse_list, report_ambiguous_header
from relrat_gym.tables.column import Column
from relrat_gym.tables.readers.excel import WORKBOOK_SUFFIXES
from relrat_gym.tables.readers.text import decode_file
from relrat_gym.tables.schema_detection import find_role_columns, format_column_list
from relrat_gym.tables.sources import open_table
from relrat_gym.tables.table import Table


def read_text_items(path: Path, notify: Notify) -> list[Item]:
    """Return the items of the file at `path`, and call `notify` for each row or column that is skipped."""
    table = open_table(path, is_header)
    if table.is_free_form and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        content, decoding_notes = decode_file(path)
        if is_plain_list(path, content, table.header):
            for note in decoding_notes:
                notify(note)
            texts = parse_list(path, content, notify)
            return _name_by_text(texts, [""] * len(texts), notify)
    return _read_table(table, notify)


def _read_table(table: Table, notify: Notify) -> list[Item]:
    """Return an item for each row of `table`."""
    header = table.header
    text_index, name_index, prompt_indices = _select_columns(table)
    required_indices = [text_index, *([] if name_index is None else [name_index]), *prompt_indices[:1]]
    used_indices = [*required_indices, *prompt_indices[1:]]
    columns = dict(zip(used_indices, table.read_columns(used_indices), strict=True))
    for index in required_indices:
        if (is_empty := columns[index].match_rows("")).any():
            table.raise_cell_error(columns[index], is_empty, "Fill it in, or delete the row.")
    for note in table.notes:
        notify(note)
    if unused_columns := _list_unused_columns(table, used_indices):
        notify(f"Ignored columns: {format_examples(unused_columns)}.")

    texts = _load_verbatim(table, text_index, columns[text_index])
    prompt_parts = [_load_verbatim(table, index, columns[index]) for index in prompt_indices]
    prompts = ["\n\n".join(filter(str.strip, parts)) for parts in zip(*prompt_parts, strict=True)]
    prompts = _unify_prompts(prompts) if prompt_indices else [""] * len(texts)
    if name_index is not None:
        names = columns[name_index].get_row_texts()
        is_duplicate = ~pl.DataFrame({"prompt": prompts, "name": names}).to_struct().is_first_distinct()
        if is_duplicate.any():
            hint = "An earlier row has that name" + (" on this prompt." if prompt_indices else ".")
            table.raise_cell_error(columns[name_index], is_duplicate.to_numpy(), hint)
        return list(map(Item, names, prompts, texts))
    if table.is_free_form and sum(map(bool, header)) == 1:
        if find_column(header, TEXT_COLUMNS + NAME_COLUMNS) is None:
            texts.insert(0, header[text_index])
            prompts.insert(0, "")
        else:
            report_ambiguous_header(header[text_index], notify)
    return _name_by_text(texts, prompts, notify)


def _select_columns(table: Table) -> tuple[int, int | None, list[int]]:
    """Return the indices in `table.header` of the text, of the name (or None), and of the prompt's parts."""
    header = table.header
    text_index = find_column(header, TEXT_COLUMNS)
    name_index = find_column(header, NAME_COLUMNS)
    if text_index is None:
        named_indices = [index for index, cell in enumerate(header) if cell]
        if len(named_indices) <= 1:
            return next(iter(named_indices), 0), None, []
        problem = (
            "found no column called text, response or item."
            if name_index is None
            else "call the column that people are to see text."
        )
        hint = f" {LIST_HINT}" if table.is_free_form else ""
        raise ValueError(f"{table.name}: {problem} {format_column_list(header)}{hint}")
    prompt_indices = find_prompt_columns(header)
    if not prompt_indices and (id_indices := find_role_columns("prompt", header)):
        raise ValueError(
            f"{table.name} has {header[id_indices[0]]!r}, but no column called prompt with its text"
        )
    return text_index, name_index, prompt_indices


def _list_unused_columns(table: Table, used_indices: list[int]) -> list[str]:
    """Return the names of the columns of `table` outside `used_indices`, except unnamed empty ones."""
    return [
        name or f"column {index + 1}"
        for index, name in enumerate(table.header)
        if index not in used_indices and (name or table.load_columns([index])[0].count())  # type: ignore[union-attr]
    ]


def _load_verbatim(table: Table, index: int, column: Column) -> list[str]:
    """Return the cells of `column`, at `index` in `table`, unstripped and with universal newlines."""
    (cells,) = table.load_columns([index])
    if isinstance(cells, Column) or cells.dtype.is_numeric():
        return column.get_row_texts().to_list()
    if table.data_row_indices is not None:
        cells = cells.gather(table.data_row_indices)
    return cells.cast(pl.String).fill_null("").str.replace_all(r"\r\n?", "\n").to_list()


def _unify_prompts(prompts: list[str]) -> list[str]:
    """Return `prompts`, with each replaced by the first that has the same normalized form."""
    first_variants: dict[str, str] = {}
    return list(map(first_variants.setdefault, normalize_texts(prompts), prompts))


def _name_by_text(texts: list[str], prompts: list[str], notify: Notify) -> list[Item]:
    """Return an item for each distinct pair of `texts` and `prompts`, named by its normalized text.

    The same text on another prompt, or with other indentation, is another item and gets a numbered name.
    """
    normalized_texts = normalize_texts(texts)
    reserved_names = set(normalized_texts)
    name_counts = Counter[str]()
    items: dict[tuple[str, str, str], Item] = {}
    duplicates = []
    for text, normalized_text, prompt in zip(texts, normalized_texts, prompts, strict=True):
        indentation = text.removesuffix(text.lstrip())
        if (key := (prompt, indentation, normalized_text)) in items:
            duplicates.append(text)
            continue
        name_counts[normalized_text] += 1
        name = normalized_text
        if name_counts[normalized_text] > 1:
            while (name := f"{normalized_text} ({name_counts[normalized_text]})") in reserved_names:
                name_counts[normalized_text] += 1
        items[key] = Item(name, prompt, text)
    if duplicates:
        notify(f"Skipped duplicates of earlier items: {format_examples(duplicates)}.")
    return list(items.values())
