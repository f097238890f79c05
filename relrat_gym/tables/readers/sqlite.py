"""The reader for the SQLite file of a study, which a server may be writing to concurrently."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import polars as pl

from relrat_gym._utils.storage import StrPath
from relrat_gym.tables.table import Table

APPLICATION_ID = 0x72726174  # "rrat" in ASCII
SCHEMA_VERSION = 1
MIN_SQLITE_VERSION = (3, 32, 0)  # adds iif(), which the views of schema.sql call
SQLITE_HEADER_BYTES = 100
WAL_HEADER_BYTES = 32
WAL_FRAME_HEADER_BYTES = 24  # starts with the page number
# A frame is current if its salt equals the header's. Others remain from before the log was restarted.
WAL_HEADER_SALT = slice(16, 24)
WAL_FRAME_SALT = slice(8, 16)
_RECOVERY_HINT = "Copy the original again, with any -wal file beside it."


def is_database(path: StrPath) -> bool:
    """Return whether `path` has the suffix of a SQLite file."""
    # Opening and closing the file outside SQLite would release the POSIX locks of a server in this process.
    return Path(path).suffix.lower() in (".db", ".sqlite")


def check_sqlite_library() -> None:
    """Raise `ImportError` if Python's SQLite library cannot run the schema and queries of a study."""
    hint = "Use a Python build with a newer SQLite, such as one from python.org or conda-forge."
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        required = ".".join(map(str, MIN_SQLITE_VERSION))
        raise ImportError(
            f"studies need SQLite {required} or later, but Python uses {sqlite3.sqlite_version}. {hint}"
        )
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")  # a build option before SQLite 3.38
        except sqlite3.OperationalError as error:
            raise ImportError(
                f"studies need JSON functions, which this build of SQLite {sqlite3.sqlite_version} lacks. "
                f"{hint}"
            ) from error


@contextmanager
def connect_to_study(path: StrPath, *, verify: bool = True) -> Iterator[sqlite3.Connection]:
    """Yield a read-only snapshot of the study at `path`.

    Args:
        path: The study's SQLite file. Neither it nor its directory has to be writable.
        verify: Whether to check every page first. The server does so only at start-up.

    Raises:
        ValueError: If the file is not a study, or is truncated or corrupt.
    """
    check_sqlite_library()
    # SQLite would treat such a file as a new database, and delete its -wal file.
    if (byte_count := Path(path).stat().st_size) < SQLITE_HEADER_BYTES:
        raise ValueError(
            f"{path} is truncated: it has {byte_count} bytes. {_RECOVERY_HINT} "
            "If it never held a study, delete it."
        )
    try:
        with ExitStack() as resources:
            database = _connect_read_only(Path(path).resolve(), resources)
            _check_schema(database, path)
            if verify:
                _check_integrity(database, path)
            yield database
    except sqlite3.DatabaseError as error:
        if _get_primary_code(error) == sqlite3.SQLITE_CORRUPT:
            raise ValueError(f"{path} is truncated or corrupt ({error}). {_RECOVERY_HINT}") from error
        raise ValueError(f"{path} cannot be read as a study: {error}") from error


def _connect_read_only(path: Path, resources: ExitStack) -> sqlite3.Connection:
    """Return a connection to `path` inside a read transaction. `resources` owns it and any temporary copy."""

    def begin_read(file: Path, parameters: str) -> sqlite3.Connection:
        """Connect to `file` with the URI query `parameters`, and start a read transaction."""
        database = sqlite3.connect(f"{file.as_uri()}?{parameters}", uri=True)
        resources.callback(database.close)
        database.execute("BEGIN")
        database.execute("PRAGMA schema_version").fetchone()
        return database

    try:
        return begin_read(path, "mode=ro")
    except sqlite3.OperationalError as error:
        if _get_primary_code(error) not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise
    # WAL mode needs -wal and -shm files, which SQLite could not create. A running server would have both.
    wal_path = Path(f"{path}-wal")
    if not wal_path.exists():
        return begin_read(path, "mode=ro&immutable=1")
    # immutable=1 would ignore the answers in the -wal file.
    temporary_directory = Path(resources.enter_context(tempfile.TemporaryDirectory()))
    for file in (path, wal_path):
        shutil.copyfile(file, temporary_directory / file.name)
    return begin_read(temporary_directory / path.name, "mode=ro")


def _get_primary_code(error: sqlite3.Error) -> int:
    """Return the primary result code of `error`, or 0 if the SQLite library did not raise it."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _check_schema(database: sqlite3.Connection, path: StrPath) -> None:
    """Raise `ValueError` unless `database`, opened from `path`, is a study in a supported format."""
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise ValueError(f"{path} is not a study made by `relrat serve`")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
        raise ValueError(
            f"{path} has format {version} and this relrat reads {SCHEMA_VERSION}; upgrade relrat"
        )


def _check_integrity(database: sqlite3.Connection, path: StrPath) -> None:
    """Raise `ValueError` if `database`, opened from `path`, has incomplete pages or holds no study."""
    # SQLite pads an incomplete last page with zeros, and reports no error.
    page_size = database.execute("PRAGMA page_size").fetchone()[0]
    full_page_count, extra_byte_count = divmod(Path(path).stat().st_size, page_size)
    # A full disk can interrupt a checkpoint inside a page, which the -wal file then still holds.
    if extra_byte_count and full_page_count + 1 not in _read_wal_page_numbers(Path(path), page_size):
        raise ValueError(f"{path} is truncated: it ends inside a {page_size:,}-byte page. {_RECOVERY_HINT}")
    if (problem := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise ValueError(f"{path} is truncated or corrupt ({problem.splitlines()[-1]}). {_RECOVERY_HINT}")
    if not database.execute("SELECT 1 FROM settings").fetchone():
        raise ValueError(
            f"{path} has tables but no study: it was copied without {Path(path).name}-wal, or its server "
            f"never started. {_RECOVERY_HINT} If it never held a study, delete it."
        )


def _read_wal_page_numbers(path: Path, page_size: int) -> set[int]:
    """Return the 1-based numbers of the current pages in the -wal file of `path`, if there is one."""
    page_numbers = set()
    with suppress(FileNotFoundError), Path(f"{path.resolve()}-wal").open("rb") as file:
        salt = file.read(WAL_HEADER_BYTES)[WAL_HEADER_SALT]
        while frame := file.read(WAL_FRAME_HEADER_BYTES + page_size):
            if frame[WAL_FRAME_SALT] == salt:
                page_numbers.add(int.from_bytes(frame[:4], "big"))
    return page_numbers


def read_view(database: sqlite3.Connection, view_name: str) -> pl.DataFrame:
    """Return all rows of the view `view_name` of `database`. The name must not come from user input."""
    cursor = database.execute(f"SELECT * FROM {view_name}")
    column_names = [name for name, *_ in cursor.description]
    return pl.DataFrame(cursor.fetchall(), column_names, orient="row", infer_schema_length=None)


def read_study_answers(database: sqlite3.Connection) -> pl.DataFrame:
    """Return the answers in `database`, except those that were undone or are from excluded participants.

    The prompt and response columns are dropped if they are entirely null.
    """
    answers = read_view(database, "answers")
    optional_names = ("prompt", "response_a", "response_b")
    return answers.drop(name for name in optional_names if name in answers and not answers[name].count())


def open_study(name: str, path: Path) -> Table:
    """Open the answers of the study at `path` as the table `name`.

    Raises:
        ValueError: If the file is not a valid study, or has no comparisons.
    """
    with connect_to_study(path) as database:
        answers = read_study_answers(database)
    if answers.is_empty():
        raise ValueError(f"{name} has no comparisons yet.")
    return Table.from_frame(name, answers, lambda row_index: f"answer {row_index + 1}", notes=[])
