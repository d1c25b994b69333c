"""A batch in, one commit out."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import orjson

from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.engine.ordering import Batch, DecodedRecord, count_records, in_order, position_of
from habitus.engine.outbox import Acknowledge, Forward, Item, Originals, Refuse, Send, pack
from habitus.engine.signing import verify_decision
from habitus.engine.topics import ORIGIN, SERVED, WAIT, Topics
from habitus.memory.core import Core
from habitus.memory.kernel.context import Effects
from habitus.memory.kernel.messages import EVERY_TENANT, Envelope, decode_envelope, destinations
from habitus.memory.kernel.tables import TABLES, Row, encode
from habitus.schemas.dead_letters import dead_letter
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import fingerprint
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.partitions import Lane, partition_of, role_key
from habitus.storage.postgres.journal import OutboxRow, Progress, Seen
from habitus.streams.receipts import next_ticket
from habitus.streams.watermark import LaneBatch

AlreadySeen = Callable[[list[bytes]], Awaitable[set[bytes]]]


class Input(msgspec.Struct):
    """An arrival that is applied if it has a `fingerprint`, and else forwarded or refused."""

    arrival: DecodedRecord
    fingerprint: bytes | None = None
    mail: Envelope | None = None
    belongs_to: Lane | None = None
    # What a lane sent may come again after a crash. If it was refused the first time it must not
    # be tried again later, out of its order, though a corrected event may reuse its id.
    delivery: bytes | None = None


@dataclass(slots=True)
class BatchOutput:
    """What a batch's inputs have led to so far."""

    items: list[Item] = field(default_factory=list)
    seen: list[Seen] = field(default_factory=list)
    verdicts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    dead_letters: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    size: int = 0  # of the outputs of the lane in hand
    most: float = 16 * 1024 * 1024
    points_to_records: bool = False


class Oversized(Exception):
    """A batch has caused more output than one commit should carry."""


class Decider:
    def __init__(self, topics: Topics, partitions: int, *, clock: bool) -> None:
        self._topics, self._partitions, self._clock = topics, partitions, clock

    def sort_out(self, lane: Lane, arrival: DecodedRecord) -> Input:
        if (event := arrival.event) is not None:
            if (home := self._next_lane(lane, event)) is not None:
                return Input(arrival, belongs_to=home)
            one = Input(arrival, fingerprint(event.tenant, event.user_id, event.id))
            if ORIGIN in arrival.headers:
                one.delivery = fingerprint("", "", encode(arrival.origin).decode())
            return one
        if arrival.refusal is None:
            try:
                mail = decode_envelope(arrival.record.value)
            except msgspec.DecodeError as error:
                arrival.refusal = Refusal("malformed", f"not a message between workers: {error}")
            else:
                identity = fingerprint(mail.tenant, lane.name, f"\x00{mail.id}")
                return Input(arrival, identity, mail, delivery=identity)
        return Input(arrival)

    def decide(
        self, core: Core, lane: Lane, inputs: list[Input], known: set[bytes], caused: BatchOutput
    ) -> None:
        """`known` holds the fingerprints met before, and gains those met now."""
        items, name = caused.items, lane.name
        for one in inputs:
            if caused.size > caused.most:
                raise Oversized
            record, before = one.arrival.record, len(items)
            if one.belongs_to is not None:
                items.append(self._forward(one.arrival, one.belongs_to))
                caused.points_to_records = True
                continue
            wait = one.arrival.headers.get(WAIT)
            ticket = wait[:200].decode(errors="replace") if wait else ""
            repeat = one.fingerprint in known or one.delivery in known
            next_tickets: list[str] = []
            if not repeat:
                effects = self._apply(core, lane, one, caused)
                if met := one.delivery if effects is None else one.fingerprint:
                    known.add(met)
                    caused.seen.append((met, record.timestamp, record.offset, name, record.topic))
                if effects is not None:
                    self._publish(effects.outputs, caused)
                    if effects.messages:
                        next_tickets = self._post(lane, effects.messages, ticket, caused)
            if ticket:
                items.append(Acknowledge(ticket, next_tickets, repeat, len(items) - before))

    def _next_lane(self, lane: Lane, event: Event) -> Lane | None:
        """None if it is at home. An event for a role goes by way of its user's lane, behind that
        user's earlier ones."""
        users = partition_of(event.user_id, self._partitions)
        side, owner = event.home
        if lane == ("user", users):
            if side == "user":
                return None
        elif side == "user" or lane.side == "user":
            return Lane("user", users)
        roles = Lane("role", partition_of(role_key(event.tenant, owner), self._partitions))
        return None if roles == lane else roles

    def _forward(self, arrival: DecodedRecord, lane: Lane) -> Forward:
        key = arrival.event.user_id if arrival.event else ""
        position = position_of(arrival.record)
        return Forward(self._topics.inbox[lane.side], key, lane.partition, position, arrival.origin)

    def _apply(self, core: Core, lane: Lane, one: Input, caused: BatchOutput) -> Effects | None:
        arrival, refusal = one.arrival, one.arrival.refusal
        arrived = arrival.record.timestamp if self._clock else None
        try:
            if arrival.event is not None:
                signed = arrival.headers.get(SERVED)
                served = verify_decision(core.policy, arrival.event, signed) if signed else None
                return core.apply(lane, arrival.event, arrived=arrived, served=served)
            if one.mail is not None:
                if one.mail.tenant == EVERY_TENANT:  # a worker's tick is in the broker's time
                    one.mail.time = min(one.mail.time, arrival.record.timestamp)
                return core.deliver(lane, one.mail, arrived=arrived)
        except Refusal as error:
            refusal = Refusal(error.reason, error.detail)  # its traceback would hold the batch
        assert refusal is not None
        origin, record = arrival.origin, arrival.record
        letter = dead_letter(
            refusal, record.value, origin.position._asdict(), origin.timestamp, arrival.headers
        )
        if one.mail is not None:
            letter["caused_by"] = one.mail.root
        caused.items.append(Refuse(letter, position_of(record)))
        caused.dead_letters[refusal.reason] += 1
        caused.points_to_records = True
        return None

    def _publish(self, outputs: list[Json], caused: BatchOutput) -> None:
        for output in outputs:
            kind, value = output["type"], orjson.dumps(output)
            key = output.get("user_id") or output.get("role_id") or ""
            caused.items.append(Send(self._topics.output_of[kind], key, value))
            caused.size += len(value)
            if kind == RuleCommand.TYPE:
                caused.verdicts[output["verdict"]] += 1
            elif kind == DeadLetter.TYPE:
                caused.dead_letters[output["reason"]] += 1

    def _post(
        self, lane: Lane, letters: list[Envelope], ticket: str, caused: BatchOutput
    ) -> list[str]:
        next_tickets = []
        for mail in letters:
            value = encode(mail)
            for to in destinations(lane, mail, self._partitions):
                hop = next_ticket(ticket, f"{mail.id}/{to.name}") if ticket else None
                inbox = self._topics.inbox[to.side]
                caused.items.append(Send(inbox, mail.owner, value, to.partition, hop))
                caused.size += len(value)
                next_tickets += [hop] if hop else []
        return next_tickets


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
        self, cuts: Batch, progress: Mapping[Lane, Progress], refusal: Refusal | None = None
    ) -> Commit:
        """With a `refusal`, every record becomes a dead letter for that reason."""
        parts: list[tuple[Inputs, asyncio.Task[set[bytes]]]] = []
        items: dict[Lane, list[Item]] = {}
        caused = BatchOutput()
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

    async def redo(self, lane: Lane, cuts: list[LaneBatch]) -> tuple[list[Row], list[Seen]]:
        """What a lane's recorded cuts change, one after another. Their outputs are dropped."""
        inputs = [one for cut in cuts for one in self._inputs(lane, cut, None)]
        known, caused = await self._look_up(inputs), BatchOutput(most=math.inf)
        await run_suspendable(lambda: self._decide({lane: inputs}, known, caused))
        return self._core.state.take_changes(), caused.seen

    def _inputs(self, lane: Lane, cut: LaneBatch, refusal: Refusal | None) -> list[Input]:
        arrivals = in_order(cut, self._topics, self._core.policy)
        if refusal is not None:
            return [
                Input(DecodedRecord(a.record, a.headers, a.forwarded_from, refusal=refusal))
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
                await run_suspendable(lambda: self._core.prefetch_messages(letters))
        finally:
            known = await asking
        return known

    def _decide(
        self, inputs: Inputs, known: set[bytes], caused: BatchOutput
    ) -> dict[Lane, list[Item]]:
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


def _parts(cuts: Batch) -> Iterator[Batch]:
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


def _advance(progress: Progress, cut: LaneBatch) -> Progress:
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
