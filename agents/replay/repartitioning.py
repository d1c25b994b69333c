"""The way to another number of partitions.

A letter is addressed to a lane by the old number, so all letters are first delivered under that
number. Only then are the rows given to their new lanes.
"""

from typing import NamedTuple

from aiokafka import TopicPartition

from habitus.agents.replay.history import query, read_lanes
from habitus.agents.replay.marks import hold_workers, leave_mark
from habitus.agents.replay.site import Site
from habitus.agents.replay.working_off import StandIn, workers_settings
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.kernel.letters import CLOCK
from habitus.memory.kernel.tables import TABLES
from habitus.memory.rules.records import ROLE_RULES, SWITCHES
from habitus.memory.rules.teaching import QUARANTINED_RULES, TEACHERS
from habitus.schemas.errors import HabitusError
from habitus.schemas.lanes import Lane
from habitus.schemas.placement import partition_of, role_key
from habitus.storage.database import Database
from habitus.storage.mirror import Mirror
from habitus.storage.pinned import Pinned
from habitus.streams.admin import check_no_workers, grow_topics
from habitus.streams.rereading import Span

# Every `per_lane` table is one or the other. A row that goes with a user names them as `user_id`.
SAME_ON_EVERY_LANE = [
    table.kind for table in (CLOCK, ROLE_RULES, SWITCHES, QUARANTINED_RULES, TOMBSTONES, HORIZON)
]
WITH_THEIR_USER = [TEACHERS.kind]
_PAGE = 10_000


class Repartitioned(NamedTuple):
    before: int
    partitions: int
    grown_topics: list[str]
    records: int  # that were waiting, and have been answered


async def repartition(site: Site, pool: Database, mirror: Mirror, partitions: int) -> Repartitioned:
    """If it is cut short it can be run again. The caller excludes other maintenance."""
    before, recorded = site.installation.partitions, await workers_settings(site)
    if partitions < before:
        raise HabitusError(f"the state is laid out for {before} partitions, which can only grow")
    await site.check_hash_key()
    await check_no_workers(site.settings)
    await _refuse_obstacles(site.database, unsent_too=False)
    grown = await grow_topics(site.settings, partitions)
    if partitions == before:
        return Repartitioned(before, partitions, grown, 0)

    stand_in = StandIn(site, pool, mirror, recorded, silent=False)
    try:
        await _work_off(site, stand_in, site.topics.consumed)
        # Publishers may go on. What they send from here on waits for the workers.
        while await _work_off(site, stand_in, list(site.topics.inbox.values())):
            pass
    finally:
        await stand_in.close()
    drained = await read_lanes(site.database, live=True)
    await check_no_workers(site.settings)
    async with site.database.transaction():
        await hold_workers(site.database)
        if await read_lanes(site.database, live=True) != drained:
            raise HabitusError("a worker is still running: stop it, and run this again")
        await _refuse_obstacles(site.database, unsent_too=True)
        await lay_out(site.database, before, partitions)
    return Repartitioned(before, partitions, grown, stand_in.records)


async def lay_out(database: Pinned, before: int, partitions: int) -> None:
    """Within a transaction. `seen` stays: its lanes say where records are, and none has moved."""
    await database.execute(query(database, "create_homes"))
    async with database.connection() as connection:
        owners = await connection.cursor(
            query(database, "owners"), SAME_ON_EVERY_LANE, WITH_THEIR_USER
        )
        while page := await owners.fetch(_PAGE):
            homes = [(*owner, _home(partitions, *owner).name) for owner in page]
            await connection.copy_records_to_table("homes", records=homes)
    await database.execute("ANALYZE homes")
    await database.execute(query(database, "move_owned"), SAME_ON_EVERY_LANE + WITH_THEIR_USER)
    await database.execute(query(database, "move_with_user"), WITH_THEIR_USER)
    copy = query(database, "copy_to_new_lanes")
    await database.execute(copy, SAME_ON_EVERY_LANE, before, partitions)
    await database.execute(query(database, "set_partitions"), partitions)
    gap = f"the number of partitions was changed from {before} to {partitions}"
    await leave_mark(database, "repartition", gap=gap)


def _home(partitions: int, side: str, tenant: str, name: str) -> Lane:
    if side == "user":
        return Lane("user", partition_of(name, partitions))
    return Lane("role", partition_of(role_key(tenant, name), partitions))


async def _work_off(site: Site, stand_in: StandIn, topics: list[str]) -> bool:
    """These topics, as far as they reach now. Says whether there was anything to read."""
    spans, lanes = await site.reader.spans(), await read_lanes(site.database, live=True)
    records = stand_in.records
    for lane in sorted({Lane(site.topics.side_of(tp.topic), tp.partition) for tp in spans}):
        stored, wanted = lanes[lane].offsets if lane in lanes else {}, {}
        for topic in site.topics.read_by[lane.side]:
            first, end = spans[TopicPartition(topic, lane.partition)]
            if not (first <= stored.get(topic, first) <= end or site.settings.skip_lost_records):
                raise HabitusError(
                    f"{topic} partition {lane.partition} holds offsets {first} to {end}, but "
                    f"Postgres says to read on from {stored[topic]}; set "
                    "HABITUS_SKIP_LOST_RECORDS=true to go on regardless"
                )
            at = stored.get(topic, first)
            at = at if first <= at <= end else first
            wanted[topic] = Span(at, end if topic in topics else at)
        await stand_in.work_off(lane, wanted)
    return stand_in.records > records


async def _refuse_obstacles(database: Pinned, *, unsent_too: bool) -> None:
    ((unsent, unknown),) = await database.fetch(query(database, "obstacles"), list(TABLES))
    if unknown is not None:
        raise HabitusError(f"the state has rows of a later release ({unknown}): use that release")
    if unsent and unsent_too:
        raise HabitusError("the outbox is not empty, so a worker is still running: stop it")
