"""The whole installation's metrics, read from its services: they hold with every worker dead."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from prometheus_client.core import GaugeMetricFamily, Metric

from habitus.engine.metrics import SIDES, as_metrics
from habitus.schemas.partitions import Lane
from habitus.schemas.times import parse_time
from habitus.service import operations
from habitus.service.backend import Backend
from habitus.service.scraping import in_time
from habitus.storage.postgres.connection import SQL, Database
from habitus.storage.redis.counters import Counters
from habitus.streams.probe import count_workers, first_after


async def read_vitals(backend: Backend, database: Database, counters: Counters) -> list[Metric]:
    parts = (
        _services(backend),
        _lag(backend),
        _workers(backend),
        _tables(database),
        _counts(counters),
    )
    read = await asyncio.gather(*map(in_time, parts))
    return [metric for metrics in read for metric in metrics]


async def _services(backend: Backend) -> list[Metric]:
    up = {name: state == "ok" for name, state in (await backend.states()).items()}
    return [_gauge("service_up", "Whether the service answers this server.", "service", up)]


async def _lag(backend: Backend) -> list[Metric]:
    lanes = (await operations.lag(backend)).lanes
    named = {Lane(side, n).name: Lane(side, n) for side in SIDES for n in range(len(lanes))}
    behind = {
        named[one.lane]: parse_time(one.read_through) if one.read_through else 0
        for one in lanes
        if one.lag
    }
    oldest = await first_after(backend.settings, behind) if behind else {}
    records = {one.lane: one.lag for one in lanes}
    ages = dict.fromkeys(records, 0.0) | {
        lane.name: max(time.time() - at / 1000, 0) for lane, at in oldest.items() if at
    }
    return [
        _gauge(
            "lag_records", "Records that Kafka holds and no worker has applied.", "lane", records
        ),
        _gauge("lag_seconds", "How long the oldest of those records has waited.", "lane", ages),
    ]


async def _workers(backend: Backend) -> list[Metric]:
    count = await count_workers(backend.settings)
    return [GaugeMetricFamily("habitus_workers", "Members of the consumer group.", count)]


async def _tables(database: Database) -> list[Metric]:
    async with database.connection() as connection:
        outbox = await connection.fetch(SQL["outbox"])
        parked = await connection.fetchval(SQL["parked"])
        sizes = dict(await connection.fetch(SQL["table_bytes"]))
    rows = {sink: count for sink, count, _ in outbox}
    ages = {sink: age for sink, _, age in outbox}
    return [
        _gauge("outbox_batches", "Batches committed and not yet sent.", "sink", rows),
        _gauge("outbox_age_seconds", "Since the oldest of them was committed.", "sink", ages),
        GaugeMetricFamily("habitus_parked_outputs", "Outputs that Kafka will never take.", parked),
        _gauge("table_bytes", "A table's size in Postgres, with its indexes.", "table", sizes),
    ]


async def _counts(counters: Counters) -> Iterable[Metric]:
    return as_metrics(await counters.total(), "habitus_")


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"habitus_{name}", meaning, labels=[label])
    for key, value in values.items():
        gauge.add_metric([key], value)
    return gauge
