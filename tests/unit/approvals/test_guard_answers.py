"""Who may answer, when it is enough, and what is on record afterwards."""

import pytest

from tests.support.guards import LARGE, PAYMENT, Guarded

SMALL = {"field": "amount", "operator": "<=", "value": 10**9}


def test_a_quorum_is_of_different_people(story):
    story.guard(approvers=["bo", "cy", "di"], quorum=2)
    asked = story.pay()
    assert story.approve(asked, "cy", "cy", comment="Checked") == []
    (command,) = story.approve(asked, "bo")
    assert (command["verdict"], command["params"]) == ("approve", {"decided_by": ["cy", "bo"]})
    late = story.approve(asked, "di", refusable=True)
    assert late.refusal["reason"] == "unknown_request"
    (record,) = story.records()
    assert (record["rule"]["id"], record["rule"]["version"]) == ("large", 1)
    assert (record["approvers"], record["outcome"]) == (["bo", "cy", "di"], "approved")
    assert [(a["decided_by"], a["comment"], a["time"]) for a in record["answers"]] == [
        ("cy", "Checked", "2026-03-02T10:00:03.000Z"),
        ("bo", None, "2026-03-02T10:00:05.000Z"),
    ]


@pytest.mark.parametrize("person, decided_by", [("cy", ["bo", "cy"]), ("bo", ["bo"])])
def test_one_rejection_ends_it(story, person, decided_by):
    story.guard(approvers=["bo", "cy", "di"], quorum=2)
    story.approve(asked := story.pay(), "bo")
    (command,) = story.answer(asked, "reject", decided_by=person)
    assert (command["verdict"], command["params"]["decided_by"]) == ("reject", decided_by)
    assert story.records()[0]["outcome"] == "rejected"


def test_neither_the_user_nor_the_actor_nor_a_stranger_may_answer(story):
    story.guard(approvers=["ada", "bo", "cy"])
    asked = story.pay(actor_id="bo")
    for person in (None, "", "ada", "bo", "zed", "CY"):
        assert story.is_forbidden(asked, person)
        assert story.is_forbidden(asked, person, "reject")
    assert story.approve(asked, "cy").released == {asked.id: "approve"}


def test_allow_self(story):
    story.guard(approvers=["ada", "bo"], allow_self=True, quorum=2)
    asked = story.pay()
    assert story.approve(asked, None, "ada") == []
    assert story.approve(asked, "bo").released == {asked.id: "approve"}


def test_any_other_question_is_for_its_own_user(story):
    assert story.is_forbidden(story.approval("refund"), "bo")
    assert story.is_forbidden(story.empty(), "bo", "continue")
    unasked = {"step": {"id": "s"}, "field": "f", "choice": "stop", "decided_by": "bo"}
    assert story.send("decision-made", refusable=True, **unasked).refusal["reason"] == "forbidden"


def test_a_marked_step_shows_its_fields_and_is_on_record(story):
    step = {"id": "refund", "type": "human_approval", "show": ["payee"]}
    asked = story.started(step, data=PAYMENT)
    assert asked.one("decision-request")["shown"] == {"payee": "Contoso"}
    story.answer(asked, "approve", comment="Fine")
    (record,) = story.records(text="fine")
    assert (record["rule"], record["answers"][0]["decided_by"]) == (None, "ada")


def test_a_guard_answers_for_the_engines_mark_too(story):
    story.guard(approvers=["bo"])
    step = {"id": "s", "plugin": "bank", "action": "pay", "type": "human_approval"}
    asked = story.started(step | {"bound_by": "amount"}, data={"amount": 48123})
    assert (asked.verdict, story.stores("48123")) == ("wait", set())
    assert story.approve(asked, "bo").released == {asked.id: "approve"}


def test_what_is_shown(story):
    story.guard(approvers=["bo"], show=["payee", "lines.0", "memo", "absent"])
    data = PAYMENT | {"lines": [{"n": 1}], "memo": "x" * 5000}
    step = {"id": "s", "plugin": "bank", "action": "pay", "show": ["amount"]}
    shown = story.started(step, data=data).one("decision-request")["shown"]
    memo = "x" * 2000 + "… (cut short)"
    assert shown == {"payee": "Contoso", "lines.0": {"n": 1}, "memo": memo, "amount": 5000}
    (card,) = story.inbox("bo")
    assert (card["shown"], "absent" in card["fields"]) == (shown, True)
    assert story.stores("NL91") == set()


def time_out(story, asked):
    story.later(days=8)
    story.tick()


CLOSINGS = {
    "approved": lambda story, asked: story.approve(asked, "bo"),
    "rejected": lambda story, asked: story.answer(asked, "reject", decided_by="bo"),
    "timed_out": time_out,
    "withdrawn": lambda story, asked: story.end(asked.event["uow_id"], "CANCELLED"),
    "bypassed": lambda story, asked: story.ends(asked),
}


@pytest.mark.parametrize("outcome", CLOSINGS)
def test_a_shown_value_goes_when_its_question_closes(story, outcome):
    story.guard(approvers=["bo"], show=["payee"])
    story.pause("bank")  # so an approved step goes on waiting
    step = {"id": "bank_pay:0123456789abcdef", "plugin": "bank", "action": "pay"}
    asked = story.started(step, data=PAYMENT)
    assert story.stores("Contoso") == {"question"}
    CLOSINGS[outcome](story, asked)
    assert (story.stores("Contoso"), story.inbox("bo")) == (set(), [])
    assert story.records()[0]["outcome"] == outcome
    story.later(days=366)
    story.tick()
    assert not {kind for kind in story.stores("") if kind.startswith("approval")}


def test_a_step_that_ran_unapproved_alerts_the_admin(story):
    story.guard(approvers=["bo"])
    asked = story.started({"id": "bank_pay:1", "plugin": "bank", "action": "pay"})
    assert story.ends(asked).one("notification", kind="approval_bypassed")["user_id"] == "admin"


def test_the_completion_of_a_twin_leaves_the_question_open(story):
    story.guard(approvers=["bo"])
    small = story.pay({"amount": 1}, uow_id="run")
    asked = story.pay(uow_id="run")
    story.ends(small)
    assert story.approve(asked, "bo").released == {asked.id: "approve"}


@pytest.mark.parametrize("params", [{"approvers": ["bo", "ada"], "allow_self": True}, {}])
def test_an_answer_counts_but_is_not_remembered(story, params):
    story.guard(**params)
    asked = story.pay()
    caused = story.approve(asked, "ada", remember=True, when=SMALL)
    assert (caused.released, caused.of("rule-changed")) == ({asked.id: "approve"}, [])
    caused.one("notification", kind="answer_not_remembered")


def test_under_a_guard_that_only_asks_its_user_it_is_remembered(story):
    story.guard(enforced=False)
    story.answer(story.pay(), "approve", remember=True, when=SMALL)
    assert story.pay().verdict == "approve"


def test_silence_escalates_once_and_then_stops(story):
    times = {"escalate_after_seconds": 600, "timeout_seconds": 3600}
    story.guard(approvers=["bo"], escalate_to=["cy", "ada"], quorum=2, show=["payee"], **times)
    answered, forgotten = story.pay(), story.pay()
    assert story.is_forbidden(answered, "cy")
    assert (story.tick(), story.inbox("cy")) == ([], [])
    story.later(minutes=11)
    told = story.tick().of("notification", kind="approval_escalated")
    assert [(one["user_id"], one["request"]["approvers"]) for one in told] == [
        ("cy", ["bo", "cy"])
    ] * 2
    assert (story.tick(), len(story.inbox("cy"))) == ([], 2)
    assert story.approve(answered, "cy", "bo").released == {answered.id: "approve"}
    story.approve(forgotten, "bo")
    story.later(minutes=50)
    assert story.tick().released == {forgotten.id: "stop"}


def test_a_run_does_not_fall_silent_while_it_may_still_be_approved(story):
    story.guard(approvers=["bo"], timeout_seconds=60 * 86400)
    asked = story.pay()
    story.later(days=59)
    story.tick()
    assert story.approve(asked, "bo").released == {asked.id: "approve"}


def test_a_quorum_that_is_out_of_reach_alerts_the_admin(story):
    story.guard(approvers=["ada", "bo"], quorum=2)
    asked = story.pay()
    assert asked.one("notification", kind="approval_out_of_reach")["user_id"] == "admin"
    assert story.approve(asked, "bo") == []


def test_an_open_question_keeps_the_terms_that_it_began_with(story):
    story.guard(approvers=["bo", "cy"], quorum=2)
    asked = story.pay()
    story.guard(approvers=["di"])
    assert story.is_forbidden(asked, "di")
    assert story.approve(asked, "bo", "cy").released == {asked.id: "approve"}


def test_every_guard_asks_and_an_answer_counts_for_each_that_shows_no_more(story):
    story.guard("a", approvers=["bo"], show=["payee"], priority=4)
    story.guard("b", approvers=["bo", "cy"], priority=3)
    story.guard("c", approvers=["bo", "cy"], quorum=2, priority=2)
    story.guard("d", approvers=["cy"], show=["iban"], priority=1)
    asked = story.pay()
    third = story.approve(asked, "bo").one("decision-request", rule_id="c")
    assert story.stores("Contoso") == set()
    fourth = story.approve(asked, "cy", request_id=third["request_id"]).one("decision-request")
    (command,) = story.approve(asked, "cy", request_id=fourth["request_id"])
    assert (command["verdict"], command["params"]["decided_by"]) == ("approve", ["bo", "cy"])
    assert sorted(one["rule"]["id"] for one in story.records(outcome="approved")) == [*"abcd"]


def test_a_late_answer_cannot_be_taken_for_another_steps(story):
    story.guard(approvers=["bo"])
    first = story.pay(PAYMENT | {"note": ""}, expects=["note"], id="first")
    second = story.answer(first, "continue", remember=False).one("decision-request")["request_id"]
    story.end(first.event["uow_id"], "CANCELLED")
    swapped = story.pay({"amount": 10**9}, id=second)
    assert story.approve(swapped, "bo", refusable=True).refusal["reason"] == "unknown_request"


def test_the_inbox_has_what_waits_across_users_and_nothing_else_of_them(story):
    story.guard(approvers=["bo", "cy"], quorum=2)
    asked = [story.pay(user_id=user, uow_id="private") for user in ("zed", "bo", "ada")]
    story.approval("own", user_id="bo")
    story.approve(asked[0], "cy")
    cards = story.inbox("bo")
    assert [(card["user_id"], len(card["answers"])) for card in cards] == [
        ("zed", 1),
        ("ada", 0),
        ("bo", 0),
    ]
    assert "private" not in str(cards)


def test_a_large_run_is_approved_step_by_step():
    story = Guarded(page_size=5)
    story.guard(trigger=LARGE | {"step_pattern": "pay*"}, approvers=["bo"])
    story.rule("again", "auto_retry", {}, "retry")
    asked = [story.started(f"pay{n}", uow_id="wide", data=PAYMENT) for n in range(70)]
    for one in asked[:40]:
        story.approve(one, "bo")
        story.ends(one, "429")
    assert {story.again(one, data=PAYMENT).verdict for one in asked[:40]} == {"approve"}
    story.end("wide")
    assert (len(story.records(outcome="withdrawn")), story.inbox("bo")) == (30, [])


def test_an_answer_after_the_deadline_does_not_count(story):
    story.guard(approvers=["bo"], timeout_seconds=60)
    asked = story.pay()
    story.later(seconds=60)
    assert story.approve(asked, "bo").released == {asked.id: "stop"}


def test_no_insight_keeps_an_amount_that_was_shown(story):
    step = {"id": "refund", "type": "human_approval", "bound_by": "amount", "show": ["amount"]}
    story.answer(story.started(step, data={"amount": 48123}), "approve")
    assert story.stores("48123") == set()


@pytest.mark.parametrize("amount", [48123, 12000, 12500])
def test_guidance_keeps_only_the_range_of_an_amount_that_a_guard_showed(story, amount):
    story.guard(approvers=["bo"], show=["amount"])
    step = {"id": "bank_pay", "bound_by": "amount"}
    story.approve(story.started(step, data={"amount": amount}, uow_id="u"), "bo")
    story.end("u")
    assert story.stores(str(amount)) == set()
    assert story.stores(f"{(amount - 1) // 1000}333.3") == {"example_page"}


def test_the_late_completion_of_an_approved_attempt_bypasses_nothing(story):
    story.guard(approvers=["bo"])
    first = story.started({"id": "bank_pay:0123456789ab", "plugin": "bank", "action": "pay"})
    story.approve(first, "bo")
    story.again(first, attempt=2)
    assert story.ends(first, attempt=1).of("notification") == []


def test_under_an_id_that_may_be_shared_a_bypass_shows_once_nobody_waits(story):
    story.guard(approvers=["bo"])
    asked = story.pay()
    assert story.ends(asked).of("notification") == []
    assert story.inbox("bo")[0]["step_ended"] == "completed"
    story.end(asked.event["uow_id"]).one("notification", kind="approval_bypassed")
    assert story.records()[0]["outcome"] == "bypassed"


def test_the_record_says_why_it_asked_how_an_answer_came_and_whether_the_step_ran(story):
    story.guard(approvers=["bo"])
    story.approve(asked := story.pay({"amount": "1,200.00"}), "bo", relayed_by="admin")
    (record,) = story.records()
    assert (record["undecided"], record["step_ended"]) == ("amount is no number", None)
    assert record["answers"][0]["relayed_by"] == "admin"
    story.ends(asked)
    assert story.records()[0]["step_ended"] == "completed"
