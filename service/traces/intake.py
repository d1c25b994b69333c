"""Taking a request of either protocol: its spans are published, and the rest of it is dropped."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from msgspec import to_builtins

from habitus.engine.publishing import Outgoing
from habitus.memory.kernel.tables import encode
from habitus.schemas.errors import Refusal
from habitus.schemas.times import format_time
from habitus.service.session import Session
from habitus.service.traces import lineage, otlp_json, otlp_protobuf
from habitus.service.traces.conventions import Conventions
from habitus.service.traces.lenient_json import parse_leniently
from habitus.service.traces.reported import Rejected, Reported
from habitus.service.traces.spans import MOST_PARTS, MOST_SPANS, Allowance

Body = Callable[[], bytes]  # it may have to be unpacked

# However many requests come at once, only these hold one unpacked, or take time from `decide`.
_READERS = ThreadPoolExecutor(2, "habitus-traces")
_MOST_KEPT = 32 << 20  # bytes. A resource's names are written once, and kept with each span.
_BYTES_A_TURN = 32 << 10  # on a file, `decide` waits for the turn before it


async def take_traces(session: Session, body: Body, *, is_json: bool) -> Reported:
    key = (await session.backend.store.policy()).hash_key.get_secret_value()
    conventions, reported = Conventions(f"{session.tenant}\0{key}".encode()), Reported()

    def read() -> None:
        if is_json:
            conventions.add(reported, otlp_json.read_spans(_document(body()), Allowance()))
        else:
            conventions.add(reported, otlp_protobuf.read_spans(body(), Allowance()))

    await _publish(session, read, reported)
    return reported


async def take_lineage(session: Session, body: Body, *, is_batch: bool) -> list[str | None]:
    """Returns each event's fault, if it has one."""
    reported, faults = Reported(), list[str | None]()

    def read() -> None:
        if isinstance(document := _document(body()), list) != is_batch:
            detail = "one event goes to /api/v1/lineage, and a list to /api/v1/lineage/batch"
            raise Refusal("malformed", detail)
        if is_batch and len(document) > MOST_SPANS:
            raise Refusal("too_large", f"a request may have {MOST_SPANS:,} events")
        for event in document if is_batch else [document]:
            try:
                lineage.add_event(reported, event)
            except Rejected as fault:
                faults.append(str(fault))
            else:
                faults.append(None)

    await _publish(session, read, reported)
    return faults


def _document(body: bytes) -> Any:
    if max(body.count(b"{") + body.count(b"["), body.count(b",")) > MOST_PARTS:
        raise Refusal("too_large", f"a request may have {MOST_PARTS:,} values")
    return parse_leniently(body)


async def _publish(session: Session, read: Callable[[], None], reported: Reported) -> None:
    def prepare() -> list[list[Outgoing]]:
        read()
        return _turns(reported, session.tenant, session.settings.max_event_bytes)

    turns = await asyncio.get_running_loop().run_in_executor(_READERS, prepare)
    session.count(sum(map(len, turns)))
    for turn in turns:
        await session.backend.publisher.send(turn)


def _turns(reported: Reported, tenant: str, most_bytes: int) -> list[list[Outgoing]]:
    turns: dict[int, list[Outgoing]] = {}
    size = 0
    for event in reported.events(tenant, most_bytes):
        # The tenant would be left out if it is the default.
        raw = encode(to_builtins(event) | {"tenant": tenant, "time": format_time(event.time)})
        turn = turns.setdefault(size // _BYTES_A_TURN, [])
        turn.append(Outgoing(raw, event.user_id, event.TYPE))
        if (size := size + len(raw)) > _MOST_KEPT:
            raise Refusal("too_large", f"the names in a request may come to {_MOST_KEPT} bytes")
    reported.spans.clear()
    return list(turns.values())
