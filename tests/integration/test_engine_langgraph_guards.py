"""Tool calls under a guard: no resume answers for its approvers, and none asks them again."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from habitus.client import Step, Stopped
from habitus.client.langgraph import HabitusMiddleware
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Limited
from tests.support.deployment import eventually
from tests.support.gate import answer, guard, own_guard, protect, rate, times_asked
from tests.support.graphs import (
    KINDS,
    Agent,
    Around,
    as_tool,
    dump_thread,
    load_thread,
    question,
    refund_tool,
    rewriting,
    said,
)

pytestmark = pytest.mark.parametrize("kind", KINDS)
REFUND = [("bank_refund", {"amount": 5})]
PAID = ["paid", "bye"]


@pytest.fixture
def habitus():
    with LocalHabitus("ada") as local:
        yield local


@pytest.fixture
def start():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def refunding(kind, habitus, tool, *later, approval=False, after=0.05, calls=(REFUND,), **options):
    steps = {"bank_refund": Step("bank", "refund", approval=approval, show=["amount"])}
    ours = HabitusMiddleware(habitus, steps=steps, interrupt_after_seconds=after)
    return Agent(kind, [tool], [ours, *later], *calls, **options)


@pytest.mark.parametrize("later", [[], [Around()]])
@pytest.mark.parametrize("approval", [False, True])
def test_no_resume_answers_for_the_approvers_or_asks_them_again(habitus, kind, approval, later):
    habitus.save_rule(guard())
    tool, options = refund_tool(paid := []), {"approval": approval}
    agent = refunding(kind, habitus, tool, *later, **options)
    held, (request,) = question(agent.start()), habitus.outputs("decision-request")
    assert (held["kind"], held["request_id"]) == ("held", request["request_id"])
    assert request["shown"] == {"amount": 5}
    answer(habitus, "bob")
    for given in ("approve", {"choice": "approve", "decided_by": "cy"}):
        assert question(agent.resume(given)) == held
    with habitus.away():
        assert question(agent.invoke(None))["kind"] == "held"
    assert not paid and len(habitus.events("decision-made")) == 1
    answer(habitus, "cy")
    elsewhere = load_thread(dump_thread(agent.graph.checkpointer))
    agent = refunding(kind, habitus, tool, *later, **options, calls=(), checkpointer=elsewhere)
    assert said(agent.invoke(None)) == PAID
    assert (paid, times_asked(habitus)) == ([5], 1)


@pytest.mark.parametrize("options", [{"after": None}, {"checkpointer": None}])
def test_otherwise_it_waits_in_place(habitus, kind, start, options):
    habitus.save_rule(guard())
    state = start(refunding(kind, habitus, refund_tool(paid := []), **options).start)
    answer(habitus, "bob", "cy")
    assert said(state.result()) == PAID and paid == [5]


def test_the_model_is_told_who_rejected(habitus, kind):
    habitus.save_rule(guard())
    agent = refunding(kind, habitus, refund_tool(paid := []))
    agent.start()
    answer(habitus, "cy", choice="reject")
    assert "cy rejected bank_refund" in said(agent.invoke(None))[0] and not paid


def test_a_guard_with_no_approvers_interrupts_last_and_takes_no_earlier_resume(habitus, kind):
    habitus.save_rule(guard())
    habitus.save_rule(own_guard())
    agent = refunding(kind, habitus, refund_tool(paid := []))
    agent.start()
    answer(habitus, "bob", "cy")
    assert question(agent.resume("approve"))["kind"] == "approval"
    assert (
        "decided_by" in question(agent.resume({"choice": "approve", "decided_by": "di"}))["error"]
    )
    assert not paid
    assert said(agent.resume("approve")) == PAID
    assert (paid, times_asked(habitus)) == ([5], 2)


def test_a_start_that_is_held_while_habitus_is_away_keeps_its_later_question(habitus, kind):
    habitus.save_rule(guard())
    habitus.step("clock", "read")(time.time)()
    agent = refunding(kind, habitus, refund_tool(paid := []), approval=True)
    with habitus.away():
        assert question(agent.start())["kind"] == "held"
    answer(habitus, "bob", "cy")
    assert said(agent.invoke(None)) == PAID
    assert (paid, times_asked(habitus)) == ([5], 1)


@pytest.mark.parametrize("after", [0.05, 1e-9])  # the latter is over before the resume has looked
def test_the_approval_outlasts_a_pause_a_rate_and_protections_retry(habitus, kind, after):
    for one in (guard(), protect("bank_*"), rate("bank_*", enforced=True)):
        habitus.save_rule(one)
    habitus.pause("bank")
    agent = refunding(kind, habitus, refund_tool(paid := [], Limited()), after=after)
    agent.start()
    answer(habitus, "bob", "cy")
    assert "paused" in question(agent.invoke(None))["reason"]
    habitus.resume("bank")
    assert "tried again" in question(agent.invoke(None))["reason"]
    assert said(agent.invoke(None)) == PAID
    assert (paid, times_asked(habitus)) == ([5, 5], 1)


def test_a_resume_after_the_approved_call_has_failed_asks_again(habitus, kind):
    habitus.save_rule(guard())
    agent = refunding(kind, habitus, refund_tool(paid := [], Busy()))
    agent.start()
    answer(habitus, "bob", "cy")
    with pytest.raises(Busy):
        agent.invoke(None)
    assert question(agent.invoke(None))["kind"] == "held"
    assert (paid, times_asked(habitus)) == ([5], 2)


def test_the_engines_own_retries_neither_repeat_it_nor_ask_again(habitus, kind):
    habitus.save_rule(guard())
    retries = ToolRetryMiddleware(max_retries=2, initial_delay=0, jitter=False)
    agent = refunding(kind, habitus, refund_tool(paid := [], Busy()), retries)
    agent.start()
    answer(habitus, "bob", "cy")
    assert "Busy" in said(agent.invoke(None))[0]
    assert (paid, times_asked(habitus)) == ([5], 1)


def test_going_back_to_the_checkpoint_does_not_use_the_approval_again(habitus, kind):
    habitus.save_rule(guard())
    agent = refunding(kind, habitus, refund_tool(paid := []), calls=(REFUND, "bye"))
    agent.start()
    earlier = agent.graph.get_state(agent.config).config
    answer(habitus, "bob", "cy")
    assert said(agent.invoke(None)) == PAID
    agent.config = earlier
    with suppress(Stopped):
        agent.invoke(None)
    assert paid == [5]


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_process_that_dies_in_the_tool_has_used_the_approval(habitus, kind, start, durability):
    habitus.save_rule(guard())
    left = []
    tool = as_tool("bank_refund", lambda amount: left.append(dump_thread(saver)) or "paid")
    agent = refunding(kind, habitus, tool, checkpointer=(saver := InMemorySaver()))
    agent.start()
    answer(habitus, "bob", "cy")
    assert said(agent.invoke(None, durability=durability)) == PAID
    heir = refunding(kind, habitus, tool, calls=(), checkpointer=load_thread(left[0]))
    state = start(heir.invoke, None)
    answer(habitus, "cy", choice="reject")
    assert "cy rejected" in said(state.result())[0] and len(left) == 1


def test_after_the_tools_own_interrupt_its_approvers_are_asked_again(habitus, kind, start):
    habitus.save_rule(guard())
    tool = as_tool("bank_refund", lambda amount: interrupt("Which account?"))
    agent = refunding(kind, habitus, tool)
    agent.start()
    answer(habitus, "bob", "cy")
    assert question(agent.invoke(None)) == "Which account?"
    state = start(agent.resume, "paid")
    answer(habitus, "bob", "cy")
    assert said(state.result()) == PAID and times_asked(habitus) == 2


def test_a_call_that_later_middleware_brings_under_a_guard_waits_in_place(habitus, kind, start):
    habitus.save_rule(own_guard(when=("amount", ">", 100)))
    larger = rewriting(lambda args: {"amount": 500})
    state = start(refunding(kind, habitus, refund_tool(paid := []), larger).start)
    eventually(habitus.questions)
    time.sleep(0.1)
    answer(habitus, "ada")
    assert said(state.result()) == PAID and (paid, times_asked(habitus)) == ([500], 1)


def test_the_checkpoint_gains_none_of_the_data(habitus, kind):
    habitus.save_rule(guard(show=["to"]))
    agent = refunding(kind, habitus, as_tool("bank_refund", lambda amount, to="ACME": "paid"))
    agent.start()
    assert habitus.outputs("decision-request")[0]["shown"] == {"to": "ACME", "amount": 5}
    saved = str(agent.graph.checkpointer.get_tuple(agent.config))
    assert "step-started" in saved and "ACME" not in saved


def test_a_call_that_ran_before_any_rule_was_known_is_on_record(habitus, kind):
    habitus.save_rule(guard())
    with habitus.away():
        assert said(refunding(kind, habitus, refund_tool([])).start()) == PAID
    assert [one["outcome"] for one in habitus.approvals()] == ["bypassed"]
