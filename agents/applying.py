"""Cuts in, one commit out. Workers and replays both go through here, so they cannot disagree."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from habitus.agents.deciding import Decider, Input
from habitus.agents.items import Forward, Item, Refuse, pack
from habitus.agents.rendering import Originals
from habitus.memory.core import Core
from habitus.memory.kernel.tables import TABLES, Row
from habitus.schemas.errors import Refusal
from habitus.schemas.lanes import Lane
from habitus.storage.bridge import run_suspendable
from habitus.storage.journal import OutboxRow, Progress, Seen
from habitus.streams.arrivals import in_order, position_of
from habitus.streams.halving import Cuts
from habitus.streams.merge import Cut
from habitus.streams.topics import Topics

AlreadySeen = Callable[[list[bytes]], Awaitable[set[bytes]]]


@dataclass(slots=True)
class Commit:
    """What to store in one transaction. `items` are those of the outbox's Kafka rows, in order."""

    steps: dict[Lane, Progress]
    rows: list[Row]
    seen: list[Seen]
    outbox: list[OutboxRow]
    items: list[Item]
    originals: Originals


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
        inputs = {lane: self._inputs(lane, cut, refusal) for lane, cut in cuts.items()}
        everything = [one for some in inputs.values() for one in some]
        wanted = {found for one in everything for found in (one.fingerprint, one.delivery) if found}
        known = await self._already_seen(list(wanted))
        items, seen = await run_suspendable(lambda: self._decide(inputs, known))
        rows = self._core.state.take_changes()
        steps = {lane: _advance(progress[lane], cut) for lane, cut in cuts.items()}

        in_a_row = [item for some in items.values() for item in some]
        originals = {}
        if any(isinstance(item, Forward | Refuse) for item in in_a_row):
            originals = {position_of(one.arrival.record): one.arrival.record for one in everything}
        return Commit(steps, rows, seen, _outbox_rows(steps, items, rows), in_a_row, originals)

    def _inputs(self, lane: Lane, cut: Cut, refusal: Refusal | None) -> list[Input]:
        arrivals = in_order(cut, self._topics, self._core.policy)
        if refusal is not None:
            return [Input(replace(arrival, event=None, refusal=refusal)) for arrival in arrivals]
        return [self._decider.sort_out(lane, arrival) for arrival in arrivals]

    def _decide(
        self, inputs: dict[Lane, list[Input]], known: set[bytes]
    ) -> tuple[dict[Lane, list[Item]], list[Seen]]:
        new = (
            one
            for some in inputs.values()
            for one in some
            if one.fingerprint and one.fingerprint not in known
        )
        self._core.prefetch([one.arrival.event for one in new if one.arrival.event])
        items, seen = {}, []
        for lane, some in inputs.items():
            items[lane], applied = self._decider.decide(self._core, lane, some, known)
            seen += applied
        return items, seen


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
