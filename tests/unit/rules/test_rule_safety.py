"""What is repeated after a failure, and what is not."""

from typing import ClassVar

import orjson
import pytest

from habitus.memory.rules.case import Effect
from habitus.memory.rules.commands import decide_stateless
from habitus.memory.rules.explain import explain_step
from habitus.memory.rules.safety import MAY_HAVE_HAPPENED
from habitus.memory.rules.types import RULE_TYPES, Actions, RuleType
from habitus.schemas.decode import decode_event
from tests.support.rules import on_step, saved
from tests.support.story import Story

PAY = {"id": "pay", "plugin": "bank", "action": "pay"}
WRITE, APPROVAL = PAY | {"effect": "write"}, PAY | {"type": "human_approval"}


def retry(story, **params):
    return story.rule("retry", "auto_retry", {}, "retry", params)


def fall_back(story, **params):
    params["plugin"] = "other"
    return story.rule("other", "use_fallback_plugin", {}, "fallback", params, priority=1)


def approved(story, uow_id="u"):
    story.answer(story.started(APPROVAL, uow_id=uow_id), "approve")


def decoded(story, caused):
    return decode_event(orjson.dumps(caused.event), story.simulator.policy, time=0)


@pytest.mark.parametrize("save, verdict", [(retry, "retry"), (fall_back, "fallback")])
@pytest.mark.parametrize(
    "error, turned_away",
    [
        ({"code": "429"}, True),
        ({"code": "CONNECTION", "not_started": True}, True),
        ({"code": "503"}, False),
        ({"code": "TIMEOUT"}, False),
        ({"message": "429"}, False),
        ({"code": "429", "not_started": False}, False),
        ({"code": "429", "tries": 2}, False),
    ],
    ids=str,
)
def test_a_write_is_done_again_only_if_it_was_turned_away(save, verdict, error, turned_away):
    story = Story(retry_learn_failures=100)
    save(story)
    failed = story.failed(WRITE, error=error)
    assert failed.verdict == (verdict if turned_away else "fail")
    assert ("may have happened" in failed.command["reason"]) != turned_away
    for effect in ("read", "idempotent", None):
        assert story.failed(PAY | {"effect": effect}, error=error).verdict == verdict
    save(story, repeat_writes=True)
    assert story.failed(WRITE, error=error).verdict == verdict


def test_a_rule_that_repeats_writes_is_reached_past_one_that_does_not(story):
    retry(story)
    fall_back(story, repeat_writes=True)
    assert story.failed(WRITE, "503").command["params"] == {
        "plugin": "other",
        "repeat_writes": True,
    }


def test_an_effect_is_read_in_any_case_and_a_typo_is_refused(story):
    retry(story)
    assert story.failed(PAY | {"effect": " Write"}, "503").verdict == "fail"
    assert story.failed(PAY | {"effect": ""}, "503").verdict == "retry"
    typo = story.failed(PAY | {"effect": "wirte"}, "503", refusable=True)
    assert "step.effect" in typo.refusal["detail"]


def test_a_setting_makes_unmarked_steps_writes_and_their_engine_is_told():
    story = Story(unknown_effect="write")
    retry(story)
    assert story.started(PAY).command["params"] == {"effect": "write"}
    assert story.failed(PAY, "503").verdict == "fail"
    assert story.failed(PAY | {"effect": "read"}, "503").verdict == "retry"


def test_a_write_need_be_marked_only_at_its_start(story):
    retry(story)
    story.started(WRITE, uow_id="u")
    assert story.failed(PAY, "503", uow_id="u").verdict == "fail"


def test_an_approved_step_is_a_write_through_all_its_attempts(story):
    retry(story)
    approved(story)
    read = PAY | {"effect": "read"}
    assert story.failed(read, "429", uow_id="u").verdict == "retry"
    story.started(read, uow_id="u")
    assert story.failed(read, "503", uow_id="u").verdict == "fail"
    assert story.failed(read, "503", uow_id="another").verdict == "retry"
    story.completed(read, uow_id="u")  # it may be a dead attempt's
    assert story.failed(read, "503", uow_id="u").verdict == "fail"
    story.completed(read, uow_id="u")
    story.started(read, uow_id="u")
    assert story.failed(read, "503", uow_id="u").verdict == "retry"


def test_so_is_one_that_a_rule_approved_and_one_whose_run_has_ended(story):
    retry(story)
    story.rule("yes", "auto_approval", on_step("bank_pay"), "auto_approve")
    assert story.started(APPROVAL, uow_id="u").verdict == "approve"
    story.end("u", "CANCELLED")
    assert story.failed(PAY, "503", uow_id="u").verdict == "fail"


def test_one_payments_completion_does_not_let_its_twin_be_repeated(story):
    retry(story)
    approved(story)
    approved(story)
    story.completed(PAY, uow_id="u")
    assert story.failed(PAY, "503", uow_id="u").verdict == "fail"


def test_a_permanent_failure_is_not_retried_but_may_fall_back(story):
    retry(story, repeat_writes=True)
    spent = {"code": "429", "permanent": True}
    assert "permanent" in story.failed(PAY, error=spent).command["reason"]
    fall_back(story)
    assert story.failed(WRITE, error=spent).verdict == "fallback"


@pytest.mark.parametrize("code", ["503", "502"])
@pytest.mark.parametrize(
    "step, error, teaches",
    [
        (WRITE, {}, False),
        (PAY, {"permanent": True}, False),
        (PAY, {"not_started": False}, False),
        (PAY, {}, True),
        (WRITE, {"not_started": True}, True),
    ],
)
def test_only_what_may_be_retried_teaches_a_rule_or_an_insight(story, code, step, error, teaches):
    outputs = []
    for uow_id in "abc":
        outputs += story.failed(step, error={"code": code, **error}, uow_id=uow_id)
        outputs += story.completed(step, uow_id=uow_id)
    rules = [o.get("rule") or o["insight"]["rule"] for o in outputs if o["type"] != "rule-command"]
    assert [rule["action"]["params"]["jitter"] for rule in rules] == [0.5] * teaches


def test_a_librarys_own_tries_count_against_the_rule(story):
    retry(story, max_attempts=5)
    verdicts = [
        story.failed(PAY, error={"code": "503", "tries": tries}, attempt=attempt).verdict
        for attempt, tries in [(3, 3), (6, 3), (4, 4)]
    ]
    assert verdicts == ["retry", "fail", "fail"]


@pytest.mark.parametrize("backoff, jitter, most", [(1000, 0.5, 1500), (60_000, 1, 75_000)])
def test_jitter_spreads_delays_upward_within_its_bounds(story, backoff, jitter, most):
    retry(story, backoff_ms=backoff, jitter=jitter)
    delays = [story.failed(PAY, "503").command["delay_ms"] for _ in range(60)]
    quarter = (most - backoff) / 4
    assert backoff <= min(delays) < backoff + quarter and most - quarter < max(delays) <= most


@pytest.mark.parametrize("save", [retry, fall_back])
def test_outside_the_stream_only_a_failure_that_was_turned_away_is_repeated(story, save):
    save(story)

    def quick(code):
        event = decoded(story, story.failed(PAY, code, attempt=1))
        return story.read(lambda reader: decide_stateless(reader.view("ada"), event))

    assert quick("500") is None
    story.rule("busy", "auto_retry", {"error_pattern": "429"}, "retry", priority=500)
    assert quick("429")[0]["verdict"] == "retry"


def test_an_explanation_says_why_the_retry_was_passed_over(story):
    retry(story)
    approved(story)
    failed = story.failed(PAY, "503", uow_id="u")
    explained = story.read(
        lambda reader: explain_step(reader, decoded(story, failed), failed.command)
    )
    assert explained["rules"][0]["why"] == "the step is a write, and it may have happened"


def outage(story):
    """Long enough for the retry that it teaches to turn itself off."""
    for _ in range(2):
        story.failed("crm.get", "503")
    for number in range(10):
        story.failed("crm.get", "503", uow_id=f"run{number}")
        last = story.failed("crm.get", "503", uow_id=f"run{number}", attempt=6)
    return saved(last, "disabled")


def test_a_learned_retry_is_on_again_once_its_plugin_has_completed_a_step(story):
    off = outage(story)
    assert not story.completed("crm2.get").of("rule-changed")
    assert story.failed("crm.get", "503").verdict == "fail"
    on = saved(story.completed("crm.put"), "updated")
    assert (on["id"], on["status"], on["failure_count"]) == (off["id"], "active", 0)
    assert story.failed("crm.get", "503").verdict == "retry"
    assert not story.completed("crm.put").of("rule-changed")


def test_it_stays_off_if_a_person_wanted_it_so(story):
    story.send("rule-edited", rule_id=outage(story)["id"], changes={"status": "inactive"})
    assert not story.completed("crm.get").of("rule-changed")


class TryOnceMore(RuleType):
    NAME = "try_once_more"
    READS = ("step-failed",)
    ACTIONS: ClassVar[Actions] = {"again": "retry"}

    def effect(self, rule, case):
        return Effect(verdict="retry", why="tries once more") if case.attempt == 1 else None


def test_a_new_rule_type_is_held_to_the_same_guards_whatever_its_action_is_called(
    story, monkeypatch
):
    monkeypatch.setitem(RULE_TYPES, TryOnceMore.NAME, TryOnceMore)
    story.rule("r", TryOnceMore.NAME, {}, "again")

    def why(failed):
        event = decoded(story, failed)
        return story.read(lambda reader: explain_step(reader, event, failed.command))["rules"][0]

    read = story.failed("crm.get", "500", attempt=1)
    assert read.verdict == "retry"
    event = decoded(story, read)
    assert story.read(lambda reader: decide_stateless(reader.view("ada"), event)) is None
    write = story.failed(PAY | {"effect": "write"}, "500", attempt=1)
    assert (write.verdict, why(write)["why"]) == ("fail", MAY_HAVE_HAPPENED)
    assert why(story.failed("crm.get", "500", attempt=2))["why"] == "one of its conditions failed"
