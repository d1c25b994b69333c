"""Noticing that a producer's open transaction holds a lane.

No record from a transaction's first on can be read until it ends. The lane's other topics wait too,
or their records would overtake those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition

log = structlog.get_logger()
_LONG_SECONDS, _REPEAT_SECONDS = 10, 60


@dataclass(slots=True)
class _Held:
    offset: int
    since: float
    report_at: float


class OpenTransactions:
    """`held` has the partitions in which one was open at the last look. No restart frees them."""

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        self.held: dict[TopicPartition, _Held] = {}
        self._clock = clock

    def look(self, reader: AIOKafkaConsumer) -> None:
        """It asks Kafka nothing: each fetch brings these offsets."""
        before, self.held, now = self.held, {}, self._clock()
        for tp in reader.assignment():
            offset, end = reader.last_stable_offset(tp), reader.highwater(tp)
            if offset is None or offset >= end:
                continue
            held = before.get(tp)
            if held is None or held.offset != offset:
                held = _Held(offset, now, now + _LONG_SECONDS)
            self.held[tp] = held
            if now >= held.report_at:
                held.report_at = now + _REPEAT_SECONDS
                log.warning(
                    "waiting",
                    cause="a producer's open transaction holds a lane",
                    topic=tp.topic,
                    partition=tp.partition,
                    offset=offset,
                    records=end - offset,
                    seconds=round(now - held.since),
                )
