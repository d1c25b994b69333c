"""Where a replay starts: at the beginning, at a time, or from a backup."""

from typing import NamedTuple

from habitus.agents.replay.history import Doubts, Lanes, lane_named, query, read_lanes
from habitus.agents.replay.site import Site
from habitus.schemas.errors import HabitusError
from habitus.schemas.times import format_time
from habitus.storage.backup.file import Backup, Stamp
from habitus.storage.backup.loading import load
from habitus.storage.backup.taking import lineage_of
from habitus.storage.pinned import quoted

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


async def prepare(site: Site, schema: str, snapshot: Backup | None) -> None:
    """Make tables in `schema` that stand in for the live ones from now on."""
    database = site.database
    if snapshot is not None and (reason := await misfit(site, snapshot.stamp)):
        raise HabitusError(f"{snapshot.path} {reason}")
    await database.execute(query(database, "create_tables", into=quoted(schema)))
    await database.look_first_in(schema)
    if snapshot is not None:
        async with database.transaction():
            await load(
                database, snapshot, REBUILT_TABLES, lambda n: site.progress("Rows loaded", n, 0)
            )


async def misfit(site: Site, stamp: Stamp) -> str | None:
    """Why the live record of batches does not go on from this backup, if it does not."""
    if stamp.lineage != lineage_of(site.installation):
        return "is a backup of another database"
    if stamp.partitions != site.installation.partitions:
        return (
            f"was taken when there were {stamp.partitions} partitions, and now there are "
            f"{site.installation.partitions}"
        )
    live: Lanes = await read_lanes(site.database, live=True)
    for name, then in stamp.lanes.items():
        now = live.get(lane_named(name))
        through = await site.database.value(
            query(site.database, "merged_through"), name, then.batch
        )
        if then.batch > (now.batch if now else 0) or through not in (None, then.through):
            return "holds batches that this database lacks, having been restored from an older one"
    return None
