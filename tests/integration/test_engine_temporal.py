import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from habitus.client import Step
from habitus.client.temporal import HabitusInterceptor
from tests.support import temporal
from tests.support.clients import (
    Busy,
    Flaky,
    Limited,
    check_example_learns,
    check_example_without_habitus,
    retry,
    rule,
)
from tests.support.following import Following
from tests.support.locked import Locked

address, habitus = temporal.address, temporal.habitus


@dataclass
class Plan:
    attempts: int = 1
    interval: float = 0.01
    seconds: float = 60
    heartbeat: float = 0


@workflow.defn
class Mailing:
    @workflow.run
    async def run(self, plan: Plan):
        return await workflow.execute_activity(
            "mail_send",
            start_to_close_timeout=timedelta(seconds=plan.seconds),
            heartbeat_timeout=timedelta(seconds=plan.heartbeat) or None,
            retry_policy=RetryPolicy(
                initial_interval=timedelta(seconds=plan.interval),
                maximum_attempts=plan.attempts,
                non_retryable_error_types=["Fatal"],
            ),
        )


class Fatal(Busy):
    pass


@pytest.fixture
def mailing(address, habitus):
    """Runs the workflow around `body`. Returns its result, or its failure's type and message."""

    async def run(body, *, adapted=True, sync=False, step=None, **plan):
        async def awaited():
            return body()

        send = activity.defn(name="mail_send")((lambda: body()) if sync else awaited)
        client, queue = await Client.connect(address), uuid.uuid4().hex
        async with AsyncExitStack() as stack:
            interceptor = HabitusInterceptor(habitus, client, steps={"mail_send": step})
            worker = Worker(
                client,
                task_queue=queue,
                workflows=[Mailing],
                workflow_runner=UnsandboxedWorkflowRunner(),
                activities=[send],
                activity_executor=stack.enter_context(ThreadPoolExecutor(100)),
                interceptors=[await stack.enter_async_context(interceptor)] if adapted else [],
            )
            await stack.enter_async_context(worker)
            try:
                return await client.execute_workflow(
                    Mailing.run, Plan(**plan), id=queue, task_queue=queue
                )
            except WorkflowFailureError as failure:
                cause = failure.cause.cause
                return cause.type, cause.message

    return run


def test_the_example_learns_to_recover(live, address):
    check_example_learns("temporal_worker", live, "temporal-example", TEMPORAL_ADDRESS=address)


def test_the_example_runs_with_habitus_stopped(address):
    check_example_without_habitus("temporal_worker", TEMPORAL_ADDRESS=address)


@pytest.mark.parametrize("failures", [1, 2])
async def test_with_habitus_away_temporals_own_policy_applies(habitus, mailing, failures):
    async def outcome(adapted):
        flaky = Flaky(*[Busy("busy")] * failures)
        return await mailing(flaky, adapted=adapted, attempts=2), flaky.calls

    habitus.save_rule(retry())
    with habitus.away():
        assert await outcome(adapted=True) == await outcome(adapted=False)


async def test_temporal_retries_until_its_policy_is_spent_and_then_the_worker_does(
    habitus, mailing
):
    habitus.save_rule(retry(backoff_ms=10))
    flaky, attempts = Flaky(Busy(), Busy()), []
    body = lambda: attempts.append(activity.info().attempt) or flaky()  # noqa: E731
    assert await mailing(body, attempts=2) == "done"
    assert attempts == [1, 2, 2] and habitus.delays == [0.02]
    assert [e["status"] for e in habitus.events("uow-completed")] == ["COMPLETED"]


async def test_a_sync_activity_is_retried_from_its_last_heartbeat(habitus, mailing):
    def body():
        done = sum(activity.info().heartbeat_details)
        activity.heartbeat(done + 1)
        if done < 2:
            raise Busy
        return done

    habitus.save_rule(retry())
    assert await mailing(body, sync=True) == 2


@pytest.mark.parametrize(
    "error, failure",
    [
        (Fatal("no"), ("Fatal", "no")),
        (ApplicationError("no", type="503", non_retryable=True), ("503", "no")),
    ],
)
async def test_what_is_marked_as_not_retryable_is_not_retried(habitus, mailing, error, failure):
    habitus.save_rule(retry())
    assert await mailing(Flaky(error), attempts=3) == failure
    assert habitus.verdicts() == ["proceed", "fail"]
    assert habitus.events("step-failed")[0]["error"]["permanent"] is True


async def test_a_retry_that_would_outlast_the_activity_is_not_made(habitus, mailing):
    habitus.save_rule(retry(backoff_ms=60_000))
    assert await mailing(Flaky(Busy("busy")), seconds=30) == ("Busy", "busy")


async def test_a_stop_is_final(habitus, mailing):
    habitus.save_rule(rule("conditional_skip", "mail_send", "stop"))
    assert (await mailing(Flaky(), attempts=0))[0] == "Stopped"
    assert habitus.verdicts() == ["stop"]


async def test_an_activity_that_waits_for_approval_keeps_its_heartbeat(habitus, mailing):
    async def slow_person(question):
        await asyncio.sleep(4)
        return "approve"

    habitus.ask = slow_person
    assert await mailing(Flaky(), step=Step("mail", "send", approval=True), heartbeat=3) == "done"


async def test_an_approval_that_comes_after_the_timeout_runs_nothing(habitus, mailing):
    async def late_person(question):
        with suppress(asyncio.CancelledError):  # like a person, it takes no notice
            await asyncio.sleep(2.2)
        await asyncio.sleep(0.2)
        return "approve"

    habitus.ask, flaky = late_person, Flaky()
    await mailing(flaky, step=Step("mail", "send", approval=True), seconds=2)
    assert flaky.calls == 0 and "approve" in habitus.verdicts()


async def test_activities_are_decided_in_the_client_and_reported_as_they_end(address, monkeypatch):
    monkeypatch.setattr("habitus.client.connection._LINGER_SECONDS", 60)

    async def pay():
        return "paid"

    with Following() as habitus:
        habitus.warm_up()
        bank = temporal.Bank(await Client.connect(address), habitus)
        async with bank.worker(pay):
            assert await bank.run() == "paid"
            assert [e["type"] for e in habitus.source.events].count("step-completed") == 2
            habitus.save_rule(rule("conditional_skip", "bank_*", "stop"))
            habitus.warm_up()
            assert await bank.run() == "Stopped"
        assert habitus.source.asked == []
        assert habitus.verdicts()[-1] == "stop" and habitus.rules()[0]["applied_count"] == 1


@pytest.mark.parametrize("sync", [False, True])
async def test_an_activity_describes_its_run_and_asks_for_guidance(habitus, mailing, sync):
    def body():
        habitus.current_run().describe({"size": "large"})
        habitus.step("mail", "file")(lambda: None)()
        return habitus.current_run().guidance().answered

    assert await mailing(body, sync=sync) is True
    asked, (ending,) = habitus.events("uow-checked-out")[-1], habitus.events("uow-completed")
    assert (asked["uow_id"], asked["agent_id"]) == (ending["uow_id"], "Mailing")
    assert asked["attributes"] == {"size": "large"}


@pytest.mark.parametrize("is_wrong", [False, True])
async def test_an_engines_key_reaches_all_and_a_wrong_one_is_an_outage(
    address, locked_file, caplog, is_wrong
):
    locked, flaky = Locked(locked_file), Flaky(Limited())
    with locked.client(is_wrong=is_wrong, ask=lambda question: "approve") as habitus:
        bank = temporal.Bank(await Client.connect(address), habitus)
        async with bank.worker(lambda: flaky(), Step("bank", "pay", approval=True)):
            assert await bank.run() == ("Limited" if is_wrong else "done")
            if not is_wrong:
                await asyncio.to_thread(locked.check_it_heard)
        assert (habitus.connection.questions("ada", 30).result() is None) == is_wrong
    assert ("HTTP 401" in caplog.text, locked.endings() == []) == (is_wrong, is_wrong)
