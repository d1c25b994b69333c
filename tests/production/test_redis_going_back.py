"""Once a change of rules is acknowledged, no store's past answers for its present."""

import signal
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx
import orjson
import pytest

from habitus.client import Habitus
from habitus.engine.publishing import Outgoing
from habitus.schemas.decode import decode_event
from habitus.service.decide import decide
from habitus.storage.redis import layout
from tests.support.deployment import Deployment, Live, eventually
from tests.support.following import STOP, is_stopped
from tests.support.postgres_pair import postgres_pair
from tests.support.redis_servers import RedisServer, make_certificate, redis_sentinel
from tests.support.relay import Relay
from tests.support.released import Release
from tests.support.story import Events

SKIP = ("skip", "conditional_skip", {"step_pattern": "a"}, "skip")
BOUND_SECONDS = 1  # as docs/deploy.md says, and it lists these commands
ALLOWED = (
    "+eval +set +hget +hset +hgetall +hincrbyfloat +incrby +expire +multi +exec +ping "
    "+publish +subscribe"
)


def answer(live, **fields):
    step = Events(live.tenant).started("a", id=f"s{time.time_ns()}", **fields)
    response = live.http.post("/v1/decide", json=step.event)
    assert response.status_code == 200, response.text
    return response.json()


def verdict(live, **fields):
    return answer(live, **fields)["verdict"]


def delete(live, rule_id="skip"):
    assert live.http.delete(f"/v1/users/ada/rules/{rule_id}").status_code == 204


def from_redis(live):
    """How many of the server's answers did not take the stream."""
    metrics = live.http.get("/metrics").text
    return float(metrics.partition('habitus_decide_total{path="mirror"} ')[2].split()[0])


def until_from_redis(live):
    def is_served():
        before, given = from_redis(live), verdict(live)
        return from_redis(live) > before and given

    return eventually(is_served)


def of_a_new_server(live):
    """Its first answer, and where that came from."""
    raw = orjson.dumps(Events(live.tenant).started("a", id=f"s{time.time_ns()}").event)
    event = decode_event(raw, live.deployment.settings, time=0)
    command, path = live.deployment.connected(lambda session: decide(session.backend, event, raw))
    return command["verdict"], path


def copy_of(live, tag="", wait=0):
    wanted = {"users": [{"user_id": "ada", "tag": tag}], "wait": wait}
    return live.http.post("/v1/rule-copies", json=wanted)


@contextmanager
def mailing(live):
    """A step that `STOP` stops, of a client that decides by its copy."""
    with Habitus("ada", api_url=live.deployment.api_url, tenant=live.tenant) as client:
        yield client.step("mail", "send")(lambda: None)


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def start_worker(stack):
    url = f"{stack.workers_path.url}?socket_timeout=600"
    return stack.start_worker(False, HABITUS_REDIS_URL=url)


@pytest.fixture(scope="module")
def stack(services, tmp_path_factory):
    """The worker has a path to Redis of its own, on which a call would wait for ten minutes."""
    folder = tmp_path_factory.mktemp("redis")
    with (
        RedisServer(
            folder, f"user default on nopass ~habitus:* &habitus:* {ALLOWED} +save"
        ) as redis,
        Relay(redis.url) as path,
        Deployment(replace(services, redis_url=redis.url), folder, 1) as deployment,
    ):
        deployment.redis, deployment.workers_path = redis, path
        deployment.worker = start_worker(deployment)
        deployment.start_api(HABITUS_REDIS_URL=f"{redis.url}?socket_timeout=600")
        eventually(deployment.worker.is_ready)
        yield deployment


@pytest.fixture
def live(stack):
    with stack.as_new_tenant() as tenant:
        tenant.rule(*SKIP)
        assert until_from_redis(tenant) == "skip"
        yield tenant


def test_a_snapshot_brings_no_rule_back_even_with_no_worker_or_to_a_new_server(stack, live):
    stack.redis.save()
    delete(live)
    with paused(stack.worker):
        stack.redis.go_back()
        served = answer(live)
        assert served["verdict"] == "proceed"
        stack.redis.go_back()
        assert of_a_new_server(live) == ("proceed", "mirror")
    eventually(lambda: served in stack.outputs("rule-commands"))


def test_a_later_change_does_not_vouch_for_one_that_redis_lost(stack, live):
    stack.redis.save()
    delete(live)
    stack.redis.go_back()
    live.rule(*SKIP, user_id="bo")
    assert (verdict(live), verdict(live, user_id="bo")) == ("proceed", "skip")


def test_while_redis_is_well_a_change_is_seen_at_once_and_no_step_reads_postgres(
    stack, live, monkeypatch
):
    for _ in range(10):
        delete(live)
        assert verdict(live) == "proceed"
        live.rule(*SKIP)
        assert verdict(live) == "skip"
    live.rule(*SKIP, user_id="bo")
    monkeypatch.setattr(layout, "read_groups", None)
    assert of_a_new_server(live) == ("skip", "mirror")


def test_more_groups_than_one_call_takes_all_arrive(stack, live):
    users = [f"user-{n}" for n in range(250)]
    story = Events(live.tenant)
    events = [story.rule(*SKIP, user_id=user, id=user).event for user in users]
    assert {verdict(live, user_id=user) for user in users[::10]} == {"proceed"}
    stack.workers_path.cut()  # so that they are all owed at once
    outgoing = [Outgoing.of(orjson.dumps(event)) for event in events]
    stack.connected(lambda session: session.backend.publisher.apply(outgoing))
    stack.workers_path.mend()
    eventually(lambda: not stack.sql("SELECT FROM outbox WHERE sink = 'redis'"))
    assert {verdict(live, user_id=user) for user in users[::10]} == {"skip"}


def test_what_workers_cannot_tell_redis_reaches_servers_and_polls_all_the_same(stack, live):
    live.send("rule-saved", rule=STOP)
    with mailing(live) as mail:
        assert is_stopped(mail)
        time.sleep(2 * BOUND_SECONDS)  # for its poll to settle, so that only a change ends it
        stack.workers_path.cut()
        try:
            delete(live)
            delete(live, STOP["id"])
            time.sleep(BOUND_SECONDS)
            assert until_from_redis(live) == "proceed"
            eventually(lambda: not is_stopped(mail), 12)  # its poll would last for 20 s
        finally:
            stack.workers_path.mend()
    eventually(lambda: not stack.sql("SELECT FROM outbox WHERE sink = 'redis'"))


def test_nothing_waits_for_a_frozen_redis_and_its_thaw_brings_no_rule_back(stack, live):
    stack.redis.freeze()
    try:
        for _ in range(3):
            live.rule(*SKIP)
            assert verdict(live) == "skip"
            delete(live)
            assert verdict(live) == "proceed"
    finally:
        stack.redis.thaw()
    assert until_from_redis(live) == "proceed"
    live.rule(*SKIP)
    assert verdict(live) == "skip"


def test_counters_that_go_back_start_from_zero(stack, live):
    async def read(session):
        counters = session.backend.counters
        await counters.add({"own": 100})
        stack.redis.save()
        await counters.add({"own": 105})
        before = await counters.total()
        stack.redis.go_back()
        await counters._redis.connection_pool.disconnect()
        after = await counters.total()
        await counters.add({"own": 107})
        return before["own"], after["own"], (await counters.total())["own"]

    assert stack.connected(read) == (105, 0, 2)


@pytest.mark.long
def test_each_release_answers_by_what_the_others_worker_has_written(stack, live, tmp_path):
    old, today = Release(tmp_path).variables, stack.api_url
    stack.worker.terminate()
    worker = stack.start_worker(False, **old)
    server = stack.start_api(**old)
    with Live(stack, live.tenant) as by_old:
        stack.api_url = today

        def follow_changes():
            for _ in range(3):
                delete(live)
                assert (verdict(by_old), verdict(live)) == ("proceed", "proceed")
                live.rule(*SKIP)
                assert (verdict(live), verdict(by_old)) == ("skip", "skip")

        stack.worker.wait()
        follow_changes()
        worker.terminate()
        stack.worker = start_worker(stack)
        worker.wait()
        follow_changes()
    server.kill()


def test_a_restored_installation_is_not_answered_from_the_old_ones_copies(stack, live):
    stack.sql("DELETE FROM state WHERE (tenant, kind) = ($1, 'rule')", live.tenant)
    stack.sql("UPDATE installation SET id = gen_random_uuid()")
    eventually(lambda: until_from_redis(live) == "proceed")


def test_sentinel_fails_over_to_a_replica_that_lags(services, tmp_path):
    tls = make_certificate(tmp_path)
    with (
        redis_sentinel(tmp_path, sentinel_password="sentinel-secret", tls=tls) as watched,
        Deployment(replace(services, redis_url=watched.url), tmp_path, 1) as deployment,
    ):
        worker, server = deployment.start_worker(False), deployment.start_api()
        with deployment.as_new_tenant() as live:
            live.rule(*SKIP)
            assert until_from_redis(live) == "skip"
            watched.lag()
            delete(live)
            watched.fail_over(RedisServer.freeze)
            assert until_from_redis(live) == "proceed"
            live.rule(*SKIP)
            eventually(lambda: not deployment.sql("SELECT FROM outbox WHERE sink = 'redis'"))
            assert until_from_redis(live) == "skip"
            eventually(lambda: live.http.get("/readyz").json()["status"] == "ok")
            eventually(lambda: "habitus_verdicts_total" in live.http.get("/metrics").text)
    assert "secret" not in worker.log.read_text() + server.log.read_text()


def test_postgres_fails_over_to_a_replica_that_lacks_a_deletion(services, tmp_path):
    with postgres_pair() as pair, RedisServer(tmp_path) as redis:
        own = replace(services, postgres_url=pair.direct_url, redis_url=redis.url)
        with Deployment(own, tmp_path, 1, session_seconds=30) as deployment:
            worker, _ = deployment.start_worker(False), deployment.start_api()
            with deployment.as_new_tenant() as live, mailing(live) as mail:
                _lose_deletions(live, mail, pair, redis, worker)


def _lose_deletions(live, mail, pair, redis, worker):
    live.rule(*SKIP)
    live.send("rule-saved", rule=STOP)
    assert is_stopped(mail)
    assert until_from_redis(live) == "skip"
    pair.hold_replication()
    for _ in range(31):
        live.started("c")
    delete(live)
    assert verdict(live) == "proceed"
    delete(live, STOP["id"])
    eventually(lambda: not is_stopped(mail))
    (copy,) = copy_of(live).json()["copies"]

    with paused(worker):
        pair.primary.kill()
        redis.client.client_kill_filter(_type="pubsub")
        for _ in range(3):  # with Postgres away Redis answers on, whatever becomes of the feed
            time.sleep(BOUND_SECONDS / 2)
            assert verdict(live) == "proceed"
        pair.fail_over(rebuild=False, kill=False)
        eventually(lambda: live.http.get("/v1/users/ada/rules/skip").status_code == 200)
        assert verdict(live) == "proceed"
        assert of_a_new_server(live) == ("proceed", "mirror")
        for refused in (copy_of(live), copy_of(live, copy["tag"], 30)):
            assert (refused.status_code, "Postgres has lost" in refused.text) == (503, True)
        for _ in range(15):
            assert not is_stopped(mail)
            time.sleep(0.1)
        redis.flush()  # now only the server knows
        assert copy_of(live).status_code == 503
        step = Events(live.tenant).started("a", id="meanwhile").event
        with pytest.raises(httpx.ReadTimeout):
            live.http.post("/v1/decide", json=step, timeout=0.5)
    assert live.http.post("/v1/decide", json=step).json()["verdict"] == "proceed"

    assert until_from_redis(live) == "proceed"
    (again,) = copy_of(live, copy["tag"]).json()["copies"]  # its version is the same
    assert (again["version"], again["rules"]) == (copy["version"], copy["rules"])
    live.rule(*SKIP)
    assert verdict(live) == "skip"
    delete(live)
    assert verdict(live) == "proceed"
