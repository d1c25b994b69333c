from itertools import pairwise

import pytest

from habitus.memory.fleet.outcomes import outcome_of
from habitus.schemas.steps import Error
from tests.support.fleet import APPROVAL, CRM, WRITE, Fleet, last, moment, states, verdicts


@pytest.fixture
def story():
    story = Fleet()
    story.protect()
    return story


def hold(story, *users, step="crm.get"):
    return [story.started(step, user_id=user) for user in users]


@pytest.mark.parametrize(
    ("outcome", "codes"),
    [
        ("failed", "500 503 529 408 TIMEOUT CONNECTION ETIMEDOUT ECONNRESET ReadTimeout timed_out"),
        ("throttled", "429"),
        ("answered", "400 401 404"),
        ("unknown", "ValueError CANCELLED 5000"),
    ],
)
def test_only_the_vendors_errors_are_retried(story, outcome, codes):
    for code in codes.split():
        assert outcome_of(Error(code=code)) == outcome
        wanted = "retry" if outcome in ("failed", "throttled") else "fail"
        assert story.failed("crm.get", code).verdict == wanted


def test_what_is_not_safe_to_repeat_is_not_retried_even_in_an_outage(story):
    story.break_down()
    assert story.failed(WRITE, "503").verdict == "fail"
    assert story.failed(WRITE, error={"code": "503", "not_started": True}).verdict == "retry"
    assert story.failed("crm.get", error={"code": "429", "permanent": True}).verdict == "fail"


def test_scattered_errors_get_five_retries_hold_nobody_and_teach_nothing(story):
    answers = []
    for _ in range(6):
        failed = story.failed("crm.get", "503", uow_id="run")
        assert len(failed) == 1
        answers.append(failed.command)
        assert story.started("crm.get", user_id="bo").verdict == "proceed"
    assert [one["verdict"] for one in answers] == ["retry"] * 5 + ["fail"]
    delays = [one["delay_ms"] for one in answers[:5]]
    assert delays == sorted(delays) and delays[0] >= 1000


def test_it_goes_before_a_learned_retry_but_not_before_a_written_one():
    story = Fleet()
    for _ in range(3):
        learned = story.failed("crm.get", "503").command["rule_id"]
    story.protect()
    assert story.failed("crm.get", "503").command["rule_id"] == "guard" != learned
    story.rule("mine", "auto_retry", CRM, "retry")
    assert story.failed("crm.get", "503").command["rule_id"] == "mine"


def test_an_outage_from_the_first_probe_to_health(story):
    assert [state for failed in story.break_down() for state in states(failed)] == ["down"]
    probe, *held = hold(story, *(f"u{n}" for n in range(9)))
    assert verdicts(probe) == ["wait", "proceed"]
    assert {tuple(verdicts(one)) for one in held} == {("wait",)}
    assert held[0].command["params"] == {"held_by": "dependency", "plugin": "crm", "state": "down"}

    failed = story.ends(probe, "503")
    assert (failed.verdict, failed.released) == ("retry", {held[0].id: "proceed"})
    oldest = story.again(probe)
    assert verdicts(oldest) == ["wait"]

    recovered = story.ends(held[0])
    assert states(recovered) == ["throttled"]
    released = [c for c in recovered.of("rule-command") if c["event_id"] != recovered.id]
    assert 1 < len(released) < 8
    while len(released) < 8:
        released += (tick := story.tick()).of("rule-command")
    assert [c["event_id"] for c in released] == [one.id for one in (oldest, *held[1:])]
    moments = list(map(moment, released))
    assert all(later - earlier >= 500 for earlier, later in pairwise(moments))
    assert states(tick) == ["healthy"]
    assert story.started("crm.get").verdict == "proceed"


def test_probes_come_ever_more_seldom_and_cost_a_step_none_of_its_retries(story):
    story.break_down()
    start, pauses = story.started("crm.get"), []
    for _ in range(9):
        story.later(milliseconds=last(start)["delay_ms"])
        assert story.ends(start, "503").verdict == "retry"
        pauses.append(last(start := story.again(start))["delay_ms"] + 1000)
    assert pauses == [4000, 8000, 16_000] + [30_000] * 6
    story.ends(start, "400")
    assert story.crm.state == "healthy"


def test_users_take_turns_to_probe(story):
    story.break_down()
    first, _, _, bo = hold(story, "ada", "ada", "ada", "bo")
    assert story.ends(first, "503").released == {bo.id: "proceed"}


@pytest.mark.parametrize("how", ["silent", "cancelled", "its own fault"])
def test_a_probe_that_tells_nothing_is_replaced(story, how):
    story.break_down()
    probe, second = hold(story, "ada", "bo")
    if how == "silent":
        story.later(minutes=3)
        ended = story.tick()
    else:
        run = probe.event["uow_id"]
        ended = story.end(run, "CANCELLED") if how == "cancelled" else story.ends(probe, "KeyError")
    assert (ended.released, story.crm.state) == ({second.id: "proceed"}, "down")


def test_after_a_silent_probe_the_newest_start_probes_since_the_older_may_be_dead(story):
    story.break_down()
    hold(story, *"abcdefgh")
    (alive,) = hold(story, "zoe")
    story.later(minutes=3)
    assert story.tick().released == {alive.id: "proceed"}
    assert not story.ends(alive, "503").released
    assert verdicts(again := story.again(alive)) == ["wait", "proceed"]
    assert states(story.ends(again)) == ["throttled"]


def test_a_step_inside_the_probe_does_not_wait_for_it(story):
    story.break_down()
    story.started("crm.sync", uow_id="run")
    (other,) = hold(story, "bo")
    inner = {"id": "in", "plugin": "crm", "action": "get", "callers": [{"id": "crm.sync"}]}
    started = story.started(inner, uow_id="run")
    assert verdicts(started) == ["wait", "proceed"]
    assert story.ends(started).released == {other.id: "proceed"}


def test_an_inner_steps_error_is_not_held_against_its_callers_plugin(story):
    for number in range(20):
        failed = story.failed("crm.get", user_id=f"u{number}", error={"code": "503", "inner": True})
        assert (failed.verdict, states(failed)) == ("fail", [])


def test_a_write_probes_only_if_nothing_else_can(story):
    story.break_down()
    probe, write, read = *hold(story, "ada"), *hold(story, "bo", step=WRITE), *hold(story, "cy")
    assert story.ends(probe, "503").released == {read.id: "proceed"}
    assert not story.ends(read, "503").released
    story.later(seconds=30)
    assert story.tick().released == {write.id: "proceed"}


def test_one_users_failures_do_not_stop_others_whose_calls_succeed(story):
    story.completed("crm.get", user_id="bo")
    for _ in range(40):
        assert not states(story.failed("crm.get", "500"))
    assert story.started("crm.get", user_id="bo").verdict == "proceed"


def test_a_lone_users_outage_holds_only_that_user(story):
    assert [s for _ in range(8) for s in states(story.failed("crm.get", "500"))] == ["down"]
    _, held = hold(story, "ada", "ada")
    other = story.started("crm.get", user_id="bo")
    assert (verdicts(held), verdicts(other)) == (["wait"], ["proceed"])
    assert story.ends(other).released == {held.id: "proceed"}


def test_a_lone_users_outage_becomes_everyones_when_others_fail_too(story):
    for user in ["ada"] * 30 + ["bo", "cy"]:
        story.failed("crm.get", "500", user_id=user)
    assert verdicts(hold(story, "di", "ed")[1]) == ["wait"]


def test_successes_that_go_as_sums_are_weighed_against_the_failures(story):
    for number in range(300):
        story.later(milliseconds=-999)
        user = {"user_id": f"u{number % 7}"}
        ended = (
            story.completed("crm.get", **user)
            if number % 3
            else story.failed("crm.get", "500", **user)
        )
        assert not states(ended)


@pytest.mark.parametrize("seconds", [20, 600])
def test_retry_after_holds_for_everyone(story, seconds):
    refused = story.failed("crm.get", error={"code": "429", "retry_after_ms": seconds * 1000})
    assert states(refused) == ["throttled"]
    until = story.now.timestamp() * 1000 + seconds * 1000
    assert moment(refused.command) >= until
    start = story.started("crm.get", user_id="bo")
    commands = start.of("rule-command", verdict="proceed")
    while not commands:
        story.later(seconds=4)
        commands = story.tick().of("rule-command", event_id=start.id)
    assert until <= moment(commands[0]) <= until + 5000


def test_a_minute_with_no_429_ends_the_pace(story):
    story.failed("crm.get", "429")
    story.later(seconds=50)
    assert not states(story.tick())
    story.later(seconds=10)
    assert states(story.tick()) == ["healthy"]


def test_a_step_stops_when_it_has_been_held_or_retried_for_too_long(story):
    story.protect(max_wait_seconds=100)
    story.limit(5, scope="user", user_id="bo")
    story.break_down()
    probe, held = hold(story, "ada", "bo")
    story.later(seconds=95)
    assert not story.tick().released
    story.later(seconds=5)
    assert story.tick().released == {held.id: "stop"}
    assert story.ends(probe, "503").verdict == "stop"
    assert not story.tables() & {"held", "slot", "waiter"}


def test_the_wait_counts_from_the_first_attempts_start_and_no_overdue_step_probes(story):
    story.protect(max_wait_seconds=100)
    slow = story.started("crm.get")
    story.later(seconds=100)
    assert story.ends(slow, "503").verdict == "stop"
    story.break_down()
    _, held = hold(story, "bo", "cy")
    story.later(hours=1)
    assert story.tick().released == {held.id: "stop"}


def test_a_first_attempt_long_after_an_abandoned_one_is_a_new_step(story):
    story.pause()
    start = story.started("crm.get")
    story.send("step-abandoned", uow_id=start.event["uow_id"], step={"id": "crm.get"})
    story.later(hours=7)
    again = story.again(start)
    assert story.resume().released == {again.id: "proceed"}


def test_a_probe_that_outlasts_its_lease_still_ends_the_outage(story):
    story.break_down()
    slow, *_ = hold(story, *"abcdefgh")
    story.later(minutes=3)
    assert story.tick().released
    assert states(story.ends(slow)) == ["throttled"]


def test_for_an_engine_that_reports_no_completions_the_end_of_the_run_counts(story):
    for number in range(12):
        run = story.started("crm.get", user_id=f"u{number}").event["uow_id"]
        story.end(run, user_id=f"u{number}")
        assert not states(story.failed("crm.get", "503", user_id=f"u{number}"))
    story.break_down()
    (probe,) = hold(story, "ada")
    assert states(story.end(probe.event["uow_id"])) == ["healthy"]


@pytest.mark.parametrize("code", ["429", "500"])
def test_the_backlog_of_a_user_whose_calls_all_fail_does_not_hold_up_others(story, code):
    for _ in range(8):
        story.failed("crm.get", code)
    for _ in range(40):
        story.started("crm.get", time=story.now.isoformat())
        story.later(seconds=-1)
    for _ in range(3):
        other = story.started("crm.get", user_id="bo")
        assert last(other)["verdict"] == "proceed" and last(other)["delay_ms"] <= 1500
        story.ends(other)
    assert story.crm.held > 10


def test_writes_probe_ever_more_seldom_since_each_costs_a_run(story):
    story.break_down()
    waiting, lost = {one.id: one for one in hold(story, *"abcdefghijklmnopqrst", step=WRITE)}, 0
    probes = [next(iter(waiting))]
    for _ in range(90):
        lost += sum(story.ends(waiting[probe], "503").verdict == "fail" for probe in probes)
        story.later(seconds=10)
        probes = story.tick().released
    assert 5 < lost < 12


def test_a_held_approval_ends_in_approve(story):
    asked = story.started(APPROVAL)
    story.pause()
    assert story.answer(asked, "approve").released == {asked.id: "wait"}
    assert story.resume().released == {asked.id: "approve"}


def test_a_pause_holds_starts_but_answers_endings_and_skips(story):
    story.rule("r", "conditional_skip", {"step_pattern": "crm_old"}, "skip")
    assert states(story.pause()) == ["paused"]
    assert not story.pause()
    assert (
        story.started("crm.get", client_verdict={"verdict": "proceed", "version": 2}).verdict
        == "wait"
    )
    assert story.started("crm.old").verdict == "skip"
    assert story.completed("crm.get").verdict == "proceed"
    assert story.failed("crm.get", "503").verdict == "retry"
    assert story.started("crm.get", tenant="other").verdict == "proceed"
    assert not story.resume("erp")


def test_after_a_pause_protected_steps_are_paced_and_others_are_not(story):
    story.pause()
    protected = hold(story, *"abcdefgh")
    others = hold(story, *"abcdefgh", step={"id": "sync", "plugin": "crm"})
    released = story.resume().released
    assert all(one.id in released for one in others)
    assert protected[0].id in released and protected[-1].id not in released


@pytest.mark.parametrize("event", [{"rule_id": "guard", "scope": "tenant"}, {"enabled": True}])
def test_held_steps_go_on_when_nothing_protects_them_any_longer(story, event):
    story.break_down()
    _, *held = hold(story, *"abcdefgh")
    ended = story.send("rule-deleted" if "scope" in event else "shadow-mode-set", **event)
    assert (list(ended.released), states(ended)) == ([one.id for one in held], ["healthy"])


def test_a_dead_dependency_takes_no_slots_from_others_under_its_limit(story):
    story.limit(2, trigger={"step_pattern": "*"})
    story.break_down()
    hold(story, *"abcdef")
    assert last(story.started("erp.get"))["verdict"] == "proceed"


def test_a_quiet_dependency_is_forgotten(story):
    story.break_down()
    story.completed("crm.get")
    for _ in range(3):
        story.later(days=31)
        story.tick()
    assert not {kind for kind in story.tables() if "dependency" in kind or "unsent" in kind}


def test_a_trigger_that_cannot_see_both_ends_of_a_call_is_refused(story):
    trigger = {"error_pattern": "503"}
    saved = story.rule("r", "protect_dependency", trigger, "protect", refusable=True)
    assert "error_pattern: protect_dependency takes none" in saved.refusal["detail"]
