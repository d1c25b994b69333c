"""The way to another number of partitions.

A message is addressed to a lane by the old number, so all messages are first delivered under that
number. Only then are the rows given to their new lanes.
"""

from typing import NamedTuple

from aiokafka import TopicPartition

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.draining import OfflineWorker, workers_settings
from habitus.drivers.replay.fencing import hold_workers, leave_mark
from habitus.drivers.replay.history import live_losses, query, read_lanes
from habitus.memory.erasure.tombstones import HORIZON, TOMBSTONES
from habitus.memory.fleet.health import HEALTH
from habitus.memory.guidance.records import QUARANTINED_PATHS
from habitus.memory.kernel.messages import CLOCK
from habitus.memory.kernel.tables import TABLES
from habitus.memory.recall.backlog import ALLOWANCE, INDEX_BACKLOG
from habitus.memory.rules.protection import SUCCESSES
from habitus.memory.rules.records import ROLE_RULES, SHARED_RULES, SWITCHES
from habitus.memory.rules.shared_counts import UNSENT_COUNTS
from habitus.memory.rules.teaching import QUARANTINED_RULES, TEACHERS
from habitus.schemas.errors import HabitusError
from habitus.schemas.partitions import Lane, partition_of, role_key
from habitus.storage.postgres.connection import Database, Pinned
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.admin import check_no_workers, grow_topics
from habitus.streams.rereading import Span

# Every `per_lane` table is in one of these. A row that goes with a user names them as `user_id`.
SAME_ON_EVERY_LANE = [
    table.kind for table in (CLOCK, ROLE_RULES, SWITCHES, QUARANTINED_RULES, TOMBSTONES, HORIZON)
] + [ALLOWANCE.kind, SHARED_RULES.kind, HEALTH.kind, QUARANTINED_PATHS.kind]
WITH_THEIR_USER = [TEACHERS.kind, INDEX_BACKLOG.kind]
STAYING = [UNSENT_COUNTS.kind, SUCCESSES.kind]  # sums, which any lane can send to the tenant
_PAGE = 10_000


class Repartitioned(NamedTuple):
    before: int
    partitions: int
    grown_topics: list[str]
    records: int  # that were waiting, and have been answered


async def repartition(
    context: ReplayContext, pool: Database, rule_cache: RuleCache, partitions: int
) -> Repartitioned:
    """If it is cut short it can be run again. The caller excludes other maintenance."""
    before, recorded = context.installation.partitions, await workers_settings(context)
    if partitions < before:
        raise HabitusError(f"the state is laid out for {before} partitions, which can only grow")
    await context.check_hash_key()
    await check_no_workers(context.settings)
    await _refuse_obstacles(context.database, unsent_too=False)
    grown = await grow_topics(context.settings, partitions)
    if partitions == before:
        return Repartitioned(before, partitions, grown, 0)

    worker = OfflineWorker(context, pool, rule_cache, recorded, silent=False)
    try:
        await _drain(context, worker, context.topics.consumed)
        # Publishers may go on. What they send from here on waits for the workers.
        while await _drain(context, worker, list(context.topics.inbox.values())):
            pass
    finally:
        await worker.close()
    drained = await read_lanes(context.database, live=True)
    await check_no_workers(context.settings)
    async with context.database.transaction():
        await hold_workers(context.database)
        if await read_lanes(context.database, live=True) != drained:
            raise HabitusError("a worker is still running: stop it, and run this again")
        await _refuse_obstacles(context.database, unsent_too=True)
        await lay_out(context.database, before, partitions)
    return Repartitioned(before, partitions, grown, worker.records)


async def lay_out(database: Pinned, before: int, partitions: int) -> None:
    """Within a transaction."""
    await place_rows(database, before, partitions)
    gap = f"the number of partitions was changed from {before} to {partitions}"
    await leave_mark(database, "repartition", gap=gap)


async def place_rows(database: Pinned, before: int, partitions: int) -> None:
    """Within a transaction. `seen` stays: its lanes say where records are, and none has moved."""
    await database.execute(query(database, "create_homes"))
    async with database.connection() as connection:
        owners = await connection.cursor(
            query(database, "owners"), SAME_ON_EVERY_LANE + STAYING, WITH_THEIR_USER
        )
        while page := await owners.fetch(_PAGE):
            homes = [(*owner, _home(partitions, *owner).name) for owner in page]
            await connection.copy_records_to_table("homes", records=homes)
    await database.execute("ANALYZE homes")
    per_lane = SAME_ON_EVERY_LANE + WITH_THEIR_USER + STAYING
    await database.execute(query(database, "move_owned"), per_lane)
    await database.execute(query(database, "move_with_user"), WITH_THEIR_USER)
    copy = query(database, "copy_to_new_lanes")
    await database.execute(copy, SAME_ON_EVERY_LANE, before, partitions)
    await database.execute(query(database, "set_partitions"), partitions)


def _home(partitions: int, side: str, tenant: str, name: str) -> Lane:
    if side == "user":
        return Lane("user", partition_of(name, partitions))
    return Lane("role", partition_of(role_key(tenant, name), partitions))


async def _drain(context: ReplayContext, worker: OfflineWorker, topics: list[str]) -> bool:
    """These topics, as far as they reach now. Says whether there was anything to read."""
    spans, lanes = await context.reader.spans(), await read_lanes(context.database, live=True)
    losses, records = await live_losses(context.database, context.reader, spans), worker.records
    for lane in sorted({Lane(context.topics.side_of(tp.topic), tp.partition) for tp in spans}):
        stored, wanted = lanes[lane].offsets if lane in lanes else {}, {}
        for topic in context.topics.read_by[lane.side]:
            first, end = spans[tp := TopicPartition(topic, lane.partition)]
            at = losses[tp].accepted(context.settings) if tp in losses else stored.get(topic, first)
            wanted[topic] = Span(at, end if topic in topics else at)
        await worker.drain(lane, wanted)
    return worker.records > records


async def _refuse_obstacles(database: Pinned, *, unsent_too: bool) -> None:
    ((unsent, unknown),) = await database.fetch(query(database, "obstacles"), list(TABLES))
    if unknown is not None:
        raise HabitusError(f"the state has rows of a later release ({unknown}): use that release")
    if unsent and unsent_too:
        raise HabitusError("the outbox is not empty, so a worker is still running: stop it")
