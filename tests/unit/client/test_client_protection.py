"""Steps under a rate, a pause and `protect_dependency`, on the clock that a user's test has."""

import asyncio
from datetime import timedelta
from itertools import pairwise

import pytest

from habitus.client import Step, Stopped, Unanswered
from habitus.client.calls import Call
from habitus.client.sync_async import AWAITING
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, Limited, retry, rule
from tests.support.deployment import eventually
from tests.support.following import Following, is_stopped
from tests.support.gate import Vendor, limit, open_the_breaker, protect, rate

HOUR = timedelta(hours=1)


def mail(habitus, function=lambda: "sent", **options):
    return habitus.step("mail", "send", **options)(lambda: function())


class Hurried(Call):
    """Its engine allows it 100 s, and has tried it before."""

    repeated = True

    def seconds_left(self):
        return 100


def hurried(habitus, function):
    call = Hurried(habitus, AWAITING, Step("mail", "send"), habitus.run().envelope)
    return habitus.execute(call.of(function, (), {}))


def told_to_wait(seconds):
    error = Limited()
    error.headers = {"retry-after": str(seconds)}
    return error


@pytest.mark.parametrize("scope", ["user", "tenant"])
@pytest.mark.parametrize("approval", [False, True])
def test_a_rate_spaces_the_starts(scope, approval):
    with LocalHabitus(ask=lambda question: "approve") as habitus:
        habitus.save_rule(rate(seconds=1000, scope=scope))
        times = [mail(habitus, habitus.now, approval=approval)() for _ in range(3)]
        assert len(habitus.outputs("decision-request")) == 3 * approval
    assert all(999 < (b - a).total_seconds() < 1005 for a, b in pairwise(times))


async def test_a_moment_is_kept_in_full_or_else_given_back(habitus):
    habitus.save_rule(rate(seconds=80))
    mail(habitus)()
    await hurried(habitus, Flaky())
    assert habitus.delays == [pytest.approx(80, abs=3)]
    habitus.save_rule(rate(seconds=1000))
    mail(habitus)()
    with pytest.raises(Unanswered, match="its turn is in"):
        await hurried(habitus, flaky := Flaky())
    mail(habitus)()
    assert flaky.calls == 0 and habitus.delays[-1] == pytest.approx(1000, abs=3)


async def test_a_step_is_not_held_for_longer_than_its_caller_has(habitus):
    habitus.connection.settings.patience_seconds = None
    habitus.pause("mail")
    outer = Hurried(habitus, AWAITING, Step("report", "make"), habitus.run().envelope)
    outer.seconds_left = lambda: 0.1
    with pytest.raises(Unanswered, match="mail_send"):
        await habitus.execute(outer.of(mail(habitus), (), {}))


def test_a_pause_is_sat_out_on_the_tests_clock(habitus):
    began = habitus.now()
    habitus.pause("mail", HOUR)
    assert HOUR <= mail(habitus, habitus.now)() - began < HOUR * 1.01
    habitus.pause("mail")
    habitus.connection.settings.patience_seconds = 0.05
    with pytest.raises(Unanswered, match="mail, which is paused"):
        mail(habitus)()
    habitus.resume("mail")
    assert mail(habitus)() == "sent"


def test_a_step_outlasts_an_outage_of_hours_and_costs_its_caller_no_retry(habitus):
    habitus.save_rule(protect())
    habitus.save_rule(retry("report_*", max_attempts=8))
    open_the_breaker(habitus)
    vendor, then = Vendor(habitus, 2 * HOUR), Flaky(Busy(), Busy())
    report = habitus.step("report", "make")(lambda: mail(habitus, vendor)() and then())
    assert report() == "done"
    assert 100 < vendor.refused < 250 and habitus.now() - vendor.up_at < timedelta(minutes=2)


def test_what_its_caller_met_costs_an_inner_step_no_retry(habitus):
    habitus.save_rule(protect())
    habitus.save_rule(retry("crm_*", max_attempts=2))
    first, inner = (
        Flaky(*[Limited()] * 6),
        habitus.step("crm", "get")(Flaky(Busy(), Busy()).__call__),
    )
    assert mail(habitus, lambda: first() and inner())() == "done"


def test_a_librarys_own_tries_at_a_429_use_none_of_the_five_retries(habitus):
    habitus.save_rule(protect())
    failed = {
        "type": "step-failed",
        "uow_id": "r",
        "step": {"id": "a", "plugin": "mail", "action": "send"},
    }
    for attempt, code in {3: 429, 6: 429, 9: 429, 12: 503}.items():
        habitus.apply(failed | {"attempt": attempt, "error": {"code": code, "tries": 3}})
    assert habitus.verdicts() == ["retry"] * 4


async def test_a_step_that_its_engine_has_tried_before_is_protected_too(habitus):
    habitus.save_rule(protect())
    inner = mail(habitus, Flaky(Limited(), Limited()))
    assert await hurried(habitus, Flaky(Busy(), Limited())) == "done"
    outer = Hurried(habitus, AWAITING, Step("report", "make"), habitus.run().envelope)
    assert await habitus.execute(outer.of(inner, (), {})) == "done"


def test_a_retry_after_beyond_the_clients_own_bound_is_waited_for_by_everyone(habitus):
    habitus.save_rule(protect())
    began = habitus.now()
    assert mail(habitus, Flaky(told_to_wait(900)))() == "done"
    assert habitus.now() - began >= timedelta(seconds=900)
    failed = {"uow_id": "r", "step": {"id": "a", "plugin": "mail", "action": "send"}}
    habitus.apply({"type": "step-failed", **failed, "error": {"code": 429, "retry_after_ms": 6e5}})
    assert mail(habitus, habitus.now)() - began >= timedelta(seconds=1500)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_a_step_that_has_waited_as_long_as_it_may_is_stopped(habitus, effect):
    habitus.save_rule(protect(max_wait_seconds=600))
    vendor = Vendor(habitus, HOUR, Limited)
    with pytest.raises(Stopped, match=r"600 s at most|as long as it may") as stopped:
        mail(habitus, vendor, effect=effect)()
    assert isinstance(stopped.value.__cause__, Limited)


def test_an_outage_of_habitus_does_not_hold_past_probes_against_a_step():
    with Following("ada") as habitus:
        habitus.save_rule(protect())
        open_the_breaker(habitus)
        flaky = Flaky(*[Busy()] * 12)

        def call():
            habitus.source.away = flaky.calls >= 10
            return flaky()

        assert mail(habitus, call)() == "done"
        habitus.source.away = False


async def test_a_held_approval_is_asked_for_once(habitus):
    asked = []
    habitus.ask = lambda question: asked.append(question) or "approve"
    habitus.save_rule(protect())
    habitus.pause("mail")
    flaky = Flaky(Limited())
    held = asyncio.create_task(asyncio.to_thread(mail(habitus, flaky, approval=True)))
    await asyncio.to_thread(eventually, lambda: "wait" in habitus.verdicts())
    habitus.resume("mail")
    assert await held == "done" and len(asked) == 1
    assert habitus.verdicts()[:3] == ["ask", "wait", "approve"]


def test_a_rule_that_would_skip_an_approved_retry_opens_no_way_round_a_limit(habitus):
    habitus.ask, flaky = lambda question: "approve", Flaky(Limited())
    for one in protect(), limit(enforced=True), rule("conditional_skip", "mail_*", "skip"):
        habitus.save_rule(one)
    assert is_stopped(mail(habitus, flaky, approval=True)) and flaky.calls == 1


def test_a_healthy_dependency_is_decided_here_until_its_trouble_is_pushed():
    with Following("ada", patience_seconds=0.05) as habitus:
        habitus.apply_elsewhere({"type": "rule-saved", "rule": protect()})
        habitus.warm_up()
        assert [mail(habitus)() for _ in range(20)] == ["sent"] * 20 and not habitus.source.asked
        habitus.flush()
        habitus.apply_elsewhere({"type": "dependency-paused", "plugin": "mail"})
        eventually(lambda: habitus.connection.copies.find("ada", None)[0].troubled)
        with pytest.raises(Unanswered):
            mail(habitus)()
        habitus.flush()
        habitus.apply_elsewhere({"type": "dependency-resumed", "plugin": "mail"})
        eventually(lambda: not habitus.connection.copies.find("ada", None)[0].troubled)
        habitus.source.asked.clear()
        assert mail(habitus)() == "sent" and not habitus.source.asked


def test_a_roles_rule_is_decided_here_for_that_role_alone():
    with Following("ada") as habitus:
        halt = rule("conditional_skip", "mail_*", "stop") | {"scope": "role", "role_id": "buyer"}
        habitus.apply_elsewhere({"type": "rule-saved", "rule": halt})
        habitus.warm_up(role_id="buyer"), habitus.warm_up(role_id="seller")
        for role_id in ("buyer", "seller"):
            with habitus.run(role_id=role_id):
                assert is_stopped(mail(habitus)) == (role_id == "buyer")
        assert not habitus.source.asked
        assert not any("client_verdict" in one for one in habitus.outputs("rule-command"))


@pytest.mark.parametrize("client", [LocalHabitus, Following])
@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("scope", [{}, {"scope": "role", "role_id": "buyer"}])
def test_sending_less_keeps_the_fields_that_shared_rules_test(client, local, scope):
    with client("ada", send="needed", local_decisions=local) as habitus:
        large = limit(enforced=True, **scope)
        large["trigger_condition"]["data_pattern"] = {"field": "size", "operator": ">", "value": 5}
        habitus.save_rule(large)
        send = habitus.step("mail", "send")(lambda size, text: "sent")
        with habitus.run(role_id="buyer"):
            send(9, "secret"), send(9, "secret")
        sent = [event["data"] for event in habitus.events("step-started")]
        assert [(data["size"], "text" in data) for data in sent] == [(9, False)] * 2
        assert habitus.verdicts().count("wait") == 2
