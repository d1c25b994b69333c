"""Restoring a backup, and bringing it up to date without answering anything a second time.

If the database still has the record of the batches since the backup, that order is followed. If
not, the records are merged anew, silently as far as the consumer group says they were answered.
"""

from dataclasses import dataclass, field

from habitus.agents.replay import copies
from habitus.agents.replay.history import Doubts, query
from habitus.agents.replay.marks import leave_mark
from habitus.agents.replay.recorded import key_id
from habitus.agents.replay.resuming import resume
from habitus.agents.replay.site import Report, Site
from habitus.agents.replay.starting import Start, misfit
from habitus.agents.replay.switching import switch
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.schemas.settings import Settings
from habitus.storage import audit
from habitus.storage.backup.file import Backup
from habitus.storage.backup.loading import load, replace_tables
from habitus.storage.backup.taking import BACKUP_SQL, lineage_of
from habitus.storage.erasures import Tombstone, honour, tombstones
from habitus.storage.migrate import known_tables, migrate
from habitus.storage.mirror import Mirror
from habitus.storage.pinned import Pinned, pinned, quoted
from habitus.storage.sql import SQL
from habitus.storage.store import Installation, policy_with
from habitus.streams.admin import check_no_workers, check_topics, create_topics
from habitus.streams.rereading import Rereader, rereading

# These follow the topics. Over the same installation, the others are newer than the backup's.
_STREAM_TABLES = ("installation", "lanes", "state", "seen", "policies", "merges", "outbox")


@dataclass(slots=True, kw_only=True)
class Choices:
    replace: bool = False
    accept_loss: bool = False
    resend: bool = False
    erasures_from: Backup | None = None


@dataclass(slots=True, kw_only=True)
class Restored:
    order: str  # of the records since the backup: "recorded" or "merged anew"
    records: int  # that were applied again, with nothing sent
    reasons: list[str] = field(default_factory=list)  # why it is not exact
    former: str | None = None  # the copy that holds the state that was replaced


async def restore(
    settings: Settings, mirror: Mirror, backup: Backup, choices: Choices, progress: Report
) -> Restored:
    """All or nothing. Raises `Inexact` for a loss that was not accepted."""
    if backup.stamp.topic_prefix != settings.topic_prefix:
        raise HabitusError(
            f"HABITUS_TOPIC_PREFIX: the backup's offsets are those of {backup.stamp.topic_prefix}*"
        )
    async with pinned(settings.address("postgres_url")) as database, rereading(settings) as reader:
        await database.exclude_other_maintenance()
        restorer = _Restorer(settings, mirror, backup, choices, progress, database, reader)
        return await restorer.run()


@dataclass(slots=True)
class _Restorer:
    settings: Settings
    mirror: Mirror
    backup: Backup
    choices: Choices
    progress: Report
    database: Pinned
    reader: Rereader

    async def run(self) -> Restored:
        present = {name for (name,) in await self.database.fetch(BACKUP_SQL["tables"])}
        used = [
            table
            for table in known_tables()
            if table in present and table != "installation"
            if await self.database.value(f"SELECT EXISTS (SELECT FROM {quoted(table)})")
        ]
        if used and not self.choices.replace:
            raise HabitusError(f"the database is in use (it has rows in {used[0]}): add --replace")
        old = await self._site() if used and "installation" in present else None
        if old and await self._has_the_order(old):
            return await self._in_recorded_order(old)
        await check_no_workers(self.settings)
        await create_topics(
            self.settings.model_copy(update={"partitions": self.backup.stamp.partitions})
        )
        async with self.database.transaction():
            return await self._whole(old)

    async def _has_the_order(self, old: Site) -> bool:
        if await misfit(old, self.backup.stamp):
            return False
        if self.choices.resend or self.choices.erasures_from:
            raise HabitusError(
                "this database still knows what was sent and who was erased: "
                "leave out --resend and --erasures-from"
            )
        return True

    async def _in_recorded_order(self, site: Site) -> Restored:
        name = await copies.free_name(self.database, "restoring")
        start = Start(self.backup, allow_gaps=self.choices.accept_loss)
        copy, records = await copies.build_copy(site, name, start)
        async with (
            copies.dropped_on_failure(self.database, copy),
            audit.audited(self.database, local_principal(), [self._entry()]),
        ):
            done = await switch(site, self.mirror, copy, allow_gaps=start.allow_gaps)
        return Restored(order="recorded", records=records, reasons=done.reasons, former=done.former)

    async def _whole(self, old: Site | None) -> Restored:
        database, stamp, doubts = self.database, self.backup.stamp, Doubts(self.choices.accept_loss)
        await migrate(database)
        stones = await tombstones(database)
        epoch = await database.value("SELECT coalesce(max(epoch), 0) FROM lanes")
        for copy in await copies.list_copies(database):
            await copies.drop_copy(database, copy)
        same = old is not None and lineage_of(old.installation) == stamp.lineage
        tables = list(_STREAM_TABLES) if same else known_tables()
        await replace_tables(
            database, self.backup, tables, lambda n: self.progress("Rows loaded", n, 0)
        )
        await database.execute(query(database, "start_afresh"), epoch)

        site = await self._site()
        assert site is not None
        await site.check_hash_key()
        if old is None or key_id(old.policy) != key_id(site.policy):
            stones = []  # hashed under another key, they name nobody here
        stones += await self._later_erasures()
        partitions = (await check_topics(self.settings)).partitions
        records = await resume(site, self.mirror, partitions, doubts, resend=self.choices.resend)
        if await honour(database, site.policy, partitions, stones):
            doubts.gaps.append(
                "erasures since the backup were carried out apart from their records"
            )
        if doubts.gaps:
            gap = f"the backup of {stamp.taken_at} was restored with a loss"
            await leave_mark(database, "restore", gap=gap)
        await audit.record(database, local_principal(), [self._entry()], "applied")
        return Restored(order="merged anew", records=records, reasons=doubts.reasons)

    async def _later_erasures(self) -> list[Tombstone]:
        if (later := self.choices.erasures_from) is None:
            return []
        if later.stamp.lineage != self.backup.stamp.lineage:
            raise HabitusError(f"--erasures-from: {later.path} is a backup of another database")
        await self.database.execute(query(self.database, "create_tables", into="pg_temp"))
        await self.database.look_first_in("pg_temp")
        await load(self.database, later, ["state"], lambda n: self.progress("Rows loaded", n, 0))
        stones = await tombstones(self.database)
        await self.database.look_first_in(None)
        await self.database.execute("DROP TABLE pg_temp.state, pg_temp.seen, pg_temp.lanes")
        return stones

    async def _site(self) -> Site | None:
        """Of the installation that the database holds at this point."""
        if not (rows := await self.database.fetch(SQL["installation"])):
            return None
        found = Installation(*rows[0])
        policy = policy_with(self.settings, found)
        return Site(self.settings, found, policy, self.database, self.reader, self.progress)

    def _entry(self) -> audit.Entry:
        return audit.Entry("", "restored", f"the backup of {self.backup.stamp.taken_at}")
