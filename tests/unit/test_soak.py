"""The soak's load in the simulator, where years take seconds."""

import gc
from collections import Counter

import orjson
from aiokafka import ConsumerRecord

from benchmarks.soak.growth import judge
from benchmarks.soak.load import Load
from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.greenlets import AsyncScheduler, run_suspendable
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.interfaces import NullLog
from habitus.engine.records import LaneBatch
from habitus.engine.simulator import Simulator
from habitus.engine.topics import Topics
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy


def growing(events, years, **policy):
    load, simulator, samples = Load(events, years, regulars=4), Simulator(Policy(**policy)), []
    for event in load.prelude():
        simulator.send(event)
    for _ in range(30):
        for event in load.take(events // 30):
            simulator.send(event)
        samples.append(sample := Counter())
        for (kind, *_), bodies in simulator.rows().items():
            sample[f"rows {kind}"] += len(bodies)
            sample[f"bytes {kind}"] += sum(map(len, bodies.values()))
    return {name for name, verdict in judge(samples).items() if verdict["grows"]}


def test_no_kind_of_row_grows_over_the_years():
    assert growing(20_000, years=5) == set()


def test_rows_that_are_never_forgotten_are_noticed():
    for_good = {"uow_retention_days": 100_000, "once_answer_days": 100_000}
    assert {"rows uow", "rows spared"} <= growing(8000, years=1, **for_good)


async def test_a_batch_is_freed_without_the_cycle_collector():
    """Workers seldom run it, so a cycle through a batch would keep all of its records."""

    topics, values = Topics("t."), [b"{garbled", *map(orjson.dumps, Load(3000, 1).take(3000))]
    records = [
        ConsumerRecord(topics.events, 0, offset, 0, 1, None, value, None, 0, 0, [])
        for offset, value in enumerate(values)
    ]
    engine = Engine(InMemoryStore(), NullLog(), EngineConfig(Policy(), topics), AsyncScheduler())
    batch = {Lane("user", 0): LaneBatch({topics.events: records}, {})}
    Engine(InMemoryStore(), NullLog(), EngineConfig(Policy(), topics)).run(batch)  # first uses
    gc.collect()
    gc.disable()
    try:
        await run_suspendable(lambda: engine.run(batch))
        assert gc.collect() == 0
    finally:
        gc.enable()
