"""Against a scripted HTTP server of the test's own."""

import json
import multiprocessing
import pickle
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from habitus.client import Habitus
from habitus.client.breaker import Breaker
from habitus.client.subscriber import Recent
from habitus.schemas.errors import HabitusError
from habitus.testing import LocalHabitus
from tests.support.clients import Busy, Flaky, retry, run_python, stopped_habitus
from tests.support.deployment import eventually

PROBLEM = "application/problem+json"
NOTE = {"type": "cache-invalidated", "name": "x"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append((self.path, body, self.headers))
        if server.fault == "silence":
            server.over.wait(30)
            return
        status, kind, text = server.fault or (202, "application/json", '{"refused": []}')
        if server.fault is None and self.path == "/v1/events":
            server.accepted += body
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own:
        own.requests, own.accepted, own.fault, own.over = [], [], None, threading.Event()
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=[0.01]).start()
        yield own
        own.over.set()
        own.shutdown()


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


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_client_works_after_a_fork_a_pickle_and_a_close(server):
    def send(client, name):
        client.publish(NOTE | {"id": name})
        client.close()

    with Habitus("ada", api_url=server.url) as habitus:
        habitus.flush()
        child = multiprocessing.get_context("fork").Process(target=send, args=[habitus, "fork"])
        child.start()
        child.join(30)
        send(pickle.loads(pickle.dumps(habitus)), "pickle")
        send(habitus, "first")
        send(habitus, "reopened")
    assert [event["id"] for event in server.accepted] == ["fork", "pickle", "first", "reopened"]


def test_the_import_is_light_and_events_are_sent_when_python_exits(server):
    script = (
        "import sys; from habitus.client import Habitus\n"
        "habitus = Habitus('ada'); habitus.publish({'id': 'last'}); print(*sys.modules)"
    )
    done = run_python("-P", "-c", script, HABITUS_API_URL=server.url, HABITUS_DEADLINE_SECONDS="30")
    heavy = {"aiokafka", "asyncpg", "fastapi", "faust", "habitus.memory", "numpy", "redis"}
    assert not heavy & set(done.stdout.split())
    assert [event["id"] for event in server.accepted] == ["last"]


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
