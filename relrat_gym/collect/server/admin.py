"""The organiser's routes, all of which require the study's secret."""

import asyncio
import secrets
import tempfile
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from sqlite3 import Connection

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from relrat_gym.collect.items import read_items
from relrat_gym.collect.server.context import StudyContext
from relrat_gym.collect.server.responses import RequestError, render_page, set_credential_cookie
from relrat_gym.collect.server.schemas import AdminForm, read_form, validate_fields
from relrat_gym.collect.server.status import build_status
from relrat_gym.collect.store import write_settings
from relrat_gym.collect.tasks.clips import ClipTask, build_answer_sheet
from relrat_gym.collect.tasks.items import ItemTask
from relrat_gym.collect.tasks.ranking_refit import render_report
from relrat_gym.tables.readers.sqlite import connect_to_study, read_study_answers, read_view
from relrat_gym.tables.writers import encode_csv

EXPORTED_VIEWS = ("answers", "participants", "history")

Handler = Callable[[Request], Awaitable[Response]]


class AdminHandlers:
    """The request handlers for the organiser of `study`.

    A request is authenticated by the study's secret, sent as a bearer token or as a cookie. With the cookie,
    a form must also hold the CSRF token from the organiser's page.
    """

    def __init__(self, study: StudyContext) -> None:
        self._study = study
        self._secret = study.settings["secret"]
        self._cookie_name = f"relrat-organiser-{study.settings['id']}"
        self._csrf_token = secrets.token_urlsafe(16)

    def build_routes(self) -> list[Route]:
        """Return an authenticated route for each handler."""
        return [
            Route("/organiser", self._require_secret(self.get_page)),
            Route("/organiser", self._require_secret(self.post_action), methods=["POST"]),
            Route("/organiser/status", self._require_secret(self.get_status)),
            Route("/organiser/report", self._require_secret(self.get_report)),
            Route("/organiser/{view}.csv", self._require_secret(self.get_csv)),
        ]

    async def get_page(self, request: Request) -> Response:
        """Return the organiser's HTML page."""
        status = await run_in_threadpool(build_status, self._study)
        html = await run_in_threadpool(render_page, "admin.html", csrf_token=self._csrf_token, **status)
        return HTMLResponse(html)

    async def get_status(self, request: Request) -> Response:
        """Return the data of the organiser's page as JSON."""
        return JSONResponse(await run_in_threadpool(build_status, self._study))

    async def get_report(self, request: Request) -> Response:
        """Return the HTML report of a new fit, which runs in the refit worker's process."""
        study = self._study
        future = study.refit_worker.submit_job(render_report, study.store.path, study.settings["title"])
        html = await asyncio.wrap_future(future)
        if not html:
            raise RequestError(HTTPStatus.NOT_FOUND, "There are no comparisons yet.")
        # The report declares the rest of its content security policy in a meta element.
        return HTMLResponse(html, headers={"content-security-policy": "frame-ancestors 'none'"})

    async def get_csv(self, request: Request) -> Response:
        """Return the database view that the path of `request` names, as a CSV attachment."""
        view = request.path_params["view"]
        if view not in EXPORTED_VIEWS:
            raise RequestError(
                HTTPStatus.NOT_FOUND, "The exports are answers.csv, participants.csv and history.csv."
            )
        content = await run_in_threadpool(_export_view, self._study, view)
        headers = {"content-disposition": f"attachment; filename={view}.csv"}
        return Response(content, media_type="text/csv", headers=headers)

    async def post_action(self, request: Request) -> Response:
        """Apply the form in `request` to the study, and redirect to the organiser's page."""
        fields = await read_form(request)
        if not self._has_bearer_token(request) and fields.get("key") != self._csrf_token:
            raise RequestError(
                HTTPStatus.FORBIDDEN,
                "That form did not come from this study's page. Reload the page, and try again.",
            )
        form = validate_fields(fields, AdminForm)
        try:
            await run_in_threadpool(_apply_form, self._study, form)
        except (ValueError, OSError) as error:
            raise RequestError(HTTPStatus.BAD_REQUEST, str(error)) from error
        self._study.refit_worker.request_refit()
        return _redirect_to_page()

    def _require_secret(self, handler: Handler) -> Handler:
        """Return `handler`, wrapped to reject unauthenticated requests with status 403."""

        async def handle_request(request: Request) -> Response:
            """Log in if `request` is for the organiser's link; otherwise authenticate it for `handler`."""
            if self._is_secret(request.query_params.get("secret", "")) and request.url.path == "/organiser":
                response = _redirect_to_page()  # removes the secret from the address bar
                set_credential_cookie(request, response, self._cookie_name, self._secret)
                return response
            cookie = request.cookies.get(self._cookie_name, "")
            if not (self._has_bearer_token(request) or self._is_secret(cookie)):
                raise RequestError(
                    HTTPStatus.FORBIDDEN,
                    "This needs the organiser's link, which the server printed when it started.",
                )
            return await handler(request)

        return handle_request

    def _has_bearer_token(self, request: Request) -> bool:
        """Return whether the Authorization header of `request` holds the study's secret."""
        return self._is_secret(request.headers.get("authorization", "").removeprefix("Bearer "))

    def _is_secret(self, candidate: str) -> bool:
        """Return whether `candidate` equals the study's secret, compared in constant time."""
        return secrets.compare_digest(candidate.encode(errors="replace"), self._secret.encode())


def _redirect_to_page() -> Response:
    """Return a redirect from /organiser to the same path, with the method GET and no query string."""
    return RedirectResponse("organiser", HTTPStatus.SEE_OTHER)


def _export_view(study: StudyContext, view: str) -> bytes:
    """Return `view`, one of `EXPORTED_VIEWS`, from the database of `study` as CSV."""
    with connect_to_study(study.store.path, verify=False) as database:
        if view != "answers":
            table = read_view(database, view)
        elif isinstance(study.task, ClipTask):
            table = build_answer_sheet(database)
        else:
            table = read_study_answers(database)
    return encode_csv(table)


def _apply_form(study: StudyContext, form: AdminForm) -> None:
    """Perform `form.action` on `study`. Raise `ValueError` if the action does not apply to it."""
    if form.action in ("pause", "resume"):
        changed_settings = {"paused": form.action == "pause"}
        study.store.run_job(write_settings, changed_settings)
        study.settings.update(changed_settings)
    elif form.action in ("exclude", "include"):
        study.store.run_job(_set_excluded, form.participant_id, form.action == "exclude")
    elif isinstance(study.task, ItemTask):
        _add_items(study, study.task, form.pasted_text)
    else:
        raise ValueError(f"This study has no action {form.action!r}.")


def _set_excluded(database: Connection, participant_id: str | None, is_excluded: bool) -> None:
    """Set the `excluded` column of `participant_id` in `database` to `is_excluded`."""
    cursor = database.execute("UPDATE people SET excluded = ? WHERE id = ?", (is_excluded, participant_id))
    if not cursor.rowcount:
        raise ValueError(f"There is no person {participant_id!r}.")


def _add_items(study: StudyContext, task: ItemTask, pasted_text: str) -> None:
    """Add the items in `pasted_text` to `study`, or, if it is blank, any new ones in `task.source`."""
    is_pasted = bool(pasted_text.strip()) and not task.source.is_dir()
    with tempfile.TemporaryDirectory() as temporary_directory:
        suffix = ".txt" if task.source.suffix.lower() == ".txt" else ".csv"
        pasted_path = Path(temporary_directory, f"items{suffix}")
        pasted_path.write_bytes(pasted_text.encode())
        previous_notes = task.notes
        task.notes = list(previous_notes) if is_pasted else []
        try:
            items = read_items(pasted_path if is_pasted else task.source, task.add_note)
            study.store.run_job(task.add_items, items, is_pasted)
        except ValueError as error:
            task.notes = previous_notes
            reason = str(error).replace(str(pasted_path), "the pasted text")
            raise ValueError(f"Cannot add items to {study.store.path.name}: {reason}") from None
        finally:
            study.store.run_job(task.index_items)  # discards in-memory changes after a rollback
