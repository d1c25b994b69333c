"""Steady load while years pass. It exits with 1 if memory or a table does not level off.

python -m benchmarks.soak --minutes 60
"""

import argparse
import asyncio
import json
import math
import sys
import time
from pathlib import Path

import httpx
import orjson
from redis.asyncio import Redis

from benchmarks.soak import chart, gauges
from benchmarks.soak.growth import MB, judge
from benchmarks.soak.load import DAY, START, Load
from habitus.engine.publishing import Outgoing
from habitus.schemas.errors import HabitusError
from habitus.storage.postgres.connection import Database
from habitus.streams.publisher import KafkaPublisher
from tests.support.deployment import Deployment
from tests.support.services import running_services

_SAMPLES = 180
_BEAT = 0.1  # seconds between sends
_MOST_LAG = 30  # seconds; a worker that has stopped would also look level
_LAG = "SELECT extract(epoch FROM now())::float8 - min(through) / 1000.0 FROM lanes"


class Soak:
    """Kafka's retention and the worker's cache are scaled to the run, so that both fill early."""

    def __init__(self, options):
        self.seconds, self.rate = options.minutes * 60, options.rate
        self.load = Load(self.seconds * self.rate, options.years)
        self.retention = round(self.seconds / 20)
        self.settings = {
            "retention_days": self.retention / 86_400,
            "cache_rows": math.ceil(self.seconds * self.rate / 150),
        }
        self.samples, self.problems = [], []

    async def run(self, deployment, processes):
        self._began, settings = time.monotonic(), deployment.settings
        publisher, database = KafkaPublisher(settings), Database(settings.postgres_url)
        try:
            async with (
                httpx.AsyncClient(base_url=deployment.api_url, timeout=60) as http,
                Redis.from_url(settings.redis_url) as redis,
                asyncio.TaskGroup() as group,
            ):
                group.create_task(self._publish(publisher))
                group.create_task(self._call(http))
                group.create_task(self._sample(database, redis, processes))
        finally:
            await publisher.close()
            await database.close()

    @property
    def elapsed(self):
        return time.monotonic() - self._began

    async def _publish(self, publisher):
        events = self.load.prelude()
        while self.elapsed < self.seconds:
            await publisher.send(
                [Outgoing(orjson.dumps(e), e.get("user_id"), e["type"]) for e in events]
            )
            await asyncio.sleep(_BEAT)
            events = self.load.take(self.elapsed * self.rate - self.load.count)

    async def _call(self, http):
        """About a tenth of the events go through the server. An HTTP error ends the run."""
        while self.elapsed < self.seconds:
            for _ in range(10):
                step = self.load.lone_step()
                (await http.post("/v1/decide", json=step)).raise_for_status()
                await asyncio.sleep(20 / self.rate)
            scene = self.load.whole_scene()
            (await http.post("/v1/events?wait=true", json=scene)).raise_for_status()
            (await http.get(f"/v1/users/{step['user_id']}/rules")).raise_for_status()

    async def _sample(self, database, redis, processes):
        ((installation,),) = await database.fetch("SELECT id::text FROM installation")
        for number in range(1, _SAMPLES + 1):
            await asyncio.sleep(number * self.seconds / _SAMPLES - self.elapsed)
            for name, process in processes.items():
                if process.poll() is not None:
                    raise HabitusError(f"the {name} exited: see {process.log}")
            ((lag,),) = await database.fetch(_LAG)
            sample = {"seconds": round(self.elapsed), "events": self.load.count, "lag": round(lag)}
            sample |= gauges.measure_processes(processes) | await gauges.measure_postgres(database)
            self.samples.append(
                sample | await gauges.measure_redis(redis, installation, self.retention)
            )
            if number % 6 == 0:
                print(
                    f"{self.elapsed / 60:4.1f} min, day {(self.load.now - START) // DAY}: "
                    f"{self.load.count} events, {sample['rows state']} rows, "
                    f"{sample['rows seen']} seen, worker {sample['rss worker'] / MB:.0f} MiB, "
                    f"server {sample['rss api'] / MB:.0f} MiB, lag {lag:.1f} s",
                    flush=True,
                )


def report(soak, options):
    """Writes the figures and the chart, also of a run that broke off."""
    verdicts = judge(soak.samples) if len(soak.samples) >= 3 else {}
    problems = soak.problems + [
        f"{name} grows: {verdict['middle_third']}, then {verdict['last_third']}"
        for name, verdict in verdicts.items()
        if verdict["grows"]
    ]
    if verdicts and (lag := soak.samples[-1]["lag"]) > _MOST_LAG:
        problems.append(f"the worker ended {lag} s behind")
    figures = {"minutes": options.minutes, "years": options.years, "events": soak.load.count}
    figures |= soak.settings | {"problems": problems, "series": verdicts, "samples": soak.samples}
    (options.out / "report.json").write_text(json.dumps(figures, indent=1) + "\n")
    if verdicts:
        caption = "{events:,} events in {minutes:g} minutes, dated over {years:g} years"
        (options.out / "soak.svg").write_text(chart.draw(soak.samples, caption.format(**figures)))
    return problems


def positive(text):
    if not 0 < float(text) < 1e6:
        raise ValueError(text)
    return float(text)


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.soak", description=__doc__.split("\n")[0]
    )
    parser.add_argument("--minutes", type=positive, default=60)
    parser.add_argument("--rate", type=positive, default=200, help="events a second")
    parser.add_argument("--years", type=positive, default=10, help="that the events' times cover")
    parser.add_argument("--out", type=Path, default=Path("build", "soak"))
    options = parser.parse_args()
    if options.minutes < 1 or options.rate < 1:
        parser.error("--minutes and --rate: give at least 1")
    options.out.mkdir(parents=True, exist_ok=True)
    for ready_file in options.out.glob("ready-*"):
        ready_file.unlink()

    soak = Soak(options)
    with (
        running_services() as services,
        Deployment(services, options.out.absolute(), 4, **soak.settings) as deployment,
    ):
        processes = {"worker": deployment.start_worker(), "api": deployment.start_api()}
        try:
            asyncio.run(soak.run(deployment, processes))
        except* (HabitusError, httpx.HTTPError) as errors:
            soak.problems += [f"the run broke off: {error!r}" for error in errors.exceptions]
        finally:
            problems = report(soak, options)
    for problem in problems:
        print(f"PROBLEM: {problem}")
    print(f"{'FAILED' if problems else 'All levelled off'}: see {options.out / 'report.json'}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
