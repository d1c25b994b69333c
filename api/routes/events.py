"""Events over HTTP, for engines with no Kafka client."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response

from habitus.api.http import Caller, caller_of
from habitus.api.metrics import decided_from
from habitus.schemas import cloud_events
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.parsing import parse_json
from habitus.service import events
from habitus.service.session import Session

router = APIRouter(tags=["events"])

_EXAMPLE = {
    "id": "e1",
    "type": "step-started",
    "user_id": "ada",
    "uow_id": "run-1",
    "step": {"id": "a"},
}
_EVENT = {"type": "object", "examples": [_EXAMPLE]}


def _takes(schema: Json) -> Json:
    """These routes read the body themselves, exactly as a worker reads a record."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/v1/events",
    status_code=202,
    openapi_extra=_takes({"anyOf": [_EVENT, {"type": "array", "items": _EVENT}]}),
    responses={200: {"description": "The events are applied: `outputs` is all that they caused"}},
)
async def publish_events(
    request: Request,
    caller: Caller,
    wait: Annotated[bool, Query(description="Answer once the events are applied.")] = False,
) -> Response:
    """Publish one event or a list. Bad events among good ones become dead letters."""
    body, headers = await _read(request, caller.settings.max_event_depth + 1)
    if not isinstance(body, dict | list):
        raise Refusal("malformed", "the body is an event, or a list of them")
    listed = body if isinstance(body, list) else [body]
    raws = [_prepared(request, caller, one, headers) for one in listed]
    share_an_id = len(raws) > 1 and "ce_id" in headers and not cloud_events.names_a_format(headers)
    if share_an_id and _share_a_user(raws):
        raise Refusal("invalid_event", "ce-id: names one event, and the list has several of a user")
    if wait:
        return _json(200, {"outputs": await events.apply(caller, raws)})
    faults = await events.publish(caller, raws)
    refused = [{"index": n, "reason": f.reason, "detail": f.detail} for n, f in faults.items()]
    return _json(202, {"accepted": len(raws) - len(faults), "refused": refused})


# Read by hand, since FastAPI's parameters and dependencies would slow every call down.
_IN_ORDER = {
    "name": "in_order",
    "in": "query",
    "description": "`true` has the stream answer, behind the user's earlier events.",
    "schema": {"type": "boolean"},
}


@router.post(
    "/v1/decide",
    openapi_extra=_takes(_EVENT) | {"parameters": [_IN_ORDER]},
    response_model=RuleCommand,
)
async def decide(request: Request) -> Response:
    """Answer a step event with its command. The same id always gets the same command."""
    caller = await caller_of(request)
    raw = _prepared(request, caller, *await _read(request, caller.settings.max_event_depth))
    in_order = request.query_params.get("in_order") == "true"
    command, path = await events.answer_step(caller, raw, in_order=in_order)
    decided_from[path].inc()
    return _json(200, command)


async def _read(request: Request, max_depth: int) -> tuple[Any, cloud_events.Headers]:
    """A binary CloudEvent with no data has no body."""
    raw, headers = await request.body(), cloud_events.from_http(request.headers.raw)
    return {} if headers and not raw else parse_json(raw, max_depth), headers


def _prepared(
    request: Request, caller: Session, event: Any, headers: cloud_events.Headers
) -> bytes:
    return events.completed(caller, event, headers, tenant_named="x-tenant" in request.headers)


def _share_a_user(raws: list[bytes]) -> bool:
    """Under one id, all but the first of a user's would be dropped as repeats."""
    objects = [one for one in map(orjson.loads, raws) if isinstance(one, dict)]
    return len({(str(one["tenant"]), str(one.get("user_id"))) for one in objects}) < len(objects)


def _json(status: int, body: Json) -> Response:
    return Response(orjson.dumps(body), status, media_type="application/json")
