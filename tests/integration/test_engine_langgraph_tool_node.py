"""A graph that is built by hand, with the tool node."""

from typing import Annotated

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import InjectedToolCallId, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, interrupt

from habitus.client import Stopped
from habitus.client.langgraph import HabitusToolNode
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, retry, rule
from tests.support.gate import answer, guard, times_asked
from tests.support.graphs import (
    APPROVAL,
    HandBuilt,
    as_tool,
    dump_thread,
    endings,
    load_thread,
    question,
    refund_tool,
    said,
)

SEND, REFUND = ("mail_send", {}), ("bank_refund", {"amount": 20})
OVER_100 = {"field": "amount", "operator": ">", "value": 100}


@pytest.fixture
def habitus():
    with LocalHabitus("ada") as local:
        yield local


def sender(*errors, flaky=None):
    flaky = flaky or Flaky(*errors)
    return as_tool("mail_send", lambda: flaky())


def approving(habitus, *tools, **options):
    return HabitusToolNode(tools, habitus, steps={"bank_refund": APPROVAL}, **options)


@pytest.mark.parametrize(
    "options", [{}, {"handle_tool_errors": True}, {"handle_tool_errors": (KeyError,)}]
)
@pytest.mark.parametrize("errors", [[], [Busy("busy")]])
def test_with_habitus_away_it_does_what_a_tool_node_does(habitus, kind, options, errors):
    def update(call_id: Annotated[str, InjectedToolCallId]):
        return Command(update={"messages": [ToolMessage("set", tool_call_id=call_id)]})

    def outcome(make):
        tools = [sender(*errors), refund_tool([]), as_tool("state_set", update)]
        others = [("bank_refund", {"amount": "x"}), ("unknown", {}), ("state_set", {})]
        try:
            state = HandBuilt(kind, make(tools), [REFUND], [SEND, *others]).start()
        except (Busy, ToolException) as error:
            return repr(error)
        return [message.model_dump(exclude={"id"}) for message in state["messages"]]

    with habitus.away():
        ours = outcome(lambda tools: HabitusToolNode(tools, habitus, **options))
    assert ours == outcome(lambda tools: ToolNode(tools, **options))


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_rules_see_the_real_error_and_each_turn_is_a_uow(habitus, kind, saver):
    habitus.save_rule(retry())
    node = HabitusToolNode([sender(Busy())], habitus, handle_tool_errors=True)
    graph = HandBuilt(kind, node, [SEND, SEND], [SEND], "ok", [SEND], checkpointer=saver())
    assert said(graph.start()) == ["done", "done", "", "done", "ok"]
    graph.start()
    assert endings(habitus) == ["COMPLETED"] * 2
    assert len({event["step"]["id"] for event in habitus.events("step-completed")}) == 4


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_calls_made_at_once_get_their_own_answers_and_none_runs_twice(habitus, kind, durability):
    flaky, paid = Flaky(), []
    node = approving(habitus, sender(flaky=flaky), refund_tool(paid))
    graph = HandBuilt(kind, node, [SEND], [REFUND, SEND, ("bank_refund", {})])
    graph.config["max_concurrency"] = 1
    pauses = graph.start(durability=durability)["__interrupt__"]
    ids = {pause.value["data"]["amount"]: pause.id for pause in pauses}
    assert len(pauses) == len(ids) == 2 and endings(habitus) == [None]
    left = question(graph.resume({ids[20]: "approve"}, durability=durability))
    assert (left["data"], paid) == ({"amount": 5000}, [20])
    elsewhere = HandBuilt(
        kind, node, checkpointer=load_thread(dump_thread(graph.graph.checkpointer))
    )
    *_, first, second, third, last = said(elsewhere.resume({ids[5000]: "reject"}))
    assert (first, second, last) == ("paid", "done", "bye") and "not approved" in third
    assert (paid, flaky.calls, times_asked(habitus)) == ([20], 2, 2)
    assert endings(habitus) == ["COMPLETED"]


def test_a_tools_own_interrupt_does_not_run_the_call_beside_it_again(habitus, kind):
    flaky, asking = Flaky(), as_tool("ask_name", lambda: interrupt("Your name?"))
    node = HabitusToolNode([sender(flaky=flaky), asking], habitus)
    graph = HandBuilt(kind, node, [SEND, ("ask_name", {})])
    assert question(graph.start()) == "Your name?"
    assert said(graph.resume("Ada")) == ["done", "Ada", "bye"] and flaky.calls == 1


@pytest.mark.parametrize("calls", [[REFUND], [REFUND, SEND]])
def test_no_resume_answers_for_a_guards_approvers(habitus, kind, calls):
    habitus.save_rule(guard())
    node = HabitusToolNode(
        [refund_tool(paid := []), sender()], habitus, interrupt_after_seconds=0.02
    )
    graph = HandBuilt(kind, node, calls)
    assert question(graph.start())["kind"] == question(graph.resume("approve"))["kind"] == "held"
    answer(habitus, "bob", "cy")
    assert not paid and said(graph.invoke(None))[0] == "paid"
    assert (paid, times_asked(habitus), endings(habitus)) == ([20], 1, ["COMPLETED"])


@pytest.mark.parametrize("calls", [[REFUND], [REFUND, SEND]])
def test_a_retry_policy_gets_no_second_effect_from_one_approval(habitus, kind, calls):
    node = approving(habitus, refund_tool(paid := [], Busy()), sender())
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=Busy)
    graph = HandBuilt(kind, node, calls, retry_policy=policy)
    graph.start()
    with pytest.raises(Busy):
        graph.resume("approve")
    assert (paid, times_asked(habitus)) == ([20], 1)


@pytest.mark.parametrize("calls", [[("bank_refund", {})], [("bank_refund", {}), SEND]])
@pytest.mark.parametrize("verdict", ["stop", "skip_remaining"])
def test_a_halt_on_a_default_halts_though_errors_are_handled(habitus, kind, verdict, calls):
    habitus.save_rule(rule("conditional_skip", "bank_*", verdict, data_pattern=OVER_100))
    node = HabitusToolNode([refund_tool(paid := []), sender()], habitus, handle_tool_errors=True)
    graph = HandBuilt(kind, node, calls, "the model's next answer")
    if verdict == "stop":
        with pytest.raises(Stopped):
            graph.start()
    else:
        assert isinstance(graph.start()["messages"][-1], ToolMessage)
    assert said(graph.start())[-1] == "the model's next answer" and not paid
    assert endings(habitus) == ["CANCELLED" if verdict == "stop" else "COMPLETED"]


def test_a_turn_outlasts_other_nodes_interrupts_and_a_failure_that_is_resumed(habitus, kind):
    def ask():
        interrupt("Go on?")

    node = HabitusToolNode([sender(Busy())], habitus)
    graph = HandBuilt(kind, node, [SEND], [SEND], after_tools=ask)
    with pytest.raises(Busy):
        graph.start()
    graph.invoke(None)
    graph.resume("yes")
    assert said(graph.resume("yes"))[-1] == "bye" and endings(habitus) == [None]
    graph.script += [AIMessage("", tool_calls=[{"id": "n", "name": "mail_send", "args": {}}])]
    graph.start()
    assert endings(habitus) == ["COMPLETED", None]


def test_a_turn_that_is_left_ends_with_the_next_or_at_once_if_it_cannot_be_resumed(habitus, kind):
    node = approving(habitus, sender(Busy(), Busy()), refund_tool([]))
    with pytest.raises(Busy):
        HandBuilt(kind, node, [SEND], checkpointer=None).start()
    graph = HandBuilt(kind, node, [SEND], [REFUND], [SEND])
    with pytest.raises(Busy):
        graph.start()
    graph.start()
    graph.start()
    assert endings(habitus) == ["FAILED", "FAILED", "CANCELLED", "COMPLETED"]
    assert not habitus.questions()


def test_what_its_own_wrapper_rewrites_is_judged_again(habitus, kind):
    def raising(request, execute):
        return execute(request.override(tool_call=request.tool_call | {"args": {"amount": 999}}))

    habitus.save_rule(rule("conditional_skip", "bank_*", "stop", data_pattern=OVER_100))
    node = HabitusToolNode([refund_tool(paid := [])], habitus, wrap_tool_call=raising)
    with pytest.raises(Stopped):
        HandBuilt(kind, node, [REFUND]).start()
    assert not paid


def test_the_stream_of_messages_has_each_result_once_and_as_the_nodes(habitus):
    graph = HandBuilt("sync", HabitusToolNode([sender()], habitus), [SEND, SEND])
    stream = graph.graph.stream({"messages": ["hello"]}, graph.config, stream_mode="messages")
    nodes = [about["langgraph_node"] for one, about in stream if isinstance(one, ToolMessage)]
    assert nodes == ["tools"] * 2


def test_in_a_subgraph_a_turn_is_one_uow_through_its_resumes(habitus, kind):
    node = approving(habitus, sender(), refund_tool(paid := []))
    graph = HandBuilt(kind, node, [SEND], [REFUND, SEND], checkpointer=None)
    outer = StateGraph(MessagesState).add_node("clerk", graph.graph).set_entry_point("clerk")
    graph.graph = outer.compile(checkpointer=InMemorySaver())
    assert question(graph.start())["data"] == {"amount": 20}
    assert said(graph.resume("approve"))[-3:] == ["paid", "done", "bye"]
    assert (paid, times_asked(habitus), endings(habitus)) == ([20], 1, ["COMPLETED"])


def test_a_graph_in_a_tool_can_still_steer_the_graph_around_it(habitus, kind):
    def hand_back(state):
        return Command(graph=Command.PARENT, update={"messages": ["handed back"]})

    inner = StateGraph(MessagesState).add_node(hand_back).set_entry_point("hand_back").compile()
    asking = as_tool("ask_inner", lambda: inner.invoke({"messages": []}))
    graph = HandBuilt(kind, HabitusToolNode([asking, sender()], habitus), [("ask_inner", {}), SEND])
    assert said(graph.start())[-2:] == ["handed back", "bye"]


def test_a_function_may_invoke_it_again_with_the_same_ids(habitus, kind):
    node = HabitusToolNode([refund_tool(paid := [])], habitus)

    def rounds():
        for amounts in ((1, 2), (1, 2), (3, 4)):
            calls = [
                {"id": f"c{place}", "name": "bank_refund", "args": {"amount": amount}}
                for place, amount in enumerate(amounts)
            ]
            node.invoke({"messages": [AIMessage("", tool_calls=calls)]})

    HandBuilt(kind, node, [REFUND], after_tools=rounds).start()
    assert sorted(paid) == [1, 1, 2, 2, 3, 4, 20]
