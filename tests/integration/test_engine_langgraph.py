import pytest
from langchain_core.tools import StructuredTool, ToolException
from langgraph.types import interrupt

from habitus.client import Step, Stopped
from habitus.client.langgraph import HabitusMiddleware
from tests.support.clients import (
    Busy,
    Flaky,
    check_example_learns,
    check_example_without_habitus,
    retry,
    rule,
)
from tests.support.following import STOP, Following
from tests.support.graphs import APPROVAL, Agent, as_tool, question, said


@pytest.fixture(params=["sync", "async"])
def agent(request, habitus):
    def make(calls, bodies, *steps, adapted=True, **options):
        tools = [
            StructuredTool.from_function(f, name=name, description="A tool.", **options)
            for name, f in bodies.items()
        ]
        middleware = [HabitusMiddleware(habitus, steps={step.name: step for step in steps})]
        return Agent(request.param, tools, middleware if adapted else [], calls)

    return make


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refunder(agent, paid):
    def refund(amount: int):
        paid.append(amount)
        return "paid"

    return lambda *amounts: agent(
        [("bank_refund", {"amount": amount}) for amount in amounts],
        {"bank_refund": refund},
        APPROVAL,
    )


def test_the_example_learns_to_recover(live):
    check_example_learns("langgraph_agent", live, "langgraph-example")


def test_the_example_runs_with_habitus_stopped():
    check_example_without_habitus("langgraph_agent")


@pytest.mark.parametrize("errors", [[], [Busy("busy")], [ToolException("told to the model")]])
def test_with_habitus_away_an_agent_does_what_it_does_without_the_adapter(habitus, agent, errors):
    def outcome(adapted):
        flaky = Flaky(*errors)
        bodies = {"mail_send": lambda: flaky()}
        try:
            state = agent(
                [("mail_send", {})], bodies, adapted=adapted, handle_tool_error=True
            ).start()
        except Busy as error:
            return error, flaky.calls
        return [m.model_dump(exclude={"id"}) for m in state["messages"]], flaky.calls

    habitus.save_rule(retry())
    with habitus.away():
        assert outcome(adapted=True) == outcome(adapted=False)


def test_an_approval_is_an_interrupt_that_only_a_choice_resumes(habitus, refunder, paid):
    refunding = refunder(20)
    asked = question(refunding.start())
    assert (asked["title"], asked["data"]) == ("Approve bank_refund?", {"amount": 20})
    assert "approve, reject" in question(refunding.resume(True))["error"] and paid == []
    small = {"field": "amount", "operator": "<=", "value": 100}
    answer = {"choice": "approve", "remember": True, "when": small}
    assert said(refunding.resume(answer)) == ["paid", "bye"]
    assert said(refunder(90).start()) == ["paid", "bye"] and paid == [20, 90]
    assert [e["status"] for e in habitus.events("uow-completed")] == ["COMPLETED"] * 2
    assert len({(e["uow_id"], e["agent_id"]) for e in habitus.events()}) == 2
    assert not habitus.outputs("dead-letter")


def test_calls_made_at_once_each_get_their_own_answer(refunder, paid):
    refunding = refunder(20, 5000)
    pauses = refunding.start()["__interrupt__"]
    answers = {p.id: "approve" if p.value["data"]["amount"] == 20 else "reject" for p in pauses}
    assert "not approved" in said(refunding.resume(answers))[1] and paid == [20]


def test_a_rejection_in_an_outage_stands_though_a_rule_would_approve(habitus, refunder, paid):
    habitus.save_rule(rule("auto_approval", "bank_refund", "auto_approve"))
    refunding = refunder(20)
    with habitus.away():
        assert question(refunding.start())["kind"] == "approval"
    assert "not approved" in said(refunding.resume("reject"))[0] and paid == []


def test_an_answer_from_the_inbox_can_resume_it(habitus, refunder):
    refunding = refunder(20)
    habitus.answer(question(refunding.start())["request_id"], "approve")
    assert said(refunding.resume("defer")) == ["paid", "bye"]


@pytest.mark.parametrize("choice, last", [("continue", "bye"), ("skip", "A person answered skip.")])
def test_a_question_about_a_result_does_not_run_the_tool_twice(agent, choice, last):
    calls = []
    bodies = {"mail_list": lambda: calls.append(1) or {"mails": []}}
    reading = agent([("mail_list", {})], bodies, Step("mail", "list", expects_output=["mails"]))
    assert question(reading.start())["field"] == "mails"
    assert said(reading.resume(choice))[-1] == last and calls == [1]


def test_a_stop_is_heeded_even_if_habitus_has_left_meanwhile(habitus, agent):
    step = Step("mail", "list", expects_output=["mails"])
    reading = agent([("mail_list", {})], {"mail_list": lambda: {"mails": []}}, step)
    reading.start()
    with habitus.away(), pytest.raises(Stopped):
        reading.resume("stop")


def test_a_tools_own_interrupt_is_no_failure(habitus, agent):
    naming = agent([("ask_name", {})], {"ask_name": lambda: interrupt("Your name?")})
    assert question(naming.start()) == "Your name?"
    assert said(naming.resume("Ada")) == ["Ada", "bye"] and not habitus.events("step-failed")


def test_a_tool_falls_back_to_another_whose_result_is_then_cached(habitus, agent):
    params = {"plugin": "outlook"}
    habitus.save_rule(
        rule("use_fallback_plugin", "gmail_*", "fallback", params, error_pattern="503")
    )
    habitus.save_rule(rule("cache_result", "outlook_*", "cache"))
    gmail, calls = Flaky(Busy(), Busy()), []
    bodies = {"gmail_find": lambda: gmail(), "outlook_find": lambda: calls.append(1) or ["é"]}
    for _ in range(2):
        assert said(agent([("gmail_find", {})], bodies).start()) == ['["é"]', "bye"]
    assert calls == [1]


def test_tools_are_decided_in_the_client(kind):
    with Following() as habitus:
        habitus.save_rule(STOP)
        habitus.warm_up()
        names = ["crm_search", "mail_send"]
        tools, rounds = [as_tool(n, lambda: "done") for n in names], [[(n, {})] for n in names]
        with pytest.raises(Stopped):
            Agent(kind, tools, [HabitusMiddleware(habitus)], *rounds).start()
        assert habitus.verdicts()[2:] == ["proceed", "proceed", "stop"]
        assert habitus.source.asked == []
