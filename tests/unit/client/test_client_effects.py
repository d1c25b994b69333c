"""Writes, and steps inside steps."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import pytest

from habitus.client import Habitus, Rejected, Stopped, Unanswered
from habitus.schemas.policy import Policy
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, Limited, rule

RETRY = rule("auto_retry", "*", "retry", {"max_attempts": 5})


def limit(most, pattern="*"):
    return rule("parallel_limit", pattern, "limit", {"max_parallel": most})


def in_a_pool(function):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function).result()


def in_a_thread(function):
    (thread := threading.Thread(target=function)).start()
    thread.join()


def in_a_loops_executor(function):
    async def hand_over():
        await asyncio.get_running_loop().run_in_executor(None, function)

    asyncio.run(hand_over())


WAYS = [lambda function: function(), in_a_pool, in_a_thread, in_a_loops_executor]


@pytest.mark.parametrize(
    "error, calls",
    [(Busy(), 1), (TimeoutError(), 1), (Limited(), 2), (ConnectionRefusedError(), 2)],
)
@pytest.mark.parametrize("mark", [{"effect": "write"}, {"approval": True}], ids=str)
def test_a_write_is_retried_only_if_it_was_turned_away(habitus, mark, error, calls):
    habitus.save_rule(RETRY)
    habitus.ask, pay = lambda _: "approve", Flaky(error)
    with suppress(type(error)):
        habitus.step("bank", "pay", **mark)(pay)()
    assert pay.calls == calls


def test_a_rule_may_repeat_a_write_and_the_write_inside_it(habitus):
    habitus.save_rule(rule("auto_retry", "shop_*", "retry", {"repeat_writes": True}))
    pay, own = habitus.step("bank", "pay", effect="write")(Flaky()), Flaky(Busy())
    assert habitus.step("shop", "buy", effect="write")(lambda: pay() and own())() == "done"
    assert pay.calls == 2


def test_a_server_that_knows_no_effects_cannot_have_a_write_repeated(server):
    server.command, pay = lambda: {"verdict": "retry"}, Flaky(Busy())
    with Habitus("ada", api_url=server.url) as habitus, pytest.raises(Busy):
        habitus.step("bank", "pay", effect="write")(pay)()
    assert pay.calls == 1


def test_a_mistyped_effect_is_named(habitus):
    with pytest.raises(ValueError, match="effect: must be read, idempotent or write"):
        habitus.step("bank", effect="writes")(lambda: None)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("error", [Busy(), Limited()])
def test_a_step_is_not_retried_over_a_write_inside_it(habitus, way, error):
    habitus.save_rule(RETRY)
    pay, own = habitus.step("bank", "pay", effect="write")(Flaky()), Flaky(error)
    with pytest.raises(type(error)):
        habitus.step("shop", "buy", effect="idempotent")(lambda: (way(pay), own()))()
    assert pay.calls == 1


def test_nor_over_a_step_that_the_setting_makes_a_write():
    with LocalHabitus(policy=Policy(unknown_effect="write")) as habitus:
        habitus.save_rule(RETRY)
        pay, own = habitus.step("bank", "pay")(Flaky()), Flaky(Limited())
        with pytest.raises(Limited):
            habitus.step("shop", "buy")(lambda: pay() and own())()
    assert pay.calls == 1


def test_a_pools_thread_does_not_stay_inside_the_step_that_started_it(habitus):
    habitus.save_rule(RETRY)
    with ThreadPoolExecutor(1) as pool:
        habitus.step("bank", "pay", effect="write")(lambda: pool.submit(int).result())()
        assert pool.submit(habitus.step("crm", "get")(Flaky(Busy()))).result() == "done"


@pytest.mark.parametrize("effect, calls", [(None, 1), ("read", 2)])
def test_an_unmarked_step_inside_a_write_is_one(habitus, effect, calls):
    habitus.save_rule(RETRY)
    post = habitus.step("http", "post", effect=effect)(Flaky(Busy()))
    with suppress(Busy):
        habitus.step("bank", "pay", effect="write")(lambda: post())()
    assert post.calls == calls


def test_so_is_the_step_that_stands_in_for_one(habitus):
    habitus.save_rule(RETRY | {"trigger_condition": {"step_pattern": "spare_*"}})
    habitus.save_rule(rule("use_fallback_plugin", "bank_*", "fallback", {"plugin": "spare"}))
    spare = habitus.step("spare", "pay")(Flaky(Busy()))
    with pytest.raises(Busy):
        habitus.step("bank", "pay", effect="write")(Flaky(Limited()))()
    assert spare.calls == 1


def test_an_inner_steps_429_does_not_turn_its_caller_away_or_teach_it(habitus):
    fetch, paid = habitus.step("crm", "get", effect="read")(Flaky(*[Limited()] * 99)), Flaky()
    for _ in range(4):
        with pytest.raises(Limited):
            habitus.step("bank", "pay", effect="write")(lambda: paid() and fetch())()
    assert paid.calls == 4
    assert [r["trigger_condition"]["step_pattern"] for r in habitus.rules()] == ["crm_*"]


@pytest.mark.parametrize("pattern", ["*", "a_*", "c_*"])
def test_three_levels_make_as_many_calls_as_one_rule_allows(habitus, pattern):
    habitus.save_rule(RETRY | {"trigger_condition": {"step_pattern": pattern}})
    inner = habitus.step("c", "get")(Flaky(*[Busy()] * 999))
    middle = habitus.step("b", "get")(lambda: inner())
    with pytest.raises(Busy):
        habitus.step("a", "get")(lambda: middle())()
    assert inner.calls == 6


def test_each_step_of_a_loop_has_its_own_retries_and_the_caller_what_is_left(habitus):
    habitus.save_rule(RETRY)
    fetch = habitus.step("crm", "get")(Flaky.__call__)
    items, own = [Flaky(Busy(), Busy()) for _ in range(10)], Flaky(Busy())
    assert habitus.step("report", "build")(lambda: [*map(fetch, items), own()])() == ["done"] * 11


def test_a_callers_own_retry_loop_adds_to_the_rules_and_does_not_multiply_them(habitus):
    habitus.save_rule(RETRY)
    fetch = habitus.step("crm", "get")(Flaky(*[Busy()] * 99))

    @habitus.step("report")
    def build():
        for _ in range(3):
            with suppress(Busy):
                fetch()

    build()
    assert fetch.calls == 6 + 2


def test_a_callers_own_failure_teaches_though_it_caught_an_inner_one(habitus):
    missing = habitus.step("crm", "get")(lambda: {}["key"])

    @habitus.step("report")
    def build():
        with suppress(KeyError):
            missing()
        return own()

    own = Flaky(*[Limited() for _ in range(3)])
    for _ in range(2):
        with pytest.raises(Limited):
            build()
    assert build() == "done"


def test_an_approved_steps_retry_is_not_skipped(habitus):
    habitus.save_rule(RETRY)
    habitus.save_rule(rule("conditional_skip", "*", "skip"))
    habitus.ask = lambda _: "approve"
    assert habitus.step("bank", "pay", approval=True)(Flaky(Limited()))() == "done"


def test_a_worker_that_a_failed_attempt_started_is_not_refused_for_ever(habitus):
    habitus.save_rule(RETRY)
    send, busy = habitus.step("mail", "send", effect="write")(Flaky()), Flaky(Busy())
    contexts = []
    habitus.step("shop", "buy")(lambda: contexts.append(copy_context()) or (busy() and send()))()
    with pytest.raises(Stopped):
        contexts[0].run(send)
    assert [contexts[0].run(send) for _ in range(3)] == ["done"] * 3


def test_a_rejection_is_not_put_again_because_its_caller_wrapped_it(habitus):
    habitus.save_rule(RETRY)
    asked = []
    habitus.ask = lambda question: asked.append(question) or "reject"
    pay = habitus.step("bank", "pay", approval=True)(Flaky())

    @habitus.step("shop")
    def buy():
        try:
            pay()
        except Rejected as rejected:
            raise Busy from rejected

    with pytest.raises(Busy):
        buy()
    assert len(asked) == 1


@pytest.mark.parametrize("left_behind_goes_first", [True, False])
async def test_a_task_that_an_attempt_left_behind_and_the_retry_do_not_both_pay(
    habitus, left_behind_goes_first
):
    habitus.save_rule(RETRY)
    pay, go, tasks = habitus.step("bank", "pay", effect="write")(Flaky()), asyncio.Event(), []

    async def later():
        await go.wait()
        pay()

    @habitus.step("shop")
    async def buy():
        if not tasks:
            tasks.append(asyncio.create_task(later()))
            raise Busy
        if left_behind_goes_first:
            go.set()
            await tasks[0]
        return pay()

    outcomes = await asyncio.gather(buy(), return_exceptions=True)
    go.set()
    await asyncio.gather(*tasks, return_exceptions=True)
    assert pay.calls == 1
    assert type(outcomes[0]) is (Busy if left_behind_goes_first else str)


@pytest.mark.parametrize("way", WAYS)
def test_a_step_never_waits_for_its_own_caller(habitus, way):
    habitus.save_rule(limit(1))
    depths = []

    @habitus.step("crm")
    def walk(depth):
        depths.append(depth)
        if depth < 3:
            way(lambda: walk(depth + 1))

    walk(0)
    assert depths == [0, 1, 2, 3] and "wait" not in habitus.verdicts()


async def test_the_steps_inside_a_caller_still_keep_to_the_limit(habitus):
    habitus.save_rule(limit(2))
    running, most = set(), []

    @habitus.step("crm")
    async def fetch(key):
        running.add(key)
        most.append(len(running))
        await asyncio.sleep(0.03)
        running.remove(key)

    @habitus.step("crm")
    async def sync(name):
        await asyncio.gather(*(fetch(f"{name}{number}") for number in range(3)))

    await asyncio.gather(*map(sync, "abc"))
    assert len(most) == 9 and max(most) <= 2


async def test_a_sync_step_does_not_wait_for_a_coroutine_that_it_blocks(habitus):
    habitus.save_rule(limit(1))
    holding, over = asyncio.Event(), asyncio.Event()

    @habitus.step("crm")
    async def hold():
        holding.set()
        await over.wait()

    held = asyncio.create_task(hold())
    await holding.wait()
    assert habitus.step("crm", "get")(Flaky())() == "done"
    over.set()
    await held


@pytest.mark.parametrize("error", [KeyboardInterrupt(), StopIteration()])
def test_a_step_that_is_left_without_a_failure_gives_its_slot_back(habitus, error):
    habitus.save_rule(limit(1))
    step = habitus.step("crm", "get")(Flaky(error))
    with habitus.run():
        with pytest.raises(type(error)):
            step()
        assert step() == "done"
    assert habitus.events("step-failed") == []


def test_a_step_that_stops_waiting_leaves_no_approval_open():
    with LocalHabitus(patience_seconds=0.05) as habitus, habitus.run():
        with pytest.raises(Unanswered):
            habitus.step("bank", "pay", approval=True)(Flaky())()
        assert habitus.questions() == []
