"""Scenes in which a task ends by a state, a timeout or a signal. Each runs under a limit of one."""

import asyncio
import threading
from contextlib import suppress

from prefect import get_run_logger
from prefect.exceptions import Abort, Pause
from prefect.states import Cancelled, Completed, Crashed, Failed, Paused

from habitus.client import Step
from tests.support.clients import Busy, Flaky, retry, rule
from tests.support.prefect_stage import Scenes, shown

SCENES = scene = Scenes()
ONE_AT_A_TIME = rule("parallel_limit", "*", "limit", {"max_parallel": 1})


def raising(error):
    raise error


def forever():
    while True:
        threading.Event().wait(0.01)


async def forever_async():
    await asyncio.Event().wait()


@scene("returns Failed", function=lambda: Failed(message="no stock"))
@scene("returns a named failure", function=lambda: Failed(name="OutOfStock"))
@scene("returns an exception's state", function=lambda: Failed(data=Busy()))
@scene("returns Crashed", function=lambda: Crashed())
@scene("returns Cancelled", function=lambda: Cancelled())
@scene("returns Paused", function=lambda: Paused())
@scene("returns states", function=lambda: [Completed(), Failed(data=Busy())])
@scene("times out", function=forever, timeout_seconds=0.5)
@scene("times out in a thread", function=forever, submits=True, timeout_seconds=0.5)
@scene("times out in async code", function=forever_async, submits=True, timeout_seconds=0.5)
def ends(stage, function, submits=False, **options):
    stage.rules(ONE_AT_A_TIME)
    check, ship = stage.task("stock_check", function, **options), stage.task("stock_ship")

    def orders():
        state = (check.submit if submits else check)(return_state=True)
        ship()
        return state.name

    return [stage.play(orders)["result"], stage.reports(), "wait" in stage.habitus.verdicts()]


@scene("a failed state is retried")
def retried(stage):
    stage.rules(retry())
    states = [Failed(data=Busy()), Completed(data="done")]
    check = stage.task("stock_check", lambda: states.pop(0))
    return stage.play(lambda: shown(check(return_state=True)))["result"]


@scene("rules see a state's data")
def state_data(stage):
    stage.describe(Step("stock", "check", expects_output=["left"]))
    stage.rules(rule("cache_result", "*", "cache", {"ttl_seconds": 60}))
    check = stage.task("stock_check", lambda: Completed(data={"left": 3}))
    results = stage.play(lambda: [shown(check()), type(check()).__name__])["result"]
    return [results, stage.asked]


@scene("is paused", signal=Pause)
@scene("is aborted", signal=Abort)
def signalled(stage, signal):
    check = stage.task("stock_check", lambda: raising(signal()))
    with suppress(signal):
        stage.flow(lambda: check())()
    return [stage.reports(), stage.endings()]


@scene("a flow returns Cancelled")
def cancelled(stage):
    return [stage.flow(lambda: Cancelled())(return_state=True).name, stage.endings()]


@scene("a task outside any flow")
def alone(stage):
    check = stage.task("stock_check", Flaky(Busy()))
    return [check(return_state=True).name, check(), stage.endings()]


@scene("methods and decorators")
def methods(stage):
    def by_name(function):
        def wrapper(**kwargs):
            return function(**kwargs)

        wrapper.__wrapped__ = function
        return wrapper

    class Shop:
        price = 7
        total = stage.task("shop_total", lambda self, count=1: self.price * count)

    double = stage.task("sums_double", by_name(lambda number: number * 2))
    name = stage.task("log_name", lambda: get_run_logger().extra["task_name"])
    return stage.play(lambda: [Shop().total(3), double(4), name()])["result"]
