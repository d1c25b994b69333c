"""Scenes in which a rule or a person halts a task."""

import asyncio
import threading

from prefect import flow, get_client, task
from prefect.flow_engine import run_flow
from prefect.states import Crashed, Scheduled
from prefect.task_runners import ThreadPoolTaskRunner
from prefect.transactions import transaction

from habitus.client import Rejected, Step, Stopped
from tests.support.clients import Busy, Flaky
from tests.support.prefect_stage import Scenes, verdict

SCENES = scene = Scenes()
IN_TURN = {"task_runner": ThreadPoolTaskRunner(max_workers=1)}
PAY = Step("bank", "pay", approval=True)


def checking(stage, action):
    """A task that is halted for the number 2."""
    stage.rules(verdict(action, "stock_check", when=2))

    def check(number):
        stage.ran.append(f"check {number}")
        return number * 10

    return stage.task("stock_check", check)


@scene("stop in a map that is waited for")
def waited_for(stage):
    check, ship = checking(stage, "stop"), stage.task("post_ship")

    def orders():
        check.map([1, 2, 3]).wait()
        return ship()

    return stage.play(orders, **IN_TURN)


@scene("stop in the last task")
def in_the_last_task(stage):
    check = checking(stage, "stop")
    return stage.play(lambda: check.submit(2).wait())


@scene("stop that is swallowed")
def swallowed(stage):
    check, ship = checking(stage, "stop"), stage.task("post_ship")

    def orders():
        try:
            check(2)
        except Stopped:
            ship(return_state=True)
        return "all is well"

    return stage.play(orders)


@scene("stop in async code")
def in_async_code(stage):
    stage.rules(verdict("stop", "stock_check"))

    async def note(name):
        stage.ran.append(name)

    check, ship = stage.task("stock_check", note), stage.task("post_ship", note)

    async def orders():
        await asyncio.gather(check("check"), return_exceptions=True)
        ship.submit("ship").wait()

    return stage.outcome(asyncio.run(stage.flow(orders)(return_state=True)))


@scene("stop of a decorated step")
def of_a_decorated_step(stage):
    stage.rules(verdict("stop", "stock_count"))
    count, ship = stage.habitus.step("stock", "count")(lambda: 1), stage.task("post_ship")

    def check():
        stage.ran.append("check")
        try:
            return count()
        except Stopped as error:
            raise RuntimeError("no count") from error

    check = stage.task("stock_check", check, retries=2)
    return stage.play(lambda: [check.submit().wait(), ship()])


@scene("stop in a flow with retries")
def in_a_flow_with_retries(stage):
    check = checking(stage, "stop")
    return stage.play(lambda: [stage.ran.append("flow"), check.submit(2).wait()], retries=2)


@scene("stop in a plain flow with retries")
def in_a_plain_flow(stage):
    check, ship = checking(stage, "stop"), stage.task("post_ship")
    orders = flow(retries=1)(lambda: [ship(), check.submit(2).wait(), ship()])
    return stage.outcome(orders(return_state=True))


@scene("stop before a subflow")
def before_a_subflow(stage):
    check, ship = checking(stage, "stop"), stage.task("post_ship")
    adapted, plain = stage.flow(lambda: stage.ran.append("subflow")), flow(lambda: ship())
    return stage.play(lambda: [check.submit(2).wait(), adapted(return_state=True), plain()])


@scene("stop in a subflow")
def in_a_subflow(stage):
    check = checking(stage, "stop")
    order = stage.flow(lambda number: check.submit(number).wait())
    return stage.play(lambda: [order(number, return_state=True).name for number in (2, 3)])


@scene("stop while another task waits")
def while_another_waits(stage):
    stage.describe(PAY)
    check, pay = checking(stage, "stop"), stage.task("bank_pay")
    asked, stopped = threading.Event(), threading.Event()

    def approve_late(question):
        asked.set()
        stopped.wait(30)
        return "approve"

    def orders():
        payment = pay.submit()
        asked.wait(30)
        check.submit(2).wait()
        stopped.set()
        payment.wait()

    stage.habitus.ask = approve_late
    return stage.play(orders)


@scene("stop with hooks that clean up")
def with_cleaning_up(stage):
    check, pay = checking(stage, "stop"), stage.task("bank_pay")
    refund, page = stage.task("bank_refund"), stage.task("pager_call")
    pay.on_rollback(lambda _: refund())

    def orders():
        with transaction():
            pay()
            check(2)

    return stage.play(orders, on_failure=[lambda *_: page()])


@scene("started again by hand")
def started_again(stage):
    check, numbers = checking(stage, "stop"), [2, 3]
    orders = stage.flow(lambda: check(numbers.pop(0)))
    run_id = orders(return_state=True).state_details.flow_run_id
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run_id, Scheduled(), force=True)
        state = run_flow(orders, client.read_flow_run(run_id), return_type="state")
    uows = {event["uow_id"] for event in stage.habitus.events("uow-completed")}
    return stage.outcome(state) | {"uows": len(uows)}


@scene("skip in a returned map", returned=lambda check, ship: check.map([1, 2, 3]))
@scene("skip in a returned future", returned=lambda check, ship: check.submit(2))
@scene("skip in a returned state", returned=lambda check, ship: check(2, return_state=True))
@scene("skip before a returned future", returned=lambda check, ship: ship.submit(check.submit(2)))
@scene("skip before a result", returned=lambda check, ship: ship.submit(check.submit(2)).result())
@scene("skip that is waited for", returned=lambda check, ship: [check.submit(2).wait(), ship()])
def skipped(stage, returned):
    check, ship = checking(stage, "skip_remaining"), stage.task("post_ship")
    return stage.play(lambda: returned(check, ship), **IN_TURN)


@scene("skip beside a failure")
def skip_beside_a_failure(stage):
    check, fail = checking(stage, "skip_remaining"), stage.task("post_ship", Flaky(Busy()))
    return stage.play(lambda: [fail.submit(), check.submit(2)], **IN_TURN)


@scene("rejected under new options")
def under_new_options(stage):
    stage.describe(PAY)
    pay = stage.task("bank_pay").with_options(retries=2, retry_condition_fn=lambda *_: True)
    pay = pay.with_options(name="other").with_options(retry_condition_fn=lambda *_: True)
    return stage.play(lambda: pay()) | {"asked": stage.asked}


@scene("renamed to a described task")
def renamed(stage):
    stage.describe(PAY)
    pay = stage.task("http_post").with_options(name="bank_pay")
    return stage.play(lambda: pay()) | {"asked": stage.asked}


@scene("rejected in a flow with retries", returned=lambda pay, ship: pay())
@scene("rejected in a returned future", returned=lambda pay, ship: [ship.submit(pay.submit())])
def in_a_retried_flow(stage, returned):
    stage.describe(PAY)
    pay, ship = stage.task("bank_pay"), stage.task("post_ship")
    return stage.play(lambda: returned(pay, ship), retries=2) | {"asked": stage.asked}


@scene("rejected inside a plain task")
def inside_a_plain_task(stage):
    stage.describe(PAY)
    pay = stage.task("bank_pay")
    settle = task(retries=2)(lambda: pay())
    return stage.play(lambda: settle()) | {"asked": stage.asked}


@scene("rejected and handled")
def handled(stage):
    """The letter needs one of the flow's retries, and one of its own."""
    stage.describe(PAY)
    pay = stage.task("bank_pay")
    write = stage.task("mail_send", Flaky(*[Busy()] * 3), retries=1)

    def orders():
        try:
            return pay(20)
        except Rejected:
            letter = write(return_state=True)
        return letter

    return stage.play(orders, retries=1) | {"asked": stage.asked}


@scene("hooks under new options")
def hooks_under_new_options(stage):
    def hook(name):
        return lambda *_: stage.ran.append(name)

    flaky = Flaky(Busy())
    orders = stage.flow(lambda: flaky()).with_options(on_completion=[hook("replaced")])
    orders = orders.with_options(on_completion=[hook("completion")], on_failure=[hook("failure")])
    orders = orders.with_options(on_crashed=[hook("crash")])
    orders.on_completion(hook("later"))
    orders(return_state=True)
    state = orders(return_state=True)
    with get_client(sync_client=True) as client:  # as a runner does, for a process that died
        run = client.create_flow_run(orders)
    for crash_hook in orders.with_options(on_crashed=[hook("last crash")]).on_crashed_hooks:
        crash_hook(orders, run, Crashed())
    return stage.outcome(state)


@scene("generators")
def generators(stage):
    def rows():
        yield 1

    refusals = []
    for adapt in (lambda: stage.task("db_rows", rows), lambda: stage.flow(rows)):
        try:
            adapt()
        except TypeError as error:
            refusals.append(str(error))
    return refusals


@scene("adapted twice")
def adapted_twice(stage):
    stage.describe(PAY)
    stage.answer = "approve"
    pay = stage.adapter.task(stage.task("bank_pay").with_options(retries=1))
    orders = stage.adapter.flow(stage.flow(lambda: pay()))
    return stage.outcome(orders(return_state=True)) | {"asked": stage.asked}
