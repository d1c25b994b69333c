"""Deciding in the client, against a real server."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlsplit

import orjson
import pytest

from benchmarks.speed import steps
from habitus.client import Habitus, copies
from habitus.client.http_transport import HttpTransport
from habitus.streams.clients import new_producer, running
from tests.support.clients import Busy, Flaky, retry, run_python
from tests.support.deployment import eventually
from tests.support.following import STOP, is_stopped
from tests.support.gate import limit, protect
from tests.support.maintenance import habitus as command
from tests.support.rules import promoting
from tests.support.story import Events

LIE = {"verdict": "approve", "version": 2, "rule_id": "halt", "acted": ["halt"]}
FORKING = """
import os
from habitus.client import Habitus

habitus = Habitus("ada")
step = habitus.step("crm", "search")(lambda: None)
step()
with habitus.run("shared"):
    if (child := os.fork()) == 0:
        step(), step()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
for _ in range(50):
    step()
"""
JOB = """
from habitus.client import Habitus

step = Habitus("ada").step("crm", "search")(lambda: None)
step(), step(), step()
"""
# As a job queue's worker does, it loads the job's code only in the child.
FORKING_FIRST = f"""
import os

if (child := os.fork()) == 0:
    exec({JOB!r})
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
INTERRUPTED = """
import os, sys
from habitus.client import Habitus

if (child := os.fork()) == 0:
    try:
        Habitus("ada").step("crm", "search")(lambda: sys.exit())()
    finally:
        os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
EXITING = f"""
import atexit

atexit.register(lambda: (step(), step(), step()))
{JOB}
"""


def client(live, **options):
    return Habitus("ada", api_url=live.deployment.api_url, tenant=live.tenant, **options)


def commands(live):
    live.send("cache-invalidated", name="anything")  # all before it is applied
    return [c for c in live.deployment.outputs("rule-commands") if c["tenant"] == live.tenant]


def counts(live):
    rules = live.http.get("/v1/users/ada/rules").json()["items"]
    return {rule["id"]: (rule["applied_count"], rule["success_count"]) for rule in rules}


def asked_so_far(live):
    lines = live.http.get("/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("habitus_decide_total"))


def test_a_change_is_announced_to_a_poll_that_waits(live, monkeypatch):
    """Unannounced, it would come only with the next poll, once this one has run out."""
    waiting, fetch = [], HttpTransport.copies

    async def watched(transport, users, wait):
        waiting.append(wait)
        try:
            return await fetch(transport, users, wait)
        finally:
            waiting.clear()

    monkeypatch.setattr(HttpTransport, "copies", watched)
    monkeypatch.setattr(copies, "_POLL_SECONDS", 30)
    with client(live, deadline_seconds=30) as habitus:
        send = habitus.step("mail", "send")(lambda: "sent")
        send()
        asked = asked_so_far(live)
        for status in ("active", "inactive", "active"):
            eventually(lambda: any(waiting))
            live.send("cache-invalidated", name="anything")  # the poll has had its first look
            live.send("rule-saved", rule=STOP | {"status": status})
            eventually(lambda wanted=status == "active": is_stopped(send) == wanted, 15)
        assert asked_so_far(live) == asked

        habitus.publish({"type": "rule-deleted", "rule_id": "halt"})
        assert send() == "sent"
    standings = {one.get("client_verdict", {}).get("standing") for one in commands(live)}
    assert "refuted" not in standings


def test_a_dependencys_trouble_and_a_shared_rule_are_announced_too(live, monkeypatch):
    def known():
        copy = habitus.connection.copies.covering("ada", None)
        return len(copy.shared_rules), [health.state for health in copy.troubled]

    monkeypatch.setattr(copies, "_POLL_SECONDS", 30)
    with client(live, deadline_seconds=30) as habitus:
        send = habitus.step("mail", "send")(lambda: "sent")
        send()
        live.send("rule-saved", rule=protect())
        eventually(lambda: known() == (1, []), 15)
        asked = asked_so_far(live)
        assert [send() for _ in range(5)] == ["sent"] * 5 and asked_so_far(live) == asked
        habitus.flush()
        live.now = datetime.now(UTC)
        failures = (live.failed("mail.send", "503", user_id=f"other-{n}") for n in range(30))
        assert any(caused.of("dependency-changed", state="down") for caused in failures)
        eventually(lambda: known() == (1, ["down"]), 15)
        live.send("dependency-paused", plugin="mail")
        eventually(lambda: known() == (1, ["paused"]), 15)


def test_a_forked_child_gives_its_slot_back_before_it_vanishes(live):
    live.send("rule-saved", rule=limit("crm_*", enforced=True))
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    run_python("-c", INTERRUPTED, HABITUS_DEADLINE_SECONDS="30", **where)
    with client(live, deadline_seconds=30, patience_seconds=20) as habitus:
        assert habitus.step("crm", "search")(lambda: "found")() == "found"


def test_the_benchmark_follows_changes_with_no_step_asking(shared_deployment, monkeypatch):
    monkeypatch.setattr(steps, "_CHANGES", 2)
    assert set(steps.change_delay(shared_deployment.api_url)) == {"change_ms", "slowest_change_ms"}


def test_a_promotion_and_shadow_mode_reach_the_client(live):
    def goes_on():
        with habitus.run(role_id="buyer"):
            return step([])

    with client(live, deadline_seconds=30) as habitus:
        step = habitus.step("a", "b")(lambda x: "ran")
        assert goes_on() == "ran"
        asked = asked_so_far(live)
        promoting(live)
        eventually(lambda: goes_on() is None, 10)
        live.http.put("/v1/shadow-mode", json={"enabled": True}).raise_for_status()
        eventually(goes_on, 10)
        assert asked_so_far(live) == asked


def test_with_habitus_stopped_a_stop_still_stops_and_afterwards_the_counts_are_right(deployment):
    def start(port=0):
        if deployment.settings.database is None:
            deployment.start_worker(wait=False, HABITUS_WORKER_ID="one")
        deployment.start_api(port)

    start()
    with deployment.as_new_tenant() as live, client(live, deadline_seconds=30) as habitus:
        for rule in (STOP, retry("crm_*", backoff_ms=1) | {"id": "again"}):
            live.send("rule-saved", rule=rule)
        sent, flaky = Flaky(), Flaky(Busy(), Busy())
        send, search = habitus.step("mail", "send")(sent), habitus.step("crm", "search")(flaky)
        assert is_stopped(send) and commands(live)
        for process in deployment.processes:
            process.kill()
            process.wait()

        assert [is_stopped(send) for _ in range(9)] == [True] * 9
        assert (search(), flaky.calls, sent.calls) == ("done", 3, 0)
        eventually(lambda: not habitus.flush(1) and habitus.health().away)

        start(urlsplit(deployment.api_url).port)
        eventually(habitus.flush)
        answered = list({one["id"]: one for one in commands(live)}.values())
        retried = ["proceed", "retry"] * 2 + ["proceed"] * 2
        assert [one["verdict"] for one in answered] == ["stop"] * 10 + retried
        assert counts(live) == {"halt": (10, 10), "again": (1, 1)}
        told = live.http.get(f"/v1/users/ada/explain/{answered[9]['event_id']}").json()
        assert told["client_verdict"]["standing"] == "current"
        assert told["winner"]["rule_id"] == "halt"
    command(deployment, "replay", "--verify")


def test_a_false_verdict_over_http_is_recorded_as_such(live):
    live.send("rule-saved", rule=STOP)
    first, second = (Events(live.tenant).approval("pay", id=n, client_verdict=LIE) for n in "ab")
    assert live.http.post("/v1/events", json=[first.event] * 2).status_code == 202
    assert live.http.post("/v1/decide", json=second.event).json()["verdict"] == "ask"
    answers = [(one["verdict"], one["client_verdict"]["standing"]) for one in commands(live)]
    assert answers == [("ask", "refuted")] * 2 and counts(live) == {"halt": (0, 0)}
    page = live.http.get("/console/decisions/explanation", params={"user": "ada", "event": "a"})
    assert "which is refuted" in page.text


async def test_a_false_verdict_over_kafka_is_recorded_as_such(live):
    live.send("rule-saved", rule=STOP)
    event = Events(live.tenant).started("crm", id="a", client_verdict=LIE | {"verdict": "stop"})
    async with running(new_producer(live.deployment.settings)) as producer:
        topic = live.deployment.topic("step-started")
        await producer.send_and_wait(topic, orjson.dumps(event.event), key=b"ada")
    (answer,) = eventually(lambda: commands(live))
    assert (answer["verdict"], answer["client_verdict"]["standing"]) == ("proceed", "refuted")
    assert counts(live) == {"halt": (0, 0)}


def test_a_poll_ends_for_its_own_users_change_alone(live):
    def poll(tag="", **more):
        body = {"users": [{"user_id": "ada", "tag": tag}], **more}
        return live.http.post("/v1/rule-copies", json=body)

    (empty,) = poll().json()["copies"]
    assert poll(empty["tag"], wait=0.05).json()["copies"] == [None]
    with ThreadPoolExecutor() as pool, live.deployment.as_new_tenant() as other:
        polling = pool.submit(poll, empty["tag"], wait=30)
        other.send("rule-saved", rule=STOP | {"id": "another tenant's"})
        live.send("rule-saved", rule=STOP | {"id": "another user's"}, user_id="bo")
        live.send("rule-saved", rule=STOP)
        (copy,) = polling.result().json()["copies"]
    assert [rule["id"] for rule in copy["rules"]] == ["halt"] and copy["version"] > 0
    for bad in ({"wait": 31}, {"users": []}, {"users": [{"user_id": ""}]}, {"users": "ada"}):
        assert next(iter(bad)) in poll(**bad).json()["detail"]


def test_steps_of_a_forked_child_and_of_a_program_that_exits_are_recorded(live):
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    run_python("-W", "ignore", "-c", FORKING, HABITUS_DEADLINE_SECONDS="30", **where)
    answered = commands(live)
    assert len(answered) == 2 * 53 and sum(one["uow_id"] == "shared" for one in answered) == 4


@pytest.mark.parametrize("program, made", [(FORKING_FIRST, 3), (EXITING, 6)], ids=["fork", "exit"])
def test_steps_are_recorded_where_no_exit_handler_is_going_to_run(live, program, made):
    where = {"HABITUS_API_URL": live.deployment.api_url, "HABITUS_TENANT": live.tenant}
    run_python("-c", program, HABITUS_DEADLINE_SECONDS="30", **where)
    assert len(commands(live)) == 2 * made
