"""Carrying erasures out in a copy of the state that has missed them."""

import math
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

import msgspec

from habitus.drivers.replay.history import QUERIES
from habitus.drivers.replay.offline import OfflineStore
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.greenlets import run_suspendable
from habitus.engine.interfaces import Commit, StateStore
from habitus.engine.records import LaneBatch, LogRecord
from habitus.engine.topics import Topics
from habitus.memory.erasure.messages import EraseRows, PlantTombstone
from habitus.memory.erasure.tombstones import TOMBSTONES, pseudonym
from habitus.memory.erasure.tombstones import Tombstone as Stone
from habitus.memory.guidance.records import EXAMPLE_PAGES
from habitus.memory.kernel.messages import Destination, Envelope, Message, destinations
from habitus.memory.kernel.tables import encode
from habitus.memory.procedures.catalogue import LISTINGS
from habitus.memory.roles.records import ARCHIVE, HOLDERS
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.traces.records import TRACES
from habitus.memory.uows import PATH_PIECES, UOWS
from habitus.schemas.errors import HabitusError
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from habitus.storage.postgres.connection import Database

NAMING_OTHERS = [
    table.kind
    for table in (HOLDERS, ARCHIVE, LISTINGS, SCRATCH, UOWS, PATH_PIECES, EXAMPLE_PAGES, TRACES)
]


class Tombstone(NamedTuple):
    tenant: str
    digest: str
    at: int


async def tombstones(database: Database) -> list[Tombstone]:
    """Each person's latest, even if only the first lane has it yet."""
    latest: dict[tuple[str, str], int] = {}
    for tenant, _, digest, body in await database.query("of_every_tenant", TOMBSTONES.kind):
        at = TOMBSTONES.decode(body).at
        latest[tenant, digest] = max(at, latest.get((tenant, digest), at))
    return sorted(Tombstone(*person, at) for person, at in latest.items())


async def redo_erasures(
    database: Database, policy: Policy, partitions: int, stones: Collection[Tombstone]
) -> int:
    """Carry out the erasures that a database lacks, and say how many. No worker may be using it."""
    have = {stone[:2]: stone.at for stone in await tombstones(database)}
    missed = [stone for stone in stones if have.get(stone[:2], stone.at - 1) < stone.at]
    names = {
        pseudonym(policy, tenant, name): name
        for tenant in {stone.tenant for stone in missed}
        for (name,) in await database.fetch(QUERIES["people"], tenant, NAMING_OTHERS)
        if name
    }
    named = [(stone, names.get(stone.digest)) for stone in missed]
    await run_suspendable(partial(erase_again, _StateOnly(database), policy, partitions, named))
    return len(missed)


def erase_again(
    store: StateStore,
    policy: Policy,
    partitions: int,
    stones: Iterable[tuple[Tombstone, str | None]],
) -> None:
    """Each comes with its person's name, unless the store holds it nowhere."""
    topics = Topics("")
    config = EngineConfig(
        policy, topics, partitions, loopback=True, most_output=math.inf, replaying=True
    )
    engine = Engine(store, _Checked(), config)
    for stone, name in stones:
        envelope = _redo(stone, name)
        record = LogRecord(inbox := topics.inbox["user"], 0, 0, stone.at, encode(envelope))
        lanes = destinations(Lane("user", 0), envelope, partitions)
        engine.run({lane: LaneBatch({inbox: [record]}, {}) for lane in lanes})


class _StateOnly(OfflineStore):
    def commit(self, commit: Commit) -> None:
        super().commit(Commit({}, commit.rows, []))


class _Checked:
    """Outputs go nowhere, but an erasure that failed must not pass for done."""

    def send(self, commit: Commit) -> None:
        if commit.dead_letters:
            raise HabitusError("an erasure could not be carried out in the restored state")


def _redo(stone: Tombstone, name: str | None) -> Envelope:
    """It names no request, so the event itself still acts if Kafka turns out to have it."""
    to: Destination = "every_lane"
    message: Message = PlantTombstone(digest=stone.digest, stone=Stone(at=stone.at))
    if name is not None:
        to, message = "user", EraseRows(stone=Stone(at=stone.at))
    return Envelope(
        id=stone.digest,
        scope=stone.digest,
        to=to,
        tenant=stone.tenant,
        owner=name or "",
        root=stone.digest,
        time=stone.at,
        stamp=stone.at,
        kind=type(message).__name__,
        body=msgspec.Raw(encode(message)),
    )
