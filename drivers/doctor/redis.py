"""Redis: what kind it is, its memory, and the rights of habitus's user."""

import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import NoPermissionError, RedisError, ResponseError

from habitus.drivers.doctor.visit import Visit
from habitus.schemas.errors import Misconfigured
from habitus.schemas.findings import Finding, counted, in_bytes, listed
from habitus.storage.redis.connection import connect, fault_of
from habitus.streams.clocks import Reading

CURES = {
    "invalid username-password": "Correct the user or the password in HABITUS_REDIS_URL.",
    "authenticat": "Put the user and the password in HABITUS_REDIS_URL.",
    "no sentinel": "See that the sentinels run, that HABITUS_REDIS_URL has their addresses and "
    "their name for the service, and that no failover is under way.",
}
_OLDEST, _NEARLY_FULL = 7, 0.9
_KEY, _CHANNEL = "habitus:doctor", "habitus:changes:"
# Each that habitus sends, or that its scripts call.
_COMMANDS = (
    ("EVAL", "return", 1, _KEY),
    ("SET", _KEY, ""),
    ("HGET", _KEY, ""),
    ("HSET", _KEY, "", ""),
    ("HGETALL", _KEY),
    ("HINCRBYFLOAT", _KEY, "", 0),
    ("INCRBY", _KEY, 0),
    ("EXPIRE", _KEY, 1),
    ("PING",),
    ("PUBLISH", _CHANNEL, ""),
    ("SUBSCRIBE", _CHANNEL),
)
_EVICT = "CONFIG SET maxmemory-policy volatile-lru"
_FOR_GOOD = "Run this in redis-cli, and put the same in redis.conf or in the host's settings:"


async def examine(visit: Visit) -> AsyncIterator[Finding]:
    async with aclosing(connect(visit.settings.address("redis_url"), retries=0)) as redis:
        options = redis.connection_pool.connection_kwargs
        options["socket_timeout"] = options["socket_connect_timeout"] = visit.seconds
        try:
            info = await _info(redis)
            if info.get("redis_mode") == "sentinel":
                cure = "Write it as redis+sentinel://HOST:PORT/SERVICE."
                yield Finding("role", "fault", "HABITUS_REDIS_URL names a sentinel.", cure)
                return
            for finding in (*_server(info), *await _cluster(redis), *_memory(info)):
                yield finding
            yield await _rights(redis, visit.settings.topic_prefix)
            try:
                before, (seconds, micros) = time.time(), await redis.time()
                visit.other_clocks["Redis"] = Reading(before, seconds + micros / 1e6, time.time())
            except ResponseError:
                yield Finding("clock", "unchecked", "Could not check its clock: TIME is refused.")
        except (RedisError, OSError) as error:
            raise fault_of(error) from None


async def _info(redis: Redis) -> dict[str, Any]:
    """It has all that is needed. Managed hosts forbid CONFIG."""
    try:
        return dict(await redis.info())
    except ResponseError:
        return {}


def _server(info: dict[str, Any]) -> Iterator[Finding]:
    if (version := info.get("redis_version")) is None:
        text = "Could not check its version, role and memory: INFO is refused."
        yield Finding("version", "unchecked", text, "Allow +info, or see to them by hand.")
        return
    if int(str(version).partition(".")[0]) < _OLDEST:
        text = f"Redis {version} is older than any that habitus is tested with."
        yield Finding("version", "warning", text, f"Upgrade to {_OLDEST} or later.")
    else:
        yield Finding("version", "ok", f"Redis {version}.")
    if info.get("role") == "slave":
        yield Finding(
            "role",
            "fault",
            f"It is a replica of {info.get('master_host')}:{info.get('master_port')}, and habitus "
            "must write.",
            "Name the primary or its sentinels in HABITUS_REDIS_URL. If the primary is gone, in "
            "redis-cli:",
            ["REPLICAOF NO ONE"],
            "redis-cli",
        )
    elif replicas := info.get("connected_slaves"):
        yield Finding("role", "ok", f"It is a primary, with {counted(replicas, 'replica')}.")


async def _cluster(redis: Redis) -> list[Finding]:
    """A proxy may hide its shards from INFO, but it refuses a script on keys in two slots."""
    try:
        await redis.eval("return", 2, f"{_KEY}:a", f"{_KEY}:b")
    except ResponseError as error:
        if isinstance(fault := fault_of(error), Misconfigured):
            cure = "Give habitus a Redis without cluster mode. It is a cache: nothing need move."
            return [Finding("cluster", "fault", f"{fault}.", cure)]
    return []


def _memory(info: dict[str, Any]) -> Iterator[Finding]:
    if "maxmemory" not in info or "maxmemory_policy" not in info:
        if info:
            text = "Could not check its eviction: INFO does not tell."
            yield Finding("eviction", "unchecked", text, "Ask for the policy volatile-lru.")
        return
    used, limit, policy = info["used_memory"], info["maxmemory"], info["maxmemory_policy"]
    uses = f"It uses {in_bytes(used)} of {in_bytes(limit)}"
    if not limit:
        yield Finding(
            "eviction",
            "note",
            f"It uses {in_bytes(used)} and has no maxmemory, so only its machine bounds it.",
            f"Choose a limit: it is safe to evict any key of habitus's. {_FOR_GOOD}",
            ["CONFIG SET maxmemory 1gb", _EVICT],
            "redis-cli",
        )
    elif policy == "noeviction":
        yield Finding(
            "eviction",
            "fault" if used > _NEARLY_FULL * limit else "warning",
            f"{uses}, and evicts nothing. When it is full it refuses writes, and each decision "
            "then waits for a worker.",
            f"Let it evict keys that expire, as all of habitus's do. {_FOR_GOOD}",
            [_EVICT],
            "redis-cli",
        )
    elif (evicted := info.get("evicted_keys")) and used > _NEARLY_FULL * limit:
        yield Finding(
            "eviction",
            "warning",
            f"{uses}, and has evicted {counted(evicted, 'key')}. Postgres is asked for those.",
            f"Raise the limit. {_FOR_GOOD}",
            [f"CONFIG SET maxmemory {2 * limit}"],
            "redis-cli",
        )
    else:
        yield Finding("eviction", "ok", f"{uses}, and then evicts by {policy}.")


async def _rights(redis: Redis, prefix: str) -> Finding:
    refusals = await _refusals(redis, prefix)
    user = redis.connection_pool.connection_kwargs.get("username") or "default"
    denied = [name for name, error in refusals.items() if _is_denial(error)]
    if denied:
        rights = [f"+{name.lower()}" for name, *_ in _COMMANDS] + ["+multi", "+exec", "+select"]
        rights += ["+info", "+time", "~habitus:*", "&habitus:*"]
        name = user if user.replace("-", "").replace("_", "").isalnum() else f'"{user}"'
        return Finding(
            "acl",
            "fault",
            f"The user {user} is refused {listed(denied, 20)}. The first refusal was: "
            f"{refusals[denied[0]]}",
            "As an administrator, in redis-cli. Then save it with ACL SAVE or CONFIG REWRITE.",
            [f"ACL SETUSER {name} {' '.join(rights[n : n + 4])}" for n in range(0, len(rights), 4)],
            "redis-cli",
        )
    if refusal := refusals.get("SET"):
        cure = "Mend that. Until then each decision waits for a worker."
        return Finding("writes", "fault", f"It takes no writes: {refusal}", cure)
    return Finding("acl", "ok", f"The user '{user}' has every right that habitus needs.")


def _is_denial(error: ResponseError) -> bool:
    return isinstance(error, NoPermissionError) or bool(
        re.search("NOPERM|unknown command", str(error))
    )


async def _refusals(redis: Redis, prefix: str) -> dict[str, ResponseError]:
    """Redis checks a command as it is queued. The transaction is never run."""
    pool: Any = redis.connection_pool
    connection, refusals = await pool.get_connection(), {}

    async def is_taken(*command: Any) -> bool:
        await connection.send_command(*command)
        try:
            await connection.read_response()
        except ResponseError as error:
            refusals[command[0]] = error
        return command[0] not in refusals

    try:
        if await is_taken("MULTI") and await is_taken("EXEC") and await is_taken("MULTI"):
            for command in _COMMANDS:
                await is_taken(*(_CHANNEL + prefix if one == _CHANNEL else one for one in command))
    finally:
        await connection.disconnect()
        await pool.release(connection)
    return refusals
