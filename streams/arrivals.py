"""Records, decoded, and the order in which a cut's records are applied."""

import heapq
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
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


@dataclass(slots=True)
class Arrival:
    """With neither `event` nor `refusal`, it is a message from another lane."""

    record: ConsumerRecord
    headers: dict[str, bytes]
    origin: Origin
    event: Event | None = None
    refusal: Refusal | None = None
    order: int = 0


def position_of(record: ConsumerRecord) -> Position:
    return Position(record.topic, record.partition, record.offset)


def read_record(record: ConsumerRecord, topics: Topics, policy: Policy) -> Arrival | None:
    """None for a tombstone or a blank."""
    if not record.value or record.value.isspace():
        return None
    headers = {name: value for name, value in record.headers if value is not None}
    arrival = Arrival(record, headers, Origin(position_of(record), record.timestamp))
    if record.topic in topics.inbox.values():
        if ORIGIN not in headers:
            return arrival
        with suppress(msgspec.DecodeError):
            arrival.origin = _decode_origin(headers[ORIGIN])
    time = _number(headers.get(DEFAULT_TIME))
    try:
        arrival.event = decode_event(
            record.value,
            policy,
            time=time if time is not None and abs(time) < 6e13 else arrival.origin.timestamp,
            topic_type=topics.type_of.get(arrival.origin.position.topic),
            headers=headers,
        )
    except Refusal as refusal:
        arrival.refusal = refusal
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
            latest = max(latest, record.timestamp)
            if arrival := read_record(record, topics, policy):
                arrival.order = latest
                arrivals.append(arrival)
    if len(cut.records) == 1:
        return arrivals
    arrivals.sort(key=attrgetter("order"))
    return [a for _, tied in groupby(arrivals, attrgetter("order")) for a in _untie(list(tied))]


def _untie(tied: list[Arrival]) -> Iterable[Arrival]:
    """Each user's records are sorted among themselves, so that no other user's can hold one up."""
    if tied[0].record.topic == tied[-1].record.topic:
        return tied
    by_user: dict[object, dict[str, list[Arrival]]] = {}
    users = [arrival.event.user_id if arrival.event else None for arrival in tied]
    for user, arrival in zip(users, tied, strict=True):
        by_user.setdefault(user, {}).setdefault(arrival.record.topic, []).append(arrival)
    merged = {user: iter(_merge(list(runs.values()))) for user, runs in by_user.items()}
    return [next(merged[user]) for user in users]


def _merge(runs: list[list[Arrival]]) -> Iterable[Arrival]:
    if len(runs) == 1:
        return runs[0]
    numbered = all(_number(a.headers.get(SEQUENCE)) is not None for run in runs for a in run)

    def key(arrival: Arrival) -> tuple[int, ...]:
        sequence = _number(arrival.headers[SEQUENCE]) if numbered else 0
        event = arrival.event
        return (sequence or 0, *((event.time, _RANKS.get(event.TYPE, -1)) if event else (0, 0)))

    return heapq.merge(*runs, key=key)


def _number(text: bytes | None) -> int | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return None
