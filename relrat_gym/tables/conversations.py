"""Rendering of lists of chat messages as the text that identifies an item or a prompt."""

import json
from typing import Any

import polars as pl


def is_conversation(dtype: Any) -> bool:
    """Return whether `dtype` is a list of message structs, with a `role` and `content` or `tool_calls`."""
    if not (isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)):
        return False
    field_names = dtype.inner.to_schema().keys()
    return "role" in field_names and ("content" in field_names or "tool_calls" in field_names)


def render_conversations(cells: pl.Expr, dtype: Any) -> pl.Expr:
    """Return an expression that applies `render_conversation` to `cells`, which have the list `dtype`."""
    if dtype.inner.to_schema() == {"role": pl.String, "content": pl.String}:
        message = pl.element().struct
        line = message.field("role") + ": " + message.field("content").fill_null("")
        return cells.list.eval(line).list.join("\n")
    return cells.map_batches(
        lambda batch: pl.Series([render_conversation(cell) for cell in batch.to_list()], dtype=pl.String),
        return_dtype=pl.String,
        is_elementwise=True,
    )


def render_conversation(messages: list[dict[str, Any]] | None) -> str:
    """Return one line for each of `messages`: `role: content`, followed by any other fields as JSON."""
    lines = []
    for message in filter(None, messages or []):
        fields = _normalize_value(message)
        role = fields.pop("role", "")
        content = fields.pop("content") if isinstance(fields.get("content"), str) else ""
        other_fields = json.dumps(fields, sort_keys=True, ensure_ascii=False) if fields else ""
        lines.append(f"{role}: {content}{other_fields}")
    return "\n".join(lines)


def _normalize_value(value: Any) -> Any:
    """Return `value` independent of its column's schema: without null fields, and with scalars as strings."""
    if isinstance(value, dict):
        return {key: _normalize_value(field) for key, field in value.items() if field is not None}
    if isinstance(value, list):
        return [_normalize_value(element) for element in value]
    return str(value).lower().removesuffix(".0") if isinstance(value, bool | float) else str(value)
