"""ASGI middleware that applies to every route."""

from http import HTTPStatus

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from relrat_gym.collect.server.responses import RequestError, render_request_error

_DEFAULT_HEADERS = {
    b"content-security-policy": b"default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"referrer-policy": b"no-referrer",
    b"cache-control": b"no-store",
}
# These would let a participant recognize one media file across questions.
_REMOVED_HEADERS = (b"etag", b"last-modified")
_STALE_PAGE_MESSAGE = (
    "This page belongs to a study that is no longer served at this address. Reload the page."
)


def check_study_id(app: ASGIApp, study_id: str) -> ASGIApp:
    """Return `app`, wrapped to reject requests from a page of a study other than `study_id` with status 410.

    Pages send their study's id as the query parameter `relrat_study`. Cookies cannot identify the page, since
    a tab left open from an earlier study also sends the cookie of the current one.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request in `scope` to `app`, unless it names another study."""
        request = Request(scope)
        handler = app
        if request.query_params.get("relrat_study", study_id) != study_id:
            handler = await render_request_error(request, RequestError(HTTPStatus.GONE, _STALE_PAGE_MESSAGE))
        await handler(scope, receive, send)

    return handle_request


def add_security_headers(app: ASGIApp) -> ASGIApp:
    """Return `app`, wrapped to add `_DEFAULT_HEADERS` to each response and to drop `_REMOVED_HEADERS`."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the request in `scope` to `app`, and intercept its calls of `send`."""

        async def send_with_headers(message: Message) -> None:
            """Send `message`. A header that the response sets overrides the default."""
            if message["type"] == "http.response.start":
                headers = {name: value for name, value in message["headers"] if name not in _REMOVED_HEADERS}
                message["headers"] = list((_DEFAULT_HEADERS | headers).items())
            await send(message)

        await app(scope, receive, send_with_headers)

    return handle_request
