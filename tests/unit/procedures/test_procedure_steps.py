import pytest

from tests.support.talk import Talk, call, each, execute


def test_a_reference_may_go_deeper_than_what_was_captured(talk):
    talk.run(call("find", "found.task"), call("x", tag="step_1.found.task.tags.1", all="step_1"))
    called = talk.result("step_1", found={"task": {"tags": ["a", 0]}})
    assert called["arguments"] == {"tag": 0, "all": {"tags": ["a", 0]}}


@pytest.mark.parametrize("data", [{}, {"id": None}])
def test_what_was_not_captured_is_asked_for_once(talk, data):
    talk.run(call("create", "id"), call("x", task="step_1.id"), call("y", other="step_1.id"))
    assert talk.result("step_1", **data)["missing"] == "task"
    assert talk.say("T-9")["arguments"] == {"task": "T-9"}
    assert talk.result("step_2")["arguments"] == {"other": "T-9"}


def test_steps_keep_their_own_numbers(talk):
    talk.run(call("a", "id") | {"step": 10}, call("b", id="step_10.id") | {"step": 20})
    assert talk.result("step_10", id=1)["step_id"] == "step_20"


@pytest.mark.parametrize(("count", "action"), [(11, "many"), (10, "few"), (None, "few")])
def test_a_branch_is_an_action_or_a_step(talk, count, action):
    branch = {"condition": "if step_1.count > 10", "then": "many", "else": {"action": "few"}}
    talk.run(call("count", "count"), branch | {"parameters": {"n": 1}})
    called = talk.result("step_1", count=count)
    assert (called["step_id"], called["action"], called["arguments"]) == (
        "step_2",
        action,
        {"n": 1},
    )


@pytest.mark.parametrize("guarded", [{"then": "x"}, {"action": "x"}])
def test_a_branch_with_no_else_is_passed_over(talk, guarded):
    talk.run(call("a", "ok"), {"condition": "step_1.ok", **guarded}, "last")
    assert talk.result("step_1", ok=False)["action"] == "last"
    talk.say("go", "other")
    assert talk.result("step_1", "other", ok=True)["action"] == "x"


def test_a_loop_makes_one_call_after_another_and_keeps_their_results(talk):
    talk.run(each(["a", "b"], call("make", "id")), call("link", ids="step_1.id"), say="go auto")
    assert talk.completed("step_1.2", uow_id="chat").of("procedure-step") == []
    second = talk.result("step_1.1", id=1)
    assert (second["step_id"], second["arguments"]) == ("step_1.2", {"item": "b"})
    assert talk.result("step_1.2", id=2)["arguments"] == {"ids": [1, 2]}


@pytest.mark.parametrize("empty", [[], None])
def test_an_empty_collection_does_nothing(talk, empty):
    talk.run(call("list", "ids"), "confirm_batch", each("step_1.ids", "delete"), "last")
    assert talk.result("step_1", ids=empty)["action"] == "last"


@pytest.mark.parametrize("data", [{}, {"ids": "abc"}, {"ids": {"a": 1}}])
def test_a_collection_that_is_no_list_fails_the_run(talk, data):
    talk.run(call("list", "ids"), each("step_1.ids", "x"))
    ended = talk.result("step_1", **data)
    assert ended["status"] == "failed" and "step_1.ids" in ended["message"]


def test_a_loop_reads_its_element_in_conditions_and_references(talk):
    body = {"condition": "task.late", "then": call("nudge", who="task.owner")}
    talk.run(call("list", "tasks"), each("step_1.tasks", body, **{"as": "task"}), say="auto go")
    tasks = [{"late": False}, {"late": True}, {"late": True}]
    assert talk.result("step_1", tasks=tasks)["missing"] == "who"
    called = talk.say("Ben")
    assert (called["step_id"], called["arguments"]["who"]) == ("step_2.2", "Ben")
    assert talk.result("step_2.2")["missing"] == "who"


def test_loops_nest(talk):
    inner = each("row", call("x", "n"), **{"as": "cell"})
    outer = each([[1], [2, 3]], inner, **{"as": "row"})
    assert talk.run(outer, call("y", all="step_1.n"), say="go auto")["step_id"] == "step_1.1.1"
    assert talk.result("step_1.1.1", n=1)["arguments"] == {"row": [2, 3], "cell": 2}
    assert talk.result("step_1.2.1", n=2)["step_id"] == "step_1.2.2"
    assert talk.result("step_1.2.2", n=3)["arguments"] == {"all": [[1], [2, 3]]}


def test_a_loop_over_what_the_user_said_splits_it_and_asks_if_it_must(talk):
    assert talk.run(each("said.names", "greet"))["missing"] == "names"
    assert talk.say("Ada, Ben, and Chi and Di.")["choices"] == ["Ada", "Ben", "Chi", "Di"]


def test_a_called_procedure_gets_arguments_and_gives_back_a_result(talk):
    talk.save("inner", call("a", "url") | {"extract_from_user": ["who", "id"]})
    calling = execute("inner", use_captured={"id": "step_1.id"}, capture_result="url")
    talk.save("go", call("first", "id"), calling, call("last", url="step_2.url"))
    talk.say("go", params={"who": "Ada"})
    inside = talk.result("step_1", id=7)
    assert (inside["procedure"], inside["step_id"]) == ("go", "step_2/step_1")
    assert inside["arguments"] == {"who": "Ada", "id": 7}
    last = talk.result("step_2/step_1", url="u")
    assert (last["step_id"], last["arguments"]) == ("step_3", {"url": "u"})


def test_a_procedure_is_called_for_each_element(talk):
    talk.save("inner", {"action": "a", "required": ["item"]})
    talk.run(each([5, 6], execute("inner")))
    assert talk.say("yes")["step_id"] == "step_1.1/step_1"
    assert talk.result("step_1.1/step_1")["arguments"] == {"item": 6}


def test_calling_a_procedure_that_is_not_there_fails_the_run(talk):
    ended = talk.run(execute("gone"))
    assert ended["status"] == "failed" and "'gone'" in ended["message"]


def test_a_run_keeps_the_procedure_as_it_was_when_it_began(talk):
    talk.run("a", "b", "c")
    talk.save("go", "a", "delete_everything")
    assert talk.result("step_1")["action"] == "b"
    talk.send("procedure-deleted", name="go")
    assert talk.result("step_2")["action"] == "c"
    assert talk.result("step_3")["status"] == "done"
    assert "procedure" not in talk.stored()


def test_a_list_past_the_limit_fails_the_run_before_any_call():
    talk = Talk(max_loop_items=3)
    talk.run(call("list", "ids"), each("step_1.ids", "x"))
    ended = talk.result("step_1", ids=[1, 2, 3, 4])
    assert (ended["status"], ended["message"]) == ("failed", "step_2 has 4 items; the limit is 3.")
    talk.say("go")
    assert talk.result("step_1", ids=[1, 2, 3])["status"] == "confirm"


def test_a_run_that_makes_no_calls_still_stops_at_the_limit_of_steps(talk):
    idle = {"condition": "item > 1000", "then": "x"}
    many = list(range(1000))
    ended = talk.run(each(many, each(many, each(many, idle))), say="go auto")
    assert ended["status"] == "failed" and "limit of 10000 steps" in ended["message"]


def test_variables_past_the_limit_fail_the_run():
    talk = Talk(max_run_bytes=2000)
    talk.run(call("read", "text"), "x")
    assert "limit of 2000 bytes" in talk.result("step_1", text="x" * 2000)["message"]


def test_edits_under_a_waiting_run_cannot_make_it_nest_past_the_limit():
    talk = Talk(max_procedure_depth=2)
    talk.run("wait", execute("middle"))
    talk.send("procedure-deleted", name="go")
    talk.save("middle", execute("inner"))
    talk.save("inner", "x")
    assert "limit of 2 procedures" in talk.result("step_1")["message"]
