"""Events that a caller wrote: completing them, and publishing those that may be."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from habitus.engine.publishing import Outgoing
from habitus.schemas.clock import wall_clock
from habitus.schemas.decode import Headers, decode_event, read_fields
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import format_time
from habitus.service import decide
from habitus.service.session import Session


def completed(
    session: Session, event: Any, headers: Headers | None = None, *, tenant_named: bool = False
) -> bytes:
    """The event out of any CloudEvent, with the caller's tenant and the time filled in."""
    if not isinstance(event, dict):
        return orjson.dumps(event)
    with suppress(Refusal):  # it is refused again where any other bad event is
        event = read_fields(orjson.dumps(event), headers)
    if event.get("tenant") in (None, ""):
        event["tenant"] = session.tenant
    elif tenant_named and str(event["tenant"]) != session.tenant:
        raise Refusal("invalid_event", "tenant: differs from the X-Tenant header")
    if event.get("time") in (None, ""):
        event["time"] = format_time(wall_clock())
    return orjson.dumps(event)


async def apply(session: Session, raws: Sequence[bytes]) -> list[Json]:
    """Returns all that the events caused, once they are applied."""
    await session.admit(raws)
    outcomes = await session.backend.publisher.apply([Outgoing.of(raw) for raw in raws])
    return [output for one in outcomes for output in one.outputs]


async def publish(session: Session, raws: Sequence[bytes]) -> dict[int, Refusal]:
    """Bad events among good ones become dead letters. Returns their faults, by their places."""
    await session.admit(raws)
    faults = {n: fault for n, raw in enumerate(raws) if (fault := _fault(session, raw))}
    if faults and len(faults) == len(raws):
        raise faults[0]
    await session.backend.publisher.send([Outgoing.of(raw) for raw in raws])
    return faults


async def answer_step(session: Session, raw: bytes) -> decide.Decided:
    await session.admit([raw])
    event = decode_event(raw, session.settings, time=0)
    if not isinstance(event, StepEvent):
        raise Refusal("invalid_event", "type: only step events get a command")
    return await decide.decide(session.backend, event, raw)


def _fault(session: Session, raw: bytes) -> Refusal | None:
    try:
        decode_event(raw, session.settings, time=0)
    except Refusal as refusal:
        return refusal
    return None
