"""Which starts a guard makes approval steps of, and what gets past it."""

import pytest

from tests.support.guards import LARGE, PAYMENT, Guarded

ABSENT = object()
PAY = {"step_pattern": "bank_pay"}


@pytest.mark.parametrize(
    "operator, wanted, holds_for, not_for",
    [
        (">", 10, [11, "11", ABSENT, None, "1,2", "1e3", " 5", True, [5], {}], [10, "9.5", -99]),
        ("==", "USD", ["USD", ABSENT, None, 840, ["USD"]], ["EUR"]),
        ("==", 5, [5, 5.0, "5", ABSENT], [6, 5.5]),
        ("==", True, [True, "true", 1], [False]),
        ("!=", "EUR", ["USD", ABSENT, None], ["EUR"]),
        ("in", ["KP", "IR"], ["KP", ABSENT, ["KP"]], ["NL"]),
        ("contains", "x", [["x"], "axe", ABSENT, None, 7], [["y"], "y"]),
        ("empty", None, ["", None, ABSENT], ["x"]),
        ("exists", None, [None, 0], [ABSENT]),
        ("not_empty", None, ["x"], [ABSENT, ""]),
    ],
)
def test_it_holds_where_its_data_cannot_be_tested(story, operator, wanted, holds_for, not_for):
    test = {"field": "a.b", "operator": operator} | ({} if wanted is None else {"value": wanted})
    story.guard(trigger=PAY | {"data_pattern": test}, approvers=["bo"])
    for values, verdict in ((holds_for, "wait"), (not_for, "proceed")):
        for value in values:
            data = {} if value is ABSENT else {"a": {"b": value}}
            assert story.pay(data).verdict == verdict, value


def test_a_rule_of_another_type_with_the_same_trigger_does_not_fail_closed(story):
    story.guard(approvers=["bo"], scope="role")
    story.rule("halt", "conditional_skip", LARGE, "stop")
    assert story.pay({}).verdict == "proceed"
    assert story.pay({}, role_id="buyer").verdict == "wait"


def test_named_approvers_make_it_wait_and_otherwise_its_user_is_asked(story):
    story.guard(approvers=["bo"])
    asked = story.pay()
    assert (asked.command["rule_id"], asked.command["rule_scope"]) == ("large", "tenant")
    assert asked.command["params"].items() >= {"request_id": asked.id, "enforced": True}.items()
    story.guard()
    asked = story.pay()
    assert (asked.verdict, asked.one("decision-request")["approvers"]) == ("ask", ["ada"])
    assert story.answer(asked, "approve").one("rule-command")["params"] == {"decided_by": ["ada"]}


@pytest.mark.parametrize("enforced", [True, False])
@pytest.mark.parametrize(
    "rule_type, action, params",
    [
        ("conditional_skip", "skip", {}),
        ("data_fallback", "fallback", {"default": 1}),
        ("cache_result", "cache", {"cache_key_fields": ["payee"]}),
        ("auto_approval", "auto_approve", {}),
        ("require_approval", "ask", {"approvers": ["ada"], "allow_self": True}),
    ],
)
def test_no_rule_of_the_user_gets_past(story, enforced, rule_type, action, params):
    story.rule("mine", rule_type, PAY, action, params, priority=999)
    story.ends(story.pay(), data="paid")
    story.guard(approvers=["bo"], enforced=enforced)
    asked = story.pay()
    assert asked.verdict == "wait"
    assert story.is_forbidden(asked, "ada")


def test_a_rule_that_ends_the_run_needs_no_approval(story):
    story.guard(approvers=["bo"])
    story.rule("mine", "conditional_skip", PAY, "stop")
    assert story.pay().verdict == "stop"
    assert story.records() == []


@pytest.mark.parametrize(
    "guard, approval, verdict",
    [
        ({}, {"scope": "tenant", "enforced": True, "priority": 101}, "approve"),
        ({}, {"scope": "tenant", "priority": 101}, "approve"),
        ({}, {"scope": "tenant", "enforced": True, "priority": 100}, "wait"),
        ({}, {"scope": "role", "role_id": "buyer", "enforced": True, "priority": 999}, "wait"),
        ({"scope": "role"}, {"scope": "tenant", "enforced": True, "priority": 999}, "wait"),
        ({"scope": "user"}, {"priority": 101}, "approve"),
        ({"approvers": None}, {"priority": 999}, "ask"),
        ({"approvers": None, "enforced": False}, {"priority": 1}, "approve"),
    ],
)
def test_which_auto_approval_gets_past(story, guard, approval, verdict):
    story.guard(**{"approvers": ["bo"]} | guard)
    story.auto_approve(**approval)
    assert story.pay(role_id="buyer").verdict == verdict


def test_the_rule_that_got_past_is_named_and_on_record(story):
    story.guard(approvers=["bo"], enforced=False)
    story.auto_approve("mine", priority=999)
    story.auto_approve("theirs", scope="tenant", priority=101)
    assert story.pay().command["rule_id"] == "theirs"
    (record,) = story.records()
    assert (record["outcome"], record["approved_by_rule"]["id"]) == ("approved", "theirs")


def test_getting_past_one_guard_leaves_the_other(story):
    story.guard(approvers=["bo"])
    story.guard("buyers", scope="role", approvers=["cy"])
    story.auto_approve(scope="tenant", enforced=True, priority=101)
    asked = story.pay(role_id="buyer")
    assert asked.one("decision-request")["approvers"] == ["cy"]
    assert story.approve(asked, "cy").released == {asked.id: "approve"}


def test_a_guard_of_ones_own_does_not_undo_an_enforced_skip(story):
    story.rule("never", "conditional_skip", PAY, "skip", scope="tenant", enforced=True)
    story.guard(scope="user")
    assert story.pay().verdict == "skip"


def test_a_verdict_of_the_client_opens_nothing(story):
    story.guard(approvers=["bo"])
    story.auto_approve(scope="tenant", priority=101, status="shadow")
    for verdict in ("proceed", "approve", "skip"):
        command = story.pay(client_verdict={"verdict": verdict, "version": 0}).command
        assert (command["verdict"], command["client_verdict"]["standing"]) == ("wait", "refuted")


def test_in_shadow_it_asks_nobody(story):
    story.rule("r", "require_approval", LARGE, "ask", {"approvers": ["bo"]}, status="shadow")
    (command,) = story.pay()
    assert (command["verdict"], command["shadow"][0]["verdict"]) == ("proceed", "wait")


def test_it_stays_on_however_many_runs_it_ends(story):
    story.guard(scope="user", approvers=["bo"])
    for _ in range(15):
        asked = story.pay()
        story.answer(asked, "reject", decided_by="bo")
        story.end(asked.event["uow_id"], "FAILED")
    assert story.pay().verdict == "wait"


def hold_by_pause(story):
    story.pause("bank")
    return lambda: story.resume("bank")


def hold_by_limit(story):
    story.limit(1, trigger=PAY, scope="user")
    running = story.pay({"amount": 1})
    return lambda: story.ends(running)


def hold_by_both(story):
    story.limit(1, trigger=PAY, scope="user")
    story.limit(1, "all", trigger=PAY)
    running = story.pay({"amount": 1}, user_id="zed")
    return lambda: story.ends(running)


@pytest.mark.parametrize("hold", [hold_by_pause, hold_by_limit, hold_by_both])
def test_a_guard_that_is_enforced_while_a_step_is_held_asks_for_it(story, hold):
    let_go = hold(story)
    held = story.pay()
    story.guard(approvers=["bo"], show=["payee"])
    asked = let_go()
    assert (asked.released, asked.one("decision-request")["shown"]) == ({held.id: "wait"}, {})
    small = story.pay({"amount": 1})
    assert small.of("rule-command")[-1]["verdict"] == "proceed"  # it has kept no slot
    story.ends(small)
    assert story.approve(held, "bo").released == {held.id: "approve"}


@pytest.mark.parametrize("hold", [hold_by_pause, hold_by_limit])
def test_a_guard_that_let_a_step_by_does_not_ask_after_its_wait(story, hold):
    story.guard(approvers=["bo"])
    let_go = hold(story)
    held = story.pay({"amount": 5})
    story.limit(9, "unrelated")
    assert let_go().released == {held.id: "proceed"}


@pytest.mark.parametrize(
    "params, cause",
    [
        ({"approvers": []}, "approvers: names nobody"),
        ({"approvers": "bo"}, "approvers: Input should be a valid list"),
        ({"approvers": ["bo "]}, "ends with a space"),
        ({"approvers": ["bo", "Bo"]}, "one person twice"),
        ({"approvers": ["bo", "bo"], "quorum": 2}, "only 1 may answer"),
        ({"quorum": 2}, "only 1 may answer"),
        ({"allow_self": False}, "needs approvers"),
        ({"escalate_to": ["cy"]}, "need each other"),
        ({"escalate_to": ["cy"], "escalate_after_seconds": 9, "timeout_seconds": 9}, "less than"),
        ({"escalate_to": ["cy"], "escalate_after_seconds": 8 * 86400}, "less than"),
        ({"approver": ["bo"]}, "unknown key"),
        ({"show": ["bo@example.org"]}, "an e-mail address"),
    ],
)
def test_a_guard_that_could_not_work_is_refused(params, cause):
    assert cause in Guarded().guard(refusable=True, **params).refusal["detail"]


def test_approvers_may_be_e_mail_addresses(story):
    story.guard(approvers=["bo@example.org"])
    changes = {"action": {"params": {"approvers": ["Cy@example.org", "Ada@example.org"]}}}
    story.send("rule-edited", rule_id="large", scope="tenant", changes=changes)
    asked = story.pay(PAYMENT, user_id="ada@example.org")
    assert asked.one("decision-request")["approvers"] == ["Cy@example.org"]


def test_an_answer_about_an_empty_field_does_not_bring_in_a_remembered_approval(story):
    story.guard(approvers=["bo"])
    trigger = PAY | {"data_pattern": {"field": "b", "operator": "empty"}}
    story.rule("mine", "auto_approval", trigger, "auto_approve", created_from="user_decision")
    asked = story.pay(expects=["a", "b"])
    assert asked.command["params"]["enforced"]
    second = story.answer(asked, "continue").one("decision-request")["request_id"]
    assert story.answer(asked, "continue", request_id=second).released == {asked.id: "wait"}


def test_a_shared_guard_does_not_give_way_to_an_enforced_skip(story):
    story.rule("never", "conditional_skip", PAY, "skip", scope="tenant", enforced=True)
    story.guard(approvers=["bo"], enforced=False)
    assert story.pay().verdict == "wait"


def test_a_path_with_two_meanings_cannot_be_decided(story):
    story.guard(trigger={"data_pattern": {"field": "p.sum", "operator": ">", "value": 9}})
    assert story.pay({"p.sum": 1}).verdict == "proceed"
    assert story.pay({"p.sum": 1, "p": {"sum": 99}}).verdict == "ask"


def test_a_wider_trigger_reaches_held_steps_and_asks_nobody_twice():
    story = Guarded(page_size=1)
    story.guard(approvers=["bo"])
    story.pause("bank")
    small, large = story.pay({"amount": 5}), story.pay()
    story.approve(large, "bo")
    story.guard(trigger=PAY, approvers=["bo"])
    assert story.resume("bank").released == {small.id: "wait", large.id: "approve"}
    story.later(hours=2)
    assert story.tick().of("rule-command") == []
