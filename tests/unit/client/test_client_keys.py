"""What the client makes of a wrong key, a key that does not reach, and a rate limit."""

import pytest

from habitus.client import Habitus, Stopped, Unanswered
from tests.support.clients import Flaky
from tests.support.deployment import eventually

PROBLEM = "application/problem+json"
NOTE = {"type": "cache-invalidated", "name": "prices"}


def test_a_wrong_key_is_an_error_that_is_logged_once(server, caplog):
    server.fault = 401, PROBLEM, '{"detail": "this key is revoked"}'
    with Habitus("ada", api_url=server.url) as habitus:
        habitus.publish(NOTE)
        assert not habitus.flush() and not habitus.flush()
    (said,) = [record.getMessage() for record in caplog.records if record.levelname == "ERROR"]
    assert "this key is revoked" in said


@pytest.mark.parametrize("status", [401, 403])
def test_a_wrong_key_is_an_outage_in_which_only_hold_keeps_a_step_from_running(
    server, caplog, status
):
    server.fault, bank = (status, PROBLEM, '{"detail": "not this key"}'), Flaky()
    habitus = Habitus("ada", api_url=server.url, without_rules="hold", patience_seconds=0.1)
    with habitus, pytest.raises(Unanswered, match=rf"without_rules.* HTTP {status} "):
        habitus.step("bank", "pay")(lambda: bank())()
    assert bank.calls == 0
    assert f"(HTTP {status} not this key); steps whose rules are not known are held" in caplog.text
    with Habitus("ada", api_url=server.url) as habitus:
        assert habitus.step("bank", "pay")(lambda: bank())() == "done"


def test_under_hold_a_start_that_the_key_may_not_send_is_stopped(server, caplog):
    server.fault, bank = (403, PROBLEM, '{"reason": "forbidden", "detail": "not ada"}'), Flaky()
    habitus = Habitus("ada", api_url=server.url, without_rules="hold")
    with habitus, pytest.raises(Stopped, match=r"refused .*without_rules"):
        habitus.step("bank", "pay")(lambda: bank())()
    assert bank.calls == 0 and "not ada" in caplog.text


def test_a_forbidden_event_does_not_hold_up_those_behind_it(server, caplog):
    server.fault = 403, PROBLEM, '{"reason": "forbidden", "detail": "type: may not send"}'
    with Habitus("ada", api_url=server.url) as habitus:
        habitus.publish({"type": "tick"})
        assert habitus.flush() and habitus.health() == (False, 0, 0, 1)
    assert "may not send" in caplog.text


def test_nothing_is_sent_until_retry_after_has_passed(server):
    server.fault, server.retry_after = (429, PROBLEM, "{}"), "50"
    with Habitus("ada", api_url=server.url) as habitus:
        habitus.publish(NOTE)
        assert not habitus.flush()
        server.fault = None
        assert not habitus.flush() and habitus.health().buffered == 1
    assert len(server.requests) == 1


def test_a_short_retry_after_is_waited_out(server):
    server.fault = 429, PROBLEM, "{}"
    with Habitus("ada", api_url=server.url) as habitus:
        habitus.publish(NOTE)
        eventually(lambda: server.requests)
        server.fault = None
        assert habitus.flush()
    assert [event["name"] for event in server.accepted] == ["prices"]
