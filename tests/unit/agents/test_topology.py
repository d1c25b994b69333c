"""What the agents declare is what their handlers do: in their code, and when stories run."""

import ast
from pathlib import Path

import pytest

from habitus.agents import topology
from habitus.agents.topology import AGENTS, TOPOLOGY
from habitus.engine.simulator import Simulator
from habitus.memory.kernel.agent import EVERY_USER_TABLE
from habitus.memory.kernel.messages import Backdated, Sweep
from habitus.memory.kernel.sweeps import RoleRowsDue, RowsDue
from habitus.memory.kernel.tables import Table
from habitus.memory.roles.messages import MarkEntries, PurgeMore
from habitus.schemas.catalog import EVENT_TYPES
from tests.support.footprints import core_modules, footprint, traced
from tests.support.fuzzing import furnishing
from tests.support.memory_story import MemoryEvents
from tests.support.story import Events
from tests.support.traced_story import TracedEvents

each_agent = pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.name)


def names(things):
    return sorted(t.kind if isinstance(t, Table) else getattr(t, "__name__", t) for t in things)


def emitted(agent):
    return {*agent.emits, *agent.sends, *agent.announces}


@each_agent
def test_an_agent_declares_all_that_its_handlers_can_touch_and_no_more(agent):
    found = footprint(handler for _, handler in agent.consumes)
    assert names(agent.reads) == names(found.reads)
    assert names(agent.writes) == names(found.writes)
    assert names(emitted(agent)) == names(found.emits)


@each_agent
def test_an_agent_loads_ahead_only_from_its_own_tables(agent):
    ahead = footprint(prefetch.add_reads for prefetch in agent.prefetch)
    assert not ahead.writes
    assert {*ahead.reads, *agent.preloads} <= {*agent.reads, *agent.writes}
    assert {table for table in ahead.reads if table.per_lane} <= {*agent.preloads}


def test_whatever_is_sent_is_consumed_and_whatever_is_consumed_is_sent():
    consumed = {s for agent in AGENTS for s, _ in agent.consumes if not isinstance(s, Table)}
    sent = {kind for agent in AGENTS for kind in (*agent.sends, *agent.announces)}
    sent |= {MarkEntries, PurgeMore, RoleRowsDue}  # by version 0.1.0, and by a sweep
    # The core itself consumes the one, and sends the others.
    assert names({*consumed, Sweep}) == names({*sent, Backdated, RowsDue, *EVENT_TYPES.values()})


def test_every_table_has_a_writer_and_at_most_one_handler_of_its_due_rows():
    written = {table for agent in AGENTS for table in agent.writes} - {EVERY_USER_TABLE}
    ours = {t for module in core_modules() for t in vars(module).values() if isinstance(t, Table)}
    assert names(written) == names(ours)
    assert all(len(TOPOLOGY.handlers.get(table, ())) <= 1 for table in written)


def test_each_agent_has_a_file_of_its_name_that_imports_only_the_core():
    folder = Path(topology.__file__).parent
    declaring = {path.stem for path in folder.glob("*.py") if "\nAGENT = " in path.read_text()}
    assert declaring == {agent.name for agent in AGENTS}
    for agent in AGENTS:
        tree = ast.parse((folder / f"{agent.name}.py").read_text())
        assert agent.doc.strip() == ast.get_docstring(tree)
        for node in ast.walk(tree):
            assert not isinstance(node, ast.Import)
            if isinstance(node, ast.ImportFrom):
                assert node.module.startswith(("habitus.memory", "habitus.schemas", "collections"))


def test_the_handlers_of_a_signal_keep_their_order():
    """Ids of outputs follow from it, so a replay of stored events would give others."""
    order = {
        subject.__name__: " ".join(handler.__module__.rpartition(".")[2] for handler in handlers)
        for subject, handlers in TOPOLOGY.handlers.items()
        if len(handlers) > 1
    }
    assert order == {
        "UowEnded": "apply questions protection attempts impact recoveries lessons scratch "
        "trails runs reporting",
        "ResultFlagged": "lessons reporting",
        "StepAbandoned": "protection attempts",
        "UowForgotten": "questions attempts scratch runs",
        "StepsCleared": "questions protection attempts limits impact recoveries",
        "RowsDue": "answers limits",
        "PageDue": "endings answers limits caching",
        "StartAnswered": "caching repeats trails runs",
        "CompletionAnswered": "caching streaks profiles repeats recoveries trails runs",
        "FailureAnswered": "streaks recoveries trails runs",
        "StartObserved": "repeats trails",
        "CompletionObserved": "profiles repeats recoveries trails",
        "FailureObserved": "recoveries trails",
        "UowClaimed": "endings reporting",
        "StepReleased": "attempts runs",
        "RuleRevised": "limits learn caching streaks teaching protection",
        "InsightApplied": "offers guards protection",
        "SharedRuleRevised": "scopes gate",
        "ShadowModeSet": "shared gate",
    }


class Day(MemoryEvents, TracedEvents, Events):
    pass


def test_in_a_story_each_agent_runs_on_its_sides_and_keeps_to_what_it_declares():
    day = Day()
    day.events += furnishing()
    day.teach_rule("bo")
    day.flag(day.teach("cy", used=["tax"], price=1))
    day.release("tax")
    for number in range(140):
        day.empty({"id": f"s{number}", "plugin": "wide", "action": "list"}, uow_id="wide")
    day.end("wide")
    for _ in range(3):
        day.failed("erp.get", "503")
    day.rule("guard", "protect_dependency", {}, "protect", scope="tenant")
    day.rule("pace", "rate_limit", {}, "throttle", {"calls": 1, "per_seconds": 9})
    day.send("dependency-paused", plugin="crm")
    day.started("crm.get", uow_id="held")
    day.send("dependency-resumed", plugin="crm")
    day.rule(
        "pair",
        "require_approval",
        {"step_pattern": "pay"},
        "ask",
        {"approvers": ["di"]},
        scope="tenant",
    )
    for user in ("ada", "bo"):
        day.answer(day.started("pay", user_id=user), "approve", decided_by="di")
    day.trace("plan crm_get!503 crm_get " + "erp_get " * 200, uow_id="seen")
    day.settle()
    day.started("plan", uow_id="seen")
    day.trace("plan", person="di")
    day.send("user-erased", user_id="di")
    day.days_pass(1)
    day.send("shadow-mode-set", enabled=True)
    day.send("user-erased")
    day.days_pass(400)
    with traced(AGENTS, TOPOLOGY) as seen:
        simulator = Simulator()
        outputs = [output for event in day.events for output in simulator.send(event)]
    assert [output["detail"] for output in outputs if output["type"] == "dead-letter"] == []
    for agent in AGENTS:
        did = seen[agent.name]
        assert did.sides == set(agent.sides), agent.name
        assert did.emits <= emitted(agent), agent.name
        if EVERY_USER_TABLE not in agent.writes:
            assert did.writes <= set(agent.writes), agent.name
            assert did.reads <= {*agent.reads, *agent.writes}, agent.name
