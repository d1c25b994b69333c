"""One person's life and erasure on real services. The tests look at what is left, in turn."""

from urllib.parse import quote

import orjson
import pytest
import redis

from habitus.drivers.replay.erasures import Tombstone, redo_erasures, tombstones
from habitus.engine.outbox import Send, pack
from habitus.engine.publishing import Outgoing
from habitus.memory.erasure.tombstones import pseudonym
from habitus.schemas.rules import is_shared
from habitus.service.erasure import tidy
from habitus.service.webhook_kept import Delivery, keep
from tests.support.deployment import Deployment, Live, eventually
from tests.support.marked import (
    MARK,
    PERSON,
    POLICY,
    live_a_life,
    meet_the_gate,
    work_with_colleagues,
)

USER = f"/v1/users/{quote(PERSON, safe='')}"
SETTINGS = {f"HABITUS_{k.upper()}": str(v) for k, v in {**POLICY, "page_size": 9}.items()}
STATE = "SELECT tenant, kind, owner, grp, key, lane, due, body::text FROM state"


def marked_tables(deployment):
    """Each with such a row. Every schema is searched, so a copy is too."""
    tables = deployment.sql(
        "SELECT format('%I.%I', schemaname, tablename) FROM pg_tables "
        "WHERE schemaname NOT IN ('pg_catalog', 'information_schema')"
    )
    looks = [
        f"SELECT '{name}', left(t::text, 300) FROM {name} t WHERE t::text ~ $1"
        for (name,) in tables
    ]
    found = deployment.sql(" UNION ".join(looks), f"{MARK}|{MARK.encode().hex()}")
    return {name.removeprefix("public."): row for name, row in found}


def marked_keys(deployment):
    ((installation,),) = deployment.sql("SELECT id::text FROM installation")
    with redis.Redis.from_url(deployment.services.redis_url) as cache:
        keys = cache.scan_iter(f"habitus:{installation[:8]}:*", count=10_000)
        held = {k: cache.hgetall(k) if cache.type(k) == b"hash" else cache.get(k) for k in keys}
    return [key for key, value in held.items() if MARK in f"{key}{value}" or "news" in str(value)]


def park(deployment, user):
    output = {"tenant": "default", "user_id": user, "type": "notification", "time": "2026-01-01"}
    item = pack(Send("notifications", user, orjson.dumps(output)))
    deployment.sql("INSERT INTO parked (topic, error, item) VALUES ('t', 'TooLarge', $1)", item)


def shown_from_kafka(live):
    """The ways of reading the past that show something of the person."""
    rule = {"rule_type": "conditional_skip", "trigger_condition": {"step_pattern": "think"}}
    rules = [{**rule, "action": {"type": "skip"}}]
    waited = {"uow_id": f"{MARK}-waits", "event_id": live.waiting.id, "number": 1}
    seen = {
        "backtest": live.http.post(f"{USER}/backtest", json=rules),
        "explain": live.http.get(f"{USER}/explain/{live.waiting.id}"),
        "commands": live.http.get("/v1/commands?limit=1000"),
        "command": live.http.get(f"{USER}/commands", params=waited),
        "repeat": live.http.post("/v1/decide", json=live.waiting.event),
        "dead letters": live.http.get("/v1/dead-letters"),
        "dead letter": live.http.get(f"/v1/dead-letters/{live.letter['id']}"),
        "parked": live.http.get("/v1/parked"),
    }
    assert all(response.status_code < 500 for response in seen.values())
    signs = {"backtest": "costly"}  # it repeats the name that it was given
    return {n: r.is_success and signs.get(n, MARK) in r.text for n, r in seen.items()}


@pytest.fixture(scope="module")
def live(services, tmp_path_factory):
    """The person has been erased. What was so before is kept beside it."""
    with Deployment(services, tmp_path_factory.mktemp("erasure")) as deployment:
        deployment.start_worker(wait=False, **SETTINGS)
        deployment.start_api()
        with Live(deployment, "default") as live:
            _live(live)
            live.tables, live.keys = marked_tables(deployment), marked_keys(deployment)
            live.shown, live.state = shown_from_kafka(live), deployment.sql(STATE)
            live.erasure = live.http.delete(USER)
            yield live


def _live(live):
    deployment = live.deployment
    live.waiting = live_a_life(live)
    work_with_colleagues(live, long_run=0)
    meet_the_gate(live)
    helping = {"user_id": "bo", "actor_id": PERSON, "role_id": "clerk", "uow_id": "open"}
    step = live.started("file", **helping).event
    live.http.post("/v1/events?wait=true", json=[{**step, "id": f"l{n}"} for n in range(130)])
    live.started("read", user_id="bo", actor_id="only an actor", role_id="clerk")
    live.letter = live.send("step-started", user_id=PERSON, refusable=True).refusal
    broken = f'{{"id": "cut", "user_id": {orjson.dumps(PERSON).decode()}, "step'
    deployment.connected(lambda s: s.backend.publisher.apply([Outgoing.of(broken.encode())]))
    assert live.http.post("/v1/recall", json={"user_id": PERSON, "query": "dog"}).json()["memories"]
    deployment.sql("INSERT INTO nightly_queue VALUES ('default', $1, 1)", PERSON)
    for user in (PERSON, "bo"):
        park(deployment, user)
    kept = Delivery.of(orjson.dumps({"id": "n", "tenant": "default", "user_id": PERSON}), 5)
    deployment.connected(lambda session: keep(session.backend.store, kept, 5))


def test_the_route_answers_once_nothing_is_left_in_postgres_or_redis(live):
    assert live.erasure.json()["stopped_steps"] == 4
    assert live.tables.keys() >= {"state", "nightly_queue", "parked", "audit"} and live.keys
    assert "kept_deliveries" in live.tables and not live.deployment.sql("TABLE delivery_lines")
    assert marked_tables(live.deployment) | {"outbox": ""} == {"outbox": ""}
    eventually(lambda: not marked_tables(live.deployment), 10)  # sent rows go a moment later
    assert marked_keys(live.deployment) == []


def test_others_keep_their_rows(live):
    def theirs(rows):
        return {row for row in rows if row[2] in ("cy", "di", "ed") or row[3] == "cy"}

    assert theirs(live.deployment.sql(STATE)) == theirs(live.state) != set()
    assert [output["user_id"] for output in live.http.get("/v1/parked").json()["items"]] == ["bo"]


def test_what_kafka_still_holds_is_not_shown_or_sent_again(live):
    assert all(live.shown.values()), live.shown
    assert not any((now := shown_from_kafka(live)).values()), now
    assert live.http.post(f"/v1/dead-letters/{live.letter['id']}/resend").status_code == 404
    assert live.http.post("/v1/dead-letters/resend", json={"matching": {}}).json()["items"] == []


def test_an_engine_that_was_waiting_hears_that_it_must_stop(live):
    waited = {"uow_id": f"{MARK}-waits", "event_id": live.waiting.id}
    assert live.http.get(f"{USER}/commands", params=waited).json()["verdict"] == "stop"


def test_a_database_that_missed_the_erasure_is_made_the_same_from_the_tombstones(live, deployment):
    erased = live.deployment.sql(STATE)
    deployment.sql(
        "INSERT INTO state SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], "
        "$5::text[], $6::text[], $7::bigint[], $8::text[]::json[])",
        *zip(*live.state, strict=True),
    )

    async def read(session):
        return await session.backend.store.policy(), await tombstones(
            session.backend.store.database
        )

    policy, stones = live.deployment.connected(read)

    def apply(stones):
        return deployment.connected(
            lambda s: redo_erasures(s.backend.store.database, policy, 3, stones)
        )

    assert (apply(stones), apply(stones)) == (1, 0)
    assert {row for row in deployment.sql(STATE) if row[1] != "erasure"} == {
        row for row in erased if row[1] != "erasure"
    }
    absent = [
        Tombstone("default", pseudonym(policy, "default", n), 5) for n in ("only an actor", "x")
    ]
    assert "only an actor" in str(deployment.sql(STATE))
    assert apply(absent) == 2
    assert "only an actor" not in str(deployment.sql(STATE))


def test_redelivery_and_replay_do_not_bring_them_back(live):
    theirs = [e for e in live.events if e.get("user_id") == PERSON]
    theirs = [e for e in theirs if "plugin" not in e and not is_shared(e.get("rule"))]
    again = theirs + [{**event, "id": f"again-{event['id']}"} for event in theirs]
    outputs = live.http.post("/v1/events?wait=true", json=again).json()["outputs"]
    assert {output["type"] for output in outputs} == {"dead-letter"}
    assert live.http.get("/v1/dead-letters").json()["items"] == []
    live.http.delete(USER)  # the audit trail has just named them again
    live.deployment.command("replay", "--verify", **SETTINGS)
    live.deployment.command("replay", "--into", "fresh", **SETTINGS)
    assert marked_tables(live.deployment) == {}
    live.deployment.command("replay", "--switch", "fresh", **SETTINGS)
    assert live.empty(user_id="cy", role_id="buyer").verdict == "proceed"
    assert {rule["id"] for rule in live.http.get("/v1/rules").json()["items"]} == {"guard", "alone"}
    assert live.started("sms.send", user_id="cy").command["params"]["state"] == "paused"
    assert marked_tables(live.deployment) == {}


def test_the_id_starts_afresh_and_the_command_asks_before_it_erases(live, command):
    assert live.empty("news.list", user_id=PERSON, time=None).verdict == "ask"
    assert (
        live.http.post("/v1/recall", json={"user_id": PERSON, "query": "dog"}).json()["memories"]
        == []
    )
    assert "--yes" in live.command("erase", PERSON, status=2).stderr
    assert "state" in marked_tables(live.deployment)
    assert "Stopped 1 waiting step" in command(live.deployment, "erase", PERSON, "--yes").out
    eventually(lambda: not marked_tables(live.deployment), 10)


def test_workers_tidy_after_an_erasure_that_came_as_an_event(live):
    def tidied():
        live.deployment.connected(lambda session: tidy(session.backend.store, "default"))
        return live.deployment.sql("SELECT user_id FROM nightly_queue")

    live.deployment.sql(
        "INSERT INTO nightly_queue VALUES ('default', 'di', 1), ('default', 'ed', 1)"
    )
    live.send("user-erased", user_id="di", time=None)
    assert tidied() == [("ed",)]
    live.deployment.sql("INSERT INTO nightly_queue VALUES ('default', 'di', $1)", 2**50)
    assert len(tidied()) == 2
