"""Where a restored database goes on reading, when the order since its backup is lost."""

from collections.abc import Mapping
from dataclasses import replace

from aiokafka import TopicPartition

from habitus.agents.replay.history import Doubts, at_the_beginning, move_lane, read_lanes
from habitus.agents.replay.repartitioning import lay_out
from habitus.agents.replay.site import Site
from habitus.agents.replay.working_off import StandIn, workers_settings
from habitus.schemas.lanes import Lane
from habitus.storage.mirror import Mirror
from habitus.storage.pinned import Forgiving
from habitus.streams.admin import reported_offsets
from habitus.streams.rereading import Span

_CLOCK_SLACK_MS = 60_000  # between brokers


async def resume(
    site: Site, mirror: Mirror, partitions: int, doubts: Doubts, *, resend: bool
) -> int:
    """Within the restore's transaction. Returns how many records it applied, sending nothing."""
    answered = await reported_offsets(site.settings)
    left = await _mend_offsets(site, await site.reader.spans(), doubts)
    left = {tp: Span(at, min(max(at, answered.get(tp, at)), end)) for tp, (at, end) in left.items()}
    if partitions != site.installation.partitions:
        await _pass_over(site, left, partitions, doubts)
        return 0
    if resend:
        return 0
    recorded = await workers_settings(site)
    stand_in = StandIn(site, Forgiving(site.database), mirror, recorded, silent=True)
    for lane, spans in _by_lane(site, left).items():
        if any(first < end for first, end in spans.values()):
            await stand_in.work_off(lane, spans)
    # Emptying the outbox does not wait for the disk, but the restore must.
    await site.database.execute("SET LOCAL synchronous_commit TO DEFAULT")
    return stand_in.records


async def _mend_offsets(
    site: Site, held: Mapping[TopicPartition, Span], doubts: Doubts
) -> dict[TopicPartition, Span]:
    """What is unread of each partition. An offset that Kafka lacks moves to its oldest record."""
    lanes, unread = await read_lanes(site.database, live=True), {}
    latest = max((lane.through for lane in lanes.values()), default=0)
    too_new = await site.reader.first_since(latest + _CLOCK_SLACK_MS)
    for lane, spans in _by_lane(site, held).items():
        progress = lanes.get(lane) or at_the_beginning(lane)
        offsets = dict(progress.offsets)
        for topic, (first, end) in spans.items():
            at, tp = offsets.get(topic, 0), TopicPartition(topic, lane.partition)
            where = f"{topic} partition {lane.partition}"
            if at > end or (at > first and too_new.get(tp, at) < at):
                doubts.gap(f"{where} is not the one that the backup was read from")
                offsets[topic] = first
            elif at < first:
                doubts.gap(f"Kafka no longer has offsets {at} to {first - 1} of {where}")
                offsets[topic] = first
            unread[tp] = Span(offsets.get(topic, first), end)
        if offsets != progress.offsets:
            await move_lane(site.database, replace(progress, offsets=offsets))
    return unread


async def _pass_over(
    site: Site,
    left: Mapping[TopicPartition, Span],
    partitions: int,
    doubts: Doubts,
) -> None:
    """Letters since the backup may be addressed by either number, so none can be delivered."""
    before, held = site.installation.partitions, await site.reader.spans()
    doubts.gap(
        f"the backup is laid out for {before} partitions and the topics have {partitions}, so "
        "what the workers have answered since cannot be applied again"
    )
    lanes, inboxes = await read_lanes(site.database, live=True), site.topics.inbox.values()
    ends = {tp: held[tp] if tp.topic in inboxes else span for tp, span in left.items()}
    for lane, spans in _by_lane(site, ends).items():
        offsets = {topic: span.end for topic, span in spans.items()}
        await move_lane(
            site.database, replace(lanes.get(lane) or at_the_beginning(lane), offsets=offsets)
        )
    await site.database.execute("DELETE FROM outbox")
    await lay_out(site.database, before, partitions)


def _by_lane(site: Site, spans: Mapping[TopicPartition, Span]) -> dict[Lane, dict[str, Span]]:
    lanes: dict[Lane, dict[str, Span]] = {}
    for (topic, partition), span in sorted(spans.items()):
        lanes.setdefault(Lane(site.topics.side_of(topic), partition), {})[topic] = span
    return lanes
