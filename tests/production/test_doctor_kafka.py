"""`doctor` and `migrate` on Kafka set-ups that are broken on purpose, and their cures."""

import asyncio
import socket
import uuid
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewTopic

from habitus.client.subscriber import Subscriber
from habitus.engine.topics import Topics
from habitus.schemas.errors import HabitusError
from habitus.schemas.findings import Finding
from habitus.schemas.settings import Settings
from habitus.streams.admin import check_topics, create_topics
from habitus.streams.cluster import cluster_of
from habitus.streams.topics import commands
from habitus.streams.topics.plan import make_plan
from tests.support.deployment import Deployment, eventually, run
from tests.support.doctoring import Operator, findings, levels, on_kafka, once_it_finds
from tests.support.story import Events
from tests.support.strict_kafka import ADMIN_PROPERTIES, LOGIN, strict_kafka

MIB = 1024 * 1024
ON_ONE_BROKER = {"replicas": "warning"}
SOUND = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": str(16 * MIB)}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    with strict_kafka(tmp_path_factory.mktemp("strict")) as addresses:
        yield addresses


@pytest.fixture
def operator(tmp_path):
    return Operator(tmp_path)


@pytest.fixture
def fresh():
    """Makes settings for topics that do not exist yet, and deletes them afterwards."""
    made = []

    def settings_for(address):
        made.append(Settings(kafka=address, topic_prefix=f"d{uuid.uuid4().hex[:6]}.", partitions=3))
        return made[-1]

    yield settings_for
    for settings in made:
        delete(settings.kafka, *described(settings))


def described(settings):
    async def describe():
        async with cluster_of(settings) as cluster:
            return await cluster.topics(Topics(settings.topic_prefix).all)

    return run(describe())


def make(settings, name, partitions, copies, config):
    topic = NewTopic(settings.topic_prefix + name, partitions, copies, topic_configs=config)
    on_kafka(settings.kafka, lambda admin: admin.create_topics([topic]))
    eventually(lambda: topic.name in described(settings))


def delete(address, *names):
    on_kafka(address, lambda admin: admin.delete_topics(list(names)))


def write(settings, name):
    """As an engine's own producer does, which lets the broker create the topic."""

    async def send():
        async with AIOKafkaProducer(bootstrap_servers=settings.kafka) as producer:
            await producer.send_and_wait(settings.topic_prefix + name, b"{}")

    run(send())


def test_each_wrong_setting_of_a_topic_is_found_and_its_cure_works(brokers, fresh, operator):
    settings = fresh(brokers.address)
    assert levels(findings(settings, "Kafka"), "note", "warning", "fault") == {
        "create-topics": "note"
    }
    assert not described(settings)
    wrong = {
        "step-failed": (3, 3, {"message.timestamp.type": "CreateTime"}),
        "step-started": (3, 3, {"cleanup.policy": "compact", "retention.ms": "60000"}),
        "uow-completed": (2, 3, {}),
        "replies": (3, 3, {"max.message.bytes": "1000", "min.insync.replicas": "1"}),
        "notifications": (3, 3, {"unclean.leader.election.enable": "true"}),
        "dead-letters": (3, 1, {"min.insync.replicas": "2"}),
    }
    make(settings, "events", 3, 3, SOUND)
    for name, (partitions, copies, config) in wrong.items():
        make(settings, name, partitions, copies, SOUND | config)
    assert not any(line.startswith("Mended") for line in run(create_topics(settings)))
    faults = "timestamps compaction partitions record-size min-insync unclean-elections replicas"
    expected = dict.fromkeys(faults.split(), "fault") | {"retention": "warning"}
    operator.in_shell(once_it_finds(expected, settings, "Kafka"))
    once_it_finds({}, settings, "Kafka")
    assert run(check_topics(settings)).partitions == 3


def test_migrate_mends_a_topic_made_by_accident_and_names_what_it_may_not(
    brokers, services, tmp_path
):
    deployment = Deployment(replace(services, kafka=brokers.address), tmp_path)
    settings = deployment.settings
    for name in ("events", "rule-commands"):
        make(settings, name, 1, 1, {})
    with deployment:
        for topic in described(settings).values():
            assert (len(topic.partitions), topic.copies) == (3, 3)
        once_it_finds({}, settings, "Kafka")

        delete(settings.kafka, deployment.topic("replies"))
        eventually(lambda: deployment.topic("replies") not in described(settings))
        make(settings, "replies", 1, 1, {"min.insync.replicas": "1"})
        write(settings, "replies")
        upgrade = deployment.command("migrate")
        assert "replies: message.timestamp.type=LogAppendTime" in upgrade.stdout
        assert "fewer than 3 replicas" in upgrade.stderr and "kafka-topics.sh" in upgrade.stderr
        assert len(described(settings)[deployment.topic("replies")].partitions) == 1

        deployment.sql("DELETE FROM installation")
        with pytest.raises(HabitusError, match=r"need mending first.*fewer than 3 replicas"):
            deployment.connected(lambda session: session.backend.set_up())


def test_a_frozen_broker_is_named_and_holds_up_no_other_check(brokers, fresh):
    settings = fresh(brokers.address)
    run(create_topics(settings))
    frozen = next(broker for broker in brokers if broker is not brokers.controller())
    frozen.freeze()
    try:
        first, *rest = findings(settings, "Kafka", seconds=3)
    finally:
        frozen.thaw()
    assert first.check == "brokers" and f"{frozen.id} at {frozen.direct}" in first.text
    assert levels(rest, "ok").keys() >= {"topic-settings", "acls"}


def test_with_a_broker_down_topics_get_three_replicas_and_its_wrong_clock_is_found(
    brokers, fresh, operator, monkeypatch
):
    third = next(broker for broker in brokers if broker is not brokers.controller())
    third.stop()
    others = [broker.direct for broker in brokers if broker is not third]
    settings = fresh(",".join(others))  # so that only Kafka can tell of the third
    once_it_finds({"brokers": "warning"}, settings, "Kafka")
    run(create_topics(settings))
    made = described(settings).values()
    assert {(topic.copies, topic.config["min.insync.replicas"]) for topic in made} == {(3, "2")}
    once_it_finds({"brokers": "warning", "in-sync": "warning"}, settings, "Kafka")

    with monkeypatch.context() as shifted:
        for name, value in operator.with_clock_ahead(20).items():
            shifted.setenv(name, value)
        third.start()
    try:
        brokers.mend()
        settings = fresh(brokers.address)  # whose partitions the third leads too
        run(create_topics(settings))
        assert levels(findings(settings, "Clocks"), "unchecked", "fault") == {
            "broker-clocks": "unchecked"
        }
        apart, *_ = found = findings(settings, "Clocks", may_write=True)
        assert levels(found) == {"broker-clocks": "fault", "clock": "warning"}
        assert apart.text.startswith(f"The clock of broker {third.id} is ")
    finally:
        third.stop()


def test_a_broker_that_never_came_up_stops_migrate_with_the_cause(services, fresh):
    with socket.socket() as unstarted:
        unstarted.bind(("127.0.0.1", 0))
        absent = f"127.0.0.1:{unstarted.getsockname()[1]}"
        settings = fresh(f"{services.kafka},{absent}")
        with pytest.raises(HabitusError, match=f"{absent} of HABITUS_KAFKA.*REPLICATION_FACTOR=1"):
            run(create_topics(settings))
        assert not described(settings)
        run(create_topics(settings.model_copy(update={"replication_factor": 1})))
        once_it_finds(ON_ONE_BROKER, settings, "Kafka")


def test_on_a_host_with_rules_habitus_runs_with_what_it_said_to_ask_for(
    strict, services, operator, tmp_path
):
    (tmp_path / "admin.properties").write_text(ADMIN_PROPERTIES)
    deployment = Deployment(replace(services, kafka=strict["PLAINTEXT"]), tmp_path)
    unhindered = deployment.settings
    unhindered.topic_prefix = "capped."
    with pytest.raises(HabitusError, match=f"Not on this plan.*MAX_RECORD_BYTES={8 * MIB}"):
        run(create_topics(unhindered))
    assert levels(findings(unhindered, "Kafka"), "fault") == {"record-size": "fault"}
    unhindered.max_record_bytes = 2 * MIB
    assert "refuses habitus's segment.ms" in run(create_topics(unhindered))[-1]

    login = LOGIN | {"kafka": strict["SASL_PLAINTEXT"]}
    variables = {f"HABITUS_{name.upper()}": value for name, value in login.items()}
    settings = Settings(**unhindered.model_dump() | login)
    with deployment:
        refused = deployment.command("migrate", status=2, **variables).stderr
        assert "--partitions 3" in refused and "--allow-principal User:app" in refused
        assert "app-secret" not in refused
        found = findings(settings, "Kafka")
        assert levels(found, "fault") == {"create-topics": "fault", "acls": "fault"}
        assert levels(found, "unchecked") == {"auto-create": "unchecked"}
        (acls,) = [one for one in found if one.check == "acls"]
        operator.in_shell([replace(acls, commands=[command]) for command in acls.commands])
        once_it_finds(ON_ONE_BROKER, settings, "Kafka")

        deployment.start_worker(wait=False, **variables)
        sizes = MIB - 999, 3 * MIB
        sent = [Events().started("a", id=f"e{n}").event | {"pad": "x" * n} for n in sizes]
        said = deployment.command("publish", "-", "--lockstep", "--wait", input=sent, **variables)
        command, letter = said.stdout.splitlines()
        assert '"rule-command"' in command and '"too_large"' in letter


def test_the_topics_that_an_administrator_is_asked_for_are_those_of_migrate(
    strict, fresh, operator
):
    settings = fresh(strict["PLAINTEXT"])
    run(create_topics(settings))
    before = described(settings)
    lost = [settings.topic_prefix + name for name in ("events", "to-roles")]
    delete(settings.kafka, *lost)
    eventually(lambda: not {*lost} & {*described(settings)})

    async def ask():
        async with cluster_of(settings) as cluster:
            plan = await make_plan(settings, cluster)
        return commands.create(plan, plan.missing)

    asked = run(ask())
    operator.in_shell([Finding("create-topics", "fault", "", "", asked)])
    eventually(lambda: described(settings) == before)


async def test_a_subscriber_that_starts_first_creates_no_topic(strict, fresh):
    settings = fresh(strict["PLAINTEXT"])
    subscriber, asked = Subscriber("early", settings=settings), asyncio.Event()
    entering = asyncio.create_task(subscriber.__aenter__())
    await asyncio.sleep(0)
    subscriber._consumer._client.cluster.add_listener(lambda _: asked.set())
    for _ in range(4):  # the first two answers are those of its bootstrap
        await asked.wait()
        asked.clear()
    await asyncio.to_thread(write, settings, "events")
    assert list(await asyncio.to_thread(described, settings)) == [f"{settings.topic_prefix}events"]
    found = await asyncio.to_thread(findings, settings, "Kafka")
    assert levels(found).items() >= {"auto-create": "warning", "timestamps": "fault"}.items()

    await create_topics(settings)
    await entering
    await subscriber.__aexit__(None, None, None)
    made = await asyncio.to_thread(described, settings)
    assert len(made[f"{settings.topic_prefix}rule-commands"].partitions) == 3
    with pytest.raises(HabitusError):  # the engine's record stays as it is, and so does its topic
        await check_topics(settings)
