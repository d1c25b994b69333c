"""One input at a time: its way to its lane and into the core, and its effects as outbox items."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from habitus.engine.interfaces import Seen
from habitus.engine.outbox import Acknowledge, Forward, Item, Refuse, Send
from habitus.engine.receipts import next_ticket
from habitus.engine.records import FILE, DecodedRecord, position_of
from habitus.engine.signing import verify_decision
from habitus.engine.topics import ORIGIN, SERVED, WAIT, Topics
from habitus.memory.core import Core
from habitus.memory.kernel.context import Effects
from habitus.memory.kernel.messages import EVERY_TENANT, Envelope, decode_envelope, destinations
from habitus.memory.kernel.tables import encode
from habitus.schemas.dead_letters import dead_letter, with_original
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import fingerprint
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.partitions import Lane, partition_of, role_key
from habitus.schemas.policy import Policy
from habitus.schemas.times import check_time

_COMMAND = RuleCommand.TYPE  # a model's class attribute is slow to read


@dataclass(frozen=True, slots=True)
class EngineConfig:
    policy: Policy
    topics: Topics
    partitions: int = 1
    clock: bool = False  # whether a record's time in the log moves the core's clock
    cache_rows: int = 100_000
    # For an engine that has every lane to itself: a message between lanes is handled at once, in
    # the commit of the event that caused it, and never enters the log.
    loopback: bool = False
    most_output: float = 16 * 1024 * 1024  # in bytes, of one lane in one commit
    # What is replayed was committed once, so a failure is no record's fault, and must end the work.
    replaying: bool = False


class Input(msgspec.Struct, gc=False):
    """A record that is applied if it has a `fingerprint`, and else forwarded or refused."""

    decoded: DecodedRecord
    fingerprint: bytes | None = None
    envelope: Envelope | None = None
    belongs_to: Lane | None = None
    # What a lane sent may come again after a crash. If it was refused the first time it must not
    # be tried again later, out of its order, though a corrected event may reuse its id.
    delivery: bytes | None = None


@dataclass(slots=True)
class BatchOutput:
    """What a batch's inputs have led to so far. `items` and `size` are the present lane's."""

    items: list[Item] = field(default_factory=list)
    size: int = 0
    seen: list[Seen] = field(default_factory=list)
    verdicts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    dead_letters: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    points_to_records: bool = False


class Oversized(Exception):
    """A batch has caused more output than one commit should carry."""


class Dispatcher:
    def __init__(self, config: EngineConfig) -> None:
        self._topics, self._partitions = config.topics, config.partitions
        self._clock, self._loopback = config.clock, config.loopback
        self._most_output = config.most_output

    def route(self, lane: Lane, records: list[DecodedRecord]) -> list[Input]:
        inputs = []
        at_home: set[str] = set()  # users of this lane
        for decoded in records:
            if (event := decoded.event) is None:
                inputs.append(_message(lane, decoded))
                continue
            if not self._loopback and not (event.user_id in at_home and event.SIDE == "user"):
                if (home := self._next_lane(lane, event)) is not None:
                    inputs.append(Input(decoded, belongs_to=home))
                    continue
                if event.SIDE == "user":
                    at_home.add(event.user_id)
            one = Input(decoded, fingerprint(event.tenant, event.user_id, event.id))
            if ORIGIN in decoded.headers:
                one.delivery = fingerprint("", "", encode(decoded.origin).decode())
            inputs.append(one)
        return inputs

    def handle(
        self, core: Core, lane: Lane, inputs: list[Input], known: set[bytes], output: BatchOutput
    ) -> None:
        """`known` holds the fingerprints met before, and gains those met now."""
        items, name = output.items, lane.name
        for one in inputs:
            if output.size > self._most_output:
                raise Oversized
            decoded = one.decoded
            if one.belongs_to is not None:
                items.append(self._forward(decoded, one.belongs_to))
                output.points_to_records = True
                continue
            ticket = _ticket(decoded) if decoded.headers else ""
            if one.fingerprint in known or (one.delivery and one.delivery in known):
                items += [Acknowledge(ticket, [], True, 0)] if ticket else ()
                continue
            before, next_tickets, record = len(items), None, decoded.record
            home = self._home(decoded.event, lane) if self._loopback else lane
            arrived = record.timestamp if self._clock else None
            try:
                if decoded.event is None:
                    effects = _deliver_one(core, home, one, arrived)
                else:
                    served = _served(core, decoded.event, decoded) if decoded.headers else None
                    effects = core.apply(home, decoded.event, arrived, served)
            except Refusal as refusal:
                met = one.delivery
                _refuse(one, refusal, output)
            else:
                met = one.fingerprint
                self._publish(effects.outputs, output)
                if effects.messages and self._loopback:
                    self._deliver(core, home, effects.messages, decoded, output)
                elif effects.messages:
                    next_tickets = self._send(lane, effects.messages, ticket, output)
            if met:
                known.add(met)
                output.seen.append((met, record.timestamp, record.offset, name, record.topic))
            if ticket:
                items.append(Acknowledge(ticket, next_tickets or [], False, len(items) - before))

    def _next_lane(self, lane: Lane, event: Event) -> Lane | None:
        """None if it is at home. An event for a role goes by way of its user's lane, behind that
        user's earlier ones."""
        users = partition_of(event.user_id, self._partitions)
        side = event.SIDE or event.home[0]
        if lane == ("user", users):
            if side == "user":
                return None
        elif side == "user" or lane.side == "user":
            return Lane("user", users)
        return None if (home := self._home(event, lane)) == lane else home

    def _home(self, event: Event | None, lane: Lane) -> Lane:
        if event is None:
            return lane
        side, owner = event.home
        key = event.user_id if side == "user" else role_key(event.tenant, owner)
        return Lane(side, partition_of(key, self._partitions))

    def _forward(self, decoded: DecodedRecord, lane: Lane) -> Forward:
        key = decoded.event.user_id if decoded.event else ""
        inbox, record = self._topics.inbox[lane.side], decoded.record
        position = position_of(record)
        return Forward(inbox, key, lane.partition, position, decoded.origin, record.timestamp)

    def _publish(self, outputs: list[Json], output: BatchOutput) -> None:
        for one in outputs:
            kind, value = one["type"], encode(one)  # orjson would hold on to 8 KB for each
            key = one.get("user_id") or one.get("role_id") or ""
            output.items.append(Send(self._topics.output_of[kind], key, value))
            output.size += len(value)
            if kind == _COMMAND:
                output.verdicts[one["verdict"]] += 1
            elif kind == DeadLetter.TYPE:
                output.dead_letters[one["reason"]] += 1

    def _send(
        self, lane: Lane, messages: list[Envelope], ticket: str, output: BatchOutput
    ) -> list[str]:
        next_tickets = []
        for envelope in messages:
            value = encode(envelope)
            for to in destinations(lane, envelope, self._partitions):
                hop = next_ticket(ticket, f"{envelope.id}/{to.name}") if ticket else None
                inbox = self._topics.inbox[to.side]
                output.items.append(Send(inbox, envelope.owner, value, to.partition, hop))
                output.size += len(value)
                next_tickets += [hop] if hop else []
        return next_tickets

    def _deliver(
        self,
        core: Core,
        lane: Lane,
        messages: list[Envelope],
        cause: DecodedRecord,
        output: BatchOutput,
    ) -> None:
        """The messages and all that they lead to, in the order in which they are sent."""
        arrived = cause.record.timestamp if self._clock else None
        waiting = deque((lane, envelope) for envelope in messages)
        while waiting:
            sender, envelope = waiting.popleft()
            for to in destinations(sender, envelope, self._partitions):
                try:
                    effects = core.deliver(to, envelope, arrived=arrived)
                except Refusal as refusal:
                    self._publish([self._undelivered(refusal, envelope, to, cause)], output)
                else:
                    self._publish(effects.outputs, output)
                    waiting.extend((to, further) for further in effects.messages)

    def _undelivered(
        self, refusal: Refusal, envelope: Envelope, to: Lane, cause: DecodedRecord
    ) -> Json:
        raw, source = encode(envelope), cause.origin.source
        if cause.record.topic != FILE:  # or it would pass for its event's, which can be resent
            source["topic"] = self._topics.inbox[to.side]
        letter = dead_letter(refusal, raw, source, cause.record.timestamp)
        return with_original(letter, raw) | {"caused_by": envelope.root}


def _served(core: Core, event: Event, decoded: DecodedRecord) -> bytes | None:
    return verify_decision(core.policy, event, decoded.headers.get(SERVED))


def _deliver_one(core: Core, lane: Lane, one: Input, arrived: int | None) -> Effects:
    """For a record that is no event."""
    if (envelope := one.envelope) is None:
        refusal = one.decoded.refusal
        assert refusal is not None
        raise Refusal(refusal.reason, refusal.detail)  # its own traceback would hold the batch
    if envelope.tenant == EVERY_TENANT:  # a worker's tick is in the log's time
        envelope.time = min(envelope.time, one.decoded.record.timestamp)
    return core.deliver(lane, envelope, arrived=arrived)


def _refuse(one: Input, refusal: Refusal, output: BatchOutput) -> None:
    origin, record, headers = one.decoded.origin, one.decoded.record, one.decoded.headers
    letter = dead_letter(refusal, record.value or b"", origin.source, origin.timestamp, headers)
    if one.envelope is not None:
        letter["caused_by"] = one.envelope.root
    output.items.append(Refuse(letter, position_of(record), record.timestamp))
    output.dead_letters[refusal.reason] += 1
    output.points_to_records = True


def _ticket(decoded: DecodedRecord) -> str:
    """Empty unless the record's sender waits for a receipt."""
    return decoded.headers.get(WAIT, b"")[:200].decode(errors="replace")


def _message(lane: Lane, decoded: DecodedRecord) -> Input:
    """A record that is no event: another lane's message, or else one to refuse."""
    if decoded.refusal is None:
        try:
            envelope = decode_envelope(decoded.record.value or b"")
            if "\x00" in envelope.tenant or "\x00" in envelope.owner:
                raise ValueError("a name holds a NUL")
            check_time(envelope.time)
            check_time(envelope.stamp)
        except (ValueError, OverflowError, RecursionError) as error:
            decoded.refusal = Refusal("malformed", f"not a message between workers: {error}")
        else:
            identity = fingerprint(envelope.tenant, lane.name, f"\x00{envelope.id}")
            return Input(decoded, identity, envelope, delivery=identity)
    return Input(decoded)
