"""Explaining and backtesting. The state holds no `data`, so both read their events from the log."""

import asyncio
import re
from contextlib import aclosing, suppress
from itertools import compress
from operator import attrgetter
from typing import Any

import orjson

from habitus.engine.ordering import in_order, read_record
from habitus.engine.records import DecodedRecord, LaneBatch, LogRecord, headers_of
from habitus.engine.topics import Topics
from habitus.memory.erasure.tombstones import people_in
from habitus.memory.rules import transfer
from habitus.memory.rules.explain import (
    NOT_FINAL,
    approvals_of,
    explain_step,
    show_later,
    why_unanswered,
)
from habitus.memory.rules.rulebooks import Rulebook
from habitus.memory.traces.runs import ObservedRun
from habitus.schemas.decode import peek
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.ids import command_id
from habitus.schemas.steps import StepEvent
from habitus.schemas.times import DAY, HOUR, SECOND, parse_time
from habitus.schemas.traces import SpansObserved
from habitus.service.backtest import Backtest
from habitus.service.decide import earlier_command, next_command
from habitus.service.erasure import Erasures
from habitus.service.rules import now
from habitus.service.session import Session
from habitus.service.traces.history import as_they_ran, users_of_traces

_SPAN = re.compile(r"(\d{1,6}) ?([smhdw])", re.ASCII)
_UNITS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}


async def explain_event(session: Session, event_id: str, user_id: str | None) -> Json:
    event = await _fetch(session, event_id, user_id)
    if not isinstance(event, StepEvent):
        raise HabitusError(f"{event_id} is a {event.TYPE}: rules are tried on step events only")
    if event.observed:
        raise HabitusError(why_unanswered(event))
    wanted = command_id(event.tenant, event.user_id, event.id)
    try:
        command = await earlier_command(session.backend, event, wanted)
    except Refusal:
        detail = f"{session.backend.log.name} holds no command for {event_id}"
        raise Refusal("not_found", detail) from None
    told = await session.read(lambda reader: explain_step(reader, event, command))
    if command["verdict"] in NOT_FINAL:
        told["later_commands"] = await _later_commands(session, event)
    if approvals := await session.read(lambda reader: approvals_of(reader, event)):
        told["approvals"] = approvals
    if people := told.get("covered_by"):  # the log still names those who were erased since
        erasures = await Erasures.among(session, set(people))
        told["covered_by"] = [p for p in people if not erasures.hide({p}, event.time, event.time)]
    return told


async def _later_commands(session: Session, event: StepEvent) -> list[Json]:
    """As far as they have come."""
    found: list[Json] = []
    ids = event.user_id, event.uow_id, event.id
    with suppress(Refusal):  # its run has ended
        while not found or found[-1]["verdict"] in NOT_FINAL:
            if (raw := await next_command(session, *ids, number=len(found) + 2, wait=0)) is None:
                break
            found.append(show_later(orjson.loads(raw)))
    return found


async def backtest(
    session: Session,
    document: Any,
    since: str,
    user_id: str | None,
    *,
    listed: int,
    most_bytes: int,
    book: Rulebook | None = None,
) -> Json:
    """The events that arrived `since`, against today's rules with and without the document's.

    With a `book`, they are taken to be rules of it.
    """
    change = transfer.checked_rules(document, session.settings, book)
    return await try_change(session, change, since, user_id, listed=listed, most_bytes=most_bytes)


async def try_change(
    session: Session,
    change: list[Json],
    since: str,
    user_id: str | None,
    *,
    listed: int,
    most_bytes: int,
) -> Json:
    """`backtest` for rules that were checked."""
    records = await _records(session, parse_since(since, now()), user_id, most_bytes)
    standing = await session.read(lambda reader: transfer.standing_rules(reader, user_id))
    trial = Backtest(change, session.settings, user_id=user_id, standing=standing, listed=listed)

    topics = Topics(session.settings.topic_prefix)
    decoded = await asyncio.to_thread(in_order, LaneBatch(records, {}), topics, session.settings)
    events = await _not_erased(session, decoded)
    erasures = await Erasures.among(session, users_of_traces(events))

    def is_wanted(run: ObservedRun) -> bool:
        is_erased = erasures.hide([run.user_id], run.start // 1000)
        return user_id in (None, run.user_id) and not is_erased

    def play() -> Json:
        for event in as_they_ran(events, is_wanted):
            trial.play(event)
        return trial.report()

    return await asyncio.to_thread(play)


def parse_since(text: str, present: int, name: str = "since") -> int:
    if span := _SPAN.fullmatch(text.strip().lower()):
        return present - int(span[1]) * _UNITS[span[2]]
    try:
        # A small bare number is a span that lacks its unit, far more often than a time in 1970.
        if not re.fullmatch(r"0*[1-9]\d{0,7}", text.strip()):
            return parse_time(text)
    except ValueError:
        pass
    raise HabitusError(
        f"{name}: give a time, such as 2026-03-02T10:00:00Z, or a span: 90m, 24h, 7d"
    )


def parse_until(text: str, present: int) -> int:
    """The first moment that is left out. A bare date includes its day."""
    is_day = re.fullmatch(r"\d{4}-\d\d-\d\d", text.strip())
    return parse_since(text, present, "until") + (_UNITS["d"] if is_day else 0)


async def _fetch(session: Session, event_id: str, user_id: str | None) -> Event:
    locations = await session.backend.store.locate(session.tenant, event_id, user_id)
    if not locations:
        raise Refusal("not_found", f"no event {event_id} was applied within the log's retention")
    topics, decoded = Topics(session.settings.topic_prefix), list[DecodedRecord]()
    for location in locations:  # one by one, since they may lie days apart
        for record in (await session.backend.log.read_positions([location.position])).values():
            decoded += filter(None, [read_record(record, topics, session.settings)])
        # A topic that was made anew has other records at the same offsets.
        events = [
            event
            for event in await _not_erased(session, decoded)
            if (event.tenant, event.id) == (session.tenant, event_id)
            and user_id in (None, event.user_id)
        ]
        if len(events) > 1:
            raise HabitusError(f"several users have an event {event_id}: name the user")
    if not events:
        name = session.backend.log.name
        detail = f"{name} no longer holds the event {event_id}, or it is from before an erasure"
        raise Refusal("not_found", detail)
    return events[0]


async def _not_erased(session: Session, decoded: list[DecodedRecord]) -> list[Event]:
    timed = [(a.event, a.origin.timestamp) for a in decoded if a.event is not None]
    erasures = await Erasures.among(session, {p for event, _ in timed for p in people_in(event)})
    hidden = [erasures.hide(people_in(event), at, event.time) for event, at in timed]
    events = [event for event, _ in timed]
    # One span may name the person, and the others would pass for their service's.
    traces = {one.uow_id for one in compress(events, hidden) if isinstance(one, SpansObserved)}
    return [
        event
        for event, is_hidden in zip(events, hidden, strict=True)
        if not (is_hidden or (isinstance(event, SpansObserved) and event.uow_id in traces))
    ]


async def _records(
    session: Session, since: int, user_id: str | None, most_bytes: int
) -> dict[str, list[LogRecord]]:
    """By topic, in the broker's order. Any partition may hold a user's, so all are read."""
    found: dict[str, list[LogRecord]] = {}
    inputs = Topics(session.settings.topic_prefix).inputs
    async with aclosing(session.backend.log.read_since(inputs, since)) as records:
        async for record in records:
            known = peek(record.value or b"", headers_of(record))
            ours = known.get("tenant", "default") == session.tenant and "id" in known
            is_anybodys = user_id is None or known.get("type") == SpansObserved.TYPE
            if ours and (is_anybodys or known.get("user_id", user_id) == user_id):
                found.setdefault(record.topic, []).append(record)
                if (most_bytes := most_bytes - len(record.value or b"")) < 0:
                    raise Refusal("too_large", "since: too many events; choose a later time")
    return {topic: sorted(run, key=attrgetter("timestamp")) for topic, run in found.items()}
