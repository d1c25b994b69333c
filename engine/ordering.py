"""Decoding a batch's records, putting them in order, and bisecting a batch in that order."""

from contextlib import suppress
from itertools import accumulate, chain, groupby, repeat
from operator import attrgetter
from typing import cast

import msgspec

from habitus.engine.records import Batch, DecodedRecord, LaneBatch, LogRecord, Origin, headers_of
from habitus.engine.topics import DEFAULT_TIME, ORIGIN, SEQUENCE, TYPES_WITH_A_TOPIC, Topics
from habitus.schemas.cloud_events import SPEC_VERSION, has_attributes
from habitus.schemas.decode import decode_event, decode_plain_events
from habitus.schemas.errors import UNREADABLE, Reason, Refusal, blame
from habitus.schemas.policy import Policy
from habitus.schemas.times import check_time

_RANKS = {name: rank for rank, name in enumerate((*TYPES_WITH_A_TOPIC, "result-flagged"))}
_HEEDED = frozenset((DEFAULT_TIME, SPEC_VERSION))  # headers that change what is decoded
_decode_origin = msgspec.json.Decoder(Origin).decode


def read_record(record: LogRecord, topics: Topics, policy: Policy) -> DecodedRecord | None:
    """None for a tombstone or a blank."""
    value, topic, time = record.value, record.topic, record.timestamp
    headers = headers_of(record) if record.headers else {}
    decoded = DecodedRecord(record, headers)
    if not value or value.isspace():
        if UNREADABLE in headers:
            reason, _, detail = headers[UNREADABLE].decode().partition(":")
            decoded.refusal = Refusal(cast(Reason, reason), detail)
            return decoded
        if not has_attributes(headers):  # or else it is a CloudEvent with no data
            return None
        value = b""
    if topic in topics.inboxes:
        if ORIGIN not in headers:
            return decoded
        if origin := _origin(headers[ORIGIN]):
            decoded.forwarded_from, topic, time = origin, origin.position.topic, origin.timestamp
    if DEFAULT_TIME in headers:
        given = _number(headers[DEFAULT_TIME])
        time = given if given is not None and abs(given) < 6e13 else time
    try:
        decoded.event = decode_event(
            value, policy, time=time, topic_type=topics.type_of.get(topic), headers=headers
        )
    except Refusal as refusal:
        decoded.refusal = Refusal(refusal.reason, refusal.detail)  # no traceback, so no cycle
    except Exception as error:
        decoded.refusal = blame(error)
    return decoded


def _origin(header: bytes) -> Origin | None:
    """None for one that no worker can have written, and no dead letter could name."""
    with suppress(ValueError, RecursionError):
        origin = _decode_origin(header)
        topic, *numbers = origin.position
        check_time(origin.timestamp)
        if len(str(topic)) < 250 and all(abs(int(number)) < 2**63 for number in numbers):
            return origin
    return None


def _read_topic(records: list[LogRecord], topics: Topics, policy: Policy) -> list[DecodedRecord]:
    """`read_record` for each, with its `order`. Usually they can all be decoded together."""
    topic, times = records[0].topic, [record.timestamp for record in records]
    headers = [headers_of(record) if record.headers else {} for record in records]
    orders, raws = accumulate(times, max), [record.value for record in records]
    if topic not in topics.inboxes and all(raws) and _HEEDED.isdisjoint(chain(*headers)):
        with suppress(Exception):  # `read_record` lays the blame on the right record
            if events := decode_plain_events(raws, times, policy, topics.type_of.get(topic)):
                nothing = repeat(None)
                return list(map(DecodedRecord, records, headers, nothing, events, nothing, orders))
    found = []
    for record, order in zip(records, orders, strict=True):
        if decoded := read_record(record, topics, policy):
            decoded.order = order
            found.append(decoded)
    return found


def in_order(part: LaneBatch, topics: Topics, policy: Policy) -> list[DecodedRecord]:
    """By the log's time, and within a topic by offset. It depends on the records alone, so the
    ranges of offsets that made up each batch are all that a replay needs."""
    if part.decoded is not None:
        return part.decoded
    records = []
    for topic in sorted(part.records, key=topics.consumed.index):
        if part.records[topic]:
            records += _read_topic(part.records[topic], topics, policy)
    if len(part.records) == 1:
        return records
    records.sort(key=attrgetter("order"))
    ordered: list[DecodedRecord] = []
    for _, same_time in groupby(records, attrgetter("order")):
        tied = list(same_time)
        ordered += tied if tied[0].record.topic == tied[-1].record.topic else _untie(tied)
    return ordered


def _untie(tied: list[DecodedRecord]) -> list[DecodedRecord]:
    """Each user's records are sorted among themselves, so that no other user's can hold one up."""
    places: dict[str | None, list[int]] = {}
    for place, decoded in enumerate(tied):
        places.setdefault(decoded.event.user_id if decoded.event else None, []).append(place)
    for own in places.values():
        if tied[own[0]].record.topic != tied[own[-1]].record.topic:
            for place, decoded in zip(own, _merge([tied[place] for place in own]), strict=True):
                tied[place] = decoded
    return tied


def _merge(records: list[DecodedRecord]) -> list[DecodedRecord]:
    """They come a topic at a time, and each topic keeps its order."""
    numbers = [_number(decoded.headers.get(SEQUENCE)) for decoded in records]
    numbered = None not in numbers
    keyed, highest, topic = [], (0, 0, 0), None
    for place, (number, decoded) in enumerate(zip(numbers, records, strict=True)):
        sequence, event = (number or 0) if numbered else 0, decoded.event
        key = (sequence, event.time, _RANKS.get(event.TYPE, -1)) if event else (sequence, 0, 0)
        if decoded.record.topic != topic or key > highest:
            highest, topic = key, decoded.record.topic
        keyed.append((highest, place))  # no record sorts before an earlier one of its topic
    return [records[place] for _, place in sorted(keyed)]


def _number(text: bytes | None) -> int | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return None


def bisect_batch(batch: Batch, topics: Topics, policy: Policy) -> tuple[Batch, Batch]:
    """It takes two records or more, and each half has at least one."""
    lanes = list(batch.items())
    if len(lanes) > 1:
        return dict(lanes[: len(lanes) // 2]), dict(lanes[len(lanes) // 2 :])
    ((lane, part),) = lanes
    if (decoded := part.decoded) is not None:
        halves = decoded[: len(decoded) // 2], decoded[len(decoded) // 2 :]
        between = part.offsets | {one.record.topic: one.record.offset for one in halves[1][::-1]}
        return {lane: LaneBatch.of(halves[0], between)}, {
            lane: LaneBatch.of(halves[1], part.offsets)
        }
    counts = _first_half(part, topics, policy)
    first = {topic: some[: counts[topic]] for topic, some in part.records.items() if counts[topic]}
    rest = {t: some[counts[t] :] for t, some in part.records.items() if counts[t] < len(some)}
    between = part.offsets | {topic: some[0].offset for topic, some in rest.items()}
    return {lane: LaneBatch(first, between)}, {lane: LaneBatch(rest, part.offsets)}


def _first_half(part: LaneBatch, topics: Topics, policy: Policy) -> dict[str, int]:
    """How many of each topic's records. A half must leave no gap in a topic's offsets."""
    ordered = [decoded.record for decoded in in_order(part, topics, policy)]
    applied = {(record.topic, record.offset) for record in ordered}
    counts = dict.fromkeys(part.records, 0)
    for topic, records in part.records.items():
        if (topic, records[0].offset) not in applied:  # a tombstone can go first at any time
            return counts | {topic: 1}
    places = {
        (r.topic, r.offset): n for some in part.records.values() for n, r in enumerate(some, 1)
    }
    waiting = {topic: sorted(o for t, o in applied if t == topic)[::-1] for topic in part.records}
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
