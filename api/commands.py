"""The further commands of a step that was told to `ask` or `wait`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from enum import Enum, auto

import orjson

from habitus.api.erasure import is_erased
from habitus.api.gateway import Session
from habitus.memory.kernel.view import View
from habitus.memory.rules.waiters import WAITERS
from habitus.memory.uows import UOWS
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import command_id
from habitus.schemas.outputs import RuleCommand
from habitus.streams.records import read_since
from habitus.streams.topics import Topics

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1
_LATELY_MS = 60_000  # also covers the skew between our clock and the brokers'
_LOOKS_AFTER_THE_END = 5  # a command that is committed reaches Kafka a moment later


class _Standing(Enum):
    WAITS = auto()
    WENT_ON = auto()
    RUN_ENDED = auto()


async def next_command(
    caller: Session,
    user_id: str,
    uow_id: str,
    event_id: str,
    number: int,
    wait: float,
    is_gone: Callable[[], Awaitable[bool]] | None = None,
) -> bytes | None:
    """None if it has not come in `wait` seconds. Raises `Refusal` if none will come."""
    until, pause, misses = time.monotonic() + wait, _FIRST_PAUSE, 0
    while True:
        standing = await caller.read(lambda r: _standing(r.view(user_id), uow_id, event_id, number))
        if standing is not _Standing.WAITS:
            if command := await _published(caller, user_id, event_id, number):
                return command
            misses += standing is _Standing.RUN_ENDED
        left = until - time.monotonic()
        if standing is _Standing.RUN_ENDED and (left <= 0 or misses == _LOOKS_AFTER_THE_END):
            raise Refusal("not_found", "uow_id: it has ended, and this event has no such command")
        if left <= 0 or (is_gone and await is_gone()):
            return None
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE)


def _standing(view: View, uow_id: str, event_id: str, number: int) -> _Standing:
    if (uow := view.get(UOWS, uow_id)) is None:
        return _Standing.WENT_ON
    for waiter in view.get_many(WAITERS, uow.waiting.items()):
        if waiter.event_id == event_id:
            return _Standing.WAITS if waiter.commands < number else _Standing.WENT_ON
    return _Standing.WENT_ON if uow.status is None else _Standing.RUN_ENDED


async def _published(caller: Session, user_id: str, event_id: str, number: int) -> bytes | None:
    """A step may have waited for days, so the last minute is searched before all of them."""
    wanted = command_id(caller.tenant, user_id, event_id, number)
    topic = Topics(caller.settings.topic_prefix).output_of[RuleCommand.TYPE]
    sightings = await caller.gateway.store.locate(caller.tenant, event_id, user_id)
    now = time.time_ns() // 1_000_000
    for sighting in sightings:
        for since in (now, sighting.at) if now - sighting.at > _LATELY_MS else (sighting.at,):
            reading = read_since(caller.settings, [topic], since - _LATELY_MS, key=user_id)
            async with aclosing(reading) as records:
                async for record in records:
                    raw: bytes = record.value or b""
                    if wanted.encode() in raw and (command := orjson.loads(raw))["id"] == wanted:
                        erased = await is_erased(caller.gateway.store, command, record.timestamp)
                        return None if erased else raw
    return None
