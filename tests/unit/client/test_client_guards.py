"""Steps that a guard makes approvals of, whether or not their code marks them."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest
from pydantic import BaseModel, SecretStr

from habitus.client import Answer, Rejected, Step, Stopped, Unanswered, approved_by
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, Limited, rule
from tests.support.deployment import eventually
from tests.support.gate import answer, guard, limit, own_guard, rate, take_the_slot, times_asked

MARKED = pytest.mark.parametrize("approval", [False, True])
RETRY = rule("auto_retry", "bank_*", "retry", {"backoff_ms": 1}, error_pattern="429|503")


@pytest.fixture(params=[True, False], ids=["deciding", "asking"])
def habitus(request):
    """Its own user would approve anything, and is counted in `asked`."""
    asked = []

    def ask(question):
        asked.append(question)
        return question.choices[0]

    with LocalHabitus("ada", ask=ask, local_decisions=request.param) as local:
        local.asked = asked
        yield local


@pytest.fixture
def start():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def paying(habitus, *errors, **options):
    bank = Flaky(*errors)

    @habitus.step("bank", **options)
    def pay(amount=5000, to="ACME", note="private"):
        bank()
        return approved_by()

    return pay, bank


def learn_the_rules(habitus):
    habitus.step("clock", "read")(time.time)()


def impatient(habitus):
    habitus.connection.settings.patience_seconds = 0.1


@MARKED
@pytest.mark.parametrize("awaited", [False, True])
def test_it_runs_once_after_its_quorum_and_its_own_user_is_not_asked(
    habitus, start, approval, awaited
):
    habitus.save_rule(guard())
    pay, bank = paying(habitus, approval=approval)

    async def later():
        return pay.__wrapped__()

    step = habitus.step("bank", "pay", approval=approval)(later)
    paid = start(asyncio.run, step()) if awaited else start(pay)
    answer(habitus, "cy")
    assert not paid.done() and bank.calls == 0
    answer(habitus, "bob")
    assert paid.result() == ("cy", "bob") and approved_by() == ()
    assert (bank.calls, habitus.asked, times_asked(habitus)) == (1, [], 1)


def test_a_rejection_names_who_gave_it_even_if_they_had_approved(habitus, start):
    habitus.save_rule(guard(approvers=["bob", "cy", "di"], quorum=3))
    pay, bank = paying(habitus)
    paid = start(pay)
    answer(habitus, "bob", "cy")
    answer(habitus, "bob", choice="reject")
    with pytest.raises(Rejected, match="bob rejected bank_pay"):
        paid.result()
    assert bank.calls == 0


def test_a_guards_timeout_stops_it(habitus, start):
    habitus.save_rule(guard(timeout_seconds=60))
    pay, bank = paying(habitus)
    paid = start(pay)
    answer(habitus, "bob")
    habitus.advance(timedelta(minutes=2))
    with pytest.raises(Stopped, match="not approved in the time"):
        paid.result()
    assert bank.calls == 0


def test_the_end_of_its_patience_says_what_was_awaited_and_closes_the_question(habitus):
    habitus.save_rule(guard())
    impatient(habitus)
    pay, bank = paying(habitus)
    with pytest.raises(Unanswered, match="approval under a guard") as raised:
        pay()
    assert habitus.outputs("decision-request")[0]["request_id"] in str(raised.value)
    assert (bank.calls, habitus.questions()) == (0, [])


@MARKED
@pytest.mark.parametrize("enforced", [False, True])
def test_an_open_approval_sits_out_an_outage(habitus, start, enforced, approval):
    habitus.save_rule(guard(enforced=enforced))
    pay, bank = paying(habitus, approval=approval)
    paid = start(pay)
    answer(habitus, "bob")
    with habitus.away():
        time.sleep(0.1)
        assert bank.calls == 0
    answer(habitus, "cy")
    assert paid.result() == ("bob", "cy") and times_asked(habitus) == 1


@pytest.mark.parametrize(
    ("rule", "approval", "runs"),
    [
        (guard(), False, False),
        (guard(), True, False),
        (own_guard(), False, False),
        (own_guard(), True, False),
        (guard(enforced=False), True, False),
        (guard(enforced=False), False, True),
        (own_guard(enforced=False), True, True),
        (guard(when=("amount", ">", 9000)), False, True),
    ],
)
def test_which_starts_a_guard_holds_while_habitus_is_away(habitus, rule, approval, runs):
    habitus.save_rule(rule)
    learn_the_rules(habitus)
    impatient(habitus)
    pay, bank = paying(habitus, approval=approval)
    with habitus.away():
        if runs:
            assert pay() == ()
        else:
            with pytest.raises(Unanswered, match="habitus, which is away and alone can approve"):
                pay()
    assert (bank.calls, len(habitus.asked)) == (runs, runs and approval)


@MARKED
def test_a_start_that_was_held_through_an_outage_is_asked_about_once(habitus, start, approval):
    habitus.save_rule(guard())
    learn_the_rules(habitus)
    with habitus.away():
        paid = start(paying(habitus, approval=approval)[0])
        eventually(lambda: habitus.health().buffered)
    answer(habitus, "bob", "cy")
    assert paid.result() == ("bob", "cy") and times_asked(habitus) == 1


@MARKED
def test_its_users_answer_to_a_guard_counts_only_through_habitus(habitus, approval):
    habitus.save_rule(own_guard(enforced=False))
    pay, bank = paying(habitus, approval=approval)
    assert pay() == ("ada",) and len(habitus.asked) == 1
    outage = habitus.away()
    habitus.ask = lambda question: outage.__enter__() or "approve"
    impatient(habitus)
    with pytest.raises(Unanswered, match=r"approval under a guard .* habitus is away"):
        pay()
    outage.__exit__(None, None, None)
    assert bank.calls == 1


def test_an_answer_cannot_name_another_person(habitus):
    @dataclass(frozen=True)
    class Signed(Answer):
        decided_by: str = "bob"

    habitus.save_rule(own_guard())
    habitus.ask = lambda question: Signed("approve")
    assert paying(habitus)[0]() == ("ada",)


def test_an_empty_field_two_guards_and_its_own_user_come_one_after_another(habitus, start):
    habitus.save_rule(own_guard())
    habitus.save_rule(guard())
    habitus.save_rule(guard(approvers=["di"], quorum=1) | {"priority": 1})
    pay, bank = paying(habitus, expects_input=["to"])
    paid = start(pay, to="")
    for number in (2, 3):
        eventually(lambda: times_asked(habitus) == number)  # noqa: B023
        assert bank.calls == 0
        answer(habitus, *habitus.outputs("decision-request")[-1]["approvers"])
    assert sorted(paid.result()) == ["ada", "bob", "cy", "di"]
    assert [question.kind for question in habitus.asked] == ["empty_data", "approval"]


def test_an_outage_after_a_question_about_a_field_does_not_get_it_past_the_guard(habitus):
    habitus.save_rule(guard(enforced=False))
    outage = habitus.away()
    habitus.ask = lambda question: outage.__enter__() or "continue"
    impatient(habitus)
    pay, bank = paying(habitus, expects_input=["to"])
    with pytest.raises(Unanswered, match="habitus is away"):
        pay(to="")
    outage.__exit__(None, None, None)
    assert bank.calls == 0


@MARKED
def test_a_guard_that_is_saved_while_it_waits_for_a_slot_makes_it_a_write(habitus, start, approval):
    habitus.save_rule(limit("bank_*"))
    habitus.save_rule(RETRY)
    free = take_the_slot(habitus, "bank")
    pay, bank = paying(habitus, Busy(), approval=approval, effect="read")
    paid = start(pay)
    eventually(lambda: habitus.verdicts().count("wait") == 2)
    habitus.save_rule(guard())
    habitus.connection.command = polls = Mock(wraps=habitus.connection.command)
    free()
    eventually(lambda: any(poll.args[1] == 3 + approval for poll in polls.mock_calls))  # it heard
    answer(habitus, "bob")
    with habitus.away():
        time.sleep(0.1)
    assert bank.calls == 0
    answer(habitus, "cy")
    assert isinstance(paid.exception(), Busy) and bank.calls == 1
    assert habitus.events("step-failed")[0]["step"]["effect"] == "write"


def test_the_last_known_rules_do_not_repeat_an_approved_step(habitus, start):
    habitus.save_rule(guard(enforced=False))
    habitus.save_rule(RETRY)
    outage, calls = habitus.away(), []

    @habitus.step("bank", effect="idempotent")
    def pay():
        calls.append(calls or outage.__enter__())
        raise Busy

    paid = start(pay)
    answer(habitus, "bob", "cy")
    assert isinstance(paid.exception(), Busy) and len(calls) == 1
    outage.__exit__(None, None, None)


@MARKED
@pytest.mark.parametrize("send", ["all", "needed"])
def test_a_retry_that_habitus_gave_is_covered(start, send, approval):
    with LocalHabitus(send=send) as habitus:
        habitus.save_rule(guard(when=("to", "not_empty"), show=["amount"]))
        habitus.save_rule(RETRY)
        pay, bank = paying(habitus, Limited(), Limited(), approval=approval, show=["note"])
        paid = start(pay)
        answer(habitus, "bob", "cy")
        assert (paid.result(), bank.calls, times_asked(habitus)) == (("bob", "cy"), 3, 1)


def test_an_approval_that_is_read_late_under_an_enforced_rate_is_not_given_up(habitus, start):
    habitus.save_rule(guard())
    habitus.save_rule(rate("bank_*", enforced=True))
    paid = start(paying(habitus)[0])
    answer(habitus, "bob")
    request = habitus.questions()[0]["request_id"]
    with habitus.away():
        answer_while_away = {"request_id": request, "choice": "approve", "decided_by": "cy"}
        habitus.apply({"type": "decision-made", **answer_while_away})
        habitus.advance(timedelta(seconds=10))
    assert paid.result() == ("bob", "cy") and times_asked(habitus) == 1


def test_a_start_that_habitus_refuses_does_not_get_round_a_guard(habitus):
    habitus.save_rule(guard(enforced=False))
    learn_the_rules(habitus)
    pay, bank = paying(habitus)
    with pytest.raises(Stopped, match="refused"), habitus.run(context={"deep": {"er": 1}}):
        pay()
    assert bank.calls == 0


@dataclass
class Payment:
    amount: Decimal
    to: str
    note: str = "private"


class Order(BaseModel):
    amount: Decimal
    to: str
    note: str = "private"


@pytest.mark.parametrize("send", ["all", "needed"])
@pytest.mark.parametrize("kind", [Payment, Order])
def test_a_guard_tests_and_shows_the_fields_of_a_positional_argument(start, kind, send):
    with LocalHabitus(send=send) as habitus:
        habitus.save_rule(guard(when=("payment.amount", ">", 100), show=["payment.to"]))
        pay = habitus.step("bank", "pay", show=["rush"])(lambda payment, rush=True: "paid")
        assert pay(kind(amount=Decimal("99.5"), to="ACME")) == "paid"
        paid = start(pay, kind(amount=Decimal("100.5"), to="ACME"))
        answer(habitus, "bob", "cy")
        (request,) = habitus.outputs("decision-request")
        assert (paid.result(), request["shown"]) == ("paid", {"payment.to": "ACME", "rush": True})
        assert ("private" in str(habitus.events())) == (send == "all")


def test_a_value_that_cannot_be_sent_does_not_get_past_a_guard(habitus):
    habitus.save_rule(guard(when=("to", "==", "ACME")))
    impatient(habitus)
    pay, _ = paying(habitus)
    assert pay(to="another") == ()
    with pytest.raises(Unanswered):
        pay(to=SecretStr("ACME"))


@pytest.mark.parametrize("show", ["amount", [""], [5], [str(number) for number in range(33)]])
def test_show_takes_names_of_fields(show):
    with pytest.raises(ValueError, match="show: must be"):
        Step("bank", "pay", show=show)


@pytest.mark.parametrize("errors", [[], [Busy()]], ids=["completed", "failed"])
def test_a_step_that_ran_before_any_rule_was_known_is_on_record(habitus, errors):
    habitus.save_rule(guard())
    pay, bank = paying(habitus, *errors)
    with habitus.away(), suppress(Busy):
        pay()
    (record,) = habitus.approvals()
    alerts = [one["kind"] for one in habitus.outputs("notification")]
    assert (record["outcome"], alerts) == ("bypassed", ["approval_bypassed"]) and bank.calls == 1
