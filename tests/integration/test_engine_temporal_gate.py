"""Activities that the gate holds: they keep no slot of their worker, and spend no attempt."""

import asyncio
import time
from datetime import timedelta

import pytest
from temporalio import activity

from habitus.client import Step
from habitus.client.calls import Progress
from habitus.client.temporal import activities, seats
from tests.support import temporal
from tests.support.clients import Flaky, Limited
from tests.support.gate import Vendor, limit, open_the_breaker, protect, rate, take_the_slot
from tests.support.temporal import outcome, reaches_attempt, until

address, habitus, bank = temporal.address, temporal.habitus, temporal.bank
APPROVED = Step("bank", "pay", approval=True)


@pytest.fixture(autouse=True)
def short_stays(monkeypatch):
    monkeypatch.setattr(seats, "_STAY", 0.3)
    monkeypatch.setattr(seats, "_USUAL_REST", 0.9)


def paying(function=None):
    function, attempts = function or Flaky(), []

    async def pay():
        attempts.append(activity.info().attempt)
        return function()

    return pay, attempts


def test_a_crowd_comes_back_no_faster_than_a_worker_can_take():
    worker, down = seats.Seats(), Progress({}, "wait", {"held_by": "dependency", "state": "down"})
    rests = [worker.rest(down, 0, 3600) for _ in range(3000)]
    assert rests[0] <= 1 and max(rests) <= 300
    assert sum(rest <= 60 for rest in rests) <= 20 * 60


async def history_length(handle):
    return len((await handle.fetch_history()).events)


async def test_more_are_held_than_the_worker_has_slots_and_another_still_runs(habitus, bank):
    pay, attempts = paying()
    habitus.save_rule(protect("bank_*"))
    habitus.pause("bank")

    @activity.defn(name="mail_send")
    async def send():
        return "sent"

    async with bank.worker(pay, others=[send], max_concurrent_activities=2):
        held = [await bank.start(timeout=3600) for _ in range(8)]
        for handle in held:
            await reaches_attempt(handle, 2)
        free = await bank.start(timeout=3600, activity="mail_send")
        assert await outcome(free) == "sent" and not attempts
        habitus.resume("bank")
        assert [await outcome(handle) for handle in held] == ["done"] * 8
    assert attempts == [1] * 8
    assert {await history_length(handle) for handle in held} == {await history_length(free)}


@pytest.mark.parametrize("plan", [{}, {"timeout": 0, "deadline": 3600}])
async def test_failed_probes_spend_none_of_the_policys_attempts(habitus, bank, plan):
    habitus.save_rule(protect("bank_*"))
    open_the_breaker(habitus, "bank")
    pay, attempts = paying(vendor := Vendor(habitus, timedelta(minutes=4)))
    async with bank.worker(pay):
        assert await bank.run(attempts=1, **plan) == "done"
    assert vendor.refused > 6 and set(attempts) == {1}


async def test_scattered_errors_are_retried_five_times_and_then_by_the_policy(habitus, bank):
    habitus.save_rule(protect("bank_*"))
    pay, attempts = paying(Vendor(habitus, timedelta(days=1)))
    async with bank.worker(pay):
        assert await bank.run(attempts=2) == "Busy"
    assert attempts == [1] * 6 + [2]


async def test_a_step_that_rests_is_stopped_when_it_has_waited_as_long_as_it_may(habitus, bank):
    habitus.save_rule(protect("bank_*", max_wait_seconds=600))
    habitus.pause("bank")
    async with bank.worker(paying()[0]):
        handle = await bank.start()
        await reaches_attempt(handle, 2)
        habitus.connection.clock.ahead += 600
        assert await outcome(handle) == "Stopped"


async def test_a_held_approval_is_asked_for_once_whichever_worker_goes_on(habitus, bank):
    habitus.save_rule(protect("bank_*"))
    habitus.pause("bank")
    pay, attempts = paying(Flaky(Limited()))
    async with bank.worker(pay, APPROVED):
        handle = await bank.start()
        (question,) = await until(habitus.questions)
        habitus.answer(question["request_id"], "approve")
        await reaches_attempt(handle, 2)
    habitus.resume("bank")
    async with bank.worker(pay, APPROVED):
        assert await outcome(handle) == "done"
    assert attempts == [1, 1] and len(habitus.outputs("decision-request")) == 1


async def test_a_moment_beyond_the_timeout_is_slept_by_temporal_in_full(habitus, bank, monkeypatch):
    monkeypatch.setattr(habitus.connection.clock, "delay", lambda seconds: seconds)
    monkeypatch.setattr(activities, "_LATE_SECONDS", 60)
    habitus.save_rule(rate("bank_*", seconds=3))
    began = time.time()
    take_the_slot(habitus, "bank")
    async with bank.worker(paying(time.time)[0]):
        assert await bank.run(timeout=1) >= began + 3
    assert len(habitus.events("step-started")) == 2


async def test_a_moment_that_no_worker_was_there_for_is_given_up(habitus, bank, monkeypatch):
    monkeypatch.setattr(habitus.connection.clock, "delay", lambda seconds: min(seconds, 0.5))
    monkeypatch.setattr(activities, "_LATE_SECONDS", -1)
    habitus.save_rule(rate("bank_*"))
    take_the_slot(habitus, "bank")
    async with bank.worker(paying()[0]):
        assert await bank.run(timeout=2) == "done"
    assert len(habitus.events("step-abandoned")) == 1


async def test_a_moment_beyond_the_deadline_is_given_back(habitus, bank):
    habitus.save_rule(rate("bank_*", seconds=1000))
    take_the_slot(habitus, "bank")
    pay, attempts = paying()
    async with bank.worker(pay):
        assert await bank.run(deadline=100) == "Unanswered"
    assert not attempts and habitus.events("step-abandoned")


async def test_an_enforced_limit_holds_while_habitus_is_away_and_after(habitus, bank):
    habitus.save_rule(limit("bank_*", enforced=True))
    running, most = set(), []

    async def pay():
        running.add(asyncio.current_task())
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove(asyncio.current_task())
        return "done"

    async with bank.worker(pay, max_concurrent_activities=2):
        assert await bank.run() == "done"
        with habitus.away():
            held = [await bank.start(timeout=3600) for _ in range(4)]
            for handle in held:
                await reaches_attempt(handle, 2)
            assert most == [1] and habitus.health().buffered <= 4 + 1
        assert [await outcome(handle) for handle in held] == ["done"] * 4
    assert most == [1] * 5
