import pytest

from habitus.memory.procedures import queries
from tests.support.talk import Talk, call, each, execute, written


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([], "workflow.steps"),
        ([{}], "steps.0.action: required"),
        ([call("a", id="step_2.id"), call("b", "id")], "use_captured.id: 'step_2' is not an"),
        ([call("a", "id", id="step_1.id")], "'step_1' is not an earlier step"),
        ([call("a", id="item.id")], "'item' is not an earlier step"),
        ([each("step_9.ids", "a")], "steps.0.collection"),
        ([each([1], call("a", id="step_3.id"))], "steps.0.do.use_captured.id"),
        ([{"action": "for_each", "do": "a"}], "needs collection and do"),
        ([{"action": "a", "do": "b"}], "only for_each"),
        ([{"condition": "step_2.n > 1", "then": "a"}], "steps.0.condition"),
        (["a", {"condition": "step_1.n >> 1", "then": "a"}], "steps.1.condition"),
        (["a", {"condition": "step_1.n", "else": call("b", n="step_5")}], "steps.1.else"),
        (["a", {"condition": "step_1.n"}], "steps.1.then: required"),
        ([{"then": "a"}], "condition: required"),
        ([{"action": "execute_workflow"}], "workflow_name: required"),
        (["a", {"step": 1, "action": "b"}], "already a step_1"),
        ([{"action": "a", "wait_for_usr": True}], "did you mean wait_for_user?"),
        ([{"action": "a", "waitForUser": True}], "did you mean wait_for_user?"),
    ],
)
def test_a_broken_step_is_refused_with_its_place(talk, steps, fault):
    assert fault in talk.refused("go", *steps)
    assert talk.say("go")["status"] == "no_match"


@pytest.mark.parametrize("pattern", ["(", r"(a)\1", "a(?=b)", "", None, "x" * 5000])
def test_a_bad_trigger_is_refused(talk, pattern):
    assert "trigger_pattern" in talk.refused("go", "a", trigger_pattern=pattern)


def test_criteria_may_not_name_an_unknown_step(talk):
    assert "success_criteria" in talk.refused("go", "a", success_criteria="step_2.ok == true")


def test_a_cycle_is_refused_and_the_saved_procedure_stays(talk):
    assert talk.save("alpha", execute("beta")) == ["unknown_procedure"]
    talk.save("beta", "x")
    talk.save("gamma", execute("alpha"))
    hidden = each([1], {"condition": "item", "then": execute("gamma")})
    assert "alpha -> beta" in talk.refused("beta", hidden)
    assert talk.say("gamma")["step_id"] == "step_1/step_1/step_1"


@pytest.mark.parametrize("last", [0, 4, 8])
def test_a_chain_of_nine_is_refused_whichever_link_comes_last(talk, last):
    def link(n):
        return execute(f"p{n + 1}") if n < 8 else "x"

    saved = [n for n in range(9) if n != last]
    outcomes = [
        talk.send("procedure-saved", procedure=written(f"p{n}", link(n)), refusable=True)
        for n in [*saved, last]
    ]
    [detail] = [letter["detail"] for caused in outcomes for letter in caused.of("dead-letter")]
    assert "9 procedures deep; the limit is 8" in detail


def test_a_user_has_a_limited_number():
    talk = Talk(max_procedures_per_user=1)
    talk.save("one", "a")
    talk.save("one", "b")
    refused = talk.send("procedure-saved", procedure=written("two", "a"), refusable=True)
    assert refused.refusal["reason"] == "too_large"


def test_a_save_can_be_told_not_to_replace(talk):
    talk.save("go", "a")
    again = talk.send(
        "procedure-saved", procedure=written("go", "b"), replace=False, refusable=True
    )
    assert "in use" in again.refusal["detail"]


def test_a_deleted_procedure_is_gone_with_its_metrics(talk):
    talk.run("a")
    talk.result("step_1")
    talk.send("procedure-deleted", name="go").one("procedure-changed", change="deleted")
    assert (
        talk.send("procedure-deleted", name="go", refusable=True).refusal["reason"] == "not_found"
    )
    talk.run("a")
    assert talk.result("step_1")["metrics"]["times_used"] == 1


def test_an_example_that_the_trigger_misses_is_a_warning(talk):
    assert talk.save("deploy", "a", examples=["Deploy now"]) == []
    assert talk.save("deploy", "a", examples=["Deploy now", "Ship it"]) == ["example_missed"]
    assert talk.say("deploy")["status"] == "call"


@pytest.mark.parametrize("trigger", [".*", "deploy|", "e", "create.*task"])
def test_a_trigger_that_is_too_broad_is_a_warning(talk, trigger):
    assert talk.save("p", "create_task", "start_task", trigger=trigger) == ["too_broad"]


def test_a_trigger_that_names_the_chain_is_not_too_broad(talk):
    assert talk.save("p", "create", "start", trigger=r"create.*task.*(?:then|and)\s+start") == []
    assert talk.save("q", "create", trigger="create.*task") == []


def test_taking_anothers_example_is_a_warning_whichever_is_saved_last(talk):
    talk.save("weekly report", "a", examples=["Send the weekly report"])
    assert talk.save("report", "a") == []
    assert talk.save("report", "a", priority=1) == ["takes_example"]
    assert talk.save("weekly report", "a", examples=["The weekly report"]) == ["loses_example"]


def test_likely_slips_are_warnings(talk):
    assert talk.save("pp", call("a", "id"), call("b", id="step_1.key")) == ["not_captured"]
    assert talk.save("pp", "a", "confirm_selection") == ["not_captured"]
    assert talk.save("pp", {"action": "a", "colour": "red"}) == ["unknown_key"]
    assert talk.save("pp", "a", success_criteria="step_1.ok = 1") == ["criteria_not_checked"]


def test_what_is_listed_can_be_saved_again_as_it_is(talk):
    talk.save("deploy", "a", memory_type="procedural", rule_type="workflow", last_used=None)
    [listed] = talk.read(lambda reader: queries.procedures(reader, "ada"))
    assert talk.send("procedure-saved", procedure=listed).one("procedure-changed")["warnings"] == []
    assert talk.read(lambda reader: queries.procedure(reader, "ada", "deploy")) == listed


def test_an_export_brings_along_what_is_called(talk):
    for name, step in {"aa": execute("bb"), "bb": execute("cc"), "cc": "x", "dd": "x"}.items():
        talk.save(name, step)
    exported = talk.read(lambda reader: queries.definitions(reader, "ada", ["aa"]))
    assert [procedure["name"] for procedure in exported] == ["aa", "bb", "cc"]
