"""However its commits overlap or fail, a worker ends as if it had taken one record at a time."""

import asyncio
import random
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import orjson
import pytest
from aiokafka import ConsumerRecord

from habitus.drivers.stack import pipeline
from habitus.drivers.stack.runner import Runner
from habitus.engine import engine
from habitus.engine.dispatch import EngineConfig
from habitus.engine.greenlets import run_suspendable, wait_for
from habitus.engine.records import LaneBatch
from habitus.engine.ticks import tick_message
from habitus.engine.topics import Topics
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane, partition_of
from habitus.schemas.policy import Policy
from habitus.schemas.settings import Settings
from habitus.schemas.times import DAY, parse_time
from habitus.streams.watermark import WatermarkMerge
from tests.support.unsteady import POISON, Services
from tests.support.workload import workload

SETTINGS, POLICY = Settings.model_construct(), Policy()
TOPICS = Topics(SETTINGS.topic_prefix)
CONFIG = EngineConfig(POLICY, TOPICS, 2)
LANES = [Lane("user", 0), Lane("user", 1)]


def write_logs(poisoned):
    """Questions, answers and runs, with repeats, garbage, and ticks that find rows due."""
    logs, dice = {lane: defaultdict(list) for lane in LANES}, random.Random(0)
    events = workload(12, users=5)
    clock = iter(range(parse_time(events[0]["time"]) + 999 * DAY, 2**62))

    def append(lane, topic, value):
        log, time = logs[lane][topic], next(clock)
        log.append(
            ConsumerRecord(
                topic, lane.partition, len(log), time, 1, b"", value, 0, 0, len(value), ()
            )
        )

    for number, event in enumerate(events):
        lane, topic = LANES[partition_of(event["user_id"], 2)], TOPICS.for_type(event["type"])
        for _ in range(dice.choice([1, 1, 1, 2])):
            append(lane, topic, orjson.dumps(event))
        if number % 20 == 19:
            append(lane, TOPICS.inbox["user"], tick_message(parse_time(event["time"]) + 400 * DAY))
            append(lane, topic, b"{garbled")
        if poisoned and number % 25 == 10:
            poison = {"id": f"p{number}", "type": "step-started", "step": {"id": "a"}}
            append(lane, TOPICS.events, orjson.dumps(event | poison | {"uow_id": POISON}))
    return logs


def batches_from(logs, offsets, limit):
    merges, ends = {}, {}
    for lane, log in logs.items():
        starts = {topic: offsets[lane].get(topic, 0) for topic in log}
        merges[lane], ends[lane] = WatermarkMerge(starts, limit), {t: len(log[t]) for t in log}
        for topic, records in log.items():
            merges[lane].add(topic, records[starts[topic] :], len(records))
    while batches := {lane: cut for lane in logs if (cut := merges[lane].take(ends[lane]))}:
        yield batches


class Unhurried:
    """A store and a log that finish each call before they return."""

    def __init__(self, services):
        self._services = services
        self.load, self.scan, self.due = services.load, services.scan, services.due

    def already_seen(self, fingerprints):
        return wait_for(self._services.already_seen(fingerprints))

    def commit(self, commit):
        wait_for(self._services.commit([commit]))

    def send(self, commit):
        sent = wait_for(self._services.send(commit.outbox, list(chain(*commit.items.values())), {}))
        wait_for(self._services.mark_sent(sent))


async def one_at_a_time(logs):
    services = Services(random.Random(0))
    plain = engine.Engine(Unhurried(services), Unhurried(services), CONFIG)
    plain.progress = services.take(LANES)
    for lane, log in logs.items():
        offsets = dict.fromkeys(log, 0)
        for record in sorted(chain(*log.values()), key=lambda record: record.timestamp):
            offsets = offsets | {record.topic: record.offset + 1}
            batches = {lane: LaneBatch({record.topic: [record]}, offsets)}
            plain.forget()
            await run_suspendable(partial(plain.run, batches))
    return services


async def pipelined(logs, seed, failing):
    """As a feed does: after a failure or a rebalance, claim and read on from what is stored."""
    dice = random.Random(seed)
    services = Services(dice, failing=failing, longest_wait=dice.choice([10, 200]))
    config = replace(CONFIG, cache_rows=dice.choice([1, 1, 1000]))
    runner = Runner(config, services, services, services)
    for _ in range(200):
        with suppress(Unavailable):
            for batches in batches_from(logs, await runner.claim(set(LANES)), dice.randint(1, 4)):
                runner.check()
                async with runner.busy:
                    await runner.run(batches)
                assert_only_what_is_stored_is_reported(runner, services)
                if dice.random() < failing:
                    services.take([dice.choice(LANES)])
                if dice.random() < failing:
                    break
            else:
                await runner.finish()
                runner.check()
                return services
    pytest.fail("it never got to the end")


def assert_only_what_is_stored_is_reported(runner, services):
    for lane, offsets in runner.sent.items():
        assert all(at <= services.lanes[lane.name].offsets[t] for t, at in offsets.items())


def outcome(services):
    assert not services.outbox
    return (
        services.state.buckets,
        services.seen,
        {name: lane.offsets for name, lane in services.lanes.items()},
        {name: list(items) for name, items in services.delivered.items()},
    )


@pytest.fixture(autouse=True)
def small_batches_are_treated_as_large_ones(monkeypatch):
    monkeypatch.setattr(pipeline, "_MARK_SECONDS", 0)
    monkeypatch.setattr(engine, "_WORTH_A_LOOK_UP", 3)
    monkeypatch.setattr(engine, "_AT_A_STRETCH", 2)


@pytest.mark.parametrize("poisoned", [False, True])
@pytest.mark.parametrize("failing", [0, 0.01])
async def test_the_end_is_that_of_one_record_at_a_time(failing, poisoned):
    logs = write_logs(poisoned)
    wanted = outcome(await one_at_a_time(logs))
    async with asyncio.timeout(60):
        runs = [await pipelined(logs, seed, failing) for seed in range(6)]
    for seed, services in enumerate(runs):
        assert outcome(services) == wanted, f"seed {seed}"

    assert poisoned or any(services.merged_commits for services in runs)
    assert any(services.reads_beside_a_commit for services in runs)
    assert any(services.failures for services in runs) == bool(failing)
    refused = [item for items in wanted[3].values() for item in items if b"internal_error" in item]
    assert bool(refused) == poisoned
