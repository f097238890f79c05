"""The container format of saved files: an .npz archive with a versioned JSON header, written atomically."""

import io
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from relrat_gym._utils.saved_state import CorruptStateError, SavedState

StrPath = str | os.PathLike[str]
# The exceptions that numpy, zipfile and json raise for malformed bytes.
_DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


@contextmanager
def atomic_write(path: StrPath) -> Iterator[IO[bytes]]:
    """Yield a temporary binary file, which replaces `path` once it is complete and flushed to disk.

    Missing parent directories are created. If the `with` block raises, `path` is unchanged.

    Raises:
        OSError: With `path` in its message, if the file cannot be written.
    """
    target_path = Path(path).resolve()
    temporary_path = target_path.with_name(f".{target_path.name}.{secrets.token_hex(4)}.part")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def save_arrays(
    path: StrPath, file_type: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Atomically write an archive to `path`. The other parameters are those of `write_arrays`."""
    with atomic_write(path) as file:
        write_arrays(file, file_type, version, header, arrays)


def write_arrays(
    file: IO[bytes], file_type: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write a compressed .npz archive.

    Args:
        file: The binary stream to write to.
        file_type: The type of the saved object, such as "fit" or "agent".
        version: The version of that type's format.
        header: JSON-serializable entries by key.
        arrays: Arrays by key. Object arrays are rejected.
    """
    header_bytes = json.dumps({"kind": file_type, "version": version, **header}).encode()
    np.savez_compressed(file, header=np.frombuffer(header_bytes, np.uint8), allow_pickle=False, **arrays)


def read_arrays(file: IO[bytes]) -> SavedState:
    """Return the arrays of the .npz archive in `file`. Pickled arrays are rejected."""
    try:
        return SavedState(dict(np.load(file, allow_pickle=False)))
    except _DECODING_ERRORS as error:
        raise CorruptStateError("it is not a readable .npz archive") from error


@contextmanager
def open_saved_arrays(
    path: StrPath | io.BytesIO, file_type: str, max_version: int
) -> Iterator[tuple[SavedState, SavedState]]:
    """Yield the header and the arrays of the archive at `path`.

    Raises:
        CorruptStateError: With `path` in its message, if the file is unreadable or the `with` block raises
            that error. The block's other exceptions propagate unchanged.
        ValueError: If the file's type is not `file_type`, or its format is newer than `max_version`.
    """
    try:
        with path if isinstance(path, io.BytesIO) else Path(path).open("rb") as file:
            arrays = read_arrays(file)
        header = _pop_header(arrays)
        if (actual_type := header.get_value("kind", str)) != file_type:
            raise ValueError(f"{path} holds a saved {actual_type}, not a saved {file_type}")
        if (version := header.get_value("version", int)) > max_version:
            raise ValueError(
                f"{path} has format {version} and this relrat reads {max_version}; upgrade relrat"
            )
        yield header, arrays
    except CorruptStateError as error:
        raise CorruptStateError(f"{path} is damaged, or is not a saved {file_type}: {error}") from error


def _pop_header(arrays: SavedState) -> SavedState:
    """Remove "header" from `arrays`, and return the JSON object that it encodes."""
    header_bytes = arrays.get_array("header", (None,)).tobytes()
    del arrays["header"]
    try:
        header = json.loads(header_bytes)
    except _DECODING_ERRORS as error:
        raise CorruptStateError(f"'header' is not JSON: {error}") from error
    arrays.require("header", isinstance(header, dict), "is not a JSON object")
    return SavedState(header)


def read_file_type(path: Path) -> str | None:
    """Return the `file_type` in the header of the archive at `path`, or None if it is not such an archive."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("header.npy") as header:
            return json.loads(np.load(header).tobytes())["kind"]
    except _DECODING_ERRORS:
        return None
