import pytest

from tests.support.fleet import CRM, Fleet, last, verdicts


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


def test_a_step_under_two_busy_limits_is_not_passed_over_for_ever(story):
    story.limit(1)
    story.limit(1, trigger={}, scope="role", role_id="clerk")
    kinds = ("crm.get", None), ("erp.get", "clerk")
    running = [story.started(step, role_id=role_id, user_id="bo") for step, role_id in kinds]
    both, released = story.started("crm.get", role_id="clerk"), {}
    for turn in range(4):
        step, role_id = kinds[turn % 2]
        following = story.started(step, role_id=role_id, user_id="bo")
        released |= story.ends(running[turn % 2]).released
        running[turn % 2] = following
    assert released[both.id] == "proceed"
    assert following.id in story.ends(both).released
    assert "slot_claim" not in story.tables()


def test_steps_that_wait_for_a_loan_go_on_when_the_limit_is_deleted(story):
    story.limit(1)
    story.started("crm.outer", uow_id="run")
    inner = {"plugin": "crm", "action": "get", "callers": [{"id": "crm.outer"}]}
    _, second = (story.started(inner | {"id": name}, uow_id="run") for name in "ab")
    deleted = story.send("rule-deleted", rule_id="few", scope="tenant")
    assert deleted.released == {second.id: "proceed"}


def test_a_lease_counts_from_the_end_of_its_users_own_delay(story):
    story.limit(1)
    story.rule("nap", "rate_limit_pause", CRM, "delay", {"delay_ms": 3_000_000})
    story.started("crm.get")
    other = story.started("crm.get", user_id="bo")
    story.later(minutes=100)
    assert not story.tick().released
    story.later(minutes=11)
    assert story.tick().released == {other.id: "proceed"}
