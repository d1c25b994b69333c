"""Erasure changes who may answer, and never how many must."""

import random

from habitus.memory.rules.approvals.queries import ApprovalFilter, list_approvals
from habitus.schemas.policy import Policy
from tests.support.guards import LARGE, Guarded
from tests.support.lanes import Lanes


def erase(story, person):
    return story.send("user-erased", user_id=person)


def test_an_approver_is_struck_and_the_quorum_stands(story):
    story.guard(approvers=["bobby", "cy", "di"], quorum=2)
    story.approve(earlier := story.pay(), "bobby")
    rule = erase(story, "bobby").one("rule-changed")["rule"]
    assert rule["action"]["params"] == {"approvers": ["cy", "di"], "quorum": 2}
    assert story.stores("bobby") == set()
    for asked in (earlier, story.pay()):
        assert story.is_forbidden(asked, "bobby")
        assert story.approve(asked, "cy") == []
        (command,) = story.approve(asked, "di")
        assert command["params"]["decided_by"] == ["cy", "di"]


def test_an_emptied_list_does_not_fall_back_and_the_guard_can_be_turned_off(story):
    story.guard(approvers=["bo"])
    erase(story, "bo")
    story.send("rule-restored", rule_id="large", scope="tenant", version=1)
    story.guard(approvers=[], priority=5)
    asked = story.pay()
    assert (asked.verdict, asked.one("decision-request")["approvers"]) == ("wait", [])
    assert story.is_forbidden(asked, "ada")
    story.send("rule-edited", rule_id="large", scope="tenant", changes={"status": "inactive"})
    assert story.pay().verdict == "proceed"


def test_events_from_before_the_erasure_do_not_bring_them_back(story):
    story.guard(approvers=["bobby", "cy"])
    asked, before = story.pay(), story.now.isoformat()
    erase(story, "bobby")
    rule = {"id": "late", "scope": "tenant", "rule_type": "require_approval"}
    rule |= {
        "trigger_condition": LARGE,
        "action": {"type": "ask", "params": {"approvers": ["bobby"]}},
    }
    story.send("rule-saved", rule=rule, time=before)
    late = story.approve(asked, "bobby", time=before, refusable=True)
    assert "erased" in late.refusal["detail"]
    assert story.stores("bobby") == set()


def test_a_user_cannot_erase_the_record_of_a_shared_guard(story):
    story.guard(approvers=["bo"])
    story.approve(story.pay(user_id="mallory", uow_id="mallory-1"), "bo", comment="Seen")
    story.pay(user_id="mallory")
    story.answer(story.approval("own", user_id="mallory"), "approve")
    erase(story, "mallory")
    assert (story.stores("mallory"), story.inbox("bo")) == (set(), [])
    withdrawn, approved = story.records()
    assert (withdrawn["outcome"], approved["user_id"]) == ("withdrawn", None)
    assert [(one["decided_by"], one["comment"]) for one in approved["answers"]] == [("bo", "Seen")]
    erase(story, "bo")
    assert [one["decided_by"] for one in story.records()[1]["answers"]] == [None]
    story.later(days=366)
    story.tick()
    assert story.records() == []


def test_two_erasures_at_once_leave_neither_name():
    story = Guarded()
    story.guard(approvers=["bobby"])
    story.approve(story.pay(user_id="mallory"), "bobby")
    before = list(story.events)
    erasures = [erase(story, person).event for person in ("bobby", "mallory")]
    for seed in range(30):
        lanes = Lanes(Policy(), random.Random(seed), lambda outputs: None)
        for event in before:
            lanes.apply(event)
            lanes.settle()
        assert all(map(lanes.apply, erasures))
        lanes.settle()
        (record,) = lanes.read(lambda reader: list_approvals(reader, ApprovalFilter()))
        assert (record["approvers"], record["user_id"]) == ([], None)


def test_the_admin_hears_of_an_open_question_that_an_erasure_strands(story):
    story.guard(approvers=["bo", "cy", "di"], quorum=2)
    story.pay()
    told = [erase(story, who).of("notification", user_id="admin") for who in ("bo", "cy", "di")]
    assert [[one["kind"] for one in some] for some in told] == [[], ["approval_out_of_reach"], []]
