"""Explanations of what shared rules, protection and the gate did."""

import pytest

from habitus.cli.main import run
from tests.support.deployment import as_lines
from tests.support.rules import on_step, skip
from tests.unit.rules.test_rule_explain import explain

TENANT, BUYERS = {"scope": "tenant"}, {"scope": "role", "role_id": "buyer"}
CRM = on_step("crm_*")


def told(story, step):
    return [(r.get("scope"), r["outcome"], r["why"]) for r in explain(story, step)["rules"]]


def whys(story, step):
    return {r["rule_id"]: (r["outcome"], r["why"]) for r in explain(story, step)["rules"]}


def protect(story, params=None, **fields):
    story.rule("guard", "protect_dependency", CRM, "protect", params, **TENANT, **fields)


def test_rules_of_one_id_are_told_apart_in_their_order_and_as_they_stood(story):
    skip(story, "r", "a", "stop", **TENANT)
    skip(story, "r", "a", **BUYERS)
    skip(story, "r", "a", status="shadow")
    skip(story, "r", "a", scope="role", role_id="seller", enforced=True)
    step = story.started("a", role_id="buyer")
    story.send("rule-deleted", rule_id="r", **BUYERS)
    assert told(story, step) == [
        ("role", "no_match", "it is for the role seller"),
        (None, "shadow", "in shadow; on its own it would lead to skip"),
        ("role", "decided", "it gave skip"),
        ("tenant", "not_reached", "it matched, but an earlier rule had given the verdict"),
    ]
    winner = explain(story, step)["winner"]
    assert (winner["rule"]["role_id"], winner["created_by_event"]) == ("buyer", "e1")


def test_with_the_shared_history_gone_no_list_is_made_up(story):
    skip(story, "r", "a", **TENANT)
    step = story.started("a")
    for priority in range(21):
        skip(story, "r", "a", priority=priority, **TENANT)
    found = explain(story, step)
    assert (found["rules"], found["winner"]["origin"]) == (None, "no longer in history")


@pytest.mark.parametrize("says_its_attempt", [True, False])
def test_a_retry_is_barred_by_an_enforced_one_that_is_used_up(story, says_its_attempt):
    story.rule("most", "auto_retry", CRM, "retry", {"max_attempts": 1}, enforced=True, **TENANT)
    story.rule("mine", "auto_retry", CRM, "retry", {"max_attempts": 9})
    for attempt in (1, 2):
        step = story.failed(
            "crm.get", "500", uow_id="u", attempt=says_its_attempt * attempt or None
        )
    assert whys(story, step) == {
        "most": ("passed_over", "its attempts were used up"),
        "mine": ("passed_over", 'it would get past the enforced rule "most"'),
    }


def test_an_approval_is_barred_by_an_enforced_skip(story):
    skip(story, "never", "pay", enforced=True, **TENANT)
    story.rule("mine", "auto_approval", on_step("pay"), "auto_approve")
    assert 'the enforced rule "never"' in whys(story, story.approval("pay"))["mine"][1]


def test_what_protection_did_with_each_kind_of_event(story):
    for _ in range(3):
        story.failed("crm.get", "503")
    protect(story)
    learned, guard = whys(story, story.failed("crm.get", "503")).values()
    assert learned == ("passed_over", "protection goes before learned retries")
    assert guard == ("decided", "it gave retry")
    write = {"id": "w", "plugin": "crm", "action": "put", "effect": "write"}
    for step, words in [
        (story.started("crm.get"), "only while the dependency is in trouble"),
        (story.completed("crm.get"), "counted this success towards the health of crm"),
        (story.failed("crm.get", "404"), "neither a 429 nor the vendor's"),
        (story.failed(write, "500"), "not safe to repeat"),
        (story.failed("crm.get", "500", attempt=6), "its retries were used up"),
        (story.failed("crm_get", "500"), "names no plugin"),
    ]:
        assert words in whys(story, step)["guard"][1]


def test_a_held_start_names_the_outage_or_the_pause(story):
    protect(story)
    for number in range(20):
        story.failed("crm.get", "503", user_id=f"user{number}")
    held = ("decided", "it held the start, since crm was down")
    assert whys(story, story.started("crm.get")) == {"guard": held}
    story.send("dependency-paused", plugin="crm")
    step = story.started("crm.get")
    assert whys(story, step)["guard"][1] == "crm was paused, which holds every start"
    assert explain(story, step)["winner"] is None


def test_limits_and_rates_have_their_say_after_an_approval(story):
    pay, rate = on_step("pay"), {"calls": 1, "per_seconds": 60}
    story.rule("yes", "auto_approval", pay, "auto_approve", priority=9)
    skip(story, "late", "pay", "stop", priority=8)
    story.rule("own", "rate_limit", pay, "throttle", rate, priority=7)
    assert whys(story, story.approval("pay"))["own"] == ("acted", "it gave the start its moment")
    story.rule("few", "parallel_limit", pay, "limit", {"max_parallel": 1}, **TENANT)
    story.rule("slow", "rate_limit", pay, "throttle", rate, **TENANT)
    step = story.approval("pay")
    assert whys(story, step) == {
        "yes": ("acted", "it approves"),
        "late": ("not_reached", "it matched, but an earlier rule had given the verdict"),
        "own": ("acted", "the start had to get past it as well"),
        "slow": ("acted", "the start had to get past it as well"),
        "few": ("decided", "it gave wait, as to every start under a shared limit"),
    }
    asked = story.empty("pay")
    story.send("rule-deleted", rule_id="late")
    assert whys(story, asked)["few"][0] == "not_reached"
    assert "waits for nothing else" in whys(story, story.empty("pay"))["few"][1]


def test_a_rule_that_the_client_could_not_know_is_not_blamed(story):
    skip(story, "r", "a", **TENANT)
    step = story.started("a", client_verdict={"verdict": "proceed", "version": 0})
    assert step.command["client_verdict"]["standing"] == "outdated"
    assert whys(story, step) == {"r": ("passed_over", "the client's copy did not have it yet")}


def test_the_command_tells_what_came_of_a_wait_in_a_file(story, tmp_path, capfd):
    story.rule("one", "parallel_limit", on_step("a"), "limit", {"max_parallel": 1}, **TENANT)
    story.started("a", uow_id="first")
    held = story.started("a", user_id="bo")
    story.completed("a", uow_id="first")
    (path := tmp_path / "events.jsonl").write_bytes(as_lines(story.events))
    assert run(["explain", held.id, "--events", str(path)]) == 0
    printed = capfd.readouterr().out
    assert "Then: proceed, at 2026-03-02T10:00:04.000Z. It is this step's turn." in printed
    assert "Rule one of the tenant was written by a person" in printed
