"""Splitting a batch that cannot be committed whole, without changing any user's order."""

from habitus.schemas.lanes import Lane
from habitus.schemas.policy import Policy
from habitus.streams.arrivals import in_order
from habitus.streams.merge import Cut
from habitus.streams.topics import Topics

Cuts = dict[Lane, Cut]


def count_records(cuts: Cuts) -> int:
    return sum(len(records) for cut in cuts.values() for records in cut.records.values())


def halves(cuts: Cuts, topics: Topics, policy: Policy) -> tuple[Cuts, Cuts]:
    """It takes two records or more, and each half has at least one."""
    lanes = list(cuts.items())
    if len(lanes) > 1:
        return dict(lanes[: len(lanes) // 2]), dict(lanes[len(lanes) // 2 :])
    ((lane, cut),) = lanes
    counts = _first_half(cut, topics, policy)
    first = {topic: some[: counts[topic]] for topic, some in cut.records.items() if counts[topic]}
    rest = {t: some[counts[t] :] for t, some in cut.records.items() if counts[t] < len(some)}
    between = cut.offsets | {topic: some[0].offset for topic, some in rest.items()}
    return {lane: Cut(first, between)}, {lane: Cut(rest, cut.offsets)}


def _first_half(cut: Cut, topics: Topics, policy: Policy) -> dict[str, int]:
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
