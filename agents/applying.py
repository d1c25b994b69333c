"""Cuts in, one commit out. Workers and replays both go through here, so they cannot disagree."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from habitus.agents.deciding import Caused, Decider, Input
from habitus.agents.items import Item, pack
from habitus.agents.rendering import Originals
from habitus.memory.core import Core
from habitus.memory.kernel.tables import TABLES, Row
from habitus.schemas.errors import Refusal
from habitus.schemas.lanes import Lane
from habitus.storage.bridge import run_suspendable, wait_for
from habitus.storage.journal import OutboxRow, Progress, Seen
from habitus.streams.arrivals import Arrival, in_order, position_of
from habitus.streams.halving import Cuts, count_records
from habitus.streams.merge import Cut
from habitus.streams.topics import Topics

AlreadySeen = Callable[[list[bytes]], Awaitable[set[bytes]]]
Inputs = dict[Lane, list[Input]]
_WORTH_A_LOOK_UP = 500  # records
_AT_A_STRETCH = 64  # inputs, between turns of the event loop that keep earlier commits moving


@dataclass(slots=True)
class Commit:
    """What to store in one transaction. `items` are those of the outbox's Kafka rows, in order."""

    steps: dict[Lane, Progress]
    rows: list[Row]
    seen: list[Seen]
    outbox: list[OutboxRow]
    items: list[Item]
    originals: Originals
    times: list[int]  # the broker's, of each record
    verdicts: Mapping[str, int]
    dead_letters: Mapping[str, int]


class Applier:
    """The core's source and `already_seen` must reflect each commit before the next `apply`.

    After an exception, or a commit that was not stored, the core's cache is wrong: make a new one.
    """

    def __init__(
        self, core: Core, decider: Decider, topics: Topics, already_seen: AlreadySeen
    ) -> None:
        self._core, self._decider, self._topics = core, decider, topics
        self._already_seen = already_seen

    async def apply(
        self, cuts: Cuts, progress: Mapping[Lane, Progress], refusal: Refusal | None = None
    ) -> Commit:
        """With a `refusal`, every record becomes a dead letter for that reason."""
        parts: list[tuple[Inputs, asyncio.Task[set[bytes]]]] = []
        items: dict[Lane, list[Item]] = {}
        caused = Caused()
        try:
            for part in _parts(cuts):
                inputs = {lane: self._inputs(lane, cut, refusal) for lane, cut in part.items()}
                parts.append((inputs, asyncio.create_task(self._look_up(_flat(inputs)))))
                await asyncio.sleep(0)
            for inputs, known in parts:
                items |= await run_suspendable(partial(self._decide, inputs, await known, caused))
        except BaseException:
            await asyncio.gather(*(known for _, known in parts), return_exceptions=True)
            raise
        everything = [one for inputs, _ in parts for one in _flat(inputs)]
        rows = self._core.state.take_changes()
        steps = {lane: _advance(progress[lane], cut) for lane, cut in cuts.items()}
        if refusal is not None:  # it leaves no trace in the state, so a replay passes over it
            steps = {lane: replace(step, ranges={}) for lane, step in steps.items()}

        originals = {}
        if caused.points_to_records:
            originals = {position_of(one.arrival.record): one.arrival.record for one in everything}
        return Commit(
            steps,
            rows,
            caused.seen,
            _outbox_rows(steps, items, rows),
            caused.items,
            originals,
            [one.arrival.record.timestamp for one in everything],
            caused.verdicts,
            caused.dead_letters,
        )

    async def redo(self, lane: Lane, cuts: list[Cut]) -> tuple[list[Row], list[Seen]]:
        """What a lane's recorded cuts change, one after another. Their outputs are dropped."""
        inputs = [one for cut in cuts for one in self._inputs(lane, cut, None)]
        known, caused = await self._look_up(inputs), Caused(most=math.inf)
        await run_suspendable(lambda: self._decide({lane: inputs}, known, caused))
        return self._core.state.take_changes(), caused.seen

    def _inputs(self, lane: Lane, cut: Cut, refusal: Refusal | None) -> list[Input]:
        arrivals = in_order(cut, self._topics, self._core.policy)
        if refusal is not None:
            return [
                Input(Arrival(a.record, a.headers, a.forwarded_from, refusal=refusal))
                for a in arrivals
            ]
        return [self._decider.sort_out(lane, arrival) for arrival in arrivals]

    async def _look_up(self, inputs: list[Input]) -> set[bytes]:
        """Which of them are repeats. Meanwhile the core loads what it is going to read."""
        wanted = [one.fingerprint for one in inputs if one.fingerprint]
        events = [one.arrival.event for one in inputs if one.fingerprint and one.arrival.event]
        wanted += [one.delivery for one in inputs if one.delivery and not one.mail]
        letters = [one.mail for one in inputs if one.mail]
        asking = asyncio.ensure_future(self._already_seen(wanted))
        try:
            if events:
                await run_suspendable(lambda: self._core.prefetch(events))
            if letters:
                await run_suspendable(lambda: self._core.prefetch_mail(letters))
        finally:
            known = await asking
        return known

    def _decide(self, inputs: Inputs, known: set[bytes], caused: Caused) -> dict[Lane, list[Item]]:
        items = {}
        for lane, some in inputs.items():
            first, caused.size = len(caused.items), 0
            for start in range(0, len(some), _AT_A_STRETCH):
                if start:
                    wait_for(asyncio.sleep(0))
                stretch = some[start : start + _AT_A_STRETCH]
                self._decider.decide(self._core, lane, stretch, known, caused)
            items[lane] = caused.items[first:]
        return items


def _parts(cuts: Cuts) -> Iterator[Cuts]:
    """Whole lanes, so that Postgres can look one part up while another is decided."""
    part = {}
    for lane, cut in cuts.items():
        part[lane] = cut
        if count_records(part) >= _WORTH_A_LOOK_UP:
            yield part
            part = {}
    if part:
        yield part


def _flat(inputs: Inputs) -> list[Input]:
    return [one for some in inputs.values() for one in some]


def _advance(progress: Progress, cut: Cut) -> Progress:
    return replace(
        progress,
        batch=progress.batch + 1,
        offsets=cut.offsets,
        through=max(records[-1].timestamp for records in cut.records.values()),
        ranges={
            topic: (some[0].offset, some[-1].offset + 1) for topic, some in cut.records.items()
        },
    )


def _outbox_rows(
    steps: dict[Lane, Progress], items: dict[Lane, list[Item]], rows: list[Row]
) -> list[OutboxRow]:
    outbox = []
    mirrored = [row for row in rows if TABLES[row.address[0]].mirrored]
    for lane, step in steps.items():
        if items[lane]:
            outbox.append(OutboxRow(lane.name, "kafka", step.batch, pack(items[lane])))
        if buckets := sorted({row.address[:4] for row in mirrored if row.lane == lane}):
            outbox.append(OutboxRow(lane.name, "redis", step.batch, pack(buckets)))
    return outbox
