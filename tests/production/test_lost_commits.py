"""Postgres fails over to a replica that lacks commits whose answers have gone out."""

from dataclasses import replace

import orjson
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from habitus.engine.publishing import Outgoing
from habitus.schemas.clock import wall_clock
from habitus.streams.clients import new_producer, running
from tests.support.deployment import Deployment, eventually, run
from tests.support.postgres_pair import postgres_pair
from tests.support.story import Events


@pytest.fixture(scope="module")
def pair():
    with postgres_pair() as running_pair:
        yield running_pair


@pytest.fixture
def site(services, pair, tmp_path):
    on_the_pair = replace(services, postgres_url=pair.direct_url)
    with Deployment(on_the_pair, tmp_path, partitions=1, worker_id="one") as deployment:
        yield deployment


def answer(site, caused):
    event = Outgoing.of(orjson.dumps(caused.event))
    site.connected(lambda session: session.backend.publisher.apply([event]))


def race(site, story, step):
    """A step is answered, and then a rule for it comes by a broker whose clock is behind."""
    started = story.started(step)
    answer(site, started)
    rule = story.rule(step, "conditional_skip", {"step_pattern": step}, "skip").event

    async def publish_late():
        async with running(new_producer(site.settings)) as producer:
            sent = site.topic("events"), orjson.dumps(rule)
            await producer.send_and_wait(*sent, timestamp_ms=wall_clock() - 5000)

    run(publish_late())
    eventually(lambda: (step,) in rules(site))
    return started.event["id"]


def rules(site):
    return site.sql("SELECT id FROM behavior_rules")


def verdicts(site, event_id):
    return [c["verdict"] for c in site.outputs("rule-commands") if c["event_id"] == event_id]


def administer(site, work):
    async def connect():
        async with running(AIOKafkaAdminClient(bootstrap_servers=site.settings.kafka)) as admin:
            await work(admin)

    run(connect())


def stamp_by(site, kind):
    topic = ConfigResource(
        ConfigResourceType.TOPIC, site.topic("events"), {"message.timestamp.type": kind}
    )
    administer(site, lambda admin: admin.alter_configs([topic]))


def forget_merges(site):
    everything = {TopicPartition(site.topic("merges"), 0): RecordsToDelete(-1)}
    administer(site, lambda admin: admin.delete_records(everything))


def test_they_are_done_again_with_the_same_answers_thanks_to_the_recorded_merges(site, pair):
    story, worker = Events(), site.start_worker()
    stamp_by(site, "CreateTime")

    # The worker is idle, and must notice by itself.
    pair.hold_replication()
    first = race(site, story, "a")
    pair.fail_over()
    eventually(lambda: len(verdicts(site, first)) == 2 and rules(site) == [("a",)])
    assert verdicts(site, first) == ["proceed", "proceed"]
    assert '"batches": {"user/0": 2}' in worker.log.read_text()

    # It dies with the primary. Kafka lacks the first of those merges until the lane is claimed.
    pair.hold_replication()
    second = race(site, story, "b")
    forget_merges(site)
    site.sql("UPDATE lanes SET epoch = epoch + 1")
    answer(site, story.started("other"))
    worker.kill()
    pair.fail_over()
    stamp_by(site, "LogAppendTime")
    worker = site.start_worker()
    eventually(lambda: len(rules(site)) == 2 and len(verdicts(site, second)) == 2)
    assert verdicts(site, second) == ["proceed", "proceed"]
    assert "lost commits" in worker.log.read_text()
    site.command("replay", "--verify")

    stamp_by(site, "CreateTime")
    pair.hold_replication()
    third = race(site, story, "c")
    forget_merges(site)
    pair.fail_over(rebuild=False)
    eventually(lambda: len(verdicts(site, third)) == 2)
    assert verdicts(site, third) == ["proceed", "skip"]
