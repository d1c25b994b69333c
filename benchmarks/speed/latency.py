"""Publish-to-command times at a steady rate."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import orjson

from benchmarks.speed.broker import Engine, Reader, encoded
from benchmarks.speed.check import BenchmarkError
from benchmarks.speed.contestants import Contestant
from benchmarks.speed.drain import Figures
from benchmarks.speed.load import Traffic

_PATIENCE_SECONDS = 30


def percentiles(seconds: list[float]) -> Figures:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50_ms": cuts[49] * 1000, "p99_ms": cuts[98] * 1000, "max_ms": max(seconds) * 1000}


def sleep_until(moment: float) -> None:
    if (left := moment - time.perf_counter()) > 0:
        time.sleep(left)


def stream_latency(contestant: Contestant, traffic: Traffic, rate: float) -> Figures:
    """From when a step event was due to be sent until a consumer has its first answer."""
    engine, records = Engine(contestant.kafka, 0), encoded(traffic.events, contestant.topics)
    with (
        closing(Reader(contestant.kafka, contestant.answers)) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        reader.listen()
        listening = pool.submit(_receive, reader, contestant.owes(traffic))
        start = time.perf_counter() + 1  # by then both clients are connected
        for number, record in enumerate(records):
            sleep_until(start + number / rate)
            engine.send(record)
        engine.flush()
        received = [(at, orjson.loads(value)) for at, value in listening.result()]
    contestant.check(traffic, [answer for _, answer in received])
    contestant.settle()
    first = {answer["event_id"]: at for at, answer in reversed(received)}
    due = {event["id"]: start + number / rate for number, event in enumerate(traffic.events)}
    return percentiles([first[event_id] - due[event_id] for event_id in traffic.expected])


def _receive(reader: Reader, count: int) -> list[tuple[float, Any]]:
    received = []
    while len(received) < count:
        if (message := reader.poll(_PATIENCE_SECONDS)) is None:
            raise BenchmarkError(f"{count - len(received)} answers never came")
        received.append((time.perf_counter(), message.value()))
    return received
