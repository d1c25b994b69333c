"""A worker with work waiting that answers none says so, says why, and starts over."""

import asyncio

import asyncpg
import httpx
import orjson
import pytest
from aiokafka import AIOKafkaProducer

from habitus.local.ports import Ports
from habitus.streams.clients import running
from tests.support.deployment import Deployment, eventually
from tests.support.story import Events


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("stalls"), Ports().choose()
    with (
        Deployment(services, folder, 1, stall_seconds=2, worker_port=str(port)) as deployment,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", verify=False) as deployment.probes,
    ):
        deployment.worker, deployment.story = deployment.start_worker(), Events()
        yield deployment


async def until(site, path, text):
    await asyncio.to_thread(eventually, lambda: text in site.probes.get(path).text)


async def publish(site, producer):
    event = orjson.dumps(site.story.started("a").event)
    await producer.send_and_wait(site.topic("step-started"), event)


async def test_a_commit_that_never_returns(site):
    lock = await asyncpg.connect(site.settings.postgres_url)
    await lock.execute("BEGIN; LOCK lanes IN EXCLUSIVE MODE")
    async with running(AIOKafkaProducer(bootstrap_servers=site.settings.kafka)) as producer:
        await publish(site, producer)
    await until(site, "/healthz", "records wait in user/0 and none is answered")
    assert site.probes.get("/readyz").status_code == 503
    assert "Postgres has not acknowledged a commit" in site.worker.log.read_text()
    await until(site, "/metrics", 'habitus_worker_stalls_total{cause="postgres"} 1.0')
    await until(site, "/metrics", 'habitus_worker_restarts_total{cause="other"} 1.0')

    await lock.close()
    await until(site, "/readyz", '"status":"ok"')
    assert {command["event_id"] for command in site.outputs("rule-commands")} >= {"e0"}


async def test_an_open_transaction_is_named_and_is_no_reason_for_a_restart(site):
    producer = AIOKafkaProducer(bootstrap_servers=site.settings.kafka, transactional_id=site.name)
    async with running(producer), producer.transaction():
        await publish(site, producer)
        where = f"{site.topic('step-started')} partition 0 offset"
        await until(site, "/readyz", f"a producer's transaction is open at {where}")
        assert site.probes.get("/healthz").status_code == 200
    await until(site, "/readyz", '"status":"ok"')
