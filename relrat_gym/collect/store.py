"""Write access to a study's SQLite file, through a single writer thread."""

import json
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib.resources import files
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from relrat_gym._utils.storage import StrPath
from relrat_gym.tables.readers.sqlite import (
    APPLICATION_ID,
    SCHEMA_VERSION,
    check_sqlite_library,
    connect_to_study,
    is_database,
)

CHECKPOINT_INTERVAL = 0.25  # seconds between checkpoints under load, and between retries of a blocked one
BUSY_TIMEOUT_MS = 5000


class _Job(NamedTuple):
    """A queued call of `function(database, *arguments)`, and the `future` that receives its result."""

    future: Future
    function: Callable[..., Any]
    arguments: tuple


class Store:
    """Runs jobs on a study's database in one thread, and resolves each job's future after its commit.

    Jobs that are queued together share one transaction (group commit), and so one fsync.

    Args:
        path: The study's file. It is created, with its parent directories, if it does not exist.

    Attributes:
        is_new: Whether this store created the file.

    Raises:
        ValueError: If `path` has the wrong suffix, is not a study, or is truncated or corrupt.
    """

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        if not is_database(path):
            raise ValueError(f"a study's file must end in .db or .sqlite, not {path}")
        check_sqlite_library()
        self.is_new = not self.path.exists()
        if self.is_new:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)  # the file holds the organiser's secret
        else:
            with connect_to_study(path):  # reject a corrupt file before anything is written to it
                pass
        self._database = sqlite3.connect(
            path, BUSY_TIMEOUT_MS / 1000, isolation_level=None, check_same_thread=False
        )
        try:
            self._initialize_database()
        except sqlite3.DatabaseError as error:
            self._database.close()
            self.delete_if_new()
            raise ValueError(f"cannot store a study in {path}: {error}") from error
        self._checkpointed_change_count = -1  # a killed server may have left a -wal file
        self._next_checkpoint_at = 0.0
        self._queue: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()  # None stops the writer
        self._writer_thread = threading.Thread(target=self._process_jobs, daemon=True)
        self._writer_thread.start()

    def submit_job(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Queue `function(database, *arguments)` to run atomically, and return the future of its result."""
        future = Future[Any]()
        self._queue.put(_Job(future, function, arguments))
        return future

    def run_job(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function(database, *arguments)` atomically, wait for its commit, and return its result.

        Raises:
            OSError: If SQLite cannot write, for example because the disk is full.
        """
        try:
            return self.submit_job(function, *arguments).result()
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write {self.path}: {error}") from error

    def close(self) -> None:
        """Finish the queued jobs, stop the writer thread and close the connection."""
        self._queue.put(None)
        self._writer_thread.join()
        self._database.close()

    def delete_if_new(self) -> None:
        """Delete the closed file if this store created it, so that a failed start leaves no empty study."""
        if self.is_new:
            self.path.unlink()

    def _initialize_database(self) -> None:
        """Create the schema if the file is new, and enable write-ahead logging with durable commits."""
        database = self._database
        if self.is_new:
            schema = files(__package__).joinpath("schema.sql").read_text()
            format_pragmas = (
                f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {SCHEMA_VERSION};"
            )
            database.executescript(f"BEGIN; {schema} {format_pragmas} COMMIT;")
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;")
        database.row_factory = sqlite3.Row

    @property
    def _is_checkpoint_pending(self) -> bool:
        """Whether the database has changed since the -wal file was last emptied."""
        return self._database.total_changes != self._checkpointed_change_count

    def _process_jobs(self) -> None:
        """Commit and checkpoint batches of jobs until `close` is called."""
        while True:
            batch = self._receive_batch(CHECKPOINT_INTERVAL if self._is_checkpoint_pending else None)
            jobs = [job for job in batch if job and job.future.set_running_or_notify_cancel()]
            callbacks = self._commit_jobs(jobs) if jobs else []
            self._checkpoint_if_due(is_idle=len(batch) <= 1 and self._queue.empty())
            for resolve_future in callbacks:
                resolve_future()
            if None in batch:
                return

    def _receive_batch(self, timeout: float | None) -> list[_Job | None]:
        """Return all queued jobs, after waiting up to `timeout` seconds for the first."""
        try:
            first_job = self._queue.get(timeout=timeout)
        except queue.Empty:
            return []
        return [first_job, *(self._queue.get() for _ in range(self._queue.qsize()))]

    def _commit_jobs(self, jobs: list[_Job]) -> list[Callable[[], None]]:
        """Run `jobs` in one transaction, and return for each a callback that resolves its future."""
        try:
            self._database.execute("BEGIN IMMEDIATE")
            callbacks = [self._run_in_savepoint(job) for job in jobs]
            self._database.execute("COMMIT")
        except sqlite3.Error as error:
            self._database.rollback()
            return [partial(job.future.set_exception, error) for job in jobs]
        return callbacks

    def _run_in_savepoint(self, job: _Job) -> Callable[[], None]:
        """Run `job`, roll back its changes if it raises, and return a callback that resolves its future."""
        database = self._database
        database.execute("SAVEPOINT job")
        try:
            callback = partial(job.future.set_result, job.function(database, *job.arguments))
        except sqlite3.OperationalError:  # such as a full disk, which may have ended the transaction
            raise
        except Exception as error:
            database.execute("ROLLBACK TO job")
            callback = partial(job.future.set_exception, error)
        database.execute("RELEASE job")
        return callback

    def _checkpoint_if_due(self, is_idle: bool) -> None:
        """Checkpoint pending changes at once if `is_idle`, and otherwise once per `CHECKPOINT_INTERVAL`.

        An idle store also empties the -wal file, because SQLite would replay a truncated copy of that file
        over the newer main file. Under load it is reused, since a commit that extends it syncs more slowly.
        """
        is_due = is_idle or time.monotonic() >= self._next_checkpoint_at
        if not (is_due and self._is_checkpoint_pending):
            return
        if not is_idle:
            self._try_checkpoint("PASSIVE")
        elif self._try_checkpoint("TRUNCATE"):
            self._checkpointed_change_count = self._database.total_changes
        self._next_checkpoint_at = time.monotonic() + CHECKPOINT_INTERVAL

    def _try_checkpoint(self, mode: Literal["PASSIVE", "TRUNCATE"]) -> bool:
        """Run a checkpoint in SQLite's `mode`, so that a copy of the main file alone is complete.

        Returns:
            False if a lock or a full disk prevented it. The commits are still durable in the -wal file.
        """
        is_blocked = True
        self._database.execute("PRAGMA busy_timeout = 0")
        with suppress(sqlite3.DatabaseError):
            is_blocked = self._database.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()["busy"]
        self._database.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")
        return not is_blocked


def select_value(database: Connection, query: str, *parameters: Any) -> Any:
    """Run `query` with `parameters` on `database`. Return the first value of its first row, or None."""
    row = database.execute(query, parameters).fetchone()
    return None if row is None else row[0]


def select_column(database: Connection, query: str, *parameters: Any) -> list[Any]:
    """Run `query`, which selects one column, with `parameters` on `database`, and return its values."""
    return [value for (value,) in database.execute(query, parameters)]


def select_counted_question_ids(database: Connection) -> set[int]:
    """Return the ids of the answered questions in `database`, except those of excluded participants."""
    return set(select_column(database, "SELECT id FROM counted"))


def read_settings(database: Connection) -> dict[str, Any]:
    """Return the `settings` table of `database`, with its values decoded from JSON."""
    return {name: json.loads(value) for name, value in database.execute("SELECT name, value FROM settings")}


def write_settings(database: Connection, settings: dict[str, Any]) -> None:
    """Insert or replace each entry of `settings` in the `settings` table of `database`."""
    rows = [(name, json.dumps(value)) for name, value in settings.items()]
    database.executemany("REPLACE INTO settings VALUES (?, ?)", rows)
