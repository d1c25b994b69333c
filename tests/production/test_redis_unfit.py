"""A Redis that cannot serve is not taken for one that can."""

import socket
from dataclasses import replace

import pytest

from habitus.local.ports import Ports
from habitus.schemas.errors import HabitusError, Misconfigured, Unavailable
from habitus.storage.redis.connection import check_serves, connect, refuse_cluster
from tests.support.deployment import Deployment
from tests.support.redis_servers import RedisServer, redis_cluster


def test_workers_and_servers_refuse_a_cluster(deployment, tmp_path):
    with redis_cluster(tmp_path, 1) as (node,):
        names = "worker", "serve"
        for process in [deployment.spawn(name, HABITUS_REDIS_URL=node.url) for name in names]:
            assert process.wait(60) != 0
            assert "this is a Redis Cluster" in " ".join(process.log.read_text().split())


@pytest.mark.parametrize("database", "01")
async def test_a_cluster_that_has_not_formed_is_refused_too(tmp_path, database):
    options = "cluster-enabled yes", f"cluster-port {Ports().choose()}"
    with RedisServer(tmp_path, *options) as node, pytest.raises(Misconfigured, match="Cluster"):
        await refuse_cluster(node.url[:-1] + database)


def test_one_that_only_answers_a_ping_is_not_up(services, tmp_path):
    with (
        RedisServer(tmp_path) as redis,
        RedisServer(tmp_path) as other,
        Deployment(replace(services, redis_url=redis.url), tmp_path, 1) as deployment,
    ):
        faults = [
            ("read only", f"REPLICAOF 127.0.0.1 {other.port}", "REPLICAOF NO ONE"),
            ("maxmemory", "CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
            ("eval", "ACL SETUSER default -@scripting", "ACL SETUSER default +@all"),
            ("hset", "ACL SETUSER default -hset", "ACL SETUSER default +@all"),
        ]

        async def strike_each(session):
            """The probes and `habitus_service_up` all show these states."""
            for cause, strike, mend in faults:
                redis.client.execute_command(*strike.split())
                assert redis.client.ping()
                assert cause in (await session.backend.states())["redis"]
                redis.client.execute_command(*mend.split())
                assert (await session.backend.states())["redis"] == "ok"

        deployment.connected(strike_each)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://:secret@one,two", "/SERVICE"),
        ("redis+sentinel://one,/habitus", "/SERVICE"),
        ("redis+sentinel://one/habitus/first", "/SERVICE"),
        ("redis+sentinel://one:secret/habitus", "port is not a number"),
        ("redis://:secret/half@host", "port is not a number"),
        ("redis://:a[secret]b@host", "percent-encode"),
        ("redis://:1?secret=a@host", "percent-encode"),
        ("redis+sentinel://:secret\u2100@one/habitus", "percent-encode"),
        ("redis://host?colour=red", "colour"),
    ],
)
def test_a_bad_address_is_named_without_its_password(url, cause):
    with pytest.raises(HabitusError, match=f"HABITUS_REDIS_URL: .*{cause}") as raised:
        connect(url)
    assert "secret" not in str(raised.value)


def test_every_sentinel_of_an_address_is_asked():
    pool = connect(
        "redis+sentinel://ann:p%40ss@one,[::1]:7/ours/3?sentinel_password=own"
    ).connection_pool
    sentinels = [one.connection_pool.connection_kwargs for one in pool.sentinel_manager.sentinels]
    places = [(one["host"], one["port"], one["password"]) for one in sentinels]
    assert places == [("one", 26379, "own"), ("::1", 7, "own")]
    login = [pool.connection_kwargs[name] for name in ("username", "password", "db")]
    assert (pool.service_name, login) == ("ours", ["ann", "p@ss", 3])


async def test_sentinels_that_are_away_are_named_in_one_line():
    with socket.socket() as one, socket.socket() as other:
        for deaf in (one, other):
            deaf.bind(("127.0.0.1", 0))
        places = [f"127.0.0.1:{deaf.getsockname()[1]}" for deaf in (one, other)]
        async with connect(f"redis+sentinel://{','.join(places)}/ours") as redis:
            with pytest.raises(Unavailable, match="names a primary for 'ours': Error") as raised:
                await check_serves(redis)
    assert all(place in str(raised.value) for place in places) and "<" not in str(raised.value)
