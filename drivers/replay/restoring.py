"""Restoring a backup, and bringing it up to date without answering anything a second time.

If the database still has the record of the batches since the backup, that order is followed. If
not, the records are merged anew, silently as far as the consumer group says they were answered.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from aiokafka import TopicPartition

from habitus.drivers.replay import copies
from habitus.drivers.replay.context import ReplayContext, Report
from habitus.drivers.replay.draining import OfflineWorker, workers_settings
from habitus.drivers.replay.erasures import Tombstone, redo_erasures, tombstones
from habitus.drivers.replay.fencing import leave_mark
from habitus.drivers.replay.history import (
    Doubts,
    at_the_beginning,
    live_losses,
    move_lane,
    query,
    read_lanes,
)
from habitus.drivers.replay.repartitioning import lay_out
from habitus.drivers.replay.starting import Start, misfit
from habitus.drivers.replay.switching import switch
from habitus.engine.recorded import key_id, policy_with
from habitus.schemas.access import local_principal
from habitus.schemas.errors import HabitusError
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings
from habitus.service.access import audit
from habitus.storage.postgres.backup.file import Backup
from habitus.storage.postgres.backup.loading import load, replace_tables
from habitus.storage.postgres.backup.taking import BACKUP_SQL, lineage_of
from habitus.storage.postgres.connection import SQL, Forgiving, Pinned, pinned, quoted
from habitus.storage.postgres.migrate import known_tables, migrate
from habitus.storage.postgres.state import Installation
from habitus.storage.redis.rule_cache import RuleCache
from habitus.streams.admin import check_no_workers, check_topics, create_topics, reported_offsets
from habitus.streams.continuity import CLOCK_SLACK_MS
from habitus.streams.rereading import Rereader, Span, rereading

# These follow the topics. Over the same installation, the others are newer than the backup's.
_STREAM_TABLES = ("installation", "lanes", "state", "seen", "policies", "merges", "outbox")


async def resume(
    context: ReplayContext, rule_cache: RuleCache, partitions: int, doubts: Doubts, *, resend: bool
) -> int:
    """Within the restore's transaction. Returns how many records it applied, sending nothing."""
    answered = await reported_offsets(context.settings)
    left = await _mend_offsets(context, await context.reader.spans(), doubts)
    left = {tp: Span(at, min(max(at, answered.get(tp, at)), end)) for tp, (at, end) in left.items()}
    if partitions != context.installation.partitions:
        await _pass_over(context, left, partitions, doubts)
        return 0
    if resend:
        return 0
    recorded = await workers_settings(context)
    worker = OfflineWorker(context, Forgiving(context.database), rule_cache, recorded, silent=True)
    for lane, spans in _by_lane(context, left).items():
        if any(first < end for first, end in spans.values()):
            await worker.drain(lane, spans)
    # Emptying the outbox does not wait for the disk, but the restore must.
    await context.database.execute("SET LOCAL synchronous_commit TO DEFAULT")
    return worker.records


async def _mend_offsets(
    context: ReplayContext, held: Mapping[TopicPartition, Span], doubts: Doubts
) -> dict[TopicPartition, Span]:
    """What is unread of each partition. An offset that Kafka lacks moves to its oldest record."""
    lanes, unread = await read_lanes(context.database, live=True), {}
    latest = max((lane.through for lane in lanes.values()), default=0)
    too_new = await context.reader.first_since(
        latest + CLOCK_SLACK_MS
    )  # for a backup with no `last_read`
    losses = await live_losses(context.database, context.reader, held)
    for lane, spans in _by_lane(context, held).items():
        progress = lanes.get(lane) or at_the_beginning(lane)
        offsets = dict(progress.offsets)
        for topic, (first, end) in spans.items():
            at, tp = offsets.get(topic, 0), TopicPartition(topic, lane.partition)
            where = f"{topic} partition {lane.partition}"
            if at > end or (at > first and (tp in losses or too_new.get(tp, at) < at)):
                doubts.gap(f"{where} is not the one that the backup was read from")
                offsets[topic] = losses[tp].resume_at if tp in losses else first
            elif at < first:
                doubts.gap(f"Kafka no longer has offsets {at} to {first - 1} of {where}")
                offsets[topic] = first
            unread[tp] = Span(offsets.get(topic, first), end)
        if offsets != progress.offsets:
            await move_lane(context.database, replace(progress, offsets=offsets))
    return unread


async def _pass_over(
    context: ReplayContext,
    left: Mapping[TopicPartition, Span],
    partitions: int,
    doubts: Doubts,
) -> None:
    """Messages since the backup may be addressed by either number, so none can be delivered."""
    before, held = context.installation.partitions, await context.reader.spans()
    doubts.gap(
        f"the backup is laid out for {before} partitions and the topics have {partitions}, so "
        "what the workers have answered since cannot be applied again"
    )
    lanes, inboxes = await read_lanes(context.database, live=True), context.topics.inbox.values()
    ends = {tp: held[tp] if tp.topic in inboxes else span for tp, span in left.items()}
    for lane, spans in _by_lane(context, ends).items():
        offsets = {topic: span.end for topic, span in spans.items()}
        await move_lane(
            context.database, replace(lanes.get(lane) or at_the_beginning(lane), offsets=offsets)
        )
    await context.database.execute("DELETE FROM outbox")
    await lay_out(context.database, before, partitions)


def _by_lane(
    context: ReplayContext, spans: Mapping[TopicPartition, Span]
) -> dict[Lane, dict[str, Span]]:
    lanes: dict[Lane, dict[str, Span]] = {}
    for (topic, partition), span in sorted(spans.items()):
        lanes.setdefault(Lane(context.topics.side_of(topic), partition), {})[topic] = span
    return lanes


@dataclass(slots=True, kw_only=True)
class Choices:
    replace: bool = False
    accept_loss: bool = False
    resend: bool = False
    erasures_from: Backup | None = None


@dataclass(slots=True, kw_only=True)
class Restored:
    order: str  # of the records since the backup: "recorded", "merged anew", or in a file "none"
    records: int  # that were applied again, with nothing sent
    reasons: list[str] = field(default_factory=list)  # why it is not exact
    former: str | None = None  # the copy that holds the state that was replaced


async def restore(
    settings: Settings, rule_cache: RuleCache, backup: Backup, choices: Choices, progress: Report
) -> Restored:
    """All or nothing. Raises `Inexact` for a loss that was not accepted."""
    if backup.stamp.topic_prefix != settings.topic_prefix:
        raise HabitusError(
            f"HABITUS_TOPIC_PREFIX: the backup's offsets are those of {backup.stamp.topic_prefix}*"
        )
    async with pinned(settings.address("postgres_url")) as database, rereading(settings) as reader:
        await database.exclude_other_maintenance()
        restorer = _Restorer(settings, rule_cache, backup, choices, progress, database, reader)
        return await restorer.run()


@dataclass(slots=True)
class _Restorer:
    settings: Settings
    rule_cache: RuleCache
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
        old = await self._context() if used and "installation" in present else None
        if old and await self._has_the_order(old):
            return await self._in_recorded_order(old)
        await check_no_workers(self.settings)
        await create_topics(
            self.settings.model_copy(update={"partitions": self.backup.stamp.partitions})
        )
        async with self.database.transaction():
            return await self._whole(old)

    async def _has_the_order(self, old: ReplayContext) -> bool:
        if await misfit(old, self.backup.stamp):
            return False
        if self.choices.resend or self.choices.erasures_from:
            raise HabitusError(
                "this database still knows what was sent and who was erased: "
                "leave out --resend and --erasures-from"
            )
        return True

    async def _in_recorded_order(self, context: ReplayContext) -> Restored:
        name = await copies.free_name(self.database, "restoring")
        start = Start(self.backup, allow_gaps=self.choices.accept_loss)
        copy, records = await copies.build_copy(context, name, start)
        async with (
            copies.dropped_on_failure(self.database, copy),
            audit.audited(self.database, local_principal(), [self._entry()]),
        ):
            done = await switch(context, self.rule_cache, copy, allow_gaps=start.allow_gaps)
        return Restored(order="recorded", records=records, reasons=done.reasons, former=done.former)

    async def _whole(self, old: ReplayContext | None) -> Restored:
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

        context = await self._context()
        assert context is not None
        await context.check_hash_key()
        if old is None or key_id(old.policy) != key_id(context.policy):
            stones = []  # hashed under another key, they name nobody here
        stones += await self._later_erasures()
        partitions = (await check_topics(self.settings)).partitions
        records = await resume(
            context, self.rule_cache, partitions, doubts, resend=self.choices.resend
        )
        if await redo_erasures(database, context.policy, partitions, stones):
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

    async def _context(self) -> ReplayContext | None:
        """Of the installation that the database holds at this point."""
        if not (rows := await self.database.fetch(SQL["installation"])):
            return None
        found = Installation(*rows[0])
        policy = policy_with(self.settings, found.hash_key)
        return ReplayContext(
            self.settings, found, policy, self.database, self.reader, self.progress
        )

    def _entry(self) -> audit.Entry:
        return audit.Entry("", "restored", f"the backup of {self.backup.stamp.taken_at}")
