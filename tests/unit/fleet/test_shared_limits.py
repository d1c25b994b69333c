import pytest

from tests.support.fleet import Fleet, last, verdicts


def crowd(story, count, **fields):
    return [story.started("crm.get", user_id=f"u{n}", **fields) for n in range(count)]


def test_slots_go_to_the_oldest_whoever_frees_them_and_however(story):
    story.limit(1)
    a, b, c, d, e, f = crowd(story, 6)
    assert [verdicts(one) for one in (a, b)] == [["wait", "proceed"], ["wait"]]
    assert b.command["params"] == {"held_by": "limit"}
    assert story.ends(a, "400").released == {b.id: "proceed"}
    assert story.end(b.event["uow_id"], user_id="u1").released == {c.id: "proceed"}
    named = {name: c.event[name] for name in ("user_id", "uow_id", "step")}
    assert story.send("step-abandoned", **named).released == {d.id: "proceed"}
    assert story.send("user-erased", user_id="u3").released == {e.id: "proceed"}
    story.later(hours=1)
    assert story.tick().released == {f.id: "proceed"}


def test_a_step_that_has_left_the_line_gets_no_slot(story):
    story.limit(1)
    a, b, c, d = crowd(story, 4)
    story.end(b.event["uow_id"], "CANCELLED", user_id="u1")
    assert story.send("user-erased", user_id="u2").released == {c.id: "stop"}
    assert story.ends(a).released == {d.id: "proceed"}
    story.ends(d)
    assert not story.tables() & {"held", "held_place", "shared_slot", "waiter"}


@pytest.mark.parametrize(
    "lift",
    [
        lambda story: story.limit(99),
        lambda story: story.limit(1, status="inactive"),
        lambda story: story.send("rule-deleted", rule_id="few", scope="tenant"),
        lambda story: story.send("shadow-mode-set", enabled=True),
    ],
)
def test_a_limit_that_is_lifted_releases_its_line_in_order_over_pages(lift):
    story = Fleet(page_size=7)
    story.limit(1)
    _, *held = crowd(story, 80)
    assert list(lift(story).released.items()) == [(one.id, "proceed") for one in held]


def test_a_step_takes_the_slots_of_all_its_limits_at_once(story):
    story.limit(2)
    story.limit(1, scope="role", role_id="clerk")
    first, second = crowd(story, 2, role_id="clerk")
    other = story.started("crm.get", user_id="bo")
    assert (last(second)["verdict"], last(other)["verdict"]) == ("wait", "proceed")
    assert not story.ends(other).released
    assert story.ends(first).released == {second.id: "proceed"}


def test_a_step_lends_its_slot_to_those_inside_it_one_at_a_time(story):
    story.limit(1)
    outer = story.started("crm.outer", uow_id="run")
    other = story.started("crm.get", user_id="bo")
    first, second = (
        story.started(
            {"id": name, "plugin": "crm", "action": "get", "callers": [{"id": "crm.outer"}]},
            uow_id="run",
        )
        for name in "ab"
    )
    assert (last(first)["verdict"], last(second)["verdict"]) == ("proceed", "wait")
    assert story.ends(first).released == {second.id: "proceed"}
    assert not story.ends(outer).released  # the step inside it still runs
    assert story.ends(second).released == {other.id: "proceed"}


def test_an_own_slot_outlasts_its_lease_while_its_step_is_held(story):
    story.limit(1, scope="user")
    story.pause()
    first, second = story.started("crm.get"), story.started("crm.get")
    story.later(hours=3)
    story.tick()
    assert story.resume().released == {first.id: "proceed"}
    assert story.ends(first).released == {second.id: "proceed"}
