"""Nothing lost and nothing twice, in the corners that tests/faults does not reach."""

from collections import Counter

import orjson
import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.structs import TopicPartition

from benchmarks.fairness.scenes import Script, quarantine
from habitus.engine.interfaces import Commit
from habitus.engine.outbox import OutboxRow, Refuse, Send, pack
from habitus.memory.roles import queries
from habitus.schemas.errors import Unavailable
from habitus.schemas.partitions import Lane, Position, partition_of
from habitus.storage.postgres.journal import Journal
from habitus.streams.clients import running
from tests.support.deployment import eventually, run
from tests.support.maintenance import habitus, publish, settled
from tests.support.story import Events
from tests.support.workload import ENTRIES, by_id, parse_lines, simulated, workload

SMALL_BATCHES = {"HABITUS_BATCH_RECORDS": "5", "HABITUS_CACHE_ROWS": "50"}


def applied(deployment):
    """Events, and not the messages that they led to."""
    return deployment.sql("SELECT count(*) FROM seen WHERE topic NOT LIKE '%.to-%'")[0][0]


def assert_ends_as_simulated(deployment, events):
    commands, entries = simulated(events)
    eventually(lambda: applied(deployment) == len(events))
    eventually(lambda: Counter(deployment.sql(ENTRIES)) == entries)
    eventually(lambda: not deployment.sql("SELECT FROM outbox"))
    assert by_id(deployment.outputs("rule-commands")) == commands
    assert deployment.outputs("dead-letters") == []
    changes = by_id(
        o for o in deployment.outputs("memory-changes") if o["type"] == "memory-changed"
    )
    assert len(changes) == len(entries)


def administer(deployment, work):
    async def connect():
        async with running(
            AIOKafkaAdminClient(bootstrap_servers=deployment.settings.kafka)
        ) as admin:
            await work(admin)

    run(connect())


def test_a_backlog_is_read_in_order_through_two_kills(deployment):
    events = workload(600)
    deployment.command("publish", "-", input=events)
    for share in (0.2, 0.6):
        worker = deployment.start_worker(wait=False, HABITUS_WORKER_ID="one", **SMALL_BATCHES)
        eventually(lambda share=share: applied(deployment) > share * len(events))
        worker.kill()
        worker.wait()
        assert applied(deployment) < len(events)
    deployment.start_worker(HABITUS_WORKER_ID="one", **SMALL_BATCHES)
    assert_ends_as_simulated(deployment, events)


def test_a_wide_quarantine_goes_on_after_a_kill_and_replays(deployment):
    def toxic():
        return deployment.sql("SELECT count(*) FROM workflow_role_attributes WHERE is_toxic")[0][0]

    scene, pages = (
        quarantine(Script(), 300),
        {"HABITUS_WORKER_ID": "one", "HABITUS_PAGE_SIZE": "10"},
    )
    worker = deployment.start_worker(**pages)
    publish(deployment, scene.script.events[:-1])
    publish(deployment, scene.script.events[-1:], wait=False)
    eventually(toxic)
    worker.kill()
    worker.wait()
    assert toxic() < 301
    assert deployment.read(lambda reader: queries.memory(reader, "buyer", "ada")) == {}

    deployment.start_worker(**pages)
    eventually(lambda: deployment.outputs("notifications"))
    settled(deployment)
    outputs = deployment.outputs("memory-changes", "notifications", "dead-letters")
    scene.check([output for output in outputs if output.get("change") != "harvested"], toxic())
    assert habitus(deployment, "replay", "--verify").stdout.startswith("No difference in")


def test_a_worker_that_lost_its_lane_cannot_commit(deployment):
    lane = Lane("user", 0)

    async def race(session):
        def leaving(step, payload):
            commit = Commit({lane: step}, [], [])
            commit.outbox = [OutboxRow(lane.name, "kafka", 1, payload)]
            return commit

        journal = Journal(session.backend.store.database, {})
        loser, winner = (await journal.claim([lane]))[lane], (await journal.claim([lane]))[lane]
        loser.batch = winner.batch = 1
        with pytest.raises(Unavailable, match="another worker has taken user/0"):
            await journal.commit([leaving(loser, b"loser")])
        await journal.commit([leaving(winner, b"winner")])

    deployment.connected(race)
    assert deployment.sql("SELECT payload FROM outbox") == [(b"winner",)]


def test_a_left_outbox_is_sent_and_what_kafka_refuses_is_parked(deployment):
    replies, partition = deployment.topic("replies"), partition_of("", 3)
    deployment.command("publish", "-", input=b"nonsense")
    limit = ConfigResource(ConfigResourceType.TOPIC, replies, {"max.message.bytes": "1000"})
    administer(deployment, lambda admin: admin.alter_configs([limit]))
    items = [
        Send(replies, "ada", b'{"id": "before"}'),
        Send(replies, "ada", orjson.dumps({"id": "x" * 5000})),
        Send(replies, "ada", b'{"id": "after"}'),
        Refuse({"id": "left", "user_id": None}, Position(deployment.topic("events"), partition, 0)),
    ]
    deployment.sql("INSERT INTO outbox VALUES ('user/0', 'kafka', 0, $1)", pack(items))
    deployment.start_worker()
    assert list(by_id(deployment.outputs("replies"))) == ["before", "after"]
    assert by_id(deployment.outputs("dead-letters"))["left"]["original"] == "nonsense"
    assert deployment.sql("SELECT topic FROM parked") == [(replies,)]


def test_a_batch_that_cannot_be_committed_is_halved_and_costs_one_event_at_most(deployment):
    story = Events()
    story.rule("c", "cache_result", {"step_pattern": "big"}, "cache")
    story.started("big", uow_id="first")
    story.completed("big", uow_id="first", data="x" * 900_000)
    hits = [story.started("big") for _ in range(25)]
    poison, last = story.started("a", uow_id="poison"), story.started("a")
    deployment.command("publish", "-", input=story.events)
    deployment.sql("ALTER TABLE state ADD CHECK (1 / (key <> 'poison')::int = 1)")
    deployment.sql(
        "INSERT INTO state VALUES ('default', 'of_a_later_release', '', '', '', 'user/0', 0, '{}')"
    )
    deployment.start_worker()
    assert deployment.command("publish", "-", "--wait", input=[story.tick().event]).stdout == ""

    eventually(
        lambda: (
            deployment.connected(lambda s: s.backend.store.locate("default", last.id))
            and not deployment.sql("SELECT FROM outbox")
        )
    )
    verdicts = {c["event_id"]: c["verdict"] for c in deployment.outputs("rule-commands")}
    assert [verdicts[one.id] for one in (*hits, last)] == ["use_cached"] * 25 + ["proceed"]
    (letter,) = deployment.outputs("dead-letters")
    assert (letter["caused_by"], letter["reason"]) == (poison.id, "internal_error")


def test_a_worker_halts_rather_than_skip_lost_records_or_guess_at_partitions(deployment):
    topic, partition = deployment.topic("step-started"), partition_of("ada", 3)
    story = Events()
    deployment.command("publish", "-", input=[story.started(step).event for step in "abc"])
    offsets = orjson.dumps({topic: 1}).decode()
    deployment.sql(
        "INSERT INTO lanes (lane, offsets) VALUES ($1, $2)", f"user/{partition}", offsets
    )
    lost = {TopicPartition(topic, partition): RecordsToDelete(before_offset=2)}
    administer(deployment, lambda admin: admin.delete_records(lost))
    assert "HABITUS_SKIP_LOST_RECORDS" in deployment.command("worker", status=2).stderr

    deployment.start_worker(HABITUS_SKIP_LOST_RECORDS="true")
    assert [c["step_id"] for c in eventually(lambda: deployment.outputs("rule-commands"))] == ["c"]

    administer(deployment, lambda admin: admin.create_partitions({topic: NewPartitions(4)}))
    assert "need equal counts" in deployment.command("worker", status=2).stderr


def test_with_the_clock_on_workers_tick_and_an_old_log_loses_nothing(deployment):
    three_seconds = str(3 / 86400)
    deployment.start_worker(
        HABITUS_CLOCK_ENABLED="true",
        HABITUS_TICK_SECONDS="0.2",
        HABITUS_QUESTION_DAYS=three_seconds,
    )
    story = Events()
    story.later(days=-3650)
    story.work("ada", "read", "pay")
    asked = story.empty()
    story.tick()
    outputs = parse_lines(deployment.command("publish", "-", "--wait", input=story.events).stdout)
    assert outputs[-1]["reason"] == "invalid_event"

    def stopped():
        return [c for c in deployment.outputs("rule-commands") if c["verdict"] == "stop"]

    assert [command["event_id"] for command in eventually(stopped)] == [asked.id]
    assert deployment.sql(ENTRIES) == [("buyer", "ada", "path:read > pay", 0.5)]
