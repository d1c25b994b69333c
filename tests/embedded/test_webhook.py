"""The webhook on a file: in real workers, and step by step under a clock that tests move."""

# ruff: noqa: F401

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import orjson
import pytest

from habitus.drivers.connect import backend_for
from habitus.schemas.times import DAY, HOUR, SECOND
from habitus.service import webhook, webhook_attempts, webhook_retries
from habitus.service.webhook_settings import WebhookSettings
from tests.integration.test_rules_webhook import (
    GUARD,
    IBAN,
    kept,
    test_a_receiver_with_the_wrong_secret_for_an_hour_gets_every_open_question,
    test_one_users_403_holds_up_nobody_and_retry_after_is_waited_out,
)
from tests.support.receiver import KEY

MINUTE = 60 * SECOND


class TimeUp(Exception):
    pass


class Sender:
    """A process's webhook. Time passes only in `wait`, and at the brake."""

    def __init__(self, backend, client, receiver, clock):
        settings = WebhookSettings(webhook_url=receiver.url, webhook_secret=KEY.decode())
        self.hook, self.clock = webhook.Webhook(client, settings, backend.store), clock

    async def take(self, *stories):
        for output in (output for caused in stories for output in caused):
            if output["type"] in ("notification", "decision-request"):
                await self.hook.take(orjson.dumps(output), self.clock.now)

    async def wait(self, span, step=SECOND):
        self.clock.until = self.clock.now + span
        while self.clock.now < self.clock.until:
            self.clock.now += step
            with suppress(TimeUp):
                await self.hook.retries.send_due()


@pytest.fixture
def sender(deployment, receiver, clock, monkeypatch):
    async def sleep(seconds):
        if seconds == webhook_retries._RENEW_SECONDS:
            await asyncio.sleep(seconds)
            return
        clock.now += round(seconds * 1000)
        if clock.now > clock.until:
            raise TimeUp

    for module in (webhook, webhook_attempts, webhook_retries):
        monkeypatch.setattr(module, "wall_clock", lambda: clock.now)
    moved = SimpleNamespace(monotonic=lambda: clock.now / 1000)
    monkeypatch.setattr(webhook_attempts, "time", moved)
    monkeypatch.setattr(
        webhook_retries, "asyncio", SimpleNamespace(sleep=sleep, shield=asyncio.shield)
    )

    @asynccontextmanager
    async def started():
        async with (
            backend_for(deployment.settings) as backend,
            httpx.AsyncClient(verify=False) as client,
        ):
            yield Sender(backend, client, receiver, clock)

    return started


@pytest.fixture
def story(open_story, clock):
    story = open_story()
    story.pay = lambda user, **more: story.started(
        "bank.pay", user_id=user, data={"to": IBAN, "amount": 5}, time=None, **more
    )
    params = GUARD | {"escalate_to": ["di"], "escalate_after_seconds": 86_400}
    shared = {"scope": "tenant", "user_id": "admin"}
    story.rule("g", "require_approval", {"step_pattern": "bank*"}, "ask", params, **shared)
    return story


def note(user, number=0):
    fields = {"type": "notification", "tenant": "default", "kind": "alert", "message": "Look."}
    return [{"id": f"{user}-{number}", "caused_by": number, "user_id": user, **fields}]


@pytest.mark.parametrize("status", [400, 503])
async def test_with_no_new_message_an_hours_refusals_end_within_a_minute_and_in_order(
    sender, story, receiver, status
):
    receiver.key, receiver.if_forged = b"wrong", status
    asked = [story.pay("ada") for _ in range(4)]
    for half in (asked[:2], asked[2:]):  # with a restart between them
        async with sender() as process:
            await process.take(*half)
            await process.wait(30 * MINUTE, MINUTE)
    assert 55 <= len(receiver.calls) <= 160
    receiver.key = KEY
    async with sender() as process:
        await process.wait(MINUTE)
    assert [call.body for call in receiver.taken] == [
        orjson.dumps(one.one("decision-request")) for one in asked
    ]


@pytest.mark.parametrize(("status", "seconds"), [(422, 1), (500, 16), (403, 16)])
async def test_a_message_that_is_always_refused_lets_its_users_others_go_on(
    sender, receiver, deployment, status, seconds
):
    receiver.answer = lambda output: status if output["caused_by"] == 1 else 204
    async with sender() as process:
        await process.take(*(note("ada", number) for number in range(5)))
        await process.wait(seconds * SECOND)
        assert receiver.causes() == [0, 2, 3, 4]
        await process.wait(5 * MINUTE, 10 * SECOND)
        await process.take(note("ada", 5))
        await process.wait(SECOND)
    assert receiver.causes() == [0, 2, 3, 4, 5] and kept(deployment, "id") == ["ada-1"]


@pytest.mark.parametrize("answer", [504, (503, {"Retry-After": "1"})])
async def test_a_receiver_that_is_away_for_one_message_only_is_found_out(sender, receiver, answer):
    receiver.answer = lambda output: answer if output["id"] == "ada-0" else 204
    async with sender() as process:
        await process.take(note("ada", 0), note("ada", 1))
        await process.wait(5 * MINUTE, 7 * SECOND)
        assert not receiver.taken
        await process.take(note("bo"))
        await process.wait(3 * MINUTE, 7 * SECOND)
    assert [call.id for call in receiver.taken] == ["bo-0", "ada-1"]


async def test_others_successes_do_not_undo_a_refused_users_backoff(sender, receiver):
    receiver.answer = lambda output: 403 if output["user_id"] == "ada" else 204
    async with sender() as process:
        await process.take(note("ada", 0), note("ada", 1))
        await process.wait(3 * MINUTE, 5 * SECOND)
        before = len(receiver.calls)
        for number in range(30):
            await process.take(note("bo", number))
            await process.wait(10 * SECOND, 10 * SECOND)
    assert receiver.causes() == list(range(30))
    assert len(receiver.calls) - before - 30 <= 2 * 6


async def test_a_receiver_that_is_down_is_asked_seldom_however_much_is_kept(
    sender, receiver, deployment
):
    receiver.answer = lambda output: 502
    async with sender() as process:
        await process.take(*(note(f"user{number}") for number in range(80)))
        assert len(receiver.calls) == 20 and kept(deployment) == [80]
        await process.wait(40 * SECOND)
        assert len(receiver.calls) <= 20 + 28 + 20
        receiver.answer = lambda output: 204
        await process.wait(3 * SECOND)
    assert len({call.id for call in receiver.taken}) == len(receiver.taken) == 80
    assert not deployment.sql("SELECT * FROM delivery_lines")


async def test_retry_after_pauses_every_process_and_is_bounded(sender, receiver):
    receiver.answer = lambda output: (429, {"Retry-After": "86400"})
    async with sender() as first, sender() as second:
        await first.take(note("ada"))
        receiver.answer = lambda output: 204
        await second.take(note("bo"))
        await second.wait(5 * MINUTE - SECOND, 5 * MINUTE - SECOND)
        assert len(receiver.calls) == 1
        await second.wait(54 * MINUTE, MINUTE)
        assert [call.id for call in receiver.taken] == ["bo-0"]
        await second.wait(2 * MINUTE, MINUTE)
    assert [call.id for call in receiver.taken] == ["bo-0", "ada-0"]


async def test_a_date_in_a_refusal_puts_off_only_that_delivery(sender, receiver):
    later = {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    receiver.answer = lambda output: 204 if receiver.calls else (403, later)
    async with sender() as process:
        await process.take(note("ada"), note("bo"))
        await process.wait(9 * MINUTE, MINUTE)
        assert [call.id for call in receiver.taken] == ["bo-0"]
        await process.wait(2 * MINUTE, MINUTE)
    assert len(receiver.taken) == 2


async def test_one_process_sends_at_a_time_and_a_dead_ones_lease_runs_out(
    sender, receiver, deployment, clock
):
    receiver.answer = lambda output: 204 if receiver.calls else 500
    async with sender() as first, sender() as second:
        await first.take(*(note("ada", number) for number in range(60)))
        deployment.sql("INSERT INTO webhook_sender VALUES (1, 'dead', ?, 0)", clock.now + 15_000)
        await first.wait(14 * SECOND)
        assert not receiver.taken
        await asyncio.gather(first.wait(SECOND), second.wait(SECOND))
    assert receiver.causes() == list(range(60))


async def test_shown_values_and_approvers_come_from_the_open_question_alone(
    sender, story, receiver, deployment, clock
):
    receiver.answer = lambda output: 400
    asked = [story.pay(user) for user in ("ada", "eve", "fay")]
    clock.now += DAY + HOUR
    story.started("other", time=None)  # what is overdue comes first
    escalations = deployment.sql("SELECT value FROM log WHERE topic LIKE '%notifications'")
    escalations = [orjson.loads(value) for (value,) in escalations]
    async with sender() as process:
        await process.take(*asked, escalations)
        assert kept(deployment) == [6]
        for secret in (IBAN, '"bo"'):
            assert secret not in str(deployment.sql("SELECT * FROM kept_deliveries"))
        story.answer(asked[1], "reject", decided_by="bo", time=None)
        story.send("user-erased", user_id="fay", time=None)
        await process.take(asked[2])  # as from Kafka, which an erasure leaves as it is
        assert "fay" not in str(deployment.sql("SELECT * FROM kept_deliveries"))
        story.send("user-erased", user_id="cy", time=None)
        receiver.answer = lambda output: 204
        await process.wait(MINUTE, 10 * SECOND)
    (escalation,) = [one for one in escalations if one["request"]["user_id"] == "ada"]
    escalation["request"]["approvers"] = ["bo", "di"]
    question = asked[0].one("decision-request") | {"approvers": ["bo"]}
    assert {call.body for call in receiver.taken} == set(map(orjson.dumps, [question, escalation]))
    assert kept(deployment) == [0]


async def test_a_notification_expires_but_a_question_outlasts_that_and_the_log(
    sender, story, receiver, deployment, clock
):
    receiver.answer = lambda output: 400
    async with sender() as process:
        await process.take(asked := story.pay("ada"), note("ada"))
        deployment.sql("DELETE FROM log")
        for days, left in ((29, 2), (2, 1)):
            clock.now += days * DAY
            await process.hook.retries.expire()
            assert kept(deployment) == [left]
        receiver.answer = lambda output: 204
        await process.wait(SECOND)
    assert [call.output for call in receiver.taken] == [asked.one("decision-request")]
