import pytest

from tests.support.rules import on_step, saved


def fail(story, times, step="crm.get", code="429", **fields):
    return [story.failed(step, code, **fields) for _ in range(times)]


def verdicts(failures):
    return [failure.verdict for failure in failures]


@pytest.mark.parametrize("code", ["429", "503", "529"])
def test_the_third_refusal_by_a_plugin_makes_a_rule_and_is_retried(story, code):
    assert verdicts(fail(story, 2, code=code, agent_id="a")) == ["fail", "fail"]
    third = story.failed("crm.put", code, agent_id="b")
    rule = saved(third)
    assert (third.verdict, third.command["rule_id"]) == ("retry", rule["id"])
    assert rule["trigger_condition"] == on_step("crm_*", error_pattern=code)
    assert (rule["created_from"], rule["priority"], rule["agent_id"]) == ("shadow_agent", 200, None)
    assert rule["action"]["params"] == {
        "max_attempts": 5,
        "backoff_ms": 2000,
        "backoff_multiplier": 2,
        "max_backoff_ms": 30000,
        "jitter": 0.5,
    }


def test_with_no_plugin_the_rule_is_for_that_step(story):
    assert saved(fail(story, 3, "sync")[2])["trigger_condition"]["step_pattern"] == "sync"


def test_other_users_plugins_codes_and_days_do_not_add_up(story):
    fail(story, 2)
    others = fail(story, 1, "erp.get") + fail(story, 1, code="503") + fail(story, 1, user_id="bo")
    story.later(hours=24)
    assert verdicts(others + fail(story, 3)) == ["fail"] * 5 + ["retry"]


def test_other_codes_make_no_rule(story):
    assert verdicts(fail(story, 4, code="500")) == ["fail"] * 4


def test_failures_that_a_retry_rule_matches_do_not_count(story):
    story.rule("own", "auto_retry", on_step("crm_*"), "retry", {"max_attempts": 1})
    assert verdicts(fail(story, 4, attempt=2)) == ["fail"] * 4


@pytest.mark.parametrize(
    ("event", "fields"),
    [("rule-deleted", {}), ("rule-edited", {"changes": {"status": "inactive"}})],
)
def test_a_rule_that_a_person_removed_is_not_made_again(story, event, fields):
    story.send(event, rule_id=saved(fail(story, 3)[2])["id"], **fields)
    story.later(days=400)
    story.tick()
    assert verdicts(fail(story, 4)) == ["fail"] * 4


def outage(story):
    rule = saved(fail(story, 3)[2])
    for number in range(10):
        fail(story, 1, uow_id=f"outage{number}")
        last = fail(story, 1, uow_id=f"outage{number}", attempt=6)[0]
    assert last.one("notification", kind="rule_auto_disabled")
    return rule


def test_a_rule_that_disabled_itself_is_made_again_after_a_day(story):
    outage(story)
    story.later(hours=23)
    assert verdicts(fail(story, 4)) == ["fail"] * 4
    story.later(hours=1)
    assert saved(fail(story, 1)[0])["effectiveness_score"] == 0.5


def test_a_person_can_keep_off_a_rule_that_disabled_itself(story):
    story.send("rule-edited", rule_id=outage(story)["id"], changes={"status": "inactive"})
    story.later(days=2)
    assert verdicts(fail(story, 4)) == ["fail"] * 4
