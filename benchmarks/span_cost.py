"""What a span costs the core, from its event to what it teaches, beside a live step event.

    python benchmarks/span_cost.py

It needs no services. Each figure is the least processor time of several turns, taken in rotation.
"""

import gc
import time
from collections import Counter, defaultdict

import orjson

from habitus.engine.dispatch import EngineConfig
from habitus.engine.engine import Engine
from habitus.engine.in_memory import InMemoryStore
from habitus.engine.outbox import render
from habitus.engine.records import LaneBatch, LogRecord
from habitus.engine.topics import Topics
from habitus.memory.guidance.records import EXAMPLE_PAGES
from habitus.schemas.partitions import Lane
from habitus.schemas.policy import Policy

TOPICS, NOW = Topics(""), 1_772_445_600_000
STEPS, TURNS, USERS, SPANS_AN_EVENT, EVENTS_A_BATCH = 5000, 5, 50, 50, 500
TICK = {"id": "tick", "type": "tick", "time": NOW + 60_000}


class Worker:
    """One partition. What its lanes send each other comes back in batches, as through Kafka."""

    def __init__(self, store):
        self._engine = Engine(store, self, EngineConfig(Policy(), TOPICS))
        self._waiting, self._offsets = defaultdict(list), Counter()

    def run(self, raws):
        for first in range(0, len(raws), EVENTS_A_BATCH):
            for raw in raws[first : first + EVENTS_A_BATCH]:
                self._append(TOPICS.events, raw)
            while self._waiting:
                topic, records = self._waiting.popitem()
                self._engine.run({Lane(TOPICS.side_of(topic), 0): LaneBatch({topic: records}, {})})

    def send(self, commit):
        if commit.dead_letters:
            raise RuntimeError(f"events were refused: {dict(commit.dead_letters)}")
        for items in commit.items.values():
            for one in render(items, commit.originals, TOPICS)[0]:
                if one.topic in TOPICS.inboxes:
                    self._append(one.topic, one.value, one.headers)

    def _append(self, topic, value, headers=()):
        offset = self._offsets[topic] = self._offsets[topic] + 1
        self._waiting[topic].append(LogRecord(topic, 0, offset, NOW, value, headers=headers))


def live(steps):
    """Runs of so many steps, each of which starts and completes."""
    for run in range(STEPS // steps):
        about = {"user_id": f"user{run % USERS}", "uow_id": f"run{run}", "time": NOW}
        about |= {"agent_id": "support", "role_id": "clerk"}
        for number in range(steps):
            step = {"step": {"id": f"s{number}", "plugin": "crm", "action": f"get{number % 10}"}}
            yield about | step | {"type": "step-started"}
            yield about | step | {"type": "step-completed", "metrics": {"duration_ms": 1}}
        yield about | {"type": "uow-completed", "status": "COMPLETED"}


def traced(steps, spans_an_event=SPANS_AN_EVENT):
    """The same runs, each as a root and a span for each step."""
    for run in range(STEPS // steps):
        common = {"start": NOW * 1000, "status": "COMPLETED", "service": "clerk"}
        call = common | {"kind": "tool", "parent_id": "root", "plugin": "crm"}
        spans = [
            call | {"id": f"{n:016x}", "name": f"crm_get{n % 10}", "end": NOW * 1000 + n}
            for n in range(steps)
        ] + [common | {"id": "root", "kind": "agent", "workflow": "support"}]
        about = {"type": "spans-observed", "user_id": f"run{run}", "uow_id": f"run{run}"}
        about |= {"actor_id": f"user{run % USERS}", "time": NOW}
        for first in range(0, len(spans), spans_an_event):
            yield about | {"spans": spans[first : first + spans_an_event]}


def seconds(raws):
    worker = Worker(store := InMemoryStore())
    gc.collect()
    began = time.process_time()
    worker.run(raws)
    worker.run([orjson.dumps(TICK)])
    took = time.process_time() - began
    if not store.count_by_owner(EXAMPLE_PAGES.kind, "default"):
        raise RuntimeError("nothing was learned")
    return took


def main():
    loads = {"live": live(10), "one span an event": traced(10, spans_an_event=1)}
    loads |= {f"{steps} steps a trace": traced(steps) for steps in (10, 50, 500, 5000)}
    encoded = {
        name: [orjson.dumps(event | {"id": str(n)}) for n, event in enumerate(events)]
        for name, events in loads.items()
    }
    turns = [{name: seconds(raws) for name, raws in encoded.items()} for _ in range(TURNS)]
    least = {name: min(turn[name] for turn in turns) / STEPS for name in encoded}
    event = least.pop("live") / 2
    print(f"{'a live step event':40} {event * 1e6:5.1f} µs")
    for name, span in least.items():
        print(f"a step's span, {name:25} {span * 1e6:5.1f} µs, {span / event:.1f} times that")
    for steps in (50, 500):
        ratio = 10 * least[f"{steps * 10} steps a trace"] / least[f"{steps} steps a trace"]
        print(f"a trace of {steps * 10} steps costs {ratio:.1f} times one of {steps}")


if __name__ == "__main__":
    main()
