"""Deciding how much of a lane's topics can be read without overtaking a record not yet fetched."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aiokafka import ConsumerRecord

_BUFFER_BYTES = 8 * 1024 * 1024


@dataclass(slots=True)
class Cut:
    """A run of records from each topic. No record outside it should have come before one in it."""

    records: dict[str, list[ConsumerRecord]]
    offsets: dict[str, int]  # where each topic goes on


class _Buffer:
    def __init__(self, position: int) -> None:
        self.records: list[ConsumerRecord] = []
        self.position, self.size = position, 0
        self.latest = -math.inf  # a maximum, since a broker's clock may step back

    def take_through(self, horizon: float) -> list[ConsumerRecord]:
        count = len(self.records)
        if self.latest > horizon:
            count = next((n for n, r in enumerate(self.records) if r.timestamp > horizon), count)
        taken, self.records = self.records[:count], self.records[count:]
        self.size = self.size - _size(taken) if self.records else 0
        return taken


def _size(records: Sequence[ConsumerRecord]) -> int:
    return sum(record.serialized_value_size for record in records)


class Merge:
    """An idle topic looks like one whose records have not been fetched yet. Only its end offset
    tells them apart, and only one that was read after the records in hand were fetched: whatever
    was acknowledged before those were sent lies below it.

    Busy topics may never all be read to their ends at once. So ends that were not reached are
    kept, and prove those earlier records safe once the next fetch has passed them.
    """

    def __init__(self, positions: Mapping[str, int], limit: int) -> None:
        self._buffers = {topic: _Buffer(position) for topic, position in positions.items()}
        self._limit = limit
        self._earlier_ends: Mapping[str, int] = dict(positions)
        self._earlier_horizon = -math.inf

    def __bool__(self) -> bool:
        return any(buffer.records for buffer in self._buffers.values())

    def add(self, topic: str, records: Sequence[ConsumerRecord], position: int) -> None:
        """`position` may be past the last record, as after a transaction's marker."""
        buffer = self._buffers[topic]
        if records:
            latest = max(record.timestamp for record in records)
            buffer.latest = max(buffer.latest, latest) if buffer.records else latest
            buffer.records += records
            buffer.size += _size(records)
        buffer.position = position

    def cut(self, ends: Mapping[str, int]) -> Cut | None:
        """`ends` must have been read since the last `add`. A lone topic needs none."""
        horizon = self._proven(ends) if len(self._buffers) > 1 else math.inf
        for buffer in self._buffers.values():
            if len(buffer.records) > self._limit:
                horizon = min(horizon, max(r.timestamp for r in buffer.records[: self._limit]))
        taken = {topic: buffer.take_through(horizon) for topic, buffer in self._buffers.items()}
        offsets = {
            topic: buffer.records[0].offset if buffer.records else buffer.position
            for topic, buffer in self._buffers.items()
        }
        records = {topic: some for topic, some in taken.items() if some}
        return Cut(records, offsets) if records else None

    def full_topics(self) -> list[str]:
        """Those that hold enough for the next cut, so that fetching more would only use memory."""
        return [
            topic
            for topic, buffer in self._buffers.items()
            if (len(buffer.records) > 2 * self._limit or buffer.size > _BUFFER_BYTES)
            and buffer.records[0].timestamp < buffer.latest
        ]

    def _proven(self, ends: Mapping[str, int]) -> float:
        """The latest timestamp up to which nothing is missing."""
        short = self._short_of(ends)
        horizon = min((b.latest - 1 for b in short), default=math.inf)  # more may share that time
        if not self._short_of(self._earlier_ends):
            horizon = max(horizon, self._earlier_horizon)
        in_hand = (buffer.latest for buffer in self._buffers.values() if buffer.records)
        self._earlier_ends, self._earlier_horizon = ends, max(in_hand, default=-math.inf) - 1
        return horizon

    def _short_of(self, ends: Mapping[str, int]) -> list[_Buffer]:
        return [buffer for topic, buffer in self._buffers.items() if buffer.position < ends[topic]]
