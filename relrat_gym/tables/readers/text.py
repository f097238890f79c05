"""Reading and decoding of text files, which may be compressed with gzip."""

import codecs
import gzip
import io
import zlib
from pathlib import Path

import charset_normalizer
import numpy as np

from relrat_gym.tables.limits import iter_checked_chunks


def is_gzip(path: Path) -> bool:
    """Return whether `path` has the suffix of a gzip file."""
    return path.suffix.lower() == ".gz"


def read_text(path: Path) -> str:
    """Return the stripped content of the text file at `path`, with universal newlines."""
    text, _ = decode_file(path)
    return text.strip()


def decode_file(path: Path) -> tuple[str, list[str]]:
    """Return the content of the text file at `path`, with universal newlines, and notes on its encoding."""
    data = read_bytes(str(path), path, is_line_based=True)
    data, notes = convert_to_utf8(str(path), data)
    return io.StringIO(data.decode(), newline=None).read(), notes


def read_bytes(name: str, path: Path, is_line_based: bool) -> bytes:
    """Return the uncompressed content of the file `name` at `path`.

    Raises:
        ValueError: If it is invalid gzip or over a limit. Limits on lines apply only if `is_line_based`.
    """
    if not is_gzip(path):
        with path.open("rb") as file, io.BytesIO() as buffer:  # unlike `join`, holds the content only once
            buffer.writelines(iter_checked_chunks(name, file, is_line_based))
            return buffer.getvalue()
    try:
        with gzip.open(path) as stream:
            # gzip does not record sizes over 4 GiB, so the first pass measures without storing.
            byte_count = sum(map(len, iter_checked_chunks(name, stream, is_line_based)))
            stream.seek(0)
            return stream.read(byte_count)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{name} cannot be read as gzip: {error}") from error


def convert_to_utf8(name: str, data: bytes) -> tuple[bytes, list[str]]:
    """Return `data`, the content of file `name`, as UTF-8 with no byte-order mark, and encoding notes.

    Raises:
        ValueError: If `data` is not UTF-8, UTF-16 or Windows-1252 text.
    """
    # Labels need not resemble natural language, so the library's plausibility score is ignored.
    candidates = charset_normalizer.from_bytes(
        data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf, preemptive_behaviour=False
    )
    decoded = min(candidates, key=lambda candidate: candidate.encoding == "cp1252", default=None)
    if decoded is None or str(decoded).count("\0", 0, 200) > 5:  # binary data can decode without error
        raise ValueError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as CSV in UTF-8.")
    notes = []
    if decoded.encoding == "cp1252":
        notes.append("Read as Windows-1252; if names look wrong, save as UTF-8.")
    utf8_data = data if decoded.encoding == "utf_8" else str(decoded).encode()
    return utf8_data.removeprefix(codecs.BOM_UTF8), notes
