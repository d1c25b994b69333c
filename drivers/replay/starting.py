"""Where a replay starts: at the beginning, at a time, or from a backup."""

from typing import NamedTuple

from habitus.drivers.replay.context import ReplayContext
from habitus.drivers.replay.history import Doubts, Lanes, query, read_lanes
from habitus.schemas.errors import HabitusError
from habitus.schemas.partitions import lane_named
from habitus.schemas.times import format_time
from habitus.storage.postgres.backup.file import Backup, Stamp
from habitus.storage.postgres.backup.loading import load
from habitus.storage.postgres.backup.taking import lineage_of
from habitus.storage.postgres.connection import quoted

REBUILT_TABLES = ("lanes", "state", "seen")


class Start(NamedTuple):
    snapshot: Backup | None = None
    since: int | None = None
    allow_gaps: bool = False

    def doubts(self) -> Doubts:
        doubts = Doubts(self.allow_gaps or self.since is not None)
        if self.since is not None:
            doubts.gap(f"it was told to leave out the records before {format_time(self.since)}")
        return doubts


async def prepare(context: ReplayContext, schema: str, snapshot: Backup | None) -> None:
    """Make tables in `schema` that stand in for the live ones from now on."""
    database = context.database
    if snapshot is not None and (reason := await misfit(context, snapshot.stamp)):
        raise HabitusError(f"{snapshot.path} {reason}")
    await database.execute(query(database, "create_tables", into=quoted(schema)))
    await database.look_first_in(schema)
    if snapshot is not None:
        async with database.transaction():
            await load(
                database, snapshot, REBUILT_TABLES, lambda n: context.progress("Rows loaded", n, 0)
            )


async def misfit(context: ReplayContext, stamp: Stamp) -> str | None:
    """Why the live record of batches does not go on from this backup, if it does not."""
    if stamp.lineage != lineage_of(context.installation):
        return "is a backup of another database"
    if stamp.partitions != context.installation.partitions:
        return (
            f"was taken when there were {stamp.partitions} partitions, and now there are "
            f"{context.installation.partitions}"
        )
    live: Lanes = await read_lanes(context.database, live=True)
    for name, then in stamp.lanes.items():
        now = live.get(lane_named(name))
        through = await context.database.value(
            query(context.database, "merged_through"), name, then.batch
        )
        if then.batch > (now.batch if now else 0) or through not in (None, then.through):
            return "holds batches that this database lacks, having been restored from an older one"
    return None
