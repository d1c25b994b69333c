"""Decoding a batch's records, putting them in order, and bisecting a batch in that order."""

from contextlib import suppress
from itertools import groupby
from operator import attrgetter

import msgspec
from aiokafka import ConsumerRecord

from habitus.engine.topics import DEFAULT_TIME, ORIGIN, SEQUENCE, TYPES_WITH_A_TOPIC, Topics
from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Event
from habitus.schemas.errors import Refusal, blame
from habitus.schemas.partitions import Lane, Position
from habitus.schemas.policy import Policy
from habitus.streams.watermark import LaneBatch

_RANKS = {name: rank for rank, name in enumerate((*TYPES_WITH_A_TOPIC, "result-flagged"))}
Batch = dict[Lane, LaneBatch]


class Origin(msgspec.Struct, array_like=True):
    """The record that a publisher sent, before any forwarding."""

    position: Position
    timestamp: int


_decode_origin = msgspec.json.Decoder(Origin).decode


class DecodedRecord(msgspec.Struct):
    """With neither `event` nor `refusal`, it is a message from another lane."""

    record: ConsumerRecord
    headers: dict[str, bytes]
    forwarded_from: Origin | None = None
    event: Event | None = None
    refusal: Refusal | None = None
    order: int = 0

    @property
    def origin(self) -> Origin:
        return self.forwarded_from or Origin(position_of(self.record), self.record.timestamp)


def position_of(record: ConsumerRecord) -> Position:
    return Position(record.topic, record.partition, record.offset)


def read_record(record: ConsumerRecord, topics: Topics, policy: Policy) -> DecodedRecord | None:
    """None for a tombstone or a blank."""
    value, topic, time = record.value, record.topic, record.timestamp
    if not value or value.isspace():
        return None
    headers = dict(record.headers)
    if None in headers.values():
        headers = {name: text for name, text in record.headers if text is not None}
    arrival = DecodedRecord(record, headers)
    if topic in topics.inboxes:
        if ORIGIN not in headers:
            return arrival
        with suppress(msgspec.DecodeError):
            origin = arrival.forwarded_from = _decode_origin(headers[ORIGIN])
            topic, time = origin.position.topic, origin.timestamp
    if DEFAULT_TIME in headers:
        given = _number(headers[DEFAULT_TIME])
        time = given if given is not None and abs(given) < 6e13 else time
    try:
        arrival.event = decode_event(
            value, policy, time=time, topic_type=topics.type_of.get(topic), headers=headers
        )
    except Refusal as refusal:
        arrival.refusal = Refusal(refusal.reason, refusal.detail)  # no traceback, so no cycle
    except Exception as error:
        arrival.refusal = blame(error)
    return arrival


def in_order(cut: LaneBatch, topics: Topics, policy: Policy) -> list[DecodedRecord]:
    """By the broker's time, and within a topic by offset. It depends on the records alone, so the
    ranges of offsets that made up each cut are all that a replay needs."""
    arrivals = []
    for topic in sorted(cut.records, key=topics.consumed.index):
        latest = 0
        for record in cut.records[topic]:
            if record.timestamp > latest:
                latest = record.timestamp
            if arrival := read_record(record, topics, policy):
                arrival.order = latest
                arrivals.append(arrival)
    if len(cut.records) == 1:
        return arrivals
    arrivals.sort(key=attrgetter("order"))
    return [a for _, tied in groupby(arrivals, attrgetter("order")) for a in _untie(list(tied))]


def _untie(tied: list[DecodedRecord]) -> list[DecodedRecord]:
    """Each user's records are sorted among themselves, so that no other user's can hold one up."""
    if tied[0].record.topic == tied[-1].record.topic:
        return tied
    places: dict[str | None, list[int]] = {}
    for place, arrival in enumerate(tied):
        places.setdefault(arrival.event.user_id if arrival.event else None, []).append(place)
    for own in places.values():
        if tied[own[0]].record.topic != tied[own[-1]].record.topic:
            for place, arrival in zip(own, _merge([tied[place] for place in own]), strict=True):
                tied[place] = arrival
    return tied


def _merge(arrivals: list[DecodedRecord]) -> list[DecodedRecord]:
    """They come a topic at a time, and each topic keeps its order."""
    numbers = [_number(arrival.headers.get(SEQUENCE)) for arrival in arrivals]
    numbered = None not in numbers
    keyed, highest, topic = [], (0, 0, 0), None
    for place, (number, arrival) in enumerate(zip(numbers, arrivals, strict=True)):
        sequence, event = (number or 0) if numbered else 0, arrival.event
        key = (sequence, event.time, _RANKS.get(event.TYPE, -1)) if event else (sequence, 0, 0)
        if arrival.record.topic != topic or key > highest:
            highest, topic = key, arrival.record.topic
        keyed.append((highest, place))  # no record sorts before an earlier one of its topic
    return [arrivals[place] for _, place in sorted(keyed)]


def _number(text: bytes | None) -> int | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return None


def count_records(cuts: Batch) -> int:
    return sum(len(records) for cut in cuts.values() for records in cut.records.values())


def bisect_batch(cuts: Batch, topics: Topics, policy: Policy) -> tuple[Batch, Batch]:
    """It takes two records or more, and each half has at least one."""
    lanes = list(cuts.items())
    if len(lanes) > 1:
        return dict(lanes[: len(lanes) // 2]), dict(lanes[len(lanes) // 2 :])
    ((lane, cut),) = lanes
    counts = _first_half(cut, topics, policy)
    first = {topic: some[: counts[topic]] for topic, some in cut.records.items() if counts[topic]}
    rest = {t: some[counts[t] :] for t, some in cut.records.items() if counts[t] < len(some)}
    between = cut.offsets | {topic: some[0].offset for topic, some in rest.items()}
    return {lane: LaneBatch(first, between)}, {lane: LaneBatch(rest, cut.offsets)}


def _first_half(cut: LaneBatch, topics: Topics, policy: Policy) -> dict[str, int]:
    """How many of each topic's records. A half must leave no gap in a topic's offsets."""
    ordered = [arrival.record for arrival in in_order(cut, topics, policy)]
    applied = {(record.topic, record.offset) for record in ordered}
    counts = dict.fromkeys(cut.records, 0)
    for topic, records in cut.records.items():
        if (topic, records[0].offset) not in applied:  # a tombstone can go first at any time
            return counts | {topic: 1}
    places = {
        (r.topic, r.offset): n for some in cut.records.values() for n, r in enumerate(some, 1)
    }
    waiting = {topic: sorted(o for t, o in applied if t == topic)[::-1] for topic in cut.records}
    taken, choices = set(), []
    for number, record in enumerate(ordered[:-1], 1):
        taken.add((record.topic, record.offset))
        offsets = waiting[record.topic]
        while offsets and (place := (record.topic, offsets[-1])) in taken:
            taken.remove(place)
            offsets.pop()
            counts[record.topic] = places[place]
        if not taken:
            choices.append((abs(2 * number - len(ordered)), number, dict(counts)))
    # Users' tied records can cross so that no order-keeping split exists. Then any will do.
    return min(choices)[2] if choices else dict.fromkeys(counts, 0) | {ordered[0].topic: 1}
