"""Events over HTTP, for engines with no Kafka client."""

import time
from contextlib import suppress
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response

from habitus.api.http import Caller
from habitus.schemas.decode import decode_event, read_fields
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.outputs import RuleCommand
from habitus.schemas.parsing import parse_json
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import format_time
from habitus.service import decide as deciding
from habitus.service.session import Session
from habitus.streams.publisher import Outgoing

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
    body = parse_json(await request.body(), caller.settings.max_event_depth + 1)
    if not isinstance(body, dict | list):
        raise Refusal("malformed", "the body is an event, or a list of them")
    raws = [_prepared(request, caller, one) for one in (body if isinstance(body, list) else [body])]
    await caller.admit(raws)
    events = [Outgoing.of(raw) for raw in raws]
    if wait:
        outcomes = await caller.gateway.publisher.apply(events)
        return _json(200, {"outputs": [output for one in outcomes for output in one.outputs]})
    faults = {n: fault for n, raw in enumerate(raws) if (fault := _fault(caller, raw))}
    if faults and len(faults) == len(raws):
        raise faults[0]
    await caller.gateway.publisher.send(events)
    refused = [{"index": n, "reason": f.reason, "detail": f.detail} for n, f in faults.items()]
    return _json(202, {"accepted": len(raws) - len(faults), "refused": refused})


@router.post("/v1/decide", openapi_extra=_takes(_EVENT), response_model=RuleCommand)
async def decide(request: Request, caller: Caller) -> Response:
    """Answer a step event with its command. The same id always gets the same command."""
    body = parse_json(await request.body(), caller.settings.max_event_depth)
    raw = _prepared(request, caller, body)
    await caller.admit([raw])
    event = decode_event(raw, caller.settings, time=0)
    if not isinstance(event, StepEvent):
        raise Refusal("invalid_event", "type: only step events get a command")
    return _json(200, await deciding.decide(caller.gateway, event, raw))


def _prepared(request: Request, caller: Session, event: Any) -> bytes:
    """The event out of any CloudEvent, with the caller's tenant and the time filled in."""
    if not isinstance(event, dict):
        return orjson.dumps(event)
    headers = {f"ce_{n[3:].decode()}": v for n, v in request.headers.raw if n.startswith(b"ce-")}
    with suppress(Refusal):  # it is refused again where any other bad event is
        event = read_fields(orjson.dumps(event), headers)
    if event.get("tenant") in (None, ""):
        event["tenant"] = caller.tenant
    elif "x-tenant" in request.headers and str(event["tenant"]) != caller.tenant:
        raise Refusal("invalid_event", "tenant: differs from the X-Tenant header")
    if event.get("time") in (None, ""):
        event["time"] = format_time(time.time_ns() // 1_000_000)
    return orjson.dumps(event)


def _fault(caller: Session, raw: bytes) -> Refusal | None:
    try:
        decode_event(raw, caller.settings, time=0)
    except Refusal as refusal:
        return refusal
    return None


def _json(status: int, body: Json) -> Response:
    return Response(orjson.dumps(body), status, media_type="application/json")
