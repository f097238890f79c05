"""Concatenation of several sources, and batched reading of Parquet data sets that exceed memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from relrat_gym.tables.comparisons import LABEL_FIELD_BY_CODE_FIELD, Comparisons, read_comparisons
from relrat_gym.tables.readers.parquet import ParquetShard, is_parquet_source, scan_shards

BATCH_ROWS = 2_000_000
STREAMING_THRESHOLD_ROWS = 20_000_000
MAX_STREAMED_ROWS = 500_000_000
# The value of an optional field of `Comparisons` in the rows of a batch that lacks it. The default is 0.
_FILL_VALUES = {"prompt": -1, "category": -1, "grade": -1, "choice": -1, "answer": -1, "weight_factor": 1}
# These index a list or table that is specific to one batch.
_DROPPED_FIELDS = ("source_row", "criterion")


def read_sources(source: Any, columns: Mapping[str, str] | None, **options: Any) -> tuple[Comparisons, int]:
    """Read the comparisons of one or more sources.

    A Parquet data set of over `STREAMING_THRESHOLD_ROWS` rows is read in batches, without its prompts, and
    the duplicates in each batch are merged.

    Args:
        source: A path, a frame, `Comparisons`, or a list of those.
        columns: The user's column names by role.
        **options: Keyword arguments of `read_comparisons`.

    Returns:
        The comparisons, and their number before any merging.

    Raises:
        ValueError: If a source is invalid or over a limit.
    """
    if isinstance(source, Comparisons):
        return source, len(source)
    if isinstance(source, list | tuple):
        return _read_source_list(source, columns, **options)
    shards = []
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.exists() and is_parquet_source(path):
            shards = scan_shards(path)
    row_count = sum(shard.row_count for shard in shards)
    if row_count <= STREAMING_THRESHOLD_ROWS:
        comparisons = read_comparisons(source, columns, **options)
        return comparisons, len(comparisons)
    if row_count > MAX_STREAMED_ROWS:
        raise ValueError(f"{source} holds {row_count:,} rows of Parquet; the limit is {MAX_STREAMED_ROWS:,}")
    batches = _iter_merged_batches(shards, columns, **(options | {"prompts": False}))
    return _concatenate_batches(batches, np.float32), row_count


def _iter_merged_batches(
    shards: list[ParquetShard], columns: Mapping[str, str] | None, **options: Any
) -> Iterator[Comparisons]:
    """Yield each batch of `shards` with duplicates merged. `columns` and `options` are the reader's."""
    for shard in shards:
        for start in range(0, shard.row_count, BATCH_ROWS):
            try:
                batch = read_comparisons(shard.frame.slice(start, BATCH_ROWS), columns, **options)
            except ValueError as error:
                raise ValueError(f"{shard.path}, in the part from row {start:,}: {error}") from error
            if batch.answer is not None or batch.items_are_responses:
                raise ValueError(
                    f"rankings, and responses to prompts, may have {STREAMING_THRESHOLD_ROWS:,} rows"
                )
            yield batch.merge_duplicates()


def _read_source_list(
    sources: list | tuple, columns: Mapping[str, str] | None, **options: Any
) -> tuple[Comparisons, int]:
    """Apply `read_sources`, with `columns` and `options`, to each of `sources`, and concatenate them."""
    if not sources:
        raise ValueError("the list of tables is empty")
    batches, row_counts = zip(*(read_sources(source, columns, **options) for source in sources), strict=True)
    if len(batches) == 1:
        return batches[0], row_counts[0]
    if any(batch.raters for batch in batches):
        # A table without a rater column counts as one rater.
        batches = tuple(
            replace(batch, raters=batch.raters or [f"table {number}"])
            for number, batch in enumerate(batches, 1)
        )
    return _concatenate_batches(batches, np.float64), sum(row_counts)


def _concatenate_batches(batches: Iterable[Comparisons], float_dtype: type) -> Comparisons:
    """Return the rows of `batches` (at least one) with common labels, and with floats of `float_dtype`."""
    builder = _ComparisonsBuilder(float_dtype)
    for batch in batches:
        builder.append_batch(batch)
    return replace(batch, **builder.finalize_fields())


class _ComparisonsBuilder:
    """Accumulates batches in narrow arrays that are resized in place, so that no row is held twice.

    Args:
        float_dtype: The dtype in which floats are stored.

    Attributes:
        label_ids: For each label field, an id for each label, in order of appearance. The id 0 is reserved
            for a missing label. The code fields in `arrays` hold these ids until `finalize_fields`.
    """

    def __init__(self, float_dtype: type) -> None:
        self.float_dtype = float_dtype
        self.label_ids = {label_field: {"": 0} for label_field in LABEL_FIELD_BY_CODE_FIELD.values()}
        self.arrays: dict[str, np.ndarray] = {}
        self.covariates: dict[str, np.ndarray] = {}
        self.notes: list[str] = []
        self.sides_known = True
        self.row_count = 0

    def append_batch(self, batch: Comparisons) -> None:
        """Append the rows, labels and notes of `batch`."""
        batch_arrays = batch.get_arrays()
        for name in (batch_arrays.keys() | self.arrays.keys()) - set(_DROPPED_FIELDS):
            fill_value = _FILL_VALUES.get(name, 0)
            values = batch_arrays[name] if name in batch_arrays else np.full(len(batch), fill_value)
            if name in LABEL_FIELD_BY_CODE_FIELD:
                values = self._convert_to_label_ids(batch, LABEL_FIELD_BY_CODE_FIELD[name], values)
                fill_value = 0
            elif name in ("choice", "answer"):
                values = np.where(values < 0, -1, values + self.row_count)  # keeps the batches' ids distinct
            if name not in self.arrays:
                dtype = {"f": self.float_dtype, "b": bool}.get(values.dtype.kind, np.int32)
                self.arrays[name] = np.full(self.row_count, fill_value, dtype)
            _extend_in_place(self.arrays[name], values)
        for name, values in batch.covariates.items():
            _extend_in_place(self.covariates.setdefault(name, np.empty(0, self.float_dtype)), values)
        self.notes += batch.notes
        self.sides_known = self.sides_known and batch.sides_known
        self.row_count += len(batch)

    def finalize_fields(self) -> dict[str, Any]:
        """Convert the label ids to indices into sorted labels, and return the fields of `Comparisons`."""
        for name in LABEL_FIELD_BY_CODE_FIELD.keys() & self.arrays.keys():
            label_ids = self.label_ids[LABEL_FIELD_BY_CODE_FIELD[name]]
            # The empty label sorts first, so subtracting 1 gives it the code −1.
            code_by_id = np.argsort([label_ids[label] for label in sorted(label_ids)]) - 1
            code_by_id = np.maximum(code_by_id, _FILL_VALUES.get(name, 0))
            code_dtype = np.int16 if len(label_ids) < 2**15 else np.int32
            self.arrays[name] = code_by_id.astype(code_dtype)[self.arrays[name]]
        return {
            **self.arrays,
            **{label_field: sorted(filter(None, ids)) for label_field, ids in self.label_ids.items()},
            **dict.fromkeys(_DROPPED_FIELDS),
            "covariates": self.covariates,
            "notes": list(dict.fromkeys(self.notes)),
            "sides_known": self.sides_known,
        }

    def _convert_to_label_ids(self, batch: Comparisons, label_field: str, codes: np.ndarray) -> np.ndarray:
        """Return the ids of the labels that `codes` index in the field `label_field` of `batch`."""
        label_ids = self.label_ids[label_field]
        labels = [*getattr(batch, label_field), ""]  # the code −1 indexes the last entry
        return np.take([label_ids.setdefault(label, len(label_ids)) for label in labels], codes)


def _extend_in_place(array: np.ndarray, values: np.ndarray) -> None:
    """Append `values` to the 1-D `array`, which must own its memory and have no views."""
    start = len(array)
    array.resize(start + len(values), refcheck=False)
    array[start:] = values
