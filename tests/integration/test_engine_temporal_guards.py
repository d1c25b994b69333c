"""Activities under a guard: one question for all of Temporal's attempts, and one run for it."""

import asyncio
import signal
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from habitus.client import Step, approved_by
from habitus.client.temporal import HabitusInterceptor, orphans, seats
from habitus.schemas.outputs import DecisionRequest
from tests.support import temporal
from tests.support.clients import Busy, Flaky, Limited, free_port, rule
from tests.support.deployment import Live
from tests.support.embedded import FileDeployment
from tests.support.gate import answer, guard, limit, own_guard, rate, take_the_slot, times_asked
from tests.support.temporal import Paying, attempt_of, outcome, reaches_attempt, until

address, habitus, bank = temporal.address, temporal.habitus, temporal.bank
WORKER = (Path(__file__).parents[1] / "support/paying_worker.py").read_text()
# No backoff, which would double the wait for each attempt that is handed back before the kill.
UNLIMITED = {"attempts": 0, "interval": 1}


@pytest.fixture(autouse=True)
def short_stays(monkeypatch):
    monkeypatch.setattr(seats, "_STAY", 0.2)
    monkeypatch.setattr(seats, "_USUAL_REST", 0.2)


def paying(*errors):
    bank = Flaky(*errors)

    def pay(to="ACME"):
        bank()
        return " ".join(approved_by())

    return pay, bank


async def approve(habitus, *people):
    await until(habitus.questions)
    answer(habitus, *people)


async def goes_round(handle):
    await reaches_attempt(handle, await attempt_of(handle) + 1)


async def pending(handle):
    (found,) = (await handle.describe()).raw_description.pending_activities
    return found


async def kill_in_an_attempt(worker, handles):
    async def is_stopped_in_one():
        worker.send_signal(signal.SIGSTOP)
        found = [await pending(handle) for handle in handles]
        started = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        if all(one.state == started and one.heartbeat_details.payloads for one in found):
            return True
        worker.send_signal(signal.SIGCONT)
        await asyncio.sleep(0.1)
        return False

    await until(is_stopped_in_one)
    worker.kill()
    worker.wait()


async def test_a_payment_survives_its_worker_and_habitus_and_runs_once(address, bank, tmp_path):
    port, ledger, queue = free_port(), tmp_path / "ledger", bank.queue
    ledger.touch()
    workflows = Worker(
        bank.client,
        task_queue=queue,
        workflows=[Paying],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )

    def start_worker():
        return habitus.python(WORKER, address, queue, ledger, habitus.api_url)

    def questions(handle):
        asked = habitus.outputs(DecisionRequest.TOPIC)
        return [one for one in asked if one.get("uow_id") == handle.first_execution_run_id]

    async def approve(handle, *people):
        (question,) = await until(lambda: questions(handle))
        for person in people:
            given = {"request_id": question["request_id"], "decided_by": person}
            live.send("decision-made", user_id="ada", choice="approve", **given)

    with FileDeployment(tmp_path) as habitus:
        server = habitus.start_api(port)
        async with workflows:
            with Live(habitus, "default") as live:
                live.send("rule-saved", user_id="admin", rule=guard())
                worker = start_worker()
                split, late = [
                    await bank.start(name, timeout=3, **UNLIMITED) for name in ("split", "late")
                ]
                await approve(split, "bob")
                await kill_in_an_attempt(worker, [split, late])
                await approve(late, "cy", "bob")
                server.kill()
                server.wait()

                start_worker()
                for _ in range(2):
                    await goes_round(split)
                assert not ledger.read_text()
                habitus.start_api(port)
                assert await outcome(late) == "paid"
                await approve(split, "cy")
                assert await outcome(split) == "paid"
                assert (len(questions(split)), len(questions(late))) == (1, 1)
    assert ledger.read_text().splitlines() == ["late cy bob", "split bob cy"]


@pytest.mark.parametrize("approval", [False, True])
async def test_one_question_outlasts_a_worker_a_limit_a_rate_and_a_retry(habitus, bank, approval):
    for one in (limit("bank_*", enforced=True), rate("bank_*", 5, enforced=True)):
        habitus.save_rule(one)
    free = take_the_slot(habitus, "bank")
    habitus.save_rule(guard())
    habitus.save_rule(rule("auto_retry", "*", "retry", {"backoff_ms": 1}, error_pattern="429"))
    habitus.ask = lambda question: "approve"
    (pay, paid), step = paying(Limited()), Step("bank", "pay", approval=approval, show=["to"])
    async with bank.worker(pay, step):
        handle = await bank.start(attempts=2)
        await approve(habitus, "bob")
        await goes_round(handle)
    async with bank.worker(pay, step):
        await approve(habitus, "cy")
        for _ in range(2):
            await goes_round(handle)
        assert paid.calls == 0 and "ACME" not in str(await pending(handle))
        free()
        assert await outcome(handle) == "bob cy"
    (request,) = habitus.outputs("decision-request")
    assert (paid.calls, request["shown"]) == (2, {"to": "ACME"})
    assert not habitus.events("step-abandoned")


@pytest.mark.parametrize("seconds", [0, 60], ids=["failed", "timed out"])
async def test_after_an_attempt_that_ran_the_next_asks_again(habitus, bank, seconds):
    habitus.save_rule(guard())
    paid = Flaky()

    async def pay():
        paid()
        await asyncio.sleep(seconds)
        raise Busy

    async with bank.worker(pay):
        handle = await bank.start(attempts=0, timeout=1)
        await approve(habitus, "bob", "cy")
        await until(lambda: times_asked(habitus) == 2)
        answer(habitus, "cy", choice="reject")
        assert (await outcome(handle), paid.calls) == ("Rejected", 1)


async def test_the_activity_sees_only_its_own_heartbeats(habitus, bank):
    seen = []

    async def pay():
        seen.append(list(activity.info().heartbeat_details))
        if not seen[1:]:
            habitus.save_rule(own_guard())
            activity.heartbeat("page", 7)
            raise Busy
        return "paid"

    async def ask(question):
        await asyncio.sleep(1.5)
        return "approve"

    habitus.ask = ask
    async with bank.worker(pay):
        assert await bank.run(attempts=2, heartbeat=1) == "paid"
    assert (seen, times_asked(habitus)) == ([[], ["page", 7]], 1)


async def test_the_question_outlasts_the_clients_patience_but_not_the_activity(habitus, bank):
    habitus.save_rule(guard())
    habitus.connection.settings.patience_seconds = 0.1
    pay, paid = paying()
    async with bank.worker(pay):
        await bank.start(attempts=3, lingers=True)
        await until(lambda: habitus.events("step-abandoned"))
    assert (paid.calls, times_asked(habitus), habitus.questions()) == (0, 1, [])


async def test_an_activity_only_looks_whether_it_is_approved(habitus, bank, monkeypatch):
    habitus.save_rule(guard())
    waits, command = [], habitus.connection.command

    def counted(event, number, wait):
        waits.append(wait)
        return command(event, number, wait)

    monkeypatch.setattr(habitus.connection, "command", counted)
    async with bank.worker(paying()[0]):
        handle = await bank.start()
        await reaches_attempt(handle, 2)
        await approve(habitus, "bob", "cy")
        assert await outcome(handle) == "bob cy"
    assert set(waits) == {0}


async def test_a_new_worker_closes_the_question_of_a_run_that_it_never_saw(
    habitus, bank, monkeypatch
):
    monkeypatch.setattr(orphans, "_PAUSE", 0.1)
    habitus.save_rule(guard())
    gone, waiting = [await bank.start(activity="elsewhere") for _ in range(2)]
    step = {"id": "bank_pay:1", "plugin": "bank", "action": "pay"}
    others = [waiting.first_execution_run_id, "not Temporal's"]
    for uow_id in (gone.first_execution_run_id, *others):
        habitus.apply({"type": "step-started", "uow_id": uow_id, "step": step})
    await gone.terminate()
    async with HabitusInterceptor(habitus, bank.client):
        (ending,) = await until(lambda: habitus.events("uow-completed"))
    assert (ending["uow_id"], ending["status"]) == (gone.first_execution_run_id, "CANCELLED")
    assert {one["uow_id"] for one in habitus.questions()} == set(others)


async def test_an_activity_that_ran_before_any_rule_was_known_is_on_record(habitus, bank):
    habitus.save_rule(guard())
    async with bank.worker(paying()[0]):
        with habitus.away():
            assert await bank.run() == ""
    assert [one["outcome"] for one in habitus.approvals()] == ["bypassed"]
