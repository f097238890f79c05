"""`Study`, which owns a study's store, refit worker and HTTP server."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from sqlite3 import Connection
from typing import Any, Self
from urllib.parse import urlsplit

from relrat_gym._utils.optional_imports import import_extra
from relrat_gym._utils.storage import StrPath
from relrat_gym._utils.validation import validate_positive_int
from relrat_gym.collect.refit_worker import RefitWorker
from relrat_gym.collect.store import Store, read_settings, select_counted_question_ids, write_settings
from relrat_gym.collect.tasks.base import Task
from relrat_gym.collect.tasks.clips import ClipTask, RenderedQuery, load_answered_queries
from relrat_gym.feedback.clips import make_sprite_sheet, redact_query
from relrat_gym.preferences.trajectories import Query

uvicorn = import_extra("uvicorn", "serve")

DEFAULT_SETTINGS = {
    "title": "Study",
    "instructions": "",
    "consent": "Your answers, and the time that each takes, are stored. You can stop at any time.",
    "wording": "",
    "questions": 50,
    "completion_url": "",
    "paused": False,
}
ANSWER_POLL_INTERVAL = 0.5  # seconds


class Study:
    """Serves questions to participants' browsers, from its construction until `close` is called.

    By default it shows clips, and `learn_from_feedback` accepts it instead of simulated trainers. If `path`
    already holds a study, that study is resumed, and each setting left as None keeps its stored value.

    Args:
        path: The study's SQLite file.
        host: The address to listen on. The default accepts connections from this machine only.
        port: The TCP port, or 0 for any free one.
        title: The page's heading.
        instructions: Plain text for the first page.
        consent: Plain text that each participant accepts before the first question.
        wording: The question's text, such as "Which is funnier?", instead of the default.
        questions: The number of answers to collect from each participant; by default 50.
        completion_url: The link that participants get after their last answer, such as Prolific's.
        task: The kind of study; by default clips, which are added with `post`.

    Attributes:
        url: The participants' URL.
        organiser_url: The URL of the organiser's page. It contains the study's secret, so do not share it.

    Raises:
        ValueError: If a setting is invalid, or `path` holds a different study or other data.
        OSError: If the server cannot listen on `host` and `port`, or cannot write to `path`.

    Example:
        >>> with Study("results/study.db") as study:  # doctest: +SKIP
        ...     print(study.url)
        ...     learn_from_feedback(agent, study, steps=100_000, queries=300)
    """

    need_frames = True
    names: Sequence[Hashable] = (None,)  # queries are not addressed to a particular rater

    def __init__(
        self,
        path: StrPath = "results/study.db",
        *,
        host: str = "127.0.0.1",
        port: int = 8000,
        title: str | None = None,
        instructions: str | None = None,
        consent: str | None = None,
        wording: str | None = None,
        questions: int | None = None,
        completion_url: str | None = None,
        task: Task | None = None,
    ) -> None:
        # Imported after `import_extra`, which names the extra to install if it is missing.
        from relrat_gym.collect.server.app import create_app
        from relrat_gym.collect.server.context import StudyContext

        if completion_url and urlsplit(completion_url).scheme not in ("http", "https"):
            raise ValueError(f"completion_url must start with https:// or http://, not {completion_url!r}")
        settings = {
            "title": title,
            "instructions": instructions,
            "consent": consent,
            "wording": wording,
            "questions": None if questions is None else validate_positive_int(questions, "questions"),
            "completion_url": completion_url,
        }
        overrides = {name: value for name, value in settings.items() if value is not None}
        self.task = task or ClipTask()
        self._collected_ids = set[int]()
        with ExitStack() as resources:
            listener = resources.enter_context(_create_listener(host, port))
            self.store = Store(path)
            self.settings = self._start_or_resume(overrides)
            resources.callback(self.store.close)
            refit_worker = RefitWorker(self.store, self.task)
            resources.callback(refit_worker.close)
            app = create_app(StudyContext(self.store, self.task, self.settings, refit_worker))
            resources.enter_context(_serve_in_thread(app, listener))
            self._resources = resources.pop_all()
        self.url = _format_url(host, listener)
        self.organiser_url = f"{self.url}organiser?secret={self.settings['secret']}"

    def post(self, queries: Sequence[Any]) -> None:
        """Add `queries`, whose segments must have frames, to the study. Their true rewards are not stored.

        Raises:
            ValueError: If this is not a study of clips.
        """
        if not isinstance(self.task, ClipTask):
            raise ValueError("queries can be posted only to a study of clips")
        rendered_queries = [
            RenderedQuery(redact_query(query), [make_sprite_sheet(segment) for segment in query.segments])
            for query in queries
        ]
        self.store.run_job(self.task.add_queries, rendered_queries)

    def collect(self, wait_for: int = 0) -> list[Query]:
        """Return the queries that were answered since the last call.

        Args:
            wait_for: Block until the study has this many answers in total.

        Returns:
            The answered queries. A query whose answer was returned earlier, and has since been undone or
            excluded, is returned again with `answer=None`.
        """
        counted_ids = self._wait_for_answers(wait_for)
        retracted_queries = self.store.run_job(load_answered_queries, self._collected_ids - counted_ids)
        new_queries = self.store.run_job(load_answered_queries, counted_ids - self._collected_ids)
        self._collected_ids = counted_ids
        return [replace(query, answer=None) for query in retracted_queries] + new_queries

    def close(self) -> None:
        """Stop the server and the refit worker, and close the file, which holds every acknowledged answer."""
        self._resources.close()

    def __enter__(self) -> Self:
        """Return the study, which is already serving."""
        return self

    def __exit__(self, *_: object) -> None:
        """Call `close`."""
        self.close()

    def _start_or_resume(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return the result of `_initialize_database` with `overrides`. On failure, close the store."""
        with ExitStack() as on_failure:
            on_failure.callback(self.store.delete_if_new)
            on_failure.callback(self.store.close)
            try:
                settings = self.store.run_job(self._initialize_database, overrides)
            except ValueError as error:
                hint = "" if self.store.is_new else ". For a new study, name another file with --db"
                raise ValueError(f"cannot use {self.store.path}: {error}{hint}") from error
            on_failure.pop_all()
        return settings

    def _initialize_database(self, database: Connection, overrides: dict[str, Any]) -> dict[str, Any]:
        """Merge `overrides` into the settings in `database`, initialize the task, and return the settings."""
        stored_settings = read_settings(database)
        for name, value in self.task.fixed_settings.items():
            if stored_settings.get(name, value) != value:
                raise ValueError(f"its study has {name}={stored_settings[name]}, not {value}")
        initial_settings = {
            "id": secrets.token_hex(4),
            "secret": secrets.token_urlsafe(24),
            "instructions": self.task.default_instructions,
        }
        settings = DEFAULT_SETTINGS | initial_settings | self.task.fixed_settings
        settings |= stored_settings | overrides
        write_settings(database, settings)
        database.execute(f"CREATE VIEW IF NOT EXISTS answers AS SELECT * FROM {self.task.answers_view}")
        self.task.initialize_study(database)
        return settings

    def _wait_for_answers(self, min_count: int) -> set[int]:
        """Block until at least `min_count` answers count, and return the ids of their questions."""
        counted_ids = self.store.run_job(select_counted_question_ids)
        if len(counted_ids) < min_count:
            missing_count = min_count - len(counted_ids)
            logging.getLogger("relrat").warning(f"Waiting for {missing_count} more answers at {self.url}")
        while len(counted_ids) < min_count:
            time.sleep(ANSWER_POLL_INTERVAL)
            counted_ids = self.store.run_job(select_counted_question_ids)
        return counted_ids


def _create_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise OSError(f"cannot listen on {host}, port {port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(host: str, listener: socket.socket) -> str:
    """Return the root URL of `listener`, which is bound to `host`. A wildcard becomes the machine's name."""
    _, port, *_ = listener.getsockname()
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}/"


@contextmanager
def _serve_in_thread(app: Any, listener: socket.socket) -> Iterator[None]:
    """Serve the ASGI application `app` on `listener`, in a background thread, until the context exits."""
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
        log_level="error",
        access_log=False,  # the organiser's first URL contains the secret
        server_header=False,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener.dup()],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
