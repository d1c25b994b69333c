"""Files of rules, and the commands that need no services."""

import json
from pathlib import Path

import pytest

from habitus.cli.commands.decisions import condition
from habitus.cli.main import run
from habitus.cli.rules.changing import patch
from habitus.cli.rules.text import as_yaml
from habitus.memory.rules.transfer import check_room, checked_rules, export_rules
from habitus.memory.rules.types import RULE_TYPES
from habitus.schemas.errors import HabitusError, Refusal
from habitus.schemas.policy import Policy
from habitus.service.importers.documents import read_document
from tests.support.rules import on_step, skip, where, written
from tests.support.story import Story

EXAMPLES = Path(__file__).parents[3] / "examples" / "rules"
RULE, EVENTS = str(EXAMPLES / "small-claims.yaml"), str(EXAMPLES / "claims.jsonl")
SKIP = written("r", "conditional_skip", on_step("a"), "skip")


def test_the_starter_file_has_a_good_rule_of_each_type(capfd):
    assert run(["rules", "check", str(EXAMPLES / "starter.yaml"), "--json"]) == 0
    assert {rule["rule_type"] for rule in json.loads(capfd.readouterr().out)} == set(RULE_TYPES)


def test_every_faulty_rule_of_a_file_is_named(tmp_path, capfd):
    path = tmp_path / "rules.json"
    rules = [SKIP, SKIP, SKIP | {"id": "s", "priorty": 1}, "text"]
    path.write_text("[" + ",\n".join(map(json.dumps, rules)) + "]")
    assert run(["rules", "check", str(path)]) == 2
    assert capfd.readouterr().err.splitlines() == [
        f"{path}, line 2: id: another rule has the same id, at {path}, line 1",
        f"{path}, line 3: priorty: unknown key: did you mean priority?",
        f"{path}, line 4: expected a rule, which is a mapping of fields",
        "habitus: 3 faults. Nothing was changed.",
    ]


def test_a_rule_with_no_id_gets_the_same_one_each_time():
    rule = SKIP | {"id": None}
    forms = (rule, [rule | {"priority": "100"}], {"rules": [rule | {"status": "ACTIVE"}]})
    ids = [checked_rules(form, Policy())[0]["id"] for form in forms]
    assert ids[0] and len(set(ids)) == 1


def test_room_is_checked_for_the_new_rules_only():
    story = Story(max_rules_per_user=2)
    skip(story, "r", "a")
    story.read(lambda reader: check_room(reader, "ada", [{"id": "r"}, {"id": "s"}]))
    with pytest.raises(Refusal, match="that would make 3"):
        story.read(lambda reader: check_room(reader, "ada", [{"id": "s"}, {"id": "t"}]))


def test_an_export_comes_back_the_same_with_its_ties_in_order(story, tmp_path):
    tricky = ["1e3", "007", "no", "True", "null", "", " x", "a: b", "é\n\t", "*", 1e-7, 5, None]
    story.rule("z", "conditional_skip", {"data_pattern": where("x", "in", tricky)}, "skip")
    story.rule("a", "data_fallback", {}, "fallback", {"default": None}, expires_at="2030-01-01")
    exported = story.read(lambda reader: export_rules(reader, "ada"))
    (path := tmp_path / "rules.yaml").write_text(as_yaml(exported))
    assert read_document(str(path)) == exported
    assert [rule["id"] for rule in checked_rules(exported, Policy())] == ["z", "a"]


def test_a_backtest_of_a_file_needs_no_services(capfd):
    assert run(["backtest", RULE, "--events", EVENTS]) == 0
    printed = capfd.readouterr().out
    assert "Questions spared: 3 (5 before, 2 after)." in printed
    assert "It would approve 1 step that a person rejected." in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["backtest", RULE], "either --since or --events"),
        (["backtest", RULE, "--events", RULE], "holds no events"),
        (["explain", "answer-1", "--events", EVENTS], "no valid step event answer-1"),
        (["rules", "--tenant", "t", "list"], "put the options after"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause, capfd):
    assert run(arguments) == 2
    assert cause in capfd.readouterr().err


def test_an_event_of_a_file_is_explained(story, tmp_path, capfd):
    skip(story, "r", "a")
    step = story.started("a")
    (path := tmp_path / "events.json").write_text(json.dumps(story.events))
    assert run(["explain", step.id, "--events", str(path)]) == 0
    assert "Rule r was written by a person" in capfd.readouterr().out


def test_edits_and_conditions_can_be_typed():
    typed = ["priority=5", "action.params.a=x=y", "action.params.b=[1]", "name=null"]
    params = {"a": "x=y", "b": [1]}
    assert patch(typed) == {"priority": 5, "action": {"params": params}, "name": None}
    assert condition("sum<=9.5") == where("sum", "<=", 9.5)
    assert condition('unit in ["EUR"]') == where("unit", "in", ["EUR"])
    for vague in ("sum =< 9", "sum <> 9", "small"):
        with pytest.raises(HabitusError, match="--when"):
            condition(vague)
