"""How late one tenant's answers are while another does wide work, on Kafka, Postgres and Redis.

It exits with 1 if an answer is wrong, or more than half a second later than the fastest at rest.
"""

import argparse
import gc
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import orjson

from benchmarks.fairness.bystander import Bystander, record_of
from benchmarks.fairness.scenes import CHECKED, SCENES, SIZES, USUAL_SIZE, Scene, Script
from benchmarks.speed.broker import PARTITIONS, Engine, Reader
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.contestants import Contestant
from benchmarks.speed.meter import cpu_seconds
from habitus.schemas.envelope import Json
from tests.support.deployment import Deployment
from tests.support.services import running_services

MOST_LATE_MS = 500
_AT_REST_SECONDS = 3
_SENT_AT_ONCE = 20_000  # the producer's queue is bounded
_ENTRIES = "SELECT count(*) FROM workflow_role_attributes WHERE tenant = $1"
_LANES = "SELECT offsets, (SELECT count(*) FROM outbox) FROM lanes"


class Worker(Contestant):
    """One `habitus worker`. Its clock is off, so that a tenant's tick can make months pass."""

    def __init__(self, deployment: Deployment) -> None:
        worker = deployment.start_worker()
        super().__init__("habitus", deployment.settings, worker, worker.log)
        self._deployment, self._engine = deployment, Engine(self.kafka, 5)

    def send(self, events: list[Json]) -> None:
        """In this order, though they are for several topics."""
        for number, (before, event) in enumerate(zip([None, *events], events, strict=False)):
            if number % _SENT_AT_ONCE == 0:
                self._engine.flush()
            if before is not None and before["type"] != event["type"]:
                self._engine.flush()
                self.settle()
            self._engine.send(record_of(event, self.topics))
        self._engine.flush()

    def settle(self) -> None:
        def is_idle() -> bool:
            rows = self._deployment.sql(_LANES)
            read = sum(sum(orjson.loads(offsets).values()) for offsets, _ in rows)
            return not rows[0][1] and read >= sum(sum(reader.ends(topic)) for topic in topics)

        topics = self.topics.consumed
        with closing(Reader(self.kafka, self.answers)) as reader:
            self.wait_until(is_idle)

    def entries(self, tenant: str) -> int:
        return int(self._deployment.sql(_ENTRIES, tenant)[0][0])


def measure(worker: Worker, scene: Scene) -> Json:
    tenant, (*setup, start) = scene.script.tenant, scene.script.events
    bystander = Bystander(worker.kafka, worker.topics, tenant, scene.role)
    worker.send(bystander.script.events + setup)
    worker.settle()
    outputs: list[Json] = []
    took = []

    def work() -> None:
        def has_all() -> bool:
            for reader in readers:
                while (message := reader.poll(0)) is not None:
                    output = orjson.loads(message.value())
                    if output.get("tenant") == tenant and output["type"] in CHECKED:
                        outputs.append(output)
            return len(outputs) >= len(scene.owed)

        began, cpu = time.perf_counter(), cpu_seconds(worker.process)
        worker.send([start])
        worker.wait_until(has_all)
        worker.wait_until(lambda: worker.entries(tenant) == scene.entries_left)
        took.extend([time.perf_counter() - began, cpu_seconds(worker.process) - cpu])

    with bystander, ExitStack() as stack:
        at_rest = bystander.ask_until(lambda: time.sleep(_AT_REST_SECONDS))
        topics = {worker.topics.output_of[output_type] for output_type in CHECKED}
        readers = [stack.enter_context(closing(Reader(worker.kafka, one))) for one in topics]
        for reader in readers:
            reader.listen()
        meanwhile = bystander.ask_until(work)
    scene.check(outputs, worker.entries(tenant))
    answers = {kind: _compare(at_rest[kind], seconds) for kind, seconds in meanwhile.items()}
    return {"seconds": round(took[0], 1), "cpu_seconds": round(took[1], 1), "answers": answers}


def _compare(at_rest: list[float], meanwhile: list[float]) -> dict[str, int]:
    """Lateness counts from the fastest answer at rest, so a busy machine excuses none."""
    seconds = {
        "at_rest_p50_ms": statistics.median(at_rest),
        "at_rest_max_ms": max(at_rest),
        "p50_ms": statistics.median(meanwhile),
        "max_ms": max(meanwhile),
        "late_ms": max(meanwhile) - min(at_rest),
    }
    return {"count": len(meanwhile)} | {name: round(1000 * one) for name, one in seconds.items()}


def _show(name: str, result: Json) -> None:
    print(f"{name}: done in {result['seconds']} s, with {result['cpu_seconds']} s of CPU time")
    for kind, figures in result["answers"].items():
        line = (
            "{count:4} answers, median {p50_ms} ms, worst {max_ms} ms"
            " (at rest {at_rest_p50_ms} and {at_rest_max_ms}): at most {late_ms} ms late"
        )
        print(f"  {kind:26}", line.format(**figures), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fairness", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SCENES, default=list(SCENES), help="scenes (all)")
    add("--size", type=int, help="patterns, or waiting steps (20,000; in `paused` 100,000)")
    add("--out", type=Path, default=Path("build/fairness.json"), help="(build/fairness.json)")
    given = parser.parse_args()
    if given.size is not None and given.size < 1:
        parser.error("--size must be above zero")
    gc.set_threshold(700, 10, 10**9)  # a full collection would pause the timing threads
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that its services end with it
    results = {}
    with (
        running_services() as services,
        tempfile.TemporaryDirectory(prefix="habitus-bench-") as folder,
        Deployment(services, Path(folder), PARTITIONS) as deployment,
    ):
        worker = Worker(deployment)
        for name in dict.fromkeys(given.only):
            size = given.size or SIZES.get(name, USUAL_SIZE)
            try:
                results[name] = measure(worker, SCENES[name](Script(name), size))
            except BenchmarkError as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                return 1
            _show(name, results[name])
        del worker  # and its producer, which would complain of the broker's end
    given.out.parent.mkdir(parents=True, exist_ok=True)
    given.out.write_bytes(orjson.dumps(results, option=orjson.OPT_INDENT_2))
    late = [one["late_ms"] for result in results.values() for one in result["answers"].values()]
    return int(max(late) > MOST_LATE_MS)


if __name__ == "__main__":
    sys.exit(main())
