"""The intake and the feed, over a scripted Kafka."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest
from aiokafka import ConsumerRecord, TopicPartition

from habitus.engine.ticks import tick_message
from habitus.engine.topics import SERVED, Topics
from habitus.memory.fleet.messages import Calls, CallsEnded, PermitWanted, Request
from habitus.memory.kernel.messages import decode_envelope
from habitus.memory.kernel.tables import encode
from habitus.memory.roles.messages import AdviceWanted, Checkout
from habitus.memory.uows import Permit
from habitus.schemas.partitions import Lane
from habitus.schemas.settings import Settings
from habitus.streams import consumer
from habitus.streams.consumer import Fetcher

TOPICS = Topics("habitus.")
USERS, ROLES = Lane("user", 0), Lane("role", 0)
FIRST, SECOND = (TopicPartition(topic, 0) for topic in TOPICS.inputs[:2])
CHECKOUT = Checkout(user_id="ada", uow_id="u", actor_id="ada", limit=1)
REQUEST = Request(
    ticket="t", user_id="a", caller="c", waiter_key="k", since=0, name="a", step_id="a"
)
LETTERS = TopicPartition(TOPICS.inbox["role"], 0)


class Kafka:
    """Each fetch brings one record for each partition in it, with the timestamp given."""

    def __init__(self, *fetches, ends, served=(), value=b"{}"):
        self.value = value
        self.served = served  # the timestamps of those that the server has answered
        self.fetches, self.ends, self.positions, self.waits = list(fetches), ends, {}, []

    def seek(self, tp, offset):
        self.positions[tp] = offset

    def assign(self, *partitions):
        pass

    unsubscribe = pause = resume = assign

    async def getmany(self, timeout_ms):
        self.waits.append(timeout_ms)
        records = {}
        for tp, at in (self.fetches.pop(0) if self.fetches else {}).items():
            place, headers = (*tp, self.positions[tp]), [(SERVED, b"")] * (at in self.served)
            records[tp] = [ConsumerRecord(*place, at, 1, b"", self.value, 0, 0, 2, headers)]
            self.positions[tp] += 1
        return records

    async def position(self, tp):
        return self.positions[tp]

    async def beginning_offsets(self, partitions):
        return dict.fromkeys(partitions, 0)

    async def end_offsets(self, partitions):
        return {tp: self.ends.get(tp, 0) for tp in partitions}


def intake_of(kafka):
    return Fetcher(kafka, kafka, TOPICS, dict.fromkeys([FIRST, SECOND, LETTERS], 0), 10)


def timestamps(cut):
    return sorted(record.timestamp for some in cut.records.values() for record in some)


async def test_a_record_is_cut_once_the_ends_read_after_it_are_fetched():
    kafka = Kafka({FIRST: 100}, {SECOND: 101}, ends={FIRST: 1, SECOND: 1})
    fetcher = intake_of(kafka)
    assert timestamps((await fetcher.batches())[USERS]) == [100]
    assert timestamps((await fetcher.batches())[USERS]) == [101]


async def test_an_older_record_that_comes_late_goes_first_and_nothing_waits_for_it():
    kafka = Kafka({FIRST: 100}, {SECOND: 99}, ends={FIRST: 1, SECOND: 1})
    fetcher = intake_of(kafka)
    assert await fetcher.batches() == {}
    assert timestamps((await fetcher.batches())[USERS]) == [99, 100]
    assert kafka.waits[-1] == 0


async def test_an_open_transaction_holds_its_lane_back_without_spinning_and_no_other():
    kafka = Kafka({FIRST: 100, LETTERS: 100}, ends={FIRST: 1, SECOND: 1})
    fetcher = intake_of(kafka)
    assert [list(await fetcher.batches()) for _ in range(3)] == [[ROLES], [], []]
    assert kafka.waits[-1] > 0


async def test_served_events_gather_until_one_comes_that_is_waited_for(monkeypatch):
    monkeypatch.setattr(consumer, "_BULK_SECONDS", 60)
    kafka = Kafka(*({FIRST: at} for at in range(100, 106)), ends={}, served=(101, 102, 105))
    fetcher = intake_of(kafka)
    taken = [timestamps((await fetcher.batches())[USERS]) for _ in range(3)]
    assert taken == [[100], [101, 102, 103], [104]]
    monkeypatch.setattr(consumer, "_BULK_SECONDS", 0.01)
    assert timestamps((await fetcher.batches())[USERS]) == [105]


@pytest.mark.parametrize(
    ("message", "is_urgent"),
    [
        (PermitWanted(request=REQUEST), True),
        (CallsEnded(permit=Permit(ticket="t", number=1, moment=0)), True),
        (None, True),
        (CHECKOUT, True),
        (AdviceWanted(CHECKOUT, "clerk", "id", msgspec.Raw(b"{}")), True),
        (CallsEnded(calls=Calls(plugin="crm", rule="r", successes=9)), False),
    ],
)
async def test_beside_busy_users_only_what_somebody_waits_for_is_taken_at_once(
    monkeypatch, message, is_urgent
):
    monkeypatch.setattr(consumer, "_BULK_SECONDS", 1e12)
    envelope = decode_envelope(tick_message(0, "tick" if message else "alarm"))
    if message:
        envelope.kind, envelope.body = type(message).__name__, msgspec.Raw(encode(message))
    kafka = Kafka({FIRST: 100, LETTERS: 100}, ends={FIRST: 1}, value=encode(envelope))
    assert (ROLES in await intake_of(kafka).batches()) == is_urgent


async def test_offsets_that_kafka_did_not_take_are_reported_again(monkeypatch):
    monkeypatch.setattr(consumer, "_REPORT_SECONDS", 0.01)
    reports, kafka = [], Kafka(ends={LETTERS: 7})

    async def report(offsets):
        reports.append(offsets)
        return len(reports) > 1

    async def claim(lanes):
        return {ROLES: {LETTERS.topic: 7}}

    owner = SimpleNamespace(sent={}, claim=claim, recorded=lambda _: [], check=lambda: None)
    watcher = SimpleNamespace(record_poll=lambda: None)
    group = SimpleNamespace(stay=lambda: asyncio.sleep(0), report=report)
    reading = consumer.LaneConsumer(Settings(), kafka, kafka, owner, watcher)
    reading.assign([LETTERS])
    for _ in range(8):
        for _ in range(3):
            await reading.next_batches(group)
        await asyncio.sleep(0.02)
    assert reports == [{LETTERS: 7}] * 2
