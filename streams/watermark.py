"""Deciding how much of a lane's topics can be read without overtaking a record not yet fetched."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from aiokafka import ConsumerRecord

from habitus.engine.records import LaneBatch

_BUFFER_BYTES = 8 * 1024 * 1024
_PROOFS_KEPT = 4


@dataclass(slots=True)
class EndOffsets:
    """End offsets, read when the records up to the timestamp `through` were already in hand."""

    through: float
    ends: Mapping[str, int] | None = None


class _Buffer:
    def __init__(self, position: int) -> None:
        self.records: list[ConsumerRecord] = []
        self.position, self.size = position, 0
        self.latest = -math.inf  # a maximum, since a broker's clock may step back

    def take_through(self, watermark: float) -> list[ConsumerRecord]:
        count = len(self.records)
        if self.latest > watermark:
            count = next((n for n, r in enumerate(self.records) if r.timestamp > watermark), count)
        return self._take(count)

    def take_before(self, offset: int) -> list[ConsumerRecord]:
        return self._take(bisect_left(self.records, offset, key=attrgetter("offset")))

    def _take(self, count: int) -> list[ConsumerRecord]:
        taken, self.records = self.records[:count], self.records[count:]
        self.size = self.size - _size(taken) if self.records else 0
        return taken


def _size(records: Sequence[ConsumerRecord]) -> int:
    return sum(record.serialized_value_size for record in records)


class WatermarkMerge:
    """An idle topic looks like one whose records have not been fetched yet. Only its end offset
    tells them apart, and only one that was read after the records in hand were fetched: whatever
    was acknowledged before those were sent lies below it.

    Busy topics may never all be read to their ends at once. So a proof is kept for a while, and
    frees its records when later fetches have passed its ends.

    `recorded` has the offsets after each batch that was made before. Those are made again first.
    """

    def __init__(
        self, positions: Mapping[str, int], limit: int, recorded: Iterable[Mapping[str, int]] = ()
    ) -> None:
        self.recorded = deque(recorded)
        self._buffers = {topic: _Buffer(position) for topic, position in positions.items()}
        self._limit = limit
        self._proofs: deque[EndOffsets] = deque(maxlen=_PROOFS_KEPT)
        self._unasked = False

    def __bool__(self) -> bool:
        return any(buffer.records for buffer in self._buffers.values())

    @property
    def needs_proof(self) -> bool:
        return self._unasked and len(self._buffers) > 1 and not self.recorded

    def add(self, topic: str, records: Sequence[ConsumerRecord], position: int) -> None:
        """`position` may be past the last record, as after a transaction's marker."""
        buffer = self._buffers[topic]
        if records:
            latest = max(record.timestamp for record in records)
            buffer.latest = max(buffer.latest, latest) if buffer.records else latest
            buffer.records += records
            buffer.size += _size(records)
            self._unasked = True
            before = min(record.timestamp for record in records) - 1
            for proof in self._proofs:  # it says nothing of what came after it
                proof.through = min(proof.through, before)
        buffer.position = position

    def ask(self) -> EndOffsets | None:
        """A proof for the records in hand, if they need one. Read its `ends` after this call."""
        if not self.needs_proof:
            return None
        self._unasked = False
        self._proofs.append(EndOffsets(max(b.latest for b in self._buffers.values() if b.records)))
        return self._proofs[-1]

    def take(self, ends: Mapping[str, int] | None = None) -> LaneBatch | None:
        """What is proved safe. `ends`, if given, must have been read since the last `add`."""
        while self.recorded:
            if any(map(self._is_short, self._buffers)):
                return None
            cut = self.recorded.popleft()
            taken = {t: buffer.take_before(cut.get(t, 0)) for t, buffer in self._buffers.items()}
            if batch := self._as_batch(taken):
                return batch
        if ends is not None and (proof := self.ask()):
            proof.ends = ends
        watermark = math.inf
        if len(self._buffers) > 1:
            watermark = max(map(self._proven, self._proofs), default=-math.inf)
        for buffer in self._buffers.values():
            if len(buffer.records) > self._limit:
                watermark = min(watermark, max(r.timestamp for r in buffer.records[: self._limit]))
        return self._as_batch({t: b.take_through(watermark) for t, b in self._buffers.items()})

    def full_topics(self) -> list[str]:
        """Those that hold enough for the next batch: fetching more would only use memory."""
        return [
            topic
            for topic, buffer in self._buffers.items()
            if (len(buffer.records) > 2 * self._limit or buffer.size > _BUFFER_BYTES)
            and buffer.records[0].timestamp < buffer.latest
            and not (self.recorded and self._is_short(topic))
        ]

    def _is_short(self, topic: str) -> bool:
        """Of the next recorded batch."""
        return self._buffers[topic].position < self.recorded[0].get(topic, 0)

    def _as_batch(self, taken: Mapping[str, list[ConsumerRecord]]) -> LaneBatch | None:
        offsets = {
            topic: buffer.records[0].offset if buffer.records else buffer.position
            for topic, buffer in self._buffers.items()
        }
        records = {topic: some for topic, some in taken.items() if some}
        return LaneBatch(records, offsets) if records else None

    def _proven(self, proof: EndOffsets) -> float:
        """The latest timestamp up to which nothing is missing."""
        if (ends := proof.ends) is None:
            return -math.inf
        short = (b for topic, b in self._buffers.items() if b.position < ends[topic])
        return min([proof.through, *(b.latest - 1 for b in short)])  # more may share that time
