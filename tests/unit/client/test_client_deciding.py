"""Deciding in the client: what needs no request, what still asks, and what is recorded."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from types import SimpleNamespace

import pytest

from habitus.client import Habitus, Rejected, copies, deciding
from habitus.client.calls import Call
from habitus.client.steps import Step
from habitus.client.sync_async import AWAITING
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, retry, rule
from tests.support.deployment import eventually
from tests.support.following import STOP, Following, is_stopped
from tests.support.rules import promoting
from tests.support.story import Events


@pytest.fixture
def habitus():
    with Following("ada") as own:
        yield own


def mail(habitus, function=lambda: "sent", **options):
    return habitus.step("mail", "send", **options)(function)


def asked(habitus):
    return [event["type"] for event in habitus.source.asked]


def test_steps_ask_for_nothing_and_are_recorded_once_each_in_order_and_in_batches(habitus):
    habitus.warm_up()
    before, send = len(habitus.events()), mail(habitus)
    with habitus.run():
        assert [send() for _ in range(200)] == ["sent"] * 200
    types = [event["type"] for event in habitus.events()[before:]]
    assert types == ["step-started", "step-completed"] * 200 + ["uow-completed"]
    assert habitus.verdicts() == ["proceed"] * 402
    assert asked(habitus) == [] and len(habitus.source.batches) < 100


async def test_async_steps_are_retried_here_and_the_rule_is_credited(habitus):
    habitus.save_rule(retry(backoff_ms=500))
    habitus.warm_up()
    flaky = [Flaky(Busy()) for _ in range(5)]

    @habitus.step("mail")
    async def send(number):
        return flaky[number]()

    async with habitus.run():
        assert await asyncio.gather(*map(send, range(5))) == ["done"] * 5
    (counted,) = habitus.rules()
    assert (counted["applied_count"], counted["success_count"]) == (5, 5)
    assert asked(habitus) == [] and habitus.delays == [0.5] * 5


def test_a_write_that_may_have_happened_is_not_retried_here(habitus):
    habitus.save_rule(retry())
    habitus.warm_up()
    with pytest.raises(Busy):
        mail(habitus, Flaky(Busy()), effect="write")()
    assert asked(habitus) == [] and habitus.verdicts()[-1] == "fail"


@pytest.mark.parametrize(
    "saved, options",
    [
        (rule("auto_approval", "mail_*", "auto_approve"), {"approval": True}),
        (rule("parallel_limit", "mail_*", "limit", {"max_parallel": 1}), {}),
        (rule("cache_result", "mail_*", "cache"), {}),
    ],
    ids=["approval", "limit", "cache"],
)
def test_approvals_and_rules_that_keep_state_still_ask(habitus, saved, options):
    habitus.save_rule(saved)
    habitus.warm_up()
    assert mail(habitus, **options)() == "sent"
    assert asked(habitus) == ["step-started", "step-completed"]


def test_a_retry_is_learned_as_before_and_then_given_here(habitus):
    habitus.warm_up()
    for _ in range(2):
        with pytest.raises(Busy):
            mail(habitus, Flaky(Busy()))()
    assert mail(habitus, Flaky(Busy()))() == "done"

    def asks_nothing():
        habitus.source.asked.clear()
        return mail(habitus, Flaky(Busy()))() == "done" and not asked(habitus)

    eventually(asks_nothing)


def test_a_rule_published_here_holds_for_the_next_step_and_no_other_user_asks(habitus):
    habitus.warm_up(), habitus.warm_up(user_id="bo")
    habitus.source.is_slow = True
    habitus.publish({"type": "rule-saved", "rule": STOP})
    with habitus.run(user_id="bo"):
        assert mail(habitus)() == "sent"
    assert is_stopped(mail(habitus)) and is_stopped(mail(habitus))
    assert [(e["user_id"], e["in_order"]) for e in habitus.source.asked] == [("ada", True)]


def test_an_answer_given_here_holds_for_the_next_step(habitus):
    habitus.warm_up()
    habitus.source.is_slow, answers = True, ["stop"]
    habitus.ask = lambda question: answers.pop()
    send = mail(habitus, lambda to: "sent", expects_input=["to"])
    assert [is_stopped(lambda: send([])) for _ in range(3)] == [True] * 3
    assert len(asked(habitus)) == 2


def test_a_change_made_elsewhere_arrives_with_no_step_asking(habitus):
    habitus.warm_up()
    habitus.apply_elsewhere({"type": "rule-saved", "rule": STOP})
    eventually(lambda: is_stopped(mail(habitus)))
    habitus.apply_elsewhere({"type": "shadow-mode-set", "enabled": True})
    eventually(lambda: not is_stopped(mail(habitus)))
    assert asked(habitus) == []


def test_each_user_has_their_own_rules_and_those_beyond_the_bound_ask(habitus, monkeypatch):
    monkeypatch.setattr(copies, "MOST_USERS", 2)
    for user_id in ("bo", "cy"):
        habitus.save_rule(STOP, user_id=user_id)
    outcomes = {}
    for user_id in ("ada", "bo", "cy"):
        habitus.warm_up(user_id=user_id)
    for user_id in ("ada", "bo", "cy"):
        with habitus.run(user_id=user_id):
            outcomes[user_id] = is_stopped(mail(habitus))
    assert outcomes == {"ada": False, "bo": True, "cy": True}
    assert [event["user_id"] for event in habitus.source.asked] == ["cy"]


def test_an_empty_role_is_none_and_a_new_role_asks_once(habitus):
    habitus.warm_up(role_id="")
    for role_id in ("", "buyer", "buyer"):
        with habitus.run(role_id=role_id):
            mail(habitus)()
    assert [event["role_id"] for event in habitus.source.asked] == ["buyer"] * 2


def test_threads_that_share_a_fresh_copy_miss_no_rule(habitus):
    for n in range(100):
        habitus.save_rule(rule("conditional_skip", f"p{n}_*", "stop"))
    steps = [habitus.step(f"p{n}", "x")(lambda: None) for n in range(100)]
    habitus.warm_up()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(is_stopped, [step for step in steps for _ in range(4)]))
    finally:
        sys.setswitchinterval(interval)
    assert [one["applied_count"] for one in habitus.rules()] == [4] * 100


def test_steps_that_outrun_habitus_wait_and_nothing_is_dropped():
    with Following("ada", buffer_events=20) as habitus:
        habitus.warm_up()
        send = mail(habitus)
        for _ in range(100):
            send()
        assert len(habitus.events("uow-completed")) == 101
        assert habitus.health().dropped == 0 and max(habitus.source.batches) <= 20


def test_sending_less_holds_for_steps_that_are_decided_here():
    large = {"field": "amount", "operator": ">", "value": 9}
    with Following("ada", send="needed") as habitus:
        habitus.save_rule(rule("conditional_skip", "mail_*", "stop", data_pattern=large))
        habitus.warm_up()
        send = mail(habitus, lambda amount, card: "sent")
        assert [is_stopped(lambda n=n: send(n, "a secret")) for n in (9, 10)] == [False, True]
        assert "secret" not in str(habitus.events()) and asked(habitus) == []
        assert habitus.rules()[0]["applied_count"] == 1


@pytest.mark.parametrize("how", ["argument", "variable"])
def test_with_the_setting_off_every_event_asks_and_no_rule_holds_in_an_outage(how, monkeypatch):
    if how == "variable":
        monkeypatch.setenv("HABITUS_LOCAL_DECISIONS", "false")
    with Following("ada", **({"local_decisions": False} if how == "argument" else {})) as habitus:
        habitus.save_rule(STOP)
        habitus.warm_up()
        assert is_stopped(mail(habitus)) and asked(habitus) == ["step-started"]
        with habitus.away():
            assert mail(habitus)() == "sent"
        assert "client_verdict" not in str(habitus.events())


def test_in_a_tests_outage_a_stop_holds_a_limit_does_not_and_an_approval_is_not_granted():
    with LocalHabitus("ada", ask=lambda question: "reject") as habitus:
        habitus.save_rule(STOP)
        habitus.save_rule(rule("parallel_limit", "*", "limit", {"max_parallel": 1}))
        habitus.save_rule(rule("auto_approval", "bank_*", "auto_approve"))
        search, pay = habitus.step("crm", "search")(list), Flaky()
        search()
        with habitus.away():
            assert is_stopped(mail(habitus)) and search() == []
            with pytest.raises(Rejected):
                habitus.step("bank", "pay", approval=True)(pay)()
        assert pay.calls == 0
        assert {one["id"]: one["applied_count"] for one in habitus.rules()}["halt"] == 1


def test_a_copy_of_another_format_is_not_used(habitus, monkeypatch):
    monkeypatch.setattr(deciding, "FORMAT", 0)
    habitus.save_rule(STOP)
    habitus.warm_up()
    assert is_stopped(mail(habitus)) and asked(habitus) == ["step-started"]


def test_a_server_that_gives_no_copies_is_asked(server):
    server.command = lambda: {"verdict": "stop"}
    with Habitus("ada", api_url=server.url) as habitus:
        assert is_stopped(mail(habitus)) and is_stopped(mail(habitus))
        assert not habitus.health().away
    paths = [path for path, *_ in server.requests]
    assert (paths.count("/v1/decide"), paths.count("/v1/rule-copies")) == (2, 1)


def test_a_list_that_a_rate_limit_would_hold_up_is_sent_in_parts(server):
    server.most_events, server.retry_after = 10, "5"
    with Habitus("ada", api_url=server.url) as habitus:
        for n in range(100):
            habitus.publish({"id": n, "type": "step-started"})
        assert habitus.flush() and habitus.health() == (False, 0, 0, 0)
    assert [event["id"] for event in server.accepted] == list(range(100))


def test_after_a_slow_request_few_events_wait(habitus, monkeypatch):
    monkeypatch.setattr("habitus.client.outbox._SLOW_SECONDS", 0)
    monkeypatch.setattr("habitus.client.connection._LINGER_SECONDS", 60)
    habitus.warm_up()
    send = mail(habitus)
    with habitus.run():
        assert max(send() and habitus.health().buffered for _ in range(100)) < 20


@pytest.mark.parametrize("value", ["bo", 7])
def test_a_user_named_by_an_enum_has_the_rules_of_its_value(habitus, value):
    user_id = Enum("User", {"BO": value}, type=type(value)).BO
    habitus.save_rule(STOP, user_id=str(value))
    habitus.warm_up(user_id=user_id)
    with habitus.run(user_id=user_id):
        assert is_stopped(mail(habitus)) and asked(habitus) == []


def test_a_role_named_by_an_enum_has_what_it_has_promoted(habitus):
    role_id = Enum("Role", {"BUYER": "buyer"}, type=str).BUYER
    for event in promoting(Events()):
        habitus.apply_elsewhere(event)
    habitus.warm_up(role_id=role_id)
    with habitus.run(role_id=role_id):
        habitus.step("a", "b")(lambda x: pytest.fail("it was not skipped"))([])
    assert asked(habitus) == []


def test_a_run_that_names_another_tenant_has_that_tenants_rules(habitus):
    habitus.apply_elsewhere({"type": "rule-saved", "rule": STOP, "tenant": "acme"})
    habitus.warm_up()
    with habitus.run(tenant="acme"):
        assert is_stopped(mail(habitus))


def engines_call(habitus, function, **traits):
    call = Call(habitus, AWAITING, Step("mail", "send"), habitus.run("r").envelope, "task")
    vars(call).update(traits)
    return habitus.execute(call.of(function, (), {}))


async def test_a_write_in_an_engines_earlier_attempt_rules_out_a_fallback(habitus):
    class Exhausted(Busy):
        request = SimpleNamespace(headers={"x-stainless-retry-count": "2"})

    pay, spare = habitus.step("bank", "pay", effect="write")(Flaky()), Flaky()

    def pays_and_fails():
        pay()
        raise Busy

    habitus.step("spare", "send")(spare)
    habitus.save_rule(rule("use_fallback_plugin", "mail_*", "fallback", {"plugin": "spare"}))
    habitus.warm_up()
    for function, repeated in ((pays_and_fails, False), (Flaky(Exhausted()), True)):
        with pytest.raises(Busy):
            await engines_call(habitus, function, first_attempt=None, repeated=repeated)
    assert spare.calls == 0


async def test_a_fallback_is_on_record_before_its_run_goes_on_elsewhere(habitus, monkeypatch):
    monkeypatch.setattr("habitus.client.connection._LINGER_SECONDS", 60)
    habitus.step("spare", "send")(Flaky())
    habitus.save_rule(rule("use_fallback_plugin", "mail_*", "fallback", {"plugin": "spare"}))
    habitus.warm_up()
    assert await engines_call(habitus, Flaky(ValueError()), hands_over=True) == "done"
    assert habitus.health().buffered == 0


def test_a_second_outage_is_warned_of_though_no_step_has_asked_since_the_first(habitus, caplog):
    habitus.warm_up()
    for _ in range(2):
        with habitus.away():
            mail(habitus, lambda to: "sent", expects_input=["to"])([])
    assert caplog.text.count("habitus is away") == 2
