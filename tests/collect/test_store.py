"""Opening a study's SQLite file when it is read-only, truncated or copied."""

import os
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from relrat_agents.rewards import import_answers
from relrat_gym import fit
from relrat_gym.collect import Study
from relrat_gym.collect.store import Store
from relrat_gym.tables.readers.sqlite import connect_to_study

SAVED_STUDY = Path(__file__).parents[1] / "saved/study-1.db"
SAVED_ANSWER_COUNT = 15
UNPRIVILEGED_USER_ID = 65534
INSERT_ANSWER = """INSERT INTO questions (person, kind, topic, options, state, answer, asked)
    VALUES (1, 'pair', '', '[1, 2]', 'answered', '0', 0)"""


@pytest.fixture
def study_path(tmp_path):
    return Path(shutil.copyfile(SAVED_STUDY, tmp_path / "study.db"))


def count_answers(path):
    with connect_to_study(path) as database:
        return database.execute("SELECT count(*) FROM answers").fetchone()[0]


def copy_study(path, directory, suffixes):
    """Copy the files whose names are that of `path` plus each of `suffixes`. Return the main copy's path."""
    directory.mkdir(exist_ok=True)
    for suffix in suffixes:
        shutil.copy(f"{path}{suffix}", directory)
    return directory / path.name


@contextmanager
def make_read_only(directory):
    """Remove write permission from `directory` and its files, and drop root, which would ignore that."""
    for path in [*directory.iterdir(), directory]:
        path.chmod(0o555)
    user_id = os.geteuid()
    os.seteuid(user_id or UNPRIVILEGED_USER_ID)
    try:
        with pytest.raises(PermissionError):
            (directory / "probe").touch()
        yield
    finally:
        os.seteuid(user_id)
        directory.chmod(0o755)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("suffixes", [[""], ["", "-wal"], ["", "-wal", "-shm"]])
def test_study_is_read_from_read_only_directory(study_path, suffixes):
    # pytest's own temporary directories are private to the user.
    with tempfile.TemporaryDirectory() as directory, closing(sqlite3.connect(study_path)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute(INSERT_ANSWER)
        writer.commit()
        copy_path = copy_study(study_path, Path(directory), suffixes)
        with make_read_only(Path(directory)):
            assert count_answers(copy_path) == SAVED_ANSWER_COUNT + ("-wal" in suffixes)


@pytest.mark.parametrize("end", [0, 1, 100, 4096, -4096, -2048, -1])
@pytest.mark.parametrize("open_file", [fit, import_answers, lambda path: Study(path, port=0)])
def test_truncated_study_is_rejected_and_unchanged(study_path, end, open_file):
    content = study_path.read_bytes()[:end]
    study_path.write_bytes(content)
    with pytest.raises(ValueError, match=r"study\.db is truncated"):
        open_file(study_path)
    assert study_path.read_bytes() == content


def test_incomplete_page_is_accepted_only_if_the_wal_file_holds_it(study_path, tmp_path):
    with closing(sqlite3.connect(study_path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("INSERT INTO items (name, picture) VALUES ('large', zeroblob(20000))")
        copy_path = copy_study(study_path, tmp_path / "copy", ["", "-wal"])
    byte_count = copy_path.stat().st_size
    os.truncate(copy_path, byte_count + 100)  # as a checkpoint on a full disk leaves it
    assert count_answers(copy_path) == SAVED_ANSWER_COUNT
    os.truncate(copy_path, byte_count - 1)
    with pytest.raises(ValueError, match="truncated"):
        count_answers(copy_path)


def test_incomplete_page_is_rejected_if_the_wal_file_holds_only_a_stale_frame_of_it(study_path, tmp_path):
    with closing(sqlite3.connect(study_path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("INSERT INTO items (name, picture) VALUES ('large', randomblob(50000))")
        writer.execute("PRAGMA wal_checkpoint(PASSIVE)")
        writer.execute(INSERT_ANSWER)  # restarts the log, and overwrites only its first frames
        copy_path = copy_study(study_path, tmp_path / "copy", ["", "-wal"])
    os.truncate(copy_path, copy_path.stat().st_size - 100)
    with pytest.raises(ValueError, match="ends inside"):
        count_answers(copy_path)


def test_study_with_zeroed_last_page_is_rejected(study_path):
    study_path.write_bytes(study_path.read_bytes()[:-4096] + bytes(4096))
    with pytest.raises(ValueError, match="truncated or corrupt"):
        count_answers(study_path)


def test_schema_without_settings_names_the_wal_file(tmp_path):
    Store(tmp_path / "study.db").close()
    with pytest.raises(ValueError, match=r"without study\.db-wal"):
        fit(tmp_path / "study.db")


def test_copy_without_wal_has_every_acknowledged_answer(study_path, tmp_path):
    with closing(Store(study_path)) as store:
        for added_count in range(1, 4):
            store.run_job(lambda database: database.execute(INSERT_ANSWER).rowcount)
            copy_path = copy_study(study_path, tmp_path / str(added_count), [""])
            assert count_answers(copy_path) == SAVED_ANSWER_COUNT + added_count


def test_wal_is_checkpointed_under_load_and_emptied_when_idle(study_path, tmp_path, monkeypatch):
    monkeypatch.setattr("relrat_gym.collect.store.CHECKPOINT_INTERVAL", 0)
    wal_path = Path(f"{study_path}-wal")

    def inspect_files(database):
        return wal_path.stat().st_size, copy_study(study_path, tmp_path / "copy", [""])

    def insert_answer(database):
        database.execute(INSERT_ANSWER)
        return store.submit_job(inspect_files)  # a queued job keeps the store from being idle

    with closing(Store(study_path)) as store:
        wal_size_under_load, copy_path = store.run_job(insert_answer).result()
        assert wal_size_under_load > 0
        assert wal_path.stat().st_size == 0
    assert count_answers(copy_path) == SAVED_ANSWER_COUNT + 1


def test_checkpoint_blocked_by_reader_is_retried(study_path, tmp_path):
    wal_path = Path(f"{study_path}-wal")
    with closing(Store(study_path)) as store:
        with connect_to_study(study_path):
            store.run_job(lambda database: database.execute(INSERT_ANSWER).rowcount)
            assert wal_path.stat().st_size
        deadline = time.monotonic() + 20
        while wal_path.stat().st_size and time.monotonic() < deadline:
            time.sleep(0.02)
        assert count_answers(copy_study(study_path, tmp_path / "copy", [""])) == SAVED_ANSWER_COUNT + 1


def test_failed_first_start_leaves_no_file(start_text_study, tmp_path):
    with pytest.raises(ValueError, match="at least two items"):
        start_text_study("Tea")
    assert not list(tmp_path.glob("study.db*"))


def test_old_sqlite_is_rejected_before_a_file_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(ImportError, match=r"SQLite 3\.32\.0 or later"):
        Study(tmp_path / "study.db", port=0)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ImportError, match=r"SQLite 3\.32\.0 or later"):
        fit(SAVED_STUDY)
