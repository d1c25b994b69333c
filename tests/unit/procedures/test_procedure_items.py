"""Which item a step acts on, and so whether an earlier answer covers it."""

import pytest

from tests.support.talk import call, each

TASKS = [{"task_id": n, "project_id": 9, "title": f"Task {n}"} for n in (1, 2)]


@pytest.mark.parametrize(
    ("search", "field", "status"),
    [
        ("search_tasks", "task_id", "call"),
        ("search_tasks", "project_id", "confirm"),
        ("get_project_tasks", "project_id", "confirm"),
        ("list_tasks_of_projects", "project_id", "confirm"),
        ("search", "task_id", "confirm"),
    ],
)
def test_of_an_items_several_ids_a_choice_covers_the_one_searched_for(talk, search, field, status):
    choose = call("confirm_selection", "chosen")
    talk.run(call(search, "found"), choose, call("delete", id=f"step_2.chosen.{field}"))
    talk.result("step_1", found=TASKS)
    assert talk.say("2")["status"] == status


def test_a_confirmed_batch_covers_its_items_by_their_own_ids(talk):
    loop = each("step_2.all", call("delete", id="item.task_id"))
    talk.run(call("search", "tasks"), call("confirm_batch", "all"), loop)
    talk.result("step_1", tasks=TASKS)
    assert talk.say("yes")["arguments"]["id"] == 1


@pytest.mark.parametrize(("name", "status"), [("task", "call"), ("reason", "confirm")])
def test_a_yes_covers_an_item_that_the_user_named_but_not_a_remark(talk, name, status):
    steps = [{"action": a, "extract_from_user": [name]} for a in ("archive_task", "delete_task")]
    talk.run(*steps, trigger=rf"go (?P<{name}>\w+)", say="go wiki")
    talk.say("yes")
    assert talk.result("step_1")["status"] == status


def test_a_confirmed_batch_that_also_touches_another_item_asks_once_more_not_for_each(talk):
    loop = each("step_3.all", call("remove_from_project", project="step_1.project"))
    talk.run(call("get", "project"), call("search", "ids"), call("confirm_batch", "all"), loop)
    talk.result("step_1", project="Billing")
    talk.result("step_2", ids=[1, 2])
    question = talk.say("yes")
    assert question["choices"] == [1, 2] and "Billing" in question["message"]
    assert talk.say("yes")["step_id"] == "step_4.1"
    assert talk.result("step_4.1")["step_id"] == "step_4.2"


@pytest.mark.parametrize("text", ["\u201cAuto\u201d go", "go \u2014automatically", "auto… go"])
def test_auto_is_heard_within_typographic_punctuation(talk, text):
    assert talk.run("archive", say=text)["status"] == "call"
