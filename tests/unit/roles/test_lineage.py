from dataclasses import astuple

import pytest

from habitus.memory.roles.queries import explain
from habitus.schemas.errors import Refusal
from tests.support.memory_story import TEAM, keys, notes

RULE = "rule:inbox_list:mails"


def grow(story, **parents):
    """Each key is taught by a UOW that used the keys named for it."""
    for key, used in parents.items():
        story.teach("ada", used=used.split(), **{key: 1})


def hand_over(story, used, used_in, key, role_id):
    insight = {"key": key, "value": 1, "role_id": role_id}
    return story.work("ada", used_memory=[used], role_id=used_in, insights=[insight])


def spoiled(story, *used):
    return keys(story.spoil("ada", *used).changes("quarantined"))


def released(story, key):
    return keys(story.release(key).changes("released"))


def explained(story, key, digest=None):
    return story.read(lambda reader: explain(reader, "buyer", key, digest))


def test_quarantine_runs_down_the_lineage_and_not_up(story):
    grow(story, a="", b="a", c="b", d="c")
    assert spoiled(story, "b") == ["b", "c", "d"]
    assert released(story, "b") == ["b", "c", "d"]


def test_a_lineage_may_be_deeper_than_the_stack(story):
    grow(story, k0="", **{f"k{number + 1}": f"k{number}" for number in range(1100)})
    assert len(spoiled(story, "k0")) == len(released(story, "k0")) == 1101


@pytest.mark.parametrize("order", [1, -1])
def test_one_independent_teacher_clears_a_pattern(story, order):
    grow(story, a="")
    for actor, used in [("ada", ["a"]), ("ben", None)][::order]:
        story.teach(actor, used=used, b=1)
    assert spoiled(story, "a") == ["a"]


def test_only_the_keys_that_every_teacher_used_are_parents(story):
    grow(story, a="", b="", c="a b")
    story.teach("ben", b=1)
    story.teach("ben", used=["b"], c=1)
    assert spoiled(story, "a") == ["a"]
    assert spoiled(story, "b") == ["b", "b", "c", "c"]


def test_a_correction_of_a_key_is_not_derived_from_that_key(story):
    for actor in TEAM:
        story.teach(actor, tip=1)
    story.teach("fay", used=["tip"], tip=2)
    story.spoil("ada", "tip")
    assert story.sees("fay") == {"tip": 2}


def test_a_diamond_is_quarantined_and_released_once(story):
    grow(story, top="", left="top", right="top", bottom="left right")
    assert spoiled(story, "top") == released(story, "top") == ["bottom", "left", "right", "top"]


def test_a_child_of_two_toxic_keys_waits_for_both(story):
    grow(story, a="", b="", child="a b", grandchild="child")
    story.spoil("ada", "a")
    story.spoil("ada", "b")
    assert released(story, "a") == ["a"]
    assert released(story, "b") == ["b", "child", "grandchild"]


def test_a_child_that_failed_itself_stays_when_its_parent_is_released(story):
    grow(story, a="", b="a", c="b")
    story.spoil("ada", "a")
    story.spoil("ada", "b")
    assert released(story, "a") == ["a"]
    assert released(story, "b") == ["b", "c"]


def test_a_child_can_be_released_without_its_parent(story):
    grow(story, a="", b="a", c="b")
    story.spoil("ada", "a")
    assert released(story, "b") == ["b", "c"]


def test_a_cycle_does_not_hold_itself_in_quarantine(story):
    grow(story, top="", b="")
    story.check_out("ada", uow_id="slow")
    story.teach("ada", b=2)  # the first b is gone, and can be learned again from what it led to
    story.end("slow", used_memory=["top", "b"], insights=notes(a=1))
    grow(story, b="a")
    assert [len(explained(story, key).values[0].pattern.derived_from) for key in "ab"] == [2, 1]
    assert spoiled(story, "top") == released(story, "top") == ["a", "b", "top"]


def test_what_is_learned_from_a_key_already_in_quarantine_is_born_there(story):
    grow(story, a="")
    story.spoil("ada", "a")
    taught = story.teach("ada", used=["a"], b=1)
    assert [change["change"] for change in taught.of("memory-changed")] == ["quarantined"]
    assert released(story, "a") == ["a", "b"]


def test_what_is_learned_from_a_healthy_value_of_that_key_is_not(story):
    grow(story, a="")
    story.teach("ben", a=2)
    story.spoil("ada", "a")
    assert story.teach("ben", used=["a"], b=1).changes("harvested")


def test_lineage_crosses_roles_and_comes_back(story):
    grow(story, a="")
    hand_over(story, "a", "buyer", "a", "audit/%2F")
    hand_over(story, "a", "audit/%2F", "c", "buyer")
    assert spoiled(story, "a") == released(story, "a") == ["a", "a", "c"]


def test_another_role_cannot_learn_from_a_key_in_quarantine(story):
    grow(story, a="")
    story.spoil("ada", "a")
    hand_over(story, "a", "buyer", "b", "auditor")
    assert story.sees("ada", role_id="auditor") == {}
    assert released(story, "a") == ["a", "b"]


def test_nothing_is_left_of_a_lineage_once_its_entries_are_gone(story):
    grow(story, a="", b="a")
    hand_over(story, "b", "buyer", "c", "auditor")
    story.spoil("ada", "b")
    story.days_pass(100)
    story.days_pass(400)
    assert not story.tables() & {"entry", "pattern", "holder", "child", "heir", "reliance"}


def test_explain_names_the_teachers_of_each_value_in_order(story):
    story.teach("fay", tip=2)
    for actor in ["eve", *TEAM]:
        story.teach(actor, manual=1)
        story.teach(actor, used=["manual"], tip=1)
    common, rare = explained(story, "tip").values
    assert [teacher.context_id for teacher in common.teachers] == ["eve", *TEAM[:4]]
    assert (common.pattern.status, common.pattern.executions) == ("promoted", 6)
    assert [astuple(parent) for parent in common.pattern.derived_from] == [("buyer", "manual")]
    assert (rare.pattern.value, rare.pattern.status, rare.pattern.progress) == (2, "learning", 0.2)
    only = explained(story, "tip", rare.pattern.digest).quarantine_would_take
    assert [entry.context_id for entry in only.entries] == ["fay"]


def test_explain_says_why_a_pattern_is_in_quarantine(story):
    grow(story, a="", b="a")
    failed = story.spoil("ada", "a")
    a, b = (explained(story, key).values[0].pattern.quarantine for key in "ab")
    assert (a.uow_id, a.through) == (failed.event["uow_id"], [])
    assert (b.uow_id, b.through[0].key, b.purge_at[:10]) == (None, "a", "2026-04-01")


def test_the_preview_is_what_a_quarantine_then_takes(story):
    story.teach_rule("fay")
    story.days_pass(91)  # her entry decays, and her rule stays
    for user in TEAM:
        story.teach_rule(user)
    grow(story, habit=RULE, gone="habit", unrelated="")
    story.spoil("ada", "gone")
    hand_over(story, "habit", "buyer", "audit", "auditor")

    preview = explained(story, RULE).quarantine_would_take
    done = story.admin("memory-quarantined", RULE)
    assert [pattern.key for pattern in preview.derived] == ["habit", "audit"]
    assert sorted((e.role_id, e.context_id, e.key) for e in preview.entries) == sorted(
        (c["role_id"], c["context_id"], c["key"]) for c in done.changes("quarantined")
    )
    assert [rule.rule_id for rule in preview.rules] == [
        change["rule"]["id"] for change in done.of("rule-changed", change="disabled")
    ]
    assert (len(preview.entries), len(preview.rules)) == (8, 6)


def test_explaining_an_unknown_key_is_refused(story):
    with pytest.raises(Refusal, match="no such key"):
        explained(story, "tip")
