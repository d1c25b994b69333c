"""How many starts an approval is good for."""

import pytest

from tests.support.guards import PAYMENT


@pytest.fixture
def paid(story):
    story.guard(approvers=["bo"], show=["payee"])
    story.rule("again", "auto_retry", {"error_pattern": "429|503"}, "retry", {"max_attempts": 9})
    story.approve(asked := story.pay(), "bo")
    return asked


def test_each_retry_covers_one_start(story, paid):
    for _ in range(2):
        assert story.ends(paid, "429").verdict == "retry"
        (command,) = story.again(paid, data=PAYMENT | {"iban": "neither tested nor shown"})
        assert (command["verdict"], command["params"]["decided_by"]) == ("approve", ["bo"])
    assert story.records()[0]["further_starts"] == 2
    assert story.again(paid, data=PAYMENT).verdict == "wait"


def test_retries_cannot_be_saved_up(story, paid):
    for _ in range(3):
        story.ends(paid, "429")
    assert [story.again(paid, data=PAYMENT).verdict for _ in range(2)] == ["approve", "wait"]


@pytest.mark.parametrize("change", [{"amount": 5001}, {"payee": "Other"}, {"amount": "5000"}])
def test_a_change_of_what_was_tested_or_shown_asks_again(story, paid, change):
    story.ends(paid, "429")
    assert story.again(paid, data=PAYMENT | change).verdict == "wait"
    assert story.again(paid, data=PAYMENT).verdict == "wait"


@pytest.mark.parametrize(
    "ending",
    [
        lambda story, paid: None,
        lambda story, paid: story.ends(paid),
        lambda story, paid: story.ends(paid, "400"),
        lambda story, paid: story.ends(paid, "503"),
        lambda story, paid: story.step("step-abandoned", "bank.pay", uow_id=paid.event["uow_id"]),
        lambda story, paid: (story.ends(paid), story.ends(paid, "429")),
        lambda story, paid: (story.ends(paid, "429"), story.end(paid.event["uow_id"])),
        lambda story, paid: (
            story.ends(paid, "429"),
            story.guard(approvers=["cy"], show=["payee"]),
        ),
        lambda story, paid: (story.ends(paid, "429"), story.guard("newer", approvers=["cy"])),
        lambda story, paid: story.ends(
            paid, "400", client_verdict={"verdict": "retry", "version": 0}
        ),
    ],
)
def test_any_other_start_asks_again(story, paid, ending):
    ending(story, paid)
    assert story.again(paid, data=PAYMENT, attempt=2).verdict == "wait"


def test_it_covers_no_other_step_or_run(story, paid):
    story.ends(paid, "429")
    other = paid.event["step"] | {"id": "other"}
    assert story.started(other, uow_id=paid.event["uow_id"], data=PAYMENT).verdict == "wait"
    assert story.pay().verdict == "wait"


@pytest.mark.parametrize("answer", [None, "reject"])
def test_the_failure_of_a_step_that_was_not_approved_opens_nothing(story, answer):
    story.guard(approvers=["bo"])
    story.rule("other", "use_fallback_plugin", {}, "fallback", {"plugin": "bank2"}, priority=999)
    story.rule("again", "auto_retry", {}, "retry")
    asked = story.pay()
    if answer:
        story.answer(asked, answer, decided_by="bo")
    assert story.ends(asked, "429").verdict == "retry"
    assert story.again(asked, data=PAYMENT, attempt=2).verdict == "wait"


def test_a_guarded_step_is_a_write_whatever_it_says(story):
    story.guard(approvers=["bo"])
    story.rule("again", "auto_retry", {}, "retry")
    asked = story.started({"id": "s", "plugin": "bank", "action": "pay", "effect": "read"})
    story.approve(asked, "bo")
    assert story.ends(asked, "503").verdict == "fail"


def test_a_covered_start_still_waits_for_its_turn(story, paid):
    story.ends(paid, "429")
    story.pause("bank")
    held = story.again(paid, data=PAYMENT)
    assert (held.verdict, held.of("decision-request")) == ("wait", [])
    command = story.resume("bank").one("rule-command")
    assert (command["verdict"], command["params"]["decided_by"]) == ("approve", ["bo"])


def test_another_actor_asks_again(story, paid):
    story.ends(paid, "429")
    assert story.again(paid, data=PAYMENT, actor_id="bo").verdict == "wait"


def test_a_twin_that_waits_outlasts_the_others_retry_and_is_not_covered_once_rejected(story, paid):
    first, second = (story.pay(uow_id="twins") for _ in range(2))
    story.approve(first, "bo")
    story.ends(first, "429", attempt=1)
    assert story.again(first, data=PAYMENT, attempt=2).verdict == "approve"
    assert story.answer(second, "reject", decided_by="bo").released == {second.id: "reject"}
    story.ends(second, "429")
    assert story.again(second, data=PAYMENT).verdict == "wait"


def test_nor_does_it_fall_back_once_its_run_has_ended(story):
    story.guard(approvers=["bo"])
    story.rule("other", "use_fallback_plugin", {}, "fallback", {"plugin": "bank2"})
    story.end((asked := story.pay()).event["uow_id"], "CANCELLED")
    assert story.ends(asked, "429").verdict == "fail"
