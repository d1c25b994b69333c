"""A user's counts share one row, which never outgrows its room."""

import pytest

from habitus.memory.rules import reports
from habitus.memory.rules.stats import ROOM, STATS, profile_of
from tests.support.rules import kinds_stored, now, on_step, rule_of, skip

MANY = 3 * ROOM


def profile(story, name):
    return story.read(lambda reader: profile_of(reader.view("ada"), name))


def stats(story):
    return story.read(lambda reader: reader.view("ada").get(STATS))


def test_counts_profiles_and_streaks_take_one_row(story):
    skip(story, "r", "a")
    story.rule("e", "escalate_on_failure", on_step("b"), "escalate", {"after": 3})
    story.started("a")
    story.completed("c", metrics={"duration_ms": 5})
    story.failed("b")
    assert not kinds_stored(story) & {"rule_counts", "step_profile", "streak"}
    found = stats(story)
    assert (list(found.counts), list(found.profiles), found.streaks) == (["r"], ["c"], {"e": 1})


def test_rules_beyond_its_room_are_counted_all_the_same(story):
    for number in range(MANY):
        skip(story, f"r{number}", f"s{number}")
    for number in [*range(MANY), *range(MANY)]:
        story.started(f"s{number}")
    assert {rule_of(story, f"r{number}")["applied_count"] for number in range(MANY)} == {2}
    impact = story.read(lambda reader: reports.user_impact(reader, "ada", now(story)))
    assert impact["total_applications"] == 2 * MANY
    assert (len(stats(story).counts), stats(story).counts_apart) == (ROOM, MANY - ROOM)


@pytest.mark.parametrize("order", [list, reversed])
def test_deleted_rules_make_room_and_leave_nothing(story, order):
    for number in range(MANY):
        skip(story, f"r{number}", f"s{number}")
        story.started(f"s{number}")
    *others, last = order(range(MANY))
    for number in others:
        story.send("rule-deleted", rule_id=f"r{number}")
    story.started(f"s{last}")
    assert rule_of(story, f"r{last}")["applied_count"] == 2
    assert "rule_counts" not in kinds_stored(story)
    story.send("rule-deleted", rule_id=f"r{last}")
    assert "stats" not in kinds_stored(story)


def test_a_profile_goes_when_its_own_step_has_long_been_unused(story):
    names, days = [f"s{n}" for n in range(MANY)], story.simulator.policy.uow_retention_days
    for name in names:
        story.completed(name, metrics={"duration_ms": 10})
    story.later(days=days - 1)
    for name in (names[0], names[-1]):
        story.completed(name, metrics={"duration_ms": 30})
    story.later(days=3)
    story.tick()
    means = {name: kept.mean("duration_ms") for name in names if (kept := profile(story, name))}
    assert means == {names[0]: 20, names[-1]: 20}
    story.later(days=days + 2)
    story.tick()
    assert not kinds_stored(story) & {"stats", "step_profile"}


def test_an_erasure_takes_those_that_are_apart_too(story):
    for number in range(MANY):
        skip(story, f"r{number}", f"s{number}")
        story.started(f"s{number}")
        story.completed(f"other{number}", metrics={"duration_ms": 1})
    assert {"stats", "rule_counts", "step_profile"} <= kinds_stored(story)
    story.send("user-erased")
    assert not {"stats", "rule_counts", "step_profile"} & kinds_stored(story)
