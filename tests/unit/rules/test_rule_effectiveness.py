from tests.support.rules import on_step, rule_of, saved, skip, when_no_mails


def counts(story):
    rule = rule_of(story, "r")
    return rule["applied_count"], rule["success_count"], rule["failure_count"]


def runs(story, *statuses):
    """Returns what the last ending caused."""
    for status in statuses:
        ending = story.end(story.started("a").event["uow_id"], status)
    return ending


def test_a_rule_counts_once_for_each_uow_and_step(story):
    skip(story, "r", "*")
    for uow_id, step in ("ua", "ua", "ub", "va"):
        story.started(step, uow_id=uow_id)
    assert counts(story) == (3, 0, 0)
    assert rule_of(story, "r")["effectiveness_score"] == 0.5
    assert rule_of(story, "r")["last_applied_execution_id"] == "v"


def test_an_application_settles_with_its_uow(story):
    skip(story, "r", "a")
    runs(story, "COMPLETED", "COMPLETED", "COMPLETED", "FAILED", "CANCELLED")
    assert counts(story) == (5, 3, 1)
    assert rule_of(story, "r")["effectiveness_score"] == 0.625


def test_a_retry_settles_with_its_step_and_only_once(story):
    story.rule("r", "auto_retry", {}, "retry", {"max_attempts": 2})
    story.failed("a", uow_id="good")
    story.completed("a", uow_id="good")
    for _ in range(4):
        story.failed("a", uow_id="bad")
    assert counts(story) == (2, 1, 1)
    story.end("good", "FAILED")
    story.end("bad")
    assert counts(story) == (2, 1, 1)


def test_stop_is_a_success_at_once(story):
    when_no_mails(story, "r", "stop")
    story.empty(uow_id="u")
    story.end("u", "FAILED")
    assert counts(story) == (1, 1, 0)


def test_a_rule_that_only_notifies_never_settles(story):
    story.rule("r", "alert_on_condition", on_step("a"), "alert")
    runs(story, "FAILED", "COMPLETED")
    assert counts(story) == (2, 0, 0)


def test_ten_settled_and_a_low_score_turn_a_rule_off(story):
    skip(story, "r", "a")
    for _ in range(5):
        story.started("a")  # still in flight
    assert runs(story, *["FAILED"] * 9) == []
    tenth = runs(story, "FAILED")
    assert tenth.one("notification", kind="rule_auto_disabled", rule_id="r")
    assert saved(tenth, "disabled")["effectiveness_score"] == 0
    assert story.started("a").verdict == "proceed"


def test_a_score_of_exactly_the_threshold_is_enough(story):
    skip(story, "r", "a")
    assert runs(story, *["COMPLETED"] * 8, *["FAILED"] * 7) == []
    assert rule_of(story, "r")["effectiveness_score"] == 0.3
    assert saved(runs(story, "FAILED"), "disabled")


def test_saving_it_as_active_again_starts_its_score_afresh(story):
    skip(story, "r", "a")
    story.started("a", uow_id="from before")
    runs(story, *["FAILED"] * 10)
    skip(story, "r", "a")
    story.end("from before", "FAILED")
    assert counts(story) == (11, 0, 0)


def test_replacing_a_rule_keeps_its_counts_and_deleting_it_does_not(story):
    skip(story, "r", "a")
    runs(story, "COMPLETED")
    skip(story, "r", "b", "stop")
    assert counts(story) == (1, 1, 0)
    story.send("rule-deleted", rule_id="r")
    skip(story, "r", "a")
    assert counts(story) == (0, 0, 0)


def test_a_rule_adapts_once_when_its_success_rate_is_above_the_threshold(story):
    adaptive = {"applications": 2, "success_rate": 0.5, "adjust": {"delay_ms": 1}}
    params = {"delay_ms": 9, "adaptive_threshold": adaptive}
    story.rule("r", "rate_limit_pause", {}, "delay", params)
    assert runs(story, "COMPLETED") == runs(story, "FAILED") == []
    assert saved(runs(story, "COMPLETED"), "adapted")["action"]["params"]["delay_ms"] == 1
    assert runs(story, "COMPLETED") == []
    assert story.started("a").command["delay_ms"] == 1
