import pytest

from tests.support.talk import call, each, execute

TASKS = [
    {"id": 1, "title": "API docs", "project_id": 9, "owner": "Ben", "parts": [1, 2]},
    {"id": 2, "name": "API tests", "project_id": 9, "owner": "Chi", "parts": [3, 4]},
]
FIND = call("find", "tasks")
SELECT, BATCH = call("confirm_selection", "task"), call("confirm_batch", "tasks")


@pytest.mark.parametrize(
    "step",
    [
        {"action": "send", "wait_for_user": True},
        {"action": "wipe", "destructive": True},
        {"action": "delete", "destructive": False},
        {"condition": "not said.x", "then": "send", "wait_for_user": True},
        {"condition": "said.x", "then": "send", "else": "remove_it"},
        execute("inner", wait_for_user=True),
        each([1, 2], "send"),
        each([1], "delete"),
        each([1], "send", wait_for_user=True),
        *["delete_task", "tasks.remove", "markComplete", "ARCHIVE-ALL", "s3DeleteObject"],
    ],
)
def test_the_user_is_asked_first_and_once(talk, step):
    talk.save("inner", "send")
    assert talk.run(step)["expects"] == "yes_no"
    assert talk.say("Yes, please!")["status"] == "call"


@pytest.mark.parametrize(
    "step", ["list_completed", "autocomplete", "undelete", "get_archives", each([1], "send")]
)
def test_the_user_is_not_asked(talk, step):
    assert talk.run(step)["status"] == "call"


@pytest.mark.parametrize("reply", ["no", "No thanks.", "cancel"])
def test_a_no_cancels(talk, reply):
    talk.run("delete")
    assert talk.say(reply)["status"] == "cancelled"
    assert talk.say("yes")["status"] == "no_match"


@pytest.mark.parametrize("reply", ["", "maybe", "yes, but not the first", "1", "yesterday", "auto"])
def test_a_reply_that_is_not_understood_repeats_the_question(talk, reply):
    asked = talk.run(each([1, 2], "delete"))
    again = talk.say(reply)
    assert (again["message"], again["choices"]) == (asked["message"], [1, 2])


def test_a_result_cannot_stand_in_for_a_yes(talk):
    talk.run("delete", "next")
    assert talk.completed("step_1", uow_id="chat").of("procedure-step") == []


def test_a_missing_value_is_asked_for_before_the_call_is_confirmed(talk):
    assert talk.run({"action": "delete", "required": ["name"]})["status"] == "ask"
    assert "name: Apollo" in talk.say("Apollo")["message"]


@pytest.mark.parametrize(
    ("choices", "reply", "picked"),
    [
        (TASKS, "2", TASKS[1]),
        (TASKS, "api docs!", TASKS[0]),
        (TASKS, "API tests", TASKS[1]),
        (["red", "2024"], "2024", "2024"),
    ],
)
def test_one_is_chosen_by_number_or_by_name(talk, choices, reply, picked):
    talk.run(FIND, SELECT, call("delete", task="step_2.task"))
    assert talk.result("step_1", tasks=choices)["choices"] == choices
    assert talk.say(reply)["arguments"] == {"task": picked}


@pytest.mark.parametrize("reply", ["0", "4", "-1", "API", "twin", "yes", "no", "9" * 5000, "²"])
def test_no_choice_is_guessed(talk, reply):
    talk.run(FIND, SELECT)
    talk.result("step_1", tasks=["API docs", "twin", "Twin"])
    assert talk.say(reply)["expects"] == "choice"


def test_the_list_captured_last_is_offered(talk):
    talk.run(FIND, FIND, call("count", "n"), SELECT)
    talk.result("step_1", tasks=[1, 2])
    talk.result("step_2", tasks=[3, 4])
    assert talk.result("step_3", n=2)["choices"] == [3, 4]


@pytest.mark.parametrize("found", [{"tasks": []}, {"tasks": None}, {}])
def test_no_match_fails_the_run_and_no_older_list_is_offered(talk, found):
    talk.run(FIND, FIND, SELECT)
    talk.result("step_1", tasks=TASKS)
    assert talk.result("step_2", **found)["status"] == "failed"


def test_one_match_needs_no_choosing_but_nobody_has_agreed_to_it(talk):
    talk.run(FIND, SELECT, call("read", id="step_2.task.id"), call("delete", id="step_2.task.id"))
    assert talk.result("step_1", tasks=TASKS[:1])["arguments"] == {"id": 1}
    assert talk.result("step_3")["expects"] == "yes_no"


@pytest.mark.parametrize(
    ("later", "status"),
    [
        (call("delete", id="step_2.task.id"), "call"),
        (call("send", title="step_2.task.title") | {"wait_for_user": True}, "call"),
        (call("delete", id="step_1.tasks.0.id"), "call"),
        (call("complete", id="step_2.task.id") | {"extract_from_user": ["note"]}, "call"),
        (call("delete", id="step_1.tasks.1.id"), "confirm"),
        (call("delete", all="step_1.tasks"), "confirm"),
        (call("delete_project", id="step_2.task.project_id"), "confirm"),
        (call("delete_user", name="step_2.task.owner"), "confirm"),
        (call("delete", a="step_2.task.id", b="step_1.tasks.1.id"), "confirm"),
        (call("delete", a="step_2.task.id") | {"extract_from_user": ["other_id"]}, "confirm"),
        (each("step_1.tasks", "send"), "confirm"),
        (each("step_2.task.parts", "send"), "confirm"),
        ("delete_everything", "confirm"),
    ],
)
def test_a_choice_covers_the_chosen_item_and_nothing_else(talk, later, status):
    talk.run(FIND, SELECT, later)
    talk.result("step_1", tasks=TASKS)
    assert talk.say("1")["status"] == status


@pytest.mark.parametrize(
    ("later", "status"),
    [
        (each("step_2.tasks", "delete"), "call"),
        (each("step_1.tasks", call("delete", id="item.id")), "call"),
        (call("delete", all="step_2.tasks"), "call"),
        (each("step_2.tasks", call("delete_project", id="item.project_id")), "confirm"),
        (each([1, 2], "delete"), "confirm"),
        ("delete_everything", "confirm"),
    ],
)
def test_a_yes_to_a_batch_covers_its_items_and_nothing_else(talk, later, status):
    talk.run(FIND, BATCH, later)
    assert talk.result("step_1", tasks=TASKS)["choices"] == TASKS
    assert talk.say("yes")["status"] == status


def test_a_question_names_what_the_answer_will_allow(talk):
    talk.run(FIND, BATCH, each("step_2.tasks", "delete_task"))
    message = talk.result("step_1", tasks=TASKS)["message"]
    assert "delete_task" in message and "1. API docs\n2. API tests" in message


@pytest.mark.parametrize("step", [each("step_1.ids", "delete"), call("delete", ids="step_1.ids")])
def test_a_question_names_every_item_however_many(talk, step):
    talk.run(call("find", "ids"), step)
    ids = [f"<{n}>" for n in range(200)]
    message = talk.result("step_1", ids=ids)["message"]
    assert all(one in message for one in ids)


def test_a_loops_question_shows_its_other_arguments_and_is_not_asked_again(talk):
    talk.run(call("get", "team"), each(["Ada", "Ben"], call("remove", team="step_1.team")))
    assert "remove (team: core)" in talk.result("step_1", team="core")["message"]
    assert talk.say("yes")["arguments"] == {"item": "Ada", "team": "core"}


def test_a_list_is_covered_once_each_of_its_items_is(talk):
    one_by_one = [call("archive", id=f"step_1.ids.{n}") for n in (0, 1)]
    talk.run(call("find", "ids"), *one_by_one, each("step_1.ids", "delete"))
    talk.result("step_1", ids=[1, 2])
    talk.say("yes")
    assert talk.result("step_2")["status"] == "confirm"
    talk.say("yes")
    assert talk.result("step_3")["step_id"] == "step_4.1"


@pytest.mark.parametrize(("more", "status"), [({}, "call"), ({"board_id": 3}, "confirm")])
def test_an_items_only_id_names_it_whatever_it_is_called(talk, more, status):
    talk.run(FIND, SELECT, call("delete", id="step_2.task.card_id"))
    talk.result("step_1", tasks=[{"card_id": n, **more} for n in (1, 2)])
    assert talk.say("1")["status"] == status


def test_equal_ids_of_other_things_are_not_covered(talk):
    projects = call("projects", "ids"), each("step_3.ids", "delete_project")
    talk.run(call("tasks", "ids"), "confirm_batch", *projects)
    talk.result("step_1", ids=[1, 2])
    talk.say("yes")
    assert talk.result("step_3", ids=[1, 2])["status"] == "confirm"


def test_a_yes_to_a_loop_covers_each_of_its_calls_and_a_later_loop_over_the_same(talk):
    talk.run(
        call("a", "ids"), each("step_1.ids", "archive"), each("step_1.ids", "delete"), "remove"
    )
    talk.result("step_1", ids=[1, 2])
    talk.say("yes")
    steps = [talk.result(step_id) for step_id in ("step_2.1", "step_2.2", "step_3.1", "step_3.2")]
    assert [step["status"] for step in steps] == ["call", "call", "call", "confirm"]


def test_a_yes_to_one_call_covers_its_item_but_not_the_next_call_as_such(talk):
    by_id = [call(action, id="step_1.task.id") for action in ("archive", "delete")]
    talk.run(call("get", "task"), *by_id, "delete_rest", "delete_more")
    talk.result("step_1", task=TASKS[0])
    talk.say("yes")
    assert talk.result("step_2")["action"] == "delete"
    assert talk.result("step_3")["status"] == "confirm"
    talk.say("yes")
    assert talk.result("step_4")["status"] == "confirm"


def test_a_yes_reaches_into_a_called_procedure_only_with_its_items(talk):
    talk.save("inner", {"action": "delete", "required": ["item"]}, "delete_the_rest")
    talk.run(each([5, 6], execute("inner")))
    assert talk.say("yes")["arguments"] == {"item": 5}
    assert talk.result("step_1.1/step_1")["status"] == "confirm"


def test_a_yes_to_calling_a_procedure_is_no_yes_to_its_steps(talk):
    talk.save("inner", "delete")
    talk.run(execute("inner", wait_for_user=True))
    assert talk.say("yes")["status"] == "confirm"


def test_a_yes_ends_with_its_run(talk):
    talk.run(call("get", "id"), call("delete", id="step_1.id"))
    talk.result("step_1", id=1)
    talk.say("yes")
    talk.result("step_2")
    talk.say("go")
    assert talk.result("step_1", id=1)["status"] == "confirm"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("Auto: go", "call"),
        ("go, AUTOMATICALLY!", "call"),
        ("go auto now", "confirm"),
        ("go semi-auto", "confirm"),
        ("automatic go", "confirm"),
    ],
)
def test_auto_counts_as_the_first_or_last_word(talk, text, status):
    assert talk.run({"action": "archive", "wait_for_user": True}, say=text)["status"] == status


@pytest.mark.parametrize("step", ["delete_task", "removeUser", each([1, 2], "delete_task")])
def test_auto_never_skips_a_delete(talk, step):
    assert talk.run(step, say="go auto")["status"] == "confirm"


def test_a_question_that_auto_skipped_covers_nothing(talk):
    talk.run(FIND, BATCH, each("step_2.tasks", "delete"), say="go auto")
    assert "Run delete" in talk.result("step_1", tasks=TASKS)["message"]


def test_auto_does_not_choose(talk):
    talk.run(FIND, SELECT, say="go auto")
    assert talk.result("step_1", tasks=TASKS)["expects"] == "choice"
