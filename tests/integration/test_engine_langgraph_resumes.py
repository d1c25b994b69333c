"""Interrupts and resumes: no deadlock, no second run, and each answer for its own question."""

import asyncio
import json
from contextlib import nullcontext

import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel, ValidationError

from habitus.client import Step
from habitus.client.langgraph import HabitusMiddleware
from tests.frozen.freeze_langgraph import FROZEN, STEPS, reviewer
from tests.support.clients import Busy, Limited, retry, rule
from tests.support.graphs import (
    Agent,
    as_tool,
    dump_thread,
    endings,
    load_thread,
    question,
    refund_tool,
    rewriting,
    said,
)

TWENTY = [("bank_refund", {"amount": 20})]
REVIEWED = {"type": "approve"}
EDITED = {"type": "edit", "edited_action": {"name": "bank_refund", "args": {"amount": 5000}}}
ANY_FAILURE = rule("use_fallback_plugin", "*", "fallback", {"plugin": "spare"})
either_order = pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])


@pytest.fixture
def ours(habitus):
    return HabitusMiddleware(habitus, steps=STEPS)


def listing(calls):
    return as_tool("mail_list", lambda: calls.append(1) or {"mails": []})


@pytest.mark.parametrize("calls, limit", [(1, 1), (2, 2), (5, 2), (33, None)])
def test_parallel_calls_finish_at_any_concurrency(kind, habitus, ours, calls, limit):
    paid = []
    agent = Agent(
        kind, [refund_tool(paid)], [ours], [("bank_refund", {"amount": n}) for n in range(calls)]
    )
    agent.config["max_concurrency"] = limit
    pauses = agent.start()["__interrupt__"]
    answers = {p.id: "reject" if p.value["data"]["amount"] % 2 else "approve" for p in pauses}
    assert said(agent.resume(answers))[-1] == "bye"
    assert sorted(paid) == list(range(0, calls, 2)) and endings(habitus) == ["COMPLETED"]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_thread_resumes_from_its_checkpoint_alone(kind, habitus, durability):
    calls, steps = [], {"mail_list": Step("mail", "list", approval=True, expects_output=["mails"])}

    def agent(*rounds, **options):
        middleware = [HabitusMiddleware(habitus, steps=steps)]
        made = Agent(kind, [listing(calls)], middleware, *rounds, **options)
        made.config["max_concurrency"] = 1
        return made

    last = agent([("mail_list", {})])
    state = last.start(durability=durability)
    for about, answer in [("approval", "approve"), ("empty_data", "continue")]:
        assert question(state)["kind"] == about
        last = agent(checkpointer=load_thread(dump_thread(last.graph.checkpointer)))
        state = last.resume(answer, durability=durability)
    assert said(state) == ['{"mails": []}', "bye"] and calls == [1]
    assert endings(habitus) == ["COMPLETED"] and not habitus.outputs("dead-letter")


def left_by_the_release(name, habitus):
    frozen = json.loads(FROZEN.read_text())[name]
    for event in frozen["events"]:
        habitus.apply(event)
    return load_thread(frozen["thread"]), frozen["pause"]


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    "name, answer, effects", [("approval", "approve", [20]), ("result", "continue", [])]
)
def test_a_thread_that_the_first_version_interrupted_resumes(
    kind, habitus, ours, by_id, name, answer, effects
):
    done, (saver, pause) = [], left_by_the_release(name, habitus)
    agent = Agent(kind, [refund_tool(done), listing(done)], [ours], checkpointer=saver)
    assert said(agent.resume({pause: answer} if by_id else answer))[-1] == "bye"
    assert done == effects and endings(habitus) == ["COMPLETED"] and not habitus.questions()


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    "name, answers, effects",
    [
        ("approval before review", ["approve", REVIEWED], [20]),
        ("review after approval", [REVIEWED], [20]),
        ("review after approval", [{"type": "reject"}], []),
        ("review after approval", [EDITED, "approve"], [5000]),
        ("review", [REVIEWED, "continue"], [1]),
        ("result after review", ["continue"], []),
    ],
)
def test_a_thread_that_the_first_version_left_with_a_later_reviewer_resumes(
    kind, habitus, ours, by_id, name, answers, effects
):
    done, (saver, pause) = [], left_by_the_release(name, habitus)
    agent = Agent(kind, [refund_tool(done), listing(done)], [ours, reviewer()], checkpointer=saver)
    for answer in answers:
        state = agent.resume({pause: answer} if by_id else answer)
        pause = "__interrupt__" in state and state["__interrupt__"][0].id
    assert not pause and said(state)[-1] == "bye"
    assert done == effects and endings(habitus) == ["COMPLETED"] and not habitus.questions()


def test_an_approval_of_the_first_version_does_not_cover_a_rewrite(habitus, ours):
    paid, (saver, _) = [], left_by_the_release("approval", habitus)
    middleware = [ours, rewriting(lambda args: {"amount": 5000})]
    agent = Agent("sync", [refund_tool(paid)], middleware, checkpointer=saver)
    assert question(agent.resume("approve"))["data"] == {"amount": 5000} and paid == []


def test_a_tools_own_answer_is_not_taken_for_the_answer_about_its_result(kind, ours):
    tool = as_tool("mail_list", lambda: {"mails": [], "word": interrupt("Which word?")})
    agent = Agent(kind, [tool], [ours], [("mail_list", {})])
    assert question(agent.start()) == "Which word?"
    assert question(agent.resume("stop"))["field"] == "mails"
    assert "error" in question(agent.resume("perhaps"))
    assert said(agent.resume("continue")) == ['{"mails": [], "word": "stop"}', "bye"]


def test_an_approved_tool_may_interrupt(kind, habitus, ours):
    agent = Agent(
        kind, [as_tool("bank_refund", lambda amount: interrupt("To whom?"))], [ours], TWENTY
    )
    agent.start()
    assert question(agent.resume("approve")) == "To whom?"
    assert said(agent.resume("Ada")) == ["Ada", "bye"] and endings(habitus) == ["COMPLETED"]


@pytest.mark.parametrize("adapted", [True, False])
def test_an_interrupt_in_a_decorated_function_and_an_invalid_answer_are_no_failures(
    kind, habitus, ours, adapted
):
    class Name(BaseModel):
        name: str

    habitus.save_rule(ANY_FAILURE)
    habitus.step("spare", "ask")(lambda: "fell back")
    ask = habitus.step("desk", "ask")(lambda: interrupt("Who?", response_schema=Name).name)
    agent = Agent(kind, [as_tool("ask_name", ask)], [ours] * adapted, [("ask_name", {})])
    assert question(agent.start()) == "Who?"
    with pytest.raises(ValidationError):
        agent.resume({"name": 1})
    assert said(agent.resume({"name": "Ada"})) == ["Ada", "bye"]
    assert not habitus.events("step-failed") and "FAILED" not in endings(habitus)


@pytest.mark.parametrize("sent_again", [False, True])
def test_a_resume_after_a_failed_payment_needs_a_new_approval(kind, habitus, ours, sent_again):
    paid = []
    agent = Agent(kind, [refund_tool(paid, Busy())], [ours], TWENTY)
    (pause,) = agent.start()["__interrupt__"]
    answer = {pause.id: "approve"} if sent_again else "approve"
    with pytest.raises(Busy):
        agent.resume(answer)
    asked = question(agent.resume(answer) if sent_again else agent.invoke(None))
    assert asked["request_id"] != pause.value["request_id"] and paid == [20]
    assert said(agent.resume("approve")) == ["paid", "bye"] and paid == [20, 20]
    assert endings(habitus) == ["COMPLETED"]


async def test_a_resume_after_a_cancelled_payment_needs_a_new_approval(ours):
    paid, begun = [], asyncio.Event()

    async def refund(amount: int):
        paid.append(amount)
        begun.set()
        await asyncio.Event().wait()

    agent = Agent("async", [as_tool("bank_refund", None, coroutine=refund)], [ours], TWENTY)
    await agent.graph.ainvoke({"messages": ["hello"]}, agent.config)
    paying = asyncio.create_task(agent.graph.ainvoke(Command(resume="approve"), agent.config))
    await begun.wait()
    paying.cancel()
    await asyncio.wait([paying])
    state = await asyncio.wait_for(agent.graph.ainvoke(None, agent.config), 20)
    assert question(state)["kind"] == "approval" and paid == [20]


@pytest.mark.parametrize("retrier", ["first", "last", "policy"])
@pytest.mark.parametrize("error, payments", [(Busy, [20]), (Limited, [20, 20])])
def test_the_engine_repeats_an_approved_call_only_if_it_was_turned_away(
    kind, ours, retrier, error, payments
):
    paid, again = [], ToolRetryMiddleware(initial_delay=0, on_failure="error")
    middleware = {"first": [again, ours], "last": [ours, again], "policy": [ours]}[retrier]
    agent = Agent(kind, [refund_tool(paid, error())], middleware, TWENTY)
    if retrier == "policy":
        agent.graph.retry_policy = [RetryPolicy(initial_interval=0, jitter=False)]
    agent.start()
    with pytest.raises(Busy) if error is Busy else nullcontext():
        assert said(agent.resume("approve")) == ["paid", "bye"]
    assert paid == payments


@either_order
@pytest.mark.parametrize("decorated", [False, True])
def test_the_engines_retries_add_to_a_rules(kind, habitus, order, decorated):
    habitus.save_rule(retry(max_attempts=4))
    calls = []

    def find():
        calls.append(1)
        raise Busy

    tool = as_tool("mail_find", habitus.step("mail", "get")(find) if decorated else find)
    middleware = [HabitusMiddleware(habitus), ToolRetryMiddleware(max_retries=2, initial_delay=0)]
    Agent(kind, [tool], middleware[::order], [("mail_find", {})]).start()
    assert len(calls) == 1 + 4 + 2


def test_parallel_approvals_do_not_hold_each_others_slots(kind, habitus, ours):
    habitus.save_rule(rule("parallel_limit", "bank_*", "limit", {"max_parallel": 1}))
    paid = []
    agent = Agent(kind, [refund_tool(paid)], [ours], TWENTY * 3)
    answers = {pause.id: "approve" for pause in agent.start()["__interrupt__"]}
    assert said(agent.resume(answers)) == ["paid"] * 3 + ["bye"] and paid == [20] * 3


async def test_a_result_is_streamed_once(ours):
    agent = Agent("async", [refund_tool([])], [ours], TWENTY)
    agent.graph.invoke({"messages": ["hello"]}, agent.config)
    stream = agent.graph.astream(Command(resume="approve"), agent.config, stream_mode="messages")
    assert [message.text async for message, _ in stream] == ["paid", "bye"]


def test_an_agent_that_is_anothers_tool_asks_through_it(kind, habitus, ours):
    paid = []
    inner = Agent("sync", [refund_tool(paid)], [ours], TWENTY, name="cashier", checkpointer=None)
    tool = as_tool("desk_ask", lambda: said(inner.graph.invoke({"messages": ["pay"]}))[0])
    agent = Agent(kind, [tool], [ours], [("desk_ask", {})])
    assert question(agent.start())["data"] == {"amount": 20}
    assert said(agent.resume("approve")) == ["paid", "bye"] and paid == [20]
    assert endings(habitus) == ["COMPLETED"] * 2
