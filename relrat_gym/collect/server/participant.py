"""The participants' routes: the page, its JSON API and its media files."""

import asyncio
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from relrat_gym.collect.items.media import get_media_type
from relrat_gym.collect.server.context import StudyContext
from relrat_gym.collect.server.rate_limit import RateLimiter
from relrat_gym.collect.server.responses import render_page, set_credential_cookie
from relrat_gym.collect.server.schemas import (
    AnswerRequest,
    JoinRequest,
    QuestionRequest,
    read_json,
    validate_fields,
)
from relrat_gym.collect.server.sessions import SessionService

COOKIE_MAX_AGE = 365 * 24 * 3600  # seconds
MAX_TOKEN_LENGTH = 64  # bounds the size of the rate limiter's keys
_PAGE_SETTINGS = ("id", "title", "instructions", "consent", "wording")
_MEDIA_HEADERS = {
    "content-security-policy": "sandbox; default-src 'none'",
    "cache-control": "private, max-age=3600",
}


class ParticipantHandlers:
    """The request handlers for the participants of `study`. A random cookie identifies each participant."""

    def __init__(self, study: StudyContext) -> None:
        self._study = study
        self._sessions = SessionService(study.task, study.settings)
        # Browsers share cookies between the ports of a host, so the name includes the study's id.
        self._cookie_name = f"relrat-{study.settings['id']}"
        self._request_limiter = RateLimiter(rate=100, burst=300, description="requests from you")
        self._join_limiter = RateLimiter(rate=5, burst=1000, description="new people at your address")

    def build_routes(self) -> list[Route]:
        """Return a route for each handler."""
        return [
            Route("/", self.get_page),
            Route("/api/state", self.get_state),
            Route("/api/join", self.post_join, methods=["POST"]),
            Route("/api/answer", self.post_answer, methods=["POST"]),
            Route("/api/undo", self.post_undo, methods=["POST"]),
            Route("/media/{question:int}/{option_index:int}", self.get_media),
        ]

    async def get_page(self, request: Request) -> Response:
        """Return the study's HTML page, which is the same for every `request`."""
        variables = {name: self._study.settings[name] for name in _PAGE_SETTINGS}
        return HTMLResponse(render_page("online.html", **variables))

    async def get_state(self, request: Request) -> Response:
        """Return the state of the participant who sent `request`."""
        prolific_pid = request.query_params.get("PROLIFIC_PID")
        return JSONResponse(await self._run_as_participant(request, self._sessions.get_state, prolific_pid))

    async def post_join(self, request: Request) -> Response:
        """Register the sender of `request` as a participant, set their cookie, and return their state."""
        self._join_limiter.check_limit(_get_client_address(request))
        body = await read_json(request, JoinRequest)
        token = secrets.token_urlsafe(24)
        future = self._study.store.submit_job(self._sessions.register_participant, token, body)
        response = JSONResponse(await asyncio.wrap_future(future))
        set_credential_cookie(request, response, self._cookie_name, token, COOKIE_MAX_AGE)
        return response

    async def post_answer(self, request: Request) -> Response:
        """Record the answer in `request`, and return the participant's next state."""
        body = await read_json(request, AnswerRequest)
        state = await self._run_as_participant(request, self._sessions.record_answer, body)
        if body.answer is not None:
            self._study.refit_worker.request_refit()
        return JSONResponse(state)

    async def post_undo(self, request: Request) -> Response:
        """Undo the answer to the question in `request`, and return the participant's next state."""
        body = await read_json(request, QuestionRequest)
        state = await self._run_as_participant(request, self._sessions.undo_answer, body.question_id)
        self._study.refit_worker.request_refit()
        return JSONResponse(state)

    async def get_media(self, request: Request) -> Response:
        """Return the image, audio or video of the option that the URL of `request` identifies."""
        question_id = validate_fields(request.path_params, QuestionRequest).question_id
        option_index = request.path_params["option_index"]
        key = request.query_params.get("key")
        media = await self._run_as_participant(
            request, self._sessions.get_media, question_id, option_index, key
        )
        if isinstance(media, Path):
            return FileResponse(media, headers=_MEDIA_HEADERS, media_type=get_media_type(media))
        return Response(media, headers=_MEDIA_HEADERS, media_type="image/png")

    async def _run_as_participant(self, request: Request, job: Callable[..., Any], *arguments: Any) -> Any:
        """Rate-limit `request`, and return `job(database, token, *arguments)` with its cookie's token."""
        token = request.cookies.get(self._cookie_name, "")[:MAX_TOKEN_LENGTH]
        self._request_limiter.check_limit(token or _get_client_address(request))
        return await asyncio.wrap_future(self._study.store.submit_job(job, token, *arguments))


def _get_client_address(request: Request) -> str:
    """Return the IP address of the sender of `request`, or "" if it is unknown."""
    return request.client.host if request.client else ""
