"""Connections that go silent, a primary that freezes, and an address that leads to a standby.

The tests count failures and not seconds, which `benchmarks/postgres_faults.py` measures.
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import httpx
import orjson
import pytest
from confluent_kafka import Producer

from habitus.schemas.errors import Unavailable
from habitus.storage.postgres import watch
from habitus.storage.postgres.connection import pinned
from tests.support.deployment import Deployment, eventually
from tests.support.maintenance import publish
from tests.support.postgres_pair import pool_at, postgres_pair
from tests.support.story import Events

WHERE = "SELECT current_setting('port')::integer FROM pg_sleep($1)"


@pytest.fixture(scope="module")
def pair():
    with postgres_pair() as running:
        authority = running.primary.offer_tls()
        running.tls_url = f"{running.direct_url}?sslmode=verify-full&sslrootcert={authority}"
        yield running


@pytest.fixture(autouse=True)
def _impatience(monkeypatch):
    for name, seconds in {
        "OVERDUE": 0.2,
        "PAUSE": 0.1,
        "SILENT": 0.8,
        "PATIENT": 0.8,
        "ASKING": 1.5,
    }.items():
        monkeypatch.setattr(watch, f"{name}_SECONDS", seconds)


@pytest.fixture(autouse=True)
def _leave_no_silence(pair):
    """Or the poolers would hand their silent connections to the next test."""
    yield
    pair.address.cut()


async def fill(database):
    """Use all of the pool's connections at once. Returns the ports of those who answered."""
    found = await asyncio.gather(*(database.fetch(WHERE, 0.1) for _ in range(8)))
    return {port for ((port,),) in found}


async def failures_until_it_answers(database):
    for failures in range(20):
        try:
            await database.fetch("SELECT")
        except Unavailable:
            await asyncio.sleep(0.1)
        else:
            return failures
    raise AssertionError("it never answers")


@pytest.mark.parametrize(
    ("way", "wire"), [("tls_url", "address"), ("pooled_url", "front"), ("pooled_url", "address")]
)
async def test_silence_costs_one_failure_and_frees_the_locks(pair, way, wire):
    url = getattr(pair, way)
    async with asyncio.timeout(100), pool_at(url) as one, pool_at(url) as other:
        await asyncio.gather(fill(one), fill(other))
        async with pinned(url) as own:
            await own.exclude_other_maintenance()
            getattr(pair, wire).silence()
            with pytest.raises(Unavailable, match="gone silent"):
                await one.fetch("SELECT")
            assert await failures_until_it_answers(other) < 3  # not one for each of its eight
            with pytest.raises(Unavailable, match="gone silent"):
                await own.value("SELECT")
        await one.execute("SELECT pg_advisory_xact_lock(x'68616269747574'::bigint)")


async def test_a_pool_may_be_closed_while_a_silent_call_is_cancelled(pair):
    """So does the watchdog cure a stall. Any other error would end the worker."""
    async with pool_at(pair.direct_url) as database:
        await fill(database)
        pair.address.silence()
        waiting = asyncio.create_task(database.fetch("SELECT"))
        await asyncio.sleep(0.05)
        asyncio.get_running_loop().call_later(0.1, waiting.cancel)
        await database.close()
        (end,) = await asyncio.gather(waiting, return_exceptions=True)
        assert isinstance(end, asyncio.CancelledError | Unavailable), repr(end)
        await failures_until_it_answers(database)


async def test_long_statements_and_slow_transfers_are_left_alone(pair):
    async def trickle():
        for _ in range(25):
            yield b"1\n" * 5000
            await asyncio.sleep(0.1)

    async def load(url):
        async with pinned(url) as own, own.connection() as connection:
            await own.execute("CREATE TEMPORARY TABLE slowly (n integer)")
            return await connection.copy_to_table("slowly", source=trickle())

    async with AsyncExitStack() as stack:
        urls = pair.tls_url, pair.pooled_url, pair.session_url
        ways = [await stack.enter_async_context(way(u)) for u in urls for way in (pool_at, pinned)]
        waits = [database.fetch(WHERE, 2.5) for database in ways]
        waits += [database.execute("SELECT pg_sleep(2.5)") for database in ways[::2]]
        done = await asyncio.gather(*waits, *map(load, urls))
    assert done == [[(pair.primary.port,)]] * 6 + ["SELECT 1"] * 3 + ["COPY 125000"] * 3


@pytest.mark.parametrize("way", ["direct_url", "pooled_url", "session_url"])
async def test_a_standby_is_never_read_even_if_the_pooler_keeps_it(pair, way):
    url = getattr(pair, way)
    async with (
        pool_at(url) as ours,
        pool_at(f"{url}?target_session_attrs=prefer-standby") as theirs,
    ):
        await fill(ours)
        pair.point_at_standby()
        try:
            await asyncio.sleep(0.2)
            assert await fill(theirs) == {pair.replica.port}
            with pytest.raises(Unavailable):
                await ours.fetch("SELECT")
            await failures_until_it_answers(theirs)  # the pooler has one to the standby again
        finally:
            pair.point_at_primary()
        ports = set()
        for _ in range(6):
            try:
                ports |= await fill(ours)
            except Unavailable:
                await asyncio.sleep(0.3)
        assert ports == {pair.primary.port}
        await ours.execute(f"CREATE TABLE {way} ()")


async def test_a_frozen_primary_is_left_for_its_successor(pair):
    async def flood():
        while True:
            yield b"1\n" * 500_000

    async def load():
        async with own.connection() as connection:
            await connection.copy_to_table("flooded", source=flood())

    former = pair.primary
    async with (
        pool_at(pair.direct_url) as direct,
        pool_at(pair.pooled_url) as pooled,
        pinned(pair.direct_url) as own,
    ):
        await asyncio.gather(fill(direct), fill(pooled))
        await own.execute("CREATE TEMPORARY TABLE flooded (n integer)")
        former.freeze()
        calls = direct.fetch("SELECT"), pooled.fetch("SELECT"), load()
        waits = asyncio.gather(*calls, return_exceptions=True)
        pair.fail_over(kill=False)
        async with asyncio.timeout(100):
            assert [str(error) for error in await waits] == [f"Postgres: {watch.SILENT}"] * 3
            for database in (direct, pooled):
                await failures_until_it_answers(database)
                assert await database.fetch(WHERE, 0) == [(pair.primary.port,)]
    former.kill()


def test_a_worker_and_a_server_outlast_a_standby_and_refuse_no_event(pair, services, tmp_path):
    def ready():
        return httpx.get(f"{site.api_url}/readyz", timeout=30, verify=False)

    with Deployment(replace(services, postgres_url=pair.pooled_url), tmp_path) as site:
        worker = site.start_worker(wait=False)
        site.start_api()
        eventually(worker.is_ready)
        story = Events()
        first, *later = (story.started("survey", user_id=f"u{n}").event for n in range(10))
        assert publish(site, [first])
        kafka = {"bootstrap.servers": site.settings.kafka, "partitioner": "murmur2"}
        producer = Producer(kafka)
        pair.catch_up()
        pair.point_at_standby()
        try:
            for event in later:
                producer.produce(
                    site.topic("step-started"), orjson.dumps(event), key=event["user_id"]
                )
            producer.flush()
            eventually(lambda: "standby" in ready().text)
            eventually(lambda: "standby" in worker.log.read_text())
            assert (
                orjson.loads(site.command("rules", "list", "--user", "u0", "--json").stdout) == []
            )
        finally:
            pair.point_at_primary()
        eventually(lambda: ready().is_success)
        wanted = {event["id"] for event in story.events}
        eventually(lambda: {one["event_id"] for one in site.outputs("rule-commands")} == wanted)
        assert worker.poll() is None and site.outputs("dead-letters") == []
