"""Events that share an id, on lanes that each read at their own pace."""

import random
from collections import defaultdict
from dataclasses import replace

import orjson
import pytest

from habitus.engine import signposts
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.outbox import render
from habitus.engine.records import LaneBatch, LogRecord
from habitus.engine.topics import HOP, ORIGIN, Topics
from habitus.schemas.ids import fingerprint
from habitus.schemas.partitions import Lane, partition_of
from habitus.schemas.policy import Policy
from tests.support.file_commands import File
from tests.support.shared_ids import outcome, sharing_ids, simulated, spans_of

TOPICS = Topics("t.")


class Cluster:
    """An engine for each lane on one store. What one sends may be sent again, as after a crash."""

    def __init__(self, partitions, dice):
        self.config = EngineConfig(Policy(), TOPICS, partitions)
        self.store, self.outputs, self.dice = InMemoryStore(), [], dice
        self.log, self.read_to, self.engines = defaultdict(list), defaultdict(int), {}
        self.earlier_release = set()  # of lanes

    def append(self, topic, partition, value, headers=()):
        records = self.log[topic, partition]
        records.append(LogRecord(topic, partition, len(records), 1, value, None, headers))

    def publish(self, events, headers=()):
        for event in events:
            home = partition_of(event["user_id"], self.config.partitions)
            self.append(TOPICS.events, home, orjson.dumps(event), headers)

    def send(self, commit):
        (items,) = commit.items.values()
        records, _ = render(items, commit.originals, TOPICS)
        self.outputs += [orjson.loads(one.value) for one in records if one.partition is None]
        for one in records * self.dice.choice([1, 1, 1, 1, 2]):
            if one.partition is not None:
                self.append(one.topic, one.partition, one.value, one.headers)

    def step(self):
        """One batch, if anything is unread."""
        if unread := [place for place, some in self.log.items() if self.read_to[place] < len(some)]:
            topic, partition = place = self.dice.choice(unread)
            lane = Lane(TOPICS.side_of(topic), partition)
            records = self.log[place][self.read_to[place] :][: self.dice.choice([1, 3, 20])]
            self.read_to[place] += len(records)
            config = replace(self.config, signposts=lane not in self.earlier_release)
            Engine(self.store, self, config).run({lane: LaneBatch({topic: records}, {})})
        return bool(unread)

    def outcome(self):
        while self.step():
            pass
        return outcome(self.outputs, [(bucket[0], bucket[2]) for bucket in self.store.buckets])

    @property
    def lanes(self):
        return {Lane(side, n) for side in ("user", "role") for n in range(self.config.partitions)}


@pytest.mark.parametrize("partitions", [1, 2, 7])
def test_they_end_as_in_the_simulator_whatever_the_lanes_pace(partitions):
    differing_without = 0
    for seed in range(5):
        events = sharing_ids(dice := random.Random(seed), 8)
        cluster, earlier = Cluster(partitions, dice), Cluster(partitions, dice)
        earlier.earlier_release = earlier.lanes
        cluster.publish(events)
        earlier.publish(events)
        expected = simulated(events)
        assert cluster.outcome() == expected, seed
        differing_without += earlier.outcome() != expected
    assert differing_without


def test_a_file_ends_the_same(tmp_path):
    events = sharing_ids(random.Random(0), 8)
    with File(tmp_path / "habitus.db") as file:
        found = outcome(file.send(*events), file.sql("SELECT kind, owner FROM state"))
    assert found == simulated(events) and found[1]


def test_an_id_counts_once_while_the_workers_are_replaced():
    for seed in range(8):
        events = sharing_ids(dice := random.Random(seed), 8)
        cluster = Cluster(3, dice)
        cluster.earlier_release = cluster.lanes
        cluster.publish(events)
        for lane in dice.sample(sorted(cluster.lanes), 6):
            cluster.step()
            cluster.earlier_release.remove(lane)
        told, traces = cluster.outcome()
        applied = traces | {uow_id for _, uow_id, _ in told if uow_id}
        ids = sorted(event["id"] for event in events if event.get("uow_id") in applied)
        assert ids == sorted({event["id"] for event in events if "uow_id" in event}), seed


def test_an_events_own_fingerprint_still_says_that_it_was_applied():
    cluster = Cluster(3, random.Random(0))
    forged = [(HOP, b"99"), (ORIGIN, b'[["t.events",0,0],1]')]
    cluster.publish([{"id": "x", "user_id": "ida"} | spans_of("shared-0")], forged)
    cluster.step()
    identity = fingerprint("default", "ida", "x")
    assert signposts.first_signpost(identity) in cluster.store.seen
    assert identity not in cluster.store.seen
    assert cluster.outcome()[1] == {"shared-0"} and identity in cluster.store.seen


def test_endless_refusals_of_one_id_are_passed_on_a_bounded_number_of_times():
    cluster = Cluster(7, random.Random(0))
    refused = {"id": "x", "type": "memory-released", "user_id": "ida", "key": "unknown"}
    cluster.dice.choice = lambda some: some[-1] if some[-1] == 20 else some[0]
    cluster.publish([refused | {"role_id": f"r{n}"} for n in range(60)])
    assert cluster.outcome()[0] == {("x", None, "not_found"): 60}
    hops = {int(dict(r.headers).get(HOP, 0)) for some in cluster.log.values() for r in some}
    assert max(hops) == signposts.MOST_HOPS + 1
