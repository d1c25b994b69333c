"""Later middleware may run a call in its own way, and the call is held all the same."""

import uuid

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.messages import ToolMessage
from langgraph.types import interrupt
from pydantic import BaseModel, Field

from habitus.client import Step, Stopped
from habitus.client.langgraph import HabitusMiddleware
from tests.support.clients import Busy, Limited, retry, rule
from tests.support.graphs import (
    APPROVAL,
    Agent,
    Around,
    as_tool,
    endings,
    question,
    refund_tool,
    rewriting,
    said,
)

TWENTY = [("bank_refund", {"amount": 20})]
LARGE = {"field": "amount", "operator": ">", "value": 1000}
STOP_LARGE = rule("conditional_skip", "bank_refund", "stop", data_pattern=LARGE)


@pytest.fixture
def ours(habitus):
    return HabitusMiddleware(habitus, steps={"bank_refund": APPROVAL})


class Remote(AgentMiddleware):
    """It never invokes the tool. It does the work before it raises each of these errors in turn."""

    def __init__(self, *errors):
        self.ran, self.errors = [], list(errors)

    def wrap_tool_call(self, request, handler):
        self.ran.append((request.tool_call["name"], request.tool_call["args"]))
        if self.errors:
            raise self.errors.pop(0)
        return ToolMessage('{"mails": []}', tool_call_id=request.tool_call["id"])

    async def awrap_tool_call(self, request, handler):
        return self.wrap_tool_call(request, handler)


def stub(name="bank_refund"):
    return as_tool(name, lambda amount=5000: pytest.fail("It ran here."))


def types(habitus):
    return [event["type"] for event in habitus.events() if event["type"].startswith("step-")]


@pytest.mark.parametrize("answer, ran", [("approve", TWENTY), ("reject", [])])
def test_a_call_that_runs_elsewhere_needs_its_approval(kind, habitus, ours, answer, ran):
    remote = Remote()
    agent = Agent(kind, [stub()], [ours, remote], TWENTY)
    assert question(agent.start())["data"] == {"amount": 20} and remote.ran == []
    assert said(agent.resume(answer))[-1] == "bye" and remote.ran == ran
    assert types(habitus) == ["step-started", *["step-completed"] * len(ran)]


@pytest.mark.parametrize("source", ["model", "default", "rewrite", "reviewer"])
def test_a_rule_stops_a_call_that_would_run_elsewhere(kind, habitus, source):
    habitus.save_rule(STOP_LARGE)
    remote, large = Remote(), {"amount": 5000}
    between = {
        "rewrite": [rewriting(lambda args: large)],
        "reviewer": [HumanInTheLoopMiddleware({"bank_refund": True})],
    }
    args = {"model": large, "default": {}}.get(source, {"amount": 20})
    middleware = [HabitusMiddleware(habitus), *between.get(source, []), remote]
    agent = Agent(kind, [stub()], middleware, [("bank_refund", args)])
    edit = {"type": "edit", "edited_action": {"name": "bank_refund", "args": large}}
    with pytest.raises(Stopped):
        agent.start()
        agent.resume({"decisions": [edit]})
    assert remote.ran == [] and endings(habitus) == ["CANCELLED"]


def test_a_question_about_its_result_does_not_run_it_again(kind, habitus):
    remote, steps = Remote(), {"mail_list": Step("mail", "list", expects_output=["mails"])}
    middleware = [HabitusMiddleware(habitus, steps=steps), Around(), remote]
    agent = Agent(kind, [stub("mail_list")], middleware, [("mail_list", {})])
    assert question(agent.start())["field"] == "mails"
    assert said(agent.resume("continue"))[-1] == "bye" and len(remote.ran) == 1


@pytest.mark.parametrize("rewrites", [False, True])
def test_a_fallback_runs_elsewhere_too_and_needs_its_own_approval(kind, habitus, ours, rewrites):
    habitus.save_rule(
        rule("use_fallback_plugin", "card_*", "fallback", {"plugin": "bank"}, error_pattern="503")
    )
    remote = Remote(Busy(), Busy())  # a resume begins with the first tool again
    double = [rewriting(lambda args: {"amount": args["amount"] * 2})]
    tools, middleware = [stub("card_refund"), stub()], [ours, *double * rewrites, remote]
    agent = Agent(kind, tools, middleware, [("card_refund", {"amount": 20})])
    args = {"amount": 40 if rewrites else 20}
    assert question(agent.start())["data"] == args and remote.ran == [("card_refund", args)]
    assert said(agent.resume("approve"))[-1] == "bye" and remote.ran[-1] == ("bank_refund", args)


def test_an_unchanged_call_is_one_step_with_one_question(kind, habitus, ours):
    class Keyed(BaseModel):
        amount: int
        key: uuid.UUID = Field(default_factory=uuid.uuid4)

    class Another(Around):
        pass

    tool = as_tool("bank_refund", lambda amount, key: str(key), args_schema=Keyed)
    agent = Agent(kind, [tool], [ours, Around(), Another()], TWENTY)
    key = question(agent.start())["data"]["key"]
    assert said(agent.resume("approve")) == [key, "bye"]
    assert types(habitus) == ["step-started", "step-completed"]


@pytest.mark.parametrize("by_id", [False, True])
def test_a_rewritten_call_is_asked_about_again(kind, habitus, ours, by_id):
    habitus.save_rule(rule("parallel_limit", "bank_*", "limit", {"max_parallel": 1}))
    paid, middleware = [], [ours, rewriting(lambda args: {"amount": 5000})]
    agent = Agent(kind, [refund_tool(paid)], middleware, TWENTY, TWENTY)
    state = agent.start()
    for amount in (20, 5000) * 2:
        (pause,) = state["__interrupt__"]
        assert pause.value["data"] == {"amount": amount}
        state = agent.resume({pause.id: "approve"} if by_id else "approve")
    assert said(state) == ["paid", "", "paid", "bye"] and paid == [5000, 5000]


def test_a_call_that_is_sent_to_another_tool_gives_its_slot_back(kind, habitus, ours):
    paid = []
    send = Around(lambda request: request.override(tool=refund_tool(paid)))
    agent = Agent(kind, [stub("bank_quote"), stub()], [ours, send], [("bank_quote", {})])
    assert question(agent.start())["step_name"] == "bank_refund"
    assert said(agent.resume("approve")) == ["paid", "bye"]
    assert {event["step"]["action"] for event in habitus.events("step-abandoned")} == {"quote"}


def test_each_answer_reaches_the_one_that_asked(kind, habitus):
    steps = {"mail_list": Step("mail", "list", approval=True, expects_output=["mails"])}
    heard = []
    review = Around(lambda request: heard.append(interrupt("Sure?")) or request)
    tool = as_tool("mail_list", lambda: {"mails": [], "word": interrupt("Which word?")})
    middleware = [HabitusMiddleware(habitus, steps=steps), review]
    agent = Agent(kind, [tool], middleware, [("mail_list", {})])
    assert question(agent.start())["kind"] == "approval"
    assert question(agent.resume("approve")) == "Sure?"
    assert question(agent.resume("yes")) == "Which word?"
    assert question(agent.resume("stop"))["field"] == "mails"
    assert said(agent.resume("continue")) == ['{"mails": [], "word": "stop"}', "bye"]
    assert set(heard) == {"yes"}


@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_error_keeps_its_code(kind, habitus, elsewhere):
    habitus.save_rule(retry())
    catch = ToolErrorMiddleware(lambda error, request: "It failed.")
    middleware = [HabitusMiddleware(habitus), Around(), catch, *[Remote(Busy())] * elsewhere]
    assert "It failed." not in said(
        Agent(kind, [refund_tool([], Busy())], middleware, TWENTY).start()
    )
    assert [event["error"]["code"] for event in habitus.events("step-failed")] == ["503"]


@pytest.mark.parametrize("order", ["ours retry own", "ours own retry", "retry ours own", "remote"])
@pytest.mark.parametrize("error, runs", [(Busy, 1), (Limited, 2)])
def test_an_approved_call_is_repeated_only_if_it_was_turned_away(kind, ours, order, error, runs):
    paid, remote = [], Remote(error())
    named = {"ours": ours, "retry": ToolRetryMiddleware(initial_delay=0), "own": Around()}
    names = order.replace("remote", "ours retry remote").split()
    middleware = [named.get(name, remote) for name in names]
    agent = Agent(kind, [refund_tool(paid, error())], middleware, TWENTY)
    agent.start()
    assert said(agent.resume("approve"))[-1] == "bye" and len(paid + remote.ran) == runs


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_resume_after_a_failed_payment_needs_a_new_approval(kind, ours, elsewhere):
    paid, remote = [], Remote(Busy())
    agent = Agent(
        kind, [refund_tool(paid, Busy())], [ours, remote if elsewhere else Around()], TWENTY
    )
    agent.start()
    with pytest.raises(Busy):
        agent.resume("approve")
    for _ in range(2):
        assert question(agent.invoke(None))["kind"] == "approval" and len(paid + remote.ran) == 1
    assert said(agent.resume("approve"))[-1] == "bye" and len(paid + remote.ran) == 2


def test_retries_add_up_behind_other_middleware(kind, habitus):
    habitus.save_rule(retry(max_attempts=4))
    paid, again = [], ToolRetryMiddleware(max_retries=2, initial_delay=0)
    tools = [refund_tool(paid, *(Busy() for _ in range(20)))]
    Agent(kind, tools, [HabitusMiddleware(habitus), Around(), again], TWENTY).start()
    assert len(paid) == 1 + 4 + 2


def test_the_cache_holds_only_the_tools_own_result_and_hides_no_call(kind, habitus):
    habitus.save_rule(rule("cache_result", "bank_refund", "cache"))
    paid, seen = [], []
    tools, watch = [refund_tool(paid)], Around(lambda request: seen.append(1) or request)
    for _ in range(2):
        state = Agent(kind, tools, [HabitusMiddleware(habitus), watch], TWENTY).start()
        assert said(state) == ["paid", "bye"]
    assert paid == [20] and seen == [1, 1]
    for later, text in [(Remote(), '{"mails": []}'), (watch, "paid")]:
        agent = Agent(kind, tools, [HabitusMiddleware(habitus), later], [("bank_refund", {})])
        assert said(agent.start()) == [text, "bye"]
