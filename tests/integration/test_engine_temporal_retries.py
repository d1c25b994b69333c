"""Rules beside Temporal's own retry policy, and what habitus is told of an activity."""

import asyncio
import time
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, Interceptor

from habitus.client import Rejected, Step
from tests.support import temporal
from tests.support.clients import Busy, Flaky, Limited, retry, rule
from tests.support.temporal import until

address, habitus, bank = temporal.address, temporal.habitus, temporal.bank
WRITE, APPROVED = Step("bank", "pay", effect="write"), Step("bank", "pay", approval=True)


def paying(*errors):
    """An activity that raises these in turn, and the list of what Temporal said of each call."""
    flaky, calls = Flaky(*errors), []

    async def pay():
        calls.append(activity.info())
        return flaky()

    return pay, calls


def gap(calls):
    return (calls[1].started_time - calls[0].started_time).total_seconds()


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize("local", [False, True])
async def test_a_rule_does_not_spend_the_policys_attempts_early_in_an_outage(habitus, bank, local):
    calls = []

    async def pay():
        calls.append(time.monotonic())
        if calls[-1] - calls[0] < 0.7:
            raise Busy
        return "done"

    habitus.save_rule(retry(backoff_ms=20, max_attempts=5))
    async with bank.worker(pay):
        assert await bank.run(attempts=3, interval=0.4, local=local) == "done"
    assert len(calls) <= 3


async def test_a_rule_may_put_an_attempt_off(habitus, bank):
    habitus.save_rule(retry(backoff_ms=400))
    pay, calls = paying(Busy())
    async with bank.worker(pay):
        assert await bank.run(attempts=2) == "done"
    assert gap(calls) >= 0.4


@pytest.mark.parametrize(
    "plan",
    [
        {"attempts": 3, "timeout": 0},
        {"attempts": 3, "timeout": 9},
        {"attempts": 0, "timeout": 1},
        {"attempts": 3, "timeout": 1, "local": True},
    ],
)
async def test_a_rules_delay_does_not_outlast_the_deadline(habitus, bank, plan):
    habitus.save_rule(retry(backoff_ms=60_000))
    pay, calls = paying(Busy(), Busy())
    async with bank.worker(pay):
        assert await bank.run(deadline=20, **plan) == "done"
    assert [call.attempt for call in calls] == [1, 2, 3]


async def test_an_errors_own_delay_stands(habitus, bank):
    habitus.save_rule(retry(backoff_ms=200_000, max_backoff_ms=200_000))
    pay, _ = paying(ApplicationError("", type="503", next_retry_delay=timedelta(milliseconds=20)))
    async with bank.worker(pay):
        assert await bank.run(attempts=2, interval=3600) == "done"
    assert habitus.events("step-failed")[0]["error"]["retry_after_ms"] == 20


async def test_a_retry_that_would_begin_late_gets_an_attempt_of_its_own(habitus, bank):
    habitus.save_rule(retry(backoff_ms=20_000, max_attempts=1))
    pay, calls = paying(Busy(), Busy())
    async with bank.worker(pay):
        assert await bank.run(timeout=30) == "Busy"
    assert [call.attempt for call in calls] == [1, 2] and habitus.delays == [20]


@pytest.mark.parametrize("step, result", [(None, "done"), (WRITE, "Limited")])
async def test_a_local_write_is_not_retried_with_less_time(habitus, bank, step, result):
    habitus.save_rule(rule("auto_retry", "*", "retry", {"backoff_ms": 10_000}, error_pattern="429"))
    async with bank.worker(paying(Limited())[0], step):
        assert await bank.run(timeout=30, local=True) == result


async def test_temporal_retries_a_write_as_ever_and_habitus_adds_nothing(habitus, bank):
    habitus.save_rule(retry())
    pay, calls = paying(Busy(), Busy(), Busy())
    async with bank.worker(pay, WRITE):
        assert await bank.run(attempts=2) == "Busy"
    assert len(calls) == 2


@pytest.mark.parametrize("first, result", [(Busy, "Limited"), (Limited, "done")])
async def test_a_write_that_is_turned_away_may_have_happened_before(habitus, bank, first, result):
    habitus.save_rule(rule("auto_retry", "*", "retry", {"backoff_ms": 1}, error_pattern="429"))
    async with bank.worker(paying(first(), Limited())[0], WRITE):
        assert await bank.run(attempts=2) == result


async def test_each_of_temporals_attempts_needs_its_own_approval(habitus, bank):
    answers = ["approve", "approve", "reject"]
    habitus.ask = lambda question: answers.pop(0)
    habitus.save_rule(retry())
    pay, calls = paying(*[Busy()] * 9)
    async with bank.worker(pay, APPROVED):
        assert await bank.run(attempts=0) == "Rejected"
    assert len(calls) == 2 and not answers


async def test_retries_of_a_step_inside_do_not_multiply_with_temporals(habitus, bank):
    habitus.save_rule(retry(max_attempts=2, backoff_ms=1))
    flaky = Flaky(*[Busy() for _ in range(20)])

    @habitus.step("ledger")
    async def post():
        return flaky()

    async def pay():
        return await post()

    async with bank.worker(pay, scope=lambda info: {"role_id": "clerk"}):
        assert await bank.run(attempts=3) == "Busy"
    assert flaky.calls == 3 + 2
    assert len({(e["uow_id"], e["role_id"]) for e in habitus.events("step-started")}) == 1


async def test_a_step_inside_leaves_the_time_before_a_deadline_to_temporal(habitus, bank):
    habitus.save_rule(retry(backoff_ms=60_000))
    post, calls = paying(Busy())
    post = habitus.step("ledger", "post")(post)

    async def pay():
        return await post()

    async with bank.worker(pay):
        assert await bank.run(attempts=3, timeout=0, deadline=20) == "done"
    assert [call.attempt for call in calls] == [1, 2] and not habitus.delays


@pytest.mark.parametrize(
    "error, code",
    [
        (caused(ApplicationError("", type="429"), ValueError()), "429"),
        (caused(ApplicationError("", type="429"), Busy()), "429"),
        (caused(ApplicationError("", type="OVER_QUOTA"), Busy()), "OVER_QUOTA"),
        (caused(ApplicationError("", type="BankError"), Busy()), "503"),
        (caused(ApplicationError("", type="bank.BankError"), ConnectionResetError()), "CONNECTION"),
        (caused(ApplicationError("", type="BankError"), ValueError()), "BankError"),
        (caused(ApplicationError(""), Busy()), "503"),
        (caused(RuntimeError(), ApplicationError("", type="429")), "429"),
        (ApplicationError("", type="BankError"), "BankError"),
    ],
)
async def test_an_errors_type_is_its_code_unless_it_only_names_a_class(habitus, bank, error, code):
    async with bank.worker(paying(error)[0]):
        await bank.run()
    assert habitus.events("step-failed")[0]["error"]["code"] == code


@pytest.mark.parametrize(
    "wrapped, failure",
    [
        (lambda halt: halt, "Rejected"),
        (lambda halt: ExceptionGroup("", [halt]), "Rejected"),
        (lambda halt: caused(RuntimeError(), halt), "RuntimeError"),
    ],
)
async def test_a_rejection_inside_is_final_however_it_is_wrapped(habitus, bank, wrapped, failure):
    asked = []
    habitus.ask = lambda question: asked.append(question) or "reject"

    @habitus.step("ledger", approval=True)
    async def post():
        return "posted"

    async def pay():
        try:
            return await post()
        except Rejected as rejected:
            error = wrapped(rejected)
        raise error

    async with bank.worker(pay):
        assert await bank.run(attempts=3) == failure
    assert len(asked) == 1
    assert [event["status"] for event in habitus.events("uow-completed")] == ["CANCELLED"]


async def test_a_result_is_kept_when_nobody_answers_a_question_about_it(habitus, bank):
    calls = []

    async def pay():
        calls.append(1)
        return {"receipt": ""}

    async with bank.worker(pay, Step("bank", "pay", expects_output=["receipt"])):
        assert await bank.run(attempts=2, timeout=3) == {"receipt": ""}
    assert len(calls) == 1 and len(habitus.questions()) == 1


async def test_a_result_is_kept_when_its_worker_leaves_before_the_answer(habitus, bank):
    async def pay():
        return {"receipt": ""}

    async with bank.worker(pay, Step("bank", "pay", expects_output=["receipt"])):
        handle = await bank.start()
        await until(habitus.questions)
    async with bank.worker(pay, adapted=False):
        assert await temporal.outcome(handle) == {"receipt": ""}


async def test_an_attempt_that_has_timed_out_runs_no_fallback(habitus, bank):
    spare = Flaky()
    habitus.step("post", "pay")(lambda: spare())
    fallback = {"plugin": "post"}
    habitus.save_rule(rule("use_fallback_plugin", "bank_*", "fallback", fallback))

    async def pay():
        await asyncio.sleep(0.7)
        raise Busy

    async with bank.worker(pay):
        assert await bank.run(timeout=0.5) == "TimeoutError"
    assert "fallback" in habitus.verdicts() and spare.calls == 0


def customer():
    return activity.info().workflow_id.partition("/")[0]


class Tenants(Interceptor):
    """Stands for a propagator of context, whose header names the caller."""

    def intercept_activity(self, next):
        return _Tenant(next)


class _Tenant(ActivityInboundInterceptor):
    async def execute_activity(self, input):
        input.headers = {"tenant": Payload(data=customer().encode())}
        return await self.next.execute_activity(input)


async def test_a_cache_keeps_apart_the_workflows_whose_id_an_activity_reads(habitus, bank):
    async def pay():
        return customer()

    habitus.save_rule(rule("cache_result", "bank_*", "cache", {"ttl_seconds": 60}))
    async with bank.worker(pay):
        assert [await bank.run(name) for name in ("ada/1", "bob/1")] == ["ada", "bob"]


async def test_a_cache_keeps_apart_the_callers_that_a_header_names(habitus, bank):
    results = iter(["first", "second"])

    async def pay():
        return next(results)

    habitus.save_rule(rule("cache_result", "bank_*", "cache", {"ttl_seconds": 60}))
    async with bank.worker(pay, before=[Tenants()]):
        got = [await bank.run(name) for name in ("ada/2", "bob/2", "ada/3")]
    assert got == ["first", "second", "first"]


class Account:
    def __init__(self, name):
        self.name = name

    @activity.defn(name="bank_pay")
    async def pay(self):
        return self.name


async def test_a_cache_is_shared_by_the_workers_of_one_task_queue(habitus, bank):
    habitus.save_rule(rule("cache_result", "bank_*", "cache", {"ttl_seconds": 60}))
    got, other = [], temporal.Bank(bank.client, habitus)
    for queue, name in [(bank, "ada"), (other, "bob"), (bank, "ada again")]:
        async with queue.worker(Account(name).pay):
            got.append(await queue.run())
    assert got == ["ada", "bob", "ada"]
