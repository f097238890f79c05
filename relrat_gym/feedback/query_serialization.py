"""Serialization of queries and their answers, without frames.

A query, trajectory or task is saved as a record: a type tag and fields. A field is a JSON value, or a
reference to an array, a sparse matrix or an earlier record.
"""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from relrat_gym._utils.saved_state import SavedState
from relrat_gym._utils.storage import StrPath, open_saved_arrays, save_arrays, write_arrays
from relrat_gym.preferences.demonstrations import Demonstration, Task
from relrat_gym.preferences.trajectories import BestOf, Comparison, EStop, Query, Trajectory

FILE_TYPE = "set of queries"
FORMAT_VERSION = 2
_RECORD_TAGS: dict[type, str] = {
    BestOf: "BestOf",
    Comparison: "Comparison",
    Demonstration: "Demonstration",
    EStop: "EStop",
    Task: "Task",
    Trajectory: "Trajectory",
}
_RECORD_CLASSES = {tag: record_class for record_class, tag in _RECORD_TAGS.items()}


def save_queries(path: StrPath, queries: Iterable[Query]) -> None:
    """Write `queries`, with any answers and true rewards but without frames, to an .npz file at `path`."""
    save_arrays(path, FILE_TYPE, FORMAT_VERSION, *encode_queries(queries))


def load_queries(path: StrPath | io.BytesIO) -> list[Any]:
    """Return the queries that `save_queries` wrote to `path`, or that `queries_to_bytes` put in a buffer."""
    with open_saved_arrays(path, FILE_TYPE, FORMAT_VERSION) as (header, arrays):
        return decode_queries(header, arrays)


def queries_to_bytes(queries: Iterable[Query]) -> bytes:
    """Return the content of the file that `save_queries` would write for `queries`."""
    buffer = io.BytesIO()
    write_arrays(buffer, FILE_TYPE, FORMAT_VERSION, *encode_queries(queries))
    return buffer.getvalue()


def encode_queries(queries: Iterable[Query]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return `queries` as a JSON header and the named arrays that it refers to."""
    queries = list(queries)
    for query in queries:
        if not isinstance(query.rater, str | int | np.integer | None):
            raise ValueError(f"a saved rater must be a string or an integer, not {query.rater!r}")
    encoder = _ReferenceEncoder()
    return {"queries": encoder.encode_value(queries), "records": encoder.records}, encoder.arrays


def decode_queries(header: SavedState, arrays: SavedState) -> list[Any]:
    """Return the queries from the `header` and `arrays` that `encode_queries` returned."""
    decoder = _ReferenceDecoder(arrays)
    for record in header.get_sections("records"):
        decoder.add_record(record)
    queries = SavedState({"queries": decoder.decode_value(header["queries"], "queries")}, header.prefix)
    return queries.get_value("queries", list[Query])


class _ReferenceEncoder:
    """Converts values to JSON, in which arrays and records are replaced by references.

    Attributes:
        arrays: The referenced arrays, by name.
        records: The referenced records. Each comes after those that it refers to.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.records: list[dict] = []
        self._index_by_record: dict[Any, int] = {}  # so that a task shared by many queries is written once

    def encode_value(self, value: Any) -> Any:
        """Return the JSON form of `value`, and store its arrays and records."""
        if isinstance(value, sparse.csr_array):
            csr_arrays = [value.data, value.indices, value.indptr]
            return {"matrix": self.encode_value(csr_arrays), "shape": value.shape}
        if isinstance(value, np.ndarray):
            name = f"array {len(self.arrays)}"
            self.arrays[name] = value
            return {"array": name}
        if isinstance(value, list | tuple):
            return [self.encode_value(item) for item in value]
        if type(value) in _RECORD_TAGS:
            return {"record": self._add_record(value)}
        return value.item() if isinstance(value, np.generic) else value

    def _add_record(self, record: Any) -> int:
        """Encode `record` unless it is already in `records`, and return its index there."""
        if record not in self._index_by_record:
            fields = {key: self.encode_value(value) for key, value in _get_record_fields(record).items()}
            self._index_by_record[record] = len(self.records)
            self.records.append({"type": _RECORD_TAGS[type(record)], "fields": fields})
        return self._index_by_record[record]


class _ReferenceDecoder:
    """Resolves the references that `_ReferenceEncoder` wrote.

    Args:
        arrays: The saved arrays, by name.
    """

    def __init__(self, arrays: SavedState) -> None:
        self._arrays = arrays
        self._records: list[Any] = []

    def add_record(self, record: SavedState) -> None:
        """Decode the next saved `record`, so that later values can refer to it."""
        tag = record.get_value("type", str)
        record.require("type", tag in _RECORD_CLASSES, f"is {tag!r}, expected one of {list(_RECORD_CLASSES)}")
        fields = record.get_section("fields")
        fields |= {key: self.decode_value(value, fields.prefix + key) for key, value in fields.items()}
        self._records.append(_decode_record(_RECORD_CLASSES[tag], fields))

    def decode_value(self, value: Any, location: str) -> Any:
        """Resolve the references in the JSON `value`, which error messages call `location`."""
        if isinstance(value, list):
            return [self.decode_value(item, location) for item in value]
        if not isinstance(value, dict):
            return value
        reference = SavedState(value, f"{location}.")
        if "matrix" in reference:
            reference["matrix"] = self.decode_value(reference["matrix"], location)
            return _decode_matrix(reference)
        if "array" in reference:
            return self._arrays[reference.get_value("array", str)]
        index = reference.get_value("record", int)
        record_count = len(self._records)
        reference.require("record", index in range(record_count), f"is {index}, outside [0, {record_count})")
        return self._records[index]


def encode_trajectory(trajectory: Trajectory) -> dict[str, np.ndarray | None]:
    """Return the arrays of `trajectory` by saved key, without its frames."""
    return {
        "observations": trajectory.observations,
        "actions": trajectory.actions,
        "next_observations": trajectory.next_observations,
        "events": trajectory.events,
        "rewards": trajectory.rewards,
        "frames": None,
        "ends": trajectory.ends,
    }


def decode_trajectory(fields: SavedState) -> Trajectory:
    """Return the trajectory from the `fields` that `encode_trajectory` returned. Format 1 has no "ends"."""
    actions = fields.get_array("actions", (None, ...), dtype_kinds=None)
    shape = (len(actions), ...)
    with fields.convert_value_errors():
        return Trajectory(
            observations=fields.get_array("observations", shape, dtype_kinds=None),
            actions=actions,
            next_observations=fields.get_array("next_observations", shape, dtype_kinds=None),
            events=fields.get_array("events", shape, dtype_kinds=None),
            rewards=None if fields.get("rewards") is None else fields.get_array("rewards", shape),
            ends=fields.get_array("ends", (len(actions),)) if "ends" in fields else None,
        )


def _get_record_fields(value: Any) -> dict[str, Any]:
    """Return the fields of `value`, an instance of a class in `_RECORD_TAGS`, by saved key."""
    if isinstance(value, Trajectory):
        return encode_trajectory(value)
    if isinstance(value, Task):
        return {
            "observations": value.observations,
            "start": value.start,
            "transitions": value.transitions,
            "steps": value.steps,
            "chances": value.step_probabilities,
            "horizon": value.horizon,
            "discount": value.discount,
        }
    query: Query = value
    fields = {"rater": query.rater, "answer": query.answer, "id": query.id}
    if isinstance(value, Demonstration):
        return fields | {"task": value.task, "start": value.start}
    if isinstance(value, EStop):
        return fields | {"trajectory": value.trajectory}
    choice: BestOf = value
    return fields | {"segments": choice.segments}


def _decode_record(record_class: type, fields: SavedState) -> Any:
    """Return the instance of `record_class` from the `fields` that `_get_record_fields` returned."""
    if record_class is Trajectory:
        return decode_trajectory(fields)
    with fields.convert_value_errors():
        return _decode_task(fields) if record_class is Task else _decode_query(record_class, fields)


def _decode_task(fields: SavedState) -> Task:
    """Return the `Task` from its saved `fields`."""
    start_probabilities = fields.get_array("start", (None,))
    return Task(
        observations=fields.get_array("observations", (len(start_probabilities), ...), dtype_kinds=None),
        start=start_probabilities,
        transitions=fields.get_value("transitions", sparse.csr_array),
        steps=fields.get_value("steps", Trajectory),
        step_probabilities=fields.get_value("chances", sparse.csr_array),
        horizon=fields.get_value("horizon", int),
        discount=fields.get_value("discount", float),
    )


def _decode_query(query_class: type, fields: SavedState) -> Query:
    """Return the instance of `query_class` from its saved `fields`."""
    rater = fields.get_value("rater", str | int | None)
    query_id = fields.get_value("id", str | float | None)
    if query_class is Demonstration:
        return Demonstration(
            task=fields.get_value("task", Task),
            start=fields.get_value("start", float),
            rater=rater,
            answer=fields.get_value("answer", list | np.ndarray | None),
            id=query_id,
        )
    answer = fields["answer"]
    if query_class is EStop:
        trajectory = fields.get_value("trajectory", Trajectory)
        return EStop(trajectory=trajectory, rater=rater, answer=answer, id=query_id)
    segments = fields.get_value("segments", list[Trajectory])
    choice_class = Comparison if query_class is Comparison else BestOf
    return choice_class(segments=segments, rater=rater, answer=answer, id=query_id)


def _decode_matrix(reference: SavedState) -> sparse.csr_array:
    """Return the sparse matrix from the CSR arrays at "matrix" and the "shape" in `reference`."""
    csr_arrays = reference.get_list("matrix", np.ndarray, 3)
    shape = reference.get_value("shape", tuple[int, int])
    with reference.convert_value_errors():
        matrix = sparse.csr_array(tuple(csr_arrays), tuple(shape))
        matrix.check_format()
    return matrix
