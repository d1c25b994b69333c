"""The decorator changes nothing about a function's meaning."""

import asyncio
import gc
import inspect
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import (
    cached_property,
    lru_cache,
    partial,
    partialmethod,
    singledispatch,
    singledispatchmethod,
    wraps,
)
from types import MethodType
from weakref import WeakSet

import pytest

from habitus.client import SkipRemaining, Stopped
from tests.support.clients import Busy, Flaky, retry, rule, run_python

CACHE = rule("cache_result", "*", "cache")


def passing_on(function):
    @wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class Awaitably:
    def __init__(self, function):
        self.function = function

    async def __call__(self, *args):
        return await self.function(*args)


def test_each_kind_of_method_binds_as_it_did_and_is_retried(habitus):
    habitus.save_rule(retry())
    step, busy = habitus.step("crm"), Flaky()

    def echo(*args):
        busy.errors = [] if busy.calls % 2 else [Busy()]
        return busy() and args

    class Service:
        method = step(echo)
        static = step(staticmethod(echo))
        of_class = step(classmethod(echo))
        under_static = staticmethod(step(echo))
        attribute = step(property(echo))
        cached = step(cached_property(echo))
        with_one = step(partialmethod(echo, 1))
        unbound = step(partial(echo, 1))
        bound = step(MethodType(echo, 1))
        by_type = step(singledispatchmethod(echo))
        by_type.register(str, lambda self, text: echo("text"))

    own = Service()
    assert [own.method(2), own.static(2), own.of_class(2)] == [(own, 2), (2,), (Service, 2)]
    assert [own.under_static(2), own.attribute, own.cached, own.cached] == [(2,), *[(own,)] * 3]
    assert [own.with_one(2), own.unbound(2)] == [(own, 1, 2), (1, 2)]
    assert [own.by_type(2), own.by_type("x")] == [(own, 2), ("text",)]
    assert own.bound(2) == (1, 2) and inspect.isfunction(step(MethodType(echo, 1)))
    assert habitus.verdicts().count("retry") == 11


def test_what_a_wrapper_offers_is_still_there(habitus):
    square = habitus.step("sums")(lru_cache(lambda number: number**2))
    assert [square(3), square(3), square.cache_info().hits] == [9, 9, 1]
    show = habitus.step("sums", "show")(singledispatch(lambda value: "anything"))
    show.register(int, lambda value: "a number")
    counted = habitus.step("sums")(Flaky())
    assert [show(1), counted(), counted.calls] == ["a number", "done", 1]
    assert habitus.events("step-started")[-1]["step"]["action"] == "Flaky"


def test_an_approval_step_offers_no_method_by_which_to_get_round_it(habitus):
    class Task(Flaky):
        submit = Flaky.__call__

    assert not hasattr(habitus.step("bank", approval=True)(Task()), "submit")


WRAPPERS = [passing_on, Awaitably, partial, lambda f: lambda *args: f(*args)]


@pytest.mark.parametrize("wrap", WRAPPERS)
async def test_whatever_returns_a_coroutine_is_judged_by_what_that_does(habitus, wrap):
    for one in (retry(), CACHE, rule("parallel_limit", "*", "limit", {"max_parallel": 1})):
        habitus.save_rule(one)
    busy, trace = Flaky(Busy()), []

    async def fetch(number):
        busy()
        trace.append("in")
        await asyncio.sleep(0.02)
        trace.append("out")
        return number

    step = habitus.step("crm", "get")(wrap(fetch))
    assert await asyncio.gather(step(1), step(2)) == [1, 2] and await step(1) == 1
    assert trace == ["in", "out"] * 2 and habitus.verdicts()[-1] == "use_cached"
    habitus.save_rule(rule("conditional_skip", "*", "skip"))
    assert await step(3) is None


async def test_a_wrapped_async_function_can_be_awaited_when_its_first_call_is_skipped(habitus):
    habitus.save_rule(rule("conditional_skip", "*", "skip"))
    assert await habitus.step("crm", skipped=7)(passing_on(asyncio.sleep))(0) == 7


def test_a_wrapper_that_runs_an_async_function_to_its_end_stays_sync(habitus):
    step = habitus.step("crm", skipped=7)(
        wraps(asyncio.sleep)(lambda *args: asyncio.run(asyncio.sleep(*args)))
    )
    assert step(0, "slept") == "slept"
    habitus.save_rule(rule("conditional_skip", "*", "skip"))
    assert step(0, "slept") == 7


async def test_so_does_one_that_is_approved_inside_a_loop(habitus):
    @wraps(asyncio.sleep)
    def to_its_end(*args):
        with ThreadPoolExecutor() as pool:
            return pool.submit(asyncio.run, asyncio.sleep(*args)).result()

    habitus.ask = lambda _: "approve"
    assert habitus.step("bank", approval=True)(to_its_end)(0, "paid") == "paid"


async def test_a_coroutine_that_is_not_awaited_yet_holds_up_no_other(habitus):
    habitus.save_rule(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    step = habitus.step("crm", "get")(lambda number: asyncio.sleep(0, number))
    first, second = step(1), step(2)
    assert [await second, await habitus.step("crm")(asyncio.wait_for)(first, 9)] == [2, 1]


def test_a_coroutine_that_is_made_outside_its_loop_or_never_run_holds_nothing(habitus):
    habitus.save_rule(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    step = habitus.step("crm", "get")(lambda: asyncio.sleep(0, "slept"))
    with habitus.run():
        step().close()
        assert asyncio.run(step()) == "slept"


def test_a_callables_kind_and_signature_are_kept(habitus):
    async def fetch(customer: str, limit: int = 5) -> list: ...

    step = habitus.step("crm")(partial(fetch, "acme"))
    assert inspect.iscoroutinefunction(step)
    assert str(inspect.signature(step)) == "(limit: int = 5) -> list"


def test_an_exception_that_cannot_be_changed_hashed_or_believed_comes_through(habitus):
    @dataclass(frozen=True)
    class Frozen(Exception):
        status_code: int = 503
        __hash__ = None

        def __bool__(self):
            return False

    habitus.save_rule(retry(max_attempts=1))
    flaky = Flaky(Frozen(), last := Frozen())
    with pytest.raises(Frozen) as raised, habitus.run():
        habitus.step("crm", "get")(flaky)()
    assert raised.value is last and habitus.events("uow-completed")[0]["status"] == "FAILED"


@pytest.mark.parametrize(
    "action, halt, status", [("stop", Stopped, "CANCELLED"), ("skip_remaining", None, "COMPLETED")]
)
async def test_a_halt_is_still_one_inside_a_task_group(habitus, action, halt, status):
    habitus.save_rule(rule("auto_retry", "*", "retry"))
    habitus.save_rule(rule("conditional_skip", "mail_*", action))
    send, calls = habitus.step("mail", "send")(asyncio.sleep), Flaky()

    @habitus.step("report")
    async def build():
        calls()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(send(0))

    raised = None
    try:
        async with habitus.run():
            await build()
    except* (Stopped, SkipRemaining) as group:
        raised = type(group.exceptions[0])
    assert (raised, calls.calls) == (halt, 1)
    assert habitus.events("uow-completed")[0]["status"] == status


class Account:
    def __init__(self, name):
        self.name = name

    def orders(self):
        return self.name

    __call__ = orders


@pytest.mark.parametrize(
    "for_customer",
    [
        lambda name: lambda: name,
        lambda name: (lambda held: lambda: held[0])([name]),
        lambda name: partial(str, name),
        lambda name: Account(name).orders,
        lambda name: Account(name),
        lambda name: passing_on(Account(name).orders),
        lambda name: lru_cache(lambda: name),
        lambda name: {"a": lambda: "a", "b": lambda: "b"}[name],
    ],
)
@pytest.mark.parametrize("params", [{}, {"cache_key_fields": []}], ids=str)
def test_two_functions_of_one_name_are_not_served_each_others_results(
    habitus, for_customer, params
):
    habitus.save_rule(rule("cache_result", "*", "cache", params))
    a, b = (habitus.step("shop", "orders")(for_customer(name)) for name in "ab")
    assert [a(), b(), a(), b()] == ["a", "b", "a", "b"]
    assert habitus.verdicts().count("use_cached") == 2


def test_a_function_that_is_made_anew_for_each_call_keeps_its_cache(habitus):
    habitus.save_rule(CACHE)
    account = Account("a")
    assert [habitus.step("shop", "orders")(lambda: account.name)() for _ in range(2)] == ["a", "a"]
    assert habitus.verdicts()[-1] == "use_cached"


def test_processes_share_the_cache_of_a_function_that_they_import(tmp_path):
    (program := tmp_path / "program.py").write_text("""
import functools, pickle
from habitus.testing import LocalHabitus
habitus = LocalHabitus()
@habitus.step("shop")
@functools.lru_cache
def orders(kind="open"): return kind in {"open", "paid", "sent"}
pickle.loads(pickle.dumps(orders))()
print(habitus.events()[0]["step"]["variant"])
""")
    assert len({run_python(program, PYTHONHASHSEED=seed).stdout for seed in "12"}) == 1


def test_a_step_falls_back_to_the_function_that_was_made_with_it(habitus):
    habitus.save_rule(rule("use_fallback_plugin", "shop_*", "fallback", {"plugin": "spare"}))

    def for_customer(name):
        @habitus.step("shop")
        def orders():
            raise Busy

        habitus.step("spare", "orders")(lambda: name)
        return orders

    a, b = map(for_customer, "ab")
    assert [a(), b()] == ["a", "b"]
    with pytest.raises(KeyError):  # this one belongs with neither
        habitus.step("shop", "orders")(Flaky(KeyError()))()


def test_the_order_in_which_they_were_made_does_not_matter(habitus):
    habitus.save_rule(rule("use_fallback_plugin", "shop_*", "fallback", {"plugin": "spare"}))

    def main(name):
        return habitus.step("shop", "orders")(lambda: {}[name])

    def spare(name):
        return habitus.step("spare", "orders")(lambda: name)

    a, b, c = map(main, "abc")
    spare_b, spare_a = map(spare, "ba")
    assert [a(), b()] == [spare_a(), spare_b()] == ["a", "b"]
    with pytest.raises(KeyError):
        c()


def test_a_customer_with_no_fallback_does_not_get_the_next_ones(habitus):
    habitus.save_rule(rule("use_fallback_plugin", "shop_*", "fallback", {"plugin": "spare"}))

    def for_customer(name):
        if name != "a":
            habitus.step("spare", "orders")(lambda: name)
        return habitus.step("shop", "orders")(lambda: {}["key"])

    a, *_ = map(for_customer, "abc")
    with pytest.raises(KeyError):
        a()


def test_steps_that_are_made_for_each_request_are_not_kept(habitus):
    accounts = WeakSet()
    for name in "abcdef":
        accounts.add(account := Account(name))
        habitus.step("shop")(account.orders)()
    gc.collect()
    assert [account.name for account in accounts] == ["f"]


def test_a_fallback_that_takes_other_arguments_does_not_hide_the_failure(habitus):
    habitus.save_rule(rule("use_fallback_plugin", "shop_*", "fallback", {"plugin": "spare"}))
    habitus.step("spare", "orders")(lambda customer: customer)
    with pytest.raises(Busy):
        habitus.step("shop", "orders")(Flaky(Busy()))()
