"""A halt halts, and a turn is one unit of work with the right ending."""

import pickle

import pytest
from langchain.agents.middleware import (
    SummarizationMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    before_model,
)
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy

from habitus.client import Rejected, SkipRemaining, Stopped
from habitus.client.langgraph import HabitusMiddleware
from tests.support.clients import Busy, Flaky, retry, rule
from tests.support.graphs import (
    APPROVAL,
    Agent,
    Around,
    Scripted,
    as_tool,
    endings,
    invoke,
    refund_tool,
    said,
)

TWENTY = [("bank_refund", {"amount": 20})]
ANY_AMOUNT = {"field": "amount", "operator": ">", "value": 0}
STOP = rule("conditional_skip", "bank_refund", "stop", data_pattern=ANY_AMOUNT)
SKIP = rule("conditional_skip", "bank_refund", "skip_remaining", data_pattern=ANY_AMOUNT)
ALWAYS = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)
CALL = {"messages": [AIMessage("", tool_calls=[{"id": "c", "name": "bank_refund", "args": {}}])]}
CATCHERS = {
    "error": lambda: ToolErrorMiddleware(lambda error, request: "It failed."),
    "retry": lambda: ToolRetryMiddleware(initial_delay=0),
    "own": lambda: Around(
        caught=lambda r: ToolMessage("It failed.", tool_call_id=r.tool_call["id"])
    ),
}
either_order = pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])


@pytest.fixture
def asked(habitus):
    questions = []
    habitus.ask = lambda question: questions.append(question) or "reject"
    return questions


def decorated_refund(habitus, **options):
    return habitus.step("bank", "refund", **options)(lambda amount=20: pytest.fail("It paid."))


def graph_of(node, after=None, **options):
    builder = StateGraph(MessagesState).add_node("work", node, **options).add_edge(START, "work")
    if after:
        builder.add_node("after", after).add_edge("work", "after")
    return builder.compile()


def never(state):
    pytest.fail("The graph went on.")


@pytest.mark.parametrize("place", ["node", "subgraph", "tool", "task"])
def test_a_retry_policy_does_not_ask_again_after_a_rejection(kind, habitus, asked, place):
    refund = decorated_refund(habitus, approval=True)
    node = {
        "subgraph": graph_of(lambda state: refund()),
        "tool": ToolNode([as_tool("bank_refund", refund)]),
    }
    graph = graph_of(node.get(place, lambda state: refund()), never, retry_policy=ALWAYS)
    if place == "task":
        graph = entrypoint()(lambda given: task(retry_policy=ALWAYS)(refund)().result())
    with pytest.raises(Rejected, match="reject"), habitus.run():
        invoke(kind, graph, CALL)
    assert len(asked) == 1 and endings(habitus) == ["CANCELLED"]


def test_retry_middleware_does_not_ask_again_after_a_decorated_functions_rejection(
    kind, habitus, asked
):
    tools = [as_tool("shop_return", decorated_refund(habitus, approval=True))]
    with pytest.raises(Rejected):
        Agent(kind, tools, [CATCHERS["retry"]()], [("shop_return", {})]).start()
    middleware = [HabitusMiddleware(habitus), CATCHERS["retry"]()]
    assert "not approved" in said(Agent(kind, tools, middleware, [("shop_return", {})]).start())[0]
    assert len(asked) == 2


@either_order
def test_retry_middleware_does_not_ask_again_after_a_tools_rejection(kind, habitus, order):
    middleware = [HabitusMiddleware(habitus, steps={"bank_refund": APPROVAL}), CATCHERS["retry"]()]
    agent = Agent(kind, [refund_tool([])], middleware[::order], TWENTY)
    agent.start()
    assert said(agent.resume("reject")) == [
        "The call was not approved. A person answered reject.",
        "bye",
    ]
    assert len(habitus.outputs("decision-request")) == 1


def test_a_model_or_an_error_handler_may_still_take_a_rejection(kind, habitus, asked):
    refund = decorated_refund(habitus, approval=True)
    tools = ToolNode([as_tool("bank_refund", refund)], handle_tool_errors=True)
    state = invoke(kind, graph_of(tools, retry_policy=ALWAYS), CALL)
    assert state["messages"][-1].text.startswith("Error: Rejected(")
    graph = graph_of(lambda state: refund(), error_handler=lambda state: {"messages": ["Sorry."]})
    assert invoke(kind, graph, CALL)["messages"][-1].text == "Sorry." and len(asked) == 2


@pytest.mark.parametrize(
    "catcher", ["nothing", "tool node", "tool node in a node", "error handler"]
)
@pytest.mark.parametrize("halting, halt", [(STOP, Stopped), (SKIP, SkipRemaining)])
def test_a_halt_leaves_a_graph_that_is_built_by_hand(kind, habitus, catcher, halting, halt):
    habitus.save_rule(halting)
    refund = decorated_refund(habitus)
    tools = ToolNode([as_tool("bank_refund", refund)], handle_tool_errors=True)
    node = {"tool node": tools, "tool node in a node": lambda state: tools.invoke(state)}
    handler = never if catcher == "error handler" else None
    graph = graph_of(node.get(catcher, lambda state: refund()), never, error_handler=handler)
    with pytest.raises(halt) as raised:
        invoke(kind, graph, CALL)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert type(copy) is halt and repr(copy) == repr(raised.value)


@either_order
@pytest.mark.parametrize("catcher", CATCHERS)
def test_a_stop_gets_past_middleware_that_catches_errors(kind, habitus, order, catcher):
    habitus.save_rule(STOP)
    paid, middleware = [], [HabitusMiddleware(habitus), CATCHERS[catcher]()][::order]
    with pytest.raises(Stopped):
        Agent(kind, [refund_tool(paid)], middleware, TWENTY).start()
    assert paid == [] and habitus.verdicts() == ["stop"] and endings(habitus) == ["CANCELLED"]


def test_calls_that_are_queued_behind_a_stop_do_not_run(kind, habitus):
    habitus.save_rule(STOP)
    send = Flaky()
    tools = [refund_tool([]), as_tool("mail_send", lambda: send())]
    agent = Agent(kind, tools, [HabitusMiddleware(habitus)], [*TWENTY, ("mail_send", {})], "again")
    agent.config["max_concurrency"] = 1
    with pytest.raises(Stopped):
        agent.start()
    assert send.calls == 0
    assert said(agent.start())[-1] == "again" and endings(habitus) == ["CANCELLED"]


def test_nothing_is_left_to_do_whatever_is_added_to_the_messages(kind, habitus):
    habitus.save_rule(SKIP)
    remind = before_model(lambda state, runtime: {"messages": [HumanMessage("Be brief.")]})
    agent = Agent(kind, [refund_tool([])], [HabitusMiddleware(habitus), remind], TWENTY, TWENTY)
    assert "bye" not in said(agent.start())
    assert habitus.verdicts() == ["skip_remaining"] and endings(habitus) == ["COMPLETED"]


@either_order
@pytest.mark.parametrize("catcher", CATCHERS)
def test_an_error_behind_middleware_keeps_its_code(kind, habitus, order, catcher):
    habitus.save_rule(retry())
    middleware = [HabitusMiddleware(habitus), CATCHERS[catcher]()][::order]
    assert said(Agent(kind, [refund_tool([], Busy())], middleware, TWENTY).start()) == [
        "paid",
        "bye",
    ]
    assert [event["error"]["code"] for event in habitus.events("step-failed")] == ["503"]


@pytest.mark.parametrize("cause, code", [(Busy(), "503"), (None, "ToolFailed")])
def test_an_error_that_its_tool_handles_keeps_its_code(kind, habitus, cause, code):
    def find():
        raise ToolException("Try later.") from cause

    tools = [as_tool("mail_find", find, handle_tool_error=True)]
    assert said(Agent(kind, tools, [HabitusMiddleware(habitus)], [("mail_find", {})]).start()) == [
        "Try later.",
        "bye",
    ]
    assert [event["error"]["code"] for event in habitus.events("step-failed")] == [code]


@either_order
def test_a_turn_whose_error_is_handled_completes(kind, habitus, order):
    middleware = [HabitusMiddleware(habitus), CATCHERS["error"]()][::order]
    agent = Agent(kind, [refund_tool([], Busy())], middleware, TWENTY, checkpointer=None)
    assert said(agent.start()) == ["It failed.", "bye"] and endings(habitus) == ["COMPLETED"]


@either_order
def test_a_turn_is_one_unit_of_work_however_it_is_summarized(kind, habitus, order):
    writer = Scripted(messages=iter(["A summary."] * 9))
    summarize = SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 1))
    middleware = [HabitusMiddleware(habitus), summarize][::order]
    agent = Agent(kind, [refund_tool([])], middleware, *[TWENTY] * 4, "done", "no tool", TWENTY)
    state = agent.start()
    assert "A summary." in state["messages"][0].text and list(state) == ["messages"]
    assert endings(habitus) == ["COMPLETED"]
    agent.start()
    agent.start()
    assert endings(habitus) == ["COMPLETED"] * 2


def test_turns_whose_messages_share_an_id_are_apart(habitus):
    for _ in range(2):
        agent = Agent("sync", [refund_tool([])], [HabitusMiddleware(habitus)], TWENTY)
        agent.start({"messages": [HumanMessage("hello", id="1")]})
    assert endings(habitus) == ["COMPLETED"] * 2


@pytest.mark.parametrize(
    "resumed, statuses", [(True, ["COMPLETED"]), (False, ["FAILED", "COMPLETED"])]
)
def test_a_failed_turn_ends_by_what_its_thread_does_next(kind, habitus, resumed, statuses):
    agent = Agent(kind, [refund_tool([], Busy())], [HabitusMiddleware(habitus)], TWENTY, TWENTY)
    with pytest.raises(Busy):
        agent.start()
    assert said(agent.invoke(None) if resumed else agent.start())[-1] == "bye"
    assert endings(habitus) == statuses


def test_a_new_message_closes_the_question_that_it_leaves_unanswered(kind, habitus):
    middleware = [HabitusMiddleware(habitus, steps={"bank_refund": APPROVAL})]
    agent = Agent(kind, [refund_tool([])], middleware, TWENTY)
    agent.start()
    assert said(agent.start())[-1] == "bye"
    assert endings(habitus) == ["CANCELLED"] and not habitus.questions()


@pytest.mark.parametrize("errors, raised", [([Busy()], Busy), ([], RecursionError)])
def test_a_turn_that_cannot_be_resumed_fails_at_once(kind, habitus, errors, raised):
    tools, middleware = [refund_tool([], *errors)], [HabitusMiddleware(habitus)]
    agent = Agent(kind, tools, middleware, *[TWENTY] * 5, checkpointer=None)
    agent.config["recursion_limit"] = 4
    with pytest.raises(raised):
        agent.start()
    assert endings(habitus) == ["FAILED"]


def test_a_turn_that_hands_over_to_its_parent_graph_completes(kind, habitus):
    tool = as_tool(
        "desk_transfer", lambda: Command(graph=Command.PARENT, update={"messages": ["Over."]})
    )
    agent = Agent(
        kind, [tool], [HabitusMiddleware(habitus)], [("desk_transfer", {})], checkpointer=None
    )
    assert (
        invoke(kind, graph_of(agent.graph), {"messages": ["hello"]})["messages"][-1].text == "Over."
    )
    assert endings(habitus) == ["COMPLETED"] and not habitus.events("step-failed")
