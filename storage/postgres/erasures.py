"""Erasure beyond the workers' lanes: in the tables beside `state`, and in a copy that missed it."""

from collections import deque
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec

from habitus.agents.topology import new_core
from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.memory.erasure.messages import EraseRows, PlantTombstone
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES, pseudonym
from habitus.memory.erasure.tombstones import Tombstone as Stone
from habitus.memory.kernel.messages import Destination, Envelope, Message, destinations
from habitus.memory.kernel.state import State
from habitus.memory.kernel.tables import encode
from habitus.memory.procedures.catalogue import LISTINGS
from habitus.memory.roles.records import ARCHIVE, HOLDERS
from habitus.memory.roles.scratch import SCRATCH
from habitus.memory.uows import PATH_PIECES, UOWS
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy
from habitus.service.access import audit
from habitus.service.parked import ERASURE_SQL, parked
from habitus.storage.postgres.connection import Connection, Database
from habitus.storage.postgres.state import PostgresSource

_NAMING_OTHERS = [table.kind for table in (HOLDERS, ARCHIVE, LISTINGS, SCRATCH, UOWS, PATH_PIECES)]


class Tombstone(NamedTuple):
    tenant: str
    digest: str
    at: int


async def tombstones(database: Connection) -> list[Tombstone]:
    """Each person's latest, even if only the first lane has it yet."""
    latest: dict[tuple[str, str], int] = {}
    for tenant, _, digest, body in await database.fetch(
        ERASURE_SQL["of_every_tenant"], TOMBSTONES.kind
    ):
        at = TOMBSTONES.decode(body).at
        latest[tenant, digest] = max(at, latest.get((tenant, digest), at))
    return sorted(Tombstone(*person, at) for person, at in latest.items())


async def erasure_counts(database: Database) -> dict[str, int]:
    """For each tenant that has erased anyone, a number that changes whenever it does again."""
    counts: dict[str, int] = {}
    for tenant, _, _, body in await database.fetch(ERASURE_SQL["of_every_tenant"], HORIZON.kind):
        counts[tenant] = counts.get(tenant, 0) + HORIZON.decode(body).count
    return counts


async def named_beside(database: Database, tenant: str) -> dict[str, int]:
    """Whom the tables beside `state` name, each with the time of the oldest such row."""
    since: dict[str, int] = dict(await database.fetch(ERASURE_SQL["named_beside"], tenant))
    async for output in parked(database, tenant):
        for name in output.people():
            since[name] = min(output.time, since.get(name, output.time))
    return since


async def forget_beside(database: Database, tenant: str, user_id: str) -> None:
    await database.execute(ERASURE_SQL["leave_queue"], tenant, user_id)
    theirs = [output.id async for output in parked(database, tenant) if user_id in output.people()]
    await database.execute(ERASURE_SQL["unpark"], theirs)
    await audit.forget_user(database, tenant, user_id)


async def honour(
    database: Database, policy: Policy, partitions: int, stones: Collection[Tombstone]
) -> int:
    """Carry out the erasures that a database lacks, and say how many. No worker may be using it."""
    have = {stone[:2]: stone.at for stone in await tombstones(database)}
    missed = [stone for stone in stones if have.get(stone[:2], stone.at - 1) < stone.at]
    names = {
        pseudonym(policy, tenant, name): name
        for tenant in {stone.tenant for stone in missed}
        for (name,) in await database.fetch(ERASURE_SQL["people"], tenant, _NAMING_OTHERS)
        if name
    }
    for stone in missed:
        async with database.connection() as connection, connection.transaction():
            mail = _redo(stone, names.get(stone.digest))
            await run_suspendable(partial(_follow, connection, policy, partitions, mail))
    return len(missed)


def _redo(stone: Tombstone, name: str | None) -> Envelope:
    """It names no request, so the event itself still acts if Kafka turns out to have it."""
    to: Destination = "every_lane"
    letter: Message = PlantTombstone(digest=stone.digest, stone=Stone(at=stone.at))
    if name is not None:
        to, letter = "user", EraseRows(stone=Stone(at=stone.at))
    return Envelope(
        id=stone.digest,
        scope=stone.digest,
        to=to,
        tenant=stone.tenant,
        owner=name or "",
        root=stone.digest,
        time=stone.at,
        stamp=stone.at,
        kind=type(letter).__name__,
        body=msgspec.Raw(encode(letter)),
    )


def _follow(connection: Connection, policy: Policy, partitions: int, first: Envelope) -> None:
    """The letter and all that it causes, on every lane. Outputs go nowhere."""
    core = new_core(State(PostgresSource(connection)), policy)
    post = deque([(Lane("user", 0), first)])
    while post:
        sender, mail = post.popleft()
        for lane in destinations(sender, mail, partitions):
            post.extend((lane, further) for further in core.deliver(lane, mail).messages)
            for address, home, body, due in core.state.take_changes():
                if body is None:
                    wait_for(connection.execute(ERASURE_SQL["delete_row"], *address))
                else:
                    row = *address, home.name, due, body.decode()
                    wait_for(connection.execute(ERASURE_SQL["put_row"], *row))
