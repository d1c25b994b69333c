"""Tool calls that the gate holds: they wait in place, or interrupt their graph."""

from datetime import timedelta

import pytest

from habitus.client.langgraph import HabitusMiddleware
from habitus.testing import LocalHabitus
from tests.support.clients import Limited
from tests.support.gate import Vendor, limit, open_the_breaker, protect, rate, take_the_slot
from tests.support.graphs import (
    APPROVAL,
    KINDS,
    Agent,
    Around,
    as_tool,
    endings,
    question,
    refund_tool,
    said,
)

pytestmark = pytest.mark.parametrize("kind", KINDS)
REFUND = [("bank_refund", {"amount": 5})]


@pytest.fixture
def habitus():
    with LocalHabitus() as local:
        yield local


def refunding(kind, habitus, tool, *later, approval=False, **options):
    steps = {"bank_refund": APPROVAL} if approval else {}
    ours = HabitusMiddleware(habitus, steps=steps, **{"interrupt_after_seconds": 0.05} | options)
    return Agent(kind, [tool], [ours, *later], REFUND)


def open_starts(habitus):
    ended = (habitus.events(f"step-{how}") for how in ("completed", "failed", "abandoned"))
    return len(habitus.events("step-started")) - sum(map(len, ended))


def test_by_default_a_protected_call_sits_out_an_outage(habitus, kind):
    habitus.save_rule(protect("bank_*"))
    open_the_breaker(habitus, "bank")
    vendor = Vendor(habitus, timedelta(minutes=5))
    tool = as_tool("bank_refund", lambda amount: vendor())
    agent = refunding(kind, habitus, tool, interrupt_after_seconds=None)
    assert said(agent.start()) == ["done", "bye"] and vendor.refused > 6


@pytest.mark.parametrize("later", [[], [Around()]])
@pytest.mark.parametrize("approval", [False, True])
def test_a_held_call_interrupts_and_goes_on_with_no_second_question(habitus, kind, approval, later):
    habitus.pause("bank")
    agent = refunding(kind, habitus, refund_tool(paid := []), *later, approval=approval)
    state = agent.start()
    held = question(agent.resume("approve") if approval else state)
    assert (held["kind"], held["step_name"]) == ("held", "bank_refund") and "paused" in held[
        "reason"
    ]
    assert open_starts(habitus) == 0
    assert question(agent.invoke(None)) == held and not paid
    habitus.resume("bank")
    assert said(agent.invoke(None)) == ["paid", "bye"] and paid == [5]
    assert len(habitus.outputs("decision-request")) == approval
    assert endings(habitus) == ["COMPLETED"]


def test_an_approved_call_that_is_held_before_its_retry_asks_for_a_new_slot(habitus, kind):
    habitus.save_rule(protect("bank_*"))
    habitus.save_rule(limit("bank_*", enforced=True))
    calls = []

    def refund(amount: int):
        calls.append(amount)
        if len(calls) == 1:
            raise Limited
        return "paid"

    agent = refunding(kind, habitus, as_tool("bank_refund", refund), approval=True)
    agent.start()
    assert question(agent.resume("approve"))["resume_after_seconds"] >= 1
    habitus.advance(timedelta(minutes=2))
    give_back = take_the_slot(habitus, "bank")
    assert question(agent.invoke(None))["kind"] == "held" and calls == [5]
    give_back()
    assert said(agent.invoke(None)) == ["paid", "bye"] and calls == [5, 5]
    assert len(habitus.outputs("decision-request")) == 1


def test_a_far_moment_is_given_back_and_says_when_to_resume(habitus, kind):
    habitus.save_rule(rate("bank_*", seconds=600))
    take_the_slot(habitus, "bank")
    agent = refunding(kind, habitus, refund_tool([]))
    seconds = question(agent.start())["resume_after_seconds"]
    habitus.advance(timedelta(seconds=seconds))
    assert seconds > 590 and said(agent.invoke(None)) == ["paid", "bye"]


def test_a_bad_bound_is_named(habitus, kind):
    with pytest.raises(ValueError, match="interrupt_after_seconds"):
        refunding(kind, habitus, refund_tool([]), interrupt_after_seconds=0)
