"""Records, decoded, and the order in which a cut's records are applied."""

from contextlib import suppress
from itertools import groupby
from operator import attrgetter

import msgspec
from aiokafka import ConsumerRecord

from habitus.schemas.decode import decode_event
from habitus.schemas.envelope import Event
from habitus.schemas.errors import Refusal, blame
from habitus.schemas.lanes import Position
from habitus.schemas.policy import Policy
from habitus.streams.merge import Cut
from habitus.streams.topics import DEFAULT_TIME, ORIGIN, SEQUENCE, TYPES_WITH_A_TOPIC, Topics

_RANKS = {name: rank for rank, name in enumerate((*TYPES_WITH_A_TOPIC, "result-flagged"))}


class Origin(msgspec.Struct, array_like=True):
    """The record that a publisher sent, before any forwarding."""

    position: Position
    timestamp: int


_decode_origin = msgspec.json.Decoder(Origin).decode


class Arrival(msgspec.Struct):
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


def read_record(record: ConsumerRecord, topics: Topics, policy: Policy) -> Arrival | None:
    """None for a tombstone or a blank."""
    value, topic, time = record.value, record.topic, record.timestamp
    if not value or value.isspace():
        return None
    headers = dict(record.headers)
    if None in headers.values():
        headers = {name: text for name, text in record.headers if text is not None}
    arrival = Arrival(record, headers)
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


def in_order(cut: Cut, topics: Topics, policy: Policy) -> list[Arrival]:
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


def _untie(tied: list[Arrival]) -> list[Arrival]:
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


def _merge(arrivals: list[Arrival]) -> list[Arrival]:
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
