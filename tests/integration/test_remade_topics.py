"""A topic that holds other records at the offsets read loses no event silently."""

import signal
import time

import orjson
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewTopic

from habitus.engine.outbox import Forward, Refuse, pack
from habitus.engine.records import Origin
from habitus.schemas.partitions import Position
from habitus.streams import continuity
from habitus.streams.clients import new_consumer, running
from tests.support.deployment import Deployment, eventually, run
from tests.support.maintenance import (
    administer,
    habitus,
    lose_the_database,
    publish,
    settled,
    state_of,
    stop,
)
from tests.support.raw_records import Raw, append, batch_of
from tests.support.story import Events

GO_ON = {"HABITUS_SKIP_LOST_RECORDS": "true"}
OTHERS = "step-started partition 0 holds other records than those that were read"


@pytest.fixture
def site(services, tmp_path):
    with Deployment(services, tmp_path, 1) as deployment:
        yield deployment


def make_anew(site, stamps="LogAppendTime"):
    name = site.topic("step-started")

    def is_listed():
        return name in administer(site, lambda admin: admin.list_topics())

    administer(site, lambda admin: admin.delete_topics([name]))
    eventually(lambda: not is_listed())
    topic = NewTopic(name, 1, 1, topic_configs={"message.timestamp.type": stamps})
    administer(site, lambda admin: admin.create_topics([topic]))
    eventually(is_listed)


def steps(names):
    story = Events()
    return [story.started(name, id=name, uow_id=name).event for name in names]


def answered(site):
    return sorted(c["event_id"] for c in settled(site) if c["type"] == "rule-command")


def test_a_running_worker_halts_and_once_told_to_skips_no_event(site):
    worker = site.start_worker(HABITUS_SESSION_SECONDS="30")
    publish(site, steps("abc"))
    habitus(site, "backup", backup := site.folder / "backup")
    worker.send_signal(signal.SIGSTOP)  # so that it never sees the topic missing, or short
    time.sleep(0.3)  # its last fetch is answered
    make_anew(site)
    publish(site, steps("cdefg"), wait=False)
    worker.send_signal(signal.SIGCONT)
    assert worker.wait(60) == 2 and OTHERS in worker.log.read_text().splitlines()[-1]
    assert sorted(c["event_id"] for c in site.outputs("rule-commands")) == [*"abc"]

    # What a crash left in the outbox names a record that is gone, and one past the new end.
    one, far = (Position(site.topic("step-started"), 0, offset) for offset in (1, 99))
    left = [
        Refuse({"id": "left", "type": "dead-letter", "user_id": None}, one, 5),
        Forward(site.topic("to-users"), "ada", 0, far, Origin(far, 5), 5),
    ]
    site.sql("INSERT INTO outbox VALUES ('user/0', 'kafka', 0, $1)", pack(left))
    worker = site.start_worker(**GO_ON)
    assert answered(site) == [*"abcdefg"]
    assert "records were lost" in worker.log.read_text()
    mine, forwarded = site.outputs("dead-letters")
    assert (mine["original"], mine["truncated"]) == ("", True)
    assert forwarded["source"]["offset"] == 99
    stop(worker)

    assert "other records" in habitus(site, "replay", "--verify", status=2).stderr
    assert "No difference" in habitus(site, "replay", "--verify", "--snapshot", backup).stdout
    state = state_of(site)
    lose_the_database(site)
    assert "is not the one" in habitus(site, "restore", backup, status=2).stderr
    habitus(site, "restore", backup, "--accept-loss")
    site.start_worker()
    settled(site)
    assert state_of(site) == state


def test_a_stopped_worker_notices_too_and_state_with_no_last_record_goes_on(site):
    publish(site, steps("abc"), wait=False)
    offsets = orjson.dumps({site.topic("step-started"): 2}).decode()
    site.sql("INSERT INTO lanes (lane, offsets) VALUES ('user/0', $1)", offsets)
    worker = site.start_worker()
    assert answered(site) == ["c"]
    stop(worker)

    make_anew(site)
    publish(site, steps("defg"), wait=False)
    assert OTHERS in site.command("worker", status=2).stderr
    assert OTHERS in habitus(site, "repartition", 2, status=2).stderr
    habitus(site, "repartition", 2, **GO_ON)
    assert answered(site) == [*"cdefg"]


def test_a_partition_cut_short_is_read_from_there_and_a_clock_that_stepped_back_is_no_loss(site):
    """The test stamps the records itself, as brokers would have."""
    make_anew(site, "CreateTime")
    tp, start = TopicPartition(site.topic("step-started"), 0), int(time.time() - 3600) * 1000
    minutes = [0, 9, 5, 10, 20, 21, 22]
    append(site.settings, *((*tp, batch_of([Raw(b"x")], time=start + m * 60_000)) for m in minutes))

    async def loss(offset, minute):
        async with running(new_consumer(site.settings)) as probe:
            stored, last_read = {tp: offset + 1}, {tp: (offset, start + minute * 60_000)}
            held = {tp: (0, len(minutes))}
            losses = await continuity.find_losses(site.settings, probe, stored, last_read, held)
        return losses[tp].resume_at if losses else None

    assert run(loss(2, 5)) is None
    assert run(loss(6, 22)) is None
    assert run(loss(5, 12)) == 4  # it was cut back to 4, and filled past where the worker stood
    assert run(loss(9, 12)) == 4  # or not yet
