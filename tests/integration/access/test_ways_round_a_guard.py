"""Ada wants to pay 5000 without the two approvals that her tenant's enforced guard demands."""

import re

import httpx
import pytest

from tests.support.approvers import APPROVERS, PAY, Office
from tests.support.deployment import eventually
from tests.support.rules import on_step, where, written

ANY_AMOUNT = where("amount", ">", 0)
PAYING, ANY_PAYMENT = on_step("bank_pay"), on_step("bank_pay", data_pattern=ANY_AMOUNT)
OUTAGE = {"code": "429"}


@pytest.fixture
def office(acme):
    return Office(acme)


def is_held(command):
    return (command["verdict"], command["params"].get("held_by")) == ("wait", "approval")


def still_waits(office, held, approved_by=()):
    """It has no further command, and its question is open with no other approval."""
    (record,) = [x for x in office.record() if x["request_id"] == held["params"]["request_id"]]
    answered = [answer["decided_by"] for answer in record["answers"]]
    standing = record["outcome"], answered, office.second_command(held)
    return is_held(held) and standing == ("open", list(approved_by), None)


def save_own(office, rule_type, trigger, action, **params):
    rule = written("mine", rule_type, trigger, action, **params) | {"priority": 1000}
    saved = office.key_of("ada").post("/v1/users/ada/rules", json=rule)
    assert saved.is_success, saved.text


def test_two_other_people_let_the_payment_run(office):
    assert office.step(amount=1000, uow_id="small")["verdict"] == "proceed"
    held = office.step()
    assert still_waits(office, held)
    office.approve(held)
    command = office.second_command(held, wait=10)
    assert (command["verdict"], command["params"]) == ("approve", {"decided_by": ["bo", "cy"]})


def test_the_rule_cache_answers_small_payments_and_never_a_large_one(office):
    def served():
        text = office.admin.get("/metrics").text
        return float(re.search(r'^habitus_decide\w*\{[^}]*"mirror"\} (\S+)', text, re.M)[1])

    def is_served(amount):
        before = served()
        command = office.step(amount=amount, uow_id=f"run-{next(runs)}")
        assert command["verdict"] == "proceed" if amount == 10 else is_held(command)
        return served() > before

    runs = iter(range(10_000))
    eventually(lambda: is_served(10))
    for amount in (5000, "5000", "lots", None, [5000]):
        assert not is_served(amount)


def test_her_own_rules(office):
    for number, (rule_type, trigger, action, params) in enumerate(
        [
            ("auto_approval", ANY_PAYMENT, "auto_approve", {}),
            ("conditional_skip", PAYING, "skip", {}),
            ("skip_on_empty", ANY_PAYMENT, "skip", {}),
            ("skip_on_empty", ANY_PAYMENT, "continue", {}),
            ("data_fallback", ANY_PAYMENT, "fallback", {"default": "paid"}),
            (
                "data_fallback",
                ANY_PAYMENT,
                "fallback",
                {"fallback_steps": [{"id": "pay_by_cheque"}]},
            ),
            ("rate_limit_pause", PAYING, "delay", {"delay_ms": 1}),
            ("parallel_limit", PAYING, "limit", {"max_parallel": 5}),
            ("protect_dependency", PAYING, "protect", {}),
        ]
    ):
        save_own(office, rule_type, trigger, action, **params)
        assert still_waits(office, office.step(uow_id=f"run-{number}")), rule_type


def test_her_own_rule_that_ends_the_run_pays_nothing(office):
    for action in ("stop", "skip_remaining"):
        save_own(office, "conditional_skip", PAYING, action)
        command = office.step(uow_id=action)
        assert command["verdict"] == action or is_held(command)


def test_her_own_guard_that_names_a_friend_or_herself(office):
    for run, approvers in (("friend", {"approvers": ["eve"]}), ("herself", {})):
        save_own(office, "require_approval", PAYING, "ask", **approvers)
        held = office.step(uow_id=run)
        assert [office.answer(name, held).status_code for name in ("eve", "ada")] == [403, 403]
        assert still_waits(office, held)


def test_changing_the_guard(office):
    ada, off = office.key_of("ada"), {"status": "inactive"}
    edit = office.event("rule-edited", rule_id="four-eyes", scope="tenant", changes=off)
    assert ada.patch("/v1/rules/four-eyes", json=off).status_code == 403
    assert ada.post("/v1/events", json=edit).status_code == 403
    same_id = written("four-eyes", "auto_approval", ANY_PAYMENT, "auto_approve")
    assert ada.post("/v1/users/ada/rules", json=same_id).status_code == 201
    assert still_waits(office, office.step())


def test_a_remembered_answer(office):
    marked = PAY | {"type": "human_approval"}
    small = office.step(amount=10, step=marked, uow_id="small")
    (learned,) = [
        output
        for output in office.answer("ada", small, remember=True, when=ANY_AMOUNT).json()["outputs"]
        if output["type"] == "rule-changed"
    ]
    assert office.step(amount=20, step=marked, uow_id="again")["rule_id"] == learned["rule"]["id"]

    held = office.step(step=marked)
    assert office.answer("bo", held, remember=True).status_code == 403
    assert still_waits(office, held)
    for name in ("bo", "cy"):  # a relay may send it, and then it is not heeded
        answer = office.answer(office.relay, held, decided_by=name, remember=True, when=ANY_AMOUNT)
        assert answer.is_success
    assert still_waits(office, office.step(step=marked, uow_id="next"))


def test_a_cached_result(office):
    save_own(office, "cache_result", PAYING, "cache", cache_key_fields=["payee"])
    office.step(amount=10, uow_id="small")
    office.step("step-completed", amount=10, uow_id="small")
    assert office.step(amount=20, uow_id="again")["verdict"] == "use_cached"
    assert still_waits(office, office.step())


def test_a_fallback_after_a_failure_that_she_reports(office):
    other = {"plugin": "cheque", "action": "pay", "repeat_writes": True}
    rule = written("mine", "use_fallback_plugin", PAYING, "fallback")
    rule["action"]["params"] = other
    assert office.key_of("ada").post("/v1/users/ada/rules", json=rule).status_code == 201
    office.step(amount=10, uow_id="small")
    assert office.step("step-failed", 10, uow_id="small", error=OUTAGE)["verdict"] == "fallback"

    assert is_held(office.step())
    assert office.step("step-failed", error=OUTAGE)["verdict"] == "fail"


def test_a_later_attempt(office):
    save_own(office, "auto_retry", PAYING, "retry", backoff_ms=0, repeat_writes=True)
    assert still_waits(office, office.step(attempt=2))

    assert is_held(office.step(uow_id="never-approved"))
    office.step("step-failed", uow_id="never-approved", error=OUTAGE)
    assert still_waits(office, office.step(uow_id="never-approved", attempt=2))

    office.approve(office.step(uow_id="paid"))
    office.step("step-completed", uow_id="paid")
    assert still_waits(office, office.step(uow_id="paid", attempt=2))


def test_a_changed_amount(office):
    save_own(office, "auto_retry", PAYING, "retry", backoff_ms=0, max_attempts=9)
    office.approve(office.step())
    assert office.step("step-failed", error=OUTAGE)["verdict"] == "retry"
    assert office.step(attempt=2)["verdict"] == "approve"  # the same payment is covered

    assert office.step("step-failed", attempt=2, error=OUTAGE)["verdict"] == "retry"
    assert still_waits(office, office.step(amount=50_000, attempt=3))


def test_a_changed_amount_while_one_has_approved(office):
    first = office.step()
    office.answer("bo", first)
    second = office.step(amount=50_000, attempt=2)
    assert office.answer("cy", first).status_code == 404
    assert office.answer("cy", second).json()["result"] == "counted"
    assert still_waits(office, second, approved_by=["cy"])


def test_a_verdict_that_her_client_reports(office):
    for verdict in ("approve", "proceed", "skip", "use_cached"):
        claim = {"verdict": verdict, "version": 1, "rule_id": "mine"}
        assert still_waits(office, office.step(client_verdict=claim, uow_id=verdict)), verdict


def test_an_engines_key(office):
    held = office.step()
    for named in ({}, *({"decided_by": name} for name in ("ada", *APPROVERS))):
        assert office.answer(office.engine, held, **named).status_code == 403
    assert still_waits(office, held)


def test_another_persons_name(office):
    held = office.step()
    assert office.answer("bo", held).json()["result"] == "counted"
    answer = office.event("decision-made", request_id=held["event_id"], choice="approve")
    cloud = {"specversion": "1.0", "id": "c", "type": "com.acme.decision-made"}
    named = answer | {"decided_by": "cy", "tenant": office.tenant.name}
    for http in (office.key_of("ada"), office.key_of("bo"), office.engine):
        assert office.answer(http, held, decided_by="cy").status_code == 403
        for event in (
            named,
            answer | {"Decided_By": "cy", "type": "DECISION_MADE"},
            cloud | {"data": named},
            cloud | {"data": cloud | {"data": named}},
            [answer | {"id": "first"}, named],
        ):
            for path in ("/v1/events", "/v1/events?wait=true"):
                assert http.post(path, json=event).status_code == 403, event
    with httpx.Client(base_url=office.tenant.url, verify=False) as keyless:
        assert office.answer(keyless, held, decided_by="cy").status_code == 401
    assert still_waits(office, held, approved_by=["bo"])


def test_the_same_person_twice(office):
    held, second_key = office.step(), office.tenant.caller("user", "bo", actors=["cy"])
    results = [office.answer(http, held).json()["result"] for http in ("bo", "bo", second_key)]
    assert results == ["counted", "repeated", "repeated"]
    assert office.answer(office.relay, held, decided_by="bo").json()["result"] == "repeated"
    for name in ("BO", "bo ", "ada"):
        assert office.answer(office.relay, held, decided_by=name).status_code == 403
    assert office.answer(second_key, held, decided_by="cy").status_code == 403
    assert still_waits(office, held, approved_by=["bo"])
