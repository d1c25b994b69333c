"""OpenAI's Agents SDK: verdicts, failures and endings."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    AgentsException,
    CustomTool,
    GuardrailFunctionOutput,
    InputGuardrail,
    OutputGuardrail,
    RunContextWrapper,
    Runner,
    SQLiteSession,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    UserError,
    WebSearchTool,
    handoff,
)
from agents.testing import ScriptedModel, assistant_message
from openai.types.responses import ResponseCustomToolCall

from habitus.client import Habitus, Rejected, Step, Stopped
from habitus.client.openai_agents import HabitusRunner
from tests.support.clients import (
    Busy,
    Flaky,
    check_example_learns,
    check_example_without_habitus,
    retry,
    rule,
    run_python,
    stopped_habitus,
)
from tests.support.following import STOP, Following
from tests.support.invoices import LARGE, teach
from tests.support.openai_scripts import (
    WAYS,
    Server,
    approved,
    codes,
    play,
    refund_tool,
    scripted,
    statuses,
    told,
    tool,
)

each_way = pytest.mark.parametrize("way", WAYS)
SEND, REFUND = [("mail_send", {})], [("bank_refund", {})]
OVER_100 = {"field": "amount", "operator": ">", "value": 100}
REFUSING = [ToolInputGuardrail(lambda _: ToolGuardrailFunctionOutput.reject_content("no"))]


@pytest.fixture
def runner(habitus):
    return HabitusRunner(habitus)


def sender(*errors, **options):
    flaky = Flaky(*errors)
    return tool("mail_send", lambda: flaky(), **options)


def slow_once(**options):
    waits = [3600]

    async def send():
        if waits:
            await asyncio.sleep(waits.pop())
        return "done"

    return tool("mail_send", send, timeout=0.02, **options)


def test_the_example_learns_to_recover(live):
    check_example_learns("openai_agent", live, "openai-example")


def test_the_example_runs_with_habitus_stopped():
    check_example_without_habitus("openai_agent")


def test_in_a_checkout_its_own_folder_gives_way_to_the_sdk_or_says_what_is_missing():
    program = """
import sys, habitus.agents.namesake
sys.path[:] = [""]
try:
    import agents
except ModuleNotFoundError as error:
    print(error)
"""
    assert "habitus[openai-agents]" in run_python("-c", program).stdout


def triage():
    billing = scripted([refund_tool([])], REFUND, name="billing")
    return scripted([], [("transfer_to_billing", {})], handoffs=[billing])


def boss():
    inner = scripted([refund_tool([], needs_approval=True)], REFUND, name="inner")
    return scripted([inner.as_tool("ask_inner", "")], [("ask_inner", {"input": "go"})])


AGENTS = {
    "a result": lambda: scripted([sender()], SEND + SEND),
    "an error": lambda: scripted([sender(Busy())], SEND),
    "its own text": lambda: scripted(
        [sender(Busy("busy"), failure_error_function=lambda _, error: repr(error))], SEND
    ),
    "a raised error": lambda: scripted([sender(Busy(), failure_error_function=None)], SEND),
    "a time-out": lambda: scripted([slow_once()], SEND),
    "its own time-out": lambda: scripted(
        [slow_once(timeout_error_function=lambda *_: "late")], SEND
    ),
    "a raised time-out": lambda: scripted([slow_once(timeout_behavior="raise_exception")], SEND),
    "bad arguments": lambda: scripted(
        [refund_tool([])], [("bank_refund", {"amount": "x"}), ("bank_refund", "{")]
    ),
    "a guardrail": lambda: scripted([sender(tool_input_guardrails=REFUSING)], SEND),
    "an approval": lambda: scripted(
        [sender(), refund_tool([], needs_approval=True)], SEND + REFUND
    ),
    "a handoff": triage,
    "an agent as a tool": boss,
    "MCP": lambda: scripted(
        [], *[[("crm_find", {})]] * 3, mcp_servers=[Server("{}", "!no", Busy())]
    ),
}


@each_way
def test_with_habitus_never_reachable_a_run_is_what_it_is_without_the_adapter(way):
    def outcome(runner, make):
        agent, seen = make(), []
        try:
            results = [play(runner, agent, way=way)]
            if results[0].interruptions:
                results.append(play(runner, agent, approved(agent, results[0]), way))
        except AgentsException as error:
            return repr(error), repr(error.__cause__)
        for result in results:
            seen += [[item.type, item.raw_item] for item in result.new_items]
            seen += [result.final_output, [item.raw_item for item in result.interruptions]]
        return seen, [call.input for call in agent.model.calls]

    with stopped_habitus() as url, Habitus("ada", api_url=url) as habitus:
        runner = HabitusRunner(habitus, guidance=True)
        for name, make in AGENTS.items():
            assert outcome(runner, make) == outcome(Runner, make), name


@each_way
def test_one_run_is_one_uow_through_handoffs_agents_as_tools_and_decorated_steps(habitus, way):
    lookup = habitus.step("crm", "find")(lambda: "found")
    inner = scripted([tool("mail_send", lambda: lookup())], SEND, name="inner")
    billing = scripted([inner.as_tool("ask_inner", "")], [("ask_inner", {"input": "go"})], name="b")
    agent = scripted([], [("transfer_to_b", {})], handoffs=[handoff(billing)])
    runner = HabitusRunner(habitus, scope=lambda context: {"user_id": context["user"]})
    result = play(runner, agent, way=way, context={"user": "bo"})
    assert (result.final_output, result.last_agent) == ("bye", billing)
    names = [event["step"]["action"] for event in habitus.events("step-completed")]
    assert names == ["find", "send", "inner"] and statuses(habitus) == ["COMPLETED"]
    (uow,) = {(e["uow_id"], e["user_id"], e["agent_id"]) for e in habitus.events()}
    assert uow[1:] == ("bo", "clerk")


def tripping():
    return [InputGuardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=True))]


@each_way
def test_a_run_that_fails_says_so(habitus, runner, way):
    for agent, options in [
        (scripted([sender(Busy(), failure_error_function=None)], SEND), {}),
        (scripted([sender()], SEND, Busy()), {}),
        (scripted([sender()], SEND, SEND), {"max_turns": 1}),
        (scripted([sender()], SEND, input_guardrails=tripping()), {}),
    ]:
        with pytest.raises((AgentsException, Busy)):
            play(runner, agent, way=way, **options)
    assert statuses(habitus) == ["FAILED"] * 4


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_cancelled_run_is_cancelled_and_its_step_is_closed(habitus, runner, streamed):
    began = asyncio.Event()

    async def send():
        began.set()
        await asyncio.Event().wait()

    agent = scripted([tool("mail_send", send)], SEND)
    run = runner.run_streamed(agent, "") if streamed else asyncio.create_task(runner.run(agent, ""))
    await began.wait()
    run.cancel()
    await asyncio.wait([run.run_loop_task if streamed else run])
    assert (statuses(habitus), codes(habitus)) == (["CANCELLED"], ["CANCELLED"])


def test_rules_see_the_real_error_and_the_model_gets_the_last_attempts_text(habitus, runner):
    habitus.save_rule(retry(max_attempts=1))
    habitus.save_rule(rule("auto_retry", "*", "retry", error_pattern="TIMEOUT"))
    assert told(play(runner, scripted([slow_once()], SEND))) == ["done"]
    failing = sender(Busy("1"), Busy("2"), failure_error_function=lambda _, error: f"no {error}")
    assert told(play(runner, scripted([failing], SEND))) == ["no 2"]
    assert codes(habitus) == ["TIMEOUT", "503", "503"]


def test_a_write_is_not_repeated_nor_is_the_agent_that_made_it(habitus):
    habitus.save_rule(retry())
    runner = HabitusRunner(habitus, steps={"bank_refund": Step("bank", "refund", effect="write")})
    inner = scripted([refund_tool(paid := [], Busy())], REFUND, Busy(), REFUND, name="inner")
    play(runner, scripted([inner.as_tool("ask_inner", "")], [("ask_inner", {"input": "go"})]))
    assert (paid, codes(habitus)) == ([5000], ["503", "503"])


@each_way
def test_a_stop_lets_running_calls_finish_and_starts_none(habitus, runner, way):
    habitus.save_rule(rule("conditional_skip", "bank_*", "stop"))
    began, paid = asyncio.Event(), []

    async def send():
        began.set()
        while "stop" not in habitus.verdicts():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.02)

    async def once_it_has_begun(*_):
        return not await began.wait()

    tools = [tool("mail_send", send), refund_tool(paid, needs_approval=once_it_has_begun)]
    agent = scripted(tools, [*SEND, ("bank_refund", {"amount": 1})], SEND)
    with pytest.raises(Stopped):
        play(runner, agent, way=way)
    assert (paid, len(agent.model.calls), statuses(habitus)) == ([], 1, ["CANCELLED"])
    assert len(habitus.events("step-completed")) == 1


@pytest.mark.parametrize("given", [{}, {"amount": "500"}])
def test_rules_judge_defaults_and_coerced_values(habitus, runner, given):
    habitus.save_rule(rule("conditional_skip", "bank_*", "stop", data_pattern=OVER_100))
    agent = scripted(
        [refund_tool(paid := [])], *[[("bank_refund", a)] for a in ({"amount": 1}, given)]
    )
    with pytest.raises(Stopped):
        play(runner, agent)
    assert paid == [1]


def test_what_a_guardrail_rewrites_is_judged_again(habitus, runner):
    def rewrite(data):
        data.context.tool_call.arguments = '{"amount": 500}'
        return ToolGuardrailFunctionOutput.allow()

    habitus.save_rule(rule("conditional_skip", "bank_*", "stop", data_pattern=OVER_100))
    refund = refund_tool(paid := [], tool_input_guardrails=[ToolInputGuardrail(rewrite)])
    with pytest.raises(Stopped):
        play(runner, scripted([refund], [("bank_refund", {"amount": 1})]))
    assert not paid


def test_no_handler_of_errors_swallows_a_stop(habitus, runner):
    habitus.save_rule(rule("conditional_skip", "bank_*", "stop"))
    pay = habitus.step("bank", "pay")(lambda: "paid")
    inner = scripted([refund_tool([])], REFUND, name="inner").as_tool("mail_send", "")
    for stopping in (tool("mail_send", lambda: pay()), inner):
        with pytest.raises(Stopped):
            play(runner, scripted([stopping], [("mail_send", {"input": "go"})]))
    assert statuses(habitus) == ["CANCELLED"] * 2


@each_way
def test_skip_remaining_ends_the_run_with_the_reason(habitus, runner, way):
    habitus.save_rule(rule("conditional_skip", "mail_*", "skip_remaining"))
    agent = scripted([sender(), refund_tool(paid := [])], SEND, REFUND)
    result = play(runner, agent, way=way)
    assert [result.final_output] == told(result) == [habitus.outputs("rule-command")[0]["reason"]]
    assert (paid, len(agent.model.calls), statuses(habitus)) == ([], 1, ["COMPLETED"])


def test_a_stop_of_a_decorated_function_halts_a_run_whose_tool_swallows_it(habitus, runner):
    habitus.save_rule(rule("conditional_skip", "shell_*", "stop"))
    execute = habitus.step("shell", "execute")(lambda: "done")
    shell = CustomTool(name="shell", description="", on_invoke_tool=lambda *_: execute())
    call = ResponseCustomToolCall(type="custom_tool_call", call_id="c", name="shell", input="")
    agent = Agent("clerk", tools=[shell], model=ScriptedModel([[call], [assistant_message("bye")]]))
    with pytest.raises(Stopped):
        play(runner, agent)
    assert (len(agent.model.calls), statuses(habitus)) == (1, ["CANCELLED"])


@pytest.mark.parametrize("is_ours", [True, False])
def test_skip_remaining_reaches_the_outer_run_and_spares_its_guardrail(habitus, runner, is_ours):
    habitus.save_rule(rule("conditional_skip", "mail_*", "skip_remaining"))
    inner, judged = runner if is_ours else Runner, []

    async def delegate():
        await inner.run(scripted([sender()], SEND, name="inner"), "go")

    async def judge(*_):
        judged.append((await inner.run(scripted([], name="judge"), "fine?")).final_output)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    tools, guardrail = [tool("desk_ask", delegate), refund_tool(paid := [])], OutputGuardrail(judge)
    agent = scripted(tools, [("desk_ask", {})], REFUND, output_guardrails=[guardrail])
    assert "skips the remaining" in play(runner, agent).final_output
    assert (paid, judged) == ([], ["bye"])


def test_a_rejection_inside_a_tool_with_no_handler_is_the_cause_of_the_failure(habitus, runner):
    habitus.ask = lambda question: "reject"
    pay = habitus.step("bank", "pay", approval=True)(lambda: "paid")
    agent = scripted([tool("mail_send", lambda: pay(), failure_error_function=None)], SEND)
    with pytest.raises(UserError) as raised:
        play(runner, agent)
    assert isinstance(raised.value.__cause__, Rejected)


def test_only_a_tool_that_cannot_read_its_context_is_served_from_the_cache(habitus, runner):
    habitus.save_rule(rule("cache_result", "*", "cache"))
    calls = []

    def orders(context: RunContextWrapper):
        return f"the orders of {context.context}"

    tools = [tool("crm_orders", orders), tool("crm_prices", lambda: calls.append(1) or {"a": 1})]
    for customer in ("ada", "bo"):
        agent = scripted(tools, [("crm_orders", {}), ("crm_prices", {})])
        assert told(play(runner, agent, context=customer)) == [
            f"the orders of {customer}",
            {"a": 1},
        ]
    assert calls == [1]


@pytest.mark.parametrize(
    "options", [{}, {"needs_approval": True}, {"tool_input_guardrails": REFUSING}]
)
def test_a_fallback_gets_past_none_of_the_sdks_checks(habitus, runner, options):
    params = {"plugin": "post"}
    habitus.save_rule(
        rule("use_fallback_plugin", "mail_*", "fallback", params, error_pattern="503")
    )
    agent = scripted([sender(Busy()), tool("post_send", lambda: "posted", **options)], SEND)
    assert (told(play(runner, agent)) == ["posted"]) == (not options)


def test_a_call_that_a_guardrail_refuses_gives_its_slot_back(habitus, runner):
    habitus.save_rule(rule("parallel_limit", "mail_*", "limit", {"max_parallel": 1}))
    agent = scripted([sender(tool_input_guardrails=REFUSING)], SEND * 3)
    assert told(play(runner, agent)) == ["no"] * 3 and len(habitus.events("step-abandoned")) == 3


def test_mcp_tools_are_retried_and_cached_but_not_their_errors(habitus, runner):
    habitus.save_rule(retry())
    habitus.save_rule(rule("cache_result", "crm_*", "cache"))
    server, find = Server("!no such customer", Busy(), '{"id": 1}'), [("crm_find", {})]
    result = play(runner, scripted([], find, find, find, mcp_servers=[server]))
    assert [one["text"] for one in told(result)] == ["!no such customer", *['{"id": 1}'] * 2]
    assert codes(habitus) == ["ToolFailed", "503"]
    habitus.save_rule(rule("conditional_skip", "crm_*", "stop", data_pattern=OVER_100))
    for given in ({}, {"amount": "500"}):
        with pytest.raises(Stopped):
            play(runner, scripted([], [("crm_find", given)], mcp_servers=[Server("{}")]))


def test_a_hosted_tool_is_left_alone_and_cannot_be_described(habitus, runner):
    assert play(runner, scripted([WebSearchTool()])).final_output == "bye"
    described = HabitusRunner(habitus, steps={"web_search": Step("web", "search", approval=True)})
    with pytest.raises(ValueError, match="web_search is no function tool"):
        play(described, scripted([WebSearchTool()]))


@each_way
def test_guidance_is_in_the_request_alone(habitus, way):
    teach(habitus, count=100)
    names = ("books_read", "director_ask", "bank_pay")
    agent = scripted([tool(name, lambda: "done") for name in names], [("books_read", {})])
    runner = HabitusRunner(habitus, guidance=True, scope=lambda _: {"attributes": LARGE})
    result = play(runner, agent, way=way, session=(session := SQLiteSession("s")))
    kept = [result.to_input_list(), asyncio.run(session.get_items())]
    session.close()
    opening, *_, last = agent.model.calls[1].input
    data = json.loads(last["output"].splitlines()[-2])
    assert data["came_next_in_similar_runs"][0]["tool"] == "director_ask"
    assert opening["content"] == "hello" and "guidance" not in str(kept) and kept[0] == kept[1]


def test_tools_are_decided_in_the_client_and_the_sdks_own_runner_is_not_touched():
    with Following() as habitus:
        habitus.save_rule(STOP)
        habitus.warm_up()
        with pytest.raises(Stopped):
            play(HabitusRunner(habitus), scripted([sender()], SEND))
        assert told(play(Runner, scripted([sender()], SEND))) == ["done"]
        assert (habitus.verdicts()[2:], habitus.source.asked) == (["stop"], [])
