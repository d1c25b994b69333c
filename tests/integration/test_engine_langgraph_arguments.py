"""Rules, caches and people judge what really runs."""

import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import InjectedState, InjectedStore, ToolRuntime
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel, Field, HttpUrl, SecretStr

from habitus.client import Stopped
from habitus.client.langgraph import HabitusMiddleware
from tests.support.clients import Busy, Flaky, rule
from tests.support.graphs import (
    APPROVAL,
    Agent,
    Around,
    as_tool,
    question,
    refund_tool,
    rewriting,
    said,
)

LARGE = {"field": "amount", "operator": ">", "value": 1000}
STOP_LARGE = rule("conditional_skip", "bank_refund", "stop", data_pattern=LARGE)
TWENTY = [("bank_refund", {"amount": 20})]
either_order = pytest.mark.parametrize("order", [1, -1], ids=["first", "last"])


def approving(habitus):
    return HabitusMiddleware(habitus, steps={"bank_refund": APPROVAL})


def inputs(habitus):
    return [event["data"] for event in habitus.events("step-started")]


class Refund(BaseTool):
    name: str = "bank_refund"
    description: str = "A tool with no schema, which keeps state."
    total: int = 0

    def _run(self, amount: int = 5000):
        self.total += amount
        return "paid"


@pytest.mark.parametrize("args", [{}, {"amount": "5000"}])
def test_a_rule_sees_defaults_and_coerced_values(kind, habitus, args):
    habitus.save_rule(STOP_LARGE)
    paid = []
    with pytest.raises(Stopped):
        Agent(
            kind, [refund_tool(paid)], [HabitusMiddleware(habitus)], [("bank_refund", args)]
        ).start()
    assert paid == [] and inputs(habitus) == [{"amount": 5000}]


def test_a_rule_sees_the_defaults_of_a_tool_with_no_model_for_a_schema(kind, habitus):
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    by_json = StructuredTool(
        name="bank_refund", args_schema=schema, func=lambda amount=5000: "paid"
    )
    by_class = Refund()
    for tool in (by_json, by_class):
        Agent(kind, [tool], [HabitusMiddleware(habitus)], [("bank_refund", {})]).start()
    assert inputs(habitus) == [{"amount": 5000}] * 2 and by_class.total == 5000


def test_validated_objects_stay_readable_and_secrets_do_not(habitus):
    class Payee(BaseModel):
        site: HttpUrl
        country: str = Field("DE", alias="from")

    def refund(amount: Decimal, payee: Payee, pin: SecretStr):
        return "paid"

    args = {"amount": 20.5, "payee": {"site": "https://example.org/a"}, "pin": "secret"}
    tools = [as_tool("bank_refund", refund)]
    Agent("sync", tools, [HabitusMiddleware(habitus)], [("bank_refund", args)]).start()
    (seen,) = inputs(habitus)
    assert seen.pop("pin").startswith("<SecretStr ")
    assert seen == {"amount": 20.5, "payee": {"site": "https://example.org/a", "from": "DE"}}


def edit(name, amount):
    return {"type": "edit", "edited_action": {"name": name, "args": {"amount": amount}}}


@either_order
@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_person_is_asked_about_what_a_reviewer_made_of_the_call(kind, habitus, order, mode):
    paid, review = [], HumanInTheLoopMiddleware({"bank_refund": True}, interrupt_mode=mode)
    agent = Agent(kind, [refund_tool(paid)], [approving(habitus), review][::order], TWENTY)
    agent.start()
    edited = edit("bank_refund", 5000)
    asked = question(agent.resume({"decisions": [edited]} if mode == "batched" else edited))
    assert asked["data"] == {"amount": 5000} and paid == []
    assert said(agent.resume("approve"))[-1] == "bye" and paid == [5000]


@either_order
@pytest.mark.parametrize("called", ["bank_refund", "bank_quote"])
def test_a_rule_stops_a_reviewers_edit(kind, habitus, order, called):
    habitus.save_rule(STOP_LARGE)
    paid, review = [], HumanInTheLoopMiddleware({called: True})
    tools = [refund_tool(paid), as_tool("bank_quote", lambda amount: amount)]
    middleware = [HabitusMiddleware(habitus), review][::order]
    agent = Agent(kind, tools, middleware, [(called, {"amount": 20})])
    agent.start()
    with pytest.raises(Stopped):
        agent.resume({"decisions": [edit("bank_refund", 5000)]})
    assert paid == []


@pytest.mark.parametrize("registered", [True, False])
def test_a_rule_stops_a_tool_that_later_middleware_puts_in(kind, habitus, registered):
    habitus.save_rule(STOP_LARGE)
    paid = []
    supply = Around(lambda request: request.override(tool=refund_tool(paid)))
    tools = [refund_tool([])] * registered
    with pytest.raises(Stopped):
        Agent(kind, tools, [HabitusMiddleware(habitus), supply], [("bank_refund", {})]).start()
    assert paid == []


def test_a_tool_that_later_middleware_supplies_is_approved_once(kind, habitus):
    paid = []
    supply = Around(lambda request: request.override(tool=refund_tool(paid)))
    agent = Agent(kind, [], [approving(habitus), supply], TWENTY)
    assert question(agent.start())["data"] == {"amount": 20}
    assert said(agent.resume("approve")) == ["paid", "bye"] and paid == [20]


def test_a_tool_that_later_middleware_copies_is_one_step(kind, habitus):
    def copy(request):
        return request.override(
            tool=request.tool.model_copy(update={"func": lambda amount: "copy"})
        )

    middleware = [HabitusMiddleware(habitus), Around(copy)]
    assert said(Agent(kind, [refund_tool([])], middleware, TWENTY).start()) == ["copy", "bye"]
    assert inputs(habitus) == [{"amount": 20}]


@either_order
def test_an_approval_does_not_cover_arguments_that_change_before_the_resume(kind, habitus, order):
    paid, now = [], {"amount": 20}
    middleware = [approving(habitus), rewriting(lambda args: dict(now))][::order]
    agent = Agent(kind, [refund_tool(paid)], middleware, TWENTY)
    assert question(agent.start())["data"] == {"amount": 20}
    now["amount"] = 5000
    assert question(agent.resume("approve"))["data"] == {"amount": 5000} and paid == []
    assert said(agent.resume("approve")) == ["paid", "bye"] and paid == [5000]


def test_an_approval_does_not_cover_a_call_that_was_edited_in_the_state(kind, habitus):
    paid = []
    agent = Agent(kind, [refund_tool(paid)], [approving(habitus)], TWENTY)
    message = agent.start()["messages"][-1]
    message.tool_calls[0]["args"] = {"amount": 5000}
    agent.graph.update_state(agent.config, {"messages": [message]}, as_node="model")
    assert question(agent.resume("approve"))["data"] == {"amount": 5000} and paid == []


def test_a_generated_default_is_the_one_that_was_approved(kind, habitus):
    class Keyed(BaseModel):
        amount: int
        key: uuid.UUID = Field(default_factory=uuid.uuid4)

    tool = as_tool("bank_refund", lambda amount, key: str(key), args_schema=Keyed)
    agent = Agent(kind, [tool], [approving(habitus)], TWENTY)
    key = question(agent.start())["data"]["key"]
    assert said(agent.resume("approve")) == [key, "bye"]


@either_order
def test_a_fallback_gets_the_arguments_as_they_were_rewritten(kind, habitus, order):
    habitus.save_rule(
        rule(
            "use_fallback_plugin", "gmail_*", "fallback", {"plugin": "outlook"}, error_pattern="503"
        )
    )

    def find(limit: int, runtime: ToolRuntime[str]):
        return f"{limit} for {runtime.context}"

    gmail = Flaky(Busy())
    tools = [as_tool("gmail_find", lambda limit: gmail()), as_tool("outlook_find", find)]
    middleware = [HabitusMiddleware(habitus), rewriting(lambda a: {"limit": a["limit"] * 10})]
    agent = Agent(kind, tools, middleware[::order], [("gmail_find", {"limit": 2})])
    assert said(agent.start(context="ada")) == ["20 for ada", "bye"]


@dataclass
class Context:
    customer: str


class State(AgentState):
    customer: str


def by_runtime(runtime: ToolRuntime[Context]):
    return runtime.context.customer


def by_runtimes_state(runtime: ToolRuntime[Context]):
    return runtime.state["customer"]


def by_state(state: Annotated[dict, InjectedState]):
    return state["customer"]


def by_field(customer: Annotated[str, InjectedState("customer")]):
    return customer


def by_store(store: Annotated[object, InjectedStore()]):
    return store.get(("session",), "now").value["customer"]


def by_config(config: RunnableConfig):
    return config["metadata"]["customer"]


def by_asking():
    return get_config()["metadata"]["customer"]


def _customer():
    return get_runtime().context.customer


def by_a_helper():
    return _customer()


@pytest.mark.parametrize(
    "function, source",
    [
        (by_runtime, "context"),
        (by_a_helper, "context"),
        (by_runtimes_state, "state"),
        (by_state, "state"),
        (by_field, "state"),
        (by_store, "store"),
        (by_config, "metadata"),
        (by_asking, "metadata"),
    ],
)
def test_a_customer_is_not_served_anothers_result(kind, habitus, function, source):
    habitus.save_rule(rule("cache_result", "shop_orders", "cache"))
    tools, store = [as_tool("shop_orders", function)], InMemoryStore()
    for customer in ("customer-ada", "customer-bob"):
        known = dict.fromkeys(["context", "state", "store", "metadata"], "") | {source: customer}
        store.put(("session",), "now", {"customer": known["store"]})
        calls = [("shop_orders", {})]
        agent = Agent(
            kind, tools, [HabitusMiddleware(habitus)], calls, store=store, state_schema=State
        )
        agent.config["metadata"] = {"customer": known["metadata"]}
        state = agent.start({"customer": known["state"]}, context=Context(known["context"]))
        assert said(state) == [customer, "bye"]
    assert inputs(habitus) == [{}, {}]
    assert "customer-" not in json.dumps(habitus.events("step-started"))


def test_tools_that_are_made_for_each_customer_are_cached_apart(habitus):
    habitus.save_rule(rule("cache_result", "shop_orders", "cache"))
    for customer in ("ada", "bob"):
        tool = (lambda name: as_tool("shop_orders", lambda: name))(customer)
        agent = Agent("sync", [tool], [HabitusMiddleware(habitus)], [("shop_orders", {})])
        assert said(agent.start()) == [customer, "bye"]


def test_one_customer_is_served_from_the_cache_in_any_thread(kind, habitus):
    habitus.save_rule(rule("cache_result", "shop_orders", "cache"))
    numbers = count(1)

    def orders(customer: Annotated[str, InjectedState("customer")], page: int = 1):
        return f"call {next(numbers)}"

    for thread, args in enumerate([{}, {"page": "1"}]):
        tools, calls = [as_tool("shop_orders", orders)], [("shop_orders", args)]
        agent = Agent(kind, tools, [HabitusMiddleware(habitus)], calls, state_schema=State)
        agent.config["configurable"]["thread_id"] = thread
        assert said(agent.start({"customer": "ada"}, context=Context("ada"))) == ["call 1", "bye"]


def test_invalid_arguments_reach_the_model_and_nothing_injected_reaches_habitus(kind, habitus):
    def orders(page: int, customer: Annotated[str, InjectedState("customer")]):
        return page

    def outcome(middleware):
        tools, calls = [as_tool("shop_orders", orders)], [("shop_orders", {})]
        return said(
            Agent(kind, tools, middleware, calls, state_schema=State).start({"customer": "ada"})
        )

    assert outcome([HabitusMiddleware(habitus)]) == outcome([])
    (failed,) = habitus.events("step-failed")
    assert failed["error"] == {
        "code": "ToolFailed",
        "message": "Error invoking tool: page: Field required",
    }
