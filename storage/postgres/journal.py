"""A worker's writes: taking lanes, committing batches, and emptying the outbox."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import orjson

from habitus.engine.interfaces import Commit, Progress, Seen
from habitus.engine.outbox import OutboxRow
from habitus.engine.ticks import punctual_kinds
from habitus.memory.kernel.tables import Address, Row
from habitus.schemas.envelope import Json
from habitus.schemas.ids import derive
from habitus.schemas.partitions import Lane
from habitus.storage.postgres.connection import SQL, Database, as_array, as_columns

_FORGET_AT_ONCE = 10_000


class Journal:
    def __init__(self, database: Database, policy: Json) -> None:
        self._database = database
        self._policy = orjson.dumps(policy, option=orjson.OPT_SORT_KEYS).decode()
        self._policy_digest = derive(self._policy)
        # The last that Postgres has acknowledged. A failover loses the last writes first.
        self._steps: dict[str, Progress] = {}
        self._marked: list[OutboxRow] = []

    async def claim(self, lanes: Collection[Lane]) -> dict[Lane, Progress]:
        self._steps, self._marked = {}, []
        await self._database.execute(SQL["record_policy"], self._policy_digest, self._policy)
        by_name = {lane.name: lane for lane in lanes}
        rows = await self._database.fetch(SQL["claim_lanes"], list(by_name))
        self._steps = {
            name: Progress(name, epoch, batch, orjson.loads(offsets), through)
            for name, epoch, batch, offsets, through in rows
        }
        return {by_name[name]: step for name, step in self._steps.items()}

    async def steps(self, last: Progress, after: int) -> list[Progress]:
        """The latest of a lane's batches after the one of that number, through `last`."""
        rows = await self._database.fetch(SQL["latest_merges"], last.lane, after, last.batch)
        steps, offsets = [], last.offsets
        for batch, through, ranges in rows:
            steps.append(Progress(last.lane, last.epoch, batch, offsets, through))
            offsets = offsets | {topic: first for topic, (first, _) in orjson.loads(ranges).items()}
        return steps[::-1]

    async def has_gone_back(self) -> bool:
        """Whether Postgres lacks a write that it has acknowledged since the claim."""
        steps = [(step.lane, step.epoch, step.batch) for step in self._steps.values()]
        marked = _columns(self._marked, 4)[:3]
        rows = await self._database.fetch(SQL["lacks_writes"], *_columns(steps, 3), *marked)
        return bool(rows[0][0])

    async def already_seen(self, fingerprints: list[bytes]) -> set[bytes]:
        rows = await self._database.fetch(SQL["already_seen"], b"".join(fingerprints))
        return {row[0] for row in rows}

    async def commit(self, commits: list[Commit]) -> None:
        """All or nothing. It fails if another worker has taken one of the lanes since."""
        steps, rows, seen, outbox = joined(commits)
        addresses = [row.address for row in rows]
        kinds, tenants, *places = as_columns(addresses, 5)
        fingerprints, *locations = _columns(seen, 5)
        await self._database.execute(
            SQL["commit_batch"],
            orjson.dumps(steps).decode(),
            self._policy_digest,
            tenants,
            kinds,
            *places,
            as_array([row.lane.name for row in rows]),
            as_array([row.due for row in rows]),
            b"\x01".join([row.body or b"null" for row in rows]).decode(),
            b"".join(fingerprints),
            *map(as_array, locations),
            *_columns(outbox, 4),
        )
        self._steps |= {step.lane: step for step in steps}

    async def unsent(self, lanes: Collection[Lane]) -> list[OutboxRow]:
        rows = await self._database.fetch(SQL["unsent"], [lane.name for lane in lanes])
        return [OutboxRow(*row) for row in rows]

    async def punctual_rows(self, lanes: Collection[Lane]) -> list[tuple[Lane, Address, int]]:
        """With the time at which each is due."""
        by_name = {lane.name: lane for lane in lanes}
        rows = await self._database.fetch(SQL["punctual_rows"], list(by_name), punctual_kinds())
        return [(by_name[row[0]], tuple(row)[2:], row[1]) for row in rows]

    async def mark_sent(self, rows: list[OutboxRow]) -> None:
        if rows:
            await self._database.execute(SQL["mark_sent"], *_columns(rows, 4)[:3])
            self._marked = rows[-1:]

    async def park(self, topic: str, error: str, item: bytes) -> None:
        await self._database.execute(SQL["park"], topic, error, item)

    async def forget(self, lane: str, before: int) -> None:
        """Drop what is known of the records that Kafka itself no longer has."""
        await self._database.execute(SQL["forget_parked"], before)
        for query in (SQL["forget_seen"], SQL["forget_merges"]):
            full_page = f"DELETE {_FORGET_AT_ONCE}"
            while await self._database.execute(query, lane, before, _FORGET_AT_ONCE) == full_page:
                pass


def joined(commits: list[Commit]) -> tuple[list[Progress], list[Row], list[Seen], list[OutboxRow]]:
    """Of a row that several of them change, only the last form is written."""
    rows = commits[0].rows
    if len(commits) > 1:
        rows = list({row.address: row for one in commits for row in one.rows}.values())
    steps = [step for one in commits for step in one.progress.values()]
    seen = list(chain(*(one.seen for one in commits)))
    outbox = [row for one in commits for row in one.outbox]
    return steps, rows, seen, outbox


def _columns(rows: Sequence[tuple[Any, ...]], width: int) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True)) or [()] * width
