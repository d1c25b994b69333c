"""Messages between lanes. A user never reads a role's state, nor a role a user's: they write."""

from typing import Literal, NamedTuple

import msgspec

from habitus.memory.kernel.tables import Part, Record, Table
from habitus.schemas.envelope import Event

# One user, one role, every user lane, the sender's own lane, or the role lane of its number.
Destination = Literal["user", "role", "every_lane", "this_lane", "role_lane"]


class Letter(Part):
    """Travels through Kafka under its class name, which therefore must never change."""


class Mail(msgspec.Struct, kw_only=True):
    """A letter in transit, with what it inherits from the event at the root of its chain."""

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


decode_mail = msgspec.json.Decoder(Mail).decode

EVERY_TENANT = ""


class Sweep(Letter):
    """A tick, as it reaches each lane."""


class Clock(Record):
    latest_tick: int
    wary_until: int | None = None  # an event dated earlier may be an erased user's


class Suspect(NamedTuple):
    """Signal: an event dated before `Clock.wary_until`. A handler may refuse it."""

    event: Event


CLOCK = Table("clock", Clock, per_lane=True)
