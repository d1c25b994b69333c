import random

import pytest

from tests.support.fleet import CRM, Fleet, last, moment

NOON = "2026-03-02T12:00:00Z"


def delays(story, count, **fields):
    return [last(story.started("crm.get", time=NOON, **fields))["delay_ms"] for _ in range(count)]


@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_a_burst_goes_at_once_and_the_rest_are_spaced(story, scope):
    story.rate(3, 1, burst=2, scope=scope)
    assert delays(story, 6) == [0, 0, 334, 667, 1000, 1334]
    assert delays(story, 1, user_id="bo") == [0 if scope == "user" else 1667]


def test_an_own_rate_is_answered_at_once(story):
    story.rate(1, 60, scope="user")
    assert [story.started("crm.get").verdict for _ in range(2)] == ["proceed"] * 2


def test_a_users_long_pause_holds_nobody_else_and_still_counts(story):
    story.rate(1, 1)
    story.rule("nap", "rate_limit_pause", CRM, "delay", {"delay_ms": 2000})
    assert delays(story, 2) == [2000, 3000]
    assert delays(story, 3, user_id="bo") == [0, 1000, 4000]


def test_a_start_that_is_reported_after_it_ran_reserves_nothing(story):
    story.rate(1, 60)
    delays(story, 3, client_verdict={"verdict": "proceed", "version": 0})
    assert delays(story, 1) == [0]
    story.send("tick", time=NOON)
    for _ in range(3):  # as from the buffer of a client that says nothing of having gone on
        story.ends(story.started("crm.get"))
    assert delays(story, 1) == [60_000]


def test_a_rate_that_is_made_far_faster_does_not_wait_for_the_old_moments(story):
    story.rate(1, 600)
    delays(story, 3)
    story.rate(100, 1)
    assert delays(story, 2) == [0, 10]


@pytest.mark.parametrize("scope", ["user", "tenant"])
def test_an_abandoned_start_gives_its_moment_back(story, scope):
    story.rate(1, 60, scope=scope)
    _, second, _ = (story.started("crm.get", time=NOON) for _ in range(3))
    story.send("step-abandoned", time=NOON, uow_id=second.event["uow_id"], step={"id": "crm.get"})
    assert delays(story, 2) == [60_000, 180_000]


def test_nothing_is_kept_of_a_rate_that_has_run_out(story):
    story.rate(1, 60)
    story.started("crm.get")
    assert "rate" in story.tables()
    story.later(minutes=2)
    story.tick()
    assert "rate" not in story.tables()


@pytest.mark.parametrize(
    "params", [{}, {"calls": 0, "per_seconds": 1}, {"calls": 1e9, "per_seconds": 1}]
)
def test_a_rate_that_cannot_be_kept_is_refused(story, params):
    saved = story.rule("r", "rate_limit", CRM, "throttle", params, refusable=True)
    assert "action.params" in saved.refusal["detail"]


@pytest.mark.parametrize("seed", range(8))
def test_no_span_of_time_has_more_starts_than_any_of_their_rates_allows(seed):
    chance, story = random.Random(seed), Fleet()
    rates = {
        role_id: (chance.choice([1, 3, 7]), chance.choice([2, 5]), chance.choice([1, 1, 4]))
        for role_id in (None, "clerk")
    }
    story.rate(*rates[None])
    story.rate(*rates["clerk"], scope="role", role_id="clerk")
    story.rule("nap", "rate_limit_pause", CRM, "delay", {"delay_ms": 7700}, user_id="u0")
    moments = {None: [], "clerk": []}
    for _ in range(120):
        story.later(milliseconds=chance.choice([0, 0, 40, 2500]) - 1000)
        role_id = chance.choice([None, "clerk"])
        command = last(story.started("crm.get", user_id=f"u{chance.randrange(4)}", role_id=role_id))
        for scope in {None, role_id}:
            moments[scope].append(moment(command))
    for scope, (calls, per_seconds, burst) in rates.items():
        times = sorted(moments[scope])
        for first, begins in enumerate(times):
            for count, ends in enumerate(times[first:], 1):
                assert count <= burst + (ends - begins + 1) * calls / per_seconds / 1000
