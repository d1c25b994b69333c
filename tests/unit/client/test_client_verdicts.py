import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, timedelta

import pytest

from habitus.client import SkipRemaining, Stopped
from tests.support.clients import Busy, Flaky, retry, rule

CACHE = rule("cache_result", "*", "cache")


def endings(habitus):
    return [event["status"] for event in habitus.events("uow-completed")]


@pytest.fixture(params=["sync", "async"])
def as_step(request, habitus):
    """Makes a step of a callable. Either way the test calls it without awaiting."""

    def make(body, name="send", **options):
        if request.param == "sync":
            return habitus.step("mail", name, **options)(lambda: body())

        @habitus.step("mail", name, **options)
        async def step():
            return body()

        return lambda: asyncio.run(step())

    return make


def test_the_third_failure_teaches_a_retry_and_later_runs_recover(habitus, as_step):
    for _ in range(2):
        with pytest.raises(Busy):
            as_step(Flaky(Busy()))()
    assert as_step(Flaky(Busy()))() == "done"
    assert as_step(Flaky(Busy(), Busy()))() == "done"
    for delay, backoff in zip(habitus.delays, [2, 2, 4], strict=True):
        assert backoff <= delay <= 1.5 * backoff
    assert endings(habitus) == ["FAILED", "FAILED", "COMPLETED", "COMPLETED"]


def test_when_retries_run_out_the_last_exception_comes_through_unchanged(habitus, as_step):
    habitus.save_rule(retry(max_attempts=2))
    flaky = Flaky(Busy(), Busy(), last := Busy())
    with pytest.raises(Busy) as raised:
        as_step(flaky)()
    assert raised.value is last and flaky.calls == 3
    assert last.__context__ is None and last.__cause__ is None


@pytest.mark.parametrize("error", [StopIteration(7), KeyboardInterrupt(), SystemExit(3)])
def test_unusual_exceptions_come_through_too(habitus, error):
    with pytest.raises(type(error)) as raised:
        habitus.step("mail", "send")(Flaky(error).__call__)()
    assert raised.value is error and error.__context__ is None


def test_retry_after_lengthens_the_delay_but_a_day_is_not_waited_for(habitus, as_step):
    habitus.save_rule(retry())
    soon, tomorrow = Busy(), Busy()
    soon.headers, tomorrow.headers = {"Retry-After": "17"}, {"Retry-After": "86400"}
    with pytest.raises(Busy) as raised:
        as_step(Flaky(soon, tomorrow))()
    assert raised.value is tomorrow and habitus.delays == [17]


def test_a_pause_comes_before_the_step(habitus, as_step):
    habitus.save_rule(rule("rate_limit_pause", "mail_*", "delay", {"delay_ms": 1500}))
    assert as_step(lambda: habitus.delays)() == [1.5]


def test_a_skipped_step_is_not_called(habitus, as_step):
    habitus.save_rule(rule("conditional_skip", "mail_send", "skip"))
    flaky = Flaky()
    assert as_step(flaky, skipped=[])() == [] and flaky.calls == 0


def test_skip_remaining_leaves_the_run_as_a_success(habitus, as_step):
    habitus.save_rule(rule("conditional_skip", "mail_send", "skip_remaining"))
    later = Flaky()
    with habitus.run():
        as_step(Flaky())()
        later()
    assert later.calls == 0 and endings(habitus) == ["COMPLETED"]
    with pytest.raises(SkipRemaining):
        as_step(Flaky())()


async def test_stop_raises_with_the_rules_reason_and_cancels_the_run(habitus):
    habitus.save_rule(rule("conditional_skip", "mail_send", "stop") | {"name": "No mail today"})
    with pytest.raises(Stopped, match="No mail today"):
        async with habitus.run():
            habitus.step("mail", "send")(lambda: None)()
    assert endings(habitus) == ["CANCELLED"]


def test_a_run_gives_its_scope_to_its_steps_and_its_report_to_its_ending(habitus, as_step):
    with habitus.run("r1", user_id="bob", role_id="clerk", context={"team": "a"}) as run:
        as_step(Flaky())()
        run.report(attributes={"size": 3})
    events = habitus.events()
    assert {(e["user_id"], e["uow_id"], e["role_id"]) for e in events} == {("bob", "r1", "clerk")}
    assert events[-1]["attributes"] == {"size": 3} and not habitus.outputs("dead-letter")


def test_a_failed_step_falls_back_to_another_plugin_with_the_same_arguments(habitus):
    @habitus.step("gmail")
    def search(words):
        raise Busy

    @habitus.step("outlook", "search")
    async def other(words):
        return f"{words} in outlook"

    params = {"plugin": "outlook"}
    habitus.save_rule(
        rule("use_fallback_plugin", "gmail_*", "fallback", params, error_pattern="503")
    )
    assert search("invoices") == "invoices in outlook"


@pytest.mark.parametrize("plugin", ["unknown", "mail"])
def test_a_fallback_that_is_missing_or_circular_leaves_the_failure(habitus, as_step, plugin):
    params = {"plugin": plugin}
    habitus.save_rule(rule("use_fallback_plugin", "*", "fallback", params, error_pattern="503"))
    flaky = Flaky(Busy())
    with pytest.raises(Busy):
        as_step(flaky)()
    assert flaky.calls == 1


@pytest.mark.parametrize(
    "params, result",
    [
        ({"default": ["none today"]}, ["none today"]),
        ({"fallback_steps": [{"id": "x", "plugin": "mail", "action": "other"}]}, "done"),
    ],
)
def test_an_empty_result_is_replaced(habitus, as_step, params, result):
    empty = {"field": "result", "operator": "empty"}
    habitus.save_rule(rule("data_fallback", "mail_send", "fallback", params, data_pattern=empty))
    as_step(Flaky(), "other")
    assert as_step(list)() == result


@dataclass
class Mail:
    sent: date
    to: tuple[str, ...]


@pytest.mark.parametrize("result", [None, 0, "text", [1], {"a": 1}, {"result": 1, "$habitus": 2}])
def test_a_cached_result_is_the_one_that_was_returned(habitus, result):
    habitus.save_rule(CACHE)
    calls = []
    fetch = habitus.step("mail", "fetch")(lambda number: calls.append(number) or result)
    assert [fetch(1), fetch(number=1), fetch(2)] == [result] * 3 and calls == [1, 2]
    habitus.advance(timedelta(minutes=6))
    assert fetch(1) == result and calls == [1, 2, 1]


def test_the_return_annotation_rebuilds_a_cached_object(habitus):
    habitus.save_rule(CACHE)

    @habitus.step("mail")
    def fetch() -> Mail:
        return Mail(date(2026, 3, 2), ("ada",))

    assert fetch() == fetch() and habitus.verdicts()[-1] == "use_cached"
    assert len(habitus.events("step-completed")) == 1


@pytest.mark.parametrize("result", [(1, 2), {1: 2}, b"raw", object(), "x" * 500_000], ids=type)
def test_a_result_that_json_would_change_is_never_served_from_the_cache(habitus, result):
    habitus.save_rule(CACHE)
    fetch = habitus.step("mail", "fetch")(lambda: result)
    assert fetch() is result and fetch() is result


def test_arguments_that_cannot_be_sent_never_count_as_equal(habitus):
    habitus.save_rule(CACHE)
    size = habitus.step("files", "size")(lambda content: len(content))
    assert [size(b"a"), size(b"ab")] == [1, 2]


def test_a_step_waits_for_room_under_a_limit(habitus):
    habitus.save_rule(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    inside, leave, order = threading.Event(), threading.Event(), []

    @habitus.step("mail")
    def send(number):
        inside.set()
        leave.wait(10)
        order.append(number)

    with ThreadPoolExecutor() as pool:
        pool.submit(send, 1)
        inside.wait(10)
        second = pool.submit(send, 2)
        while "wait" not in habitus.verdicts():
            assert not second.done()
        leave.set()
    assert order == [1, 2]
    assert habitus.verdicts() == ["proceed", "wait", *["proceed"] * 3]


async def test_a_cancelled_step_gives_its_slot_back(habitus):
    habitus.save_rule(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))

    @habitus.step("mail")
    async def send(cancelled):
        if cancelled:
            raise asyncio.CancelledError

    async with habitus.run():
        with pytest.raises(asyncio.CancelledError):
            await send(True)
        await send(False)
    assert "wait" not in habitus.verdicts()


def test_a_broken_code_or_metrics_function_does_not_touch_the_step(habitus, as_step):
    habitus.save_rule(retry())
    assert as_step(Flaky(Busy()), code=lambda _: 1 / 0, metrics=lambda _: 1 / 0)() == "done"


def test_a_step_can_give_its_own_code_and_metrics(habitus, as_step):
    habitus.save_rule(retry())
    as_step(Flaky(KeyError()), code=lambda _: "503", metrics=lambda _: {"tokens": 9})()
    assert habitus.events("step-completed")[0]["metrics"]["tokens"] == 9


def test_mistakes_in_a_declaration_are_named_at_once(habitus):
    with pytest.raises(TypeError, match="names its plugin"):
        habitus.step(lambda: None)
    with pytest.raises(TypeError, match="generator"):
        habitus.step("mail")(lambda: (yield))
    with pytest.raises(ValueError, match="expects_output"):
        habitus.step("mail", expects_output="mails")(lambda: None)
    with pytest.raises(ValueError, match="bound_by"):
        habitus.step("mail", bound_by="amount")(lambda: None)
