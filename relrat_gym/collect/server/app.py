"""Assemble a study's ASGI application."""

import sqlite3
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Scope

from relrat_gym.collect.server.admin import AdminHandlers
from relrat_gym.collect.server.context import StudyContext
from relrat_gym.collect.server.middleware import add_security_headers, check_study_id
from relrat_gym.collect.server.participant import ParticipantHandlers
from relrat_gym.collect.server.responses import (
    ASSET_PACKAGE,
    RequestError,
    render_request_error,
    render_transient_error,
)

_CONTENT_TYPES = {".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8"}


class _StaticFiles(StaticFiles):
    """Sets Content-Type without the system's MIME table. Browsers reject a script served as another type."""

    async def get_response(self, path: str, scope: Scope) -> Response:
        """Return the file at `path`, with the content type for its suffix."""
        response = await super().get_response(path, scope)
        response.headers["content-type"] = _CONTENT_TYPES.get(Path(path).suffix, "text/plain")
        return response


def create_app(study: StudyContext) -> ASGIApp:
    """Return the application that serves the participants' and the organiser's routes of `study`."""
    routes = [
        *ParticipantHandlers(study).build_routes(),
        Mount("/static", _StaticFiles(packages=[(ASSET_PACKAGE, "static")])),
        *AdminHandlers(study).build_routes(),
    ]
    exception_handlers: Any = {
        RequestError: render_request_error,
        sqlite3.OperationalError: render_transient_error,
        ClientDisconnect: render_transient_error,
    }
    middleware = [Middleware(check_study_id, study.settings["id"])]
    app = Starlette(routes=routes, middleware=middleware, exception_handlers=exception_handlers)
    # Wrapped from outside, so that Starlette's own response to an unhandled error gets the headers too.
    return add_security_headers(app)
