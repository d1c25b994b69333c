"""Scenes of tasks that the gate holds for longer than their `timeout_seconds`."""

import asyncio
import threading
import time
from datetime import timedelta

from prefect import task
from prefect.context import TaskRunContext
from prefect.transactions import transaction

from habitus.client import Step
from tests.support.clients import Busy, Flaky
from tests.support.deployment import eventually
from tests.support.gate import (
    Vendor,
    answer,
    guard,
    open_the_breaker,
    protect,
    rate,
    take_the_slot,
    times_asked,
)
from tests.support.prefect_stage import Scenes

SCENES = Scenes()


@SCENES("held past its timeout", kind="called")
@SCENES("held past its timeout in a thread", kind="submitted")
@SCENES("held past its timeout in async code", kind="awaited")
def held(stage, kind):
    """It is approved first, inside a transaction that must not be rolled back."""
    stage.answer = "approve"
    stage.describe(Step("mail", "send", approval=True))
    stage.habitus.pause("mail")
    ordered = task(lambda: None, name="order")
    ordered.on_rollback(lambda _: stage.ran.append("undone"))

    def note():
        stage.ran.append(f"run {TaskRunContext.get().task_run.run_count}")

    async def awaited():
        note()

    send = stage.task("mail_send", awaited if kind == "awaited" else note, timeout_seconds=1)

    def resume():
        while "wait" not in stage.habitus.verdicts():
            time.sleep(0.02)
        time.sleep(1.2)
        stage.habitus.resume("mail")

    def orders():
        with transaction():
            ordered()
            return send.submit().result() if kind == "submitted" else send()

    async def async_orders():
        return await send()

    threading.Thread(target=resume, daemon=True).start()
    if kind == "awaited":
        played = stage.outcome(asyncio.run(stage.flow(async_orders)(return_state=True)))
    else:
        played = stage.play(orders)
    return played | {"asked": stage.asked, "reports": stage.reports()}


@SCENES("an outage", options={})
@SCENES("an outage under a timeout", options={"timeout_seconds": 5, "persist_result": True})
def outage(stage, options):
    stage.rules(protect())
    open_the_breaker(stage.habitus)
    vendor = Vendor(stage.habitus, timedelta(minutes=4))
    send = stage.task("mail_send", lambda: vendor(), **options)
    return stage.play(lambda: send()) | {"probed often": vendor.refused > 6}


@SCENES("a moment beyond the task's timeout", flow={})
@SCENES("a moment beyond the flow's timeout", flow={"timeout_seconds": 100})
def moment(stage, flow):
    stage.rules(rate(seconds=1000))
    take_the_slot(stage.habitus)
    send = stage.task("mail_send", timeout_seconds=30)
    played = stage.play(lambda: send(), **flow)
    return played | {"slept": round(sum(stage.habitus.delays), -2), "reports": stage.reports()}


@SCENES("under a guard past its timeout", errors=0)
@SCENES("under a guard with a retry of Prefect's", errors=1)
def guarded(stage, errors):
    """The flow's own user would approve."""
    stage.answer, habitus, bank = "approve", stage.habitus, Flaky(*[Busy()] * errors)
    stage.rules(guard())
    stage.describe(Step("bank", "pay", show=["amount"]))
    pay = stage.task("bank_pay", lambda amount: bank(), timeout_seconds=1, retries=errors)

    def approve():
        for asked in range(1, errors + 2):
            eventually(lambda: times_asked(habitus) == asked)  # noqa: B023
            answer(habitus, "bob")
            time.sleep(0 if errors else 1.2)
            stage.ran.append(f"calls: {bank.calls}")
            answer(habitus, "cy")

    threading.Thread(target=approve, daemon=True).start()
    played = stage.play(lambda: pay(20))
    shown = [request["shown"] for request in habitus.outputs("decision-request")]
    return played | {"asked": stage.asked, "shown": shown, "calls": bank.calls}


@SCENES("past a guard that is not known")
def bypassed(stage):
    stage.rules(guard())
    stage.describe(Step("bank", "pay"))
    pay = stage.task("bank_pay")
    with stage.habitus.away():
        stage.flow(lambda: pay(20))()
    return [stage.ran, [one["outcome"] for one in stage.habitus.approvals()]]
