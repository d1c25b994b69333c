"""One drain: pause a warm contestant, publish a backlog, let it go on, and check its answers."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import orjson
import psutil

from benchmarks.speed.broker import Engine, Reader, encoded
from benchmarks.speed.contestants import Contestant, Habitus
from benchmarks.speed.load import Traffic
from benchmarks.speed.meter import cpu_seconds, peak_megabytes

Figures = dict[str, float]

_STORED = """
SELECT (pg_current_wal_lsn() - '0/0')::float8, pg_total_relation_size('state'),
       pg_total_relation_size('seen')"""


def drain(
    contestant: Contestant, traffic: Traffic, servers: dict[str, psutil.Process], pause: bool = True
) -> Figures:
    """The time runs from the end of the pause to the broker's timestamp of the last output."""
    count, owed = len(traffic.events), contestant.owes(traffic)
    engine, records = Engine(contestant.kafka, 2), encoded(traffic.events, contestant.topics)
    metered = {"worker": contestant.process, **servers}
    learned = contestant.topics.output_of["memory-changed"]
    with (
        closing(Reader(contestant.kafka, contestant.answers)) as answers,
        closing(Reader(contestant.kafka, learned)) as changes,
    ):
        stored = _stored(contestant)
        with _paused(contestant.process, pause):
            for record in records:
                engine.send(record)
            engine.flush()
            cpu = {name: cpu_seconds(process) for name, process in metered.items()}
            started = time.time()
        contestant.wait_until(lambda: answers.written() >= owed)
        contestant.settle()
        cpu = {name: cpu_seconds(process) - cpu[name] for name, process in metered.items()}
        stored = {name: size - stored[name] for name, size in _stored(contestant).items()}
        replies, later = list(answers.read(owed)), list(changes.read(changes.written()))
    contestant.check(traffic, [orjson.loads(reply.value()) for reply in replies])
    ended = max(message.timestamp()[1] for message in replies + later) / 1000
    return {
        "events_per_second": count / (ended - started),
        **{f"{name}_cpu_us": seconds / count * 1e6 for name, seconds in cpu.items()},
        "peak_mb": peak_megabytes(contestant.process),
        **{name: size / count for name, size in stored.items()},
        "event_bytes": sum(len(record.value) for record in records) / count,
        "answer_bytes": sum(map(len, replies)) / count,
    }


@contextmanager
def _paused(process: psutil.Process, pause: bool) -> Iterator[None]:
    """For less than a session's time-out, so it keeps its partitions and its caches."""
    if pause:
        process.suspend()
    try:
        yield
    finally:
        process.resume()


def _stored(contestant: Contestant) -> Figures:
    if not isinstance(contestant, Habitus):
        return {}
    (sizes,) = contestant.deployment.sql(_STORED)
    return dict(zip(("wal_bytes", "state_bytes", "seen_bytes"), sizes, strict=True))
