"""A lane's arrivals go through the core, and what they cause becomes outbox items."""

from collections import defaultdict
from dataclasses import dataclass, field

import msgspec
import orjson

from habitus.agents.items import Acknowledge, Forward, Item, Refuse, Send
from habitus.memory.core import Core
from habitus.memory.kernel.letters import EVERY_TENANT, Mail, decode_mail, destinations
from habitus.memory.kernel.tables import encode
from habitus.memory.kernel.turn import Effects
from habitus.schemas.dead_letters import dead_letter
from habitus.schemas.envelope import Event, Json
from habitus.schemas.errors import Refusal
from habitus.schemas.ids import fingerprint
from habitus.schemas.lanes import Lane
from habitus.schemas.outputs import DeadLetter, RuleCommand
from habitus.schemas.placement import partition_of, role_key
from habitus.storage.journal import Seen
from habitus.streams.arrivals import Arrival, position_of
from habitus.streams.receipts import next_ticket
from habitus.streams.seal import unseal
from habitus.streams.topics import ORIGIN, SERVED, WAIT, Topics


class Input(msgspec.Struct):
    """An arrival that is applied if it has a `fingerprint`, and else forwarded or refused."""

    arrival: Arrival
    fingerprint: bytes | None = None
    mail: Mail | None = None
    belongs_to: Lane | None = None
    # What a lane sent may come again after a crash. If it was refused the first time it must not
    # be tried again later, out of its order, though a corrected event may reuse its id.
    delivery: bytes | None = None


@dataclass(slots=True)
class Caused:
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

    def sort_out(self, lane: Lane, arrival: Arrival) -> Input:
        if (event := arrival.event) is not None:
            if (home := self._next_lane(lane, event)) is not None:
                return Input(arrival, belongs_to=home)
            one = Input(arrival, fingerprint(event.tenant, event.user_id, event.id))
            if ORIGIN in arrival.headers:
                one.delivery = fingerprint("", "", encode(arrival.origin).decode())
            return one
        if arrival.refusal is None:
            try:
                mail = decode_mail(arrival.record.value)
            except msgspec.DecodeError as error:
                arrival.refusal = Refusal("malformed", f"not a message between workers: {error}")
            else:
                identity = fingerprint(mail.tenant, lane.name, f"\x00{mail.id}")
                return Input(arrival, identity, mail, delivery=identity)
        return Input(arrival)

    def decide(
        self, core: Core, lane: Lane, inputs: list[Input], known: set[bytes], caused: Caused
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
                    if effects.mail:
                        next_tickets = self._post(lane, effects.mail, ticket, caused)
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

    def _forward(self, arrival: Arrival, lane: Lane) -> Forward:
        key = arrival.event.user_id if arrival.event else ""
        position = position_of(arrival.record)
        return Forward(self._topics.inbox[lane.side], key, lane.partition, position, arrival.origin)

    def _apply(self, core: Core, lane: Lane, one: Input, caused: Caused) -> Effects | None:
        arrival, refusal = one.arrival, one.arrival.refusal
        arrived = arrival.record.timestamp if self._clock else None
        try:
            if arrival.event is not None:
                sealed = arrival.headers.get(SERVED)
                served = unseal(core.policy, arrival.event, sealed) if sealed else None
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

    def _publish(self, outputs: list[Json], caused: Caused) -> None:
        for output in outputs:
            kind, value = output["type"], orjson.dumps(output)
            key = output.get("user_id") or output.get("role_id") or ""
            caused.items.append(Send(self._topics.output_of[kind], key, value))
            caused.size += len(value)
            if kind == RuleCommand.TYPE:
                caused.verdicts[output["verdict"]] += 1
            elif kind == DeadLetter.TYPE:
                caused.dead_letters[output["reason"]] += 1

    def _post(self, lane: Lane, letters: list[Mail], ticket: str, caused: Caused) -> list[str]:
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
