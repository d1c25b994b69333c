"""Connecting to Redis, directly or through Sentinel, and finding out whether it can serve."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio import ConnectionPool, Redis
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff
from redis.exceptions import (
    AskError,
    ClusterCrossSlotError,
    ClusterDownError,
    MasterDownError,
    ReadOnlyError,
    RedisError,
)

from habitus.schemas.errors import HabitusError, Misconfigured, Unavailable

_SENTINEL_PORT = 26379
_SENTINEL_FORM = "redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../SERVICE[/DB]"
# What the rule cache's scripts do, on two keys that a Cluster puts in different slots.
PROBE = (
    """
redis.call('SET', KEYS[1], '', 'EX', 60)
redis.call('HSET', KEYS[2], 'probed', '')
redis.call('EXPIRE', KEYS[2], 60)
return redis.call('HGET', KEYS[2], 'probed')""",
    2,
    "habitus:probe:a",
    "habitus:probe:b",
)


def connect(
    url: str, *, retries: int = 1, on_connect: Callable[[Any], None] = lambda connection: None
) -> Redis:
    """A client of the primary, which connects on first use. End it with `aclose`.

    `on_connect` is given the pool's connection each time that one has opened a socket.
    """

    async def greet(connection: Any) -> None:
        await connection.on_connect()
        on_connect(connection)

    options = {
        "socket_timeout": 1,
        "socket_connect_timeout": 1,
        "retry": Retry(NoBackoff(), retries),
        # A primary that was demoted keeps its connections, though its name has moved on.
        "retry_on_error": [ReadOnlyError],
        "redis_connect_func": greet,
    }
    try:
        is_watched = url.partition("://")[0].endswith("+sentinel")
        pool = (
            _watched_pool(url, options) if is_watched else ConnectionPool.from_url(url, **options)
        )
        pool.connection_class(**pool.connection_kwargs)  # fails on an option that does not exist
    except (ValueError, TypeError, RedisError) as error:
        raise HabitusError(f"HABITUS_REDIS_URL: {_without_password(url, error)}") from None
    return Redis.from_pool(pool)


async def check_serves(redis: Redis) -> None:
    """Raises `Unavailable` with the reason, or `Misconfigured` if it is a Cluster.

    A replica, a Redis with no memory left and one that forbids scripts all answer a PING.
    """
    try:
        await redis.eval(*PROBE)
    except (RedisError, OSError) as error:
        raise fault_of(error) from None


async def refuse_cluster(url: str) -> None:
    """For a process that starts. It can do without a Redis that is away or ill."""
    async with connect(url, retries=0) as redis:
        try:
            await check_serves(redis)
        except Misconfigured:
            raise
        except Unavailable:
            pass


def fault_of(error: Exception) -> Unavailable:
    is_clusters = isinstance(error, ClusterCrossSlotError | AskError | ClusterDownError)
    if (is_clusters and not isinstance(error, MasterDownError)) or "cluster mode" in str(error):
        return Misconfigured(
            "HABITUS_REDIS_URL: this is a Redis Cluster, where one script cannot read a user's "
            "rules together with the shared ones; use one primary, with or without Sentinel"
        )
    if isinstance(error, MasterNotFoundError):  # it has the whole `repr` of each sentinel's client
        service, _, failures = str(error).removeprefix("No master found for ").partition(" : ")
        reasons = re.sub(r"<redis\..*?> - [\w:]+?Error\b(: )?", "", failures)
        lead = f"Redis: no sentinel names a primary for {service}"
        return Unavailable(f"{lead}: {reasons}" if reasons else lead)
    cause = re.sub(r" script: [0-9a-f]{40}.*", "", str(error))
    return Unavailable(f"Redis: {cause or type(error).__name__}")


def _without_password(url: str, error: Exception) -> str:
    """Where a sign in the password breaks the URL, the error quotes a piece of it."""
    if str(error).startswith("Port "):
        return "its port is not a number"
    if re.search(r"[][/?#]|[^ -~]", url.partition("://")[2].rpartition("@")[0]):
        return "is not a URL: percent-encode the password's signs"
    return str(error)


class _WatchedPool(SentinelConnectionPool):
    async def disconnect(self, inuse_connections: bool = True) -> None:
        """With `inuse_connections` the client is being closed, which redis-py's sentinels miss."""
        await super().disconnect(inuse_connections)
        for sentinel in self.sentinel_manager.sentinels if inuse_connections else ():
            await sentinel.aclose()


def _watched_pool(url: str, options: dict[str, Any]) -> ConnectionPool:
    """The login and the options are the primary's. The sentinels share those of TLS."""
    scheme, _, rest = url.partition("://")
    address, _, query = rest.partition("?")
    authority, _, path = address.partition("/")
    login, at, hosts = authority.rpartition("@")
    service, _, database = path.strip("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not (service and all(one.hostname for one in places) and (database or "0").isdigit()):
        raise ValueError(f"for Sentinel it is {_SENTINEL_FORM}")
    given: dict[str, Any] = {**parse_url(f"redis://{login}{at}/{database}?{query}")}
    own = {name: given.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    options = options | given | {"ssl": scheme.startswith("rediss")}
    shared = {name: options[name] for name in options if name.startswith(("ssl", "socket_"))}
    sentinels = Sentinel(
        [(one.hostname or "", one.port or _SENTINEL_PORT) for one in places],
        sentinel_kwargs=own | shared | {"retry": Retry(NoBackoff(), 0)},
    )
    return _WatchedPool(unquote(service), sentinels, **options)  # type: ignore[no-untyped-call]
