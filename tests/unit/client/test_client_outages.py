"""Against a scripted HTTP server of the test's own."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from habitus.client import Habitus, Unanswered
from habitus.client.connection import Connection
from habitus.client.link import Breaker
from habitus.client.outbox import Encoded, Outbox
from habitus.client.subscriber import Recent
from habitus.schemas.errors import HabitusError
from habitus.testing import LocalHabitus
from habitus.testing.transport import SimulatedTransport
from tests.support.clients import Busy, Flaky, retry, stopped_habitus
from tests.support.deployment import eventually

PROBLEM = "application/problem+json"
NOTE = {"type": "cache-invalidated", "name": "x"}


def check_steps_run_as_without_habitus(habitus):
    flaky = Flaky(error := Busy())
    step = habitus.step("mail", "send", expects_output=["mails"])(flaky.__call__)
    with pytest.raises(Busy) as raised, habitus.run():
        step()
    assert raised.value is error and step() == "done" and flaky.calls == 2


@pytest.mark.parametrize(
    "fault",
    [
        "silence",
        (503, PROBLEM, '{"detail": "no worker"}'),
        (401, PROBLEM, '{"detail": "wrong key"}'),
        (403, PROBLEM, '{"detail": "X-Tenant: this key is for another"}'),
        (429, PROBLEM, '{"detail": "too fast"}'),
        (404, "text/html", "<h1>not here</h1>"),
        (500, PROBLEM, "not JSON"),
        (200, "text/html", "<h1>sign in</h1>"),
        (200, "application/json", '{"verdict": "skip"}'),
    ],
    ids=str,
)
def test_whatever_is_wrong_steps_run_and_their_events_are_kept(server, fault):
    server.fault = fault
    with Habitus("ada", api_url=server.url, deadline_seconds=0.1) as habitus:
        check_steps_run_as_without_habitus(habitus)
        habitus.flush(0)
        assert habitus.health() == (True, 6, 0, 0)


def test_a_closed_port_and_a_stack_that_is_down_are_outages(tmp_path, monkeypatch, caplog):
    with stopped_habitus() as url, Habitus("ada", api_url=url) as habitus:
        check_steps_run_as_without_habitus(habitus)
    monkeypatch.delenv("HABITUS_API_URL", raising=False)
    monkeypatch.setenv("HABITUS_HOME", str(tmp_path))
    monkeypatch.setenv("HABITUS_PORT", "tcp://a-service-link")
    with Habitus("ada") as habitus:
        check_steps_run_as_without_habitus(habitus)
    assert "run `habitus up`" in caplog.text and "6 events were never sent" in caplog.text


def test_buffered_events_arrive_by_themselves_with_their_ids_times_and_order(server):
    server.fault = 503, PROBLEM, "{}"
    with Habitus("ada", api_url=server.url, api_key="k\n", tenant="zürich") as habitus:
        check_steps_run_as_without_habitus(habitus)
        server.fault = None
        eventually(lambda: len(server.accepted) == 6)
    kinds = [event["type"].partition("-")[2] for event in server.accepted]
    assert kinds == ["started", "failed", "completed", "started", "completed", "completed"]
    path, first, headers = server.requests[0]
    assert path == "/v1/decide" and server.accepted[0] == first
    assert headers["Authorization"] == "Bearer k"
    assert headers["X-Tenant"].encode("latin-1").decode() == "zürich"


def test_an_open_breaker_asks_for_no_verdicts(server):
    server.fault = 503, PROBLEM, "{}"
    with Habitus("ada", api_url=server.url, breaker_failures=1, breaker_seconds=600) as habitus:
        step = habitus.step("mail", "send")(lambda: None)
        step()
        server.fault = None
        assert habitus.flush()
        step()
    assert [path for path, *_ in server.requests].count("/v1/decide") == 1


def test_the_breaker_lets_one_call_through_in_each_period():
    now = [0]
    breaker = Breaker(2, 10, lambda: now[0])
    breaker.failed(TimeoutError())
    assert breaker.allows()
    breaker.failed(TimeoutError())
    assert not breaker.allows()
    now[0] = 10
    assert [breaker.allows(), breaker.allows()] == [True, False]
    breaker.succeeded()
    assert breaker.allows() and not breaker.is_open


@pytest.mark.parametrize("bound", [{"buffer_events": 3}, {"buffer_bytes": 3500}])
def test_a_full_buffer_drops_its_oldest_events(bound):
    with LocalHabitus(**bound) as habitus:
        with habitus.away():
            for number in range(10):
                habitus.publish(NOTE | {"id": str(number), "name": "x" * 1000})
        assert [event["id"] for event in habitus.events()] == ["7", "8", "9"]
        assert habitus.health().dropped == 7


def test_an_outage_does_not_end_under_a_batch_that_was_begun_during_it(monkeypatch):
    begun, flushed = threading.Event(), threading.Event()
    publish, flush = SimulatedTransport.publish, Connection.flush

    async def late(transport, events):
        begun.set()
        flushed.wait(10)  # the client's thread is off the CPU until the block has ended
        return await publish(transport, events)

    with LocalHabitus(buffer_events=3) as habitus:
        with habitus.away():
            monkeypatch.setattr(SimulatedTransport, "publish", late)
            monkeypatch.setattr(Connection, "flush", lambda *given: flushed.set() or flush(*given))
            for number in range(10):
                habitus.publish(NOTE | {"id": str(number)})
                assert begun.wait(10)
        assert [event["id"] for event in habitus.events()] == ["7", "8", "9"]


async def test_a_flush_is_not_failed_by_a_request_that_was_already_under_way():
    answers = asyncio.Queue()

    async def publish(events):
        if await answers.get() == "away":
            raise OSError
        return []

    outbox = Outbox(SimpleNamespace(publish=publish), 10, 10_000)
    outbox.add(Encoded.of(NOTE | {"id": "1"}))
    await asyncio.sleep(0)
    await asyncio.gather(outbox.catch_up(), answers.put("away"), answers.put("back"))
    assert len(outbox) == 0


def test_failures_in_an_outage_still_teach(habitus):
    send = habitus.step("mail", "send")(Flaky(*[Busy()] * 4).__call__)
    with habitus.away():
        for _ in range(3):
            with pytest.raises(Busy):
                send()
    assert send() == "done"


def test_a_refused_event_is_not_kept_and_is_no_outage(habitus, caplog):
    assert habitus.decide({"type": "step-started"}) is None
    habitus.publish({"type": "nonsense"})
    assert habitus.flush() and habitus.health() == (False, 0, 0, 2)
    assert "uow_id" in caplog.text


async def test_decide_gives_a_typed_command(habitus):
    habitus.save_rule(retry())
    event = {"type": "step-failed", "uow_id": "r", "step": {"id": "a"}, "error": {"code": 503}}
    assert habitus.decide(event).delay_ms == 1000
    assert (await habitus.adecide(event)).delay_ms == 2000


@pytest.mark.parametrize("verdict", ["use_cached", "ask"])
def test_a_verdict_without_its_params_is_an_outage(server, verdict, caplog):
    server.command = lambda: {"verdict": verdict}
    with Habitus("ada", api_url=server.url) as habitus:
        check_steps_run_as_without_habitus(habitus)
    assert "lacks its params" in caplog.text


def test_another_events_approval_approves_nothing(server):
    with Habitus("ada", api_url=server.url, patience_seconds=0.1) as habitus:
        refund = habitus.step("bank", "refund", approval=True)(Flaky().__call__)
        server.command = lambda: {"verdict": "approve"}
        assert refund() == "done"
        server.command = lambda: {"verdict": "approve", "event_id": "an earlier one"}
        with pytest.raises(Unanswered):
            refund()


@pytest.mark.parametrize("option", [{"api_url": "4104"}, {"deadline_seconds": 0}, {"dealine": 1}])
def test_a_bad_option_is_named(option):
    with pytest.raises(HabitusError, match=next(iter(option))):
        Habitus("ada", **option)


def test_a_programs_own_client_can_be_answered_locally(server):
    habitus = Habitus("ada", api_url=server.url)
    send = habitus.step("mail", "send")(Flaky(Busy()).__call__)
    with LocalHabitus.replacing(habitus) as local:
        local.save_rule(retry())
        assert send() == "done" and local.delays == [1]
    assert server.requests == [] and habitus.connection is not local.connection


def test_recent_ids_are_bounded():
    recent = Recent(2)
    assert [recent.is_new(seen) for seen in "abacba"] == [True, True, False, True, False, True]
