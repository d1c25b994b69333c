"""OpenAI's Agents SDK: questions, guards and held calls, as interruptions of the run."""

import uuid
from typing import Annotated

import pytest
from agents import Runner, UserError
from pydantic import AfterValidator, Field

from habitus.client import Answer, Step, Stopped, approved_by
from habitus.client.openai_agents import HabitusRunner
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Limited, rule
from tests.support.gate import answer, guard, limit, own_guard, take_the_slot, times_asked
from tests.support.openai_scripts import (
    Server,
    approved,
    play,
    refund_tool,
    restored,
    scripted,
    statuses,
    told,
    tool,
)

REFUND = [("bank_refund", {"amount": 20})]
SMALL = {"field": "amount", "operator": "<=", "value": 100}


@pytest.fixture
def habitus():
    with LocalHabitus("ada") as local:
        yield local


@pytest.fixture
def paid():
    return []


@pytest.fixture
def runner(habitus):
    """Each call gives another, as each process has its own."""
    return lambda *steps: HabitusRunner(
        habitus, steps={step.name: step for step in steps}, interrupt_after_seconds=0.02
    )


def pending(runner, agent, result):
    state = restored(agent, result)
    (item,) = state.get_interruptions()
    return state, item, runner.pending(state, item)


def choices(habitus):
    return [event["choice"] for event in habitus.events("decision-made")]


def uows(habitus):
    return len({event["uow_id"] for event in habitus.events("step-started")})


@pytest.mark.parametrize(
    "way, sdk, ours",
    [("run", True, False), ("run_sync", False, True), ("run_streamed", True, True)],
)
def test_an_approval_is_asked_once_and_can_be_remembered(habitus, runner, paid, way, sdk, ours):
    step, refund = Step("bank", "refund", approval=ours), refund_tool(paid, needs_approval=sdk)
    agent = scripted([refund], REFUND)
    state, item, question = pending(runner(), agent, play(runner(step), agent, way=way))
    assert (question.title, question.data, paid) == ("Approve bank_refund?", {"amount": 20}, [])
    with pytest.raises(ValueError, match="approve, reject"):
        runner().answer(state, item, "continue")
    runner().answer(state, item, Answer("approve", remember=True, when=SMALL))
    assert told(play(runner(step), agent, restored(agent, state.to_string()), way)) == ["paid"]
    assert (uows(habitus), statuses(habitus)) == (1, ["COMPLETED"])
    assert told(play(runner(step), scripted([refund], REFUND), way=way)) == ["paid"]
    assert play(runner(step), scripted([refund], [("bank_refund", {})]), way=way).interruptions
    assert (paid, times_asked(habitus), habitus.outputs("dead-letter")) == ([20, 20], 2, [])


def test_calls_made_at_once_get_their_own_answers_and_one_may_come_from_the_inbox(
    habitus, runner, paid
):
    calls = [("bank_refund", {"amount": amount}) for amount in (1, 2, 3)]
    agent = scripted([refund_tool(paid, needs_approval=True)], calls)
    state = play(runner(), agent).to_state()
    first, second, _ = state.get_interruptions()
    state.approve(first)
    state.reject(second, rejection_message="too much")
    state, _, third = pending(runner(), agent, play(runner(), agent, state))
    habitus.answer(third.request_id, "approve")
    assert sorted(told(play(runner(), agent, state))) == ["paid", "paid", "too much"]
    assert (paid, sorted(choices(habitus))) == ([1, 3], ["approve", "approve", "reject"])
    assert (times_asked(habitus), habitus.questions()) == (3, [])


def test_a_rejection_in_the_inbox_stands_against_a_later_approve(habitus, runner, paid):
    agent = scripted([refund_tool(paid, needs_approval=True)], REFUND)
    result = play(runner(), agent)
    answer(habitus, "ada", choice="reject")
    assert "not approved" in told(play(runner(), agent, approved(agent, result)))[0] and not paid


def test_always_approve_lasts_for_its_run(habitus, runner, paid):
    agent = scripted([refund_tool(paid, needs_approval=True)], REFUND, REFUND)
    state, item, _ = pending(runner(), agent, play(runner(), agent))
    state.approve(item, always_approve=True)
    assert told(play(runner(), agent, state)) == ["paid"] * 2 and not habitus.rules()


@pytest.mark.parametrize("way, marked", [("run", False), ("run", True), ("run_streamed", True)])
def test_the_sdks_approve_does_not_answer_for_a_guards_approvers(habitus, runner, way, marked):
    habitus.save_rule(guard())
    refund = tool("bank_refund", lambda amount: ",".join(approved_by()), needs_approval=marked)
    agent = scripted([refund], REFUND)
    state, item, held = pending(runner(), agent, play(runner(), agent, way=way))
    assert held.request_id == habitus.questions()[0]["request_id"]
    with pytest.raises(ValueError, match="no question"):
        runner().answer(state, item, "approve")
    with pytest.raises(UserError, match="HabitusRunner"):
        play(Runner, agent, approved(agent, state.to_string()), way)
    answer(habitus, "bob")
    state.approve(item, always_approve=True)
    result = play(runner(), agent, state, way)
    with habitus.away():
        result = play(runner(), agent, approved(agent, result), way)
    assert result.interruptions and not told(result) and choices(habitus) == ["approve"]
    answer(habitus, "cy")
    assert told(play(runner(), agent, restored(agent, result), way)) == ["bob,cy"]
    assert (times_asked(habitus), uows(habitus), statuses(habitus)) == (1, 1, ["COMPLETED"])


def test_an_approval_asked_for_in_an_outage_still_meets_the_guard(habitus, runner, paid):
    habitus.save_rule(guard())
    agent = scripted([refund_tool(paid, needs_approval=True)], REFUND)
    with habitus.away():
        result = play(runner(), agent)
    state, item, held = pending(runner(), agent, play(runner(), agent, approved(agent, result)))
    assert held.request_id and not paid and times_asked(habitus) == 1
    state.reject(item)
    assert play(runner(), agent, state).final_output == "bye"
    assert [one["outcome"] for one in habitus.approvals()] == ["withdrawn"] and not paid


def test_a_guard_of_the_users_own_interrupts_and_its_retry_is_covered(habitus, runner, paid):
    habitus.save_rule(own_guard())
    habitus.save_rule(rule("auto_retry", "bank_*", "retry", error_pattern="429"))
    agent = scripted([refund_tool(paid, Limited())], REFUND)
    result = play(runner(), agent, approved(agent, play(runner(), agent)))
    assert (told(result), times_asked(habitus)) == (["paid"], 1)


@pytest.mark.parametrize("errors", [[], [Busy()]])
@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_state_that_is_resumed_twice_asks_again(habitus, runner, paid, errors, is_elsewhere):
    first, refund = runner(), refund_tool(paid, *errors, needs_approval=True)
    agent = scripted([refund], REFUND, Busy())
    saved = approved(agent, play(first, agent)).to_string()
    with pytest.raises(Busy):
        play(first, agent, restored(agent, saved))
    if is_elsewhere:
        again = play(runner(), agent, restored(agent, saved))
    else:
        with habitus.away():
            again = play(first, agent, restored(agent, saved))
    assert again.interruptions and paid == [20]
    assert told(play(first, agent, approved(agent, again))) == ["paid"]
    assert statuses(habitus) == ["FAILED", "COMPLETED"]


def test_what_runs_is_what_was_shown(habitus, runner, paid):
    rate = [1]

    def refund(
        amount: Annotated[int, AfterValidator(lambda given: given * rate[0])],
        key: str = Field(default_factory=lambda: uuid.uuid4().hex),
    ):
        paid.append((amount, key))

    agent = scripted([tool("bank_refund", refund, needs_approval=True)], REFUND)
    result = play(runner(), agent)
    rate[0] = 100
    result = play(runner(), agent, approved(agent, result))
    shown = pending(runner(), agent, result)[2].data
    assert shown["amount"] == 2000 and not paid and len(habitus.questions()) == 1
    play(runner(), agent, approved(agent, result))
    assert paid == [(2000, shown["key"])]


@pytest.mark.parametrize("way, guarded", [("run", False), ("run", True), ("run_streamed", True)])
def test_an_agent_as_a_tool_passes_its_questions_up(habitus, runner, paid, way, guarded):
    habitus.save_rule(own_guard("ask_*") if guarded else limit("ask_*"))
    habitus.save_rule(guard())
    inner = scripted([refund_tool(paid)], REFUND, name="inner")
    asking = inner.as_tool("ask_inner", "", needs_approval=True)
    agent = scripted([asking], [("ask_inner", {"input": "go"})])
    result = play(runner(), agent, approved(agent, play(runner(), agent, way=way)), way)
    result = play(runner(), agent, approved(agent, result), way)
    state, _, held = pending(runner(), agent, result)
    assert held.step_name == "bank_refund" and not paid
    if not guarded:
        take_the_slot(habitus, "ask")()
    answer(habitus, "bob", "cy")
    assert told(play(runner(), agent, state, way)) == ["bye"] and paid == [20]
    assert (times_asked(habitus), statuses(habitus)) == (2, ["COMPLETED"])


def test_a_held_call_leaves_the_line_and_is_not_approved_again(habitus, runner, paid):
    habitus.save_rule(limit("bank_*"))
    give_back = take_the_slot(habitus, "bank")
    agent = scripted([refund_tool(paid, needs_approval=True)], REFUND)
    result = play(runner(), agent, approved(agent, play(runner(), agent)))
    state, _, held = pending(runner(), agent, result)
    assert held.request_id is None and len(habitus.events("step-abandoned")) == 1
    give_back()
    assert told(play(runner(), agent, state)) == ["paid"] and times_asked(habitus) == 1


@pytest.mark.parametrize(
    "way, about",
    [("run", "expects_input"), ("run", "expects_output"), ("run_streamed", "expects_output")],
)
def test_an_empty_field_is_asked_about_once_and_the_tool_runs_once(habitus, runner, way, about):
    calls, step = [], Step("mail", "list", **{about: ["mails"]})
    listing = tool("mail_list", lambda mails: calls.append(1) or {"mails": []})
    agents = [scripted([listing], [("mail_list", {"mails": []})]) for _ in range(2)]
    result = play(runner(step), agents[0], way=way)
    result = play(runner(step), agents[0], restored(agents[0], result), way)
    assert pending(runner(), agents[0], result)[2].field == "mails"
    assert told(play(runner(step), agents[0], approved(agents[0], result), way)) == [{"mails": []}]
    assert told(play(runner(step), agents[1], way=way)) == [{"mails": []}]
    assert (calls, times_asked(habitus), statuses(habitus)) == ([1, 1], 1, ["COMPLETED"] * 2)


@pytest.mark.parametrize("about", ["expects_input", "expects_output"])
def test_an_empty_field_can_stop_the_run_or_end_it(habitus, runner, about):
    step = Step("mail", "list", **{about: ["mails"]})

    def asked():
        listing = tool("mail_list", lambda mails: {"mails": []})
        agent = scripted([listing], [("mail_list", {"mails": []})])
        return agent, *pending(runner(), agent, play(runner(step), agent))[:2]

    agent, state, item = asked()
    state.reject(item)
    with pytest.raises(Stopped):
        play(runner(step), agent, state)
    agent, state, item = asked()
    runner().answer(state, item, "skip")
    assert play(runner(step), agent, state).final_output == "A person answered skip."
    assert (choices(habitus), statuses(habitus)) == (["once", "skip"], ["CANCELLED", "COMPLETED"])


@pytest.mark.parametrize("policy", [False, True])
def test_an_mcp_tools_approval_is_asked_once_and_no_rule_answers_a_policy(habitus, runner, policy):
    habitus.save_rule(rule("auto_approval", "crm_find", "auto_approve", data_pattern=SMALL))
    server = Server("1", "2", require_approval="never" if policy else "always")
    options = {"mcp_servers": [server], "mcp_config": {"tool_needs_approval": policy}}
    agent = scripted([], [("crm_find", {"amount": 5}), ("crm_find", {})], **options)
    state = play(runner(), agent).to_state()
    assert len(state.get_interruptions()) == 1 + policy
    for item in state.get_interruptions():
        state.approve(item)
    assert len(told(play(runner(), agent, state))) == 2 and choices(habitus) == ["approve"]
