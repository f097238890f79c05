"""The pydantic models of request bodies, and the functions that read and validate them."""

import json
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import parse_qsl

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StrictInt,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from starlette.requests import Request

from relrat_gym.collect.server.responses import RequestError
from relrat_gym.collect.tasks.base import ADVICE, BEST_WORST, PAIR, RANKING
from relrat_gym.preferences.model.advice_codes import VETO

MAX_JSON_BYTES = 4096
MAX_FORM_BYTES = 5_000_000

# By the name of the field that failed validation. `{field}` is that name, and `{value}` is its input.
_ERROR_MESSAGES = {
    "answer": "Give an answer, or null to skip.",
    "action": "This study has no action {value!r}.",
    **dict.fromkeys(
        ["PROLIFIC_PID", "STUDY_ID", "SESSION_ID"],
        "The link's {field} is not an id. Please open it again from Prolific.",
    ),
}

ModelT = TypeVar("ModelT", bound=BaseModel)


def _convert_to_optional_text(value: Any) -> str | None:
    """Return `value` as a string, or None if it is falsy."""
    return str(value) if value else None


def _replace_invalid_with_none(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Return `validate(value)`, or None if that fails."""
    try:
        return validate(value)
    except ValidationError:
        return None


def _check_distinct(indices: list[int]) -> list[int]:
    """Return `indices`. Raise `ValueError` if it has duplicates."""
    if len(set(indices)) < len(indices):
        raise ValueError(f"indices must be distinct, not {indices}")
    return indices


ProlificId = Annotated[
    Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")] | None,
    BeforeValidator(_convert_to_optional_text),
]
# None matches no row, so a malformed id gets the same response as an unknown one.
QuestionId = Annotated[
    Annotated[StrictInt, Field(gt=0, lt=2**63)] | None, WrapValidator(_replace_invalid_with_none)
]
Seconds = Annotated[float, Field(strict=True, ge=0, lt=1e9, allow_inf_nan=False)]
_SECONDS_ADAPTER: TypeAdapter[float | None] = TypeAdapter(Seconds | None)


class JoinRequest(BaseModel):
    """The body of POST /api/join: the identifiers that Prolific adds to a participant's link."""

    prolific_pid: ProlificId = Field(None, alias="PROLIFIC_PID")
    study_id: ProlificId = Field(None, alias="STUDY_ID")
    session_id: ProlificId = Field(None, alias="SESSION_ID")


class QuestionRequest(BaseModel):
    """A request that refers to one question, such as the body of POST /api/undo."""

    question_id: QuestionId = Field(None, alias="question")


class AnswerRequest(QuestionRequest):
    """The body of POST /api/answer.

    `check_answer` and `check_seconds` validate the fields below once the question is known to be open.

    Attributes:
        answer: An option's index, a list of indices, "tie" or `VETO`; or None to skip the question.
        seconds: How long the question was displayed, or None.
    """

    answer: Any
    seconds: Any = None


class AdminForm(BaseModel):
    """The body of POST /organiser.

    Attributes:
        participant_id: Whom to exclude or include.
        pasted_text: The items to add. If it is blank, the study's source is read again.
    """

    action: Literal["pause", "resume", "exclude", "include", "add"] = Field(None, validate_default=True)
    participant_id: str | None = Field(None, alias="person")
    pasted_text: str = Field("", alias="items")


async def read_json(request: Request, model: type[ModelT]) -> ModelT:
    """Return the JSON body of `request` as an instance of `model`.

    Raises:
        RequestError: With status 415, 413 or 400, if the content type, the size or the content is invalid.
    """
    # This prevents cross-site request forgery, since an HTML form cannot send this content type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise RequestError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send application/json.")
    body = await _read_body(request, MAX_JSON_BYTES)
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise RequestError(HTTPStatus.BAD_REQUEST, "Send one JSON object.")
    return validate_fields(fields, model)


async def read_form(request: Request) -> dict[str, str]:
    """Return the fields of the URL-encoded body of `request`."""
    body = await _read_body(request, MAX_FORM_BYTES)
    return dict(parse_qsl(body.decode(errors="replace")))


def validate_fields(fields: dict[str, Any], model: type[ModelT]) -> ModelT:
    """Return `fields` as an instance of `model`. Raise `RequestError` about the first invalid field."""
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        first_error = error.errors()[0]
        field = str(first_error["loc"][0])
        message = _ERROR_MESSAGES[field].format(field=field, value=first_error["input"])
        raise RequestError(HTTPStatus.BAD_REQUEST, message) from None


def check_answer(answer: Any, question_kind: str, choice_count: int) -> None:
    """Raise `RequestError` unless `answer` is valid for a `question_kind` with `choice_count` choices."""
    try:
        _build_answer_adapter(question_kind, choice_count).validate_python(answer)
    except ValidationError:
        raise RequestError(HTTPStatus.BAD_REQUEST, "That is not one of this question's answers.") from None


def check_seconds(seconds: Any) -> None:
    """Raise `RequestError` unless `seconds` is None or a valid response time."""
    try:
        _SECONDS_ADAPTER.validate_python(seconds)
    except ValidationError:
        raise RequestError(HTTPStatus.BAD_REQUEST, "The time taken must be a number of seconds.") from None


@cache
def _build_answer_adapter(question_kind: str, choice_count: int) -> TypeAdapter:
    """Return the validator of answers to a question of `question_kind` with `choice_count` choices."""
    index_type: Any = Annotated[StrictInt, Field(ge=0, lt=choice_count)]
    if question_kind in (RANKING, BEST_WORST):
        length = choice_count if question_kind == RANKING else 2
        length_constraint = Field(min_length=length, max_length=length)
        return TypeAdapter(Annotated[list[index_type], length_constraint, AfterValidator(_check_distinct)])
    if question_kind == PAIR:
        return TypeAdapter(index_type | Literal["tie"])
    if question_kind == ADVICE:
        return TypeAdapter(index_type | Annotated[StrictInt, Field(ge=VETO, le=VETO)])
    return TypeAdapter(index_type)


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Return the body of `request`. Raise `RequestError` with status 413 once it exceeds `max_bytes`."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise RequestError(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The request is over the limit of {max_bytes:,} bytes."
            )
    return bytes(body)
