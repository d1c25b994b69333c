"""Finding a lane in which records wait and none is answered, saying why, and curing it."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition

from habitus.drivers.stack.runner import Runner
from habitus.engine import metrics
from habitus.engine.metrics import StallCause
from habitus.engine.topics import Topics
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings
from habitus.streams.backlog import Backlog, Spans

log = structlog.get_logger()
_LONGEST_PAUSE = 8  # between two cures, in stalls' lengths


class Stall(NamedTuple):
    reason: str
    since: float
    patience: float  # for so many seconds, a new process would do no better


@dataclass(slots=True)
class _Wait:
    """A lane that has stood at `offsets` ever since its topics were seen to go on beyond them."""

    offsets: Mapping[str, int]
    unread: Spans
    since: float
    error: str | None = None  # the last that a service has given the worker since
    stall: Stall | None = None
    cure_at: float = 0


class Watchdog:
    """Time-outs end the hangs that were foreseen. This is for all the others.

    It waits twice as long before each further cure, so that work which is only slow can end.
    """

    def __init__(
        self,
        settings: Settings,
        runner: Runner,
        backlog: Backlog,
        cure: Callable[[str], Awaitable[None]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._topics = settings, Topics(settings.topic_prefix)
        self._runner, self._backlog, self._cure, self._clock = runner, backlog, cure, clock
        self._waits: dict[Lane, _Wait] = {}
        self._empty_before: dict[TopicPartition, int] = {}

    def stall(self) -> Stall | None:
        """The gravest. The probes' thread calls this."""
        answered, waits = self._runner.answered, self._waits
        found = [w.stall for n, w in waits.items() if w.stall and answered.get(n) == w.offsets]
        return min(found, key=lambda stall: stall.since + stall.patience, default=None)

    def record_poll(self) -> None:
        metrics.record_poll()

    def record_restart(self, cause: str) -> None:
        metrics.record_restart(cause)
        if metrics.service_named(cause) != "other":
            for wait in self._waits.values():
                wait.error = cause

    async def look(self) -> None:
        await self._note_waits()
        reason, patience = None, self._settings.stall_seconds
        for lane, wait in self._waits.items():
            if (waited := self._clock() - wait.since) < patience or self._clock() < wait.cure_at:
                continue
            if (found := await self._examine(lane, wait)) is None:
                continue
            cause, stall = found
            wait.stall = stall
            wait.cure_at = self._clock() + min(waited, _LONGEST_PAUSE * patience)
            log.error("stalled", cause=stall.reason, seconds=round(waited))
            metrics.record_stall(cause)
            reason = reason if cause == "transaction" else stall.reason
        if reason is not None:
            await self._cure(reason)

    async def _note_waits(self) -> None:
        lanes = {lane: self._partitions(lane) for lane in self._runner.answered}
        ends = await self._backlog.ends([tp for s in lanes.values() for tp in s]) if lanes else {}
        waits = {}
        for lane, offsets in self._runner.answered.items():
            unread = {
                tp: (at, ends[tp])
                for tp in lanes.get(lane, ())
                if (at := offsets.get(tp.topic, 0)) < ends[tp] != self._empty_before.get(tp)
            }
            if (wait := self._waits.get(lane)) and wait.offsets == offsets and wait.unread:
                waits[lane] = wait
            elif unread:
                waits[lane] = _Wait(offsets, unread, self._clock())
        self._waits = waits

    async def _examine(self, lane: Lane, wait: _Wait) -> tuple[StallCause, Stall] | None:
        """None if nothing waits after all."""
        lead = f"records wait in {lane.name} and none is answered"
        if held := await self._backlog.open_transactions(wait.unread):
            tp, offset = min(held.items())
            where = f"{tp.topic} partition {tp.partition} offset {offset}"
            reason = f"{lead}: a producer's transaction is open at {where}"
            return "transaction", Stall(reason, wait.since, math.inf)
        if not await self._backlog.has_records(wait.unread):
            self._empty_before |= {tp: end for tp, (_, end) in wait.unread.items()}
            wait.unread, wait.stall = {}, None
            return None
        if self._runner.answered.get(lane) != wait.offsets:
            return None
        if wait.error is not None:
            stall = Stall(f"{lead}: {wait.error}", wait.since, self._settings.stuck_seconds)
            return metrics.service_named(wait.error), stall
        awaited = self._runner.awaited
        stall = Stall(f"{lead}: {awaited}", wait.since, self._settings.stall_seconds)
        return metrics.service_named(awaited), stall

    def _partitions(self, lane: Lane) -> list[TopicPartition]:
        return [TopicPartition(topic, lane.partition) for topic in self._topics.read_by[lane.side]]
