"""A step that only a quarantined path leads to is left out."""

import pytest

BAD = "path:read > skip > pay"


@pytest.fixture
def story(story):
    story.runs(9, "read skip pay")
    story.runs(6, "read check pay")
    assert story.steps("read") == ["skip", "check"]
    return story


@pytest.mark.parametrize("how", ["by hand", "by a flag", "by a toxic ending"])
def test_it_is_left_out_until_its_release(story, how):
    if how == "by hand":
        story.admin("memory-quarantined", BAD)
    elif how == "by a flag":
        story.flag(story.run("a0", "read skip pay"))
    else:
        story.spoil("a0", BAD)
    assert story.steps("read") == story.steps("read", user="a1") == ["check"]
    assert story.steps("read skip") == []
    assert story.steps("read check") == ["pay"]
    story.restart()
    assert story.steps("read") == ["check"]
    story.release(BAD)
    assert [(one["step"], one["support"]) for one in story.next("read")] == [
        ("skip", 9),
        ("check", 6),
    ]


def test_it_is_back_after_the_purge(story):
    story.admin("memory-quarantined", BAD)
    story.days_pass(29)
    assert story.steps("read") == ["check"]
    story.days_pass(2)
    assert story.steps("read") == ["skip", "check"]
    assert story.stored({"quarantined_path"}) == b""


def test_taking_the_path_again_does_not_bring_it_back(story):
    story.admin("memory-quarantined", BAD)
    story.runs(20, "read skip pay", users=9)
    story.runs(2, "read skip pay", status="FAILED")
    assert story.steps("read") == ["check"]


def test_a_quarantine_of_the_first_release_holds_once_the_path_is_taken_again(story):
    story.admin("memory-quarantined", BAD)
    story.restart()
    rows = story.simulator.rows()
    del rows[next(bucket for bucket in rows if bucket[0] == "quarantined_path")]
    assert "skip" in story.steps("read")
    story.run("a0", "read skip pay")
    assert story.steps("read") == ["check"]


def test_it_is_left_out_of_every_workflow_and_for_an_asker_of_any_role(story):
    story.runs(3, "read skip pay", agent_id="bills")
    story.admin("memory-quarantined", BAD)
    assert story.steps("read", agent_id="bills") == []
    assert story.steps("read", role_id="auditor") == ["check"]


def test_the_same_steps_in_another_role_are_another_path(story):
    story.run("bo", "read skip pay", role_id="seller")
    story.admin("memory-quarantined", BAD, role_id="seller")
    assert story.steps("read") == ["skip", "check"]
    story.admin("memory-quarantined", BAD)
    assert story.steps("read") == ["check"]


def test_it_stays_if_a_healthy_path_leads_to_it(story):
    story.runs(2, "read skip audit pay")
    story.admin("memory-quarantined", BAD)
    assert sorted(story.steps("read")) == ["check", "skip"]
    assert story.steps("read skip") == ["audit"]


def test_it_stays_for_one_whose_own_habit_is_the_quarantined_path(story):
    story.runs(2, "read skip audit pay")
    for _ in range(6):
        story.run("vi", "read skip pay")
        story.run("vi", "read check pay")
    story.admin("memory-quarantined", BAD)
    assert "check" in story.steps("read", user="vi")
    assert story.steps("read skip", user="vi") == ["audit"]


def test_the_fourth_likeliest_moves_up(story):
    story.runs(4, "read call pay")
    story.runs(2, "read mail pay")
    story.admin("memory-quarantined", BAD)
    assert story.steps("read") == ["check", "call", "mail"]


def test_of_a_shared_uow_only_that_actors_part_is_left_out(story):
    story.runs(6, "bo:draft bo:send cy:open cy:file")
    story.admin("memory-quarantined", "path:open > file")
    assert story.steps("draft") == ["send"]
    assert story.steps("draft send") == []


def test_a_path_with_an_approval(story):
    story.runs(6, "ask sign=approve wire")
    story.admin("memory-quarantined", "path:ask > sign=approve > wire")
    assert story.steps("ask") == []


def test_it_stays_out_once_its_actor_is_erased(story):
    story.runs(6, "bo:draft bo:send cy:open cy:file")
    story.admin("memory-quarantined", "path:open > file")
    story.send("user-erased", user_id="cy")
    assert story.steps("draft send") == []
