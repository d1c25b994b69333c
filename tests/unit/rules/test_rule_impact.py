import pytest

from habitus.memory.rules.reports import rule_impact, user_impact
from tests.support.rules import now, on_step, skip, when_no_mails

COST = {"tokens": 100, "cost_usd": 0.5, "duration_ms": 1_800_000}


def impact(story, *names):
    report = story.read(lambda reader: rule_impact(reader, "ada", "r", now(story)))
    return [report[name] for name in names]


def savings(story):
    return impact(story, "runs_avoided", "tokens_saved", "cost_saved_usd", "time_saved_ms")


def test_each_avoided_run_saves_what_that_step_costs_on_average(story):
    story.completed("a", metrics=COST)
    story.completed("a", metrics={"tokens": 300})
    story.completed("other", metrics={"tokens": 9000})
    skip(story, "r", "a")
    story.started("a")
    story.started("a")
    assert savings(story) == [2, 400, 1.0, 3_600_000]


def test_savings_that_were_never_measured_are_unknown_and_not_zero(story):
    story.completed("a", metrics={"tokens": 0})
    skip(story, "r", "a")
    story.started("a")
    assert savings(story) == [1, 0, None, None]


def test_a_cached_step_reported_as_free_does_not_lower_the_average(story):
    story.rule("r", "cache_result", on_step("a"), "cache")
    for uow_id, tokens in (("real", 100), ("hit", 0), ("hit again", 0)):
        story.started("a", uow_id=uow_id, data=1)
        story.completed("a", uow_id=uow_id, metrics={"tokens": tokens})
    assert savings(story)[:2] == [2, 200]


def test_a_verdict_after_the_step_ran_saves_nothing(story):
    when_no_mails(story, "r", "skip")
    story.completed("inbox.list", data={"mails": []}, metrics=COST)
    assert savings(story) == [0, None, None, None]


@pytest.mark.parametrize("action", ["continue", "stop"])
def test_a_question_is_spared_only_where_one_would_have_been_asked(story, action):
    when_no_mails(story, "r", action)
    story.empty()
    story.started("inbox.list", data={"mails": []})
    assert impact(story, "applied_count", "questions_spared") == [2, 1]


def test_an_automatic_approval_spares_a_question(story):
    story.rule("r", "auto_approval", on_step("pay"), "auto_approve")
    story.approval("pay")
    assert impact(story, "questions_spared", "errors_prevented") == [1, 0]


def test_a_retry_prevents_an_error_when_it_works_and_confidence_grows_with_evidence(story):
    story.rule("r", "auto_retry", {}, "retry")
    story.failed("a")
    levels = []
    for number in range(50):
        story.failed("a", uow_id=f"run{number}")
        story.completed("a", uow_id=f"run{number}")
        levels += impact(story, "confidence_level")
    assert levels == ["low"] * 9 + ["medium"] * 40 + ["high"]
    assert impact(story, "applied_count", "errors_prevented") == [51, 50]


def test_timelines_cover_the_last_thirty_days(story):
    story.completed("a", metrics=COST)
    skip(story, "r", "a")
    for _ in range(35):
        story.started("a")
        story.later(days=1)
    applied, recent, first = impact(
        story, "applied_count", "last_30_days_applications", "first_applied"
    )
    assert (applied, recent, first[:10]) == (35, 29, "2026-03-02")
    counts, saved = impact(story, "applications_over_time", "savings_over_time")
    assert counts[-2:] == [{"date": "2026-04-05", "count": 1}, {"date": "2026-04-06", "count": 0}]
    assert [point["savings_usd"] for point in saved] == [0.5] * 29 + [None]


def test_a_users_report_sums_and_ranks_the_rules(story):
    story.completed("costly", metrics=COST)
    for name in ("costly", "busy", "idle"):
        skip(story, name, name)
    skip(story, "off", "off", status="inactive")
    for step, status in (("costly", "COMPLETED"), ("busy", "FAILED"), ("busy", "FAILED")):
        story.end(story.started(step).event["uow_id"], status)
    report = story.read(lambda reader: user_impact(reader, "ada", now(story)))
    expected = {
        "total_rules": 4,
        "active_rules": 3,
        "total_applications": 3,
        "total_tokens_saved": 100,
        "total_cost_saved_usd": 0.5,
        "total_time_saved_hours": 0.5,
        "average_effectiveness_score": 0.5,
        "high_performing_rules": 1,
        "low_performing_rules": 1,
        "last_30_days_applications": 3,
    }
    assert {name: report[name] for name in expected} == expected
    assert [top["rule"]["id"] for top in report["most_applied_rules"]] == ["busy", "costly"]
    assert [top["savings_usd"] for top in report["highest_savings_rules"]] == [0.5]
