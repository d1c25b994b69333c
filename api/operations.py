"""How far behind the workers are, and what they have lately answered and refused."""

import heapq
from collections.abc import Callable, Collection
from contextlib import aclosing
from dataclasses import dataclass

import orjson
from aiokafka import TopicPartition

from habitus.api.gateway import Gateway, Session
from habitus.schemas.envelope import Json
from habitus.schemas.lanes import Lane
from habitus.schemas.outputs import DeadLetter, Output, RuleCommand
from habitus.schemas.settings import Settings
from habitus.schemas.times import format_time
from habitus.streams.clients import kafka_errors, new_consumer, running
from habitus.streams.records import partitions_of, read_spans
from habitus.streams.topics import Topics

# How many of a topic's latest records are looked through, over all partitions and tenants.
_COMMANDS_READ, _DEAD_LETTERS_READ = 6000, 600
_ORIGINAL_CHARACTERS = 4000
_SECONDS = 10


@dataclass(frozen=True, slots=True)
class LaneLag:
    lane: str
    lag: int
    read_through: str | None  # the broker's time for the last record that was applied


@dataclass(frozen=True, slots=True)
class Lag:
    """Records that Kafka holds and no worker has applied yet. Tenants share the lanes."""

    total: int
    lanes: list[LaneLag]


async def lag(gateway: Gateway) -> Lag:
    topics = Topics(gateway.settings.topic_prefix)
    held = await _held(gateway.settings, topics.consumed)
    # Read second, so that what was applied in between does not count as waiting.
    rows = await gateway.store.database.fetch("SELECT lane, offsets::text, through FROM lanes")
    applied = {lane: orjson.loads(offsets) for lane, offsets, _ in rows}
    times = {lane: format_time(through) for lane, _, through in rows if through}
    waiting: dict[Lane, int] = {}
    for (topic, partition), (first, end) in held.items():
        lane = Lane(topics.side_of(topic), partition)
        place = max(first, applied.get(lane.name, {}).get(topic, first))
        waiting[lane] = waiting.get(lane, 0) + max(0, end - place)
    lanes = [LaneLag(lane.name, waiting[lane], times.get(lane.name)) for lane in sorted(waiting)]
    return Lag(sum(waiting.values()), lanes)


async def recent_commands(
    session: Session, user_id: str | None, limit: int, *, routine: bool = True
) -> list[Json]:
    """Newest first. A `routine` command is a `proceed` that no rule had a hand in."""

    def keep(command: Json) -> bool:
        ruled = command["rule_id"] or command["delay_ms"] or command.get("shadow")
        return bool(routine or ruled or command["verdict"] != "proceed")

    return await _recent(session, RuleCommand, user_id, limit, _COMMANDS_READ, keep)


async def recent_dead_letters(session: Session, user_id: str | None, limit: int) -> list[Json]:
    """Newest first, each with no more than the start of its `original`."""
    return await _recent(session, DeadLetter, user_id, limit, _DEAD_LETTERS_READ)


async def _recent(
    session: Session,
    kind: type[Output],
    user_id: str | None,
    limit: int,
    depth: int,
    keep: Callable[[Json], bool] = bool,
) -> list[Json]:
    topic = Topics(session.settings.topic_prefix).output_of[kind.TYPE]
    held = await _held(session.settings, [topic], user_id)
    each = max(1, depth // len(held))
    spans = {tp: (max(first, end - each), end) for tp, (first, end) in held.items()}
    newest: list[tuple[int, int, int, Json]] = []
    seen: set[str] = set()  # a worker may send an output again after a crash
    async with aclosing(read_spans(session.settings, spans)) as records:
        async for record in records:
            output = _output(record.value, kind)
            if output is None or output["tenant"] != session.tenant or output["id"] in seen:
                continue
            if user_id in (None, output.get("user_id")) and keep(output):
                seen.add(output["id"])
                heapq.heappush(newest, (record.timestamp, record.partition, record.offset, output))
                if len(newest) > limit:
                    heapq.heappop(newest)
    return [output for *_, output in sorted(newest, reverse=True)]


def _output(raw: bytes | None, kind: type[Output]) -> Json | None:
    """None for a record that habitus did not write."""
    try:
        output = kind.model_validate_json(raw or b"").model_dump(exclude_unset=True)
    except ValueError:
        return None
    if len(output.get("original", "")) > _ORIGINAL_CHARACTERS:
        output |= {"original": output["original"][:_ORIGINAL_CHARACTERS], "truncated": True}
    return output


async def _held(
    settings: Settings, topics: Collection[str], key: str | None = None
) -> dict[TopicPartition, tuple[int, int]]:
    """Each partition's first offset, and the one after its last."""
    async with running(new_consumer(settings)) as consumer, kafka_errors(_SECONDS):
        partitions = await partitions_of(consumer, topics, key)
        firsts = await consumer.beginning_offsets(partitions)
        ends = await consumer.end_offsets(partitions)
    return {tp: (firsts[tp], ends[tp]) for tp in partitions}
