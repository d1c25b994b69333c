"""The Redis copy of the tables that `/v1/decide` reads. It may be lost at any time."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from habitus.memory.kernel.state import X
from habitus.memory.kernel.tables import Bucket, Table, compound, short
from habitus.schemas.errors import Unavailable
from habitus.schemas.lanes import Lane
from habitus.schemas.placement import partition_of
from habitus.storage.sql import SQL
from habitus.storage.store import Store

# Bounds how long a copy can be stale if the workers cannot reach Redis while the API can.
_COPY_SECONDS = 3600
_REPEAT_SECONDS = 3600
_REST_SECONDS = 2
_ROWS_KEPT = 100_000
_WRITE_UNLESS_OLDER = """
if tonumber(ARGV[1]) >= tonumber(redis.call('HGET', KEYS[1], 'version') or '-1') then
    redis.call('HSET', KEYS[1], 'version', ARGV[1], 'rows', ARGV[2])
    redis.call('EXPIRE', KEYS[1], ARGV[3])
end"""
_split_rows = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Copy:
    """One group at one version, with the indexes built from it."""

    def __init__(self, version: int, rows: bytes) -> None:
        self.version, self.rows = version, _split_rows(rows)
        self.indexes: dict[object, Any] = {}


class Copies:
    """Some of one user's groups, as the core's matching reads them."""

    def __init__(self, copies: dict[tuple[str, str], _Copy]) -> None:
        self._copies = copies

    def index(self, table: Table[Any], build: Callable[[], X], group: str = "") -> X:
        copy = self._copies[table.kind, group]
        found: X | None = copy.indexes.get(build)
        if found is None:
            found = copy.indexes[build] = build()
            for key, body in copy.rows.items():
                found.update(key, table.decode(body))
        return found


class Mirror:
    """A group's version is the last batch of its lane that it reflects, so it never goes back."""

    def __init__(self, url: str, store: Store) -> None:
        self._redis = Redis.from_url(
            url, socket_timeout=1, socket_connect_timeout=1, retry=Retry(NoBackoff(), 1)
        )
        self._store, self._resting_until = store, 0.0
        self._copies: OrderedDict[Bucket, _Copy] = OrderedDict()
        self._rows_kept = 0

    async def refresh(self, bucket: Bucket, lane: str) -> tuple[int, bytes]:
        """Copy a group from Postgres."""
        with self._redis_errors():
            key = await self._key(*bucket)
            ((version, text),) = await self._store.database.fetch(
                SQL["versioned_bucket"], *bucket, lane
            )
            await self._redis.eval(_WRITE_UNLESS_OLDER, 1, key, version, text, _COPY_SECONDS)
            return version, text.encode()

    async def read_once(
        self, tenant: str, user_id: str, groups: list[tuple[Table[Any], str]], request: bytes
    ) -> Copies | None:
        """None if this `request` was made before: its first answer must stand, whatever it was."""
        lane = Lane("user", partition_of(user_id, (await self._store.installation()).partitions))
        buckets = [
            (table.kind, tenant, lane.name if table.per_lane else user_id, short(group))
            for table, group in groups
        ]
        with self._redis_errors():
            calls = self._redis.pipeline(transaction=False)
            calls.set(await self._key("asked", request.hex()), b"", nx=True, ex=_REPEAT_SECONDS)
            for bucket in buckets:
                calls.hget(await self._key(*bucket), "version")
            is_first, *versions = await calls.execute()
        if not is_first:
            return None
        return Copies(
            {
                (table.kind, group): await self._copy(bucket, lane, version)
                for (table, group), bucket, version in zip(groups, buckets, versions, strict=True)
            }
        )

    async def ping(self) -> None:
        with self._redis_errors():
            await self._redis.ping()

    async def close(self) -> None:
        await self._redis.aclose()

    async def _copy(self, bucket: Bucket, lane: Lane, version: bytes | None) -> _Copy:
        copy = self._copies.get(bucket)
        if copy is not None and version is not None and copy.version == int(version):
            self._copies.move_to_end(bucket)
            return copy
        with self._redis_errors():
            stored: list[Any] = await self._redis.hmget(
                await self._key(*bucket), ["version", "rows"]
            )
        if stored[0] is None:
            copy = _Copy(*await self.refresh(bucket, lane.name))
        else:
            copy = _Copy(int(stored[0]), stored[1])
        self._keep(bucket, copy)
        return copy

    def _keep(self, bucket: Bucket, copy: _Copy) -> None:
        if before := self._copies.pop(bucket, None):
            self._rows_kept -= 1 + len(before.rows)
        self._copies[bucket] = copy
        self._rows_kept += 1 + len(copy.rows)
        while self._rows_kept > _ROWS_KEPT:
            self._rows_kept -= 1 + len(self._copies.popitem(last=False)[1].rows)

    async def _key(self, *parts: str) -> str:
        return f"habitus:{(await self._store.installation()).id[:8]}:{compound(*parts)}"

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
