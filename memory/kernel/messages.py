"""Messages between lanes. A user never reads a role's state, nor a role a user's: they send."""

from typing import Literal

import msgspec

from habitus.memory.kernel.tables import Lane, Record, StoredStruct, Table
from habitus.schemas.envelope import Event
from habitus.schemas.partitions import partition_of, role_key

# One user, one role, every user lane or every role lane, the sender's own lane, or the role lane
# of its number.
Destination = Literal["user", "role", "every_lane", "every_role_lane", "this_lane", "role_lane"]


class Message(StoredStruct):
    """Travels through Kafka under its class name, which therefore must never change."""


class Signal(msgspec.Struct, gc=False):
    """What one agent tells others within a lane. They handle it at once, and it is never stored."""


class Envelope(msgspec.Struct, kw_only=True):
    """A message in transit, with what it inherits from the event at the root of its chain."""

    id: str
    scope: str
    to: Destination
    tenant: str
    owner: str
    root: str
    time: int
    stamp: int
    kind: str
    body: msgspec.Raw


decode_envelope = msgspec.json.Decoder(Envelope).decode


def destinations(sender: Lane, envelope: Envelope, partitions: int) -> list[Lane]:
    match envelope.to:
        case "user":
            return [Lane("user", partition_of(envelope.owner, partitions))]
        case "role":
            return [
                Lane("role", partition_of(role_key(envelope.tenant, envelope.owner), partitions))
            ]
        case "every_lane":
            return [Lane("user", partition) for partition in range(partitions)]
        case "every_role_lane":
            return [Lane("role", partition) for partition in range(partitions)]
        case "this_lane":
            return [sender]
        case "role_lane":
            return [Lane("role", sender.partition)]


EVERY_TENANT = ""


class Sweep(Message):
    """A tick, as it reaches each lane."""


class Clock(Record):
    latest_tick: int
    wary_until: int | None = None  # an event dated earlier may be an erased user's


CLOCK = Table("clock", Clock, per_lane=True)


class Backdated(Signal):
    """An event dated before `Clock.wary_until`. A handler may refuse it."""

    event: Event
