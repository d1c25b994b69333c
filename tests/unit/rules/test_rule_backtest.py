import orjson
import pytest

from habitus.memory.rules.transfer import standing_rules
from habitus.schemas.decode import decode_event
from habitus.schemas.errors import HabitusError
from habitus.schemas.policy import Policy
from habitus.service.backtest import Backtest
from habitus.service.explain import parse_since
from tests.support.rules import NO_MAILS, on_step, skip, where, written
from tests.support.story import Events

SMALL = written(
    "r", "auto_approval", on_step("pay", data_pattern=where("n", "<", 50)), "auto_approve"
)
SKIP = written("r", "conditional_skip", on_step("a"), "skip")


@pytest.fixture
def past():
    return Events()


def backtest(past, *rules, **options):
    trial = Backtest(list(rules), Policy(), **options)
    for event in past.events:
        trial.play(decode_event(orjson.dumps(event), Policy(), time=0))
    return trial.report()


def shifts(report):
    return [(change["before"], change["after"], change["count"]) for change in report["changes"]]


def test_it_counts_questions_spared_and_approvals_that_a_person_refused(past):
    for amount, choice in ((10, "approve"), (90, "reject"), (20, "reject")):
        last = past.approval("pay", data={"n": amount})
        past.answer(last, choice)
    past.approval("pay", data={"n": 30})  # never answered
    report = backtest(past, SMALL | {"status": "shadow"})
    assert shifts(report) == [("ask", "approve", 3)]
    assert (report["questions_before"], report["questions_spared"]) == (4, 3)
    assert (report["approved_but_rejected"], report["approved_and_approved"]) == (1, 1)
    assert [step["event_id"] for step in report["rejected_steps"]] == [last.id]


def test_a_question_that_learning_had_already_spared_is_not_counted_again(past):
    past.answer(past.empty(), "continue")
    past.empty()
    report = backtest(past, written("r", "skip_on_empty", {"data_pattern": NO_MAILS}, "continue"))
    assert (shifts(report), report["questions_spared"]) == ([("ask", "proceed", 1)], 1)


def test_the_change_is_for_one_user_or_for_all_and_the_list_is_cut_but_not_the_count(past):
    past.started("a")
    past.started("a", user_id="bo")
    assert [d["user_id"] for d in backtest(past, SKIP, user_id="bo")["differences"]] == ["bo"]
    report = backtest(past, SKIP, listed=1)
    assert (report["answers_changed"], len(report["differences"])) == (2, 1)


def test_past_edits_do_not_undo_the_change(past):
    skip(past, "r", "a", "stop")
    past.started("a")
    past.send("rule-deleted", rule_id="r")
    past.send("shadow-mode-set", enabled=True)
    past.started("a")
    assert shifts(backtest(past, SKIP)) == [("stop", "skip", 1), ("proceed", "skip", 1)]


def test_against_standing_rules_an_inactive_copy_tests_turning_one_off(past):
    past.send("rule-deleted", rule_id="r")
    past.started("a")
    report = backtest(past, SKIP | {"status": "inactive"}, standing={"ada": [SKIP]})
    assert shifts(report) == [("skip", "proceed", 1)]


def test_a_changed_delay_is_a_difference(past):
    past.started("a")
    report = backtest(past, written("r", "rate_limit_pause", {}, "delay", delay_ms=5))
    assert report["differences"][0]["after"]["delay_ms"] == 5


def test_a_rule_that_would_turn_itself_off_is_reported(past):
    for _ in range(12):
        past.end(past.started("a").event["uow_id"], "FAILED")
    report = backtest(past, SKIP)
    assert (report["answers_changed"], report["rules_auto_disabled"][0]["rule_id"]) == (10, "r")


def test_since_is_a_time_or_a_span():
    assert parse_since("90m", 10**7) == 4_600_000
    assert parse_since("1970-01-02", 10**7) == 86_400_000
    for vague in ("7", "yesterday", ""):
        with pytest.raises(HabitusError, match="since"):
            parse_since(vague, 10**7)


TENANT = {"scope": "tenant"}
PROTECT = written("p", "protect_dependency", {}, "protect") | TENANT


def test_a_shared_rule_is_tried_in_its_place_for_everyone_or_for_its_role(past):
    skip(past, "r", "a", "stop")
    past.started("a")
    past.started("a", user_id="bo")
    past.started("a", user_id="cy", role_id="buyer")

    def users(**place):
        return [step["user_id"] for step in backtest(past, SKIP | place)["differences"]]

    assert users(scope="tenant") == ["bo", "cy"]
    assert users(scope="tenant", enforced=True) == ["ada", "bo", "cy"]
    assert users(scope="role", role_id="buyer") == ["cy"]
    assert users(user_id="bo") == ["bo"]


def test_past_edits_undo_neither_a_shared_change_nor_rules_of_the_same_id(past):
    skip(past, "r", "b", "stop", scope="role", role_id="buyer")
    skip(past, "r", "a", "stop", scope="Tenant")
    past.send("rule-deleted", rule_id="r", scope="tenant")
    past.started("a")
    past.started("b", role_id="buyer")
    assert shifts(backtest(past, SKIP | TENANT)) == [("proceed", "skip", 1)]


@pytest.mark.parametrize("enforced", [False, True])
def test_a_users_rule_is_tried_among_the_shared_ones(story, enforced):
    skip(story, "guard", "a", "stop", scope="tenant", enforced=enforced)
    story.started("a")
    standing = story.read(lambda reader: standing_rules(reader, "ada"))
    report = backtest(story, SKIP, user_id="ada", standing=standing)
    assert shifts(report) == [("stop", "skip", 1)] * (not enforced)


def test_a_shared_limit_changes_only_the_starts_that_find_it_full(past):
    first = past.started("a")
    held = past.started("a", user_id="bo")
    past.completed("a", uow_id=held.event["uow_id"], user_id="bo")
    past.completed("a", uow_id=first.event["uow_id"])
    past.started("a", user_id="cy")
    limit = written("one", "parallel_limit", {}, "limit", max_parallel=1) | TENANT
    report = backtest(past, limit)
    assert (shifts(report), report["starts_held"]) == ([("proceed", "wait", 1)], {"limit": 1})
    assert len(report["caveats"]) == 1
    assert "Only this user's" in backtest(past, limit, user_id="bo")["caveats"][1]


def test_a_shared_rate_shows_its_delays(past):
    for user in ("ada", "bo", "cy"):  # a second apart
        past.started("a", user_id=user)
    report = backtest(
        past, written("r", "rate_limit", {}, "throttle", calls=1, per_seconds=10) | TENANT
    )
    assert [step["after"]["delay_ms"] for step in report["differences"]] == [9000, 18_000]
    assert (report["starts_held"], report["longest_delay_ms"]) == ({"rate": 2}, 18_000)
    assert report["users_affected"] == 2


def test_protection_shows_the_outage_and_goes_before_standing_learned_retries(story):
    for number in range(40):
        start = story.started("crm.get", user_id=f"u{number % 4}").event
        story.failed("crm.get", "503", user_id=start["user_id"], uow_id=start["uow_id"])
    standing = story.read(lambda reader: standing_rules(reader, None))
    assert len(standing) == 4
    report = backtest(story, PROTECT, standing=standing)
    assert [change["state"] for change in report["dependency_changes"]] == ["down"]
    assert report["starts_held"]["dependency"] > 20
    retries = [step for step in report["differences"] if step["after"]["verdict"] == "retry"]
    assert {step["after"]["rule_id"] for step in retries} == {"p"}
    assert "not known" in report["caveats"][0]
