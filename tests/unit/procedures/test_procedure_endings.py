import pytest

from habitus.memory.procedures import queries
from tests.support.talk import call, execute

EMPTY_IDS = {"data_pattern": {"field": "ids", "operator": "empty"}}


def steps_of(caused):
    return [step["status"] for step in caused.of("procedure-step")]


def test_a_failure_ends_the_run_and_no_later_step_is_called(talk):
    talk.run("a", "b")
    error = {"code": 404, "message": "no row for secret"}
    ended = talk.failed("step_1", uow_id="chat", error=error).one("procedure-step")
    assert (ended["status"], ended["message"]) == ("failed", "a failed with 404.")
    assert steps_of(talk.completed("step_1", uow_id="chat")) == []


def test_a_retry_keeps_the_run_waiting_until_its_attempts_run_out(talk):
    talk.rule("r", "auto_retry", {"error_pattern": "500"}, "retry", {"max_attempts": 1})
    talk.run("a")
    assert steps_of(talk.failed("step_1", 500, uow_id="chat")) == []
    assert talk.say("hello?")["status"] == "busy"
    assert steps_of(talk.failed("step_1", 500, uow_id="chat")) == ["failed"]


def test_a_fallback_plugin_fails_the_run_like_any_other_answer(talk):
    talk.rule("r", "use_fallback_plugin", {"error_pattern": "500"}, "fallback", {"plugin": "b"})
    talk.run("a")
    assert steps_of(talk.failed("step_1", 500, uow_id="chat")) == ["failed"]


def test_only_the_result_of_the_call_that_is_out_moves_the_run(talk):
    talk.run("a", "b", "c")
    assert steps_of(talk.started("step_1", uow_id="chat")) == []
    assert steps_of(talk.completed("step_1", uow_id="elsewhere")) == []
    assert steps_of(talk.failed("step_2", uow_id="chat")) == []
    talk.result("step_1")
    assert steps_of(talk.completed("step_1", uow_id="chat")) == []


@pytest.mark.parametrize(
    ("action", "status"), [("stop", "failed"), ("skip_remaining", "done"), ("skip", "call")]
)
def test_a_rule_about_a_result_decides_what_follows(talk, action, status):
    talk.rule("r", "skip_on_empty", EMPTY_IDS, action)
    talk.run("a", call("b", "ok"), success_criteria="step_2.ok")
    assert talk.result("step_1", ids=[])["status"] == status


def test_a_rule_that_stops_a_call_at_its_start_fails_the_run(talk):
    talk.rule("r", "conditional_skip", {"step_pattern": "step_1"}, "stop")
    talk.run("a")
    assert steps_of(talk.started("step_1", uow_id="chat")) == ["failed"]


def test_a_rejected_approval_fails_the_run_and_an_approved_one_waits_for_its_result(talk):
    talk.run("a", "b")
    assert steps_of(talk.answer(talk.approval("step_1", uow_id="chat"), "approve")) == []
    talk.result("step_1")
    assert steps_of(talk.answer(talk.approval("step_2", uow_id="chat"), "reject")) == ["failed"]


def test_a_fallback_default_is_captured_for_its_own_field_alone(talk):
    talk.rule("r", "data_fallback", EMPTY_IDS, "fallback", {"default": [1]})
    talk.run(call("a", "ids"), call("b", "n"), call("c", ids="step_1.ids", n="step_2.n"))
    talk.result("step_1", ids=[])
    assert talk.result("step_2", ids=[], n=0)["arguments"] == {"ids": [1], "n": 0}


@pytest.mark.parametrize(
    ("choice", "status"), [("continue", "call"), ("stop", "failed"), ("skip", "done")]
)
def test_a_rules_question_holds_the_run_until_the_answer(talk, choice, status):
    talk.run(call("a", "id"), call("b", id="step_1.id"))
    asked = talk.completed("step_1", uow_id="chat", data={"id": 7}, expects=["ids"])
    assert (asked.verdict, steps_of(asked)) == ("ask", [])
    assert steps_of(talk.completed("step_1", uow_id="chat", data={"id": 8})) == []
    assert talk.say("yes")["status"] == "busy"
    step = talk.answer(asked, choice).one("procedure-step", status=status)
    assert step.get("arguments") == ({"id": 7} if status == "call" else None)


def test_a_second_question_holds_it_again(talk):
    talk.run("a", "b")
    asked = talk.completed("step_1", uow_id="chat", expects=["x", "y"])
    assert steps_of(talk.answer(asked, "continue")) == []
    assert steps_of(talk.answer(asked, "continue", request_id=f"{asked.id}:2")) == ["call"]


def test_an_answer_meant_for_a_cancelled_run_does_not_move_the_next(talk):
    talk.run("a", "b")
    asked = talk.completed("step_1", uow_id="chat", expects=["x"])
    assert talk.say("cancel")["status"] == "cancelled"
    talk.say("go")
    assert steps_of(talk.answer(asked, "stop")) == []


@pytest.mark.parametrize(("state", "status"), [("open", "done"), ("shut", "failed")])
def test_criteria_that_parse_must_hold_at_the_end(talk, state, status):
    workflow = {"steps": [call("a", "state")], "success_criteria": "step_1.state == 'open'"}
    talk.run(workflow=workflow)
    assert talk.result("step_1", state=state)["status"] == status


@pytest.mark.parametrize("prose", ["Tool returns success=true", "report.pdf exists", "False"])
def test_other_criteria_are_only_text(talk, prose):
    assert prose in talk.run("a", success_criteria=prose)["prompt"]
    assert talk.result("step_1")["status"] == "done"


def test_a_called_procedure_that_misses_its_criteria_fails_and_counts_for_both(talk):
    talk.save("inner", call("a", "ok"), success_criteria="step_1.ok")
    talk.run(execute("inner"), "never")
    assert talk.result("step_1/step_1", ok=False)["status"] == "failed"
    listed = talk.read(lambda reader: queries.procedures(reader, "ada"))
    assert [(p["times_used"], p["success_rate"]) for p in listed] == [(1, 0), (1, 0)]


def test_metrics_count_starts_leave_out_cancelled_runs_and_survive_an_edit(talk):
    talk.run("a")
    assert talk.say("cancel")["metrics"] == {
        "times_used": 1,
        "success_rate": 1,
        "avg_duration_ms": 0,
    }
    talk.say("go")
    talk.later(seconds=2)
    talk.result("step_1")
    talk.run("b", times_used=99, success_rate=0.1)
    ended = talk.failed("step_1", uow_id="chat").one("procedure-step")
    assert ended["metrics"] == {"times_used": 3, "success_rate": 0.5, "avg_duration_ms": 2000}


@pytest.mark.parametrize("step", ["a", "delete", {"action": "a", "required": ["x"]}])
def test_a_run_that_nobody_answers_expires(talk, step):
    talk.run(step)
    talk.later(days=6)
    assert steps_of(talk.tick()) == []
    talk.later(days=1)
    expired = talk.tick().one("procedure-step", status="cancelled")
    assert expired["metrics"]["success_rate"] == 1
    assert talk.say("yes")["status"] == "no_match"


def test_an_answer_gives_the_run_more_time(talk):
    talk.run("a", "b")
    talk.later(days=6)
    talk.result("step_1")
    talk.later(days=6)
    assert steps_of(talk.tick()) == []


def test_a_question_that_times_out_fails_the_run_that_it_held(talk):
    talk.run("a")
    talk.completed("step_1", uow_id="chat", expects=["x"])
    talk.later(days=20)
    assert steps_of(talk.tick()) == ["failed"]


@pytest.mark.parametrize(("status", "ending"), [("COMPLETED", "cancelled"), ("FAILED", "failed")])
def test_a_run_ends_with_its_uow_and_another_may_follow(talk, status, ending):
    talk.run("a")
    assert steps_of(talk.end("chat", status)) == [ending]
    talk.say("go")
    assert talk.result("step_1")["status"] == "done"


@pytest.mark.parametrize("last", ["result", "failure", "cancel", "tick", "uow"])
def test_variables_are_kept_only_while_the_run_lasts(talk, last):
    talk.save("go", call("a", "wanted"), "b")
    talk.say("go utterance-secret", params={"who": "param-secret"})
    talk.result("step_1", wanted="kept-secret", other="unwanted-secret")
    assert "kept-secret" in talk.stored()
    assert "unwanted-secret" not in talk.stored() and "utterance-secret" not in talk.stored()
    talk.later(days=8)
    {
        "result": lambda: talk.result("step_2"),
        "failure": lambda: talk.failed("step_2", uow_id="chat"),
        "cancel": lambda: talk.say("cancel"),
        "tick": talk.tick,
        "uow": lambda: talk.end("chat"),
    }[last]()
    assert "secret" not in talk.stored()


def test_a_host_can_read_what_each_run_waits_for(talk):
    talk.run(call("a") | {"parameters": {"n": 1}})
    [run] = talk.read(lambda reader: queries.runs(reader, "ada"))
    assert (run["uow_id"], run["step_id"], run["arguments"]) == ("chat", "step_1", {"n": 1})


def test_a_step_outside_any_run_reads_no_row_of_procedures(talk, monkeypatch):
    talk.run("a")
    source, read = talk.simulator.source, []
    for name in ("load", "scan"):
        real = getattr(source, name)
        monkeypatch.setattr(
            source, name, lambda wanted, real=real: read.extend(wanted) or real(wanted)
        )
    talk.simulator.forget()
    talk.started("other", uow_id="elsewhere")
    talk.completed("other", uow_id="elsewhere")
    tables = {address[0] for address in read}
    assert "uow" in tables and not [t for t in tables if t.startswith(("procedure", "trail"))]
