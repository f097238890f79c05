"""HTML pages, cookies and error responses."""

from http import HTTPStatus
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from relrat_gym.reports.templating import get_template_environment

ASSET_PACKAGE = "relrat_gym.collect"  # holds the directories `templates` and `static`


class RequestError(Exception):
    """Rejects a request with the HTTP status `status`. `message` is shown to the user."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def render_page(template_name: str, **variables: Any) -> str:
    """Return the HTML of the template `template_name`, rendered with `variables`."""
    return get_template_environment(ASSET_PACKAGE).get_template(template_name).render(variables)


def set_credential_cookie(
    request: Request, response: Response, name: str, value: str, max_age: int | None = None
) -> None:
    """Set the HttpOnly cookie `name` on `response`. It is also Secure if `request` came over HTTPS."""
    response.set_cookie(name, value, max_age, httponly=True, secure=request.url.scheme == "https")


async def render_request_error(request: Request, error: RequestError) -> Response:
    """Return `error` as an HTML page if `request` is for an organiser's route, and otherwise as JSON."""
    if request.url.path.startswith("/organiser"):
        return HTMLResponse(render_page("error.html", message=str(error)), error.status)
    return JSONResponse({"error": str(error)}, error.status)


async def render_transient_error(request: Request, error: Exception) -> Response:
    """Return `error`, a failed write or a lost connection, with status 503, on which the page retries."""
    message = f"The server could not save that ({error})."
    return await render_request_error(request, RequestError(HTTPStatus.SERVICE_UNAVAILABLE, message))
