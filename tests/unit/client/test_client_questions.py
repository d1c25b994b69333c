from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from habitus.client import Answer, Rejected, Stopped, Unanswered
from habitus.testing import LocalHabitus
from tests.support.clients import Flaky, Limited, rule
from tests.support.deployment import eventually

SMALL = {"field": "amount", "operator": "<=", "value": 100}


def refunds(habitus, **options):
    paid = []

    @habitus.step("bank", approval=True, bound_by="amount", **options)
    def refund(amount, note=None):
        paid.append(amount)

    return refund, paid


def person(habitus, *answers):
    """Gives these answers in turn. Returns the questions that were asked."""
    asked, left = [], list(answers)
    habitus.ask = lambda question: asked.append(question) or left.pop(0)
    return asked


@pytest.fixture
def run_in_subprocess():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_an_answer_about_an_empty_result_is_asked_for_once(habitus):
    asked = person(habitus, "continue")
    inbox = habitus.step("mail", "list", expects_output=["mails"])(lambda: {"mails": []})
    assert inbox() == inbox() == {"mails": []}
    assert [(q.step_name, q.field) for q in asked] == [("mail_list", "mails")]


def test_a_step_waits_for_an_answer_that_is_given_elsewhere(habitus, run_in_subprocess):
    refund, paid = refunds(habitus)
    waiting = run_in_subprocess(refund, 20)
    (question,) = eventually(habitus.questions)
    assert question["bound_value"] == 20 and paid == []
    habitus.answer(question["request_id"], "approve")
    waiting.result()
    assert paid == [20]


def test_a_remembered_approval_holds_only_within_its_bound(habitus):
    asked = person(habitus, Answer("approve", remember=True, when=SMALL), "reject")
    refund, paid = refunds(habitus)
    refund(20)
    refund(90)
    with pytest.raises(Rejected):
        refund(5000)
    assert paid == [20, 90] and [q.data["amount"] for q in asked] == [20, 5000]


def test_a_step_gets_past_its_empty_field_and_then_its_approval(habitus):
    asked = person(habitus, "continue", "approve")
    refund, paid = refunds(habitus, expects_input=["note"])
    refund(20)
    assert [q.kind for q in asked] == ["empty_data", "approval"] and paid == [20]


def test_an_approved_step_is_retried_without_asking_again(habitus):
    habitus.save_rule(rule("auto_retry", "*", "retry"))
    person(habitus, "approve")
    assert habitus.step("bank", "pay", approval=True)(Flaky(Limited()).__call__)() == "done"


@pytest.mark.parametrize("given", [True, "yes", "continue", {"choice": "approve"}])
def test_only_the_word_approve_approves(habitus, given):
    person(habitus, given)
    refund, paid = refunds(habitus)
    with pytest.raises(ValueError, match="approve, reject"):
        refund(20)
    assert paid == []


def test_a_rejection_that_came_first_elsewhere_stands(habitus):
    habitus.ask = lambda question: habitus.answer(question.request_id, "reject") or "approve"
    refund, paid = refunds(habitus)
    with pytest.raises(Rejected):
        refund(20)
    assert paid == []


def test_patience_that_runs_out_approves_nothing():
    with LocalHabitus(patience_seconds=0.05) as habitus:
        refund, paid = refunds(habitus)
        with pytest.raises(Unanswered):
            refund(20)
        assert paid == [] and habitus.questions() == []


@pytest.mark.parametrize("cause", ["a week passes", "the run is ended"])
def test_a_question_that_closes_stops_its_step(habitus, run_in_subprocess, cause):
    refund, paid = refunds(habitus)
    waiting = run_in_subprocess(refund, 20)
    (question,) = eventually(habitus.questions)
    if cause == "a week passes":
        habitus.advance(timedelta(days=8))
    else:
        habitus.run(question["uow_id"]).end("CANCELLED")
    assert isinstance(waiting.exception(), Stopped) and paid == []


def test_in_an_outage_an_approval_goes_to_the_programs_own_person(habitus):
    person(habitus, "approve", "reject")
    refund, paid = refunds(habitus)
    with habitus.away():
        refund(20)
        with pytest.raises(Rejected):
            refund(30)
    assert paid == [20]
    assert [v for v in habitus.verdicts() if v in ("approve", "reject")] == ["approve", "reject"]


@pytest.mark.parametrize("buffer_events", [100, 1])
def test_with_nobody_at_hand_an_approval_sits_the_outage_out(run_in_subprocess, buffer_events):
    with LocalHabitus(buffer_events=buffer_events, patience_seconds=30) as habitus:
        refund, paid = refunds(habitus)
        with habitus.away():
            waiting = run_in_subprocess(refund, 20)
            eventually(lambda: habitus.health().buffered)
            habitus.publish({"type": "cache-invalidated", "name": "may crowd it out"})
        (question,) = eventually(habitus.questions, 10)
        assert paid == []
        habitus.answer(question["request_id"], "approve")
        waiting.result()
        assert paid == [20]


def test_an_outage_does_not_apply_an_approval_rule_from_memory(habitus):
    habitus.save_rule(rule("auto_approval", "bank_refund", "auto_approve"))
    asked = person(habitus, "reject")
    refund, paid = refunds(habitus)
    refund(20)
    with habitus.away(), pytest.raises(Rejected):
        refund(30)
    assert paid == [20] and len(asked) == 1


def test_an_approval_whose_event_is_refused_is_not_granted(habitus):
    refund, paid = refunds(habitus)
    with pytest.raises(Rejected, match="refused"), habitus.run(role_id="r" * 300):
        refund(20)
    assert paid == []


def test_a_step_that_waits_about_an_empty_field_goes_on_when_habitus_leaves(
    habitus, run_in_subprocess
):
    waiting = run_in_subprocess(habitus.step("mail", "list", expects_output=["result"])(list))
    eventually(habitus.questions)
    with habitus.away():
        assert waiting.result() == []


def test_a_sync_step_awaits_what_ask_returns():
    async def in_chat(room, question):
        return "approve"

    with LocalHabitus(ask=lambda question: in_chat("finance", question)) as habitus:
        assert habitus.step("bank", "refund", approval=True)(lambda: "done")() == "done"


def test_a_step_frees_its_slot_when_a_step_inside_it_is_rejected():
    with LocalHabitus(ask=lambda question: "reject") as habitus:
        habitus.save_rule(rule("parallel_limit", "shop_*", "limit", {"max_parallel": 1}))
        refund = habitus.step("bank", "refund", approval=True)(lambda: None)
        with habitus.run():
            with pytest.raises(Rejected):
                habitus.step("shop", "cancel")(refund)()
            assert habitus.step("shop", "order")(lambda: "done")() == "done"
        assert "wait" not in habitus.verdicts()
