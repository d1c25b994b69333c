"""Making a copy the live state, while the workers run.

The copy is first brought to the very batch at which each lane stands, so offsets and the outbox
stay as they are, and nothing is read or sent twice. Then the rows in which the two differ change
places. The live tables stay the same tables, with their views and grants.
"""

from typing import NamedTuple

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.copies import Copy, describe, free_name, honour_erasures, new_copy
from habitus.drivers.replay.fencing import hold_workers, leave_mark
from habitus.drivers.replay.history import Doubts, query, read_lanes
from habitus.drivers.replay.rebuilding import rebuild
from habitus.engine.outbox import pack
from habitus.memory.kernel.tables import TABLES
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.storage.postgres.connection import Pinned, quoted
from habitus.storage.redis.rule_cache import RuleCache

_FEW_RECORDS, _MOST_ROUNDS = 2000, 10
_CUT_SHORT = "a switch with --accept-loss was cut short, and may have passed over records"


class Switched(NamedTuple):
    former: str  # the copy that now holds what was live
    changed_rows: int
    reasons: list[str]
    redis_fault: str | None


async def switch(
    context: ReplayContext, rule_cache: RuleCache, copy: Copy, *, allow_gaps: bool
) -> Switched:
    """The caller excludes other maintenance."""
    database, doubts = context.database, Doubts(allow_gaps, caveats=[*copy.caveats])
    if not copy.ready:
        raise HabitusError(f"the copy {copy.name} was never finished: drop it and build it again")
    if copy.partitions != context.installation.partitions:
        raise HabitusError("the copy was made before `habitus repartition`: build a new one")
    await context.check_hash_key()
    for reason in copy.gaps:
        doubts.gap(reason)
    await database.look_first_in(copy.schema)
    if allow_gaps:  # catching up commits as it goes, and a process that is killed notes no gap
        await describe(database, copy._replace(gaps=[*doubts.gaps, _CUT_SHORT]))
    try:
        for _ in range(_MOST_ROUNDS):
            if await _catch_up(context, doubts) < _FEW_RECORDS:
                break
    finally:
        await describe(database, copy._replace(gaps=doubts.gaps, caveats=doubts.caveats))
    await database.execute("ANALYZE state")

    async with database.transaction():
        await hold_workers(database)
        await _catch_up(context, doubts)
        if await honour_erasures(context, copy):
            doubts.gaps.append("erasures that it had missed were carried out afterwards")
        await database.execute(query(database, "exchange"))
        changed = await database.value("SELECT count(*) FROM exchanged")
        name = await free_name(database, "former")
        former = new_copy(copy.partitions, name, f"the state before {copy.name}")
        caveat = f"at {former.made_at} the state was switched to {copy.name}, which was not exact"
        await leave_mark(database, "switch", caveat=caveat if doubts.gaps else None)
        await _owe_to_redis(database)
        await database.look_first_in(None)
        await database.execute(
            f"ALTER SCHEMA {quoted(copy.schema)} RENAME TO {quoted(former.schema)}"
        )
        await describe(database, former._replace(ready=True))
    return Switched(former.name, changed, doubts.reasons, await _refresh(database, rule_cache))


async def _catch_up(context: ReplayContext, doubts: Doubts) -> int:
    return await rebuild(context, await read_lanes(context.database, live=True), doubts)


async def _owe_to_redis(database: Pinned) -> None:
    """If Redis cannot be reached from here, the workers refresh it when they take their lanes."""
    cached = [kind for kind, table in TABLES.items() if table.in_rule_cache]
    await database.execute(query(database, "note_stale_buckets"), cached)
    for (lane,) in await database.fetch("SELECT DISTINCT lane FROM stale"):
        rows = await database.fetch(query(database, "stale_buckets"), lane)
        await database.execute(query(database, "owe_to_redis"), lane, pack(list(map(tuple, rows))))


async def _refresh(database: Pinned, rule_cache: RuleCache) -> str | None:
    """An idle worker would not notice the switch until its next record."""
    try:
        lanes = [lane for (lane,) in await database.fetch("SELECT lane FROM lanes")]
        fault = await rule_cache.refresh(lanes)
    except Unavailable as error:
        fault = error
    return None if fault is None else str(fault)
