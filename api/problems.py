"""Every error as an RFC 9457 problem document, unless its protocol has a form of its own."""

from http import HTTPStatus
from typing import Any

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from habitus.api import otlp
from habitus.api.access.floods import Flooded
from habitus.api.access.rates import Throttled
from habitus.engine.interfaces import Unstorable
from habitus.schemas.access import Forbidden, Unauthenticated
from habitus.schemas.errors import HabitusError, Reason, Refusal, Unavailable
from habitus.schemas.parsing import clean_text

log = structlog.get_logger()
MEDIA_TYPE = "application/problem+json"
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="habitus"'}
_STATUSES: dict[Reason, int] = {
    "malformed": 400,
    "forbidden": 403,
    "not_found": 404,
    "unknown_request": 404,
    "too_large": 413,
    "internal_error": 500,
}


class Turned(HabitusError):
    """A request is turned away for how it was sent, and not for what it asks."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Problem(BaseModel):
    """`reason` is what the dead letter of the same event would say."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    reason: Reason | None = None


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": description,
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for status, description in (("4XX", "The request is at fault"), ("503", "A service is away"))
}


def problem(status: int, detail: str, reason: Reason | None = None, **headers: str) -> JSONResponse:
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=clean_text(detail), reason=reason
    )
    return JSONResponse(body.model_dump(exclude_none=True), status, headers, media_type=MEDIA_TYPE)


def problem_for(error: HabitusError) -> JSONResponse:
    match error:
        case Refusal():
            return problem(_STATUSES.get(error.reason, 422), error.detail, error.reason)
        case Turned():
            return problem(error.status, str(error))
        case Unauthenticated():
            return problem(401, str(error), None, **_CHALLENGE)
        case Forbidden():
            return problem(403, str(error), "forbidden")
        case Flooded():  # the challenge tells a client that waiting will not help
            headers = _CHALLENGE | {"Retry-After": str(error.retry_after)}
            return problem(429, str(error), None, **headers)
        case Throttled():
            return problem(429, str(error), None, **{"Retry-After": str(error.retry_after)})
        case Unavailable() if not isinstance(error, Unstorable):
            return problem(503, str(error), None, **{"Retry-After": "2"})
    return problem(422, str(error))


def _problem_of(error: Exception) -> JSONResponse:
    match error:
        case HabitusError():
            return problem_for(error)
        case HTTPException():
            return problem(error.status_code, str(error.detail), None, **(error.headers or {}))
        case RequestValidationError():
            return _invalid(error)
        case ClientDisconnect():
            return problem(400, "the request ended before its body did", "malformed")
    return problem(500, f"{type(error).__name__}: the server's log has the traceback")


def _invalid(error: RequestValidationError) -> JSONResponse:
    faults = error.errors()[:5]
    if faults and faults[0]["type"] == "json_invalid":
        return problem(400, "the body is not JSON", "malformed")
    details = [
        f"{'.'.join(map(str, fault['loc'][1:] or fault['loc']))}: "
        f"{fault['msg'].removeprefix('Value error, ')}"
        for fault in faults
    ]
    return problem(422, "; ".join(details))


def add_handlers(app: FastAPI) -> None:
    async def answer(request: Request, error: Exception) -> Response:
        return otlp.in_its_protocol(request, _problem_of(error))

    for kind in (HabitusError, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, answer)
