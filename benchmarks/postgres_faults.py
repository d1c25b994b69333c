"""Postgres directly and through PgBouncer: a worker's drain rate, and the seconds until answers
resume after each fault. habitus runs at its default settings.

Usage: .venv/bin/python -m benchmarks.postgres_faults [drain | FAULT...]
"""

import asyncio
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import httpx

from tests.support.deployment import Deployment, eventually, run
from tests.support.maintenance import ends, publish, renamed, stop
from tests.support.postgres_pair import pool_at, postgres_pair
from tests.support.services import running_services
from tests.support.story import Events
from tests.support.workload import workload

READ = (
    "SELECT coalesce(sum(at::bigint), 0)::bigint FROM lanes, jsonb_each(offsets) AS o (topic, at)"
)


def standby(pair):
    pair.point_at_standby()
    time.sleep(5)
    pair.point_at_primary()


def frozen(pair):
    pair.catch_up()
    pair.primary.freeze()
    time.sleep(5)
    pair.fail_over(rebuild=False, kill=False)


def killed(pair):
    pair.catch_up()
    pair.fail_over(rebuild=False)


def pooler_restarts(pair):
    pair.pooler.kill()
    pair.pooler.start()


FAULTS = {
    "silent-before-pooler": lambda pair: pair.front.silence(),
    "silent-before-postgres": lambda pair: pair.address.silence(),
    "standby": standby,
    "frozen": frozen,
    "killed": killed,
    "pooler-restarts": pooler_restarts,
}


def seconds_until_answers(site):
    """Until a worker answers a new event, and the server reads and says that it is ready."""
    began = time.monotonic()

    def answers():
        event = Events().started("survey").event | {"id": uuid.uuid4().hex}
        with suppress(httpx.TimeoutException):
            return (
                http.post("/v1/events?wait=true", json=event).status_code == 200
                and http.get("/v1/users/ada/rules").status_code == 200
                and http.get("/readyz").status_code == 200
            )

    with httpx.Client(base_url=site.api_url, timeout=1, verify=False) as http:
        eventually(answers, 300)
    return time.monotonic() - began


def strike(pair, sites, faults):
    workers = [site.start_worker(wait=False) for site in sites.values()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Deployment.start_api, sites.values()))
        for name in faults:
            if pair.replica is None:
                pair.build_replica()
            list(pool.map(seconds_until_answers, list(sites.values()) * 4))  # the pools fill
            time.sleep(0.5)
            FAULTS[name](pair)
            seconds = zip(sites, pool.map(seconds_until_answers, sites.values()), strict=True)
            print(f"{name:24}", *(f"{way} {took:4.1f} s " for way, took in seconds), flush=True)
    assert all(worker.poll() is None for worker in workers)
    assert not any(site.outputs("dead-letters") for site in sites.values())


async def rate(site, goal):
    async with pool_at(site.settings.postgres_url) as database:
        ((first,),), began = await database.fetch(READ), time.monotonic()
        read = first
        while read < goal:
            await asyncio.sleep(0.05)
            ((read,),) = await database.fetch(READ)
    return (read - first) / (time.monotonic() - began)


def drain(sites):
    for turn in "ab":
        events = renamed(workload(1500, users=300), turn)
        for way, site in sites.items():
            publish(site, events, wait=False)
            goal, worker = sum(ends(site).values()), site.start_worker()
            print(f"{way:12} {run(rate(site, goal)):7,.0f} records/s", flush=True)
            stop(worker)


def main(wanted):
    with ExitStack() as stack:
        services = stack.enter_context(running_services())
        pair = stack.enter_context(postgres_pair())
        urls = {"direct": pair.direct_url, "transaction": pair.pooled_url}
        if wanted == ["drain"]:  # each way then has one relay of the test's
            urls["transaction"] = pair.url(pair.pooler.port)
        else:
            urls["session"] = pair.session_url
        sites = {}
        for way, url in urls.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            site = Deployment(replace(services, postgres_url=url), folder)
            sites[way] = stack.enter_context(site)
        if wanted == ["drain"]:
            drain(sites)
        else:
            strike(pair, sites, wanted)


if __name__ == "__main__":
    for part in [sys.argv[1:]] if sys.argv[1:] else [list(FAULTS), ["drain"]]:
        main(part)
