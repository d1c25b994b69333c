"""How many questions a day a guard would have asked, and of whom."""

import json
import random
from collections import Counter

import pytest
import yaml

from habitus.cli.main import run
from tests.support.guard_rules import TENANT, approving, guard, save
from tests.support.rules import on_step, written
from tests.support.story import Events
from tests.unit.rules.test_rule_backtest import backtest, shifts

BIG = {"amount": 5000}
RETRY = written("retry", "auto_retry", {}, "retry", max_attempts=9) | TENANT


@pytest.fixture
def past():
    return Events()


def asked(tried):
    return {one["user_id"]: one["questions"] for one in tried["approvers"]}


def questions(report):
    return {tried["rule_id"]: tried["questions"] for tried in report["guards"]}


@pytest.mark.parametrize("seed", range(4))
def test_the_counts_are_those_of_a_plain_count(past, seed):
    chance, count, people = random.Random(seed), Counter(), Counter()
    save(past, RETRY, approving(trigger=on_step("pay", context_condition={"a": "b"}), **TENANT))
    approvers, times = ["ada", "bo", "cy"], []
    for number in range(80):
        past.later(hours=chance.uniform(0, 3))
        user, actor = chance.choice(["ada", "bo", "di"]), chance.choice([None, "cy", "ed"])
        name, is_passed = chance.choice(["pay", "pay", "read"]), chance.random() < 0.15
        who = {"user_id": user, "actor_id": actor, "uow_id": f"run{number}"}
        who["context"] = {"a": "b"} if is_passed else None
        amount, is_covered = chance.choice([5, 5000, "5000", "lots", None]), False
        for attempt in range(1, 4):
            if chance.random() < 0.3:
                amount, is_covered = 6000 + attempt, False
            past.started(name, attempt=attempt, data={"amount": amount} if amount else {}, **who)
            times.append(past.now)
            if name == "pay" and amount != 5 and not is_passed:
                able = [person for person in approvers if person not in (user, actor)]
                count["covered" if is_covered else "questions"] += 1
                if not is_covered:
                    people.update(able)
                    count["undecided"] += amount in ("lots", None)
                    count["out_of_reach"] += len(able) < 2
            if (code := chance.choice([None, "429", "500"])) is None:
                past.completed(name, attempt=attempt, **who)
                break
            past.failed(name, code, attempt=attempt, **who)
            is_covered = code == "429"  # after a 500 the payment may have been made
    report = backtest(past, guard(approvers=approvers, quorum=2) | {"priority": 50})
    (tried,) = report["guards"]
    assert min(count.values()) > 0
    assert (
        Counter(covered=report["retries_covered"], **{n: tried[n] for n in count if n in tried})
        == count
    )
    assert asked(tried) == people
    days = (past.now - times[0]).total_seconds() / 86_400
    assert tried["per_day"] == pytest.approx(count["questions"] / days, rel=1e-3)
    assert (report["questions_after"], report["starts_held"]) == (count["questions"], {})


def test_less_than_a_day_is_not_scaled_up_and_a_quiet_guard_is_reported(past):
    past.started("pay", data=BIG)
    past.started("pay", data=BIG, user_id="bo")
    report = backtest(past, guard(), guard("quiet", on_step("deploy")))
    assert [(one["questions"], one["per_day"]) for one in report["guards"]] == [(2, 2), (0, 0)]
    assert asked(report["guards"][0]) == {"ada": 1, "bo": 1}
    assert "less than a day" in report["caveats"][-1]


def test_a_marked_step_asks_other_people_and_is_not_taken_for_approved(past):
    past.answer(past.approval("pay", data=BIG), "reject")
    past.answer(past.approval("pay", data=BIG), "approve")
    past.approval("pay", data=BIG)  # never answered
    past.later(days=30)
    past.started("read")
    report = backtest(past, guard(approvers=["bo"]), guard("h", approvers=["cy"]) | {"priority": 1})
    assert (shifts(report), report["approved_but_rejected"]) == ([("ask", "wait", 3)], 0)
    assert questions(report) == {"g": 3, "h": 2}  # the rejection ended the first
    assert report["guards"][0]["asked_anyway"] == 3


def test_a_later_guard_asks_only_for_what_the_earlier_answers_leave_open(past):
    past.started("pay", data=BIG)
    first, low = guard(approvers=["bo"]), {"priority": 1}
    same, more = guard("h", approvers=["bo"]), guard("h", approvers=["bo"], show=["amount"])
    assert questions(backtest(past, first, same | low)) == {"g": 1, "h": 0}
    assert questions(backtest(past, first, more | low)) == {"g": 1, "h": 1}


def test_a_question_about_an_empty_field_comes_first(past):
    past.answer(past.started("pay", data={}, expects=["amount"]), "continue")
    (tried,) = backtest(past, guard(approvers=["bo"]))["guards"]
    assert (asked(tried), tried["undecided"]) == ({"bo": 1}, 1)


def test_each_scope_reaches_its_own_steps(past):
    for user, role in (("ada", "buyer"), ("bo", "buyer"), ("bo", None)):
        past.started("pay", data=BIG, user_id=user, role_id=role)
    own, role = guard() | {"scope": "user"}, guard() | {"scope": "role", "role_id": "buyer"}
    for rule, user, whom in [
        (own, "bo", {"bo": 2}),
        (own, None, {"ada": 1, "bo": 2}),
        (role, None, {"ada": 1, "bo": 1}),
    ]:
        (tried,) = backtest(past, rule, user_id=user)["guards"]
        assert (tried["user_id"], asked(tried)) == (user, whom)


def test_an_escalation_brings_a_quorum_within_reach(past):
    past.started("pay", data=BIG)
    later = {"escalate_to": ["di"], "escalate_after_seconds": 60}
    (tried,) = backtest(past, guard(approvers=["ada", "bo"], quorum=2, **later))["guards"]
    assert (asked(tried), tried["need_escalation"], tried["out_of_reach"]) == ({"bo": 1}, 1, 0)


@pytest.mark.parametrize(
    "change", [approving(priority=200, **TENANT), guard(approvers=["bo"]) | {"status": "inactive"}]
)
def test_getting_rid_of_a_guards_questions_tells_what_people_had_rejected(past, change):
    past.answer(past.started("pay", data=BIG), "reject", decided_by="bo")
    past.started("pay", data=BIG)
    report = backtest(past, change, standing={"": [guard(approvers=["bo"])]})
    assert [(one["questions_before"], one["questions"]) for one in report["guards"]] == [(2, 0)]
    assert (report["approved_but_rejected"], report["approved_and_approved"]) == (1, 0)


def test_a_guard_that_an_erasure_has_emptied_still_stands(past):
    past.started("pay", data=BIG)
    skip = written("s", "conditional_skip", on_step("pay"), "skip")
    report = backtest(past, skip, standing={"": [guard(approvers=[])]})
    assert (shifts(report), report["guards"]) == ([], [])
    assert backtest(past, guard(approvers=[]))["guards"][0]["out_of_reach"] == 1


def test_the_command_says_it_of_a_file_and_quotes_no_value(past, tmp_path, capsys):
    for data in ({"amount": 7654, "payee": "Zebedee"}, {"payee": "Zebedee"}):
        past.started("pay", data=data)
        past.later(days=4)
    rules, events = tmp_path / "rules.yaml", tmp_path / "events.jsonl"
    rules.write_text(yaml.safe_dump(guard(approvers=["ada", "b\x1bo"], show=["amount", "payee"])))
    events.write_text("\n".join(map(json.dumps, past.events)))
    assert run(["backtest", str(rules), "--events", str(events)]) == 0
    printed = capsys.readouterr().out
    assert "would have asked 2 questions in 4.0 days" in printed and ": 0.5 a day." in printed
    assert "absent, no number or of another type: 1." in printed and "\x1b" not in printed
    assert run(["backtest", str(rules), "--events", str(events), "--json"]) == 0
    printed += capsys.readouterr().out
    assert "Zebedee" not in printed and "7654" not in printed
