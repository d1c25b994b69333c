"""Scenes in which both Prefect and a rule could retry. The rule allows three calls."""

from prefect import task

from habitus.client import Step
from tests.support.clients import Busy, Flaky, Limited, retry, rule
from tests.support.prefect_stage import Scenes

SCENES = scene = Scenes()


def down(stage, **params):
    stage.rules(retry(max_attempts=2, **params))
    return Flaky(*[Busy() for _ in range(99)])


@scene("retries of a flow")
def of_a_flow(stage):
    service = down(stage)
    send = stage.task("mail_send", service)
    stage.play(lambda: send(), retries=2)
    return service.calls


@scene("retries of a subflow's parent")
def of_a_parent(stage):
    service = down(stage)
    send = stage.task("mail_send", service)
    subflow = stage.flow(lambda: send())
    stage.play(lambda: subflow(), retries=2)
    return service.calls


@scene("retries of a task around it", adapted=True)
@scene("retries of a plain task around it", adapted=False)
def of_an_outer_task(stage, adapted):
    service = down(stage)
    send = stage.task("mail_send", service)
    outer = task(name="mail_all", retries=2)(lambda: send())
    outer = stage.adapter.task(outer) if adapted else outer
    stage.play(lambda: outer())
    return service.calls


@scene("retries of a task inside it", adapted=True)
@scene("retries of a plain task inside it", adapted=False)
def of_an_inner_task(stage, adapted):
    service = down(stage)
    send = task(name="mail_send", retries=2)(service)
    send = stage.adapter.task(send) if adapted else send
    outer = stage.task("mail_all", lambda: send())
    stage.play(lambda: outer())
    return service.calls


@scene("retries around a decorated step")
def around_a_step(stage):
    service = down(stage)
    send = stage.habitus.step("mail", "send")(service)
    outer = stage.task("mail_all", lambda: send(), retries=2)
    stage.play(lambda: outer())
    return service.calls


@scene("a flow's retry meets a new failure")
def new_failure(stage):
    stage.rules(retry())
    first, send = Flaky(ValueError()), stage.task("mail_send", Flaky(Busy()))
    return stage.play(lambda: [first(), send()], retries=1)["state"]


@scene("a write", step=Step("bank", "pay", effect="write"))
@scene("an approved write", step=Step("bank", "pay", approval=True))
def writes(stage, step):
    stage.describe(step)
    stage.answer, service = "approve", down(stage)
    pay = stage.task("bank_pay", service, retries=2)
    return [stage.play(lambda: pay())["result"], service.calls, stage.asked]


@scene("a write that is turned away")
def turned_away(stage):
    stage.describe(Step("bank", "pay", effect="write"))
    stage.rules(rule("auto_retry", "*", "retry", error_pattern="429"))
    pay = stage.task("bank_pay", Flaky(Limited()))
    return stage.play(lambda: pay())["result"]


@scene("a write inside a task")
def write_inside(stage):
    stage.describe(Step("bank", "pay", effect="write"))
    service, pay = down(stage), stage.task("bank_pay")
    settle = stage.task("shop_settle", lambda: [pay.submit().result(), service()])
    return stage.play(lambda: settle())["ran"]


@scene("a task inside a task under a limit")
def under_a_limit(stage):
    stage.rules(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
    send = stage.task("mail_send")
    outer = stage.task("mail_all", lambda: [send(1), send.submit(2).result(), send.fn(3)])
    return stage.play(lambda: outer())["result"]


@scene("a delay beyond the flow's timeout")
def beyond_the_timeout(stage):
    service = down(stage, backoff_ms=50_000)
    send = stage.task("mail_send", service)
    stage.play(lambda: send(return_state=True), timeout_seconds=40)
    return [service.calls, stage.habitus.delays]


@scene("a delay that would use up a timeout")
def using_up_the_timeout(stage):
    stage.rules(retry(backoff_ms=30_000))
    send = stage.task("mail_send", Flaky(Busy()), retries=1, timeout_seconds=40)
    return [stage.play(lambda: send())["result"], stage.habitus.delays]
