"""Batches are made again as they were recorded."""

from itertools import accumulate
from random import Random
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from habitus.streams.merges import Merge, around
from habitus.streams.watermark import WatermarkMerge

TOPICS = ("a", "b", "c")
SIZES = st.lists(st.tuples(*[st.integers(0, 4)] * len(TOPICS)), min_size=1, max_size=8)


@given(SIZES, st.integers().map(Random))
def test_whatever_the_records_times_and_the_fetches(sizes, dice):
    ends = accumulate(sizes, lambda before, size: tuple(map(sum, zip(before, size, strict=True))))
    recorded = [dict(zip(TOPICS, offsets, strict=True)) for offsets in ends]
    log = {
        topic: [
            SimpleNamespace(offset=n, timestamp=dice.randrange(9), serialized_value_size=1)
            for n in range(end + dice.randrange(3))
        ]
        for topic, end in recorded[-1].items()
    }
    positions, batches = dict.fromkeys(TOPICS, 0), []
    merge, lengths = WatermarkMerge(positions, 1, recorded), {t: len(log[t]) for t in TOPICS}
    for _ in range(200):
        for topic in [t for t in dice.sample(TOPICS, 2) if t not in merge.full_topics()]:
            records = log[topic][positions[topic] :][: dice.randrange(1, 4)]
            positions[topic] += len(records)
            merge.add(topic, records, positions[topic])
        if batch := merge.take(lengths):
            batches.append(batch)
        if positions == lengths and not merge:
            break

    wanted = [offsets for offsets, size in zip(recorded, sizes, strict=True) if any(size)]
    assert [batch.offsets for batch in batches[: len(wanted)]] == wanted
    for topic in TOPICS:
        assert [r for batch in batches for r in batch.records.get(topic, ())] == log[topic]


def test_the_latest_owners_batches_hold_as_far_as_none_is_missing():
    merges = [
        Merge(1, 7, 6, [70]),
        Merge(2, 8, 7, [85]),  # refused whole, and then halved
        Merge(2, 8, 7, [80]),
        Merge(2, 9, 8, [90]),
        Merge(1, 8, 7, [81]),  # from a worker that had lost the lane
        Merge(2, 11, 10, [110]),
    ]
    assert around(7, merges, ["a"]) == (7, 10, [{"a": 80}, {"a": 90}])
    assert around(12, merges, ["a"]) == (11, 10, [])
    assert around(3, [], ["a"]) == (0, 0, [])
