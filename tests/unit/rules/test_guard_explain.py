"""Explanations and conflicts of guards, held against what the rules really do."""

from itertools import product

import orjson
import pytest

from habitus.memory.rules.approvals.wording import history
from habitus.memory.rules.explain import approvals_of
from habitus.memory.rules.reports import rule_impact
from habitus.memory.rules.rulebooks import Rulebook
from habitus.schemas.decode import decode_event
from tests.support.guard_rules import LARGE, TENANT, approving, guard, save
from tests.support.rules import now, on_step, where, written
from tests.support.story import Story
from tests.unit.rules.test_rule_conflicts import conflicts
from tests.unit.rules.test_rule_explain import explain
from tests.unit.rules.test_shared_explain import whys

BIG = {"amount": 5000}
PAY = on_step("pay")
SKIP = written("r", "conditional_skip", PAY, "skip")
RETRY = written("retry", "auto_retry", {}, "retry")
WAYS_ROUND = [
    SKIP,
    written("r", "data_fallback", PAY, "fallback", default=0),
    written("r", "cache_result", PAY, "cache"),
]


def told(story, step):
    event = decode_event(orjson.dumps(step.event), story.simulator.policy, time=0)
    return list(map(history, story.read(lambda reader: approvals_of(reader, event))))


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (BIG, ", since amount > 1000"),
        ({}, ": amount is absent, so the guard holds"),
        ({"amount": "lots"}, ": amount is no number, so the guard holds"),
    ],
)
def test_it_says_whom_the_guard_asked_and_why_as_the_guard_then_was(story, data, why):
    save(story, guard(approvers=["ada", "bo", "cy", "di"], quorum=2))
    step = story.started("pay", data=data)
    save(story, guard(trigger=on_step("other")))
    assert whys(story, step) == {"g": ("decided", f"it had to ask 2 of bo, cy and di{why}")}


@pytest.mark.parametrize("rule", WAYS_ROUND)
def test_it_names_the_guard_for_which_a_rule_was_passed_over(story, rule):
    save(story, rule, guard())
    why = 'only approve gets past an approval step, and the guard "g" made it one'
    assert whys(story, story.started("pay", data=BIG))["r"] == ("passed_over", why)


def test_several_guards_are_told_with_who_decided(story):
    last = guard("h", approvers=["di"]) | {"priority": 1}
    save(story, guard(approvers=["bo", "cy"], quorum=2), last, approving())
    step = story.started("pay", data=BIG)
    assert whys(story, step) == {
        "auto": ("passed_over", 'it would get past the guard "g"'),
        "g": ("decided", "it had to ask bo and cy, since amount > 1000"),
        "h": ("acted", "after the first question it was to ask di, since amount > 1000"),
    }
    assert told(story, step) == ["Under the guard g: nobody answered; the question is still open."]
    for person in ("cy", "bo"):
        story.answer(step, "approve", decided_by=person)
    story.answer(step, "reject", decided_by="di", request_id=f"{step.id}:2")
    assert told(story, step) == [
        "Under the guard g: cy approved and bo approved.",
        "Under the guard h: di rejected.",
    ]


def test_a_covered_retry_says_whose_approval_it_has(story):
    save(story, guard(approvers=["bo"]), RETRY)
    story.answer(story.started("pay", data=BIG, uow_id="u"), "approve", decided_by="bo")
    story.failed("pay", "429", uow_id="u")
    again = story.started("pay", data=BIG, uow_id="u", attempt=2)
    assert (again.verdict, explain(story, again)["covered_by"]) == ("approve", ["bo"])
    assert "an earlier approval covers" in whys(story, again)["g"][1]


def test_a_failure_is_explained_by_what_its_start_was(story):
    fallback = written("r", "use_fallback_plugin", PAY, "fallback", plugin="other")
    save(story, guard(approvers=["bo"]), fallback)
    story.started("pay", data=BIG, uow_id="u")
    failed = story.failed("pay", "429", uow_id="u")
    assert failed.verdict == "fail"
    assert whys(story, failed)["r"] == ("passed_over", "only approve gets past an approval step")


def test_a_guard_in_shadow_tells_whom_it_would_ask(story):
    save(story, guard(approvers=["bo"]) | {"status": "shadow"})
    step = story.started("pay", data=BIG)
    assert (step.verdict, step.command["shadow"][0]["verdict"]) == ("proceed", "wait")
    why = "in shadow; on its own it would ask bo, since amount > 1000"
    assert whys(story, step) == {"g": ("shadow", why)}


def test_a_rejection_does_not_count_against_the_guard(story):
    save(story, guard(approvers=["bo"]) | {"scope": "user"})
    for _ in range(12):
        story.answer(step := story.started("pay", data=BIG), "reject", decided_by="bo")
        assert not story.end(step.event["uow_id"], "FAILED").of("notification")
    impact = story.read(lambda reader: rule_impact(reader, Rulebook.of("ada"), "g", now(story)))
    assert (impact["applied_count"], impact["failure_count"]) == (12, 0)


PLACES = [{"scope": "user"}, TENANT, TENANT | {"enforced": True}]


@pytest.mark.parametrize("rival", [approving("r"), SKIP])
def test_conflict_and_explanation_agree_with_the_command_wherever_the_two_stand(rival):
    seen = set()
    for ours, theirs, priority, params in product(
        PLACES, PLACES, (99, 100, 101), ({}, {"approvers": ["bo"]})
    ):
        story, both = Story(), [guard(**params) | ours, rival | theirs | {"priority": priority}]
        both.sort(key=lambda rule: rule["scope"] == "user")  # only a user's is set beside all
        (conflict,) = save(story, *both).one("rule-changed")["conflicts"]
        step = story.started("pay", data=BIG)
        seen.add(asks := step.verdict in ("ask", "wait"))
        assert ("it asks, and" in conflict["resolution"]) == asks, conflict
        outcomes = {name: outcome for name, (outcome, _) in whys(story, step).items()}
        winner, loser = "gr" if asks else "rg"
        assert outcomes == {winner: "decided", loser: "passed_over"}
    assert seen == {True, False}


def paying(*test):
    return on_step("pay", data_pattern=where("amount", *test))


@pytest.mark.parametrize(
    ("trigger", "other", "found"),
    [
        *((LARGE, rule, "contradictory_action") for rule in WAYS_ROUND),
        (LARGE, approving("r", paying("<", 50)), None),
        (LARGE, approving("r", paying("<", 2000)), "contradictory_action"),
        (LARGE, SKIP | {"trigger_condition": paying("empty")}, "contradictory_action"),
        (paying("==", 5), SKIP | {"trigger_condition": paying("==", "5")}, "contradictory_action"),
        (paying("==", 5), SKIP | {"trigger_condition": paying("==", 6)}, None),
        (LARGE, SKIP | {"action": {"type": "stop"}, "enforced": True}, None),
        (LARGE, written("r", "use_fallback_plugin", PAY, "fallback", plugin="x"), None),
        (LARGE, guard("r", approvers=["cy"]) | {"enforced": True}, None),
        (LARGE, guard("r"), "redundant"),
    ],
)
def test_what_conflicts_with_a_guard_whichever_is_saved_first(trigger, other, found):
    ours, theirs = guard(trigger=trigger), other | TENANT
    for first, second in ((ours, theirs), (theirs, ours)):
        assert conflicts(save(Story(), first, second)) == [(found, first["id"])] * bool(found)


def test_a_path_with_two_meanings_is_not_said_to_be_no_number(story):
    save(story, guard(trigger=on_step("pay", data_pattern=where("a.b", ">", 1000))))
    step = story.started("pay", data={"a.b": 5, "a": {"b": 5000}})
    assert "a.b could mean two fields, so the guard holds" in whys(story, step)["g"][1]
