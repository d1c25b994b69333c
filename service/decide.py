"""A step event's commands: the first, from the rule cache where that is safe, and later ones."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from enum import Enum, auto
from typing import Literal, NamedTuple

import orjson

from habitus.engine.publishing import Outgoing
from habitus.engine.records import LogRecord
from habitus.engine.signing import sign_decision
from habitus.engine.topics import SERVED, Topics
from habitus.memory.erasure.tombstones import HORIZON
from habitus.memory.kernel.context import View
from habitus.memory.rules.commands import decide_stateless
from habitus.memory.rules.match import Rows, groups_read
from habitus.memory.rules.waiters import waiter_of_event
from habitus.memory.uows import UOWS
from habitus.schemas.clock import wall_clock
from habitus.schemas.envelope import Json
from habitus.schemas.errors import Refusal, Unavailable
from habitus.schemas.ids import command_id, fingerprint
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.steps import StepEvent
from habitus.service.backend import Backend, CachedGroups
from habitus.service.command_feed import CommandFeed
from habitus.service.erasure import as_it_stands
from habitus.service.session import Session

_LOOKS_A_SECOND = 50
_ON_ITS_WAY_SECONDS = 0.05
_LATELY_MS = 60_000  # also covers the skew between our clock and the brokers'
_LOOKS_AFTER_THE_END = 5  # a command that is committed reaches the log a moment later


class Decided(NamedTuple):
    command: Json
    path: Literal["mirror", "stream", "repeat"]  # a label of the server's metrics


async def decide(
    backend: Backend, event: StepEvent, raw: bytes, *, in_order: bool = False
) -> Decided:
    """`raw` must hold the event's time, so that the stream decides by the same one.

    With `in_order` the answer follows all of the user's events that the log has, applied or not.
    """
    if not in_order and (command := await _serve(backend, event, raw)):
        return Decided(command, "mirror")
    (chain,) = await backend.publisher.follow([Outgoing(raw, event.user_id, event.TYPE)])
    outcome = await backend.publisher.in_time(chain.begun)
    wanted = command_id(event.tenant, event.user_id, event.id)
    for output in outcome.outputs:
        if output["id"] == wanted:
            return Decided(output, "stream")
        if output["type"] == DeadLetter.TYPE:
            raise Refusal(output["reason"], output["detail"])
    return Decided(await earlier_command(backend, event, wanted), "repeat")


async def _serve(backend: Backend, event: StepEvent, raw: bytes) -> Json | None:
    """The command from the rule cache, once its event is sent. None if the engine must answer."""
    if (cache := backend.rule_cache) is None or event.client_verdict is not None:
        return None
    request = fingerprint(event.tenant, event.user_id, event.id)
    try:
        groups = [*groups_read(event.role_id), (HORIZON, "")]
        copies = await cache.read_once(event.tenant, event.user_id, groups, request)
    except Unavailable:
        return None
    if copies is None or _may_be_erased(copies, event):
        return None
    if (quick := decide_stateless(copies, event, backend.settings.unknown_effect)) is None:
        return None
    command, decision = quick
    headers = {SERVED: sign_decision(await backend.store.policy(), event, decision)}
    # Both at once: if the event proves to be a repeat, the worker drops it with its decision.
    is_repeat = cache.is_repeat(request)
    (sent,) = await backend.publisher.send([Outgoing(raw, event.user_id, event.TYPE, headers)])
    if await is_repeat:  # or a worker was faster than the probe, and applied this very record
        applied = await backend.store.locate(event.tenant, event.id, event.user_id)
        if [one.position for one in applied] != [sent]:
            return None
    return command


def _may_be_erased(copies: CachedGroups, event: StepEvent) -> bool:
    """Only the stream has the tombstones, and it would refuse what had been answered here."""
    horizon = copies.index(HORIZON, Rows).by_key.get("")
    return horizon is not None and event.time < horizon.wary_until


async def earlier_command(backend: Backend, event: StepEvent, wanted: str) -> Json:
    """A repeat causes no output, so its command is read back from where it was published."""
    topic = Topics(backend.settings.topic_prefix).output_of[RuleCommand.TYPE]
    for location in await backend.store.locate(event.tenant, event.id, event.user_id):
        since = location.at - backend.clock_skew_ms
        async with aclosing(backend.log.read_since([topic], since, key=event.user_id)) as records:
            async for record in records:
                if _is_command(record, wanted):
                    command: Json = orjson.loads(record.value)
                    if shown := await as_it_stands(backend.store, command, record.timestamp):
                        return shown
    detail = f"id: was used before, and no command for it is left in {backend.log.name}"
    raise Refusal("invalid_event", detail)


def _is_command(record: LogRecord, wanted: str) -> bool:
    """Another program may have put anything on the topic."""
    with suppress(ValueError):
        if wanted.encode() in (record.value or b""):
            return RuleCommand.model_validate_json(record.value).id == wanted
    return False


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
    """None if it has not come in `wait` seconds. Raises `Refusal` if none will come.

    The feed brings it. The store is asked only for what the feed cannot know: whether the command
    came before it listened, and whether the run has ended.
    """
    feed, until, misses = caller.backend.command_feed, time.monotonic() + wait, 0
    wanted, last = (command_id(caller.tenant, user_id, event_id, n) for n in (number, number - 1))
    with feed.awaiting(wanted, listen=wait > 0) as waiting:
        if wait > 0 and feed.verdict_of(last) in ("ask", "wait"):
            await waiting.sleep(min(_pause(feed), wait))
        while waiting.record is None:
            was_listening = feed.is_listening
            standing = await caller.read(
                lambda reader: _standing(reader.view(user_id), uow_id, event_id, number)
            )
            if standing is not _Standing.WAITS:
                await waiting.sleep(_ON_ITS_WAY_SECONDS if was_listening else 0)
                if waiting.record is not None:
                    break
                if command := await _published(caller, user_id, event_id, number):
                    return command
                misses += standing is _Standing.RUN_ENDED
            left = until - time.monotonic()
            if standing is _Standing.RUN_ENDED and (left <= 0 or misses == _LOOKS_AFTER_THE_END):
                raise Refusal(
                    "not_found", "uow_id: it has ended, and this event has no such command"
                )
            if left <= 0 or (is_gone and await is_gone()):
                return None
            await waiting.sleep(min(_ON_ITS_WAY_SECONDS if misses else _pause(feed), left))
    if command := await _unless_erased(caller, waiting.record):
        return command
    await asyncio.sleep(min(_pause(feed), until - time.monotonic()))  # or its client would spin
    return None


def _pause(feed: CommandFeed) -> float:
    """Between two looks at the store, so that all waiting steps together cost it little."""
    return max(len(feed) / _LOOKS_A_SECOND, 1)


async def _unless_erased(caller: Session, record: LogRecord) -> bytes | None:
    command = orjson.loads(record.value)
    if (shown := await as_it_stands(caller.backend.store, command, record.timestamp)) is None:
        return None
    return record.value if shown is command else orjson.dumps(shown)


def _standing(view: View, uow_id: str, event_id: str, number: int) -> _Standing:
    if (uow := view.get(UOWS, uow_id)) is None:
        return _Standing.WENT_ON
    if waiter := waiter_of_event(view, uow, event_id):
        return _Standing.WAITS if waiter.commands < number else _Standing.WENT_ON
    return _Standing.WENT_ON if uow.status is None else _Standing.RUN_ENDED


async def _published(caller: Session, user_id: str, event_id: str, number: int) -> bytes | None:
    """A step may have waited for days, so the last minute is searched before all of them."""
    wanted = command_id(caller.tenant, user_id, event_id, number)
    topic = Topics(caller.settings.topic_prefix).output_of[RuleCommand.TYPE]
    locations = await caller.backend.store.locate(caller.tenant, event_id, user_id)
    now = wall_clock()
    for location in locations:
        first = location.at - caller.backend.clock_skew_ms
        for since in (now - _LATELY_MS, first) if now - location.at > _LATELY_MS else (first,):
            reading = caller.backend.log.read_since([topic], since, key=user_id)
            async with aclosing(reading) as records:
                async for record in records:
                    if _is_command(record, wanted):
                        return await _unless_erased(caller, record)
    return None
