"""Whether Kafka still holds the records that stored offsets were counted in.

A topic that is made anew, or cut short by an unclean election, fills the same offsets again. Its
broker stamps those records later than the last one that was read, which is how they are told.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from habitus.engine.interfaces import LastRead
from habitus.schemas.errors import HabitusError, Unavailable
from habitus.schemas.kafka_consumer import Consumer
from habitus.schemas.partitions import Position
from habitus.schemas.settings import Settings
from habitus.streams.reader import KafkaReader

log = structlog.get_logger()
CLOCK_SLACK_MS = 60_000  # between brokers
_OTHERS = "other records than those that were read (it was made anew, or cut short)"
LastReads = Mapping[TopicPartition, LastRead]


class Loss(NamedTuple):
    cause: str
    resume_at: int  # no record that was not read lies before it

    def accepted(self, settings: Settings) -> int:
        """Where to read on, if the settings allow it."""
        if not settings.skip_lost_records:
            raise HabitusError(
                f"{self.cause}; set HABITUS_SKIP_LOST_RECORDS=true to go on regardless"
            )
        log.error("records were lost", cause=self.cause, reading_from=self.resume_at)
        return self.resume_at


def read_before(offsets: Mapping[TopicPartition, int | None], last_read: LastReads) -> LastReads:
    """Without those that an offset has been moved back over."""
    return {tp: last for tp, last in last_read.items() if last[0] < (offsets.get(tp) or 0)}


async def replaced(
    settings: Settings, probe: AIOKafkaConsumer, last_read: LastReads
) -> list[TopicPartition]:
    """Those that hold later records where these were. Usually that takes one small request."""
    if not last_read:
        return []
    later = await probe.offsets_for_times({tp: time + 1 for tp, (_, time) in last_read.items()})
    doubted = {
        tp: Position(tp.topic, tp.partition, offset)
        for tp, (offset, _) in last_read.items()
        if (found := later.get(tp)) is not None and found.offset <= offset
    }
    # A broker's clock may have stepped back, so the record itself decides.
    records = await KafkaReader(settings).read_positions(doubted.values())
    return sorted(
        tp
        for tp, position in doubted.items()
        if position not in records or records[position].timestamp != last_read[tp][1]
    )


async def find_losses(
    settings: Settings,
    probe: AIOKafkaConsumer,
    stored: Mapping[TopicPartition, int | None],
    last_read: LastReads,
    held: Mapping[TopicPartition, tuple[int, int]],
) -> dict[TopicPartition, Loss]:
    """`held` has each partition's first offset and its end."""
    last_read, losses = read_before(stored, last_read), {}
    refilled = await replaced(settings, probe, last_read)
    for tp, at in stored.items():
        first, end = held[tp]
        if at is None or (first <= at <= end and tp not in refilled):
            continue
        holds, resume_at = f"offsets {first} to {end}", first
        if first <= at <= end:
            holds = _OTHERS
        if at > first and tp in last_read:
            since = max(last_read[tp][1] - CLOCK_SLACK_MS, 0)
            found = (await probe.offsets_for_times({tp: since})).get(tp)
            resume_at = min(found.offset if found else end, at, end)
        where = f"{tp.topic} partition {tp.partition}"
        losses[tp] = Loss(
            f"{where} holds {holds}, but Postgres says to read on from {at}", resume_at
        )
    return losses


async def checked_starts(
    settings: Settings,
    probe: AIOKafkaConsumer,
    stored: Mapping[TopicPartition, int | None],
    last_read: LastReads,
    held: Mapping[TopicPartition, tuple[int, int]],
) -> dict[TopicPartition, int]:
    """Where to read on. One differs from its stored offset only if the settings accept a loss."""
    starts = {tp: held[tp][0] if at is None else at for tp, at in stored.items()}
    for tp, loss in (await find_losses(settings, probe, stored, last_read, held)).items():
        starts[tp] = loss.accepted(settings)
    return starts


class Continuity:
    """The same check while a worker reads. It costs nothing while fetch follows fetch."""

    def __init__(
        self, settings: Settings, reader: Consumer, probe: AIOKafkaConsumer, last_read: LastReads
    ) -> None:
        self._settings, self._reader, self._probe = settings, reader, probe
        self._last_read = dict(last_read)

    async def check(self, fetched: Mapping[TopicPartition, Sequence[ConsumerRecord]]) -> None:
        """Raises `Unavailable` unless they follow those before. Starting over says what is lost."""
        if lapsed := self._reader.lapsed.intersection(fetched):
            self._reader.lapsed -= lapsed
            doubted = {tp: self._last_read[tp] for tp in lapsed & self._last_read.keys()}
            for topic, partition in await replaced(self._settings, self._probe, doubted):
                raise Unavailable(f"{topic} partition {partition} holds {_OTHERS}")
        for tp, records in fetched.items():
            self._last_read[tp] = records[-1].offset, records[-1].timestamp
