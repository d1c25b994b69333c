"""`doctor` on a sound set-up, and on Postgres and Redis that are broken on purpose."""

import json
import socket
import threading
from dataclasses import replace
from urllib.parse import urlsplit

import pytest

from habitus.schemas.settings import Settings
from tests.support.deployment import Deployment, _execute, eventually, run
from tests.support.doctoring import Operator, findings, levels, once_it_finds
from tests.support.postgres_pair import postgres_pair
from tests.support.redis_servers import RedisServer, redis_cluster

NO_FSYNC = {"fsync": "fault"}  # the pair's servers are started so


@pytest.fixture(scope="module")
def pair():
    with postgres_pair() as running:
        yield running


@pytest.fixture
def operator(tmp_path):
    return Operator(tmp_path)


def only(found, *checks):
    return [one for one in found if one.check in checks]


def as_role(url, role, database):
    parts = urlsplit(url)
    return f"postgresql://{role}:pg-secret@{parts.hostname}:{parts.port}/{database}"


def test_a_sound_set_up_passes_and_is_left_as_it_was(services, operator, tmp_path):
    with RedisServer(tmp_path, "user app on >redis-secret +ping") as redis:
        url = redis.url.replace("//", "//app:redis-secret@")
        found = findings(Settings(redis_url=url), "Redis")
        assert levels(found, "fault", "unchecked") == {
            "version": "unchecked",
            "acl": "fault",
            "clock": "unchecked",
        }
        operator.in_redis_cli(found, redis.port)
        redis.client.acl_log_reset()
        with Deployment(replace(services, redis_url=url), tmp_path) as deployment:

            async def held(session):
                return await session.backend.log.held([deployment.topic("receipts")])

            before = deployment.connected(held)
            printed = deployment.command("doctor", "--timeout", 30).stdout
            assert printed.endswith("\nNo fault, 1 warning, 1 check not made.\n"), printed
            assert max(map(len, printed.splitlines())) <= 80
            assert "redis-secret" not in printed
            assert urlsplit(services.postgres_url).password + "@" not in printed
            assert (deployment.connected(held), redis.client.dbsize()) == (before, 0)

            deployment.start_worker(wait=False)
            deployment.start_api()
            with deployment.as_new_tenant() as live:
                live.rule("r", "conditional_skip", {"step_pattern": "a"}, "skip")
                asked = live.started("a").event | {"id": "again"}
                assert live.http.post("/v1/decide", json=asked).json()["verdict"] == "skip"
                assert "habitus_workers 1.0" in live.http.get("/metrics").text
                stop = threading.Event()
                busy = threading.Thread(target=lambda: _until(stop, lambda: live.started("b")))
                busy.start()
                try:
                    eventually(
                        lambda: (
                            "broker 1" in findings(deployment.settings, "Clocks")[0].text
                            and not levels(findings(deployment.settings, "Clocks"), "unchecked")
                        )
                    )
                finally:
                    stop.set()
                    busy.join()
            refused = {entry["object"] for entry in redis.client.acl_log()}
            assert all(name.startswith("client|") for name in refused), refused


def _until(stop, work):
    while not stop.wait(0.1):
        work()


def test_privileges_limits_and_durability_are_found_and_cured(pair, operator):
    for statement in (
        "CREATE ROLE app LOGIN PASSWORD 'pg-secret' CONNECTION LIMIT 5",
        "CREATE DATABASE bare",
        "ALTER DATABASE bare SET synchronous_commit = off",
        "ALTER ROLE app SET default_transaction_read_only = on",
        "ALTER SYSTEM SET autovacuum = off",
        "SELECT pg_reload_conf()",
    ):
        pair.primary.value(statement)
    settings = Settings(postgres_url=as_role(pair.primary.url, "app", "bare"))
    expected = dict.fromkeys(("read-only", "synchronous-commit", "connections"), "fault")
    expected |= {"autovacuum": "warning", "privileges": "warning"}
    found = once_it_finds(NO_FSYNC | expected, settings, "Postgres")
    assert "replication" in levels(found, "unchecked")
    operator.in_psql(found, pair.url(pair.primary.port, "bare"))
    assert "privileges" in levels(once_it_finds(NO_FSYNC, settings, "Postgres"), "ok")

    withhold = "REVOKE ALL ON pg_stat_replication, pg_stat_database FROM PUBLIC, pg_read_all_stats"
    run(_execute(pair.url(pair.primary.port, "bare"), withhold))
    found = once_it_finds(NO_FSYNC, settings, "Postgres")
    assert levels(found, "unchecked").keys() == {"replication", "connections"}


def test_tables_of_another_role_release_or_prefix_are_found(deployment, services, operator):
    role = f"{deployment.name}_app"
    deployment.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'pg-secret'")
    url = as_role(services.postgres_url, role, deployment.name)
    settings = deployment.settings.model_copy(update={"postgres_url": url})
    found = findings(settings, "Postgres")
    assert any("may not read and write" in one.text for one in only(found, "privileges"))
    operator.in_psql(found, deployment.settings.postgres_url)
    once_it_finds({}, settings, "Postgres")

    other = settings.model_copy(update={"topic_prefix": "other."})
    assert levels(findings(other, "Postgres")) == {"topic-prefix": "fault"}
    deployment.sql("DELETE FROM migrations WHERE name = '0010_approvals'")
    deployment.sql("UPDATE installation SET partitions = 5")
    assert levels(findings(settings, "Postgres")) == {"migrations": "fault"}
    assert levels(findings(settings, "Kafka"), "fault") == {"layout": "fault"}


def test_replicas_standbys_and_poolers_are_told_apart(pair, operator):
    direct, asynchronous = Settings(postgres_url=pair.direct_url), {"replication": "warning"}
    for url, mode in ((pair.pooled_url, "transaction"), (pair.session_url, "session")):
        (pooling,) = only(findings(Settings(postgres_url=url), "Postgres"), "pooling")
        assert f"in {mode} mode" in pooling.text
    (standby,) = [
        one
        for one in findings(Settings(postgres_url=pair.replica.url), "Postgres")
        if one.level == "fault" and one.check != "fsync"
    ]
    assert "standby" in standby.text and "primary" in standby.cure

    found = once_it_finds(NO_FSYNC | asynchronous, direct, "Postgres")
    assert not only(found, "pooling")
    pair.hold_replication()
    pair.primary.value("SELECT pg_logical_emit_message(true, 'test', repeat('x', 20000000))")
    once_it_finds(NO_FSYNC | asynchronous | {"replica-lag": "warning"}, direct, "Postgres")
    pair.resume_replication()
    pair.catch_up()
    operator.in_psql(found, pair.primary.url)
    once_it_finds(NO_FSYNC, direct, "Postgres")

    pair.replica.kill()
    pair.resume_replication()  # which cuts its connection
    operator.in_psql(
        once_it_finds(NO_FSYNC | {"replication": "fault"}, direct, "Postgres"), pair.primary.url
    )
    once_it_finds(NO_FSYNC, direct, "Postgres")
    pair.build_replica()


def test_a_redis_that_is_full_or_a_replica_is_found_and_cured(operator, tmp_path):
    with RedisServer(tmp_path) as primary, RedisServer(tmp_path, "maxmemory 4mb") as redis:
        settings = Settings(redis_url=redis.url)
        once_it_finds({"eviction": "warning"}, settings, "Redis")
        redis.client.set("habitus:old", "x" * 600_000, ex=600)
        redis.client.config_set("maxmemory", redis.client.info()["used_memory"] - 100_000)
        full = once_it_finds({"eviction": "fault", "writes": "fault"}, settings, "Redis")
        operator.in_redis_cli(full, redis.port)
        eventually(lambda: not levels(findings(settings, "Redis"), "fault"))

        redis.client.config_set("maxmemory", "1gb")
        redis.client.replicaof("127.0.0.1", primary.port)
        replica = once_it_finds({"role": "fault", "writes": "fault"}, settings, "Redis")
        operator.in_redis_cli(replica, redis.port)
        once_it_finds({}, settings, "Redis")


def test_a_cluster_is_found_and_a_host_without_config_is_checked(tmp_path):
    with redis_cluster(tmp_path, nodes=1) as (node,):
        assert levels(findings(Settings(redis_url=node.url), "Redis")) == {"cluster": "fault"}
    hidden = 'rename-command CONFIG ""', 'rename-command TIME ""', "maxmemory 1gb"
    with RedisServer(tmp_path, *hidden) as managed:
        found = findings(Settings(redis_url=managed.url), "Redis")
        assert levels(found, "warning", "unchecked") == {
            "eviction": "warning",
            "clock": "unchecked",
        }


def test_services_that_are_silent_or_refuse_the_password_are_faults(services, pair, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        at = f"127.0.0.1:{silent.getsockname()[1]}"
        urls = {
            "postgres_url": f"postgresql://u:secret@{at}/d",
            "redis_url": f"redis://:secret@{at}",
        }
        deployment = Deployment(replace(services, kafka=at, **urls), tmp_path)
        printed = deployment.command("doctor", "--json", "--timeout", 0.3, status=1).stdout
    report = json.loads(printed)
    assert not report["sound"] and "secret" not in printed
    assert [(one["service"], one["check"], one["level"]) for one in report["findings"]] == [
        (service, "reachable", "fault") for service in ("kafka", "postgres", "redis")
    ]

    (refused,) = findings(
        Settings(postgres_url=as_role(pair.primary.url, "habitus", "d")), "Postgres"
    )
    assert "password" in refused.cure and "pg-secret" not in refused.text
    with RedisServer(tmp_path, password="right") as redis:
        (refused,) = findings(Settings(redis_url=redis.url.replace("right", "wrong")), "Redis")
        assert "password" in refused.cure and "wrong" not in refused.text
