"""The templates, run to their ends against the example task list's real tools."""

import io
import sys

import pytest

from habitus.cli.chat.host import Host
from habitus.cli.chat.tasks import TaskList
from habitus.cli.main import run
from habitus.engine.simulator import Simulator
from habitus.memory.procedures.templates import instantiate, templates
from habitus.schemas.errors import Refusal


@pytest.fixture
def host():
    return Host(Simulator(), TaskList())


def tell(host, *lines):
    """What the run waited for, or how it ended, after each line."""
    return [list(host.hear(line))[-1]["status"] for line in lines]


@pytest.mark.parametrize(
    ("lines", "title"),
    [
        (["Create a task for API docs, then start it"], "API docs"),
        (["Create a task for X, then start working on it"], "X"),
        (["Create task X, then start"], "X"),
        (["Create task and start working on it", "Write tests"], "Write tests"),
    ],
)
def test_chaining_creates_a_task_and_starts_it(host, lines, title):
    assert tell(host, "Create a task") == ["no_match"]
    assert tell(host, *lines)[-1] == "done"
    task = host.tools.tasks[-1]
    assert (task.title, task.status) == (title, "in_progress")


def test_search_and_action_completes_the_chosen_task_alone(host):
    assert tell(host, "Complete the API task", "API Testing") == ["confirm", "done"]
    assert [task.title for task in host.tools.tasks if task.status == "done"] == ["API testing"]


def test_a_batch_escalates_every_blocked_task_after_one_yes(host):
    assert tell(host, "Find all blocked tasks and escalate them", "yes") == ["confirm", "done"]
    changed = [(t.id, t.priority, t.notes) for t in host.tools.tasks if t.notes]
    assert changed == [(3, "high", ["Escalated"]), (4, "high", ["Escalated"])]


def test_a_condition_assigns_to_the_least_busy_until_all_are_full(host):
    host.save(instantiate("assign-least-busy", {"max_open_tasks": 2}))
    assert tell(host, "Check workload and assign to least busy", "Audit") == ["ask", "done"]
    assert tell(host, "Assign the backup to whoever is least busy") == ["done"]
    added = [(task.title, task.assignee) for task in host.tools.tasks[-2:]]
    assert added == [("Audit", "Chi"), ("the backup", None)]


def test_cross_entity_creates_a_project_its_tasks_and_its_team(host):
    request = "Create project called Mobile App with tasks for research, design, development"
    assert tell(host, request, "yes") == ["confirm", "done"]
    assert host.tools.projects == {1: {"name": "Mobile App", "sprint_weeks": 2, "team": "core"}}
    titles = [task.title for task in host.tools.tasks if task.project_id == 1]
    assert titles == ["research", "design", "development"]
    assert tell(host, request) == ["failed"]


def test_parameters_are_filled_at_install(host):
    params = {"task_count": 5, "default_assignee": "Di ${x}", "sprint_duration": "3"}
    host.save(instantiate("Project Setup", params))
    assert tell(host, "Set up a project called Billing automatically") == ["done"]
    assert host.tools.projects == {1: {"name": "Billing", "sprint_weeks": 3}}
    assert [task.assignee for task in host.tools.tasks if task.project_id] == ["Di ${x}"] * 5


@pytest.mark.parametrize(
    ("template", "params", "fault"),
    [
        ("nothing", {}, "there are create-and-start"),
        ("status-report", {"above": 1}, "takes summarize_above"),
        ("status-report", {"summarize_above": "0 or step_1"}, "a whole number"),
        ("status-report", {"summarize_above": True}, "a whole number"),
        ("escalate-blocked", {"note": None}, "must be text"),
    ],
)
def test_a_bad_template_or_parameter_is_named(template, params, fault):
    with pytest.raises(Refusal, match=fault):
        instantiate(template, params)


@pytest.mark.parametrize(
    ("name", "example"),
    [(t["procedure"]["name"], e) for t in templates() for e in t["procedure"]["examples"]],
)
def test_every_example_runs_its_own_template_to_the_end(host, name, example):
    step = list(host.hear(example))[-1]
    for _ in range(2):
        if step["status"] in ("ask", "confirm"):
            step = list(host.hear("yes" if step.get("expects") == "yes_no" else "1"))[-1]
    assert (step["procedure"], step["status"]) == (name, "done")


def test_the_library_covers_each_pattern_and_category_and_installs_with_no_warning(talk):
    for template in templates():
        saved = talk.send("procedure-saved", procedure=template["procedure"])
        assert saved.one("procedure-changed")["warnings"] == []
    patterns = {"chaining", "search and action", "batch", "conditional", "cross-entity"}
    assert {template["pattern"] for template in templates()} > patterns
    assert len({template["procedure"]["category"] for template in templates()}) == 5


def test_chat_takes_its_lines_from_a_pipe(monkeypatch, capsys):
    lines = b"When I say [b], complete the API task\n\xff\x00\n\n[B]\n2\ntasks\nquit\nhelp\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    assert run(["chat"]) == 0
    shown = capsys.readouterr().out
    assert 'From now on "[b]" means' in shown and "No procedure matches" in shown
    assert "3. API deployment" in shown and "  #2 API testing (done, Ben" in shown
    assert "you> help" not in shown


def test_chat_says_how_to_leave_a_question_and_which_tasks_are_idle(monkeypatch, capsys):
    lines = b"Complete the API task\nGive me a status report\n2\ntasks\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    assert run(["chat"]) == 0
    shown = capsys.readouterr().out
    assert shown.count('say "cancel" first') == 1
    assert "Login redesign (todo, Chi, normal priority, idle for 45 days)" in shown
