"""Recognize the columns of a table of items."""

from relrat_gym.tables.schema_detection import find_role_columns, normalize_name

# In order of precedence, and in the form that `normalize_name` returns.
TEXT_COLUMNS = ("text", "response", "completion", "output", "answer", "content")
NAME_COLUMNS = (
    "name",
    "model",
    "modelname",
    "generator",
    "system",
    "condition",
    "item",
    "items",
    "itemid",
    "id",
)


def find_column(header: list[str], names: tuple[str, ...]) -> int | None:
    """Return the index in `header` of the first of `names` that it contains, or None."""
    normalized_header = [normalize_name(cell) for cell in header]
    return next((normalized_header.index(name) for name in names if name in normalized_header), None)


def find_prompt_columns(header: list[str]) -> list[int]:
    """Return the indices in `header` of the prompt's text and of `input`, which follows it as in Alpaca."""
    prompt_indices = [
        index
        for index in find_role_columns("prompt", header)
        if not normalize_name(header[index]).endswith("id")
    ]
    input_index = find_column(header, ("input",))
    return prompt_indices[:1] if input_index is None else [*prompt_indices[:1], input_index]


def count_known_columns(header: list[str]) -> int:
    """Return how many cells of `header` name an item's text, name or prompt."""
    item_column_count = sum(normalize_name(cell) in TEXT_COLUMNS + NAME_COLUMNS for cell in header)
    return item_column_count + len(find_prompt_columns(header))


def is_header(row: list[str]) -> bool:
    """Return whether `row` is a header even below other rows. A single word such as `content` is not."""
    is_single_cell = sum(map(bool, row)) == 1
    names = ("text", "response") if is_single_cell else TEXT_COLUMNS + NAME_COLUMNS
    return find_column(row, names) is not None
