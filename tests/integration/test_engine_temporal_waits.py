"""Activities that wait for a limit, a person or a pause, and the slots that they hold."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from temporalio import activity
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from habitus.client import Step
from tests.support import temporal
from tests.support.clients import Busy, Flaky, rule
from tests.support.temporal import has_room, hold_the_slot, limit, outcome, reaches_attempt, until

address, habitus, bank = temporal.address, temporal.habitus, temporal.bank
APPROVED = Step("bank", "pay", approval=True)


def paying(*errors, seconds=0):
    """An activity that takes so long and raises these in turn, and the attempts that it saw."""
    flaky, attempts = Flaky(*errors), []

    async def pay():
        info = activity.info()
        attempts.append((info.attempt, info.retry_policy.maximum_attempts))
        await asyncio.sleep(seconds)
        return flaky()

    return pay, attempts


def pause(seconds):
    return rule("rate_limit_pause", "bank_*", "delay", {"delay_ms": seconds * 1000})


@pytest.mark.parametrize("plan", [{"attempts": 1}, {"attempts": 0}, {"attempts": 0, "local": True}])
async def test_waiting_under_a_limit_costs_neither_attempts_nor_time(habitus, bank, plan):
    give_back, (pay, attempts) = hold_the_slot(habitus), paying(seconds=0.6)
    async with bank.worker(pay):
        handle = await bank.start(timeout=1.5, **plan)
        await until(lambda: "wait" in habitus.verdicts())
        await asyncio.sleep(1.6)
        assert not attempts
        give_back()
        assert await outcome(handle) == "done"
    assert attempts == [(1, plan["attempts"])] and has_room(habitus)


async def test_a_limit_is_kept_by_more_activities_than_their_worker_has_room_for(habitus, bank):
    habitus.save_rule(limit())
    running, most = set(), []

    async def pay():
        running.add(asyncio.current_task())
        most.append(len(running))
        await asyncio.sleep(0.6)
        running.remove(asyncio.current_task())
        return "done"

    async with bank.worker(pay, max_concurrent_activities=3):
        assert await asyncio.gather(*[bank.run(timeout=1.5) for _ in range(4)]) == ["done"] * 4
    assert most == [1] * 4


async def test_a_wait_leaves_the_policy_its_attempts_and_its_intervals(habitus, bank):
    give_back, (pay, attempts) = hold_the_slot(habitus), paying(Busy(), Busy(), Busy())
    async with bank.worker(pay):
        # By Temporal's own count, the interval after the wait would be 100 s.
        handle = await bank.start(attempts=2, timeout=2, interval=1, backoff=100)
        await reaches_attempt(handle, 3)
        give_back()
        assert await outcome(handle) == "Busy"
    assert attempts == [(1, 2), (2, 2)]
    assert [event["attempt"] for event in habitus.events("step-failed")] == [1, 2]


@pytest.mark.parametrize("plan", [{"attempts": 1}, {"attempts": 0, "local": True}])
async def test_one_question_stays_open_past_the_timeout(habitus, bank, plan):
    pay, attempts = paying(seconds=0.6)
    async with bank.worker(pay, APPROVED):
        handle = await bank.start(timeout=1.5, **plan)
        (question,) = await until(habitus.questions)
        await asyncio.sleep(1.6)
        habitus.answer(question["request_id"], "approve")
        assert await outcome(handle) == "done"
    assert len(attempts) == 1 and len(habitus.outputs("decision-request")) == 1


@pytest.mark.parametrize("sync", [False, True])
async def test_a_question_outlives_its_worker_and_pays_once(habitus, bank, sync):
    flaky = Flaky(Busy())

    async def awaited():
        return flaky()

    pay = (lambda: flaky()) if sync else awaited
    async with bank.worker(pay, APPROVED):
        handle = await bank.start(attempts=2)
        (first,) = await until(habitus.questions)
    habitus.answer(first["request_id"], "approve")
    async with bank.worker(pay, APPROVED):
        (second,) = await until(habitus.questions)
        assert flaky.calls == 1
        habitus.answer(second["request_id"], "approve")
        assert await outcome(handle) == "done"
    assert flaky.calls == 2


async def test_the_programs_own_ask_is_called_once_across_attempts(habitus, bank):
    asked, answered = [], asyncio.Event()

    async def person(question):
        asked.append(question)
        await answered.wait()
        return "approve"

    habitus.ask, (pay, attempts) = person, paying()
    async with bank.worker(pay, APPROVED):
        handle = await bank.start(attempts=2, timeout=2)
        await reaches_attempt(handle, 4)
        answered.set()
        assert await outcome(handle) == "done"
    assert len(asked) == 1 and attempts == [(1, 2)]


@pytest.mark.parametrize(
    "plan", [{"timeout": 0, "deadline": 1}, {"timeout": 1, "barred": "Unanswered"}]
)
async def test_a_workflow_can_bound_the_wait(habitus, bank, plan):
    pay, attempts = paying()
    async with bank.worker(pay, APPROVED):
        await bank.start(attempts=0, lingers=True, **plan)
        await until(habitus.questions)
        await until(lambda: not habitus.questions())
    assert not attempts and len(habitus.outputs("decision-request")) == 1


async def test_a_wait_that_reaches_the_deadline_is_not_begun_again(habitus, bank):
    async with bank.worker(paying()[0], APPROVED):
        handle = await bank.start(attempts=0, timeout=0, deadline=5)
        assert await outcome(handle) == "Unanswered"
    with pytest.raises(WorkflowFailureError) as failed:
        await handle.result()
    assert failed.value.cause.cause.non_retryable
    assert len(habitus.outputs("decision-request")) == 1


async def test_patience_bounds_a_wait_across_attempts(habitus, bank):
    habitus.connection.settings.patience_seconds = 0.6
    async with bank.worker(paying()[0], APPROVED):
        assert await bank.run(timeout=2) == "Unanswered"
    assert not habitus.questions()


async def test_a_question_is_closed_when_its_activity_is_cancelled(habitus, bank):
    pay, attempts = paying()
    async with bank.worker(pay, APPROVED):
        handle = await bank.start(timeout=2, lingers=True)
        await reaches_attempt(handle, 2)
        await handle.signal("call_off")
        await until(lambda: not habitus.questions())
    assert not attempts


async def test_an_approval_runs_nothing_once_the_workflow_has_been_terminated(habitus, bank):
    pay, attempts = paying()
    async with bank.worker(pay, APPROVED):
        handle = await bank.start()
        (question,) = await until(habitus.questions)
        await handle.terminate()
        habitus.answer(question["request_id"], "approve")
        await until(lambda: habitus.events("step-abandoned") or attempts)
    assert not attempts


async def test_a_server_that_adds_no_attempts_leaves_the_wait_in_place(habitus, bank, monkeypatch):
    refused = []

    async def refuse(request, **options):
        refused.append(request)
        raise RPCError("not allowed", RPCStatusCode.PERMISSION_DENIED, b"")

    monkeypatch.setattr(bank.client.workflow_service, "update_activity_options", refuse)
    give_back = hold_the_slot(habitus)
    async with bank.worker(paying()[0]):
        handle = await bank.start(timeout=4)
        await until(lambda: refused)
        give_back()
        assert await outcome(handle) == "done"
    assert len(refused) == 1


@pytest.mark.parametrize("plan", [{}, {"local": True}, {"timeout": 0, "deadline": 2}])
async def test_a_pause_leaves_an_activity_its_time(habitus, bank, monkeypatch, plan):
    monkeypatch.setattr(habitus.connection.clock, "delay", lambda seconds: seconds)
    habitus.save_rule(pause(1))
    pay, attempts = paying(seconds=1.1)
    async with bank.worker(pay):
        assert await bank.run(**{"timeout": 2, **plan}) == "done"
    assert attempts == [(1, 1)]


async def test_a_pause_longer_than_the_timeout_is_taken_whole_and_once(habitus, bank):
    habitus.save_rule(pause(100))
    async with bank.worker(paying()[0]):
        assert await bank.run(timeout=10) == "done"
    assert habitus.delays == [100]


async def test_pauses_leave_the_policy_every_attempt_before_the_deadline(habitus, bank):
    habitus.save_rule(pause(100))
    async with bank.worker(paying()[0]):
        assert await bank.run(attempts=3, interval=40, timeout=20, deadline=90) == "done"
    assert 0 < sum(habitus.delays) <= (90 - 2 * 40) / 10


@asynccontextmanager
async def hanging(bank, **plan):
    """A sync activity under a limit, which no cancellation interrupts."""
    bank.habitus.save_rule(limit())
    begun, released = threading.Event(), threading.Event()
    async with bank.worker(lambda: begun.set() or released.wait()):
        try:
            handle = await bank.start(lingers=True, **plan)
            await until(begun.is_set)
            yield handle
        finally:
            released.set()


@pytest.mark.parametrize("local", [False, True])
async def test_a_sync_activity_that_times_out_gives_its_slot_back(habitus, bank, local):
    async with hanging(bank, timeout=0.5, local=local):
        await until(lambda: has_room(habitus))
    assert [event["error"]["code"] for event in habitus.events("step-failed")] == ["TIMEOUT"]


async def test_a_sync_activity_that_is_cancelled_gives_its_slot_back(habitus, bank):
    def pay():
        while True:
            activity.heartbeat()
            activity.wait_for_cancelled_sync(0.02)

    habitus.save_rule(limit())
    async with bank.worker(pay):
        handle = await bank.start(lingers=True, heartbeat=1)
        await until(lambda: habitus.events("step-started"))
        await handle.signal("call_off")
        await until(lambda: has_room(habitus))
    assert not habitus.events("step-failed")


@pytest.mark.parametrize("sync", [False, True])
async def test_an_activity_that_completes_elsewhere_gives_its_slot_back(habitus, bank, sync):
    tokens = []

    def pay():
        tokens.append(activity.info().task_token)
        activity.raise_complete_async()

    async def awaited():
        pay()

    habitus.save_rule(limit())
    async with bank.worker(pay if sync else awaited):
        handle = await bank.start()
        await until(lambda: tokens and has_room(habitus))
        await bank.client.get_async_activity_handle(task_token=tokens[0]).complete("done")
        assert await outcome(handle) == "done"
    assert not habitus.events("step-failed")


async def test_the_attempt_after_a_workers_death_takes_over_its_slot(habitus, bank):
    habitus.save_rule(limit())
    async with bank.worker(paying()[0], no_remote_activities=True):
        handle = await bank.start(attempts=2, timeout=1)
        task = await bank.take_a_task()  # by a worker that is never heard of again
    step = {"id": f"bank_pay:{task.activity_id}", "plugin": "bank", "action": "pay"}
    started = {"type": "step-started", "uow_id": handle.result_run_id, "step": step, "attempt": 1}
    assert habitus.decide(started).verdict == "proceed"
    pay, attempts = paying()
    async with bank.worker(pay):
        assert await outcome(handle) == "done"
    assert attempts == [(2, 2)] and "wait" not in habitus.verdicts() and has_room(habitus)


async def test_an_activity_may_answer_its_cancellation_with_a_result(habitus, bank):
    begun = asyncio.Event()

    async def pay():
        begun.set()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "wound up"

    async with bank.worker(pay):
        handle = await bank.start()
        await begun.wait()
    async with bank.worker(pay):
        assert await outcome(handle) == "wound up"
