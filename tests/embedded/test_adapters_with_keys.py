"""Adapters against a server that asks for keys. Temporal's and Prefect's are with their servers."""

from contextlib import suppress

import pytest
from agents import UserError

from habitus.client import Step
from habitus.client.langgraph import HabitusMiddleware, HabitusToolNode
from habitus.client.openai_agents import HabitusRunner
from tests.support import graphs, openai_scripts
from tests.support.clients import Flaky, Limited
from tests.support.locked import Locked

STEPS, PAY = {"bank_pay": Step("bank", "pay", approval=True)}, [("bank_pay", {})]


def decorator(habitus, bank):
    habitus.ask = lambda question: "approve"
    with habitus.run():
        habitus.step("bank", "pay", approval=True)(lambda: bank())()


def middleware(habitus, bank):
    ours = HabitusMiddleware(habitus, steps=STEPS, guidance=True)
    agent = graphs.Agent("sync", [graphs.as_tool("bank_pay", lambda: bank())], [ours], PAY)
    agent.start()
    agent.resume("approve")


def tool_node(habitus, bank):
    node = HabitusToolNode([graphs.as_tool("bank_pay", lambda: bank())], habitus, steps=STEPS)
    graph = graphs.HandBuilt("async", node, PAY)
    graph.start()
    graph.resume("approve")


def openai_agents(habitus, bank):
    pay = openai_scripts.tool("bank_pay", lambda: bank(), failure_error_function=None)
    agent = openai_scripts.scripted([pay], PAY)
    runner = HabitusRunner(habitus, steps=STEPS, guidance=True)
    state = openai_scripts.approved(agent, openai_scripts.play(runner, agent))
    openai_scripts.play(runner, agent, state)


each_adapter = pytest.mark.parametrize("pay", [decorator, middleware, tool_node, openai_agents])


@each_adapter
def test_an_engines_key_carries_a_verdict_an_answer_and_an_ending(locked_file, pay, caplog):
    locked, bank = Locked(locked_file), Flaky(Limited())
    with locked.client() as habitus:
        pay(habitus, bank)
    locked.check_it_heard()
    assert bank.calls == 2 and not [r for r in caplog.records if r.name == "habitus.client"]


@each_adapter
def test_a_wrong_key_is_an_outage_whose_cause_is_logged(locked_file, pay, caplog):
    locked, bank = Locked(locked_file), Flaky(Limited())
    with locked.client(is_wrong=True) as habitus, suppress(Limited, UserError):
        pay(habitus, bank)
    assert (bank.calls, locked.endings()) == (1, []) and "HTTP 401" in caplog.text


def test_a_saved_state_is_known_to_be_spent_by_another_process(locked_file):
    locked, bank = Locked(locked_file), Flaky()
    agent = openai_scripts.scripted([openai_scripts.tool("bank_pay", lambda: bank())], PAY)

    def play(given):
        with locked.client() as habitus:
            return openai_scripts.play(HabitusRunner(habitus, steps=STEPS), agent, given)

    saved = openai_scripts.approved(agent, play("hello")).to_string()
    assert play(openai_scripts.restored(agent, saved)).final_output == "bye"
    locked.check_it_heard()
    assert play(openai_scripts.restored(agent, saved)).interruptions and bank.calls == 1
