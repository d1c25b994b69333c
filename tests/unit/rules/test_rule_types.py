"""The rule types that keep no state, and escalation."""

import pytest

from tests.support.rules import NO_MAILS, on_step, skip, when_no_mails, where


@pytest.mark.parametrize("action", ["skip", "skip_remaining", "stop"])
def test_skip_on_empty_reads_inputs_and_outputs_and_alerts_when_it_stops(story, action):
    when_no_mails(story, "r", action)
    for report in (story.started, story.completed):
        step = report("inbox.list", data={"mails": []})
        assert step.verdict == action
        assert len(step.of("notification", kind="alert")) == (action == "stop")
    assert story.failed("inbox.list", data={"mails": []}).verdict == "fail"


@pytest.mark.parametrize("action", ["skip", "skip_remaining", "stop"])
def test_conditional_skip_reads_only_starts(story, action):
    skip(story, "r", "a", action)
    assert (story.started("a").verdict, story.completed("a").verdict) == (action, "proceed")


@pytest.mark.parametrize(
    "params", [{"default": []}, {"default": None}, {"fallback_steps": [{"id": "archive"}]}]
)
def test_data_fallback_hands_over_its_params(story, params):
    story.rule("r", "data_fallback", {"data_pattern": NO_MAILS}, "fallback", params)
    for step in (story.empty(), story.completed("a", data={"mails": []})):
        assert (step.verdict, step.command["params"]) == ("fallback", params)


def test_an_alert_carries_its_message_and_changes_no_answer(story):
    params = {"message": "Look here", "severity": "high"}
    story.rule("r", "alert_on_condition", on_step("a"), "alert", params)
    for step in (story.started("a"), story.completed("a")):
        assert step.one("notification", kind="alert", rule_id="r", user_id="ada", **params)
        assert (step.verdict, step.command["rule_id"]) == ("proceed", None)


def test_a_retry_backs_off_by_default_and_counts_the_attempts_itself(story):
    story.rule("r", "auto_retry", {}, "retry")
    commands = [story.failed("a", uow_id="u").command for _ in range(4)]
    assert [command["delay_ms"] for command in commands] == [1000, 2000, 4000, 0]
    assert (commands[3]["verdict"], commands[3]["rule_id"]) == ("fail", None)
    story.completed("a", uow_id="u")
    assert story.failed("a", uow_id="u").command["delay_ms"] == 1000


def test_a_backoff_is_capped_and_then_raised_to_what_the_service_asked_for(story):
    story.rule("r", "auto_retry", {}, "retry", {"max_attempts": 10**6, "backoff_multiplier": 3})

    def delay(attempt, asked_for=None):
        failure = story.failed("a", attempt=attempt, error={"retry_after_ms": asked_for})
        return failure.command["delay_ms"]

    assert [delay(3), delay(5), delay(10**6)] == [9000, 60_000, 60_000]
    assert [delay(3, 10), delay(5, 90_000)] == [9000, 90_000]


def test_a_fallback_plugin_takes_over_when_retries_run_out(story):
    backup = {"plugin": "backup", "action": "get"}
    story.rule("retry", "auto_retry", {}, "retry", {"max_attempts": 1}, priority=200)
    story.rule("other", "use_fallback_plugin", {}, "fallback", backup)
    assert story.failed("a").verdict == "retry"
    second = story.failed("a", attempt=2)
    assert (second.verdict, second.command["params"]) == ("fallback", backup)
    assert story.started("a").verdict == "proceed"


def test_escalation_comes_once_for_each_unbroken_run_of_failures(story):
    story.rule("r", "escalate_on_failure", on_step("sync_*"), "escalate")

    def escalations(failures):
        return [len(story.failed("sync.up").of("notification")) for _ in range(failures)]

    assert escalations(2) == [0, 0]
    story.completed("sync.down")
    assert escalations(2) == [0, 0]
    story.completed("unrelated")
    assert story.failed("sync.up").one("notification", kind="escalation", rule_id="r")
    assert escalations(4) == [0, 0, 0, 0]


def test_failures_that_a_retry_answers_do_not_reach_the_escalation(story):
    story.rule("retry", "auto_retry", {}, "retry", priority=200)
    story.rule("r", "escalate_on_failure", {}, "escalate", {"after": 1})
    assert not story.failed("a").of("notification")
    assert story.failed("a", attempt=4).one("notification", kind="escalation")


def test_the_longest_pause_wins(story):
    for delay in (10, 30, 20):
        story.rule(f"r{delay}", "rate_limit_pause", {}, "delay", {"delay_ms": delay})
    command = story.started("a").command
    assert (command["verdict"], command["delay_ms"], command["rule_id"]) == ("proceed", 30, None)
    assert story.completed("a").command["delay_ms"] == 0


def test_an_approval_needs_an_approval_step_and_all_its_conditions(story):
    params = {"conditions": [where("sum", ">=", 0), where("unit", "==", "EUR")]}
    trigger = on_step("pay", data_pattern=where("sum", "<", 50))
    story.rule("r", "auto_approval", trigger, "auto_approve", params)
    assert story.approval("pay", data={"sum": 5, "unit": "EUR"}).verdict == "approve"
    assert story.approval("pay", data={"sum": -5, "unit": "EUR"}).verdict == "ask"
    assert story.approval("pay", data={"sum": 5}).verdict == "ask"
    assert story.started("pay", data={"sum": 5, "unit": "EUR"}).verdict == "proceed"


def test_a_notify_rule_with_a_pattern_follows_steps(story):
    story.rule("r", "notify_on_completion", on_step("*"), "notify")
    assert story.completed("a").one("notification", kind="completion")
    assert not story.started("a").of("notification")
    assert not story.end("run").of("notification")


def test_a_notify_rule_with_no_pattern_follows_runs_that_complete(story):
    story.rule("r", "notify_on_completion", {}, "notify")
    assert not story.completed("a").of("notification")
    assert "run" in story.end("run").one("notification", kind="completion")["message"]
    assert story.end("run") == story.end("bad", "FAILED") == story.end("off", "CANCELLED") == []
