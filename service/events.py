"""Events that a caller wrote: completing them, and publishing those that may be."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from habitus.engine.publishing import Outgoing
from habitus.schemas.clock import wall_clock
from habitus.schemas.cloud_events import Headers
from habitus.schemas.decode import decode_event, read_fields
from habitus.schemas.envelope import Event, Json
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
    """Once they are applied, returns what the caller may see of all that the events caused."""
    admitted = await session.admit(raws)
    outcomes = await session.backend.publisher.apply([Outgoing.of(one.raw) for one in admitted])
    return [
        output
        for one, outcome in zip(admitted, outcomes, strict=True)
        for output in session.visible(outcome.outputs, one.is_for_another)
    ]


async def publish(session: Session, raws: Sequence[bytes]) -> dict[int, Refusal]:
    """Bad events among good ones become dead letters. Returns their faults, by their places."""
    raws = [one.raw for one in await session.admit(raws)]
    read = [_read(session, raw) for raw in raws]
    faults = {n: one for n, one in enumerate(read) if isinstance(one, Refusal)}
    if faults and len(faults) == len(raws):
        raise faults[0]
    outgoing = [
        Outgoing.of(raw)
        if isinstance(one, Refusal)
        else Outgoing(raw, one.user_id or None, one.TYPE)
        for raw, one in zip(raws, read, strict=True)
    ]
    if any(isinstance(one, StepEvent) and one.client_verdict for one in read):
        # On their types' own topics, each would wait for Kafka to acknowledge the one before.
        for event in outgoing:
            event.type = None
    await session.backend.publisher.send(outgoing)
    return faults


async def answer_step(session: Session, raw: bytes, *, in_order: bool = False) -> decide.Decided:
    await session.admit([raw])
    event = decode_event(raw, session.settings, time=0)
    if not isinstance(event, StepEvent):
        raise Refusal("invalid_event", "type: only step events get a command")
    if event.observed:
        raise Refusal("invalid_event", "observed: such an event gets no command; publish it")
    return await decide.decide(session.backend, event, raw, in_order=in_order)


def _read(session: Session, raw: bytes) -> Event | Refusal:
    try:
        return decode_event(raw, session.settings, time=0)
    except Refusal as refusal:
        return refusal
