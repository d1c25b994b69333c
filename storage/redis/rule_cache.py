"""The Redis copy of the tables that `/v1/decide` reads. It may be lost at any time."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError, ResponseError

from habitus.memory.kernel.cache import Group, LazyIndex, MemoryBudget, X
from habitus.memory.kernel.tables import TABLES, Bucket, Table, short
from habitus.schemas.errors import Unavailable
from habitus.schemas.ids import derive
from habitus.schemas.partitions import Lane, partition_of
from habitus.storage.postgres.connection import SQL
from habitus.storage.postgres.duplicates import DuplicateCheck
from habitus.storage.postgres.state import Installation, Store

_split_rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# Bounds how long a copy can be stale if the workers cannot reach Redis while the API can.
_COPY_SECONDS = 3600
_REPEAT_SECONDS = 3600
_REST_SECONDS = 2
_BYTES_KEPT = 200_000_000
_SILENT_SECONDS = 0.4
_GROUPS_A_CALL = 100  # keeps each call well within Redis's time-out

# ARGV: the version and the rows of each key.
_WRITE_UNLESS_OLDER = f"""
for n, key in ipairs(KEYS) do
    if tonumber(ARGV[2 * n - 1]) >= tonumber(redis.call('HGET', key, 'version') or '-1') then
        redis.call('HSET', key, 'version', ARGV[2 * n - 1], 'rows', ARGV[2 * n])
        redis.call('EXPIRE', key, {_COPY_SECONDS})
    end
end"""
# The last key marks the request; ARGV has the caller's version of each other one. The answer is
# nil for a repeat, or else the place, version and rows of each group that the caller lacks.
_READ_ONCE = f"""
if not redis.call('SET', KEYS[#KEYS], '', 'NX', 'EX', {_REPEAT_SECONDS}) then return false end
local news = {{}}
for n, known in ipairs(ARGV) do
    local version = redis.call('HGET', KEYS[n], 'version')
    if version ~= known then
        table.insert(news, {{n - 1, version, redis.call('HGET', KEYS[n], 'rows')}})
    end
end
return news"""


@dataclass(slots=True)
class Copy:
    """One group at one version."""

    version: int
    group: Group
    counted: int = 0  # its weight when the cache last looked; compiling rules adds to it


class Copies:
    """Some of one user's groups, as the core's matching reads them."""

    def __init__(self, copies: dict[tuple[str, str], Copy]) -> None:
        self._copies = copies

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        rows = self._copies[table.kind, group].group
        found: X | None = rows.indexes.get(build)
        if found is None:
            found = build()
            if isinstance(found, LazyIndex):
                found.start_from(rows)
            else:
                for key, body in rows.bodies().items():
                    found.update(key, table.decode(body))
            rows.indexes[build] = found
        return found


class CopyCache:
    """The copies used most lately, up to about `room` bytes."""

    def __init__(self, room: int) -> None:
        self._copies: OrderedDict[Bucket, Copy] = OrderedDict()
        self._room = room

    def get(self, bucket: Bucket) -> Copy | None:
        copy = self._copies.get(bucket)
        if copy is not None:
            self._count(bucket, copy)
        return copy

    def keep(self, bucket: Bucket, version: int, text: bytes) -> Copy:
        """The same rows under a new version, as after an expiry in Redis, keep their indexes."""
        bodies = {key: bytes(body) for key, body in _split_rows(text).items()}
        copy = self._copies.get(bucket)
        if copy is not None and copy.group.bodies() == bodies:
            copy.version = version
        else:
            self._drop(bucket)
            copy = self._copies[bucket] = Copy(version, Group(bodies, MemoryBudget()))
        self._count(bucket, copy)
        return copy

    def _count(self, bucket: Bucket, copy: Copy) -> None:
        self._copies.move_to_end(bucket)
        self._room -= copy.group.weight - copy.counted
        copy.counted = copy.group.weight
        while self._room < 0:
            self._drop(next(iter(self._copies)))

    def _drop(self, bucket: Bucket) -> None:
        if copy := self._copies.pop(bucket, None):
            self._room += copy.counted
            copy.group.release()


class RuleCache:
    """A group's version is the last batch of its lane that it reflects, so it never goes back."""

    def __init__(self, url: str, store: Store) -> None:
        self._redis = Redis.from_url(
            url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 1)
        )
        self._store, self._resting_until = store, 0.0
        self._repeats = DuplicateCheck(store.database)
        # A restore gives the installation a new id, and may set its versions back.
        self._cache_of = lru_cache(maxsize=1)(lambda installation_id: CopyCache(_BYTES_KEPT))

    async def refresh_many(self, lanes: Mapping[Bucket, str]) -> None:
        """Copy groups from Postgres, and say so. `lanes` has the name of each one's lane."""
        groups = list(lanes.items())
        for start in range(0, len(groups), _GROUPS_A_CALL):
            some = dict(groups[start : start + _GROUPS_A_CALL])
            await self._fill(some)
            subjects = {
                derive(tenant) if TABLES[kind].per_lane else derive(tenant, owner)
                for kind, tenant, owner, _ in some
            }
            channel = await self._channel()
            # If Redis's access rules forbid the channel, nobody can be listening on it either.
            with self._redis_errors(), suppress(ResponseError):
                await self._redis.publish(channel, " ".join(subjects))

    async def changes(self) -> AsyncGenerator[set[str] | None, None]:
        """What `refresh_many` says. While Redis is away or silent, anything may be changing."""
        while True:
            channel = await self._channel()
            with suppress(RedisError, OSError):
                async with self._redis.pubsub() as listener:
                    await listener.subscribe(channel)
                    while message := await _next_message(listener):
                        if message["type"] == "subscribe":
                            yield None
                        elif message["type"] == "message":
                            yield set(message["data"].decode(errors="replace").split())
            yield None
            await asyncio.sleep(_SILENT_SECONDS)

    async def read_once(
        self, tenant: str, user_id: str, groups: list[tuple[Table[Any], str]], request: bytes
    ) -> Copies | None:
        """None if this `request` was made before: its first answer must stand, whatever it was."""
        installation = await self._store.installation()
        lane = Lane("user", partition_of(user_id, installation.partitions))
        cache = self._cache_of(installation.id)
        buckets = [
            (table.kind, tenant, lane.name if table.per_lane else user_id, short(group))
            for table, group in groups
        ]
        known = [cache.get(bucket) for bucket in buckets]
        keys = _keys(installation, *buckets, ("asked", request.hex()))
        versions = (-1 if copy is None else copy.version for copy in known)
        with self._redis_errors():
            news: Any = await self._redis.eval(_READ_ONCE, len(keys), *keys, *versions)
        if news is None:
            return None
        found: dict[Bucket, Copy] = {
            b: copy for b, copy in zip(buckets, known, strict=True) if copy
        }
        fresh = {buckets[place]: (int(version), text) for place, version, text in news if version}
        if lost := {buckets[place]: lane.name for place, version, _ in news if not version}:
            fresh |= await self._fill(lost)
        found |= {bucket: cache.keep(bucket, *group) for bucket, group in fresh.items()}
        names = ((table.kind, group) for table, group in groups)
        return Copies({name: found[bucket] for name, bucket in zip(names, buckets, strict=True)})

    def is_repeat(self, request: bytes) -> Awaitable[bool]:
        """Postgres knows the events that came another way, or long ago."""
        return self._repeats.ask(request)

    async def ping(self) -> None:
        with self._redis_errors():
            await self._redis.ping()

    async def close(self) -> None:
        await self._repeats.close()
        await self._redis.aclose()

    async def _channel(self) -> str:
        """Not by the installation's id, which a restore changes under the listeners."""
        return f"habitus:changes:{(await self._store.installation()).topic_prefix}"

    async def _fill(self, lanes: Mapping[Bucket, str]) -> dict[Bucket, tuple[int, bytes]]:
        """Returns the version and the rows of each group."""
        with self._redis_errors():
            keys, columns = (
                _keys(await self._store.installation(), *lanes),
                zip(*lanes, strict=True),
            )
            rows = await self._store.database.fetch(
                SQL["versioned_buckets"], *columns, list(lanes.values())
            )
            groups = [(version, text.encode()) for version, text in rows]
            values = (value for group in groups for value in group)
            await self._redis.eval(_WRITE_UNLESS_OLDER, len(keys), *keys, *values)
        return dict(zip(lanes, groups, strict=True))

    @contextmanager
    def _redis_errors(self) -> Iterator[None]:
        """After a failure Redis is left alone for a moment, so that its time-outs do not add up."""
        if time.monotonic() < self._resting_until:
            raise Unavailable("Redis: did not answer a moment ago")
        try:
            yield
        except (RedisError, OSError) as error:
            self._resting_until = time.monotonic() + _REST_SECONDS
            raise Unavailable(f"Redis: {error}") from None


async def _next_message(listener: PubSub) -> Any:
    """None if Redis does not even answer a ping."""
    if (message := await listener.get_message(timeout=_SILENT_SECONDS)) is not None:
        return message
    await listener.ping()
    return await listener.get_message(timeout=_SILENT_SECONDS)


def _keys(installation: Installation, *names: tuple[str, ...]) -> list[str]:
    """Digests, so that no key outlives an erased user with their name."""
    return [f"habitus:{installation.id[:8]}:{derive(*parts)}" for parts in names]
