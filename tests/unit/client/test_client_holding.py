"""Starts under shared rules while habitus is away: which are held, and which go on."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from habitus.client import Stopped, Unanswered, copies
from habitus.schemas.errors import Refusal, Unavailable
from tests.support.clients import Busy, Flaky, retry
from tests.support.deployment import eventually
from tests.support.following import Following
from tests.support.gate import limit, protect, rate, take_the_slot


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(*rules, **options):
            habitus = stack.enter_context(Following("ada", **options))
            for one in rules:
                habitus.apply_elsewhere({"type": "rule-saved", "rule": one})
            return habitus

        yield connect


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as own:
        yield own


def mail(habitus, function=None, **options):
    function = function or Flaky()
    return habitus.step("mail", "send", **options)(lambda: function())


def stop_the_workers(habitus, monkeypatch):
    """The server still gives copies."""

    async def fail(*given, **options):
        raise Unavailable("no worker")

    for name in ("decide", "publish", "command"):
        monkeypatch.setattr(habitus.source, name, fail)


def is_held(habitus, step=None, **scope):
    habitus.connection.settings.patience_seconds = 0.05
    try:
        with habitus.run(**scope):
            (step or mail(habitus))()
    except Unanswered as error:
        return "enforced" in str(error) or "without_rules" in str(error)
    return False


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize("governing", [limit, rate])
def test_only_what_an_enforced_rule_matches_is_held(connect, governing, local):
    habitus = connect(governing(enforced=True), governing("crm_*"), local_decisions=local)
    habitus.warm_up()
    with habitus.away():
        assert is_held(habitus) and is_held(habitus, user_id="never seen")
        assert not is_held(habitus, habitus.step("crm", "get")(lambda: None))


@pytest.mark.parametrize("local", [True, False])
def test_a_held_start_takes_its_turn_once_habitus_is_back(connect, pool, local):
    habitus, flaky = connect(limit(enforced=True), local_decisions=local), Flaky()
    give_back = take_the_slot(habitus)
    habitus.warm_up()
    with habitus.away():
        held = pool.submit(mail(habitus, flaky))
        eventually(lambda: habitus.health().buffered)
    eventually(lambda: habitus.verdicts().count("wait") == 2)
    assert flaky.calls == 0
    give_back()
    assert held.result() == "done" and take_the_slot(habitus)


@pytest.mark.parametrize("local", [True, False])
def test_a_first_step_fetches_its_rules_while_the_workers_are_down(connect, monkeypatch, local):
    of_role = limit(enforced=True, scope="role", role_id="buyer")
    habitus = connect(of_role, local_decisions=local)
    stop_the_workers(habitus, monkeypatch)
    assert not is_held(habitus) and not is_held(habitus, role_id="seller")
    assert is_held(habitus, role_id="buyer")


def test_a_first_step_is_protected_while_the_workers_are_down(connect, monkeypatch):
    habitus = connect(protect())
    stop_the_workers(habitus, monkeypatch)
    assert mail(habitus, Flaky(Busy(), Busy()))() == "done"


@pytest.mark.parametrize("setting", ["run", "hold"])
def test_with_no_rules_to_be_had_the_setting_decides(connect, setting):
    habitus = connect(without_rules=setting)
    with habitus.away():
        assert is_held(habitus) == (setting == "hold")
    habitus.warm_up()
    with habitus.away():
        assert not is_held(habitus)
        assert is_held(habitus, role_id="buyer") == (setting == "hold")


def test_a_roles_enforced_rule_outlasts_the_copy_that_brought_it(connect, monkeypatch):
    habitus = connect(limit(enforced=True, scope="role", role_id="buyer"))
    monkeypatch.setattr(copies, "MOST_USERS", 1)
    monkeypatch.setattr(copies, "_IDLE_SECONDS", 0)
    habitus.warm_up(role_id="buyer"), habitus.warm_up(user_id="bo")
    assert list(habitus.connection.copies.held) == ["bo"]
    with habitus.away():
        assert is_held(habitus, role_id="buyer")


@pytest.mark.parametrize("enforced", [True, False])
def test_a_wait_under_an_enforced_rule_that_no_copy_has_yet_goes_on(connect, pool, enforced):
    habitus, flaky = connect(), Flaky()
    habitus.warm_up()
    habitus.source.is_slow, habitus.connection.copies.current_until = True, 0
    habitus.apply_elsewhere({"type": "rule-saved", "rule": limit(enforced=enforced)})
    give_back = take_the_slot(habitus)
    held = pool.submit(mail(habitus, flaky))
    eventually(lambda: habitus.verdicts().count("wait") == 2)
    habitus.source.away = True
    time.sleep(0.1) if enforced else held.result()
    assert flaky.calls == (not enforced)
    habitus.source.away = False
    give_back()
    assert held.result() == "done"


def test_a_wait_for_a_dependency_ends_when_habitus_is_away(connect, pool):
    habitus = connect()
    habitus.apply({"type": "dependency-paused", "plugin": "mail"})
    held = pool.submit(mail(habitus))
    eventually(lambda: "wait" in habitus.verdicts())
    with habitus.away():
        assert held.result() == "done"


def test_a_held_start_that_the_buffer_dropped_is_sent_again(connect, pool):
    habitus = connect(limit(enforced=True), buffer_events=2)
    habitus.warm_up()
    with habitus.away():
        held = pool.submit(mail(habitus))
        eventually(lambda: habitus.health().buffered)
        for _ in range(2):
            habitus.publish({"type": "cache-invalidated", "name": "x"})
    assert held.result() == "done" and habitus.health().dropped == 1


def test_a_retrys_start_is_held_too(connect):
    habitus, calls = connect(limit(enforced=True), retry()), []

    def fail():
        calls.append(1)
        habitus.source.away = True
        raise Busy

    assert is_held(habitus, mail(habitus, fail)) and len(calls) == 1


def test_a_start_that_habitus_refuses_gets_round_no_enforced_rule(connect, monkeypatch):
    habitus, flaky = connect(limit(enforced=True)), Flaky()

    async def refuse(event, **options):
        raise Refusal("too_large", "it is too large")

    monkeypatch.setattr(habitus.source, "decide", refuse)
    with pytest.raises(Stopped, match="enforced"):
        mail(habitus, flaky)()
    assert flaky.calls == 0 and habitus.step("crm", "get")(flaky.__call__)() == "done"


def test_a_step_that_is_approved_in_an_outage_still_waits_for_its_slot(connect, pool):
    asked, flaky = [], Flaky()
    habitus = connect(limit(enforced=True), ask=lambda question: asked.append(1) or "approve")
    give_back = take_the_slot(habitus)
    habitus.warm_up()
    with habitus.away():
        held = pool.submit(mail(habitus, flaky, approval=True))
        eventually(lambda: habitus.health().buffered == 4)
    assert flaky.calls == 0
    give_back()
    assert held.result() == "done" and asked == [1] and not habitus.questions()


@pytest.mark.parametrize("local", [True, False])
def test_starts_that_went_on_reserve_nothing_when_they_are_reported(connect, local):
    habitus = connect(rate(), limit(), local_decisions=local)
    habitus.warm_up()
    with habitus.away():
        for _ in range(5):
            mail(habitus)()
    assert "wait" not in habitus.verdicts()
    assert not any("client_verdict" in command for command in habitus.outputs("rule-command"))
    assert mail(habitus)() == "done" and habitus.delays == []


def test_an_enforced_moment_that_is_read_late_is_given_up_for_a_new_one(connect, monkeypatch):
    habitus = connect(rate(enforced=True))
    command, late = habitus.source.command, [100]

    async def slowly(*given):
        habitus.connection.clock.ahead += late.pop() if late else 0
        return await command(*given)

    monkeypatch.setattr(habitus.source, "command", slowly)
    mail(habitus)(), mail(habitus)()
    assert len(habitus.events("step-abandoned")) == 1
    assert habitus.delays == [pytest.approx(60, abs=5)]  # from the new moment
