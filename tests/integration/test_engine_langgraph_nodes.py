"""Decorated functions in nodes that the graph runs again, or beside a node that is halted."""

import asyncio
import threading
from contextlib import nullcontext, suppress

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from habitus.client import Answer, SkipRemaining, Stopped
from habitus.client.langgraph import HabitusMiddleware
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, Limited, retry, rule
from tests.support.graphs import Agent, as_tool, invoke, question, said

THRICE = RetryPolicy(max_attempts=3, initial_interval=0, jitter=False, retry_on=Exception)
THREAD = {"configurable": {"thread_id": "t"}}
HELLO = {"messages": ["hello"]}
ANY_AMOUNT = {"field": "amount", "operator": ">", "value": 0}


@pytest.fixture
def habitus():
    with LocalHabitus() as local:
        local.ask = lambda question: Answer(interrupt(question.data), remember=False)
        yield local


def graph_of(*nodes, saver=None, **options):
    """They all begin together."""
    builder = StateGraph(MessagesState)
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", node, **options).add_edge(START, f"n{number}")
    return builder.compile(checkpointer=saver)


def node_of(*functions):
    return lambda state: {"messages": [str(function()) for function in functions]}


def refund_step(habitus, paid, *errors, **options):
    """It pays before it raises each of these errors in turn."""
    pending = list(errors)

    def refund(amount=20):
        paid.append(amount)
        if pending:
            raise pending.pop(0)
        return {"receipts": [], "number": len(paid)}

    return habitus.step("bank", "refund", **options)(refund)


def started(kind, node, **options):
    """A function that resumes the graph, which has asked its first question."""
    graph = graph_of(node, saver=InMemorySaver(), **options)
    pauses = invoke(kind, graph, HELLO, THREAD)["__interrupt__"]

    def resume(answer, by_id=False):
        given = answer and Command(resume={pauses[0].id: answer} if by_id else answer)
        state = invoke(kind, graph, given, THREAD)
        pauses[:] = state.get("__interrupt__", ())
        return state

    return resume


@pytest.mark.parametrize("nested", [False, True])
def test_a_retry_policy_adds_to_a_rules_retries(kind, habitus, nested):
    habitus.save_rule(retry(max_attempts=4))
    calls = []
    node = node_of(refund_step(habitus, calls, *(Busy() for _ in range(20))))
    with pytest.raises(Busy):
        invoke(kind, graph_of(graph_of(node) if nested else node, retry_policy=THRICE), HELLO)
    assert len(calls) == 1 + 4 + 2


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_retry_policy_gets_no_second_payment_from_one_approval(kind, habitus, nested, by_id):
    paid = []
    node = node_of(refund_step(habitus, paid, Busy(), approval=True))
    resume = started(kind, graph_of(node) if nested else node, retry_policy=THRICE)
    assert question(resume("approve", by_id)) == {"amount": 20} and paid == [20]
    if nested:  # LangGraph resumes the subgraph of the first attempt, not the one that asked
        assert question(resume("approve", by_id)) == {"amount": 20} and paid == [20]
    assert "__interrupt__" not in resume("approve", by_id) and paid == [20, 20]


def test_nor_does_a_resume_after_the_failure(kind, habitus):
    paid = []
    resume = started(kind, node_of(refund_step(habitus, paid, Busy(), approval=True)))
    with pytest.raises(Busy):
        resume("approve")
    for _ in range(2):
        assert question(resume(None)) == {"amount": 20} and paid == [20]
    assert "__interrupt__" not in resume("approve") and paid == [20, 20]


def test_nor_does_a_node_that_timed_out_as_it_paid(habitus):
    paid = []

    @habitus.step("bank", approval=True)
    async def refund():
        paid.append(20)
        await asyncio.Event().wait()

    async def node(state):
        await refund()

    resume = started("async", node, retry_policy=THRICE, timeout=1)
    assert question(resume("approve")) == {} and paid == [20]


def test_a_payment_that_was_turned_away_keeps_its_approval(kind, habitus):
    paid = []
    node = node_of(refund_step(habitus, paid, Limited(), approval=True))
    assert "__interrupt__" not in started(kind, node, retry_policy=THRICE)("approve")
    assert paid == [20, 20]


def test_a_node_that_fails_after_its_payment_gets_the_first_result(kind, habitus):
    paid = []
    node = node_of(refund_step(habitus, paid, approval=True), Flaky(Busy()))
    state = started(kind, node, retry_policy=THRICE)("approve")
    assert state["messages"][1].text == "{'receipts': [], 'number': 1}" and paid == [20]


@pytest.mark.parametrize("by_id", [False, True])
def test_later_questions_of_the_node_do_not_repeat_a_payment(kind, habitus, by_id):
    paid = []
    refund = refund_step(habitus, paid, approval=True, expects_output=["receipts"])
    again = refund_step(habitus, paid, approval=True)
    resume = started(kind, node_of(refund, lambda: again(30)))
    for answer in ("approve", "continue", "approve"):
        state = resume(answer, by_id)
    assert "__interrupt__" not in state and paid == [20, 30]


def test_an_approved_function_may_interrupt(kind, habitus):
    refund = habitus.step("bank", "refund", approval=True)(lambda: interrupt("To whom?"))
    resume = started(kind, node_of(refund))
    assert question(resume("approve")) == "To whom?"
    assert resume("Ada")["messages"][-1].text == "Ada"


@pytest.mark.parametrize("place", ["node", "subgraph", "agent"])
@pytest.mark.parametrize("in_a_run", [False, True])
@pytest.mark.parametrize("verdict, halt", [("stop", Stopped), ("skip_remaining", SkipRemaining)])
def test_no_step_starts_beside_a_halted_node(kind, habitus, place, in_a_run, verdict, halt):
    habitus.save_rule(rule("conditional_skip", "bank_refund", verdict, data_pattern=ANY_AMOUNT))
    refund, sent, is_halted = refund_step(habitus, []), [], threading.Event()

    def halted(state):
        try:
            refund()
        finally:
            is_halted.set()

    def wait():
        assert is_halted.wait(20)

    def send():
        sent.append(1)

    beside = node_of(wait, habitus.step("mail")(send))
    if place == "agent":
        tools, calls = [as_tool("mail_send", send)], [("mail_send", {})]
        ours = [HabitusMiddleware(habitus)]
        beside = node_of(
            wait, lambda: Agent("sync", tools, ours, calls, checkpointer=None).graph.invoke(HELLO)
        )
    graph = graph_of(
        halted, graph_of(beside) if place == "subgraph" else beside, retry_policy=THRICE
    )
    with habitus.run() if in_a_run else nullcontext(), pytest.raises(halt):
        invoke(kind, graph, HELLO)
    assert sent == [] and len(habitus.events("step-started")) == 1
    invoke(kind, graph_of(beside), HELLO)
    assert sent == [1]


@pytest.mark.parametrize("escapes", [False, True])
def test_the_halt_of_a_nodes_own_run_holds_others_only_if_it_leaves_the_node(
    kind, habitus, escapes
):
    habitus.save_rule(rule("conditional_skip", "bank_refund", "stop", data_pattern=ANY_AMOUNT))
    refund, sent = refund_step(habitus, []), []

    def halted(state):
        with nullcontext() if escapes else suppress(Stopped), habitus.run():
            refund()

    send = habitus.step("mail", "send")(lambda: sent.append(1))
    graph = graph_of(halted, node_of(send), retry_policy=THRICE)
    with pytest.raises(Stopped) if escapes else nullcontext():
        invoke(kind, graph, HELLO, {"max_concurrency": 1})
    assert sent == ([] if escapes else [1])


def test_an_agent_with_nothing_left_to_do_does_not_halt_the_graph_around_it(kind, habitus):
    habitus.save_rule(
        rule("conditional_skip", "bank_refund", "skip_remaining", data_pattern=ANY_AMOUNT)
    )
    tools, calls = [as_tool("shop_return", refund_step(habitus, []))], [("shop_return", {})]
    agent = Agent("sync", tools, [HabitusMiddleware(habitus)], calls, checkpointer=None)
    send = habitus.step("mail", "send")(lambda: "sent")
    node = node_of(lambda: agent.graph.invoke(HELLO), send)
    assert said(invoke(kind, graph_of(node), HELLO)) == ["sent"]
