"""Taking a request of either protocol: its spans are published, and the rest of it is dropped."""

import asyncio
from typing import Any

from msgspec import to_builtins

from habitus.memory.kernel.tables import encode
from habitus.schemas.errors import Refusal
from habitus.schemas.parsing import parse_json
from habitus.schemas.times import format_time
from habitus.service import events
from habitus.service.session import Session
from habitus.service.traces import lineage, otlp_json, otlp_protobuf
from habitus.service.traces.conventions import Conventions
from habitus.service.traces.reported import Rejected, Reported
from habitus.service.traces.spans import MOST_PARTS, MOST_SPANS, Allowance

_DEEPEST = 200  # a plan of Spark's, or a structured prompt, is deeper than any event of ours


async def take_traces(session: Session, body: bytes, *, is_json: bool) -> Reported:
    key = (await session.backend.store.policy()).hash_key.get_secret_value()
    conventions, reported = Conventions(f"{session.tenant}\0{key}".encode()), Reported()

    def read() -> None:
        if is_json:
            conventions.add(reported, otlp_json.read_spans(_document(body), Allowance()))
        else:
            conventions.add(reported, otlp_protobuf.read_spans(body, Allowance()))

    await asyncio.to_thread(read)
    await _publish(session, reported)
    return reported


async def take_lineage(session: Session, body: bytes) -> tuple[int, dict[int, str]]:
    """One event or a list. Returns how many there were, and the faults by their places."""
    reported, faults = Reported(), dict[int, str]()

    def read() -> int:
        document = _document(body)
        listed = document if isinstance(document, list) else [document]
        if len(listed) > MOST_SPANS:
            raise Refusal("too_large", f"a request may have {MOST_SPANS:,} events")
        for place, event in enumerate(listed):
            try:
                lineage.add_event(reported, event)
            except Rejected as fault:
                faults[place] = str(fault)
        return len(listed)

    received = await asyncio.to_thread(read)
    await _publish(session, reported)
    return received, faults


def _document(body: bytes) -> Any:
    if body.count(b"{") + body.count(b"[") > MOST_PARTS:
        raise Refusal("too_large", f"a request may have {MOST_PARTS:,} objects and lists")
    return parse_json(body, _DEEPEST)


async def _publish(session: Session, reported: Reported) -> None:
    def written() -> list[bytes]:
        found = reported.events(session.tenant, session.settings.max_event_bytes)
        own = {"tenant": session.tenant}  # which is left out if it is the default
        return [encode(to_builtins(one) | own | {"time": format_time(one.time)}) for one in found]

    if raws := await asyncio.to_thread(written):
        await events.publish(session, raws)
