"""Each trouble is made, shows in its alert's metric, and goes with the page's cure."""

import asyncio
import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import asyncpg
import httpx
import orjson
import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from confluent_kafka import Producer
from prometheus_client.parser import text_string_to_metric_families

from habitus.service.access.keys import id_in
from tests.runbook.page import TOP
from tests.support.deployment import Deployment, eventually
from tests.support.doctoring import on_kafka
from tests.support.keys import caller, make_key
from tests.support.outages import step_of, trouble
from tests.support.postgres_pair import postgres_pair
from tests.support.receiver import receiving
from tests.support.redis_servers import RedisServer


@pytest.fixture(scope="module")
def site(services, tmp_path_factory):
    """A worker and a server, on a Postgres and a Redis that may be struck.

    That Postgres has `fsync` off, so `doctor` always finds a fault.
    """
    folder = tmp_path_factory.mktemp("runbook")
    with postgres_pair() as pair, RedisServer(folder) as redis, receiving() as receiver:
        own = replace(services, postgres_url=pair.direct_url, redis_url=redis.url)
        with Deployment(own, folder, 1, stall_seconds=3, worker_id="one") as site:
            site.pair, site.redis, site.receiver = pair, redis, receiver
            site.worker = site.start_worker(wait=False, **receiver.variables())
            site.start_api()
            eventually(site.worker.is_ready)
            yield site


@pytest.fixture
def story(site):
    with site.as_new_tenant() as live:
        live.now = datetime.now(UTC)
        yield live


@pytest.fixture
def paste(terminal, site, story):
    return partial(terminal.paste, site, TENANT=story.tenant, SERVER=site.api_url)


def metric(site, name, key=None, **labels):
    with caller(site.api_url, key) as prometheus:
        families = text_string_to_metric_families(prometheus.get("/metrics").text)
    samples = (one for family in families for one in family.samples if one.name == name)
    return sum(one.value for one in samples if labels.items() <= one.labels.items())


def publish(site, story, name, producer=None):
    """A step's start, as an engine sends it. Nothing waits for its answer."""
    event = {"id": name, "type": "step-started", "tenant": story.tenant, "user_id": "ada"}
    event |= {"time": story.now.isoformat(), "uow_id": name, "step": {"id": "a"}}
    if producer is None:
        producer = Producer({"bootstrap.servers": site.settings.kafka})
    producer.produce(site.topic("events"), orjson.dumps(event), "ada")
    assert producer.flush(30) == 0


def answers(site, event_id):
    return [one["verdict"] for one in site.outputs("rule-commands") if one["event_id"] == event_id]


def topic_settings(site, name):
    topic = ConfigResource(ConfigResourceType.TOPIC, site.topic(name))
    (answer,) = on_kafka(site.settings.kafka, lambda admin: admin.describe_configs([topic]))
    return {key: value for key, value, *_ in answer.resources[0][4]}


def test_the_first_commands_name_a_redis_that_is_away(site, story, paste):
    site.redis.kill()
    try:
        eventually(lambda: metric(site, "habitus_service_up", service="redis") == 0)
        assert "degraded" in paste(TOP, "curl")
        assert "FAULT    Redis takes no connection" in paste(TOP, "habitus doctor", status=1)
        story.rule("r", "conditional_skip", {"step_pattern": "a"}, "skip")
        assert metric(site, "habitus_outbox_batches", sink="redis")
    finally:
        site.redis.start()
    eventually(lambda: metric(site, "habitus_outbox_batches", sink="redis") == 0)
    eventually(lambda: "degraded" not in paste(TOP, "curl"))


def test_a_worker_that_asks_for_migrate(terminal, deployment):
    deployment.sql("DROP SCHEMA public CASCADE")
    deployment.sql("CREATE SCHEMA public")
    assert "run `habitus migrate`" in deployment.command("worker", status=2).stderr
    terminal.paste(deployment, "HabitusNoWorkers")
    deployment.start_worker()


async def test_a_session_that_holds_a_lock(site, story, paste):
    entry, holder = "HabitusWorkerStalled", await asyncpg.connect(site.settings.postgres_url)
    try:
        await holder.execute("BEGIN; LOCK lanes IN EXCLUSIVE MODE")
        publish(site, story, "locked")
        eventually(lambda: metric(site, "habitus_stalls_total", cause="postgres"))
        assert "tables are up to date" in paste(entry, "habitus doctor", status=None)
        rows = eventually(lambda: paste(entry, "SELECT pid").splitlines())
        (pid,) = [row.partition("|")[0] for row in rows if row.endswith("|{}")]
        assert not answers(site, "locked")
        paste(entry, "SELECT pg_terminate_backend", PID=pid)
        await asyncio.to_thread(eventually, lambda: answers(site, "locked"))
    finally:
        holder.terminate()


def test_an_open_transaction(site, story, paste):
    entry, name = "End a producer's open transaction", f"{site.name}-engine"
    options = {"transactional.id": name, "transaction.timeout.ms": 900_000}
    holder = Producer({"bootstrap.servers": site.settings.kafka, **options})
    holder.init_transactions(60)
    holder.begin_transaction()
    publish(site, story, "aborted", holder)
    publish(site, story, "behind")
    where = re.compile(r"open at (\S+) partition (\d+) offset (\d+)")
    topic, partition, offset = eventually(
        lambda: where.search(site.worker.log.read_text())
    ).groups()

    def tool(command, **more):
        start = f"kafka-transactions.sh --bootstrap-server BROKER {command}"
        said = paste(entry, start, BROKER=site.settings.kafka, **more)
        header, *rows = [line.split() for line in said.splitlines() if "\t" in line] or [[]]
        return [dict(zip(header, row, strict=True)) for row in rows]

    producers = tool("describe-producers", TOPIC=topic, PARTITION=partition)
    (open_one,) = [one for one in producers if one["CurrentTransactionStartOffset"] == offset]
    (found,) = [one for one in tool("list") if one["ProducerId"] == open_one["ProducerId"]]
    assert not answers(site, "behind")
    tool("force", ID=found["TransactionalId"])
    eventually(lambda: answers(site, "behind"), 20)
    assert not answers(site, "aborted")


def test_a_deleted_output_topic(site, story, paste):
    topic = site.topic("rule-commands")
    on_kafka(site.settings.kafka, lambda admin: admin.delete_topics([topic]))
    publish(site, story, "first")
    eventually(lambda: metric(site, "habitus_outbox_age_seconds", sink="kafka") > 3)
    publish(site, story, "second")
    paste("HabitusOutboxStuck")
    eventually(lambda: answers(site, "second"))
    order = [one["event_id"] for one in site.outputs("rule-commands")]
    assert order.index("first") < order.index("second")
    eventually(lambda: metric(site, "habitus_outbox_batches", sink="kafka") == 0)


def test_a_topic_that_takes_too_little(terminal, site, story, paste):
    entry, small = "HabitusOutputsParked", {"max.message.bytes": "100"}
    own = {"message.timestamp.type": "LogAppendTime", **small}
    topic = ConfigResource(ConfigResourceType.TOPIC, site.topic("rule-commands"), own)
    on_kafka(site.settings.kafka, lambda admin: admin.alter_configs([topic]))
    eventually(lambda: small.items() <= topic_settings(site, "rule-commands").items())
    publish(site, story, "too-large")
    eventually(lambda: metric(site, "habitus_parked_outputs") == 1)
    assert "too-large" in paste(entry, "habitus dead-letters")
    terminal.paste_cure(site, paste(entry, "habitus doctor", status=None))
    publish(site, story, "as-large")
    eventually(lambda: answers(site, "as-large"))
    assert metric(site, "habitus_parked_outputs") == 1


def test_a_longer_retention(terminal, site, paste):
    terminal.paste_cure(site, paste("HabitusFarBehind", DAYS=30, status=None))
    for name in ("events", "to-users"):
        assert topic_settings(site, name)["retention.ms"] == str(30 * 86_400_000)
    assert "retention.ms" not in paste("HabitusFarBehind", DAYS=30, status=None)


def test_a_delivery_that_is_never_taken(site, story, paste):
    entry = "HabitusWebhookBehind"
    site.receiver.answer = lambda output: 422 if output["tenant"] == story.tenant else 204
    story.send("user-erased", user_id="gone")
    eventually(lambda: metric(site, "habitus_webhook_kept") == 1)
    listing = eventually(
        lambda: re.search(r"^(\S+) .* 422 ", paste(entry, "habitus deliveries --"), re.MULTILINE)
    )
    paste(entry, "habitus deliveries discard", ID=listing[1])
    eventually(lambda: metric(site, "habitus_webhook_kept") == 0)


def test_a_dependency_that_is_down(site, story, paste):
    entry = "HabitusDependencyDown"
    held = [one.id for one in trouble(story, "crm", held=3, minutes_ago=0) if one.verdict == "wait"]
    assert held
    assert "down" in paste("HabitusStepsPilingUp")
    assert "down" in paste(entry, "habitus dependencies show", PLUGIN="crm")
    paste(entry, "habitus dependencies resume", PLUGIN="crm")
    eventually(lambda: all(answers(site, one)[-1] == "proceed" for one in held))
    assert "down" not in paste("HabitusStepsPilingUp")


def test_a_forgotten_pause(site, story, paste):
    entry = "HabitusPauseForgotten"
    story.command("dependencies", "pause", "erp")
    story.now = datetime.now(UTC)
    assert story.send("step-started", id="held", uow_id="w", step=step_of("erp")).verdict == "wait"
    assert re.search(r"os:\w+.*erp", paste(entry, "habitus audit"))
    paste(entry, "habitus dependencies resume", PLUGIN="erp")
    eventually(lambda: answers(site, "held") == ["wait", "proceed"])


def test_a_revocation_that_a_failover_lost(site, story, paste):
    """The last here, since from now on the server asks for keys."""
    entry, pair = "HabitusCommitsLost", site.pair
    scraping, leaked = make_key(site, "default", "metrics"), make_key(site, story.tenant, "admin")

    with caller(site.api_url) as keyless:  # HabitusNoMetrics
        eventually(lambda: keyless.get("/metrics").status_code == 401)

    def status():
        login = {"Authorization": f"Bearer {leaked}"}
        return httpx.get(f"{site.api_url}/v1/dependencies", headers=login, timeout=60).status_code

    pair.hold_replication()
    site.command("keys", "revoke", id_in(leaked))
    publish(site, story, "lost")
    eventually(lambda: answers(site, "lost") and status() == 401)
    pair.fail_over(rebuild=False)
    eventually(lambda: status() == 200 and len(answers(site, "lost")) == 2)
    eventually(lambda: metric(site, "habitus_lost_commits_total", scraping))

    (listed,) = re.findall(r"^(\w+) .* active ", paste(entry, "habitus keys list"), re.MULTILINE)
    paste(entry, "habitus keys revoke", ID=listed)
    paste(entry, "habitus replay")
    eventually(lambda: status() == 401)
