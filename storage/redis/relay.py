"""Bringing Redis what the outbox owes it, beside the sending of outputs."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import structlog

from habitus.memory.kernel.tables import TABLES, Bucket, SourceError
from habitus.schemas.errors import Unavailable
from habitus.schemas.ids import derive
from habitus.storage.postgres.state import Installation, Store
from habitus.storage.redis import layout
from habitus.storage.redis.layout import SQL, Head, LaneState, Write
from habitus.storage.redis.link import Link

log = structlog.get_logger()
_unpack_buckets = msgspec.msgpack.Decoder(list[Bucket]).decode
_GROUPS_A_CALL = 100  # keeps each call well within Redis's time-out
_RETRY_SECONDS = 0.5
_TRIES = 3  # at once, if a server has just begun a new era


class _Debt(NamedTuple):
    lane: str
    state: LaneState
    follows: dict[str, str]  # by the stamp of each change, the one before it
    buckets: list[Bucket]

    @classmethod
    def of(cls, row: Any) -> "_Debt":
        lane, *state, stamps, follows, payloads = row
        buckets = {bucket for payload in payloads for bucket in _unpack_buckets(payload)}
        return cls(lane, LaneState.of(*state), dict(zip(stamps, follows, strict=True)), [*buckets])

    def head_after(self, seen: Head | None) -> Head:
        """The era goes on if one call can bring Redis every change since the head that it has."""
        reached = [self.state.stamp]
        while reached[-1] and reached[-1] in self.follows:
            reached.append(self.follows[reached[-1]])
        if seen and seen.state.stamp in reached and len(self.buckets) <= _GROUPS_A_CALL:
            return Head(seen.era, self.state)
        return Head.of_new_era(self.state)

    def announcement(self) -> Iterator[str]:
        yield from self.follows
        for kind, tenant, owner, _ in self.buckets:
            yield derive(tenant) if TABLES[kind].per_lane else derive(tenant, owner)


class Relay:
    """Any process may relay any lane, whoever owns it."""

    def __init__(self, link: Link, store: Store) -> None:
        self._link, self._store = link, store
        self._owing: set[str] = set()
        self._next_round: asyncio.Future[Exception | None] | None = None
        self._task: asyncio.Task[None] | None = None
        self._wanted, self._is_lagging = asyncio.Event(), False

    async def deliver(self, lanes: Collection[str]) -> Unavailable | None:
        """Returns once Redis has these lanes' changes, or else its fault as soon as that shows.

        What is still owed then goes on being tried. Postgres's faults are raised.
        """
        if not lanes:
            return None
        self._owing.update(lanes)
        done = self._next_round = self._next_round or asyncio.Future()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        self._wanted.set()
        silence = asyncio.create_task(self._link.silent.wait())
        try:
            await asyncio.wait([done, silence], return_when=asyncio.FIRST_COMPLETED)
        finally:
            silence.cancel()
        fault = done.result() if done.done() else Unavailable("Redis: no answer")
        if fault is None or (isinstance(fault, Unavailable) and not isinstance(fault, SourceError)):
            return fault
        raise fault

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _run(self) -> None:
        while self._owing:
            lanes, done, fault = self._owing, self._next_round, None
            self._owing, self._next_round = set(), None
            self._wanted.clear()
            try:
                await self._round(sorted(lanes))
            except Exception as error:
                self._owing, fault = self._owing | lanes, error
                if not self._is_lagging:
                    log.warning("the rule cache lags", cause=str(error))
            self._is_lagging = fault is not None
            if done is not None:
                done.set_result(fault)
            if fault is not None:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), _RETRY_SECONDS)

    async def _round(self, lanes: list[str]) -> None:
        installation, database = await self._store.installation(), self._store.database
        for _ in range(_TRIES):
            seen = await layout.read_heads(self._link, installation, lanes, patient=True)
            owed = [_Debt.of(row) for row in await database.fetch(SQL["owed"], lanes)]
            # After a failover Redis may have what Postgres has yet to redo. It keeps that.
            debts = [one for one in owed if not _is_behind(one.state, seen[one.lane])]
            if await self._write(installation, debts, seen):
                break
        else:
            raise Unavailable("Redis: its copies keep changing under this write")
        if debts:
            words = " ".join({word for debt in debts for word in debt.announcement()})
            # If Redis's access rules forbid the channel, nobody can be listening on it either.
            with suppress(Unavailable):
                await self._link.call("PUBLISH", layout.channel_of(installation), words)
            stamps = [stamp for debt in debts for stamp in debt.follows]
            await database.execute(SQL["paid"], [debt.lane for debt in debts], stamps)
        if len(debts) < len(owed):
            raise Unavailable("Redis has changes that Postgres lost, and has not yet redone")

    async def _write(
        self, installation: Installation, debts: list[_Debt], seen: dict[str, Head | None]
    ) -> bool:
        heads, seen = {debt.lane: debt.head_after(seen[debt.lane]) for debt in debts}, dict(seen)
        for call in _calls(debts):
            lanes = {bucket: lane for lane, buckets in call.items() for bucket in buckets}
            stored = await layout.read_groups(self._store.database, lanes)
            if any(stored[bucket].state.lacks(heads[lane].state) for bucket, lane in lanes.items()):
                return False  # Postgres has failed over since the debts were read
            writes = [
                Write(lane, seen[lane], heads[lane], {bucket: stored[bucket] for bucket in buckets})
                for lane, buckets in call.items()
            ]
            if not await layout.write(self._link, installation, writes, patient=True):
                return False
            seen |= {lane: heads[lane] for lane in call}
        return True


def _is_behind(state: LaneState, head: Head | None) -> bool:
    return head is not None and state.lacks(head.state)


def _calls(debts: list[_Debt]) -> Iterator[dict[str, list[Bucket]]]:
    """The groups of each call, by lane. Only a lane that has too many for one call is split."""
    call: dict[str, list[Bucket]] = {}
    for debt in debts:
        for start in range(0, len(debt.buckets), _GROUPS_A_CALL):
            some = debt.buckets[start : start + _GROUPS_A_CALL]
            if sum(map(len, call.values())) + len(some) > _GROUPS_A_CALL:
                yield call
                call = {}
            call[debt.lane] = some
    if call:
        yield call
